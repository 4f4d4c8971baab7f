"""Eq. 1 and Eq. 2 of the paper, as reducers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common import AnyArray, namespace
from ihc_jax.search import (
    Candidates,
    band_ends,
    break_tie,
    commonest,
    min_by_class,
    over_rows,
    tied_for_best,
)
from ihc_jax.spheres._scores import soft_minima


class SphereData(NamedTuple):
    """What Eq. 2 needs to know of each stored row."""

    pull: AnyArray  # (n,): g * a * rho
    labels: Array  # (n,) int32
    order: Array  # (n,) int32, distinct: lower for rows that arrived earlier


class Decision(NamedTuple):
    """The sphere that wins a query."""

    label: Array
    order: Array  #: Its ``SphereData.order``.
    distance: Array


class Best(NamedTuple):
    """The winner among some rows, their least score, and the least of each end of their bands."""

    decision: Decision
    score: Array
    lower: Array
    upper: Array


def pull(radii: AnyArray, accuracy: AnyArray, gravity: AnyArray) -> AnyArray:
    """Return ``g * a * rho``. A sphere of infinite radius is scored by distance alone."""
    xp = namespace(radii, accuracy, gravity)
    largest = xp.finfo(radii.dtype).max * 0.999  # Leaves room for the band.
    return xp.clip(gravity * accuracy * xp.where(xp.isinf(radii), 0, radii), -largest, largest)


def radius(candidates: Candidates, _: None) -> tuple[AnyArray, AnyArray]:
    """Reducer, Eq. 1: half the distance to the nearest enemy, when only enemies are visible."""
    gap = over_rows("min", candidates.distances)
    return gap / 2, gap


def decide(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[Decision, AnyArray]:
    """Reducer, Eq. 2: the sphere that wins, among candidates that carry ``SphereData``."""
    distances, visible, data, band, _ = candidates
    xp = namespace(distances)
    tied, limit = tied_for_best(distances, data.pull, visible, band)
    order = break_tie(tied, data.labels, data.order, class_counts, ties)
    winner = visible & (data.order == order)
    label = over_rows("max", xp.where(winner, data.labels, -1))
    return Decision(label, order, over_rows("min", xp.where(winner, distances, np.inf))), limit


def decide_and_score(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[tuple[Decision, AnyArray], AnyArray]:
    """Reducer: the winner and each class's best score. Classes that tie all get the least."""
    distances, _, (pulls, labels, _), band, _ = candidates
    xp, n_classes = namespace(distances), len(class_counts)
    decision, limit = decide(candidates, class_counts, ties=ties)
    (scores,) = soft_minima(distances - pulls, labels, n_classes, None)
    tied = min_by_class(band_ends(distances, pulls, band)[0], labels, n_classes) <= limit
    # The rows that tie with the winner are found by the best class's limit, or by their own.
    return (decision, xp.where(tied, scores.min(axis=0), scores)), xp.maximum(scores, limit)


def decide_without(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[tuple[AnyArray, AnyArray], AnyArray]:
    """Reducer: the class and the margin of a row that is left out. The pulls are ``Enemies``."""
    data = candidates.data._replace(pull=candidates.data.pull.without(candidates.group))
    found, limits = decide_and_score(candidates._replace(data=data), class_counts, ties=ties)
    decision, scores = found
    best_two = namespace(scores).sort(scores, axis=0)[:2]
    return (decision.label, best_two[-1] - best_two[0]), limits


def decide_and_bound(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[Best, AnyArray]:
    """Reducer: the winner, with the least score and the band around it."""
    distances, _, (pulls, _, _), band, _ = candidates
    decision, limit = decide(candidates, class_counts, ties=ties)
    lower = over_rows("min", band_ends(distances, pulls, band)[0])
    return Best(decision, over_rows("min", distances - pulls), lower, limit), limit


def labels_by_gravity(
    candidates: Candidates, gravities: Array, class_counts: Array, by_order: Array, ties: str
) -> tuple[AnyArray, AnyArray]:
    """Return the class and the limit at each gravity, given the pulls at gravity 1.

    ``by_order`` gives the class of each ``SphereData.order``.
    """
    distances, visible, (unit_pull, labels, order), band, _ = candidates

    # Each step is handed its gravity by the last, as slicing it here would stop vectorisation.
    def step(gravity: Array, following: Array) -> tuple[Array, tuple[Array, Array]]:
        tied, limit = tied_for_best(distances, pull(unit_pull, 1, gravity), visible, band)
        if ties == "vote":  # Which of the class's rows wins is not asked.
            return following, (commonest(tied, labels, class_counts), limit)
        return following, (by_order[break_tie(tied, labels, order, class_counts, ties)], limit)

    if namespace(distances) is np:
        winners, limits = zip(*(step(g, g)[1] for g in gravities), strict=True)
        return np.stack(winners), np.stack(limits)
    return lax.scan(step, gravities[0], jnp.roll(gravities, -1))[1]
