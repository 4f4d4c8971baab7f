"""What a metric takes from its training rows, which streams and forgetting must know."""

from collections.abc import Sequence

import numpy as np

from ..common import AnyArray, parts_of
from .base import Metric, is_builtin
from .combined import WeightedSum
from .mixed import Heterogeneous
from .scaled import Scaled
from .value_difference import ClassConditional


def learns_nothing(metric: Metric, rows: AnyArray, codes: AnyArray) -> bool:
    """Tell whether fitting the metric to these rows leaves it as it is."""
    if isinstance(metric, WeightedSum):
        return all(learns_nothing(part, rows, codes) for part in metric.metrics)
    return metric.fit(rows, codes) is metric


def may_hold_statistics(metric: Metric) -> bool:
    """Tell whether any part of the metric has been fitted, or is a user's, and so may have been."""
    return not is_builtin(metric) or any(part._fitted for part in parts_of(metric, Scaled))


def takes_any_codes(metric: Metric, columns: Sequence[int]) -> bool:
    """Tell whether a fitted metric compares these columns for equality alone."""
    return all(
        isinstance(part, Heterogeneous)
        and not np.take(part._inverse_spread, columns).any()  # type: ignore[arg-type]
        and not (isinstance(part, ClassConditional) and {*columns} & {*part.categorical})
        for part in parts_of(metric, Scaled)
    )
