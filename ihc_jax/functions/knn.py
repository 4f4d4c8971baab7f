"""k nearest neighbours: how much each one's vote is worth, and what they say together."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax.common.arrays import (
    AnyArray,
    abstract,
    binade,
    constant,
    divide,
    exp,
    log,
    namespace,
    needs_jax,
    transformed,
)
from ihc_jax.common.callables import Frozen, UntraceableError, call_plainly, freeze, jit
from ihc_jax.common.checks import (
    as_array,
    as_codes,
    as_finite,
    as_scalar,
    as_weights,
    check_choice,
    check_integer,
    check_result,
)
from ihc_jax.common.messages import warn_ignored
from ihc_jax.common.precision import as_result, precision_of
from ihc_jax.cpu.compiled import compiled_k
from ihc_jax.cpu.copies import Needs
from ihc_jax.cpu.index import Index, search
from ihc_jax.cpu.reducers import (
    Candidates,
    PruningBound,
    Reducer,
    band_width,
    greatest,
    plurality,
    slack,
    tied_for_best,
    widened,
)
from ihc_jax.functions.neighbours import make_queries, prepare, without_absent
from ihc_jax.functions.spheres import soft_minima
from ihc_jax.metrics.names import MetricLike

WeightFunction = Callable[[Array], Array]

#: The weightings that may underflow where their logarithms do not.
_EXPONENTIAL = ("gaussian", "exponential")
#: The weightings that have a bandwidth, and all that have a name.
KERNELS = (*_EXPONENTIAL, "epanechnikov", "triangular", "tricube")
WEIGHTINGS = ("uniform", "distance", "inverse_square", *KERNELS)


def _over(length: AnyArray, unit: AnyArray) -> AnyArray:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    unit = namespace(length, unit).where(length == 0, 1, unit)
    rescale = divide(1, binade(unit))
    return divide(length * rescale, unit * rescale)


def _exponent(name: str, d: AnyArray, nearest: AnyArray, width: AnyArray) -> AnyArray:
    """Return minus the logarithm of a weight that is one of ``_EXPONENTIAL``."""
    exponent = _over(d - nearest, width)
    if name == "gaussian":
        exponent = exponent * _over(d / 2 + nearest / 2, width)
    return namespace(d).where(d == nearest, 0, exponent)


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
    if name in _EXPONENTIAL:
        return exp(-_exponent(name, d, nearest, width))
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


@dataclasses.dataclass(frozen=True)
class _PlainWeighting:
    """A user's weighting in plain NumPy, and the shape of one query's distances."""

    function: Callable[..., Any]
    shape: tuple[int, int]

    def __call__(self, distances: AnyArray) -> AnyArray:
        each = [call_plainly(self.function, "weights", self.shape, row[None]) for row in distances]
        return np.concatenate(each).astype(distances.dtype)


def _own_weights(
    candidates: Candidates, function: Any, distances: AnyArray, width: AnyArray, voting: AnyArray
) -> AnyArray:
    """Apply a user's function to each query's nearest distances together.

    Rows that tie get the first one's weight. Infinite weights share the vote, and a negative one
    becomes NaN.
    """
    xp = candidates.xp
    distances = xp.where(candidates.visible, distances, np.inf)
    nearest, _ = candidates.smallest(distances, None, function.shape[1])
    lower = constant(distances * (1 - 2 * candidates.band * xp.sign(distances)))
    weigh = functools.partial(_applied, function) if isinstance(function, Frozen) else function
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
    function: Frozen | _PlainWeighting | None = None  #: A user's weighting.


class VoteRule(NamedTuple):
    """The choices that shape the compiled code."""

    most: int | None  #: ``compiled_k(k)``, or 0 if the k-th distance is not needed.
    everyone: bool  #: Whether all rows vote, and k serves only for the bandwidth.
    weighting: str | None  #: One of ``WEIGHTINGS``, or ``None`` for a user's function.


def _kth(candidates: Candidates, d: AnyArray, k: AnyArray, most: int | None) -> AnyArray:
    """Return the distance of the k-th nearest row, where a candidate may stand for several."""
    if candidates.copies is None:
        return candidates.kth_least(d, k, most)
    xp = candidates.xp
    order = d.argsort(axis=0)
    passed = xp.take_along_axis(candidates.counted(candidates.visible), order, 0).cumsum(axis=0)
    return xp.where(passed >= k, xp.take_along_axis(d, order, 0), d.max(axis=0)).min(axis=0)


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
    if rank is None:
        ahead, sharing = (candidates.sum(candidates.counted(rows)) for rows in (inside, tied))
        part = divide((k - ahead).astype(d.dtype), sharing.astype(d.dtype))
        return candidates.counted(xp.where(tied, part, inside.astype(d.dtype)))
    left = k - candidates.sum(inside)
    last = candidates.kth_least(xp.where(tied, rank, greatest(np.int32)), left)
    return (inside | tied & (rank <= last)).astype(d.dtype)


def _tied_for_least(
    candidates: Candidates, values: AnyArray, band: float, allowed: AnyArray
) -> AnyArray:
    return tied_for_best(candidates, values, band_width(band, values), allowed)[0]


def _cost(votes: AnyArray) -> AnyArray:
    """Return minus the logarithm, with a slope of 0 where that is infinite."""
    xp = namespace(votes)
    return xp.where(votes == 0, np.inf, -log(xp.where(votes == 0, 1, votes)))


def _votes(
    candidates: Candidates, settings: Settings, rule: VoteRule, as_costs: bool = False
) -> tuple[AnyArray, AnyArray]:
    """Return each candidate's vote, or its ``_cost``, and the distance beyond which none has a say.

    The votes are never all 0. They are NaN if a user's weighting gave a weight that is not valid.
    """
    xp = candidates.xp
    voters = candidates.data
    largest = np.finfo(candidates.distances.dtype).max
    d = candidates.distances.clip(-largest, largest)
    kth = xp.zeros_like(d[0]) if rule.most == 0 else _kth(candidates, d, settings.k, rule.most)
    if rule.everyone:
        places = candidates.visible.astype(d.dtype)
    else:
        places = _places(candidates, d, kth, settings.k)
    if rule.weighting == "uniform" and voters.weights is None:
        return _cost(places) if as_costs else places, widened(kth, d.dtype)

    own = 1 if voters.weights is None else voters.weights
    heard = candidates.visible & (own > 0)
    voting = heard & (places > 0)
    front = _tied_for_least(candidates, d, candidates.band, heard)
    nearest = candidates.min(xp.where(heard, d, largest))
    width = xp.where(settings.bandwidth > 0, settings.bandwidth, kth)
    d = xp.where(front, nearest, d)  # A steep weighting would magnify their rounding errors.
    limit = widened(xp.maximum(kth, nearest), d.dtype)
    if settings.function:
        weights = _own_weights(candidates, settings.function, d, width, voting)
    else:
        d = xp.where(voting, d, nearest)  # A weight that overflows would give a slope of NaN.
        if as_costs and rule.weighting in _EXPONENTIAL:
            exponent = _exponent(rule.weighting, d, nearest, width)
            return _cost(xp.where(voting, places * own, 0)) + exponent, limit
        weights = _named_weights(str(rule.weighting), d, nearest, width)
    votes = xp.where(voting, places * weights * own, 0)

    # If every vote vanishes, the nearest row that has a weight decides.
    if voters.rank is not None:
        front &= voters.rank == candidates.min(xp.where(front, voters.rank, greatest(np.int32)))
    deciding = candidates.counted(front).astype(d.dtype)
    votes = xp.where(candidates.max(votes) == 0, deciding * own, votes)
    return _cost(votes) if as_costs else votes, limit


def _class_votes(
    candidates: Candidates, settings: tuple[Settings, Any], *, rule: VoteRule, shares: bool
) -> tuple[Any, AnyArray]:
    """Reducer: the winning class, the classes' ``shares`` if asked, and the total of votes.

    If each row has several labels, the first two are tuples, as the counts of the classes are.
    """
    labels = candidates.data.targets
    votes, limit = _votes(candidates, settings[0], rule)
    if not isinstance(settings[1], tuple):
        return _tally(candidates, votes, labels, settings[1], shares), limit
    each = (_tally(candidates, votes, labels[..., i], c, shares) for i, c in enumerate(settings[1]))
    winners, parts, totals = zip(*each, strict=True)
    return (winners, parts, totals[0]), limit


def _tally(
    candidates: Candidates, votes: AnyArray, labels: AnyArray, class_counts: AnyArray, shares: bool
) -> tuple[AnyArray, AnyArray, AnyArray]:
    xp = candidates.xp
    rank = candidates.data.rank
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
    return winner, divide(totals, total) if shares else None, total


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


def _log_shares(
    candidates: Candidates, settings: Settings, *, rule: VoteRule, n_classes: int | None
) -> tuple[Any, AnyArray]:
    """Reducer: the logarithm of each class's share or, with no classes, of each target's mean."""
    xp = candidates.xp
    targets = candidates.data.targets
    costs, limit = _votes(candidates, settings, rule, as_costs=True)
    together = xp.zeros_like(targets if n_classes else targets[..., 0], np.int32)

    def pooled(costs: AnyArray, labels: AnyArray = together, count: int = 1) -> AnyArray:
        return soft_minima(candidates, costs, labels, count, xp.ones((), costs.dtype))[0]

    def of_column(place: AnyArray) -> AnyArray:
        return pooled(costs + _cost(targets[..., place].astype(costs.dtype)))[0]

    if n_classes:
        parts = pooled(costs, targets, n_classes)
    else:
        parts = candidates.for_each(of_column, xp.arange(targets.shape[-1], dtype=np.int32))
    return (pooled(costs) - parts, candidates.sum(xp.where(xp.isnan(costs), costs, 0))), limit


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
) -> tuple[Settings, VoteRule, int]:
    """Check a vote of ``k`` among ``n`` rows, or of all, and put it as the reducers want.

    The most that ``Settings.k`` may be is returned too.
    """
    function: Any = None
    weighting = None
    if callable(weights):
        row = jax.ShapeDtypeStruct((1, n if k is None else k), dtype)
        try:
            function = freeze(weights, "weights", "an array of distances", row, returns=row.shape)
        except UntraceableError:
            if transformed():
                raise
            function = _PlainWeighting(weights, row.shape)
            with np.errstate(all="ignore"):  # A faulty one is refused now, and not at a query.
                function(np.ones(row.shape, dtype))
    else:
        weighting = "uniform" if weights is None else weights
        check_choice(weighting, "weights", WEIGHTINGS)
    if bandwidth is None:
        width: Any = dtype.type(weighting not in KERNELS)
    elif not needs_jax(width := as_scalar(bandwidth, "bandwidth", dtype)) and not width > 0:
        raise ValueError(f"bandwidth must be positive or None, but is {bandwidth!r}.")
    count = math.isqrt(n - 1) + 1 if k is None else k
    most = 0 if k is None and (bandwidth is not None or width > 0) else compiled_k(count)
    return Settings(np.int32(count), width, function), VoteRule(most, k is None, weighting), count


def check_bandwidth(weights: Any, bandwidth: ArrayLike | None) -> None:
    """Warn of a bandwidth that the weighting does not use."""
    if bandwidth is not None and not (callable(weights) or weights in KERNELS):
        warn_ignored("bandwidth", bandwidth, f"it serves the weights {list(KERNELS)}.")


def _needs(voters: VoterData, k: int, own_weighting: bool, averaging: bool) -> Needs:
    """Say which copies of a row a vote needs. A user's weighting is shown the k nearest."""
    weights = () if voters.weights is None else (voters.weights,)
    if voters.rank is not None:
        return Needs(k, voters.rank, weights)
    first = k if own_weighting else 0
    if averaging:  # Copies have an equal say, so each may as well hold their mean.
        return Needs(
            first, None, weights, lambda mean: voters._replace(targets=mean(voters.targets))
        )
    return Needs(first, None, (*weights, voters.targets))


def vote(
    index: Index,
    queries: AnyArray | None,
    voters: VoterData,
    choice: tuple[Settings, VoteRule, int],
    class_counts: AnyArray | None,
    *,
    shares: bool = True,
    logarithms: bool = False,
) -> list[Any]:
    """Return each query's winner and ``shares`` or, with no ``class_counts``, its mean target.

    With ``logarithms``, only those of the shares or of the means are returned.
    """
    asked, groups = make_queries(index, queries)
    settings, rule, k = choice
    reduce: Reducer = _mean_of_targets
    given: Any = settings
    static: dict[str, Any] = {"rule": rule}
    if logarithms:
        reduce = _log_shares
        static["n_classes"] = None if class_counts is None else len(class_counts)
    elif class_counts is not None:
        reduce = _class_votes
        given = settings, class_counts
        static["shares"] = shares
    n_classes = sum(map(len, jax.tree.leaves(class_counts)))
    outputs = voters.targets.shape[1] if class_counts is None else shares * n_classes
    check_result(asked.points, outputs)
    *found, totals = search(
        index,
        asked,
        reduce,
        None if rule.everyone else PruningBound(k),
        groups=groups,
        data=voters,
        settings=given,
        result_size=k * voters.targets.shape[1] if class_counts is None else n_classes,
        traceable=not isinstance(settings.function, _PlainWeighting),
        needs=_needs(voters, k, bool(settings.function), class_counts is None and groups is None),
        **static,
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
    sample_weight: ArrayLike | None = None,
    where: ArrayLike | None = None,
    log: bool = False,
) -> Array:
    """Give each class its share of the votes of each query's ``k`` nearest rows.

    This is the vote of :class:`KNNClassifier`, in which rows that tie for the k-th place share it.
    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards.
    Uniform votes are constant between ties, so for a gradient choose other ``weights``.

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,) or (n, outputs)
        Integers are class codes, from 0 to ``n_classes - 1``. Floats, and any matrix, are values to
        average, as :class:`KNNRegressor` does. They may be each row's probabilities of the classes.
    queries : array of shape (m, features), optional
        By default each row of ``X`` is a query, and is left out of its own vote.
    k : int or None, default 5
        ``None`` lets all rows vote.
    n_classes : int, optional
        Required when class codes are traced.
    metric, weights, p
        As in :class:`KNNClassifier`.
    bandwidth : float, optional
        Likewise. It may be traced.
    sample_weight : array of shape (n,), optional
        Multiplies each row's vote. A row of weight 0 is absent.
    where : bool array of shape (n,), optional
        Which rows exist. The others, such as a batch's padding, may hold any values and never vote.
        If fewer than ``k`` rows exist, they all vote.
    log : bool, default False
        Whether to return logarithms, for a loss. A class with no vote gets minus infinity, and a
        gradient of 0. With ``k=None`` and ``"gaussian"`` or ``"exponential"`` weights, every class
        that has a row gets a finite value, however far away it is.

    Returns
    -------
    Array of shape (m, classes), (m,) or (m, outputs)
        The classes' shares, which sum to 1, or the means.

    See Also
    --------
    leave_one_out_loss

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.knn_vote([[0], [4], [9]], [0, 1, 1], [[1]], k=2, weights="distance").tolist()
    [[0.75, 0.25]]
    """
    targets = as_array(y, "y")
    if where is not None:  # What a padded row holds must not reach a check or a gradient.
        X = as_array(X, "X", True)
        present = without_absent(None, where, X) == 0
        X, targets, sample_weight = (_blanked(a, present) for a in (X, targets, sample_weight))
        sample_weight = present if sample_weight is None else sample_weight
    with prepare(metric, p, X=X, queries=queries) as (prepared, matrices):
        rows = matrices[0]
        n = len(rows)
        leave_out = queries is None
        check_count(1 if k is None else k, "k", n, leave_out)
        targets, counts, shape = _as_targets(y if where is None else targets, rows, n_classes, log)
        settings, rule, most = vote_settings(k, n - leave_out, weights, bandwidth, rows.dtype)
        check_bandwidth(weights, bandwidth)
        labels = own = as_weights(sample_weight, "sample_weight", n)
        if own is not None:
            own = own.astype(rows.dtype)
            labels = without_absent(None, own > 0, rows)
            settings = settings._replace(
                k=_among(k, (own > 0).sum(dtype=np.int32) - int(leave_out))
            )
        if len(matrices[-1]):
            asked = None if leave_out else matrices[1]
            voters = VoterData(targets, own, None)
            index = Index(prepared, rows, labels)
            found = vote(index, asked, voters, (settings, rule, most), counts, logarithms=log)[-1]
        else:
            found = np.zeros((0, *shape), rows.dtype)
    return as_result(found.reshape(len(found), *shape))


def _blanked(values: ArrayLike | None, present: AnyArray) -> AnyArray:
    """Put zeros in the rows that are not present. Other checks refuse any other shape."""
    if values is None or np.shape(values)[:1] != present.shape:
        return values
    array = as_array(values, "Each array", True)
    return namespace(array, present).where(present.reshape(-1, *[1] * (array.ndim - 1)), array, 0)


def _among(k: int | None, n: AnyArray) -> AnyArray:
    """Return the ``Settings.k`` of a vote among ``n`` rows, a number that may be traced."""
    if not abstract(n):
        check_count(1, "k", int(n), False)
    xp = namespace(n)
    wanted = xp.ceil(xp.sqrt(n.astype(np.float32))).astype(np.int32) if k is None else k
    return xp.clip(n, 1, wanted)


def _as_targets(
    y: ArrayLike, rows: AnyArray, n_classes: int | None, log: bool
) -> tuple[AnyArray, AnyArray | None, tuple[int, ...]]:
    """Return codes and the classes' counts for ties, or values, and the shape of one result."""
    targets = as_array(y, "y", needs_jax(rows))
    if n_classes is not None or (targets.ndim == 1 and targets.dtype.kind in "biu"):
        codes, n_classes = as_codes(targets, len(rows), n_classes, needs_jax(rows))
        return codes, np.zeros(n_classes, np.int32), (n_classes,)
    if targets.ndim > 2 or targets.shape[:1] != (len(rows),) or not targets.size:
        raise ValueError(
            f"y has shape {targets.shape} but X has {len(rows)} rows. Give a code, a value or a "
            "vector for each."
        )
    values = as_finite(targets.reshape(len(rows), -1), rows.dtype, "y")
    if log and not abstract(values) and values.min() < 0:
        raise ValueError("log=True needs values of 0 or more in y. Leave it out.")
    return values, None, targets.shape[1:]


def leave_one_out_loss(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    where: ArrayLike | None = None,
) -> Array:
    """Return the mean cross-entropy of rows that were each predicted from the others.

    A row that is alone in its class cannot be predicted so, and its loss would be infinite. It is
    left out of the mean, and still serves as the other rows' neighbour. If no row has a classmate,
    the loss is 0. It runs under ``jit``, ``vmap`` and ``grad``.

    Parameters
    ----------
    logits : array of shape (n, classes)
        With no queries, ``knn_vote(..., log=True)``, or minus :func:`class_scores`.
    y : array of shape (n,)
        Class codes.
    temperature : float, default 1.0
        Divides the logits. Dividing an infinite one yourself would give it a gradient of NaN.
    where : bool array of shape (n,), optional
        Which rows exist.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = [[0.0], [1.0], [2.0]], [0, 0, 1]
    >>> logits = ihc.knn_vote(X, y, k=None, weights="exponential", bandwidth=1.0, log=True)
    >>> round(float(ihc.leave_one_out_loss(logits, y)), 3)
    0.503
    """
    values = as_array(logits, "logits")
    if values.ndim != 2 or not jnp.issubdtype(values.dtype, jnp.floating):
        raise ValueError(f"logits must be floats of shape (rows, classes), not {values.shape}.")
    n, n_classes = values.shape
    present = without_absent(np.zeros(n, np.int32), where, values) == 0
    codes, _ = as_codes(_blanked(as_array(y, "y"), present), n, n_classes)
    warmth = as_scalar(temperature, "temperature", values.dtype)
    if not needs_jax(warmth) and warmth <= 0:
        raise ValueError(f"temperature must be positive, but is {temperature!r}.")
    with precision_of(values):
        own = (codes[:, None] == jnp.arange(n_classes, dtype=np.int32)[None]) & present[:, None]
        own &= own.sum(axis=0, keepdims=True) > 1
        counted = own.any(axis=1, keepdims=True)
        values = jnp.where(counted, values, 0)
        possible = values != -np.inf
        scaled = jnp.where(possible, jnp.where(possible, values, 0) / warmth, -np.inf)
        total = jnp.where(own, -jax.nn.log_softmax(scaled), 0).sum()
        return as_result(total / jnp.maximum(counted.sum(), 1).astype(total.dtype))
