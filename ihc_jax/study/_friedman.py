"""Comparing several settings across data sets: Friedman's test, and Wilcoxon's for each pair."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from .. import plots
from ..common import as_scalar, check_choice
from .statistics import by_dataset, holm, signed_rank


class Friedman(NamedTuple):
    """The result of :func:`friedman`."""

    statistic: float
    p_value: float
    ranks: pd.Series
    pairs: pd.DataFrame


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """Return each column's mean rank over the rows. The best is 1, and equals share their ranks."""
    return scores.rank(axis=1, ascending=False).mean()


def pairs_of(scores: pd.DataFrame, control: str | None) -> pd.DataFrame:
    """Test each pair of columns, or the ``control`` against each other, with Holm's correction."""
    named: Any = itertools.combinations(scores, 2)
    if control is not None:
        check_choice(control, "control", list(scores))
        named = itertools.product([control], scores.columns.drop(control))
    pairs = pd.DataFrame(
        {"first": a, "second": b, **signed_rank(scores[a] - scores[b])._asdict()} for a, b in named
    )
    return pairs.assign(p_value=holm(pairs.p_value))


def friedman(
    results: pd.DataFrame, score: str = "f_score", *, control: str | None = None
) -> Friedman:
    """Test whether the settings differ across data sets, and then which pairs do.

    Each data set gives each setting one score, its mean over the folds. Friedman's test asks
    whether the settings' mean ranks differ by more than chance. Each pair then gets
    :func:`signed_rank`, with Holm's correction for the number of pairs. Unlike a test on the mean
    ranks, that does not depend on how the other settings scored.

    Parameters
    ----------
    results : DataFrame
        From :func:`run`, with at least 2 data sets and 3 settings or baselines. The fewer of them
        you select, the less the correction costs.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"
    control : str, optional
        A setting as it is named in ``ranks``, such as ``"Euclidean, g = 0"``, or a baseline. It is
        then the ``first`` of every pair, and Holm's correction counts only those pairs.

    Returns
    -------
    named tuple
        ``statistic`` and ``p_value`` are SciPy's, corrected for ties. ``ranks`` is each setting's
        mean rank, best first. ``pairs`` has a row for each pair: the ``first`` and the ``second``
        by rank, the ``mean`` difference, the first's ``wins`` and ``losses``, the ``effect`` size,
        and the corrected ``p_value``.

    References
    ----------
    Demšar (2006), Statistical comparisons of classifiers over multiple data sets, JMLR 7.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.cached_run(progress=False).query("gravity == 1")
    >>> found = ihc.study.friedman(results)
    >>> len(found.ranks), len(found.pairs)
    (5, 10)
    """
    scores = by_dataset(results, score)
    if len(scores) < 2 or scores.shape[1] < 3 or scores.columns.has_duplicates:
        raise ValueError(
            "Friedman's test needs 2 data sets and 3 settings with distinct names, but results "
            f"has {len(scores)} and {scores.columns.nunique()}. For one data set use rank, and "
            "for two settings signed_rank."
        )
    level = (scores.nunique(axis=1) == 1).all()  # SciPy would divide 0 by 0.
    statistic, p_value = (0, 1) if level else stats.friedmanchisquare(*scores.to_numpy().T)
    ranks = mean_ranks(scores).sort_values(kind="stable").rename("mean_rank")
    return Friedman(float(statistic), float(p_value), ranks, pairs_of(scores[ranks.index], control))


def _groups(found: Friedman, alpha: float) -> list[tuple[int, int]]:
    """Return the longest runs of places in the ranking in which no pair differs."""
    places = {name: place for place, name in enumerate(found.ranks.index)}
    apart = found.pairs[(found.pairs.p_value < alpha) & (found.p_value < alpha)]
    spans = [(places[a], places[b]) for a, b in zip(apart["first"], apart["second"], strict=True)]
    firsts: dict[int, int] = {}
    for first in range(len(places)):
        last = min([b for a, b in spans if a >= first], default=len(places)) - 1
        firsts.setdefault(last, first)
    return [(first, last) for last, first in firsts.items() if first < last]


def plot_critical_difference(
    results: pd.DataFrame, score: str = "f_score", *, alpha: float = 0.05
) -> Figure:
    """Draw the settings' mean ranks, with a bar across each run of them that cannot be told apart.

    A bar joins neighbours in the ranking of which no pair differs in :func:`friedman` at the level
    ``alpha``. If Friedman's test itself finds no difference, one bar joins all.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.cached_run(progress=False).query("gravity == 1")
    >>> ihc.study.plot_critical_difference(results).axes[0].get_xlabel()
    'Mean rank over 15 data sets (1 is best)'
    """
    if not 0 < as_scalar(alpha, "alpha", np.float64) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does, but is {alpha}.")
    found = friedman(results, score)
    ranks = found.ranks.to_numpy()
    groups = _groups(found, alpha)
    count = len(found.ranks)
    places = 0.6 * len(groups) + 1 + np.arange(count)
    fig, ax = plots.subplots(height=1.0 + 0.25 * places[-1])
    ax.vlines(ranks, 0, places, plots.GRAY, linewidth=0.9)
    ax.hlines(places, 0.8, ranks, plots.GRAY, linewidth=0.9)
    ax.plot(ranks, places, "o", color=plots.COLORS[0], ms=5)
    for row, (first, last) in enumerate(groups, 1):
        ax.plot(ranks[[first, last]], [0.6 * row] * 2, color="black", lw=4, solid_capstyle="round")
    labels = [f"{name} ({rank:.2f})" for name, rank in found.ranks.items()]
    ax.set_yticks(places, labels, fontsize=9, parse_math=False)
    ax.set(xlim=(0.8, count + 0.2), ylim=(places[-1] + 0.6, 0))
    ax.set_xticks(range(1, count + 1, 1 + count // 18))
    ax.set_xlabel(f"Mean rank over {results['dataset'].nunique()} data sets (1 is best)")
    ax.xaxis.set(ticks_position="top", label_position="top")
    ax.spines["top"].set_visible(True)
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    return fig
