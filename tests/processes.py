"""Checks that need a process of their own. The tests run ``python processes.py NAME ARGUMENTS``."""

import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc


def start(*arguments, devices=1, script=__file__):
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    folders = Path(__file__).parent, Path(ihc.__file__).parents[1], *sys.path
    settings["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.Popen(command, env=settings, text=True, stdout=-1, stderr=-2)


def finish(*running):
    try:
        for process in running:
            output = process.communicate(timeout=300)[0]
            assert process.returncode == 0, output
    finally:
        for process in running:
            process.kill()
            process.communicate()


def same_on(mesh, work):
    """Check that ``work`` gives the one-device answers on the mesh, and gathers them from it."""
    expected, gathers, gather = work(), [], jax.lax.all_gather
    jax.lax.all_gather = lambda *a, **k: gathers.append(a[1]) or gather(*a, **k)
    with jax.set_mesh(mesh):
        found = work()
    jax.lax.all_gather = gather
    assert set(gathers) == {mesh.axis_names}
    for a, b in zip(found, expected, strict=True):
        assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-14)


def estimator_and_study():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 5, (103, 3)) / 3, rng.integers(0, 3, 103)
    model = ihc.IHCClassifier("manhattan").fit(X, y)
    scores = ihc.study.compare(X, y, metrics=["manhattan"], repeats=1, progress=False)
    shares = ihc.KNNClassifier(metric="manhattan").fit(X, y).predict_proba(X[:37] + 0.5)
    return model.radii_, model.predict(X[:37] + 0.5), shares, scores.f_score


def four_devices():
    assert jax.device_count() == 4
    explicit, automatic = jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto
    same_on(jax.make_mesh((4,), ("rows",), (explicit,)), estimator_and_study)

    X, y = np.resize(np.float32([[1], [-1]]), (5001, 1)), np.arange(5001) // 2500 > 0
    spheres = ihc.fit_spheres([[0], [1]], [0, 1])._replace(
        centers=X,
        labels=np.int32(y),
        radii=0 * X[:, 0],
        accuracy=abs(X[:, 0]),
        order=np.arange(5001),
    )
    spheres = jax.tree.map(np.asarray, spheres)

    def pure():
        tied = jax.jit(ihc.classify)(spheres, np.zeros((7, 1), np.float32))
        assert_array_equal(tied, 1)
        return tied, ihc.pairwise(X[:5])

    same_on(jax.make_mesh((2, 2), ("a", "b"), (automatic, automatic)), pure)
    with jax.set_mesh(jax.make_mesh((4,), ("rows",), (explicit,))):
        sharded = jax.device_put(np.arange(8.0)[:, None] ** 2, jax.P("rows"))
        assert_array_equal(jax.jit(ihc.nearest)(sharded)[1], np.abs(np.arange(8) - 1)[:, None])


def on_two_hosts(name, script=__file__):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(*(start(name, port, rank, script=script) for rank in (0, 1)))


def join(port, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    assert (jax.process_count(), jax.device_count()) == (2, 2)


def one_of_two_hosts(port, rank):
    join(port, rank)
    same_on(jax.make_mesh((2,), ("rows",)), estimator_and_study)
    jax.distributed.shutdown()


def memory():
    """Broadcasting these would take 102 GB, and their matrix of distances 1.6 GB."""
    rng = np.random.default_rng(0)
    X, y = rng.random((20_000, 64), np.float32), rng.integers(0, 2, 20_000)
    assert_array_equal(ihc.IHCClassifier().fit(X, y).predict(X), y)
    if sys.platform == "linux":  # ru_maxrss would count the parent's peak too.
        with open("/proc/self/status") as status:  # noqa: PTH123
            peak = next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert peak < 1e9, peak


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
