"""The interface of a retention policy, and the two simple ones."""

from collections.abc import Callable
from typing import NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike, DTypeLike

from ..common import AnyArray, as_scalar, needs_jax, pytree
from ..core.search import EMPTY
from ..functions.spheres import Spheres
from . import slots
from .slots import NOWHERE, Arrival, Match, Memory, Rule, find


class Change(NamedTuple):
    """What a policy did with one row."""

    slot: Array  #: Where the row was stored, or ``NOWHERE``.
    dropped: Array | bool = False  # (slots,): emptied afterwards
    #: Whether the row is a fair test of the memory, as one from a run of one label is not.
    typical: Array | bool = True


@dataclass_transform(frozen_default=True)
class Policy:
    """Decides which rows stay in a full memory. Subclass it, and pass the class as ``retention``.

    Override :meth:`choose`, with ``jax.numpy``. To keep records, declare them as annotated fields,
    as in a frozen dataclass, and give them their first arrays in :meth:`start`. A model with a
    policy of your own can be pickled, but not saved, since a saved file holds no code.

    Examples
    --------
    A random sample, in which the classes have even shares:

    >>> import jax, jax.numpy as jnp, numpy as np, ihc_jax as ihc
    >>> class Reservoir(ihc.stream.Policy):
    ...     def choose(self, spheres, x, y, key):
    ...         sizes = jnp.bincount(spheres.labels, length=len(spheres.class_counts))
    ...         grows = sizes[y] + 1 < sizes.max()  # Then the fullest class gives up a row.
    ...         givers = jnp.where(grows, sizes[spheres.labels] == sizes.max(), spheres.labels == y)
    ...         lots = jax.random.uniform(jax.random.fold_in(key, 1), givers.shape)
    ...         place = jax.random.randint(key, (), 0, spheres.class_counts[y], jnp.int32)
    ...         enters = grows | (place < sizes[y].astype(jnp.int32))
    ...         return self, jnp.where(enters, jnp.where(givers, lots, -1).argmax(), -1)
    >>> model = ihc.IHCClassifier(capacity=6, retention=Reservoir)
    >>> model.fit(np.arange(90.0)[:, None], np.repeat([0, 1, 2], 30)).labels_.tolist()
    [0, 0, 1, 1, 2, 2]
    """

    def __init_subclass__(cls) -> None:
        pytree(cls)

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        """Return the policy of an empty memory. ``z`` is the estimator's parameter."""
        return cls()

    def choose(self, spheres: Spheres, x: Array, y: Array, key: Array) -> tuple[Self, Array]:
        """Return the policy's next state, and the slot for the row ``x`` of class ``y``, or -1.

        ``spheres`` has the stored rows, slot by slot, and its ``class_counts`` include this row.
        ``key`` is a random key for this row. It is called for every row, but while there is an
        empty slot, which has the label -1, the row goes there.
        """
        raise ValueError(f"{type(self).__name__} must override choose(self, spheres, x, y, key).")

    def recoded(self, move: Callable[[AnyArray], AnyArray]) -> Self:
        """Return the state with ``move`` applied to each field that has a value for each class.

        An estimator calls it when a new class changes the classes' codes.
        """
        return self

    def _learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        """Take in ``row``, which ``memory`` has just classified as ``match`` shows."""
        spheres = slots.as_spheres(memory, rule.class_counts, rule.metric)
        key = jax.random.fold_in(jax.random.key(0), row.position[0])
        policy, slot = self.choose(spheres, row.x, row.y, key)
        spare = slots.oldest(memory)
        slot = jnp.where((slot >= 0) & (slot < len(memory.labels)), slot, NOWHERE)
        slot = jnp.where(memory.labels[spare] == EMPTY, spare, slot.astype(jnp.int32))
        return policy, _admit(memory, rule, row, match, slot), Change(slot)


def _admit(memory: Memory, rule: Rule, row: Arrival, match: Match, slot: Array) -> Memory:
    return lax.cond(
        slot == NOWHERE, lambda: memory, lambda: slots.store(memory, rule.metric, row, match, slot)
    )


class Window(Policy):
    """Keep the newest rows, each with accuracy 1."""

    def _learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        slot = slots.oldest(memory)
        return self, slots.store(memory, rule.metric, row, match, slot), Change(slot)


def wilson(hits: Array, trials: Array, z: Array) -> Array:
    """Return the upper Wilson bound of a proportion, or the lower one if ``z`` is negative."""
    spread = jnp.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return (hits + z * z / 2 + z * spread) / (trials + z * z)


class Radius(Policy):
    """The paper's policy: keep the smaller radius, and drop noisy rows as IB3 does."""

    z: AnyArray

    @classmethod
    def start(cls, capacity: int, max_classes: int, dtype: DTypeLike, z: ArrayLike) -> Self:
        number = as_scalar(z, "z", dtype)
        if not needs_jax(number) and number < 0:
            raise ValueError(f"z must not be negative, but is {z!r}. IB3 uses 0.7.")
        return cls(number)

    def _learn(
        self, memory: Memory, rule: Rule, row: Arrival, match: Match
    ) -> tuple[Self, Memory, Change]:
        spare = slots.oldest(memory)
        full = memory.labels[spare] != EMPTY
        slot = jnp.where(full, self._widest(memory, row, match), spare)
        admitted = slot != NOWHERE
        x = jnp.where(admitted, memory.columns[:, slot], row.x)  # The forgotten row, if full.
        y = jnp.where(admitted, memory.labels[slot], row.y)
        memory = _admit(memory, rule, row, match, slot)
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
