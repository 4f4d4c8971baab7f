"""Distance matrices and nearest neighbours."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax.common import (
    AnyArray,
    abstract,
    as_array,
    as_matrices,
    as_result,
    check_integer,
    check_memory,
    namespace,
    precision_of,
    staged,
    stays_on_device,
    traced,
)
from ihc_jax.metrics import (
    Metric,
    MetricLike,
    Precomputed,
    allows_nan,
    check_precomputed,
    ready,
    resolve_one,
)
from ihc_jax.search._blocks import Tiling
from ihc_jax.search._candidates import EMPTY, Candidates, PruningBound, Rows, smallest_of_all
from ihc_jax.search._dispatch import check_result, in_one_piece, on_host
from ihc_jax.search._index import Index
from ihc_jax.search._search import search
from ihc_jax.search._shares import row_numbers, shares_of
from ihc_jax.search._slabs import distance_matrix
from ihc_jax.search._sweep import sweep


def _may_stay(rows: Any, splittable: bool) -> bool:
    """Tell whether a search can take its arrays on the devices that hold these rows."""
    if not stays_on_device(rows):
        return isinstance(rows, jax.core.Tracer)
    return len(rows.devices()) == 1 or (splittable and shares_of(rows) is not None)


@contextlib.contextmanager
def prepare(
    metric: MetricLike, p: float, splittable: bool = True, /, **named: Any
) -> Iterator[tuple[Metric, list[AnyArray]]]:
    """Give a pure function its ready metric and checked matrices, and compute in their precision.

    The stored rows come first. Queries that are ``None`` are left out.
    """
    resolved = resolve_one(metric, p)
    splittable = splittable and not isinstance(resolved, Precomputed)
    if named.get("queries", ()) is None:
        del named["queries"]
    rows = next(iter(named.values()))
    in_place = _may_stay(rows, splittable)
    arrays = {name: as_array(values, name, in_place) for name, values in named.items()}
    # On a CPU, JAX's arrays have just become NumPy's, but JAX's rules still hold for them.
    with precision_of(*([rows] if isinstance(rows, jax.Array) else arrays.values())):
        matrices = as_matrices(arrays, allow_nan=allows_nan(resolved))
        yield ready(resolved, matrices[0].shape[1], matrices[0].dtype), matrices


def without_absent(labels: AnyArray, where: ArrayLike | None, rows: AnyArray) -> AnyArray:
    """Return the labels, or else zeros, with ``EMPTY`` for each row that ``where`` leaves out."""
    if where is None:
        return labels
    present = as_array(where, "where", traced(rows))
    if present.dtype != bool or present.shape != (len(rows),):
        raise ValueError(
            f"where must hold True or False for each of the {len(rows)} rows, but has the type "
            f"{present.dtype} and the shape {present.shape}."
        )
    if not abstract(present) and not present.any():
        raise ValueError("where leaves out every row. Keep at least one.")
    kept = np.int32(0) if labels is None else labels
    return namespace(present, kept).where(present, kept, np.int32(EMPTY))


def _all_distances(shared: tuple[Metric, Rows], queries: Rows, tiling: Tiling) -> Any:
    def keep(candidates: Candidates, _: None) -> Array:
        return jnp.where(candidates.distances == -jnp.inf, jnp.nan, candidates.distances)

    return sweep(*shared, queries, keep, tiling)


def all_distances(metric: Metric, queries: AnyArray, rows: AnyArray) -> AnyArray:
    """Return the distances between checked queries and rows, from whichever device is to work."""
    if not on_host(metric, queries, rows):
        shared = metric, Rows(rows, np.zeros(len(rows), np.int32))
        return in_one_piece(_all_distances, shared, Rows(queries))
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
    with prepare(metric, p, False, X=X, Y=X if Y is None else Y) as (prepared, (queries, rows)):
        n, m = len(queries), len(rows)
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
    result: Array = as_result(matrix)
    return result


def k_nearest(candidates: Candidates, _: None, *, k: int) -> tuple[Any, AnyArray]:
    """Reducer: the distances and the data of the ``k`` nearest rows, whose data is their number."""
    found = smallest_of_all(candidates.distances, candidates.data, k, candidates.visible)
    return found, found[0][-1]


def asking(index: Index, queries: AnyArray | None) -> tuple[Rows, AnyArray | None]:
    """Return the queries and the rows' groups. With no queries, each row asks about the others."""
    if queries is not None:
        return Rows(queries), None
    numbers = row_numbers(index.points)
    absent = index.labels is not None and index.labels == EMPTY
    return Rows(index.points, numbers), namespace(absent, numbers).where(
        absent, np.int32(EMPTY), numbers
    )


def find_nearest(index: Index, queries: AnyArray | None, k: int) -> tuple[AnyArray, AnyArray]:
    """Find the ``k`` rows nearest to each checked query, or to each row but for itself."""
    numbers, (asked, groups) = row_numbers(index.points), asking(index, queries)
    check_result(asked.points, 2 * k)
    return search(index, asked, k_nearest, PruningBound(k), groups=groups, data=numbers, k=k)


def nearest(
    X: ArrayLike,
    queries: ArrayLike | None = None,
    *,
    k: int = 1,
    metric: MetricLike = "minkowski",
    p: float = 2,
    where: ArrayLike | None = None,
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
        Which rows exist. The others are never found. JAX splits an array evenly, so this is how to
        mark the padding of shares that are uneven.

    Returns
    -------
    distances, indices : Arrays of shape (m, k)
        Nearest first. Equal distances go by row index.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> distances, indices = ihc.nearest([[0], [10], [11]], [[6]], k=2)
    >>> distances.tolist(), indices.tolist()
    ([[4.0, 5.0]], [[1, 2]])
    """
    k = check_integer(k, "k")
    with prepare(metric, p, X=X, queries=queries) as (prepared, matrices):
        rows, points = matrices[0], matrices[-1]
        index = Index(prepared, rows, without_absent(None, where, rows))
        n = len(rows) if where is None or abstract(index.labels) else int((index.labels == 0).sum())
        if k > n - (queries is None):
            left_out = ", and each query leaves its own out" if queries is None else ""
            raise ValueError(f"k={k} but X has n_samples={n} rows{left_out}. Lower k.")
        if len(points):
            distances, indices = find_nearest(index, None if queries is None else points, k)
        else:
            distances, indices = np.zeros((0, k), rows.dtype), np.zeros((0, k), np.int32)
    return as_result(distances), as_result(indices)
