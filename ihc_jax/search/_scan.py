"""The filter that bounds every pair: a block of queries against one slab of rows at a time.

The kernel also gives the least score in each cell of 16 rows. The k-th least of those sets a
query's radius, and only the cells within it are read. No shape depends on the number of rows, on k
or on the rule, so one compilation serves fitting and every kind of query.
"""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ihc_jax.common import AnyArray, aligned, pad, parts_of, round_up, split
from ihc_jax.metrics import ClassConditional, LowerBound, Metric, to_columns
from ihc_jax.search._candidates import (
    EMPTY,
    NO_GROUP,
    CrowdedError,
    PruningBound,
    Rows,
    Shortlist,
    guess_radii,
    hide,
    joined,
    kth_least,
    large_pull,
    visible,
    widened,
)
from ihc_jax.search._compiling import stage
from ihc_jax.search._dispatch import in_threads, threads_for

CELL = 16
#: The slab sizes that are compiled for, each under the most rows that take it. A power of two
#: would put all features in one set of the cache, which is three times as slow.
_SLABS = {256: 384, 512: 640, 1024: 1152, 1536: 1664, math.inf: 2176}
#: The scores that are held at one time.
_WINDOW = 2**21


def _exactly(metric: Metric, columns: Array, queries: Array) -> Array:
    return hide(to_columns(metric, queries, columns), True)


def _itself(metric: Metric, dtype: Any) -> LowerBound:
    return LowerBound(np.asarray, Partial(_exactly, metric), 1, None, dtype)


@stage
def _kernel(bound: Partial, finish: Partial, slab: Rows, block: Rows) -> tuple[Array, Array]:
    """Return the ``(queries, rows)`` values, and each cell's least score. Rows carry their pull."""
    values = bound(slab.points, block.points)
    seen = visible(slab.groups[None], block.groups[:, None])
    scores = jnp.split(jnp.where(seen, finish(values) - slab.data[None], jnp.inf), CELL, axis=1)
    return values, functools.reduce(lambda a, b: jnp.where(a < b, a, b), scores)


def _slab_size(metric: Metric, n: int) -> int:
    n = (
        0 if parts_of(metric, ClassConditional) else n
    )  # It measures far more than a row's features.
    return next(size for most, size in _SLABS.items() if n <= most)


def _block_size(m: int, width: int) -> int:
    """Choose the queries for one call. A kernel may hold ``width`` values for each pair."""
    size = 1 if m <= 2 else 16 if m <= 32 else 128 if m <= 640 else 256
    return min(size, 256 if width <= 32 else 128 if width <= 64 else 64 if width <= 128 else 16)


def _transposed(code: Any) -> Any:
    def copy(array: AnyArray) -> AnyArray:
        result = aligned(array.shape[::-1], array.dtype)
        result[...] = array.T
        return result

    return jax.tree.map(copy, code)


def distance_matrix(metric: Metric, queries: AnyArray, rows: AnyArray) -> AnyArray:
    """Return all the ``(queries, rows)`` distances, with minus infinity where there is NaN."""
    (m, width), n = queries.shape, len(rows)
    size, block = _slab_size(metric, n), _block_size(m, width)
    exact, matrix = _itself(metric, rows.dtype), aligned((m, n), rows.dtype)
    blocks = [Rows(part, np.full(block, NO_GROUP, np.int32)) for part in split(queries, block)]
    plain = np.zeros(size, np.int32), np.zeros(size, rows.dtype)

    def one_slab(start: int) -> None:
        slab = Rows(_transposed(pad(rows[start : start + size], size)), *plain)
        for first, asked in zip(range(0, m, block), blocks, strict=True):
            values = np.asarray(_kernel(exact.bound, exact.finish, slab, asked)[0])
            matrix[first : first + block, start : start + size] = values[: m - first, : n - start]

    in_threads(one_slab, range(0, n, size), threads_for(m * n * width))
    return matrix


def _deal(classes: list[AnyArray]) -> tuple[AnyArray, AnyArray]:
    """Deal each class's rows into cells of its own. Return the cells' rows and their classes.

    Dealing parts rows that were stored together, so that a query's neighbours share few cells.
    """
    cells = [pad(rows, round_up(len(rows), CELL), EMPTY).reshape(CELL, -1).T for rows in classes]
    return np.concatenate(cells), np.repeat(np.arange(len(cells)), [len(c) for c in cells])


class Scan:
    """Rows laid out in slabs, under a lower bound or, if that is ``None``, the metric itself."""

    def __init__(
        self, metric: Metric, points: AnyArray, classes: list[AnyArray], lower: LowerBound | None
    ) -> None:
        cells, owners = _deal(classes)
        self.exact, self.n_classes, self.width = lower is None, len(classes), points.shape[1]
        self.lower = lower or _itself(metric, points.dtype)
        self.size = _slab_size(metric, sum(map(len, classes)))
        #: XLA takes a distance below this for 0, where a bound on scaled rows does not.
        self.flushed = 0 if self.exact else float(np.finfo(points.dtype).tiny)
        #: The row in each place of each slab, or ``EMPTY``, and the class of each cell.
        self.rows = split(cells, self.size // CELL, EMPTY).swapaxes(1, 2).reshape(-1, self.size)
        self.owners = split(owners, self.size // CELL)
        self.slabs: list[Any] = []

        def encode(rows: AnyArray) -> Any:
            return _transposed(self.lower.encode(points.take(rows, axis=0)))

        in_threads(encode, list(self.rows), threads_for(4 * points.size), self.slabs.append)


class ScanFilter:
    """A scan, with the groups and the pulls of one search of ``m`` queries."""

    def __init__(self, scan: Scan, groups: AnyArray, pruning: PruningBound, m: int) -> None:
        self.scan, self.pruning, lower = scan, pruning, scan.lower
        self.block = _block_size(m, scan.width if scan.exact else 1)
        self.groups = np.where(scan.rows == EMPTY, EMPTY, groups.take(scan.rows))
        pull: AnyArray = 0
        if pruning.pull is not None:
            pull = widened(pruning.pull.take(scan.rows), lower.dtype) / lower.unit
            pull = np.maximum(pull, -np.finfo(lower.dtype).max)
        self.pull = np.where(scan.rows == EMPTY, -np.inf, pull).astype(lower.dtype)
        self.large_pull = large_pull(pruning.pull) / lower.unit
        # A slab that holds one group alone is skipped by a block of that group's queries.
        most = self.groups.max(axis=1, keepdims=True)
        pure = ((self.groups == most) | (scan.rows == EMPTY)).all(axis=1)
        self.sole = np.where(pure, most[:, 0], EMPTY)

    def __call__(self, queries: Rows, radii: AnyArray | None, budget: int) -> Shortlist:
        """List the pairs within ``radii``, or else within a radius that holds the k best."""
        scan, lower, m, parts = self.scan, self.scan.lower, len(queries.points), []
        if radii is not None:
            radii = widened((radii + 2 * scan.flushed) / lower.unit, lower.dtype).astype(
                lower.dtype
            )
        # Against few rows, one window holds several blocks of queries.
        step = self.block * max(1, _WINDOW // (self.block * scan.rows.size))
        for start in range(0, m, step):
            part = slice(start, start + step)
            batch = Rows(lower.encode(queries.points[part]), queries.groups[part])
            asked, *rest = self._batch(batch, None if radii is None else radii[part], budget)
            parts.append((asked + start, *rest))
            budget -= len(asked)
        asked, places, values, scores, radii = joined(parts)

        # The radii have shrunk since the earlier windows were read.
        owners = (
            scan.owners[places // scan.size, places % (scan.size // CELL)]
            if self.pruning.by_class
            else 0
        )
        seen = self.groups.take(places) != queries.groups[asked]
        kept = np.flatnonzero(seen & (scores <= radii[asked, owners]))
        radii = radii.astype(queries.points.dtype) * lower.unit - scan.flushed
        return Shortlist(
            asked[kept], scan.rows.take(places[kept]), values[kept] if scan.exact else None, radii
        )

    def _batch(self, batch: Rows, radii: AnyArray | None, budget: int) -> list[AnyArray]:
        """Return the queries, places, values and scores of a batch's pairs, and its radii."""
        scan, (k, _, by_class), m = self.scan, self.pruning, len(batch.groups)
        leaves, tree = jax.tree.flatten(split(batch, self.block))
        blocks = [tree.unflatten(parts) for parts in zip(*leaves, strict=True)]
        own = batch.groups[0] if (batch.groups == batch.groups[0]).all() else NO_GROUP
        wanted = np.flatnonzero(self.sole != own).tolist() or [0]
        # With a large k most cells would be read anyway, and each row is a cell.
        cells = scan.size if 32 * k > len(wanted) * scan.size else scan.size // CELL
        # The cells of all slabs are folded into a few times k bins. The k-th least of the bins is
        # not much above that of the rows, and far cheaper to find.
        folds = min(len(wanted), -(-5 * k // cells))
        best = np.full(
            (m, scan.n_classes) if by_class else (m, folds, cells), np.inf, self.pull.dtype
        )
        step, parts, given = max(_WINDOW // (self.block * scan.size), min(4 * folds, 16)), [], radii
        for start in range(0, len(wanted), step):
            window = wanted[start : start + step]
            values, minima = self._bound(window, blocks, cells)
            minima = minima[:, :m]
            if given is None and by_class:
                radii = self._radii(batch.points, self._best_of_classes(best, minima, window))
            elif given is None:
                for i, own_minima in enumerate(minima, start):
                    np.fmin(best[:, i % folds], own_minima, out=best[:, i % folds])
                radii = self._radii(batch.points, kth_least(best.reshape(m, -1), k)[:, None])
            parts.append(self._read(np.array(window), values, minima, radii))
            if (budget := budget - len(parts[-1][0])) < 0:
                raise CrowdedError
        return [*joined(parts), radii]

    def _bound(
        self, window: list[int], blocks: list[Rows], cells: int
    ) -> tuple[list[AnyArray], AnyArray]:
        """Return each tile's values, and the cells' least scores as (slabs, queries, cells)."""
        lower, tiles = self.scan.lower, list(itertools.product(window, blocks))
        results = [
            _kernel(
                lower.bound,
                lower.finish,
                Rows(self.scan.slabs[s], self.groups[s], self.pull[s]),
                block,
            )
            for s, block in tiles
        ]
        values, minima = [], np.empty((len(tiles), self.block, cells), lower.dtype)
        for (s, block), (own_values, own_minima), out in zip(tiles, results, minima, strict=True):
            values.append(np.asarray(own_values))
            if cells < self.scan.size:
                out[:] = own_minima
            else:
                np.subtract(lower.finish(values[-1]), self.pull[s], out=out)
                out[self.groups[s] == block.groups[:, None]] = np.inf
        return values, minima.reshape(len(window), -1, cells)

    def _best_of_classes(self, best: AnyArray, minima: AnyArray, window: list[int]) -> AnyArray:
        for own_minima, owners in zip(minima, self.scan.owners[window], strict=True):
            classes, firsts = np.unique(owners, return_index=True)
            least = np.minimum.reduceat(own_minima, firsts, axis=1)
            best[:, classes] = np.minimum(best[:, classes], least)
        return best

    def _radii(self, code: Any, low: AnyArray) -> AnyArray:
        """Guess radii that the reducer's limits will not exceed, from the best scores so far."""
        lower = self.scan.lower
        radii = guess_radii(low, self.large_pull) + 2 * self.scan.flushed / lower.unit
        if lower.shortfall:
            radii += lower.shortfall(code, np.maximum(low, 0).T).T
        return np.fmin(radii, np.finfo(lower.dtype).max, dtype=lower.dtype)

    def _read(
        self, window: AnyArray, values: list[AnyArray], minima: AnyArray, radii: AnyArray
    ) -> Any:
        """Return the queries, places, values and scores of the pairs that lie within the radii."""
        (_, m, cells), size, by_class = minima.shape, self.scan.size, self.pruning.by_class
        radii = radii[:, self.scan.owners[window]].swapaxes(0, 1) if by_class else radii[None]
        hits = np.flatnonzero(minima <= radii)
        line = hits // cells
        slab, cell = line // m, hits - line * cells
        asked, steps = line - slab * m, np.arange(0, size, cells)[:, None]
        tile = slab * (len(values) // len(window)) + asked // self.block
        ends = itertools.pairwise(tile.searchsorted(np.arange(len(values) + 1)).tolist())
        spots = steps + (asked % self.block * size + cell)
        found = np.hstack(
            [own.take(spots[:, a:b]) for own, (a, b) in zip(values, ends, strict=True)]
        )
        places, scores = steps + (window[slab] * size + cell), self.scan.lower.finish(found)
        scores = scores - self.pull.take(places)
        within = np.flatnonzero(
            scores <= (radii[slab, asked, cell] if by_class else radii[0, asked, 0])
        )
        return (
            asked[within % max(len(hits), 1)],
            places.take(within),
            found.take(within),
            scores.take(within),
        )
