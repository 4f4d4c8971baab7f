"""Distances. Wherever ``metric=`` is taken, it may be a name, one of these or a JAX function."""

from ihc_jax.metrics._base import Metric
from ihc_jax.metrics._norms import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from ihc_jax.metrics._resolve import NAMES, MetricLike, resolve

__all__ = [
    "NAMES",
    "Canberra",
    "Chebyshev",
    "Euclidean",
    "Manhattan",
    "Metric",
    "MetricLike",
    "Minkowski",
    "resolve",
]
