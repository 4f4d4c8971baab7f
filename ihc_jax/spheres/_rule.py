"""The kernels of the hypersphere classifier: Eq. 1 and Eq. 2 of the paper as reducers."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import AnyArray, namespace
from ihc_jax.metrics import Metric, symmetric
from ihc_jax.search import (
    EMPTY,
    SHORTLIST_FROM,
    TIE_RULES,
    Candidates,
    PruningBound,
    Rows,
    Tiling,
    band,
    break_tie,
    commonest,
    mutual_gaps,
    sweep,
    tied_for_best,
)


class SphereData(NamedTuple):
    """What Eq. 2 needs to know of each stored row."""

    pull: Array  # (n,): g * a * rho
    labels: Array  # (n,) int32
    order: Array  # (n,) int32, distinct: lower for rows that arrived earlier


class Decision(NamedTuple):
    """The sphere that wins a query."""

    label: Array
    order: Array  #: Its ``SphereData.order``.
    distance: Array
    limit: Array  #: No score whose band lies above this could have tied.


def pull(radii: AnyArray, accuracy: AnyArray, gravity: AnyArray) -> AnyArray:
    """Return ``g * a * rho``. A sphere of infinite radius is scored by distance alone."""
    xp = namespace(radii, accuracy, gravity)
    largest = xp.finfo(radii.dtype).max * 0.999  # Leaves room for the band.
    return xp.clip(gravity * accuracy * xp.where(xp.isinf(radii), 0, radii), -largest, largest)


def decide(candidates: Candidates, class_counts: Array, ties: str) -> Decision:
    """Apply Eq. 2 to one query, whose candidates carry a ``SphereData``."""
    distances, visible, data = candidates
    tied, limit = tied_for_best(distances, data.pull, visible)
    order = break_tie(tied, data.labels, data.order, class_counts, ties)
    winner = visible & (data.order == order)
    label = jnp.max(jnp.where(winner, data.labels, -1))
    return Decision(label, order, jnp.min(jnp.where(winner, distances, jnp.inf)), limit)


def labels_by_gravity(
    candidates: Candidates,
    gravities: Array,
    by_order: Array,
    class_counts: Array,
    rule: Array | int,
) -> tuple[Array, Array]:
    """Return one query's class and limit at each gravity, given the pulls at gravity 1.

    ``by_order`` gives the class of each ``SphereData.order``. ``rule`` is a position in ``TIE_RULES``.
    """
    distances, visible, (unit_pull, labels, order) = candidates

    def settle(ties: str, tied: Array) -> Array:
        if ties == "vote":  # Which of the class's rows wins is not asked.
            return commonest(tied, labels, class_counts)
        return by_order[break_tie(tied, labels, order, class_counts, ties)]

    # Each step is handed its gravity by the last, as slicing it here would stop vectorisation.
    def step(gravity: Array, following: Array) -> tuple[Array, tuple[Array, Array]]:
        tied, limit = tied_for_best(distances, pull(unit_pull, 1, gravity), visible)
        rules = [functools.partial(settle, ties) for ties in TIE_RULES]
        label = rules[rule](tied) if isinstance(rule, int) else lax.switch(rule, rules, tied)
        return following, (label, limit)

    return lax.scan(step, gravities[0], jnp.roll(gravities, -1))[1]


def decisions(
    shared: tuple[Metric, Rows, Array], queries: Rows, tiling: Tiling, *, ties: str
) -> Any:
    """Kernel: each query's ``Decision``, given rows with ``SphereData``, and class counts."""
    metric, rows, class_counts = shared
    slack = 2 * band(rows.points.dtype)  # One band, and as much for rounding in the bound.
    reach = rows.data.pull + slack * jnp.abs(rows.data.pull)
    pruning = PruningBound(1, lambda decision: decision.limit, reach, 1 - slack)
    return sweep(metric, rows, queries, lambda c, _: decide(c, class_counts, ties), tiling, pruning)


def class_scores(shared: tuple[Metric, Rows, Array], queries: Rows, tiling: Tiling) -> Any:
    """Kernel: for each query and class, the best score, and whether it ties for the best of all."""
    metric, rows, class_counts = shared

    def by_class(candidates: Candidates, _: None) -> tuple[Array, Array]:
        distances, visible, data = candidates
        tied, _limit = tied_for_best(distances, data.pull, visible)
        best = jnp.full(len(class_counts), jnp.inf, distances.dtype)
        is_tied = jnp.zeros(len(class_counts), bool)
        return best.at[data.labels].min(distances - data.pull), is_tied.at[data.labels].max(tied)

    return sweep(metric, rows, queries, by_class, tiling)


def radii_kernel(shared: tuple[Metric, Rows], queries: Rows, tiling: Tiling) -> Any:
    """Kernel, Eq. 1: half of each query's distance to the nearest row of another group."""
    pruning = PruningBound(1, lambda gap: gap)
    return sweep(*shared, queries, lambda c, _: jnp.min(c.distances), tiling, pruning) / 2


def own_radii(metric: Metric, rows: Rows, tiling: Tiling) -> Array:
    """Eq. 1 for all of ``rows`` at once, inside a kernel. They are in class order."""
    if len(rows.points) < SHORTLIST_FROM and symmetric(metric):
        return mutual_gaps(metric, rows, tiling) / 2
    # Padding joins the last class as a query, so that its block can still skip that class.
    groups = jnp.where(rows.groups == EMPTY, rows.groups.max(), rows.groups)
    return radii_kernel((metric, rows), Rows(rows.points, groups), tiling)
