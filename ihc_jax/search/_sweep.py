"""The one pass of queries over stored rows, on which every search and vote is a reducer."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ihc_jax.metrics import Metric, lower_bound
from ihc_jax.search._blocks import CPU, Tiling, map_blocks
from ihc_jax.search._exact import EMPTY, Reducer, Rows, block_size, reduce_block, reduce_one
from ihc_jax.search._shortlist import PruningBound, reduce_shortlists

#: Rows from which a metric's lower bound takes its centre and scale.
_SAMPLE = 27
#: Stored rows from which a shortlist saves time on a CPU.
SHORTLIST_FROM = 16 * CPU.rows


def sweep(
    metric: Metric,
    rows: Rows,
    queries: Rows,
    reduce: Reducer,
    tiling: Tiling,
    pruning: PruningBound | None = None,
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
    pruning
        If given, ``reduce`` may be shown a shortlist in place of all rows.
    """
    (n, width), m = rows.points.shape, len(queries.points)

    def pair_by_pair(block: Rows) -> Any:
        return jax.vmap(lambda query: reduce_one(metric, rows, query, reduce))(block)

    if m * n * width <= tiling.tiny:
        return pair_by_pair(queries)
    if m < 8:  # Too few to fill the vector lanes.
        return map_blocks(pair_by_pair, queries, 1)
    if pruning and m >= 32 and n >= SHORTLIST_FROM * tiling.rows // CPU.rows and pruning.cells < 64:
        present = jnp.sum(rows.groups != EMPTY, dtype=jnp.int32)
        sample = rows.points[jnp.arange(_SAMPLE, dtype=jnp.int32) * (present // _SAMPLE)]
        lower = lower_bound(lax.stop_gradient(metric), lax.stop_gradient(sample))
        if lower:
            return reduce_shortlists(metric, lower, rows, queries, reduce, pruning, tiling)
    return map_blocks(
        lambda block: reduce_block(metric, rows, block, reduce, tiling),
        queries,
        block_size(n, m, tiling),
    )
