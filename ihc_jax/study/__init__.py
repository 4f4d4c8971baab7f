"""Cross-validated comparisons of metrics and gravities, and the paper's study."""

from ihc_jax.study._compare import GRAVITIES, METRICS, compare, run
from ihc_jax.study._folds import folds

__all__ = ["GRAVITIES", "METRICS", "compare", "folds", "run"]
