"""The Minkowski family, and Canberra: among them are the paper's five."""

import dataclasses
import functools
import math
import numbers
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from ihc_jax.common import AnyArray, binade, divide, exp, log, namespace, traced
from ihc_jax.metrics._base import Metric, Weighted
from ihc_jax.metrics._floats import power, root, root_of_weights
from ihc_jax.metrics._lower_bounds import (
    LowerBound,
    by_inner_product,
    by_quantising,
    by_rounding,
    squared_bound,
    weigh,
)
from ihc_jax.metrics._pairs import UNROLLED, Pairs


def _gap(a: Array, b: Array, weight: Array | None) -> Array:
    return weigh(jnp.abs(a - b), weight)


def _norm(pairs: Pairs, p: float, weights: Array | None) -> Array:
    """Compute a p-norm of differences, scaled pair by pair so that no power can overflow."""
    if p == 1:
        return pairs.sum(_gap, weights)
    scales = root_of_weights(weights, p)
    if p == math.inf:
        return pairs.max(_gap, scales)
    # A norm is homogeneous, so treating the scale as a constant leaves its gradient right.
    largest = lax.stop_gradient(pairs.max(_gap, scales))
    # Dividing by a power of two is exact, which keeps equal distances equal. It leaves gaps in
    # [0, 4), whose powers are safe for a small p only.
    scale = binade(largest)
    rescale = divide(1, scale)
    peak = jnp.where(largest > 0, largest * rescale, 1) if p > 16 else None
    level = None if peak is None else divide(1, peak)

    def term(a: Array, b: Array, weight: Array | None) -> Array:
        gap = weigh(_gap(a, b, weight) * rescale, level)
        if p > 2**16:  # The largest gap is 1 only to a rounding step, which such a p blows up.
            gap = jnp.where(gap > 1 - 4 * jnp.finfo(gap.dtype).eps, 1, gap)
        return power(gap, p)

    distance = weigh(root(pairs.sum(term, scales), p), peak) * scale
    return jnp.where(largest == jnp.inf, jnp.inf, distance)


def _any_norm(pairs: Pairs, p: Array, weights: Array | None) -> Array:
    """Compute a p-norm for a ``p`` that is traced, and so may be anything."""
    chebyshev = _norm(pairs, math.inf, weights)
    largest = lax.stop_gradient(chebyshev)
    scale, finite = binade(largest), jnp.where(p < jnp.inf, p, 1).astype(largest.dtype)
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


@functools.cache
def _plain_norm(p: float) -> Partial:
    """Return the p-norm for rows of a size near 1, whose small powers need no scaling."""
    if 1 < p <= 8:
        return Partial(lambda pairs: root(pairs.sum(lambda a, b: power(jnp.abs(a - b), p)), p))
    return Partial(lambda pairs: _norm(pairs, p, None))


def _moderate(rows: AnyArray) -> bool:
    """Tell whether no difference between such values can overflow or underflow when squared."""
    info, sizes = np.finfo(rows.dtype), np.abs(rows)
    too_small = sizes < np.sqrt(info.tiny) / info.eps * 2
    return bool(sizes.max() < np.sqrt(info.max) * 2.0**-16 and not (too_small & (sizes > 0)).any())


class _Unscaled(Metric):
    """The Euclidean distance between moderate values. Scaling them would change no bit of it."""

    def _measure(self, pairs: Pairs) -> Array:
        return jnp.sqrt(pairs.sum(lambda a, b: jnp.square(a - b)))

    def _one_pass(self, *arrays: AnyArray) -> Metric | None:
        return self if all(map(_moderate, arrays)) else None


class _Norm(Weighted):
    """A member of the Minkowski family."""

    def _order(self, n_features: int) -> float:
        """Return p."""
        raise NotImplementedError

    def _measure(self, pairs: Pairs) -> Array:
        return _norm(pairs, self._order(pairs.n_features), self.weights)

    def _one_pass(self, *arrays: AnyArray) -> Metric | None:
        p = self._order(arrays[0].shape[-1])
        if p in (1, math.inf):
            return self
        return (
            _Unscaled() if p == 2 and self.weights is None and all(map(_moderate, arrays)) else None
        )

    def _scales(self, p: float) -> AnyArray | None:
        return self.weights if p == 1 else root_of_weights(self.weights, p)

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        p = self._order(sample.shape[1])
        if p == 2:
            return by_inner_product(sample, self._scales(p))
        if p == 1 and sample.shape[1] > UNROLLED:
            return by_quantising(sample, self.weights)
        if 1 < p <= 8 or (p >= 1 and sample.dtype == np.float64):
            return by_rounding(sample, self._scales(p), p, _plain_norm(p))
        return super()._lower_bound(sample) if p >= 1 else None

    def _axis_scales(self, n_features: int) -> AnyArray | None:
        p = self._order(n_features)
        if p < 0.25:  # Its root magnifies rounding errors beyond the tree's allowance.
            return None
        scales = self._scales(p)
        return np.ones(n_features) if scales is None else scales


class Minkowski(_Norm):
    r"""The distance :math:`\left(\sum_k w_k |x_k - y_k|^p\right)^{1/p}`.

    Parameters
    ----------
    p : float or None, default 2
        Any positive number, or infinity. ``None`` is the paper's choice, the number of features,
        which is also named ``"minkowski_d"``. It may be traced, which is slower.
    weights : array of shape (features,), optional
        The :math:`w_k`, 1 by default. At an infinite ``p`` they act as in :class:`Chebyshev`.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> round(float(ihc.metrics.Minkowski(p=3)([0, 0, 0], [3, 4, 5])), 4)
    6.0
    """

    p: Any = dataclasses.field(default=2.0, metadata={"static": lambda self: self._fixed})
    #: Whether ``p`` was known when the metric was made ready, so that code is compiled for it.
    _fixed: bool = dataclasses.field(
        default=False, init=False, repr=False, compare=False, metadata={"static": True}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p is not None and not (traced(self.p) and np.shape(self.p) == ()):
            p: Any = self.p.tolist() if isinstance(self.p, np.ndarray | Array) else self.p
            real = isinstance(p, numbers.Real) and not isinstance(p, bool) and float(p) > 0
            if not real and not (isinstance(p, list) and np.all(np.greater(p, 0))):
                raise ValueError(f"p must be a positive number or infinity, but is {self.p!r}.")
            vars(self)["p"] = float(p) if real else np.array(p)  # Several are for jax.vmap.

    def _ready(self, n_features: int, dtype: Any) -> Self:
        if np.shape(self.p) != ():
            raise ValueError(f"p must be one number, but has shape {np.shape(self.p)}.")
        checked = dataclasses.replace(self)
        ready = _Norm._ready(checked, n_features, dtype)
        if traced(self.p):
            vars(ready)["p"] = self.p.astype(dtype)
        else:
            vars(ready).update(p=checked.p, _fixed=True)
        return ready

    def _order(self, n_features: int) -> float:
        return float(n_features) if self.p is None else float(self.p)

    def _measure(self, pairs: Pairs) -> Array:
        if traced(self.p):
            return _any_norm(pairs, self.p, self.weights)
        return super()._measure(pairs)

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        return None if traced(self.p) else super()._lower_bound(sample)


class Euclidean(_Norm):
    r"""The straight-line distance, :math:`\sqrt{\sum_k w_k (x_k - y_k)^2}`."""

    def _order(self, n_features: int) -> float:
        return 2.0


class Manhattan(_Norm):
    r"""The city-block distance, :math:`\sum_k w_k |x_k - y_k|`."""

    def _order(self, n_features: int) -> float:
        return 1.0


class Chebyshev(_Norm):
    r"""The largest difference in any feature, :math:`\max_{k : w_k > 0} s_k |x_k - y_k|`.

    Parameters
    ----------
    weights : array of shape (features,), optional
        As in SciPy, a weight of 0 leaves a feature out, and all others count alike. This is the
        limit of :class:`Minkowski` as ``p`` grows.
    scales : array of shape (features,), optional
        The :math:`s_k`, 1 by default.
    """

    scales: AnyArray | None = dataclasses.field(default=None, kw_only=True)

    _FACTORS = ("weights", "scales")

    def _order(self, n_features: int) -> float:
        return math.inf

    def _scales(self, p: float) -> AnyArray | None:
        used = super()._scales(p)
        return self.scales if used is None else weigh(used, self.scales)

    def _measure(self, pairs: Pairs) -> Array:
        return pairs.max(_gap, self._scales(math.inf))


class Canberra(Weighted):
    r"""The distance :math:`\sum_k w_k |x_k - y_k| / (|x_k| + |y_k|)`, in which 0/0 counts as 0."""

    def _measure(self, pairs: Pairs) -> Array:
        def term(a: Array, b: Array, weight: Array | None) -> Array:
            # The sum can overflow only if both values are huge, and then a quarter of each serves.
            fit = jnp.where(jnp.abs(b) > 1, 0.25, jnp.ones_like(b))
            a, b = a * fit, b * fit
            size = jnp.abs(a) + jnp.abs(b)
            return weigh(divide(jnp.abs(a - b), jnp.where(size == 0, 1, size)), weight)

        return pairs.sum(term, self.weights)

    def _axis_scales(self, n_features: int) -> AnyArray:
        return np.ones(n_features) if self.weights is None else self.weights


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
