"""A search in stages, with NumPy between them, so that a rule compiles nothing.

A filter lists the pairs that may lie within a radius, with their exact distances, and the rule
runs on those. Its result is proved if its limit is within that radius. If not, the filter is asked
again with the limit as its radius, and after that all the rows are reduced.
"""

import functools
import operator
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy import ndarray

from ..common import Progress, check_defined, in_threads, job_size, threads_for
from ..core.arrays import Function, greatest
from ..core.search import Rows, visible
from ..metrics.functions import Plain
from .choice import Chooser, may_filter
from .copies import equal_rows
from .filters import MOST_PAIRS, CrowdedError, Filter, Shortlist, pick
from .index import Index
from .job import Job, logger, widened

#: The pairs up to which NumPy reduces all rows sooner than a compilation would end.
_FEW_PAIRS = 2**20
#: A query's shortlist may always be so much longer than a few times k.
_SPARE_PAIRS = 256
#: Measuring a listed pair costs about as much as measuring so many pairs in tiles.
_REFINING_COST = 16
#: The pairs up to which a filter costs more than it saves.
_UNFILTERED_PAIRS = 2**11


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


def sorted_nearest(distances: ndarray, rows: ndarray, k: int) -> tuple[Any, ndarray]:
    """Rule: the core's ``k_nearest``, which in NumPy is a sort."""
    rows = np.broadcast_to(rows, distances.shape)
    if k == 1:
        least = distances.min(axis=0, keepdims=True)
        first = np.where(distances == least, rows, greatest(rows)).min(axis=0, keepdims=True)
        return (least, first), least[0]
    order = distances.argsort(axis=0)[: k + 1]
    least = np.take_along_axis(distances, order, axis=0)
    tied = np.flatnonzero((least[1:] == least[:-1]).any(axis=0))  # A sort by two keys is slow.
    order[:, tied] = np.lexsort((rows[:, tied], distances[:, tied]), axis=0)[: k + 1]
    return (least[:k], np.take_along_axis(rows, order[:k], axis=0)), least[:k][-1]


def _decide(
    job: Job, distances: ndarray, seen: ndarray, rows: ndarray | None, asked: dict[str, ndarray]
) -> tuple[Any, ndarray]:
    """Apply the rule to ``(candidates, queries)`` arrays, and put the queries first in its results.

    With no ``rows``, the candidates are all of them.
    """
    distances = np.where(seen, np.minimum(distances, np.finfo(distances.dtype).max), np.inf)
    check_defined(distances)

    def gather(array: ndarray) -> ndarray:  # The result is laid out as `rows` is.
        if rows is None:
            return array[:, None]
        return (
            array.take(rows, 0) if rows.flags.c_contiguous else array.take(rows.T, 0).swapaxes(0, 1)
        )

    data = jax.tree.map(gather, job.rows.data)
    found = job.rule(distances, **data, **asked, **job.settings, **job.static)
    return jax.tree.map(np.transpose, found)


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
    each = 8 * (job.result_size if by_class else k) + _SPARE_PAIRS + len(points) // _REFINING_COST
    worthwhile = max(2**18, len(which) * each)
    try:
        found = source(pick(queries, which), radii, min(worthwhile, MOST_PAIRS))
    except CrowdedError:
        if worthwhile <= MOST_PAIRS or len(which) == 1:
            return which
        halves = np.array_split(np.arange(len(which)), 2)
        return np.concatenate([retry(half, radii) for half in halves])
    if len(found.rows) == 0:
        return which

    limits = np.empty_like(found.radii)
    for part, (distances, seen, rows) in _padded(found, k):
        result, limit = _decide(
            job, distances, seen, rows, jax.tree.map(operator.itemgetter(which[part]), queries.data)
        )
        results.put(which[part], result)
        limits[part] = widened(limit.reshape(len(part), -1)[:, : limits.shape[1]], points.dtype)
    limits[np.isneginf(found.radii)] = -np.inf  # A class with no rows needs no proof.
    unproved = ~(limits <= np.minimum(found.radii, np.finfo(points.dtype).max)).all(axis=1)
    again = unproved & (limits < np.inf).all(axis=1) & (radii is None)
    left = which[unproved & ~again]
    return np.append(left, retry(again, limits)) if again.any() else left


def run_on_host(
    job: Job, index: Index, compiled: Function | None, queries: Rows, progress: Progress
) -> Any:
    """Answer each distinct query once. A ``compiled`` program may serve where no filter does."""
    if not (copies := equal_rows(queries.points, queries.groups)):
        return _run(job, index, compiled, queries, progress)
    distinct, places = copies
    found = _run(job, index, compiled, pick(queries, distinct), progress)
    progress(len(places) - len(distinct))
    return jax.tree.map(lambda values: values[places], found)


def _run(
    job: Job, index: Index, compiled: Function | None, queries: Rows, progress: Progress
) -> Any:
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
        asked = pick(queries, which)
        seen = visible(job.rows.groups[None], asked.groups[:, None])
        results.put(
            which, _decide(job, index.distances(asked.points).T, seen.T, None, asked.data)[0]
        )
        return len(which)

    if job.pruning and m * n > _UNFILTERED_PAIRS and may_filter(index, queries, job.pruning):
        source, order, most = Chooser(index, job.rows.groups, queries, job.pruning).best()
        threads = threads_to(m, job.pruning.k)
        most = min(max(256, most), max(1, MOST_PAIRS // job.result_size))
        size = job_size(m, most, threads)
        blocks = np.split(left if order is None else order, range(size, m, size))
        unsettled = []
        answer = functools.partial(_filtered, job, source, queries, radii=None, results=results)
        for block, rest in zip(blocks, in_threads(answer, blocks, threads), strict=True):
            unsettled.append(rest)
            progress(len(block) - len(rest))
        left = np.concatenate(unsettled)
    if not len(left):
        return results.tree
    logger.debug("all rows")
    count = min(len(left), -(-len(left) * held // _FEW_PAIRS))
    if compiled and len(left) * held > max(_FEW_PAIRS, n):
        results.put(left, compiled(pick(queries, left), progress))
        return results.tree
    for done in in_threads(
        against_all, np.array_split(left, count), threads_to(m, 0) if count > 1 else 1
    ):
        progress(done)
    return results.tree
