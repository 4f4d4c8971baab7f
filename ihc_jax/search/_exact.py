"""Exact distances from queries to stored rows, handed to a reducer one query at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import join, split
from ihc_jax.metrics import Metric, Pair, Tile, measure
from ihc_jax.search._blocks import Tiling, even_share

#: The group of a row that is only padding or an empty slot.
EMPTY = -1


class Rows(NamedTuple):
    """Stored rows, or queries. A query never sees an ``EMPTY`` row, nor a row of its own group.

    Groups leave a row out (each row is its own) or find the other classes (each class is one).
    Queries with ``groups=None`` see every row that is not ``EMPTY``.
    """

    points: Array  # (n, features)
    groups: Any = None  # (n,) int32
    data: Any = None  # a pytree of (n, ...) arrays that the reducer wants


class Candidates(NamedTuple):
    """What one query sees: all stored rows, or a shortlist that has all those that matter."""

    distances: Array  # (n,): infinity for a hidden row, minus infinity if the metric gave NaN
    visible: Array  # (n,) bool
    data: Any  # these rows' ``Rows.data``


#: ``reduce(candidates, query_data)``: one query's result, a pytree. Candidates come in no order.
Reducer = Callable[[Candidates, Any], Any]


def visible(row_groups: Array, query_groups: Array | None) -> Array:
    """Tell which rows a query sees. The two arrays must broadcast."""
    present = row_groups != EMPTY
    return present if query_groups is None else present & (row_groups != query_groups)


def visible_tiles(tile_groups: Array, query_groups: Array | None) -> Array:
    """Tell which tiles hold a row that some query of a block sees. The others are skipped."""
    only = None
    if query_groups is not None:
        only = jnp.where(jnp.all(query_groups == query_groups[0]), query_groups[0], EMPTY)
    return jnp.any(visible(tile_groups, only), axis=-1)


def hide(distances: Array, seen: Array) -> Array:
    """Return distances as ``Candidates`` holds them."""
    return jnp.where(seen, jnp.where(jnp.isnan(distances), -jnp.inf, distances), jnp.inf)


def reduce_one(metric: Metric, rows: Rows, query: Rows, reduce: Reducer) -> Any:
    """Reduce a single query's distances, computed pair by pair."""
    distances = jax.vmap(lambda row: measure(metric, Pair(query.points, row)))(rows.points)
    seen = visible(rows.groups, query.groups)
    return reduce(Candidates(hide(distances, seen), seen, rows.data), query.data)


def block_size(n_rows: int, n_queries: int, tiling: Tiling) -> int:
    """Return how many queries ``reduce_block`` should take at a time."""
    fitting = 1 << max(5, (tiling.strip // n_rows).bit_length() - 1)
    return even_share(n_queries, min(fitting, tiling.queries // 4), 16 if n_queries > 8 else 8)


def reduce_block(metric: Metric, rows: Rows, block: Rows, reduce: Reducer, tiling: Tiling) -> Any:
    """Reduce a block of queries' distances to all rows, computed tile by tile."""
    n, m = len(rows.points), len(block.points)
    height = even_share(n, tiling.rows * min(4, max(1, tiling.queries // 4 // m)))
    points, groups = split(rows.points, height), split(rows.groups, height, EMPTY)
    queries = block.points.T
    query_groups = None if block.groups is None else block.groups[None]

    def evaluate(points: Array, groups: Array) -> Array:
        return hide(measure(metric, Tile(queries, points)), visible(groups[:, None], query_groups))

    def skip(points: Array, groups: Array) -> Array:
        return jnp.full((height, m), jnp.inf, points.dtype)

    # The conditional also keeps XLA from fusing the tile's slicing into the kernel.
    tiles = lax.map(
        jax.checkpoint(lambda tile: lax.cond(tile[0], evaluate, skip, *tile[1:])),
        (visible_tiles(groups, block.groups), points, groups),
    )

    def one(distances: Array, query: Rows) -> Any:
        seen = visible(rows.groups, query.groups)
        return reduce(Candidates(distances, seen, rows.data), query.data)

    return jax.vmap(one, (1, 0))(join(tiles, n), block)


def smallest(
    values: Array, ranks: Array, k: int, allowed: Array | bool = True
) -> tuple[Array, Array]:
    """Return the ``k`` least ``allowed`` values along the first axis, and their distinct ranks.

    Equal values go by rank. Places that cannot be filled get infinity and the largest integer.
    """
    beyond = jnp.iinfo(ranks.dtype).max
    if k > 64:
        keys = jnp.where(allowed, values, jnp.inf), jnp.where(allowed, ranks, beyond)
        least, their_ranks = lax.sort(keys, dimension=0, num_keys=2)
        return least[:k], their_ranks[:k]

    # A few plain minima are many times faster than XLA's sort, or its argmin.
    def following(previous: tuple[Array, Array], _: None) -> tuple[Any, Any]:
        value, rank = previous[0][None], previous[1][None]
        later = allowed & jnp.where(values == value, ranks > rank, values > value)
        value = jnp.min(jnp.where(later, values, jnp.inf), axis=0)
        rank = jnp.min(jnp.where(later & (values == value[None]), ranks, beyond), axis=0)
        return (value, rank), (value, rank)

    start = jnp.full_like(values[0], -jnp.inf), jnp.full(values.shape[1:], -1, ranks.dtype)
    return lax.scan(following, start, length=k)[1]
