"""How spheres fare on rows that they have not stored: the evidence for calibration."""

from typing import Any

import numpy as np
from numpy import ndarray

from ..common import AnyArray, is_sparse, pad, precision
from ..core.arrays import namespace
from ..core.search import EMPTY, Rows
from ..cpu.index import Index
from ..functions.search import band_of, search
from ..functions.spheres import (
    Enemies,
    Spheres,
    decide_and_score,
    may_limit,
    nearest_enemies,
    pruning_bound,
)
from ..metrics import Precomputed
from ..stream.host import Record
from ..stream.slots import relative_shares
from .calibration import Calibration, Outcomes
from .groups import joint_codes, repeated, row_keys, units_of
from .projections import spread_over


def _decide_left_out(
    distances: AnyArray, pulls: Enemies, own: AnyArray, every_class: bool, **options: Any
) -> tuple[tuple[AnyArray, AnyArray], AnyArray]:
    """Rule: the class and the scores of a query whose ``own`` row is left out."""
    xp = namespace(distances)
    (winner, scores), limits = decide_and_score(distances, pulls.without(own), **options)
    if every_class:
        return (winner.label, scores), limits
    # A class beyond the second cannot change the margin.
    needed = xp.minimum(limits, xp.sort(limits, axis=0)[:2][-1])
    return (winner.label, xp.sort(scores, axis=0)[:2]), needed


def find_left_out(
    spheres: Spheres,
    asked: Rows,
    units: ndarray,
    gravity: float,
    ties: str,
    index: Index | None = None,
    every_class: bool = False,
) -> tuple[ndarray, ndarray]:
    """Return the class and the scores that each query gets without the unit that is its group.

    The scores are those of ``every_class``, or else of the best two in order. All arrays are NumPy,
    and the radii are those of Eq. 1.
    """
    centers, labels = spheres[:2]
    index = index or Index(spheres.metric, centers, labels)
    units = pad(units, len(labels))
    leaving = index.rows[np.isin(units[index.rows], asked.groups)]
    limited = index.rows  # The spheres that one of those may limit
    if 0 < 2 * len(leaving) < len(limited) and not isinstance(spheres.metric, Precomputed):
        left_out = Index(spheres.metric, centers[leaving], labels[leaving])
        limited = limited[may_limit(left_out, spheres)[limited]]
    radii = Enemies(spheres.radii, np.full_like(labels, EMPTY), spheres.radii.copy())
    if len(limited):
        _, radii.enemy[limited], radii.grown[limited] = nearest_enemies(index, limited, units)
    pulls = radii.pulls(gravity, spheres.accuracy)
    return search(
        index,
        asked._replace(data={"own": asked.groups}),
        _decide_left_out,
        pruning_bound(pulls.most(), by_class=True),
        {"pulls": pulls, "labels": labels, "order": spheres.order},
        {"class_counts": spheres.class_counts},
        groups=np.where(labels == EMPTY, labels, units),
        result_size=len(spheres.class_counts),
        band=band_of(index.metric, centers),
        ties=ties,
        every_class=every_class,
    )


def margin_of(best_two: ndarray) -> ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(best_two[:, -1] - best_two[:, 0])


#: The most rows that are left out to calibrate.
_LEFT_OUT = 512
#: The fewest arrivals of a stream that serve in their place.
FEWEST_RECORDED = 50


def sample(rows: ndarray, labels: ndarray, most: int = _LEFT_OUT) -> ndarray:
    """Choose rows from each class by their values, and not by the order of rows or of columns."""
    if len(rows) <= most:
        return np.arange(len(rows))
    if is_sparse(rows):
        keys = rows @ np.cos(np.arange(rows.shape[1]))
        return np.lexsort((keys, labels))[spread_over(len(rows), most)]
    with np.errstate(over="ignore", invalid="ignore"):
        keys = np.nan_to_num(np.sort(rows, axis=1)) @ np.cos(
            np.arange(rows.shape[1]), dtype=rows.dtype
        )
    return np.lexsort((keys, labels))[spread_over(len(rows), most)]


def calibrate(
    spheres: Spheres,
    recent: Record,
    groups: ndarray | None,
    apart: bool,
    *settings: Any,
) -> tuple[Calibration, tuple[ndarray, Calibration] | None]:
    """Calibrate spheres, whose empty slots come last, for new rows and for any repeats.

    Those are told ``apart`` by all but the models of earlier releases. The ``settings`` are the
    last arguments of ``find_left_out``.
    """
    shares = relative_shares(spheres.class_counts)
    scale = Calibration.unfitted(spheres).unit
    size = len(spheres.labels)
    n = np.count_nonzero(spheres.labels != EMPTY)
    keys = row_keys(spheres.centers[:n]) if apart else np.arange(n)

    def fitted(marked: ndarray, units: ndarray, like: Calibration | None = None) -> Calibration:
        rows = marked[sample(spheres.centers[marked], spheres.labels[marked])]
        asked = np.resize(rows, min(size, _LEFT_OUT))  # Filling compiles nothing.
        with precision(spheres.centers.dtype):
            found = find_left_out(
                spheres, Rows(spheres.centers[asked], units[asked]), units, *settings
            )
        winners, scores = (each[: len(rows)] for each in found)
        outcomes = Outcomes(margin_of(scores), shares[winners], winners == spheres.labels[rows])
        return Calibration.fit(outcomes, scale, like)

    # Rows that a policy chose to keep are no fair sample, so they serve only if there is none.
    used = recent.winners != EMPTY
    if used.sum() >= FEWEST_RECORDED:
        outcomes = Outcomes(recent.margins[used], shares[recent.winners[used]], recent.right[used])
        new = Calibration.fit(outcomes, scale)
    else:
        distinct = np.unique(joint_codes(keys, spheres.labels[:n]), return_index=True)[1]
        new = fitted(np.sort(distinct), units_of(keys, groups))
    if not len(copies := np.flatnonzero(repeated(keys, groups))):
        return new, None
    return new, (keys, fitted(copies, units_of(np.arange(n), groups), new))
