"""Distances. Wherever ``metric=`` is taken, it may be a name, a metric object or a function."""

from ihc_jax.metrics._base import Metric
from ihc_jax.metrics._fitted import HEOM, HVDM, VDM, Gower, Mahalanobis, SEuclidean
from ihc_jax.metrics._others import (
    BrayCurtis,
    Correlation,
    Cosine,
    Hamming,
    Hassanat,
    Haversine,
    Jaccard,
    NanEuclidean,
    Spearman,
    SqEuclidean,
)
from ihc_jax.metrics._paper import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from ihc_jax.metrics._resolve import NAMES, MetricLike, Projected, WeightedSum, resolve
from ihc_jax.metrics._special import Precomputed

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
