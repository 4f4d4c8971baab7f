"""Filter, refine and decide: the one way in which queries meet stored rows.

On the host the three stages are apart. A filter lists the pairs that may lie within a radius, their
exact distances are found, and NumPy runs the reducer. The result is proved if its limit is within
that radius. If not, the filter is asked again with the limit as its radius. Elsewhere ``sweep``
does the same as one compiled program, on one device or on each device's share of the rows.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ihc_jax.common import (
    AnyArray,
    abstract,
    check_defined,
    check_memory,
    pad,
    platform,
    round_up,
    stays_on_device,
    traced,
)
from ihc_jax.metrics import Precomputed, check_precomputed, chosen
from ihc_jax.search._blocks import Tiling, bucket
from ihc_jax.search._candidates import (
    EMPTY,
    NO_GROUP,
    Candidates,
    PruningBound,
    Rows,
    visible,
    widened,
)
from ihc_jax.search._dispatch import CHUNKS, Layout, Progress, dispatch, on_host
from ihc_jax.search._filter import CrowdedError, Shortlist
from ihc_jax.search._index import Filter, Index
from ihc_jax.search._shares import Shares, choose_shares, over_rows, row_numbers, shares_of
from ihc_jax.search._slabs import distance_matrix
from ihc_jax.search._sweep import sweep
from ihc_jax.search._threads import in_threads, job_size, keep_freed_memory, threads_for
from ihc_jax.search._ties import tie_band
from ihc_jax.search._walk import WALK

#: ``reduce(candidates, settings, **static)``: a result, which is a pytree, and its limit. On the
#: host each array has the queries along its last axis. It is a module-level function, since it
#: keys compiled code, and takes its arrays' own namespace, so that it serves NumPy and JAX alike.
Reducer = Callable[..., tuple[Any, AnyArray]]

#: The most pairs, or numbers in results, that one thread holds.
_MOST_PAIRS = 2**20
#: The pairs up to which NumPy reduces all rows sooner than a compilation would end.
_FEW_PAIRS = 2**20


def _padded_size(points: AnyArray) -> int:
    return len(points) if traced(points) else bucket(len(points))


def stored(points: AnyArray, groups: AnyArray, data: Any = None, size: int | None = None) -> Rows:
    """Return rows to sweep, padded to a bucket unless they are traced and compiled for anyway."""
    size = size or _padded_size(points)
    return Rows(pad(points, size), pad(groups, size, EMPTY), pad(data, size))


def _swept(
    shared: Any,
    queries: Rows,
    tiling: Tiling,
    *,
    reduce: Reducer,
    depth: int | None,
    **static: Hashable,
) -> Any:
    """Kernel: each query's result, its limit and its least distance."""
    (metric, settings), (rows, pull) = shared

    def one(candidates: Candidates, _: None) -> Any:
        return *reduce(candidates, settings, **static), over_rows("min", candidates.distances)

    return sweep(metric, rows, queries, one, tiling, PruningBound(depth, pull) if depth else None)


def depth_for(k: int) -> int | None:
    """Return the least k that is compiled for and serves this one, if there is any."""
    return next((depth for depth in (1, 5, 16, 48) if k <= depth), None)


def search(
    index: Index,
    queries: Rows,
    reduce: Reducer,
    pruning: PruningBound | None,
    *,
    groups: AnyArray | None = None,
    data: Any = None,
    settings: Any = None,
    result_size: int = 1,
    progress: Progress | None = None,
    **static: Hashable,
) -> Any:
    """Return ``reduce``'s result for each query, stacked. Outside a trace it is NumPy.

    Parameters
    ----------
    index
    queries
        At least one. If they have groups, they do not see the rows of their own.
    reduce, settings, static
        The reducer and its arguments. A change in ``settings`` compiles nothing.
    pruning
        ``None`` if every row matters.
    groups
        The rows' groups, by default the index's labels.
    data
        A pytree of arrays with a value for each row, of which the reducer gets the candidates'.
    result_size
        About how many numbers the reducer holds for a query, besides its candidates.
    """
    if groups is None:
        groups = 0 * row_numbers(index.points) if index.labels is None else index.labels
    if isinstance(index.metric, Precomputed):
        check_precomputed(queries.points, len(index.points))
    job = _Search(index, groups, data, reduce, settings, static, pruning, result_size)
    if not on_host(index.metric, index.points, queries, groups, data, settings, pruning):
        return job.compiled(queries, pruning, progress)
    if queries.groups is None:
        queries = queries._replace(groups=np.full(len(queries.points), NO_GROUP, np.int32))
    keep_freed_memory()
    with np.errstate(all="ignore"):
        return job.run(queries, progress)


class _Results:
    """Results that arrive for a few queries at a time, from any thread."""

    def __init__(self, m: int) -> None:
        self.m, self.lock = m, threading.Lock()
        self.tree: Any = None

    def put(self, which: AnyArray, part: Any) -> None:
        with self.lock:
            if self.tree is None:
                self.tree = jax.tree.map(lambda a: np.empty((self.m, *a.shape[1:]), a.dtype), part)
        for whole, piece in zip(jax.tree.leaves(self.tree), jax.tree.leaves(part), strict=True):
            whole[which] = piece


def _pick(queries: Rows, which: AnyArray) -> Rows:
    if len(which) > 64 and (np.diff(which) == 1).all():  # Nothing need be copied.
        return jax.tree.map(lambda a: a[which[0] : which[-1] + 1], queries)
    return Rows(queries.points.take(which, axis=0), queries.groups[which])


def _padded(found: Shortlist, k: int) -> Iterator[tuple[AnyArray, list[AnyArray]]]:
    """Yield some queries with their ``(candidates, queries)`` distances, visibility and rows.

    Queries with shortlists of like length go together, so that padding wastes little.
    """
    order = found.queries.astype(np.uint16).argsort(stable=True)
    distances, rows = found.distances[order], found.rows[order]
    counts = np.bincount(found.queries, minlength=len(found.radii))
    starts, left = counts.cumsum() - counts, np.arange(len(counts))
    while len(left):
        even = counts[left].max() * len(left) <= 1.5 * counts[left].sum() + 2**13
        short = counts[left] <= (np.inf if even else 1.25 * counts[left].mean())
        part, left = left[short], left[~short]
        steps = np.arange(max(k, counts[part].max()))[:, None]
        # NumPy is fastest with the longer axis contiguous.
        turn: Any = np.asarray if len(steps) < len(part) else np.transpose
        places = turn(steps) + turn(starts[None, part])
        seen = turn(steps) < turn(counts[None, part])
        listed = distances.take(places, mode="clip"), seen, rows.take(places, mode="clip")
        yield part, [turn(array) for array in listed]


class _Search(NamedTuple):
    """All of a search but its queries."""

    source: Index
    groups: AnyArray
    data: Any
    reduce: Reducer
    settings: Any
    static: dict[str, Any]
    pruning: PruningBound | None
    result_size: int

    def _result_layout(self, asked: AnyArray, shares: Shares) -> str:
        """Say whether queries go whole to each device, and if not, whether their results do."""
        if not shares_of(asked) or len(asked) < shares.count:
            return "whole"
        # Under jit an automatic mesh hides whether they are split, unless they are the rows.
        known = stays_on_device(asked) or shares.mesh.abstract_mesh.explicit_axes
        split = (known or asked is self.source.points) and len(asked) % shares.count == 0
        return "split" if split else "gathered" if len(asked) > CHUNKS[-1] else "whole"

    def compiled(
        self, queries: Rows, pruning: PruningBound | None, progress: Progress | None
    ) -> Any:
        points, metric = self.source.points, self.source.metric
        shares = None if isinstance(metric, Precomputed) else choose_shares(points)
        size = round_up(_padded_size(points), shares.count if shares else 1)
        data = self.data, pruning and pruning.pull
        if not (traced(points) or abstract(metric, queries, self.groups, data, self.settings)):
            points = self.source.resident(size, shares)
        rows = stored(points, self.groups, data, size)
        metric = metric if platform() == "cpu" else chosen(metric)
        shared = (metric, self.settings), (rows._replace(data=rows.data[0]), rows.data[1])
        held = 8 * self.result_size * min(8 * len(queries.points), CHUNKS[-1])
        check_memory(
            held, f"Counting {self.result_size:,} classes", "Number them from 0, with no gaps."
        )
        depth = depth_for(pruning.k) if pruning and not pruning.by_class else None
        result, _, least = dispatch(
            _swept,
            shared,
            queries,
            progress=progress,
            layout=shares and Layout(shares, self._result_layout(queries.points, shares)),
            reduce=self.reduce,
            depth=depth,
            **self.static,
        )
        check_defined(least)
        return result

    def run(self, queries: Rows, progress: Progress | None) -> Any:
        (m, width), n, pruning = queries.points.shape, len(self.source.rows), self.pruning
        results, left = _Results(m), [np.arange(m)]
        if isinstance(self.source.metric, Precomputed):
            for which in np.array_split(
                left[0], min(m, 1 + 2 * m * max(n, self.result_size) // _FEW_PAIRS)
            ):
                results.put(which, self._against_all(_pick(queries, which), progress))
            return results.tree
        if (
            pruning
            and pruning.k < n
            and m * n > 2**11
            and (self.source.classes or not pruning.by_class)
        ):
            source, order, pairs = self.source.filter(self.groups, queries, pruning)
            order, left = left[0] if order is None else order, []
            threads = threads_for(m * (n * (width + 32) + 2**13 * pruning.k))
            most = min(
                WALK, max(256, int(_MOST_PAIRS / pairs)), max(1, _MOST_PAIRS // self.result_size)
            )
            size = job_size(m, most, threads)

            def one(start: int) -> tuple[int, AnyArray]:
                which = order[start : start + size]
                return len(which), self._filtered(source, queries, which, None, results)

            def done(outcome: tuple[int, AnyArray]) -> None:
                left.append(outcome[1])
                if progress:
                    progress(outcome[0] - len(outcome[1]))

            in_threads(one, range(0, m, size), threads, done)
        if len(which := np.concatenate(left)):
            results.put(which, self._against_all(_pick(queries, which), progress))
        return results.tree

    def _decide(
        self, distances: AnyArray, seen: AnyArray, rows: AnyArray, own: AnyArray
    ) -> tuple[Any, AnyArray]:
        """Reduce ``(candidates, queries)`` arrays, and put the queries first in what it gives.

        With no ``rows``, the candidates are all of them.
        """
        check_defined(distances)

        def gather(array: AnyArray) -> AnyArray:  # The result is laid out as `rows` is.
            if rows is None:
                return np.broadcast_to(array[:, None], (*distances.shape, *array.shape[1:]))
            return (
                array.take(rows, 0)
                if rows.flags.c_contiguous
                else array.take(rows.T, 0).swapaxes(0, 1)
            )

        data = jax.tree.map(gather, self.data)
        band = tie_band(self.source.metric, self.source.points)
        candidates = Candidates(np.where(seen, distances, np.inf), seen, data, band, own)
        return jax.tree.map(np.transpose, self.reduce(candidates, self.settings, **self.static))

    def _against_all(self, queries: Rows, progress: Progress | None) -> Any:
        m, n = len(queries.points), len(self.groups)
        if m * max(n, self.result_size) > max(_FEW_PAIRS, n):
            return self.compiled(queries, None, progress)
        seen = visible(self.groups[None], queries.groups[:, None])
        distances = np.where(
            seen, distance_matrix(self.source.metric, queries.points, self.source.points), np.inf
        )
        result = self._decide(distances.T, seen.T, None, queries.groups)[0]
        if progress:
            progress(m)
        return result

    def _filtered(
        self,
        source: Filter,
        queries: Rows,
        which: AnyArray,
        radii: AnyArray | None,
        results: _Results,
    ) -> AnyArray:
        """Answer the queries at ``which``. Return those that only all the rows can settle."""
        assert self.pruning
        (k, _, by_class), points = self.pruning, self.source.points

        def retry(chosen: AnyArray, radii: AnyArray | None) -> AnyArray:
            radii = None if radii is None else radii[chosen]
            return self._filtered(source, queries, which[chosen], radii, results)

        # Beyond this many pairs, measuring them one by one is slower than measuring all rows.
        each = 8 * (self.result_size if by_class else k) + 256 + len(points) // 16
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
        for part, listed in _padded(found, k):
            result, limit = self._decide(
                listed[0], listed[1], listed[2], queries.groups[which[part]]
            )
            results.put(which[part], result)
            limits[part] = widened(limit.reshape(len(part), -1)[:, : limits.shape[1]], points.dtype)
        if by_class:  # A class with no rows needs no proof.
            limits[:, [len(members) == 0 for members in self.source.classes or []]] = -np.inf
        unproved = ~(limits <= np.minimum(found.radii, np.finfo(points.dtype).max)).all(axis=1)
        again = unproved & (limits < np.inf).all(axis=1) & (radii is None)
        left = which[unproved & ~again]
        return np.append(left, retry(again, limits)) if again.any() else left
