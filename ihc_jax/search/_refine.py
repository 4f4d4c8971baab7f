"""Exact distances on the host, from kernels whose shapes do not depend on the number of rows."""

import jax
import numpy as np
from jax import Array

from ihc_jax.common import AnyArray, aligned, round_up, split
from ihc_jax.metrics import UNROLLED, Metric, Pair, Tile, measure
from ihc_jax.search._candidates import hide
from ihc_jax.search._compiling import stage

#: The coordinates that one call of a kernel takes.
_BATCH = 2**17


@stage
def _paired(metric: Metric, queries: Array, rows: Array) -> Array:
    def one(query: Array, row: Array) -> Array:
        if len(row) > UNROLLED:
            return measure(metric, Pair(query, row))
        return measure(metric, Tile(query[:, None], row[None]))[0, 0]  # It rounds as a tile does.

    return hide(jax.vmap(one)(queries, rows), True)


def refine(
    metric: Metric, queries: AnyArray, rows: AnyArray, asked: AnyArray, listed: AnyArray
) -> AnyArray:
    """Return the distance of each pair of an ``asked`` query and a ``listed`` row."""
    n, width = len(asked), rows.shape[1]
    size = min(round_up(_BATCH // width + 1, 64), 2048)
    asked, listed = split((asked, listed), size)
    distances, sides = np.empty(asked.shape, rows.dtype), aligned((2, size, width), rows.dtype)
    for i in range(len(distances)):
        queries.take(asked[i], 0, sides[0], "clip")
        rows.take(listed[i], 0, sides[1], "clip")
        distances[i] = _paired(metric, *sides)
    return distances.ravel()[:n]
