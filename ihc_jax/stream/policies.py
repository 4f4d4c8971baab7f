"""The interface of a retention policy, and the two simple ones."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike, DTypeLike

from ..common import AnyArray, as_scalar, needs_jax, pytree
from ..core.search import EMPTY
from . import slots
from .slots import NOWHERE, Arrival, Match, Memory, Rule, find


class Change(NamedTuple):
    """What a policy did with one row."""

    slot: Array  #: Where the row was stored, or ``NOWHERE``.
    dropped: Array  # (slots,) bool: emptied afterwards
    #: Whether the row is a fair test of the memory, as one from a run of one label is not.
    typical: Array | bool = True


class Policy(abc.ABC):
    """Decides which rows stay and what their accuracy is. Its fields are its own state."""

    @classmethod
    @abc.abstractmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        """Return the policy's state for an empty memory."""

    def recoded(self, move: Callable[[AnyArray], AnyArray]) -> Self:
        """Return the state with ``move`` applied to each array that has a value for each class."""
        return self

    @abc.abstractmethod
    def learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        """Take in ``row``, which ``memory`` has just classified as ``match`` shows."""


@pytree
class Window(Policy):
    """Keep the newest rows, each with accuracy 1."""

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        return cls()

    def learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        slot = slots.oldest(memory)
        memory = slots.store(memory, rule.metric, row, match, slot)
        return self, memory, Change(slot, jnp.zeros(len(memory.labels), bool))


def wilson(hits: Array, trials: Array, z: Array) -> Array:
    """Return the upper Wilson bound of a proportion, or the lower one if ``z`` is negative."""
    spread = jnp.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return (hits + z * z / 2 + z * spread) / (trials + z * z)


@pytree
class Radius(Policy):
    """The paper's policy: keep the smaller radius, and drop noisy rows as IB3 does."""

    z: AnyArray

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        number = as_scalar(z, "z", dtype)
        if not needs_jax(number) and number < 0:
            raise ValueError(f"z must not be negative, but is {z!r}. IB3 uses 0.7.")
        return cls(number)

    def learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        spare = slots.oldest(memory)
        full = memory.labels[spare] != EMPTY
        slot = jnp.where(full, self._widest(memory, row, match), spare)
        admitted = slot != NOWHERE
        x = jnp.where(admitted, memory.columns[:, slot], row.x)  # The forgotten row, if full.
        y = jnp.where(admitted, memory.labels[slot], row.y)

        def admit(memory: Memory) -> Memory:
            return slots.store(memory, rule.metric, row, match, slot)

        memory = lax.cond(admitted, admit, lambda memory: memory, memory)
        winner = slots.consult(memory, rule, x).winner
        tested = full & (slots.numbers(memory) == winner)
        memory = slots.credit(memory, tested.astype(x.dtype), y)

        counts = rule.class_counts.astype(x.dtype)
        z = self.z.astype(x.dtype)
        at_best = wilson(memory.hits[winner], memory.trials[winner], z)
        noisy = full & (at_best < wilson(counts[memory.labels[winner]], counts.sum(), -z))
        memory, dropped = slots.drop(memory, rule.metric, noisy, lambda _: tested)
        return self, memory, Change(slot, dropped)

    @staticmethod
    def _widest(memory: Memory, row: Arrival, match: Match) -> Array:
        """Return the slot of the widest sphere of the fullest class, or ``NOWHERE`` for ``row``."""
        sizes = memory.class_sizes.at[row.y].add(1)
        own = sizes[row.y] == sizes.max()
        givers = jnp.where(own, memory.labels == row.y, sizes[memory.labels] == sizes.max())
        radii, _ = slots.radii_beside(memory, row, match)
        widest = jnp.max(jnp.where(givers, radii, -jnp.inf))
        newest = jnp.max(jnp.where(givers & (radii == widest), memory.order, -1))
        radius, _ = slots.nearest_enemy(memory.labels, row.y, match.distances)
        return jnp.where(own & (radius >= widest), NOWHERE, find(memory.order == newest))
