"""k-NN against a NumPy reference, scikit-learn, and small inputs with known answers."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_knn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import ihc_jax as ihc


@pytest.fixture
def smooth(rng):
    """Rows, three classes and queries with no equal distances."""
    return rng.normal(size=(200, 3)), rng.integers(0, 3, 200), rng.normal(size=(50, 3))


@pytest.fixture
def grid(rng):
    """The same shapes on a coarse grid, where distances are equal but for rounding."""
    X, queries = rng.integers(0, 5, (200, 3)) * 0.3, rng.integers(0, 5, (50, 3)) * 0.3
    return X, rng.integers(0, 3, 200), queries


def reciprocal(distance):
    return 1 / distance


def agrees(X, y, queries, k, sample_weight=None, **options):
    eps, d = np.finfo(X.dtype).eps, reference.distances(queries, X, "euclidean")
    own = 1 if sample_weight is None else sample_weight
    votes = reference_knn.votes(d, k, eps, sample_weight=own, **options)
    winners, shares = reference_knn.elect(d, votes, y, eps, options.get("ties", "vote"))
    model = ihc.KNNClassifier(k, **options).fit(X, y, sample_weight)
    found = model.predict_proba(queries)
    assert found.dtype == X.dtype
    assert_allclose(found, shares, atol=2000 * eps)
    assert_array_equal(model.predict(queries), winners)
    assert_array_equal(found.argmax(axis=1), winners)


def line(values, labels, query, k, sample_weight=None, **options):
    """Classify one point on a line, in the fixtures' shapes so as to reuse their compiled code."""
    X, queries = np.outer(values, [1, 0, 0]), np.tile([query, 0, 0], (50, 1))
    model = ihc.KNNClassifier(k, **options).fit(X, list(labels), sample_weight)
    return model.predict(queries)[0], model.predict_proba(queries)[0]


@pytest.mark.parametrize("weights", reference_knn.WEIGHTS)
@pytest.mark.parametrize(("k", "bandwidth"), [(4, None), (4, 0.4), (None, 0.9)])
def test_every_weighting_matches_the_reference(smooth, rng, dtype, weights, k, bandwidth):
    X, y, queries = smooth
    X, queries, own = X.astype(dtype), queries.astype(dtype), rng.uniform(0.5, 2, len(y))
    agrees(X, y, queries, k, own, weights=weights, bandwidth=bandwidth)


def test_with_all_rows_the_default_bandwidth_reaches_the_root_of_their_number(smooth):
    agrees(*smooth, None, weights="tricube")


@pytest.mark.parametrize(
    ("k", "ties"),
    [(2, "vote"), (4, "vote"), (60, "vote"), (200, "vote"), (4, "first"), (4, "last")],
)
def test_ties_follow_the_rule(grid, dtype, k, ties):
    X, y, queries = grid
    for weights in ("uniform", "distance"):
        agrees(X.astype(dtype), y, queries.astype(dtype), k, ties=ties, weights=weights)


def test_many_classes(grid):
    X, _, queries = grid
    agrees(X, np.arange(200) % 70, queries, 4)


@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian", "triangular"])
def test_the_order_of_rows_and_columns_and_the_batch_do_not_matter(grid, rng, weights):
    X, y, queries = grid
    order = rng.permutation(len(X))
    model = ihc.KNNClassifier(4, weights=weights)
    expected = model.fit(X, y).predict(queries)
    model.fit(X[order, ::-1], y[order])
    assert_array_equal(model.predict(queries[:, ::-1]), expected)
    assert_array_equal([model.predict(query[None, ::-1])[0] for query in queries], expected)


def test_one_neighbour_is_the_hypersphere_rule_without_gravity(grid):
    X, y, queries = grid
    expected = ihc.IHCClassifier(gravity=0).fit(X, y).predict(queries)
    assert_array_equal(ihc.KNNClassifier(1).fit(X, y).predict(queries), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance", reciprocal])
def test_results_equal_scikit_learns(smooth, rng, weights):
    X, y, queries = smooth
    ours, theirs = (
        c(5, weights=weights).fit(X, y) for c in (ihc.KNNClassifier, KNeighborsClassifier)
    )
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-12)
    values = rng.normal(size=(len(X), 2))
    ours, theirs = (
        c(5, weights=weights).fit(X, values) for c in (ihc.KNNRegressor, KNeighborsRegressor)
    )
    assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-12)


def test_kneighbors_equals_scikit_learns(smooth):
    X, y, queries = smooth
    ours, theirs = ihc.KNNClassifier().fit(X, y), KNeighborsClassifier().fit(X, y)
    for asked in (queries, None):
        assert_allclose(ours.kneighbors(asked), theirs.kneighbors(asked), atol=1e-12)
    assert_array_equal(ours.kneighbors(queries, 5, False), theirs.kneighbors(queries, 5, False))
    with pytest.raises(ValueError, match=r"n_neighbors=200 .* n_samples=200 .* leaves itself out"):
        ours.kneighbors(n_neighbors=200)


def test_the_regressor_shares_the_last_place(grid, rng):
    X, _, queries = grid
    values, own = rng.normal(size=(len(X), 2)), rng.uniform(0.5, 2, len(X))
    d = reference.distances(queries, X, "euclidean")
    votes = reference_knn.votes(d, 4, np.finfo(float).eps, sample_weight=own)
    found = ihc.KNNRegressor(4).fit(X, values, own).predict(queries)
    assert_allclose(found, votes @ values / votes.sum(axis=1, keepdims=True), atol=1e-12)


def test_the_shortlist_is_used_and_changes_nothing(rng, paths):
    X, y = rng.normal(size=(5000, 5)).astype(np.float32), rng.integers(0, 3, 5000)
    X[:1500] = X[:1500].round()
    X[1500:1900] = 0  # More equal rows than any shortlist holds.
    queries = np.vstack([X[1480:1510], rng.normal(size=(70, 5)).astype(np.float32)])
    agrees(X, y, queries, 5, weights="distance")
    agrees(X, y, queries, 3)
    assert paths == {"products"}
    lone = np.arange(5000) == 4321  # The only row that can vote lies beyond the shortlist.
    assert np.all(ihc.KNNClassifier().fit(X, y, lone).predict(queries) == y[4321])


def test_ties_across_tiles():
    X, y = np.ones((5000, 5), np.float32), np.arange(5000) >= 2400
    X[::2] = -1
    shares = ihc.KNNClassifier(3).fit(X, y).predict_proba(np.zeros((100, 5)))
    assert_allclose(shares, np.tile([0.48, 0.52], (100, 1)), rtol=1e-5)


@pytest.mark.parametrize("labels", ["ab", "ba"])
def test_a_level_vote_goes_to_the_nearer_member(labels):
    winner, shares = line([0, 3], labels, 2, 2)
    assert winner == labels[1] == "ab"[shares.argmax()]
    assert_allclose(shares, 0.5)


@pytest.mark.parametrize("weights", ["distance", "inverse_square", reciprocal])
def test_rows_at_zero_distance_take_the_whole_vote(weights):
    assert_allclose(line([5, 5, 5, 6], "abba", 5, 4, weights=weights)[1], [1 / 3, 2 / 3])


@pytest.mark.parametrize("weights", list(reference_knn.WEIGHTS)[3:])
def test_the_nearest_row_decides_when_all_weights_vanish(weights):
    assert line([101, 100], "ab", 0, 2, weights=weights, bandwidth=1)[0] == "b"
    assert_allclose(line([7, 7, 7], "abb", 7, 2, weights=weights)[1], [1 / 3, 2 / 3])


@pytest.mark.parametrize("weights", reference_knn.WEIGHTS)
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**125])
def test_the_unit_of_distance_does_not_matter(weights, unit):
    values, options = np.array([1, 2, 3, 6.0]), {"weights": weights, "dtype": "float32"}
    expected = line(values, "abab", 0, 4, **options)[1]
    assert_allclose(line(values * unit, "abab", 0, 4, **options)[1], expected, rtol=1e-6)


def test_an_integer_bandwidth_is_a_float_one():
    found = [line([0, 3], "ab", 2, 2, weights="gaussian", bandwidth=h)[1] for h in (2, 2.0)]
    assert_array_equal(*found)
    assert_allclose(found[0][0] / found[0][1], np.exp(-3 / 8))


def test_sample_and_class_weights_multiply_votes():
    rows = [0, 1, 2, 9], "abbb", 0, 3
    assert_allclose(line(*rows, [3, 1, 0, 5], class_weight={"b": 2})[1], [0.2, 0.8])
    assert_allclose(line(*rows, class_weight="balanced")[1], [0.6, 0.4])
    assert line(*rows, [0, 0, 0, 1])[0] == "b"
    assert line(*rows, [0, 1, 1, 1], weights="distance")[0] == "b"


def test_new_settings_and_sizes_reuse_compiled_code(smooth, compilations):
    X, y, queries = smooth
    ihc.KNNClassifier().fit(X, y).predict(queries)
    compilations.clear()
    on_host = jax.default_backend() == "cpu"  # An accelerator compiles each weighting.
    other = {"weights": "tricube", "bandwidth": 2} if on_host else {}
    ihc.KNNClassifier(3, **other).fit(X[:150], y[:150]).predict(queries[:40])
    assert not compilations


def test_a_model_owns_its_data_and_pickles(smooth):
    X, y, queries = smooth
    values = np.c_[y, -y].astype(float)
    model = ihc.KNNRegressor().fit(X, values)
    expected = model.predict(queries)
    X[:], values[:] = 0, 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), expected)


@pytest.mark.parametrize(
    ("options", "sample_weight", "message"),
    [
        ({"n_neighbors": 5}, None, "n_neighbors=5 .* n_samples=3"),
        ({"n_neighbors": 0}, None, "n_neighbors must be an integer"),
        ({"weights": "cubic"}, None, "weights must be one of .*tricube"),
        ({"weights": lambda d: 1 if d < 1 else 0}, None, "weights failed"),
        ({"weights": lambda d: jnp.ones(2)}, None, "returned shape"),
        ({"bandwidth": 0}, None, "bandwidth must be positive"),
        ({"bandwidth": np.nan}, None, "bandwidth must be one finite number"),
        ({"ties": "random"}, None, "ties must be one of"),
        ({"class_weight": {"a": -1}}, None, "class_weight must be finite and not negative"),
        ({"class_weight": "even"}, None, "class_weight"),
        ({}, [1, 1], "sample_weight has shape"),
        ({}, [1, np.nan, 1], "sample_weight must be finite"),
        ({}, [0, 0, 0], "zero for every row"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, sample_weight, message):
    model = ihc.KNNClassifier(2).fit([[0, 0, 0], [3, 0, 0]], ["x", "y"])
    good = model.get_params()
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit([[0, 0], [1, 1], [2, 2]], list("abc"), sample_weight)
    assert model.set_params(**good).predict([[2, 0, 0]]) == ["y"]


def test_undefined_weights_and_distances_are_refused():
    with pytest.raises(ValueError, match="negative number"):
        line([0, 3], "ab", 2, 2, weights=lambda d: 1.5 - d)
    with pytest.raises(ValueError, match="metric returned NaN"):
        line([0, 3], "ab", 2, 2, metric=lambda x, y: jnp.sqrt(x - y).sum())
