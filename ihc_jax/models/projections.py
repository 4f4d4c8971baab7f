"""Maps of the rows that are learned before distances are measured, such as NCA's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy import ndarray
from scipy.optimize import minimize

from ..common import AnyArray, bucket, pad, scramble, split
from ..core.arrays import exp, log
from ..core.search import EMPTY, Rows, hidden
from ..functions.dispatch import dispatch
from ..metrics import Euclidean, Manhattan, Metric, Projected
from .groups import row_keys, units_of
from .preparation import Scaling

#: Added to a row's chance of a right answer, so that no hopeless row can dominate the loss.
FLOOR = 0.3
#: The distance below which the loss stops telling rows apart, and so stays smooth.
SOFTNESS = 0.1
#: The queries whose gradient is one item of work.
_BLOCK = 128


def in_order(rows: ndarray, codes: ndarray, groups: ndarray | None) -> tuple[ndarray, ...]:
    """Sort rows by class and value, so that not even rounding depends on their order.

    Return them with their codes and their units. One unit alone is taken apart.
    """
    order = np.lexsort((*([] if groups is None else [groups]), *rows.T, codes))
    units = units_of(row_keys(rows[order]), None if groups is None else groups[order])
    return rows[order], codes[order], units if units.any() else units_of(order, None)


def column_ranks(rows: ndarray) -> ndarray:
    """Replace each value by its place among the distinct values of its column."""
    return np.stack([np.unique(c, return_inverse=True)[1].astype(np.int32) for c in rows.T], 1)


def shuffled_order(ranks: ndarray, labels: ndarray) -> ndarray:
    """Order rows by label and then by a hash that ignores the columns' order and units."""
    keys = np.zeros(len(ranks), np.uint64)
    for column in ranks.T[ranks.any(axis=0)]:
        values = scramble(column)
        keys += scramble(values + scramble(values ^ labels.astype(np.uint64)).sum())
    return np.lexsort((keys, labels))


def spread_over(n: int, most: int | None) -> ndarray:
    """Return at most ``most`` evenly spaced indices. Rows in class order come stratified."""
    size = n if most is None else min(n, most)
    return np.arange(size) * n // size


def _lifted(x: Array, q: Array) -> tuple[Array, Array]:
    xx, qq = (jnp.sum(a * a, axis=1, keepdims=True) for a in (x, q))
    return jnp.hstack([x, xx, jnp.ones_like(xx)]), jnp.hstack([-2 * q, jnp.ones_like(qq), qq])


def _gradients(shared: tuple[Array, Rows], blocks: Rows) -> Any:
    """Kernel: the loss of each block of queries, and its gradient with respect to the axes.

    Automatic differentiation gives the same, but holds more blocks. Cancellation in the squared
    distances is harmless, since the rows are centred and the loss is smooth.
    """
    axes, rows = shared

    def one_block(block: Rows) -> tuple[Array, Array]:
        (x, q), back = jax.vjp(
            lambda a: (Projected._apply(a, rows.points), Projected._apply(a, block.points)), axes
        )
        known, asked = _lifted(x, q)
        squares = hidden(known @ asked.T, rows.groups[:, None], block.groups[None])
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
    codes: ndarray,
    start: ndarray,
    penalty: float,
    max_iter: int,
    max_queries: int | None,
    units: ndarray,
) -> tuple[ndarray, int]:
    """Return the axes that minimise the loss on standardised ``rows``, and the steps taken.

    ``start`` is a vector of weights or a square matrix, and the result has its shape.
    """
    n, width = rows.shape
    if len(np.unique(codes)) == 1:
        return start, 0
    extra = max(16, 1 << (width - 1).bit_length()) - width  # Widths share compiled code too.
    points: AnyArray = np.pad(rows, ((0, 0), (0, extra)))
    asked = spread_over(n, max_queries)
    blocks = split(Rows(points[asked], units[asked], codes[asked]), _BLOCK)
    counted = pad(np.ones(len(asked), bool), blocks.groups.size, False).reshape(-1, _BLOCK)
    blocks = blocks._replace(data=(blocks.data, counted))
    size = bucket(n)
    known = Rows(pad(points, size), pad(units, size, EMPTY), pad(codes, size))

    def objective(flat: ndarray) -> tuple[float, ndarray]:
        axes = np.pad(flat.reshape(start.shape), (0, extra)).astype(rows.dtype)
        losses, slopes = dispatch(_gradients, (axes, known), blocks, chunks=(1,))
        slope = slopes.sum(axis=0, dtype=np.float64)[(slice(width),) * start.ndim].ravel()
        value = losses.sum(dtype=np.float64) + penalty * np.sum(flat**2) / 2
        return value / len(asked), (slope + penalty * flat) / len(asked)

    options = {"maxiter": max_iter, "ftol": 1e-6}
    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape), int(found.nit)


#: The principal components that a learned matrix acts on. Its cost grows with their square.
_COMPONENTS = 64
#: Steps of the optimiser. Stopping early is cheap, and overfits less.
_STEPS = 25


class LinearMap(NamedTuple):
    """Standardises rows, and multiplies them by a matrix."""

    standardise: Scaling
    matrix: ndarray

    def __call__(self, rows: ndarray) -> ndarray:
        return np.asarray(self.standardise(rows) @ self.matrix, rows.dtype)


class RankMap(NamedTuple):
    """Replaces each value by its weighted rank among the training rows."""

    columns: ndarray  # (features, n), each sorted
    weights: ndarray

    def __call__(self, rows: ndarray) -> ndarray:
        ranks = [
            np.searchsorted(known, asked, "left") + np.searchsorted(known, asked, "right")
            for known, asked in zip(self.columns, rows.T, strict=True)
        ]
        return np.asarray(np.stack(ranks, axis=1) * self.weights, rows.dtype)


#: Called on rows, it returns them mapped.
LearnedMap = LinearMap | RankMap


def _principal(rows: ndarray) -> LinearMap:
    """Rotate standardised rows, which changes no distance, and keep the leading components."""
    standardise = Scaling.for_learning(rows)
    directions = np.linalg.svd(standardise(rows).astype(float), full_matrices=False)[2]
    return LinearMap(standardise, directions[:_COMPONENTS].T)


def ledoit_wolf(centred: ndarray) -> ndarray:
    """Return the covariance, shrunk towards a multiple of the identity (Ledoit and Wolf, 2004)."""
    n, width = centred.shape
    covariance = centred.T @ centred / n
    target = np.eye(width) * np.trace(covariance) / width
    noise = (np.mean(np.sum(centred**2, axis=1) ** 2) - np.sum(covariance**2)) / n
    gap = np.sum((covariance - target) ** 2)
    return covariance + (min(noise / gap, 1) if gap > 0 else 0) * (target - covariance)


def _whitened(rows: ndarray, codes: ndarray, *_: object) -> tuple[LearnedMap, Metric]:
    """Mahalanobis distance, with the shrunk covariance of rows about their own class's mean."""
    projection = _principal(rows)
    spread = projection(rows).astype(float)
    for label in np.unique(codes):
        spread[codes == label] -= spread[codes == label].mean(axis=0)
    variances, directions = np.linalg.eigh(ledoit_wolf(spread))
    matrix = projection.matrix @ directions / np.sqrt(variances + 1e-3)
    return projection._replace(matrix=matrix), Euclidean()


def _ranked(rows: ndarray, codes: ndarray, *tests: Any) -> tuple[LearnedMap, Metric]:
    """Manhattan distance between ranks within each column, with learned weights."""
    projection = RankMap(np.sort(rows.T), np.ones(rows.shape[1]))
    ranks = projection(rows)
    standardise = Scaling.for_learning(ranks)
    weights, _ = fit_nca(standardise(ranks), codes, projection.weights, 1.0, _STEPS, *tests)
    return projection._replace(weights=np.abs(weights) * standardise.factor), Manhattan()


def _projected(rows: ndarray, codes: ndarray, *tests: Any) -> tuple[LearnedMap, Metric]:
    """Euclidean distance after a learned linear map: neighbourhood components analysis."""
    projection = _principal(rows)
    axes, _ = fit_nca(
        projection(rows), codes, np.eye(projection.matrix.shape[1]), 3.0, _STEPS, *tests
    )
    return projection._replace(matrix=projection.matrix @ axes), Euclidean()


#: Each takes rows, their codes, the most queries for a loss and the rows' units. It gives a map and
#: its metric.
LEARNERS = {"whitened": _whitened, "ranked": _ranked, "projected": _projected}
