"""The one place where a name, an object or a function becomes a metric."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from ..common import as_array, needs_jax, warn_ignored
from .angles import Correlation, Cosine, Spearman
from .base import Metric
from .functions import Function
from .mixed import HEOM, Gower
from .others import BrayCurtis, Hamming, Hassanat, Haversine, Jaccard, NanEuclidean, SqEuclidean
from .paper import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from .scaled import Mahalanobis, SEuclidean
from .special import Precomputed, check_alone
from .value_difference import HVDM, VDM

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
