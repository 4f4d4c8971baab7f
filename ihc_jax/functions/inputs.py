"""The checked arguments of a pure function."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from ..common import (
    AnyArray,
    abstract,
    as_array,
    as_matrices,
    needs_jax,
    precision_of,
    shares_of,
    stays_on_device,
)
from ..core.arrays import where
from ..metrics import Metric, MetricLike, Precomputed
from ..metrics.names import resolve_one


def _may_stay(rows: Any, splittable: bool) -> bool:
    """Tell whether a search can take its arrays on the devices that hold these rows."""
    if not stays_on_device(rows):
        return isinstance(rows, jax.core.Tracer)
    return len(rows.devices()) == 1 or (splittable and shares_of(rows) is not None)


def as_present(marks: ArrayLike, rows: AnyArray) -> AnyArray:
    """Return a checked mark for each of the rows that exists."""
    present = as_array(marks, "where", needs_jax(rows))
    if present.dtype != bool or present.shape != rows.shape[:1]:
        raise ValueError(
            f"where must hold True or False for each of the {len(rows)} rows, but has the type "
            f"{present.dtype} and the shape {present.shape}."
        )
    if not abstract(present) and not present.any():
        raise ValueError("where leaves out every row. Keep at least one.")
    return present


def blanked(values: ArrayLike | None, present: AnyArray, fill: int = 0) -> AnyArray:
    """Fill the rows that are not present, so that what they held reaches no check or gradient.

    Other checks refuse an array of another length.
    """
    if present is None or values is None or np.shape(values)[:1] != present.shape:
        return values
    present = as_array(present, "where", needs_jax(values))  # A device would narrow float64.
    if not needs_jax(present) and present.all():
        return values
    # A JAX array stays one, since it decides the precision.
    array = values if isinstance(values, jax.Array) else as_array(values, "Each array", True)
    return where(
        present.reshape(-1, *[1] * (array.ndim - 1)), array, np.array(fill).astype(array.dtype)
    )


def labels_of(present: AnyArray) -> AnyArray:
    """Return an index's labels for rows of no class, of which only some may be present."""
    return None if present is None else present.astype(np.int32) - 1


class Checked(NamedTuple):
    """A ready metric, and checked matrices of one precision."""

    metric: Metric
    rows: AnyArray
    queries: AnyArray  #: ``None`` if each row is to ask about the others.
    present: AnyArray  #: ``None`` if all rows are.


@contextlib.contextmanager
def prepare(
    metric: MetricLike,
    p: float,
    named: dict[str, Any],
    marks: ArrayLike | None = None,
    splittable: bool = True,
    absent_rows_ask: bool = False,
) -> Iterator[Checked]:
    """Check the stored rows and any queries, which are ``named``, and compute in their precision.

    The rows that ``marks`` leave out become zeros. If they ``ask`` as queries, they keep any values
    that the metric can measure.
    """
    resolved = resolve_one(metric, p)
    precomputed = isinstance(resolved, Precomputed)
    first, given = next(iter(named.items()))
    in_place = _may_stay(given, splittable and not precomputed)
    arrays = {
        name: as_array(values, name, in_place)
        for name, values in named.items()
        if values is not None or name == first
    }
    rows = arrays[first]
    # On a CPU, JAX's arrays have just become NumPy's, but JAX's rules still hold for them.
    with precision_of(*([given] if isinstance(given, jax.Array) else arrays.values())):
        present = None if marks is None or rows.ndim != 2 else as_present(marks, rows)
        if present is not None:
            if precomputed:  # An absent row has a column too.
                arrays = {name: blanked(array.T, present).T for name, array in arrays.items()}
            sound = ~(abs(rows) == np.inf) if resolved._allows_nan else abs(rows) < np.inf
            arrays[first] = blanked(
                arrays[first], present | sound.all(1) if absent_rows_ask else present
            )
        rows, *queries = as_matrices(arrays, allow_nan=resolved._allows_nan)
        ready = resolved._ready(rows.shape[1], rows.dtype)
        yield Checked(ready, rows, queries[0] if queries else None, present)
