"""Exact distances inside one compiled program, handed to a reducer one query at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import for_accelerator, join, pad, split
from ihc_jax.metrics import Metric, Pair, Precomputed, Tile, measure
from ihc_jax.search._blocks import Tiling, even_share
from ihc_jax.search._candidates import EMPTY, Candidates, Rows, hide, visible
from ihc_jax.search._ties import tie_band

#: ``reduce(candidates, query_data)``: one query's result, a pytree.
QueryReducer = Callable[[Candidates, Any], Any]


def visible_tiles(tile_groups: Array, query_groups: Array | None) -> Array:
    """Tell which tiles hold a row that some query of a block sees. The others are skipped."""
    only = None
    if query_groups is not None:
        only = jnp.where(jnp.all(query_groups == query_groups[0]), query_groups[0], EMPTY)
    return jnp.any(visible(tile_groups, only), axis=-1)


def reduce_one(metric: Metric, rows: Rows, query: Rows, reduce: QueryReducer) -> Any:
    """Reduce a single query's distances, computed pair by pair."""
    if isinstance(metric, Precomputed):
        distances = pad(query.points, len(rows.points))
    else:
        distances = jax.vmap(lambda row: measure(metric, Pair(query.points, row)))(rows.points)
    seen = visible(rows.groups, query.groups)
    band = tie_band(metric, rows.points)
    return reduce(
        Candidates(hide(distances, seen), seen, rows.data, band, query.groups), query.data
    )


def block_size(n_rows: int, n_queries: int, tiling: Tiling) -> int:
    """Return how many queries ``reduce_block`` should take at a time."""
    fitting = 1 << max(5, (tiling.strip // n_rows).bit_length() - 1)
    return even_share(n_queries, min(fitting, tiling.queries // 4), 16 if n_queries > 8 else 8)


def reduce_block(
    metric: Metric, rows: Rows, block: Rows, reduce: QueryReducer, tiling: Tiling
) -> Any:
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

    def one_tile(tile: tuple[Array, Array, Array]) -> Array:
        if for_accelerator():  # It would wait for the host at each conditional.
            return evaluate(*tile[1:])
        # The conditional also keeps XLA from fusing the tile's slicing into the kernel.
        return lax.cond(tile[0], evaluate, skip, *tile[1:])

    tiles = lax.map(jax.checkpoint(one_tile), (visible_tiles(groups, block.groups), points, groups))

    def one(distances: Array, query: Rows) -> Any:
        seen = visible(rows.groups, query.groups)
        band = tie_band(metric, rows.points)
        return reduce(Candidates(distances, seen, rows.data, band, query.groups), query.data)

    return jax.vmap(one, (1, 0))(join(tiles, n), block)
