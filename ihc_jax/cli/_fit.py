"""``ihc-jax fit``: from a user's file to a saved model, with an honest score."""

import argparse
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import ihc_jax as ihc

from ..common import counted, progress_bar
from ..estimators.prepared import PreparedClassifier, PreparedRegressor, Preparer
from ..estimators.schema import Schema
from ..models.folds import Split
from ..study.units import Units
from ..tables.findings import Account
from ._options import COVERAGE
from ._output import check_file, publish
from ._predict import answers_of
from ._scores import class_scores, covered, number_scores
from ._table import Loaded, load_table

#: For each name of ``--model``, its classifier, any regressor, and whether they take a raw table.
MODELS = {
    "kernel": ("KernelClassifier", "KernelRegressor", True),
    "prototype": ("PrototypeClassifier", None, True),
    "ihc": ("IHCClassifier", None, False),
    "knn": ("KNNClassifier", "KNNRegressor", False),
    "ensemble": ("MetricEnsembleClassifier", None, False),
}
#: Folds are tested until they have this many rows. One is enough for a large table.
_TESTED = 600
#: A numeric target is spread over the folds in so many bands.
_BANDS = 10


def _model(name: str, found: Account) -> tuple[str, Any]:
    classifier, regressor, raw = MODELS[name]
    if not (kind := regressor if found.numeric else classifier):
        raise ValueError(
            f"The target is a number, and --model {name} predicts classes. Choose kernel or knn, "
            "or name the target in --categorical."
        )
    wrapper = PreparedRegressor if found.numeric else PreparedClassifier
    return kind, wrapper(getattr(ihc, kind)(), None if raw else Preparer(), columns=list(found.X))


def _splits(table: Loaded, seed: int) -> list[Split]:
    """Return the last few of five folds, which in time order are those that have seen most."""
    found = table.found
    schema, rows = Schema.fit("The command", found.X, sort=True)
    codes = pd.factorize(found.y, sort=True)[0]
    units = Units.of(rows, codes, schema.levels, table.groups, table.times)
    strata = codes * _BANDS // (codes.max() + 1) if found.numeric else codes
    splits = units.folds(np.arange(len(rows)), strata, 1, seed)[::-1]
    return splits[: 1 + np.searchsorted(np.cumsum([len(test) for _, test in splits]), _TESTED)]


def run(options: argparse.Namespace) -> None:
    if options.save:
        check_file(options.save, options.overwrite, "--save", [options.file])
    table = load_table(options, options.numeric or None)
    X = table.found.X
    y = table.found.y
    numeric = table.found.numeric
    kind, model = _model(options.model, table.found)
    splits = _splits(table, options.seed)
    print(table.found, end="\n\n", flush=True)

    parts = []
    files = {}
    total = len(splits) + bool(options.save)
    with progress_bar(options.progress, total, "fit", "model", 0) as bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No value in column")  # A small fold's, by chance
        for train, test in splits:
            known = y.iloc[train]
            groups = None if table.groups is None else table.groups.iloc[train]
            fitted = clone(model).fit(X.iloc[train], known, groups)
            answers = answers_of(fitted, X.iloc[test], COVERAGE)
            usual = known.mean() if numeric else known.mode().iloc[0]
            parts.append(answers.assign(truth=y.to_numpy()[test], usual=usual))
            bar(1)
        if options.save:
            files[options.save.resolve()] = table.saved(model)
            bar(1)
    tested = pd.concat(parts)
    scores = number_scores if numeric else class_scores
    lines = [
        f"On {counted(len(tested), 'held-out row')}:",
        f"- {kind}: {scores(tested['truth'], tested['prediction'])}."
        + covered(tested["truth"], tested, COVERAGE),
        f"- Always the {'mean' if numeric else 'commonest class'}: "
        f"{scores(tested['truth'], tested['usual'])}.",
    ]
    print(*(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines), sep="\n")
    publish(files, options.overwrite)
    if options.save:
        print(f"\nThe model, fitted to all rows, is {str(options.save)!r}.")
        print("Apply it with: ihc-jax predict MODEL FILE")
    else:
        print("\nNothing was saved. To keep the model, add --save MODEL.")
