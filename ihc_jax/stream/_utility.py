"""The default retention policy: keep the rows that the recent answers depended on."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ihc_jax.common import AnyArray, pytree
from ihc_jax.search import EMPTY
from ihc_jax.stream import _memory
from ihc_jax.stream._memory import Arrival, Match, Memory, Rule
from ihc_jax.stream._policies import Change, Policy

# The constants are one setting for every stream, from a search over real, generated and shuffled
# streams.

#: The width of the soft vote, in typical gaps between the best two scores.
_VOTE_WIDTH = 2.4
#: The rates of the three running means.
_GAP_RATE, _TRUST_RATE, _DRIFT_RATE = 0.01, 0.002, 0.02

#: Drift is detected by a CUSUM of how far this share of the newest rows outvotes the whole memory.
_RECENT_SHARE, _CUSUM_SLACK, _CUSUM_THRESHOLD = 0.2, 0.05, 3.0

#: Utilities only rank rows, so single precision serves at any precision of the data.
_REAL = np.float32
_TINY = 1e-35


def _towards(mean: Array, value: Array, rate: float) -> Array:
    return mean + rate * (value - mean)


@pytree
class Utility(Policy):
    """Admit every row, and evict the one of least utility.

    Each arrival is put to a soft vote of the spheres near the winner. A sphere's gain is how far
    the vote for the true class would have fallen without it, and its utility is a fading sum of
    gains. The running ``trust``, ``drift`` and ``lead`` adapt the policy to the stream.
    """

    utilities: AnyArray  # (slots,)
    surprises: AnyArray  # (slots,): the vote against each row when it arrived, fading
    gap: AnyArray  #: The typical gap between the best two scores, as a part of the distance.
    trust: AnyArray  # (2,): the net and the gross gain of surprising rows. Noise loses.
    drift: AnyArray  #: How much more the newer rows gain than the older ones.
    lead: AnyArray  #: How far the newest rows alone have outvoted the whole memory: a CUSUM.

    @classmethod
    def start(cls, capacity: int, dtype: Any, z: Any) -> Self:
        shapes = [capacity, capacity, (), 2, (), ()]
        utilities, surprises, gap, *rest = (np.zeros(shape, _REAL) for shape in shapes)
        return cls(utilities, surprises, np.full_like(gap, 0.1), *rest)

    def _weigh(self, memory: Memory, match: Match) -> tuple[Array, Array]:
        """Return the vote of each sphere but the winner, whose vote is 1, and the new gap."""
        others = (_memory.slots(memory) != match.winner) & (memory.labels != EMPTY)
        behind = jnp.where(others, match.scores - match.scores[match.winner], jnp.inf)
        second = jnp.maximum(jnp.min(behind), 0)
        scale = match.distances[match.winner] + second
        share = (second / scale).astype(_REAL)
        gap = jnp.where(jnp.isfinite(share), _towards(self.gap, share, _GAP_RATE), self.gap)
        widths = (behind * (1 / (_VOTE_WIDTH * gap.astype(scale.dtype) * scale))).astype(_REAL)
        widths = jnp.where(behind <= 0, 0, jnp.where(widths < 1e3, widths, 1e3))
        return jnp.where(others, (1 / (1 + widths)) ** 8, 0), gap

    def learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        capacity, slots = len(memory.labels), _memory.slots(memory)
        present, right = memory.labels != EMPTY, (memory.labels == row.y).astype(_REAL)
        per_row = 1 / jnp.maximum(memory.class_sizes.sum(), 1).astype(_REAL)
        age = (capacity - 1 - memory.order).astype(_REAL) * per_row

        # The winner is summed apart, as taking it from the total would cancel the others' votes.
        others, gap = self._weigh(memory, match)
        weights = jnp.where(slots == match.winner, 1, others)
        recent = jnp.where(age < _RECENT_SHARE, weights, 0)
        rest, rest_right = others.sum(), (others * right).sum()
        vote = (rest_right + right[match.winner]) / (rest + 1)
        gains = others * (right - vote) / (rest + 1 - others)
        gains = jnp.where(slots == match.winner, vote - rest_right / (rest + _TINY), gains)

        surprising = gains * self.surprises
        trust = _towards(
            self.trust, jnp.stack([surprising.sum(), abs(surprising).sum()]), _TRUST_RATE
        )
        drift = _towards(self.drift, (gains * (0.5 - age)).sum(), _DRIFT_RATE)
        recent_vote = (recent * right).sum() / (recent.sum() + _TINY)
        lead = jnp.maximum(self.lead + recent_vote - vote - _CUSUM_SLACK, 0)
        lead = jnp.where((row.position[0] >= capacity) | (row.position[1] > 0), lead, 0)

        # Utilities decay by this much for each memory's worth of rows, and faster under drift.
        base_decay, decay_per_drift, drift_floor = 0.02, 300.0, 0.002
        fading = base_decay + decay_per_drift * jnp.maximum(drift - drift_floor, 0)
        utilities = self.utilities * (1 / (1 + fading * per_row)) + gains
        share = capacity / (rule.class_counts > 0).sum().astype(_REAL)
        # What a class would be left with, counting the new row. Its last row is all but safe.
        left = memory.class_sizes.at[row.y].add(1).astype(_REAL) - 0.99
        even_share_bonus = 0.03
        bonuses = even_share_bonus * share / left
        worth = jnp.where(present, utilities + bonuses.take(memory.labels, mode="clip"), -1e30)
        _, slot = _memory.least(worth)

        surprise = jnp.where(present[match.winner], 1 - vote, 0)
        # A surprising row starts with more utility if such rows have been helping, and less if not.
        base_utility, surprise_weight, trust_weight = 0.15, 0.1, 0.8
        initial = base_utility + surprise * (
            surprise_weight + trust_weight * trust[0] / (trust[1] + 1e-4)
        )
        policy = type(self)(
            utilities=utilities.at[slot].set(initial),
            surprises=(self.surprises * (1 - per_row)).at[slot].set(surprise),
            gap=gap,
            trust=trust,
            drift=drift,
            lead=jnp.where(lead > _CUSUM_THRESHOLD, 0, lead),
        )
        dtype = row.x.dtype
        memory = _memory.credit(memory, weights.astype(dtype), row.y)
        surprise_penalty = 0.8
        accuracy = (1 - surprise_penalty * surprise).astype(dtype)
        memory = _memory.store(memory, rule.metric, row, match, slot, accuracy)
        memory, dropped = _memory.drop(memory, rule.metric, lead > _CUSUM_THRESHOLD, _outdated)
        return policy, memory, Change(slot, dropped)


def _outdated(memory: Memory) -> Array:
    """Mark all but the newest rows and those of rare classes."""
    sizes = memory.class_sizes.astype(_REAL)
    rare_share, kept_share = 0.25, 0.25  # Of an even share of the rows, and of all rows.
    common = sizes >= rare_share * sizes.sum() / (sizes > 0).sum().astype(_REAL)
    old = (len(memory.order) - 1 - memory.order).astype(_REAL) >= kept_share * sizes.sum()
    return old & common[memory.labels] & (memory.labels != EMPTY)
