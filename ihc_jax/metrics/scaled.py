"""Metrics for numbers, in units that are taken from the training rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy import ndarray

from ..common import AnyArray, as_array, as_finite, check_memory, needs_jax
from ..core import metrics as formulas
from ..core.arrays import constant, namespace, power, where
from ..core.search import Embedding, in_blocks
from .base import Metric, Weighted, weigh
from .others import are_equal
from .own import each_pair


def statistic() -> Any:
    """Declare a field that ``fit`` fills."""
    return dataclasses.field(default=None, kw_only=True, repr=False)


class Scaled(Metric):
    """A metric that measures each column in units taken from the training rows."""

    #: For each column, a power of two that brings it near 1. Multiplying by it is exact, and then
    #: neither a spread nor its reciprocal can overflow.
    _prescale: AnyArray | None = statistic()

    @property
    def _fitted(self) -> bool:
        return self._prescale is not None

    def _check(self, n_features: int) -> None:
        if self._prescale is not None and len(self._prescale) != n_features:
            raise ValueError(
                f"The metric was fitted to {len(self._prescale)} features but the rows have "
                f"{n_features}. Fit it to rows with the same columns."
            )
        super()._check(n_features)

    def _prescaled(self, rows: AnyArray) -> AnyArray:
        edge = jnp.finfo(rows.dtype).max / 4
        return (rows * self._prescale).clip(-edge, edge)


def training_matrix(metric: Metric, X: ArrayLike) -> ndarray:
    """Return checked rows on the host, in float32 if they came so and in float64 otherwise."""
    rows = as_array(X, "X")
    if needs_jax(rows):
        raise ValueError(
            "A metric cannot be fitted under jit or vmap. Fit it first and pass it in."
        )
    if rows.ndim != 2 or rows.size == 0:
        raise ValueError(
            f"X must have shape (rows, features), with at least one of each, but has shape "
            f"{rows.shape}. Use reshape(-1, 1) for one feature."
        )
    dtype = np.float32 if rows.dtype == np.float32 else np.float64
    return as_finite(np.asarray(rows), dtype, "X", allow_nan=metric._allows_nan)


def prescales(rows: ndarray) -> ndarray:
    """Return ``Scaled._prescale`` for these rows."""
    _, exponent = np.frexp(np.fmax.reduce(np.abs(rows), axis=0, initial=0))
    most = -np.finfo(rows.dtype).minexp
    return np.ldexp(1.0, np.clip(-exponent, -most, most))


def extent(values: ndarray) -> float:
    return float(np.ptp(values))


def deviation(values: ndarray) -> float:
    """Return the sample standard deviation. Sorting makes its rounding independent of row order."""
    return float(np.std(np.sort(values) - values.min(), ddof=1))


def inverse_spreads(prescaled: ndarray, spread: Callable[[ndarray], float]) -> ndarray:
    """Return one over the spread of each column's known values, or 0 if they are all equal."""
    known = (column[~np.isnan(column)] for column in prescaled.T)
    return np.array([1 / spread(v) if len(v) and extent(v) > 0 else 0.0 for v in known])


class SEuclidean(Scaled, Weighted):
    r"""Standardised Euclidean distance, :math:`\sqrt{\sum_k w_k (x_k - y_k)^2 / s_k^2}`.

    ``fit`` takes the sample variances :math:`s_k^2`. A column that was constant is ignored.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.SEuclidean().fit([[0], [4], [8]])
    >>> float(metric([0], [8]))
    2.0
    """

    _inverse_spread: AnyArray = statistic()

    _CALLS = ("euclidean",)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the variances of these rows."""
        rows = training_matrix(self, X)
        prescale = prescales(rows)
        return dataclasses.replace(
            self, _prescale=prescale, _inverse_spread=inverse_spreads(rows * prescale, deviation)
        )

    _ON_NUMPY = True

    def _weights(self) -> AnyArray:
        return weigh(self._inverse_spread**2, self.weights)

    def _formula(self, x: Array, y: Array) -> Array:
        return formulas.euclidean(self._prescaled(x), self._prescaled(y), self._weights())

    def _embedding(self, n_features: int) -> Embedding:
        return Embedding(lambda rows: (self._prescaled(rows), 0), self._weights())


def _whitening(centred: ndarray, prescale: ndarray, eps: float) -> ndarray:
    """Return a square ``W`` such that ``W @ W.T`` is the pseudo-inverse of the covariance.

    The rank is judged on standardised columns, so that a small unit is not taken for no variance.
    """
    inverse_spread = inverse_spreads(centred, deviation)
    whitening = np.zeros((len(inverse_spread), len(inverse_spread)))
    varies = inverse_spread > 0
    if not varies.any():
        return whitening
    inverse_spread = inverse_spread[varies]
    standard = centred[:, varies] * inverse_spread / np.sqrt(len(centred) - 1)
    _, spreads, axes = np.linalg.svd(np.linalg.qr(standard, mode="r"), full_matrices=False)
    kept = spreads > spreads[0] * np.clip(4 * eps * inverse_spread.max(), 3e-8, 1e-3)
    axes = axes[kept]
    # Project onto the rows' span at right angles in their own units.
    if len(axes) < len(inverse_spread):
        log_units = -np.log2(inverse_spread) - np.log2(prescale[varies])
        units = np.exp2(np.maximum(log_units - log_units.max(), -20))
        axes = np.linalg.pinv((axes * units).T) * units
    whitening[varies, : len(axes)] = inverse_spread[:, None] * axes.T / spreads[kept]
    return whitening


def _root(given: ArrayLike, width: int) -> ndarray:
    """Return a matrix whose product with its transpose gives the same distances as this one."""
    matrix = np.asarray(given, float)
    if matrix.shape == (width, width) and np.isfinite(matrix).all():
        units = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]
        values, axes = np.linalg.eigh((matrix + matrix.T) / 2 / units / units.T)
        if values[0] >= -1e-8:
            return units * axes * np.sqrt(values.clip(0))
    raise ValueError(
        f"The inverse covariance must be {width} x {width}, and positive semidefinite."
    )


def _length(vectors: Array) -> Array:
    """Return the Euclidean length of each vector along the last axis, without overflow."""
    return formulas.euclidean(jnp.zeros_like(vectors, shape=vectors.shape[-1]), vectors)


class Mahalanobis(Scaled):
    r"""The distance :math:`\sqrt{(x - y)^\top S^{+} (x - y)}`.

    ``fit`` takes the sample covariance :math:`S`. It may be singular: :math:`S^{+}` is its
    pseudo-inverse, which ignores directions in which the training rows did not vary.

    Parameters
    ----------
    inverse_covariance : array of shape (features, features), optional
        A matrix to use as :math:`S^{+}`, in place of that estimate.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.Mahalanobis().fit([[0, 0], [4, 4], [8, 8]])
    >>> round(float(metric([0, 0], [8, 8])), 4)
    2.0
    """

    inverse_covariance: AnyArray | None = None
    _centre: AnyArray = statistic()
    _whitening: AnyArray = statistic()

    _CALLS = ("euclidean",)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the covariance of these rows."""
        rows = training_matrix(self, X)
        what = f"The covariance of {rows.shape[1]:,} features"
        check_memory(32 * rows.shape[1] ** 2, what, "Reduce them first, or use 'seuclidean'.")
        prescale = prescales(rows)
        prescaled = rows * prescale
        centre = np.median(prescaled, axis=0)
        centred = prescaled - centre
        if self.inverse_covariance is None:
            eps = np.finfo(rows.dtype).eps
            whitening = _whitening(centred - centred.mean(axis=0), prescale, eps)
        else:
            whitening = _root(self.inverse_covariance, len(prescale)) / prescale[:, None]
        return dataclasses.replace(self, _prescale=prescale, _centre=centre, _whitening=whitening)

    def _whiten(self, vectors: AnyArray) -> AnyArray:
        with jax.default_matmul_precision("highest"):
            white = vectors @ self._whitening
        return where(white == white, white, np.inf)

    def _formula(self, x: Array, y: Array) -> Array:
        x, y = self._prescaled(x), self._prescaled(y)

        def by_differences(y: Array) -> Array:
            return each_pair(lambda a, b: _length(self._whiten(a - b)), x, y)

        if x.ndim < 3 or x.shape[-1] <= 8:
            return by_differences(y)

        # Whitening rows is far cheaper than whitening differences, but cancels for a pair that is
        # much closer together than to the centre. Among many features few tiles have such a pair.
        white = self._whiten(x - self._centre), self._whiten(y - self._centre)
        equal = are_equal(x, y)
        distances = jnp.where(equal, 0, formulas.euclidean(*white))
        sound = jnp.all(equal | (16 * distances > sum(map(_length, white))))
        # So few rows are taken at a time that their differences are no larger than the result.
        size = max(1, len(y) // x.shape[-1])
        return lax.cond(sound, lambda: distances, lambda: in_blocks(by_differences, y, size))

    def _embedding(self, n_features: int) -> Embedding:
        def image(rows: AnyArray) -> tuple[AnyArray, AnyArray]:
            # The image and the formula each round by half a step for a feature, and in centring.
            slack = (n_features + 4) * float(np.finfo(rows.dtype).eps)
            gains = slack * power(constant(self._whitening**2).sum(1), 0.5)
            centred = self._prescaled(rows) - self._centre
            return namespace(rows).nan_to_num(self._whiten(centred)), (abs(centred) * gains).sum(1)

        return Embedding(image)
