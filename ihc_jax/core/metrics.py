"""The paper's five distances, from its Table 1, and the cosine distance.

Each takes two arrays that broadcast, with the features along their last axis. Any ``weights``
multiply the features' terms. You may edit a formula: the library then stops using the short cuts
that rest on the old one.
"""

from numpy import finfo

from .arrays import (
    Array,
    Function,
    capped,
    constant,
    divide,
    fold,
    power,
    ratio,
    unit_scale,
    where,
    with_slope,
)


def total(
    term: Function, x: Array, y: Array, weights: Array, *per_pair: Array, how: str = "sum"
) -> Array:
    """Return ``Σ w_k term(x_k, y_k, *per_pair)`` over the features, or the ``"max"`` term."""
    if weights is None:
        return fold(how, term, (x, y), *per_pair)
    # A weight of 0 silences even a term that has overflowed.
    return fold(
        how, lambda a, b, w, *rest: w * capped(term(a, b, *rest)), (x, y, weights), *per_pair
    )


def euclidean(x: Array, y: Array, weights: Array = None) -> Array:
    """Return ``√Σ (x_k - y_k)²``.

    Each pair's differences are multiplied by a scale s that brings them near 1, and its distance is
    divided by s again, so that no square overflows or underflows.
    """
    scale = unit_scale(_widest(x, y, weights, 2))
    squares = total(lambda a, b, s: ((a - b) * s) ** 2, x, y, weights, scale)
    return divide(power(squares, 0.5), scale)


def manhattan(x: Array, y: Array, weights: Array = None) -> Array:
    """Return ``Σ |x_k - y_k|``."""
    return total(lambda a, b: abs(a - b), x, y, weights)


def canberra(x: Array, y: Array, weights: Array = None) -> Array:
    """Return ``Σ |x_k - y_k| / (|x_k| + |y_k|)``, with 0/0 as 0."""
    # Dividing by 4 changes no term, and keeps the sum in its denominator finite.
    return total(lambda a, b: ratio(abs(a - b), abs(a) + abs(b)), x / 4, y / 4, weights)


def chebyshev(x: Array, y: Array, weights: Array = None) -> Array:
    """Return ``max |x_k - y_k|``. As XLA's maximum does, it may skip a NaN."""
    return total(lambda a, b: abs(a - b), x, y, weights, how="max")


def minkowski(x: Array, y: Array, p: Array, weights: Array = None, root: Function = power) -> Array:
    """Return ``(Σ |x_k - y_k|^p)^(1/p)``, for a finite p. The paper's p is the number of features.

    Differences are scaled as in ``euclidean``. For a large p, the widest is then made exactly 1.
    The library may pass a ``root`` that is faster than ``power``.
    """
    widest = _widest(x, y, weights, p)
    scale = unit_scale(widest)
    # A power of two leaves it up to twice too large or small, which a 16th power can still bear.
    peak = where(p > 16, (widest * scale).clip(0.5, 4), 1)
    powers = total(lambda a, b, s, t: power(abs(a - b) * s * t, p), x, y, weights, scale, 1 / peak)
    return divide(root(powers, 1 / p) * peak, scale)


def cosine(x: Array, y: Array, weights: Array = None) -> Array:
    """Return ``1 - x·y / (|x| |y|)``. A row of zeros is at 0 from itself, and 1 from any other.

    That difference cancels at small angles, so there it is taken as sin² / (1 + cos). The sine
    comes from the part of x - y that is at right angles to y. Finding that part takes no division,
    so it is exact for rows of small counts, among which ties are common.
    """
    x, y = near_one(x), near_one(y)
    xx, yy = (total(lambda a, b: a * b, row, row, weights) for row in (x, y))
    no_x, no_y = xx == 0, yy == 0
    xx, yy = where(no_x, 1, xx), where(no_y, 1, yy)
    scale = unit_scale(power(yy / xx, 0.5))  # It brings y to about the length of x.
    yy = yy * scale**2
    along = total(lambda a, b, s: (a - b * s) * b * s, x, y, weights, scale)
    across = total(
        lambda a, b, s, yy, along: ((a - b * s) * yy - b * s * along) ** 2,
        x,
        y,
        weights,
        scale,
        yy,
        along,
    )
    noise = (4 * finfo(x.dtype).eps * along) ** 2 * yy  # Parallel rows may leave so much.
    sin_squared = divide(with_slope(where(across <= noise, 0, across), across), xx * yy**2)
    cos = divide(along + yy, power(xx * yy, 0.5))
    distance = where(cos > 0.5, divide(sin_squared, 1 + abs(cos)), 1 - cos).clip(None, 2)
    return where(no_x | no_y, (no_x != no_y).astype(x.dtype) + 0 * cos, distance)


def _widest(x: Array, y: Array, weights: Array, p: Array) -> Array:
    """Return the largest difference, with each times the p-th root of its weight."""
    roots = None if weights is None else constant(power(weights, 1 / p))
    return total(lambda a, b: abs(a - b), constant(x), constant(y), roots, how="max")


def near_one(rows: Array) -> Array:
    """Scale each row, with no rounding, so that its largest value is near 1."""
    return rows * unit_scale(abs(rows).max(-1, keepdims=True))
