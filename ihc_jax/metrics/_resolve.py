"""The one place where a name, an object or a function becomes a metric."""

import difflib
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from jax import Array

from ihc_jax.common import traced, warn_ignored
from ihc_jax.metrics._angles import Correlation, Cosine, Spearman
from ihc_jax.metrics._base import Function, Metric
from ihc_jax.metrics._bounded import Hamming, Hassanat
from ihc_jax.metrics._haversine import Haversine
from ihc_jax.metrics._mixed import HEOM, Gower
from ihc_jax.metrics._norms import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski, SqEuclidean
from ihc_jax.metrics._precomputed import Precomputed, check_alone
from ihc_jax.metrics._ratios import BrayCurtis, Jaccard
from ihc_jax.metrics._standardised import Mahalanobis, SEuclidean
from ihc_jax.metrics._value_difference import HVDM, VDM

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
    "precomputed": Precomputed(),
}

#: Every name that ``metric=`` accepts.
NAMES = tuple(_NAMED)
#: The paper's five, in its order.
PAPER_METRICS = ("euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d")


def resolve(metric: MetricLike, p: float = 2) -> Metric:
    """Return the metric that a name, a metric object or a JAX function stands for.

    Parameters
    ----------
    metric : str, Metric or callable
        One of ``NAMES``, a metric object, or a JAX function of two vectors.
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
        f"Unknown metric {metric!r}.{hint} Give a metric object, a JAX function of two vectors, "
        f"or one of: {', '.join(NAMES)}."
    )


def uses_p(metric: MetricLike) -> bool:
    return isinstance(metric, str) and metric == "minkowski"


def _is_default(p: float) -> bool:
    return not traced(p) and bool(np.all(p == 2))


def resolve_one(metric: MetricLike, p: float) -> Metric:
    """Resolve the metric of a call. As in scikit-learn, one that is named overrides ``p``."""
    if _is_default(p):
        return resolve("euclidean" if uses_p(metric) else metric)
    if not uses_p(metric):
        warn_ignored("p", p, f"metric={metric!r} overrides it. Leave out one of the two.")
    return resolve(metric, p)


def resolve_all(metrics: Sequence[MetricLike], p: float) -> list[Metric]:
    """Resolve a list of candidates, of which one must use ``p`` if it is given."""
    if not (_is_default(p) or any(map(uses_p, metrics))):
        raise ValueError(
            f"p={p!r} is the order of 'minkowski', which is not among the metrics. Add it to them."
        )
    resolved = [resolve(metric, p) for metric in metrics]
    check_alone(resolved)
    return resolved
