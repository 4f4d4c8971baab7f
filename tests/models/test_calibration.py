"""Probabilities are as high as the predictions are right, and agree with them."""

import pickle

import numpy as np
import pytest
import reference
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import ihc_jax as ihc
from ihc_jax.core.search import Rows
from ihc_jax.models.outcomes import find_left_out


def overlapping(rng, n, apart=1.5, shares=(0.5, 0.3, 0.2)):
    y = rng.choice(3, n, p=shares)
    return apart * np.eye(3)[y] + rng.normal(size=(n, 3)), y


def worst_gap(model, X, y):
    """Return the widest gap between confidence and accuracy, in four bins of equal size."""
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X))
    excess = chances.max(axis=1) - (model.predict(X) == y)
    return max(abs(part.mean()) for part in np.array_split(excess[chances.max(1).argsort()], 4))


def test_haberman_gets_no_false_certainty():
    X, y = ihc.datasets.load("haberman")
    X = scale(X)
    model = ihc.IHCClassifier().fit(X[::2], y[::2])
    chances = model.predict_proba(X[1::2])
    shares = np.tile(np.unique(y[::2], return_counts=True)[1] / len(y[::2]), (len(chances), 1))
    assert log_loss(y[1::2], chances) < log_loss(y[1::2], shares) + 0.02
    assert chances.max(axis=1).mean() == pytest.approx(model.score(X[1::2], y[1::2]), abs=0.06)


@pytest.mark.parametrize("apart", [1.5, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, {"gravity": 0}, *({"capacity": 100, "retention": r} for r in ("utility", "radius"))],
    ids=str,
)
@pytest.mark.first_is_quick
def test_confidence_is_near_accuracy(settings, apart, rng):
    model = ihc.IHCClassifier(**settings).fit(*overlapping(rng, 2000, apart))
    assert worst_gap(model, *overlapping(rng, 4000, apart)) < 0.1


def test_random_labels_do_no_worse_than_even_odds(rng):
    model, (X, y) = ihc.IHCClassifier().fit(*overlapping(rng, 2000, 0)), overlapping(rng, 4000, 0)
    assert log_loss(y, model.predict_proba(X)) < np.log(3)


@pytest.mark.parametrize("kind", [ihc.KernelClassifier, ihc.MetricEnsembleClassifier])
def test_so_it_is_in_the_models_that_pool_votes(kind, rng):
    shares = 0.8, 0.15, 0.05
    model = kind().fit(*overlapping(rng, 500, shares=shares))
    assert worst_gap(model, *overlapping(rng, 4000, shares=shares)) < 0.08


def test_a_learned_metric_does_not_make_the_ensemble_sure_of_noise(rng):
    X, y = rng.normal(size=(1200, 30)), rng.integers(2, size=1200)
    model = ihc.MetricEnsembleClassifier(["manhattan"], learned=["projected"]).fit(X[:200], y[:200])
    assert log_loss(y[200:], model.predict_proba(X[200:])) < np.log(2) + 0.03


def test_a_tie_rule_that_is_mostly_right_is_believed(rng):
    X = rng.integers(2, size=(3000, 3))
    y = X[:, 0] ^ (rng.random(3000) < 0.15)
    model = ihc.IHCClassifier().fit(X[:1000], y[:1000])
    assert model.predict_proba(X[1000:]).max(axis=1) == pytest.approx(0.85, abs=0.05)


@pytest.mark.parametrize("rows", [np.arange(150), np.arange(0, 150, 13)], ids=["all", "some"])
def test_a_row_is_left_out_as_if_it_had_never_been_there(rows, rng, dtype):
    X, y = overlapping(rng, 150)
    X = X.astype(dtype)
    spheres = ihc.IHCClassifier().fit(X, y)._learned
    winners, best_two = find_left_out(
        spheres,
        Rows(spheres.centers[rows], np.int32(rows)),
        np.arange(len(spheres.labels), dtype=np.int32),
        2,
        "vote",
    )
    d = reference.distances(X, X, "euclidean")
    for row, winner, margin in zip(rows, winners, np.ptp(best_two, axis=1), strict=True):
        rest = np.arange(150) != row
        scores = d[row, rest] - 2 * reference.radii(d[np.ix_(rest, rest)], y[rest])
        best = np.array([scores[y[rest] == label].min() for label in range(3)])
        assert winner == best.argmin()
        assert margin == pytest.approx(
            np.diff(np.sort(best))[0], abs=100 * float(np.finfo(dtype).eps)
        )


def test_probabilities_depend_on_the_rows_alone(rng, tmp_path):
    (X, y), (queries, _) = overlapping(rng, 900), overlapping(rng, 50)
    model, order = ihc.IHCClassifier().fit(X, y), rng.permutation(900)
    before = pickle.dumps(model)
    expected = model.predict_proba(queries)
    assert pickle.dumps(model) == before
    model.save(tmp_path / "model")
    pieces = ihc.IHCClassifier(gravity=2).partial_fit(X[:400], y[:400])
    pieces.predict_proba(queries)
    pieces.partial_fit(X[400:], y[400:]).predict_proba(queries)
    shuffled = ihc.IHCClassifier().fit(X[order, ::-1], y[order])
    for found in (
        ihc.load(tmp_path / "model").predict_proba(queries),
        pieces.set_params(gravity=1).predict_proba(queries),
        shuffled.predict_proba(queries[:, ::-1]),
        np.concatenate([model.predict_proba([query]) for query in queries]),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("capacity", [None, 8])
def test_tiny_and_odd_tables_give_probabilities(capacity):
    for X, y in ([0, 1], "ab"), ([0, 0, 0], "abc"), ([0, 1, 1e300], "aab"), ([0, 5, 9], "abc"):
        model = ihc.IHCClassifier(capacity=capacity)
        model.partial_fit(np.c_[X], list(y), classes=["z"])
        queries = [[0], [0.4], [-1e308]]
        chances = model.predict_proba(queries)
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        assert (model.classes_[chances.argmax(axis=1)] == model.predict(queries)).all()
        assert not chances[:, -1].any()
