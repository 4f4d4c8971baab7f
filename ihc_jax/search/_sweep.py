"""The one pass of queries over stored rows, on which every search and vote is a reducer."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ihc_jax.metrics import Metric
from ihc_jax.search._blocks import CPU, Tiling, map_blocks
from ihc_jax.search._exact import EMPTY, Reducer, Rows, block_size, reduce_block, reduce_one
from ihc_jax.search._shortlist import Horizon, reduce_shortlists

#: Rows from which a metric's screen takes its centre and scale.
_SAMPLE = 27
#: Stored rows from which a shortlist saves time on a CPU.
SHORTLIST_FROM = 16 * CPU.rows


def sweep(
    metric: Metric,
    rows: Rows,
    queries: Rows,
    reduce: Reducer,
    tiling: Tiling,
    horizon: Horizon | None = None,
) -> Any:
    """Return ``reduce(candidates, query.data)`` for each query, stacked, in linear memory.

    Parameters
    ----------
    metric
        Ready for these rows: see ``Metric._ready``.
    rows
        The stored rows, padding last, with a group for each.
    queries
        At least one.
    reduce
        Written for one query.
    tiling
        The platform's, as ``dispatch`` passes it to a kernel.
    horizon
        If given, ``reduce`` may be shown a shortlist in place of all rows.
    """
    (n, width), m = rows.points.shape, len(queries.points)

    def pair_by_pair(block: Rows) -> Any:
        return jax.vmap(lambda query: reduce_one(metric, rows, query, reduce))(block)

    if m * n * width <= tiling.tiny:
        return pair_by_pair(queries)
    if m < 8:  # Too few to fill the vector lanes.
        return map_blocks(pair_by_pair, queries, 1)
    if horizon and m >= 32 and n >= SHORTLIST_FROM * tiling.rows // CPU.rows and horizon.cells < 64:
        present = jnp.sum(rows.groups != EMPTY, dtype=jnp.int32)
        sample = rows.points[jnp.arange(_SAMPLE, dtype=jnp.int32) * (present // _SAMPLE)]
        screen = lax.stop_gradient(metric)._screen(lax.stop_gradient(sample))
        if screen:
            return reduce_shortlists(metric, screen, rows, queries, reduce, horizon, tiling)
    return map_blocks(
        lambda block: reduce_block(metric, rows, block, reduce, tiling),
        queries,
        block_size(n, m, tiling),
    )
