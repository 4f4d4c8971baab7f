"""The paper's five metrics as classes. Their formulas are in ``core/metrics.py``."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from ..common import AnyArray, needs_jax
from ..core import metrics as formulas
from ..core.arrays import capped, constant, power, ratio, where
from ..core.search import Embedding
from .base import Metric, Weighted, given, weigh
from .own import edited


class Norm(Weighted):
    """A member of the Minkowski family. A subclass gives its order."""

    _ORDER = math.nan
    _ON_NUMPY = True

    def _order(self, n_features: int) -> Any:
        """Return p."""
        return self._ORDER

    def _scales(self, n_features: int) -> AnyArray | None:
        """Return the factors on the differences that have the effect of the weights."""
        if self.weights is None:
            return None
        if (p := self._order(n_features)) == math.inf:
            return _counting(self.weights)
        return power(self.weights, 1 / p)

    def _formula(self, x: Array, y: Array) -> Array:
        infinite = self._order(x.shape[-1]) == math.inf
        return self._norm(x, y, self._scales(x.shape[-1]) if infinite else self.weights)

    def _norm(self, x: Array, y: Array, weights: Array | None = None) -> Array:
        p = self._order(x.shape[-1])
        if _is_chebyshev(p, x):
            return formulas.chebyshev(
                x, y, *given(weights if p == math.inf else _counting(weights))
            )
        if p in (1, 2):
            return (formulas.manhattan if p == 1 else formulas.euclidean)(x, y, *given(weights))
        if x.dtype == np.float64 and p % 1 == 0 and 8 % p and p <= 1024 and not edited("minkowski"):
            return formulas.minkowski(x, y, p, weights, _quick_root)
        return formulas.minkowski(x, y, p, *given(weights))

    def _embedding(self, n_features: int) -> Embedding | None:
        if needs_jax(p := self._order(n_features)) or p != 2:
            return None
        return Embedding(weights=1 if self.weights is None else self.weights)


def _quick_root(powers: Array, exponent: float) -> Array:
    """Take a whole root of a scaled sum in float64, whose logarithm XLA does not vectorise.

    Two terms of a series mend a guess in float32.
    """
    guess = constant(power(powers.astype(np.float32), exponent)).astype(powers.dtype)
    excess = ratio(powers, guess ** round(1 / exponent)) - 1
    step = guess * excess * exponent * (1 - excess * (1 - exponent) / 2)
    return guess + where(guess < np.inf, step, 0)


def _is_chebyshev(p: Any, like: Array) -> Any:
    """Tell whether p is so large that the largest difference is the norm, to rounding."""
    return p > 8 / float(np.finfo(like.dtype).eps)


def _counting(weights: AnyArray | None) -> AnyArray | None:
    """Return what weights come to as p grows: 1 for each that is not 0."""
    return None if weights is None else (weights > 0).astype(weights.dtype)


class Euclidean(Norm):
    r"""The straight-line distance, :math:`\sqrt{\sum_k w_k (x_k - y_k)^2}`.

    Parameters
    ----------
    weights : array of shape (features,), optional
        The :math:`w_k`, 1 by default. Most other metrics take them too.
    """

    _ORDER = 2.0
    _CALLS = ("euclidean",)
    _KEEPS_NAN = True


class Manhattan(Norm):
    r"""The city-block distance, :math:`\sum_k w_k |x_k - y_k|`."""

    _ORDER = 1.0
    _CALLS = ("manhattan",)
    _KEEPS_NAN = True


class Canberra(Weighted):
    r"""The distance :math:`\sum_k w_k |x_k - y_k| / (|x_k| + |y_k|)`, in which 0/0 counts as 0."""

    _CALLS = ("canberra",)
    _KEEPS_NAN = _ON_NUMPY = True

    def _formula(self, x: Array, y: Array) -> Array:
        return formulas.canberra(x, y, *given(self.weights))


class Chebyshev(Norm):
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

    _ORDER = math.inf
    _FACTORS = ("weights", "scales")
    _CALLS = ("chebyshev",)

    def _scales(self, n_features: int) -> AnyArray | None:
        return weigh(_counting(self.weights), self.scales)


class Minkowski(Norm):
    r"""The distance :math:`\left(\sum_k w_k |x_k - y_k|^p\right)^{1/p}`.

    Parameters
    ----------
    p : float or None, default 2
        Any positive number, or infinity. ``None`` is the paper's choice, the number of features,
        after de Geer (1995). That is named ``"minkowski_d"``. It may be traced, which is slower.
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

    _CALLS = ("euclidean", "manhattan", "chebyshev", "minkowski")

    def _formula(self, x: Array, y: Array) -> Array:
        if not needs_jax(self.p):
            return super()._formula(x, y)
        infinite = _is_chebyshev(self.p, x)
        finite = formulas.minkowski(x, y, jnp.where(infinite, 1, self.p), self.weights)
        return jnp.where(infinite, formulas.chebyshev(x, y, _counting(self.weights)), finite)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p is not None and not (needs_jax(self.p) and np.shape(self.p) == ()):
            p: Any = self.p.tolist() if isinstance(self.p, np.ndarray | Array) else self.p
            real = isinstance(p, numbers.Real) and not isinstance(p, bool) and float(p) > 0
            if not real and not (isinstance(p, list) and np.all(np.greater(p, 0))):
                raise ValueError(f"p must be a positive number or infinity, but is {self.p!r}.")
            vars(self)["p"] = float(p) if real else np.array(p)  # Several are for jax.vmap.

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        if np.shape(self.p) != ():
            raise ValueError(f"p must be one number, but has shape {np.shape(self.p)}.")
        checked = dataclasses.replace(self)
        ready = Norm._ready(checked, n_features, dtype)
        if needs_jax(self.p):
            vars(ready)["p"] = self.p.astype(dtype)
        else:
            vars(ready).update(p=checked.p, _fixed=True)
        return ready

    def _order(self, n_features: int) -> Any:
        if self.p is None:
            return float(n_features)
        return self.p if needs_jax(self.p) else float(self.p)


def unscaled_norm(p: float, weights: AnyArray, x: Array, y: Array) -> Array:
    """Return a p-norm in one pass. An overflow or an underflow only makes it too small."""
    return power(capped(formulas.total(lambda a, b: power(abs(a - b), p), x, y, weights)), 1 / p)


def cheap_bound(metric: Metric, n_features: int) -> Callable[[Array, Array], Array] | None:
    """Return a lower bound on a Minkowski distance, at an order whose powers seldom overflow."""
    if not isinstance(metric, Minkowski) or metric._own or needs_jax(metric.p):
        return None
    p = metric._order(n_features)
    return functools.partial(unscaled_norm, p, metric.weights) if 1 < p <= 16 else None
