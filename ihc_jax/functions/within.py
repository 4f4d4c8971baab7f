"""The rows within a radius. Their number depends on the data, so this runs on the host alone."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..common import (
    AnyArray,
    check_defined,
    check_memory,
    in_threads,
    job_size,
    on_cpu,
    serial_blas,
    threads_for,
)
from ..core.search import Rows, visible
from ..cpu.choice import Chooser
from ..cpu.filters import CrowdedError, Filter, concatenated, pick
from ..cpu.given import Matrix, graph_as_matrix
from ..cpu.index import Index
from ..cpu.job import NO_GROUP, PruningBound, widened
from ..cpu.scan import ScanFilter
from ..cpu.tree import WALK
from ..metrics.functions import Plain
from .search import make_queries

#: The most pairs that one thread holds, besides those of the answer.
_MOST_PAIRS = 2**21


class Within(NamedTuple):
    """Each query's rows, one query after another, as in a compressed sparse matrix."""

    distances: AnyArray
    rows: AnyArray
    starts: AnyArray  # (queries + 1,)


def find_within(index: Index, points: ndarray | None, radii: ndarray, *, sort: bool) -> Within:
    """Find the rows at most a radius away, by row number or, with ``sort``, the nearest first."""
    queries, groups = make_queries(index, points)
    n = len(index.points)
    m, width = queries.points.shape
    if groups is None:
        groups = np.zeros(n, np.int32)
        queries = Rows(points, np.full(m, NO_GROUP, np.int32))
    pruning = PruningBound(8)
    matrix = Matrix(index.distances, n)
    exact = ScanFilter(matrix, index.metric, Rows(index.points, groups), pruning, 1)

    def chosen(pruning: PruningBound) -> Filter:
        return Chooser(index, groups, queries, pruning).best(by_radius=True).source

    def pairs(source: Filter, which: ndarray) -> tuple[ndarray, ...]:
        """Return the queries, rows and distances of the pairs within the radii, in no order."""
        some = pick(queries, which)
        reach = widened(radii[which, None], radii.dtype)
        try:
            # Beyond so many pairs, measuring them one by one is slower than measuring all rows.
            found = source(some, reach, np.clip(len(which) * (256 + n // 8), 2**18, _MOST_PAIRS))
        except CrowdedError:
            found = exact(some, reach, np.inf)
        asked, rows, distances, _ = found
        check_defined(distances)
        kept = (distances <= radii[which][asked]) & visible(groups[rows], some.groups[asked])
        return asked[kept], rows[kept], distances[kept]

    def one(start: int) -> tuple[ndarray, ...]:
        which = np.arange(start, min(m, start + size))
        asked, rows, distances = pairs(source, which)
        order = np.argsort(asked * n + rows)
        if sort:
            order = order[np.lexsort((distances[order], asked[order]))]
        return distances[order], rows[order], np.bincount(asked, minlength=len(which))

    with np.errstate(all="ignore"), on_cpu(), serial_blas():
        source: Filter = exact
        each = n
        if index.measure(queries.points) is graph_as_matrix:  # It holds only the pairs that it has.
            source = chosen(pruning)
        elif m * n > 2**16 and radii.max() < np.finfo(radii.dtype).max / 2:
            # A few queries show how many rows a radius holds, and so which filter suits.
            sample = np.arange(0, m, -(-m // 32))
            source = chosen(pruning)
            each = 1 + len(pairs(source, sample)[0]) // len(sample)
            check_memory(40 * m * each, f"About {each:,} rows for each query", "Lower the radius.")
            if each > 32:
                source = exact if 8 * each > n else chosen(PruningBound(each))
        threads = 1 if isinstance(index.metric, Plain) else threads_for(m * n * (width + 32))
        size = job_size(m, int(np.clip(_MOST_PAIRS // 8 // each, 256, WALK)), threads)
        distances, rows, counts = concatenated(list(in_threads(one, range(0, m, size), threads)))
    return Within(distances, rows.astype(np.intp), np.append(0, counts.cumsum()))
