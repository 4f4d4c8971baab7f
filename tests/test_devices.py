"""Many devices, many hosts, other platforms, and the host's own resources."""

import socket

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest

import ihc_jax as ihc
from ihc_jax.search._dispatch import dispatch


def test_four_devices_give_the_answers_of_one():
    processes.finish(processes.start("four_devices", devices=4))


def test_two_processes_give_the_answers_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes.finish(*(processes.start("one_of_two_hosts", port, rank) for rank in (0, 1)))


def test_memory_is_linear():
    processes.finish(processes.start("memory"))


def export(function, platform, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_core_lowers_with_large_tiles_and_full_precision(platform):
    def core(X, queries):
        spheres = ihc.fit_spheres(X, (X[:, 0] > 0).astype(jnp.int32), n_classes=2)
        return ihc.classify(spheres, queries), ihc.nearest(X, queries, k=3, metric="manhattan")

    module = export(core, platform, (40_000, 20), (4096, 20))
    products = [line for line in module.splitlines() if "dot_general" in line and "= " in line]
    products = [line for line in products if not line.startswith("#loc")]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "tensor<2048x4096xf32>" in module
    assert "tensor<256x512xf32>" not in module


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_each_of_the_papers_metrics_lowers(platform):
    def matrices(X):
        return [ihc.pairwise(X, metric=metric) for metric in ihc.study.METRICS]

    assert "tensor<9000x9000xf32>" in export(matrices, platform, (9000, 3))


def _double(shared, items, tiling):
    return 2 * items


def test_progress_counts_every_item():
    done, items = [], np.arange(9001, dtype=np.int32)
    assert (dispatch(_double, items[:1], items, progress=done.append) == 2 * items).all()
    assert sum(done) == 9001
    assert len(done) > 1


def test_an_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(bar, rows):
        raise KeyboardInterrupt

    model = ihc.IHCClassifier(progress=True).fit([[0], [1]], ["a", "b"])
    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit([[0], [1]], ["c", "d"])
    assert model.predict([[1]]).tolist() == ["b"]
