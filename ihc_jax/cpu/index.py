"""Stored rows with the layouts that filters make of them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy import ndarray

from ..common import AnyArray, Shares, destination, is_sparse, pad, place, row_numbers
from ..core.search import EMPTY
from ..metrics import Metric, Precomputed
from ..metrics.functions import Plain
from ..metrics.special import check_precomputed
from .bounds import SAMPLE, LowerBound, axis_scales, lower_bound, one_pass
from .copies import equal_rows
from .geometry import Cells
from .given import Measure, graph_as_matrix
from .products import Products
from .slabs import MOST_DEPTH, Slabs, distance_matrix
from .tree import Tree, in_space

if TYPE_CHECKING:
    from scipy.spatial import KDTree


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
    reused
        Whether many searches will follow, so that a tree is worth building for a few queries.
    """

    def __init__(
        self,
        metric: Metric,
        points: AnyArray,
        labels: AnyArray = None,
        reused: bool = False,
    ) -> None:
        self.metric = metric
        self.points = points
        self.labels = labels
        self.reused = reused
        if isinstance(metric, Precomputed):
            check_precomputed(points, len(points))
        self._kept: dict[bool, Slabs] = {}
        self.most_queries = 0
        self.cells: Cells | None = None
        self._resident: tuple[Any, AnyArray] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.metric, self.points, self.labels, self.reused)

    def resident(self, size: int, shares: Shares | None) -> AnyArray:
        """Return the points, padded to ``size``, on the devices that are to search them.

        They are sent once, and stay until they are asked for somewhere else.
        """
        wanted = (size, destination(shares), jax.enable_x64.value)
        key, points = self._resident
        if key != wanted:
            self._resident = wanted, (points := place(pad(self.points, size), shares))
        return points

    @functools.cached_property
    def groups(self) -> AnyArray:
        """The rows' labels, or else zeros that are split among devices as the rows are."""
        return 0 * row_numbers(self.points) if self.labels is None else self.labels

    @functools.cached_property
    def rows(self) -> ndarray:
        """The numbers of the rows that are present."""
        return (
            np.arange(len(self.points))
            if self.labels is None
            else np.flatnonzero(self.labels != EMPTY)
        )

    @functools.cached_property
    def classes(self) -> list[ndarray] | None:
        """Each class's rows, unless the classes are too small to have cells of their own."""
        if self.labels is None or MOST_DEPTH * (self.labels.max() + 1) > len(self.rows):
            return None
        labels = self.labels[self.rows]
        return np.split(
            self.rows[np.argsort(labels, stable=True)], np.bincount(labels).cumsum()[:-1]
        )

    @functools.cached_property
    def sets(self) -> ndarray | None:
        """A number for each row, which equal rows of one class share, if many are equal."""
        found = equal_rows(self.points, self.groups)
        return found and found[1]

    @functools.cached_property
    def sample(self) -> ndarray:
        return self.points[self.rows[np.arange(SAMPLE) * len(self.rows) // SAMPLE]]

    @functools.cached_property
    def lower(self) -> Any:
        lower = lower_bound(self.metric, self.sample)
        return lower if lower and 0 < 1 / lower.unit < np.inf else None

    def slabs(self, lower: LowerBound | None, depth: int, by_class: bool) -> Slabs:
        """Return the slabs of one depth, under the bound or without. The latest of each is kept."""
        slabs = self._kept.get(lower is None)
        if slabs is None or slabs.shape != (depth, by_class):
            slabs = Slabs(
                self.metric, self.points, self.classes or [self.rows], lower, depth, by_class
            )
        self._kept[lower is None] = slabs
        return slabs

    @functools.cached_property
    def scales(self) -> AnyArray:
        return axis_scales(self.metric, self.points.shape[1])

    @functools.cached_property
    def tree(self) -> Tree:
        return Tree(self.points, self.rows, self.scales)

    @functools.cached_property
    def class_trees(self) -> list[Tree | None]:
        return [
            Tree(self.points, rows, self.scales) if len(rows) else None
            for rows in self.classes or []
        ]

    @functools.cached_property
    def _sparse_distances(self) -> Measure:
        from .sparse import SparseDistances

        return SparseDistances(self.metric, self.points)

    def measure(self, queries: AnyArray) -> Measure | None:
        """Return what gives such queries their distances, if JAX does not."""
        if isinstance(self.metric, Precomputed):
            check_precomputed(queries, len(self.points))
            return graph_as_matrix if is_sparse(queries) else np.array
        if is_sparse(queries) or is_sparse(self.points):
            return self._sparse_distances
        if isinstance(self.metric, Plain):
            return functools.partial(self.metric.matrix, rows=self.points)
        return None

    def distances(self, queries: AnyArray) -> ndarray:
        """Return the ``(queries, rows)`` distances, with minus infinity where there is NaN."""
        measure = self.measure(queries)
        return measure(queries) if measure else distance_matrix(self.metric, queries, self.points)

    @functools.cached_property
    def products(self) -> Products:
        return Products(self.points, self.classes or [self.rows], self.lower)

    @functools.cached_property
    def cheap(self) -> Metric | None:
        """The metric in its one-pass form, if these rows allow that."""
        return one_pass(self.metric, self.points)

    @functools.cached_property
    def scipy_tree(self) -> KDTree:
        from scipy.spatial import KDTree  # Imported late, to keep small jobs quick to start.

        points = in_space(self.metric, self.points[self.rows])
        return KDTree(points, leafsize=16, balanced_tree=False, compact_nodes=False)
