r"""The Incremental Hypersphere Classifier: Section 2 of the paper.

Each stored row is the centre of a sphere. Eq. 1 gives its radius, and Eq. 2 gives a query the class
of the sphere with the least score:

.. math:: \rho_i = \tfrac{1}{2} \min_{j : y_j \neq y_i} d(x_i, x_j)
.. math:: \operatorname*{arg\,min}_i \; d(x_i, q) - g \, a_i \, \rho_i

The *gravity* g is the user's choice, and at 0 this is the nearest-neighbour rule. The *accuracy* a
is a sphere's share of right answers. It is 1 unless a stream has more rows than it may store, and
``ihc_jax.stream`` then learns it.

``radius``, ``pull`` and ``score`` are those equations. Fitting, streams, leave-one-out and the
study all call them, so a change here is a change everywhere.
"""

from math import inf
from typing import NamedTuple

from numpy import dtype, finfo

from .arrays import Array, by_class, capped, constant, divide, exp, greatest, log, of_class, where


def radius(gap: Array) -> Array:
    """Eq. 1: a sphere reaches halfway across the gap to the nearest row of another class.

    The gap is infinite if there is no other class.
    """
    return gap / 2


def pull(gravity: Array, accuracy: Array, radius: Array) -> Array:
    """Eq. 2's second term, g·a·ρ: how far a sphere reaches out to a query."""
    return gravity * accuracy * radius


def score(distance: Array, pull: Array) -> Array:
    """Eq. 2: d - g·a·ρ. The sphere with the least score wins."""
    return distance - pull


def finite_pull(gravity: Array, accuracy: Array, radii: Array) -> Array:
    """Return pulls that cannot overflow. An infinite sphere is scored by distance alone."""
    radii = where(radii == inf, 0, radii)
    largest = 0.999 * finfo(radii.dtype).max  # It leaves room for the band of ties.
    return pull(gravity, accuracy, radii).clip(-largest, largest)


# Ties. The paper does not say who wins when two scores are equal. Rounding must not decide it, so
# each score has a band around it.


def tie_band(precision: dtype, n_features: int) -> float:
    """Return the half-width of a score's band, as a share of the size of its terms.

    float64 has digits to spare. In float32 two scores' bands together cover only what another
    order of summing the features can change, which was measured at 2 rounding steps for 64 of them
    and 10 for 1,500.
    """
    steps = 64 if precision == "float64" else min(64, 2 + n_features**0.5 / 8)
    return steps * float(finfo(precision).eps)


def tied_for_least(distances: Array, pulls: Array, band: float) -> tuple[Array, Array]:
    """Mark the candidates whose band reaches down to the least upper end of all the bands.

    That upper end is returned too. It is the *limit*: a row with a higher score could not tie.
    """
    scores = score(distances, pulls)
    width = band * capped(abs(distances)) + band * abs(pulls)
    limit = (scores + width).min(0)
    return (scores - width <= limit) & (distances < inf), limit


def plurality(votes: Array, class_counts: Array) -> Array:
    """Return the class with most votes, then with most rows seen, then with the lowest code."""
    return (
        where(votes == votes.max(0), class_counts.reshape(len(votes), -1), -1)
        .argmax(0)
        .astype("int32")
    )


class Decision(NamedTuple):
    """The sphere that wins a query: its class, its ``order`` and its distance."""

    label: Array
    order: Array
    distance: Array


def decide(
    distances: Array,
    pulls: Array,
    labels: Array,
    order: Array,
    class_counts: Array,
    band: float,
    ties: str = "vote",
    copies: Array = 1,
) -> tuple[Decision, Array]:
    """Rule: Eq. 2. Return the sphere with the least score, and the limit.

    Put ``pulls``, ``labels`` and ``order`` in the rows' data, and bind the rest with ``partial``.
    ``order`` numbers the rows as they arrived, ``class_counts`` has the rows seen of each class,
    and ``band`` comes from ``tie_band``. Of tied spheres the ``"first"`` or the ``"last"`` wins, or
    by ``"vote"`` the first of their commonest class. A candidate may stand for several ``copies``
    of its row. A query with no winner, such as one that holds NaN, gets the label -1.
    """
    tied, limit = tied_for_least(distances, pulls, band)
    if ties == "vote":
        votes = by_class("sum", tied.astype("int32") * copies, labels, len(class_counts))
        tied &= labels == plurality(votes, class_counts)
    sign = -1 if ties == "last" else 1
    first = sign * where(tied, sign * order, greatest(order)).min(0)
    wins = tied & (order == first)
    return Decision(
        where(wins, labels, -1).max(0), first, where(wins, distances, inf).min(0)
    ), limit


# A soft Eq. 2. A minimum gives a slope to one sphere alone, so for learning each class gets a soft
# minimum of its spheres' scores.


def soft_minima(scores: Array, labels: Array, n_classes: int, temperature: Array) -> Array:
    """Return each class's -T log Σ exp(-score / T), for T > 0. It tends to the least score."""
    least = by_class("min", constant(scores), labels, n_classes)
    behind = scores - least[of_class(labels)]  # With that taken out, no sum can underflow.
    # An unseen row is put far enough behind to count for nothing. Infinity would give a slope of
    # NaN.
    odds = exp(divide(where(behind < inf, behind, 1000 * temperature), -temperature))
    total = by_class("sum", odds, labels, n_classes)
    return least - temperature * log(where(total > 0, total, 1))
