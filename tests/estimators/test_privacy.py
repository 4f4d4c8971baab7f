"""A file or a pickle holds the rows that a model uses, and nothing else of the user's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import ihc_jax as ihc
from ihc_jax.study import Preparer


def people(n=100, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "salary": rng.uniform(2e4, 9e4, n),
            "town": rng.choice(["Ayr", "Bath", "Cork"], n),
            "email": [f"person{i:05}@example.org" for i in range(n)],
        },
        [f"name {i:05}" for i in range(n)],
    )
    return X, np.where(X["salary"] + rng.normal(0, 1e4, n) > 5e4, "high", "low")


@pytest.fixture
def saved(tmp_path):
    """Return a function that gives a model's file, with its rows' names."""

    def save(model, row_names=True):
        model.save(tmp_path / "model", row_names=row_names)
        with np.load(tmp_path / "model") as archive:
            return b"".join(archive[name].tobytes() for name in archive)

    return save


def held(values, content):
    """Return the positions of the values that occur in these bytes."""

    def spellings(value):
        if isinstance(value, str):
            return value.encode(), value.encode("utf-32-le")
        return [np.float64(value).tobytes()]

    return [i for i, value in enumerate(values) if any(s in content for s in spellings(value))]


@pytest.mark.parametrize(
    "model",
    [
        ihc.IHCClassifier("gower"),
        ihc.IHCClassifier("gower", capacity=32),
        ihc.KNNClassifier(metric="gower"),
        ihc.IHCClassifierCV(["gower"], [1], cv=2),
        ihc.KernelClassifier(),
        ihc.PreparedClassifier(ihc.IHCClassifier("gower")),
    ],
    ids=str,
)
def test_the_index_is_saved_only_on_request(model, saved, tmp_path):
    X, y = people(30)
    model = clone(model).fit(X, y)
    model.save(tmp_path / "default")
    assert held(X.index, (tmp_path / "default").read_bytes()) == []
    table = ihc.load(tmp_path / "default").explain(X, details=True)
    assert (table["row_name"] == table["index"]).all()
    assert held(X.index, saved(model)) == list(range(30))
    for each in model, ihc.load(tmp_path / "model"):
        table = each.explain(X, details=True)
        assert (table["row_name"] == X.index[table["index"]]).all()


@pytest.mark.parametrize(
    ("metric", "retention"), [("gower", "utility"), ("gower", "radius"), ("hvdm", "window")]
)
@pytest.mark.first_is_quick
def test_nothing_stays_of_an_evicted_row(metric, retention, saved):
    X, y = people(400)
    y[200:] = np.where(y[200:] == "low", "high", "low")  # Drift, so that slots are emptied too.
    model = ihc.IHCClassifier(metric, capacity=16, retention=retention).fit(X[:100], y[:100])
    for start in range(100, 400, 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10])
        for content in saved(model), pickle.dumps(model):
            for values in X["email"], X["salary"], X.index:
                assert held(values, content) == model.indices_.tolist()


def test_a_stream_of_new_categories_stays_one_size_in_any_chunks(saved):
    X, y = people(2000)
    model = ihc.IHCClassifier("gower", capacity=16).fit(X[:100], y[:100])
    whole, size = pickle.loads(pickle.dumps(model)), len(pickle.dumps(model))
    parts = [model.test_then_train(X[i : i + 50], y[i : i + 50]) for i in range(100, 2000, 50)]
    np.testing.assert_array_equal(np.concatenate(parts), whole.test_then_train(X[100:], y[100:]))
    assert saved(model) == saved(whole)
    assert len(pickle.dumps(whole)) < 1.02 * size


def test_a_common_category_keeps_its_profile_while_it_has_no_row():
    X, y = pd.DataFrame({"town": ["Ayr"] * 5 + ["Bath", "Cork"] * 9}), [1] * 5 + [1, 0] * 9
    model = ihc.IHCClassifier("hvdm", capacity=16, retention="window").fit(X, y)
    assert model.explain(X[:1])[["prediction", "distance"]].to_numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "model",
    [
        ihc.KNNClassifier(metric="gower"),
        ihc.KNNRegressor(metric="hvdm"),
        ihc.KernelClassifier(),
        ihc.PrototypeClassifier(4),
    ],
    ids=str,
)
def test_a_row_of_no_weight_is_not_there(model, saved):
    X, y = people(30)
    y = np.linspace(1.1, 2.3, 30) if isinstance(model, ihc.KNNRegressor) else y
    weights = np.arange(30) % 3
    model = clone(model).fit(X, y, sample_weight=weights)
    for content in saved(model), pickle.dumps(model):
        stored = np.flatnonzero(weights)
        if isinstance(model, ihc.PrototypeClassifier):  # It holds those that its centres show.
            stored = stored[X["email"].iloc[stored].isin(model.centers_["email"])]
        assert held(X["email"], content) == stored.tolist()
        for values in X["salary"], X.index, *([y] if y.dtype == float else []):
            assert weights[held(values, content)].all()


def test_so_it_is_not_answered_for_as_if_it_were():
    X, y, weights = [[0], [1], [9], [8]], [0, 0, 1, 1], [1, 1, 6, 0]
    model = ihc.KNNClassifier(1).fit(X, y, weights)
    assert model.predict(None).tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(model.predict_proba(None)[3], [0.25, 0.75])
    assert [found[3].tolist() for found in model.kneighbors()] == [[np.inf], [3]]
    assert ihc.KNNRegressor(1).fit(X, y, weights).predict(None)[3] == pytest.approx(0.75)


def test_models_that_choose_rows_keep_no_text_of_the_others(saved):
    X, y = people()
    assert held(X["email"], saved(ihc.IHCSampler(16, metric="gower").fit(X, y))) == []
    kernel = ihc.KernelClassifier(max_centers=20).fit(X, y)
    assert held(X["email"], saved(kernel)) == kernel.center_indices_.tolist()
    prepared = ihc.PreparedClassifier(ihc.IHCClassifier("gower", capacity=16)).fit(X, y)
    for values in X["email"], X["salary"], X.index:
        assert held(values, saved(prepared)) == prepared.classifier_.indices_.tolist()


FORGETFUL = [
    ihc.IHCClassifier("gower"),
    ihc.IHCClassifier("hvdm"),
    *(ihc.IHCClassifier("gower", capacity=32, retention=r) for r in ("utility", "radius")),
    ihc.PreparedClassifier(ihc.IHCClassifier(), Preparer()),
    ihc.PreparedClassifier(ihc.IHCClassifier("heom")),
    ihc.PreparedClassifier(ihc.KNNClassifier(3), Preparer("standard")),
    ihc.PreparedClassifier(ihc.KernelClassifier()),
]


@pytest.mark.parametrize("model", FORGETFUL, ids=str)
@pytest.mark.first_is_quick
def test_a_forgotten_row_leaves_no_trace(model, saved, tmp_path):
    """Two models that differed only in that row become the same bytes, and a fit on the others."""
    X, y = people(30)
    X.iloc[5, 0] = np.nan
    files = []
    for secret, label in (
        ([987654.0, "Deal", "a@b"], "a label of its own"),
        ([1.0, "Ayr", "c"], "low"),
    ):
        X.iloc[3], labels = secret, np.array([*y[:3], label, *y[4:]])
        forgetful = clone(model).fit(X, labels).forget([3])
        files.append(saved(forgetful))
        assert held([987654.0, "Deal", "a@b", "a label", X.index[3]], pickle.dumps(forgetful)) == []
    assert files[0] == files[1]

    rest = np.delete(np.arange(30), [3, 20])
    fresh = clone(model).fit(X.iloc[rest], y[rest])
    for each in forgetful.forget([3, 20]), ihc.load(tmp_path / "model").forget(20):
        np.testing.assert_allclose(each.predict_proba(X), fresh.predict_proba(X), atol=1e-9)
        found, expected = (m.explain(X, details=True) for m in (each, fresh))
        for name in "index", "other_index":
            np.testing.assert_array_equal(found[name], rest[expected[name]])
        assert found["row_name"].equals(expected["row_name"])


@pytest.mark.parametrize("stored", [True, False], ids=["stored", "evicted"])
def test_a_long_stream_forgets_a_rows_statistics_and_its_class(stored, saved):
    X, y = people(200)
    row, y = 199 if stored else 0, y.astype(object)
    X.iloc[row, 0], y[row] = 987654, "a label of its own"
    model = ihc.IHCClassifier("gower", capacity=16, retention="window").fit(X, y).forget(row)
    rest = model.indices_
    fresh = ihc.IHCClassifier("gower").fit(X.iloc[rest], y[rest])
    assert model.classes_.tolist() == ["high", "low"] and len(rest) == 16 - stored
    np.testing.assert_allclose(model.radii_, fresh.radii_)
    pd.testing.assert_frame_equal(*(m.explain(X).drop(columns="index") for m in (model, fresh)))
    assert held([987654.0, y[row], X["email"].iloc[row]], saved(model) + pickle.dumps(model)) == []


def test_a_fitted_metric_that_was_passed_in_forgets_too(saved):
    files = []
    for salary in 987654, 123456:
        X, y = np.array([[30000], [41000], [52000], [salary]]), [0, 1, 0, 1]
        model = ihc.IHCClassifier(ihc.metrics.Gower().fit(X)).partial_fit(X, y).forget([3])
        files.append(saved(model.partial_fit([[45000]], [1])))
    assert files[0] == files[1]


def test_a_prepared_model_says_when_it_cannot_forget():
    X, y = people(30)
    foreign = ihc.PreparedClassifier(RandomForestClassifier(2), Preparer()).fit(X, y)
    assert len(held(X["salary"], pickle.dumps(foreign))) <= 2  # Its least and its greatest.
    with pytest.raises(ValueError, match="Fit it again without the rows"):
        foreign.forget([0])
    with pytest.raises(ValueError, match="every stored row"):
        ihc.PreparedClassifier(None, Preparer()).fit(X, y).forget(range(30))


@pytest.mark.parametrize(
    "model",
    [
        ihc.KNNClassifier(metric="gower"),
        ihc.KernelClassifier(),
        ihc.PrototypeClassifier(4),
        ihc.KernelRegressor(),
    ],
    ids=str,
)
def test_a_file_does_not_depend_on_what_a_row_of_no_weight_held(model, saved):
    X, y = people(30)
    y = np.linspace(1.1, 2.3, 30) if isinstance(model, ihc.KernelRegressor) else y.astype("U20")
    weights = np.arange(30) % 3
    other, labels = X.copy(), y.copy()
    other.iloc[::3, 0] *= 1.5
    labels[::3] = 99 if y.dtype == float else "a rare illness"
    first, second = (clone(model).fit(*pair, weights) for pair in ((X, y), (other, labels)))
    assert saved(first) == saved(second)


@pytest.mark.parametrize("declared", [None, ["a rare illness"]])
def test_a_file_lacks_the_label_of_an_evicted_row_unless_it_was_declared(declared, saved, tmp_path):
    X, y = np.arange(40.0)[:, None], ["a rare illness", *["high", "low", "low"] * 13]
    model = ihc.IHCClassifier(capacity=8, retention="window")
    model.partial_fit(X[:5], y[:5], declared).partial_fit(X[5:], y[5:])
    for _ in range(2):
        assert bool(held(y[:1], saved(model))) == bool(declared)
        before, model = model, ihc.load(tmp_path / "model")
        assert (model.predict(X) == before.predict(X)).all()
    assert model.partial_fit([[99]], y[:1]).predict([[99]]) == y[0]


def test_so_does_that_of_a_prepared_memory(saved, tmp_path):
    X, y = np.arange(40.0)[:, None], ["a rare illness", *["high", "low", "low"] * 13]
    model = ihc.PreparedClassifier(ihc.IHCClassifier(capacity=8, retention="window")).fit(X, y)
    assert not held(y[:1], saved(model))
    loaded = ihc.load(tmp_path / "model")
    assert (loaded.classes_[loaded.predict_proba(X).argmax(axis=1)] == model.predict(X)).all()
    assert loaded.forget([39]).predict(X[-3:-1]).tolist() == y[-3:-1]
