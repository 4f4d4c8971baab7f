"""Ordinary code for ``sklearn.neighbors``, with only the class swapped."""

import pickle
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance
from sklearn import neighbors
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import ThreadpoolController

import ihc_jax as ihc
from ihc_jax.common import threads as _runtime
from ihc_jax.cpu import choice as _search
from ihc_jax.cpu.copies import thinned
from ihc_jax.functions import search

SPARSE_METRICS = pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])


def assert_same(X, y, queries, tolerance=1e-9, **options):
    ours = ihc.KNNClassifier(**options).fit(X, y)
    theirs = neighbors.KNeighborsClassifier(**options).fit(X, y)
    assert_allclose(ours.kneighbors(queries)[0], theirs.kneighbors(queries)[0], rtol=tolerance)
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=tolerance)
    return ours, theirs


@pytest.fixture
def data(rng):
    return rng.normal(size=(90, 4)), rng.integers(0, 3, 90), rng.normal(size=(30, 4))


def cubed(x, y, power=3):
    return np.linalg.norm(x - y, power)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "kd_tree", "leaf_size": 5, "n_jobs": -1},
        {"p": 1, "n_jobs": 1},
        {"p": 3, "metric_params": {"w": np.array([1, 2, 0.5, 3])}},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1, 2, 0.5, 3])}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(4) + 0.3}},
        {"metric": cubed},
        {"metric": cubed, "metric_params": {"power": 1}},
        {"metric": distance.braycurtis, "algorithm": "brute"},
        {"weights": lambda d: np.exp(-d / np.max(d, axis=1, keepdims=True))},
        {"metric": cubed, "weights": np.reciprocal},
    ],
    ids=lambda options: "-".join(options),
)
def test_parameters_give_scikit_learns_answers(data, options):
    ours, theirs = assert_same(*data, **options)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_.keys() == theirs.effective_metric_params_.keys()


def test_nan_euclidean(data, rng, dtype):
    X, y, queries = (a.astype(dtype) if a.ndim > 1 else a for a in data)
    X[rng.random(X.shape) < [0, 0.3, 0.3, 0.3]] = queries[::2, 1] = np.nan
    assert_same(X, y, queries, 1e-2 if dtype == np.float32 else 1e-7, metric="nan_euclidean")
    huge = np.array([[3, np.nan, 0, np.nan], [0, 1, 4, np.nan], [np.nan] * 4], dtype) * 2.0**100
    assert_allclose(ihc.pairwise(huge, metric="nan_euclidean")[0] / 2.0**100, [0, 50**0.5, np.inf])


def test_a_numpy_metric_serves_ihc_and_pure_functions_but_not_compiled_code(data):
    X, y, queries = data
    ours = ihc.IHCClassifier(cubed).fit(X[:50], y[:50]).partial_fit(X[50:], y[50:]).forget([3])
    built_in = ihc.IHCClassifier(p=3).fit(X, y).forget([3])
    assert_allclose(pickle.loads(pickle.dumps(ours)).radii_, built_in.radii_)
    assert_allclose(ours.predict_proba(queries), built_in.predict_proba(queries))
    assert_allclose(ihc.pairwise(X, metric=cubed), ihc.pairwise(X, p=3))
    found = ihc.NearestNeighbors(metric=cubed).fit(X).radius_neighbors_graph(queries)
    assert_array_equal(found.toarray(), ihc.pairwise(queries, X, p=3) <= 1)
    with pytest.raises(ValueError, match=r"Write it with jax\.numpy"):
        ihc.IHCClassifier(cubed, capacity=9).fit(X, y)
    with pytest.raises(ValueError, match=r"Write it with jax\.numpy"):
        jax.jit(lambda X: ihc.nearest(X, metric=cubed))(X)
    with pytest.raises(ValueError, match="wrong count"):
        ihc.nearest(X, metric=lambda x, y: np.asarray(x - y))


def test_several_labels(data, rng, tmp_path):
    X, y, queries = data
    marks = rng.random((90, 3)) < 0.4
    for labels in marks * 1, np.c_[y, 5 * marks[:, 0]].astype(str):
        ours = ihc.KNNClassifier(weights="distance").fit(X, labels)
        theirs = neighbors.KNeighborsClassifier(weights="distance").fit(X, labels)
        ours.save(tmp_path / "model")
        assert_array_equal(ihc.load(tmp_path / "model").predict(queries), theirs.predict(queries))
        for pair in zip(ours.predict_proba(queries), theirs.predict_proba(queries), strict=True):
            assert_allclose(*pair)
    model = ihc.KNNClassifier().fit(X, sparse.csr_array(marks))
    assert model.score(X, marks) == neighbors.KNeighborsClassifier().fit(X, marks).score(X, marks)
    with pytest.raises(ValueError, match="explain needs one label"):
        model.explain(queries)


def counts(rng, n, dtype, width=60):
    """Return sparse rows with empty ones, copies, negative values and many ties."""
    dense = rng.integers(-1, 4, (n, width)) * (rng.random((n, width)) < 0.05)
    dense[::7] = dense[0]
    return dense.astype(dtype)


@SPARSE_METRICS
@pytest.mark.parametrize("ties", ["vote", "last"])
def test_sparse_rows_give_the_answers_of_dense_ones(rng, metric, ties):
    X, queries, y = counts(rng, 700, float), counts(rng, 60, float), rng.integers(0, 3, 700)
    weights = rng.integers(0, 3, 700)
    for model, extra in (
        (ihc.KNNClassifier(metric=metric, ties=ties), [weights]),
        (ihc.KNNClassifier(None, metric=metric, weights="gaussian"), []),
        (ihc.IHCClassifier(metric, ties=ties), []),
    ):
        ask = getattr(model, "decision_function", model.predict_proba).__name__
        expected = getattr(model.fit(X, y, *extra), ask)(queries)
        assert_allclose(getattr(model, ask)(sparse.coo_array(queries)), expected, atol=1e-12)
        labels = model.predict(queries)
        model.fit(sparse.csc_matrix(X), y, *extra)
        for asked in queries, sparse.csr_matrix(queries):
            assert_allclose(getattr(model, ask)(asked), expected, atol=1e-12)
            assert_array_equal(model.predict(asked), labels)
        assert_array_equal(model.predict_proba(asked).argmax(axis=1), labels)
        assert_array_equal(model.explain(asked)["prediction"], labels)


@SPARSE_METRICS
@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_sparse_distances_do_not_cancel_overflow_or_underflow(rng, dtype, metric, scale):
    X = rng.normal(size=(50, 30)) * (rng.random((50, 30)) < 0.2)
    X[:25, 0] = 1e4
    X = (X * scale ** (8 if dtype == np.float64 else 1)).astype(dtype)
    model = ihc.NearestNeighbors(50, metric=metric).fit(sparse.csr_array(X))
    found = model.kneighbors(sparse.csr_array(X))[0]
    assert found.dtype == dtype and not found[:, 0].any()
    expected = np.sort(np.asarray(ihc.pairwise(X.astype(float), metric=metric)))
    assert_allclose(found, expected, rtol=1e-6 if dtype == np.float32 else 1e-9)


def test_wide_sparse_rows_stay_sparse_are_saved_and_are_the_models_own(rng, tmp_path):
    X = sparse.random_array((3000, 10**6), density=2e-5, rng=rng, format="csr")
    y = rng.integers(0, 2, 3000)
    for model in ihc.KNNRegressor(1, metric="cosine"), ihc.IHCClassifier():
        model.fit(given := X.copy(), y)
        given.data[:] = 0
        model.save(tmp_path / "model")
        for copy in ihc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(copy.predict(X[:200]), y[:200])


def test_what_sparse_rows_cannot_do_is_named(rng):
    X, y = sparse.csr_array(counts(rng, 20, float)), np.arange(20) % 2
    with pytest.raises(ValueError, match="Use 'cosine', 'euclidean' or 'manhattan'"):
        ihc.KNNClassifier(metric="canberra").fit(X, y)
    with pytest.raises(ValueError, match="cannot be added or forgotten"):
        ihc.IHCClassifier().fit(X, y).forget([0])
    with pytest.raises(ValueError, match="has 5 features"):
        ihc.KNNClassifier().fit(X, y).predict(X[:, :5])
    with pytest.raises(ValueError, match="NaN at row 0"):
        ihc.KNNClassifier().fit(X * np.nan, y)


def test_a_sparse_graph_gives_the_answers_of_the_features(data):
    X, y, queries = data
    for kind in ihc.KNNClassifier, ihc.KNNRegressor:
        steps = ihc.NearestNeighbors(7), kind(metric="precomputed", weights="distance")
        direct = kind(weights="distance").fit(X, y)
        assert_allclose(make_pipeline(*steps).fit(X, y).predict(queries), direct.predict(queries))
        assert_allclose(steps[1].predict(None), direct.predict(None))
    assert len(cross_val_score(make_pipeline(*steps), X, y, error_score="raise")) == 5
    with pytest.raises(ValueError, match="some samples have only 8"):
        steps[1].kneighbors(steps[0].transform(queries), 9)
    graph = steps[0].transform(X)
    within = ihc.NearestNeighbors(metric="precomputed").fit(graph).radius_neighbors(None, np.inf)
    assert {*map(len, within[1])} == {7}


@pytest.mark.parametrize("ties", ["vote", "first"])
def test_equal_queries_get_the_answers_that_each_would_alone(rng, dtype, ties):
    X, y = rng.integers(0, 2, (3000, 3)).astype(dtype), rng.integers(0, 3, 3000)
    for model in ihc.KNNClassifier(ties=ties), ihc.IHCClassifier(ties=ties):
        together = model.fit(X, y).predict_proba(X)
        assert_allclose(together[:40], model.predict_proba(X[:40]), rtol=1e-6)
    assert not model.radii_.any()


def test_n_jobs_limits_the_threads(rng, monkeypatch):
    monkeypatch.setattr(_runtime, "_cores", lambda: 4)
    monkeypatch.setattr(
        _runtime, "_libraries", lambda _: ([], ThreadpoolController().select(user_api="none"))
    )
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    X, seen = rng.normal(size=(3000, 20)), set()

    def weights(d):
        seen.add(threading.get_ident())
        return np.ones(np.asarray(d).shape)

    for n_jobs, most in (1, 1), (-3, 2):
        model = ihc.KNNRegressor(weights=weights, n_jobs=n_jobs).fit(X, X[:, 0])
        seen.clear()
        model.predict(X)
        assert len(seen - {threading.get_ident()}) == most * (most > 1)


@pytest.mark.parametrize(
    "options",
    [{"n_jobs": 0}, {"algorithm": "tree"}, {"leaf_size": 0}, {"metric_params": {"q": 1}}],
    ids=lambda options: next(iter(options)),
)
def test_bad_parameters_are_named(options):
    for kind in ihc.NearestNeighbors, ihc.IHCClassifier:
        with pytest.raises(ValueError, match=next(iter(options))):
            kind(**options).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("ties", ["vote", "first", "last"])
@pytest.mark.first_is_quick
def test_a_few_copies_of_each_stored_row_give_the_answers_of_all(rng, monkeypatch, dtype, ties):
    distinct = 2 if ties == "first" and dtype == np.float32 else 20
    points = rng.integers(0, 4, (distinct, 3)).astype(dtype)
    X = points[(distinct * rng.random(900) ** 3).astype(int)]  # Some are rare, and some common.
    queries = (rng.integers(0, 8, (520, 3)) / 2).astype(dtype)
    y = np.where(X[:, 0] > 1, 0, rng.integers(0, 3, len(X)))
    values, weights = rng.normal(size=(len(X), 2)), rng.integers(0, 3, len(X))

    def answers():
        for k, weighting in (
            (1, "uniform"),
            (7, "distance"),
            (4, "triangular"),
            (3, lambda d: 1 / (1 + d)),
        ):
            settings = {"weights": weighting, "ties": ties}
            classifier = ihc.KNNClassifier(k, **settings).fit(X, y, weights if k == 4 else None)
            regressor = ihc.KNNRegressor(k, **settings).fit(X, values, weights if k == 7 else None)
            for asked in queries, None:
                yield classifier.predict(asked), classifier.predict_proba(asked)
                yield regressor.predict(asked), *classifier.kneighbors(asked)
        spheres = ihc.IHCClassifier(ties=ties).fit(X, y)
        yield spheres.radii_, spheres.predict_proba(queries), spheres.explain(queries, details=True)

    thinnings = []
    monkeypatch.setattr(
        search, "thinned", lambda *a: thinnings.append(thinned(*a)) or thinnings[-1]
    )
    found = list(answers())
    assert sum(map(bool, thinnings)) > 25
    monkeypatch.setattr(search, "FEWEST", np.inf)
    for ours, wanted in zip(found, answers(), strict=True):
        for one, other in zip(ours, wanted, strict=True):
            assert_allclose(np.asarray(one, float), np.asarray(other, float), atol=2e-5)


@pytest.mark.parametrize("ties", ["vote", "last"])
def test_small_classes_get_the_scores_that_a_filter_gives(rng, monkeypatch, dtype, ties):
    X, queries = rng.integers(0, 6, (2, 700, 4)).astype(dtype)
    model = ihc.IHCClassifier(ties=ties).fit(X, rng.integers(0, 40, len(X)))
    wanted = model.decision_function(queries)
    monkeypatch.setattr(_search, "THRESHOLDS", _search.Thresholds(small_classes=0))
    assert _search.small_classes(X, 40, len(queries))
    found = model.decision_function(queries)
    assert_allclose(found, wanted, atol=1e-5)
    assert_array_equal(model.classes_[found.argmax(axis=1)], model.predict(queries))
