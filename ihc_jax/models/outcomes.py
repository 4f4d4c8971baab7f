"""How spheres fare on rows that they have not stored: the evidence for calibration."""

from typing import Any

import numpy as np
from numpy import ndarray

from ..common import AnyArray, is_sparse, precision
from ..core.arrays import namespace
from ..core.search import EMPTY
from ..cpu.index import Index
from ..functions.search import band_of, search
from ..functions.spheres import (
    Enemies,
    Spheres,
    decide_and_score,
    leaving_out,
    may_limit,
    nearest_enemies,
    pruning_bound,
)
from ..metrics import Precomputed
from ..stream.host import Record
from ..stream.slots import relative_shares
from .calibration import Outcomes
from .projections import spread_over


def _decide_left_out(
    distances: AnyArray, pulls: Enemies, own: AnyArray, **options: Any
) -> tuple[tuple[AnyArray, AnyArray], AnyArray]:
    """Rule: the class and the margin of a query whose ``own`` row is left out."""
    xp = namespace(distances)
    (winner, scores), limits = decide_and_score(distances, pulls.without(own), **options)
    best_two = xp.sort(scores, axis=0)[:2]
    # A class beyond the second cannot change the margin.
    needed = xp.minimum(limits, xp.sort(limits, axis=0)[:2][-1])
    return (winner.label, best_two[-1] - best_two[0]), needed


def find_left_out(
    spheres: Spheres, rows: ndarray, gravity: float, ties: str, index: Index | None = None
) -> tuple[ndarray, ndarray]:
    """Return the class and the margin that each of these rows would get if it were not stored.

    All arrays are NumPy, and the radii are those of Eq. 1.
    """
    centers, labels = spheres[:2]
    index = index or Index(spheres.metric, centers, labels)
    some = len(rows) < len(index.rows)
    limited = index.rows if some else rows  # The spheres that one of the rows may limit
    if some and not isinstance(spheres.metric, Precomputed):
        left_out = Index(spheres.metric, centers[rows], labels[rows])
        limited = limited[may_limit(left_out, spheres)[limited]]
    radii = Enemies(spheres.radii, np.full_like(labels, EMPTY), spheres.radii.copy())
    if len(limited):
        _, radii.enemy[limited], radii.grown[limited] = nearest_enemies(index, limited)
    pulls = radii.pulls(gravity, spheres.accuracy)
    asked, groups = leaving_out(index, rows)
    return search(
        index,
        asked,
        _decide_left_out,
        pruning_bound(pulls.most(), by_class=True),
        {"pulls": pulls, "labels": labels, "order": spheres.order},
        {"class_counts": spheres.class_counts},
        groups=groups,
        result_size=len(spheres.class_counts),
        band=band_of(index.metric, centers),
        ties=ties,
    )


#: The most rows that are left out to calibrate.
_LEFT_OUT = 512
#: The fewest arrivals of a stream that serve in their place.
_FEWEST_RECORDED = 50


def _sample(rows: ndarray, labels: ndarray) -> ndarray:
    """Choose rows from each class by their values, and not by the order of rows or of columns."""
    if len(rows) <= _LEFT_OUT:
        return np.arange(len(rows))
    if is_sparse(rows):
        keys = rows @ np.cos(np.arange(rows.shape[1]))
        return np.lexsort((keys, labels))[spread_over(len(rows), _LEFT_OUT)]
    with np.errstate(over="ignore", invalid="ignore"):
        keys = np.nan_to_num(np.sort(rows, axis=1)) @ np.cos(
            np.arange(rows.shape[1]), dtype=rows.dtype
        )
    return np.lexsort((keys, labels))[spread_over(len(rows), _LEFT_OUT)]


def outcomes_of(
    spheres: Spheres, recent: Record, gravity: float, ties: str, index: Index | None
) -> Outcomes:
    """Return how spheres, whose empty slots come last, fare on rows that they have not stored."""
    shares = relative_shares(spheres.class_counts)
    # Rows that a policy chose to keep are no fair sample, so they serve only if there is none.
    used = recent.winners != EMPTY
    if used.sum() >= _FEWEST_RECORDED:
        return Outcomes(recent.margins[used], shares[recent.winners[used]], recent.right[used])
    n = np.count_nonzero(spheres.labels != EMPTY)
    rows = _sample(spheres.centers[:n], spheres.labels[:n])
    asked = np.resize(rows, min(len(spheres.labels), _LEFT_OUT))  # Filling compiles nothing.
    with precision(spheres.centers.dtype):
        found = find_left_out(spheres, asked, gravity, ties, index)
    winners, margins = (each[: len(rows)] for each in found)
    return Outcomes(margins, shares[winners], winners == spheres.labels[rows])
