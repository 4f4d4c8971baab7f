"""From the scores of several kernels to an answer, learned from their leave-one-out scores."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from .preparation import Scaling

#: The score below which the logarithm is rounded off, since a score may be negative.
_SOFTNESS = 0.03


#: What pulls the slopes towards each other, and the offsets towards 0.
_PENALTIES = 0.3, 0.5


def _terms(scores: ndarray) -> ndarray:
    """Return the scores and their logarithms, which tell the unlikely classes apart."""
    shares = _SOFTNESS * np.logaddexp(0, (scores + 1 / scores.shape[-1]) / _SOFTNESS)
    return np.stack([scores, np.log(shares + 1e-3) / 3])


class Link(NamedTuple):
    """A softmax of each kernel's score and of its logarithm, with an offset for each class."""

    #: As (2, kernels). None is negative.
    slopes: ndarray
    offsets: ndarray

    @classmethod
    def fit(cls, scores: ndarray, labels: ndarray, weights: ndarray) -> Self:
        """Minimise the log loss of (kernels, rows, classes) scores."""
        kinds, n, classes = scores.shape
        total = weights.sum()
        terms = _terms(scores).reshape(2 * kinds, -1)
        count = 2 * kinds
        # As in Platt's scaling, the labels are softened, so that no slope grows without end.
        targets = np.full((n, classes), 1 / classes / (total + 2))
        targets[np.arange(n), labels] += 1 - 1 / (total + 2)
        targets *= weights[:, None]
        penalties = np.repeat(_PENALTIES, [count, classes])

        def loss(values: ndarray) -> tuple[float, ndarray]:
            slopes, offsets = np.split(values, [count])
            logs = log_softmax((slopes @ terms).reshape(n, classes) + offsets, axis=1)
            errors = np.exp(logs) * weights[:, None] - targets
            strays = np.concatenate([slopes - slopes.mean(), offsets])
            gradient = np.concatenate([terms @ errors.ravel(), errors.sum(axis=0)])
            value = penalties @ strays**2 - np.vdot(targets, logs)
            return value / total, (gradient + 2 * penalties * strays) / total

        start = np.repeat([3 / count, 0], [count, classes])
        bounds = [(0, None)] * count + [(None, None)] * classes
        options = {"ftol": 1e-14, "gtol": 1e-8, "maxcor": 30}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        slopes, offsets = np.split(found.x, [count])
        # If no kernel has shown any skill, they still decide between classes of one size.
        return cls((slopes if slopes.sum() > 0.01 else start[:count] / 100).reshape(2, -1), offsets)

    @property
    def shares(self) -> ndarray:
        """Each kernel's share in the answer."""
        return self.slopes.sum(axis=0) / self.slopes.sum()

    def __call__(self, scores: ndarray) -> ndarray:
        """Return the log probabilities, as (rows, classes)."""
        pooled = np.tensordot(self.slopes, _terms(scores), 2) + self.offsets
        return log_softmax(pooled, axis=1)


#: How far below a target's least value the origin of its logarithm may lie, in standard deviations.
_DEPTHS = 2.0 ** np.arange(-4, 6)
#: What pulls a blend towards the plain mean, as so many rows would.
_PULL = 3


def _moments(values: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """Return the mean and the standard deviation along the first axis, with 1 for a constant."""
    mean = np.average(values, 0, weights)
    spread = np.sqrt(np.average((values - mean) ** 2, 0, weights))
    return mean, np.where(np.ptp(values, axis=0) > 0, spread, 1)


#: A target is wild if it lies so many times the others' range outside it. The others are all but
#: this share of the distinct values at each end, and the wild ones weigh no more than that.
_WILD = 10
_FEW = 0.05


def fences(values: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """Return the ends of each column's usual values, and those beyond which one is wild."""

    def ends(column: ndarray) -> Any:
        distinct = np.unique(column)
        trimmed = max(0, min(math.ceil(_FEW * len(distinct)), (len(distinct) - 2) // 2))
        low, high = distinct[[trimmed, -1 - trimmed]].tolist()
        outer = low - _WILD * (high - low), high + _WILD * (high - low)
        share = np.average(column.clip(*outer) != column, weights=weights / weights.max())
        return (low, high), outer if share <= max(_FEW, 1.5 / len(column)) else (-np.inf, np.inf)

    inner, outer = np.stack([*map(ends, values.T)], axis=-1)
    return inner, outer


class Scales(NamedTuple):
    """Puts each column of numbers on two scales: its z-score, and a logarithm that has no skew."""

    scaling: Scaling
    #: The logarithm is of the z-score less an origin. Its mean, spread and greatest value follow.
    origins: ndarray
    means: ndarray
    spreads: ndarray
    tops: ndarray

    @classmethod
    def fit(cls, values: ndarray, weights: ndarray) -> Self:
        unit = Scaling.fit(values, "unit")
        scaling = Scaling(unit.low, unit.span, *_moments(unit(values), weights))
        scores = scaling(values)
        origins = scores.min(axis=0) - _DEPTHS[:, None]
        logs = np.log(scores[:, None] - origins)
        means, spreads = _moments(logs, weights)
        skews = np.average(((logs - means) / spreads) ** 3, 0, weights)
        best = abs(skews).argmin(axis=0), np.arange(values.shape[1])
        return cls(scaling, origins[best], means[best], spreads[best], logs.max(axis=0)[best])

    def __call__(self, values: ndarray) -> ndarray:
        """Return the z-scores, and beside them the standardised logarithms."""
        scores = self.scaling(values)
        return np.hstack([scores, (np.log(scores - self.origins) - self.means) / self.spreads])

    def as_z_scores(self, scores: ndarray) -> ndarray:
        """Turn (kernels, rows, 2 * columns) scores into (2, kernels, rows, columns) z-scores."""
        plain, logs = np.split(scores, 2, axis=-1)
        logs = np.minimum(logs * self.spreads + self.means, self.tops + 1)
        return np.stack([plain, np.exp(logs) + self.origins])


class Blend(NamedTuple):
    """A mix of each kernel's predictions on each of the target's scales (Breiman, 1996)."""

    scales: Scales
    #: As (2, kernels, columns). None is negative.
    slopes: ndarray
    offsets: ndarray

    @classmethod
    def fit(cls, scales: Scales, scores: ndarray, values: ndarray, weights: ndarray) -> Self:
        """Minimise the squared error of (kernels, rows, 2 * columns) scores."""
        terms = np.concatenate(scales.as_z_scores(scores))
        truth = scales.scaling(values)
        count = len(terms)

        def slopes_for(predicted: ndarray, true: ndarray) -> ndarray:
            both = np.column_stack([predicted, true])
            both = (both - np.average(both, 0, weights)) * np.sqrt(weights)[:, None]
            errors = both[:, :-1].mean(axis=1) - both[:, -1]
            pull = np.sqrt(_PULL * np.mean(errors**2)) + 1e-9
            both = np.vstack([both, pull * np.c_[np.eye(count), np.full(count, 1 / count)]])
            return nnls(both[:, :-1], both[:, -1], maxiter=100 * count)[0]

        slopes = np.column_stack([*map(slopes_for, terms.T, truth.T)])
        offsets = np.average(truth - np.einsum("kc,knc->nc", slopes, terms), 0, weights)
        return cls(scales, slopes.reshape(2, len(scores), -1), offsets)

    @property
    def shares(self) -> ndarray:
        """Each kernel's share in the answer."""
        totals = self.slopes.sum(axis=(0, 2)) + 1e-9
        return totals / totals.sum()

    def __call__(self, scores: ndarray) -> ndarray:
        """Return the predictions in the target's units, as (rows, columns)."""
        mixed = np.einsum("skc,sknc->nc", self.slopes, self.scales.as_z_scores(scores))
        return self.scales.scaling.undo(mixed + self.offsets)
