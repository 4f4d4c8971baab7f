"""Driving a stream from the host, on checked NumPy rows. States and results are NumPy too.

It runs on the CPU. A step is full of conditionals, at each of which a GPU would wait for the host.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy import ndarray

from ..common import AnyArray, Progress, PyTree, check_defined, compiled_for, ignore, jit, on_cpu
from ..core.arrays import platform
from ..core.search import EMPTY
from ..cpu.options import cpu_options
from ..functions.spheres import Spheres
from .policies import Policy
from .slots import Memory, Rule, consult
from .state import State, indices, spheres, step

#: The shape and dtype of each leaf of a pytree.
Shapes = tuple[tuple[tuple[int, ...], np.dtype], ...]


def _layout(leaves: Sequence[ndarray]) -> Shapes:
    return tuple(map(operator.attrgetter("shape", "dtype"), leaves))


def _pack(leaves: Sequence[AnyArray], concatenate: Callable[..., AnyArray]) -> list[AnyArray]:
    by_type: dict[Any, list[AnyArray]] = {}
    for leaf in leaves:
        by_type.setdefault(leaf.dtype, []).append(leaf.ravel())
    return [concatenate(group) for group in by_type.values()]


def _unpacker(tree: PyTree, layout: Shapes) -> Callable[[Sequence[ndarray]], Any]:
    ends: dict[Any, int] = {}
    places = []
    for shape, dtype in layout:
        start = ends.get(dtype, 0)
        ends[dtype] = start + math.prod(shape)
        places.append((list(ends).index(dtype), slice(start, ends[dtype]), shape))
    return lambda packed: tree.unflatten([packed[i][at].reshape(shape) for i, at, shape in places])


def _packed(function: Callable[..., Any], tree: PyTree, layout: Shapes) -> Any:
    """Return ``function`` from packed arguments to packed results, and the results' unpacker."""
    # JAX would keep a trace of the function itself for good.
    bound = functools.partial(function)
    unpack = _unpacker(tree, layout)
    shapes = tree.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in layout])
    results, result_tree = jax.tree.flatten(jax.eval_shape(bound, *shapes))

    def run(*packed: ndarray) -> list[ndarray]:
        return _pack(jax.tree.leaves(bound(*unpack(packed))), jnp.concatenate)

    # A step's kernels are too small to reduce in two stages.
    options = cpu_options(
        "tree_reduction_rewriter", xla_cpu_copy_insertion_use_region_analysis=True
    )
    compiled = jax.jit(run, compiler_options=options if platform() == "cpu" else {})
    return compiled, _unpacker(result_tree, _layout(results))


def call_packed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``jit(function)(*arguments)`` as NumPy. The function is module-level."""
    leaves, tree = jax.tree.flatten(arguments)
    leaves = list(map(np.asarray, leaves))
    key = function, tree, _layout(leaves)
    compiled, unpack = compiled_for(
        (*key, jax.enable_x64.value, platform()), arguments, lambda: _packed(*key)
    )
    return unpack([np.asarray(array) for array in compiled(*_pack(leaves, np.concatenate))])


#: Room for classes starts at this, and doubles when it is outgrown.
_FEWEST_CLASSES = 32
#: The most rows in a call. Any count runs the same machine code, so chunking changes no rounding.
_BLOCK = 256


def _run_block(state: State, rows: Array, codes: Array, count: Array) -> tuple[Any, ...]:
    def one(i: Array, carry: tuple[State, Array, Array, Array]) -> tuple[Any, ...]:
        state, answers, outcomes, least = carry
        state, info, outcome = step(state, rows[i], codes[i])
        answers = answers.at[i].set(info.prediction)
        outcomes = outcomes.at[i].set(outcome)
        return state, answers, outcomes, jnp.minimum(least, info.distance)

    start = state, jnp.zeros_like(codes), jnp.zeros((len(rows), 3), rows.dtype), rows.dtype.type(0)
    state, answers, outcomes, least = lax.fori_loop(0, count, one, start)
    return state, answers, outcomes, jnp.minimum(least, state.memory.radii.min())


@on_cpu()
def run_stream(
    state: State,
    rows: ndarray,
    codes: ndarray,
    gravity: ndarray,
    ties: str,
    progress: Progress = ignore,
) -> tuple[State, ndarray, ndarray]:
    """Learn the rows in order. Return the state, and each row's predicted code and outcome."""
    state = dataclasses.replace(state, gravity=gravity, ties=ties)
    answers = np.empty_like(codes)
    outcomes = np.empty((len(rows), 3), rows.dtype)
    block = np.zeros((_BLOCK, rows.shape[1]), rows.dtype)
    labels = np.zeros(_BLOCK, np.int32)
    for start in range(0, len(rows), _BLOCK):
        part = slice(start, start + _BLOCK)
        count = min(_BLOCK, len(rows) - start)
        block[:count] = rows[part]
        labels[:count] = codes[part]
        state, *found, least = call_packed(_run_block, state, block, labels, np.int32(count))
        answers[part], outcomes[part] = (each[:count] for each in found)
        check_defined(least)
        progress(count)
    return state, answers, outcomes


@functools.partial(jit, static_argnums=0)
def _label_of(ties: str, memory: Memory, settings: tuple[Any, ...], x: Array) -> Array:
    """Return the winner's class, and whether the metric gave NaN."""
    metric, gravity, class_counts = settings
    match = consult(memory, Rule(metric, gravity, ties, class_counts), x)
    undefined = match.distances.min() == -jnp.inf
    return jnp.stack([memory.labels[match.winner], undefined.astype(jnp.int32)])


def classify_row(state: State, x: ndarray, gravity: ndarray, ties: str) -> ndarray:
    """Classify one row as the next step would, which spares it the set-up of a search."""
    with on_cpu():
        settings = state.metric, gravity, state.class_counts
        found = np.asarray(_label_of(ties, state.memory, settings, x))
    if found[1]:
        check_defined(-np.inf)
    return found[:1]


def layout(state: State) -> tuple[int, type[Policy]]:
    """Return a state's capacity and its retention policy."""
    return len(state.memory.labels), type(state.policy)


def recoded_counts(by_class: ndarray, recoding: ndarray, size: int) -> ndarray:
    """Move the value of each class ``c`` to place ``recoding[c]`` among ``size``, unless EMPTY."""
    moved = np.zeros(size, by_class.dtype)
    stays = np.flatnonzero(recoding != EMPTY)
    moved[recoding[stays]] = np.asarray(by_class)[stays]
    return moved


def recoded_labels(labels: ndarray, recoding: ndarray) -> ndarray:
    """Replace each label ``c`` by ``recoding[c]``. Empty slots stay empty."""
    return np.append(recoding, np.int32(EMPTY))[np.asarray(labels)]


def room_for(n_classes: int) -> int:
    """Return a ``max_classes`` that lets more classes arrive with no compiling."""
    return max(_FEWEST_CLASSES, 1 << (n_classes - 1).bit_length())


def recode_stream(state: State, recoding: ndarray, n_classes: int) -> State:
    """Give class ``c`` the code ``recoding[c]``, and make room for ``n_classes``."""
    if len(recoding) == n_classes:  # Classes either come or go, so none has.
        return state
    move = functools.partial(recoded_counts, recoding=recoding, size=room_for(n_classes))
    memory = state.memory._replace(
        labels=recoded_labels(state.memory.labels, recoding),
        class_sizes=move(state.memory.class_sizes),
    )
    return dataclasses.replace(
        state,
        memory=memory,
        class_counts=move(state.class_counts),
        policy=state.policy.recoded(move),
    )


def by_arrival(state: State) -> tuple[Spheres, ndarray]:
    """Return the spheres from oldest to newest and then the empty ones, and the rows' positions."""
    unordered = spheres(state)
    n = int(state.memory.class_sizes.sum())
    ranks = np.arange(len(unordered.order), dtype=np.int32)
    slots = np.empty(len(ranks), np.intp)
    slots[unordered.order + (n - len(ranks))] = ranks  # Empty slots wrap round to the end.
    per_row = (np.asarray(array).take(slots, axis=0) for array in unordered[:4])
    return Spheres._make([*per_row, ranks, *unordered[5:]]), indices(state)[slots[:n]]


#: How many predictions are kept.
_LATEST = 512


class Record(NamedTuple):
    """A fixed number of predictions, oldest first, each made before its row was stored."""

    positions: AnyArray = np.zeros(_LATEST, np.int64)
    #: Rounded to a half power of two, so that they say next to nothing of the rows.
    margins: AnyArray = np.zeros(_LATEST)
    winners: AnyArray = np.full(_LATEST, EMPTY, np.int32)  #: ``EMPTY`` marks an unused place.
    right: AnyArray = np.zeros(_LATEST, bool)

    def extended(self, start: int, margins: ndarray, winners: ndarray, truth: ndarray) -> Self:
        """Add the predictions for rows from position ``start`` on, where the margin is finite."""
        fair = np.isfinite(margins).nonzero()[0][-_LATEST:]
        with np.errstate(divide="ignore", over="ignore"):
            rounded = np.exp2(np.round(2 * np.log2(margins[fair].astype(float))) / 2)
        new = start + fair, rounded, winners[fair], (winners == truth)[fair]
        return type(self)(*[np.concatenate(two)[-_LATEST:] for two in zip(self, new, strict=True)])

    def recoded(self, recoding: ndarray, without: AnyArray = ()) -> Self:
        """Give class ``c`` the code ``recoding[c]``. Wipe classes that have none, and some rows."""
        moved = self._replace(winners=recoded_labels(self.winners, recoding))
        kept = (moved.winners != EMPTY) & ~np.isin(self.positions, without)
        return type(self)(*(np.where(kept, *pair) for pair in zip(moved, Record(), strict=True)))
