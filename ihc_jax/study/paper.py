"""What Lopes and Ribeiro (2015) report, and how a run of the study compares with it.

Each function but :func:`table` and :func:`verdict` takes the result of
:func:`ihc_jax.study.run` on all fifteen data sets.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..datasets import info
from ..plots import algorithm_name, metric_name
from .engine import GRAVITIES, METRICS
from .statistics import DECIMALS, SETTING_KEYS, by_fold, corrected_t, holm, signed_rank

__all__ = ["best_metrics", "checks", "claims", "stated_tests", "table", "verdict"]

_EUC = "euclidean"
_MAN = "manhattan"
_CAN = "canberra"
_CHE = "chebyshev"
_MIN = "minkowski_d"

# Samples, inputs and classes, then the best metric at gravity 0 (1-NN), 1 and 2.
_TABLE_2 = {
    "balance": (500, 4, 3, _CHE, _CHE, _CAN),
    "breast_cancer": (569, 30, 2, _MAN, _MAN, _EUC),
    "ecoli": (336, 7, 8, _EUC, _MIN, _MIN),
    "german": (1000, 59, 2, _EUC, _CAN, _MAN),
    "glass": (214, 9, 6, _MAN, _MAN, _MAN),
    "haberman": (306, 3, 2, _MIN, _EUC, _EUC),
    "heart_statlog": (270, 20, 2, _CAN, _CAN, _CAN),
    "ionosphere": (351, 34, 2, _MAN, _CHE, _CHE),
    "iris": (150, 4, 3, _CHE, _MIN, _CHE),
    "pima": (768, 8, 2, _EUC, _MIN, _EUC),
    "sonar": (208, 60, 2, _MAN, _MAN, _EUC),
    "tic_tac_toe": (958, 9, 2, _CAN, _EUC, _MIN),
    "vehicle": (946, 18, 4, _EUC, _EUC, _EUC),
    "wine": (178, 13, 3, _MAN, _MAN, _MAN),
    "yeast": (1484, 8, 10, _MAN, _EUC, _EUC),
}
BEST = {dataset: row[3:] for dataset, row in _TABLE_2.items()}

#: Chebyshev's F-score on Tic-tac-toe, for every algorithm, to the four decimals given.
TIC_TAC_TOE_SCORE = 0.2574

#: Manhattan's mean F-score less Euclidean's, by gravity. At gravity 1 only the sign is given.
MANHATTAN_LEAD = {0: 0.0037, 1: None, 2: 0.0016}


class StatedTest(NamedTuple):
    """A one-sided Wilcoxon test from section 4. Each side is a metric and a gravity."""

    claim: int
    better: tuple[str, int]
    worse: tuple[str, int]
    level: float
    significant: bool = True


# The level at which IHC beats 1-NN. "The same holds" at gravity 2, "except for" Canberra.
_OVER_1NN = {_EUC: 0.005, _MAN: 0.005, _CAN: 0.005, _CHE: 0.01, _MIN: 0.005}

# The level at which one metric beats another, by gravity.
_BETWEEN_METRICS = {
    (_EUC, _CHE): {0: 0.025, 1: 0.05, 2: 0.05},
    (_MAN, _CHE): {0: 0.025},
    (_EUC, _CAN): {1: 0.025, 2: 0.025},
    (_MAN, _CAN): {0: 0.01, 1: 0.005, 2: 0.01},
    (_EUC, _MIN): {0: 0.025, 1: 0.025, 2: 0.05},
    (_MAN, _MIN): {0: 0.05},
}

TESTS = (
    *(
        StatedTest(3, (metric, gravity), (metric, 0), level, (metric, gravity) != (_CAN, 2))
        for gravity in (1, 2)
        for metric, level in _OVER_1NN.items()
    ),
    *(
        StatedTest(7, (better, gravity), (worse, gravity), level)
        for (better, worse), levels in _BETWEEN_METRICS.items()
        for gravity, level in levels.items()
    ),
)

CLAIMS = {
    1: "The best metric for each data set and algorithm is the one in its Table 2",
    2: "IHC gives the best result on every data set but Iris",
    3: "IHC significantly beats 1-NN, except with Canberra at g = 2",
    4: "Chebyshev is worst on average and fails on Tic-tac-toe, yet suits Ionosphere and Iris",
    5: "Canberra is next worst, yet best on Heart-statlog; Minkowski suits Ecoli, Manhattan Glass",
    6: "Manhattan narrowly leads Euclidean for 1-NN and at g = 2, and trails it at g = 1",
    7: "Euclidean and Manhattan significantly beat the other metrics, in the pairs listed",
}


def table() -> pd.DataFrame:
    """Return the paper's Table 2 as printed, in this package's names for data sets and metrics.

    Returns
    -------
    DataFrame
        Indexed by ``dataset``, with its ``samples``, ``inputs`` and ``classes``, and the best
        metric at each gravity: ``best_0`` (1-NN), ``best_1`` and ``best_2``.

    Examples
    --------
    >>> from ihc_jax import study
    >>> study.paper.table().loc["iris", "best_0"]
    'chebyshev'
    """
    columns = ["samples", "inputs", "classes", "best_0", "best_1", "best_2"]
    return pd.DataFrame.from_dict(_TABLE_2, "index", columns=columns).rename_axis("dataset")


def whole_study(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return ``by_fold`` for exactly the paper's 225 cells."""
    table = by_fold(results, score)
    table = table[table.index.get_level_values("gravity").notna()]
    wanted = list(BEST), METRICS, GRAVITIES
    for key, values in zip(SETTING_KEYS, wanted, strict=True):
        if missing := [value for value in values if value not in table.index.unique(key)]:
            raise ValueError(
                f"The paper's claims concern its whole study, but column {key} lacks {missing}. "
                "Pass the result of study.run on all fifteen data sets; few repeats will do."
            )
    table = table.reindex(pd.MultiIndex.from_product(wanted, names=SETTING_KEYS))
    if (gaps := table.isna().any(axis=1)).any():
        raise ValueError(f"results lacks folds of {gaps.idxmax()}. Pass the result of study.run.")
    return table


def best_metrics(results: pd.DataFrame, score: str = "f_score") -> pd.DataFrame:
    """Set the best metrics in the paper's Table 2 beside those in ``results``.

    Parameters
    ----------
    results : DataFrame
        From :func:`~ihc_jax.study.run`, on all fifteen data sets.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"

    Returns
    -------
    DataFrame
        A row for each ``dataset`` and ``gravity``, with these columns.

        ``paper``, ``ours``, ``agrees``
            The two best metrics. If the paper's is level with our best, it is named as ours.
        ``margin``
            Our best mean less the next best.
        ``shortfall``, ``p_value``
            Our best mean less our mean for the paper's metric, and its two-sided
            :func:`~ihc_jax.study.corrected_t` test, not adjusted for our having picked the best.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> best = ihc.study.paper.best_metrics(ihc.study.cached_run(progress=False))
    >>> best.query("dataset == 'wine' and gravity == 0")[["paper", "ours"]].values.tolist()
    [['manhattan', 'manhattan']]
    """
    scores = whole_study(results, score).to_numpy()
    scores = scores.reshape(len(BEST), len(METRICS), len(GRAVITIES), -1)
    rows = []
    for (dataset, stated), by_gravity in zip(BEST.items(), scores.swapaxes(1, 2), strict=True):
        for gravity, paper, folds in zip(GRAVITIES, stated, by_gravity, strict=True):
            mean = folds.mean(axis=1).round(DECIMALS)
            theirs = METRICS.index(paper)
            best = theirs if mean[theirs] == mean.max() else int(mean.argmax())
            ours = METRICS[best]
            margin = mean.max() - np.sort(mean)[-2]
            test = corrected_t(folds[best] - folds[theirs])
            rows.append(
                (dataset, gravity, paper, ours, ours == paper, margin, test.mean, test.p_value)
            )
    columns = ["dataset", "gravity", "paper", "ours", "agrees", "margin", "shortfall", "p_value"]
    return pd.DataFrame(rows, columns=columns)


def stated_tests(results: pd.DataFrame, score: str = "f_score") -> pd.DataFrame:
    """Repeat every Wilcoxon test in section 4 of the paper, on the fifteen per-set means.

    The arguments are those of :func:`best_metrics`.

    Returns
    -------
    DataFrame
        A row for each test, with these columns.

        ``claim``
            3 for IHC against 1-NN, and 7 for one metric against another.
        ``metric``, ``gravity``, ``rival``, ``rival_gravity``
            The side that the paper calls better, then the other.
        ``level``, ``significant``
            The paper's level, and whether the paper reports the test as significant at it.
        ``mean``, ``wins``, ``losses``, ``effect``, ``p_value``
            Our one-sided :func:`~ihc_jax.study.signed_rank` test.
        ``holm``
            The p-value after Holm's adjustment, with all the rows as one family.
        ``agrees``
            Whether our unadjusted test has the paper's outcome at the paper's level.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> tests = ihc.study.paper.stated_tests(ihc.study.cached_run(progress=False))
    >>> tests.groupby("claim").size().to_dict()
    {3: 10, 7: 13}
    """
    mean = whole_study(results, score).mean(axis=1).unstack(["metric", "gravity"])
    stated = pd.DataFrame(
        [(t.claim, *t.better, *t.worse, t.level, t.significant) for t in TESTS],
        columns=["claim", "metric", "gravity", "rival", "rival_gravity", "level", "significant"],
    )
    found = pd.DataFrame(
        signed_rank(mean[t.better] - mean[t.worse], alternative="greater") for t in TESTS
    )
    agrees = (found["p_value"] <= stated["level"]) == stated["significant"]
    return stated.join(found).assign(holm=holm(found["p_value"]), agrees=agrees)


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
    scores = mean["tic_tac_toe"]["chebyshev"]
    stated = TIC_TAC_TOE_SCORE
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
        scores = mean[dataset].unstack()
        needed = BEST[dataset].count(metric)
        wins = (scores.loc[metric] == scores.max()).sum()
        statement = f"{metric_name(metric)} is best on {info(dataset).title} for {needed} of 3"
        yield claim, f"{statement} algorithms", f"best for {wins}", wins >= needed


def _manhattan_lead(overall: pd.DataFrame) -> Iterator[_Check]:
    for gravity in GRAVITIES:
        lead = overall.loc["manhattan", gravity] - overall.loc["euclidean", gravity]
        if (stated := MANHATTAN_LEAD[gravity]) is None:
            statement = "trails Euclidean"
            agrees = lead < 0
        else:
            statement = f"leads Euclidean by {100 * stated:.2f}"
            agrees = lead > 0 and abs(lead - stated) <= _LEAD_TOLERANCE
        statement = f"{algorithm_name(gravity)}: Manhattan {statement}"
        yield 6, statement, f"{'leads' if lead > 0 else 'trails'} by {100 * abs(lead):.2f}", agrees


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
    table.insert(0, "statement", pd.Series(CLAIMS))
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
        and list(claims.index) == list(CLAIMS)
        and claims["verdict"].isin(_VERDICTS).all()
    ):
        raise ValueError("claims must hold all seven verdicts. Pass study.paper.claims(results).")
    failed = claims["verdict"] == "fails"
    if failed.mean() > 0.5 or failed[_CENTRAL].all():
        return "failed"
    return "full" if (claims["verdict"] == "holds").all() else "partial"
