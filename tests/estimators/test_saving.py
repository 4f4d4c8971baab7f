"""Every estimator comes back from its file as it was, and files of format 2 keep opening."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference_tables import mixed_table
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import check_estimator

import ihc_jax as ihc
from ihc_jax.estimators.load import ESTIMATORS
from ihc_jax.estimators.storage import RECORDS
from ihc_jax.study import Preparer

FIXTURES = Path(__file__).parents[1] / "fixtures"
MIXED, Y = mixed_table(42)
MIXED.index = [f"tree {i}" for i in range(len(Y))]
NUMBERS = MIXED[["size", "age"]].fillna(0)
MINKOWSKI = ihc.metrics.Minkowski(p=3, weights=[1, 0.5])

#: Each model with its table. ``fixtures/format-2-{name}.npz`` holds it fitted. Never rewrite it.
CASES = {
    "cv": (ihc.IHCClassifierCV(["manhattan", MINKOWSKI], [0, 1], cv=3), NUMBERS),
    "ensemble": (ihc.MetricEnsembleClassifier(["canberra", MINKOWSKI]), NUMBERS),
    "prototypes": (ihc.PrototypeClassifier(6), MIXED),
    "kernel": (ihc.KernelClassifier(class_weight={"oak": 2}), MIXED),
    "kernel_regressor": (ihc.KernelRegressor(), MIXED),
    "prepared_regressor": (ihc.PreparedRegressor(ihc.KNNRegressor(), Preparer()), MIXED),
    "knn": (ihc.KNNClassifier(3, metric="hvdm", class_weight="balanced"), MIXED),
    "neighbors": (ihc.NearestNeighbors(2, metric="gower"), MIXED),
    "prepared": (ihc.PreparedClassifier(None, Preparer(), columns=["soil", "size"]), MIXED),
    "preparer": (Preparer("standard"), MIXED),
    "regressor": (ihc.KNNRegressor(3, metric=MINKOWSKI, weights="gaussian"), NUMBERS),
    "sampler": (ihc.IHCSampler(10), NUMBERS),
    "weighter": (ihc.FeatureWeighter(max_iter=3), NUMBERS),
}


NEWER = {"prototypes", "kernel_regressor", "prepared_regressor"}
#: More fixtures, with the table that each was fitted to.
RELEASED = {
    "ignored-p": NUMBERS,
    "chebyshev": NUMBERS,
    "chebyshev-stream": NUMBERS,
    "hvdm-stream": MIXED,
}


def fitted(name, dtype=np.float64):
    model, X = CASES[name]
    X = X.astype({"size": dtype, "age": dtype})
    return clone(model).fit(X, MIXED["age"] if "regressor" in name else Y), X


def answers(model, X):
    """Return all that a model can say of the rows, and the arrays among its attributes."""
    X = X.assign(size=X["size"] + 0.125)
    methods = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")
    found = {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
    found = {k: v.toarray() if hasattr(v, "toarray") else np.asarray(v) for k, v in found.items()}
    if hasattr(model, "explain"):
        found |= {f"explain {k}": v.to_numpy() for k, v in model.explain(X, details=True).items()}
    public = {k: v for k, v in vars(model).items() if k[0] != "_" == k[-1]}
    return found | {k: np.asarray(v) for k, v in public.items() if isinstance(v, np.ndarray | int)}


def header(path):
    with np.load(path, allow_pickle=False) as archive:
        return json.loads(dict(archive)["header"].item())


def test_every_estimator_has_a_case():
    public = [getattr(ihc, name) for name in ihc.__all__]
    public = {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    tried = {type(model) for model, _ in CASES.values()}
    assert set(ESTIMATORS) == public | {Preparer} == tried | {ihc.IHCClassifier}


def test_a_record_is_saved_with_all_its_fields():
    for name, (kind, saved) in RECORDS.items():
        fields = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", None)
        assert name in ("Index", "SparseRows") or saved.replace("plain_", "").split() == list(
            fields
        ), name


@pytest.mark.parametrize("name", CASES)
@pytest.mark.first_is_quick
def test_a_loaded_model_is_the_saved_one(name, dtype, tmp_path, monkeypatch):
    model, X = fitted(name, dtype)
    with monkeypatch.context() as patch:
        for function in "dump", "dumps", "load", "loads":
            patch.delattr(pickle, function)
        model.save(tmp_path / "model", row_names=True)
        loaded = ihc.load(tmp_path / "model")
    assert type(loaded) is type(model) and vars(loaded).keys() == vars(model).keys()
    assert repr(loaded) == repr(model) and header(tmp_path / "model")["format"] == 4
    expected = answers(model, X)
    for key, value in answers(loaded, X).items():
        np.testing.assert_array_equal(value, expected[key], strict=True, err_msg=key)
    loaded.save(tmp_path / "again", row_names=True)
    assert header(tmp_path / "again") == header(tmp_path / "model")
    with pytest.raises(NotFittedError):
        clone(loaded).save(tmp_path / "model")


@pytest.mark.parametrize("name", [*sorted(CASES.keys() - NEWER), "forgotten"])
def test_format_2_files_still_give_their_answers(name):
    recorded = json.loads((FIXTURES / "format-2-answers.json").read_text("utf-8"))[name]
    X = CASES[name][1] if name in CASES else MIXED
    found = answers(ihc.load(FIXTURES / f"format-2-{name}.npz"), X.iloc[:6])
    assert recorded
    for key, value in recorded.items():
        if key == "predict_proba" and name in ("cv", "prepared", "forgotten"):  # Now calibrated.
            np.testing.assert_array_equal(found[key].argmax(axis=1), np.argmax(value, axis=1))
        elif found[key].dtype.kind == "f":
            np.testing.assert_allclose(found[key], value, rtol=1e-7, atol=1e-9, err_msg=key)
        else:
            assert found[key].tolist() == value, key


@pytest.mark.parametrize("name", RELEASED)
def test_a_model_whose_arguments_changed_meaning_answers_as_it_did(name, tmp_path):
    """Each file was saved by version 0.1, which ignored p and multiplied Chebyshev's gaps."""
    recorded = json.loads((FIXTURES / "format-2-more-answers.json").read_text("utf-8"))[name]
    queries = RELEASED[name].assign(size=RELEASED[name]["size"] + 0.625)
    model = ihc.load(FIXTURES / f"format-2-{name}.npz")
    model.save(tmp_path / "model")
    for each in model, ihc.load(tmp_path / "model"):
        assert each.predict(queries).tolist() == recorded["predict"]
        np.testing.assert_allclose(each.explain(queries)["distance"], recorded["distance"])
    if "stream" in name:
        assert model.partial_fit(queries, Y).n_samples_seen_ == 2 * len(Y)
    else:
        assert clone(model).fit(RELEASED[name], Y).predict(queries).tolist() == recorded["predict"]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 7]),
        pd.Index([0.5, np.nan, 2]),
        pd.date_range("2024-01-01", periods=3),
        pd.MultiIndex.from_product([["a"], [1, 2, 3]]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_row_names_of_any_type_can_be_saved(index, tmp_path):
    X = pd.DataFrame({"u": [0.0, 4, 9]}, index)
    ihc.IHCClassifier().fit(X, ["a", "b", "b"]).save(tmp_path / "model", row_names=True)
    names = ihc.load(tmp_path / "model").explain(X, details=True)["row_name"]
    assert pd.Index(names.tolist()).equals(index)


def test_what_serves_only_the_fit_is_saved_as_text(tmp_path):
    search = ihc.IHCClassifierCV(["manhattan"], cv=KFold(3), scoring=lambda m, X, y: m.score(X, y))
    search.fit(NUMBERS, Y).save(tmp_path / "model")
    loaded = ihc.load(tmp_path / "model")
    assert loaded.cv.startswith("KFold(n_splits=3") and loaded.best_params_ == search.best_params_
    pd.testing.assert_frame_equal(*(pd.DataFrame(m.cv_results_) for m in (loaded, search)))
    with pytest.raises(ValueError, match="scoring must be"):
        loaded.fit(NUMBERS, Y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ihc.KNNClassifier(weights=lambda d: 1 / (1 + d)), "function of your own"),
        (ihc.NearestNeighbors(metric=lambda a, b: abs(a - b).sum()), "function of your own"),
        (ihc.PreparedClassifier(RandomForestClassifier(2)), "not an estimator of ihc_jax"),
    ],
)
def test_code_is_never_saved(model, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        model.fit(NUMBERS, Y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"record": "Schema"', '"record": "os.system"', "damaged"),
        ('"schema"', '"__class__"', "damaged"),
        ("ihc_jax.KNNClassifier", "subprocess.Popen", "not a model"),
        ('KNNClassifier", "format": 2', 'Later", "format": 5', "Upgrade"),
    ],
)
def test_a_file_can_name_only_the_librarys_classes(old, new, message, tmp_path):
    with np.load(FIXTURES / "format-2-knn.npz") as archive:
        arrays = dict(archive)
    text = arrays["header"].item().decode()
    assert old in text
    np.savez(tmp_path / "m.npz", **arrays | {"header": text.replace(old, new).encode()})
    with pytest.raises(ValueError, match=message):
        ihc.load(tmp_path / "m.npz")


def test_a_prepared_model_finds_its_columns_by_name():
    model, X = fitted("prepared")
    inputs = Preparer().fit_transform(X[["soil", "size"]])
    expected = ihc.IHCClassifier().fit(inputs, Y).predict_proba(inputs)
    np.testing.assert_array_equal(model.predict_proba(X.iloc[:, ::-1].assign(more=1j)), expected)
    assert (model.dropped_columns_, model.target_name_) == (["age", "shade"], "kind")
    np.testing.assert_array_equal(model.ranges_, [[np.nan, X["size"].min()], [np.nan, 9]])
    with pytest.raises(ValueError, match=r"lacks 1 .*'soil'"):
        model.predict(NUMBERS)


def test_a_prepared_model_of_format_2_says_why_it_cannot_forget():
    with pytest.raises(ValueError, match="Fit it again"):
        ihc.load(FIXTURES / "format-2-prepared.npz").forget([0])


def test_a_prepared_model_is_a_scikit_learn_classifier():
    check_estimator(ihc.PreparedClassifier(preparer=Preparer()), on_skip=None)


@pytest.mark.parametrize("kind", [ihc.KNNClassifier, ihc.KNNRegressor, ihc.NearestNeighbors])
def test_a_metric_that_was_set_after_the_fit_is_not_taken_for_the_fitted_one(kind, rng, tmp_path):
    X = rng.normal(size=(20, 3))
    model = kind().fit(X, np.arange(20) % 2).set_params(metric="cosine")
    model.save(tmp_path / "model")
    loaded = ihc.load(tmp_path / "model")
    assert model.effective_metric_ == loaded.effective_metric_ == "euclidean"
    assert loaded.metric == "minkowski"
    assert model.fit(X, np.arange(20) % 2).effective_metric_ == "cosine"
