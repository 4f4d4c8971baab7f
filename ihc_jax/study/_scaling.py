"""Feature scaling, fitted on the training rows of a fold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALINGS = ("range", "unit", "standard", "none", None)


def rescale(
    train: NDArray[Any], test: NDArray[Any], scale: str | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Scale both parts by the training part. Nothing is clipped, and a constant column has span 1."""
    if scale in ("none", None):
        return train, test
    # Halves keep the span of huge values finite, and change no rounding.
    train, test = train / 2, test / 2
    low, span = train.min(axis=0), np.ptp(train, axis=0)
    constant = span == 0
    span[constant] = 0.5
    with np.errstate(over="ignore"):
        train, test = (train - low) / span, (test - low) / span
        if scale == "standard":
            mean, spread = train.mean(axis=0), np.where(constant, 1, train.std(axis=0))
            return (train - mean) / spread, (test - mean) / spread
        return (2 * train - 1, 2 * test - 1) if scale == "range" else (train, test)
