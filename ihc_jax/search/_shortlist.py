"""A shortlist from cheap lower bounds, with a proof for each query that nothing was missed.

The rows are dealt into small cells, and one fast pass finds a lower bound on the best score in each.
The rows of the few best cells are then measured exactly. If the bound of the next cell lies beyond
what that gave, the result is proved. Otherwise, as when many rows tie, all rows are measured.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.metrics import Metric
from ihc_jax.metrics._base import Screen
from ihc_jax.search._blocks import Tiling, even_share, join, map_blocks, pad, split
from ihc_jax.search._exact import (
    EMPTY,
    Reducer,
    Rows,
    block_size,
    reduce_block,
    reduce_one,
    smallest,
    visible_tiles,
)


class Horizon(NamedTuple):
    """A reducer's promise that distant rows cannot change its result.

    A row is beyond the horizon if ``shrink * distance - pull`` exceeds ``limit(result)``.
    """

    k: int  #: How many rows usually lie within it.
    limit: Callable[[Any], Array]
    pull: Array | None = None  # (rows,)
    shrink: float = 1.0

    @property
    def cells(self) -> int:
        """How many cells are measured exactly. This affects speed alone."""
        return self.k + 3 + self.k // 8


def _cell_bounds(screen: Screen, tiles: Rows, block: Rows, shrink: float) -> Array:
    """Bound the scores in each cell, as ``(sections, height, queries)``.

    ``tiles`` is ``(sections, tiles, height, ...)``, with each row's pull as its data. A cell is
    the rows at one height in all tiles of a section, so that its minimum is taken elementwise.
    """
    queries = jax.tree.map(jnp.transpose, screen.sketch(block.points))
    depth, height = tiles.groups.shape[1:]
    dtype = block.points.dtype
    wanted = visible_tiles(tiles.groups, block.groups)

    def section(s: Array) -> Array:
        def fetch(after: Array | int) -> tuple[Array, Rows]:
            t = jnp.arange(depth)
            first = jnp.min(jnp.where(wanted[s] & (t > after), t, depth))
            tile = jax.tree.map(lambda a: a[s, first], tiles)
            return first, tile._replace(points=screen.sketch(tile.points))

        # As in Tile.fold, each step fetches the next step's operands.
        def step(carry: tuple[Array, Array, Rows]) -> tuple[Array, Array, Rows]:
            best, t, tile = carry
            scores = screen.bound(queries, tile.points) * shrink - tile.data[:, None]
            if block.groups is not None:
                scores = jnp.where(tile.groups[:, None] == block.groups[None], jnp.inf, scores)
            # Subtracting covers flushed subnormals, and spares LLVM's slow masked store.
            return jnp.where(best < scores, best, scores) - jnp.finfo(dtype).tiny, *fetch(t)

        start = jnp.full((height, len(block.points)), jnp.inf, dtype)
        return lax.while_loop(lambda carry: carry[1] < depth, step, (start, *fetch(-1)))[0]

    bounds: Array = lax.map(section, jnp.arange(len(wanted)))
    return bounds


def _best_cells(bounds: Array, count: int) -> tuple[Array, Array]:
    """Pick ``count`` cells of one query's ``(sections, height)``, and bound all the others."""
    sections, height = bounds.shape
    heights = jnp.arange(height, dtype=jnp.int32)
    lows, heights = smallest(bounds.min(axis=0), heights, count + 1, jnp.array(True))
    cells = jnp.arange(sections, dtype=jnp.int32)[:, None] * height + heights[None, :count]
    near = bounds.at[:, heights[:count]].get(mode="clip")
    nearest, cells = smallest(near.ravel(), cells.ravel(), count + 1, jnp.array(True))
    return cells[:count], jnp.minimum(lows[count], nearest[count])


def reduce_shortlists(
    metric: Metric,
    screen: Screen,
    rows: Rows,
    queries: Rows,
    reduce: Reducer,
    horizon: Horizon,
    tiling: Tiling,
) -> Any:
    """Reduce each query's shortlist, or all rows where the shortlist cannot be proved enough."""
    (n, width), m, height = rows.points.shape, len(queries.points), tiling.rows
    sections = 4 if width <= 16 else 8 if width <= 256 else 16
    depth = math.ceil(n / (sections * height))
    size = sections * depth * height
    padded = Rows(pad(rows.points, size), pad(rows.groups, size, EMPTY), pad(rows.data, size))
    pull = 0 if horizon.pull is None else pad(horizon.pull, size)
    pull = jnp.where(padded.groups == EMPTY, jnp.array(-jnp.inf, rows.points.dtype), pull)
    tiles = lax.stop_gradient(split(split(padded._replace(data=pull), height), depth))

    def shortlist(block: Rows) -> tuple[Array, Array]:
        bounds = _cell_bounds(screen, tiles, block, horizon.shrink)
        return jax.vmap(lambda b: _best_cells(b, horizon.cells), 2)(bounds)

    def measure(query: Rows, cells: Array) -> Any:
        firsts = cells // height * (depth * height) + cells % height
        chosen = (firsts[:, None] + height * jnp.arange(depth, dtype=jnp.int32)[None]).ravel()
        listed = jax.tree.map(lambda a: a.at[chosen].get(mode="clip"), padded)
        return reduce_one(metric, listed, query, reduce)

    plain = lax.stop_gradient(queries._replace(data=None))
    cells, beyond = map_blocks(shortlist, plain, even_share(m, tiling.queries, 8))
    batch = max(1, tiling.strip // 8 // (horizon.cells * depth * width))
    results = map_blocks(lambda b: jax.vmap(measure)(*b), (queries, cells), even_share(m, batch))
    proved = beyond > jax.vmap(horizon.limit)(results)
    return _redo(
        lambda block: reduce_block(metric, rows, block, reduce, tiling),
        queries,
        results,
        ~proved,
        min(block_size(n, m, tiling), tiling.queries // 16),
    )


def _redo(
    function: Callable[[Rows], Any], queries: Rows, results: Any, failed: Array, size: int
) -> Any:
    """Replace the ``failed`` results, gathering their queries into as few blocks as possible."""
    m = len(failed)
    (order,) = jnp.nonzero(failed, size=m, fill_value=m)

    def block(chosen: Array) -> Any:
        def pick(tree: Any) -> Any:
            return jax.tree.map(lambda a: a[jnp.where(chosen < m, chosen, chosen[0] % m)], tree)

        return lax.cond(chosen[0] < m, lambda: function(pick(queries)), lambda: pick(results))

    redone = join(lax.map(jax.checkpoint(block), split(order, size, m)), m)
    return jax.tree.map(lambda old, new: old.at[order].set(new, mode="drop"), results, redone)
