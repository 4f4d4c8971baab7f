"""Distances. Wherever ``metric=`` is taken, it may be a name, a metric object or a function."""

from ihc_jax.metrics.angles import Correlation, Cosine, Spearman
from ihc_jax.metrics.base import Metric
from ihc_jax.metrics.combined import Projected, WeightedSum
from ihc_jax.metrics.mixed import HEOM, Gower
from ihc_jax.metrics.names import NAMES, MetricLike, resolve
from ihc_jax.metrics.others import (
    BrayCurtis,
    Hamming,
    Hassanat,
    Haversine,
    Jaccard,
    NanEuclidean,
    SqEuclidean,
)
from ihc_jax.metrics.paper import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from ihc_jax.metrics.scaled import Mahalanobis, SEuclidean
from ihc_jax.metrics.special import Precomputed
from ihc_jax.metrics.value_difference import HVDM, VDM

__all__ = [
    "HEOM",
    "HVDM",
    "NAMES",
    "VDM",
    "BrayCurtis",
    "Canberra",
    "Chebyshev",
    "Correlation",
    "Cosine",
    "Euclidean",
    "Gower",
    "Hamming",
    "Hassanat",
    "Haversine",
    "Jaccard",
    "Mahalanobis",
    "Manhattan",
    "Metric",
    "MetricLike",
    "Minkowski",
    "NanEuclidean",
    "Precomputed",
    "Projected",
    "SEuclidean",
    "Spearman",
    "SqEuclidean",
    "WeightedSum",
    "resolve",
]
