"""KernelClassifier: its algebra against refitting in NumPy, and its behaviour on raw tables."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import raw_table
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc
from ihc_jax.models.cells import Cells
from ihc_jax.models.encoding import TrainingRows, class_targets, merge_copies
from ihc_jax.models.kernel_model import KINDS, Problem, Projection, RidgeVote, SphereVote
from ihc_jax.models.kernel_tuning import TuningRows, _shrunk, learn_projection
from ihc_jax.models.kernels import JITTER, evidence

KERNELS = {
    "manhattan": lambda a, b: 1 + np.exp(-cdist(a, b, "cityblock")),
    "euclidean": lambda a, b: 1 + (1 + cdist(a, b)) * np.exp(-cdist(a, b)),
}


def fit(X, y, sample_weight=None, **options):
    return ihc.KernelClassifier(**options).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def business():
    X, y, _ = raw_table(500)
    return X, y, fit(X, y), raw_table(40, seed=1)[0]


@parametrize_with_checks([ihc.KernelClassifier()])
@pytest.mark.first_is_quick
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def problem(rng, dtype, step, n=120):
    """Return rows of which one has several copies, and so weighs more."""
    X, y = rng.normal(size=(n, 3)).astype(dtype), rng.integers(0, 3, n)
    X[: n // 13] = X[0]
    data = merge_copies(TrainingRows(X, np.ones(n), None, [], []), y, class_targets(y, 3))
    assert data.weights.max() > 5 * data.weights.min()
    return Problem(None, data.rows, data.targets, data.weights, np.arange(0, len(data.rows), step))


def without_each(given):
    """Yield each row, and the weights and the weighted targets once it is left out."""
    for row in range(len(given.points)):
        weights = given.weights * (np.arange(len(given.points)) != row)
        yield row, weights, weights[:, None] * given.targets


@pytest.mark.parametrize("step", [1, 3], ids=["exact", "centres"])
@pytest.mark.parametrize("name", KERNELS)
def test_leave_one_out_equals_fitting_again(rng, dtype, name, step, x64):
    given, kernel = problem(rng, dtype, step), KINDS[name].kernel
    vote, found = RidgeVote.fit(kernel, given, 0.3)
    design = KERNELS[name](given.points, given.points[given.centers])

    def solve(weights, sums):
        normal = design.T @ (weights[:, None] * design) + 0.3 * design[given.centers]
        return design @ np.linalg.solve(normal, design.T @ sums)

    expected = [solve(weights, sums)[row] for row, weights, sums in without_each(given)]
    assert_allclose(found, expected, atol=1e-5)  # The plain formula has no jitter.
    whole = solve(given.weights, given.weights[:, None] * given.targets)
    assert_allclose(vote.scores(kernel, given.points, 0), whole, atol=1e-5)
    if step == 1:
        assert_allclose(vote.weigher(kernel, 0)(given.points) @ given.targets, whole, atol=1e-5)


@pytest.mark.parametrize("name", KERNELS)
def test_cells_solve_the_kernel_that_is_exact_within_them(rng, dtype, name, x64):
    given, kernel = problem(rng, dtype, 1, n=1300), KINDS[name].kernel
    vote, found = RidgeVote.fit(kernel, given, 0.3)
    points, shared, cell_of = given.points, given.points[vote.shared], vote.cells.of_center
    between = KERNELS[name](shared, shared) + JITTER * np.eye(len(shared))
    loadings = np.linalg.solve(between, KERNELS[name](shared, points))

    def covariance(queries, cells):
        through = KERNELS[name](queries, shared) @ loadings
        return np.where(cells[:, None] == cell_of, KERNELS[name](queries, points), through)

    system = covariance(points, cell_of) + np.diag(0.3 / given.weights + JITTER)
    votes = np.linalg.solve(system, given.targets)
    queries = rng.normal(size=(50, 3))
    routes = list(vote.cells.route(queries))
    assert len(routes) == 3
    for cell, some in routes:
        expected = covariance(queries[some], np.full(len(some), cell)) @ votes
        assert_allclose(vote.scores(kernel, queries[some], cell), expected, atol=1e-7)
    for row in range(0, len(points), 400):
        rest = np.arange(len(points)) != row
        again = np.linalg.solve(system[np.ix_(rest, rest)], given.targets[rest])
        assert_allclose(found[row], system[row, rest] @ again, atol=1e-7)


@pytest.mark.parametrize("grid", [False, True])
def test_a_row_is_routed_to_its_own_cell_whatever_the_order_of_columns(rng, dtype, grid):
    points = np.indices((12, 12, 12)).reshape(3, -1).T if grid else rng.normal(size=(1728, 3))
    cells = Cells.fit(points := points.astype(dtype), 100)
    assert set(np.bincount(cells.of_center)) == {96}
    assert all((cells.of_center[some] == cell).all() for cell, some in cells.route(points))
    assert_array_equal(Cells.fit(points[:, ::-1], 100).of_center, cells.of_center)


@pytest.mark.parametrize("step", [1, 3], ids=["exact", "centres"])
def test_the_spheres_leave_one_out_equals_fitting_again(rng, dtype, step, x64):
    given = problem(rng, dtype, step)
    vote, found = SphereVote.fit(given)
    distances, labels = cdist(given.points, given.points), given.targets.argmax(axis=1)

    def scores(row, weights, sums):
        kept = given.centers[weights[given.centers] > 0]
        apart = np.where(labels[kept, None] != labels[kept], distances[np.ix_(kept, kept)], np.inf)
        odds = softmax((apart.min(axis=1) / 2 - distances[row, kept]) / vote.temperature)
        return odds @ sums[kept] / (odds @ weights[kept])

    assert_allclose(found, [scores(*case) for case in without_each(given)], atol=1e-5)
    whole = scores(5, given.weights, given.weights[:, None] * given.targets)
    assert_allclose(vote.scores(KINDS["spheres"].kernel, given.points[5:6], 0)[0], whole, atol=1e-5)


@pytest.mark.parametrize("name", KERNELS)
def test_the_slopes_are_those_of_the_marginal_likelihood(rng, dtype, name, x64):
    points, targets = rng.normal(size=(30, 9)).astype(dtype) / 4, rng.normal(size=(30, 2))
    noise, move = rng.uniform(0.1, 1, 30), rng.normal(size=(30, 9)) * 1e-6

    def terms(points, noise):
        system = KERNELS[name](points, points) + np.diag(noise)
        return np.r_[
            -np.vdot(targets, np.linalg.solve(system, targets)), np.linalg.slogdet(system)[1]
        ]

    size, of_noise, of_points = evidence(KINDS[name].kernel, points, targets, noise)
    assert_allclose(-size, terms(points, noise)[0], rtol=1e-5)
    change = terms(points + move, noise) - terms(points - move, noise)
    assert_allclose(4 * np.einsum("tji,ij->t", of_points, move), change, rtol=1e-3)
    change = terms(points, noise * (1 + 1e-6)) - terms(points, noise)
    assert_allclose(1e-6 * of_noise, change, rtol=1e-3)


def test_shrinking_gives_the_posterior_mean(rng):
    kind, columns = KINDS["manhattan"], np.array([0, 1, 1, 2])
    estimates, precisions = rng.normal(size=(2, 4)), rng.exponential(size=(2, 4))
    (of_all, of_column, of_piece), each = kind.variances, np.tile(columns, 2)
    prior = of_all + of_column * (each[:, None] == each) + of_piece * np.eye(8)
    expected = prior @ np.linalg.solve(prior + np.diag(1 / precisions.ravel()), estimates.ravel())
    assert_allclose(_shrunk(estimates, precisions, columns, kind).ravel(), expected)


def test_rounding_does_not_turn_the_axes_of_equally_common_categories(rng, x64):
    codes = np.tile(np.arange(30), 6)
    inputs = np.c_[np.eye(30)[codes], rng.normal(size=len(codes))]
    targets = (np.sin(codes) * inputs[:, -1] + codes % 2)[:, None]
    distances = []
    for order in np.arange(31), rng.permutation(31):
        sample = TuningRows(inputs[:, order], order, targets, np.ones(180), 1, np.zeros((0, 180)))
        projection, _ = learn_projection(KINDS["discriminant"], sample, 0.01)
        distances.append(pdist(projection(sample.inputs)))
    assert_allclose(*distances, rtol=1e-5)


def test_a_projection_stretches_each_piece():
    edges, weights = np.array([[-np.inf], [0], [np.inf]]), np.array([[1.0], [10]])
    assert Projection(None, edges, weights)(np.array([[-2], [3]])).tolist() == [[-2], [30]]


def test_a_raw_table_gets_probabilities_near_the_true_ones(business):
    model, (X, y, truth) = business[2], raw_table(3000, seed=2)
    found = model.predict_proba(X)[:, 1]
    assert log_loss(y, found) < log_loss(y, truth) + 0.03
    for low in 0, 0.25, 0.5, 0.75:
        alike = (found >= low) & (found < low + 0.25)
        assert abs(found[alike].mean() - truth[alike].mean()) < 0.07
    income, region, noise, member, constant = model.feature_weights_
    assert min(income, region) > 2 * max(noise, member) and constant == 0
    assert_allclose(model.feature_weights_.sum(), 1)


def test_pure_noise_gets_no_confidence(rng):
    X, y = rng.normal(size=(400, 40)), rng.integers(0, 2, 400)
    model = fit(X[:150], y[:150])
    assert log_loss(y[150:], model.predict_proba(X[150:])) < 0.73
    assert log_loss(y[:150], model.loo_proba_) > 0.65


@pytest.mark.parametrize("name", ["wine", "breast_cancer"])
@pytest.mark.parametrize("most", [None, 100])
def test_flipped_labels_have_the_lowest_leave_one_out_probability(rng, name, most):
    X, y = ihc.datasets.load(name)
    classes, codes = np.unique(y, return_inverse=True)
    flipped = rng.permutation(len(y)) < len(y) / 10
    model = fit(X, classes[(codes + flipped) % len(classes)], max_centers=most)
    assert roc_auc_score(flipped, -model.loo_label_proba_) > 0.97
    assert_allclose(model.loo_proba_.sum(axis=1), 1)


def test_order_units_and_batches_decide_nothing(business, rng):
    X, y, model, queries = business
    expected, order = model.predict_proba(queries), rng.permutation(len(y))

    def changed(table):
        return table.assign(income=table["income"] * 2.0**600).iloc[:, ::-1]

    other = fit(changed(X).iloc[order], y[order])
    assert_allclose(other.predict_proba(changed(queries)), expected, atol=1e-6)
    assert_allclose(other.loo_proba_, model.loo_proba_[order], atol=1e-6)
    assert_allclose(model.predict_proba(queries[3:4]), expected[3:4], atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(queries), expected)


def test_weights_count_by_their_ratios_and_zero_is_absence(business):
    X, y, model, queries = business
    more, labels = pd.concat([queries, X]), np.r_[["maybe"] * len(queries), y]
    weighted = fit(more, labels, np.r_[np.zeros(len(queries)), np.full(len(y), 0.003)])
    expected = model.predict_proba(queries)
    assert_allclose(weighted.predict_proba(queries), expected, atol=1e-6)
    assert np.isnan(weighted.loo_proba_[: len(queries)]).all()
    assert_allclose(weighted.loo_proba_[len(queries) :], model.loo_proba_, atol=1e-6)
    assert_array_equal(weighted.center_indices_, model.center_indices_ + len(queries))
    doubled = fit(pd.concat([X, X]), np.r_[y, y])
    assert_allclose(doubled.predict_proba(queries), expected, atol=1e-6)
    heavy = fit(X, y, np.where(y == "yes", 4.5, 1)).predict_proba(queries)
    assert heavy[:, 1].mean() > expected[:, 1].mean() + 0.1


def test_class_weights_multiply_the_odds(business):
    X, y, model, queries = business
    sizes = np.unique(y, return_counts=True)[1]
    for given, factors in ({"yes": 3}, [1, 3]), ("balanced", 1 / sizes):
        odds = model.predict_proba(queries) * factors
        found = fit(X, y, class_weight=given).predict_proba(queries)
        assert_allclose(found, odds / odds.sum(axis=1, keepdims=True))


def test_a_few_rows_that_recur_are_learned_from_their_copies(rng):
    X = rng.integers(0, 2, (2000, 2))
    y = X[:, 0] ^ X[:, 1] ^ (rng.random(2000) < 0.2)
    found = fit(X, y).predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    assert_allclose(found, [0.2, 0.8, 0.8, 0.2], atol=0.05)


@pytest.mark.parametrize("most", [None, 40])
def test_near_copies_constants_and_outliers_cause_no_failure(rng, dtype, most):
    X, y = np.tile(rng.normal(size=(40, 3)), (4, 1)).astype(dtype), np.tile(np.arange(40) % 2, 4)
    X[:, 0] += 8 * y
    X[40:80] = np.nextafter(X[40:80], dtype.type(9))
    X[:, 1], X[0, 2], X[1, 2] = 5, np.finfo(dtype).max, np.finfo(dtype).min
    model = fit(X, y, max_centers=most)
    found = model.predict_proba(np.r_[X, -X])
    assert found.dtype == dtype and np.isfinite(found).all()
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        ([[1]], "a", "a"),
        ([[1], [2]], "aa", "aa"),
        ([[1], [2]], "ab", "ab"),
        ([[1], [2], [3]], "abc", "abc"),
        ([[1], [1], [1]], "abb", "bbb"),
        ([[np.nan], [np.nan], [np.nan]], "aba", "aaa"),
    ],
)
def test_the_smallest_tables(X, y, expected):
    model = fit(X, list(y))
    assert "".join(model.predict(X)) == expected
    assert np.isfinite(model.loo_proba_).all() and len(model.explain(X, k=1)) == len(X)


def test_names_and_new_categories_do_no_harm():
    X, y, _ = raw_table(300)
    X["name"] = [f"customer {i}" for i in range(300)]
    queries, labels, truth = raw_table(1000, seed=3)
    queries["name"], queries.loc[0, "region"] = X["name"].iloc[0], "west"
    queries.loc[1:, "name"] = "someone else"
    assert log_loss(labels, fit(X, y).predict_proba(queries)) < log_loss(labels, truth) + 0.05


def test_centres_are_bounded_take_in_rare_classes_and_learn_from_all_rows():
    X, y = make_classification(
        4000, 6, n_informative=4, n_classes=3, weights=[0.6, 0.39], flip_y=0, random_state=0
    )
    model = fit(X[:2000], y[:2000], max_centers=150)
    kept = model.center_indices_
    assert len(kept) == 150 and (y[kept] == 2).sum() > 5
    losses = [log_loss(y[2000:], m.predict_proba(X[2000:])) for m in (model, fit(X[kept], y[kept]))]
    assert losses[0] < 0.8 * losses[1]
    assert set(model.explain(X[:20])["index"]) <= set(kept)


def test_explain_names_like_rows_of_the_predicted_class():
    X, y = ihc.datasets.load("wine", encode=False)
    model, queries = fit(X[::2], y[::2]), X[1::2].set_index(X.index[1::2] + 1000)
    told = model.explain(queries, k=2)
    assert told.index.equals(queries.index.repeat(2))
    assert_array_equal(told["prediction"][::2], model.predict(queries))
    assert_array_equal(told["label"], np.asarray(y[::2])[told["index"]])
    assert (told["label"] == told["prediction"]).mean() > 0.9
    assert (told["weight"][::2].to_numpy() >= told["weight"][1::2].to_numpy()).all()
    assert_allclose(model.explain(queries[:1], k=1000)["weight"].sum(), 1, atol=0.05)
    assert (model.explain(X[::2], k=1)["index"] == np.arange(len(X[::2]))).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "weights", "words"),
    [
        ({"max_centers": 0}, None, "max_centers"),
        ({"class_weight": "even"}, None, "class_weight must be"),
        ({"class_weight": {"a": -1}}, None, "class_weight must be finite"),
        ({"class_weight": {"a": 0}}, [1, 0], "is zero"),
        ({}, [1, np.nan], "sample_weight must be finite"),
    ],
)
def test_bad_settings_are_named(options, weights, words):
    with pytest.raises(ValueError, match=words):
        fit([[0], [1]], ["a", "b"], weights, **options)
