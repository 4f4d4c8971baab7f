"""What all filters share: their result, the guess of a radius, and measuring listed pairs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from numpy import ndarray

from ..common import AnyArray
from ..core.search import Rows
from .job import slack, widened

#: The fewest bins into which ``kth_least`` folds a long row.
_BINS = 64
#: The most pairs, or numbers in results, that one thread holds.
MOST_PAIRS = 2**20


def kth_least(values: ndarray, k: int) -> ndarray:
    """Return the k-th least value in each row, or a little more, or infinity if it has fewer."""
    m, n = values.shape
    if k > n:
        return np.full(m, np.inf, values.dtype)
    if k == 1:
        return values[np.arange(m), values.argmin(axis=1)]
    # The k-th least of some bins' minima is little above that of all, and far cheaper.
    if (depth := n // (bins := max(_BINS, 8 * k))) > 1:
        whole = values[:, : depth * bins].reshape(m, depth, bins).min(axis=1)
        values = np.hstack([whole, values[:, depth * bins :]])
    # NumPy sorts a short row in its registers, which is faster than a partition.
    return (np.sort(values) if values.shape[1] <= 256 else np.partition(values, k - 1))[:, k - 1]


def large_pull(pull: ndarray | None) -> float:
    """Return a size that nine in ten pulls stay below, which a few huge spheres cannot move."""
    if pull is None:
        return 0.0
    sizes = np.sort(np.abs(pull[:: len(pull) // 64 + 1]))
    return float(sizes[len(sizes) * 9 // 10])


def guess_radii(scores: ndarray, pull: float) -> ndarray:
    """Return what a limit is unlikely to exceed once it is widened, given the k-th best score."""
    return widened(scores, scores.dtype, 10) + 32 * slack(scores.dtype) * pull


class Shortlist(NamedTuple):
    """What a filter gives for a block of queries: every pair whose score may be within a radius."""

    queries: AnyArray  # (pairs,)
    rows: AnyArray  # (pairs,)
    distances: AnyArray  # (pairs,), exact
    radii: AnyArray  # (queries, 1), or (queries, classes) with minus infinity for one with no rows


class Filter(Protocol):
    """Lists the pairs within ``radii``, or else within radii that hold each query's k best."""

    def __call__(self, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist: ...


class CrowdedError(Exception):
    """Raised by a filter that would have to list more pairs than it was allowed."""


def concatenated(parts: Sequence[Sequence[ndarray]]) -> Sequence[ndarray]:
    """Concatenate the first arrays of all parts, then the second, and so on."""
    return parts[0] if len(parts) == 1 else [np.concatenate(a) for a in zip(*parts, strict=True)]


def pick(queries: Rows, which: ndarray) -> Rows:
    if len(which) > 64 and (np.diff(which) == 1).all():  # Nothing need be copied.
        return jax.tree.map(lambda a: a[which[0] : which[-1] + 1], queries)
    return jax.tree.map(lambda a: a.take(which, axis=0), queries)
