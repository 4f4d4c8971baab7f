"""The reducers of k-NN: which rows are a query's neighbours, and what they say together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common import AnyArray, Frozen, divide, for_accelerator, namespace, traced
from ihc_jax.knn._weighting import named_weights, own_weights
from ihc_jax.search import (
    Candidates,
    gathered,
    greatest,
    merged,
    min_by_class,
    over_rows,
    plurality,
    slack,
    smallest_of_all,
    sum_by_class,
    tied_for_best,
    widened,
)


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

    depth: int | None  #: ``depth_for(k)``, or 0 if the k-th distance is not needed.
    everyone: bool  #: Whether all rows vote, and k serves only for the bandwidth.
    weighting: str | None  #: One of ``WEIGHTINGS``, or ``None`` for a user's function.


def _kth_integer(keys: AnyArray, k: AnyArray) -> AnyArray:
    """Return the k-th least key, one bit at a time, which is far faster than XLA's sort."""
    if not traced(keys):
        return np.take_along_axis(np.sort(keys, axis=0), np.clip(k - 1, 0, None)[None], axis=0)[0]
    info = jnp.iinfo(keys.dtype)

    def refine(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        low, step = state
        too_far = over_rows("sum", keys < low + step, dtype=jnp.int32) >= k
        return (jnp.where(too_far, low, low + step), step >> 1), None

    negative = over_rows("sum", keys < 0, dtype=jnp.int32) >= k
    start = jnp.where(negative, jnp.array(info.min, keys.dtype), 0)
    half = jnp.array(1 << (info.bits - 2), keys.dtype)
    return lax.scan(refine, (start, half), length=info.bits - 1)[0][0]


def _kth(distances: AnyArray, k: AnyArray, depth: int | None) -> AnyArray:
    if not traced(distances):
        return (
            distances.max(axis=0)
            if len(distances) == k
            else np.partition(distances, k - 1, axis=0)[k - 1]
        )
    if depth is not None:
        places = jnp.arange(len(distances), dtype=jnp.int32)
        return smallest_of_all(distances, places, depth)[0][k - 1]
    if distances.dtype == np.float64 and for_accelerator():  # A TPU cannot read a float64's bits.
        return jnp.sort(gathered(distances))[k - 1]

    def mirror(bits: Array) -> Array:  # Negative floats, read as integers, run backwards.
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    bits = lax.bitcast_convert_type(distances, jnp.dtype(f"int{8 * distances.dtype.itemsize}"))
    return lax.bitcast_convert_type(mirror(_kth_integer(mirror(bits), k)), distances.dtype)


def _places(
    d: AnyArray, visible: AnyArray, kth: AnyArray, k: AnyArray, rank: AnyArray | None, band: float
) -> AnyArray:
    """Return each row's part of a place among the ``k`` nearest.

    Rows whose bands overlap the k-th row's share the places left, or take them in order of rank.
    """
    xp, short = namespace(d), kth - d
    margins = band * abs(d) + band * abs(kth)
    inside, tied = visible & (short > margins), visible & (abs(short) <= margins)
    left = k - over_rows("sum", inside, dtype=np.int32)
    if rank is None:
        part = divide(left.astype(d.dtype), over_rows("sum", tied, dtype=np.int32).astype(d.dtype))
        return xp.where(tied, part, inside.astype(d.dtype))
    last = _kth_integer(xp.where(tied, rank, greatest(np.int32)), left)
    return (inside | tied & (rank <= last)).astype(d.dtype)


def _votes(candidates: Candidates, settings: Settings, rule: VoteRule) -> tuple[AnyArray, AnyArray]:
    """Return each candidate's vote, and the distance beyond which no row has a say.

    The votes are never all 0. They are NaN if a user's weighting gave a weight that is not valid.
    """
    distances, visible, voters, band, _ = candidates
    xp, largest, zero = (
        namespace(distances),
        jnp.finfo(distances.dtype).max,
        distances.dtype.type(0),
    )
    d = distances.clip(-largest, largest)
    kth = zero if rule.depth == 0 else _kth(d, settings.k, rule.depth)
    if rule.everyone:
        places = visible.astype(d.dtype)
    else:
        places = _places(d, visible, kth, settings.k, voters.rank, band)

    if rule.weighting == "uniform" and voters.weights is None:
        return places, widened(kth, d.dtype)

    own = 1 if voters.weights is None else voters.weights
    heard = visible & (own > 0)
    front, _ = tied_for_best(d, zero, heard, band)
    nearest = over_rows("min", xp.where(heard, d, largest))
    width = xp.where(settings.bandwidth > 0, settings.bandwidth, kth)
    voting = heard & (places > 0)
    d = xp.where(front, nearest, d)  # A steep weighting would magnify their rounding errors.
    if settings.function:
        neighbours = xp.where(visible, d, xp.inf)
        weights = own_weights(settings.function, neighbours, width, voting, band)
    else:
        d = xp.where(voting, d, nearest)  # A weight that overflows would give a slope of NaN.
        weights = named_weights(str(rule.weighting), d, nearest, width)
    votes = xp.where(voting, places * weights * own, 0)

    # If every vote vanishes, the nearest row that has a weight decides.
    if voters.rank is not None:
        front &= voters.rank == over_rows("min", xp.where(front, voters.rank, greatest(np.int32)))
    votes = xp.where(over_rows("max", votes) == 0, front.astype(d.dtype) * own, votes)
    return votes, widened(xp.maximum(kth, nearest), d.dtype)


def class_votes(
    candidates: Candidates, settings: tuple[Settings, AnyArray], *, rule: VoteRule, shares: bool
) -> tuple[Any, AnyArray]:
    """Reducer: the winning class, the total of votes and, if asked, the classes' ``shares``."""
    xp, labels, class_counts = namespace(candidates.distances), candidates.data.targets, settings[1]
    votes, limit = _votes(candidates, settings[0], rule)
    totals, zero = sum_by_class(votes, labels, len(class_counts)), votes.dtype.type(0)
    # A total gathers the rounding errors of many weights, so its band is wider than a distance's.
    tied, _ = tied_for_best(-totals, zero, totals > 0, slack(totals.dtype))

    # A tied vote goes to the class with the nearer voter, or the one of lower rank.
    rank = candidates.data.rank
    keys = candidates.distances if rank is None else rank
    best = min_by_class(xp.where(votes > 0, keys, greatest(keys.dtype)), labels, len(totals))
    if rank is None:
        ahead, _ = tied_for_best(best, zero, tied, candidates.band)
    else:
        ahead = best == xp.where(tied, best, greatest(np.int32)).min(axis=0)
    totals = xp.where(tied, totals.max(axis=0), totals)
    total = totals.sum(axis=0)
    return (plurality(ahead, class_counts), divide(totals, total) if shares else None, total), limit


def mean_of_targets(
    candidates: Candidates, settings: Settings, *, rule: VoteRule
) -> tuple[Any, AnyArray]:
    """Reducer: the weighted mean of the neighbours' values, and the total of votes."""
    votes, limit = _votes(candidates, settings, rule)
    votes = votes.astype(candidates.data.targets.dtype)  # They may be wider than the distances.
    total = over_rows("sum", votes)
    parts = divide(votes, total)
    with jax.default_matmul_precision("highest"):
        mean = namespace(votes).einsum("c...,c...o->o...", parts, candidates.data.targets)
    return (merged("sum", mean), total), limit
