"""Metrics that compare the shapes of two rows and ignore their sizes."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import binade, pytree
from ihc_jax.metrics._base import LowerBound, Weighted, weigh
from ihc_jax.metrics._floats import root_of_weights
from ihc_jax.metrics._pairs import Pairs
from ihc_jax.metrics._rows import differ, each, mapped
from ihc_jax.metrics._screens import by_inner_product


def _near_one(rows: Array) -> Array:
    """Scale each row by a power of two, which is exact, so that its squares are safe."""
    return rows * (1 / binade(lax.stop_gradient(jnp.max(jnp.abs(rows), axis=-1, keepdims=True))))


def _square(rows: Array, weights: Array | None) -> Array:
    return jnp.sum(weigh(rows * rows, None if weights is None else weights[None]), axis=1)


def _versine(pairs: Pairs, weights: Array | None) -> Array:
    """Compute one minus the cosine from the sine, since the direct form cancels at small angles.

    The sine comes from the part of ``x - y`` that is perpendicular to ``y``. That is found with no
    division, so it is exact for small counts, among which ties are common.
    """
    xx, yy = each(pairs, lambda rows: _square(rows, weights))
    no_x, no_y = xx == 0, yy == 0
    xx, yy = jnp.where(no_x, 1, xx), jnp.where(no_y, 1, yy)
    # Two rows that are nearly equal may have been scaled by different powers of two.
    match = binade(lax.stop_gradient(jnp.sqrt(2 * xx) * lax.rsqrt(yy)))
    yy = yy * match * match
    along = pairs.sum(lambda a, b, w: weigh((a - b * match) * (b * match), w), weights)
    across = pairs.sum(
        lambda a, b, w: weigh(jnp.square((a - b * match) * yy - b * match * along), w), weights
    )
    noise = jnp.square(4 * jnp.finfo(xx.dtype).eps * along) * yy  # What parallel rows may leave.
    sine_squared = jnp.where(across > noise, across, 0) / (xx * yy * yy)
    cosine = (along + yy) / jnp.sqrt(xx * yy)
    versine = jnp.where(cosine > 0.5, sine_squared / (1 + jnp.abs(cosine)), 1 - cosine)
    return jnp.where(no_x | no_y, (no_x != no_y).astype(xx.dtype), jnp.minimum(versine, 2))


class _Angle(Weighted):
    """One minus the cosine of the angle between two rows' directions."""

    def _direction(self, rows: Array) -> Array:
        """Return a vector for each row, with its largest value near 1 unless all are 0."""
        if self.weights is not None:
            rows = jnp.where(self.weights[None] > 0, rows, 0)
        return _near_one(rows)

    def _shares(self) -> Array | None:
        return None if self.weights is None else _near_one(self.weights)

    def _measure(self, pairs: Pairs) -> Array:
        return _versine(mapped(pairs, self._direction), self._shares())

    def _lower_bound(self, sample: Array) -> LowerBound:
        """Bound the chord between unit vectors, whose square is twice the distance."""
        shares, width = self._shares(), sample.shape[1]
        scales = None if shares is None else jnp.asarray(root_of_weights(shares, 2))[None]
        slack = 2 * (width + 8) * math.sqrt(width) * float(jnp.finfo(sample.dtype).eps)

        def unit(rows: Array) -> Array:
            rows = _near_one(weigh(self._direction(rows), scales))
            return rows * lax.rsqrt(jnp.maximum(_square(rows, None), 0.5))[:, None]

        chord = by_inner_product(unit(sample), None)
        return LowerBound(
            lambda rows: chord.encode(unit(rows)),
            lambda *both: jnp.square(jnp.maximum(chord.bound(*both) * chord.unit - slack, 0)),
            0.5,
        )


@pytree
class Cosine(_Angle):
    r"""One minus the cosine, :math:`1 - x \cdot y / (\|x\| \|y\|)`, from 0 to 2.

    A row of zeros is at distance 1 from every other row, and 0 from itself. Weights multiply each
    feature's term in all three inner products.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Cosine()([1, 0], [0, 5]))
    1.0
    """


@pytree
class Correlation(_Angle):
    r"""One minus Pearson's correlation of two rows: :class:`Cosine` of :math:`x - \bar x`.

    A constant row is at distance 0 from other constant rows, and 1 from the rest. Weights apply to
    the mean too.
    """

    def _direction(self, rows: Array) -> Array:
        rows, shares = super()._direction(rows), self._shares()
        shares = jnp.ones_like(rows[0]) if shares is None else shares
        # Taking away one of the row's own values removes a large offset without rounding.
        rows = rows - rows[:, jnp.argmax(shares), None]
        total = jnp.sum(rows * shares[None], axis=1, keepdims=True)
        return super()._direction(rows * jnp.sum(shares) - total)

    def _measure(self, pairs: Pairs) -> Array:
        return jnp.where(differ(pairs), super()._measure(pairs), 0)


@pytree
class Spearman(Correlation):
    """One minus Spearman's correlation: :class:`Correlation` of the ranks within each row.

    Equal values share their mean rank.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Spearman()([1, 2, 3], [10, 20, 900]))
    0.0
    """

    def _direction(self, rows: Array) -> Array:
        # A value's count of smaller less larger ones is twice its rank, less a constant.
        def count(total: Array, column: Array) -> tuple[Array, None]:
            above, below = rows > column[:, None], rows < column[:, None]
            return total + above.astype(jnp.int32) - below.astype(jnp.int32), None

        ranks, _ = lax.scan(count, jnp.zeros_like(rows, jnp.int32), lax.stop_gradient(rows.T))
        return super()._direction(ranks.astype(rows.dtype))
