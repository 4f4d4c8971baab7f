"""Distances. Wherever ``metric=`` is taken, it may be a name, a metric object or a function."""

from .angles import Correlation, Cosine, Spearman
from .base import Metric
from .combined import Projected, WeightedSum
from .mixed import HEOM, Gower
from .names import NAMES, MetricLike, resolve
from .others import BrayCurtis, Hamming, Hassanat, Haversine, Jaccard, NanEuclidean, SqEuclidean
from .paper import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski
from .scaled import Mahalanobis, SEuclidean
from .special import Precomputed
from .value_difference import HVDM, VDM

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
