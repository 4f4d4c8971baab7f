"""The one place where a name, an object or a function becomes a metric."""

from __future__ import annotations

import dataclasses
import difflib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from ihc_jax.common.arrays import AnyArray, needs_jax
from ihc_jax.common.checks import as_array
from ihc_jax.common.messages import warn_ignored
from ihc_jax.common.pytrees import parts_of
from ihc_jax.core.arrays import broadcasting
from ihc_jax.metrics.angles import Correlation, Cosine, Spearman
from ihc_jax.metrics.base import Metric, Weighted, is_builtin
from ihc_jax.metrics.functions import Function
from ihc_jax.metrics.mixed import HEOM, Gower, Heterogeneous
from ihc_jax.metrics.others import (
    BrayCurtis,
    Hamming,
    Hassanat,
    Haversine,
    Jaccard,
    NanEuclidean,
    SqEuclidean,
    zero_if_equal,
)
from ihc_jax.metrics.paper import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from ihc_jax.metrics.scaled import Mahalanobis, Scaled, SEuclidean
from ihc_jax.metrics.special import Precomputed, check_alone
from ihc_jax.metrics.value_difference import HVDM, VDM, ClassConditional


class WeightedSum(Weighted):
    r"""A sum of metrics, :math:`\sum_m w_m d_m(x, y)`.

    It takes missing values, or categories, if all its members do. ``fit`` fits each of them.

    Parameters
    ----------
    metrics : list of str, Metric or callable
    weights : array of shape (metrics,), optional
        The :math:`w_m`, 1 by default.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.WeightedSum(["manhattan", "chebyshev"], weights=[1, 10])
    >>> float(metric([0, 0], [3, 4]))
    47.0
    """

    metrics: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.metrics, str) or not isinstance(self.metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {self.metrics!r}.")
        object.__setattr__(self, "metrics", tuple(resolve(metric) for metric in self.metrics))
        if not self.metrics:
            raise ValueError("metrics is empty. Give at least one.")

    @property
    def _allows_nan(self) -> bool:
        return all(metric._allows_nan for metric in self.metrics)

    @property
    def _takes_categories(self) -> bool:
        return all(metric._takes_categories for metric in self.metrics)

    @property
    def _fitted(self) -> bool:
        return all(metric._fitted for metric in self.metrics)

    def _of(self, metrics: Iterable[Metric]) -> Self:
        return dataclasses.replace(self, metrics=tuple(metrics))

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the sum with each member fitted to these rows."""
        return self._of(metric.fit(X, y) for metric in self.metrics)

    def _for_table(self, categorical: Sequence[int], names: Sequence[str]) -> Self:
        return self._of(metric._for_table(categorical, names) for metric in self.metrics)

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        members = self._of(metric._ready(n_features, dtype) for metric in self.metrics)
        return Weighted._ready(members, n_features, dtype)

    def _check(self, n_features: int) -> None:
        count = len(self.metrics)
        if self.weights is not None and self.weights.shape != (count,):
            raise ValueError(
                f"weights has shape {self.weights.shape} but there are {count} metrics. "
                "Give one weight for each."
            )
        super()._check(count)

    def _total(self, terms: Sequence[Array]) -> Array:
        if self.weights is not None:  # A weight of 0 silences even a distance that overflowed.
            terms = [
                w * jnp.where((w == 0) & jnp.isinf(term), 0, term)
                for w, term in zip(self.weights, terms, strict=True)
            ]
        return sum(terms[1:], terms[0])

    def _formula(self, x: Array, y: Array) -> Array:
        return self._total([metric._defined(x, y) for metric in self.metrics])


class Projected(Metric):
    r"""Another metric after a linear map, :math:`d((x - o) A, (y - o) A)`.

    :func:`ihc_jax.learn_spheres` learns one. A search under it measures every pair.

    Parameters
    ----------
    matrix : array of shape (features, outputs), or (features,) to scale each column
        The :math:`A` above.
    metric : str, Metric or callable, default "euclidean"
        One that needs no statistics.
    origin : array of shape (features,), optional
        The :math:`o` above. One near the rows keeps their digits, if they are far from 0.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Projected([[1], [1]])([0, 0], [3, 4]))
    7.0
    """

    matrix: AnyArray
    metric: Any = "euclidean"
    origin: AnyArray = None

    def __post_init__(self) -> None:
        vars(self).update(matrix=as_array(self.matrix, "matrix"), metric=resolve(self.metric))
        if self.origin is not None:
            vars(self)["origin"] = as_array(self.origin, "origin")

    @staticmethod
    @broadcasting
    def _apply(matrix: Array, rows: Array) -> Array:
        """Multiply rows by a matrix, or each column by a factor."""
        return rows * matrix if matrix.ndim == 1 else jnp.dot(rows, matrix, precision="highest")

    def _ready(self, n_features: int, dtype: DTypeLike) -> Any:
        origin = np.zeros(n_features) if self.origin is None else self.origin
        shape = self.matrix.shape
        if len(shape) > 2 or not shape[:1] == origin.shape == (n_features,):
            raise ValueError(
                f"matrix has shape {shape} and origin {origin.shape}, but the rows have "
                f"{n_features} features. Give each a row for each feature."
            )
        inner = self.metric._ready(shape[-1], dtype)
        return Projected(self.matrix.astype(dtype), inner, origin.astype(dtype))

    def _formula(self, x: Array, y: Array) -> Array:
        images = (self._apply(self.matrix, rows - self.origin) for rows in (x, y))
        return zero_if_equal(x, y, self.metric._measure(*images))


MetricLike = str | Metric | Callable[[Array, Array], Array]

_NAMED: dict[str, Metric] = {
    "euclidean": Euclidean(),
    "manhattan": Manhattan(),
    "cityblock": Manhattan(),
    "canberra": Canberra(),
    "chebyshev": Chebyshev(),
    "minkowski": Minkowski(),
    "minkowski_d": Minkowski(p=None),
    "seuclidean": SEuclidean(),
    "mahalanobis": Mahalanobis(),
    "cosine": Cosine(),
    "correlation": Correlation(),
    "spearman": Spearman(),
    "hamming": Hamming(),
    "hassanat": Hassanat(),
    "gower": Gower(),
    "heom": HEOM(),
    "hvdm": HVDM(),
    "vdm": VDM(),
    "l1": Manhattan(),
    "l2": Euclidean(),
    "sqeuclidean": SqEuclidean(),
    "braycurtis": BrayCurtis(),
    "jaccard": Jaccard(),
    "haversine": Haversine(),
    "nan_euclidean": NanEuclidean(),
    "precomputed": Precomputed(),
}

#: Every name that ``metric=`` accepts.
NAMES = tuple(_NAMED)
#: The paper's five, in its order.
PAPER_METRICS = ("euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d")


def resolve(metric: MetricLike, p: float = 2) -> Metric:
    """Return the metric that a name, a metric object or a function stands for.

    Parameters
    ----------
    metric : str, Metric or callable
        One of ``NAMES``, a metric object, or a function of two vectors.
    p : float, default 2
        The order of ``"minkowski"``. Other metrics ignore it.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.metrics.resolve("minkowski", p=3)
    Minkowski(weights=None, p=3.0)
    """
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, type):
        raise ValueError(f"metric is a class. Pass an instance of it: {metric.__name__}().")
    if callable(metric):
        # A pytree's settings must be hashable.
        return Function(metric if isinstance(metric, Hashable) else functools.partial(metric))
    if isinstance(metric, str) and metric in _NAMED:
        return Minkowski(p) if metric == "minkowski" else _NAMED[metric]
    near = difflib.get_close_matches(str(metric).lower(), NAMES, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(
        f"Unknown metric {metric!r}.{hint} Give a metric object, a function of two vectors, "
        f"or one of: {', '.join(NAMES)}."
    )


def uses_p(metric: MetricLike) -> bool:
    return isinstance(metric, str) and metric == "minkowski"


def _is_default(p: float) -> bool:
    return not needs_jax(p) and bool(np.all(p == 2))


def resolve_one(metric: MetricLike, p: float) -> Metric:
    """Resolve the metric of a call. As in scikit-learn, one that is named overrides ``p``."""
    if _is_default(p):
        return resolve("euclidean" if uses_p(metric) else metric)
    if not uses_p(metric):
        warn_ignored("p", p, f"metric={metric!r} overrides it. Leave out one of the two.")
    return resolve(metric, p)


def resolve_with(metric: MetricLike, p: float, parameters: Mapping[str, Any] | None) -> Metric:
    """Resolve an estimator's metric, with scikit-learn's ``metric_params``."""
    if not isinstance(parameters, Mapping | None):
        raise ValueError(f"metric_params must be a dict or None, but is {parameters!r}.")
    if not parameters:
        return resolve_one(metric, p)
    if callable(metric) and not isinstance(metric, Metric | type):
        return resolve_one(functools.partial(metric, **parameters), p)
    given = {key: value for key, value in parameters.items() if value is not None}
    if uses_p(metric) and "p" in given:
        if not _is_default(p):
            warn_ignored("p", p, "the one in metric_params overrides it.")
        p = given.pop("p")
    resolved: Any = resolve(metric, p) if uses_p(metric) and given else resolve_one(metric, p)
    if "V" in given and isinstance(resolved, SEuclidean):
        resolved = Euclidean(weights=1 / as_array(given.pop("V"), "V"))
    elif "V" in given and isinstance(resolved, Mahalanobis):
        given["VI"] = np.linalg.inv(as_array(given.pop("V"), "V"))
    fields = {{"w": "weights", "VI": "inverse_covariance"}.get(k, k): v for k, v in given.items()}
    known = [field.name for field in dataclasses.fields(resolved) if field.name[0] != "_"]
    if unknown := fields.keys() - known:
        raise ValueError(f"metric_params has {sorted(unknown)}, but {resolved!r} takes {known}.")
    return dataclasses.replace(resolved, **fields)


def resolve_all(metrics: Sequence[MetricLike], p: float) -> list[Metric]:
    """Resolve a list of candidates, of which one must use ``p`` if it is given."""
    if not (_is_default(p) or any(map(uses_p, metrics))):
        raise ValueError(
            f"p={p!r} is the order of 'minkowski', which is not among the metrics. Add it to them."
        )
    resolved = [resolve(metric, p) for metric in metrics]
    check_alone(resolved)
    return resolved


def learns_nothing(metric: Metric, rows: AnyArray, codes: AnyArray) -> bool:
    """Tell whether fitting the metric to these rows leaves it as it is."""
    if isinstance(metric, WeightedSum):
        return all(learns_nothing(part, rows, codes) for part in metric.metrics)
    return metric.fit(rows, codes) is metric


def may_hold_statistics(metric: Metric) -> bool:
    """Tell whether any part of the metric has been fitted, or is a user's, and so may have been."""
    return not is_builtin(metric) or any(part._fitted for part in parts_of(metric, Scaled))


def takes_any_codes(metric: Metric, columns: Sequence[int]) -> bool:
    """Tell whether a fitted metric compares these columns for equality alone."""
    return all(
        isinstance(part, Heterogeneous)
        and not np.take(part._inverse_spread, columns).any()  # type: ignore[arg-type]
        and not (isinstance(part, ClassConditional) and {*columns} & {*part.categorical})
        for part in parts_of(metric, Scaled)
    )
