"""Each row's distance to the nearest row of another group, with every pair measured once.

``sweep`` would measure a pair from both ends, which is most of the cost of a cross-validation.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common import split
from ihc_jax.metrics import Metric, Tile, measure
from ihc_jax.search._blocks import Tiling, even_share
from ihc_jax.search._candidates import EMPTY, Rows, hide, visible


def mutual_gaps(metric: Metric, rows: Rows, tiling: Tiling) -> Array:
    """Return that distance for each of ``rows``, under a symmetric metric.

    Memory grows with the square of the number of tiles, so this is for rows too few to shortlist.
    """
    n = len(rows.points)
    side = even_share(n, tiling.rows // 2, 8)
    points, groups = split(rows.points, side), split(rows.groups, side, EMPTY)
    upper, lower = np.triu_indices(len(points))

    def seen(down: Array, across: Array) -> Array:
        return visible(down[:, None], across[None]) & (across != EMPTY)[None]

    def evaluate(down: Rows, across: Rows) -> Array:
        distances = measure(metric, Tile(across.points, down.points))
        distances = hide(distances, seen(down.groups, across.groups))
        return jnp.stack([distances.min(axis=1), distances.min(axis=0)])

    def skip(down: Rows, across: Rows) -> Array:
        return jnp.full((2, side), jnp.inf, points.dtype)

    def one(pair: tuple[Array, Array, Array]) -> Array:
        wanted, i, j = pair
        return lax.cond(
            wanted, evaluate, skip, Rows(points[i], groups[i]), Rows(points[j].T, groups[j])
        )

    # Two tiles are skipped if they hold one group between them.
    most = groups.max(axis=1)
    least = jnp.where(groups == EMPTY, most.max(), groups).min(axis=1)
    wanted = jnp.maximum(most[upper], most[lower]) > jnp.minimum(least[upper], least[lower])
    found = lax.map(one, (wanted, upper.astype(np.int32), lower.astype(np.int32)))

    # For each tile, where its minima against every tile lie among those found.
    places, firsts = np.empty((len(points), len(points)), np.int32), 2 * np.arange(len(upper))
    places[upper, lower], places[lower, upper] = firsts, firsts + 1
    return found.reshape(-1, side)[places].min(axis=1).ravel()[:n]
