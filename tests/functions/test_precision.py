"""Nothing is rounded that the input's precision can tell apart."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse

import ihc_jax as ihc


@pytest.fixture(params=[(float, "cpu"), (int, "cpu"), (float, "gpu")], ids=str)
def times(request):
    """Rows and a query that float32 would make equal. The last row is the nearest, at 1."""
    kind, device = request.param
    if device == "gpu":  # There a model's labels lie on the device, beside NumPy's float64.
        request.getfixturevalue("as_gpu")
    offset = kind(1_700_000_000.5)
    return offset + np.array([[0], [30], [60]]), offset + np.array([[59]])


def test_pure_functions_keep_numpys_precision(times):
    X, query = times
    y = np.array([0, 0, 1])
    distances, indices = ihc.nearest(X, query)
    assert (distances.tolist(), indices.tolist()) == ([[1]], [[2]])
    assert ihc.pairwise(query, X).tolist() == [[59, 29, 1]]
    assert ihc.knn_vote(X, y, query, k=1).tolist() == [[0, 1]]
    assert ihc.metrics.Manhattan()(X[2], query[0]) == 1
    assert ihc.nearest(X, query, metric=lambda a, b: jnp.abs(a - b).sum())[0].tolist() == [[1]]
    spheres = pickle.loads(pickle.dumps(ihc.fit_spheres(X, y)))
    assert spheres.radii.tolist() == [30, 15, 15]
    assert ihc.classify(spheres, query).tolist() == [1]
    assert ihc.class_scores(spheres, query).tolist() == [[14, -14]]
    assert not jax.enable_x64.value


@pytest.mark.parametrize("retention", ["utility", "radius"])
@pytest.mark.parametrize("given", [None, "float64"])
def test_so_does_a_stream(times, given, retention):
    X, query = times
    state = ihc.stream.init(4, 1, 2, dtype=given, retention=retention)
    for row, label in zip(X, [0, 0, 1], strict=True):
        state, _ = ihc.stream.update(state, row, label)
    assert ihc.classify(ihc.stream.spheres(state), query).tolist() == [1]
    _, info = ihc.stream.update(state, query[0], 1)
    assert (info.prediction, info.distance) == (1, 1)


def test_a_stream_that_was_widened_still_runs_under_a_trace():
    state = ihc.stream.init(4, 1, 2, metric=lambda a, b: jnp.abs(a - b).sum())
    state, _ = ihc.stream.update(state, [0.0], 0)
    rows = np.array([[10.0], [9.0]]), np.array([1, 1])
    _, info = jax.lax.scan(lambda s, row: ihc.stream.update(s, *row), state, rows)
    assert info.prediction.tolist() == [0, 1] and info.distance.dtype == np.float32


def test_float32_and_traces_follow_jaxs_rules(rng):
    X = rng.normal(size=(9, 2))
    for distances in (
        ihc.pairwise(X.astype(np.float32)),
        ihc.pairwise(jnp.asarray(X), X),
        jax.jit(lambda: ihc.pairwise(X))(),
        jax.vmap(lambda w: ihc.pairwise(X, metric=lambda a, b: w * abs(a - b).sum()))(jnp.ones(1)),
        ihc.stream.update(ihc.stream.init(2, 2, 2, dtype="float32"), X[0], 0)[1].distance,
    ):
        assert isinstance(distances, jax.Array) and distances.dtype == np.float32
    assert type(ihc.pairwise(X)) is np.ndarray
    with jax.enable_x64(True):
        assert isinstance(ihc.pairwise(X), jax.Array) and ihc.pairwise(X).dtype == np.float64


@pytest.mark.parametrize("capacity", [None, 8])
def test_a_later_chunk_widens_a_stream_rather_than_be_rounded(capacity):
    first, later = np.float32([[0.1], [7]]), np.array([[151.2093], [151.209306]])
    model = ihc.IHCClassifier(capacity=capacity).partial_fit(first, ["a", "b"])
    model.partial_fit(later, ["c", "d"])
    X = np.concatenate([first, later])
    np.testing.assert_array_equal(model.centers_, X, strict=True)
    expected = reference.radii(reference.distances(X, X, "euclidean"), list("abcd"))
    np.testing.assert_allclose(model.radii_, expected, rtol=1e-15)
    assert model.predict(later).tolist() == ["c", "d"]
    asked = ihc.IHCClassifier(capacity=capacity, dtype="float32").partial_fit(first, ["a", "b"])
    assert asked.partial_fit(later, ["c", "d"]).centers_.dtype == np.float32


@pytest.mark.parametrize(("far", "away"), [(4, 1000), (2, 1000), (4, 3000)])
def test_a_gap_that_float32_resolves_is_no_tie(far, away):
    X, y = np.float32([[0, 1], [0, far], [0, -far]]), np.array([1, 0, 0])
    query = np.float32([[away, 0]])
    for model in (
        ihc.KNNClassifier(1),
        ihc.KNNClassifier(1, ties="last"),
        ihc.IHCClassifier(gravity=0),
        ihc.IHCClassifier(gravity=0, capacity=8),
    ):
        assert model.fit(X, y).predict(query).tolist() == [1]
    assert ihc.IHCClassifier(gravity=0).test_then_train([*X, *query], [*y, 1])[-1] == 1
    assert jax.jit(lambda: ihc.knn_vote(X, y, query, k=1))().tolist() == [[0, 1]]
    given = ihc.KNNClassifier(1, metric="precomputed").fit(np.asarray(ihc.pairwise(X)), y)
    assert given.predict(np.asarray(ihc.pairwise(query, X))).tolist() == [1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("width", [8, 1000])
def test_rounding_alone_breaks_no_tie_in_float32(metric, width, rng):
    """Each row holds the same values in another order, so all are equally far from the query."""
    X = rng.permuted(np.tile(rng.random(width, np.float32), (40, 1)), axis=1)
    shares = ihc.knn_vote(X, np.arange(40), np.ones((1, width), np.float32), k=1, metric=metric)
    np.testing.assert_allclose(shares, 1 / 40, rtol=1e-6)


def test_integers_whose_gaps_float64_would_blur_are_refused():
    assert ihc.nearest(2**60 + np.array([[1], [10**6 + 1]]))[1].tolist() == [[1], [0]]
    X = 2**60 + np.array([[0], [1000]])
    for call in lambda: ihc.nearest(X), lambda: ihc.KNNClassifier(1).fit(X, [0, 1]):
        with pytest.raises(ValueError, match="Subtract the column's least value"):
            call()


IDS = [2**60, 2**60 + 1, 2**60 + 3]
BLURRED = {
    "beside floats": lambda: pd.DataFrame({"id": IDS, "size": [0.5] * 3}),
    "in polars": lambda: pytest.importorskip("polars").DataFrame({"id": IDS, "size": [0.5] * 3}),
    "in a list": lambda: [[value, 0.5] for value in IDS],
    "with a gap": lambda: pd.DataFrame({"id": pd.array([*IDS, None], "Int64")}),
    "with a gap in polars": lambda: pytest.importorskip("polars").DataFrame({"id": [*IDS, None]}),
}


@pytest.mark.parametrize("form", BLURRED)
def test_integers_that_float64_would_blur_are_refused_in_any_form(form):
    with pytest.raises(ValueError, match="integers such as"):
        ihc.nearest(BLURRED[form](), metric="nan_euclidean")
    with pytest.raises(ValueError, match="integers such as"):
        ihc.NearestNeighbors(1, metric="gower").fit(BLURRED[form]())


def test_and_in_sparse_rows():
    with pytest.raises(ValueError, match="integers such as"):
        ihc.NearestNeighbors(1).fit(sparse.csr_array(np.c_[IDS]))
    apart = sparse.csr_array([[2**60, 0], [0, 2**60 + 1]])
    assert ihc.NearestNeighbors(1).fit(apart).kneighbors()[1].tolist() == [[1], [0]]
