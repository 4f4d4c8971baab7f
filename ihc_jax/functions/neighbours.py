"""Distance matrices, nearest neighbours, and the rows within a radius."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import ndarray
from numpy.typing import ArrayLike

from ihc_jax.common.arrays import (
    AnyArray,
    abstract,
    namespace,
    needs_jax,
    on_host,
    staged,
    stays_on_device,
)
from ihc_jax.common.checks import as_array, as_matrices, check_defined, check_integer, check_result
from ihc_jax.common.memory import check_memory, keep_freed_memory
from ihc_jax.common.precision import as_result, precision_of
from ihc_jax.common.threads import in_threads, job_size, threads_for
from ihc_jax.cpu.compiled import sweep
from ihc_jax.cpu.copies import Needs
from ihc_jax.cpu.dispatch import Tiling, in_one_piece, row_numbers, shares_of
from ihc_jax.cpu.given import graph_as_matrix
from ihc_jax.cpu.index import Index, search
from ihc_jax.cpu.reducers import EMPTY, NO_GROUP, Candidates, PruningBound, Rows, visible, widened
from ihc_jax.cpu.scan import CrowdedError, Filter, concatenated, distance_matrix
from ihc_jax.cpu.tree import WALK
from ihc_jax.metrics.base import Metric, Plain
from ihc_jax.metrics.names import MetricLike, resolve_one
from ihc_jax.metrics.special import Precomputed, check_precomputed


def _may_stay(rows: Any, splittable: bool) -> bool:
    """Tell whether a search can take its arrays on the devices that hold these rows."""
    if not stays_on_device(rows):
        return isinstance(rows, jax.core.Tracer)
    return len(rows.devices()) == 1 or (splittable and shares_of(rows) is not None)


@contextlib.contextmanager
def prepare(
    metric: MetricLike, p: float, splittable: bool = True, /, **named: Any
) -> Iterator[tuple[Metric, list[ndarray]]]:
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
        matrices = as_matrices(arrays, allow_nan=resolved._allows_nan)
        yield resolved._ready(matrices[0].shape[1], matrices[0].dtype), matrices


def without_absent(labels: AnyArray, where: ArrayLike | None, rows: AnyArray) -> AnyArray:
    """Return the labels, or else zeros, with ``EMPTY`` for each row that ``where`` leaves out."""
    if where is None:
        return labels
    present = as_array(where, "where", needs_jax(rows))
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
    def keep(candidates: Candidates) -> Array:
        return jnp.where(candidates.distances == -jnp.inf, jnp.nan, candidates.distances)

    return sweep(*shared, queries, keep, tiling)


def all_distances(metric: Metric, queries: AnyArray, rows: AnyArray) -> AnyArray:
    """Return the distances between checked queries and rows, from whichever device is to work."""
    if abstract(queries, rows) if isinstance(metric, Plain) else not on_host(metric, queries, rows):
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


def k_nearest(candidates: Candidates, _: None, *, k: int) -> tuple[Any, AnyArray]:
    """Reducer: the distances and the data of the ``k`` nearest rows, whose data is their number."""
    found = candidates.smallest(candidates.distances, candidates.data, k)
    return found, found[0][-1]


def make_queries(index: Index, queries: AnyArray | None) -> tuple[Rows, AnyArray | None]:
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
    numbers = row_numbers(index.points)
    asked, groups = make_queries(index, queries)
    check_result(asked.points, 2 * k)
    return search(
        index, asked, k_nearest, PruningBound(k), groups=groups, data=numbers, needs=Needs(k), k=k
    )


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
        rows = matrices[0]
        points = matrices[-1]
        index = Index(prepared, rows, without_absent(None, where, rows))
        n = len(rows) if where is None or abstract(index.labels) else int((index.labels == 0).sum())
        if k > n - (queries is None):
            left_out = ", and each query leaves its own out" if queries is None else ""
            raise ValueError(f"k={k} but X has n_samples={n} rows{left_out}. Lower k.")
        if len(points):
            distances, indices = find_nearest(index, None if queries is None else points, k)
        else:
            distances = np.zeros((0, k), rows.dtype)
            indices = np.zeros((0, k), np.int32)
    return as_result(distances), as_result(indices)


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
