"""Cross-validated comparisons of metrics and gravities, and the paper's study.

:func:`compare` scores metrics and gravities on your data. :func:`run` does so on the fifteen data
sets of Lopes and Ribeiro (2015), and :func:`claims` holds its results against what they report.
"""

from ihc_jax.study._cache import cached_run
from ihc_jax.study._claims import checks, claims, verdict
from ihc_jax.study._compare import GRAVITIES, METRICS, compare, run
from ihc_jax.study._evidence import best_metrics, stated_tests
from ihc_jax.study._figures import plot_averages, plot_scores
from ihc_jax.study._folds import folds
from ihc_jax.study._means import means
from ihc_jax.study._paper import algorithm_name, paper_table
from ihc_jax.study._preparation import Preparer
from ihc_jax.study._ranking import plot_ranking, rank
from ihc_jax.study._recommend import Recommendation, recommend
from ihc_jax.study._statistics import corrected_t, holm, signed_rank

__all__ = [
    "GRAVITIES",
    "METRICS",
    "Preparer",
    "Recommendation",
    "algorithm_name",
    "best_metrics",
    "cached_run",
    "checks",
    "claims",
    "compare",
    "corrected_t",
    "folds",
    "holm",
    "means",
    "paper_table",
    "plot_averages",
    "plot_ranking",
    "plot_scores",
    "rank",
    "recommend",
    "run",
    "signed_rank",
    "stated_tests",
    "verdict",
]
