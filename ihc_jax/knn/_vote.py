"""The kernels of k-NN: which rows are a query's neighbours, and what they say together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import AnyArray
from ihc_jax.knn._weighting import WeightFunction, named_weights, own_weights
from ihc_jax.metrics import Metric
from ihc_jax.search import (
    Candidates,
    PruningBound,
    Rows,
    Tiling,
    band,
    plurality,
    smallest,
    sweep,
    tied_for_best,
)

#: The values of k that are compiled for. Each serves those below it, and bisection the rest.
_DEPTHS = (1, 5, 16, 48)
#: Up to this many classes, a masked reduction for each is faster than one scatter.
FEW_CLASSES = 32


class VoterData(NamedTuple):
    """What k-NN needs to know of each stored row."""

    targets: AnyArray  # (n,) int32 classes, or (n, outputs) values
    weights: AnyArray  # (n,): sample weight times class weight, from 0 to 1
    rank: AnyArray  # (n,) int32, distinct: unless ties are shared, the lower wins


class Settings(NamedTuple):
    """The choices that are traced, so that changing one compiles nothing."""

    k: Any
    weighting: Any  #: A position in ``WEIGHTINGS``.
    bandwidth: Any  #: 0 stands for the distance of the k-th row.


class VoteRule(NamedTuple):
    """The choices that shape the compiled code."""

    depth: int | None  #: ``depth_for(k)``, or 0 if the k-th distance is not needed.
    everyone: bool  #: Whether all rows vote, and k serves only for the bandwidth.
    share: bool  #: Whether ties are shared, or go by rank.
    function: WeightFunction | None  #: A user's weighting, in place of a named one.


class Outcome(NamedTuple):
    """One query's result."""

    value: Any
    least: Array  #: The least distance, for ``check_defined``, or NaN if a weight is not valid.
    limit: Array  #: No row beyond this distance has a say.


def depth_for(k: int) -> int | None:
    return next((depth for depth in _DEPTHS if k <= depth), None)


def _kth_integer(keys: Array, k: Array) -> Array:
    """Return the k-th least key, one bit at a time, which is far faster than XLA's sort."""
    info = jnp.iinfo(keys.dtype)

    def refine(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        low, step = state
        too_far = jnp.sum(keys < low + step, dtype=jnp.int32) >= k
        return (jnp.where(too_far, low, low + step), step >> 1), None

    negative = jnp.sum(keys < 0, dtype=jnp.int32) >= k
    start = jnp.where(negative, jnp.array(info.min, keys.dtype), 0)
    half = jnp.array(1 << (info.bits - 2), keys.dtype)
    return lax.scan(refine, (start, half), length=info.bits - 1)[0][0]


def _kth(distances: Array, k: Array, depth: int | None) -> Array:
    if depth is not None:
        return smallest(distances, jnp.arange(len(distances), dtype=jnp.int32), depth)[0][k - 1]

    def mirror(bits: Array) -> Array:  # Negative floats, read as integers, run backwards.
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    bits = lax.bitcast_convert_type(distances, jnp.dtype(f"int{8 * distances.dtype.itemsize}"))
    return lax.bitcast_convert_type(mirror(_kth_integer(mirror(bits), k)), distances.dtype)


def _places(d: Array, visible: Array, kth: Array, k: Array, rank: Array | None) -> Array:
    """Return each row's part of a place among the ``k`` nearest.

    Rows whose bands overlap the k-th row's share the places left, or take them in order of rank.
    """
    margins = band(d.dtype) * jnp.abs(d) + band(d.dtype) * jnp.abs(kth)
    inside, tied = visible & (kth - d > margins), visible & (jnp.abs(kth - d) <= margins)
    left = k - jnp.sum(inside, dtype=jnp.int32)
    if rank is None:
        part = left.astype(d.dtype) / jnp.sum(tied, dtype=jnp.int32).astype(d.dtype)
        return jnp.where(inside, 1, jnp.where(tied, part, 0))
    last = _kth_integer(jnp.where(tied, rank, jnp.iinfo(jnp.int32).max), left)
    return (inside | tied & (rank <= last)).astype(d.dtype)


def _votes(candidates: Candidates, settings: Settings, rule: VoteRule) -> Outcome:
    """Return, as the value, each candidate's vote. They are never all 0."""
    distances, visible, voters = candidates
    largest, zero = jnp.finfo(distances.dtype).max, jnp.zeros((), distances.dtype)
    d = jnp.clip(distances, -largest, largest)
    kth = zero if rule.depth == 0 else _kth(d, settings.k, rule.depth)
    if rule.everyone:
        places = visible.astype(d.dtype)
    else:
        places = _places(d, visible, kth, settings.k, None if rule.share else voters.rank)

    heard = visible & (voters.weights > 0)
    front, _ = tied_for_best(d, zero, heard)
    nearest = jnp.min(jnp.where(heard, d, largest))
    d = jnp.where(front, nearest, d)  # A steep weighting would magnify their rounding errors.
    width = jnp.where(settings.bandwidth > 0, settings.bandwidth, kth)
    voting = heard & (places > 0)
    if rule.function is None:
        weights = named_weights(settings.weighting, d, nearest, width)
    else:
        weights = own_weights(rule.function, d, width, voting)
    votes = jnp.where(voting, places * weights * voters.weights, 0)

    # If every vote vanishes, the nearest row that has a weight decides.
    if not rule.share:
        front &= voters.rank == jnp.min(jnp.where(front, voters.rank, jnp.iinfo(jnp.int32).max))
    most = jnp.max(votes)
    votes = jnp.where(most > 0, votes, jnp.where(front, voters.weights, 0))
    reach = jnp.maximum(kth, nearest)
    least = jnp.min(distances)
    if rule.function is not None:
        least = jnp.where(jnp.any(jnp.isnan(weights)) & (least > -jnp.inf), jnp.nan, least)
    return Outcome(votes, least, reach + 4 * band(d.dtype) * jnp.abs(reach))


def _vote(
    metric: Metric,
    rows: Rows,
    queries: Rows,
    tiling: Tiling,
    settings: Settings,
    rule: VoteRule,
    combine: Callable[[Candidates, Array], Any],
) -> Any:
    """Return each query's ``Outcome``, with ``combine(candidates, votes)`` as its value."""

    def reduce(candidates: Candidates, _: None) -> Outcome:
        outcome = _votes(candidates, settings, rule)
        return outcome._replace(value=combine(candidates, outcome.value))

    depth = None if rule.everyone else rule.depth
    pruning = PruningBound(depth, lambda outcome: outcome.limit) if depth else None
    return sweep(metric, rows, queries, reduce, tiling, pruning)


def _by_class(votes: Array, keys: Array, labels: Array, class_counts: Array) -> tuple[Array, Array]:
    """Return each class's total of ``votes``, and the least key among its voters."""
    worst = jnp.iinfo(keys.dtype).max if keys.dtype == jnp.int32 else jnp.inf
    keys, size = jnp.where(votes > 0, keys, worst), len(class_counts)
    totals, least = jnp.zeros(size, votes.dtype), jnp.full(size, worst, keys.dtype)
    if size > FEW_CLASSES:
        return totals.at[labels].add(votes), least.at[labels].min(keys)

    def one(code: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        mine, here = labels == code, jnp.arange(size, dtype=jnp.int32) == code
        return (
            jnp.where(here, jnp.sum(jnp.where(mine, votes, 0)), found[0]),
            jnp.where(here, jnp.min(jnp.where(mine, keys, worst)), found[1]),
        )

    return lax.fori_loop(0, jnp.sum(class_counts > 0, dtype=jnp.int32), one, (totals, least))


def class_votes(
    shared: tuple[Metric, Rows, Settings, Array],
    queries: Rows,
    tiling: Tiling,
    *,
    rule: VoteRule,
    shares: bool,
) -> Any:
    """Kernel: each query's winning class and, if asked, the classes' ``shares`` of the vote.

    The class counts may end in zeros, so that fewer than ``FEW_CLASSES`` share compiled code.
    """
    metric, rows, settings, class_counts = shared

    def count(candidates: Candidates, votes: Array) -> tuple[Array, Array | None]:
        # A level vote goes to the class with the nearer voter, or the one of lower rank.
        keys = candidates.distances if rule.share else candidates.data.rank
        totals, best = _by_class(votes, keys, candidates.data.targets, class_counts)
        zero = jnp.zeros((), votes.dtype)
        is_tied, _ = tied_for_best(-totals, zero, totals > 0)
        if rule.share:
            ahead, _ = tied_for_best(best, zero, is_tied)
        else:
            ahead = best == jnp.min(jnp.where(is_tied, best, jnp.iinfo(jnp.int32).max))
        totals = jnp.where(is_tied, jnp.max(totals), totals)
        winner = plurality(ahead.astype(jnp.int32), class_counts)
        return winner, totals / jnp.sum(totals) if shares else None

    return _vote(metric, rows, queries, tiling, settings, rule, count)


def means(
    shared: tuple[Metric, Rows, Settings], queries: Rows, tiling: Tiling, *, rule: VoteRule
) -> Any:
    """Kernel: the weighted mean of each query's neighbours' values."""
    metric, rows, settings = shared

    def average(candidates: Candidates, votes: Array) -> Array:
        shares = votes / jnp.sum(votes)
        return jnp.dot(shares, candidates.data.targets, precision=lax.Precision.HIGHEST)

    return _vote(metric, rows, queries, tiling, settings, rule, average)
