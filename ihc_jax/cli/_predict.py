"""``ihc-jax predict``: from a saved model and a new file to a table of predictions."""

import argparse
import io
import sys
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags

from ..common import counted, listed, progress_bar, quoted
from ..estimators.explanations import numbered
from ..estimators.kernel import KernelClassifier, KernelEstimator
from ..estimators.load import load
from ..estimators.prepared import Prepared, expectations
from ..tables.queries import read_queries
from ..tables.source import Dialect, Typed
from ._options import COVERAGE, reading_options
from ._output import as_csv, check_file, publish
from ._scores import class_scores, covered, number_scores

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


def _inner(model: BaseEstimator) -> BaseEstimator:
    return model._fitted if isinstance(model, Prepared) else model


def answers_of(model: Any, X: ArrayLike, coverage: float, explain: bool = False) -> pd.DataFrame:
    """Return each row's prediction, with its probabilities or any interval."""
    if is_classifier(model):
        shares = model.predict_proba(X)  # In all our classifiers, the largest is the prediction's.
        table = pd.DataFrame(shares, columns=[f"probability_{label}" for label in model.classes_])
        table.insert(0, "prediction", model.classes_[shares.argmax(axis=1)])
    else:
        columns = numbered("prediction", model.predict(X))
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X, coverage)
            columns |= numbered("lower", lower) | numbered("upper", upper)
        table = pd.DataFrame(columns)
    if explain:
        inner = _inner(model)
        options = {"k": 1} if isinstance(inner, KernelEstimator) else {}
        options |= {"own_class": True} if isinstance(inner, KernelClassifier) else {}
        found = model.explain(X, details=True, **options)
        found = found.filter(_EXPLAINED).rename(columns=_EXPLAINED)
        if "training_row" in found and not len(model._row_names.positions):  # No lines were saved.
            found.columns = found.columns.str.replace("_row", "_index")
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


def _verdict(y: pd.Series, answers: pd.DataFrame, numeric: bool, coverage: float) -> str:
    """Score the predictions for the rows that have a label."""
    answers = answers[y.notna()]
    y = y.dropna()
    scores = (number_scores if numeric else class_scores)(y, answers["prediction"])
    return (
        f"Score on the {counted(len(y), 'row')} with a label in {quoted(y.name)}: {scores}."
        + covered(y, answers, coverage)
    )


def _open_model(path: Path, explain: bool, coverage: float | None) -> Any:
    if not path.is_file():
        raise ValueError(f"There is no model file {str(path)!r}. Make one with ihc-jax fit.")
    model = load(path)
    kind = type(_inner(model)).__name__
    if not (is_classifier(model) or is_regressor(model)) or get_tags(model).input_tags.pairwise:
        raise ValueError(f"This {kind} does not predict from rows of features. Use it from Python.")
    if explain and not hasattr(model, "explain"):
        raise ValueError(f"No single row explains a prediction of a {kind}. Leave out --explain.")
    if coverage is not None and not hasattr(model, "predict_interval"):
        raise ValueError(f"A {kind} gives no intervals. Leave out --coverage.")
    return model


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_file(options.out, options.overwrite, "--out", [options.file, options.model])
    model = _open_model(options.model, options.explain, options.coverage)
    coverage = COVERAGE if options.coverage is None else options.coverage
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
            "not fill gaps. Fill it in, or use a model from ihc-jax fit."
        )

    parts = []
    show = options.progress and len(X) > _CHUNK
    with progress_bar(show, len(X), "predict", "row", 0) as bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No value in column")  # The notes have counted them.
        for start in range(0, len(X), _CHUNK):
            rows = X.iloc[start : start + _CHUNK]
            given = rows if expected.names else rows.set_axis(range(X.shape[1]), axis=1)
            parts.append(answers_of(model, given, coverage, options.explain))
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
    if y is not None and y.notna().any() and "prediction" in answers:
        verdict = _verdict(y, answers, is_regressor(model), coverage)
        print(verdict, file=sys.stdout if options.out else sys.stderr)
