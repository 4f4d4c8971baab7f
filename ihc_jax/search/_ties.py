"""When scores tie, and who wins then."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import DTypeLike

TIE_RULES = ("vote", "first", "last")


def band(dtype: DTypeLike) -> float:
    """Return the half-width of a score's band, as a share of the size of its terms.

    It is far wider than rounding errors, so these decide nothing but at its very edge.
    """
    return 64 * float(jnp.finfo(dtype).eps)


def _least(values: Array) -> Array:
    """Return the minimum. XLA stores what it reduces, so a long vector is first folded short."""
    if len(values) >= 512 and len(values) % 8 == 0:
        values = functools.reduce(lambda a, b: jnp.where(a < b, a, b), jnp.split(values, 8))
    return jnp.min(values)


def tied_for_best(distances: Array, pull: Array, visible: Array) -> tuple[Array, Array]:
    """Mark the rows whose score, ``distance - pull``, ties for the least.

    A row is tied if the lower end of its band is at or below the least upper end of all rows.
    That least upper end is returned too.
    """
    width = band(distances.dtype)
    # Products, since an infinite distance less its infinite band would be NaN.
    up, down = distances * (1 + width), distances * (1 - width)
    upper = jnp.where(distances < 0, down, up) - (pull - width * jnp.abs(pull))
    lower = jnp.where(distances < 0, up, down) - (pull + width * jnp.abs(pull))
    limit = _least(jnp.where(visible, upper, jnp.inf))
    return visible & (lower <= limit), limit


def _tally(marked: Array, labels: Array, n_classes: int) -> Array:
    """Count the ``marked`` rows of each class."""
    if n_classes > 64 or not 256 < len(labels) * n_classes <= 2**23:
        return jnp.zeros(n_classes, jnp.int32).at[labels].add(marked.astype(jnp.int32))
    # A product is many times faster than a scatter, and sums of so few ones are exact in float32.
    members = labels[:, None] == jnp.arange(n_classes, dtype=labels.dtype)[None]
    counts = jnp.dot(marked.astype(jnp.float32), members.astype(jnp.float32), precision="highest")
    return counts.astype(jnp.int32)


def plurality(votes: Array, class_counts: Array) -> Array:
    """Return the class with most votes, then with most rows seen, then with the lowest code."""
    return jnp.argmax(jnp.where(votes == votes.max(), class_counts, -1)).astype(jnp.int32)


def commonest(tied: Array, labels: Array, class_counts: Array) -> Array:
    """Return the class that wins a vote of the ``tied`` rows."""

    def count(marked: Array) -> Array:
        return plurality(_tally(marked, labels, len(class_counts)), class_counts)

    def settle(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        winner = count(tied & (labels >= ends[0]))  # Using the carry keeps this in the loop.
        return winner, winner

    if len(labels) < 512:
        return count(tied)
    # Counting is dear, and the tied rows are mostly of one class. Under vmap a conditional would
    # count for every block of queries, where a loop runs only if one of them needs it.
    least = _least(jnp.where(tied, labels, len(class_counts)))
    most = -_least(jnp.where(tied, -labels, 0))
    return lax.while_loop(lambda ends: ends[0] != ends[1], settle, (least, most))[0]


def break_tie(tied: Array, labels: Array, order: Array, class_counts: Array, ties: str) -> Array:
    """Return the ``order`` of the row that wins among the ``tied`` ones.

    Under ``"vote"`` that is the earliest tied row of the class with most tied rows.
    """
    if ties == "last":
        return jnp.max(jnp.where(tied, order, -1))
    if ties == "vote":
        tied = tied & (labels == commonest(tied, labels, class_counts))
    return jnp.min(jnp.where(tied, order, jnp.iinfo(order.dtype).max))
