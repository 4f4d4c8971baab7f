"""``ihc-jax compare``: from a user's file to a recommendation."""

import argparse
import dataclasses
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..common import Content, quoted
from ..study.engine import GRAVITIES, SCORE_NAMES
from ..study.figures import as_latex, plot_ranking
from ..study.recommendation import Recommendation, conclusions, ranking_table
from ..study.selection import carry_out, plan
from ..tables.findings import Account
from ._options import names
from ._output import Report, as_csv, check_file, check_folder, publish
from ._table import load_table

FILES = ("folds.csv", "nested.csv", "table.tex", "ranking.png", "ranking.pdf", "report.html")

_TERMS = {
    "IHC": "The Incremental Hypersphere Classifier. Each training row gets a sphere that reaches "
    "halfway to the nearest row of another class. A new row takes the class of the nearest sphere.",
    "metric": "The formula for the distance between two rows.",
    "gravity": "How much the size of a sphere counts. At 0 the nearest row decides, as in 1-NN. At "
    "1 the nearest surface of a sphere does, and at 2 large spheres count for more.",
    "setting": "IHC with one metric and one gravity.",
    "fold": "A split of the rows into those that train a model and those that test it. One repeat "
    "is five folds.",
    "95% interval": "How far the mean score might move with other rows of the same kind. It allows "
    "for the rows that folds share (Nadeau and Bengio's corrected t-test).",
    "cannot be told apart": "The gap to the best is not significant at 0.05, after Holm's "
    "adjustment for making many comparisons. That does not show that the two are equal. The test "
    "weighs how steady a gap is from fold to fold, so a small, steady gap can be 'worse' while a "
    "larger, erratic one below it is not.",
    "nested estimate": "The score of choosing and fitting together. In each of several folds the "
    "winner is chosen again from the training rows alone, and is then scored on the test rows.",
}
_SCORES = {
    "f_score": "The F-score is the harmonic mean of the classes' mean precision and their mean "
    "recall. A class's "
    "precision is the share of its predictions that are right, and its recall is the share of its "
    "rows that are found. Every class counts alike, however rare.",
    "macro_f1": "The mean over the classes of each one's F1: twice its right predictions, over its "
    "predictions and its rows together. Every class counts alike, however rare.",
    "accuracy": "The share of the test rows that get the right class.",
}
_BASELINES = {
    "tuned k-NN": "A vote of the k nearest rows under Manhattan distance. Each fold chooses k by "
    "leaving its training rows out one at a time.",
    "KernelClassifier": "The library's most accurate model in general. Each training row has a "
    "learned vote, which fades with a learned distance.",
    "random forest": "scikit-learn's forest of 100 decision trees, as a yardstick. It is not this "
    "library's, so it is never the model that is saved.",
}
_SCALES = {
    "range": "scaled to [-1, 1]",
    "unit": "scaled to [0, 1]",
    "standard": "scaled to mean 0 and variance 1",
}


def _steps(answer: Recommendation, kind: str, missing: int) -> str:
    """Say what the winner does with a column."""
    numeric = kind != "categorical"
    preparer = answer.model.preparer
    if preparer is not None:
        gaps = f"gaps become the {'median' if numeric else 'commonest category'}"
        steps = [] if numeric else ["turned into indicators"]
        steps += [_SCALES[preparer.scale]] if preparer.scale in _SCALES else []
    elif answer.metric == "KernelClassifier":
        gaps = "gaps become the median and set an indicator" if numeric else "a gap is a category"
        steps = ["taken as a mix of z-score and rank" if numeric else "turned into indicators"]
    else:
        gaps = "gaps are left to the metric"
        steps = ["measured by the metric as it is"]
    steps = ["read as a time"] * (kind == "date") + steps
    return ", ".join([gaps] * (missing > 0) + steps) or "used as it is"


def _columns(found: Account, answer: Recommendation) -> pd.DataFrame:
    actions = [
        "dropped" if row.action == "dropped" else _steps(answer, row.type, row.missing)
        for row in found.columns.itertuples()
    ]
    table = found.columns.drop(columns="action").assign(**{"in the winner": actions})
    return table.rename_axis("column").reset_index()


def report_files(
    subject: str, found: Account, answer: Recommendation, code: str, given: Mapping[str, Any]
) -> dict[str, bytes]:
    """Return the ``FILES``. ``given`` holds the settings that the answer does not know."""
    report = Report(f"Metric and gravity for {subject}")
    table = ranking_table(answer)
    report.add("p", *conclusions(answer), "The terms are defined at the end of this page.")
    report.add("h2", "Ranking")
    report.add("p", answer.protocol)
    report.add_table(table)
    chosen = answer.settings["score"]
    figure = plot_ranking(answer.ranking)
    figure.axes[0].set_xlabel(f"Mean {SCORE_NAMES[chosen]} (%), with its 95% interval")
    report.add_figure(
        "ranking",
        figure,
        "Every setting, best first. Filled markers cannot be told apart from the best. The test "
        "pairs the folds, so it can separate settings whose intervals overlap.",
        "The means and intervals of the table above, as points and horizontal bars.",
    )
    report.add("h2", "Fitting the winner")
    report.add("pre", code)
    report.add("h2", "The data")
    report.add("p", found.summary)
    report.add_table(_columns(found, answer))
    report.add("p", *found.notes)
    report.add("h2", "Terms")
    report.add_terms(
        _TERMS | {chosen: _SCORES[chosen]} | (_BASELINES if "baselines" in answer.settings else {})
    )
    return {
        "folds.csv": as_csv(answer.results),
        "nested.csv": as_csv(answer.nested),
        "table.tex": as_latex(table, f"{report.title}: {answer.protocol}").encode(errors="replace"),
        **report.finish({**given, "target": found.y.name, **answer.settings}),
    }


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_folder(options.out, FILES, options.overwrite)
        if Path(options.file).resolve() in [(options.out / name).resolve() for name in FILES]:
            raise ValueError("The results would replace the input file. Change --out.")
    if options.save:
        results = [options.out, *(options.out / name for name in FILES)] if options.out else []
        check_file(options.save, options.overwrite, "--save", [options.file, *results])
    found = (table := load_table(options, numeric=False)).found
    chosen = plan(
        found.X,
        found.y,
        options.metrics and names(options.metrics),
        options.gravities or GRAVITIES,
        options.repeats,
        table.groups,
        table.times,
        options.baselines,
        **{name: getattr(options, name) for name in ("score", "scale", "ties", "seed")},
    )
    print(found, textwrap.fill(chosen.description, 100), sep="\n\n", end="\n\n", flush=True)
    answer = carry_out(chosen, options.progress)
    code = f"{table.code}\n{dataclasses.replace(answer, columns=None).code}"  # X has no others.
    print(answer, "To fit the winner:", code, sep="\n\n")
    sys.stdout.flush()
    files: dict[Path, Content] = {}
    if options.out:
        subject = f"{quoted(found.y.name)} in {Path(options.file).name}"
        given = {
            name: value for name in ("file", "groups", "time") if (value := vars(options)[name])
        }
        report = report_files(subject, found, answer, code, given)
        files = {options.out / name: data for name, data in report.items()}
    if options.save:
        files[options.save.resolve()] = table.saved(answer.model)
    publish(files, options.overwrite)
    if options.out:
        print(f"\n# The report is {str(options.out / 'report.html')!r}.")
    if options.save:
        print(f"\n# The model is {str(options.save)!r}. Apply it with: ihc-jax predict MODEL FILE")
