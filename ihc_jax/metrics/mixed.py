"""Metrics for tables of numbers, categories and missing values."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy import ndarray

from ..common import AnyArray
from ..core.arrays import fold, ratio
from ..core.metrics import total
from .base import Weighted, given
from .others import norm_of_gaps
from .scaled import Scaled, extent, inverse_spreads, prescales, statistic, training_matrix


class Tabular(Scaled, Weighted):
    """A metric that is told which columns hold categories."""

    #: As the user gave them, and after ``fit`` their positions in ascending order.
    categorical: Any = dataclasses.field(default=(), metadata={"static": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.categorical, tuple):
            listed: Any = (
                [] if self.categorical is None else np.array(self.categorical, object).ravel()
            )
            object.__setattr__(self, "categorical", tuple(listed))

    @property
    def _takes_categories(self) -> bool:
        return True

    def _positions(self, n_features: int, names: Sequence[str] = ()) -> tuple[int, ...]:
        """Return the positions of the categorical columns."""
        given = self.categorical
        places = {name: i for i, name in enumerate(names)}
        flags = [isinstance(column, bool | np.bool) for column in given]
        if len(given) == n_features and all(flags):
            return tuple(np.flatnonzero(given).tolist())
        found = [places.get(column) if isinstance(column, str) else column for column in given]
        if any(flags) or not all(
            isinstance(i, numbers.Integral) and -n_features <= int(i) < n_features for i in found
        ):
            raise ValueError(
                f"categorical={list(given)} does not fit rows of {n_features} features. Give "
                f"positions from 0 to {n_features - 1}, a mask of that many booleans, or, for an "
                "estimator that is fitted on a DataFrame, column names."
            )
        return tuple(sorted({int(cast(int, i)) % n_features for i in found}))

    def _for_table(self, categorical: Sequence[int], names: Sequence[str]) -> Self:
        given = self._positions(len(names), names)
        return dataclasses.replace(self, categorical=tuple(sorted({*given, *categorical})))


class Heterogeneous(Tabular):
    """A metric that divides each numeric difference by its column's spread, and defines NaN."""

    #: One over each prescaled column's spread. It is 0 for a column that the 0/1 rule compares.
    _inverse_spread: AnyArray | None = statistic()

    @property
    def _allows_nan(self) -> bool:
        return True

    def _with_spreads(self, rows: ndarray, spread: Callable[[ndarray], float]) -> Self:
        categorical = self._positions(rows.shape[1])
        prescale = prescales(rows)
        inverse_spread = inverse_spreads(rows * prescale, spread)
        inverse_spread[list(categorical)] = 0
        return dataclasses.replace(
            self, categorical=categorical, _prescale=prescale, _inverse_spread=inverse_spread
        )


def _known(a: Array, b: Array) -> Array:
    return ~jnp.isnan(a - b)


def mixed_gap(a: Array, b: Array, inverse_spread: Array, unknown: Array | float) -> Array:
    """Return one feature's scaled difference, or ``unknown`` if either value is missing."""
    size = jnp.abs(jnp.where(_known(a, b), a - b, 0))
    gap = jnp.where(inverse_spread > 0, size * inverse_spread, (size > 0).astype(size.dtype))
    return jnp.where(_known(a, b), gap, unknown)


class Gower(Heterogeneous):
    r"""Gower's distance: the mean of the features' gaps, over those that both rows have.

    .. math:: \frac{\sum_k w_k \delta_k d_k}{\sum_k w_k \delta_k}

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over the column's range in the training rows,
    and at most 1. A category's is 0 or 1, and so is that of a column that was constant.
    :math:`\delta_k` is 0 if either value is NaN. Rows with nothing in common are at distance 1.

    Parameters
    ----------
    categorical : list of int or str, or mask, optional
        The columns whose numbers are codes of categories. An estimator adds a DataFrame's text,
        category and boolean columns, and only an estimator can look up names.
    weights : array of shape (features,), optional
        The :math:`w_k`, 1 by default.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.Gower(categorical=[0]).fit([[0, 0], [1, 8]])
    >>> float(metric([2, 6], [1, 8]))
    0.625
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the ranges of these rows."""
        return self._with_spreads(training_matrix(self, X), extent)

    def _formula(self, x: Array, y: Array) -> Array:
        def term(a: Array, b: Array, inverse_spread: Array, weight: Any = 1) -> Array:
            return weight * jnp.minimum(mixed_gap(a, b, inverse_spread, 0), 1)

        x, y = self._prescaled(x), self._prescaled(y)
        gaps = fold("sum", term, (x, y, self._inverse_spread, *given(self.weights)))
        shared = total(lambda a, b: _known(a, b).astype(a.dtype), x, y, self.weights)
        return jnp.where(shared > 0, ratio(gaps, shared), 1)


class HEOM(Heterogeneous):
    r"""The heterogeneous Euclidean-overlap metric, :math:`\sqrt{\sum_k w_k d_k^2}`.

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over the column's range in the training rows.
    A category's is 0 or 1, and so is that of a column that was constant. The gap is 1 if either
    value is NaN. It is from Wilson and Martinez (1997). The parameters are those of :class:`Gower`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the ranges of these rows."""
        return self._with_spreads(training_matrix(self, X), extent)

    def _formula(self, x: Array, y: Array) -> Array:
        operands = self._prescaled(x), self._prescaled(y), self._inverse_spread
        return norm_of_gaps(functools.partial(mixed_gap, unknown=1), operands, self.weights)
