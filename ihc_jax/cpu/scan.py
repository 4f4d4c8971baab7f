"""The filter that bounds every pair: blocks of queries against one slab of rows at a time.

A slab is a stack of tiles, and a cell is the rows at one place in all of them. The k-th least of
the cells' scores sets a query's radius, and the cells within it are refined. No shape depends on
the number of rows or on the rule, so one compilation serves fitting and every kind of query.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from numpy import ndarray
from numpy.typing import DTypeLike

from ihc_jax.common.arrays import AnyArray, aligned, pad, round_up, split
from ihc_jax.common.callables import jit
from ihc_jax.common.pytrees import parts_of
from ihc_jax.common.threads import in_threads, threads_for
from ihc_jax.core.search import EMPTY, Rows, visible
from ihc_jax.cpu.bounds import UNROLLED, LowerBound
from ihc_jax.cpu.job import NO_GROUP, PruningBound, masked, slack, widened
from ihc_jax.cpu.options import jit_kernel, tile_options
from ihc_jax.metrics.base import Metric, to_columns, to_lanes
from ihc_jax.metrics.functions import Plain
from ihc_jax.metrics.special import Precomputed
from ihc_jax.metrics.value_difference import ClassConditional


def kth_least(values: ndarray, k: int) -> ndarray:
    """Return the k-th least value in each row, or infinity if it has fewer."""
    if k > values.shape[1]:
        return np.full(len(values), np.inf, values.dtype)
    if k == 1:
        return values[np.arange(len(values)), values.argmin(axis=1)]
    # NumPy sorts a short row in its registers, which is faster than a partition.
    return (np.sort(values) if values.shape[1] <= 256 else np.partition(values, k - 1))[:, k - 1]


def large_pull(pull: ndarray | None) -> float:
    """Return a size that nine in ten pulls stay below, which a few huge spheres cannot move."""
    if pull is None:
        return 0.0
    sizes = np.sort(np.abs(pull[:: len(pull) // 64 + 1]))
    return float(sizes[len(sizes) * 9 // 10])


def guess_radii(scores: ndarray, pull: float) -> ndarray:
    """Return what a limit is unlikely to exceed once it is widened, given the k-th best score."""
    return widened(scores, scores.dtype, 10) + 32 * slack(scores.dtype) * pull


class Shortlist(NamedTuple):
    """What a filter gives for a block of queries: every pair whose score may be within a radius."""

    queries: AnyArray  # (pairs,)
    rows: AnyArray  # (pairs,)
    distances: AnyArray  # (pairs,), exact
    radii: AnyArray  # (queries, 1), or (queries, classes) with minus infinity for one with no rows


class Filter(Protocol):
    """Lists the pairs within ``radii``, or else within radii that hold each query's k best."""

    def __call__(self, queries: Rows, radii: ndarray | None, budget: int) -> Shortlist: ...


class CrowdedError(Exception):
    """Raised by a filter that would have to list more pairs than it was allowed."""


def concatenated(parts: Sequence[Sequence[ndarray]]) -> Sequence[ndarray]:
    """Concatenate the first arrays of all parts, then the second, and so on."""
    return parts[0] if len(parts) == 1 else [np.concatenate(a) for a in zip(*parts, strict=True)]


def running_min(old: Array, new: Array) -> Array:
    """Update a running minimum of lower bounds.

    Subtracting covers flushed subnormals, and spares LLVM's slow masked store.
    """
    return jnp.where(old < new, old, new) - jnp.finfo(old.dtype).tiny


#: The coordinates that one call of a kernel takes.
_BATCH = 2**17


# Split into a tree, the sum over a wide pair would take ten times as long.
@functools.partial(jit, compiler_options=tile_options(looping=False, own=True))
def _paired(metric: Metric, queries: Array, rows: Array) -> Array:
    def one(query: Array, row: Array) -> Array:
        if len(row) > UNROLLED:
            return metric._measure(query, row)
        return to_lanes(metric, query[:, None], row[None])[0, 0]  # It rounds as a tile does.

    return masked(jax.vmap(one)(queries, rows), True)


def refine(
    metric: Metric, queries: ndarray, rows: ndarray, asked: ndarray, listed: ndarray
) -> ndarray:
    """Return the distance of each pair of an ``asked`` query and a ``listed`` row."""
    n = len(asked)
    width = rows.shape[1]
    size = min(round_up(_BATCH // width + 1, 64), 2048)
    asked, listed = split((asked, listed), size)
    distances = np.empty(asked.shape, rows.dtype)
    sides = aligned((2, size, width), rows.dtype)
    for i in range(len(distances)):
        queries.take(asked[i], 0, sides[0], "clip")
        rows.take(listed[i], 0, sides[1], "clip")
        distances[i] = _paired(metric, *sides)
    return distances.ravel()[:n]


#: The most rows in a cell.
MOST_DEPTH = 16
#: The cells in a slab whose cells hold several rows.
_LANES = 544


#: The sizes of a slab with one row to a cell, each under the most rows that take it. A power of two
#: would put all features in one set of the cache, which is three times as slow.
_FLAT = {256: 272, 512: 544, 1024: 1088, 1536: 1632, math.inf: 2176}


def _exactly(metric: Metric, columns: Array, queries: Array) -> Array:
    return masked(to_columns(metric, queries, columns), True)


def exact_bound(metric: Metric, dtype: DTypeLike) -> LowerBound:
    """Return the metric as a bound whose values are the distances, and need no refining."""
    return LowerBound(np.asarray, Partial(_exactly, metric), 1, lambda _, low: 0, dtype, False)


@jit_kernel
def cell_minima(bound: Partial, slab: Rows, wanted: Array, block: Rows) -> Array:
    """Return the ``(queries, cells)`` least scores in a slab whose rows carry their pulls.

    ``wanted`` lists the tiles to visit, and then -1 to its end.
    """

    def scores(i: Any) -> Array:
        tile = jax.tree.map(
            lambda a: lax.dynamic_index_in_dim(a, i, 0, False, allow_negative_indices=False), slab
        )
        values = bound(tile.points, block.points) - tile.data[None]
        return jnp.where(visible(tile.groups[None], block.groups[:, None]), values, jnp.inf)

    def step(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        return carry[0] + 1, running_min(carry[1], scores(wanted[carry[0]]))

    if len(slab.groups) == 1:
        return scores(0)
    start = jnp.full((len(block.groups), slab.groups.shape[1]), jnp.inf, slab.data.dtype)
    return lax.while_loop(lambda carry: wanted[carry[0]] >= 0, step, (np.int32(0), start))[1]


def _flat_size(metric: Metric, n: int) -> int:
    n = 0 if parts_of(metric, ClassConditional) else n  # It measures far more than the features.
    return next(size for most, size in _FLAT.items() if n <= most)


def queries_per_call(m: int, width: int) -> int:
    """Choose the queries for one call. A kernel may hold ``width`` values for each pair."""
    size = 1 if m <= 2 else 16 if m <= 32 else 128 if m <= 640 else 256
    return min(size, 256 if width <= 32 else 128 if width <= 64 else 64 if width <= 128 else 16)


#: Listing a pair to refine costs as much as measuring this many more features.
_REFINING_OVERHEAD = 14


def cell_size(n: int, k: int, width: int) -> int:
    """Balance the cost of reading each cell's score against that of refining ``k`` cells."""
    best = math.sqrt(n / (k * (_REFINING_OVERHEAD + width)))
    # Few depths are used, so that they share compiled code.
    return 1 if best < 3 or n <= 2 * _LANES else 4 if best < 6 else 8 if best < 12 else MOST_DEPTH


def _as_tiles(code: Any, depth: int) -> Any:
    """Turn each array from ``(depth * cells, ...)`` to ``(tiles, ..., cells)``."""

    def turn(array: ndarray) -> ndarray:
        tiles = array.reshape(depth, -1, *array.shape[1:]).swapaxes(1, -1)
        room = aligned((1 if depth == 1 else MOST_DEPTH, *tiles.shape[1:]), array.dtype)
        room[:depth] = tiles
        return room

    return jax.tree.map(turn, code)


class Slabs:
    """Rows in class order, encoded, in cells of at most ``depth``.

    Most tiles hold one class. If ``by_class``, each cell does instead.
    """

    def __init__(
        self,
        metric: Metric,
        points: ndarray,
        classes: list[ndarray],
        encode: Any,
        depth: int,
        by_class: bool,
    ) -> None:
        self.shape = (depth, by_class)
        self.n_classes = len(classes)
        classes = classes if by_class else [np.concatenate(classes)]
        sizes = np.array([*map(len, classes)])
        self.absent = sizes == 0
        lanes = _flat_size(metric, sizes.sum()) if depth == 1 else _LANES
        # The cells are made as shallow as they can be without another slab.
        room = round_up(int((-(-sizes // depth)).sum()), lanes)
        while depth > 2 and (-(-sizes // (depth - 1))).sum() <= room:
            depth -= 1
        if by_class:
            cells = [split(rows, depth, EMPTY) for rows in classes]
            rows = split(np.concatenate(cells), lanes, EMPTY).swapaxes(1, 2)
            #: Each cell's class, as (slabs, lanes).
            self.owners = split(np.repeat(np.arange(len(cells)), [*map(len, cells)]), lanes)
        else:
            rows = pad(classes[0], room * depth, EMPTY).reshape(-1, depth, lanes)
        #: The rows' numbers or ``EMPTY``, as (slabs, depth, lanes) and as (cells, depth).
        self.rows = rows
        self.cells = rows.swapaxes(1, 2).reshape(-1, depth)

        def one(rows: ndarray) -> Any:
            return _as_tiles(encode(points.take(rows.ravel(), axis=0)), depth)

        self.codes = list(in_threads(one, list(self.rows), threads_for(128 * points.size)))


def distance_matrix(metric: Metric, queries: ndarray, rows: ndarray) -> ndarray:
    """Return all the ``(queries, rows)`` distances, with minus infinity where there is NaN."""
    if isinstance(metric, Precomputed):
        return np.array(queries)
    if isinstance(metric, Plain):
        return metric.matrix(queries, rows)
    m, width = queries.shape
    n = len(rows)
    size = _flat_size(metric, n)
    block = queries_per_call(m, width)
    exact = exact_bound(metric, rows.dtype)
    matrix = aligned((m, n), rows.dtype)
    blocks = [Rows(part, np.full(block, NO_GROUP, np.int32)) for part in split(queries, block)]
    plain = np.zeros((1, size), np.int32), np.zeros((1, size), rows.dtype)

    def one_slab(start: int) -> None:
        slab = Rows(_as_tiles(pad(rows[start : start + size], size), 1), *plain)
        for first, asked in zip(range(0, m, block), blocks, strict=True):
            values = np.asarray(cell_minima(exact.bound, slab, plain[0][0, :2], asked))
            matrix[first : first + block, start : start + size] = values[: m - first, : n - start]

    list(in_threads(one_slab, range(0, n, size), threads_for(m * n * (width + 32))))
    return matrix


#: The cells' scores that are held at one time.
_WINDOW = 2**21


class ScanFilter:
    """Slabs, with the groups and the pulls of one search of ``m`` queries.

    With no ``lower`` bound, the slabs hold the rows themselves, one to a cell.
    """

    def __init__(
        self,
        slabs: Slabs,
        metric: Metric,
        lower: LowerBound | None,
        rows: Rows,
        pruning: PruningBound,
        m: int,
    ) -> None:
        self.slabs = slabs
        self.metric = metric
        self.rows = rows
        self.pruning = pruning
        dtype = rows.points.dtype
        count, depth, lanes = slabs.rows.shape
        self.exact = lower is None
        self.lower = (lower := lower or exact_bound(metric, dtype))
        self.block = queries_per_call(m, 1 if lower.approximate else rows.points.shape[1])
        #: XLA takes a distance below this for 0, where a bound on scaled rows does not.
        self.flushed = 0 if self.exact else float(np.finfo(dtype).tiny)
        #: That much twice in the bound's units, and what the kernel's minima take off.
        self.slack = 2 * self.flushed / lower.unit + 2 * MOST_DEPTH * np.finfo(lower.dtype).tiny
        self.large_pull = large_pull(pruning.pull) / lower.unit
        self.pull = None if pruning.pull is None else widened(pruning.pull, lower.dtype)

        shape = count, 1 if depth == 1 else MOST_DEPTH, lanes
        groups = aligned(shape, np.dtype(np.int32))
        pulls = aligned(shape, np.dtype(lower.dtype))
        pulls[:] = 0
        groups[:, :depth] = np.where(slabs.rows == EMPTY, EMPTY, rows.groups.take(slabs.rows))
        if self.pull is not None and not self.exact:
            pulls[:, :depth] = np.maximum(self.pull / lower.unit, -np.finfo(lower.dtype).max).take(
                slabs.rows
            )
        self.tiles = [Rows(*parts) for parts in zip(slabs.codes, groups, pulls, strict=True)]
        # A tile that holds one group alone is skipped by a block of that group's queries.
        most = groups[:, :depth].max(axis=2, keepdims=True)
        pure = ((groups[:, :depth] == most) | (slabs.rows == EMPTY)).all(axis=2)
        self.sole = np.where(pure, most[..., 0], NO_GROUP - 1)
        self.plans = dict[int, AnyArray]()

    def __call__(self, queries: Rows, radii: AnyArray | None, budget: int) -> Shortlist:
        """List the pairs within ``radii``, or else within a radius that holds the k best."""
        slabs = self.slabs
        lower = self.lower
        depth = self.slabs.cells.shape[1]
        parts = []
        if radii is not None:
            radii = widened(radii / lower.unit + self.slack, lower.dtype).astype(lower.dtype)
        # Against few rows, one window holds several blocks of queries.
        step = self.block * max(1, _WINDOW // (self.block * len(slabs.cells)))
        budget = budget // depth
        for start in range(0, len(queries.points), step):
            part = slice(start, start + step)
            batch = Rows(lower.encode(queries.points[part]), queries.groups[part])
            asked, *rest = self._batch(batch, None if radii is None else radii[part], budget)
            parts.append((asked + start, *rest))
            budget -= len(asked)
        asked, cells, values, radii = concatenated(parts)
        radii = radii.astype(queries.points.dtype) * lower.unit - self.flushed
        if self.pruning.by_class:
            radii[:, slabs.absent] = -np.inf
        rows = slabs.cells.take(cells, axis=0)
        if self.exact:
            return Shortlist(asked, rows[:, 0], values, radii)

        seen = np.flatnonzero(
            (rows != EMPTY) & (self.rows.groups.take(rows) != queries.groups[asked, None])
        )
        asked = asked[seen // depth]
        rows = rows.take(seen)
        distances = refine(self.metric, queries.points, self.rows.points, asked, rows)
        scores = distances if self.pull is None else distances - self.pull[rows]
        slots = asked * radii.shape[1]
        slots += slabs.owners.take(cells[seen // depth]) if self.pruning.by_class else 0
        within = scores <= radii.take(slots)
        # Where a radius was guessed too small, the other rows give the limit for a second try.
        kept = np.flatnonzero(within | (np.bincount(slots, within) < self.pruning.k)[slots])
        return Shortlist(asked[kept], rows[kept], distances[kept], radii)

    def _batch(self, batch: Rows, radii: ndarray | None, budget: int) -> list[ndarray]:
        """Return the queries, cells and values that lie within a batch's radii, and those radii."""
        count, _, lanes = self.slabs.rows.shape
        m = len(batch.groups)
        by_class = self.pruning.by_class
        leaves, tree = jax.tree.flatten(split(batch, self.block))
        blocks = [jax.tree.unflatten(tree, parts) for parts in zip(*leaves, strict=True)]
        best = None if radii is not None else _Best(self.slabs, self.pruning, m, self.lower.dtype)
        step = max(_WINDOW // (self.block * lanes), min(16 * self.pruning.k // lanes, 16))
        parts = []
        for start in range(0, count, step):
            window = list(self._bound(range(start, min(count, start + step)), blocks, m))
            if best:
                for s, part, _, scores in window:
                    best.update(s, part, scores)
                radii = self._radii(batch.points, best.scores())
            assert radii is not None
            for s, part, values, scores in window:
                hits = np.flatnonzero(
                    scores <= (radii[part, self.slabs.owners[s]] if by_class else radii[part])
                )
                parts.append(
                    (hits + (s * m + part.start) * lanes, values.take(hits), scores.take(hits))
                )
                if (budget := budget - len(hits)) < 0:
                    raise CrowdedError
        places, values, scores = concatenated(parts)
        slab, asked = np.divmod(places // lanes, m)
        lane = places % lanes
        # The radii have shrunk since the earlier windows were read.
        assert radii is not None
        kept = np.flatnonzero(
            scores <= radii[asked, self.slabs.owners[slab, lane] if by_class else 0]
        )
        return [asked[kept], (slab * lanes + lane)[kept], values[kept], radii]

    def _plan(self, groups: ndarray) -> ndarray:
        """Return, for each slab, the tiles that a block of queries must visit, and then -1."""
        own = int(groups[0]) if (groups == groups[0]).all() and self.slabs.n_classes > 1 else EMPTY
        if own not in self.plans:
            count, depth = self.sole.shape
            wanted = (self.sole != own) & (self.sole != EMPTY)
            plan = np.full((count, 2 if depth == 1 else MOST_DEPTH + 1), -1, np.int32)
            plan[:, :depth] = -np.sort(np.where(wanted, -np.arange(depth), 1))
            plan[0, 0] = max(plan[0, 0], 0 if not wanted.any() else -1)  # A block gets some result.
            self.plans[own] = plan
        return self.plans[own]

    def _bound(
        self, window: range, blocks: list[Rows], m: int
    ) -> Iterator[tuple[int, slice, ndarray, ndarray]]:
        """Yield a slab's number, a block's place, their ``(queries, cells)`` values and scores."""
        started = [
            (s, start, cell_minima(self.lower.bound, self.tiles[s], plan[s], block))
            for start, block in zip(range(0, m, self.block), blocks, strict=True)
            for plan in [self._plan(block.groups)]
            for s in window
            if plan[s, 0] >= 0
        ]
        for s, start, result in started:
            values = scores = np.asarray(result)[: m - start]
            if self.exact and self.pull is not None:  # In the kernel it would spoil the distances.
                scores = values - self.pull.take(self.slabs.rows[s])
            yield s, slice(start, start + self.block), values, scores

    def _radii(self, code: Any, low: ndarray) -> ndarray:
        """Guess radii that the rule's limits will not exceed, from the best scores so far."""
        lower = self.lower
        radii = guess_radii(low, self.large_pull) + self.slack
        radii += np.transpose(lower.shortfall(code, np.maximum(low, 0).T))
        return np.fmin(radii, np.finfo(lower.dtype).max, dtype=lower.dtype)


class _Best:
    """Each query's k-th least score so far, or a little more, or its least in each class.

    The cells of all slabs are folded into a few times k bins. The k-th least of the bins is not
    much above that of the rows, and far cheaper to find.
    """

    def __init__(self, slabs: Slabs, pruning: PruningBound, m: int, dtype: DTypeLike) -> None:
        count, _, lanes = slabs.rows.shape
        k = pruning.k
        self.slabs = slabs
        self.pruning = pruning
        bins = 1 if k == 1 else next((n for n in (68, 136, 272) if 8 * k <= n), lanes)
        shape = (1, slabs.n_classes) if pruning.by_class else (min(count, -(-4 * k // lanes)), bins)
        self.bins = np.full((m, *shape), np.inf, dtype)

    def update(self, s: int, part: slice, scores: ndarray) -> None:
        bins = self.bins[part, s % self.bins.shape[1]]
        if self.pruning.by_class:
            classes, firsts = np.unique(self.slabs.owners[s], return_index=True)
            bins[:, classes] = np.minimum(
                bins[:, classes], np.minimum.reduceat(scores, firsts, axis=1)
            )
        elif self.pruning.k == 1:
            np.minimum(bins, kth_least(scores, 1)[:, None], out=bins)
        else:
            np.minimum(bins, scores.reshape(len(bins), -1, bins.shape[1]).min(axis=1), out=bins)

    def scores(self) -> ndarray:
        bins = self.bins.reshape(len(self.bins), -1)
        return bins if self.pruning.k == 1 else kth_least(bins, self.pruning.k)[:, None]
