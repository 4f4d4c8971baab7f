"""Learning in chunks, saving and resuming, and instance selection."""

import itertools
import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import ihc_jax as ihc
from ihc_jax import IHCClassifier
from ihc_jax.stream import editing as _editing

CAPACITY = 40
BOUNDED = [{"capacity": CAPACITY, "retention": name} for name in ("utility", "radius", "window")]
FIXTURES = Path(__file__).parents[1] / "fixtures"
each_policy = pytest.mark.parametrize("settings", BOUNDED, ids=lambda s: s["retention"])


def model(**settings):
    return IHCClassifier("manhattan", **settings)


def text_stream(n=700):
    """Rows on a grid, so that ties abound, with a class that comes late and sorts first."""
    X, y = ihc.datasets.drift("abrupt", n, n_classes=3, period=200, noise=0.1)
    y[: n // 5] %= 2
    return np.round(3 * X), np.array(["oak", "m", "a"])[y]


def assert_same(a, b):
    for name in ("classes_", "centers_", "labels_", "radii_", "accuracies_", "indices_"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))
    assert a.n_samples_seen_ == b.n_samples_seen_
    if a.capacity:
        assert jax.tree.all(jax.tree.map(np.array_equal, a._state.policy, b._state.policy))


@each_policy
@pytest.mark.first_is_quick
def test_any_chunking_gives_the_same_state(settings):
    X, y = text_stream()
    whole, pieces = model(**settings), model(**settings)
    answers = whole.test_then_train(X, y)
    cuts = [0, 1, 2, 3, 50, *range(130, 160), 450, 700]
    parts = [pieces.test_then_train(X[a:b], y[a:b]) for a, b in itertools.pairwise(cuts)]
    np.testing.assert_array_equal(np.concatenate(parts), answers)
    assert answers[0] == ""
    assert_same(whole, pieces)
    assert_same(whole, model(**settings).fit(X[::-1], y[::-1]).fit(X, y))
    np.testing.assert_array_equal(whole.centers_, X[whole.indices_])
    np.testing.assert_array_equal(whole.labels_, y[whole.indices_])
    assert (np.diff(whole.indices_) > 0).all()

    declared = model(**settings).partial_fit(X[:9], y[:9], classes=["zz", "a", "b", "m", "oak"])
    np.testing.assert_array_equal(declared.test_then_train(X[9:], y[9:]), answers[9:])
    assert declared.classes_.tolist() == ["a", "b", "m", "oak", "zz"]


def test_one_row_at_a_time_agrees_and_never_recompiles(compilations):
    X, y = text_stream(200)
    expected = model(capacity=CAPACITY).test_then_train(X, y)
    online = model(capacity=CAPACITY).partial_fit(X[:1], y[:1])
    online.predict(X[:1]), online.predict_proba(X[:1])
    compilations.clear()
    for i in range(1, len(X)):
        row = X[i : i + 1]
        assert online.predict(row)[0] == expected[i]
        assert online.classes_[online.predict_proba(row).argmax()] == expected[i]
        online.partial_fit(row, y[i : i + 1])
    online.set_params(gravity=2).partial_fit(X, y)
    assert compilations == []

    report = online.explain(X[:1]).iloc[0]
    assert np.abs(X[report["index"] % 200] - X[0]).sum() == report["distance"]


def test_outgrowing_the_room_for_classes_loses_nothing():
    X, y = text_stream(200)[0], np.arange(200)[::-1] // 5
    pieces = model(**BOUNDED[2]).partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    assert_same(pieces, model(**BOUNDED[2]).fit(X, y))
    assert len(pieces.classes_) == 40


def test_unbounded_chunks_equal_fit_and_measure_only_new_pairs(monkeypatch):
    X, y = text_stream(60)
    whole, pieces = model().fit(X, y), model().partial_fit(X[:10], y[:10])
    pairs, radii = [], _editing.find_gaps

    def counted(index, centers, *rest):
        pairs.append(len(centers) * len(index.points))
        return radii(index, centers, *rest)

    monkeypatch.setattr(_editing, "find_gaps", counted)
    monkeypatch.setattr(_editing, "_FEW_ROWS", 8)
    answers = pieces.test_then_train(X[10:50], y[10:50])
    assert_same(pieces.partial_fit(X[50:], y[50:]), whole)
    assert pairs == [50 * 10, 10 * 60]

    d, codes = reference.distances(X, X, "manhattan"), np.searchsorted(whole.classes_, y)
    for i, answer in enumerate(answers, 10):
        rho = reference.radii(d[:i, :i], codes[:i])
        code = reference.classify(d[[i], :i], codes[:i], rho, 1, "vote", 2.0**-52)[0]
        assert answer == whole.classes_[code]


@pytest.mark.parametrize("size", [1, 13, 70])
def test_small_chunks_give_the_radii_of_one_fit_at_any_scale(rng, dtype, size):
    X, y = rng.normal(size=(4300, 3)).astype(dtype), rng.integers(0, 3, 4300)
    info = np.finfo(dtype)
    X[:4] *= np.array([[info.tiny**0.75], [info.tiny**0.75], [info.max**0.75], [0]], dtype)
    X[-1], y[:4], y[-1] = 0, 0, 1
    for start in 200, 4100:
        rows = np.r_[:start, 4160:4300]
        pieces = ihc.IHCClassifier().fit(X[:start], y[:start])
        for first in range(4160, 4300, size):
            pieces.partial_fit(X[first : first + size], y[first : first + size])
        whole = ihc.IHCClassifier().fit(X[rows], y[rows])
        np.testing.assert_allclose(pieces.radii_, whole.radii_, rtol=4 * info.eps)


@pytest.mark.parametrize("capacity", [None, 8])
def test_a_class_arrives_late(capacity):
    late = model(capacity=capacity)
    for x, label in [(0, "m"), (10, "z"), (4, "a")]:
        late.partial_fit([[x]], [label])
    assert late.predict([[4]]).tolist() == ["a"]
    assert late.radii_.tolist() == [2, 3, 2]
    assert late.classes_.tolist() == ["a", "m", "z"]
    assert [late.predict_proba([[x]]).argmax() for x in (4, 0, 10)] == [0, 1, 2]


def test_empty_slots_never_win():
    sparse = model(capacity=8).fit([[50], [40]], ["a", "b"])
    assert sparse.predict([[0]]).tolist() == ["b"]
    assert sparse.explain([[0]])["index"].tolist() == [1]
    assert len(sparse.centers_) == 2


def test_a_forgotten_class_is_still_listed():
    small = model(capacity=2).fit([[0], [1], [50]], ["a", "b", "c"])
    assert small.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(
        small.predict_proba([[1]])[0] > 0, np.isin(small.classes_, small.labels_)
    )
    assert len(small.labels_) == 2


@pytest.mark.parametrize("capacity", [None, CAPACITY])
def test_a_failed_call_changes_nothing(capacity):
    X, y = text_stream(60)
    learned = model(capacity=capacity).fit(X, y)
    before, bad = pickle.dumps(learned), X[:10].copy()
    bad[7, 1] = np.nan
    for rows, labels, message in [
        (bad, ["new"] * 10, "NaN at row 7, column 1"),
        (bad, y[:10], "NaN at row 7, column 1"),
        (X[:2], [1, 2], "mix text and numbers"),
        (X[:2, :1], y[:2], "1 features"),
        (X[:2], y[:3], "inconsistent numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            learned.partial_fit(rows, labels)
    with pytest.raises(ValueError, match="cannot change in mid-stream"):
        learned.set_params(capacity=5).partial_fit(X, y)
    assert pickle.dumps(learned.set_params(capacity=capacity)) == before


@pytest.mark.parametrize("capacity", [None, CAPACITY])
@pytest.mark.parametrize(("key", "value"), [("p", 3), ("w", np.array([1.0, 2.0]))])
@pytest.mark.first_is_quick
def test_metric_params_can_be_set_back_to_equal_ones(capacity, key, value):
    X, y = text_stream(60)
    learned, untouched = (
        IHCClassifier(capacity=capacity, metric_params={key: value}).fit(X[:30], y[:30])
        for _ in range(2)
    )
    with pytest.raises(ValueError, match="metric_params cannot change in mid-stream"):
        learned.set_params(metric_params={key: value + 1}).partial_fit(X[30:], y[30:])
    learned.set_params(metric_params={key: value + 0}).partial_fit(X[30:], y[30:])
    assert_same(learned, untouched.partial_fit(X[30:], y[30:]))


def test_a_stream_keeps_its_first_precision_and_owns_its_rows():
    X, y = text_stream(60)
    narrow = X.astype(np.float32)
    learned = model(**BOUNDED[2]).partial_fit(narrow[:10], y[:10]).partial_fit(X[10:20], y[10:20])
    narrow[:] = 0
    assert learned.centers_.dtype == np.float32
    np.testing.assert_array_equal(learned.centers_, X[:20])


def test_streams_refuse_unfitted_and_undefined_metrics():
    X, y = text_stream(60)
    with pytest.raises(ValueError, match="only fitted metrics"):
        IHCClassifier("seuclidean").partial_fit(X, y)
    with pytest.raises(ValueError, match="returned NaN"):
        IHCClassifier(lambda a, b: jnp.sqrt(a[0] - b[0]), **BOUNDED[2]).fit(X, y)


@pytest.mark.parametrize("kind", ["none", "abrupt", "gradual", "recurring"])
def test_utility_beats_the_nearest_neighbour_window(kind):
    X, y = ihc.datasets.drift(kind, seed=7)
    window = model(gravity=0, **BOUNDED[2]).test_then_train(X, y)
    assert (model(**BOUNDED[0]).test_then_train(X, y) == y).mean() > (window == y).mean()


@pytest.mark.parametrize("settings", [*BOUNDED, {}], ids=lambda s: s.get("retention", "unbounded"))
def test_resuming_equals_never_having_stopped(settings, tmp_path):
    X, y = text_stream(700 if settings else 60)
    half, path = len(X) // 2, tmp_path / "model"
    running = model(**settings).fit(X[:half], y[:half])
    running.save(path)
    loaded, unpickled = ihc.load(path), pickle.loads(pickle.dumps(running))
    assert loaded.get_params() == running.get_params()
    answers = running.test_then_train(X[half:], y[half:])
    for resumed in (loaded, unpickled):
        np.testing.assert_array_equal(resumed.test_then_train(X[half:], y[half:]), answers)
        assert_same(resumed, running)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.uint8([7, 200]),
        np.array([1.0, 2.0]),
        np.array(["é", "b"], object),
    ],
)
def test_labels_and_column_names_survive(labels, tmp_path):
    X = pd.DataFrame({"u": [0.0, 1], "v": [2.0, 3]})
    model(capacity=CAPACITY).fit(X, labels).save(tmp_path / "model.npz")
    loaded = ihc.load(tmp_path / "model.npz")
    assert loaded.labels_.dtype == labels.dtype and loaded.labels_.tolist() == labels.tolist()
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(X[["v", "u"]])


@pytest.mark.parametrize("name", ["utility", "radius", "window", "unbounded"])
def test_format_1_files_still_load_and_resume(name):
    """The files hold the first half of ``text_stream``. Never write them again."""
    X, y = text_stream(60 if name == "unbounded" else 700)
    loaded, half = ihc.load(FIXTURES / f"format-1-{name}.npz"), len(X) // 2
    np.testing.assert_array_equal(loaded.centers_, X[loaded.indices_])
    fresh = IHCClassifier(**loaded.get_params()).fit(X, y)
    if name == "utility":  # Its rules have changed since, so it has kept other rows.
        with np.load(FIXTURES / "format-1-utility.npz") as archive:
            np.testing.assert_array_equal(
                loaded._state.policy.utilities, archive["policy_utilities"]
            )
        right = loaded.test_then_train(X[half:], y[half:]) == y[half:]
        expected = clone(fresh).test_then_train(X, y)[half:] == y[half:]
        assert right.mean() > expected.mean() - 0.03
        return
    loaded.partial_fit(X[half:], y[half:])
    np.testing.assert_array_equal(loaded.indices_, fresh.indices_)
    np.testing.assert_allclose(loaded.accuracies_, fresh.accuracies_, atol=1e-4)


def test_format_1_holds_every_metric_and_categories(tmp_path):
    X, y = text_stream(12)
    for name, rows in [("metrics", X), ("table", pd.DataFrame({"size": X[:, 0], "tree": y}))]:
        loaded = ihc.load(FIXTURES / f"format-1-{name}.npz")
        loaded.save(tmp_path / name)
        coded = loaded._schema.read(rows)
        np.testing.assert_array_equal(loaded.centers_, coded)
        expected = loaded._schema.fit_metric(
            ihc.metrics.resolve(loaded.metric), coded, np.searchsorted(loaded.classes_, y)
        )
        for metric in (loaded.metric_, ihc.load(tmp_path / name).metric_):
            assert jax.tree.all(jax.tree.map(np.allclose, metric, expected))


def rewrite(path, **changes):
    with np.load(FIXTURES / "format-1-utility.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].item()) | changes.pop("header", {})
    np.savez(path, **arrays | changes | {"header": json.dumps(header).encode()})


def test_bad_files_get_clear_errors(tmp_path):
    path, whole = tmp_path / "bad.npz", (FIXTURES / "format-1-utility.npz").read_bytes()
    flipped = whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:]
    for write, message in [
        *[(lambda n=n: path.write_bytes(whole[:n]), "truncated") for n in (0, 3, 500, -1)],
        (lambda: path.write_bytes(flipped), "damaged"),
        (lambda: path.write_text("a,b\n1,2\n"), "not a model saved by"),
        (lambda: path.write_bytes(pickle.dumps(model())), "not a model saved by"),
        (lambda: np.savez(path, X=np.array([None])), "not a model saved by"),
        (lambda: np.savez(path, header=np.zeros(3)), "not a model saved by"),
        (lambda: rewrite(path, header={"format": 99}), "newer.*Upgrade"),
        (lambda: rewrite(path, radii=np.zeros(3)), "damaged.*radii"),
        (lambda: rewrite(path, labels=np.full(CAPACITY, 9, np.int32)), "damaged.*labels"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            ihc.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, learned = tmp_path / "model.npz", ihc.load(FIXTURES / "format-1-window.npz")
    path.write_text("old")
    with pytest.raises(NotFittedError):
        model().save(path)
    with pytest.raises(ValueError, match="function of your own"):
        ihc.IHCClassifier(lambda a, b: abs(a - b).sum()).fit([[0], [1]], [0, 1]).save(path)
    with pytest.raises(ValueError, match="metric and p cannot change"):
        learned.set_params(metric=lambda a, b: 0).save(path)

    def disk_full(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        learned.set_params(metric="manhattan").save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_sampler_returns_real_rows_that_beat_a_random_subset():
    ours, random = [], []
    for seed in range(5):
        X, y = ihc.datasets.drift("none", 1400, n_classes=4, noise=0.1, seed=seed)
        order = np.argsort(y[:400])  # Rows sorted by class must do no harm.
        frame, labels = pd.DataFrame(X[order], order, ["u", "v"]), pd.Series(y[order], order)
        sampler = ihc.IHCSampler(0.1, metric="manhattan")
        rows, kept = sampler.fit_resample(frame, labels)
        assert len(rows) == 40
        pd.testing.assert_frame_equal(rows, frame.iloc[sampler.sample_indices_])
        pd.testing.assert_series_equal(kept, labels.iloc[sampler.sample_indices_])
        drawn = train_test_split(frame, labels, train_size=40, stratify=labels, random_state=seed)
        for scores, (a, b) in [(ours, (rows, kept)), (random, drawn[::2])]:
            answers = KNeighborsClassifier(1).fit(a.to_numpy(), b).predict(X[400:])
            scores.append(f1_score(y[400:], answers, average="macro"))
    assert np.mean(ours) > np.mean(random)
    with pytest.raises(ValueError, match="capacity"):
        ihc.IHCSampler(1.5).fit(X, y)


@pytest.mark.parametrize("size", [1, 3])
def test_a_few_rows_at_a_time_give_the_radii_of_one_fit(size, rng):
    X, y = rng.normal(size=(90, 5)), np.r_[[0] * 62, rng.integers(0, 3, 28)]
    pieces = IHCClassifier().fit(X[:60], y[:60])
    for i in range(60, 90, size):
        pieces.partial_fit(X[i : i + size], y[i : i + size])
    expected = reference.radii(reference.distances(X, X, "euclidean"), y)
    np.testing.assert_allclose(pieces.radii_, expected, rtol=1e-14)
    np.testing.assert_array_equal(pieces.radii_, IHCClassifier().fit(X, y).radii_)
