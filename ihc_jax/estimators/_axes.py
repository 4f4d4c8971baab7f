"""Axes along which rows have neighbours of their own class, learned by gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.optimize import minimize

from ihc_jax._checks import AnyArray
from ihc_jax.metrics import Metric
from ihc_jax.metrics._base import pytree
from ihc_jax.metrics._pairs import Pairs
from ihc_jax.search._blocks import Tiling, pad, split
from ihc_jax.search._dispatch import dispatch
from ihc_jax.search._exact import Candidates, Rows
from ihc_jax.search._neighbours import stored
from ihc_jax.search._sweep import sweep

#: Added to a row's chance of a right answer, so that no hopeless row can dominate the loss.
FLOOR = 0.3
#: The distance below which the loss stops telling rows apart, and so stays smooth.
SOFTNESS = 0.1
#: The queries whose gradient is one item of work.
_BLOCK = 128


class Standardiser(NamedTuple):
    """Gives each column mean 0 and deviation 1, whatever its size. A constant one becomes 0."""

    centre: NDArray[Any]
    factor: NDArray[Any]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> "Standardiser":
        size = np.maximum(np.abs(rows).max(axis=0), np.finfo(rows.dtype).tiny)
        small = rows.astype(np.float64) / size
        spread = small.std(axis=0) * size
        varies = spread > np.finfo(rows.dtype).tiny / np.finfo(rows.dtype).eps
        return cls(small.mean(axis=0) * size, varies / np.where(varies, spread, 1))

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((rows / 2 - self.centre / 2) * self.factor * 2, rows.dtype)


def canonical_order(rows: NDArray[Any], codes: NDArray[np.int32]) -> NDArray[np.intp]:
    """Sort rows by class and value, so that not even rounding depends on their order."""
    return np.lexsort((*rows.T, codes))


def spread_over(n: int, most: int | None) -> NDArray[np.intp]:
    """Return at most ``most`` evenly spaced indices. Of rows in class order, they are stratified."""
    size = n if most is None else min(n, most)
    return np.arange(size) * n // size


@pytree
class _Smoothed(Metric):
    """Euclidean distance by inner products, rounded off near 0. It serves the loss alone."""

    def _measure(self, pairs: Pairs) -> Array:
        def between(x: Array, y: Array) -> Array:
            square = jnp.sum(x * x) + jnp.sum(y * y) - 2 * jnp.dot(x, y, precision="highest")
            return jnp.sqrt(jnp.maximum(square, 0) + SOFTNESS**2)

        return pairs.apply(between)


def project(points: AnyArray, axes: AnyArray) -> AnyArray:
    """Apply a weight for each feature, or a matrix."""
    return points * axes[None] if axes.ndim == 1 else points @ axes


def _surprise(candidates: Candidates, query: tuple[Array, Array]) -> Array:
    """Return the loss of one query, which picks a neighbour with odds ``exp(-distance)``."""
    (distances, _, labels), (label, counted) = candidates, query
    odds = jnp.exp(lax.stop_gradient(distances.min()) - distances)
    right = jnp.sum(jnp.where(labels == label, odds, 0)) / jnp.sum(odds)
    return jnp.where(counted, -jnp.log(FLOOR + right), 0)


def _gradients(shared: tuple[Array, Rows], blocks: Rows, tiling: Tiling) -> Any:
    """Kernel: the loss of each block of queries, and its gradient with respect to the axes."""
    axes, rows = shared

    def loss(axes: Array, block: Rows) -> Array:
        known, asked = (r._replace(points=project(r.points, axes)) for r in (rows, block))
        return jnp.sum(sweep(_Smoothed(), known, asked, _surprise, tiling))

    return lax.map(lambda block: jax.value_and_grad(loss)(axes, block), blocks)


def learn_axes(
    rows: NDArray[Any],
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
    points, index = np.pad(rows, ((0, 0), (0, extra))), np.arange(n, dtype=np.int32)
    asked = spread_over(n, max_queries)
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
