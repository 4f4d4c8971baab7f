"""The memory that this process may use."""

import contextlib
import math
import os
import sys
from pathlib import Path

import numpy as np

_CGROUP = Path("/sys/fs/cgroup")


def _numbers(*paths: Path) -> list[int]:
    """Return the numbers in the kernel's files, or none if one is absent or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for path in paths for word in path.read_text().split()]
    return []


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


# From freeing one large, untouched block, glibc learns to reuse blocks of up to that size. Until
# then it returns each tile to the system, and faulting in the next costs more than computing it.
np.empty(2**25 - 2**16, np.uint8)
