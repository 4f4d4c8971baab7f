"""A memory that keeps every row, and so is plain ``Spheres``. All arrays are NumPy."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import check_defined
from ihc_jax.metrics import Metric, symmetric
from ihc_jax.search import Index, Progress, distance_matrix, on_host
from ihc_jax.spheres import Spheres, find_radii
from ihc_jax.stream._host import Codes, by_arrival, recoded_counts, recoded_labels, room_for
from ihc_jax.stream._state import State, init

#: Up to this many new rows, one pass of distances gives both their radii and the old rows'.
_FEW_ROWS = 8


def recode_spheres(old: Spheres, recoding: Codes, n_classes: int) -> Spheres:
    """Give class ``c`` the code ``recoding[c]``, among ``n_classes``."""
    counts = recoded_counts(old.class_counts, recoding, n_classes)
    return old._replace(labels=recoded_labels(old.labels, recoding), class_counts=counts)


def extend(old: Spheres, rows: NDArray[Any], codes: Codes, progress: Progress | None) -> Spheres:
    """Add m rows to n, measuring only the pairs that hold a new row."""
    centers, labels = np.concatenate([old.centers, rows]), np.concatenate([old.labels, codes])
    if len(rows) <= _FEW_ROWS and symmetric(old.metric) and on_host():
        distances = distance_matrix(old.metric, rows, centers)
        halves = np.where(codes[:, None] != labels, distances, np.inf) / 2
        check_defined(halves)
        pressed, new = halves.min(axis=0)[: len(old.labels)], halves.min(axis=1)
    else:
        pressed = find_radii(Index(old.metric, rows, codes), old.centers, old.labels)
        new = find_radii(Index(old.metric, centers, labels), rows, codes, progress)
    radii = np.concatenate([np.minimum(old.radii, pressed), new])
    counts = np.bincount(labels, minlength=len(old.class_counts)).astype(np.int32)
    order = np.arange(len(labels), dtype=np.int32)
    return Spheres(centers, labels, radii, np.ones_like(radii), order, counts, old.metric)


def as_window(old: Spheres | None, rows: NDArray[Any], n_classes: int, metric: Metric) -> State:
    """Return a window that holds the ``old`` spheres and has room for ``rows``, to test each."""
    n = 0 if old is None else len(old.labels)
    size = max(256, 1 << (n + len(rows) - 1).bit_length())
    settings: dict[str, Any] = {"metric": metric, "retention": "window", "dtype": rows.dtype}
    state = jax.tree.map(np.array, init(size, rows.shape[1], room_for(n_classes), **settings))
    if old is not None:  # No row will leave, so none needs to know its enemy.
        memory, newest = state.memory, slice(size - n, size)
        memory.columns[:, newest] = old.centers.T
        memory.labels[newest], memory.radii[newest] = old.labels, old.radii
        memory.class_sizes[:n_classes] = state.class_counts[:n_classes] = old.class_counts
    return state


def from_window(state: State, n_classes: int) -> Spheres:
    """Undo ``as_window``, leaving out its empty slots."""
    padded, positions = by_arrival(state)
    per_row = (array[: len(positions)].copy() for array in padded[:5])
    return Spheres._make([*per_row, padded.class_counts[:n_classes], padded.metric])
