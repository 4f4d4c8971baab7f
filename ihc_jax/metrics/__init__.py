"""Distances. Wherever ``metric=`` is taken, it may be a name, a metric object or a JAX function."""

from ihc_jax.metrics._angles import Correlation, Cosine, Spearman
from ihc_jax.metrics._base import Metric, symmetric as symmetric
from ihc_jax.metrics._bounded import Hamming, Hassanat
from ihc_jax.metrics._choice import (
    OneOf as OneOf,
    chosen as chosen,
    each_of as each_of,
    one_of as one_of,
)
from ihc_jax.metrics._haversine import Haversine
from ihc_jax.metrics._internal import (
    allows_nan as allows_nan,
    axis_scales as axis_scales,
    fitted as fitted,
    learns_nothing as learns_nothing,
    lower_bound as lower_bound,
    may_hold_statistics as may_hold_statistics,
    measure as measure,
    one_pass as one_pass,
    ready as ready,
    takes_any_codes as takes_any_codes,
    takes_categories as takes_categories,
    to_columns as to_columns,
    with_columns as with_columns,
)
from ihc_jax.metrics._lower_bounds import SAMPLE as SAMPLE, LowerBound as LowerBound
from ihc_jax.metrics._mixed import HEOM, Gower
from ihc_jax.metrics._norms import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski, SqEuclidean
from ihc_jax.metrics._pairs import UNROLLED as UNROLLED, Pair as Pair, Pairs as Pairs, Tile as Tile
from ihc_jax.metrics._precomputed import (
    Precomputed,
    check_precomputed as check_precomputed,
    refusal as refusal,
)
from ihc_jax.metrics._profiles import Profiles as Profiles
from ihc_jax.metrics._ratios import BrayCurtis, Jaccard
from ihc_jax.metrics._resolve import (
    NAMES,
    PAPER_METRICS as PAPER_METRICS,
    MetricLike,
    resolve,
    resolve_all as resolve_all,
    resolve_one as resolve_one,
    uses_p as uses_p,
)
from ihc_jax.metrics._standardised import Mahalanobis, SEuclidean
from ihc_jax.metrics._sum import WeightedSum
from ihc_jax.metrics._value_difference import HVDM, VDM, ClassConditional as ClassConditional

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
    "Precomputed",
    "SEuclidean",
    "Spearman",
    "SqEuclidean",
    "WeightedSum",
    "resolve",
]
