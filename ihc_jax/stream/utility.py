"""The default retention policy: keep the rows that the recent answers depended on."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike, DTypeLike

from ..common import AnyArray
from ..core.search import EMPTY
from ..metrics import Metric
from . import slots
from .policies import Change, Policy
from .slots import Arrival, Match, Memory, Rule

#: The evidence that convinces, as a log of odds.
_CONVINCING = 12.0
#: In a large memory a short run does no harm, so a run must also have this much for each slot.
_RUN_PER_SLOT = 0.03
#: A class is away when it comes at this share of its usual rate. Evidence of that stops growing
#: just above what convinces, so that a few rows bring the class back.
_AWAY_RATE = 0.01
_MOST_ABSENCE = _CONVINCING + 4
#: No class is expected more often than this, so one that has merely become rare is not away.
_MOST_RATE = 0.25
#: Against a new class's rows, this much evidence of absence is enough.
_LATE = 1.5
#: The stream is one-sided while the classes that are away make up this much of it.
_ONE_SIDED = 0.45
#: How fast a class's usual vote is learned.
_VOTE_RATE = 0.02
#: A vote may fall this far below the usual one for nothing. So much more contradicts the memory.
_DOUBT_SLACK = 0.25
_DOUBT_THRESHOLD = 4.0


# A class that has not been seen lately is away, and has not been contradicted. Each test of that is
# a CUSUM: a running sum of evidence that never falls below 0.


class Standing(NamedTuple):
    """How the classes stand when a row arrives."""

    away: Array  # (classes,) bool
    #: Whether so much is away that arrivals cannot be held against it. Real drift ends this.
    one_sided: Array


class Presence(NamedTuple):
    """The evidence so far. All of it starts at 0."""

    runs: AnyArray  # (classes,): how unlikely the latest rows' one label is
    absences: AnyArray  # (classes,): how unlikely it is to have seen so little of the class
    usual_votes: AnyArray  # (classes,): the memory's mean vote for the class, on rows of it
    doubt: AnyArray  #: How far the latest rows' votes have fallen short of the usual ones.

    @classmethod
    def start(cls, max_classes: int) -> Self:
        runs, absences, usual_votes = np.zeros((3, max_classes), np.float32)
        return cls(runs, absences, usual_votes, np.zeros((), np.float32))

    def update(
        self, y: Array, vote: Array, class_counts: Array, capacity: int
    ) -> tuple[Self, Standing]:
        """Note a row of class ``y``, to which the memory gave this share of its ``vote``."""
        counts = class_counts.astype(np.float32)
        shares = counts / (counts.sum() + 1)
        is_y = jnp.arange(len(counts), dtype=jnp.int32) == y

        runs = jnp.where(is_y, self.runs - jnp.log(shares[y]), 0)
        alone = (counts[y] == counts.sum()) & (counts[y] > _CONVINCING)
        long_run = alone | (runs[y] > max(_CONVINCING, _RUN_PER_SLOT * capacity))

        rates = shares / jnp.where(is_y | (self.absences <= _CONVINCING), shares, 0).sum()
        evidence = jnp.where(is_y, np.float32(np.log(_AWAY_RATE)), jnp.minimum(rates, _MOST_RATE))
        absences = jnp.clip(self.absences + evidence, 0, _MOST_ABSENCE)
        # A new class surprises the memory whatever has become of the old ones.
        is_new = slots.is_new(class_counts, y)
        missed = absences > jnp.where(is_new, np.float32(_LATE), np.float32(_CONVINCING))
        away = ~is_y & (counts > 0) & (long_run | missed)

        doubt = jnp.maximum(self.doubt + self.usual_votes[y] - vote - _DOUBT_SLACK, 0)
        lasting = (self.runs[y] > 0) & (self.doubt >= _DOUBT_THRESHOLD)  # Until the label changes.
        doubt = jnp.where(lasting, jnp.maximum(doubt, _DOUBT_THRESHOLD), doubt)
        mostly_away = long_run | is_new | (jnp.where(away, shares, 0).sum() > _ONE_SIDED)
        one_sided = mostly_away & (doubt < _DOUBT_THRESHOLD)
        learning = jnp.where(is_y & ~one_sided, vote - self.usual_votes, 0)
        usual_votes = self.usual_votes + _VOTE_RATE * learning
        return type(self)(runs, absences, usual_votes, doubt), Standing(away, one_sided)


#: Utilities only rank rows, so single precision serves at any precision of the data.
_REAL = np.float32
_TINY = 1e-35

# The constants are one setting for every stream, from a search over real, generated and shuffled
# streams.

#: The width of the soft vote, in typical gaps between the best two scores.
_VOTE_WIDTH = 2.4
#: The rates of the three running means.
_GAP_RATE = 0.01
_TRUST_RATE = 0.002
_DRIFT_RATE = 0.02
#: Utilities fade by this much for each memory's worth of rows, and faster by drift above a floor.
_FADING = 0.02
_FADING_PER_DRIFT = 300.0
_DRIFT_FLOOR = 0.002
#: While the memory refills, the records behind the accuracies fade by any drift above this.
_FAST_DRIFT = 0.02

#: Drift is detected by a CUSUM of how far this share of the newest rows outvotes the whole memory.
_RECENT_SHARE = 0.2
_CUSUM_SLACK = 0.05
_CUSUM_THRESHOLD = 3.0
#: This share of the newest rows then replaces the older ones around them. They reach twice as far
#: as the gap within which most of them have another.
_KEPT_SHARE = 0.15
_REACH = 2.0
_GAP_QUANTILE = 0.9
#: A class with less than this part of an even share of the rows is rare, and is not replaced.
_RARE_SHARE = 0.25

#: What a row gains from being one of an even share of the slots, in a class that has no more.
_EVEN_SHARE_BONUS = 0.03
#: What is added to the worth of a row that is not to leave.
_SAFE = _REAL(1e6)
#: A new row's utility, what its surprise adds to that, and what trust in surprising rows adds.
_FIRST_UTILITY = 0.15
_SURPRISE_WEIGHT = 0.1
_TRUST_WEIGHT = 0.8
#: The most that a row of a one-sided stream starts with, so that it displaces few useful ones.
_RUN_UTILITY = 0.1
#: How much of its accuracy a new row loses if it contradicts all its neighbours.
_SURPRISE_PENALTY = 0.8


def _towards(mean: Array, value: Array, rate: float) -> Array:
    return mean + rate * (value - mean)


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
    presence: Presence

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        return cls(
            utilities=np.zeros(capacity, _REAL),
            surprises=np.zeros(capacity, _REAL),
            gap=np.array(0.1, _REAL),
            trust=np.zeros(2, _REAL),
            drift=np.zeros((), _REAL),
            lead=np.zeros((), _REAL),
            presence=Presence.start(max_classes),
        )

    def recoded(self, move: Callable[[AnyArray], AnyArray]) -> Self:
        moved = jax.tree.map(lambda a: move(a) if a.ndim else a, self.presence)
        return dataclasses.replace(self, presence=moved)

    def _weigh(self, memory: Memory, match: Match) -> tuple[Array, Array]:
        """Return the vote of each sphere but the winner, whose vote is 1, and the new gap."""
        others = (slots.numbers(memory) != match.winner) & (memory.labels != EMPTY)
        behind = jnp.where(others, match.scores - match.scores[match.winner], jnp.inf)
        second = jnp.maximum(jnp.min(behind), 0)
        scale = match.distances[match.winner] + second
        share = (second / scale).astype(_REAL)
        gap = jnp.where(jnp.isfinite(share), _towards(self.gap, share, _GAP_RATE), self.gap)
        widths = (behind * (1 / (_VOTE_WIDTH * gap.astype(scale.dtype) * scale))).astype(_REAL)
        widths = jnp.where(behind <= 0, 0, jnp.where(widths < 1e3, widths, 1e3))
        return jnp.where(others, (1 / (1 + widths)) ** 8, 0), gap

    def _learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        capacity = len(memory.labels)
        places = slots.numbers(memory)
        right = (memory.labels == row.y).astype(_REAL)
        per_row = 1 / jnp.maximum(memory.class_sizes.sum(), 1).astype(_REAL)
        age = (capacity - 1 - memory.order).astype(_REAL) * per_row

        # The winner is summed apart, as taking it from the total would cancel the others' votes.
        others, gap = self._weigh(memory, match)
        weights = jnp.where(places == match.winner, 1, others)
        recent = jnp.where(age < _RECENT_SHARE, weights, 0)
        rest = others.sum()
        rest_right = (others * right).sum()
        vote = (rest_right + right[match.winner]) / (rest + 1)
        gains = others * (right - vote) / (rest + 1 - others)
        gains = jnp.where(places == match.winner, vote - rest_right / (rest + _TINY), gains)
        surprise = jnp.where(memory.labels[match.winner] != EMPTY, 1 - vote, 0)

        # A row that can earn nothing, as its class is away, is not charged for its mistakes.
        # A one-sided stream changes no accuracy, or the newest classes would pull hardest.
        presence, standing = self.presence.update(row.y, vote, rule.class_counts, capacity)
        away = _by_slot(standing.away, memory)
        gains = jnp.where(away & standing.one_sided, 0, gains)
        weights = jnp.where(standing.one_sided, 0, weights)

        surprising = gains * self.surprises
        trust = _towards(
            self.trust, jnp.stack([surprising.sum(), abs(surprising).sum()]), _TRUST_RATE
        )
        drift = _towards(self.drift, (gains * (0.5 - age)).sum(), _DRIFT_RATE)
        recent_vote = (recent * right).sum() / (recent.sum() + _TINY)
        lead = jnp.maximum(self.lead + recent_vote - vote - _CUSUM_SLACK, 0)
        was_full = (row.position[0] >= capacity) | (row.position[1] > 0)
        lead = jnp.where(was_full & ~standing.one_sided, lead, 0)
        alarm = lead > _CUSUM_THRESHOLD

        felt = jnp.where(standing.one_sided, 0, drift)
        fading = _FADING + _FADING_PER_DRIFT * jnp.maximum(felt - _DRIFT_FLOOR, 0)
        utilities = self.utilities * jnp.where(away, 1, 1 / (1 + fading * per_row)) + gains
        slot = _least_worth(memory, utilities, rule.class_counts, row.y, standing)

        # A surprising row starts with more utility if such rows have been helping, and less if not.
        # The rows of a one-sided stream draw lots, so that those that stay are a fair sample.
        trusted = _SURPRISE_WEIGHT + _TRUST_WEIGHT * trust[0] / (trust[1] + 1e-4)
        first = jnp.where(
            standing.one_sided,
            _RUN_UTILITY * _lot(row.position[0]),
            _FIRST_UTILITY + surprise * trusted,
        )
        surprises = self.surprises * (1 - per_row)
        policy = type(self)(
            utilities=utilities.at[slot].set(first),
            surprises=surprises.at[slot].set(jnp.where(standing.one_sided, 0, surprise)),
            gap=gap,
            trust=trust,
            drift=drift,
            lead=jnp.where(alarm, 0, lead),
            presence=presence,
        )

        dtype = row.x.dtype
        refilling = was_full & (memory.class_sizes.sum() < capacity)
        fading = jnp.maximum(felt - _FAST_DRIFT, 0)
        remembered = jnp.where(refilling & ~away, 1 / (1 + fading), 1)
        memory = slots.credit(memory, weights.astype(dtype), row.y, remembered.astype(dtype))
        # In a one-sided stream a surprise counts only as far as the class used to be known.
        known = (1 - _SURPRISE_PENALTY * (surprise * presence.usual_votes[row.y])).astype(dtype)
        usual = jnp.where(memory.labels == EMPTY, 1, memory.hits / memory.trials).mean()
        plain = (1 - _SURPRISE_PENALTY * surprise).astype(dtype)
        accuracy = jnp.where(standing.one_sided, jnp.minimum(known, usual), plain)
        memory = slots.store(memory, rule.metric, row, match, slot, accuracy)
        memory, dropped = slots.drop(
            memory, rule.metric, alarm, lambda memory: _outdated(memory, rule.metric)
        )
        return policy, memory, Change(slot, dropped, ~standing.one_sided)


def _by_slot(by_class: Array, memory: Memory) -> Array:
    """Look up each slot's class. Without the barrier, XLA would compute the value for each slot."""
    return lax.optimization_barrier(by_class).take(memory.labels, mode="clip")


def _lot(position: Array) -> Array:
    """Return a number from 0 to 1. Steps of the golden ratio spread any run of them evenly."""
    return ((position * np.uint32(0x9E3779B9)) >> 8).astype(_REAL) / 2**24


def _least_worth(
    memory: Memory, utilities: Array, class_counts: Array, y: Array, standing: Standing
) -> Array:
    """Return the slot for a row of class ``y``: an empty one, or else that of least worth."""
    capacity = len(memory.labels)
    sizes = memory.class_sizes.at[y].add(1).astype(_REAL)
    even_share = capacity / (class_counts > 0).sum().astype(_REAL)
    bonuses = _EVEN_SHARE_BONUS * even_share / (sizes - 0.99)  # A last row is all but safe.

    # A class that is away gives up rows only while it is furthest over its quota, and y is under.
    claims = jnp.sqrt(class_counts.astype(_REAL))
    fullness = sizes / jnp.maximum(capacity * claims / claims.sum(), 1)
    excess = jnp.where(standing.away & (fullness[y] <= 1), fullness, 0)
    anyone_gives = excess.max() > 1
    safe = jnp.where(anyone_gives, excess < excess.max(), standing.away)
    signed = _by_slot(jnp.where(safe, -bonuses, bonuses), memory)  # Each look-up is dear.
    bonus = abs(signed)
    safe = signed < 0
    contradicted = (utilities < 0) & ~standing.one_sided & ~anyone_gives
    worth = utilities + bonus + jnp.where(safe & ~contradicted, _SAFE, 0)
    return slots.least(jnp.where(memory.labels != EMPTY, worth, -1e30))[1]


def _outdated(memory: Memory, metric: Metric) -> Array:
    """Mark the old rows that lie among the newest. A region that these did not visit is spared."""
    sizes = memory.class_sizes.astype(_REAL)
    newest = (len(memory.order) - 1 - memory.order).astype(_REAL) < _KEPT_SHARE * sizes.sum()
    gaps = slots.gaps_to(memory, metric, newest)
    rank = _GAP_QUANTILE * (newest.sum(dtype=jnp.int32) - 1).astype(_REAL)
    usual_gap = jnp.sort(jnp.where(newest, gaps, jnp.inf))[rank.astype(jnp.int32)]
    rare = sizes < _RARE_SHARE * sizes.sum() / (sizes > 0).sum().astype(_REAL)
    # Of a class that the newest rows lack, a sample stays until it is contradicted.
    lacking = ~jnp.zeros_like(rare).at[memory.labels].max(newest)
    spared = rare[memory.labels] | lacking[memory.labels] & (
        _lot(memory.positions[0]) < _RARE_SHARE
    )
    return (gaps <= _REACH * usual_gap) & ~newest & ~spared & (memory.labels != EMPTY)
