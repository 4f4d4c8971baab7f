"""What Lopes and Ribeiro (2015) report, and how a run of the study compares with it.

Each function but :func:`table` and :func:`verdict` takes the result of
:func:`ihc_jax.study.run` on all fifteen data sets.
"""

from ihc_jax.study.paper._claims import checks, claims, verdict
from ihc_jax.study.paper._evidence import best_metrics, stated_tests
from ihc_jax.study.paper._stated import table

__all__ = ["best_metrics", "checks", "claims", "stated_tests", "table", "verdict"]
