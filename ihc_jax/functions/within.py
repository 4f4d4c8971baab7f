"""The rows within a radius. Their number depends on the data, so this runs on the host alone."""

import functools
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ihc_jax.common.arrays import AnyArray, on_host
from ihc_jax.common.checks import check_defined
from ihc_jax.common.memory import check_memory, keep_freed_memory
from ihc_jax.common.threads import in_threads, job_size, threads_for
from ihc_jax.core.search import Rows, visible
from ihc_jax.cpu.given import graph_as_matrix
from ihc_jax.cpu.index import Index
from ihc_jax.cpu.job import NO_GROUP, PruningBound, widened
from ihc_jax.cpu.scan import CrowdedError, Filter, concatenated
from ihc_jax.cpu.tree import WALK
from ihc_jax.functions.neighbours import all_distances
from ihc_jax.functions.search import make_queries
from ihc_jax.metrics.functions import Plain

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
    given = index.measure(queries.points)
    if given is graph_as_matrix:  # Even an infinite radius holds only the pairs that it has.
        radii = np.minimum(radii, np.finfo(radii.dtype).max)
    measure = given or functools.partial(all_distances, index.metric, rows=index.points)

    def pairs(source: Filter | None, which: ndarray) -> list[ndarray]:
        """Return the queries, rows and distances of the pairs within the radii, in no order."""
        block = Rows(queries.points[which], queries.groups[which])
        if source:
            # Beyond this many pairs, measuring them one by one is slower than measuring all rows.
            worthwhile = max(2**18, len(which) * (256 + n // 8))
            try:
                reach = widened(radii[which, None], radii.dtype)
                asked, rows, distances, _ = source(block, reach, min(worthwhile, _MOST_PAIRS))
                check_defined(distances)
                kept = distances <= radii[which][asked]
                return [which[asked[kept]], rows[kept], distances[kept]]
            except CrowdedError:
                source = source if worthwhile > _MOST_PAIRS else None
        if len(which) > 1 and (source or len(which) * n > _MOST_PAIRS):
            return [*concatenated([pairs(source, half) for half in np.array_split(which, 2)])]
        matrix = np.asarray(measure(block.points))
        seen = visible(groups[None], block.groups[:, None])
        check_defined(np.fmax(matrix[seen].min(initial=0), -np.inf))  # NaN becomes minus infinity.
        asked, rows = np.nonzero(seen & (matrix <= radii[which, None]))
        return [which[asked], rows, matrix[asked, rows]]

    keep_freed_memory()
    with np.errstate(all="ignore"):
        source = None
        each = n
        if (
            not given
            and m * n > 2**16
            and radii.max() < np.finfo(radii.dtype).max / 2
            and on_host()
        ):
            # A few queries show how many rows a radius holds, and so which filter suits.
            sample = np.arange(0, m, -(-m // 32))
            source = index.filter(groups, queries, PruningBound(8), by_radius=True)[0]
            each = 1 + len(pairs(source, sample)[0]) // len(sample)
            check_memory(40 * m * each, f"About {each:,} rows for each query", "Lower the radius.")
            if each > 32:
                source = None
                if 8 * each < n:
                    source = index.filter(groups, queries, PruningBound(each), by_radius=True)[0]
        threads = (
            threads_for(m * n * (width + 32))
            if on_host() and not isinstance(index.metric, Plain)
            else 1
        )
        size = job_size(m, int(np.clip(_MOST_PAIRS // 8 // each, 256, WALK)), threads)

        def one(start: int) -> tuple[ndarray, ...]:
            which = np.arange(start, min(m, start + size))
            asked, rows, distances = pairs(source, which)
            order = np.argsort((asked - start) * n + rows)
            if sort:
                order = order[np.lexsort((distances[order], asked[order]))]
            return distances[order], rows[order], np.bincount(asked - start, minlength=len(which))

        parts = list(in_threads(one, range(0, m, size), threads))
    distances, rows, counts = concatenated(parts)
    return Within(distances, rows.astype(np.intp), np.append(0, counts.cumsum()))
