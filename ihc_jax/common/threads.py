"""The cores that this process may use, and work that is spread over them."""

import contextlib
import contextvars
import functools
import math
import numbers
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from ..core.arrays import platform
from .devices import free_axes


@functools.cache
def _libraries(with_sklearn: bool) -> tuple[list[Any], Any]:
    """Return the libraries whose limit on threads we follow, OpenMP's or else BLAS's, and BLAS.

    Finding them is slow. It is done again once scikit-learn, which brings OpenMP, is imported.
    """
    found = ThreadpoolController()
    blas = found.select(user_api="blas")
    return found.select(user_api="openmp").lib_controllers or blas.lib_controllers, blas


@functools.cache
def _cores() -> int:
    """Count the cores that the process's affinity and any container's quota allow."""
    import joblib  # Imported late, to keep small jobs quick to start.

    return int(joblib.cpu_count())


_LIMITING = threading.Lock()
#: One entry for each block that is in ``serial_blas``.
_limits: list[Any] = []
_N_JOBS = contextvars.ContextVar("n_jobs", default=0)


def n_workers() -> int:
    """Count the cores that this process may use, within the limits of threadpoolctl and joblib."""
    pools = _libraries("sklearn" in sys.modules)[0]
    with _LIMITING:
        limits = [_cores(), *(pool.num_threads for pool in pools)]
        if _limits and pools and pools[0].user_api == "blas":  # Its present limit is our own.
            limits[1:] = [_limits[0].get_original_num_threads()["blas"]]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(outermost)] if outermost.isdecimal() else []
    most = min(limits)
    wanted = _N_JOBS.get() or most
    return max(1, min(most, wanted if wanted > 0 else most + 1 + wanted))


@contextlib.contextmanager
def using_jobs(n_jobs: Any) -> Iterator[None]:
    """Let the block use so many cores. As in scikit-learn, -1 is all, and -2 is all but one."""
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, but is {n_jobs!r}.")
    token = _N_JOBS.set(int(n_jobs))
    try:
        yield
    finally:
        _N_JOBS.reset(token)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, beside ours. That limit is the process's, so blocks share it."""
    blas = _libraries("sklearn" in sys.modules)[1]
    with _LIMITING:
        _limits.append(_limits[0] if _limits else blas.limit(limits=1))
    try:
        yield
    finally:
        with _LIMITING:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def threads_for(work: int) -> int:
    """Count the threads that repay their start, for about so many differences of coordinates."""
    wanted = 1 + work // 2**26
    return min(n_workers(), wanted) if wanted > 1 else 1


def job_size(m: int, most: int, threads: int) -> int:
    """Cut ``m`` queries into jobs of at most ``most``, so that all threads finish together."""
    most = most // 256 * 256 or most
    jobs = threads * math.ceil(m / (most * threads))
    return min(most, 256 * math.ceil(m / (256 * jobs)))


Item = TypeVar("Item")
Result = TypeVar("Result")

#: Each thread keeps its own workers, so none waits for another's. New ones would slow a short job.
_own_pools = threading.local()


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Yield ``function(item)`` for the items in order. An error cancels those not yet begun."""
    # Python closes pools when the main thread ends.
    if min(threads, len(items)) <= 1 or not threading.main_thread().is_alive():
        yield from map(function, items)
        return
    x64 = jax.enable_x64.value
    device = jax.default_device.value
    errors = np.geterr()
    n_jobs = _N_JOBS.get()

    def call(item: Item) -> Result:  # These settings do not pass to another thread.
        _N_JOBS.set(n_jobs)
        with jax.enable_x64(x64), jax.default_device(device), np.errstate(**errors):
            return function(item)

    pools: dict[Any, ThreadPoolExecutor] = vars(_own_pools)
    if threads not in pools:
        pools[threads] = ThreadPoolExecutor(threads)
    yield from pools[threads].map(call, items)


def usable_threads() -> int:
    """Count the threads that may run JAX side by side: one, under a mesh or with an accelerator."""
    return n_workers() if platform() == "cpu" and not free_axes() else 1
