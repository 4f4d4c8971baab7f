"""What the estimators share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import as_list
from ihc_jax.metrics import allows_nan, resolve


def break_ties(values: NDArray[Any], winners: Any) -> NDArray[Any]:
    """Raise each winner's value by a rounding step wherever another class is tied with it."""
    place = np.arange(len(values)), winners
    is_tied = (values >= values[place][:, None]).sum(axis=1) > 1
    values[place] = np.where(is_tied, np.nextafter(values.max(axis=1), np.inf), values[place])
    return values


def takes_nan(metrics: Any) -> bool:
    """Tell, for scikit-learn's tags, whether all ``metrics`` define NaN. ``fit`` checks them."""
    try:
        return all(allows_nan(resolve(metric)) for metric in as_list(metrics, "metrics"))
    except ValueError:
        return False
