"""What a search asks of a rule, and how the CPU's stages hand distances to each other."""

import functools
import logging
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from ..common import AnyArray
from ..core.arrays import Function
from ..core.search import Rows
from ..metrics import Metric

#: The group of a query that sees every row.
NO_GROUP = -2


class PruningBound(NamedTuple):
    """A rule's promise that distant rows cannot change its result.

    A row's score is its distance less its pull. Beside its result the rule returns a limit, and a
    row whose score is above that by more than the tie band does not matter.
    """

    k: int  #: How many rows lie within the limit, ties aside.
    pull: AnyArray | None = None  # (rows,)
    by_class: bool = False  #: Whether there is a limit, and a best row to find, for each class.


class Job(NamedTuple):
    """All of a search but its queries. ``functions.search.search`` describes the fields."""

    metric: Metric
    rows: Rows
    rule: Function
    settings: dict[str, Any]
    static: dict[str, Hashable]
    pruning: PruningBound | None
    result_size: int


@functools.cache
def slack(dtype: DTypeLike) -> float:
    """Return a share of a value that is far more than rounding can change it by."""
    return 64 * float(np.finfo(dtype).eps)


def widened(values: AnyArray, dtype: Any, bands: float = 4) -> AnyArray:
    """Raise pulls or limits by enough to cover the tie band, and all rounding in ``dtype``."""
    return values + (bands * slack(dtype)) * abs(values)


def masked(distances: Array, seen: Array | bool) -> Array:
    """Put infinity where a row is not seen, and minus infinity for NaN, which no minimum skips."""
    return jnp.where(seen, jnp.where(jnp.isnan(distances), -jnp.inf, distances), jnp.inf)


#: At the level DEBUG it names the way in which each search is answered.
logger = logging.getLogger("ihc_jax.search")
