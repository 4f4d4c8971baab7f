"""The k nearest neighbours: which they are, and what each one's vote is worth.

A rule for a vote calls ``k_nearest`` for the k-th distance, then ``places`` and ``votes``, and adds
up the votes with ``by_class`` from ``arrays.py``. Its limit is the k-th distance, and its ``band``
comes from ``spheres.tie_band``.
"""

from math import inf

from jax import lax, numpy as jnp

from .arrays import (
    Array,
    Function,
    capped,
    constant,
    divide,
    exp,
    greatest,
    platform,
    unit_scale,
    where,
    with_slope,
)


def k_nearest(distances: Array, rows: Array, k: int) -> Array:
    """Rule: the ``k`` least distances in order, with their ``rows``' int32 numbers, and the limit.

    Equal distances go by those numbers. XLA is slow to sort, but for a few candidates on an
    accelerator, so otherwise it takes k minima in turn.
    """
    if platform() != "cpu" and k <= len(distances) < 8 * k:
        least, rows = lax.sort(jnp.broadcast_arrays(distances, rows), 0, num_keys=2)
        return (least[:k], rows[:k]), least[k - 1]

    def following(last: Array, _: None) -> Array:
        later = where(distances == last[0], rows > last[1], distances > last[0])
        least = where(later, distances, greatest(distances)).min(0)
        found = least, where(later & (distances == least), rows, greatest(rows)).min(0)
        return found, found

    start = jnp.full_like(distances[0], -greatest(distances))
    found = lax.scan(following, (start, jnp.full_like(start, -1, "int32")), length=k)[1]
    return found, found[0][-1]


def places(distances: Array, kth: Array, k: Array, band: float, copies: Array = 1) -> Array:
    """Return each candidate's part of a place among the ``k`` nearest, given the k-th distance.

    Those that tie with the k-th share the places that are left, so ``k`` must not exceed the rows
    that a query sees. A candidate may stand for several
    ``copies`` of its row.
    """
    width = band * capped(abs(distances)) + band * abs(kth)
    inside = (kth - distances > width).astype(kth.dtype) * copies
    tied = (abs(kth - distances) <= width).astype(kth.dtype) * copies
    return inside + tied * divide(k - inside.sum(0), tied.sum(0).clip(1))


# The weightings. Each takes the distances d, the least of them, and the bandwidth h. Only ratios of
# weights matter, so one that could overflow or underflow is a share of the nearest row's.


def over(length: Array, unit: Array) -> Array:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    divisor = where(unit == 0, 1, unit)
    scale = unit_scale(abs(divisor))
    return where((unit == 0) & (length != 0), inf, divide(length * scale, divisor * scale))


def _inverse(d: Array, nearest: Array, _: Array) -> Array:
    return divide(1, where(d == 0, 1, over(d, nearest)))


WEIGHTS: dict[str, Function] = {
    "uniform": lambda *_: 1,
    "distance": _inverse,
    "inverse_square": lambda *given: _inverse(*given) ** 2,
}
#: These give minus the logarithm of the weight, which cannot underflow.
EXPONENTS: dict[str, Function] = {
    "gaussian": lambda d, nearest, h: over(d - nearest, h) * over(d / 2 + nearest / 2, h),
    "exponential": lambda d, nearest, h: over(d - nearest, h),
}


def votes(
    distances: Array,
    parts: Array,
    weighting: Array,
    bandwidth: Array,
    band: float,
) -> Array:
    """Return each candidate's vote: its ``parts`` of a place, times the weight of its distance.

    ``weighting`` is named above, or is a function like those. If all rows vote, every part is 1.
    """
    voting = (distances < inf) & (parts > 0)
    nearest = capped(constant(where(voting, distances, inf)).min(0))
    # A steep weighting would magnify rounding, so the rows that tie with the nearest get its
    # distance. So does a row with no vote, whose weight could overflow and spoil the gradient.
    tied = distances - band * abs(distances) <= nearest + band * abs(nearest)
    d = where(voting, with_slope(where(tied, nearest, distances), distances), nearest)
    weights = (EXPONENTS | WEIGHTS).get(weighting, weighting)(d, nearest, bandwidth)  # type: ignore[misc]
    return where(voting, parts * (exp(-weights) if weighting in EXPONENTS else weights), 0)
