"""Fast lower bounds on the Minkowski distances. They shortlist and never decide.

All centre and scale the rows by statistics of a small sample. A poor sample makes a bound loose,
which costs time, but never wrong: clipping a coordinate can only shorten a distance.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import binade
from ihc_jax.metrics._base import LowerBound, weigh
from ihc_jax.metrics._floats import power
from ihc_jax.metrics._pairs import Tile

Code = tuple[Array, Array]


def _middle(sample: Array) -> Array:
    """Return a median of medians of three: a centre that a few wild values cannot move."""
    while len(sample) >= 3:
        a, b, c = sample[: len(sample) // 3 * 3].reshape(3, -1, *sample.shape[1:])
        sample = jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))
    return sample[0]


def _normaliser(
    sample: Array, scales: Array | None, edge: float
) -> tuple[Callable[[Array], Array], Array]:
    """Return a map of rows into ``[-edge, edge]``, typical ones near 1, and its unit of length."""
    centre = _middle(sample)
    scale = binade(jnp.max(_middle(jnp.abs(sample))))
    rescale = 1 / scale
    # Weights above 1 could overflow after the clip, so the largest is carried by the unit.
    heaviest = factors = None
    if scales is not None:
        heaviest = binade(2 * jnp.max(scales))
        factors = (scales / heaviest)[None]

    def normalise(rows: Array) -> Array:
        return weigh(jnp.clip(rows * rescale - (centre * rescale)[None], -edge, edge), factors)

    return normalise, weigh(scale, heaviest)


def by_inner_product(sample: Array, scales: Array | None) -> LowerBound:
    """Bound the Euclidean distance by expanding it as ``|x|^2 + |y|^2 - 2 x.y``.

    In D features, rounding moves that by less than ``(2 D + 16) eps (|x|^2 + |y|^2)``, centring
    included, so each squared norm gives up that share in advance.
    """
    info, width = jnp.finfo(sample.dtype), sample.shape[1]
    normalise, unit = _normaliser(sample, scales, 2.0 ** (info.maxexp // 2 - 16))
    keep, flushed = 1 - (2 * width + 16) * float(info.eps), 4 * width * float(info.tiny)

    def encode(rows: Array) -> Code:
        rows = normalise(rows)
        return rows, jnp.sum(rows * rows, axis=1) * keep - flushed

    def bound(queries: Code, rows: Code) -> Array:
        square = Tile(-2 * queries[0], rows[0]).dot() + (queries[1][None] + rows[1][:, None])
        return jnp.sqrt(jnp.where(square > 0, square, 0))

    return LowerBound(encode, bound, unit)


def by_rough_root(sample: Array, scales: Array | None, p: float) -> LowerBound:
    """Bound a Minkowski distance in few features, where the p-th root is most of its cost.

    A float's bits, read as an integer, are nearly its logarithm. Dividing them by p gives a root
    that is at most 6.2% too large, and 7% is taken off.
    """
    normalise, unit = _normaliser(sample, scales, 2.0 ** (120 / p - 2))
    one = 127 << 23  # The bits of 1.0.

    def encode(rows: Array) -> Code:
        rows = normalise(rows).astype(jnp.float32)
        # What rounding the coordinates can add, and what a sum flushed to zero reads as.
        return rows, jnp.sum(jnp.abs(rows), axis=1) * 2.0**-21 + 2.0 ** (-126 / p)

    def bound(queries: Code, rows: Code) -> Array:
        total = Tile(queries[0], rows[0]).sum(lambda a, b: power(jnp.abs(a - b), p))
        bits = lax.bitcast_convert_type(total, jnp.int32).astype(jnp.float32)
        bits = (bits * (1 / p) + one * (1 - 1 / p)).astype(jnp.int32)
        rough = lax.bitcast_convert_type(bits, jnp.float32)
        return (rough - queries[1][None] - rows[1][:, None]).astype(sample.dtype)

    return LowerBound(encode, bound, unit * 0.93, crowded=True)


def by_quantising(sample: Array, weights: Array | None) -> LowerBound:
    """Bound the Manhattan distance in 16-bit integers, which fill twice the vector lanes.

    Rounding a row moves its distances by at most the sum of its rounding errors, which is taken
    off. The total saturates, and so stays a lower bound.
    """
    centre = _middle(sample)

    def centred(rows: Array) -> Array:
        return weigh(rows - centre[None], None if weights is None else weights[None])

    tiny = jnp.finfo(sample.dtype).tiny
    step = jnp.clip(_middle(jnp.sum(jnp.abs(centred(sample)), axis=1)) / 2**15, tiny, 1 / tiny)
    edge = 2**14 - 1

    def encode(rows: Array) -> Code:
        exact = jnp.clip(jnp.nan_to_num(centred(rows) * (1 / step)), -edge, edge)
        levels = jnp.round(exact)
        # The second term covers the floating-point errors in `exact` and in the distance itself.
        errors = jnp.abs(exact - levels) + jnp.abs(exact) * (rows.shape[1] + 8) * 2.0**-22
        return levels.astype(jnp.int16), jnp.sum(errors, axis=1)

    def gap(a: Array, b: Array) -> Array:
        return lax.bitcast_convert_type(jnp.abs(a - b), jnp.uint16)

    def saturating_add(a: Array, b: Array) -> Array:
        return jnp.minimum(a, ~b) + b

    def bound(queries: Code, rows: Code) -> Array:
        total = Tile(queries[0], rows[0]).fold(saturating_add, gap).astype(sample.dtype)
        return total - queries[1][None] - rows[1][:, None]

    return LowerBound(encode, bound, step)
