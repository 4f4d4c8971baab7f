"""A study's results as figures and documents."""

from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .. import plots
from ..common import as_scalar, listed
from ._friedman import mean_ranks, pairs_of
from .engine import SCORE_NAMES
from .statistics import DECIMALS, by_dataset, by_fold, dataset_name, means, rank, setting_name

#: A space as wide as a digit.
_DIGIT = "\u2007"
_LATEX = {
    _DIGIT: r"\phantom{0}",
    "±": r"$\pm$",
    "†": r"\rlap{$^\dagger$}",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: "{" + sign + "}" for sign in "[]*`"},
}


def _as_tex(text: object, names: Mapping[str, str] = {}) -> str:
    """Escape plain text. One of the ``names``, alone or before a gravity, becomes its LaTeX."""
    name, comma, gravity = str(text).partition(", g = ")
    if name in names and text not in names:
        return names[name] + comma + _as_tex(gravity)
    return names.get(str(text)) or " ".join(str(text).translate(str.maketrans(_LATEX)).split())


def render(name: str, **values: Any) -> str:
    """Fill a template. In HTML every value is escaped, and in LaTeX each passes ``latex``."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ihc_jax.study"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["latex"] = _as_tex
    return templates.get_template(name).render(values)


def as_latex(
    table: pd.DataFrame, caption: str, bold: Any = False, names: Mapping[str, str] = {}
) -> str:
    """Write a table of text as a float that needs no LaTeX package. ``bold`` marks cells."""
    marks = np.broadcast_to(bold, table.shape).tolist()
    rows = [
        list(zip(*pair, strict=True)) for pair in zip(table.values.tolist(), marks, strict=True)
    ]
    numeric = [c.astype(str).str.match(r"<? ?[-+]?\d|$").all() for _, c in table.items()]
    columns = "l" + "".join("r" if one else "l" for one in numeric[1:])
    head = table.columns.tolist()
    return render("table.tex", head=head, columns=columns, rows=rows, caption=caption, names=names)


def to_latex(
    results: pd.DataFrame,
    score: str = "f_score",
    *,
    caption: str | None = None,
    spread: bool = False,
    significance: bool = False,
    control: str | None = None,
    names: Mapping[str, str] | None = None,
) -> str:
    r"""Return a LaTeX table of mean scores, in per cent. It needs no LaTeX package.

    It has a row for each data set and a column for each setting, with each row's best in bold, and
    ends with the settings' mean ranks. For one data set it has a row for each setting.

    Parameters
    ----------
    results : DataFrame
        From :func:`run` or :func:`compare`. Select rows first if the table would be too wide.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"
    caption : str, optional
        Plain text.
    spread : bool, default False
        Whether to add each score's standard deviation among the folds.
    significance : bool, default False
        Whether a dagger marks each score that :func:`rank` finds worse than its data set's best.
    control : str, optional
        Adds a row of p-values against this setting across the data sets, as in :func:`friedman`.
    names : dict, optional
        LaTeX to write in place of the name of a data set, a metric or a setting, as the table shows
        it: ``{"Manhattan": r"$\ell_1$"}``. All other text is escaped.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.to_latex(results, spread=True).splitlines()[0]
    '\\begin{table}'
    """
    scores = by_dataset(results, score)
    best = scores.eq(scores.max(axis=1), axis=0)
    table = (100 * scores).map("{:.1f}".format)
    beside = " ± its deviation among folds" * spread
    notes = f"Mean {SCORE_NAMES[score]} (%){beside}. The best is in bold."
    if spread or significance:
        folds = by_fold(results, score)
        deviations = (100 * folds.std(axis=1)).map("{:.1f}".format)
        deviations = " ± " + deviations.str.rjust(deviations.str.len().max(), _DIGIT)
        table += deviations.to_numpy(object).reshape(table.shape) * spread
        for dataset in scores.index if significance else ():
            ranking = rank(folds.loc[dataset].stack().reset_index(name=score), score).query("~tied")
            for name in map(setting_name, ranking.metric, ranking.gravity):
                table.loc[dataset, name] += "†"
        notes += " A dagger marks one that is worse at the level 0.05." * significance
    table = table.rename(index=dataset_name)
    if control is not None and min(scores.shape) < 2:
        raise ValueError("A control needs 2 data sets and 2 settings. Use significance=True.")
    if len(table) == 1:
        table = table.T.rename_axis("Setting").set_axis([SCORE_NAMES[score]], axis=1)
        best = best.T
    else:
        ranks = mean_ranks(scores)
        last = {"Mean rank": ranks.map("{:.2f}".format)}
        if control is not None:
            p_values = pairs_of(scores, control).set_index("second").p_value
            last["Holm's p"] = p_values.map(lambda p: f"{p:.3f}" if p >= 1e-3 else "< 0.001")
            notes += " Each p-value is Wilcoxon's, against the column that has none."
        table = pd.concat([table, pd.DataFrame(last, scores.columns).T.fillna("")])
        table = table.rename_axis("Data set")
        best = pd.concat([best, (ranks == ranks.min()).to_frame().T])
    shown = {*table.index, *table.columns}
    if unknown := {*(names or ())} - shown - {str(name).partition(", g = ")[0] for name in shown}:
        raise ValueError(f"names has {listed(unknown)}, which the table does not show.")
    bold = np.pad(best, ((0, len(table) - len(best)), (1, 0)))
    caption = notes if caption is None else caption
    return as_latex(table.reset_index(allow_duplicates=True), caption, bold, names or {})


def _offsets(count: int, width: float) -> list[float]:
    """Spread markers that share a position evenly over ``width``."""
    return [width * ((i + 0.5) / count - 0.5) for i in range(count)]


def _styles(metrics: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return each metric's style. Users' metrics and baselines are told apart too."""
    styles = {metric: plots.metric_style(metric) for metric in metrics}
    unknown = [style for style in styles.values() if style["color"] == plots.GRAY]
    for place, style in enumerate(unknown):
        style.update(
            color=(plots.GRAY, "black", *plots.COLORS)[place % 11], marker="oPX*h"[place % 5]
        )
    return styles


def plot_scores(results: pd.DataFrame, gravity: float, score: str = "f_score") -> Figure:
    """Draw every metric's mean score on each data set: Fig. 2, 3 or 4, for gravity 0, 1 or 2.

    Bars are the 95% intervals of :func:`means`, and the best metric's marker is filled. The scale
    is the same for every gravity in ``results``. Baselines are drawn at every gravity.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.plot_scores(results, gravity=0).axes[0].get_title()
    '1-NN'
    """
    table = means(results, score)
    chosen = table[table["gravity"] == as_scalar(gravity, "gravity", np.float64)]
    if chosen.empty:
        known = table["gravity"].dropna().unique().tolist()
        raise ValueError(f"results has no gravity {gravity}. Choose one of {known}.")
    chosen = table[table.index.isin(chosen.index) | table["gravity"].isna()]
    names = list(table["dataset"].unique())
    metrics = chosen["metric"].unique()
    styles = _styles(table["metric"].unique())
    top = chosen.groupby("dataset", sort=False)["mean"].max().round(DECIMALS).to_numpy()
    fig, ax = plots.subplots(height=1.6 + 0.085 * len(chosen))
    for metric, offset in zip(metrics, _offsets(len(metrics), 0.85), strict=True):
        mean, low, high = chosen.loc[chosen["metric"] == metric, ["mean", "low", "high"]].T.values
        style = styles[metric]
        place = np.arange(len(names)) + offset
        best = mean.round(DECIMALS) == top
        ax.hlines(place, 100 * low, 100 * high, style["color"], linewidth=1.1)
        ax.plot(100 * mean, place, ls="", ms=4.5, mfc="white", **style)
        ax.plot(100 * mean[best], place[best], ls="", ms=6, **style | {"label": None})
    for row in range(0, len(names), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    ax.set_yticks(range(len(names)), map(dataset_name, names), parse_math=False)
    ax.set(
        title=plots.algorithm_name(gravity),
        xlabel=f"Mean {SCORE_NAMES[score]} (%)",
        xlim=(100 * table["low"].min() - 1, 100 * table["high"].max() + 1),
        ylim=(len(names) - 0.5, -0.5),
    )
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")
    plots.legend(fig)
    return fig


def plot_averages(results: pd.DataFrame, score: str = "f_score") -> Figure:
    """Draw each metric's score, averaged over the data sets, for every gravity: Fig. 5.

    Bars are one standard error among data sets, after subtracting each set's own mean. They show
    how consistently the methods differ, and not how much the sets differ in difficulty.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.plot_averages(results).axes[0].get_ylabel()
    'Mean F-score over the data sets (%)'
    """
    mean = 100 * by_fold(results, score).mean(axis=1)
    centred = mean - mean.groupby("dataset").transform("mean")
    count = len(mean.index.unique("dataset"))
    table = mean.index[: len(mean) // count].to_frame(index=False)
    table["average"] = mean.to_numpy().reshape(count, -1).mean(axis=0)
    table["error"] = pd.DataFrame(centred.to_numpy().reshape(count, -1)).sem().fillna(0)
    table["place"], gravities = pd.factorize(table["gravity"], use_na_sentinel=False)
    metrics = table["metric"].unique()
    styles = _styles(metrics)
    fig, ax = plots.subplots(height=3.9)
    for metric, offset in zip(metrics, _offsets(len(metrics), 0.6), strict=True):
        own = table[table["metric"] == metric]
        ax.errorbar(
            own["place"] + offset, own["average"], own["error"], ls="", ms=7, **styles[metric]
        )
    titles = ["Baselines" if np.isnan(g) else plots.algorithm_name(g) for g in gravities]
    ax.set_xticks(range(len(gravities)), titles)
    ax.set(xlabel="Algorithm", ylabel=f"Mean {SCORE_NAMES[score]} over the data sets (%)")
    ax.grid(axis="y")
    plots.legend(fig)
    return fig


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
    styles = _styles(sorted(ranking["metric"].unique()))
    for place, row in enumerate(ranking.itertuples()):
        style = styles[row.metric]
        ax.hlines(place, 100 * row.low, 100 * row.high, style["color"], linewidth=1.2)
        ax.plot(100 * row.mean, place, mfc=style["color"] if row.tied else "white", **style)
        labels.append(setting_name(row.metric, row.gravity))
    ax.set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    ax.set(xlabel="Mean score (%), with its 95% interval", ylim=(len(labels) - 0.5, -0.5))
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")
    return fig
