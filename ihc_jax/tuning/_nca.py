"""Axes along which rows have neighbours of their own class, learned by gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.optimize import minimize

from ihc_jax.common import AnyArray, exp, log, pad, scramble, split
from ihc_jax.metrics import Metric, Pairs, Tile
from ihc_jax.search import Rows, Tiling, dispatch, stored, sweep

#: Added to a row's chance of a right answer, so that no hopeless row can dominate the loss.
FLOOR = 0.3
#: The distance below which the loss stops telling rows apart, and so stays smooth.
SOFTNESS = 0.1
#: The queries whose gradient is one item of work.
_BLOCK = 128


def canonical_order(rows: NDArray[Any], codes: NDArray[np.int32]) -> NDArray[np.intp]:
    """Sort rows by class and value, so that not even rounding depends on their order."""
    return np.lexsort((*rows.T, codes))


def column_ranks(rows: NDArray[Any]) -> NDArray[np.int32]:
    """Replace each value by its place among the distinct values of its column."""
    return np.stack([np.unique(c, return_inverse=True)[1].astype(np.int32) for c in rows.T], 1)


def shuffled_order(ranks: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """Order rows by label and then by a hash that ignores the columns' order and units."""
    keys = np.zeros(len(ranks), np.uint64)
    for column in ranks.T[ranks.any(axis=0)]:
        values = scramble(column)
        keys += scramble(values + scramble(values ^ labels.astype(np.uint64)).sum())
    return np.lexsort((keys, labels))


def spread_over(n: int, most: int | None) -> NDArray[np.intp]:
    """Return at most ``most`` evenly spaced indices. Rows in class order come stratified."""
    size = n if most is None else min(n, most)
    return np.arange(size) * n // size


class _Product(Metric):
    """The inner product, which is the squared distance between rows that ``_lifted`` made."""

    def _measure(self, pairs: Pairs) -> Array:
        if isinstance(pairs, Tile):
            return pairs.dot()
        return pairs.apply(jnp.dot)


def _lifted(x: Array, q: Array) -> tuple[Array, Array]:
    xx, qq = (jnp.sum(a * a, axis=1, keepdims=True) for a in (x, q))
    return jnp.hstack([x, xx, jnp.ones_like(xx)]), jnp.hstack([-2 * q, jnp.ones_like(qq), qq])


def _project(points: Array, axes: Array) -> Array:
    return points * axes[None] if axes.ndim == 1 else points @ axes


def _gradients(shared: tuple[Array, Rows], blocks: Rows, tiling: Tiling) -> Any:
    """Kernel: the loss of each block of queries, and its gradient with respect to the axes.

    Differentiating through ``sweep`` gives the same, but computes every tile again. Cancellation
    in the squared distances is harmless, since the rows are centred and the loss is smooth.
    """
    axes, rows = shared

    def one_block(block: Rows) -> tuple[Array, Array]:
        (x, q), back = jax.vjp(
            lambda a: (_project(rows.points, a), _project(block.points, a)), axes
        )
        known, asked = (
            Rows(a, r.groups) for a, r in zip(_lifted(x, q), (rows, block), strict=True)
        )
        squares = sweep(_Product(), known, asked, lambda seen, _: seen.distances, tiling).T
        distances = jnp.sqrt(jnp.maximum(squares, 0) + SOFTNESS**2)  # (rows, queries)

        labels, counted = block.data
        friends = rows.data[:, None] == labels[None]
        odds = exp(distances.min(axis=0, keepdims=True) - distances)
        total = odds.sum(axis=0, keepdims=True)
        right = jnp.where(friends, odds, 0).sum(axis=0, keepdims=True) / total
        steepness = jnp.where(counted[None], 1 / (total * (FLOOR + right)), 0)
        slopes = odds / distances * jnp.where(friends, 1 - right, -right) * steepness

        by_row = slopes.sum(axis=1)[:, None] * x - slopes @ q
        by_query = slopes.sum(axis=0)[:, None] * q - (x.T @ slopes).T
        loss = -jnp.sum(log(FLOOR + right[0]), where=counted)
        return loss, back((by_row, by_query))[0]

    with jax.default_matmul_precision("highest"):
        return lax.map(one_block, blocks)


def fit_nca(
    rows: AnyArray,
    codes: NDArray[np.int32],
    start: NDArray[Any],
    penalty: float,
    max_iter: int,
    max_queries: int | None,
) -> tuple[NDArray[np.float64], int]:
    """Return the axes that minimise the loss on standardised ``rows``, and the steps taken.

    ``start`` is a vector of weights or a square matrix, and the result has its shape.
    """
    n, width = rows.shape
    if len(np.unique(codes)) == 1:
        return start, 0
    extra = max(16, 1 << (width - 1).bit_length()) - width  # Widths share compiled code too.
    points: AnyArray = np.pad(rows, ((0, 0), (0, extra)))
    index, asked = np.arange(n, dtype=np.int32), spread_over(n, max_queries)
    blocks = split(Rows(points[asked], index[asked], codes[asked]), _BLOCK)
    counted = pad(np.ones(len(asked), bool), blocks.groups.size, False).reshape(-1, _BLOCK)
    blocks, known = blocks._replace(data=(blocks.data, counted)), stored(points, index, codes)

    def objective(flat: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        axes = np.pad(flat.reshape(start.shape), (0, extra)).astype(rows.dtype)
        losses, slopes = dispatch(_gradients, (axes, known), blocks, chunks=(1,))
        slope = slopes.sum(axis=0, dtype=np.float64)[(slice(width),) * start.ndim].ravel()
        value = losses.sum(dtype=np.float64) + penalty * np.sum(flat**2) / 2
        return value / len(asked), (slope + penalty * flat) / len(asked)

    options = {"maxiter": max_iter, "ftol": 1e-6}
    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape), int(found.nit)
