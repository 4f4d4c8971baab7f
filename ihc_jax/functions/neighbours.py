"""Distance matrices, and nearest neighbours."""

import functools

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..common import (
    AnyArray,
    Progress,
    abstract,
    as_result,
    check_integer,
    check_memory,
    check_result,
    ignore,
    needs_jax,
    on_host,
    row_numbers,
    staged,
)
from ..core.arrays import greatest, namespace
from ..core.search import Rows, all_pairs, in_blocks
from ..cpu.copies import Needs
from ..cpu.index import Index
from ..cpu.job import PruningBound
from ..cpu.search import sorted_nearest
from ..cpu.slabs import distance_matrix
from ..metrics import Metric, MetricLike, Precomputed
from ..metrics.functions import Plain
from ..metrics.special import check_precomputed
from .dispatch import in_one_piece
from .inputs import prepare
from .search import make_queries, search, uncapped

#: The queries that are measured against all rows at one time.
_BLOCK = 512


def _all_distances(shared: tuple[Metric, Array], queries: Array) -> Array:
    metric, rows = shared
    if isinstance(metric, Precomputed):
        return queries
    block = functools.partial(all_pairs, metric._defined, rows)
    return in_blocks(lambda asked: block(asked).T, queries, _BLOCK)


def all_distances(metric: Metric, queries: AnyArray, rows: AnyArray) -> AnyArray:
    """Return the distances between checked queries and rows, from whichever device is to work."""
    if abstract(queries, rows) if isinstance(metric, Plain) else not on_host(metric, queries, rows):
        return in_one_piece(_all_distances, (metric, rows), queries)
    matrix = distance_matrix(metric, np.asarray(queries), np.asarray(rows))
    if matrix.min() == -np.inf:
        matrix[matrix == -np.inf] = np.nan
    return matrix


def pairwise(
    X: ArrayLike, Y: ArrayLike | None = None, *, metric: MetricLike = "minkowski", p: float = 2
) -> Array:
    """Compute the distance from every row of ``X`` to every row of ``Y``.

    Parameters
    ----------
    X : array of shape (n, features)
    Y : array of shape (m, features), optional
        ``X`` itself by default.
    metric : str, Metric or callable, default "minkowski"
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.

    Returns
    -------
    Array of shape (n, m)

    Raises
    ------
    ValueError
        If the result cannot fit in memory. :func:`nearest` needs no such matrix.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.pairwise([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    named = {"X": X, "Y": X if Y is None else Y}
    with prepare(metric, p, named, splittable=False) as (prepared, queries, rows, _):
        n = len(queries)
        m = len(rows)
        if not staged():  # A trace may be lowered for another machine.
            copies = 2  # The blocks and the whole exist together for a moment.
            check_memory(
                copies * n * m * rows.dtype.itemsize,
                f"A {n:,} x {m:,} matrix of distances",
                "Use ihc_jax.nearest, which needs no matrix, or call pairwise on a slice of the "
                "rows at a time.",
                (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"),
            )
        if n and m and isinstance(prepared, Precomputed):
            check_precomputed(queries, m)
        matrix = all_distances(prepared, queries, rows) if n and m else np.zeros((n, m), rows.dtype)
    return as_result(matrix)


def search_nearest(
    index: Index, asked: Rows, k: int, groups: AnyArray = None, progress: Progress = ignore
) -> tuple[AnyArray, AnyArray]:
    """Return the distances and the numbers of the ``k`` nearest rows that each query sees.

    Where it sees too few, the distance is infinite and the number is the largest integer.
    """
    check_result(asked.points, 2 * k)
    data = {} if needs_jax(index.points) else {"rows": row_numbers(index.points)}
    distances, rows = search(
        index,
        asked,
        sorted_nearest,
        PruningBound(k),
        data,
        {},
        groups=groups,
        progress=progress,
        needs=Needs(k),
        k=k,
    )
    return uncapped(distances), namespace(rows).where(distances == np.inf, greatest(rows), rows)


def find_nearest(index: Index, queries: AnyArray | None, k: int) -> tuple[AnyArray, AnyArray]:
    """Find the ``k`` rows nearest to each checked query, or to each row but for itself."""
    asked, groups = make_queries(index, queries)
    return search_nearest(index, asked, k, groups)


def nearest(
    X: ArrayLike,
    queries: ArrayLike | None = None,
    *,
    k: int = 1,
    metric: MetricLike = "minkowski",
    p: float = 2,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Find the ``k`` rows of ``X`` nearest to each query, exactly and in linear memory.

    Parameters
    ----------
    X : array of shape (n, features)
        If its rows are split among devices, they stay there, and each device searches its share.
    queries : array of shape (m, features), optional
        By default each row of ``X`` is a query, and is left out of its own answer.
    k : int, default 1
    metric : str, Metric or callable, default "minkowski"
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    where : bool array of shape (n,), optional
        Which rows exist. The others may hold any values, and are never found. JAX splits an array
        evenly, so this is how to mark the padding of shares that are uneven.
    groups, query_groups : integer arrays of shapes (n,) and (m,), optional
        A query does not see the rows of its own group. With classes as the groups, it finds its
        nearest enemies. With the samples' ids, it misses its own stale copy in a memory bank. With
        no queries, give ``groups`` alone. Both may be traced.

    Returns
    -------
    distances, indices : Arrays of shape (m, k)
        Nearest first. Equal distances go by row index. If a query sees fewer than ``k`` rows, its
        last distances are infinite, and their indices are the largest integer.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> distances, indices = ihc.nearest([[0], [10], [11]], [[6]], k=2)
    >>> distances.tolist(), indices.tolist()
    ([[4.0, 5.0]], [[1, 2]])
    >>> ihc.nearest([[0], [10], [11]], groups=[0, 1, 1])[1].tolist()
    [[1], [0], [0]]
    """
    k = check_integer(k, "k")
    named = {"X": X, "queries": queries}
    with prepare(metric, p, named, where, absent_rows_ask=queries is None) as checked:
        _, rows, _, present = checked
        n = len(rows) if present is None or abstract(present) else int(present.sum())
        if k > n - (queries is None):
            left_out = ", and each query leaves its own out" if queries is None else ""
            raise ValueError(f"k={k} but X has n_samples={n} rows{left_out}. Lower k.")
        index, asked, groups = checked.to_search(groups, query_groups)
        if len(asked.points):
            distances, indices = search_nearest(index, asked, k, groups)
        else:
            distances = np.zeros((0, k), rows.dtype)
            indices = np.zeros((0, k), np.int32)
    return as_result(distances), as_result(indices)
