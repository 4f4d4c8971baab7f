"""Rows grouped round a few centres, and the bounds by which a query may skip such a cell."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from ..common import in_threads, scramble, threads_for
from ..core.arrays import Function
from ..core.search import Rows
from ..metrics import Metric
from .bounds import LowerBound, middle, taken_by
from .filters import concatenated, pick
from .job import slack
from .pairs import refine
from .products import left, product_reader, right, with_factors
from .slabs import Slabs, distance_matrix

#: The values of one block, which stay in the cache between NumPy's passes.
_BLOCK = 2**18
#: The sampled rows for each centre.
_SAMPLED = 8


def blocks_of(n: int, width: int) -> list[ndarray]:
    """Cut ``n`` numbers into blocks, if each has so many values."""
    return np.array_split(np.arange(n), -(-n // max(256, _BLOCK // width)))


def _grouped(points: ndarray, rows: ndarray, product: LowerBound, count: int) -> tuple[Any, ...]:
    """Return some centres by k-means, and the rows cell by cell with their factors, and sizes."""
    drawn = scramble(np.arange(_SAMPLED * count)) % np.uint64(len(rows))
    sample = product.encode(points[rows[drawn]])
    centres, factor = sample[0][: -(-count // 2)], right(sample)
    for size in -(-3 * count // 4), count, 0:
        squares = factor @ left(product.squares(centres)).T
        nearest = squares.argmin(axis=1)
        members = (nearest == np.unique(nearest)[:, None]).astype(np.float32)
        # As in k-means++, further centres are drawn from the rows that have none nearby.
        lots = squares[np.arange(len(nearest)), nearest] * np.linspace(0, 1, len(nearest))
        further = sample[0][(-lots).argsort()[: max(0, size - len(members))]]
        centres = np.vstack([members @ sample[0] / members.sum(axis=1, keepdims=True), further])
    columns = left(product.squares(centres)).T
    factors = np.empty((len(rows), len(columns)), np.float32)

    def assign(some: ndarray) -> ndarray:
        factors[some] = factor = right(product.encode(points.take(rows[some], axis=0)))
        return (factor @ columns).argmin(axis=1).astype(np.uint16)

    threads = threads_for(len(rows) * (len(columns) + 16) * (count + 64))
    cell = np.concatenate([*in_threads(assign, blocks_of(len(rows), sum(columns.shape)), threads)])
    order, sizes = cell.argsort(stable=True), np.bincount(cell, minlength=len(centres))
    return centres[sizes > 0], rows[order], factors.take(order, axis=0), sizes[sizes > 0]


class Cells:
    """Rows in about ``count`` cells, each of one of the ``classes``, under a ``product`` bound.

    A cell's bound is a length along the line from the query's nearest centre a to its centre c.
    Along it, f(x) = |x - c|² - |x - a|² falls by 2 |c - a| for each unit. So no row x of the cell
    is nearer to a query q than (f(q) - max f(x)) / (2 |c - a|).
    """

    def __init__(
        self, points: ndarray, classes: list[ndarray], product: LowerBound, count: int
    ) -> None:
        self.product, self.lower = product, with_factors(product)
        self.count = count
        self.counts = np.array([*map(len, classes)])
        shares = -(-self.counts * count // self.counts.sum())
        each = [
            _grouped(points, rows, product, n) for rows, n in zip(classes, shares, strict=True) if n
        ]
        centres, self.rows, self.factors, self.sizes = concatenated(each)
        self.cells = self.rows[:, None]
        self.starts = self.sizes.cumsum() - self.sizes
        self.parts = [*map(slice, self.starts.tolist(), self.sizes.cumsum().tolist())]
        #: Where each class's cells begin.
        self.firsts = self.starts.searchsorted(np.append(0, self.counts.cumsum()))
        code = product.squares(centres)
        self.centres, self.taken = right(code), taken_by(code)
        apart = left(code) @ self.centres.T + 2 * (self.taken + self.taken[:, None])
        self.slopes = 0.5 / np.sqrt(apart)
        doubled = self.factors[:, :-2]
        errors = self.most(np.einsum("ij,ij->i", doubled, doubled) / 4 - self.factors[:, -1])
        errors = 2 * (errors + self.taken)

        def greatest(cell: int) -> ndarray:
            return (self.factors[self.parts[cell]] @ (sides[cell] - sides).T).max(axis=0)

        # Each row has the nearest centre of its class, so with one class no f(x) is above 0.
        margins: Any = 0
        if len(classes) > 1:
            sides = left(code)
            threads = threads_for(self.factors.size * count)
            margins = np.stack([*in_threads(greatest, range(len(sides)), threads)], axis=1)
        # The root covers how far rounding may have moved the codes themselves.
        self.offsets = (margins + errors) * self.slopes + np.sqrt(errors) / 64

    def most(self, values: ndarray) -> ndarray:
        """Return each cell's greatest value."""
        return np.maximum.reduceat(values, self.starts)

    def order(self, queries: ndarray) -> ndarray:
        """Order queries by their nearest cells, so that those of a block visit the same few."""

        def nearest(some: ndarray) -> ndarray:
            return (left(self.product.encode(queries[some])) @ self.centres.T).argmin(axis=1)

        blocks = blocks_of(len(queries), sum(self.centres.shape))
        found = np.concatenate([*in_threads(nearest, blocks, threads_for(len(blocks) << 23))])
        return found.astype(np.uint16).argsort(stable=True)

    def bounds(self, code: Any) -> tuple[ndarray, ndarray]:
        """Return how far each query is from each centre, and its bound on each cell's rows."""
        squares = code[2] @ self.centres.T
        own = squares.argmin(axis=1)
        low = squares[np.arange(len(own)), own] + 3 * (taken_by(code) + self.taken[own])
        low = squares - low[:, None]
        low *= self.slopes.take(own, axis=0)
        low -= self.offsets.take(own, axis=0)
        return squares, low * abs(low) if self.lower.squared else low

    def reader(self, groups: ndarray, pulls: ndarray | None, _: int) -> Function:
        """Return what yields a cell's values for some visitors, a block of those at a time."""
        read = product_reader(self.lower, self.factors, self.rows, groups, pulls)
        # No query visits a cell that is all of its own group, but for its first radius.
        mixed = self.most(groups[self.rows]) != -self.most(-groups[self.rows])

        def in_blocks(queries: Rows, cell: int, visitors: ndarray, less: Any) -> Iterator[Any]:
            size = max(16, _BLOCK // self.sizes[cell], self.factors.shape[1])
            for start in range(0, len(visitors), size):
                some = visitors[start : start + size]
                asked = Rows(
                    [0, 0, queries.points[2].take(some, 0)], mixed[cell] and queries.groups[some]
                )
                yield (
                    some,
                    read(
                        asked,
                        self.parts[cell],
                        mixed[cell],
                        None if less is None else less.take(some),
                    ),
                )

        return in_blocks


class Balls(Cells):
    """Cells under any true metric: no row is nearer than its cell's centre, less its radius."""

    def under(self, metric: Metric, points: ndarray, lower: LowerBound) -> None:
        """Take another metric, with its bound."""
        members = [self.rows[part] for part in self.parts]
        centres = np.array([middle(points[rows[:: 1 + len(rows) // 32]]) for rows in members])
        owners = np.arange(len(members)).repeat(self.sizes)
        margin = (1 + points.shape[1] / 16) * slack(np.float32)
        self.radii = self.most(refine(metric, centres, points, owners, self.rows)) * (1 + margin)
        self.radii, self.scale = self.radii / lower.unit, (1 - margin) / lower.unit
        self.measure = functools.partial(distance_matrix, metric, rows=centres)
        self.slabs = [Slabs(metric, points, [rows], lower, narrow=True) for rows in members]
        self.lower = lower._replace(
            encode=lambda rows: (lower.encode(rows), rows),
            shortfall=lambda code, low: lower.shortfall(code[0], low),
        )
        del self.factors

    def bounds(self, code: Any) -> tuple[ndarray, ndarray]:
        distances = self.measure(code[1])
        return distances, np.nan_to_num(distances * self.scale - self.radii, False, 0, 0)

    def reader(self, groups: ndarray, pulls: ndarray | None, _: int) -> Function:
        readers = [slabs.reader(groups, pulls, 128) for slabs in self.slabs]

        def in_blocks(queries: Rows, cell: int, visitors: ndarray, less: Any) -> Iterator[Any]:
            for some in blocks_of(len(visitors), self.sizes[cell]) if len(visitors) else ():
                asked = pick(Rows(queries.points[0], queries.groups), visitors[some])
                yield (
                    visitors[some],
                    readers[cell](asked) - (0 if less is None else less[visitors[some], None]),
                )

        return in_blocks
