"""Stored rows, and the choice of a filter for them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ihc_jax.common import AnyArray
from ihc_jax.metrics import SAMPLE, UNROLLED, Metric, axis_scales, lower_bound
from ihc_jax.search._candidates import EMPTY, PruningBound, Rows, Shortlist
from ihc_jax.search._scan import CELL, Scan, ScanFilter
from ihc_jax.search._tree import FANOUT, Tree, kd_order
from ihc_jax.search._walk import WALK, TreeFilter

#: ``filter(queries, radii, budget)``: see ``ScanFilter`` and ``TreeFilter``.
Filter = Callable[[Rows, AnyArray | None, int], Shortlist]

#: The differences between coordinates below which a bound saves less than refining costs.
_BOUND_FROM = 2**20
#: The pairs, and the rows, below which no tree can repay its building and its probe.
_TREE_FROM_PAIRS, _TREE_FROM_ROWS = 2**24, 2**12
#: The queries that try a tree, and how many scanned rows cost as much as one opened node.
_PROBE, _ROWS_PER_NODE = 32, 250


class Index:
    """Rows to search, which keep the layouts that filters make of them. A pickle holds none.

    Parameters
    ----------
    metric
        Ready for these rows.
    points
        They must not change afterwards.
    labels
        Class codes, if a search may ask for enemies or for each class. ``EMPTY`` rows are absent.
    lasting
        Whether many searches will follow, so that a tree is worth building for a few queries.
    """

    def __init__(
        self,
        metric: Metric,
        points: AnyArray,
        labels: AnyArray | None = None,
        lasting: bool = False,
    ) -> None:
        self.metric, self.points, self.labels, self.lasting = metric, points, labels, lasting

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.metric, self.points, self.labels, self.lasting)

    @functools.cached_property
    def rows(self) -> AnyArray:
        """The numbers of the rows that are present."""
        return (
            np.arange(len(self.points))
            if self.labels is None
            else np.flatnonzero(self.labels != EMPTY)
        )

    @functools.cached_property
    def classes(self) -> list[AnyArray] | None:
        """Each class's rows, unless the classes are too small to have cells of their own."""
        if self.labels is None or CELL * (self.labels.max() + 1) > len(self.rows):
            return None
        labels = self.labels[self.rows]
        return np.split(
            self.rows[np.argsort(labels, stable=True)], np.bincount(labels).cumsum()[:-1]
        )

    @functools.cached_property
    def _exact_scan(self) -> Scan:
        return Scan(self.metric, self.points, self.classes or [self.rows], None)

    @functools.cached_property
    def _bounded_scan(self) -> Scan | None:
        sample = self.points[self.rows[np.arange(SAMPLE) * len(self.rows) // SAMPLE]]
        lower = lower_bound(self.metric, sample)
        if lower is None or lower.shortfall is None or not 0 < 1 / lower.unit < np.inf:
            return None
        return Scan(self.metric, self.points, self.classes or [self.rows], lower)

    @functools.cached_property
    def _scales(self) -> AnyArray | None:
        width = self.points.shape[1]
        return axis_scales(self.metric, width) if width <= UNROLLED else None

    @functools.cached_property
    def _tree(self) -> Tree:
        return Tree(self.metric, self.points, self.rows, self._scales)

    @functools.cached_property
    def _class_trees(self) -> list[Tree | None]:
        return [
            Tree(self.metric, self.points, rows, self._scales) if len(rows) else None
            for rows in self.classes or []
        ]

    def filter(
        self, groups: AnyArray, queries: Rows, pruning: PruningBound
    ) -> tuple[Filter, AnyArray | None]:
        """Choose the faster filter for these queries, and any order in which they should come."""
        (m, width), n = queries.points.shape, len(self.rows)
        if trees := self._trees(groups, queries, pruning):
            order = None
            if m > WALK and self.points.nbytes > 2**22:  # Near queries share what is in the cache.
                own = queries.points is self.points and m == n and not pruning.by_class
                order = (
                    self._tree.rows if own else kd_order(queries.points, self._scales, 8 * FANOUT)
                )
            return trees[0] if len(trees) == 1 and trees[0] else functools.partial(
                _each_class, trees
            ), order
        scan = (
            self._bounded_scan if m * n * width > _BOUND_FROM and (m > 8 or self.lasting) else None
        )
        if (
            scan
            and pruning.pull is not None
            and not pruning.pull.max() / scan.lower.unit < 2.0**100
        ):
            scan = None  # Such a pull would overflow in the bound's precision.
        # In the order of their groups, queries skip the slabs of their own.
        order = np.argsort(queries.groups, stable=True) if self.classes and m > 256 else None
        return ScanFilter(scan or self._exact_scan, groups, pruning, m), order

    def _trees(
        self, groups: AnyArray, queries: Rows, pruning: PruningBound
    ) -> list[TreeFilter | None]:
        """Return a tree, or one for each class, if a probe shows that they skip enough rows."""
        (m, width), n = queries.points.shape, len(self.rows)
        count = len(self.classes or []) if pruning.by_class else 1
        repaid = (m * n >= _TREE_FROM_PAIRS * (1 if width <= 8 else 4) and m >= 256) or (
            self.lasting and n >= 2**16
        )
        if self._scales is None or not repaid or n < max(_TREE_FROM_ROWS * count, 64 * pruning.k):
            return []
        trees = self._class_trees if pruning.by_class else [self._tree]
        filters = [tree and TreeFilter(tree, groups, pruning, m) for tree in trees]
        if m > 8:
            sample = jax.tree.map(lambda a: a[:: -(-m // _PROBE)], queries)
            # A scan skips a query's own class, and reads a cell for each neighbour.
            seen = np.mean(groups[:: -(-len(groups) // 256)] != sample.groups[:, None])
            allowed = seen * n / _ROWS_PER_NODE + pruning.k / 2
            for source in filter(None, filters):
                if (allowed := allowed - source.cost(sample, allowed + 8 * pruning.k)) < 0:
                    return []
        return filters


def _each_class(
    trees: list[TreeFilter | None], queries: Rows, radii: AnyArray | None, budget: int
) -> Shortlist:
    """Join the shortlists of one tree for each class."""
    shape = len(queries.points), len(trees)
    parts, reached = [], np.zeros(shape, queries.points.dtype)
    for code, tree in enumerate(trees):
        if tree:
            parts.append(tree(queries, None if radii is None else radii[:, code, None], budget))
            reached[:, code], budget = parts[-1].radii[:, 0], budget - len(parts[-1].rows)
    asked, rows, distances = (np.concatenate([part[i] for part in parts]) for i in range(3))
    return Shortlist(asked, rows, distances, reached)
