"""The paper's five metrics, each as its formula.

``pairs.sum(term)`` adds ``term(x_k, y_k)`` over the features, for one pair of rows or for a tile of
them. The weights, the guard against overflow and the lower bounds come from the base classes, in
``_bounds.py``. They hold for these formulas alone, so an edit here is refused. To try another
formula, pass ``metric=lambda x, y: ...``, or subclass ``Metric`` and write ``distance``.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any, Self

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from ihc_jax.common.arrays import AnyArray, needs_jax
from ihc_jax.metrics.base import LowerBound
from ihc_jax.metrics.bounds import (
    Gaps,
    Norm,
    SumOfRatios,
    check_formula,
    power,
    ratio,
    root,
    sqrt,
    traced_norm,
)
from ihc_jax.metrics.pairs import Pairs, weigh


class Euclidean(Norm):
    r"""The straight-line distance, :math:`\sqrt{\sum_k w_k (x_k - y_k)^2}`.

    Parameters
    ----------
    weights : array of shape (features,), optional
        The :math:`w_k`, 1 by default. Most other metrics take them too.
    """

    _ORDER = 2.0

    def _formula(self, pairs: Pairs | Gaps) -> Array:
        return sqrt(pairs.sum(lambda x, y: (x - y) ** 2))


class Manhattan(Norm):
    r"""The city-block distance, :math:`\sum_k w_k |x_k - y_k|`."""

    _ORDER = 1.0

    def _formula(self, pairs: Pairs | Gaps) -> Array:
        return pairs.sum(lambda x, y: abs(x - y))


class Canberra(SumOfRatios):
    r"""The distance :math:`\sum_k w_k |x_k - y_k| / (|x_k| + |y_k|)`, in which 0/0 counts as 0."""

    def _term(self, x: Array, y: Array) -> Array:
        return ratio(abs(x - y), abs(x) + abs(y))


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

    def _formula(self, pairs: Pairs | Gaps) -> Array:
        return pairs.max(lambda x, y: abs(x - y))

    def _scales(self, n_features: int) -> AnyArray | None:
        used = super()._scales(n_features)
        return self.scales if used is None else weigh(used, self.scales)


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

    def _formula(self, pairs: Pairs | Gaps) -> Array:
        p = self._order(pairs.n_features)
        if p == math.inf:
            return Chebyshev()._formula(pairs)
        return root(pairs.sum(lambda x, y: power(abs(x - y), p)), p)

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

    def _order(self, n_features: int) -> float:
        return float(n_features) if self.p is None else float(self.p)

    def _measure(self, pairs: Pairs) -> Array:
        if needs_jax(self.p):
            return traced_norm(pairs, self.p, self.weights)
        return super()._measure(pairs)

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        return None if needs_jax(self.p) else super()._lower_bound(sample)


check_formula(Euclidean(), 13)
check_formula(Manhattan(), 19)
check_formula(Canberra(), 17 / 7)
check_formula(Chebyshev(), 12)
check_formula(Minkowski(3), 1819 ** (1 / 3))
