"""Every test runs with strict promotion rules, so that no silent cast or broadcast slips in."""

import gc

import jax
import numpy as np
import pytest

from ihc_jax.common.arrays import stays_on_device
from ihc_jax.common.devices import on_cpu
from ihc_jax.cpu import choice, index, pairs
from ihc_jax.cpu.scan import ScanFilter
from ihc_jax.cpu.tree import ScipyFilter, TreeFilter
from ihc_jax.functions import search

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# JAX keeps millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(200_000, 30, 100)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked ``first_is_quick``, every later case is slow."""
    seen = set()
    for item in items:
        if item.get_closest_marker("first_is_quick"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


def pytest_runtest_protocol(item):
    """The core broadcasts on purpose. The library allows that wherever it calls the core."""
    direct = item.path.parts[-2:] in (("core", "__init__.py"), ("core", "test_core.py"))
    jax.config.update("jax_numpy_rank_promotion", "allow" if direct else "raise")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run a test in each precision."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def compilations():
    """A list that grows by one for each XLA compilation, in any thread."""
    seen = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def paths(monkeypatch):
    """The ways in which queries were answered on the host: by which filter, or by all rows."""
    taken = set()

    def watch(owner, name, way):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            taken.update(way(*arguments))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)

    def scan(source):
        names = {"Products": "products", "Cells": "cells", "Balls": "cells"}
        return names.get(type(source).__name__, "bounded scan" if source.lower else "exact scan")

    watch(ScanFilter, "__call__", lambda self, *_: [scan(self.source)])
    watch(TreeFilter, "__call__", lambda *_: ["tree"])
    watch(ScipyFilter, "__call__", lambda *_: ["SciPy's tree"])
    watch(index.Index, "distances", lambda *_: ["all rows"])
    watch(search, "run_compiled", lambda *_: ["all rows"])
    with on_cpu():
        yield taken


def on_any_device(array):
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and array.ndim


@pytest.fixture
def as_gpu(monkeypatch):
    """Trace an accelerator's program, and take JAX's arrays to lie there. It runs on the CPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(stays_on_device, "__code__", on_any_device.__code__)  # For all importers
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def force(monkeypatch):
    """Return a function that makes searches of small data take one filter, where it can serve."""
    products = choice.Thresholds(tree_pairs=np.inf, product=np.inf, balls=np.inf)
    scan = products._replace(compiled=0, cell=0)
    tree = scan._replace(tree_pairs=0, tree_rows=0, tree_queries=0, rows_per_node=0.01)
    cells = products._replace(product=0, balls=0, cell=30, contrast=np.inf, share=np.inf)
    thresholds = {
        "exact scan": scan._replace(bound=np.inf, cells=np.inf),
        "bounded scan": scan._replace(bound=0, cells=0),
        "tree": tree._replace(scipy_features=0),
        "SciPy's tree": tree,
        "products": products,
        "cells": cells,
    }

    def use(name):
        monkeypatch.setattr(choice, "THRESHOLDS", thresholds[name])
        monkeypatch.setattr(pairs, "_SMALL_JOB", 0)
        if name == "exact scan":  # As for a metric that NumPy cannot measure
            monkeypatch.setattr(choice, "by_numpy", lambda *_: False)

    return use
