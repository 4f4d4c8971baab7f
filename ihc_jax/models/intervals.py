"""Prediction intervals from leave-one-out residuals.

This is conformal prediction with normalised scores (Papadopoulos and others, 2008). A second, small
kernel model learns how large a residual tends to be. The residuals over that size then have about
one distribution everywhere, whose quantiles give the ends.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from .kernel_model import KernelModel
from .kernel_training import Training, TrainingRows, fit_kernel_model, regression
from .kernels import BLOCK
from .projections import column_ranks, spread_over

#: The most residuals that are used. Their quantiles then fix a coverage to about half a point.
_RESIDUALS = 4096
#: The least root of a size, as a share of the mean residual's. Roots are nearly normal.
_LEAST_ROOT = 0.2


def _as_sizes(roots: ndarray) -> ndarray:
    return np.maximum(roots, _LEAST_ROOT) ** 3


def _beside(rows: ndarray, predictions: ndarray, unit: ndarray) -> ndarray:
    """Add the predictions as columns, as the noise often grows with them."""
    return np.hstack([rows, predictions / unit])


class Intervals(NamedTuple):
    """A model of the cube root of a residual's size, and the distribution of what that leaves."""

    sizes: KernelModel
    #: Each target's mean absolute residual.
    unit: ndarray
    #: The residuals over their sizes, ascending in each column, and their weights.
    ratios: ndarray
    weights: ndarray
    #: For each target, 0 if none was negative, and else minus infinity.
    floors: ndarray

    @classmethod
    def fit(cls, table: TrainingRows, values: ndarray, training: Training) -> Self:
        some = spread_over(len(training.tests), _RESIDUALS)
        rows = table.rows[training.tests[some]]
        weights = training.test_weights[some]
        predicted = training.left_out[training.tests[some]]
        residuals = values[training.tests[some]] - predicted
        unit = np.average(abs(residuals), 0, weights / weights.sum())
        unit = np.maximum(unit, 1e-15 * abs(values).max(axis=0) + np.finfo(float).tiny)
        # Copies of a row share one prediction. Their own would give their targets away.
        places = np.unique(column_ranks(rows), axis=0, return_inverse=True)[1]
        means = [np.bincount(places, column) / np.bincount(places) for column in predicted.T]
        shared = np.column_stack(means)[places]
        task = regression(np.cbrt(abs(residuals) / unit), weights)
        wider = table._replace(rows=_beside(rows, shared, unit), weights=weights)
        sizes = fit_kernel_model(wider, task._replace(kinds=["manhattan"]), BLOCK)
        ratios = residuals / unit / _as_sizes(sizes.left_out)
        order = ratios.argsort(axis=0)
        floors = np.where(values.min(axis=0) >= 0, 0, -np.inf)
        return cls(sizes.model, unit, np.take_along_axis(ratios, order, 0), weights[order], floors)

    def __call__(
        self, rows: ndarray, predictions: ndarray, coverage: float
    ) -> tuple[ndarray, ndarray]:
        """Return the ends. A new row counts as one more residual, which may lie beyond all."""
        needed = (1 + coverage) / 2 * (self.weights[:, 0].sum() + 1) - 1e-9

        def reach(ratios: ndarray, weights: ndarray) -> ndarray:
            enough = np.where(weights.cumsum(axis=0) >= needed, ratios, np.inf)
            return np.maximum(enough.min(axis=0), 0)

        sizes = self.unit * _as_sizes(self.sizes(_beside(rows, predictions, self.unit)))
        lower = predictions - reach(-self.ratios[::-1], self.weights[::-1]) * sizes
        lower = np.where(np.isinf(lower), lower, lower.clip(self.floors, predictions))
        return lower, predictions + reach(self.ratios, self.weights) * sizes
