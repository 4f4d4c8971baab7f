"""Cross-validated comparisons of metrics and gravities, and the paper's study.

:func:`compare` scores metrics and gravities on your data, and :func:`recommend` chooses among them.
:func:`run` scores them on the fifteen data sets of Lopes and Ribeiro (2015), and
:mod:`~ihc_jax.study.paper` holds the results against what they report.
:mod:`~ihc_jax.study.confirmation` tests their conclusions on other data.
"""

from ihc_jax.estimators import Preparer
from ihc_jax.study import confirmation, paper
from ihc_jax.study._cache import cached_run
from ihc_jax.study._compare import compare
from ihc_jax.study._documents import as_latex as as_latex, render as render, to_latex
from ihc_jax.study._engine import GRAVITIES, METRICS
from ihc_jax.study._figures import plot_averages, plot_ranking, plot_scores
from ihc_jax.study._folds import folds
from ihc_jax.study._friedman import friedman, plot_critical_difference
from ihc_jax.study._means import means, rank
from ihc_jax.study._recommend import (
    MAX_INPUTS as MAX_INPUTS,
    MAX_ROWS as MAX_ROWS,
    carry_out as carry_out,
    plan as plan,
    recommend,
)
from ihc_jax.study._recommendation import (
    Recommendation,
    conclusions as conclusions,
    ranking_table as ranking_table,
)
from ihc_jax.study._run import run
from ihc_jax.study._scores import score as score
from ihc_jax.study._statistics import DECIMALS as DECIMALS, corrected_t, hodges_lehmann, signed_rank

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
