"""Every test runs with strict promotion rules, so that no silent cast or broadcast slips in."""

import gc
import logging

import jax
import numpy as np
import pytest

from ihc_jax.cpu import index as _search

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# JAX keeps millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(200_000, 30, 100)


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
def paths(caplog):
    """The ways in which queries were answered on the host: by which filter, or by all rows."""
    taken, log = set(), logging.getLogger("ihc_jax.search")

    def note(record):
        taken.add(record.msg)

    log.addFilter(note)
    with caplog.at_level(logging.DEBUG, log.name):
        yield taken
    log.removeFilter(note)


@pytest.fixture
def force(monkeypatch):
    """Return a function that makes searches of small data take one filter, where it can serve."""
    scan = _search.Thresholds(bound=np.inf, cells=np.inf, tree_pairs=np.inf)
    tree = _search.Thresholds(tree_pairs=0, tree_rows=0, tree_queries=0, rows_per_node=0.01)
    thresholds = {
        "exact scan": scan,
        "bounded scan": scan._replace(bound=0, cells=0),
        "tree": tree._replace(scipy_features=0),
        "SciPy's tree": tree,
    }
    return lambda name: monkeypatch.setattr(_search, "THRESHOLDS", thresholds[name])
