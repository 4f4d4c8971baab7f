"""Arguments mean what they mean in scikit-learn and SciPy, and none is dropped on the way."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import mixed_table
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from threadpoolctl import threadpool_limits

import ihc_jax as ihc
from ihc_jax.common.threads import n_workers


def test_p_alone_chooses_the_metric():
    X, y, query = [[3, 0], [2, 2]], [0, 1], [[0, 0]]
    for p, row in (1, 0), (2, 1):
        assert ihc.KNNClassifier(1, p=p).fit(X, y).predict(query) == row
        assert ihc.KNNRegressor(1, p=p).fit(X, y).predict(query) == row
        assert ihc.IHCClassifier(p=p).fit(X, y).predict(query) == row
        assert ihc.IHCClassifier(gravity=0, p=p, capacity=8).fit(X, y).predict(query) == row
        assert ihc.NearestNeighbors(1, p=p).fit(X).kneighbors(query)[1] == row
        assert ihc.nearest(X, query, p=p)[1] == ihc.pairwise(query, X, p=p).argmin() == row
        assert ihc.knn_vote(X, y, query, k=1, p=p).argmax() == row
        assert ihc.classify(ihc.fit_spheres(X, y, p=p), query) == row
    assert ihc.KNNClassifier(1).fit(X, y).metric_ == ihc.metrics.Euclidean()


def test_a_grid_over_p_scores_as_scikit_learns(rng):
    X, y = rng.normal(size=(90, 4)), rng.integers(2, size=90)
    ours, theirs = (
        GridSearchCV(kind(3), {"p": [1, 2, 3]}, cv=3).fit(X, y).cv_results_["mean_test_score"]
        for kind in (ihc.KNNClassifier, KNeighborsClassifier)
    )
    assert_allclose(ours, theirs)
    assert np.ptp(ours) > 0


@pytest.mark.parametrize("kind", [ihc.IHCClassifierCV, ihc.MetricEnsembleClassifier])
def test_a_p_that_no_candidate_uses_is_refused(kind):
    with pytest.raises(ValueError, match="not among the metrics"):
        kind(p=3).fit([[0], [1]], [0, 1])


@pytest.fixture
def visits(rng):
    """Groups of four near-copies, with a random label for each group."""
    groups = np.arange(60).repeat(4)
    X = rng.normal(size=(60, 3))[groups] + 1e-3 * rng.normal(size=(240, 3))
    return X, rng.integers(2, size=60)[groups], groups


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(3)], ids=str)
def test_no_group_is_on_both_sides_of_a_fold(cv, visits):
    X, y, groups = (part[np.arange(240).reshape(60, 4).T.ravel()] for part in visits)
    search = ihc.IHCClassifierCV(["euclidean"], [0, 1], cv=cv)
    assert search.fit(X, y, groups=groups.astype(str)).best_score_ < 0.65
    scores = ihc.study.compare(X, y, metrics=["euclidean"], cv=cv, groups=groups, progress=False)
    assert scores["accuracy"].mean() < 0.65


@pytest.mark.parametrize("cv", [KFold(7), LeaveOneOut(), [([0, 4], [1])]], ids=str)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_that_ignores_groups_is_refused(cv, visits):
    with pytest.raises(ValueError, match="one group on both sides"):
        ihc.IHCClassifierCV(cv=cv).fit(*visits)


def test_given_radii_are_kept_when_a_row_is_left_out():
    spheres = ihc.fit_spheres([[0], [1], [10], [11]], [0, 0, 1, 1])
    assert ihc.class_scores(spheres, None)[1].tolist() == [-4, 4]
    for radius in 0, 2:
        given = spheres._replace(radii=np.full(4, float(radius)))
        for scores in ihc.class_scores(given, None), jax.jit(ihc.class_scores)(given):
            assert scores[1].tolist() == [1 - radius, 9 - radius]


def test_a_weighting_gets_the_array_of_distances():
    model = ihc.KNNRegressor(3, weights=lambda d: jnp.exp(-d / d.max()))
    answers = model.fit([[0], [1], [3]], [0, 10, 30]).predict([[0.2], [50]])
    assert answers[0] == pytest.approx(9.05, abs=0.005)


@pytest.mark.parametrize("k", [4, None])
@pytest.mark.parametrize(
    "weights",
    [
        lambda d: 1.5 - d / d[:, -1:],
        lambda d: 1 / (d + d.mean(axis=1, keepdims=True)),
        lambda d: 0 * d + np.arange(d.shape[1], 0, -1, d.dtype)[None],
    ],
    ids=["last", "mean", "rank"],
)
def test_weightings_written_for_scikit_learn_give_its_answers(weights, k, rng, dtype):
    X, queries = rng.normal(size=(2, 30, 3)).astype(dtype)
    y = rng.integers(3, size=30)
    expected = KNeighborsClassifier(k or 30, weights=weights).fit(X, y).predict_proba(queries)
    found = ihc.KNNClassifier(k, weights=weights).fit(X, y).predict_proba(queries)
    traced = jax.jit(lambda q: ihc.knn_vote(X, y, q, k=k, weights=weights))(queries)
    assert_allclose([found, traced], [expected, expected], atol=1e-5)
    means = KNeighborsRegressor(k or 29, weights=weights).fit(X, y).predict(None)
    assert_allclose(ihc.KNNRegressor(k, weights=weights).fit(X, y).predict(None), means, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")),
        *((name, {}) for name in ("canberra", "braycurtis", "cosine", "correlation")),
        *((name, {}) for name in ("hamming", "jaccard")),
        *(("minkowski", {"p": p}) for p in (0.5, 3, np.inf)),
    ],
)
def test_weights_are_scipys(name, options, rng):
    X, w = rng.integers(4, size=(12, 5)) + np.eye(12, 5), np.array([1, 10, 0, 0.5, 2])
    metric = type(ihc.metrics.resolve(name))(weights=w, **options)
    assert_allclose(ihc.pairwise(X, metric=metric), cdist(X, X, name, w=w, **options), atol=1e-12)


def test_an_infinite_p_has_those_weights_when_it_is_traced_and_scales_are_apart():
    def distance(p):
        return ihc.metrics.Minkowski(p, weights=[1, 10, 0])([0, 0, 0], [3, 1, 7])

    assert jax.jit(distance)(jnp.inf) == 3
    assert ihc.metrics.Chebyshev(weights=[1, 2, 0], scales=[1, 10, 5])([0, 0, 0], [3, 1, 7]) == 10


def test_balanced_classes_have_equal_total_weight():
    model = ihc.KNNClassifier(4, class_weight="balanced")
    model.fit(np.zeros((4, 1)), [0, 0, 1, 1], sample_weight=[9, 9, 1, 1])
    assert_allclose(model.predict_proba([[0]]), 0.5)


@pytest.mark.parametrize(
    "model",
    [
        ihc.IHCClassifier("seuclidean"),
        ihc.IHCClassifier(capacity=8),
        ihc.KNNClassifier(metric="seuclidean"),
        ihc.FeatureWeighter(max_iter=1),
        ihc.PreparedClassifier(),
    ],
    ids=str,
)
def test_editing_a_fitted_array_cannot_change_a_model(model, tmp_path):
    X, y = mixed_table(42)
    model = clone(model).fit(X[["size", "age"]].fillna(0), y)
    model.save(tmp_path / "model")
    for each in model, ihc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model, 4)):
        before = pickle.dumps(each)
        names = [name for name in dir(each) if name[0] != "_" == name[-1]]
        found = jax.tree.leaves([getattr(each, name) for name in names])
        for array in (leaf for leaf in found if isinstance(leaf, np.ndarray)):
            if array.flags.writeable:
                array[...] = np.zeros((), array.dtype)
        assert pickle.dumps(each) == before


def test_limits_on_threads_are_followed(monkeypatch):
    with threadpool_limits(1):
        assert n_workers() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1,1")
    assert n_workers() == 1


def test_so_they_are_without_scikit_learn():
    code = """
import threading, numpy as np, threadpoolctl, ihc_jax as ihc
with threadpoolctl.threadpool_limits(1):
    ihc.nearest(np.random.default_rng(0).random((3000, 20), np.float32))
assert not [thread for thread in threading.enumerate() if thread.name.startswith("ihc_jax")]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def postcodes(n_codes, rng):
    """Return four rows for each postcode, of which the first are queries, and their labels."""
    labels, codes = rng.integers(2, size=n_codes), np.tile(np.arange(n_codes), 4)
    X = pd.DataFrame({"postcode": [f"P{c}" for c in codes], "noise": rng.normal(size=len(codes))})
    return X.assign(shop=[f"S{c}" for c in rng.integers(800, size=len(X))]), labels[codes]


@pytest.mark.parametrize(("n_codes", "width"), [(200, 1), (200, 2), (500, 2), (1500, 2)])
@pytest.mark.first_is_quick
def test_the_kernel_tells_every_category_apart(n_codes, width, rng):
    X, y = postcodes(n_codes, rng)
    X = X.iloc[:, :width]
    model = ihc.KernelClassifier().fit(X[n_codes:], y[n_codes:])
    assert_array_equal(model.predict(X[:n_codes]), y[:n_codes])


def test_the_kernel_finds_which_of_two_columns_of_rare_categories_matters(rng):
    X, y = postcodes(500, rng)
    assert ihc.KernelClassifier().fit(X[500:], y[500:]).score(X[:500], y[:500]) > 0.98
