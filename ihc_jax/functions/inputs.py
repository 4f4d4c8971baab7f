"""The checked arguments of a pure function."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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
from ..core.search import EMPTY, Rows
from ..cpu.index import Index
from ..metrics import Metric, MetricLike, Precomputed
from ..metrics.names import resolve_one
from .search import make_queries


def _may_stay(rows: Any, splittable: bool) -> bool:
    """Tell whether a search can take its arrays on the devices that hold these rows."""
    if not stays_on_device(rows):
        return isinstance(rows, jax.core.Tracer)
    return len(rows.devices()) == 1 or (splittable and shares_of(rows) is not None)


def as_present(marks: ArrayLike, rows: AnyArray, may_be_empty: bool) -> AnyArray:
    """Return a checked mark for each of the rows that exists."""
    present = as_array(marks, "where", needs_jax(rows))
    if present.dtype != bool or present.shape != rows.shape[:1]:
        raise ValueError(
            f"where must hold True or False for each of the {len(rows)} rows, but has the type "
            f"{present.dtype} and the shape {present.shape}."
        )
    if not (may_be_empty or abstract(present) or present.any()):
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


def group_codes(groups: Any, query_groups: Any, rows: AnyArray, queries: AnyArray) -> list[Any]:
    """Return codes from 0 for the rows' groups and the queries', or ``None`` for each."""
    if (query_groups is not None) != (groups is not None and queries is not None):
        raise ValueError(
            "With queries, give both groups and query_groups. With none, give groups alone."
        )
    if groups is None:
        return [None, None]
    sides = {"groups": (groups, rows), "query_groups": (query_groups, queries)}
    both = []
    for name, (values, points) in list(sides.items())[: 1 + (queries is not None)]:
        both.append(ids := as_array(values, name, False))
        if ids.dtype.kind not in "biu" or ids.shape != points.shape[:1]:
            raise ValueError(
                f"{name} must hold an integer for each of {len(points)} rows, but has the type "
                f"{ids.dtype} and the shape {ids.shape}."
            )
    if abstract(both):  # A negative one would mark an empty slot.
        signed = [jnp.asarray(ids).astype(int) for ids in both]
        return [ids & np.iinfo(ids.dtype).max for ids in (signed[0], signed[-1])]
    codes = np.unique(np.concatenate(both, dtype=np.int64), return_inverse=True)[1].astype(np.int32)
    return [codes[: len(rows)], codes[len(codes) - len(both[-1]) :]]


class Checked(NamedTuple):
    """A ready metric, and checked matrices of one precision."""

    metric: Metric
    rows: AnyArray
    queries: AnyArray  #: ``None`` if each row is to ask about the others.
    present: AnyArray  #: ``None`` if all rows are.

    def to_search(self, groups: Any, query_groups: Any) -> tuple[Index, Rows, AnyArray]:
        """Return an index of the rows, with what ``make_queries`` does. A user may give groups."""
        labels, own = group_codes(groups, query_groups, self.rows, self.queries)
        if self.present is not None:
            labels = where(self.present, np.int32(0) if labels is None else labels, EMPTY)
        index = Index(self.metric, self.rows, labels)
        if own is None:
            return index, *make_queries(index, self.queries)
        return index, Rows(self.rows if self.queries is None else self.queries, own), None


@contextlib.contextmanager
def prepare(
    metric: MetricLike,
    p: float,
    named: dict[str, Any],
    marks: ArrayLike | None = None,
    splittable: bool = True,
    absent_rows_ask: bool = False,
    may_be_empty: bool = False,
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
        present = None if marks is None or rows.ndim != 2 else as_present(marks, rows, may_be_empty)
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
