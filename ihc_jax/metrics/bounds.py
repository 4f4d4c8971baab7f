"""What makes a formula exact and fast: rescaling against overflow, and lower bounds.

A lower bound filters rows, and never decides an answer. Each centres and scales the rows by
statistics of a small sample, and then works in float32 or in 16-bit integers. A poor sample makes a
bound loose, which costs time, but never wrong: clipping a coordinate can only shorten a distance.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from ihc_jax.common.arrays import AnyArray, binade, divide, exp, log, namespace, needs_jax
from ihc_jax.common.devices import for_accelerator
from ihc_jax.metrics.base import SAMPLE, LowerBound, Metric, Weighted, measured_tile
from ihc_jax.metrics.pairs import UNROLLED, Pair, Pairs, Term, Tile, weigh


def power(x: Array, exponent: float) -> Array:
    """Raise ``x``, which is not negative, to a positive power, with a finite gradient at 0.

    XLA's ``pow`` handles one value at a time, so it is avoided. The relative error is about
    ``log(result)`` rounding steps: small near 1, and harmless for a term that is far below 1.
    """
    if exponent.is_integer() and exponent <= 2**16:
        return x ** int(exponent)
    xp = namespace(x)
    zero = x == 0
    x = xp.where(zero, 1, x)
    return xp.where(zero, 0, xp.sqrt(x) if exponent == 0.5 else exp(log(x) * exponent))


def sqrt(x: Array) -> Array:
    """Return the square root, with a finite gradient at 0."""
    return power(x, 0.5)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with 0/0 as 0."""
    return divide(top, namespace(bottom).where(bottom == 0, 1, bottom))


def root(total: Array, p: float) -> Array:
    """Return the p-th root of a scaled sum of powers, which is 0 or from about 1 to ``2**100``."""
    if p in (4, 8, 16):
        return power(root(total, p / 2), 0.5)
    if total.dtype != jnp.float64 or not (p.is_integer() and 2 < p <= 1024):
        return power(total, 1 / p)
    # XLA's float64 logarithm is slow too. Two terms of a series mend a float32 guess.
    guess = lax.stop_gradient(power(total.astype(jnp.float32), 1 / p)).astype(jnp.float64)
    excess = divide(total, power(jnp.where(total == 0, 1, guess), p)) - 1
    return guess + guess * excess * (1 / p - excess * ((p - 1) / (2 * p * p)))


def root_of_weights(weights: AnyArray | None, p: float) -> AnyArray | None:
    """Return the factors on differences that multiply their p-th powers by ``weights``."""
    if weights is None:
        return None
    if p == math.inf:
        return (weights > 0).astype(weights.dtype)
    if needs_jax(weights) and for_accelerator():  # Its own powers may be less accurate.
        return power(weights, 1 / p)
    xp = namespace(weights)
    return xp.where(weights > 0, xp.where(weights > 0, weights, 1) ** (1 / p), 0)


#: Rows as ``(rows, features)`` coordinates, and a number for each row that goes into its bounds.
Code = tuple[AnyArray, AnyArray]


#: The rounding step and the least normal number of float32.
_EPS = 2.0**-23
_TINY = 2.0**-126


def _middle(sample: AnyArray) -> AnyArray:
    """Return a median along the first axis: a centre that a few wild values cannot move."""
    return namespace(sample).sort(sample, axis=0)[len(sample) // 2]


def _normaliser(
    sample: AnyArray, scales: AnyArray | None, edge: float
) -> tuple[Callable[[AnyArray], AnyArray], AnyArray]:
    """Return a map of rows to float32 within ``edge``, typical ones near 1, and its unit."""
    xp = namespace(sample)
    centre = _middle(sample)
    sizes = abs(sample / 2 - centre[None] / 2).max(axis=1)
    typical = xp.maximum(_middle(sizes), sizes.max() * 2.0**-40)  # Most rows may be equal.
    # The centre must not overflow when it is scaled.
    scale = binade(xp.maximum(typical, abs(centre).max() * 2.0**-60))
    # Weights above 1 could overflow after the clip, so the largest is carried by the unit.
    heaviest = factors = None
    if scales is not None:
        heaviest = binade(2 * xp.max(scales))
        factors = divide(scales, heaviest)[None]

    def normalise(rows: AnyArray) -> AnyArray:
        rescale = divide(1, scale)
        rows = rows * rescale
        rows -= (centre * rescale)[None]
        return weigh(rows.clip(-edge, edge), factors).astype(np.float32, copy=False)

    return normalise, weigh(scale, heaviest)


def squares(rows: AnyArray) -> AnyArray:
    """Return each row's sum of squares."""
    return jnp.sum(rows * rows, axis=1) if needs_jax(rows) else np.einsum("ij,ij->i", rows, rows)


def squared_bound(first: Code, second: Code) -> Array:
    """Return the squares of the bounds of ``by_inner_product``, which may be negative."""
    return (first[1][None] + second[1][:, None]) - 2 * Tile(first[0], second[0]).dot()


def _root_bound(first: Code, second: Code) -> Array:
    square = squared_bound(first, second)
    return jnp.sqrt(jnp.where(square > 0, square, 0))


def by_inner_product(
    sample: AnyArray, scales: AnyArray | None, image: Callable[[AnyArray], Code] | None = None
) -> LowerBound:
    """Bound the Euclidean distance by expanding it as ``|x|^2 + |y|^2 - 2 x.y``.

    In D features, rounding moves that by less than ``(2 D + 16) eps (|x|^2 + |y|^2)``, centring
    and the conversion to float32 included, so each squared norm gives up that share in advance.

    The distance may be between the rows' ``image``, which also gives how far rounding may have
    moved each. With e the sum of two such errors, ``(d - e)^2 >= (1 - t) (d^2 - e^2 / t)``.
    """
    xp = namespace(sample)
    sample = sample if image is None else image(sample)[0]
    normalise, unit = _normaliser(sample, scales, 2.0**48)
    share = (2 * sample.shape[1] + 16) * _EPS
    flushed = 4 * sample.shape[1] * _TINY
    t = 0 if image is None else 2.0**-12

    def encode(rows: AnyArray) -> Code:
        taken: AnyArray = flushed
        if image is not None:
            rows, errors = image(rows)
            taken = (
                xp.square(xp.minimum(errors / unit, 2.0**50).astype(np.float32)) * (2 / t) + taken
            )
        rows = normalise(rows)
        return rows, squares(rows) * (1 - share) - taken

    def shortfall(queries: Code, low: AnyArray) -> AnyArray:
        taken = squares(queries[0]) - queries[1]
        return np.sqrt(low * low * (1 + 2 * share + 2 * t) + 3.5 * np.abs(taken)) - low

    return LowerBound(encode, Partial(_root_bound), unit * (1 - t) ** 0.5, shortfall)


def _less_errors(bound: Callable[[Any, Any], Array], first: Any, second: Any) -> Array:
    return bound(first[0], second[0]) - first[1][None] - second[1][:, None]


def _typical_errors(queries: Code, low: AnyArray) -> AnyArray:
    return 1.5 * (queries[1] + _middle(queries[1][:SAMPLE])) + 2.0**-12 * low


def by_rounding(sample: AnyArray, scales: AnyArray | None, p: float, norm: Partial) -> LowerBound:
    """Bound a p-norm by that ``norm`` of the rows in float32, where no p-th power overflows."""
    normalise, unit = _normaliser(sample, scales, 2.0 ** (100 / p - 1 if 1 < p <= 8 else 100))

    def encode(rows: AnyArray) -> Code:
        rows = normalise(rows)
        return rows, namespace(rows).abs(rows).sum(axis=1) * (2 * _EPS) + rows.shape[1] * _TINY

    bound = Partial(_less_errors, Partial(measured_tile, norm))
    return LowerBound(
        encode, bound, unit * (1 - 2 * (sample.shape[1] + 64) * _EPS), _typical_errors
    )


def _saturating_sum(first: Array, second: Array) -> Array:
    def gap(a: Array, b: Array) -> Array:
        return lax.bitcast_convert_type(jnp.abs(a - b), jnp.uint16)

    return Tile(first, second).fold(lambda a, b: jnp.minimum(a, ~b) + b, gap).astype(jnp.float32)


def by_quantising(sample: AnyArray, weights: AnyArray | None) -> LowerBound:
    """Bound the Manhattan distance in 16-bit integers, which fill twice the vector lanes.

    Rounding a row moves its distances by at most the sum of its rounding errors, which is taken
    off. The total saturates, and so stays a lower bound.
    """
    xp = namespace(sample)
    normalise, unit = _normaliser(sample, weights, 2.0**48)
    # A typical total takes half the range, and few coordinates are clipped.
    sizes = xp.abs(normalise(sample))
    span = xp.maximum(_middle(sizes.sum(axis=1)), 4 * xp.sort(sizes.max(axis=1))[-2])
    step = xp.maximum(span, 2.0**-40) * 2.0**-15
    edge = 2**14 - 1

    def encode(rows: AnyArray) -> Code:
        exact = (normalise(rows) * divide(1, step)).clip(-edge, edge)
        levels = xp.rint(exact)
        # The second term covers the floating-point errors in `exact` and in the distance itself.
        errors = xp.abs(exact - levels) + xp.abs(exact) * ((rows.shape[1] + 8) * 2 * _EPS)
        return levels.astype(np.int16), errors.sum(axis=1)

    bound = Partial(_less_errors, Partial(_saturating_sum))
    return LowerBound(encode, bound, unit * step.astype(sample.dtype), _typical_errors)


#: A function of a ``(rows, features)`` matrix whose result for one row depends on no other.
RowMap = Callable[[Array], Array]


def mapped(pairs: Pairs, function: RowMap) -> Pairs:
    """Return the same pairs with every row replaced by its image."""
    if isinstance(pairs, Pair):
        return Pair(function(pairs.x[None])[0], function(pairs.y[None])[0])
    # The barrier keeps XLA from fusing the map into the kernel, to be redone for each pair.
    return type(pairs)(
        *lax.optimization_barrier((function(pairs.queries.T).T, function(pairs.rows)))
    )


def each(pairs: Pairs, function: RowMap) -> tuple[Array, Array]:
    """Return one number for each query and each stored row, shaped to combine with a fold."""
    if isinstance(pairs, Pair):
        return function(pairs.x[None])[0], function(pairs.y[None])[0]
    return function(pairs.queries.T)[None], function(pairs.rows)[:, None]


def differ(pairs: Pairs) -> Array:
    """Tell which pairs are not the same row twice.

    A map that rounds may do so differently for a query and for a stored row.
    """
    return lax.stop_gradient(pairs.max(lambda a, b: jnp.abs(a - b))) > 0


def bound_of_images(function: RowMap, lower: LowerBound) -> LowerBound:
    """Turn a lower bound for mapped rows into one for the rows themselves."""
    return lower._replace(encode=lambda rows: lower.encode(function(rows)))


class Gaps(NamedTuple):
    """Pairs whose differences are rescaled before a norm's formula sees them.

    A norm depends on ``x - y`` alone, so the formula gets that as ``x``, and 0 as ``y``.
    """

    pairs: Pairs
    #: A factor for each feature, which stands for its weight, and a function for all.
    scales: Array | None
    rescale: Callable[[Array], Array] = jnp.positive

    @property
    def n_features(self) -> int:
        return self.pairs.n_features

    def _given(self, term: Term) -> Term:
        return lambda a, b, scale: term(self.rescale(weigh(a - b, scale)), 0)

    def sum(self, term: Term) -> Array:
        return self.pairs.sum(self._given(term), self.scales)

    def max(self, term: Term) -> Array:
        return self.pairs.max(self._given(term), self.scales)

    def largest(self) -> Array:
        return self.max(lambda gap, _: jnp.abs(gap))


def _without_overflow(metric: "Norm", scales: Array | None, pairs: Pairs) -> Array:
    """Apply a norm's formula to differences that are scaled, pair by pair, to a size near 1."""
    p = metric._order(pairs.n_features)
    gaps = Gaps(pairs, scales)
    if p in (1, math.inf):  # They take no power.
        return metric._formula(gaps)
    # A norm is homogeneous, so treating the scale as a constant leaves its gradient right.
    largest = lax.stop_gradient(gaps.largest())
    # Dividing by a power of two is exact, which keeps equal distances equal. It leaves gaps in
    # [0, 4), whose powers are safe for a small p only.
    scale = binade(largest)
    factor = divide(1, scale)
    peak = jnp.where(largest > 0, largest * factor, 1) if p > 16 else None
    level = None if peak is None else divide(1, peak)

    def rescale(gap: Array) -> Array:
        gap = weigh(gap * factor, level)
        if p > 2**16:  # The largest gap is 1 only to a rounding step, which such a p blows up.
            return jnp.where(jnp.abs(gap) > 1 - 4 * jnp.finfo(gap.dtype).eps, 1, gap)
        return gap

    distance = weigh(metric._formula(Gaps(pairs, scales, rescale)), peak) * scale
    return jnp.where(largest == jnp.inf, jnp.inf, distance)


def traced_norm(pairs: Pairs, p: Array, weights: Array | None) -> Array:
    """Compute a p-norm for a ``p`` that is traced, and so may be anything."""
    chebyshev = Gaps(pairs, root_of_weights(weights, math.inf)).largest()
    largest = lax.stop_gradient(chebyshev)
    scale = binade(largest)
    finite = jnp.where(p < jnp.inf, p, 1).astype(largest.dtype)
    plain = (largest > 0) & (largest < jnp.inf)
    rescale = divide(1, scale)
    peak = jnp.where(plain, largest * rescale, 1)

    def term(a: Array, b: Array, weight: Array | None) -> Array:
        gap = jnp.abs(a - b) * rescale
        some = plain & (gap > 0) & (gap <= peak)
        logs = log(jnp.where(some, gap, peak)) - log(peak)
        return weigh(jnp.where(some, exp(finite * logs), 0), weight)

    total = jnp.where(plain, pairs.sum(term, weights), 1)
    norm = jnp.where(plain, exp(divide(log(total), finite)) * peak * scale, largest)
    return jnp.where(p < jnp.inf, norm, chebyshev)


def _moderate(rows: AnyArray) -> bool:
    """Tell whether no difference between such values can overflow or underflow when squared."""
    info = np.finfo(rows.dtype)
    sizes = np.abs(rows)
    too_small = sizes < np.sqrt(info.tiny) / info.eps * 2
    return bool(sizes.max() < np.sqrt(info.max) * 2.0**-16 and not (too_small & (sizes > 0)).any())


class Norm(Weighted):
    """A member of the Minkowski family. A subclass gives its order and its plain formula."""

    _ORDER = math.nan

    def _order(self, n_features: int) -> float:
        """Return p."""
        return self._ORDER

    def _formula(self, pairs: Pairs | Gaps) -> Array:
        """Compute the distance as a textbook does, with no weights and no care for overflow."""
        raise NotImplementedError

    def _scales(self, n_features: int) -> AnyArray | None:
        """Return the factors on the differences that have the effect of the weights."""
        p = self._order(n_features)
        return self.weights if p == 1 else root_of_weights(self.weights, p)

    def _measure(self, pairs: Pairs) -> Array:
        return _without_overflow(self, self._scales(pairs.n_features), pairs)

    def _one_pass(self, *arrays: AnyArray) -> Metric | None:
        p = self._order(arrays[0].shape[-1])
        if p in (1, math.inf):
            return self
        return _Unscaled(self)._one_pass(*arrays) if p == 2 and self.weights is None else None

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        width = sample.shape[1]
        p = self._order(width)
        if p == 2:
            return by_inner_product(sample, self._scales(width))
        if p == 1 and width > UNROLLED:
            return by_quantising(sample, self.weights)
        if 1 < p <= 8:  # The bound's rows have a size near 1, so small powers need no scaling.
            return by_rounding(sample, self._scales(width), p, Partial(type(self)._formula, self))
        if p >= 1 and sample.dtype == np.float64:
            norm = Partial(_without_overflow, self, None)
            return by_rounding(sample, self._scales(width), p, norm)
        return super()._lower_bound(sample) if p >= 1 else None

    def _axis_scales(self, n_features: int) -> AnyArray | None:
        if self._order(n_features) < 0.25:  # Its root magnifies rounding past the tree's allowance.
            return None
        scales = self._scales(n_features)
        return np.ones(n_features) if scales is None else scales


class _Unscaled(Metric):
    """The Euclidean distance between moderate values. Scaling them would change no bit of it."""

    norm: Norm

    def _measure(self, pairs: Pairs) -> Array:
        return self.norm._formula(pairs)

    def _one_pass(self, *arrays: AnyArray) -> Metric | None:
        return self if all(map(_moderate, arrays)) else None


class SumOfRatios(Weighted):
    """A weighted sum of terms that stay the same when both their values are scaled."""

    def _term(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def _formula(self, pairs: Pairs) -> Array:
        return pairs.sum(self._term)

    def _measure(self, pairs: Pairs) -> Array:
        def term(a: Array, b: Array, weight: Array | None) -> Array:
            # A sum can overflow only if both values are huge, and then a quarter of each serves.
            factor = jnp.where(jnp.abs(b) > 1, 0.25, jnp.ones_like(b))
            return weigh(self._term(a * factor, b * factor), weight)

        return pairs.sum(term, self.weights)

    def _axis_scales(self, n_features: int) -> AnyArray:
        return np.ones(n_features) if self.weights is None else self.weights


def check_formula(metric: Norm | SumOfRatios, known: float) -> None:
    """Refuse an edited formula, for which the rescaling and the bounds would give wrong answers.

    ``known`` is the distance between the two rows below.
    """
    rows: AnyArray = np.array([[3, -1, 20], [-1, 2, 8]], np.float32)
    if not np.isclose(metric._formula(Pair(*rows)), known):
        raise ValueError(
            f"The formula of {type(metric).__name__} has changed, but the search's short cuts hold "
            "for the old one alone. Restore it, and pass yours as metric=lambda x, y: ... instead."
        )
