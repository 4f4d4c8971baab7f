"""What the filters may assume of a metric: lower bounds, boxes, and a cheaper form of the formula.

A lower bound filters rows, and never decides an answer. Each centres and scales the rows by
statistics of a small sample, and then works in float32 or in 16-bit integers. A poor sample makes a
bound loose, which costs time, but never wrong: clipping a coordinate can only shorten a distance.
Nothing is assumed of a formula that is a user's own, or that has been edited.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy import ndarray

from ..common import AnyArray, jit
from ..core import metrics as formulas
from ..core.arrays import GROUP, fold_tile, unit_scale
from ..core.search import Embedding
from ..metrics import (
    Canberra,
    Hamming,
    Hassanat,
    Haversine,
    Jaccard,
    Metric,
    Precomputed,
    Projected,
    SEuclidean,
    SqEuclidean,
    WeightedSum,
)
from ..metrics.base import to_lanes, weigh
from ..metrics.own import each_pair
from ..metrics.paper import Norm, unscaled_norm
from ..metrics.special import OneOf
from ..metrics.value_difference import ClassConditional

#: How many rows a bound wants in its sample.
SAMPLE = 27
#: Up to this many features, a tile of distances is one kernel with no loop.
UNROLLED = 2 * GROUP
#: The rounding step and the least normal number of float32.
_EPS = 2.0**-23
_TINY = 2.0**-126

#: Rows as ``(rows, features)`` coordinates, and a number for each row that goes into its bounds.
Code = tuple[Any, Any]


class LowerBound(NamedTuple):
    """A fast stand-in for a metric that never exceeds it."""

    #: From rows to their code: a pytree of arrays, each with the rows along its first axis.
    encode: Callable[[ndarray], Any]
    #: From one code, transposed, and another to the bounds, as ``(second, first)``.
    bound: Partial
    #: What a bound of 1 is worth as a distance.
    unit: Any
    #: From the queries' code and a bound for each, how far it may fall short of the distance. This
    #: is an estimate, and affects speed alone.
    shortfall: Callable[[Any, ndarray], Any]
    dtype: Any = np.float32
    #: Whether the bound is cheaper than the metric, and not just the metric less its rounding.
    approximate: bool = True
    #: Whether it may fall far short, of a distance that is dear. Each row then needs its own bound.
    loose: bool = False
    #: If it is a matrix product: from any scaled points to their code, and whether it is a square.
    squares: Any = None
    squared: bool = False
    #: Whether the values that are read are the bound's squares, unless there are pulls.
    in_squares: bool = False


def lower_bound(metric: Metric, sample: ndarray) -> LowerBound | None:
    """Return lower bounds that suit rows like ``sample``, or ``None`` if there are none."""
    width = sample.shape[1]
    if metric._own:
        has_bound = type(metric).lower_bound is not Metric.lower_bound
        return _users_bound(metric, sample) if has_bound else None
    if embedding := metric._embedding(width):
        return _by_product(embedding, sample, isinstance(metric, Haversine))
    if isinstance(metric, WeightedSum):
        return _of_sum(metric, sample)
    if isinstance(metric, Norm):
        p = metric._order(width)
        if p == 1 and width > UNROLLED:
            return _by_quantising(sample, metric.weights)
        if 1 < p <= 8 or (p >= 1 and sample.dtype == np.float64):
            return _by_rounding(metric, sample)
        if p < 1:
            return None
    # A map rounds a row differently in each kernel, and a choice among metrics serves few rows.
    if isinstance(metric, Projected | OneOf | Precomputed):
        return None
    if isinstance(metric, ClassConditional) and (width := width * metric._n_classes) > 1024:
        return None  # The profiles are too large to refine many at a time.
    return _less_rounding(Partial(to_lanes, metric), width, sample.dtype)._replace(
        approximate=False
    )


def _less_rounding(measure: Partial, terms: int, dtype: np.dtype) -> LowerBound:
    """Bound a sum of terms that are never negative by the sum itself, less its rounding errors."""
    unit = 1 - 2 * (terms + 8) * float(np.finfo(dtype).eps)
    return LowerBound(np.asarray, measure, unit, lambda _, low: 2 * (1 - unit) * low, dtype)


def _users_bounds(metric: Metric, first: Array, second: Array) -> Array:
    bounds = each_pair(metric.lower_bound, first.T[None], second[:, None]).astype(first.dtype)
    return jnp.where(jnp.isnan(bounds), 0, bounds)


@jit
def _sampled(metric: Metric, sample: Array) -> tuple[Array, Array]:
    distances = to_lanes(metric, sample.T, sample)
    return _users_bounds(metric, sample.T, sample), jnp.minimum(distances, distances.T)


def _users_bound(metric: Metric, sample: ndarray) -> LowerBound:
    """Return a user's ``lower_bound`` less its rounding errors, having tried it on the sample."""
    lower = _less_rounding(Partial(_users_bounds, metric), sample.shape[1], sample.dtype)
    bounds, distances = map(np.asarray, _sampled(metric, sample))
    if (wrong := bounds * lower.unit > distances + (1 - lower.unit) * abs(distances).max()).any():
        raise ValueError(
            f"{type(metric).__name__}.lower_bound gave {bounds[wrong][0]:g} for rows at the "
            f"distance {distances[wrong][0]:g}. It must never exceed the distance."
        )
    return lower._replace(loose=True)


def middle(sample: ndarray) -> ndarray:
    """Return a median along the first axis: a centre that a few wild values cannot move."""
    return np.sort(sample, axis=0)[len(sample) // 2]


def _normaliser(
    sample: ndarray, scales: ndarray | None, edge: float
) -> tuple[Callable[[ndarray], ndarray], Any]:
    """Return a map of rows to float32 within ``edge``, typical ones near 1, and its unit."""
    centre = middle(sample)
    sizes = abs(sample / 2 - centre / 2).max(axis=1)
    # Most rows may be equal, and the centre must not overflow when it is scaled.
    scale = unit_scale(max(middle(sizes), sizes.max() * 2.0**-40, abs(centre).max() * 2.0**-60))
    # Weights above 1 could overflow after the clip, so the largest is carried by the unit.
    lightening = 1 if scales is None else unit_scale(2 * scales.max())
    factors = None if scales is None else scales * lightening

    def normalise(rows: ndarray) -> ndarray:
        rows = rows * scale
        rows -= centre * scale
        return np.asarray(weigh(rows.clip(-edge, edge, out=rows), factors), np.float32)

    return normalise, 1 / scale / lightening


#: Up to this many features, an inner product fused with its consumer beats a call to the library.
_FUSED_DOT = 24


def _squares_bound(first: Code, second: Code) -> Array:
    lanes, rows = first[0], second[0]
    if len(lanes) > _FUSED_DOT:
        products: AnyArray = jnp.dot(rows, lanes, precision="highest")
    else:  # Two chains of additions run side by side, where one would wait on itself.
        terms = [lane[None] * rows[:, place, None] for place, lane in enumerate(lanes)]
        products = sum(terms[::2]) + sum(terms[1::2])
    return (first[1][None] + second[1][:, None]) - 2 * products


def _root_bound(first: Code, second: Code) -> Array:
    squares = _squares_bound(first, second)
    return jnp.sqrt(jnp.where(squares > 0, squares, 0))


def taken_by(code: Code) -> ndarray:
    """Return what each row takes off a squared distance. Rounding moves that by no more."""
    return np.asarray(np.einsum("ij,ij->i", code[0], code[0]) - code[1])


def _by_product(embedding: Embedding, sample: ndarray, is_chord: bool) -> LowerBound:
    """Bound a Euclidean distance between images by expanding it as ``|x|^2 + |y|^2 - 2 x.y``.

    In D features, rounding moves that by less than ``(2 D + 16) eps (|x|^2 + |y|^2)``, centring
    and the conversion to float32 included, so each squared norm gives up that share in advance.
    If rounding has moved two images by e in all, ``(d - e)^2 >= (1 - t) (d^2 - e^2 / t)``.
    """
    image, weights, squared = embedding
    points, moved = image(sample)
    normalise, unit = _normaliser(points, np.sqrt(weights) if np.ndim(weights) else None, 2.0**48)
    share = (2 * points.shape[1] + 16) * _EPS
    t = 2.0**-12 * np.any(moved)

    def squares(points: ndarray, taken: Any = 0) -> Code:
        lengths = np.einsum("ij,ij->i", points, points)
        return points, lengths * (1 - share) - np.float32(taken + 4 * points.shape[1] * _TINY)

    def encode(rows: ndarray) -> Code:
        rows, moved = image(rows)
        return squares(normalise(rows), t and np.minimum(moved / unit, 2.0**50) ** 2 * (2 / t))

    def shortfall(queries: Code, low: ndarray) -> ndarray:
        taken = taken_by(queries)
        root = np.sqrt(low) if squared else low
        most = np.sqrt(root**2 * (1 + 2 * share + 2 * t) + 3.5 * taken)
        if squared:
            return (2 * most - root) ** 2 - low
        return most - low + low * (low * unit) ** 2 / 6 if is_chord else most - low

    worth = unit * math.sqrt(
        (1 - t) * (1 - (2 * sample.shape[1] + 128) * np.finfo(sample.dtype).eps)
    )
    if squared:  # Squares on a smaller scale may underflow, so a unit of 0 turns the bound off.
        worth = worth**2 * (worth > 2.0**-30)
    bound = Partial(_squares_bound if squared else _root_bound)
    return LowerBound(encode, bound, worth, shortfall, squares=squares, squared=squared)


def _less_errors(bound: Callable[[Any, Any], Array], first: Code, second: Code) -> Array:
    return bound(first[0], second[0]) - first[1][None] - second[1][:, None]


def _typical_errors(queries: Code, low: ndarray) -> ndarray:
    return 1.5 * (queries[1] + middle(queries[1][:SAMPLE])) + 2.0**-12 * low


def _unweighted(metric: Norm, first: Array, second: Array) -> Array:
    x, y = first.T[None], second[:, None]
    if 1 < (p := metric._order(len(first))) <= 8:  # The rows are near 1, so no scaling is needed.
        return unscaled_norm(p, None, x, y)
    return metric._norm(x, y)


def _by_rounding(metric: Norm, sample: ndarray) -> LowerBound:
    """Bound a p-norm by that of the rows in float32, where no p-th power overflows."""
    width = sample.shape[1]
    p = metric._order(width)
    edge = 2.0 ** (100 / p - 1 if 1 < p <= 8 else 100)
    normalise, unit = _normaliser(sample, metric._scales(width), edge)

    def encode(rows: ndarray) -> Code:
        rows = normalise(rows)
        return rows, abs(rows).sum(axis=1) * (2 * _EPS) + width * _TINY

    bound = Partial(_less_errors, Partial(_unweighted, metric))
    return LowerBound(encode, bound, unit * (1 - 2 * (width + 64) * _EPS), _typical_errors)


def _saturating_sum(first: Array, second: Array) -> Array:
    def add(a: Array, b: Array) -> Array:
        a, b = a.view(np.uint16), b.view(np.uint16)
        return (jnp.minimum(a, ~b) + b).view(np.int16)

    operands = first.T[None], second[:, None]
    return fold_tile(add, lambda a, b: abs(a - b), operands).view(np.uint16).astype(np.float32)


def _by_quantising(sample: ndarray, weights: ndarray | None) -> LowerBound:
    """Bound the Manhattan distance in 16-bit integers, which fill twice the vector lanes.

    Rounding a row moves its distances by at most the sum of its rounding errors, which is taken
    off. The total saturates, and so stays a lower bound.
    """
    normalise, unit = _normaliser(sample, weights, 2.0**48)
    # A typical total takes half the range, and few coordinates are clipped.
    sizes = abs(normalise(sample))
    step = max(middle(sizes.sum(axis=1)), 4 * np.sort(sizes.max(axis=1))[-2], 2.0**-40) * 2.0**-15
    edge = 2**14 - 1

    def encode(rows: ndarray) -> Code:
        exact = (normalise(rows) * (1 / step)).clip(-edge, edge)
        levels = np.rint(exact)
        # The second term covers the floating-point errors in `exact` and in the distance itself.
        errors = abs(exact - levels) + abs(exact) * ((rows.shape[1] + 8) * 2 * _EPS)
        return levels.astype(np.int16), errors.sum(axis=1)

    bound = Partial(_less_errors, Partial(_saturating_sum))
    return LowerBound(encode, bound, unit * float(step), _typical_errors)


def _summed(metric: WeightedSum, bounds: Any, units: Any, first: Any, second: Any) -> Array:
    parts = zip(bounds, units, first, second, strict=True)
    return metric._total([jnp.fmax(f(a, b), 0).astype(u.dtype) * u for f, u, a, b in parts])


def _of_sum(metric: WeightedSum, sample: ndarray) -> LowerBound | None:
    members: list[Any] = [lower_bound(member, sample) for member in metric.metrics]
    if not all(members):
        return None
    encoders, bounds, units, shortfalls, _, approximate, loose, *_ = zip(*members, strict=True)
    weights = np.array(weigh(np.array(units), metric.weights))

    def shortfall(queries: Any, low: ndarray) -> ndarray:
        parts = zip(shortfalls, queries, weights, strict=True)
        return sum(w * f(code, low / (len(members) * w)) for f, code, w in parts if w) + low / 1024

    return LowerBound(
        lambda rows: [encode(rows) for encode in encoders],
        Partial(_summed, metric, bounds, [*np.array(units, sample.dtype)]),
        1 - 4 * len(members) * float(np.finfo(sample.dtype).eps),
        shortfall,
        sample.dtype,
        all(approximate),
        any(loose),
    )


def axis_scales(metric: Metric, n_features: int) -> ndarray | None:
    """Return roughly what a step along each feature adds, or ``None`` if no tree may be used.

    A tree needs a distance that never falls as one coordinate moves away from the query's, so
    that the nearest point of a box bounds all the rows in it.
    """
    if metric._own or n_features > UNROLLED:
        return None
    ones = np.ones(n_features)
    # Below this order, the root magnifies rounding past the tree's allowance.
    if isinstance(metric, Norm) and metric._order(n_features) >= 0.25:
        return weigh(ones, metric._scales(n_features))
    if isinstance(metric, SEuclidean):
        return np.sqrt(metric._weights()) * metric._prescale
    return (
        weigh(ones, metric.weights)
        if isinstance(metric, Canberra | Hassanat | SqEuclidean)
        else None
    )


def is_true_metric(metric: Metric, width: int) -> bool:
    """Tell whether a metric is known to obey the triangle inequality."""
    norm = isinstance(metric, Norm) and metric._order(width) >= 1
    return not metric._own and (norm or isinstance(metric, Canberra | Hamming | Hassanat | Jaccard))


def is_euclidean(metric: Metric, width: int) -> bool:
    return isinstance(metric, Norm) and metric.weights is None and metric._order(width) == 2


class _Unscaled(Metric):
    """The Euclidean distance between moderate values. Scaling them would change no bit of it."""

    def _formula(self, x: Array, y: Array) -> Array:
        # LLVM would fuse other products in a lone pair's kernel than in a tile's, and round apart.
        return unscaled_norm(2, None, x, y) if x.size > x.shape[-1] else formulas.euclidean(x, y)


def _moderate(rows: ndarray) -> bool:
    """Tell whether no difference between such values can overflow or underflow when squared."""
    info = np.finfo(rows.dtype)
    sizes = np.abs(rows)
    too_small = sizes < np.sqrt(info.tiny) / info.eps * 2
    return bool(sizes.max() < np.sqrt(info.max) * 2.0**-16 and not (too_small & (sizes > 0)).any())


def one_pass(metric: Metric | None, rows: ndarray) -> Metric | None:
    """Return a metric that gives such rows the same distances in one cheap pass, if any does."""
    if isinstance(metric, Norm) and not metric._own:
        if (p := metric._order(rows.shape[-1])) in (1, math.inf):
            return metric
        metric = _Unscaled() if p == 2 and metric.weights is None else None
    return metric if isinstance(metric, _Unscaled) and _moderate(rows) else None
