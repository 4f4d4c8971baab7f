"""A memory that makes room by joining two centres of one class, and so loses no row.

This follows the micro-clusters of CluStream, and ExStream (Hayes and others, 2019). The pair is
chosen over all classes, so that they need no fixed shares. Its cost is the distance times the cube
root of n m / (n + m), for centres of n and m rows. With a square root that would be Ward's cost,
under which heavy centres hardly ever join, and leave late classes too few slots.
"""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike, DTypeLike

from ..common import AnyArray, parts_of
from ..core.search import EMPTY
from ..metrics import Cosine, Haversine, Jaccard, Metric, SqEuclidean
from . import slots
from .policies import Change, Policy
from .slots import Arrival, Match, Memory, Rule

#: A cost must be below this share of the best to be worth measuring, or rounding could loop.
_SURELY = 1 - 1e-5


def check_has_mean(metric: Metric) -> None:
    """Refuse a metric under which the mean of two rows does not lie between them."""
    if metric._takes_categories or metric._allows_nan or parts_of(metric, (Haversine, Jaccard)):
        raise ValueError(
            f"retention='merge' averages rows, and those of {type(metric).__name__} have no mean. "
            "Use a metric for plain numbers, such as 'euclidean' or 'cosine', or another policy."
        )


class Merge(Policy):
    """Each centre is the mean of its ``counts`` of rows.

    No matrix of pairs is held. Every pair costs at least the ``costs`` of one of its two slots, and
    a slot is measured again only when its cost is the least.
    """

    counts: AnyArray
    costs: AnyArray

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        return cls(np.zeros(capacity, np.float32), np.zeros(capacity, dtype))

    def _learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        def partner(distances: Array, friends: Array, count: Array) -> tuple[Array, Array]:
            """Return the least cost of joining a centre, and that centre's slot."""
            weights = jnp.cbrt(self.counts * count / (self.counts + count)).astype(row.x.dtype)
            if isinstance(rule.metric, Cosine | SqEuclidean):  # These are squares already.
                distances = jnp.sqrt(distances)
            return slots.least(jnp.where(friends, distances * weights, jnp.inf))

        spare = slots.oldest(memory)
        full = memory.labels[spare] != EMPTY
        own, nearest = partner(match.distances, memory.labels == row.y, jnp.float32(1))

        def measure(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            costs, best, *pair = carry
            slot = slots.least(costs)[1]
            friends = (memory.labels == memory.labels[slot]) & (slots.numbers(memory) != slot)
            distances = slots.consult(memory, rule, memory.columns[:, slot]).distances
            cost, other = partner(distances, friends, self.counts[slot])
            found = jnp.where(cost < best, jnp.stack([slot, other]), jnp.stack(pair))
            return costs.at[slot].set(cost), jnp.fmin(cost, best), *found

        start: Any = self.costs, own, nearest, jnp.int32(slots.NOWHERE)
        costs, best, kept, freed = lax.while_loop(
            lambda carry: full & (carry[0].min() < carry[1] * _SURELY), measure, start
        )
        # The row joins the kept centre, unless another does and leaves its slot to the row.
        joins = freed == slots.NOWHERE
        point = jnp.where(joins, row.x, memory.columns[:, freed])
        count = self.counts[kept] + (added := jnp.where(joins, 1, self.counts[freed]))
        share = added.astype(point.dtype) / count.astype(point.dtype)
        mean = memory.columns[:, kept] * (1 - share) + point * share
        merges = full & (best < jnp.inf)  # If no two have one class, the lightest centre leaves.
        slot = jnp.where(merges, freed, jnp.where(full, slots.least(self.counts)[1], spare))

        def put(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            merging, _, memory, counts, costs = carry
            pairs: Any = (mean, row.x), (label, row.y), (kept, slot), (count, 1)
            x, y, place, size = (jnp.where(merging, a, b) for a, b in pairs)
            seen = slots.consult(memory, rule, x)
            memory = slots.store(memory, rule.metric, Arrival(x, y, row.position), seen, place)
            more = merging & ~joins
            return merging & False, more, memory, counts.at[place].set(size), costs.at[place].set(0)

        label = memory.labels[kept]
        start = merges, jnp.array(True), memory, self.counts, costs
        memory, counts, costs = lax.while_loop(lambda carry: carry[1], put, start)[2:]

        # A centre of many rows pulls harder. The more features, the less its weight tells.
        usual = counts.sum() / memory.class_sizes.sum().astype(np.float32)
        accuracy = (0.5 + jnp.log(counts / usual) / len(row.x) ** 0.5).clip(0, 1)
        memory = memory._replace(hits=jnp.where(usual > 1, accuracy, 1).astype(point.dtype))
        return type(self)(counts, costs), memory, Change(jnp.where(merges & joins, kept, slot))
