"""When scores tie, and who wins then."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from ihc_jax.common import AnyArray, for_accelerator, namespace, traced
from ihc_jax.metrics import Metric, Precomputed
from ihc_jax.search._classes import greatest, sum_by_class
from ihc_jax.search._shares import is_share, over_rows

TIE_RULES = ("vote", "first", "last")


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


def _least(values: AnyArray) -> AnyArray:
    """Return the minimum. XLA stores what it reduces, so a long vector is first folded short."""
    if traced(values) and len(values) >= 512 and len(values) % 8 == 0:
        values = functools.reduce(lambda a, b: jnp.where(a < b, a, b), jnp.split(values, 8))
    return over_rows("min", values)


def band_ends(distances: AnyArray, pull: AnyArray, band: float) -> tuple[AnyArray, AnyArray]:
    """Return the lower and upper ends of the band around each score, ``distance - pull``."""
    xp = namespace(distances)
    # Products, since an infinite distance less its infinite band would be NaN.
    up, down, margin = distances * (1 + band), distances * (1 - band), band * abs(pull)
    lower = xp.where(distances < 0, up, down) - (pull + margin)
    return lower, xp.where(distances < 0, down, up) - (pull - margin)


def tied_for_best(
    distances: AnyArray, pull: AnyArray, visible: AnyArray, band: float
) -> tuple[AnyArray, AnyArray]:
    """Mark the rows whose score, ``distance - pull``, ties for the least.

    A row is tied if the lower end of its band is at or below the least upper end of all rows.
    That least upper end is returned too.
    """
    lower, upper = band_ends(distances, pull, band)
    limit = _least(namespace(distances).where(visible, upper, np.inf))
    return visible & (lower <= limit[None]), limit


def _tally(marked: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
    """Count the ``marked`` rows of each class. float32 is faster, and exact up to its mantissa."""
    return sum_by_class(
        marked.astype(np.float32 if len(labels) <= 2**23 else np.int32), labels, n_classes
    )


def plurality(votes: AnyArray, class_counts: AnyArray) -> AnyArray:
    """Return the class with most votes, then with most rows seen, then with the lowest code."""
    counts = class_counts.reshape(*class_counts.shape, *[1] * (votes.ndim - class_counts.ndim))
    return (
        namespace(votes)
        .where(votes == votes.max(axis=0), counts, -1)
        .argmax(axis=0)
        .astype(np.int32)
    )


def commonest(tied: AnyArray, labels: AnyArray, class_counts: AnyArray) -> AnyArray:
    """Return the class that wins a vote of the ``tied`` rows. Counts may differ by query."""
    xp = namespace(tied)

    def count(marked: AnyArray, labels: AnyArray, counts: AnyArray = class_counts) -> AnyArray:
        return plurality(_tally(marked, labels, len(counts)), counts)

    def settle(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        winner = count(tied & (labels >= ends[0]), labels)  # Using the carry keeps it in the loop.
        return winner, winner

    if xp is jnp and tied.ndim == 2:  # A block of queries that share one column of labels.
        return jax.vmap(commonest, (1, None, None))(tied, labels[:, 0], class_counts)
    if xp is jnp and (len(labels) < 512 or for_accelerator() or is_share(tied)):
        return count(tied, labels)
    # Counting is dear, and the tied rows are mostly of one class.
    least = _least(xp.where(tied, labels, len(class_counts)))
    most = -_least(xp.where(tied, -labels, 0))
    if xp is jnp:
        # Under vmap a conditional would always count, where a loop runs only if a query needs it.
        return lax.while_loop(lambda ends: ends[0] != ends[1], settle, (least, most))[0]
    if len(mixed := np.flatnonzero(least != most)):
        counts = class_counts[:, mixed] if class_counts.ndim == 2 else class_counts
        least[mixed] = count(tied[:, mixed], labels[:, mixed], counts)
    return least


def break_tie(
    tied: AnyArray, labels: AnyArray, order: AnyArray, class_counts: AnyArray, ties: str
) -> AnyArray:
    """Return the ``order`` of the row that wins among the ``tied`` ones.

    Under ``"vote"`` that is the earliest tied row of the class with most tied rows.
    """
    xp = namespace(tied)
    if ties == "last":
        return over_rows("max", xp.where(tied, order, -1))
    if ties == "vote":
        tied = tied & (labels == commonest(tied, labels, class_counts))
    return over_rows("min", xp.where(tied, order, greatest(order.dtype)))
