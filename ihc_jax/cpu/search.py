"""The engine that runs on the host, with NumPy, so that a rule compiles nothing.

A filter lists the pairs that may lie within a radius, with their exact distances, and the reducer
runs on those. Its result is proved if its limit is within that radius. If not, the filter is asked
again with the limit as its radius, and after that all the rows are reduced.
"""

import functools
import logging
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy import ndarray

from ihc_jax.common.arrays import split
from ihc_jax.common.checks import check_defined
from ihc_jax.common.progress import Progress
from ihc_jax.common.threads import in_threads, job_size, threads_for
from ihc_jax.cpu.copies import equal_rows
from ihc_jax.cpu.reducers import (
    Candidates,
    Job,
    PruningBound,
    Rows,
    greatest,
    tie_band,
    visible,
    widened,
)
from ihc_jax.cpu.scan import CrowdedError, Filter, Shortlist
from ihc_jax.cpu.tree import WALK
from ihc_jax.metrics.base import Plain

#: At the level DEBUG it names the way in which each search is answered.
logger = logging.getLogger("ihc_jax.search")

#: The most pairs, or numbers in results, that one thread holds.
_MOST_PAIRS = 2**20
#: The pairs up to which NumPy reduces all rows sooner than a compilation would end.
_FEW_PAIRS = 2**20
#: The pairs up to which a filter costs more than it saves.
_UNFILTERED_PAIRS = 2**11
#: The numbers that one call of a user's function takes.
_BATCH = 2**13


def _scatter(
    combine: np.ufunc, start: float, values: ndarray, labels: ndarray, n_classes: int
) -> ndarray:
    m = values.shape[1]
    found = np.full(n_classes * m, start, values.dtype)
    if labels.strides[1] == 0:  # All queries see the same rows, so each class is one run.
        order = np.argsort(labels[:, 0], stable=True)
        codes, firsts = np.unique(labels[order, 0], return_index=True)
        runs = values.T if (np.diff(order) == 1).all() else values.T.take(order, axis=1)
        table = found.reshape(n_classes, m)
        real = codes >= 0
        table[codes[real]] = combine.reduceat(runs, firsts, axis=1).T[real]
        return table
    combine.at(found, (labels * np.intp(m) + np.arange(m)).ravel(), values.ravel())
    return found.reshape(n_classes, m)


class NumpyCandidates(Candidates):
    """Candidates on the host. Each array of their data has the full shape."""

    xp: ClassVar[ModuleType] = np

    def smallest(self, values: ndarray, ranks: ndarray | None, k: int) -> tuple[ndarray, ndarray]:
        values = np.where(self.visible, values, np.inf)
        if ranks is None:
            return np.sort(values, axis=0)[:k], values[:0]
        ranks = np.where(self.visible, ranks, greatest(ranks.dtype))
        order = np.argsort(values, axis=0)[: k + 1]
        least = np.take_along_axis(values, order, axis=0)
        tied = np.flatnonzero((least[1:] == least[:-1]).any(axis=0))  # A sort by two keys is slow.
        order[:, tied] = np.lexsort((ranks[:, tied], values[:, tied]), axis=0)[: k + 1]
        return least[:k], np.take_along_axis(ranks, order[:k], axis=0)

    def kth_least(self, values: ndarray, k: ndarray, most: int | None = None) -> ndarray:
        if k.ndim:
            return np.take_along_axis(np.sort(values, axis=0), (k - 1).clip(0)[None], axis=0)[0]
        return (
            values.max(axis=0) if len(values) == k else np.partition(values, k - 1, axis=0)[k - 1]
        )

    def sum_by_class(self, values: ndarray, labels: ndarray, n_classes: int) -> ndarray:
        return _scatter(np.add, 0, values, labels, n_classes)

    def min_by_class(self, values: ndarray, labels: ndarray, n_classes: int) -> ndarray:
        return _scatter(np.minimum, greatest(values.dtype), values, labels, n_classes)

    def of_class(self, values: ndarray, labels: ndarray) -> ndarray:
        if labels.strides[1] == 0:  # All queries see the same rows.
            return values.T.take(labels[:, 0], axis=1).T
        return np.take_along_axis(values, labels, 0)

    def where_needed(
        self, needed: ndarray, known: ndarray, compute: Callable[..., ndarray], *arrays: ndarray
    ) -> ndarray:
        if needed.any():
            known[needed] = compute(*(a[:, needed] if a.shape[1] > 1 else a for a in arrays))
        return known

    def for_each(self, function: Callable[[ndarray], Any], values: ndarray) -> Any:
        return jax.tree.map(lambda *parts: np.stack(parts), *map(function, values))

    def by_rank(
        self,
        function: Callable[[ndarray], ndarray],
        inputs: ndarray,
        keys: ndarray,
        values: ndarray,
    ) -> ndarray:
        k, m = keys.shape
        batches = split(inputs.T, max(1, _BATCH // k))  # One size is compiled for once.
        results = np.concatenate(list(map(function, batches)))[:m]
        ranks = np.array(list(map(np.searchsorted, keys.T, values.T)))
        return np.take_along_axis(results, np.minimum(ranks, k - 1), axis=1).T


class _Results:
    """Results that arrive for a few queries at a time, from any thread."""

    def __init__(self, m: int) -> None:
        self.m = m
        self.lock = threading.Lock()
        self.tree: Any = None

    def put(self, which: ndarray, part: object) -> None:
        with self.lock:
            if self.tree is None:
                self.tree = jax.tree.map(lambda a: np.empty((self.m, *a.shape[1:]), a.dtype), part)
        for whole, piece in zip(jax.tree.leaves(self.tree), jax.tree.leaves(part), strict=True):
            whole[which] = piece


def _pick(queries: Rows, which: ndarray) -> Rows:
    if len(which) > 64 and (np.diff(which) == 1).all():  # Nothing need be copied.
        return jax.tree.map(lambda a: a[which[0] : which[-1] + 1], queries)
    return Rows(queries.points.take(which, axis=0), queries.groups[which])


def _padded(found: Shortlist, k: int) -> Iterator[tuple[ndarray, list[ndarray]]]:
    """Yield some queries with their ``(candidates, queries)`` distances, visibility and rows.

    Queries with shortlists of like length go together, so that padding wastes little.
    """
    order = found.queries.astype(np.uint16).argsort(stable=True)
    distances = found.distances[order]
    rows = found.rows[order]
    counts = np.bincount(found.queries, minlength=len(found.radii))
    starts = counts.cumsum() - counts
    left = np.arange(len(counts))
    while len(left):
        even = counts[left].max() * len(left) <= 1.5 * counts[left].sum() + 2**13
        short = counts[left] <= (np.inf if even else 1.25 * counts[left].mean())
        part = left[short]
        left = left[~short]
        steps = np.arange(max(k, counts[part].max()))[:, None]
        # NumPy is fastest with the longer axis contiguous.
        turn: Any = np.asarray if len(steps) < len(part) else np.transpose
        places = turn(steps) + turn(starts[None, part])
        seen = turn(steps) < turn(counts[None, part])
        listed = distances.take(places, mode="clip"), seen, rows.take(places, mode="clip")
        yield part, [turn(array) for array in listed]


def _decide(
    job: Job, distances: ndarray, seen: ndarray, rows: ndarray | None, groups: ndarray
) -> tuple[Any, ndarray]:
    """Reduce ``(candidates, queries)`` arrays, and put the queries first in what that gives.

    With no ``rows``, the candidates are all of them.
    """
    check_defined(distances)

    def gather(array: ndarray) -> ndarray:  # The result is laid out as `rows` is.
        if rows is None:
            return np.broadcast_to(array[:, None], (*distances.shape, *array.shape[1:]))
        return (
            array.take(rows, 0) if rows.flags.c_contiguous else array.take(rows.T, 0).swapaxes(0, 1)
        )

    data = jax.tree.map(gather, job.rows.data)
    band = tie_band(job.metric, job.rows.points)
    candidates = NumpyCandidates(np.where(seen, distances, np.inf), seen, data, band, groups)
    return jax.tree.map(np.transpose, job.reduce(candidates, job.settings, **job.static))


def _filtered(
    job: Job,
    source: Filter,
    queries: Rows,
    which: ndarray,
    radii: ndarray | None,
    results: _Results,
) -> ndarray:
    """Answer the queries at ``which``. Return those that only all the rows can settle."""
    assert job.pruning
    k, _, by_class = job.pruning
    points = job.rows.points

    def retry(chosen: ndarray, radii: ndarray | None) -> ndarray:
        radii = None if radii is None else radii[chosen]
        return _filtered(job, source, queries, which[chosen], radii, results)

    # Beyond this many pairs, measuring them one by one is slower than measuring all rows.
    each = 8 * (job.result_size if by_class else k) + 256 + len(points) // 16
    worthwhile = max(2**18, len(which) * each)
    try:
        found = source(_pick(queries, which), radii, min(worthwhile, _MOST_PAIRS))
    except CrowdedError:
        if worthwhile <= _MOST_PAIRS or len(which) == 1:
            return which
        halves = np.array_split(np.arange(len(which)), 2)
        return np.concatenate([retry(half, radii) for half in halves])
    if len(found.rows) == 0:
        return which

    limits = np.empty_like(found.radii)
    for part, (distances, seen, rows) in _padded(found, k):
        result, limit = _decide(job, distances, seen, rows, queries.groups[which[part]])
        results.put(which[part], result)
        limits[part] = widened(limit.reshape(len(part), -1)[:, : limits.shape[1]], points.dtype)
    limits[np.isneginf(found.radii)] = -np.inf  # A class with no rows needs no proof.
    unproved = ~(limits <= np.minimum(found.radii, np.finfo(points.dtype).max)).all(axis=1)
    again = unproved & (limits < np.inf).all(axis=1) & (radii is None)
    left = which[unproved & ~again]
    return np.append(left, retry(again, limits)) if again.any() else left


class Host(NamedTuple):
    """The means of a search: a choice of filter, all the distances, and a compiled program."""

    choose_filter: Callable[[ndarray, Rows, PruningBound], tuple[Filter, Any, float]] | None
    measure: Callable[[Any], ndarray]
    compiled: Callable[[Rows, Progress | None], Any] | None


def run_on_host(job: Job, host: Host, queries: Rows, progress: Progress | None) -> Any:
    """Answer each distinct query once."""
    if not (copies := equal_rows(queries.points, queries.groups)):
        return _run(job, host, queries, progress)
    distinct, places = copies
    found = _run(job, host, _pick(queries, distinct), progress)
    if progress:
        progress(len(places) - len(distinct))
    return jax.tree.map(lambda values: values[places], found)


def _run(job: Job, host: Host, queries: Rows, progress: Progress | None) -> Any:
    """Answer the queries through any filter, and those that it leaves against all rows."""
    m, width = queries.points.shape
    n = len(job.rows.points)
    held = max(n, job.result_size)
    results = _Results(m)
    left = np.arange(m)

    def threads_to(count: int, k: int) -> int:
        is_users = isinstance(job.metric, Plain)  # It holds Python's lock, and may keep a state.
        return 1 if is_users else threads_for(count * (n * (width + 32) + 2**13 * k))

    def against_all(which: ndarray) -> int:
        asked = _pick(queries, which)
        seen = visible(job.rows.groups[None], asked.groups[:, None])
        distances = np.where(seen, host.measure(asked.points), np.inf)
        results.put(which, _decide(job, distances.T, seen.T, None, asked.groups)[0])
        return len(which)

    if host.choose_filter and job.pruning and m * n > _UNFILTERED_PAIRS:
        source, order, pairs = host.choose_filter(job.rows.groups, queries, job.pruning)
        threads = threads_to(m, job.pruning.k)
        most = min(WALK, max(256, int(_MOST_PAIRS / pairs)), max(1, _MOST_PAIRS // job.result_size))
        size = job_size(m, most, threads)
        blocks = np.split(left if order is None else order, range(size, m, size))
        unsettled = []
        answer = functools.partial(_filtered, job, source, queries, radii=None, results=results)
        for block, rest in zip(blocks, in_threads(answer, blocks, threads), strict=True):
            unsettled.append(rest)
            if progress:
                progress(len(block) - len(rest))
        left = np.concatenate(unsettled)
    if not len(left):
        return results.tree
    logger.debug("all rows")
    count = min(len(left), -(-len(left) * held // _FEW_PAIRS))
    if host.compiled and len(left) * held > max(_FEW_PAIRS, n):
        results.put(left, host.compiled(_pick(queries, left), progress))
        return results.tree
    for done in in_threads(
        against_all, np.array_split(left, count), threads_to(m, 0) if count > 1 else 1
    ):
        if progress:
            progress(done)
    return results.tree
