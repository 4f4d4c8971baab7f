"""Equal rows. A search asks equal queries once, and keeps only a few copies of a stored row.

Tables of answers or of counts have thousands of copies of each row, which all tie for a query.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..common import AnyArray, is_sparse, scramble

#: Fewer rows than this are searched sooner than compared. Wider ones are seldom equal.
FEWEST = 512
_WIDEST = 64
#: A sample of four times the root of the rows holds about eight pairs for each copy that a row has.
_SAMPLED = 4
#: It pays to find the copies if so many of the sample repeat an earlier one.
_REPEATS = 32


def _as_bytes(*columns: ndarray) -> ndarray:
    whole = np.ascontiguousarray(np.column_stack(columns))
    return whole.view(f"V{whole[0].nbytes}")[:, 0]


def equal_rows(points: AnyArray, groups: ndarray) -> tuple[ndarray, ndarray] | None:
    """Return the first of each set of equal rows and each row's set, if many rows are equal."""
    n, width = points.shape
    if n < FEWEST or width > _WIDEST or is_sparse(points):
        return None
    sample = np.unique(scramble(np.arange(_SAMPLED * math.isqrt(n))) % np.uint64(n))
    if len(sample) - len(np.unique(_as_bytes(points[sample], groups[sample]))) < _REPEATS:
        return None
    return np.unique(_as_bytes(points, groups), return_index=True, return_inverse=True)[1:]


class Needs(NamedTuple):
    """What a rule needs of a set of equal rows. It is told their ``copies``."""

    first: int  #: How many it must see one by one.
    order: AnyArray = None  #: Which come first, by default the earliest rows.
    alike: tuple[AnyArray, ...] = ()  #: One row stands for others only if it shares these.
    #: Given a function that averages an array over each row's copies, the rows' new data.
    averaged: Callable[[Callable[[ndarray], ndarray]], Any] | None = None


class Thinned(NamedTuple):
    """The rows that stand for all."""

    kept: ndarray  #: Their numbers, ascending.
    copies: ndarray  #: How many rows each stands for.
    stand_ins: ndarray  #: For each row, a kept one that can be hidden in its place.
    mean: Callable[[ndarray], ndarray]


def thinned(sets: ndarray, needs: Needs, hiding: bool) -> Thinned | None:
    """Keep the first few copies of each row, and one for the rest, if that leaves out most rows.

    If each query is ``hiding`` a row, one more stays.
    """
    n = len(sets)
    single = needs.first + 1 if hiding else max(0, needs.first - 1)
    if 2 * np.bincount(sets).clip(None, single + 1).sum() > n:
        return None
    keys = np.column_stack([sets, *needs.alike])
    ranked = np.lexsort((np.arange(n) if needs.order is None else needs.order, *keys.T))
    starts = np.flatnonzero(np.append(True, (keys[ranked[1:]] != keys[ranked[:-1]]).any(axis=1)))
    sizes = np.diff(starts, append=n)
    position = np.argsort(ranked)
    run = np.repeat(np.arange(len(starts)), sizes)[position]
    place = position - starts[run]
    kept = np.flatnonzero(place <= single)

    def mean(values: ndarray) -> ndarray:
        parts = values / sizes[run, None]
        return np.add.reduceat(parts[ranked], starts)[run].astype(values.dtype)

    copies = np.where(place == single, sizes[run] - single, 1)[kept].astype(np.int32)
    stand_ins = ranked[starts[run] + np.minimum(place, single - hiding)].astype(np.int32)
    return Thinned(kept, copies, stand_ins, mean) if 2 * len(kept) <= n else None
