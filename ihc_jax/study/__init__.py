"""Cross-validated comparisons of metrics and gravities, and the paper's study.

:func:`compare` scores metrics and gravities on your data, and :func:`recommend` chooses among them.
:func:`run` scores them on the fifteen data sets of Lopes and Ribeiro (2015), and
:mod:`~ihc_jax.study.paper` holds the results against what they report.
:mod:`~ihc_jax.study.confirmation` tests their conclusions on other data.
"""

from ..estimators.prepared import Preparer
from . import confirmation, paper
from ._friedman import friedman, plot_critical_difference
from ._run import cached_run, run
from .engine import GRAVITIES, METRICS, compare, folds
from .figures import plot_averages, plot_ranking, plot_scores, to_latex
from .recommendation import Recommendation
from .selection import recommend
from .statistics import corrected_t, hodges_lehmann, means, rank, signed_rank

__all__ = [
    "GRAVITIES",
    "METRICS",
    "Preparer",
    "Recommendation",
    "cached_run",
    "compare",
    "confirmation",
    "corrected_t",
    "folds",
    "friedman",
    "hodges_lehmann",
    "means",
    "paper",
    "plot_averages",
    "plot_critical_difference",
    "plot_ranking",
    "plot_scores",
    "rank",
    "recommend",
    "run",
    "signed_rank",
    "to_latex",
]
