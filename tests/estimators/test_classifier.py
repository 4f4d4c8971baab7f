"""IHCClassifier with unbounded memory keeps the library's promises."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier

from ihc_jax import IHCClassifier
from ihc_jax.metrics import Manhattan


def column(*values):
    return np.array(values, float)[:, None]


@pytest.fixture
def grid(rng):
    """Training rows, labels and queries, with many ties that rounding would break."""
    X = rng.integers(0, 6, (400, 4)) / 10
    return X[:200], rng.integers(0, 3, 200), X[200:]


def test_gravity_lets_a_large_sphere_win():
    model = IHCClassifier().fit(column(0, 10, 11), list("abc"))
    assert model.radii_.tolist() == [5, 0.5, 0.5]
    answers = [model.set_params(gravity=g).predict([[6]])[0] for g in (0, 1, 2, 2.0)]
    assert answers == list("baaa")


@pytest.mark.parametrize("gravity", [0, 1])
def test_one_class_has_infinite_radii_and_probability_one(gravity):
    model = IHCClassifier(gravity=gravity).fit(column(0, 1), ["a", "a"])
    assert model.radii_.tolist() == [np.inf, np.inf]
    assert model.predict_proba([[0.8]]).tolist() == [[1]]
    assert model.explain([[0.8]]).loc[0, ["prediction", "index", "margin"]].tolist() == [
        "a",
        1,
        np.inf,
    ]


@pytest.mark.parametrize(("ties", "expected"), [("vote", "b"), ("last", "b"), ("first", "a")])
def test_conflicting_duplicates(ties, expected):
    model = IHCClassifier(ties=ties).fit(column(0, 0, 6), list("abb"))
    assert model.radii_.tolist() == [0, 0, 3]
    assert model.predict([[0]]).tolist() == [expected]
    assert (model.decision_function([[0]])[0] > 0) == (expected == "b")
    assert_allclose(model.predict_proba([[0]]), 0.5)


@pytest.mark.parametrize("metric", reference.PAPER_METRICS)
def test_text_labels(metric):
    assert IHCClassifier(metric).fit(column(1, 9), ["elm", "oak"]).predict([[8]]).tolist() == [
        "oak"
    ]


def test_a_vote_counts_ties_in_every_tile():
    X, y = np.resize([[1.0], [-1.0]], (5000, 1)), ["a"] * 2499 + ["b"] * 2501
    X, y = np.concatenate([column(*range(50, 60)), X]), ["a"] * 10 + y
    model = IHCClassifier("manhattan").fit(X, y)
    assert set(model.predict(np.zeros((40, 1)))) == set(model.predict([[0]])) == {"b"}


def test_gravity_zero_is_one_nearest_neighbour(rng):
    X, y, queries = rng.normal(size=(200, 4)), rng.integers(0, 3, 200), rng.normal(size=(200, 4))
    expected = KNeighborsClassifier(1).fit(X, y).predict(queries)
    assert_array_equal(IHCClassifier(gravity=0).fit(X, y).predict(queries), expected)


def test_the_answer_is_the_same_however_it_is_asked(grid, dtype, rng):
    X, y, queries = grid[0].astype(dtype), grid[1], grid[2].astype(dtype)
    model = IHCClassifier().fit(X, y)
    expected = model.predict(queries)
    for size in (1, 7):
        batches = [model.predict(queries[i : i + size]) for i in range(0, 200, size)]
        assert_array_equal(np.concatenate(batches), expected)
    rows, columns = rng.permutation(200), [2, 0, 3, 1]
    shuffled = IHCClassifier().fit(X[rows][:, columns], y[rows])
    assert_array_equal(shuffled.predict(queries[:, columns]), expected)


def test_scores_probabilities_and_explanations_follow_the_reference(grid, dtype):
    X, y, queries = grid[0].astype(dtype), grid[1], grid[2].astype(dtype)
    model, close = IHCClassifier().fit(X, y), {"atol": 300 * np.finfo(dtype).eps}
    radii = reference.radii(reference.distances(X, X, "euclidean"), y)
    d = reference.distances(queries, X, "euclidean")
    best = np.stack([(d - radii)[:, y == c].min(axis=1) for c in range(3)], axis=1)
    predicted, scores = model.predict(queries), model.decision_function(queries)
    probabilities, table = model.predict_proba(queries), model.explain(queries)

    assert_allclose(scores, -best, **close)
    assert_allclose(probabilities.sum(axis=1), 1, **close)
    for answers in (scores.argmax(1), probabilities.argmax(1), table.prediction, y[table["index"]]):
        assert_array_equal(answers, predicted)
    assert list(table) == ["prediction", "index", "distance", "radius", "accuracy", "margin"]
    assert_allclose(table.distance - table.radius, best.min(axis=1), **close)
    assert_allclose(table.margin, np.diff(np.sort(best))[:, 0], **close)
    assert (table.margin == 0).sum() > 5


def test_probabilities_do_not_depend_on_the_unit(grid):
    X, y, queries = grid
    small, large = (
        IHCClassifier().fit(X * s, y).predict_proba(queries * s) for s in (1e-200, 1e200)
    )
    assert_allclose(small, large, atol=1e-12)


@pytest.mark.parametrize(
    ("given", "override", "expected"),
    [
        ("float32", None, "float32"),
        ("float64", None, "float64"),
        ("uint8", None, "float64"),
        ("float64", "float32", "float32"),
        ("float32", np.float64, "float64"),
    ],
)
def test_precision_follows_the_input(given, override, expected):
    model = IHCClassifier(dtype=override).fit(column(200, 9).astype(given), [0, 1])
    assert model.centers_.dtype == model.radii_.dtype == expected
    assert model.predict(np.array([[10]], given)).tolist() == [1]
    assert not jax.config.jax_enable_x64


def test_float64_survives_worker_threads_and_pickling():
    model = pickle.loads(pickle.dumps(IHCClassifier().fit(column(1, 1 + 1e-10), [0, 1])))
    assert model.predict(np.tile(column(1 + 2e-11, 1 + 8e-11), (200, 1))).tolist() == [0, 1] * 200


def test_new_sizes_and_gravities_reuse_compiled_code(compilations, rng):
    X, y = rng.normal(size=(250, 3)), np.arange(250) % 2
    model = IHCClassifier("manhattan").fit(X, y)
    for size in range(1, 201):
        model.set_params(gravity=size / 100).predict(X[:size])
    for size in range(150, 250, 9):
        model.fit(X[:size], y[:size]).predict(X[:9])
    assert len(compilations) <= 6


def test_a_model_owns_its_data_and_predicting_leaves_it_alone():
    X, y, weights = column(0, 10), np.array([0, 1]), np.ones(1)
    model = IHCClassifier(Manhattan(weights=weights)).fit(X, y)
    X[:], y[:], weights[:] = X[::-1], 7, 0
    before = pickle.dumps(model)
    assert model.explain([[9]]).loc[0, ["prediction", "distance"]].tolist() == [1, 1]
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        clone(model).predict([[0]])


def test_a_function_serves_as_the_metric():
    model = IHCClassifier(lambda x, y: jnp.abs(x[0] - y[0])).fit([[0, 0], [9, 100]], ["a", "b"])
    assert model.predict([[8, 0]]).tolist() == ["b"]


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, [[0, 1], [2, np.nan]], [0, 1], "NaN at row 1, column 1"),
        ({}, pd.DataFrame({"u": [0, np.inf]}), [0, 1], r"infinity at row 1, column 0 \('u'\)"),
        ({}, [[0], [1]], [0], "inconsistent numbers"),
        ({}, [[0], [1]], [0.5, 1.5], "continuous"),
        ({}, [[0], [1]], np.array(["a", None]), "no label at row 1"),
        ({}, [[0], [1]], np.array(["a", 1], object), "one type"),
        ({"dtype": "float32"}, [[0], [1e300]], [0, 1], "too large for float32"),
        ({"dtype": "int8"}, [[0], [1]], [0, 1], "dtype must be"),
        ({"gravity": "1"}, [[0], [1]], [0, 1], "gravity must be"),
        ({"ties": "any"}, [[0], [1]], [0, 1], "ties must be"),
        ({"metric": "nearest"}, [[0], [1]], [0, 1], "Unknown metric"),
        ({"metric": lambda x, y: jnp.sqrt(x - y).sum()}, [[0], [1]], [0, 1], "returned NaN"),
    ],
)
def test_a_failed_fit_names_its_cause_and_changes_nothing(settings, X, y, message):
    model = IHCClassifier().fit(pd.DataFrame({"a": [0, 1], "b": 0, "c": 0}), ["x", "y"])
    before = dict(vars(model.set_params(**settings)))
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_reordered_columns_are_refused_and_the_index_is_kept():
    table = pd.DataFrame({"u": [0, 1], "v": [5, 9]}, index=["r", "s"])
    model = IHCClassifier().fit(table, ["a", "b"])
    assert model.explain(table).index.tolist() == ["r", "s"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["v", "u"]])
