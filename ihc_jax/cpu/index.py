"""Stored rows with the layouts that filters make of them, and the choice among those filters."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from numpy import ndarray

from ..common import AnyArray, Shares, destination, is_sparse, pad, place, row_numbers
from ..core.search import EMPTY, Rows
from ..metrics import Metric, Precomputed
from ..metrics.functions import Plain
from ..metrics.paper import Norm
from ..metrics.special import check_precomputed
from .bounds import SAMPLE, LowerBound, axis_scales, lower_bound, one_pass
from .copies import equal_rows
from .filters import Filter
from .given import Matrix, Measure, graph_as_matrix, graph_filter
from .job import NO_GROUP, PruningBound, logger
from .scan import ScanFilter
from .slabs import MOST_DEPTH, Slabs, cell_size, distance_matrix, queries_per_call
from .tree import FANOUT, WALK, ScipyFilter, Tree, TreeFilter, TreesFilter, kd_order

if TYPE_CHECKING:
    from scipy.spatial import KDTree


class Thresholds(NamedTuple):
    """The sizes at which one filter gives way to another. They change no answer."""

    #: The differences between coordinates below which a bound saves less than refining costs.
    #: For a metric of one cheap pass they are eight times as many.
    bound: float = 2**20
    #: The pairs below which reading every score costs less than refining whole cells.
    cells: float = 2**21
    #: The pairs, rows and queries below which no tree can repay its building.
    tree_pairs: float = 2**24
    tree_rows: float = 2**12
    tree_queries: float = 256
    #: The features up to which SciPy's tree is at least as fast as ours, where it can serve.
    scipy_features: int = 4
    #: The neighbours up to which it is.
    scipy_neighbours: int = 24
    #: How many scanned rows cost as much as one opened node of our tree.
    rows_per_node: float = 400
    #: The pairs from which it pays to compile a pass over all rows, if the classes are small.
    small_classes: float = 2**24


#: Tests replace this to reach each filter with small data.
THRESHOLDS = Thresholds()
#: The queries that try our tree, to see whether it skips enough rows.
_PROBE = 32
#: Rows of up to this size stay in the cache, in whatever order the queries come.
_CACHE_BYTES = 2**22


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
        self._most_queries = 0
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

    @property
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
    def _lower(self) -> LowerBound | None:
        sample = self.points[self.rows[np.arange(SAMPLE) * len(self.rows) // SAMPLE]]
        lower = lower_bound(self.metric, sample)
        return lower if lower and 0 < 1 / lower.unit < np.inf else None

    def _slabs(self, lower: LowerBound | None, depth: int, by_class: bool) -> Slabs:
        """Return the slabs of one depth, under the bound or without. The latest of each is kept."""
        slabs = self._kept.get(lower is None)
        if slabs is None or slabs.shape != (depth, by_class):
            slabs = Slabs(
                self.metric, self.points, self.classes or [self.rows], lower, depth, by_class
            )
        self._kept[lower is None] = slabs
        return slabs

    @functools.cached_property
    def _scales(self) -> AnyArray:
        return axis_scales(self.metric, self.points.shape[1])

    @functools.cached_property
    def _tree(self) -> Tree:
        return Tree(self.points, self.rows, self._scales)

    @functools.cached_property
    def _class_trees(self) -> list[Tree | None]:
        return [
            Tree(self.points, rows, self._scales) if len(rows) else None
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

    def may_filter(self, queries: Rows, pruning: PruningBound) -> bool:
        """Tell whether a filter could spare the rule any rows."""
        if pruning.by_class and (
            not self.classes
            or self.measure(queries.points)
            or small_classes(self.points, len(self.classes), len(queries.points))
        ):
            return False
        return pruning.k < len(self.rows)

    def filter(
        self, groups: ndarray, queries: Rows, pruning: PruningBound, by_radius: bool = False
    ) -> tuple[Filter, ndarray | None, float]:
        """Choose the fastest filter for these queries.

        Any order in which they should come is returned too, and about how many pairs each takes.
        """
        m, width = queries.points.shape
        n = len(self.rows)
        rows = Rows(self.points, groups)
        if (measure := self.measure(queries.points)) is graph_as_matrix:
            return functools.partial(graph_filter, groups), None, queries.points.nnz / m + 1
        if measure:
            matrix = Matrix(measure, len(groups))
            return ScanFilter(matrix, self.metric, rows, pruning, 1), None, 4 * pruning.k
        if self._tree_pays(queries, pruning):
            if not by_radius and (source := self._scipy_filter(groups, queries, pruning)):
                logger.debug("SciPy's tree")
                return source, self._near_together(queries, source.tree.indices), 2 * pruning.k
            trees, nodes = self._own_trees(groups, queries, pruning)
            if trees:
                logger.debug("tree")
                order = self._near_together(queries, None if pruning.by_class else self._tree.rows)
                return TreesFilter(trees), order, 4 * nodes + 4 * pruning.k

        # The scan is under the metric's bound or, if that would not pay, under the metric.
        work = m * n * width if m > 8 or self.reused else 0
        small = work <= 8 * THRESHOLDS.bound and m * n <= THRESHOLDS.cells
        cheap = self._cheap(queries) if small or 16 * m * pruning.k >= n else None
        lower = self._lower if work > THRESHOLDS.bound and not (small and cheap) else None
        if lower and not lower.approximate and m * n <= THRESHOLDS.cells:
            lower = None  # It would save only the reading of scores.
        if lower and pruning.pull is not None and not pruning.pull.max() / lower.unit < 2.0**100:
            lower = None  # Such a pull would overflow in the bound's precision.
        logger.debug("bounded scan" if lower else "exact scan")
        k = len(self.classes or []) if pruning.by_class else pruning.k
        depth = cell_size(n, k, width) if lower and not lower.loose else 1
        slabs = self._slabs(lower, depth, pruning.by_class)
        # Padding some hundred queries to an earlier search's blocks is cheaper than compiling.
        self._most_queries = max(m, self._most_queries)
        block = queries_per_call(
            self._most_queries if m > 32 else m,
            1 if lower and lower.approximate else width,
            n // depth,
        )
        # In the order of their groups, queries skip their own tiles.
        order = np.argsort(queries.groups, stable=True) if self.classes and m > 256 else None
        return ScanFilter(slabs, cheap or self.metric, rows, pruning, block), order, 2 * k * depth

    def _cheap(self, queries: Rows) -> Metric | None:
        """Return the metric in its one-pass form, if both the rows and these queries allow it."""
        if queries.points is self.points:
            return self._one_pass
        return one_pass(self._one_pass, queries.points)

    @functools.cached_property
    def _one_pass(self) -> Metric | None:
        return one_pass(self.metric, self.points)

    def _tree_pays(self, queries: Rows, pruning: PruningBound) -> bool:
        """Tell whether a tree may be used, and the search is large enough to repay building one."""
        m, width = queries.points.shape
        n = len(self.rows)
        count = len(self.classes or []) if pruning.by_class else 1
        large = (
            m * n >= THRESHOLDS.tree_pairs * (1 if width <= 8 else 4)
            and m >= THRESHOLDS.tree_queries
        )
        enough_rows = n >= max(THRESHOLDS.tree_rows * count, 64 * pruning.k)
        return (large or (self.reused and n >= 2**16)) and enough_rows and self._scales is not None

    def _near_together(self, queries: Rows, order_of_rows: ndarray | None) -> ndarray | None:
        """Order many queries so that near ones follow each other, and share the cache."""
        if len(queries.points) <= WALK:
            return None
        are_rows = queries.points is self.points and len(self.points) == len(self.rows)
        if are_rows and order_of_rows is not None:
            return order_of_rows
        fits_cache = self.points.nbytes <= _CACHE_BYTES
        return None if fits_cache else kd_order(queries.points, self._scales, 8 * FANOUT)

    @functools.cached_property
    def _scipy_tree(self) -> KDTree:
        from scipy.spatial import KDTree  # Imported late, to keep small jobs quick to start.

        return KDTree(self.points[self.rows], leafsize=16, balanced_tree=False, compact_nodes=False)

    def _for_enemies(self, groups: ndarray, queries: Rows) -> bool:
        return groups is self.labels and bool((queries.groups != NO_GROUP).any())

    def _scipy_filter(
        self, groups: ndarray, queries: Rows, pruning: PruningBound
    ) -> ScipyFilter | None:
        """Return SciPy's tree, if the search is for plain neighbours under a plain norm.

        Its boxes know no pulls and no classes, so spheres and enemies need our own.
        """
        width = self.points.shape[1]
        has_pull = pruning.pull is not None and pruning.pull.any()
        slower = width > THRESHOLDS.scipy_features or pruning.k > THRESHOLDS.scipy_neighbours
        if has_pull or self._for_enemies(groups, queries) or pruning.by_class or slower:
            return None
        norm = self.metric
        if not isinstance(norm, Norm) or norm._scales(width) is not None:
            return None
        cheap = self._cheap(queries)
        rows = Rows(self.points, groups, self.rows)
        if cheap is None:  # SciPy's sums could overflow or underflow.
            return None
        return ScipyFilter(self._scipy_tree, norm._order(width), cheap, rows, pruning.k)

    def _own_trees(
        self, groups: ndarray, queries: Rows, pruning: PruningBound
    ) -> tuple[list[TreeFilter | None], float]:
        """Return a tree, or one for each class, if a probe shows that they skip enough rows.

        The nodes that a query opens are returned too.
        """
        m = len(queries.points)
        trees = self._class_trees if pruning.by_class else [self._tree]
        metric = self._cheap(queries) or self.metric
        # The nearest box may hold a single enemy, and a descent must find k to set a radius.
        paths = pruning.k if self._for_enemies(groups, queries) else 1
        filters = [TreeFilter(t, metric, groups, pruning, m, paths) if t else None for t in trees]
        nodes = 0.0
        if m > 8:
            sample = jax.tree.map(lambda a: a[:: math.ceil(m / _PROBE)], queries)
            # A scan skips a query's own class, and reads a cell for each neighbour.
            seen = np.mean(groups[:: math.ceil(len(groups) / 256)] != sample.groups[:, None])
            allowed = seen * len(self.rows) / THRESHOLDS.rows_per_node + pruning.k / 2
            for source in filter(None, filters):
                nodes += source.cost(sample, allowed + 8 * pruning.k)
                if nodes > allowed:
                    return [], 0
        return filters, nodes


def small_classes(points: AnyArray, n_classes: int, m: int) -> bool:
    """Tell whether measuring all rows costs less than refining each class's best, for m queries."""
    n, width = points.shape
    return m * n >= THRESHOLDS.small_classes and n * (width + 16) < 2048 * n_classes
