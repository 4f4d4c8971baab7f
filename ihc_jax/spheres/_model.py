"""Fitted spheres, and how they are built and consulted once the input has been checked."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ihc_jax.common import AnyArray, as_scalar, check_choice, namespace, traced
from ihc_jax.metrics import Metric, Precomputed
from ihc_jax.search import (
    EMPTY,
    TIE_RULES,
    Index,
    Progress,
    PruningBound,
    Reducer,
    Rows,
    asking,
    check_result,
    count_classes,
    row_numbers,
    search,
)
from ihc_jax.spheres._rule import (
    Decision,
    SphereData,
    decide,
    decide_and_bound,
    decide_and_score,
    decide_without,
    pull,
    radius,
)
from ihc_jax.spheres._scores import Enemies, nearest_enemies, score_classes

#: A radius this close to that of Eq. 1 is taken to be it. It may have been found in another
#: precision, and the rounding of two close rows is large beside their gap.
_SAME_RADIUS = 1e-3


class Spheres(NamedTuple):
    """A fitted hypersphere classifier: a pytree with one sphere for each stored row.

    Attributes
    ----------
    centers : array of shape (n, features)
    labels : array of shape (n,)
        Class codes. An empty slot of a stream has -1, and never wins.
    radii : array of shape (n,)
        Half the distance to the nearest row of another class, or infinity if there is none.
    accuracy : array of shape (n,)
        Each sphere's share of right answers, which scales its pull.
    order : array of shape (n,)
        Distinct integers, lower for rows that arrived earlier. Tie rules use them.
    class_counts : array of shape (classes,)
        How many rows of each class were seen.
    metric : Metric

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 1])
    >>> spheres.radii.tolist(), spheres.class_counts.tolist()
    ([5.0, 5.0, 5.5], [1, 2])
    """

    centers: AnyArray
    labels: AnyArray
    radii: AnyArray
    accuracy: AnyArray
    order: AnyArray
    class_counts: AnyArray
    metric: Metric


def may_limit(index: Index, spheres: Spheres) -> AnyArray:
    """Mark the spheres whose radius may have been set by one of the rows of ``index``."""
    pressed = find_radii(index, spheres.centers, spheres.labels)
    return (pressed * (1 - _SAME_RADIUS) <= spheres.radii) & (pressed < np.inf)


def find_radii(
    index: Index, centers: AnyArray, labels: AnyArray, progress: Progress | None = None
) -> AnyArray:
    """Apply Eq. 1 to checked rows, whose enemies are among the rows of ``index``."""
    if traced(index.labels, labels, centers) or np.ptp(index.labels) > 0:
        return search(index, Rows(centers, labels), radius, PruningBound(1), progress=progress)
    # All the index is of one class, whose own rows would search it in vain.
    radii, others = np.full(len(centers), np.inf, centers.dtype), labels != index.labels[0]
    if others.any():
        radii[others] = search(
            index, Rows(centers[others], labels[others]), radius, PruningBound(1)
        )
    if progress:
        progress(len(centers))
    return radii


def build_spheres(
    index: Index, n_classes: int, progress: Progress | None = None, radii: AnyArray | None = None
) -> Spheres:
    """Build spheres from an index of checked rows and their labels. On the host they are NumPy.

    The ``radii`` are measured unless they are given.
    """
    centers, labels = index.points, index.labels
    if radii is None:
        radii = find_radii(index, centers, labels, progress)
    order = row_numbers(centers)
    accuracy = (order >= 0).astype(centers.dtype)  # All 1, and split as the rows are.
    counts = count_classes(labels, n_classes)
    return Spheres(centers, labels, radii, accuracy, order, counts, index.metric)


def _cast(spheres: Spheres, gravity: Any, dtype: Any) -> tuple[Spheres, AnyArray]:
    """Return the spheres and the gravity in ``dtype``, as NumPy if they are at hand."""
    kinds = dtype, None, dtype, dtype, None, None
    arrays = [
        namespace(array).asarray(array, kind) for array, kind in zip(spheres, kinds, strict=False)
    ]
    return Spheres._make([*arrays, spheres.metric]), as_scalar(gravity, "gravity", dtype)


def _rule(
    spheres: Spheres, dtype: Any, gravity: Any, ties: str, index: Index | None
) -> Callable[..., Any]:
    """Return a search of the spheres by Eq. 2, which takes the queries and a reducer."""
    check_choice(ties, "ties", TIE_RULES)
    (centers, labels, radii, accuracy, order, counts, metric), gravity = _cast(
        spheres, gravity, dtype
    )
    if index is None or index.points is not centers:
        index = Index(metric, centers, labels)
    with np.errstate(over="ignore"):
        pulls = pull(radii, accuracy, gravity)

    def run(queries: Rows, reduce: Reducer, *, by_class: bool = False) -> Any:
        return search(
            index,
            queries,
            reduce,
            PruningBound(1, pulls, by_class),
            data=SphereData(pulls, labels, order),
            settings=counts,
            result_size=len(counts),
            ties=ties,
        )

    return run


def find_winners(
    spheres: Spheres, queries: AnyArray, gravity: Any, ties: str, index: Index | None = None
) -> Decision:
    """Apply Eq. 2 to checked queries. On the host the result is NumPy.

    ``index`` may be one that was made for these spheres before.
    """
    decision: Decision = _rule(spheres, queries.dtype, gravity, ties, index)(Rows(queries), decide)
    return decision


def find_scores(
    spheres: Spheres, queries: AnyArray, gravity: Any, ties: str, index: Index | None = None
) -> tuple[Decision, AnyArray]:
    """Return what ``find_winners`` does, and each class's best score."""
    check_result(queries, len(spheres.class_counts))
    rule = _rule(spheres, queries.dtype, gravity, ties, index)
    decision, scores = rule(Rows(queries), decide_and_score, by_class=True)
    return decision, scores


def find_margins(
    spheres: Spheres, queries: AnyArray, gravity: Any, ties: str, index: Index | None = None
) -> tuple[Decision, Decision | None, AnyArray]:
    """Return the winner, any best row of another class, and the gap between their scores."""
    rule = _rule(spheres, queries.dtype, gravity, ties, index)
    best = rule(Rows(queries), decide_and_bound)
    if np.ptp(spheres.labels[spheres.labels != EMPTY]) == 0:
        return best.decision, None, np.full_like(best.score, np.inf)
    other = rule(Rows(queries, best.decision.label), decide_and_bound)
    with np.errstate(invalid="ignore", over="ignore"):
        margins = np.where(other.lower <= best.upper, 0, other.score - best.score)
    return best.decision, other.decision, margins


def find_left_out(
    spheres: Spheres, rows: AnyArray, gravity: Any, ties: str, index: Index | None = None
) -> tuple[AnyArray, AnyArray]:
    """Return the class and the margin that each of these rows would get if it were not stored.

    All arrays are NumPy, and the radii are those of Eq. 1.
    """
    (centers, labels, radii, accuracy, order, counts, metric), gravity = _cast(
        spheres, gravity, spheres.centers.dtype
    )
    index = index or Index(metric, centers, labels)
    limited = rows
    if len(rows) < len(index.rows):
        limited = index.rows
        if not isinstance(metric, Precomputed):
            left_out = Index(metric, centers[rows], labels[rows])
            limited = limited[may_limit(left_out, spheres)[limited]]
    enemies, next_radii = np.full_like(labels, EMPTY), radii.copy()
    if len(limited):
        _, enemies[limited], next_radii[limited] = nearest_enemies(index, limited)
    with np.errstate(over="ignore"):
        pulls, grown = (pull(each, accuracy, gravity) for each in (radii, next_radii))
    numbers = row_numbers(centers)
    winners, margins = search(
        index,
        Rows(centers[rows], numbers[rows]),
        decide_without,
        PruningBound(1, np.maximum(pulls, grown), by_class=True),
        groups=np.where(labels == EMPTY, np.int32(EMPTY), numbers),
        data=SphereData(Enemies(pulls, enemies, grown), labels, order),
        settings=counts,
        result_size=len(counts),
        ties=ties,
    )
    return winners, margins


def find_class_scores(
    spheres: Spheres,
    queries: AnyArray | None,
    gravity: Any,
    temperature: Any,
    dtype: Any,
    index: Index | None = None,
) -> AnyArray:
    """Return each class's score for checked queries, or for each row if it were left out."""
    (centers, labels, radii, accuracy, _, counts, metric), gravity = _cast(spheres, gravity, dtype)
    temperature = as_scalar(temperature, "temperature", dtype)
    if not traced(temperature) and temperature < 0:
        raise ValueError(f"temperature must be 0 or more, but is {temperature}.")
    hard = not traced(temperature) and temperature == 0
    index = index or Index(metric, centers, labels)
    asked, groups = asking(index, queries)
    check_result(asked.points, len(counts))
    with np.errstate(over="ignore"):
        pulls = most = pull(radii, accuracy, gravity)
        if queries is None:
            enemies = nearest_enemies(index)
            xp = namespace(radii, enemies)
            measured = xp.isclose(radii, enemies.radius, rtol=_SAME_RADIUS, atol=0)
            grown = pull(xp.where(measured, enemies.next_radius, radii), accuracy, gravity)
            most = namespace(pulls, grown).maximum(pulls, grown)
            pulls = Enemies(pulls, enemies.enemy, grown)
    return search(
        index,
        asked,
        score_classes,
        PruningBound(1, most, by_class=True) if hard else None,
        groups=groups,
        data=(pulls, labels),
        settings=None if hard else temperature,
        result_size=len(counts),
        n_classes=len(counts),
    )
