"""The other metrics that need no statistics."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..common import AnyArray
from ..core.arrays import (
    constant,
    divide,
    fold,
    namespace,
    power,
    ratio,
    unit_scale,
    where,
    with_slope,
)
from ..core.metrics import total
from ..core.search import Embedding
from .base import Metric, Weighted


def norm_of_gaps(gap: Callable[..., Array], operands: Any, weights: Array | None = None) -> Array:
    """Return √Σ w_k gap(...)², with no overflow. ``gap`` takes a feature of each operand."""
    x = operands[0]
    operands = (
        *operands,
        power(jnp.ones_like(x, shape=x.shape[-1]) if weights is None else weights, 0.5),
    )

    def weighted(*values: Array) -> Array:
        return gap(*values[:-1]) * values[-1]

    scale = unit_scale(fold("max", weighted, operands))
    squares = fold(
        "sum", lambda *values: (weighted(*values[:-1]) * values[-1]) ** 2, operands, scale
    )
    return divide(power(squares, 0.5), scale)


def are_equal(x: Array, y: Array) -> Array:
    """Tell which pairs are one row twice. A map that rounds may give them different images."""
    return total(lambda a, b: abs(a - b), constant(x), constant(y), None) == 0


def zero_if_equal(x: Array, y: Array, distances: Array) -> Array:
    return with_slope(where(are_equal(x, y), 0, distances), distances)


def _share(part: Array, whole: Array) -> Array:
    return where(whole > 0, divide(part, where(whole > 0, whole, 1)), where(part > 0, np.inf, part))


class SqEuclidean(Weighted):
    r"""The square of the Euclidean distance, :math:`\sum_k w_k (x_k - y_k)^2`.

    It has the same nearest rows, but gives spheres other radii.
    """

    _ON_NUMPY = True

    def _formula(self, x: Array, y: Array) -> Array:
        return total(lambda a, b: (a - b) ** 2, x, y, self.weights)

    def _embedding(self, n_features: int) -> Embedding:
        return Embedding(weights=1 if self.weights is None else self.weights, squared=True)


class NanEuclidean(Metric):
    r"""Euclidean distance over the features that both rows have, scaled up to all of them.

    It is :math:`\sqrt{(D / |K|) \sum_{k \in K} (x_k - y_k)^2}`, where :math:`K` holds the features
    in which neither row has NaN. If there is none, the distance is infinite.
    """

    @property
    def _allows_nan(self) -> bool:
        return True

    def _formula(self, x: Array, y: Array) -> Array:
        length = norm_of_gaps(lambda a, b: jnp.where(jnp.isnan(a - b), 0, abs(a - b)), (x, y))
        shared = total(lambda a, b: (~jnp.isnan(a - b)).astype(a.dtype), x, y, None)
        return jnp.where(shared > 0, length * jnp.sqrt(ratio(x.shape[-1], shared)), jnp.inf)


class BrayCurtis(Weighted):
    r"""The distance :math:`\sum_k w_k |x_k - y_k| / \sum_k w_k |x_k + y_k|`, for counts.

    Two rows of zeros are at distance 0, where SciPy gives NaN.
    """

    _ON_NUMPY = True

    def _formula(self, x: Array, y: Array) -> Array:
        # With this scale neither sum can overflow.
        scale = unit_scale(namespace(x, y).maximum(abs(x).max(-1), abs(y).max(-1)))
        apart = total(lambda a, b, s: abs(a * s - b * s), x, y, self.weights, scale)
        return _share(apart, total(lambda a, b, s: abs(a * s + b * s), x, y, self.weights, scale))


class Jaccard(Weighted):
    r"""Of the features that either row has, the share that only one has. A 0 means absent.

    .. math:: \frac{\sum_k w_k [(x_k \neq 0) \neq (y_k \neq 0)]}
                   {\sum_k w_k [x_k \neq 0 \text{ or } y_k \neq 0]}

    Two rows of zeros are at distance 0.
    """

    _ON_NUMPY = True

    def _formula(self, x: Array, y: Array) -> Array:
        x, y = ((rows != 0).astype(rows.dtype) for rows in (x, y))
        one = total(lambda a, b: abs(a - b), x, y, self.weights)
        return _share(one, total(lambda a, b: a + b - a * b, x, y, self.weights))


class Hamming(Weighted):
    r"""The share of features that differ, :math:`\sum_k w_k [x_k \neq y_k] / \sum_k w_k`.

    This is the 0/1 rule for categories. In an estimator it takes columns of text too.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Hamming()([1, 2, 3, 4], [1, 2, 3, 9]))
    0.25
    """

    _ON_NUMPY = True

    @property
    def _takes_categories(self) -> bool:
        return True

    def _formula(self, x: Array, y: Array) -> Array:
        count = total(lambda a, b: (a != b).astype(a.dtype), x, y, self.weights)
        return count / x.shape[-1] if self.weights is None else ratio(count, self.weights.sum())


class Hassanat(Weighted):
    r"""The distance of Hassanat (2014), in which one wild value can add at most 1.

    .. math:: \sum_k w_k \frac{|x_k - y_k|}{1 + \max(x_k, y_k) - \min(x_k, y_k, 0)}
    """

    _ON_NUMPY = True

    def _formula(self, x: Array, y: Array) -> Array:
        def term(a: Array, b: Array) -> Array:
            xp = namespace(a, b)
            return divide(abs(a - b), 0.25 + xp.maximum(xp.maximum(a, b), abs(a - b)))

        return total(term, x / 4, y / 4, self.weights)  # Quarters cannot overflow.


def _arc(x: Array, y: Array) -> Array:
    xp = namespace(x, y)
    north, east = (xp.sin((x[..., i] - y[..., i]) / 2) ** 2 for i in (0, 1))
    half = xp.clip(north + xp.cos(x[..., 0]) * xp.cos(y[..., 0]) * east, 0, 1)
    return 2 * xp.arctan2(power(half, 0.5), power(1 - half, 0.5))


def _on_globe(rows: AnyArray) -> tuple[AnyArray, AnyArray]:
    xp = namespace(rows)
    eps = float(np.finfo(rows.dtype).eps)
    north, east = rows.T
    ring = xp.cos(north)
    points = xp.stack([ring * xp.cos(east), ring * xp.sin(east), xp.sin(north)], axis=1)
    # Past a pole the formula's terms cancel, and it keeps only half its digits.
    moved = xp.where(ring < 0, 4 * eps**0.5, 8 * eps) * (1 + abs(north) + abs(east))
    return points, moved.astype(rows.dtype)


class Haversine(Metric):
    r"""The angle between two places, each a latitude and a longitude in radians.

    With :math:`s_k = \sin^2 \tfrac{x_k - y_k}{2}`, it is

    .. math:: 2 \arcsin \sqrt{s_1 + s_2 \cos x_1 \cos y_1}

    Convert degrees with ``np.radians``. Multiply the result by 6,371 for kilometres on the Earth.
    """

    _ON_NUMPY = True

    def _check(self, n_features: int) -> None:
        if n_features != 2:
            raise ValueError(
                f"'haversine' takes a latitude and a longitude in radians, but the rows have "
                f"{n_features} features. Give those two columns."
            )

    def _formula(self, x: Array, y: Array) -> Array:
        return _arc(x, y)

    def _embedding(self, n_features: int) -> Embedding:
        """The chord, which is only a bound on the arc."""
        return Embedding(_on_globe)
