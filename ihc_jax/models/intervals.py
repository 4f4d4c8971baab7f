"""Prediction intervals from leave-one-out residuals.

This is conformal prediction with normalised scores (Papadopoulos and others, 2008). A second, small
kernel model learns how large a residual tends to be. The residuals over that size then have about
one distribution everywhere, whose quantiles give the ends.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from .encoding import Encoding, TrainingRows
from .kernel_model import KernelModel
from .kernel_training import Training, fit_kernel_model, regression
from .kernels import BLOCK
from .preparation import Scaling
from .projections import spread_over

#: The most residuals that are used. Their quantiles then fix a coverage to about half a point.
_RESIDUALS = 4096
#: The least root of a size, as a share of the mean residual's. Roots are nearly normal.
_LEAST_ROOT = 0.2
#: The most training rows that show where the others lie.
_POINTS = 1024
#: A query is out of reach if it is farther from the training rows than this share of those are.
_COVERED = 0.99
#: A target may then change by so many of its deviations, for each of the inputs'.
_STEEPNESS = 2
#: The most deviations that count, so that no sum overflows.
_FARTHEST = 1e30


def _as_sizes(roots: ndarray) -> ndarray:
    return np.maximum(roots, _LEAST_ROOT) ** 3


def _beside(rows: ndarray, predictions: ndarray, unit: ndarray) -> ndarray:
    """Add the predictions as columns, as the noise often grows with them."""
    return np.hstack([rows, predictions / unit])


class Reach(NamedTuple):
    """How far a target may stray where there are no training rows, and so no residuals.

    It is taken to change there some times as fast as it does across the training rows.
    """

    encoding: Encoding  #: It clips nothing.
    scales: ndarray  #: Of its inputs
    points: ndarray
    #: The distance to the nearest of those that the residuals cover.
    usual: float
    spreads: ndarray  #: Of the targets

    @classmethod
    def fit(cls, table: TrainingRows, values: ndarray, training: Training) -> Self:
        model = training.model
        encoding = model.encoding._replace(scaling=model.encoding.scaling._replace(edge=_FARTHEST))
        stored = model.indices[spread_over(len(model.indices), _POINTS)]
        columns = encoding.columns(table.rows.shape[1])
        # A wave comes round again, and a category is never far.
        counts = (np.arange(len(columns)) < len(encoding.fills)) & (encoding.sources == columns)
        inputs = encoding(table.rows[stored], 0)
        scaling = Scaling.fit(values, "standard")
        # A straight trend needs little weight in a metric, so its slope counts too.
        slopes = abs(scaling(values[stored]).T @ inputs).max(axis=0) / len(stored)
        scales = np.maximum(np.sqrt(training.column_weights[columns]), slopes) * counts
        points = (inputs * scales)[:, scales > 0]
        units = training.units_of(stored)
        gaps = np.where(units[:, None] == units, np.inf, cdist(points, points)).min(axis=1)
        usual = float(np.quantile(gaps, _COVERED, method="lower")) if points.size else np.inf
        varies = np.ptp(values / 2, axis=0) > 0
        return cls(encoding, scales, points, usual, varies / scaling.factor)

    def __call__(self, rows: ndarray) -> ndarray | float:
        if self.usual == np.inf:
            return 0
        points = (self.encoding(rows, 0) * self.scales)[:, self.scales > 0]
        blocks = np.array_split(points, 1 + len(points) // _POINTS)
        gaps = np.vstack([cdist(block, self.points).min(1, keepdims=True) for block in blocks])
        return _STEEPNESS * (gaps - self.usual).clip(0) * self.spreads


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

    #: Absent from the models of earlier releases.
    reach: Reach | None = None

    @classmethod
    def fit(cls, table: TrainingRows, values: ndarray, tame: ndarray, training: Training) -> Self:
        """Learn from the ``values``. The sizes are those of the ``tame`` ones that were fitted."""
        some = spread_over(len(training.tests), _RESIDUALS)
        tests = training.tests[some]
        rows = table.rows[tests]
        weights = training.test_weights[some]
        predicted = training.left_out[tests]
        errors = abs(tame[tests] - predicted)
        unit = np.average(errors, 0, weights / weights.sum())
        unit = np.maximum(unit, 1e-15 * abs(tame).max(axis=0) + np.finfo(float).tiny)
        task = regression(np.cbrt(errors / unit), weights)
        wider = table.only(tests)._replace(rows=_beside(rows, predicted, unit), weights=weights)
        sizes = fit_kernel_model(wider, task._replace(kinds=["manhattan"]), BLOCK)
        ratios = (values[tests] - predicted) / unit / _as_sizes(sizes.left_out)
        order = ratios.argsort(axis=0)
        # No few rows are to set the quantiles, and a new row weighs as much as a mean unit.
        weights = weights.clip(0, np.median(weights) * len(weights) ** 0.5)
        weights *= len(np.unique(training.units_of(tests))) / weights.sum()
        floors = np.where(values.min(axis=0) >= 0, 0, -np.inf)
        ratios = np.take_along_axis(ratios, order, 0)
        return cls(
            sizes.model, unit, ratios, weights[order], floors, Reach.fit(table, tame, training)
        )

    def __call__(
        self, rows: ndarray, predictions: ndarray, coverage: float
    ) -> tuple[ndarray, ndarray]:
        """Return the ends. A new row counts as one more residual, which may lie beyond all."""
        needed = (1 + coverage) / 2 * (self.weights[:, 0].sum() + 1) - 1e-9
        sizes = self.unit * _as_sizes(self.sizes(_beside(rows, predictions, self.unit)))
        beyond = self.reach(rows) if self.reach else 0

        def width(ratios: ndarray, weights: ndarray) -> ndarray:
            enough = np.where(weights.cumsum(axis=0) >= needed, ratios, np.inf).min(axis=0).clip(0)
            return enough * sizes + beyond

        lower = predictions - width(-self.ratios[::-1], self.weights[::-1])
        return lower.clip(self.floors, predictions), predictions + width(self.ratios, self.weights)
