"""Which metric and gravity suit a table, and how well the choice will do on new rows."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike

from ..common import check_choice, check_integer, counted, progress_bar
from ..estimators.columns import as_table
from ..functions.spheres import TIE_RULES
from ..models.folds import Split
from ..models.preparation import SCALINGS, Preparation, check_encodable, count_inputs
from .engine import (
    GRAVITIES,
    SCORES,
    Data,
    by_label,
    checked_data,
    default_metrics,
    distinct_gravities,
    score_baselines,
    score_folds,
)
from .recommendation import FOREST, KERNEL, KNN, Recommendation, forest, own_baselines
from .statistics import DECIMALS, corrected_t, rank
from .units import Units

#: The largest table that is taken: its rows, and its inputs once categories are encoded.
MAX_ROWS = 100_000
MAX_INPUTS = 10_000
#: The usual repeats, and how many of them also get inner folds. More barely narrow the intervals.
_REPEATS = 10
_NESTED_REPEATS = 2
#: The work, in pairs of rows times inputs, past which repeats are cut. It is not a time, so that
#: one table gets the same folds on every machine.
_BUDGET = 6e10


class Plan(NamedTuple):
    """Checked data and settings, with the folds to score."""

    data: Data
    outer: list[Split]
    #: For the first few outer folds, the folds of their training rows.
    inner: list[list[Split]]
    settings: dict[str, Any]
    description: str
    #: The names of the table's columns, if it has any.
    columns: tuple[str, ...] | None


def _affordable(data: Data) -> float:
    """Return how many folds fit the budget. Finding a least distance costs about 20 inputs."""
    widths = [
        2 * len(data.levels) if metric._takes_categories else count_inputs(data.levels)
        for metric in data.metrics.values()
    ]
    return _BUDGET / (len(data.rows) ** 2 * sum(width + 20 for width in widths))


def plan(
    X: ArrayLike,
    y: ArrayLike,
    metrics: Sequence[str] | None,
    gravities: ArrayLike,
    repeats: int | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
    baselines: bool = False,
    **settings: Any,
) -> Plan:
    """Check everything and cut the folds, which is quick. ``settings`` are the other arguments."""
    for name, choices in ("score", SCORES), ("scale", SCALINGS), ("ties", TIE_RULES):
        check_choice(settings[name], name, choices)
    names = np.atleast_1d(np.array(default_metrics(X) if metrics is None else metrics, object))
    if not all(isinstance(name, str) for name in names):
        raise ValueError("metrics must be names. For other metrics, use compare and then rank.")
    if not isinstance(baselines, bool | np.bool):
        raise ValueError("baselines must be True or False. For models of your own, use compare.")
    if groups is not None and times is not None:
        raise ValueError("Folds can follow groups or time, but not both. Give one of them.")
    if repeats is not None and check_integer(repeats, "repeats") > (1000 if times is None else 1):
        raise ValueError("repeats is at most 1,000, and 1 for folds in time order. Ask for fewer.")
    data = checked_data(X, y, by_label(list(names)), None)
    n_rows = len(data.rows)
    width = count_inputs(data.levels)
    if n_rows > MAX_ROWS or width > MAX_INPUTS:
        raise ValueError(
            f"The table has {n_rows:,} rows and {width:,} encoded inputs, past the size limit of "
            f"{MAX_ROWS:,} rows and {MAX_INPUTS:,} inputs. Take a sample, or drop columns."
        )
    affordable = _affordable(data)
    remarks = []
    if repeats is None:
        repeats = int(np.clip(affordable // 10, 1, _REPEATS)) if times is None else 1
        if repeats < _REPEATS and times is None:
            remarks.append(f"The table is large, so repeats were cut from {_REPEATS} to {repeats}.")
    units = Units.of(data.rows, data.codes, data.levels, groups, times)
    if units.copies:
        remarks.append(f"Copies of a row stay in one fold: the table has {units.copies:,}.")

    def cut(rows: ndarray, repeats: int) -> list[Split]:
        return units.folds(rows, data.codes, repeats, settings["seed"])

    outer = cut(np.arange(n_rows), repeats)
    nested = 5 * int(np.clip((affordable - len(outer)) // 25, 1, min(repeats, _NESTED_REPEATS)))
    inner = [cut(train, 1) for train, _ in outer[:nested]]
    if affordable < 15:
        inner = [splits[-1:] for splits in inner]
        remarks.append("For its size, each inner choice rests on one split in place of five.")
    kind = "in time order" if times is not None else "stratified" if groups is None else "by group"
    settings = {
        "metrics": list(names),
        "gravities": distinct_gravities(gravities).tolist(),
        **settings,
    }
    settings |= {"repeats": repeats, "folds": kind}
    if baselines:
        check_encodable(n_rows, data.levels)
        settings["baselines"] = [KNN, KERNEL, FOREST]
    others = " and 3 baselines" if baselines else ""
    summary = (
        f"{counted(len(names) * len(settings['gravities']), 'setting')}{others} on {repeats} x 5 "
        f"folds ({kind}), with {sum(map(len, inner))} inner folds for the nested estimate."
    )
    return Plan(data, outer, inner, settings, " ".join([summary, *remarks]), as_table(X).names)


def carry_out(plan: Plan, progress: bool) -> Recommendation:
    """Score the outer and inner folds in one run, so that they share their compiled code."""
    data, outer, inner, settings, description, columns = plan
    splits = outer + [split for splits in inner for split in splits]
    score = settings["score"]
    gravities = np.array(settings["gravities"])
    own = own_baselines(score) if "baselines" in settings else {}
    scale = settings["scale"]
    total = len(splits) * (len(data.metrics) + len(own)) + len(outer) * bool(own)
    with progress_bar(progress, total, "compare", "fold") as bar:
        scores = results = score_folds(data, splits, gravities, scale, settings["ties"], bar)
        if own:  # The forest is never chosen, so it needs no inner folds.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No value in column")  # A small fold's, by chance
                others = score_baselines(data, splits, scale, own, bar, [KERNEL])
            scores = pd.concat([scores, others])
            yardstick = score_baselines(data, outer, scale, forest(settings["seed"]), bar)
            results = pd.concat([scores, yardstick])
    results = results[results["fold"] < len(outer)].reset_index(drop=True)
    grid = scores[score].to_numpy().reshape(-1, len(splits))[:, len(outer) :]
    parts = np.split(grid, np.cumsum([len(splits) for splits in inner])[:-1], axis=1)
    chosen = np.array([part.mean(axis=1).round(DECIMALS).argmax() for part in parts])
    nested = results.iloc[chosen * len(outer) + np.arange(len(inner))].reset_index(drop=True)
    ratio = sum(len(test) for _, test in outer) / sum(len(train) for train, _ in outer)
    ranking = rank(results, score, test_ratio=ratio)
    mean, low, high, _ = corrected_t(nested[score], test_ratio=ratio)
    metric, gravity = ranking.loc[ranking["metric"] != FOREST, ["metric", "gravity"]].iloc[0]
    k = None
    if metric == KNN:
        rows = Preparation.fit(data.rows, data.levels, scale)(data.rows)
        k = own[KNN].fit(rows, data.codes).k_
    estimate = mean, max(low, 0.0), min(high, 1.0)
    return Recommendation(
        metric,
        float(gravity),
        ranking,
        estimate,
        nested,
        results,
        settings,
        description,
        columns,
        k,
    )


def recommend(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metrics: Sequence[str] | None = None,
    gravities: ArrayLike = GRAVITIES,
    repeats: int | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    score: str = "f_score",
    scale: str | None = "range",
    ties: str = "vote",
    seed: int = 0,
    progress: bool = True,
    baselines: bool = False,
) -> Recommendation:
    """Choose a metric and a gravity, and estimate by nested cross-validation how well they do.

    This is :func:`compare` and :func:`rank`, and then the same choice made again on the training
    rows alone of up to 10 folds, and scored on their test rows. ``ihc-jax compare`` calls it.
    Unlike :func:`compare`, which follows the paper, it keeps the copies of a row in one fold. Rows
    that are equal by chance, as they are among few categories, are not copies.
    The arguments that are not listed here are those of :func:`compare`.

    Parameters
    ----------
    X : array or DataFrame of shape (n, features)
        At most 100,000 rows, and 10,000 inputs once encoded.
    y : array of shape (n,)
    metrics : list of str, optional
        Names, by default those of :func:`compare`.
    repeats : int, optional
        Of five folds. By default 10, and fewer for a large table.
    groups : array of shape (n,), optional
        Rows of one group are never split between training and test.
    times : array of shape (n,), optional
        Numbers or dates. Time is cut into six periods, and each of the last five is tested on all
        before it.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"
    baselines : bool, default False
        Whether to score three other models on the same folds: k-NN under Manhattan distance, with
        k chosen by leave-one-out in each fold; :class:`~ihc_jax.KernelClassifier`; and
        scikit-learn's random forest. Either of the first two may be the winner.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> answer = ihc.study.recommend(*ihc.datasets.load("iris"), repeats=1, progress=False)
    >>> answer.metric in ihc.study.METRICS, answer.estimate[0] > 0.9
    (True, True)
    """
    settings = {"score": score, "scale": scale, "ties": ties, "seed": seed}
    return carry_out(
        plan(X, y, metrics, gravities, repeats, groups, times, baselines, **settings), progress
    )
