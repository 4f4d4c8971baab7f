"""The filter that skips whole cells of rows. ``geometry.py`` makes the cells, and bounds them.

A query's nearest cell gives it a radius. It then visits only the cells that a bound cannot rule
out, and its radius shrinks as it goes. A poor grouping costs time, and never changes an answer.
"""

import itertools
from typing import Any

import numpy as np
from numpy import ndarray

from ..common import round_up
from ..core.arrays import Function
from ..core.search import EMPTY, Rows
from ..metrics import Metric
from .filters import CrowdedError, Shortlist, concatenated, kth_least, pick
from .geometry import Cells, blocks_of
from .job import NO_GROUP, PruningBound
from .scan import ScanFilter


class CellFilter(ScanFilter):
    """One search of some cells. A *span* is all of them or, by class, those of one class."""

    source: Any

    def __init__(self, cells: Cells, metric: Metric, rows: Rows, pruning: PruningBound) -> None:
        super().__init__(cells, metric, rows, pruning)
        self.spans = [
            *itertools.pairwise(cells.firsts if pruning.by_class else [0, len(cells.sizes)])
        ]
        groups = rows.groups[cells.rows]
        highest = cells.most(groups)
        #: The one group of each cell's rows, or else ``EMPTY``.
        self.group = np.where(highest == -cells.most(-groups), highest, EMPTY)
        self.largest = (
            None if self.scaled_pull is None else cells.most(self.scaled_pull[cells.rows])
        )

    def _plan(self, queries: Rows) -> tuple[ndarray, ndarray]:
        """Return the ``(cells, queries)`` bounds on the values, and each span's nearest cells."""
        sizes = self.source.sizes
        bounds = np.empty((len(sizes), len(queries.groups)), np.float32)
        nearest = np.zeros((len(self.spans), len(queries.groups)), np.uint16)
        for some in blocks_of(len(queries.groups), 4 * len(sizes)):
            block = pick(queries, some)
            apart, low = self.source.bounds(block.points)
            if self.largest is not None:
                low -= self.largest
            if (block.groups != NO_GROUP).any():
                unseen = self.group == block.groups[:, None]
                np.copyto(low, np.inf, where=unseen)
                np.copyto(apart, np.inf, where=unseen)
            bounds[:, some] = low.T
            apart[:, sizes < 2 * self.k] = np.inf
            for place, (first, last) in enumerate(self.spans):
                nearest[place, some] = first + apart[:, first:last].argmin(1) if first < last else 0
        return bounds, nearest

    def _best(self, queries: Rows, nearest: ndarray) -> ndarray:
        """Return each query's k-th best value in its nearest cell of each span."""
        best = np.full(nearest.shape, np.inf, self.lower.dtype)
        for own, found in zip(nearest, best, strict=True):
            order = own.argsort(stable=True)
            for visitors in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
                for some, values in self.read(queries, own[visitors[0]], visitors, None):
                    found[some] = kth_least(values, self.k)
        return best.T

    def share_visited(self, queries: Rows) -> float:
        """Estimate the share that these queries must visit, of the rows that they see."""
        queries = queries._replace(points=self.lower.encode(queries.points))
        bounds, nearest = self._plan(queries)
        best = self._best(queries, nearest).T.repeat(np.diff(self.spans)[:, 0], axis=0)
        best = np.sqrt(best.clip(0)) if self.in_squares else best
        sizes = self.source.sizes
        return float(sizes @ (bounds <= best).sum(1) / (sizes @ (bounds < np.inf).sum(1)))

    def _listed(self, queries: Rows, radii: Any, budget: float, guess: Function) -> Shortlist:
        bounds, nearest = self._plan(queries)
        reach = guess(queries.points, self._best(queries, nearest)) if radii is None else radii
        reach = np.fmin(reach.T, 2.0**120, dtype=self.lower.dtype, order="C")
        found = [
            self._within(queries, first, bounds[first:last], own, radii is None and guess, budget)
            for (first, last), own in zip(self.spans, reach, strict=True)
        ]
        return Shortlist._make([*concatenated(found), reach.T])

    def _within(
        self, queries: Rows, first: int, bounds: ndarray, reach: ndarray, guess: Any, budget: float
    ) -> Any:
        """List the pairs within ``reach``, which shrinks whenever many have been found."""
        m = len(reach)
        # A query's values are dealt into bins. Two that share one only leave its radius wider.
        bins = 1 if self.k == 1 else round_up(4 * self.k, 32)
        least = np.full(m * bins, np.inf, reach.dtype)
        found: Any = np.zeros(0, int), np.zeros(0, int), reach[:0]
        ranked = (-np.fmin(bounds[:, :: 1 + m // 64], 2.0**100).sum(axis=1)).argsort().tolist()
        while ranked:
            limits = np.sqrt(reach) if self.in_squares else reach
            # What is taken off the values covers the rounding that this brings.
            raised = (
                reach + abs(reach) * (self.rows.points.shape[1] + 4) * 2 * np.finfo(reach.dtype).eps
            )
            hits: list[Any] = []
            shapes: list[Any] = []
            count = 0
            while ranked and count < (self.k + 1) * m:
                visitors = (bounds[cell := ranked.pop()] <= limits).nonzero()[0]
                for some, values in self.read(queries, first + cell, visitors, raised):
                    places = (values <= 0).ravel().nonzero()[0]
                    hits.append((some, places, values.take(places)))
                    shapes.append((*values.shape, len(places), self.source.starts[first + cell]))
                    count += len(places)
            if not count:
                break
            visitors, places, values = concatenated(hits)
            lengths, widths, counts, starts = np.transpose(shapes)
            asked = (places / (widths := widths.repeat(counts))).astype(int)
            rows = places - asked * widths + starts.repeat(counts)
            asked = visitors.take(asked + (lengths.cumsum() - lengths).repeat(counts))
            values += reach.take(asked)
            if guess:
                np.minimum.at(least, asked * bins + rows % bins if bins > 1 else asked, values)
                best = kth_least(least.reshape(m, bins), self.k)[:, None]
                np.fmin(reach, guess(queries.points, best)[:, 0], out=reach)
            found = concatenated([found, (asked, rows, values)])
            kept = np.flatnonzero(found[2] <= reach.take(found[0]))
            found = [array.take(kept) for array in found]
            if len(kept) > budget:
                raise CrowdedError
        return found
