"""From the classes' scores to probabilities, by how often past predictions were right.

As in Platt's scaling, a logistic regression gives the chance that the winner is right. Its inputs
are the winner's margin over the next class, and its class's share of the rows. The other classes
divide what is left by how far they lie behind. The winner always stays the likeliest class.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from ..common import AnyArray
from ..functions.spheres import Spheres
from ..stream.slots import relative_shares
from .groups import row_keys

#: The coefficients before any evidence, and how firmly each is held: the intercept, the slopes of
#: the margin and of the class's share, and the log odds of a winner that a tie rule chose.
_PRIOR = np.array([0.0, 2.0, 0.0, 0.0])
_FIRMNESS = np.array([1.0, 0.2, 2.0, 1.0])
#: However little the margin tells, a wider one counts for this much, so that ranks are kept.
_LEAST_SLOPE = 0.05
#: With fewer ties than this to learn from, tied classes are equally likely.
_FEWEST_TIES = 20
_NEWTON_STEPS = 50
#: Margins, in units of the typical one, are clipped here. This also serves for infinity.
_WIDEST = 1e100


class Outcomes(NamedTuple):
    """Some predictions for rows that the model had not stored."""

    margins: AnyArray  #: By how much the winner's score beat the best of any other class.
    shares: AnyArray  #: See ``relative_shares``, for the winner's class.
    right: AnyArray
    weights: AnyArray = 1  #: Of which 1 is the evidence of one row.


def _inputs(leads: ndarray, shares: ndarray) -> ndarray:
    clear = leads > 0
    return np.stack([clear, leads, clear * np.log(shares), ~clear], axis=1)


def _logistic(log_odds: ndarray) -> ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))


def _leads(margins: ndarray, unit: float) -> ndarray:
    """Put margins on a scale that has no unit, and on which a huge one is not a certainty."""
    with np.errstate(over="ignore"):
        return np.log1p(np.minimum(margins.astype(float) / unit, _WIDEST))


def finite_best(scores: ndarray) -> ndarray:
    """Put zeros in the rows of queries so far away that all their distances overflowed."""
    return np.where(np.isfinite(scores.min(axis=1, keepdims=True)), scores, 0)


class Calibration(NamedTuple):
    """The typical margin, and the coefficients of the regression."""

    unit: float
    coefficients: AnyArray

    @classmethod
    def fit(cls, outcomes: Outcomes, default_unit: float, like: Self | None = None) -> Self:
        """Find the likeliest coefficients. ``default_unit`` serves if no margin is above 0.

        With little evidence, the result stays near any calibration that it is ``like``.
        """
        finite = np.isfinite(outcomes.margins)
        margins, shares, right, weights = (a[finite] for a in np.broadcast_arrays(*outcomes))
        unit = float(np.quantile(margins[margins > 0], 0.5)) if margins.any() else default_unit
        unit, prior = like or (unit, _PRIOR)
        inputs = _inputs(_leads(margins, unit), shares.astype(float))
        # No few rows prove a certainty, so one more counts as half right, or as was expected.
        expected = _logistic(inputs @ prior) if like else 0.5
        targets = (right * weights.sum() + expected) / (weights.sum() + 1)
        coefficients = np.zeros_like(_PRIOR)
        for _ in range(_NEWTON_STEPS):
            chances = _logistic(inputs @ coefficients)
            slope = inputs.T @ (weights * (chances - targets)) + _FIRMNESS * (coefficients - prior)
            curvature = (inputs.T * weights * chances * (1 - chances)) @ inputs + np.diag(_FIRMNESS)
            step = np.linalg.solve(curvature, slope)
            coefficients -= step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-9:
                break
        coefficients[3] *= (margins == 0).sum() >= _FEWEST_TIES
        coefficients[1] = max(coefficients[1], _LEAST_SLOPE)
        return cls(unit, coefficients)

    @classmethod
    def unfitted(cls, spheres: Spheres) -> Self:
        """Return the coefficients before any evidence, with a typical radius as the unit."""
        radii = spheres.radii[np.isfinite(spheres.radii) & (spheres.radii > 0)]
        return cls(float(np.quantile(radii, 0.5)) if len(radii) else 1.0, _PRIOR)

    def probabilities(self, scores: ndarray, winners: ndarray, class_counts: ndarray) -> ndarray:
        """Turn the classes' best scores into probabilities. One with no sphere scores infinity."""
        scores = finite_best(scores)
        behind = scores - scores.min(axis=1, keepdims=True)
        shares = relative_shares(class_counts)[: scores.shape[1]]
        winner = np.arange(len(behind)), winners
        leads = np.where(np.isfinite(behind), _leads(behind, self.unit), np.inf)
        leads[winner] = np.inf
        margins = np.nan_to_num(leads.min(axis=1), posinf=0)
        odds = np.exp(-self.coefficients[1] * (leads - margins[:, None])) * np.sqrt(shares)
        odds[leads == 0] = np.sqrt(shares).max()  # Tied classes are alike.
        rest = odds.sum(axis=1)
        odds /= np.where(rest > 0, rest, 1)[:, None]

        log_odds = _inputs(margins, shares[winners].astype(float)) @ self.coefficients
        with np.errstate(divide="ignore"):
            level = np.log(odds.max(axis=1))  # At these odds the next class is as likely.
        log_odds = np.where(margins > 0, log_odds, log_odds + level)
        log_odds = np.where(rest > 0, np.maximum(log_odds, level + _LEAST_SLOPE * margins), np.inf)
        odds *= _logistic(-log_odds)[:, None]
        odds[winner] = _logistic(log_odds)
        return odds


def probabilities(
    new: Calibration, repeats: tuple[ndarray, Calibration] | None, rows: Any, *found: ndarray
) -> ndarray:
    """Return ``new.probabilities(*found)``. The ``repeats`` have keys and a calibration."""
    chances = new.probabilities(*found)
    if not repeats:
        return chances
    stored = np.isin(row_keys(rows), repeats[0])
    return np.where(stored[:, None], repeats[1].probabilities(*found), chances)
