"""The terms that every stage of a search shares: rows, candidates and the pruning bound."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common import AnyArray, traced
from ihc_jax.search._classes import greatest
from ihc_jax.search._shares import gathered, is_share
from ihc_jax.search._ties import slack

#: The group of a row that is only padding or an empty slot.
EMPTY = -1
#: The group of a query that sees every row.
NO_GROUP = -2


class Rows(NamedTuple):
    """Stored rows, or queries. A query never sees an ``EMPTY`` row, nor a row of its own group.

    Groups leave a row out (each row is its own) or find the other classes (each class is one).
    Queries with ``groups=None`` see every row that is not ``EMPTY``.
    """

    points: AnyArray  # (n, features)
    groups: Any = None  # (n,) int32
    data: Any = None  # a pytree of (n, ...) arrays that the reducer wants


class Candidates(NamedTuple):
    """What a query sees: all stored rows, or a shortlist that has all those that matter.

    The rows lie along the first axis, in no order. A second axis is a block of queries: the host
    always has one, and a compiled sweep has none.
    """

    distances: AnyArray  #: Infinity for a hidden row, and minus infinity if the metric gave NaN.
    visible: AnyArray
    data: Any  #: These rows' ``Rows.data``.
    band: float  #: See ``tie_band``.
    group: Any = None  #: The query's own group, if it has one.


class PruningBound(NamedTuple):
    """A reducer's promise that distant rows cannot change its result.

    A row's score is its distance less its pull. Beside its result the reducer returns a limit, and
    a row whose score is above that by more than the tie band does not matter.
    """

    k: int  #: How many rows lie within the limit, ties aside.
    pull: AnyArray | None = None  # (rows,)
    by_class: bool = False  #: Whether there is a limit, and a best row to find, for each class.


def widened(values: AnyArray, dtype: Any, bands: float = 4) -> AnyArray:
    """Raise pulls or limits by enough to cover the tie band, and all rounding in ``dtype``."""
    return values + (bands * slack(dtype)) * abs(values)


def visible(row_groups: AnyArray, query_groups: AnyArray | None) -> AnyArray:
    """Tell which rows a query sees. The two arrays must broadcast."""
    present = row_groups != EMPTY
    return present if query_groups is None else present & (row_groups != query_groups)


def hide(distances: Array, seen: Array | bool) -> Array:
    """Return distances as ``Candidates`` holds them."""
    return jnp.where(seen, jnp.where(jnp.isnan(distances), -jnp.inf, distances), jnp.inf)


def smallest(
    values: AnyArray, ranks: AnyArray, k: int, allowed: AnyArray = True
) -> tuple[AnyArray, AnyArray]:
    """Return the ``k`` least ``allowed`` values along the first axis, and their distinct ranks.

    Equal values go by rank. Places that cannot be filled get infinity and the largest integer.
    """
    beyond = greatest(ranks.dtype)
    if not traced(values):
        values, ranks = np.where(allowed, values, np.inf), np.where(allowed, ranks, beyond)
        order = np.argsort(values, axis=0)[: k + 1]
        least = np.take_along_axis(values, order, axis=0)
        tied = np.flatnonzero((least[1:] == least[:-1]).any(axis=0))  # A sort by two keys is slow.
        order[:, tied] = np.lexsort((ranks[:, tied], values[:, tied]), axis=0)[: k + 1]
        return least[:k], np.take_along_axis(ranks, order[:k], axis=0)
    if k > 64:
        keys = jnp.where(allowed, values, jnp.inf), jnp.where(allowed, ranks, beyond)
        ordered = lax.sort(keys, dimension=0, num_keys=2)
        return ordered[0][:k], ordered[1][:k]

    # A few plain minima are many times faster than XLA's sort, or its argmin.
    def following(previous: tuple[Array, Array], _: None) -> tuple[Any, Any]:
        value, rank = previous[0][None], previous[1][None]
        later = allowed & jnp.where(values == value, ranks > rank, values > value)
        value = jnp.min(jnp.where(later, values, jnp.inf), axis=0)
        rank = jnp.min(jnp.where(later & (values == value[None]), ranks, beyond), axis=0)
        return (value, rank), (value, rank)

    start = jnp.full_like(values[0], -jnp.inf), jnp.full(values.shape[1:], -1, ranks.dtype)
    return lax.scan(following, start, length=k)[1]


def smallest_of_all(
    values: AnyArray, ranks: AnyArray, k: int, allowed: AnyArray = True
) -> tuple[AnyArray, AnyArray]:
    """Return what ``smallest`` does, among the candidates of all shares."""
    found = smallest(values, ranks, k, allowed)
    if not is_share(values):
        return found
    ordered = lax.sort(tuple(map(gathered, found)), dimension=0, num_keys=2)
    return ordered[0][:k], ordered[1][:k]
