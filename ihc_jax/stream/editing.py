"""Adding rows to an unbounded memory, and removing rows for good. All arrays are NumPy."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import ndarray

from ..common import (
    Progress,
    as_codes,
    check_defined,
    in_threads,
    is_sparse,
    jit,
    on_cpu,
    on_host,
    pad,
    split,
    threads_for,
)
from ..core import spheres as paper
from ..core.search import EMPTY, Rows, visible
from ..cpu.bounds import one_pass
from ..cpu.index import Index
from ..cpu.job import masked
from ..cpu.options import jit_kernel
from ..cpu.pairs import by_numpy, small_matrix
from ..functions.spheres import Spheres, build_spheres, find_gaps, may_limit
from ..metrics import Metric
from ..metrics.base import is_builtin, to_lanes
from .host import by_arrival, recoded_counts, recoded_labels, room_for
from .slots import Memory, drop
from .state import State, indices, init

#: Up to this many new rows, one pass of distances gives both their radii and the old rows'.
_FEW_ROWS = 96
#: The differences between coordinates below which NumPy makes that pass.
_SMALL = 2**18
#: The new rows and the stored ones that one call takes, if they are few and if they are many.
_LANES = 8, 32
_STORED = 512, 4096
#: Two ways to round one distance differ by less than this factor.
_ABOUT = 1.001


def recode_spheres(old: Spheres, recoding: ndarray, n_classes: int) -> Spheres:
    """Give class ``c`` the code ``recoding[c]``, among ``n_classes``."""
    counts = recoded_counts(old.class_counts, recoding, n_classes)
    return old._replace(labels=recoded_labels(old.labels, recoding), class_counts=counts)


@jit_kernel
def _least_both_ways(metric: Metric, few: Rows, many: Rows) -> tuple[Array, ...]:
    distances = to_lanes(metric, few.points.T, many.points)
    gaps = masked(distances, visible(many.groups[:, None], few.groups[None]))
    least = gaps.min(axis=0)
    return gaps.min(axis=1), least, (gaps < least[None] * _ABOUT).any(axis=1)


def _gaps_both_ways(metric: Metric, few: Rows, many: Rows) -> tuple[ndarray, ...]:
    """Return the gap from each of the ``many`` rows to the ``few``, and from each of those back.

    The rows that may set the latter are marked too.
    """
    n = len(many.groups)
    sets = list(map(Rows, *split(few[:2], _LANES[len(few.groups) > 2 * _LANES[0]])))
    size = _STORED[n > _STORED[1]]

    def one(start: int) -> Any:
        block = Rows(*pad((many.points[start:][:size], many.groups[start:][:size]), size))
        of_many, of_few, marks = zip(
            *jax.device_get([_least_both_ways(metric, some, block) for some in sets]), strict=True
        )
        return np.min(of_many, axis=0), np.hstack(of_few), np.any(marks, axis=0)

    threads = threads_for(256 * many.points.size)
    of_many, of_few, marks = zip(*in_threads(one, range(0, n, size), threads), strict=True)
    return np.hstack(of_many)[:n], np.min(of_few, 0)[: len(few.groups)], np.hstack(marks)[:n]


def extend(old: Spheres, rows: ndarray, codes: ndarray, progress: Progress) -> Spheres:
    """Add m rows to n, measuring only the pairs that hold a new row."""
    centers = np.concatenate([old.centers, rows])
    labels = np.concatenate([old.labels, codes])
    if len(rows) <= _FEW_ROWS and is_builtin(old.metric) and on_host():
        gaps, near = np.full(len(labels), np.inf, rows.dtype), np.arange(len(labels))
        if not (len(rows) * centers.size < _SMALL and by_numpy(old.metric, centers)):
            sides = Rows(rows, codes), Rows(centers, labels)
            cheap = one_pass(old.metric, rows) or old.metric
            gaps, new_gaps, marks = _gaps_both_ways(cheap, *sides)
            # The cheap form is right unless a sum overflowed or underflowed, as its result shows.
            both = np.append(gaps if np.ptp(codes) else gaps[labels != codes[0]], new_gaps)
            if cheap is not old.metric and not (both.all() and one_pass(cheap, both)):
                gaps, new_gaps, marks = _gaps_both_ways(old.metric, *sides)
            marks[: len(old.radii)] |= paper.radius(gaps[: len(old.radii)] / _ABOUT) < old.radii
            near = np.flatnonzero(marks | (gaps == 0))
        if len(near) and by_numpy(old.metric, centers):  # So that a radius rounds as in one fit
            found = small_matrix(old.metric, rows, centers[near])
            found[codes[:, None] == labels[near]] = np.inf
            gaps[near], new_gaps = found.min(axis=0), found.min(axis=1)
        check_defined(new_gaps)
        old_gaps = gaps[: len(old.labels)]
    else:
        old_gaps = find_gaps(Index(old.metric, rows, codes), old.centers, old.labels)
        new_gaps = find_gaps(Index(old.metric, centers, labels), rows, codes, progress)
    radii = np.concatenate([np.minimum(old.radii, paper.radius(old_gaps)), paper.radius(new_gaps)])
    return build_spheres(Index(old.metric, centers, labels), len(old.class_counts), radii=radii)


def as_window(old: Spheres | None, rows: ndarray, n_classes: int, metric: Metric) -> State:
    """Return a window that holds the ``old`` spheres and has room for ``rows``, to test each."""
    n = 0 if old is None else len(old.labels)
    size = max(256, 1 << (n + len(rows) - 1).bit_length())
    settings: dict[str, Any] = {"metric": metric, "retention": "window", "dtype": rows.dtype}
    state = jax.tree.map(np.array, init(size, rows.shape[1], room_for(n_classes), **settings))
    if old is not None:  # No row will leave, so none needs to know its enemy.
        memory = state.memory
        newest = slice(size - n, size)
        memory.columns[:, newest] = old.centers.T
        memory.labels[newest] = old.labels
        memory.radii[newest] = old.radii
        memory.class_sizes[:n_classes] = state.class_counts[:n_classes] = old.class_counts
    return state


def trimmed(spheres: Spheres, n: int, n_classes: int) -> Spheres:
    """Return the first ``n`` spheres, without the room for more rows and classes."""
    per_row = ((a if is_sparse(a) else np.asarray(a))[:n] for a in spheres[:5])
    return Spheres._make([*per_row, spheres.class_counts[:n_classes], spheres.metric])


def from_window(state: State, n_classes: int) -> Spheres:
    """Undo ``as_window``, leaving out its empty slots."""
    padded, positions = by_arrival(state)
    return trimmed(padded, len(positions), n_classes)


def without_empty(spheres: Spheres) -> Spheres:
    """Return a checked copy of a user's spheres, in their order and with no empty slot."""
    if not isinstance(spheres, Spheres):
        raise ValueError(f"spheres is a {type(spheres).__name__}. Make it with fit_spheres(X, y).")
    centers, labels, radii, accuracy, order, counts = map(np.asarray, spheres[:6])
    if not (
        labels.ndim == 1
        and centers.shape[:1] == labels.shape == radii.shape == accuracy.shape == order.shape
    ):
        raise ValueError(
            "spheres must have one label, radius, accuracy and order for each centre. If they come "
            "from vmap, take one model with jax.tree.map(lambda a: a[0], spheres)."
        )
    kept = np.argsort(order, stable=True)
    kept = kept[labels[kept] != EMPTY]
    as_codes(labels[kept], len(kept), len(counts))
    if not ((radii >= 0) & (accuracy >= 0) & (accuracy <= 1))[kept].all():
        raise ValueError(
            "Each radius must be 0 or more, and each accuracy from 0 to 1. Adding one number to "
            "all the radii changes no prediction."
        )
    per_row = (array[kept] for array in (centers, labels, radii, accuracy, order))
    return Spheres._make([*per_row, counts, jax.tree.map(np.array, spheres.metric)])


def radii_without(old: Spheres, leaving: ndarray) -> ndarray:
    """Return the other rows' radii, measuring again only those that a marked row may have set."""
    centers, labels, radii = (array[~leaving] for array in old[:3])
    gone = Index(old.metric, old.centers[leaving], old.labels[leaving])
    orphans = may_limit(gone, old)[~leaving]
    if orphans.any():
        staying = Index(old.metric, centers, labels)
        radii[orphans] = paper.radius(find_gaps(staying, centers[orphans], labels[orphans]))
    return radii


@jit
def _emptied(memory: Memory, metric: Metric, leaving: Array) -> Memory:
    return drop(memory, metric, jnp.array(True), lambda _: leaving)[0]


@on_cpu()
def without_positions(state: State, positions: ndarray) -> State:
    """Take the rows at these positions out of the memory and the counts."""
    leaving = np.isin(indices(state), positions)
    memory = jax.tree.map(np.array, _emptied(state.memory, state.metric, leaving))
    # Counts that have been halved may be too few to take from.
    gone = state.memory.class_sizes - memory.class_sizes
    counts = np.maximum(state.class_counts - gone, memory.class_sizes)
    return dataclasses.replace(state, memory=memory, class_counts=counts)


def with_rows(state: State, rows: ndarray) -> State:
    """Give the stored rows, from oldest to newest, other values that change no distance."""
    memory = state.memory
    columns = np.zeros_like(state.memory.columns)
    columns[:, np.argsort(memory.order)[len(memory.order) - len(rows) :]] = rows.T
    return dataclasses.replace(state, memory=memory._replace(columns=columns))


def renumbered(state: State, positions: ndarray, seen: int) -> State:
    """Give the i-th row that a state has seen the i-th of these positions, among so many rows."""
    old = indices(state)
    new = np.where(old == EMPTY, 0, positions[old])
    words = np.array(np.divmod(np.append(new, seen), 2**32)[::-1], np.uint32)
    memory = state.memory._replace(positions=words[:, :-1].copy())
    return dataclasses.replace(state, memory=memory, seen=words[:, -1].copy())
