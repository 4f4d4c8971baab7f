"""Driving a stream from the host, on checked NumPy rows. States and results are NumPy too.

It runs on the CPU. A step is full of conditionals, at each of which a GPU would wait for the host.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ihc_jax.common import AnyArray, check_defined, jit, on_cpu
from ihc_jax.metrics import to_columns
from ihc_jax.search import EMPTY, Candidates, Progress, tie_band, tied_for_best
from ihc_jax.spheres import SphereData, Spheres, decide, pull
from ihc_jax.stream._packing import call_packed
from ihc_jax.stream._state import POLICIES, State, indices, spheres, step

Codes = NDArray[np.int32]

#: Room for classes starts at this, and doubles when it is outgrown.
_FEWEST_CLASSES = 32
#: The most rows in a call. Any count runs the same machine code, so chunking changes no rounding.
_BLOCK = 256


def _run_block(state: State, rows: Array, codes: Array, count: Array) -> tuple[Any, ...]:
    def one(i: Array, carry: tuple[State, Array, Array, Array]) -> tuple[Any, ...]:
        state, answers, margins, least = carry
        state, info, margin = step(state, rows[i], codes[i])
        answers, margins = answers.at[i].set(info.prediction), margins.at[i].set(margin)
        return state, answers, margins, jnp.minimum(least, info.distance)

    start = state, jnp.zeros_like(codes), jnp.zeros_like(rows[:, 0]), jnp.zeros((), rows.dtype)
    state, answers, margins, least = lax.fori_loop(0, count, one, start)
    return state, answers, margins, jnp.minimum(least, state.memory.radii.min())


@on_cpu()
def run_stream(
    state: State,
    rows: NDArray[Any],
    codes: Codes,
    gravity: NDArray[Any],
    ties: str,
    progress: Progress | None = None,
) -> tuple[State, Codes, NDArray[Any]]:
    """Learn the rows in order. Return the new state, and each row's predicted code and margin."""
    state = dataclasses.replace(state, gravity=gravity, ties=ties)
    answers, margins = np.empty_like(codes), np.empty(len(rows), rows.dtype)
    block, labels = np.zeros((_BLOCK, rows.shape[1]), rows.dtype), np.zeros(_BLOCK, np.int32)
    for start in range(0, len(rows), _BLOCK):
        part, count = slice(start, start + _BLOCK), min(_BLOCK, len(rows) - start)
        block[:count], labels[:count] = rows[part], codes[part]
        state, *found, least = call_packed(_run_block, state, block, labels, np.int32(count))
        answers[part], margins[part] = (each[:count] for each in found)
        check_defined(least)
        if progress:
            progress(count)
    return state, answers, margins


_to_columns = jit(to_columns)


@on_cpu()
def classify_row(state: State, x: NDArray[Any], gravity: NDArray[Any], ties: str) -> Codes:
    """Classify one row as the next step would, which spares it the set-up of a search."""
    memory = state.memory
    with np.errstate(all="ignore"):
        present = memory.labels != EMPTY
        distances = np.where(present, _to_columns(state.metric, x[None], memory.columns), np.inf)[0]
        check_defined(np.fmax(distances.min(), -np.inf))  # NaN becomes minus infinity.
        data = SphereData(
            pull(memory.radii, memory.hits / memory.trials, gravity), memory.labels, memory.order
        )
        band = tie_band(state.metric, x)
        (tied,) = tied_for_best(distances, data.pull, present, band)[0].nonzero()
        if len(tied) == 1:
            return memory.labels[tied]
        distances, present, data = jax.tree.map(lambda a: a[:, None], (distances, present, data))
        candidates = Candidates(distances, present, data, band)
        return np.asarray(decide(candidates, state.class_counts, ties=ties)[0].label)


def layout(state: State | None) -> tuple[int, str] | None:
    """Return a state's capacity and the name of its retention policy."""
    if state is None:
        return None
    name = next(name for name, kind in POLICIES.items() if isinstance(state.policy, kind))
    return len(state.memory.labels), name


def recoded_counts(by_class: Any, recoding: Codes, size: int) -> AnyArray:
    """Move the value of each class ``c`` to place ``recoding[c]`` among ``size``, unless EMPTY."""
    moved, stays = np.zeros(size, by_class.dtype), np.flatnonzero(recoding != EMPTY)
    moved[recoding[stays]] = np.asarray(by_class)[stays]
    return moved


def recoded_labels(labels: Any, recoding: Codes) -> Codes:
    """Replace each label ``c`` by ``recoding[c]``. Empty slots stay empty."""
    return np.append(recoding, np.int32(EMPTY))[np.asarray(labels)]


def room_for(n_classes: int) -> int:
    """Return a ``max_classes`` that lets more classes arrive with no compiling."""
    return max(_FEWEST_CLASSES, 1 << (n_classes - 1).bit_length())


def recode_stream(state: State, recoding: Codes, n_classes: int) -> State:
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


def by_arrival(state: State) -> tuple[Spheres, NDArray[np.int64]]:
    """Return the spheres from oldest to newest and then the empty ones, and the rows' positions."""
    unordered, n = spheres(state), int(state.memory.class_sizes.sum())
    ranks = np.arange(len(unordered.order), dtype=np.int32)
    slots = np.empty(len(ranks), np.intp)
    slots[unordered.order + (n - len(ranks))] = ranks  # Empty slots wrap round to the end.
    per_row = (np.asarray(array).take(slots, axis=0) for array in unordered[:4])
    return Spheres._make([*per_row, ranks, *unordered[5:]]), indices(state)[slots[:n]]
