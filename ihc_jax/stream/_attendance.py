"""Which classes are away. A class that has not been seen lately has not been contradicted.

Each test is a CUSUM: a running sum of evidence that never falls below 0.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ihc_jax.common import AnyArray
from ihc_jax.spheres import relative_shares

#: The evidence that convinces, as a log of odds. In a large memory a short run does no harm, so
#: a run must also have this much for each slot.
_CONVINCING, _RUN_PER_SLOT = 12.0, 0.03
#: A class is away when it comes at this share of its usual rate. Evidence of that stops growing
#: just above what convinces, so that a few rows bring the class back.
_AWAY_RATE, _MOST_ABSENCE = 0.01, _CONVINCING + 4
#: No class is expected more often than this, so one that has merely become rare is not away.
_MOST_RATE = 0.25
#: A class is new for so many rows, if it has less than this part of an even share of all rows.
#: Against its rows, this much evidence of absence is enough.
_NEW_ROWS, _NEW_SHARE, _LATE = 30, 0.5, 1.5
#: The stream is one-sided while the classes that are away make up this much of it.
_ONE_SIDED = 0.55
#: How fast a class's usual vote is learned.
_VOTE_RATE = 0.02
#: A vote may fall this far below the usual one for nothing. So much more contradicts the memory.
_DOUBT_SLACK, _DOUBT_THRESHOLD = 0.25, 4.0


class Roll(NamedTuple):
    """How the classes stand when a row arrives."""

    away: Array  # (classes,) bool
    #: Whether so much is away that arrivals cannot be held against it. Real drift ends this.
    one_sided: Array
    #: Whether, besides, they all have one label.
    in_run: Array


class Attendance(NamedTuple):
    """The evidence so far. All of it starts at 0."""

    runs: AnyArray  # (classes,): how unlikely the latest rows' one label is
    absences: AnyArray  # (classes,): how unlikely it is to have seen so little of the class
    usual_votes: AnyArray  # (classes,): the memory's mean vote for the class, on rows of it
    doubt: AnyArray  #: How far the latest rows' votes have fallen short of the usual ones.

    @classmethod
    def start(cls, max_classes: int) -> Self:
        runs, absences, usual_votes = np.zeros((3, max_classes), np.float32)
        return cls(runs, absences, usual_votes, np.zeros((), np.float32))

    def call(self, y: Array, vote: Array, class_counts: Array, capacity: int) -> tuple[Self, Roll]:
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
        is_new = (counts[y] <= _NEW_ROWS) & (relative_shares(class_counts)[y] < _NEW_SHARE)
        missed = absences > jnp.where(is_new, np.float32(_LATE), np.float32(_CONVINCING))
        away = ~is_y & (counts > 0) & (long_run | missed)

        doubt = jnp.maximum(self.doubt + self.usual_votes[y] - vote - _DOUBT_SLACK, 0)
        standing = (self.runs[y] > 0) & (self.doubt >= _DOUBT_THRESHOLD)  # Until the label changes.
        doubt = jnp.where(standing, jnp.maximum(doubt, _DOUBT_THRESHOLD), doubt)
        mostly_away = long_run | is_new | (jnp.where(away, shares, 0).sum() > _ONE_SIDED)
        one_sided = mostly_away & (doubt < _DOUBT_THRESHOLD)
        learning = jnp.where(is_y & ~one_sided, vote - self.usual_votes, 0)
        usual_votes = self.usual_votes + _VOTE_RATE * learning
        roll = Roll(away, one_sided, one_sided & long_run)
        return type(self)(runs, absences, usual_votes, doubt), roll
