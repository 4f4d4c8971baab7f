"""Users' own metrics, precomputed distances, and the metrics that scikit-learn names."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, cross_val_score

import ihc_jax as ihc
from ihc_jax.metrics import Manhattan, Metric, Minkowski


class Blocks(Metric):
    """A multiple of the Manhattan distance, in units that it may fit."""

    factor: jax.Array = 1
    units: jax.Array | None = None
    learns: bool = dataclasses.field(default=False, metadata={"static": True})

    def distance(self, x, y):
        gaps = jnp.abs(x - y)
        return self.factor * jnp.sum(gaps if self.units is None else gaps / self.units)

    def fit(self, X, y=None):
        return dataclasses.replace(self, units=np.ptp(X, axis=0)) if self.learns else self


class Bounded(Blocks):
    def lower_bound(self, x, y):
        return jnp.sum(jnp.abs(x - y)[:-1])


@pytest.fixture
def data(rng):
    X = rng.normal(size=(90, 3))
    return X[:60], (X[:60, 0] + rng.normal(size=60) > 0).astype(int), X[60:]


@pytest.mark.parametrize(
    "make",
    [
        ihc.IHCClassifier,
        lambda metric: ihc.IHCClassifier(metric, capacity=20),
        lambda metric: ihc.KNNClassifier(metric=metric, weights="distance"),
        lambda metric: ihc.IHCClassifierCV([metric, "chebyshev"], [0, 1]),
        lambda metric: ihc.MetricEnsembleClassifier([metric], learned=[]),
    ],
)
@pytest.mark.first_is_quick
def test_an_own_metric_works_in_every_estimator_and_pickles(make, data):
    X, y, queries = data
    model = pickle.loads(pickle.dumps(make(Blocks(2)).fit(X, y)))
    assert_allclose(
        model.predict_proba(queries), make("manhattan").fit(X, y).predict_proba(queries)
    )


def test_an_own_metric_is_fitted_on_each_fold_of_a_study(data):
    options = {"repeats": 1, "progress": False}
    ours = ihc.study.compare(*data[:2], metrics={"m": Blocks(learns=True)}, scale=None, **options)
    assert ours.equals(ihc.study.compare(*data[:2], metrics={"m": "manhattan"}, **options))


class Uphill(Metric):
    """It is not symmetric, and ``fit`` gives it a field whose shape depends on the rows."""

    tolls: jax.Array | None = None

    def distance(self, x, y):
        return jnp.sum(jnp.maximum(y - x, (x - y) / self.tolls.mean()))

    def fit(self, X, y=None):
        return dataclasses.replace(self, tolls=np.full(1 + len(X) % 2, 8.0))


def test_a_study_of_a_lopsided_metric_equals_the_estimator_on_each_fold(rng, dtype):
    X, y = rng.normal(size=(203, 3)).astype(dtype), rng.integers(3, size=203)
    cv = ihc.study.folds(y, repeats=1)
    assert {len(train) % 2 for train, _ in cv} == {0, 1}
    ours = ihc.study.compare(X, y, metrics=[Uphill()], gravities=[1], cv=cv, scale=None)
    assert_allclose(ours["accuracy"], cross_val_score(ihc.IHCClassifier(Uphill()), X, y, cv=cv))


def test_a_new_value_of_a_field_compiles_nothing(data, compilations):
    ihc.nearest(data[0], metric=Blocks(2))
    compilations.clear()
    doubled = ihc.nearest(data[0], metric=Blocks(4.0))[0]
    assert compilations == []
    assert_allclose(doubled, 2 * np.asarray(ihc.nearest(data[0], metric=Blocks(2))[0]))


@pytest.mark.parametrize("gravity", [0, 2])
def test_a_lower_bound_takes_the_fast_path_and_changes_no_answer(rng, dtype, gravity, paths):
    X, y, queries = (
        rng.random((1500, 4), dtype),
        rng.integers(3, size=1500),
        rng.random((300, 4), dtype),
    )
    model = ihc.IHCClassifier(Bounded(), gravity).fit(X, y)
    radii = reference.radii(reference.distances(X, X, "manhattan"), y)
    assert_allclose(model.radii_, radii, rtol=1e-5)
    d, eps = reference.distances(queries, X, "manhattan"), np.finfo(dtype).eps
    assert_array_equal(
        model.predict(queries), reference.classify(d, y, radii, gravity, "vote", eps)
    )
    assert paths == {"bounded scan"}
    with pytest.raises(ValueError, match="must never exceed"):
        ihc.IHCClassifier(Bounded(0.5)).fit(X, y)


def test_overriding_a_formula_takes_effect_on_every_path(rng):
    @dataclasses.dataclass(frozen=True)
    class Reversed(Manhattan):
        def distance(self, x, y):
            return 10 - super().distance(x, y)

    X = rng.random((5000, 2), np.float32)
    distances, _ = ihc.nearest(X, metric=Reversed())
    assert_allclose(distances[:50, 0], 10 - cdist(X[:50], X, "cityblock").max(axis=1), rtol=1e-6)
    with pytest.raises(TypeError, match="Name it distance"):
        type("Called", (Manhattan,), {"__call__": lambda self, x, y: 0, "__module__": __name__})


def test_mistakes_in_a_metric_are_named(data):
    class Unreduced(Metric):
        def distance(self, x, y):
            return x - y

    class Forgetful(Blocks):
        def fit(self, X, y=None):
            pass

    class Empty(Metric):
        pass

    for metric, message in [
        (Unreduced(), "must return one number"),
        (Forgetful(), "must return the fitted metric"),
        (Blocks("large"), "'static': True"),
        (Empty(), "has no formula"),
    ]:
        with pytest.raises(ValueError, match=message):
            ihc.IHCClassifier(metric).fit(*data[:2])
    with pytest.raises(dataclasses.FrozenInstanceError, match=r"dataclasses\.replace"):
        Blocks().factor = 2


@pytest.mark.parametrize("metric", [Minkowski(), "minkowski"])
def test_a_grid_search_reaches_a_field(data, metric):
    search = GridSearchCV(ihc.IHCClassifier(metric), {"metric__p": [1, 2]}, cv=2).fit(*data[:2])
    expected = [cross_val_score(ihc.IHCClassifier(m), *data[:2], cv=2).mean() for m in ("l1", "l2")]
    assert search.cv_results_["mean_test_score"].tolist() == expected
    assert ihc.KNNClassifier().set_params(metric=Blocks(), metric__factor=3).metric == Blocks(3)
    with pytest.raises(ValueError, match="no parameter 'q'"):
        ihc.IHCClassifier(metric).set_params(metric__q=1)


def test_precomputed_distances_give_the_answers_of_the_metric(data):
    X, y, queries = data
    D, asked = cdist(X, X, "cityblock"), cdist(queries, X, "cityblock")
    for kind, call in [
        (ihc.IHCClassifier, "predict_proba"),
        (ihc.IHCClassifier, "explain"),
        (ihc.KNNClassifier, "predict_proba"),
        (ihc.KNNRegressor, "predict"),
        (ihc.NearestNeighbors, "kneighbors"),
    ]:
        given, measured = kind(metric="precomputed").fit(D, y), kind(metric="l1").fit(X, y)
        assert_allclose(getattr(given, call)(asked), getattr(measured, call)(queries))
    for run in [
        lambda X, m: cross_val_score(ihc.IHCClassifier(m), X, y),
        lambda X, m: ihc.IHCClassifierCV([m]).fit(X, y).cv_results_["mean_test_score"],
        lambda X, m: ihc.study.compare(X, y, metrics=[m], scale=None, repeats=1)["accuracy"],
        lambda X, m: ihc.NearestNeighbors(radius=2, metric=m).fit(X).radius_neighbors_graph().data,
        lambda X, m: jax.jit(lambda X: ihc.class_scores(ihc.fit_spheres(X, y, metric=m)))(X),
    ]:
        assert_allclose(run(D, "precomputed"), run(X, "l1"), atol=1e-5)


def test_precomputed_distances_are_refused_where_they_cannot_serve(data):
    X, y, _ = data
    D = cdist(X, X)
    for call, message in [
        (lambda: ihc.KNNClassifier(metric="precomputed").fit(X, y), "square"),
        (lambda: ihc.IHCClassifier("precomputed").fit(-D, y), "Negative"),
        (lambda: ihc.IHCClassifier("precomputed").fit(D, y).partial_fit(D, y), "a stream"),
        (lambda: ihc.IHCSampler(metric="precomputed").fit(D, y), "a sampler"),
        (lambda: ihc.MetricEnsembleClassifier(["precomputed"]).fit(D, y), "an ensemble"),
        (lambda: ihc.IHCClassifierCV(["precomputed", "l1"]).fit(D, y), "beside other"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("name", ["l1", "l2", "sqeuclidean", "braycurtis", "jaccard", "haversine"])
@pytest.mark.first_is_quick
def test_scikit_learns_names_give_its_distances(name, rng, dtype, paths):
    X = rng.uniform(-1.5, 1.5, (2500, 2)) if name == "haversine" else rng.random((2500, 20))
    X = (X > 0.5 if name == "jaccard" else X).astype(dtype)
    expected = pairwise_distances(X.astype(bool if name == "jaccard" else float), metric=name)
    close = {"rtol": 1e-4 if dtype == np.float32 else 1e-7, "atol": 1e-6}
    assert_allclose(ihc.pairwise(X[:50], X, metric=name), expected[:50], **close)
    assert_allclose(ihc.nearest(X, k=3, metric=name)[0], np.sort(expected)[:, 1:4], **close)
    assert "all rows" not in paths


@pytest.mark.parametrize("name", ["sqeuclidean", "braycurtis", "jaccard"])
def test_weights_and_rows_of_zeros(name, rng):
    X, weights = rng.integers(3, size=(8, 5)), rng.random(5)
    metric = type(ihc.metrics.resolve(name))(weights=weights)
    assert_allclose(ihc.pairwise(X, metric=metric), cdist(X, X, name, w=weights), rtol=1e-5)
    assert metric(np.zeros(5), np.zeros(5)) == 0


def test_a_function_in_numpy_may_change_its_arguments(rng):
    def manhattan(x, y):
        x -= y
        y[:] = 0
        return float(np.abs(x).sum())

    X = rng.normal(size=(30, 3))
    found = ihc.nearest(X[:20], X[20:], k=3, metric=manhattan)[1]
    assert (found == ihc.nearest(X[:20], X[20:], k=3, metric="manhattan")[1]).all()
