"""Feature scaling, fitted on the training rows of a fold."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

SCALINGS = ("range", "unit", "standard", "none", None)


class Scaling(NamedTuple):
    """Maps the training rows to [0, 1], and from there to the chosen scale. Nothing is clipped."""

    # Of the halved values: halves keep the span of huge values finite, and change no rounding.
    low: NDArray[Any]
    span: NDArray[Any]
    centre: NDArray[Any] | float = 0
    spread: NDArray[Any] | float = 1

    @classmethod
    def fit(cls, train: NDArray[Any], scale: str | None) -> Self | None:
        """Return the scaling, or ``None`` for none. A constant column has span 1."""
        if scale in ("none", None):
            return None
        low, span = (train / 2).min(axis=0), np.ptp(train / 2, axis=0)
        constant = span == 0
        span[constant] = 0.5
        if scale == "standard":
            unit = cls(low, span)(train)
            return cls(low, span, unit.mean(axis=0), np.where(constant, 1, unit.std(axis=0)))
        return cls(low, span, 0.5, 0.5) if scale == "range" else cls(low, span)

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return ((rows / 2 - self.low) / self.span - self.centre) / self.spread
