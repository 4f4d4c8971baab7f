"""What the votes of ``core/knn.py`` add up to: a winner, shares, a mean, or their logarithms."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..common import AnyArray, Frozen, call_plainly, for_each, jit, split
from ..core.arrays import (
    Function,
    by_class,
    capped,
    constant,
    divide,
    greatest,
    log,
    namespace,
    ratio,
    where,
    with_slope,
)
from ..core.knn import EXPONENTS, k_nearest, over, places, votes
from ..core.spheres import plurality, soft_minima, tied_for_least
from ..cpu.job import slack

#: The numbers that one call of a user's function takes.
_BATCH = 2**13


@jit
def _applied(function: Frozen, distances: Array) -> Array:
    """Call the function on each query's row of distances, as a matrix of that one row."""
    return jax.vmap(lambda row: function(row[None])[0].astype(row.dtype))(distances)


@dataclasses.dataclass(frozen=True)
class PlainWeighting:
    """A user's weighting in plain NumPy, and the shape of one query's distances."""

    function: Callable[..., Any]
    shape: tuple[int, int]

    def __call__(self, distances: AnyArray) -> AnyArray:
        each = [call_plainly(self.function, "weights", self.shape, row[None]) for row in distances]
        return np.concatenate(each).astype(distances.dtype)


def _own_weights(
    function: Any, distances: AnyArray, band: float, d: AnyArray, _: Any, h: Any
) -> Any:
    """Apply a user's function to each query's nearest distances together.

    Rows that tie get the first one's weight. Infinite weights share the vote, and a negative one
    becomes NaN.
    """
    xp = namespace(distances)
    k = function.shape[1]
    nearest = xp.sort(distances, axis=0)[:k]
    inputs = over(nearest, h).T
    lower = constant(d * (1 - 2 * band * xp.sign(d)))
    weigh = functools.partial(_applied, function) if isinstance(function, Frozen) else function
    if xp is np:  # One size of batch is compiled for once.
        found = np.concatenate([*map(weigh, split(inputs, max(1, _BATCH // k)))])[: len(inputs)]
        ranks: AnyArray = np.array([*map(np.searchsorted, nearest.T, lower.T)]).T
    else:
        found = weigh(inputs)
        ranks = jax.vmap(jnp.searchsorted, 1, 1)(constant(nearest), lower)
    weights = xp.take_along_axis(found.T, ranks.clip(0, k - 1), 0)
    scaled = where(weights == np.inf, 1, over(weights, weights.max(0)))
    return where(weights >= 0, scaled, np.nan)


def _kth_least(values: AnyArray, k: AnyArray, most: int) -> AnyArray:
    """Return each query's k-th least value. ``k`` may be traced, and ``most`` bounds it."""
    if namespace(values) is np:
        ordered = np.sort(values, axis=0)
    else:
        rows = jnp.arange(len(values), dtype=np.int32)[:, None]
        ordered = k_nearest(constant(values), rows, most)[0][0]
    return ordered[(k - 1).clip(0, len(ordered) - 1), np.arange(values.shape[1])]


def _sloped(kth: AnyArray, distances: AnyArray) -> AnyArray:
    """Give the k-th distance its gradient."""
    return kth if namespace(kth) is np else where(distances <= kth, distances, -np.inf).max(0)


def kth_distance(distances: AnyArray, k: AnyArray, most: int) -> tuple[AnyArray, AnyArray]:
    """Rule: the distance of the k-th nearest row."""
    return (_sloped(capped(_kth_least(distances, k, most)), distances),) * 2


def _parts(
    distances: Any, k: Any, most: int, band: float, ranks: Any, copies: Any
) -> tuple[Any, Any]:
    """Return the core's ``places`` and the k-th distance. Given ``ranks``, none is shared."""
    position = k
    if copies is None or ranks is not None:
        copies = 1
    else:
        position = 1 + (np.take_along_axis(copies, distances.argsort(0), 0).cumsum(0) < k).sum(0)
        copies = copies.astype(distances.dtype)
    kth = capped(_kth_least(distances, position, most))
    parts = places(distances, kth, k.astype(kth.dtype), band, copies)
    if ranks is not None:
        shared = (parts > 0) & (parts < 1)
        left = k - (parts == 1).sum(0, dtype=np.int32)
        last = _kth_least(where(shared, ranks, greatest(ranks)), left, most)
        parts = where(shared, (ranks <= last).astype(parts.dtype), parts)
    return parts, kth


def _cost(votes: AnyArray) -> AnyArray:
    """Return minus the logarithm, with a slope of 0 where that is infinite."""
    return where(votes == 0, np.inf, -log(where(votes == 0, 1, votes)))


def _cast(
    distances: AnyArray,
    *,
    k: AnyArray,
    most: int,
    band: float,
    weighting: str | None,
    function: Frozen | PlainWeighting | None,
    bandwidth: AnyArray,
    weights: AnyArray = None,
    ranks: AnyArray = None,
    copies: AnyArray = None,
    as_costs: bool = False,
) -> tuple[AnyArray, AnyArray]:
    """Return each candidate's vote, or its ``_cost``, and the distance beyond which none has a say.

    With no ``k`` all rows vote, and with no ``bandwidth`` it is the k-th distance. A row's own
    ``weights`` run from 0 to 1, and of tied rows those of lower ``ranks`` get the places. The votes
    are never all 0. They are NaN if a user's ``function`` gave a weight that is not valid.
    """
    xp = namespace(distances)
    parts = own = xp.ones((), distances.dtype) if weights is None else weights
    if k is None:
        limit = bandwidth + xp.zeros_like(distances[0])
    else:
        parts, limit = _parts(distances, k, most, band, ranks, copies)
        if weighting == "uniform" and weights is None:
            return _cost(parts) if as_costs else parts, limit
        parts = parts * own
        bandwidth = _sloped(limit, distances) if bandwidth is None else bandwidth
    if as_costs and weighting in EXPONENTS:
        costs = votes(distances, xp.sign(constant(parts)), EXPONENTS[weighting], bandwidth, band)
        return where(distances < np.inf, costs + _cost(parts), np.inf), limit
    how = BOUNDED.get(weighting, weighting) or functools.partial(
        _own_weights, function, distances, band
    )
    cast = votes(distances, parts, how, bandwidth, band)
    # If every vote vanishes, the nearest row that has a weight decides.
    may_vanish = weighting not in ("distance", "inverse_square", *EXPONENTS)
    if (may_vanish or (weights is not None and k is not None)) and (
        xp is jnp or not cast.any(0).all()
    ):
        parts, nearest = _parts(
            where(own > 0, distances, np.inf), np.int32(1), 1, band, ranks, copies
        )
        cast = where(cast.sum(0) == 0, parts * own, cast)
        limit = xp.maximum(limit, nearest)
    return _cost(cast) if as_costs else cast, limit


def _tied_among(values: AnyArray, allowed: AnyArray, band: float) -> AnyArray:
    return tied_for_least(where(allowed, values, np.inf), 0, band)[0]


def class_votes(
    distances: AnyArray, targets: AnyArray, class_counts: Any, wanted: str, **options: Any
) -> tuple[Any, AnyArray]:
    """Rule: the winner and the classes' shares, or the one that is ``wanted``, and the total.

    If each row has several labels, the first two are tuples, as the counts of the classes are.
    """
    cast, limit = _cast(distances, **options)
    ranks = options.get("ranks")

    def tally(labels: AnyArray, counts: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        totals = by_class("sum", cast, labels, len(counts))
        # A total gathers the rounding errors of many weights, so its band is wider than a
        # distance's.
        tied = _tied_among(-totals, totals > 0, slack(totals.dtype))
        winner = None
        if wanted != "shares":  # A tied vote goes to the nearer voter, or to the one of lower rank.
            keys = distances if ranks is None else ranks
            best = by_class("min", where(cast > 0, keys, greatest(keys)), labels, len(counts))
            if ranks is None:
                winner = plurality(_tied_among(best, tied, options["band"]), counts)
            else:
                winner = plurality(best == where(tied, best, greatest(best)).min(0), counts)
        totals = with_slope(where(tied, totals.max(0), totals), totals)
        total = totals.sum(0)
        return winner, None if wanted == "winners" else ratio(totals, total), total

    if not isinstance(class_counts, tuple):
        return tally(targets, class_counts), limit
    each = (tally(targets[..., place], counts) for place, counts in enumerate(class_counts))
    winners, shares, totals = zip(*each, strict=True)
    return (winners, shares, totals[0]), limit


def mean_of_targets(distances: AnyArray, targets: AnyArray, **options: Any) -> tuple[Any, AnyArray]:
    """Rule: the weighted mean of the neighbours' values, and the total of votes."""
    cast, limit = _cast(distances, **options)
    cast = cast.astype(targets.dtype)  # They may be wider than the distances.
    total = cast.sum(0)
    with jax.default_matmul_precision("highest"):
        mean = namespace(cast).einsum("cq,cqo->oq", divide(cast, total), targets)
    return (mean, total), limit


def log_shares(
    distances: AnyArray, targets: AnyArray, n_classes: int | None, **options: Any
) -> tuple[Any, AnyArray]:
    """Rule: the logarithm of each class's share or, with no classes, of each target's mean."""
    costs, limit = _cast(distances, **options, as_costs=True)
    xp = namespace(costs)

    def pooled(costs: AnyArray, labels: AnyArray = None) -> AnyArray:
        together = np.zeros((len(costs), 1), np.int32) if labels is None else labels
        return soft_minima(
            costs, together, 1 if labels is None else n_classes or 1, xp.ones((), costs.dtype)
        )

    def of_column(place: AnyArray) -> AnyArray:
        return pooled(costs + _cost(xp.take(targets, place, -1).astype(costs.dtype)))[0]

    if n_classes:
        whole = pooled(parts := pooled(costs, targets))
    else:
        parts = for_each(of_column, np.arange(targets.shape[-1], dtype=np.int32), costs)
        whole = pooled(costs)
    faults = whole[0] if not options["function"] else where(xp.isnan(costs), costs, 0).sum(0)
    return (where(whole == np.inf, 0, whole) - parts, faults), limit


def _within(d: Array, h: Array) -> Array:
    """Return d / h, or 1 for a row that is beyond the edge or ties with it."""
    u = over(d, h)
    return where(u < 1 - 128 * np.finfo(u.dtype).eps, u, 1)


#: The weightings that end at the bandwidth, in the form of the core's.
BOUNDED: dict[str | None, Function] = {
    "epanechnikov": lambda d, nearest, h: 1 - _within(d, h) ** 2,
    "triangular": lambda d, nearest, h: 1 - _within(d, h),
    "tricube": lambda d, nearest, h: (1 - _within(d, h) ** 3) ** 3,
}
