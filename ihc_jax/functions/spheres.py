"""Fitting spheres and asking them: the rules of ``core/spheres.py``, on checked input."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike

from ..common import (
    AnyArray,
    Progress,
    abstract,
    as_array,
    as_codes,
    as_own_array,
    as_result,
    as_scalar,
    check_choice,
    check_result,
    count_classes,
    ignore,
    is_sparse,
    needs_jax,
    row_numbers,
)
from ..core import spheres as paper
from ..core.arrays import Function, by_class, namespace, where
from ..core.search import EMPTY, Rows
from ..core.spheres import Decision, tied_for_least
from ..cpu.choice import small_classes
from ..cpu.copies import Needs
from ..cpu.index import Index
from ..cpu.job import PruningBound
from ..metrics import Metric, MetricLike
from .inputs import blanked, group_codes, prepare
from .neighbours import search_nearest
from .search import band_of, make_queries, search, uncapped

TIE_RULES = ("vote", "first", "last")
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
        radii = np.asarray(paper.radius(gaps))
    if radii.shape != gaps.shape or not (radii >= np.append(0, radii[:-1])).all():
        raise ValueError(
            f"radius in core/spheres.py gives {radii} for the gaps {gaps}. It must give 0 "
            "or more for each gap, and never a smaller one for a wider gap."
        )


_check_radius()


def find_enemies(
    index: Index, centers: AnyArray, labels: AnyArray, k: int, progress: Progress = ignore
) -> tuple[AnyArray, AnyArray]:
    """Return the distances and the numbers of each row's ``k`` nearest rows of other classes."""
    # A query does not see the rows of its own group.
    return search_nearest(index, Rows(centers, groups=labels), k, progress=progress)


def find_gaps(
    index: Index, centers: AnyArray, labels: AnyArray, progress: Progress = ignore
) -> AnyArray:
    """Return each row's distance to the nearest row of another class in ``index``."""
    if needs_jax(index.labels, labels, centers) or np.ptp(index.labels) > 0:
        return find_enemies(index, centers, labels, 1, progress)[0][:, 0]
    # All the index is of one class, whose own rows would search it in vain.
    gaps = np.full(len(centers), np.inf, centers.dtype)
    if (others := labels != index.labels[0]).any():
        gaps[others] = find_enemies(index, centers[others], labels[others], 1)[0][:, 0]
    progress(len(centers))
    return gaps


def build_spheres(
    index: Index, n_classes: int, progress: Progress = ignore, radii: AnyArray | None = None
) -> Spheres:
    """Give each row of ``index`` its sphere. The radii are measured unless they are given."""
    if radii is None:
        radii = paper.radius(find_gaps(index, index.points, index.labels, progress))
    order = row_numbers(index.points)
    accuracy = (order >= 0).astype(index.points.dtype)  # All 1, and split as the rows are.
    counts = count_classes(index.labels, n_classes)
    return Spheres(index.points, index.labels, radii, accuracy, order, counts, index.metric)


def may_limit(index: Index, spheres: Spheres) -> AnyArray:
    """Mark the spheres whose radius may have been set by one of the rows of ``index``."""
    gaps = find_gaps(index, spheres.centers, spheres.labels)
    return (paper.radius(gaps) * (1 - _SAME_RADIUS) <= spheres.radii) & (gaps < np.inf)


# Predicting: Eq. 2


def pruning_bound(pulls: AnyArray, by_class: bool = False) -> PruningBound | None:
    """Let a search skip distant rows, unless ``score`` is no longer distance less pull.

    The filters rest on that form. With any other, every row is scored: slower, but still exact.
    """
    return PruningBound(1, pulls, by_class) if _subtracts(paper.score) else None


@functools.cache
def _subtracts(function: Callable[[AnyArray, AnyArray], AnyArray]) -> bool:
    values = np.tile(np.array([0, 2**-20, 0.375, -1, 3, 2**20], np.float32), (6, 1))
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        return np.array_equal(function(values, values.T), values - values.T)


def decide_and_score(
    distances: AnyArray, pulls: AnyArray, labels: AnyArray, **options: Any
) -> tuple[tuple[Decision, AnyArray], AnyArray]:
    """Rule: the winner and each class's best score. Classes that tie all get the least."""
    winner, limit = paper.decide(distances, pulls, labels, **options)
    scores = paper.score(uncapped(distances), pulls)
    # A tied row stands in with the least score of all, which its class then has too.
    scores = namespace(scores).where(
        tied_for_least(distances, pulls, options["band"])[0], scores.min(0), scores
    )
    best = by_class("min", scores, labels, len(options["class_counts"]))
    # The rows that tie with the winner are found by the best class's limit, or by their own.
    return (winner, best), namespace(best).maximum(best, limit)


def _decide_and_mark(
    distances: AnyArray, pulls: AnyArray, labels: AnyArray, **options: Any
) -> tuple[tuple[Decision, AnyArray], AnyArray]:
    """Rule: the winner, and a mark for each class that ties with it."""
    winner, limit = paper.decide(distances, pulls, labels, **options)
    tied = tied_for_least(distances, pulls, options["band"])[0].astype(np.int32)
    return (winner, by_class("sum", tied, labels, len(options["class_counts"])) > 0), limit


def _decide_and_contest(
    distances: AnyArray, pulls: AnyArray, labels: AnyArray, **options: Any
) -> tuple[Any, AnyArray]:
    """Rule: the winner, the least score, and whether a row of another class ties for that."""
    winner, limit = paper.decide(distances, pulls, labels, **options)
    rivals = tied_for_least(distances, pulls, options["band"])[0] & (labels != winner.label)
    return (winner, paper.score(uncapped(distances), pulls).min(0), rivals.any(0)), limit


def pulls_of(gravity: ArrayLike, accuracy: Any, radii: Any, dtype: DTypeLike) -> AnyArray:
    """Return the spheres' pulls in ``dtype``, as NumPy if they are at hand."""
    arrays = as_own_array(accuracy, dtype), as_own_array(radii, dtype)
    with np.errstate(over="ignore"):
        return paper.finite_pull(as_scalar(gravity, "gravity", dtype), *arrays)


def _indexed(spheres: Spheres, dtype: DTypeLike, index: Index | None) -> Index:
    """Return the spheres' rows to search. ``index`` may be one that was made for them before."""
    if index and index.points is spheres.centers:
        return index
    centers = (
        spheres.centers if is_sparse(spheres.centers) else as_own_array(spheres.centers, dtype)
    )
    return Index(spheres.metric, centers, as_own_array(spheres.labels))


def _consult(
    spheres: Spheres,
    queries: Rows,
    gravity: ArrayLike,
    ties: str,
    index: Index | None,
    rule: Function,
    by_class: bool = False,
) -> Any:
    """Search the spheres with ``decide``, or with a rule that adds to its result."""
    check_choice(ties, "ties", TIE_RULES)
    dtype = queries.points.dtype
    index = _indexed(spheres, dtype, index)
    pulls = pulls_of(gravity, spheres.accuracy, spheres.radii, dtype)
    order = as_own_array(spheres.order)
    return search(
        index,
        queries,
        rule,
        pruning_bound(pulls, by_class),
        {"pulls": pulls, "labels": index.labels, "order": order},
        {"class_counts": as_own_array(spheres.class_counts)},
        result_size=len(spheres.class_counts),
        needs=Needs(1, -order if ties == "last" else order, alike=(pulls,)),
        band=band_of(index.metric, index.points),
        ties=ties,
    )


def find_winners(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> Decision:
    """Return the sphere that wins each checked query. On the host the result is NumPy."""
    return _consult(spheres, Rows(queries), gravity, ties, index, paper.decide)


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


def find_least(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> AnyArray:
    """Return each query's least score."""
    return _consult(spheres, Rows(queries), gravity, ties, index, _decide_and_contest)[1]


def find_margins(
    spheres: Spheres, queries: AnyArray, gravity: ArrayLike, ties: str, index: Index | None = None
) -> tuple[Decision, Decision | None, AnyArray]:
    """Return the winner, any best row of another class, and the gap between their scores."""

    def ask(asked: Rows) -> Any:
        found, *rest = _consult(spheres, asked, gravity, ties, index, _decide_and_contest)
        return found._replace(distance=uncapped(found.distance)), *rest

    winner, best, contested = ask(Rows(queries))
    if np.ptp(spheres.labels[spheres.labels != EMPTY]) == 0:
        return winner, None, np.full_like(best, np.inf)
    rival, second, _ = ask(Rows(queries, groups=winner.label))
    with np.errstate(invalid="ignore", over="ignore"):
        return winner, rival, np.where(contested, 0, second - best)


# Leaving a row out, and the soft rule that has a gradient


class Enemies(NamedTuple):
    """A value for each sphere, such as its radius, that changes when one row is left out.

    Without row ``i``, a sphere whose nearest row of another class was ``i`` grows to meet the
    second nearest. No other sphere changes.
    """

    value: AnyArray
    enemy: AnyArray  #: The row, or the unit of rows, that sets the radius.
    grown: AnyArray  #: The value without that row.

    def without(self, row: AnyArray) -> AnyArray:
        """Return the values when ``row`` is left out."""
        return namespace(self.enemy, row, self.value).where(
            self.enemy == row, self.grown, self.value
        )

    def pulls(self, gravity: AnyArray, accuracy: AnyArray) -> Enemies:
        """Turn radii into pulls."""
        value, grown = (pulls_of(gravity, accuracy, a, a.dtype) for a in (self.value, self.grown))
        return Enemies(value, self.enemy, grown)

    def most(self) -> AnyArray:
        return namespace(*self).maximum(self.value, self.grown)


def _two_enemies(distances: AnyArray, units: AnyArray) -> tuple[Any, AnyArray]:
    """Rule: the least distance, the unit that it leads to, and the least to any other unit."""
    first = distances.min(0)
    unit = namespace(distances).where(distances == first, units, EMPTY).max(0)
    second = namespace(distances).where(units == unit, np.inf, distances).min(0)
    return (first, unit, second), second


def nearest_enemies(index: Index, among: AnyArray = None, units: AnyArray = None) -> Enemies:
    """Return the radii that each row's nearest enemies give it, or for those ``among`` some.

    The enemy that may leave is a row, or one of some ``units`` of rows.
    """
    points, labels = (a if among is None else a[among] for a in (index.points, index.labels))
    if units is None:
        gaps, found = find_enemies(index, points, labels, 2)
        return Enemies(paper.radius(gaps[:, 0]), found[:, 0], paper.radius(gaps[:, -1]))
    # A query that needs more rows than this is asked again.
    pruning = PruningBound(1 + min(16, 16 if abstract(units) else int(np.bincount(units).max())))
    first, unit, second = search(
        index, Rows(points, labels), _two_enemies, pruning, {"units": units}, {}
    )
    return Enemies(paper.radius(uncapped(first)), unit, paper.radius(uncapped(second)))


def leaving_out(index: Index, rows: Any = None, units: AnyArray = None) -> tuple[Rows, AnyArray]:
    """Return some rows or all as queries that do not see their ``own`` row or unit.

    The stored rows' groups are returned too.
    """
    asked, groups = make_queries(index, None)
    if units is not None:
        asked, groups = Rows(index.points, units), where(groups == EMPTY, EMPTY, units)
    asked = asked._replace(data={"own": asked.groups})
    return asked if rows is None else jax.tree.map(lambda array: array[rows], asked), groups


def _score_classes(
    distances: AnyArray,
    pulls: Any,
    labels: AnyArray,
    temperature: Any,
    n_classes: int,
    may_be_zero: bool,
    own: Any = None,
) -> tuple[AnyArray, AnyArray]:
    """Rule: each class's score. If a query's ``own`` row is left out, the pulls are ``Enemies``."""
    pulls = pulls if own is None else pulls.without(own)

    def least() -> AnyArray:
        return by_class("min", paper.score(uncapped(distances), pulls), labels, n_classes)

    if temperature is None:
        return (least(),) * 2
    xp = namespace(distances)
    warmth = xp.where(temperature > 0, temperature, 1)
    scores = uncapped(paper.soft_minima(paper.score(distances, pulls), labels, n_classes, warmth))
    if may_be_zero:
        scores = xp.where(temperature > 0, scores, least())
    return scores, xp.full_like(scores[0], temperature)


def find_class_scores(
    spheres: Spheres,
    queries: AnyArray | None,
    gravity: ArrayLike,
    temperature: ArrayLike,
    dtype: np.dtype,
    index: Index | None = None,
    soft: bool = False,
    units: AnyArray = None,
    own: AnyArray = None,
) -> AnyArray:
    """Return each class's score for checked queries, or for each row if it were left out.

    A query does not see its ``own`` among any ``units`` of the rows.
    """
    n_classes = len(spheres.class_counts)
    warmth = as_scalar(temperature, "temperature", dtype)
    if not needs_jax(warmth) and warmth < 0:
        raise ValueError(f"temperature must be 0 or more, but is {warmth}.")
    hard = not needs_jax(warmth) and warmth == 0
    index = _indexed(spheres, dtype, index)
    if queries is None:
        asked, groups = leaving_out(index, units=units)
        measured = nearest_enemies(index, units=units)
        radii = as_own_array(spheres.radii, dtype)
        xp = namespace(radii, measured.value)
        # A radius that the user has set to another value does not grow.
        follows = xp.isclose(radii, measured.value, rtol=_SAME_RADIUS, atol=0)
        enemies = Enemies(radii, measured.enemy, xp.where(follows, measured.grown, radii))
        most = (pulls := enemies.pulls(gravity, spheres.accuracy)).most()
    else:
        asked = Rows(queries, own)
        groups = None if units is None else where(index.labels == EMPTY, EMPTY, units)
        pulls = most = pulls_of(gravity, spheres.accuracy, spheres.radii, dtype)
    check_result(asked.points, n_classes)
    return search(
        index,
        asked,
        _score_classes,
        pruning_bound(most, by_class=True) if hard else None,
        {"pulls": pulls, "labels": index.labels},
        {"temperature": None if hard else warmth},
        groups=groups,
        result_size=n_classes,
        soft=soft and not hard,
        n_classes=n_classes,
        may_be_zero=needs_jax(warmth),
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
    with prepare(metric, p, {"X": X}, where, may_be_empty=True) as (prepared, centers, _, present):
        if len(centers) == 0:
            raise ValueError("X has no rows. Give at least one.")
        in_place = needs_jax(centers)
        codes, n_classes = as_codes(blanked(y, present), len(centers), n_classes, in_place)
        codes = blanked(codes, present, EMPTY)
        spheres = build_spheres(Index(prepared, centers.copy(), codes), n_classes)
    return as_result(spheres)


@contextlib.contextmanager
def _checked(
    spheres: Spheres, queries: ArrayLike | None, sloped: bool = True
) -> Iterator[tuple[Spheres, AnyArray]]:
    """Give the spheres with their metric ready, and any queries.

    Empty slots are made blank, so that what they hold reaches no check and, if ``sloped``, no
    slope.
    """
    if not isinstance(spheres, Spheres):
        raise ValueError(f"spheres is a {type(spheres).__name__}. Make it with fit_spheres(X, y).")
    present = as_array(spheres.labels, "labels", True) != EMPTY
    centers = blanked(spheres.centers, present if sloped or not abstract(spheres.centers) else None)
    radii, accuracy = (blanked(values, present) for values in (spheres.radii, spheres.accuracy))
    named = {"centers": centers, "queries": queries}
    with prepare(spheres.metric, 2, named) as (metric, centers, asked, _):
        yield (
            spheres._replace(metric=metric, centers=centers, radii=radii, accuracy=accuracy),
            asked,
        )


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
    with _checked(spheres, as_array(queries, "queries", True), sloped=False) as (spheres, points):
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
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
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
        Both may be traced. Above 0 every pair counts, so the time is quadratic: to learn from many
        rows, take a sample at each step. The distances then come from a matrix product, for each
        query whose rounding errors stay below a thousandth of the temperature.
    groups, query_groups : integer arrays, optional
        A query does not see the spheres of its own group, as in :func:`nearest`. With no queries,
        each row is scored as if the spheres had been fitted without its whole group.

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
        dtype = spheres.centers.dtype
        units, own = group_codes(groups, query_groups, spheres.centers, points)
        if points is None or len(points):
            settings = gravity, temperature, dtype, None, True
            scores = find_class_scores(spheres, points, *settings, units, own)
        else:
            scores = np.zeros((0, len(spheres.class_counts)), dtype)
    return as_result(scores)
