"""Metrics that are made of other metrics."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from ..common import AnyArray, as_array, broadcasting
from .base import Metric, Weighted
from .names import resolve
from .others import zero_if_equal


class WeightedSum(Weighted):
    r"""A sum of metrics, :math:`\sum_m w_m d_m(x, y)`.

    It takes missing values, or categories, if all its members do. ``fit`` fits each of them.

    Parameters
    ----------
    metrics : list of str, Metric or callable
    weights : array of shape (metrics,), optional
        The :math:`w_m`, 1 by default.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.WeightedSum(["manhattan", "chebyshev"], weights=[1, 10])
    >>> float(metric([0, 0], [3, 4]))
    47.0
    """

    metrics: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.metrics, str) or not isinstance(self.metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {self.metrics!r}.")
        object.__setattr__(self, "metrics", tuple(resolve(metric) for metric in self.metrics))
        if not self.metrics:
            raise ValueError("metrics is empty. Give at least one.")

    @property
    def _allows_nan(self) -> bool:
        return all(metric._allows_nan for metric in self.metrics)

    @property
    def _takes_categories(self) -> bool:
        return all(metric._takes_categories for metric in self.metrics)

    @property
    def _fitted(self) -> bool:
        return all(metric._fitted for metric in self.metrics)

    def _of(self, metrics: Iterable[Metric]) -> Self:
        return dataclasses.replace(self, metrics=tuple(metrics))

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the sum with each member fitted to these rows."""
        return self._of(metric.fit(X, y) for metric in self.metrics)

    def _for_table(self, categorical: Sequence[int], names: Sequence[str]) -> Self:
        return self._of(metric._for_table(categorical, names) for metric in self.metrics)

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        members = self._of(metric._ready(n_features, dtype) for metric in self.metrics)
        return Weighted._ready(members, n_features, dtype)

    def _check(self, n_features: int) -> None:
        count = len(self.metrics)
        if self.weights is not None and self.weights.shape != (count,):
            raise ValueError(
                f"weights has shape {self.weights.shape} but there are {count} metrics. "
                "Give one weight for each."
            )
        super()._check(count)

    def _total(self, terms: Sequence[Array]) -> Array:
        if self.weights is not None:  # A weight of 0 silences even a distance that overflowed.
            terms = [
                w * jnp.where((w == 0) & jnp.isinf(term), 0, term)
                for w, term in zip(self.weights, terms, strict=True)
            ]
        return sum(terms[1:], terms[0])

    def _formula(self, x: Array, y: Array) -> Array:
        return self._total([metric._defined(x, y) for metric in self.metrics])


class Projected(Metric):
    r"""Another metric after a linear map, :math:`d((x - o) A, (y - o) A)`.

    :func:`ihc_jax.learn_spheres` learns one. A search under it measures every pair.

    Parameters
    ----------
    matrix : array of shape (features, outputs), or (features,) to scale each column
        The :math:`A` above.
    metric : str, Metric or callable, default "euclidean"
        One that needs no statistics.
    origin : array of shape (features,), optional
        The :math:`o` above. One near the rows keeps their digits, if they are far from 0.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Projected([[1], [1]])([0, 0], [3, 4]))
    7.0
    """

    matrix: AnyArray
    metric: Any = "euclidean"
    origin: AnyArray = None

    def __post_init__(self) -> None:
        vars(self).update(matrix=as_array(self.matrix, "matrix"), metric=resolve(self.metric))
        if self.origin is not None:
            vars(self)["origin"] = as_array(self.origin, "origin")

    @staticmethod
    @broadcasting
    def _apply(matrix: Array, rows: Array) -> Array:
        """Multiply rows by a matrix, or each column by a factor."""
        return rows * matrix if matrix.ndim == 1 else jnp.dot(rows, matrix, precision="highest")

    def _ready(self, n_features: int, dtype: DTypeLike) -> Any:
        origin = np.zeros(n_features) if self.origin is None else self.origin
        shape = self.matrix.shape
        if len(shape) > 2 or not shape[:1] == origin.shape == (n_features,):
            raise ValueError(
                f"matrix has shape {shape} and origin {origin.shape}, but the rows have "
                f"{n_features} features. Give each a row for each feature."
            )
        inner = self.metric._ready(shape[-1], dtype)
        return Projected(self.matrix.astype(dtype), inner, origin.astype(dtype))

    def _formula(self, x: Array, y: Array) -> Array:
        images = (self._apply(self.matrix, rows - self.origin) for rows in (x, y))
        return zero_if_equal(x, y, self.metric._measure(*images))
