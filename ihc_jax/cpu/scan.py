"""The filter that reads a value for every query and cell, which is one row or a few.

A value is a distance, or a lower bound on the scores in a cell. The k-th least sets a query's
radius. The cells within that are listed and, if their values were only bounds, their rows measured.
"""

import operator
from typing import Any

import jax
import numpy as np
from numpy import ndarray

from ..common import round_up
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
)
from .job import PruningBound, widened
from .pairs import refine
from .slabs import MOST_DEPTH

#: About so many values are read at one time.
_HELD = 2**18


class ScanFilter:
    """One search's scan of slabs, or of a matrix, a ``block`` of queries at a time."""

    def __init__(
        self, source: Any, metric: Metric, rows: Rows, pruning: PruningBound, block: int = 1
    ) -> None:
        self.source = source
        self.metric = metric
        self.rows = rows
        self.k, pull, by_class = pruning
        self.counts = source.counts if by_class else None
        self.lower: Any = source.lower
        lower = source.lower
        self.step = max(block, rows.points.shape[1] * bool(lower and lower.squares))
        self.step = round_up(max(self.step, _HELD // len(source.cells)), block)
        self.large_pull = large_pull(pull)
        info = np.finfo(lower.dtype if lower else rows.points.dtype)
        self.pull = pull = None if pull is None or not pull.any() else widened(pull, info.dtype)
        # Only a bound takes the pull off. That would spoil an exact distance.
        self.scaled_pull = None
        if lower and pull is not None:
            self.scaled_pull = np.maximum(pull / lower.unit, info.min).astype(info.dtype)
        self.in_squares = lower and lower.in_squares and pull is None
        self.read = source.reader(rows.groups, self.scaled_pull, block)

    def __call__(self, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist:
        cells, counts = self.source.cells, self.counts
        if self.lower:
            found = self._refined(self.lower, queries, radii, budget)
        else:
            found = self._listed(
                queries, radii, budget, lambda _, low: guess_radii(low, self.large_pull)
            )
            found = found._replace(rows=cells.take(found.rows))
        if counts is not None:
            found.radii[:, counts == 0] = -np.inf
        return found

    def _listed(self, queries: Rows, radii: Any, budget: float, guess: Function) -> Shortlist:
        """List the cells within the radii, or else within a ``guess`` from the best scores."""
        counts = self.counts
        pulls = None if self.lower or self.pull is None else self.pull.take(self.source.cells[:, 0])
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
        counts = self.counts
        depth = self.source.cells.shape[1]
        # XLA takes a distance below this for 0, where a bound on scaled rows does not.
        flushed = float(np.finfo(points.dtype).tiny)
        # That much twice in the bound's units, and what the kernel's minima take off.
        margin = 2 * flushed / lower.unit + 2 * MOST_DEPTH * np.finfo(lower.dtype).tiny

        def guess(code: Any, low: ndarray) -> ndarray:
            low = np.sqrt(np.maximum(low, 0)) if self.in_squares else low
            short = np.transpose(lower.shortfall(code, np.maximum(low, 0).T))
            reach = guess_radii(low, self.large_pull / lower.unit) + margin + short
            return reach * reach if self.in_squares else reach

        if radii is not None:
            radii = widened(radii / lower.unit + margin, lower.dtype).astype(lower.dtype)
            radii = radii.clip(0, 2.0**63) ** 2 if self.in_squares else radii
        encoded = Rows(lower.encode(queries.points), queries.groups)
        asked, cells, _, reach = self._listed(encoded, radii, budget / depth, guess)
        reach = (np.sqrt(reach) if self.in_squares else reach).astype(
            points.dtype
        ) * lower.unit - flushed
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
