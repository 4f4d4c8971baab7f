"""Exact distances for listed pairs, or for a small matrix, in NumPy wherever that spares compiling.

The choice rests on the stored rows alone, so a pair's distance rounds alike in any batch.
"""

import collections
import functools

import jax
import numpy as np
from jax import Array
from numpy import ndarray

from ..common import AnyArray, aligned, jit, pad, round_up
from ..metrics import Canberra, Chebyshev, Haversine, Manhattan, Metric
from ..metrics.base import to_lanes
from .bounds import UNROLLED, is_euclidean
from .job import masked
from .options import tile_options

#: The coordinates that one call takes. NumPy's stay in the cache.
_BATCH = 2**17
_CACHED = 2**15
#: The stored values up to which NumPy measures under any metric that it can.
_FEW_VALUES = 2**17
#: In differences of coordinates: NumPy is as fast as a kernel on a tiny job. It takes small ones
#: too, until they have cost about as much as compiling that kernel would.
_TINY_JOB = 2**21
_SMALL_JOB = 2**24
_COMPILING = 2**26
#: The features up to which NumPy adds the terms one by one.
_NARROW = 32
_IN_SCIPY = {Manhattan: "cityblock", Chebyshev: "chebyshev", Canberra: "canberra"}
_spent = collections.Counter[object]()


def by_numpy(metric: Metric, rows: ndarray) -> bool:
    """Tell whether NumPy is to measure the distances to these stored rows."""
    quick = is_euclidean(metric, rows.shape[1]) or isinstance(metric, Haversine)
    return metric._ON_NUMPY and not metric._own and (quick or rows.size <= _FEW_VALUES)


def is_small(metric: Metric, m: int, rows: ndarray) -> bool:
    """Tell whether NumPy is to measure ``m`` queries against all rows, and count that work."""
    if (work := m * rows.size) > _SMALL_JOB or not by_numpy(metric, rows):
        return False
    kernel = type(metric), rows.shape[1], rows.dtype
    _spent[kernel] += work * (work > _TINY_JOB)
    return work <= _TINY_JOB or _spent[kernel] <= _COMPILING


def _laid(metric: Metric, rows: ndarray) -> AnyArray:
    """Put a few features outermost in memory, so that their sum runs along the vector lanes."""
    few = rows.shape[1] <= _NARROW and not is_euclidean(metric, rows.shape[1])
    return np.asarray(rows, order="F" if few else "C")


def _measured(metric: Metric, x: AnyArray, y: ndarray) -> ndarray:
    """Apply the formula to two or more pairs of rows, which broadcast."""
    if not is_euclidean(metric, width := x.shape[-1]):
        return np.asarray(metric._formula(_laid(metric, x) if x.ndim == 2 else x, _laid(metric, y)))
    gaps = (x - y).reshape(-1, width)
    squares = np.einsum("ij,ij->i", gaps, gaps)
    distances = np.sqrt(squares)
    # The formula's scaling is needed only where a square may have overflowed or underflowed.
    odd = np.flatnonzero((squares == np.inf) | (squares < np.finfo(x.dtype).tiny ** 0.5))
    if len(odd) and (extreme := gaps[odd]).any():
        distances[odd] = metric._formula(extreme, np.zeros_like(extreme))
    return distances.reshape(np.broadcast_shapes(x.shape, y.shape)[:-1])


@np.errstate(all="ignore")
def small_matrix(metric: Metric, queries: ndarray, rows: ndarray) -> ndarray:
    """Return the ``(queries, rows)`` distances by NumPy."""
    name = _IN_SCIPY.get(type(metric))
    if name and rows.dtype == float and not jax.tree.leaves(metric) and rows.shape[1] <= _NARROW:
        from scipy.spatial.distance import cdist  # It adds the terms in the same order.

        return (
            cdist(queries / 4, rows / 4, name) if name == "canberra" else cdist(queries, rows, name)
        )
    stored = _laid(metric, pad(rows, max(2, len(rows))))
    blocks = np.array_split(
        pad(queries, max(2, m := len(queries))), max(1, m // (2 + 2 * _CACHED // rows.size))
    )
    return np.vstack([_measured(metric, _laid(metric, q)[:, None], stored) for q in blocks])[
        :m, : len(rows)
    ]


# Split into a tree, the sum over a wide pair would take ten times as long.
@functools.partial(jit, compiler_options=tile_options(looping=False, own=True))
def _paired(metric: Metric, queries: Array, rows: Array) -> Array:
    def one(query: Array, row: Array) -> Array:
        if len(row) > UNROLLED:
            return metric._measure(query, row)
        return to_lanes(metric, query[:, None], row[None])[0, 0]  # It rounds as a tile does.

    return masked(jax.vmap(one)(queries, rows), True)


@np.errstate(all="ignore")
def refine(
    metric: Metric, queries: ndarray, rows: ndarray, asked: ndarray, listed: ndarray
) -> ndarray:
    """Return the distance of each pair of an ``asked`` query and a ``listed`` row."""
    n = len(asked)
    width = rows.shape[1]
    if not n:
        return np.zeros(0, rows.dtype)
    if plain := by_numpy(metric, rows):
        size = max(2, -(-n // (1 + n // max(64, _CACHED // width))))
    else:
        size = min(round_up(_BATCH // width + 1, 64), 2048)
    measure = _measured if plain else _paired
    if n != size:
        asked, listed = pad((asked, listed), round_up(n, size))
    distances = np.empty(len(asked), rows.dtype)
    sides = (np.empty if plain else aligned)((2, size, width), rows.dtype)
    for some in map(slice, range(0, n, size), range(size, n + size, size)):
        queries.take(asked[some], 0, sides[0], "clip")
        rows.take(listed[some], 0, sides[1], "clip")
        distances[some] = measure(metric, *sides)
    return distances[:n]
