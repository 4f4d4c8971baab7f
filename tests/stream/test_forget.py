"""Forgetting rows, and naming the rows behind a prediction."""

import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from reference_tables import mixed_table
from sklearn.exceptions import NotFittedError

import ihc_jax as ihc
from ihc_jax.functions import spheres
from ihc_jax.stream import editing as _editing

MEMORIES = [{}, *({"capacity": 16, "retention": name} for name in ("utility", "radius", "window"))]


def table(rng, n=60, dtype=np.float64):
    return rng.normal(size=(n, 3)).round(1).astype(dtype), rng.choice(list("abc"), n)


@pytest.mark.parametrize("metric", ["euclidean", "canberra", "mahalanobis", "vdm"])
@pytest.mark.first_is_quick
def test_forgetting_equals_a_fit_on_the_others(metric, rng, dtype):
    (X, y), (queries, _) = table(rng, dtype=dtype), table(rng, dtype=dtype)
    model, kept = ihc.IHCClassifier(metric).fit(X, y), np.arange(60)
    for gone in [7], rng.choice(60, 20), np.flatnonzero(y == "a"), np.flatnonzero(y == "c"):
        kept = np.setdiff1d(kept, gone)
        expected = ihc.IHCClassifier(metric).fit(X[kept], y[kept])
        assert model.forget(gone) is model
        np.testing.assert_array_equal(model.indices_, kept)
        for name in "centers_", "labels_", "classes_":
            np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))
        np.testing.assert_allclose(model.radii_, expected.radii_, rtol=8 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(model.predict(queries), expected.predict(queries))
        np.testing.assert_array_equal(
            model.explain(queries)["index"], kept[expected.explain(queries)["index"]]
        )


def test_only_the_affected_radii_are_measured_again(rng, monkeypatch):
    X, y = rng.normal(size=(300, 3)), rng.integers(3, size=300)
    model, pairs, real = ihc.IHCClassifier().fit(X, y), [], _editing.find_gaps

    def counting(index, rows, labels):
        pairs.append(len(index.points) * len(rows))
        return real(index, rows, labels)

    for module in _editing, spheres:
        monkeypatch.setattr(module, "find_gaps", counting)
    model.forget([model.radii_.argmin()])
    assert 300 < sum(pairs) < 10 * 300


@pytest.mark.parametrize("settings", MEMORIES, ids=lambda s: s.get("retention", "unbounded"))
@pytest.mark.first_is_quick
def test_learning_goes_on_after_forgetting(settings, rng, tmp_path):
    X, y = rng.normal(size=(80, 3)), rng.integers(3, size=80)
    model = ihc.IHCClassifier(**settings).fit(X[:50], y[:50])
    stored = model.indices_
    model.forget(stored[::3]).forget(stored[0]).forget([]).save(tmp_path / "model")
    np.testing.assert_array_equal(model.indices_, np.setdiff1d(stored, stored[::3]))
    loaded = ihc.load(tmp_path / "model")
    for rows in slice(50, 52), slice(52, 80):
        kept = model.indices_
        expected = reference.radii(reference.distances(X[kept], X[kept], "euclidean"), y[kept])
        np.testing.assert_allclose(model.radii_, expected, rtol=1e-14)
        np.testing.assert_array_equal(model.centers_, X[kept])
        answers = model.test_then_train(X[rows], y[rows])
        np.testing.assert_array_equal(loaded.test_then_train(X[rows], y[rows]), answers)
        np.testing.assert_array_equal(loaded.indices_, model.indices_)
    assert model.n_samples_seen_ == 80 and not np.isin(stored[::3], model.indices_).any()
    assert model.fit(X[:9], y[:9]).indices_.tolist() == list(range(9))


@pytest.mark.parametrize("settings", MEMORIES, ids=lambda s: s.get("retention", "unbounded"))
@pytest.mark.first_is_quick
def test_a_forgotten_row_is_in_no_later_file(settings, tmp_path):
    X, y = (part[:14] for part in mixed_table())
    X = X.astype({"soil": object}).set_axis([f"patient {i}" for i in range(14)])
    X.loc["patient 9", ["age", "soil"]] = 51.23456789, "a rare soil"
    secrets = [np.float64(51.23456789).tobytes(), b"a rare soil", b"patient 9"]
    model = ihc.IHCClassifier("gower", **settings).fit(X, y)
    for present in True, False:
        model.save(tmp_path / "model", row_names=True)
        for content in (tmp_path / "model").read_bytes(), pickle.dumps(model):
            assert [secret in content for secret in secrets] == [present] * 3
        model.forget([9])
    loaded = ihc.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.explain(X, details=True), model.explain(X, details=True))
    assert loaded.partial_fit(X.iloc[[9]], y[[9]]).explain(X)["distance"].iloc[9] < 0.3


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([3], "0 to 2"),
        ([0, -1], "0 to 2"),
        ([True, False, False], "flatnonzero"),
        ([0.5], "whole numbers"),
        (["a"], "get_indexer"),
        ({0, 1, 2}, "every stored row"),
    ],
)
def test_bad_indices_change_nothing(indices, message):
    with pytest.raises(NotFittedError):
        ihc.IHCClassifier().forget(indices)
    model = ihc.IHCClassifier().fit([[0], [1], [2]], [0, 1, 1])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.forget(indices)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "gravity"),
    [
        (ihc.IHCClassifier(), 1),
        (ihc.IHCClassifierCV(["euclidean"], [2]), 2),
        (ihc.KNNClassifier(5), 0),
        (ihc.PreparedClassifier(preparer=ihc.study.Preparer(None)), 1),
    ],
)
def test_details_name_the_row_and_the_best_of_another_class(model, gravity, rng):
    X, y, queries = rng.normal(size=(40, 3)), rng.choice(list("abc"), 40), rng.normal(size=(25, 3))
    names = np.array([f"row {i}" for i in range(40)])
    asked = pd.DataFrame(queries, np.arange(25)[::-1])
    found = model.fit(pd.DataFrame(X, names), y).explain(asked, details=True)
    distances = reference.distances(queries, X, "euclidean")
    scores = distances - gravity * reference.radii(reference.distances(X, X, "euclidean"), y)
    own = y == model.predict(queries)[:, None]
    second = ~own
    if isinstance(model, ihc.KNNClassifier):  # The runner-up goes by votes.
        votes = np.where(own, -1, model.predict_proba(queries)[:, np.searchsorted(list("abc"), y)])
        second = votes == votes.max(axis=1, keepdims=True)
    best, other = (np.where(rows, scores, np.inf).argmin(axis=1) for rows in (own, second))
    assert found.index.equals(asked.index) and (found["other_label"] == y[other]).all()
    assert (found["index"] == best).all() and (found["row_name"] == names[best]).all()
    assert (found["other_index"] == other).all() and (found["other_row_name"] == names[other]).all()
    np.testing.assert_allclose(found["other_distance"], distances[np.arange(25), other])
    plain = model.explain(asked)
    pd.testing.assert_frame_equal(plain, found[plain.columns])

    alone = model.fit(X, ["a"] * 40).explain(queries, details=True)
    assert (alone["other_index"] == -1).all() and (alone["row_name"] == alone["index"]).all()
    assert alone[["other_label", "other_row_name"]].isna().all(axis=None)


def test_the_kernels_details_are_among_all_its_weights():
    X, y = (part[:30] for part in mixed_table())
    model = ihc.KernelClassifier().fit(X.set_axis(100 + X.index), y)
    second = model.classes_[model.predict_proba(X[:5]).argsort(axis=1)[:, -2]]
    for row, every in model.explain(X[:5], k=30, details=True).groupby(level=0):
        other = every[every["label"] == second[row]].iloc[0]
        assert (every["row_name"] == 100 + every["index"]).all()
        for ours, theirs in ("label", "label"), ("row_name", "row_name"), ("weight", "weight"):
            assert (every[f"other_{ours}"] == other[theirs]).all()


def test_a_stream_keeps_the_names_of_its_stored_rows_alone(rng):
    X, y = pd.DataFrame(rng.normal(size=(90, 3))), rng.integers(3, size=90)
    model = ihc.IHCClassifier(gravity=0, **MEMORIES[3]).partial_fit(X[:10], y[:10])
    model.partial_fit(X[10:85].rename(index="r{}".format), y[10:85]).partial_fit(X[85:], y[85:])
    names = model.explain(X[-16:], details=True)["row_name"].tolist()
    assert names == [*map("r{}".format, range(74, 85)), *range(85, 90)]
    assert len(model._row_names.names) == 11
