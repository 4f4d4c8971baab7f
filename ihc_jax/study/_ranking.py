"""The settings of one comparison in order, and which of them cannot be told from the best."""

import pandas as pd
from matplotlib.figure import Figure

from ihc_jax import plots
from ihc_jax.study._means import by_fold
from ihc_jax.study._statistics import DECIMALS, corrected_t, holm


def rank(
    results: pd.DataFrame, score: str = "f_score", *, test_ratio: float = 0.25
) -> pd.DataFrame:
    """Put the metrics and gravities of :func:`compare` in order of their mean score.

    Parameters
    ----------
    results : DataFrame
        From :func:`compare`, or one data set of :func:`run`.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"
    test_ratio : float, default 0.25
        Test rows over training rows, as in :func:`corrected_t`.

    Returns
    -------
    DataFrame
        Best first: each ``metric`` and ``gravity``, its ``mean``, and the ends ``low`` and ``high``
        of the mean's 95% interval. ``p_value`` is that of :func:`corrected_t` against the best, on
        the same folds, after :func:`holm`. ``tied`` says that it is 0.05 or more: the folds cannot
        tell the two apart, which is not to say that they are equal.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.rank(results).columns.tolist()
    ['metric', 'gravity', 'mean', 'low', 'high', 'p_value', 'tied']
    """
    one = results.assign(dataset="X") if isinstance(results, pd.DataFrame) else results
    table = by_fold(one, score).droplevel("dataset")
    table = table.iloc[(-table.mean(axis=1).round(DECIMALS)).argsort(kind="stable")]
    scores = table.to_numpy()
    intervals = [corrected_t(row, test_ratio=test_ratio)[:3] for row in scores]
    gaps = [corrected_t(scores[0] - row, test_ratio=test_ratio).p_value for row in scores[1:]]
    ranking = pd.DataFrame(intervals, table.index, ["mean", "low", "high"]).clip(0, 1)
    ranking["p_value"] = [1.0, *holm(gaps)]
    return ranking.assign(tied=ranking["p_value"] >= 0.05).reset_index()


def plot_ranking(ranking: pd.DataFrame) -> Figure:
    """Draw a table from :func:`rank`. Settings that cannot be told from the best are filled.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> len(ihc.study.plot_ranking(ihc.study.rank(results)).axes[0].get_yticks())
    15
    """
    fig, ax = plots.subplots(height=1.0 + 0.2 * len(ranking))
    labels = []
    for place, row in enumerate(ranking.itertuples()):
        style = plots.metric_style(row.metric)
        ax.hlines(place, 100 * row.low, 100 * row.high, style["color"], linewidth=1.2)
        ax.plot(100 * row.mean, place, mfc=style["color"] if row.tied else "white", **style)
        labels.append(f"{style['label']}, g = {row.gravity:g}")
    ax.set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    ax.set(xlabel="Mean score (%), with its 95% interval", ylim=(len(labels) - 0.5, -0.5))
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")
    return fig
