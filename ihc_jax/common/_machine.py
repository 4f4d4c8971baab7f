"""What this process may use: memory and cores, within a container's limits, and JAX itself."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

_CGROUP = Path("/sys/fs/cgroup")


def _numbers(*paths: Path) -> list[int]:
    """Return the numbers in the kernel's files, or none if one is absent or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for path in paths for word in path.read_text().split()]
    return []


@functools.cache
def _cpu_quota() -> float:
    """Return the cores' worth of time that a container grants, by either version of cgroups."""
    older = _CGROUP / "cpu/cpu.cfs_quota_us", _CGROUP / "cpu/cpu.cfs_period_us"
    quota, period = _numbers(_CGROUP / "cpu.max") or _numbers(*older) or (0, 1)
    return math.ceil(quota / period) if quota > 0 else math.inf


@functools.cache
def _thread_pools(with_sklearn: bool) -> list[Any]:
    """Return the native libraries whose limit on threads we follow: OpenMP's, or else BLAS's.

    Finding them is slow. It is done again once scikit-learn, which brings OpenMP, is imported.
    """
    found = ThreadpoolController()
    return found.select(user_api="openmp").lib_controllers or found.lib_controllers


def n_workers() -> int:
    """Count the cores that this process may use, within the limits of threadpoolctl and joblib."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, _cpu_quota()]
    limits += [pool.num_threads for pool in _thread_pools("sklearn" in sys.modules)]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits += [int(outermost)] if outermost.isdecimal() else []
    return max(1, int(min(limits)))


def _host_memory() -> float:
    """Return the least of the machine's memory, a container's, and what ``ulimit`` has left."""
    if sys.platform == "win32":
        return math.inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [os.sysconf("SC_PHYS_PAGES") * page]
    limits += _numbers(_CGROUP / "memory.max") + _numbers(_CGROUP / "memory/memory.limit_in_bytes")
    pages = _numbers(Path("/proc/self/statm")) or [0] * 6
    for kind, used in (resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5]):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(max(0, most - used * page))
    return min(limits)


def check_memory(needed: int, what: str, cure: str, available: float | None = None) -> None:
    """Refuse to build ``what`` if it needs more bytes than are ``available``, or than the host has.

    Trying would end in a ``MemoryError`` at best, and at worst in the death of the process.
    """
    if needed > 2**26 and needed > (most := available or _host_memory()):
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB to build, and the memory holds "
            f"{most / 1e9:,.1f} GB. {cure}"
        )


_forked_after_use = False


def _after_fork() -> None:
    from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask.

    global _forked_after_use
    _forked_after_use = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def check_not_forked() -> None:
    """Refuse to compute in a fork of a process that has used JAX, whose threads it lacks."""
    if _forked_after_use:
        raise RuntimeError(
            "This process was forked after JAX had started its threads, so computing would hang. "
            "Start the workers with multiprocessing.get_context('spawn'), or use joblib."
        )
