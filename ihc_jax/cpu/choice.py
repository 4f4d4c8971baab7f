"""The choice among the filters, by the size of a search and by a probe of its data."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..common import AnyArray
from ..core.search import Rows
from ..metrics import Euclidean, Haversine, Metric
from ..metrics.base import embedding_of
from ..metrics.paper import Norm
from .bounds import UNROLLED, is_true_metric, lower_bound, one_pass
from .cells import CellFilter
from .filters import MOST_PAIRS, Filter, pick
from .geometry import Balls, Cells
from .given import Matrix, graph_as_matrix, graph_filter
from .index import Index
from .job import NO_GROUP, PruningBound, logger
from .pairs import by_numpy, is_small, small_matrix
from .products import Products
from .scan import ScanFilter
from .slabs import cell_size, queries_per_call
from .tree import FANOUT, WALK, ScipyFilter, TreeFilter, TreesFilter, kd_order


class Thresholds(NamedTuple):
    """The sizes at which one filter gives way to another. They change no answer."""

    #: The differences between coordinates below which a bound saves less than refining costs.
    #: For a metric of one cheap pass they are eight times as many.
    bound: float = 2**20
    #: The pairs below which reading every score costs less than refining whole cells.
    cells: float = 2**21
    #: The work up to which NumPy's products end sooner than a kernel's, with its compiling.
    compiled: float = 2**30
    #: The pairs from which cells pay under a product, and the differences under other metrics.
    product: float = 2**22
    balls: float = 2**34
    #: The fewest rows for each cell.
    cell: int = 300
    #: Cells are tried up to this ``contrast``, and used if queries visit up to this share of rows.
    contrast: float = 0.4
    share: float = 0.5
    #: The pairs, rows and queries below which no tree can repay its building.
    tree_pairs: float = 2**24
    tree_rows: float = 2**12
    tree_queries: float = 256
    #: The features up to which a tree is faster than cells, under a product.
    tree_features: int = 4
    #: The features up to which SciPy's tree is at least as fast as ours, where it can serve.
    scipy_features: int = 4
    #: The neighbours up to which it is.
    scipy_neighbours: int = 24
    #: How many scanned rows cost as much as one opened node of our tree.
    rows_per_node: float = 400
    #: The pairs up to which the best of each class is found among all rows.
    unfiltered_classes: float = 2**15
    #: The pairs from which it pays to compile a pass over all rows, if the classes are small.
    small_classes: float = 2**24


#: Tests replace this to reach each filter with small data.
THRESHOLDS = Thresholds()
#: The queries that try a tree or cells, to see whether they skip enough rows.
_PROBE = 32
#: Rows of up to this size stay in the cache, in whatever order the queries come.
_CACHE_BYTES = 2**22


class Choice(NamedTuple):
    """A filter, any order in which queries should come, and the most that come at a time."""

    source: Filter
    order: ndarray | None
    most: int


def _choice(name: str, source: Filter, pairs: float, order: Any = None, most: int = WALK) -> Choice:
    """Note the filter that was chosen, under which a query takes about so many ``pairs``."""
    logger.debug(name)
    return Choice(source, order, min(most, int(MOST_PAIRS / pairs)))


def small_classes(points: AnyArray, n_classes: int, m: int) -> bool:
    """Tell whether measuring all rows costs less than refining each class's best, for m queries."""
    n, width = points.shape
    return m * n >= THRESHOLDS.small_classes and n * (width + 16) < 2048 * n_classes


def may_filter(index: Index, queries: Rows, pruning: PruningBound) -> bool:
    """Tell whether a filter could spare the rule any rows."""
    m = len(queries.points)
    return pruning.k < len(index.rows) and not (
        pruning.by_class
        and (
            not index.classes
            or index.measure(queries.points)
            or m * len(index.rows) <= THRESHOLDS.unfiltered_classes
            or small_classes(index.points, len(index.classes), m)
        )
    )


class Chooser:
    """One search of ``m`` queries among ``n`` rows. Each ``_by`` method may offer a filter."""

    def __init__(self, index: Index, groups: ndarray, queries: Rows, pruning: PruningBound) -> None:
        self.index = index
        self.metric = index.metric
        self.rows = Rows(index.points, groups)
        self.queries = queries
        self.pruning = pruning
        self.m, self.width = queries.points.shape
        self.n = len(index.rows)
        self.are_rows = queries.points is index.points and self.m == self.n

    def best(self, by_radius: bool = False) -> Choice:
        """Choose the fastest filter."""
        index, metric, points = self.index, self.metric, self.queries.points
        if (measure := index.measure(points)) is graph_as_matrix:
            return _choice(
                "graph", functools.partial(graph_filter, self.rows.groups), points.nnz / self.m + 1
            )
        product = not measure and embedding_of(metric, self.width) and self._lower()
        if not (measure or product or self.pruning.by_class) and is_small(
            metric, self.m, index.points
        ):
            measure = functools.partial(small_matrix, metric, rows=index.points)
        if measure:
            return self._scan("exact scan", Matrix(measure, len(index.points)))
        narrow = self.width <= (THRESHOLDS.tree_features if product else UNROLLED)
        if found := (narrow and self._by_tree(by_radius)) or self._by_cells(product):
            return found
        work = self.m * self.n * (self.width + 32)
        if product and (work <= THRESHOLDS.compiled or self.n < THRESHOLDS.cell):
            return self._scan("products", index.products)
        return self._by_slabs()

    def _lower(self) -> Any:
        """Return the metric's bound, unless a pull would overflow in its precision."""
        lower, pull = self.index.lower, self.pruning.pull
        return lower if lower and (pull is None or pull.max() / lower.unit < 2.0**100) else None

    def _cheap(self) -> Metric | None:
        """Return the metric in its one-pass form, if both the rows and the queries allow it."""
        cheap = self.index.cheap
        return cheap if self.are_rows else one_pass(cheap, self.queries.points)

    def _few(self) -> Rows:
        return pick(self.queries, np.arange(0, self.m, 1 + self.m // _PROBE))

    def _scan(
        self, name: str, source: Any, block: int = 1, pairs: int = 0, order: Any = None
    ) -> Choice:
        scan = ScanFilter(source, self.metric, self.rows, self.pruning, block)
        return _choice(name, scan, pairs or 4 * self.pruning.k, order)

    def _by_slabs(self) -> Choice:
        """Scan under the metric's bound or, if that would not pay, under the metric."""
        index, m, n, width = self.index, self.m, self.n, self.width
        work = m * n * width if m > 8 or index.reused else 0
        few = m * n <= THRESHOLDS.cells
        # Where NumPy measures, a kernel's distances may round otherwise, and serve only as bounds.
        plain = by_numpy(self.metric, index.points)
        cheap = few and work <= 8 * THRESHOLDS.bound and self._cheap()
        lower = self._lower() if plain or (work > THRESHOLDS.bound and not cheap) else None
        if lower and few and not (plain or lower.approximate):
            lower = None  # It would save only the reading of scores.
        k = len(index.classes or []) if self.pruning.by_class else self.pruning.k
        depth = cell_size(n, k, width) if lower and not lower.loose else 1
        # Padding some hundred queries to an earlier search's blocks is cheaper than compiling.
        index.most_queries = max(m, index.most_queries)
        block = queries_per_call(
            index.most_queries if m > 32 else m,
            1 if lower and lower.approximate else width,
            n // depth,
        )
        # In the order of their groups, queries skip their own tiles.
        order = np.argsort(self.queries.groups, stable=True) if index.classes and m > 256 else None
        slabs = index.slabs(lower, depth, self.pruning.by_class)
        return self._scan(
            "bounded scan" if lower else "exact scan", slabs, block, 2 * k * depth, order
        )

    def _by_cells(self, product: Any) -> Choice | None:
        """Offer cells, if the job is large and two probes show that they skip enough."""
        index, m, n, k = self.index, self.m, self.n, self.pruning.k
        apart = index.classes and THRESHOLDS.cell * len(index.classes) < n and index.classes
        count = min(n // max(THRESHOLDS.cell, 8 * k), int(1.5 * m**0.5))
        large = m * n > (THRESHOLDS.product if product else THRESHOLDS.balls / self.width)
        if count < 8 or not large or (self.pruning.by_class and not apart):
            return None
        lower = product or (is_true_metric(self.metric, self.width) and self._lower())
        if not lower:
            return None
        dearer = 1 if product else 4  # A kernel is slow on the small blocks of a cell.
        grouping: Any = product or lower_bound(Euclidean(), index.sample)
        sample = Products(index.points, [index.rows[:: 1 + n // 1024]], grouping)
        few = self._few()
        if sample.contrast(few.points) * dearer > THRESHOLDS.contrast:
            return None
        if (cells := index.cells) is None or not count / 2 <= cells.count <= 8 * count:
            cells = (Cells if product else Balls)(
                index.points, apart or [index.rows], grouping, count
            )
            if isinstance(cells, Balls):
                cells.under(self.metric, index.points, lower)
            index.cells = cells
        source = CellFilter(cells, self.metric, self.rows, self.pruning)
        if source.share_visited(few) * dearer > THRESHOLDS.share:
            return None
        order = (
            cells.rows if self.are_rows else cells.order(self.queries.points) if m > WALK else None
        )
        return _choice("cells", source, max(8 * k, count / 8), order, 4 * WALK)

    def _by_tree(self, by_radius: bool) -> Choice | None:
        """Offer a tree, if the search is large enough to repay building one."""
        index, m, n = self.index, self.m, self.n
        k, pull, by_class = self.pruning
        many = m * n >= THRESHOLDS.tree_pairs * (1 if self.width <= 8 else 4)
        large = (many and m >= THRESHOLDS.tree_queries) or (index.reused and n >= 2**16)
        count = len(index.classes or []) if by_class else 1
        if not large or n < max(THRESHOLDS.tree_rows * count, 64 * k):
            return None
        groups = self.rows.groups
        for_enemies = groups is index.labels and (self.queries.groups != NO_GROUP).any()
        # SciPy's boxes know no pulls and no classes, so spheres and enemies need our own.
        plain = not (by_radius or by_class or for_enemies or (pull is not None and pull.any()))
        if plain and self._suits_scipy():
            tree = index.scipy_tree
            source = ScipyFilter(tree, self.metric, self.rows._replace(data=index.rows), k)
            return _choice("SciPy's tree", source, 2 * k, self._near_together(tree.indices))
        if index.scales is None:
            return None
        # The nearest box may hold a single enemy, and a descent must find k to set a radius.
        settings = self._cheap() or self.metric, groups, self.pruning, m, k if for_enemies else 1
        trees = [
            TreeFilter(t, *settings) if t else None
            for t in (index.class_trees if by_class else [index.tree])
        ]
        nodes = 0.0
        if m > 8:
            few = self._few()
            # A scan skips a query's own class, and reads a cell for each neighbour.
            seen = np.mean(groups[:: 1 + len(groups) // 256] != few.groups[:, None])
            allowed = seen * n / THRESHOLDS.rows_per_node + k / 2
            for one in filter(None, trees):
                if (nodes := nodes + one.cost(few, allowed + 8 * k)) > allowed:
                    return None
        order = self._near_together(None if by_class else index.tree.rows)
        return _choice(
            "tree", TreesFilter(trees, self.metric, index.points), 4 * (nodes + k), order
        )

    def _suits_scipy(self) -> bool:
        if self.width > THRESHOLDS.scipy_features or self.pruning.k > THRESHOLDS.scipy_neighbours:
            return False
        if isinstance(metric := self.metric, Haversine) and not metric._own:
            # Off the map its formula keeps too few digits.
            return all((abs(a.points) <= [np.pi / 2, 7]).all() for a in (self.rows, self.queries))
        # Unless the values are moderate, SciPy's sums could overflow or underflow.
        return (
            isinstance(metric, Norm) and metric._scales(self.width) is None and bool(self._cheap())
        )

    def _near_together(self, order_of_rows: ndarray | None) -> ndarray | None:
        """Order many queries so that near ones follow each other, and share the cache."""
        if self.m > WALK and self.are_rows and order_of_rows is not None:
            return order_of_rows
        if self.m <= WALK or self.rows.points.nbytes <= _CACHE_BYTES or self.index.scales is None:
            return None
        return kd_order(self.queries.points, self.index.scales, 8 * FANOUT)
