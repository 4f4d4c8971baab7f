"""Removing rows for good, on the host. All arrays are NumPy."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import jit, on_cpu
from ihc_jax.metrics import Metric
from ihc_jax.search import EMPTY, Index
from ihc_jax.spheres import Spheres, find_radii, may_limit
from ihc_jax.stream._memory import Memory, drop
from ihc_jax.stream._state import State, indices


def radii_without(old: Spheres, leaving: NDArray[np.bool]) -> NDArray[Any]:
    """Return the other rows' radii, measuring again only those that a marked row may have set."""
    centers, labels, radii = (array[~leaving] for array in old[:3])
    gone = Index(old.metric, old.centers[leaving], old.labels[leaving])
    bereft = may_limit(gone, old)[~leaving]
    if bereft.any():
        staying = Index(old.metric, centers, labels)
        radii[bereft] = find_radii(staying, centers[bereft], labels[bereft])
    return np.asarray(radii)


@jit
def _emptied(memory: Memory, metric: Metric, leaving: Any) -> Memory:
    return drop(memory, metric, jnp.array(True), lambda _: leaving)[0]


@on_cpu()
def without_positions(state: State, positions: NDArray[np.int64]) -> State:
    """Take the rows at these positions out of the memory and the counts."""
    leaving = np.isin(indices(state), positions)
    memory = jax.tree.map(np.array, _emptied(state.memory, state.metric, leaving))
    # Counts that have been halved may be too few to take from.
    gone = state.memory.class_sizes - memory.class_sizes
    counts = np.maximum(state.class_counts - gone, memory.class_sizes)
    return dataclasses.replace(state, memory=memory, class_counts=counts)


def with_rows(state: State, rows: NDArray[Any]) -> State:
    """Give the stored rows, from oldest to newest, other values that change no distance."""
    memory, columns = state.memory, np.zeros_like(state.memory.columns)
    columns[:, np.argsort(memory.order)[len(memory.order) - len(rows) :]] = rows.T
    return dataclasses.replace(state, memory=memory._replace(columns=columns))


def renumbered(state: State, positions: NDArray[np.int64], seen: int) -> State:
    """Give the i-th row that a state has seen the i-th of these positions, among so many rows."""
    old = indices(state)
    new = np.where(old == EMPTY, 0, positions[old])
    words = np.array(np.divmod(np.append(new, seen), 2**32)[::-1], np.uint32)
    memory = state.memory._replace(positions=words[:, :-1].copy())
    return dataclasses.replace(state, memory=memory, seen=words[:, -1].copy())
