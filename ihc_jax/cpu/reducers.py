"""The contract between a search and a rule, and the tie rules that are written against it.

A rule is a *reducer*: a function from ``Candidates`` to a result for each query. It is written
once. The engine that calls it decides whether the arrays are NumPy's or JAX's, and whether they are
all the stored rows, a shortlist, or one device's share.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from ihc_jax.common.arrays import AnyArray
from ihc_jax.metrics.base import Metric
from ihc_jax.metrics.special import Precomputed

#: The group of a row that is only padding or an empty slot.
EMPTY = -1


#: The group of a query that sees every row.
NO_GROUP = -2


TIE_RULES = ("vote", "first", "last")


class Rows(NamedTuple):
    """Stored rows, or queries. A query never sees an ``EMPTY`` row, nor a row of its own group.

    Groups leave a row out (each row is its own) or find the other classes (each class is one).
    Queries with ``groups=None`` see every row that is not ``EMPTY``.
    """

    points: AnyArray  # (n, features)
    groups: Any = None  # (n,) int32
    data: Any = None  # a pytree of (n, ...) arrays that the reducer wants


@dataclasses.dataclass
class Candidates(abc.ABC):
    """The stored rows that a block of queries sees, and the ways to reduce over them.

    Arrays are ``(candidates, queries)``, or broadcast to that, with the candidates in no order.
    Reduce them through these methods, which also merge the shares of several devices.
    """

    distances: AnyArray  #: Infinity for a hidden row, and minus infinity if the metric gave NaN.
    visible: AnyArray
    data: Any  #: These rows' ``Rows.data``.
    band: float  #: See ``tie_band``.
    groups: AnyArray = None  #: The queries' own groups, if they have any.
    copies: AnyArray = None  #: How many equal rows each stands for, if any stands for several.

    #: ``numpy`` or ``jax.numpy``, for all that works elementwise.
    xp: ClassVar[ModuleType]

    def min(self, values: AnyArray) -> AnyArray:
        return self.merged("min", values.min(axis=0))

    def max(self, values: AnyArray) -> AnyArray:
        return self.merged("max", values.max(axis=0))

    def sum(self, values: AnyArray) -> AnyArray:
        total = values.sum(axis=0, dtype=np.int32 if values.dtype == bool else None)
        return self.merged("sum", total)

    def counted(self, values: AnyArray) -> AnyArray:
        """Return each candidate's value, times the rows that it stands for."""
        if self.copies is None:
            return values
        return values * (self.copies if values.dtype == bool else self.copies.astype(values.dtype))

    def merged(self, how: str, part: AnyArray) -> AnyArray:
        """Return the ``"min"``, ``"max"`` or ``"sum"`` of what each device's share gave."""
        return part

    def quick_min(self, values: AnyArray) -> AnyArray:
        """Return the minimum, for a use that needs no gradient."""
        return self.min(values)

    @abc.abstractmethod
    def smallest(self, values: AnyArray, ranks: AnyArray, k: int) -> tuple[AnyArray, AnyArray]:
        """Return the ``k`` least values of visible rows, and any ``ranks``, which break ties.

        Places that cannot be filled get infinity and the largest integer.
        """

    @abc.abstractmethod
    def kth_least(self, values: AnyArray, k: AnyArray, most: int | None = None) -> AnyArray:
        """Return the k-th least value. ``k`` may differ by query, or be at most ``most``."""

    @abc.abstractmethod
    def sum_by_class(self, values: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
        """Return each class's total, as ``(classes, queries)``."""

    @abc.abstractmethod
    def min_by_class(self, values: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
        """Return each class's least value, or the greatest of the dtype if it has none."""

    @abc.abstractmethod
    def of_class(self, values: AnyArray, labels: AnyArray) -> AnyArray:
        """Return, for each candidate, the value that its class has in ``(classes, queries)``."""

    @abc.abstractmethod
    def where_needed(
        self, needed: AnyArray, known: AnyArray, compute: Callable[..., AnyArray], *arrays: AnyArray
    ) -> AnyArray:
        """Return ``compute(*arrays)``, which is dear, and equals ``known`` unless it is needed."""

    @abc.abstractmethod
    def for_each(self, function: Callable[[AnyArray], Any], values: AnyArray) -> Any:
        """Call a function with each of some values, and stack its results."""

    @abc.abstractmethod
    def by_rank(
        self,
        function: Callable[[AnyArray], AnyArray],
        inputs: AnyArray,
        keys: AnyArray,
        values: AnyArray,
    ) -> AnyArray:
        """Map each query's k ``inputs``, and give each candidate the result at its rank.

        ``function`` is compiled, and takes ``(queries, k)``. A candidate's rank is the place of its
        value among the query's k sorted ``keys``.
        """


#: ``reduce(candidates, settings, **static)``: a result, which is a pytree, and its limit. Their
#: arrays have the queries along the last axis. It is module-level, since it keys compiled code.
Reducer = Callable[..., tuple[Any, AnyArray]]


class PruningBound(NamedTuple):
    """A reducer's promise that distant rows cannot change its result.

    A row's score is its distance less its pull. Beside its result the reducer returns a limit, and
    a row whose score is above that by more than the tie band does not matter.
    """

    k: int  #: How many rows lie within the limit, ties aside.
    pull: AnyArray | None = None  # (rows,)
    by_class: bool = False  #: Whether there is a limit, and a best row to find, for each class.


class Job(NamedTuple):
    """All of a search but its queries. ``search`` describes the fields."""

    metric: Metric
    rows: Rows
    reduce: Reducer
    settings: Any
    static: dict[str, Hashable]
    pruning: PruningBound | None
    result_size: int


@functools.cache
def slack(dtype: DTypeLike) -> float:
    """Return a share of a value that is far more than rounding can change it by."""
    return 64 * float(jnp.finfo(dtype).eps)


def tie_band(metric: Metric, rows: AnyArray) -> float:
    """Return the half-width of a score's band, as a share of the size of its terms.

    float64 has digits to spare. In float32 the band covers only what another order of summing the
    features can change, which was measured at 2 rounding steps for 64 of them and 10 for 1,500.
    """
    if rows.dtype == np.float64:
        return slack(rows.dtype)
    terms = 0 if isinstance(metric, Precomputed) else rows.shape[-1]
    steps = 2 + math.sqrt(terms) / 8
    return min(steps * float(jnp.finfo(rows.dtype).eps), slack(rows.dtype))


def widened(values: AnyArray, dtype: Any, bands: float = 4) -> AnyArray:
    """Raise pulls or limits by enough to cover the tie band, and all rounding in ``dtype``."""
    return values + (bands * slack(dtype)) * abs(values)


def visible(row_groups: AnyArray, query_groups: AnyArray | None) -> AnyArray:
    """Tell which rows a query sees. The two arrays must broadcast."""
    present = row_groups != EMPTY
    return present if query_groups is None else present & (row_groups != query_groups)


def masked(distances: Array, seen: Array | bool) -> Array:
    """Return distances as ``Candidates`` holds them."""
    return jnp.where(seen, jnp.where(jnp.isnan(distances), -jnp.inf, distances), jnp.inf)


def greatest(dtype: DTypeLike) -> Any:
    """Return the value that no other of this dtype exceeds."""
    return np.iinfo(dtype).max if np.dtype(dtype).kind == "i" else np.inf


def band_width(band: float, distances: AnyArray, pull: AnyArray = None) -> AnyArray:
    """Return how far the band of each score reaches to either side of it."""
    # An infinite score less an infinite width would be NaN.
    width = band * abs(distances).clip(None, np.finfo(distances.dtype).max)
    return width if pull is None else width + band * abs(pull)


def tied_for_best(
    candidates: Candidates, scores: AnyArray, width: AnyArray, allowed: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Mark the ``allowed`` rows whose score ties for the least.

    A row is tied if the lower end of its band is at or below the least upper end of all rows.
    That least upper end is returned too.
    """
    limit = candidates.quick_min(candidates.xp.where(allowed, scores + width, np.inf))
    return allowed & (scores - width <= limit), limit


def plurality(xp: ModuleType, votes: AnyArray, class_counts: AnyArray) -> AnyArray:
    """Return the class with most votes, then with most rows seen, then with the lowest code."""
    counts = class_counts.reshape(len(class_counts), -1)  # They may differ by query.
    return xp.where(votes == votes.max(axis=0), counts, -1).argmax(axis=0).astype(np.int32)


def commonest(
    candidates: Candidates, tied: AnyArray, labels: AnyArray, class_counts: AnyArray
) -> AnyArray:
    """Return the class that wins a vote of the ``tied`` rows."""
    xp = candidates.xp
    n_classes = len(class_counts)

    def count(tied: AnyArray, labels: AnyArray, class_counts: AnyArray) -> AnyArray:
        exact = tied.dtype == bool and len(tied) <= 2**23
        ones = tied.astype(np.float32 if exact else np.int32)  # Floats are the faster.
        return plurality(xp, candidates.sum_by_class(ones, labels, n_classes), class_counts)

    # Counting is dear, and the tied rows are mostly of one class.
    lowest = candidates.quick_min(xp.where(tied, labels, n_classes))
    highest = -candidates.quick_min(xp.where(tied, -labels, 0))
    counts = class_counts.reshape(n_classes, -1)
    votes = candidates.counted(tied)
    return candidates.where_needed(lowest != highest, lowest, count, votes, labels, counts)


def break_tie(
    candidates: Candidates,
    tied: AnyArray,
    labels: AnyArray,
    order: AnyArray,
    class_counts: AnyArray,
    ties: str,
) -> AnyArray:
    """Return the ``order`` of the row that wins among the ``tied`` ones.

    Under ``"vote"`` that is the earliest tied row of the class with most tied rows.
    """
    if ties == "last":
        return candidates.max(candidates.xp.where(tied, order, -1))
    if ties == "vote":
        tied = tied & (labels == commonest(candidates, tied, labels, class_counts))
    return candidates.min(candidates.xp.where(tied, order, greatest(order.dtype)))
