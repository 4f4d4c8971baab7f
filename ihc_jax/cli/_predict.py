"""``ihc-jax predict``: from a saved model and a new file to a table of predictions."""

import argparse
import io
import sys
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags

from ihc_jax.cli._options import reading_options
from ihc_jax.cli._output import as_csv, check_file, publish
from ihc_jax.common._checks import counted, listed, quoted
from ihc_jax.common._runtime import progress_bar
from ihc_jax.estimators._kernel import KernelClassifier
from ihc_jax.estimators._load import load
from ihc_jax.estimators._prepared import expectations
from ihc_jax.study._engine import score
from ihc_jax.tables._queries import read_queries
from ihc_jax.tables._source import Dialect, Typed

#: The rows that are predicted at a time.
_CHUNK = 8192
#: The columns of ``explain`` that are written, under their names in the file.
_EXPLAINED = {
    "row_name": "training_row",
    "sphere": "sphere",
    "other_label": "other_class",
    "other_row_name": "other_training_row",
    "other_sphere": "other_sphere",
}


def _answers(model: BaseEstimator, X: ArrayLike, explain: bool) -> pd.DataFrame:
    shares = model.predict_proba(X)  # In all our classifiers, its largest entry is the prediction.
    table = pd.DataFrame(shares, columns=[f"probability_{label}" for label in model.classes_])
    table.insert(0, "prediction", model.classes_[shares.argmax(axis=1)])
    if explain:
        is_kernel = isinstance(getattr(model, "classifier_", model), KernelClassifier)
        found = model.explain(X, details=True, **{"k": 1, "own_class": True} if is_kernel else {})
        found = found.filter(_EXPLAINED).rename(columns=_EXPLAINED)
        table[list(found)] = found.astype(object).to_numpy()
    return table


def _oddities(X: pd.DataFrame, ranges: ndarray) -> Iterator[str]:
    """Name the empty columns, and numbers that lie past the training range by over its width."""
    if len(empty := X.columns[X.isna().all()]):
        yield f"These columns are empty, so each row lacks their values: {listed(empty, 12)}."
    for (name, column), (low, high) in zip(X.items(), ranges, strict=True):
        if high > low and (far := abs(column.values - (low + high) / 2) > 1.5 * (high - low)).any():
            yield (
                f"Column {quoted(name)} has {counted(far.sum(), 'value')} far outside the training "
                f"range of {low:g} to {high:g}, such as {column[far].iloc[0]:g} on row "
                f"{X.index[far][0]}. Check the unit, and any mark of a missing value."
            )


def _verdict(y: pd.Series, predicted: pd.Series) -> str:
    """Score the predictions for the rows that have a label."""
    known = y.notna().to_numpy()
    codes, classes = pd.factorize(np.concatenate([y[known], predicted[known].astype(object)]))
    truth, found = np.split(codes, 2)
    f_score, macro_f1, accuracy = 100 * score(truth, found, len(classes))
    return (
        f"Score on the {counted(known.sum(), 'row')} with a label in {quoted(y.name)}: accuracy "
        f"{accuracy:.1f}%, F-score {f_score:.1f}%, macro F1 {macro_f1:.1f}%."
    )


def _open_model(path: Path, explain: bool) -> Any:
    if not path.is_file():
        raise ValueError(f"There is no model file {str(path)!r}. Make one with compare --save.")
    model = load(path)
    kind = type(getattr(model, "classifier_", model)).__name__
    if not is_classifier(model) or get_tags(model).input_tags.pairwise:
        raise ValueError(f"This {kind} does not classify rows of features. Use it from Python.")
    if explain and not hasattr(model, "explain"):
        raise ValueError(f"No single row explains a prediction of a {kind}. Leave out --explain.")
    return model


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_file(options.out, options.overwrite, "--out", [options.file, options.model])
    model = _open_model(options.model, options.explain)
    expected = expectations(model)
    X, y, carried, notes = read_queries(
        options.file,
        expected,
        Dialect(**reading_options(options)),
        options.target and Typed(options.target),
        [Typed(column) for column in options.carry or []],
    )
    for note in [*notes, *_oddities(X, expected.ranges)]:
        print(textwrap.fill(f"Note: {note}", 100, subsequent_indent="  "), file=sys.stderr)
    if not get_tags(model).input_tags.allow_nan and (gaps := X.isna()).any(axis=None):
        name = gaps.any().idxmax()
        raise ValueError(
            f"Column {quoted(name)} has no value on row {gaps[name].idxmax()}, and this model does "
            "not fill gaps. Fill it in, or use a model from compare --save."
        )

    parts = []
    show = options.progress and len(X) > _CHUNK
    with progress_bar(show, len(X), "predict", "row", 0) as bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No value in column")  # The notes have counted them.
        for start in range(0, len(X), _CHUNK):
            rows = X.iloc[start : start + _CHUNK]
            parts.append(
                _answers(model, rows if expected.names else rows.to_numpy(), options.explain)
            )
            if bar:
                bar(len(rows))
    answers = pd.concat(parts).set_axis(X.index)
    carried = carried.rename(columns=lambda name: f"input_{name}" if name in answers else name)
    content = as_csv(pd.concat([carried.reindex(X.index), answers], axis=1))
    if options.out:
        publish({options.out: content}, options.overwrite)
        print(f"Wrote {counted(len(X), 'prediction')} to {str(options.out)!r}.")
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(content.decode())
    if y is not None and y.notna().any():
        print(_verdict(y, answers["prediction"]), file=sys.stdout if options.out else sys.stderr)
