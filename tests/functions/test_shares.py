"""Rows that are split among devices give the answers of one device, and are never gathered.

Each check needs a process of its own, and runs as ``python test_shares.py NAME ARGUMENTS``.
"""

import contextlib
import re
import sys

import conftest  # noqa: F401  (It makes the promotion rules strict.)
import jax
import numpy as np
import processes
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.common import mesh as meshes


@pytest.mark.parametrize("check", ["eager", "jitted", "shortlists", "estimators", "never_gathered"])
@pytest.mark.first_is_quick
def test_four_devices(check):
    processes.finish(processes.start(check, devices=4, script=__file__))


@pytest.mark.slow
def test_two_processes_each_make_their_own_rows():
    processes.on_two_hosts("one_host", __file__)


def mesh_of(kind, count=4):
    return jax.make_mesh((count,), ("rows",), (kind,))


def split(mesh, *arrays):
    return [jax.device_put(array, NamedSharding(mesh, jax.P("rows"))) for array in arrays]


def grid(n, width=3, seed=0):
    """Return rows among which ties abound, labels, and a mask that leaves one share empty."""
    rng = np.random.default_rng(seed)
    present = (rng.random(n) < 0.8) & (np.arange(n) * 4 // n != 2)
    return np.float32(rng.integers(0, 6, (n, width))), np.int32(rng.integers(0, 3, n)), present


def everything(X, y, present, queries):
    spheres = ihc.fit_spheres(X, y, n_classes=3, metric="manhattan", where=present)
    return {
        "spheres": spheres[1:-1],
        "nearest": ihc.nearest(X, queries, k=3, metric="manhattan", where=present),
        "classes": ihc.classify(spheres, queries),
        "scores": ihc.class_scores(spheres, queries, temperature=0.5),
        "left out": ihc.class_scores(spheres),
    }


def assert_same(found, expected):
    def check(path, a, b):
        a = (
            np.asarray(a)
            if np.ndim(a) == 0 or a.is_fully_addressable
            else process_allgather(a, True)
        )
        assert_allclose(a, b, rtol=2e-6, atol=2e-6, err_msg=str(path))

    jax.tree.map_with_path(check, found, expected)


def eager():
    (X, y, present), queries = grid(120), grid(13, seed=1)[0] + 0.5
    expected, kept = everything(X, y, present, queries), np.flatnonzero(present)
    alone = everything(X[kept], y[kept], None, queries)
    assert_array_equal(expected["nearest"][1], kept[alone["nearest"][1]])
    assert_same(expected["left out"][kept], alone["left out"])
    assert_same(*([one["classes"], one["scores"], one["spheres"][-1]] for one in (expected, alone)))

    rows = split(mesh_of(AxisType.Explicit), X, y, present)
    found = everything(*rows, queries)
    assert_same(found, expected)
    for array in (*found["spheres"][:-1], found["left out"]):
        assert [len(shard.data) for shard in array.addressable_shards] == [30] * 4

    # Ties are not transitive. The last share's rows tie with the others', and not with the best.
    step = 3 * np.finfo(np.float32).eps
    near = np.float32(1 + step * np.array([0, 1, 1, 1, 2, 2, 2, 2]))[:, None]
    chain = ihc.fit_spheres(
        *split(mesh_of(AxisType.Auto), near, np.int32([0, 1, 1, 1, 2, 2, 2, 2]))
    )
    for ties, label in {"vote": 1, "first": 0, "last": 1}.items():
        assert ihc.classify(chain, [[0.0]], gravity=0, ties=ties) == label

    X = X.copy()  # The devices may share its memory.
    X[77, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 77, column 2"):
        ihc.nearest(*split(mesh_of(AxisType.Explicit), X))
    with pytest.raises(ValueError, match="codes from 0 to 1"):
        ihc.fit_spheres(*rows[:2], n_classes=2)


def jitted():
    (X, y, present), queries = grid(120), grid(16, seed=1)[0] + 0.5
    expected = everything(X, y, present, queries)
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        assert_same(jax.jit(everything)(*split(mesh, X, y, present, queries)), expected)

    def loss(X, y, scale):
        spheres = ihc.fit_spheres(X * scale[None], y, n_classes=3)
        return ihc.class_scores(spheres, temperature=0.5)[:, 0].sum()

    def uneven(X, y):
        return ihc.knn_vote(X[:101], y[:101], k=7, n_classes=3, weights="distance")

    X += np.random.default_rng(0).random(X.shape, np.float32)
    rows, scale = split(mesh_of(AxisType.Auto), X, y), np.float32([1, 2, 3])
    slopes = jax.jit(jax.grad(loss, 2))
    assert_allclose(slopes(*rows, scale), slopes(X, y, scale), rtol=1e-4)
    assert_same(jax.jit(uneven)(*rows), uneven(X, y))


def shortlists():
    """Each share is filtered. A third of the rows are copies, so some proofs fail."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2**14, 4)).astype(np.float32)
    X[::3] = X[0]
    y, queries = np.int32(rng.integers(0, 3, len(X))), X[:100] + np.float32(0.01)
    rows = split(jax.make_mesh((2, 2), ("a", "rows")), X)[0], split(mesh_of(AxisType.Auto), X, y)
    assert_same(ihc.nearest(rows[0], queries, k=4), ihc.nearest(X, queries, k=4))
    found, expected = ihc.fit_spheres(*rows[1]), ihc.fit_spheres(X, y)
    assert_same(found.radii, expected.radii)
    assert_array_equal(ihc.classify(found, queries), ihc.classify(expected, queries))


def fitted_models():
    (X, y, _), queries = grid(301), grid(9, seed=1)[0] + 0.5
    model = ihc.IHCClassifier("manhattan").fit(X, y)
    voters = ihc.KNNClassifier(60, metric="manhattan", ties="last").fit(X, y)
    means = ihc.KNNRegressor(metric="manhattan", weights="gaussian").fit(X, y).predict(queries)
    found = model.radii_, model.predict_proba(queries), voters.predict_proba(queries), means
    found += (ihc.IHCClassifierCV(["manhattan"], [0, 2]).fit(X, y).cv_results_["mean_test_score"],)
    return model, [*found, model.explain(queries, details=True).to_numpy(float)]


def estimators(mesh=None):
    expected, meshes.SPLIT_FROM = fitted_models()[1], 0
    with jax.set_mesh(mesh or mesh_of(AxisType.Explicit)):
        model, found = fitted_models()
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-5)
    rows = model._index._resident[1]
    assert {len(shard.data) for shard in rows.addressable_shards} == {
        len(rows) // jax.device_count()
    }


def never_gathered():
    """By XLA's own account, a device holds little more than its share, and receives far less."""
    n, width = 2**21, 64

    def work(X, y, queries):
        spheres = ihc.fit_spheres(X, y, n_classes=3)
        return spheres.radii, ihc.classify(spheres, queries)

    for kind in AxisType.Auto, AxisType.Explicit:
        sharding = NamedSharding(mesh := mesh_of(kind), jax.P("rows"))
        X = jax.ShapeDtypeStruct((n, width), np.float32, sharding=sharding)
        y = jax.ShapeDtypeStruct((n,), np.int32, sharding=sharding)
        with jax.set_mesh(mesh) if kind == AxisType.Explicit else contextlib.nullcontext():
            program = jax.jit(work).lower(X, y, np.zeros((8, width), np.float32)).compile()
        used = program.memory_analysis()
        assert used.argument_size_in_bytes + used.temp_size_in_bytes < 4 * n * width, used
        sent = re.findall(r"= \(?\w+\[([\d,]+)\].* (?:all-\w+|collective-\w+)\(", program.as_text())
        assert 0 < max(np.prod([*map(int, shape.split(","))]) for shape in sent) <= n // 8


def one_host(port, rank):
    processes.join(port, rank)
    mesh, queries = mesh_of(AxisType.Explicit, 2), grid(13, seed=9)[0] + 0.5

    def own(rank):  # The shares are uneven: 64 rows, and 41 with padding.
        return *grid(64, seed=rank)[:2], np.arange(64) < (64, 41)[rank]

    sharding = NamedSharding(mesh, jax.P("rows"))
    rows = [jax.make_array_from_process_local_data(sharding, part) for part in own(int(rank))]
    found = everything(*rows, queries)
    assert_same(found, everything(*map(np.concatenate, zip(own(0), own(1), strict=True)), queries))
    estimators(mesh)
    jax.distributed.shutdown()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
