"""State changes in one step, users' functions are never stale, and files are verified whole."""

import dataclasses
import gc
import io
import pickle
import sys
import threading
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.common import callables as _callables

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y = [[0.0], [1.0]], [0, 1]
SETTINGS = {"scale": 1.0}


def by_global(a, b):
    return SETTINGS["scale"] * jnp.abs(a - b).sum()


@dataclasses.dataclass
class Scaled:
    """It cannot be hashed, and its array is changed in place."""

    scale: np.ndarray

    def __call__(self, a, b):
        return jax.jit(lambda gap: (self.scale * gap).sum())(jnp.abs(a - b))


@pytest.mark.parametrize("capacity", [None, 4])
@pytest.mark.parametrize("form", ["global", "object", "method"])
@pytest.mark.first_is_quick
def test_a_metric_computes_what_it_reads_now(form, capacity, monkeypatch):
    scaled = Scaled(np.ones(1))
    metric = {"global": by_global, "object": scaled, "method": scaled.__call__}[form]
    earlier = ihc.IHCClassifier(metric, capacity=capacity).fit(X, Y)
    monkeypatch.setitem(SETTINGS, "scale", 2.0)
    scaled.scale = scaled.scale * 2
    assert ihc.IHCClassifier(metric, capacity=capacity).fit(X, Y).radii_.tolist() == [1, 1]
    assert earlier.radii_.tolist() == [0.5, 0.5]
    assert earlier.explain([[4.0]])["distance"].tolist() == [3]


def test_pure_functions_sums_and_weights_are_never_stale():
    scale, key = np.ones(1), jax.random.key(0)

    def metric(a, b):
        return (scale * jnp.abs(a - b)).sum() + 0 * jax.random.uniform(key, dtype=a.dtype)

    model = ihc.KNNClassifier(2, weights=lambda d: d ** scale[0]).fit(X, Y)
    for value in 1, 2:
        scale[:] = value
        assert ihc.pairwise(X, metric=metric)[0, 1] == value
        assert (
            ihc.nearest(X, metric=ihc.metrics.WeightedSum([metric, "manhattan"]))[0][0] == value + 1
        )
        assert_allclose(model.predict_proba([[-1]])[0, 0], 1 / (1 + 2**value), rtol=1e-6)


def test_an_unchanged_function_is_compiled_once(compilations):
    scaled = Scaled(np.ones(1))
    ihc.pairwise(X, metric=scaled.__call__)
    compilations.clear()
    ihc.pairwise(X, metric=scaled.__call__)
    assert compilations == []


@pytest.mark.parametrize(
    "use",
    [
        lambda f: ihc.pairwise(X, metric=f),
        lambda f: ihc.IHCClassifier(f).fit(X, Y).predict_proba(X),
        lambda f: ihc.IHCClassifier(f, capacity=4).fit(X, Y).predict([[2.0]]),
        lambda f: ihc.stream.update(ihc.stream.init(2, 1, 2, metric=f), [0.0], 1),
        lambda f: ihc.IHCClassifierCV([f, "manhattan"], [1]).fit(X * 2, Y * 2),
    ],
)
@pytest.mark.first_is_quick
def test_compiled_code_is_let_go_with_its_function(use, request):
    gc.freeze()  # A collection would take seconds to walk what earlier tests have left.
    request.addfinalizer(gc.unfreeze)

    def executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    use(lambda a, b: jnp.abs(a - b).max())
    before, kept = executables(), len(_callables._COMPILED)
    function = lambda a, b: jnp.abs(a - b).sum()  # noqa: E731
    use(function)
    assert executables() > before
    reference, function = weakref.ref(function), None
    assert executables() <= before
    assert reference() is None and len(_callables._COMPILED) <= kept


def test_a_result_of_jit_keeps_a_function_that_was_made_inside():
    spheres = jax.jit(lambda X: ihc.fit_spheres(X, Y, metric=Scaled(np.ones(1, "f4"))))(
        np.float32(X)
    )
    gc.collect()
    assert ihc.classify(pickle.loads(pickle.dumps(spheres)), X).tolist() == Y


def test_a_pickled_stream_goes_on_with_a_metric_that_cannot_be_hashed():
    model = pickle.loads(pickle.dumps(ihc.IHCClassifier(Scaled(np.ones(1))).fit(X, Y)))
    assert model.partial_fit([[3.0]], [0]).radii_.tolist() == [0.5, 0.5, 1]


def test_a_pickle_refuses_if_its_function_now_reads_other_values(monkeypatch):
    saved = pickle.dumps(ihc.IHCClassifier(by_global).fit(X, Y))
    assert pickle.loads(saved).partial_fit([[3.0]], [0]).radii_.tolist() == [0.5, 0.5, 1]
    monkeypatch.setitem(SETTINGS, "scale", 2.0)
    with pytest.raises(ValueError, match="reads other values now"):
        pickle.loads(saved).predict(X)


@pytest.mark.parametrize(
    "change", [{"metric": "manhattan"}, {"p": 4}, {"dtype": "float32"}, {"z": 2}], ids=str
)
def test_a_changed_setting_is_refused_in_mid_stream(change, tmp_path):
    model = ihc.IHCClassifier("minkowski", p=3, capacity=4, retention="radius").fit(X, Y)
    model.save(tmp_path / "m")
    for stream in model, ihc.load(tmp_path / "m"):
        before = stream.get_params()
        with pytest.raises(ValueError, match=f"{next(iter(change))}.* cannot change"):
            stream.set_params(**change).partial_fit(X, Y)
        with pytest.raises(ValueError, match="cannot change"):
            stream.save(tmp_path / "m")
        same = {"metric": ihc.metrics.Minkowski(3), "dtype": float, "gravity": 0, "ties": "last"}
        assert stream.set_params(**before | same).partial_fit(X, Y).n_samples_seen_ == 4


@pytest.fixture
def restless():
    """Make threads take turns far more often than usual."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("capacity", [None, 128])
def test_writers_take_turns_and_readers_see_a_whole_model(capacity, restless):
    model = ihc.IHCClassifier(capacity=capacity, retention="window").fit(X, [1000, 1001])
    done = threading.Event()

    def read():
        answers = set()
        while not done.is_set():
            answers |= {tuple(model.predict(X)), tuple(model.labels_[:2])}
        return answers

    with ThreadPoolExecutor(5) as pool:
        reader = pool.submit(read)
        try:  # Each new class sorts first, and so changes every code.
            list(pool.map(lambda i: model.partial_fit([[100.0 + i]], [999 - i]), range(30)))
        finally:
            done.set()
    assert reader.result() == {(1000, 1001)}
    assert sorted(model.labels_) == list(range(970, 1002))


def test_a_refit_is_seen_whole(restless):
    model, done = ihc.KNNClassifier(1).fit(X, ["a", "b"]), threading.Event()

    def refit():
        while not done.is_set():
            model.fit([[9.0], [1.0], [0.0]], ["A", "b", "a"]).fit(X, ["a", "b"])

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(refit)
        try:
            answers = {tuple(model.predict(X)) for _ in range(60)}
        finally:
            done.set()
    assert writer.result() is None and answers == {("a", "b")}


def test_any_changed_bit_is_refused_or_changes_nothing(tmp_path, rng):
    path = tmp_path / "m"
    ihc.IHCClassifier().fit(rng.normal(size=(700, 2)), rng.integers(2, size=700)).save(path)
    whole, model = path.read_bytes(), ihc.load(path)
    heads = [
        whole.index(b"\x93NUMPY", part.header_offset)
        for part in zipfile.ZipFile(io.BytesIO(whole)).infolist()
    ]
    inside = [
        8 * head + bit for head in heads for bit in [*range(48, 80), *rng.integers(1024, size=20)]
    ]
    for bit in [*inside, *(8 * len(whole) - rng.integers(1, 2400, 300))]:
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        try:
            loaded = ihc.load(path)
        except ValueError:
            continue
        assert bit not in inside
        assert_array_equal(loaded.centers_, model.centers_)


@pytest.mark.parametrize(
    ("kind", "entry", "value"),
    [
        ("unbounded", "radii", np.nan),
        ("unbounded", "radii", -1),
        ("unbounded", "centers", np.inf),
        ("utility", "radii", -1),
        ("utility", "trials", -1),
        ("utility", "rivals", 10**6),
        ("utility", "policy_utilities", np.nan),
    ],
)
def test_values_that_no_model_has_are_refused(kind, entry, value, tmp_path):
    with np.load(FIXTURES / f"format-1-{kind}.npz") as archive:
        arrays = dict(archive)
    arrays[entry][:] = value
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        ihc.load(tmp_path / "m.npz")


def test_saving_keeps_permissions_and_links_and_names_the_users_path(tmp_path):
    model, path, link = ihc.IHCClassifier().fit(X, Y), tmp_path / "m", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    model.save(link)
    assert path.stat().st_mode & 0o777 == 0o600 and link.is_symlink()
    assert ihc.load(path).radii_.tolist() == [0.5, 0.5]
    with pytest.raises(FileNotFoundError, match=r"absent/model'$"):
        model.save(tmp_path / "absent" / "model")
