"""k nearest neighbours: how much each one's vote is worth, and what they say together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax.common._arrays import (
    AnyArray,
    abstract,
    as_result,
    binade,
    constant,
    divide,
    exp,
    namespace,
    needs_jax,
)
from ihc_jax.common._callables import Frozen, freeze, jit
from ihc_jax.common._checks import (
    as_codes,
    as_scalar,
    check_choice,
    check_integer,
    check_result,
    warn_ignored,
)
from ihc_jax.metrics._resolve import MetricLike
from ihc_jax.search._compiled import compiled_k
from ihc_jax.search._neighbours import make_queries, prepare
from ihc_jax.search._reducers import (
    Candidates,
    PruningBound,
    band_width,
    greatest,
    plurality,
    slack,
    tied_for_best,
    widened,
)
from ihc_jax.search._search import Index, search

__all__ = ["knn_vote"]

WeightFunction = Callable[[Array], Array]

#: The weightings that have a bandwidth, and all that have a name.
KERNELS = ("gaussian", "exponential", "epanechnikov", "triangular", "tricube")
WEIGHTINGS = ("uniform", "distance", "inverse_square", *KERNELS)


def _over(length: AnyArray, unit: AnyArray) -> AnyArray:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    unit = namespace(length, unit).where(length == 0, 1, unit)
    rescale = divide(1, binade(unit))
    return divide(length * rescale, unit * rescale)


def _named_weights(name: str, d: AnyArray, nearest: AnyArray, width: AnyArray) -> AnyArray:
    """Apply one of ``WEIGHTINGS``.

    Only ratios of weights matter, so those that could overflow or underflow are given as a share
    of the weight at the ``nearest`` distance.
    """
    xp = namespace(d)
    if name == "uniform":
        return xp.ones_like(d)
    if name in ("distance", "inverse_square"):
        rescale = divide(1, binade(nearest))
        first = d == nearest
        rescale = xp.where(nearest == 0, 1, rescale)
        ratio = xp.where(first, 1, divide(nearest * rescale, xp.where(first, 1, d * rescale)))
        return ratio if name == "distance" else ratio * ratio
    if name in ("exponential", "gaussian"):
        exponent = _over(d - nearest, width)
        if name == "gaussian":
            exponent = exponent * _over(d / 2 + nearest / 2, width)
        return xp.where(d == nearest, 1, exp(-exponent))
    u = _over(d, width)
    shape = {
        "epanechnikov": lambda: (1 - u) * (1 + u),
        "triangular": lambda: 1 - u,
        "tricube": lambda: (1 - u * u * u) ** 3,
    }[name]()
    return xp.where(u < 1 - 2 * slack(d.dtype), shape, 0)  # Tied with the edge is on it.


@jit
def _applied(function: Frozen, distances: Array) -> Array:
    """Call the function on each query's row of distances, as a matrix of that one row."""
    return jax.vmap(lambda row: function(row[None])[0].astype(row.dtype))(distances)


def _own_weights(
    candidates: Candidates, function: Frozen, distances: AnyArray, width: AnyArray, voting: AnyArray
) -> AnyArray:
    """Apply a user's function to each query's nearest distances together.

    Rows that tie get the first one's weight. Infinite weights share the vote, and a negative one
    becomes NaN.
    """
    xp = candidates.xp
    distances = xp.where(candidates.visible, distances, np.inf)
    nearest, _ = candidates.smallest(distances, None, function.shape[1])
    lower = constant(distances * (1 - 2 * candidates.band * xp.sign(distances)))
    weigh = functools.partial(_applied, function)
    weights = xp.where(voting, candidates.by_rank(weigh, _over(nearest, width), nearest, lower), 0)
    scaled = xp.where(weights == np.inf, 1, _over(weights, candidates.max(weights)))
    return xp.where(weights >= 0, scaled, np.nan)


class VoterData(NamedTuple):
    """What k-NN needs to know of each stored row."""

    targets: AnyArray  # (n,) int32 classes, or (n, outputs) values
    weights: AnyArray | None  # (n,): sample weight times class weight, from 0 to 1
    rank: AnyArray | None  # (n,) int32, distinct: the lower wins a tie. Without it, ties are shared


class Settings(NamedTuple):
    """The choices that are traced, so that changing one compiles nothing."""

    k: Any
    bandwidth: Any  #: 0 stands for the distance of the k-th row.
    function: Frozen | None = None  #: A user's weighting.


class VoteRule(NamedTuple):
    """The choices that shape the compiled code."""

    most: int | None  #: ``compiled_k(k)``, or 0 if the k-th distance is not needed.
    everyone: bool  #: Whether all rows vote, and k serves only for the bandwidth.
    weighting: str | None  #: One of ``WEIGHTINGS``, or ``None`` for a user's function.


def _places(candidates: Candidates, d: AnyArray, kth: AnyArray, k: AnyArray) -> AnyArray:
    """Return each row's part of a place among the ``k`` nearest.

    Rows whose bands overlap the k-th row's share the places left, or take them in order of rank.
    """
    xp = candidates.xp
    rank = candidates.data.rank
    short = kth - d
    margins = candidates.band * abs(d) + candidates.band * abs(kth)
    inside = candidates.visible & (short > margins)
    tied = candidates.visible & (abs(short) <= margins)
    left = k - candidates.sum(inside)
    if rank is None:
        part = divide(left.astype(d.dtype), candidates.sum(tied).astype(d.dtype))
        return xp.where(tied, part, inside.astype(d.dtype))
    last = candidates.kth_least(xp.where(tied, rank, greatest(np.int32)), left)
    return (inside | tied & (rank <= last)).astype(d.dtype)


def _tied_for_least(
    candidates: Candidates, values: AnyArray, band: float, allowed: AnyArray
) -> AnyArray:
    return tied_for_best(candidates, values, band_width(band, values), allowed)[0]


def _votes(candidates: Candidates, settings: Settings, rule: VoteRule) -> tuple[AnyArray, AnyArray]:
    """Return each candidate's vote, and the distance beyond which no row has a say.

    The votes are never all 0. They are NaN if a user's weighting gave a weight that is not valid.
    """
    xp = candidates.xp
    voters = candidates.data
    largest = np.finfo(candidates.distances.dtype).max
    d = candidates.distances.clip(-largest, largest)
    kth = xp.zeros_like(d[0]) if rule.most == 0 else candidates.kth_least(d, settings.k, rule.most)
    if rule.everyone:
        places = candidates.visible.astype(d.dtype)
    else:
        places = _places(candidates, d, kth, settings.k)
    if rule.weighting == "uniform" and voters.weights is None:
        return places, widened(kth, d.dtype)

    own = 1 if voters.weights is None else voters.weights
    heard = candidates.visible & (own > 0)
    voting = heard & (places > 0)
    front = _tied_for_least(candidates, d, candidates.band, heard)
    nearest = candidates.min(xp.where(heard, d, largest))
    width = xp.where(settings.bandwidth > 0, settings.bandwidth, kth)
    d = xp.where(front, nearest, d)  # A steep weighting would magnify their rounding errors.
    if settings.function:
        weights = _own_weights(candidates, settings.function, d, width, voting)
    else:
        d = xp.where(voting, d, nearest)  # A weight that overflows would give a slope of NaN.
        weights = _named_weights(str(rule.weighting), d, nearest, width)
    votes = xp.where(voting, places * weights * own, 0)

    # If every vote vanishes, the nearest row that has a weight decides.
    if voters.rank is not None:
        front &= voters.rank == candidates.min(xp.where(front, voters.rank, greatest(np.int32)))
    votes = xp.where(candidates.max(votes) == 0, front.astype(d.dtype) * own, votes)
    return votes, widened(xp.maximum(kth, nearest), d.dtype)


def _class_votes(
    candidates: Candidates, settings: tuple[Settings, AnyArray], *, rule: VoteRule, shares: bool
) -> tuple[Any, AnyArray]:
    """Reducer: the winning class, the total of votes and, if asked, the classes' ``shares``."""
    xp = candidates.xp
    labels, _, rank = candidates.data
    class_counts = settings[1]
    votes, limit = _votes(candidates, settings[0], rule)
    totals = candidates.sum_by_class(votes, labels, len(class_counts))
    # A total gathers the rounding errors of many weights, so its band is wider than a distance's.
    tied = _tied_for_least(candidates, -totals, slack(totals.dtype), totals > 0)

    # A tied vote goes to the class with the nearer voter, or the one of lower rank.
    keys = candidates.distances if rank is None else rank
    keys = xp.where(votes > 0, keys, greatest(keys.dtype))
    best = candidates.min_by_class(keys, labels, len(class_counts))
    if rank is None:
        ahead = _tied_for_least(candidates, best, candidates.band, tied)
    else:
        ahead = best == xp.where(tied, best, greatest(np.int32)).min(axis=0)
    totals = xp.where(tied, totals.max(axis=0), totals)
    total = totals.sum(axis=0)
    winner = plurality(xp, ahead, class_counts)
    return (winner, divide(totals, total) if shares else None, total), limit


def _mean_of_targets(
    candidates: Candidates, settings: Settings, *, rule: VoteRule
) -> tuple[Any, AnyArray]:
    """Reducer: the weighted mean of the neighbours' values, and the total of votes."""
    votes, limit = _votes(candidates, settings, rule)
    votes = votes.astype(candidates.data.targets.dtype)  # They may be wider than the distances.
    total = candidates.sum(votes)
    parts = divide(votes, total)
    with jax.default_matmul_precision("highest"):
        mean = candidates.xp.einsum("c...,c...o->o...", parts, candidates.data.targets)
    return (candidates.merged("sum", mean), total), limit


def check_count(k: object, name: str, n: int, leave_out: bool) -> int:
    """Return a number of neighbours that ``n`` rows can supply."""
    if (k := check_integer(k, name)) > n - leave_out:
        left_out = ", and each leaves itself out" if leave_out else ""
        raise ValueError(
            f"{name}={k} but there are n_samples={n} training rows{left_out}. Lower it."
        )
    return int(k)


def vote_settings(
    k: int | None, n: int, weights: Any, bandwidth: Any, dtype: np.dtype
) -> tuple[Settings, VoteRule]:
    """Check a vote of ``k`` among ``n`` rows, or of all, and put it as the reducers want."""
    function = weighting = None
    if callable(weights):
        row = jax.ShapeDtypeStruct((1, n if k is None else k), dtype)
        function = freeze(weights, "weights", "an array of distances", row, returns=row.shape)
    else:
        weighting = "uniform" if weights is None else weights
        check_choice(weighting, "weights", WEIGHTINGS)
    if bandwidth is None:
        width: Any = dtype.type(weighting not in KERNELS)
    elif not needs_jax(width := as_scalar(bandwidth, "bandwidth", dtype)) and not width > 0:
        raise ValueError(f"bandwidth must be positive or None, but is {bandwidth!r}.")
    count = math.isqrt(n - 1) + 1 if k is None else k
    most = 0 if k is None and (bandwidth is not None or width > 0) else compiled_k(count)
    return Settings(np.int32(count), width, function), VoteRule(most, k is None, weighting)


def check_bandwidth(weights: Any, bandwidth: ArrayLike | None) -> None:
    """Warn of a bandwidth that the weighting does not use."""
    if bandwidth is not None and not (callable(weights) or weights in KERNELS):
        warn_ignored("bandwidth", bandwidth, f"it serves the weights {list(KERNELS)}.")


def vote(
    index: Index,
    queries: AnyArray | None,
    voters: VoterData,
    choice: tuple[Settings, VoteRule],
    class_counts: AnyArray | None,
    *,
    shares: bool = True,
) -> list[Any]:
    """Return each query's winner and ``shares`` or, with no ``class_counts``, its mean target."""
    asked, groups = make_queries(index, queries)
    settings, rule = choice
    k = int(settings.k)
    by_class = class_counts is not None
    outputs = voters.targets.shape[1] if class_counts is None else shares * len(class_counts)
    check_result(asked.points, outputs)
    *found, totals = search(
        index,
        asked,
        _class_votes if by_class else _mean_of_targets,
        None if rule.everyone else PruningBound(k),
        groups=groups,
        data=voters,
        settings=(settings, class_counts) if by_class else settings,
        result_size=k * voters.targets.shape[1] if class_counts is None else len(class_counts),
        rule=rule,
        **({"shares": shares} if by_class else dict[str, Any]()),
    )
    if not (needs_jax(totals) and abstract(totals)) and namespace(totals).isnan(totals).any():
        raise ValueError(
            "weights gave NaN or a negative number for a neighbour. Make it return 0 or more "
            "for every distance, 0 included."
        )
    return found


def knn_vote(
    X: ArrayLike,
    y: ArrayLike,
    queries: ArrayLike | None = None,
    *,
    k: int | None = 5,
    n_classes: int | None = None,
    metric: MetricLike = "minkowski",
    weights: str | WeightFunction = "uniform",
    bandwidth: ArrayLike | None = None,
    p: float = 2,
) -> Array:
    """Give each class its share of the votes of each query's ``k`` nearest rows.

    This is the vote of :class:`KNNClassifier`, in which rows that tie for the k-th place share it.
    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards.
    Uniform votes are constant between ties, so for a gradient choose other ``weights``.

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    queries : array of shape (m, features), optional
        By default each row of ``X`` is a query, and is left out of its own vote.
    k : int or None, default 5
        ``None`` lets all rows vote.
    n_classes : int, optional
        Required when ``y`` is traced.
    metric, weights, bandwidth, p
        As in :class:`KNNClassifier`. ``bandwidth`` may be traced.

    Returns
    -------
    Array of shape (m, classes)
        Each row sums to 1.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.knn_vote([[0], [4], [9]], [0, 1, 1], [[1]], k=2, weights="distance").tolist()
    [[0.75, 0.25]]
    """
    with prepare(metric, p, X=X, queries=queries) as (prepared, matrices):
        rows = matrices[0]
        leave_out = queries is None
        check_count(1 if k is None else k, "k", len(rows), leave_out)
        codes, n_classes = as_codes(y, len(rows), n_classes, needs_jax(rows))
        choice = vote_settings(k, len(rows) - leave_out, weights, bandwidth, rows.dtype)
        check_bandwidth(weights, bandwidth)
        voters = VoterData(codes, None, None)
        counts = np.zeros(n_classes, np.int32)
        if len(matrices[-1]):
            asked = None if leave_out else matrices[1]
            _, shares = vote(Index(prepared, rows), asked, voters, choice, counts)
        else:
            shares = np.zeros((0, n_classes), rows.dtype)
    return as_result(shares)
