"""Verdicts on the paper's claims, by fixed rules."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ihc_jax.datasets import info
from ihc_jax.plots import algorithm_name, metric_name
from ihc_jax.study._engine import GRAVITIES
from ihc_jax.study._statistics import DECIMALS
from ihc_jax.study.paper import _stated
from ihc_jax.study.paper._evidence import best_metrics, stated_tests, whole_study

#: How far from the paper's figure a mean lead over fifteen data sets may be.
_LEAD_TOLERANCE = 0.0025
#: The claims that carry the paper's conclusions.
_CENTRAL = [3, 7]
_VERDICTS = ("holds", "partly holds", "fails")

#: A claim's number, one statement within it, what we found, and whether that bears it out.
_Check = tuple[int, str, str, bool]


def _table_2(best: pd.DataFrame) -> Iterator[_Check]:
    for row in best.itertuples():
        where = f"{info(row.dataset).title}, {algorithm_name(row.gravity)}"
        found = f"{metric_name(row.ours)} is, by {100 * row.margin:.2f}"
        yield 1, f"{where}: {metric_name(row.paper)} is best", found, row.agrees


def _best_algorithm(mean: pd.Series) -> Iterator[_Check]:
    top = mean.groupby(["dataset", "gravity"], sort=False).max().unstack()
    for dataset, lead in (top[[1, 2]].max(axis=1) - top[0]).items():
        winner = "1-NN" if dataset == "iris" else "IHC"
        statement = f"{info(str(dataset)).title}: the best result is from {winner}"
        yield 2, statement, f"IHC leads by {100 * lead:+.2f}", (lead > 0) == (winner == "IHC")


def _significance(tests: pd.DataFrame) -> Iterator[_Check]:
    for row in tests.itertuples():
        rival = "1-NN" if row.metric == row.rival else metric_name(row.rival)
        verb = "beats" if row.significant else "does not beat"
        side = f"{metric_name(row.metric)}, {algorithm_name(row.gravity)}"
        yield (
            row.claim,
            f"{side} {verb} {rival} at {row.level}",
            f"p = {row.p_value:.2g}",
            row.agrees,
        )


def _worst(overall: pd.DataFrame) -> Iterator[_Check]:
    """Check the last two places. The paper says of Canberra's only that it holds "in general"."""
    for claim, metric, among, needed, statement in (
        (4, "chebyshev", overall, 3, "is worst on average for all three algorithms"),
        (5, "canberra", overall.drop("chebyshev"), 2, "is worst of the rest for two of the three"),
    ):
        last = among.idxmin()
        found = ", ".join(map(metric_name, last))
        yield claim, f"{metric_name(metric)} {statement}", found, (last == metric).sum() >= needed


def _tic_tac_toe(mean: pd.Series) -> Iterator[_Check]:
    scores, stated = mean["tic_tac_toe"]["chebyshev"], _stated.TIC_TAC_TOE_SCORE
    statement = f"Chebyshev scores {stated:.2%} on Tic-tac-toe for all three algorithms"
    found = ", ".join(f"{value:.2%}" for value in scores)
    yield 4, statement, found, np.allclose(scores, stated, rtol=0, atol=0.00005)


def _strengths(mean: pd.Series) -> Iterator[_Check]:
    """Check that a metric suits a set: that it is best for as many algorithms as in Table 2."""
    for claim, metric, dataset in (
        (4, "chebyshev", "ionosphere"),
        (4, "chebyshev", "iris"),
        (5, "canberra", "heart_statlog"),
        (5, "minkowski_d", "ecoli"),
        (5, "manhattan", "glass"),
    ):
        scores, needed = mean[dataset].unstack(), _stated.BEST[dataset].count(metric)
        wins = (scores.loc[metric] == scores.max()).sum()
        statement = f"{metric_name(metric)} is best on {info(dataset).title} for {needed} of 3"
        yield claim, f"{statement} algorithms", f"best for {wins}", wins >= needed


def _manhattan_lead(overall: pd.DataFrame) -> Iterator[_Check]:
    for gravity in GRAVITIES:
        lead = overall.loc["manhattan", gravity] - overall.loc["euclidean", gravity]
        if (stated := _stated.MANHATTAN_LEAD[gravity]) is None:
            statement, agrees = "trails Euclidean", lead < 0
        else:
            statement = f"leads Euclidean by {100 * stated:.2f}"
            agrees = lead > 0 and abs(lead - stated) <= _LEAD_TOLERANCE
        statement = f"{algorithm_name(gravity)}: Manhattan {statement}"
        yield 6, statement, f"leads by {100 * lead:+.2f}", agrees


def checks(results: pd.DataFrame, score: str = "f_score") -> pd.DataFrame:
    """List every statement that the paper's claims 1 to 7 make, and test each on ``results``.

    A metric "suits" a data set if it is best there for as many algorithms as in Table 2. A stated
    lead needs the same sign and a size within 0.25 points. A stated test needs the same outcome at
    the same level. The arguments are those of :func:`best_metrics`.

    Returns
    -------
    DataFrame
        A row for each statement: its ``claim``, the ``statement``, what was ``found`` (leads are
        in percentage points), and whether that ``agrees``.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> found = ihc.study.paper.checks(ihc.study.cached_run(progress=False))
    >>> found.query("claim == 4")["found"].iloc[1]
    '25.74%, 25.74%, 25.74%'
    """
    mean = whole_study(results, score).mean(axis=1).round(DECIMALS)
    overall = mean.groupby(["metric", "gravity"]).mean().round(DECIMALS).unstack()
    rows = [
        *_table_2(best_metrics(results, score)),
        *_best_algorithm(mean),
        *_significance(stated_tests(results, score)),
        *_worst(overall),
        *_tic_tac_toe(mean),
        *_strengths(mean),
        *_manhattan_lead(overall),
    ]
    table = pd.DataFrame(rows, columns=["claim", "statement", "found", "agrees"])
    return table.astype({"agrees": bool}).sort_values("claim", kind="stable", ignore_index=True)


def claims(results: pd.DataFrame, score: str = "f_score") -> pd.DataFrame:
    """Give a verdict on each of the paper's claims 1 to 7.

    A claim ``"holds"`` if all of its :func:`checks` agree, ``"partly holds"`` if at least half do,
    and ``"fails"`` otherwise. The arguments are those of :func:`best_metrics`.

    Returns
    -------
    DataFrame
        Indexed by ``claim``, with its ``statement``, how many checks ``agreed``, how many were
        ``checked``, and the ``verdict``.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.study.paper.claims(ihc.study.cached_run(progress=False)).loc[4, "verdict"]
    'holds'
    """
    table = checks(results, score).groupby("claim")["agrees"].agg(agreed="sum", checked="size")
    share = table["agreed"] / table["checked"]
    table.insert(0, "statement", pd.Series(_stated.CLAIMS))
    return table.assign(verdict=np.select([share == 1, share >= 0.5, share >= 0], _VERDICTS, ""))


def verdict(claims: pd.DataFrame) -> str:
    """Call a replication ``"full"``, ``"partial"`` or ``"failed"``, given its :func:`claims`.

    It is full if every claim holds. It has failed if most claims fail, or if both of those that
    carry the paper's conclusions do: 3, that IHC beats 1-NN, and 7, that Euclidean and Manhattan
    beat the other metrics. Otherwise it is partial.

    Examples
    --------
    >>> import pandas as pd
    >>> from ihc_jax import study
    >>> verdicts = ["holds"] * 6 + ["fails"]
    >>> study.paper.verdict(pd.DataFrame({"verdict": verdicts}, index=range(1, 8)))
    'partial'
    """
    if not (
        isinstance(claims, pd.DataFrame)
        and "verdict" in claims
        and list(claims.index) == list(_stated.CLAIMS)
        and claims["verdict"].isin(_VERDICTS).all()
    ):
        raise ValueError("claims must hold all seven verdicts. Pass study.paper.claims(results).")
    failed = claims["verdict"] == "fails"
    if failed.mean() > 0.5 or failed[_CENTRAL].all():
        return "failed"
    return "full" if (claims["verdict"] == "holds").all() else "partial"
