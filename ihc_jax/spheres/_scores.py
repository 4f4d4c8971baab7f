"""Each class's score: its spheres' least, or their soft minimum, with a row left out or not."""

from typing import NamedTuple

import jax.numpy as jnp

from ihc_jax.common import AnyArray, constant, divide, exp, log, namespace
from ihc_jax.search import (
    Candidates,
    Index,
    PruningBound,
    Rows,
    k_nearest,
    min_by_class,
    of_class,
    row_numbers,
    search,
    sum_by_class,
)


class Enemies(NamedTuple):
    """What limits each row's sphere.

    Without row ``i``, a sphere whose nearest row of another class was ``i`` grows to meet the
    second nearest. No other sphere changes.
    """

    radius: AnyArray
    enemy: AnyArray  #: The row that sets the radius.
    next_radius: AnyArray  #: The radius without that row.

    def without(self, row: AnyArray) -> AnyArray:
        """Return the radii when ``row`` is left out."""
        return namespace(self, row).where(self.enemy == row, self.next_radius, self.radius)


def nearest_enemies(index: Index, among: AnyArray | None = None) -> Enemies:
    """Find the two nearest rows of other classes, for each row or for those ``among`` some."""
    rows, numbers = Rows(index.points, index.labels), row_numbers(index.points)
    if among is not None:
        rows = Rows(index.points[among], index.labels[among])
    gaps, found = search(index, rows, k_nearest, PruningBound(2), data=numbers, k=2)
    return Enemies(gaps[:, 0] / 2, found[:, 0], gaps[:, -1] / 2)


def soft_minima(
    scores: AnyArray, labels: AnyArray, n_classes: int, temperature: AnyArray | None, count: int = 1
) -> list[AnyArray]:
    """Return each class's ``-T log sum exp(-score / T)``, for ``count`` temperatures that halve.

    At a temperature of 0 or ``None`` that is its least score. A hidden row's score is infinite.
    """
    if temperature is None:
        return [min_by_class(scores, labels, n_classes)]
    xp, least = namespace(scores, temperature), min_by_class(constant(scores), labels, n_classes)
    # Whatever has no part in the result is replaced before it is used, or its slope would be NaN.
    behind, soft = scores - of_class(least, labels), temperature > 0
    counted, warm = (
        behind <= xp.where(soft, jnp.finfo(scores.dtype).max, 0),
        xp.where(soft, temperature, 1),
    )
    odds, minima = xp.where(counted, exp(divide(xp.where(counted, behind, 0), -warm)), 0), []
    for halvings in range(count):
        total = sum_by_class(odds, labels, n_classes)
        lift = log(xp.where(total > 0, total, 1))
        # At a temperature of 0 the least rows give their slope, and add nothing to the value.
        minima.append(least - xp.where(soft, warm / 2**halvings * lift, lift - constant(lift)))
        odds = odds * odds
    return minima


def score_classes(
    candidates: Candidates, temperature: AnyArray | None, *, n_classes: int
) -> tuple[AnyArray, AnyArray]:
    """Reducer: each class's score. Rows carry their pulls, as ``Enemies`` if one is left out."""
    distances, _, (pulls, labels), _, left_out = candidates
    pulls = pulls.without(left_out) if isinstance(pulls, Enemies) else pulls
    (scores,) = soft_minima(distances - pulls, labels, n_classes, temperature)
    return scores, scores
