"""``ihc-jax study``: the paper's study, without the book."""

import argparse
import textwrap

import pandas as pd

from .. import datasets, plots, study
from ..study.engine import usual_ties
from ..study.figures import as_latex
from ..study.statistics import DECIMALS
from ._options import names
from ._output import Report, as_csv, check_folder, publish

_FIGURES = ("averages", *(f"gravity-{gravity}" for gravity in study.GRAVITIES))
FILES = (
    "folds.csv",
    "table.tex",
    "report.html",
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
)


def _best(means: pd.DataFrame) -> pd.DataFrame:
    """Return each set's best metric and score for each algorithm, as in the paper's Table 2."""
    rounded = means["mean"].round(DECIMALS)
    best = means.loc[rounded.groupby([means.dataset, means.gravity]).idxmax()]
    cells = best["metric"].map(plots.metric_name) + (100 * best["mean"]).map(" {:.1f}".format)
    table = best.assign(cell=cells).pivot(index="dataset", columns="gravity", values="cell")
    table = table.loc[means["dataset"].unique()].rename(columns=plots.algorithm_name)
    return table.rename_axis(columns=None).reset_index()


def _averages(means: pd.DataFrame) -> pd.DataFrame:
    table = 100 * means.pivot_table("mean", "metric", "gravity", sort=False)
    table = table.map("{:.1f}".format).rename(index=plots.metric_name)
    return table.rename(columns=plots.algorithm_name).rename_axis(columns=None).reset_index()


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_folder(options.out, FILES, options.overwrite)
    chosen = names(options.datasets) if options.datasets else list(datasets.STUDY)
    settings = {
        "datasets": chosen,
        "repeats": 30 if options.repeats is None else options.repeats,
        "scale": "range",
        "ties": options.ties or usual_ties(chosen),
        "seed": options.seed,
    }
    results = study.run(**settings, progress=options.progress)
    means = study.means(results)
    caption = f"The best metric and its mean F-score (%) on {settings['repeats']} x 5 folds"
    tables = {caption: _best(means), "Mean F-score (%) over the data sets": _averages(means)}
    for heading, table in tables.items():
        print(f"{heading}\n\n{table.to_string(index=False)}\n")
    if set(settings["datasets"]) == set(datasets.STUDY):
        claims = study.paper.claims(results)
        heading = f"The paper's claims. Verdict on the replication: {study.paper.verdict(claims)}"
        tables[heading] = claims.reset_index()
        print(f"{heading}\n")
        for claim in claims.itertuples():
            text = f"{claim.verdict} ({claim.agreed} of {claim.checked} checks): {claim.statement}"
            print(textwrap.fill(f"{claim.Index}. {text}", 100, subsequent_indent="   "))
    if not options.out:
        return
    report = Report("The study of Lopes and Ribeiro (2015), rerun")
    for heading, table in tables.items():
        report.add("h2", heading)
        report.add_table(table)
    report.add("h2", "Figures")
    report.add_figure(
        "averages",
        study.plot_averages(results),
        "Mean F-score over the data sets, with one standard error among them.",
        "A point and a bar for each metric under each of the three algorithms.",
    )
    for gravity in study.GRAVITIES:
        report.add_figure(
            f"gravity-{gravity}",
            study.plot_scores(results, gravity),
            f"{plots.algorithm_name(gravity)}: mean F-scores and 95% intervals, the best filled.",
            "A point and a bar for each metric on each data set.",
        )
    files = {"folds.csv": as_csv(results), "table.tex": as_latex(tables[caption], caption).encode()}
    files |= report.finish(settings)
    publish({options.out / name: content for name, content in files.items()}, options.overwrite)
    print(f"\nThe report is {str(options.out / 'report.html')!r}.")
