"""What other packages may ask of a metric. These members are not for users."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from ihc_jax.common import AnyArray, parts_of
from ihc_jax.metrics._base import Metric, symmetric
from ihc_jax.metrics._lower_bounds import LowerBound
from ihc_jax.metrics._mixed import Heterogeneous
from ihc_jax.metrics._pairs import Pairs, Tile
from ihc_jax.metrics._statistics import Scaled
from ihc_jax.metrics._sum import WeightedSum
from ihc_jax.metrics._value_difference import ClassConditional


def measure(metric: Metric, pairs: Pairs) -> Array:
    """Compute the distances under a ``ready`` metric."""
    return metric._measure(pairs)


def to_columns(metric: Metric, queries: Array, columns: Array) -> Array:
    """Return the ``(queries, rows)`` distances to rows that are stored as ``(features, rows)``."""
    if symmetric(metric):
        return metric._measure(Tile(columns, queries))
    return metric._measure(Tile(queries.T, columns.T)).T


def lower_bound(metric: Metric, sample: AnyArray) -> LowerBound | None:
    """Return a fast bound that suits rows like ``sample``, if the metric has one."""
    return metric._lower_bound(sample)


def one_pass(metric: Metric, *arrays: AnyArray) -> Metric | None:
    """Return a metric that gives these rows the same distances in one cheap pass, if any."""
    return metric._one_pass(*arrays)


def axis_scales(metric: Metric, n_features: int) -> AnyArray | None:
    """Return roughly what a step along each feature adds, or ``None`` if no tree may be used."""
    return metric._axis_scales(n_features)


def fitted(metric: Metric, rows: AnyArray, y: AnyArray | None) -> Metric:
    """Return the metric, fitted to checked rows and ready to measure them."""
    if not isinstance(found := metric.fit(rows, y), Metric):
        raise ValueError(
            f"{type(metric).__name__}.fit returned {found!r}. It must return the fitted metric: "
            "return dataclasses.replace(self, field=...)."
        )
    return found._ready(rows.shape[1], rows.dtype)


def learns_nothing(metric: Metric, rows: AnyArray, codes: AnyArray) -> bool:
    """Tell whether fitting the metric to these rows leaves it as it is."""
    if isinstance(metric, WeightedSum):
        return all(learns_nothing(part, rows, codes) for part in metric.metrics)
    return metric.fit(rows, codes) is metric


def may_hold_statistics(metric: Metric) -> bool:
    """Tell whether any part of the metric has been fitted, or is a user's, and so may have been."""
    return not symmetric(metric) or any(part._fitted for part in parts_of(metric, Scaled))


def ready(metric: Metric, n_features: int, dtype: Any) -> Metric:
    """Return the metric, checked, with its own copy of its real parameters in ``dtype``."""
    return metric._ready(n_features, dtype)


def with_columns(metric: Metric, categorical: Sequence[int], names: Sequence[str]) -> Metric:
    """Return the metric, told which columns of a table hold categories, and all their names."""
    return metric._for_table(categorical, names)


def allows_nan(metric: Metric) -> bool:
    """Tell whether the metric defines the distance to a missing value."""
    return metric._allows_nan


def takes_any_codes(metric: Metric, columns: Sequence[int]) -> bool:
    """Tell whether a fitted metric compares these columns for equality alone."""
    return all(
        isinstance(part, Heterogeneous)
        and not np.take(part._inverse_spread, columns).any()  # type: ignore[arg-type]
        and not (isinstance(part, ClassConditional) and {*columns} & {*part.categorical})
        for part in parts_of(metric, Scaled)
    )


def takes_categories(metric: Metric) -> bool:
    """Tell whether a column may hold codes that are compared only for equality."""
    return metric._takes_categories
