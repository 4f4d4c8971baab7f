"""Stored rows, laid out so that one compiled kernel bounds every pair.

A slab is a stack of tiles, and a cell is the rows at one place in all of them. The kernel gives
each cell's least value. No shape depends on the number of rows or on the rule, so one compilation
serves fitting and every kind of query.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from numpy import ndarray

from ..common import aligned, in_threads, pad, parts_of, round_up, split, threads_for
from ..core.search import EMPTY, Rows, visible
from ..metrics import Metric, Precomputed
from ..metrics.base import to_columns
from ..metrics.functions import Plain
from ..metrics.value_difference import ClassConditional
from .bounds import LowerBound
from .job import NO_GROUP, masked
from .options import jit_kernel
from .pairs import is_small, small_matrix

#: The most rows in a cell.
MOST_DEPTH = 16
#: The cells in a slab whose cells hold several rows.
_LANES = 544
#: The sizes of a slab with one row to a cell, each under the most rows that take it. A power of two
#: would put all features in one set of the cache, which is three times as slow.
_FLAT = {256: 272, 512: 544, 1024: 1088, 1536: 1632, math.inf: 2176}


def _exactly(metric: Metric, columns: Array, queries: Array) -> Array:
    return masked(to_columns(metric, queries, columns), True)


@jit_kernel
def cell_minima(bound: Partial, slab: Rows, wanted: Array, block: Rows) -> Array:
    """Return the ``(queries, cells)`` least scores in a slab whose rows carry their pulls.

    ``wanted`` lists the tiles to visit, and then -1 to its end.
    """

    def scores(i: Any) -> Array:
        tile = jax.tree.map(
            lambda a: lax.dynamic_index_in_dim(a, i, 0, False, allow_negative_indices=False), slab
        )
        values = bound(tile.points, block.points) - tile.data[None]
        return jnp.where(visible(tile.groups[None], block.groups[:, None]), values, jnp.inf)

    def step(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        place, old = carry
        new = scores(wanted[place])
        # Subtracting covers flushed subnormals, and spares LLVM's slow masked store.
        return place + 1, jnp.where(old < new, old, new) - jnp.finfo(old.dtype).tiny

    if len(slab.groups) == 1:
        return scores(0)
    start = jnp.full((len(block.groups), slab.groups.shape[1]), jnp.inf, slab.data.dtype)
    return lax.while_loop(lambda carry: wanted[carry[0]] >= 0, step, (np.int32(0), start))[1]


def queries_per_call(m: int, width: int, cells: int = 0) -> int:
    """Choose the queries for one call.

    A kernel may hold ``width`` values for each pair, and a scan one for each of its ``cells``.
    """
    size = 1 if m <= 2 else 16 if m <= 32 else 128 if m <= 640 else 256
    held = max(width, cells // 1024)
    return min(size, 256 if held <= 32 else 128 if held <= 64 else 64 if held <= 128 else 16)


#: Listing a pair to refine costs as much as measuring this many more features.
_REFINING_OVERHEAD = 14


def cell_size(n: int, k: int, width: int) -> int:
    """Balance the cost of reading each cell's score against that of refining ``k`` cells."""
    best = math.sqrt(n / (k * (_REFINING_OVERHEAD + width)))
    # Few depths are used, so that they share compiled code.
    return 1 if best < 3 or n <= 2 * _LANES else 4 if best < 6 else 8 if best < 12 else MOST_DEPTH


def _as_tiles(rows: ndarray, depth: int) -> ndarray:
    """Turn ``(depth * cells, ...)`` into ``(tiles, ..., cells)``."""
    tiles = rows.reshape(depth, -1, *rows.shape[1:]).swapaxes(1, -1)
    room = aligned((1 if depth == 1 else MOST_DEPTH, *tiles.shape[1:]), rows.dtype)
    room[:depth] = tiles
    return room


class Slabs:
    """Rows in class order, in cells of at most ``depth``, under a ``lower`` bound or the metric.

    Most tiles hold one class. If ``by_class``, each cell does instead. ``narrow`` slabs all have
    the least size.
    """

    def __init__(
        self,
        metric: Metric,
        points: ndarray,
        classes: list[ndarray],
        lower: LowerBound | None = None,
        depth: int = 1,
        by_class: bool = False,
        narrow: bool = False,
    ) -> None:
        self.shape = depth, by_class
        self.lower = lower
        self.bound = lower.bound if lower else Partial(_exactly, metric)
        self.dtype = np.dtype(lower.dtype if lower else points.dtype)
        classes = classes if by_class else [np.concatenate(classes)]
        sizes = np.array([*map(len, classes)])
        # A value difference metric measures far more than the features.
        n = 0 if narrow or parts_of(metric, ClassConditional) else sizes.sum()
        lanes = _LANES if depth > 1 else next(size for most, size in _FLAT.items() if n <= most)
        # The cells are made as shallow as they can be without another slab.
        room = round_up(int((-(-sizes // depth)).sum()), lanes)
        while depth > 2 and (-(-sizes // (depth - 1))).sum() <= room:
            depth -= 1
        if by_class:
            cells = np.concatenate([split(rows, depth, EMPTY) for rows in classes])
            rows = split(cells, lanes, EMPTY).swapaxes(1, 2)
        else:
            rows = pad(classes[0], room * depth, EMPTY).reshape(-1, depth, lanes)
            cells = rows.swapaxes(1, 2).reshape(-1, depth)[: sizes[0]]
        #: The rows' numbers or ``EMPTY``, as (slabs, depth, lanes) and as (cells, depth).
        self.rows = rows
        self.cells = cells
        #: How many cells each class has.
        self.counts = -(-sizes // depth) if by_class else None

        def tiles(rows: ndarray) -> Any:
            some = points.take(rows.ravel(), axis=0)
            return jax.tree.map(
                lambda a: _as_tiles(a, depth), lower.encode(some) if lower else some
            )

        self.codes = list(in_threads(tiles, list(rows), threads_for(128 * points.size)))

    def reader(self, groups: ndarray, pulls: ndarray | None, block: int) -> Callable[..., ndarray]:
        """Return what gives encoded queries their ``(queries, cells)`` values, less any pulls."""
        count, depth, lanes = self.rows.shape
        shape = count, 1 if depth == 1 else MOST_DEPTH, lanes
        own, taken = aligned(shape, np.dtype(np.int32)), aligned(shape, self.dtype)
        own[:, :depth] = np.where(self.rows == EMPTY, EMPTY, groups.take(self.rows))
        taken[:, :depth] = 0 if pulls is None else pulls.take(self.rows)
        slabs = list(map(Rows, self.codes, own, taken))

        @functools.cache
        def plans(group: int) -> ndarray:
            """List the tiles of each slab in which queries of one group see a row, and then -1."""
            wanted = visible(own[:, :depth], group).any(axis=2)
            plan = np.full((count, shape[1] + 1), -1, np.int32)
            plan[:, :depth] = -np.sort(np.where(wanted, -np.arange(depth), 1))
            return plan

        def read(queries: Rows, threads: int = 1) -> ndarray:
            m = len(queries.groups)
            values = aligned((m, len(self.cells)), self.dtype)
            leaves, form = jax.tree.flatten(split(queries, block))

            def fill(first: int) -> None:
                asked = jax.tree.unflatten(form, [leaf[first // block] for leaf in leaves])
                group = asked.groups[0] if (asked.groups == asked.groups[0]).all() else NO_GROUP
                started = [
                    cell_minima(self.bound, slab, plan, asked) if plan[0] >= 0 else np.inf
                    for slab, plan in zip(slabs, plans(group), strict=True)
                ]
                for start, found in zip(itertools.count(0, lanes), started):
                    part = values[first : first + block, start : start + lanes]
                    part[:] = np.array(found, copy=None, ndmin=2)[: len(part), : part.shape[1]]

            list(in_threads(fill, range(0, m, block), threads))
            return values

        return read


def distance_matrix(metric: Metric, queries: ndarray, rows: ndarray) -> ndarray:
    """Return all the ``(queries, rows)`` distances, with minus infinity where there is NaN."""
    if isinstance(metric, Precomputed):
        return np.array(queries)
    if isinstance(metric, Plain):
        return metric.matrix(queries, rows)
    m, width = queries.shape
    n = len(rows)
    if is_small(metric, m, rows):
        return small_matrix(metric, queries, rows)
    read = Slabs(metric, rows, [np.arange(n)]).reader(
        np.zeros(n, np.int32), None, queries_per_call(m, width)
    )
    return read(Rows(queries, np.full(m, NO_GROUP, np.int32)), threads_for(m * n * (width + 32)))
