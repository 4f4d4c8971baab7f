"""Distances. Wherever ``metric=`` is taken, it may be a name, one of these or a JAX function."""

from ihc_jax.metrics._angles import Correlation, Cosine, Spearman
from ihc_jax.metrics._base import Metric
from ihc_jax.metrics._bounded import Hamming, Hassanat
from ihc_jax.metrics._mixed import HEOM, Gower
from ihc_jax.metrics._norms import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from ihc_jax.metrics._resolve import NAMES, MetricLike, resolve
from ihc_jax.metrics._standardised import Mahalanobis, SEuclidean
from ihc_jax.metrics._sum import WeightedSum
from ihc_jax.metrics._value_difference import HVDM, VDM

__all__ = [
    "HEOM",
    "HVDM",
    "NAMES",
    "VDM",
    "Canberra",
    "Chebyshev",
    "Correlation",
    "Cosine",
    "Euclidean",
    "Gower",
    "Hamming",
    "Hassanat",
    "Mahalanobis",
    "Manhattan",
    "Metric",
    "MetricLike",
    "Minkowski",
    "SEuclidean",
    "Spearman",
    "WeightedSum",
    "resolve",
]
