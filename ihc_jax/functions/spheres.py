r"""The Incremental Hypersphere Classifier of Lopes and Ribeiro: both equations, in one file.

Each stored row is the centre of a sphere. Eq. 1 gives its radius, and Eq. 2 gives a query the class
of the sphere with the least score:

.. math:: \rho_i = \tfrac{1}{2} \min_{j : y_j \neq y_i} d(x_i, x_j)
.. math:: \operatorname*{arg\,min}_i \; d(x_i, q) - g \, a_i \, \rho_i

The first three functions are those equations. Fitting, streams, forgetting, leave-one-out and the
study all call them, so a change here is a change everywhere. They get arrays of NumPy or of JAX,
and work elementwise. The minima are taken by ``search``, through the reducers further down. The
fixed memory, in which accuracies are learned, is in ``stream``.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike

from ihc_jax.common.arrays import (
    AnyArray,
    constant,
    divide,
    exp,
    is_sparse,
    log,
    namespace,
    needs_jax,
)
from ihc_jax.common.checks import as_array, as_codes, as_scalar, check_choice, check_result
from ihc_jax.common.precision import as_result
from ihc_jax.common.progress import Progress
from ihc_jax.cpu.copies import Needs
from ihc_jax.cpu.dispatch import count_classes, row_numbers
from ihc_jax.cpu.index import Index, search, small_classes
from ihc_jax.cpu.reducers import (
    EMPTY,
    TIE_RULES,
    Candidates,
    PruningBound,
    Reducer,
    Rows,
    band_width,
    break_tie,
    tied_for_best,
)
from ihc_jax.functions.neighbours import k_nearest, make_queries, prepare, without_absent
from ihc_jax.metrics.base import Metric
from ihc_jax.metrics.names import MetricLike


def radius(gap: AnyArray) -> AnyArray:
    """Eq. 1: a sphere reaches halfway across the gap to the nearest row of another class.

    The gap is infinite if there is no other class.
    """
    return gap / 2


def pull(gravity: AnyArray, accuracy: AnyArray, radius: AnyArray) -> AnyArray:
    """Eq. 2's second term, g·a·ρ: how far a sphere reaches out to a query."""
    return gravity * accuracy * radius


def score(distance: AnyArray, pull: AnyArray) -> AnyArray:
    """Eq. 2: d - g·a·ρ. The sphere with the least score wins."""
    return distance - pull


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


# Fitting: Eq. 1


def _check_radius() -> None:
    """Refuse an edit of ``radius`` that streams, forgetting and leave-one-out could not follow."""
    gaps = np.array([0, 1e-6, 0.1, 1, 10, 1e6, np.inf])
    with np.errstate(all="ignore"):
        radii = np.asarray(radius(gaps))
    if radii.shape != gaps.shape or not (radii >= np.append(0, radii[:-1])).all():
        raise ValueError(
            f"radius in spheres.py gives {radii} for the gaps {gaps}. It must give a number of 0 "
            "or more for each gap, and never a smaller one for a wider gap."
        )


_check_radius()


def _least_distance(candidates: Candidates, _: None) -> tuple[AnyArray, AnyArray]:
    """Reducer: the distance to the nearest visible row."""
    gap = candidates.min(candidates.distances)
    return gap, gap


def find_gaps(
    index: Index, centers: AnyArray, labels: AnyArray, progress: Progress | None = None
) -> AnyArray:
    """Return each row's distance to the nearest row of another class in ``index``."""
    if needs_jax(index.labels, labels, centers) or np.ptp(index.labels) > 0:
        rows = Rows(centers, groups=labels)  # A query does not see the rows of its own group.
        return search(
            index, rows, _least_distance, PruningBound(1), progress=progress, needs=Needs(1)
        )
    # All the index is of one class, whose own rows would search it in vain.
    gaps = np.full(len(centers), np.inf, centers.dtype)
    others = labels != index.labels[0]
    if others.any():
        rows = Rows(centers[others], labels[others])
        gaps[others] = search(index, rows, _least_distance, PruningBound(1))
    if progress:
        progress(len(centers))
    return gaps


def build_spheres(
    index: Index, n_classes: int, progress: Progress | None = None, radii: AnyArray | None = None
) -> Spheres:
    """Give each row of ``index`` its sphere. The radii are measured unless they are given."""
    if radii is None:
        radii = radius(find_gaps(index, index.points, index.labels, progress))
    order = row_numbers(index.points)
    accuracy = (order >= 0).astype(index.points.dtype)  # All 1, and split as the rows are.
    counts = count_classes(index.labels, n_classes)
    return Spheres(index.points, index.labels, radii, accuracy, order, counts, index.metric)


def may_limit(index: Index, spheres: Spheres) -> AnyArray:
    """Mark the spheres whose radius may have been set by one of the rows of ``index``."""
    gaps = find_gaps(index, spheres.centers, spheres.labels)
    return (radius(gaps) * (1 - _SAME_RADIUS) <= spheres.radii) & (gaps < np.inf)


# Predicting: Eq. 2


def finite_pull(gravity: AnyArray, accuracy: AnyArray, radii: AnyArray) -> AnyArray:
    """Return pulls that cannot overflow. An infinite sphere is scored by distance alone."""
    xp = namespace(gravity, accuracy, radii)
    largest = xp.finfo(radii.dtype).max * 0.999  # Leaves room for the tie band.
    gravity = xp.asarray(gravity, radii.dtype)
    accuracy = xp.asarray(accuracy, radii.dtype)
    with np.errstate(over="ignore"):
        pulls = pull(gravity, accuracy, xp.where(xp.isinf(radii), 0, radii))
    return xp.clip(pulls, -largest, largest)


def pruning_bound(pulls: AnyArray, by_class: bool = False) -> PruningBound | None:
    """Let a search skip distant rows, unless ``score`` is no longer distance less pull.

    The filters rest on that form. With any other, every row is scored: slower, but still exact.
    """
    return PruningBound(1, pulls, by_class) if _subtracts(score) else None


@functools.cache
def _subtracts(function: Callable[[AnyArray, AnyArray], AnyArray]) -> bool:
    values = np.tile(np.array([0, 2**-20, 0.375, -1, 3, 2**20], np.float32), (6, 1))
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        return np.array_equal(function(values, values.T), values - values.T)


class SphereData(NamedTuple):
    """What Eq. 2 needs to know of each stored row."""

    pull: AnyArray
    labels: AnyArray
    order: AnyArray  #: Distinct, and lower for rows that arrived earlier.


class Decision(NamedTuple):
    """The sphere that wins a query."""

    label: AnyArray
    order: AnyArray  #: Its ``SphereData.order``.
    distance: AnyArray


def scores_and_ties(candidates: Candidates, pulls: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return the candidates' scores, a mark for those that tie for the least, and their limit."""
    scores = score(candidates.distances, pulls)
    width = band_width(candidates.band, candidates.distances, pulls)
    return scores, *tied_for_best(candidates, scores, width, candidates.visible)


def decide(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[Decision, AnyArray]:
    """Reducer: the sphere that wins, among candidates that carry ``SphereData``."""
    _, tied, limit = scores_and_ties(candidates, candidates.data.pull)
    return _winner(candidates, tied, class_counts, ties), limit


def _winner(candidates: Candidates, tied: AnyArray, class_counts: AnyArray, ties: str) -> Decision:
    _, labels, orders = candidates.data
    order = break_tie(candidates, tied, labels, orders, class_counts, ties)
    wins = tied & (orders == order)
    label = candidates.max(candidates.xp.where(wins, labels, EMPTY))
    distance = candidates.min(candidates.xp.where(wins, candidates.distances, np.inf))
    return Decision(label, order, distance)


def decide_and_score(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[tuple[Decision, AnyArray], AnyArray]:
    """Reducer: the winner and each class's best score. Classes that tie all get the least."""
    xp = candidates.xp
    pulls, labels, _ = candidates.data
    scores, tied, limit = scores_and_ties(candidates, pulls)
    # A tied row stands in with the least score of all, which its class then has too.
    scores = xp.where(tied, candidates.min(scores), scores)
    best = candidates.min_by_class(scores, labels, len(class_counts))
    # The rows that tie with the winner are found by the best class's limit, or by their own.
    return (_winner(candidates, tied, class_counts, ties), best), xp.maximum(best, limit)


def _decide_and_mark(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[tuple[Decision, AnyArray], AnyArray]:
    """Reducer: the winner, and a mark for each class that ties with it."""
    _, tied, limit = scores_and_ties(candidates, candidates.data.pull)
    counts = candidates.sum_by_class(
        tied.astype(np.int32), candidates.data.labels, len(class_counts)
    )
    return (_winner(candidates, tied, class_counts, ties), counts > 0), limit


def _decide_and_bound(
    candidates: Candidates, class_counts: AnyArray, *, ties: str
) -> tuple[Any, AnyArray]:
    """Reducer: the winner, the least score, and the least of each end of the scores' bands."""
    pulls = candidates.data.pull
    scores, tied, limit = scores_and_ties(candidates, pulls)
    lower = candidates.min(scores - band_width(candidates.band, candidates.distances, pulls))
    winner = _winner(candidates, tied, class_counts, ties)
    return (winner, candidates.min(scores), lower, limit), limit


def _in_precision(
    spheres: Spheres, gravity: ArrayLike, dtype: DTypeLike
) -> tuple[Spheres, AnyArray]:
    """Return the spheres and the gravity in ``dtype``, as NumPy if they are at hand."""
    kinds = dtype, None, dtype, dtype, None, None
    arrays = [
        array if is_sparse(array) else namespace(array).asarray(array, kind)
        for array, kind in zip(spheres, kinds, strict=False)
    ]
    return Spheres._make([*arrays, spheres.metric]), as_scalar(gravity, "gravity", dtype)


def _consult(
    spheres: Spheres,
    queries: Rows,
    gravity: ArrayLike,
    ties: str,
    index: Index | None,
    reduce: Reducer,
    by_class: bool = False,
) -> Any:
    """Search the spheres with a reducer. ``index`` may be one that was made for them before."""
    check_choice(ties, "ties", TIE_RULES)
    spheres, gravity = _in_precision(spheres, gravity, queries.points.dtype)
    if index is None or index.points is not spheres.centers:
        index = Index(spheres.metric, spheres.centers, spheres.labels)
    pulls = finite_pull(gravity, spheres.accuracy, spheres.radii)
    return search(
        index,
        queries,
        reduce,
        pruning_bound(pulls, by_class),
        data=SphereData(pulls, spheres.labels, spheres.order),
        settings=spheres.class_counts,
        result_size=len(spheres.class_counts),
        needs=Needs(1, -spheres.order if ties == "last" else spheres.order, alike=(pulls,)),
        ties=ties,
    )


def find_winners(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> Decision:
    """Return the sphere that wins each checked query. On the host the result is NumPy."""
    return _consult(spheres, Rows(queries), gravity, ties, index, decide)


def find_scores(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> tuple[Decision, AnyArray]:
    """Return what ``find_winners`` does, and each class's best score."""
    check_result(queries, len(spheres.class_counts))
    ask = functools.partial(_consult, spheres, Rows(queries), gravity, ties, index)
    n_classes = int(np.count_nonzero(spheres.class_counts))
    if not small_classes(spheres.centers, n_classes, len(queries)):
        return ask(decide_and_score, by_class=True)
    # All rows are measured, so the dear search for ties is kept to the nearest.
    winners, tied = ask(_decide_and_mark)
    scores = find_class_scores(spheres, queries, gravity, 0, queries.dtype, index)
    return winners, np.where(tied, scores.min(axis=1, keepdims=True), scores)


def find_margins(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> tuple[Decision, Decision | None, AnyArray]:
    """Return the winner, any best row of another class, and the gap between their scores."""
    winner, best, _, upper = _consult(
        spheres, Rows(queries), gravity, ties, index, _decide_and_bound
    )
    if np.ptp(spheres.labels[spheres.labels != EMPTY]) == 0:
        return winner, None, np.full_like(best, np.inf)
    others = Rows(queries, groups=winner.label)
    rival, second, lower, _ = _consult(spheres, others, gravity, ties, index, _decide_and_bound)
    with np.errstate(invalid="ignore", over="ignore"):
        return winner, rival, np.where(lower <= upper, 0, second - best)


# Leaving a row out, and the soft rule that has a gradient


class Enemies(NamedTuple):
    """A value for each sphere, such as its radius, that changes when one row is left out.

    Without row ``i``, a sphere whose nearest row of another class was ``i`` grows to meet the
    second nearest. No other sphere changes.
    """

    value: AnyArray
    enemy: AnyArray  #: The row that sets the radius.
    grown: AnyArray  #: The value without that row.

    def without(self, row: AnyArray) -> AnyArray:
        """Return the values when ``row`` is left out."""
        return namespace(self, row).where(self.enemy == row, self.grown, self.value)

    def pulls(self, gravity: AnyArray, accuracy: AnyArray) -> Enemies:
        """Turn radii into pulls."""
        value, grown = (finite_pull(gravity, accuracy, radii) for radii in (self.value, self.grown))
        return Enemies(value, self.enemy, grown)

    def most(self) -> AnyArray:
        return namespace(self).maximum(self.value, self.grown)


def leaving_out(candidates: Candidates) -> Candidates:
    """Resolve candidates whose ``SphereData.pull`` is ``Enemies``, for queries that are rows."""
    pulls = candidates.data.pull.without(candidates.groups)
    return dataclasses.replace(candidates, data=candidates.data._replace(pull=pulls))


def find_enemies(index: Index, among: AnyArray | None = None) -> tuple[AnyArray, AnyArray]:
    """Return the gaps and numbers of each row's two nearest enemies, or of those ``among`` some."""
    rows = Rows(index.points, index.labels)
    if among is not None:
        rows = Rows(index.points[among], index.labels[among])
    numbers = row_numbers(index.points)
    return search(index, rows, k_nearest, PruningBound(2), data=numbers, needs=Needs(2), k=2)


def nearest_enemies(index: Index, among: AnyArray | None = None) -> Enemies:
    """Return the radii that each row's two nearest enemies give it, or for those ``among`` some."""
    gaps, found = find_enemies(index, among)
    return Enemies(radius(gaps[:, 0]), found[:, 0], radius(gaps[:, -1]))


def soft_minima(
    candidates: Candidates,
    scores: AnyArray,
    labels: AnyArray,
    n_classes: int,
    temperature: AnyArray,
    count: int = 1,
) -> list[AnyArray]:
    """Return each class's ``-T log sum exp(-score / T)``, for ``count`` temperatures that halve.

    At a temperature of 0 that is its least score. A hidden row's score is infinite.
    """
    xp = candidates.xp
    least = candidates.min_by_class(constant(scores), labels, n_classes)
    behind = scores - candidates.of_class(least, labels)
    # Whatever has no part in the result is replaced before it is used, or its slope would be NaN.
    soft = temperature > 0
    warmth = xp.where(soft, temperature, 1)
    counted = behind <= xp.where(soft, np.finfo(scores.dtype).max, 0)
    odds = xp.where(counted, exp(divide(xp.where(counted, behind, 0), -warmth)), 0)
    minima = []
    for halvings in range(count):
        total = candidates.sum_by_class(odds, labels, n_classes)
        lift = log(xp.where(total > 0, total, 1))
        # At a temperature of 0 the least rows give their slope, and add nothing to the value.
        minima.append(least - xp.where(soft, warmth * 0.5**halvings * lift, lift - constant(lift)))
        odds = odds * odds
    return minima


def _score_classes(
    candidates: Candidates, temperature: AnyArray | None, *, n_classes: int
) -> tuple[AnyArray, AnyArray]:
    """Reducer: each class's score. Rows carry their pulls, as ``Enemies`` if one is left out."""
    if isinstance(candidates.data.pull, Enemies):
        candidates = leaving_out(candidates)
    pulls, labels, _ = candidates.data
    scores = score(candidates.distances, pulls)
    if temperature is None:
        best = candidates.min_by_class(scores, labels, n_classes)
    else:
        (best,) = soft_minima(candidates, scores, labels, n_classes, temperature)
    return best, best


def find_class_scores(
    spheres: Spheres,
    queries: AnyArray | None,
    gravity: ArrayLike,
    temperature: ArrayLike,
    dtype: np.dtype,
    index: Index | None = None,
) -> AnyArray:
    """Return each class's score for checked queries, or for each row if it were left out."""
    spheres, gravity = _in_precision(spheres, gravity, dtype)
    n_classes = len(spheres.class_counts)
    warmth = as_scalar(temperature, "temperature", dtype)
    if not needs_jax(warmth) and warmth < 0:
        raise ValueError(f"temperature must be 0 or more, but is {warmth}.")
    hard = not needs_jax(warmth) and warmth == 0
    index = index or Index(spheres.metric, spheres.centers, spheres.labels)
    asked, groups = make_queries(index, queries)
    check_result(asked.points, n_classes)
    if queries is None:
        measured = nearest_enemies(index)
        xp = namespace(spheres.radii, measured)
        # A radius that the user has set to another value does not grow.
        follows = xp.isclose(spheres.radii, measured.value, rtol=_SAME_RADIUS, atol=0)
        grown = xp.where(follows, measured.grown, spheres.radii)
        pulls = Enemies(spheres.radii, measured.enemy, grown).pulls(gravity, spheres.accuracy)
        most = pulls.most()
    else:
        pulls = most = finite_pull(gravity, spheres.accuracy, spheres.radii)
    return search(
        index,
        asked,
        _score_classes,
        pruning_bound(most, by_class=True) if hard else None,
        groups=groups,
        data=SphereData(pulls, spheres.labels, None),
        settings=None if hard else warmth,
        result_size=n_classes,
        n_classes=n_classes,
    )


# The functions that users call


def fit_spheres(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metric: MetricLike = "minkowski",
    n_classes: int | None = None,
    p: float = 2,
    where: ArrayLike | None = None,
) -> Spheres:
    r"""Give each row a sphere that reaches halfway to the nearest row of another class.

    .. math:: \rho_i = \tfrac{1}{2} \min_{j : y_j \neq y_i} d(x_i, x_j)

    Parameters
    ----------
    X : array of shape (n, features)
        If its rows are split among devices, they stay there, and so do their spheres.
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    metric : str, Metric or callable, default "minkowski"
    n_classes : int, optional
        Required when ``y`` is traced.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    where : bool array of shape (n,), optional
        Which rows exist, as in :func:`nearest`. The others become empty slots, with the label -1.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.fit_spheres([[0], [10], [11]], [0, 1, 2]).radii.tolist()
    [5.0, 0.5, 0.5]
    """
    with prepare(metric, p, X=X) as (prepared, (centers,)):
        if len(centers) == 0:
            raise ValueError("X has no rows. Give at least one.")
        codes, n_classes = as_codes(y, len(centers), n_classes, needs_jax(centers))
        codes = without_absent(codes, where, centers)
        spheres = build_spheres(Index(prepared, centers.copy(), codes), n_classes)
    return as_result(spheres)


@contextlib.contextmanager
def _checked(spheres: Spheres, queries: ArrayLike | None) -> Iterator[tuple[Spheres, AnyArray]]:
    """Give the spheres with their metric ready, and the queries or else the stored rows."""
    if not isinstance(spheres, Spheres):
        raise ValueError(f"spheres is a {type(spheres).__name__}. Make it with fit_spheres(X, y).")
    with prepare(spheres.metric, 2, centers=spheres.centers, queries=queries) as (metric, matrices):
        yield spheres._replace(metric=metric), matrices[-1]


def classify(
    spheres: Spheres, queries: ArrayLike, *, gravity: ArrayLike = 1.0, ties: str = "vote"
) -> Array:
    r"""Give each query the class of the sphere with the least score.

    .. math:: \operatorname*{arg\,min}_i \; d(x_i, q) - g \, a_i \, \rho_i

    In words, a score is the distance less gravity times accuracy times radius.

    Parameters
    ----------
    spheres : Spheres
    queries : array of shape (m, features)
    gravity : float, default 1.0
        The :math:`g` above. At 0 this is the nearest-neighbour rule. It may be traced.
    ties : {"vote", "first", "last"}, default "vote"
        Scores that agree to rounding are tied. ``"first"`` and ``"last"`` take the earliest or
        latest training row. ``"vote"`` takes the class with most tied rows, then the class with
        more rows seen, then the lowest code.

    Returns
    -------
    Array of shape (m,)
        Class codes, or -1 if ``spheres`` holds only empty slots.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 2])
    >>> [int(ihc.classify(spheres, [[6]], gravity=g)[0]) for g in (0, 1)]
    [1, 0]
    """
    with _checked(spheres, as_array(queries, "queries", True)) as (spheres, points):
        if len(points) == 0:
            return jnp.zeros(0, jnp.int32)
        codes: Array = as_result(find_winners(spheres, points, gravity, ties).label)
    return codes


def class_scores(
    spheres: Spheres,
    queries: ArrayLike | None = None,
    *,
    gravity: ArrayLike = 1.0,
    temperature: ArrayLike = 0.0,
) -> Array:
    r"""Give each query a score for each class. The class with the least is the one predicted.

    With :math:`s_i = d(x_i, q) - g\,a_i\,\rho_i`, a class's score is the least :math:`s_i` among
    its rows or, at a temperature :math:`T > 0`, their soft minimum:

    .. math:: -T \log \sum_{i : y_i = c} e^{-s_i / T}

    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards. To
    differentiate through Eq. 1, call :func:`fit_spheres` inside the differentiated function. To
    differentiate with respect to the spheres themselves, put your parameters in them there, as the
    last example does. :func:`leave_one_out_loss` turns the stored rows' scores into a loss.

    Parameters
    ----------
    spheres : Spheres
    queries : array of shape (m, features), optional
        By default each stored row is a query, scored as if the spheres had been fitted without it:
        it has no sphere of its own, and those that it limited by Eq. 1 grow. A radius that you
        have set to another value stays as it is.
    gravity : float, default 1.0
    temperature : float, default 0.0
        Both may be traced. Above 0 every pair is measured, so the time is quadratic: to learn
        from many rows, take a sample at each step.

    Returns
    -------
    Array of shape (m, classes)
        Infinity for a class with no row. ``jax.nn.softmax(-scores / T)`` gives probabilities.

    Examples
    --------
    >>> import jax, ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 1])
    >>> ihc.class_scores(spheres, [[6]]).tolist()
    [[1.0, -1.0]]
    >>> float(jax.grad(lambda g: ihc.class_scores(spheres, [[6]], gravity=g)[0, 0])(1.0))
    -5.0
    >>> def lead(parameters):
    ...     scores = ihc.class_scores(spheres._replace(**parameters), [[6]])
    ...     return scores[0, 0] - scores[0, 1]
    >>> slopes = jax.grad(lead)({"centers": spheres.centers, "radii": spheres.radii})
    >>> slopes["centers"][:2, 0].tolist(), slopes["radii"][:2].tolist()
    ([-1.0, -1.0], [-1.0, 1.0])
    """
    with _checked(spheres, queries) as (spheres, points):
        if len(points):
            asked = None if queries is None else points
            scores = find_class_scores(spheres, asked, gravity, temperature, points.dtype)
        else:
            scores = np.zeros((0, len(spheres.class_counts)), points.dtype)
    return as_result(scores)
