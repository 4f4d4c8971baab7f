"""The other metrics that need no statistics."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from ihc_jax.common.arrays import AnyArray, binade, constant, divide, namespace, needs_jax
from ihc_jax.metrics.base import LowerBound, Metric, Weighted
from ihc_jax.metrics.bounds import (
    Code,
    by_inner_product,
    differ,
    each,
    mapped,
    power,
    root_of_weights,
    squared_bound,
    squares,
)
from ihc_jax.metrics.pairs import Pairs, weigh
from ihc_jax.metrics.paper import Euclidean


def _share(part: Array, whole: Array) -> Array:
    return jnp.where(
        whole > 0, divide(part, jnp.where(whole > 0, whole, 1)), jnp.where(part > 0, jnp.inf, 0)
    )


class SqEuclidean(Weighted):
    r"""The square of the Euclidean distance, :math:`\sum_k w_k (x_k - y_k)^2`.

    It has the same nearest rows, but gives spheres other radii.
    """

    def _measure(self, pairs: Pairs) -> Array:
        return pairs.sum(lambda a, b, w: weigh(jnp.square(a - b), w), self.weights)

    def _lower_bound(self, sample: AnyArray) -> LowerBound:
        lower = by_inner_product(sample, root_of_weights(self.weights, 2))
        # Squares on a smaller scale may underflow, so a unit of 0 turns the bound off.
        unit = namespace(lower.unit).where(lower.unit > 2.0**-30, lower.unit * lower.unit, 0)

        def shortfall(queries: Any, low: AnyArray) -> AnyArray:
            return np.square(np.sqrt(low) + 2 * lower.shortfall(queries, np.sqrt(low))) - low

        unit = unit * (1 - 2 * (sample.shape[1] + 8) * float(jnp.finfo(sample.dtype).eps))
        return lower._replace(bound=Partial(squared_bound), unit=unit, shortfall=shortfall)

    def _axis_scales(self, n_features: int) -> AnyArray | None:
        return Euclidean(weights=self.weights)._axis_scales(n_features)


class NanEuclidean(Metric):
    r"""Euclidean distance over the features that both rows have, scaled up to all of them.

    It is :math:`\sqrt{(D / |K|) \sum_{k \in K} (x_k - y_k)^2}`, where :math:`K` holds the features
    in which neither row has NaN. If there is none, the distance is infinite.
    """

    @property
    def _allows_nan(self) -> bool:
        return True

    def _measure(self, pairs: Pairs) -> Array:
        def gap(a: Array, b: Array) -> Array:
            return jnp.where(jnp.isnan(a) | jnp.isnan(b), 0, jnp.abs(a - b))

        unit = binade(lax.stop_gradient(pairs.max(gap)))  # Then no square overflows or underflows.
        rescale = divide(1, unit)
        total = pairs.sum(lambda a, b: jnp.square(gap(a, b) * rescale))
        shared = pairs.sum(lambda a, b: (~jnp.isnan(a - b)).astype(a.dtype))
        distances = unit * power(divide(total * pairs.n_features, jnp.maximum(shared, 1)), 0.5)
        return jnp.where(shared > 0, distances, jnp.inf)


class BrayCurtis(Weighted):
    r"""The distance :math:`\sum_k w_k |x_k - y_k| / \sum_k w_k |x_k + y_k|`, for counts.

    Two rows of zeros are at distance 0, where SciPy gives NaN.
    """

    def _measure(self, pairs: Pairs) -> Array:
        largest = pairs.max(lambda a, b: jnp.maximum(jnp.abs(a), jnp.abs(b)))
        rescale = divide(1, binade(lax.stop_gradient(largest)))  # Then neither sum can overflow.
        apart = pairs.sum(
            lambda a, b, w: weigh(jnp.abs(a * rescale - b * rescale), w), self.weights
        )
        whole = pairs.sum(
            lambda a, b, w: weigh(jnp.abs(a * rescale + b * rescale), w), self.weights
        )
        return _share(apart, whole)


class Jaccard(Weighted):
    r"""Of the features that either row has, the share that only one has. A 0 means absent.

    .. math:: \frac{\sum_k w_k [(x_k \neq 0) \neq (y_k \neq 0)]}
                   {\sum_k w_k [x_k \neq 0 \text{ or } y_k \neq 0]}

    Two rows of zeros are at distance 0.
    """

    def _measure(self, pairs: Pairs) -> Array:
        one, either = (
            pairs.sum(
                lambda a, b, w, f=f: weigh(f(a != 0, b != 0).astype(a.dtype), w), self.weights
            )
            for f in (jnp.logical_xor, jnp.logical_or)
        )
        return _share(one, either)


class Hamming(Weighted):
    r"""The share of features that differ, :math:`\sum_k w_k [x_k \neq y_k] / \sum_k w_k`.

    This is the 0/1 rule for categories. In an estimator it takes columns of text too.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Hamming()([1, 2, 3, 4], [1, 2, 3, 9]))
    0.25
    """

    @property
    def _takes_categories(self) -> bool:
        return True

    def _measure(self, pairs: Pairs) -> Array:
        count = pairs.sum(lambda a, b, w: weigh((a != b).astype(a.dtype), w), self.weights)
        if self.weights is None:
            return count / pairs.n_features
        total = jnp.sum(self.weights)
        return divide(count, jnp.where(total > 0, total, 1))


class Hassanat(Weighted):
    r"""The distance of Hassanat (2014), in which one wild value can add at most 1.

    .. math:: \sum_k w_k \frac{|x_k - y_k|}{1 + \max(x_k, y_k) - \min(x_k, y_k, 0)}
    """

    def _measure(self, pairs: Pairs) -> Array:
        def term(a: Array, b: Array, weight: Array | None) -> Array:
            # The gap can overflow only if both values are huge, and then a quarter of each serves.
            one = jnp.where(jnp.abs(b) > 1, 0.25, jnp.ones_like(b))
            a = a * one
            b = b * one
            gap = jnp.abs(a - b)
            return weigh(divide(gap, one + jnp.maximum(jnp.maximum(a, b), gap)), weight)

        return pairs.sum(term, self.weights)

    def _axis_scales(self, n_features: int) -> AnyArray:
        return np.ones(n_features) if self.weights is None else self.weights


def _arc(x: Array, y: Array) -> Array:
    north, east = jnp.square(jnp.sin((x - y) / 2))
    half = jnp.clip(north + jnp.cos(x[0]) * jnp.cos(y[0]) * east, 0, 1)
    return 2 * jnp.arctan2(power(half, 0.5), power(1 - half, 0.5))


class Haversine(Metric):
    r"""The angle between two places, each a latitude and a longitude in radians.

    With :math:`s_k = \sin^2 \tfrac{x_k - y_k}{2}`, it is

    .. math:: 2 \arcsin \sqrt{s_1 + s_2 \cos x_1 \cos y_1}

    Convert degrees with ``np.radians``. Multiply the result by 6,371 for kilometres on the Earth.
    """

    def _check(self, n_features: int) -> None:
        if n_features != 2:
            raise ValueError(
                f"'haversine' takes a latitude and a longitude in radians, but the rows have "
                f"{n_features} features. Give those two columns."
            )

    def _measure(self, pairs: Pairs) -> Array:
        return pairs.apply(_arc)

    def _lower_bound(self, sample: AnyArray) -> LowerBound:
        """Bound the arc by the chord."""
        eps = float(jnp.finfo(sample.dtype).eps)

        def image(rows: AnyArray) -> Code:
            xp = namespace(rows)
            north, east = rows.T
            ring = xp.cos(north)
            points = xp.stack([ring * xp.cos(east), ring * xp.sin(east), xp.sin(north)], axis=1)
            # Past a pole the formula's terms cancel, and it keeps only half its digits.
            errors = xp.where(ring < 0, 4 * eps**0.5, 8 * eps) * (1 + abs(north) + abs(east))
            return points, errors.astype(rows.dtype)

        lower = by_inner_product(sample, None, image)

        def shortfall(queries: Code, low: AnyArray) -> AnyArray:
            return lower.shortfall(queries, low) + low * np.square(low * lower.unit) / 6

        return lower._replace(unit=lower.unit * (1 - 64 * eps), shortfall=shortfall)


def _near_one(rows: AnyArray) -> AnyArray:
    """Scale each row by a power of two, which is exact, so that its squares are safe."""
    return rows * divide(1, binade(constant(abs(rows).max(axis=-1, keepdims=True))))


def _square(rows: Array, weights: Array | None) -> Array:
    return jnp.sum(weigh(rows * rows, None if weights is None else weights[None]), axis=1)


def _versine(pairs: Pairs, weights: Array | None) -> Array:
    """Compute one minus the cosine from the sine, since the direct form cancels at small angles.

    The sine comes from the part of ``x - y`` that is perpendicular to ``y``. That is found with no
    division, so it is exact for small counts, among which ties are common.
    """
    xx, yy = each(pairs, lambda rows: _square(rows, weights))
    no_x = xx == 0
    no_y = yy == 0
    xx = jnp.where(no_x, 1, xx)
    yy = jnp.where(no_y, 1, yy)
    # Two rows that are nearly equal may have been scaled by different powers of two.
    match = binade(lax.stop_gradient(jnp.sqrt(2 * xx) * lax.rsqrt(yy)))
    yy = yy * match * match
    along = pairs.sum(lambda a, b, w: weigh((a - b * match) * (b * match), w), weights)
    across = pairs.sum(
        lambda a, b, w: weigh(jnp.square((a - b * match) * yy - b * match * along), w), weights
    )
    noise = jnp.square(4 * jnp.finfo(xx.dtype).eps * along) * yy  # What parallel rows may leave.
    sine_squared = divide(jnp.where(across > noise, across, 0), xx * yy * yy)
    cosine = divide(along + yy, jnp.sqrt(xx * yy))
    versine = jnp.where(cosine > 0.5, divide(sine_squared, 1 + jnp.abs(cosine)), 1 - cosine)
    return jnp.where(no_x | no_y, (no_x != no_y).astype(xx.dtype), jnp.minimum(versine, 2))


class _Angle(Weighted):
    """One minus the cosine of the angle between two rows' directions."""

    def _direction(self, rows: AnyArray) -> AnyArray:
        """Return a vector for each row, with its largest value near 1 unless all are 0."""
        if self.weights is not None:
            rows = namespace(rows).where(self.weights[None] > 0, rows, 0)
        return _near_one(rows)

    def _shares(self) -> Array | None:
        return None if self.weights is None else _near_one(self.weights)

    def _measure(self, pairs: Pairs) -> Array:
        return _versine(mapped(pairs, self._direction), self._shares())

    def _lower_bound(self, sample: AnyArray) -> LowerBound:
        """Bound the chord between unit vectors, whose square is twice the distance."""
        xp = namespace(sample)
        shares = self._shares()
        width = sample.shape[1]
        scales = None if shares is None else xp.asarray(root_of_weights(shares, 2))[None]
        error = (width + 8) * self._conditioning(width) * float(jnp.finfo(sample.dtype).eps)

        def unit(rows: AnyArray) -> Code:
            rows = self._direction(rows)
            rows = rows if scales is None else _near_one(rows * scales)
            rows = rows * divide(1, xp.sqrt(xp.maximum(squares(rows), 0.5)))[:, None]
            return rows, xp.full(len(rows), error, rows.dtype)

        chord = by_inner_product(sample, None, unit)

        def shortfall(queries: Code, low: AnyArray) -> AnyArray:
            return np.square(np.sqrt(low) + chord.shortfall(queries, np.sqrt(low))) - low

        return LowerBound(chord.encode, Partial(squared_bound), chord.unit**2 / 2, shortfall)

    def _conditioning(self, n_features: int) -> float:
        """Return by how much ``_direction`` may magnify rounding errors."""
        return 1


class Cosine(_Angle):
    r"""One minus the cosine, :math:`1 - x \cdot y / (\|x\| \|y\|)`, from 0 to 2.

    A row of zeros is at distance 1 from every other row, and 0 from itself. Weights multiply each
    feature's term in all three inner products. With a single column, this and its kin cannot tell
    a near value from a far one.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Cosine()([1, 0], [0, 5]))
    1.0
    """


class Correlation(_Angle):
    r"""One minus Pearson's correlation of two rows: :class:`Cosine` of :math:`x - \bar x`.

    A constant row is at distance 0 from other constant rows, and 1 from the rest. Weights apply to
    the mean too.
    """

    def _direction(self, rows: AnyArray) -> AnyArray:
        rows = super()._direction(rows)
        shares = self._shares()
        shares = namespace(rows).ones_like(rows[0]) if shares is None else shares
        # Taking away one of the row's own values removes a large offset without rounding.
        rows = rows - rows[:, shares.argmax(), None]
        total = (rows * shares[None]).sum(axis=1, keepdims=True)
        return super()._direction(rows * shares.sum() - total)

    def _conditioning(self, n_features: int) -> float:
        return math.sqrt(n_features)

    def _measure(self, pairs: Pairs) -> Array:
        return jnp.where(differ(pairs), super()._measure(pairs), 0)


class Spearman(Correlation):
    """One minus Spearman's correlation: :class:`Correlation` of the ranks within each row.

    Equal values share their mean rank.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Spearman()([1, 2, 3], [10, 20, 900]))
    0.0
    """

    def _direction(self, rows: AnyArray) -> AnyArray:
        # A value's count of smaller less larger ones is twice its rank, less a constant.
        def count(column: Any, total: AnyArray) -> AnyArray:
            values = constant(rows)[:, column, None]
            return total + (rows > values).astype(np.int32) - (rows < values).astype(np.int32)

        if needs_jax(rows):
            ranks = lax.fori_loop(0, rows.shape[1], count, jnp.zeros_like(rows, np.int32))
        else:
            ranks = sum(count(column, 0) for column in range(rows.shape[1]))
        return super()._direction(ranks.astype(rows.dtype))
