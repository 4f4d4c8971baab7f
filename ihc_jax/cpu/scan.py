"""The filter that reads a value for every query and cell, which is one row or a few.

A value is a distance, or a lower bound on the scores in a cell. The k-th least sets a query's
radius. The cells within that are listed and, if their values were only bounds, their rows measured.
"""

import operator
from typing import Any

import jax
import numpy as np
from numpy import ndarray

from ..core.arrays import Function
from ..core.search import EMPTY, Rows
from ..metrics import Metric
from .bounds import LowerBound
from .filters import (
    CrowdedError,
    Shortlist,
    concatenated,
    guess_radii,
    kth_least,
    large_pull,
    refine,
)
from .given import Matrix
from .job import PruningBound, widened
from .slabs import MOST_DEPTH, Slabs

#: About so many values are read at one time.
_HELD = 2**19


class ScanFilter:
    """One search's scan of slabs, or of a matrix, a ``block`` of queries at a time."""

    def __init__(
        self, source: Slabs | Matrix, metric: Metric, rows: Rows, pruning: PruningBound, block: int
    ) -> None:
        self.source = source
        self.metric = metric
        self.rows = rows
        self.k, pull, _ = pruning
        self.lower = lower = source.lower
        self.step = block * (1 + _HELD // (block * len(source.cells)))
        self.large_pull = large_pull(pull)
        info = np.finfo(lower.dtype if lower else rows.points.dtype)
        self.pull = pull = None if pull is None else widened(pull, info.dtype)
        if lower and pull is not None:  # In the kernel a pull would spoil an exact distance.
            self.read = source.reader(rows.groups, np.maximum(pull / lower.unit, info.min), block)
        else:
            self.read = source.reader(rows.groups, None, block)

    def __call__(self, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist:
        cells, counts = self.source.cells, self.source.counts
        if self.lower:
            found = self._refined(self.lower, queries, radii, budget)
        else:
            pulls = None if self.pull is None else self.pull.take(cells[:, 0])
            found = self._listed(
                queries, radii, budget, pulls, lambda _, low: guess_radii(low, self.large_pull)
            )
            found = found._replace(rows=cells.take(found.rows))
        if counts is not None:
            found.radii[:, counts == 0] = -np.inf
        return found

    def _listed(
        self, queries: Rows, radii: ndarray | None, budget: float, pulls: Any, guess: Function
    ) -> Shortlist:
        """List the cells within the radii, or else within a ``guess`` from the best scores."""
        counts = self.source.counts
        parts = []
        for start in range(0, len(queries.groups), self.step):
            some, reach = jax.tree.map(
                operator.itemgetter(slice(start, start + self.step)), (queries, radii)
            )
            values = self.read(some)
            scores = values if pulls is None else values - pulls
            if reach is None:
                best = (
                    kth_least(scores, self.k)[:, None]
                    if counts is None
                    else np.minimum.reduceat(scores, counts.cumsum() - counts, axis=1)
                )
                reach = np.fmin(
                    guess(some.points, best), np.finfo(best.dtype).max, dtype=best.dtype
                )
            hits = np.flatnonzero(scores <= (reach if counts is None else reach.repeat(counts, 1)))
            if (budget := budget - len(hits)) < 0:
                raise CrowdedError
            asked, cells = np.divmod(hits, values.shape[1])
            parts.append((asked + start, cells, values.take(hits), reach))
        return Shortlist(*concatenated(parts))

    def _refined(
        self, lower: LowerBound, queries: Rows, radii: ndarray | None, budget: float
    ) -> Shortlist:
        """List the cells by their bounds, and measure their rows."""
        points, groups, _ = self.rows
        counts = self.source.counts
        depth = self.source.cells.shape[1]
        # XLA takes a distance below this for 0, where a bound on scaled rows does not.
        flushed = float(np.finfo(points.dtype).tiny)
        # That much twice in the bound's units, and what the kernel's minima take off.
        margin = 2 * flushed / lower.unit + 2 * MOST_DEPTH * np.finfo(lower.dtype).tiny

        def guess(code: Any, low: ndarray) -> ndarray:
            short = np.transpose(lower.shortfall(code, np.maximum(low, 0).T))
            return guess_radii(low, self.large_pull / lower.unit) + margin + short

        if radii is not None:
            radii = widened(radii / lower.unit + margin, lower.dtype).astype(lower.dtype)
        encoded = Rows(lower.encode(queries.points), queries.groups)
        asked, cells, _, reach = self._listed(encoded, radii, budget / depth, None, guess)
        reach = reach.astype(points.dtype) * lower.unit - flushed
        slots = asked
        if counts is not None:
            slots = asked * len(counts) + np.arange(len(counts)).repeat(counts)[cells]
        rows = self.source.cells.take(cells, axis=0)
        seen = np.flatnonzero((rows != EMPTY) & (groups.take(rows) != queries.groups[asked, None]))
        asked, slots, rows = asked[seen // depth], slots[seen // depth], rows.take(seen)
        distances = refine(self.metric, queries.points, points, asked, rows)
        within = (distances if self.pull is None else distances - self.pull[rows]) <= reach.take(
            slots
        )
        # Where a radius was guessed too small, the other rows give the limit for a second try.
        kept = np.flatnonzero(within | (np.bincount(slots, within) < self.k)[slots])
        return Shortlist(asked[kept], rows[kept], distances[kept], reach)
