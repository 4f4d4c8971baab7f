"""The host's resources: sharing jobs among its cores, and reusing its memory."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ihc_jax.common import n_workers, round_up


def threads_for(work: int) -> int:
    """Count the threads that repay their start, for about so many differences of coordinates."""
    wanted = 1 + work // 2**26
    return min(n_workers(), wanted) if wanted > 1 else 1


def job_size(m: int, most: int, threads: int) -> int:
    """Cut ``m`` queries into jobs of at most ``most``, so that all threads finish together."""
    most = most // 256 * 256 or most
    return min(most, round_up(-(-m // round_up(-(-m // most), threads)), 256))


#: Its threads start when first needed and then stay, since a new thread is slow for its first job.
_POOL = ThreadPoolExecutor(thread_name_prefix="ihc_jax", max_workers=4 * (os.cpu_count() or 1))


def in_threads(
    function: Callable[[Any], Any],
    jobs: Sequence[Any],
    threads: int,
    done: Callable[[Any], object] = id,
) -> None:
    """Call ``done(function(job))`` for the jobs in order. An error cancels those not yet begun.

    The caller takes jobs too, so it never waits for a thread that has not started.
    """
    if min(threads, len(jobs)) <= 1:
        for job in jobs:
            done(function(job))
        return
    x64, device, errors = jax.enable_x64.value, jax.default_device.value, np.geterr()
    results = collections.deque(Future[Any]() for _ in jobs)
    waiting = collections.deque(zip(jobs, results, strict=True))

    def take_one() -> bool:
        try:
            job, result = waiting.popleft()
        except IndexError:
            return False
        try:
            result.set_result(function(job))
        except Exception as error:
            result.set_exception(error)
        return True

    def help_out() -> None:
        # These do not pass to another thread.
        with jax.enable_x64(x64), jax.default_device(device), np.errstate(**errors):
            while take_one():
                pass

    with contextlib.suppress(RuntimeError):  # The pool closes when the main thread ends.
        for _ in range(min(threads, len(jobs)) - 1):
            _POOL.submit(help_out)
    try:
        while results:
            if results[0].done() or not take_one():
                done(results.popleft().result())
    finally:
        waiting.clear()


@functools.cache
def keep_freed_memory() -> None:
    """Free one large, untouched block, from which glibc learns to reuse blocks of up to that size.

    Until then it returns each tile to the system, and faulting the next one in costs more than
    computing it.
    """
    np.empty(2**25 - 2**16, np.uint8)
