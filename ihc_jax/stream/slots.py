"""A fixed number of slots, and the operations on them that keep Eq. 1 true.

Retention policies are built from these: ``consult``, ``store``, ``drop`` and ``credit``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from ..common import AnyArray, broadcasting
from ..core import spheres as paper
from ..core.search import EMPTY, hidden, visible
from ..cpu.job import masked
from ..functions.spheres import Spheres
from ..metrics import Metric
from ..metrics.base import is_builtin, to_columns, to_lanes

#: In place of a slot, where there is none.
NOWHERE = -1
#: In place of an enemy that has left, until the next nearest is found.
_GONE = -2
#: A record is halved at this many trials, long before adding to a float32 would stall.
_MOST_TRIALS = 2**16
#: It fades no further than this, long before it would underflow.
_FEWEST_TRIALS = 1e-6
#: A class is new for so many rows, if it has less than this part of an even share of all rows.
_NEW_ROWS = 30
_NEW_SHARE = 0.5


class Memory(NamedTuple):
    """The stored rows. Slots lie along the last axis, and so along the vector lanes."""

    columns: AnyArray  # (features, slots)
    labels: AnyArray  # (slots,) int32, EMPTY where there is no row
    radii: AnyArray  # (slots,)
    enemies: AnyArray  # (slots,) int32: the slot of the nearest row of another class
    hits: AnyArray  # (slots,)
    trials: AnyArray  # (slots,)
    order: AnyArray  # (slots,) int32, a permutation: the empty slots, then oldest to newest
    positions: AnyArray  # (2, slots) uint32: the low and high words of a row's place in the stream
    class_sizes: AnyArray  # (classes,) int32: rows stored


class Rule(NamedTuple):
    """What Eq. 2 needs besides the memory."""

    metric: Metric
    gravity: Array
    ties: str
    class_counts: Array


class Arrival(NamedTuple):
    """A row on its way in."""

    x: Array
    y: Array
    position: Array  # (2,) uint32


class Match(NamedTuple):
    """How the memory sees one point."""

    distances: Array  # (slots,): infinity for an empty slot
    inbound: Array  # (slots,): the same with the point as the stored row, as radii take it
    scores: Array  # (slots,): those of Eq. 2
    winner: Array  #: The winning slot, which is empty only if all are.
    margin: Array  #: How far the best score of another class lies behind, or 0 if it ties.


def empty(capacity: int, n_features: int, max_classes: int, dtype: DTypeLike) -> Memory:
    """Return a memory with no rows, as NumPy arrays."""
    return Memory(
        columns=np.zeros((n_features, capacity), dtype),
        labels=np.full(capacity, EMPTY, np.int32),
        radii=np.full(capacity, np.inf, dtype),
        enemies=np.full(capacity, NOWHERE, np.int32),
        hits=np.ones(capacity, dtype),
        trials=np.ones(capacity, dtype),
        order=np.arange(capacity, dtype=np.int32),
        positions=np.zeros((2, capacity), np.uint32),
        class_sizes=np.zeros(max_classes, np.int32),
    )


def as_spheres(memory: Memory, class_counts: AnyArray, metric: Metric) -> Spheres:
    rows = memory.columns.T, memory.labels, memory.radii, memory.hits / memory.trials
    return Spheres(*rows, memory.order, class_counts, metric)


def relative_shares(class_counts: AnyArray) -> AnyArray:
    """Return each class's count of rows over the mean count of the classes that have any."""
    counts = class_counts.astype(np.float32)
    return counts * (counts > 0).sum().astype(np.float32) / counts.sum().clip(1)


def numbers(memory: Memory) -> Array:
    """Number the slots."""
    return jnp.arange(len(memory.labels), dtype=jnp.int32)


def find(mask: Array) -> Array:
    """Return the last slot that ``mask`` marks, or ``NOWHERE``. XLA's argmax is slower."""
    return jnp.max(jnp.where(mask, jnp.arange(len(mask), dtype=jnp.int32), NOWHERE))


def least(values: Array) -> tuple[Array, Array]:
    """Return the least value and its slot, even if XLA rounds two evaluations of it differently."""
    value = jnp.min(values)
    return value, find(values <= value + 2 * jnp.finfo(values.dtype).eps * jnp.abs(value))


def oldest(memory: Memory) -> Array:
    """Return an empty slot if there is one, and else that of the oldest row."""
    return find(memory.order == 0)


def _measure(metric: Metric, columns: Array, x: Array, *, inbound: bool = False) -> Array:
    """Return the distance from ``x`` to each slot, or from each slot to ``x``."""
    distances = (
        to_lanes(metric, columns, x[None]) if inbound else to_columns(metric, x[None], columns)
    )
    return metric._with_nan(distances[0], x, columns.T)


@broadcasting
def consult(memory: Memory, rule: Rule, x: Array) -> Match:
    """Apply Eq. 2 to one point."""
    present = memory.labels != EMPTY
    inbound = distances = masked(_measure(rule.metric, memory.columns, x), present)
    if not is_builtin(rule.metric):
        inbound = masked(_measure(rule.metric, memory.columns, x, inbound=True), present)
    pulls = paper.finite_pull(rule.gravity, memory.hits / memory.trials, memory.radii)
    seen = hidden(distances, memory.labels, None)
    band = paper.tie_band(x.dtype, len(x))
    tied = paper.tied_for_least(seen, pulls, band)[0]

    def settle() -> Array:
        columns = seen[:, None], pulls[:, None], memory.labels[:, None], memory.order[:, None]
        decision, _ = paper.decide(*columns, rule.class_counts, band, rule.ties)
        return find(memory.order == decision.order)

    winner = lax.cond(tied.sum(dtype=jnp.int32) > 1, settle, lambda: jnp.maximum(find(tied), 0))
    scores = paper.score(distances, pulls)
    behind = jnp.where(tied, 0, scores - scores[winner])
    rivals = visible(memory.labels, memory.labels[winner])
    return Match(distances, inbound, scores, winner, jnp.min(jnp.where(rivals, behind, jnp.inf)))


def gaps_to(memory: Memory, metric: Metric, marked: Array) -> Array:
    """Return each slot's distance from the nearest ``marked`` row, other than its own."""

    def visit(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left, gaps = carry
        slot = find(left)
        others = numbers(memory) != slot
        distances = _measure(metric, memory.columns, memory.columns[:, slot])
        return left & others, jnp.where(others, jnp.fmin(gaps, distances), gaps)

    start = marked, jnp.full_like(memory.radii, jnp.inf)
    return lax.while_loop(lambda carry: carry[0].any(), visit, start)[1]


def nearest_enemy(labels: Array, label: Array, distances: Array) -> tuple[Array, Array]:
    """Return a row's radius by Eq. 1, and the slot that sets it, given its ``distances``."""
    gap, slot = least(masked(distances, visible(labels, label)))
    return paper.radius(gap), jnp.where(gap < jnp.inf, slot, NOWHERE)


def _mend(memory: Memory, metric: Metric) -> Memory:
    """Regrow each sphere whose enemy has left. A row is the enemy of one other on average."""

    def regrow(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slot, radii, enemies = carry
        distances = _measure(metric, memory.columns, memory.columns[:, slot])
        radius, enemy = nearest_enemy(memory.labels, memory.labels[slot], distances)
        enemies = enemies.at[slot].set(enemy)
        return find(enemies == _GONE), radii.at[slot].set(radius), enemies

    start = find(memory.enemies == _GONE), memory.radii, memory.enemies
    _, radii, enemies = lax.while_loop(lambda carry: carry[0] != NOWHERE, regrow, start)
    return memory._replace(radii=radii, enemies=enemies)


def radii_beside(memory: Memory, row: Arrival, match: Match) -> tuple[Array, Array]:
    """Return the radii as they would be beside ``row``, and mark those that it would set."""
    beside = paper.radius(match.inbound)
    closer = visible(memory.labels, row.y) & (beside <= memory.radii)
    return jnp.where(closer, beside, memory.radii), closer


def store(
    memory: Memory,
    metric: Metric,
    row: Arrival,
    match: Match,
    slot: Array,
    accuracy: Array | float = 1,
) -> Memory:
    """Put ``row`` in ``slot``, in place of any row there, with ``accuracy`` out of one trial."""
    here = numbers(memory) == slot
    radii, closer = radii_beside(memory, row, match)
    enemies = jnp.where(closer, slot, jnp.where(memory.enemies == slot, _GONE, memory.enemies))
    labels = jnp.where(here, row.y, memory.labels)
    radius, enemy = nearest_enemy(labels, row.y, match.distances)
    classes = jnp.arange(len(memory.class_sizes), dtype=jnp.int32)
    gained, lost = ((classes == c).astype(jnp.int32) for c in (row.y, memory.labels[slot]))
    later = (memory.order > memory.order[slot]).astype(jnp.int32)
    memory = Memory(
        columns=memory.columns.at[:, slot].set(row.x),
        labels=labels,
        radii=jnp.where(here, radius, radii),
        enemies=jnp.where(here, enemy, enemies),
        hits=jnp.where(here, accuracy, memory.hits),
        trials=jnp.where(here, 1, memory.trials),
        order=jnp.where(here, len(labels) - 1, memory.order - later),
        positions=memory.positions.at[:, slot].set(row.position),
        class_sizes=memory.class_sizes + gained - lost,
    )
    return _mend(memory, metric)


def remeasured(memory: Memory, metric: Metric) -> Memory:
    """Find every radius again, after the rows or the metric have changed."""
    enemies = jnp.where(memory.labels == EMPTY, memory.enemies, _GONE)
    return _mend(memory._replace(enemies=enemies), metric)


def _vacate(memory: Memory, leaving: Array) -> Memory:
    labels = jnp.where(leaving, EMPTY, memory.labels)
    kept = (labels != EMPTY).astype(jnp.int32)
    kept_so_far = jnp.cumsum(jnp.zeros_like(kept).at[memory.order].set(kept), dtype=jnp.int32)
    before = kept_so_far[memory.order] - kept
    n_empty = len(kept) - kept_so_far[-1]
    orphans = (memory.enemies != NOWHERE) & leaving[memory.enemies]
    return memory._replace(
        columns=jnp.where(leaving[None], 0, memory.columns),  # Nothing of a row outlives it.
        labels=labels,
        radii=jnp.where(leaving, jnp.inf, memory.radii),
        enemies=jnp.where(leaving, NOWHERE, jnp.where(orphans, _GONE, memory.enemies)),
        order=jnp.where(labels != EMPTY, n_empty + before, memory.order - before),
        class_sizes=jnp.zeros_like(memory.class_sizes).at[labels].add(kept),
    )


def is_new(class_counts: Array, y: Array) -> Array:
    return (class_counts[y] <= _NEW_ROWS) & (relative_shares(class_counts)[y] < _NEW_SHARE)


def drop(
    memory: Memory, metric: Metric, when: Array, choose: Callable[[Memory], Array]
) -> tuple[Memory, Array]:
    """If ``when`` holds, empty the slots that ``choose`` marks. Return the marks too."""

    def once(carry: tuple[Array, Memory, Array]) -> tuple[Array, Memory, Array]:
        leaving = choose(carry[1])
        return jnp.array(False), _mend(_vacate(carry[1], leaving), metric), leaving

    # A loop that runs at most once works in place, where a conditional would copy every array.
    start = when, memory, jnp.zeros(len(memory.labels), bool)
    return lax.while_loop(lambda carry: carry[0], once, start)[1:]


def credit(memory: Memory, weights: Array, label: Array, remembered: Array | float = 1) -> Memory:
    """Add a trial of the given weight to each record, and a hit where the class is ``label``.

    Of the earlier trials, this share is ``remembered``.
    """
    scale = jnp.where(memory.trials >= _MOST_TRIALS, 0.5, jnp.ones_like(weights))
    scale = jnp.where(memory.trials > _FEWEST_TRIALS, scale * remembered, 1)
    hits = memory.hits * scale + jnp.where(memory.labels == label, weights, 0)
    return memory._replace(hits=hits, trials=memory.trials * scale + weights)
