"""An account of a labelled table: what is in it, what would spoil a study, and what was done."""

import dataclasses
import html
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import counted, listed, option, quoted
from ..dates import as_text_notes, describe
from ..estimators.columns import folded
from ..estimators.reading import as_read, dates_as_read
from ._amounts import has_fractions
from .source import find_columns

#: The findings that get only a note. A column with any other is dropped.
_DOUBTFUL = ("gives the class away", "gives the target away", "may be an ID", "has many categories")
_NEARLY_ALL = 0.9
#: With fewer rows, chance alone makes columns look doubtful. With more, a sample is enough.
_ENOUGH_ROWS = 20
_SAMPLE_ROWS = 2000
#: A reader of files looks at all of a column only if so many rows make it a suspect.
_SCREENED = 500
_MANY_CATEGORIES = 100
#: So many whole numbers are classes, and so are the most codes, if they count up from 0 or 1.
_FEW_NUMBERS = 10
MOST_CODES = 30
#: The rank correlation with a numeric target that only the target itself is likely to have.
_SUSPICIOUS = 0.999
#: Rising numbers within these are years. So many standard errors show a trend.
_YEARS = 1700, 2100
_DEVIATIONS = 3


def is_quantity(y: pd.Series) -> bool:
    """Tell whether a target is a number to predict, and not a class."""
    if y.dtype.kind not in "iuf":
        return False
    count = y.nunique()
    are_codes = count <= MOST_CODES and y.min() in (0, 1) and y.max() - y.min() + 1 == count
    return has_fractions(y) or not (count <= _FEW_NUMBERS or are_codes)


def _holds_dates(X: pd.DataFrame, name: object) -> bool:
    column = X[name]
    if column.dtype.kind in "iufb" or not dates_as_read(name, as_read(X)):
        return False
    return column.dtype.kind in "mM" or bool(describe(column.dropna().unique()))


def _copies(values: ndarray, codes: ndarray) -> ndarray:
    """Mark the columns in which each class has one value of its own, but for a few gaps."""
    first = np.stack([np.fmax.reduce(values[codes == code]) for code in range(codes.max() + 1)])
    expected = first[codes]
    gaps = np.isnan(values)
    agrees = (values == expected) | (gaps & np.isnan(expected))
    ordered = np.sort(np.nan_to_num(first, nan=np.inf), axis=0)
    distinct = (ordered[1:] != ordered[:-1]).all(axis=0)
    return distinct & (agrees | gaps).all(axis=0) & (agrees.mean(axis=0) >= _NEARLY_ALL)


def _gives_class_away(values: ndarray, codes: ndarray) -> ndarray:
    """Mark the columns in whose order the class changes at most 2% as often as by chance.

    The rows must be shuffled, or a file sorted by class would make any coarse column look guilty.
    """
    order = np.argsort(values, axis=0, stable=True)
    changes = np.diff(codes[order], axis=0) != 0
    ties = np.diff(np.take_along_axis(values, order, axis=0), axis=0) == 0
    # Where most values recur, only equal ones are neighbours.
    coarse = ties.mean(axis=0) >= 0.8
    counts = np.where(coarse, (changes & ties).sum(axis=0), changes.sum(axis=0) - codes.max())
    by_chance = np.count_nonzero(np.diff(codes))
    return (counts <= 0.02 * by_chance) & (2 * by_chance >= _ENOUGH_ROWS)


def findings(X: pd.DataFrame, y: pd.Series, quantity: bool = False) -> dict[Any, str]:
    """Return the first finding that holds for each column that has one. Names play no part."""
    numeric = np.array([dtype.kind in "iuf" for dtype in X.dtypes])
    values = np.empty(X.shape, order="F")
    values[:, numeric] = X.loc[:, numeric].to_numpy(float, na_value=np.nan)
    for place in np.flatnonzero(~numeric):
        places = pd.factorize(X.iloc[:, place])[0]
        values[:, place] = np.where(places < 0, np.nan, places)
    codes = pd.factorize(y)[0]
    sample = np.random.default_rng(0).permutation(len(y))[:_SAMPLE_ROWS]
    levels = np.where(numeric, 0, np.fmax.reduce(values) + 1)
    dated = [place for place in np.flatnonzero(levels) if _holds_dates(X, X.columns[place])]
    levels[dated] = 0
    if quantity:
        target = y.to_numpy(float)
        copies = numeric & ((values == target[:, None]).mean(axis=0) >= _NEARLY_ALL)
        copies &= ((values == target[:, None]) | np.isnan(values)).all(axis=0)
        with warnings.catch_warnings(action="ignore"):  # A constant has no correlation.
            alike = pd.DataFrame(values[sample]).rank().corrwith(pd.Series(target[sample]).rank())
        leaks = numeric & (alike.abs().to_numpy() > _SUSPICIOUS) & (len(y) >= _ENOUGH_ROWS)
    else:
        copies = _copies(values, codes)
        leaks = _gives_class_away(values[sample], codes[sample])
    leaks[dated] = False  # Their codes go by the rows' order, and not by time.
    steps = np.diff(values, axis=0)
    steps *= np.sign(steps[:1])
    rising = numeric & (steps > 0).all(axis=0) & (values[sample] % 1 == 0).all(axis=0)
    # A row that was left out makes a longer step, in the index too.
    lines = np.diff(X.index)[:, None] if X.index.dtype.kind == "i" else 1
    counter = ((steps == 1) | (steps == lines)).mean(axis=0) >= _NEARLY_ALL
    years = ((values[[0, -1]] >= _YEARS[0]) & (values[[0, -1]] <= _YEARS[1])).all(axis=0)
    # A number that drifts along the file makes a count a predictor, unless it counts from the top.
    trend = quantity and y.rank().autocorr() * len(y) ** 0.5 > _DEVIATIONS
    is_sorted = leaks | (quantity and (y.is_monotonic_increasing or y.is_monotonic_decreasing))
    tests = {
        "empty": np.isnan(values).all(axis=0),
        "constant": (values == values[0]).all(axis=0),
        "copies the target": copies,
        "looks like an ID": rising & ~years & (is_sorted | (counter & ~(trend & (values[0] > 1)))),
        "differs in nearly every row": levels >= _NEARLY_ALL * len(y),
        f"gives the {'target' if quantity else 'class'} away": leaks,
        "may be an ID": rising & ~years & (len(y) >= _ENOUGH_ROWS),
        "has many categories": levels > _MANY_CATEGORIES,
    }
    found = np.select(list(tests.values()), list(tests), "").tolist()
    return {name: finding for name, finding in zip(X, found, strict=True) if finding}


def look_alikes(X: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    """Yield a note for each column with two values that differ only in case or spacing."""
    for name, column in [*X.items(), (y.name, y)]:
        if column.dtype.kind != "O":
            continue
        seen: dict[str, Any] = {}
        for value in pd.Categorical(column).categories[:_SAMPLE_ROWS].tolist():
            first = seen.setdefault(folded(value).rstrip("."), value)
            if first is not value and len(str(value)) > 1:
                yield (
                    f"Column {quoted(name)} has both {quoted(first)} and {quoted(value)}. "
                    "They were kept apart: if they mean the same, correct the file."
                )
                break


def cautions(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return what a reader who asks for no account should still be told."""
    found = {}
    if (quantity := is_quantity(y)) or 1 < y.nunique() <= len(y) / 2:
        some = slice(None, None, len(y) // _SCREENED + 1)
        if suspects := list(findings(X[some], y[some], quantity)):
            found = findings(X[suspects], y, quantity)
    return [
        f"Column {quoted(name)} {finding}. Leave it out with drop=, or see ihc_jax.tables.account."
        for name, finding in found.items()
        if finding not in ("constant", "empty")
    ] + list(look_alikes(X.drop(columns=list(found)).select_dtypes(exclude="number"), y))


@dataclasses.dataclass(frozen=True, repr=False)
class Account:
    """What :func:`account` found. Printing it gives the account in words.

    Attributes
    ----------
    X : DataFrame
        The columns that are fit to use.
    y : Series
    columns : DataFrame
        For every input column, its ``type``, the counts of ``distinct`` values and ``missing``
        cells, any ``finding``, and the ``action`` taken.
    notes : tuple of str
        Findings about the rows and classes.
    numeric : bool
        Whether the target is a number, and not a class.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = ihc.datasets.load("german", encode=False)
    >>> ihc.tables.account(X, y).columns.loc["housing", ["type", "action"]].tolist()
    ['categorical', 'encoded']
    """

    X: pd.DataFrame
    y: pd.Series
    columns: pd.DataFrame
    notes: tuple[str, ...]
    numeric: bool = False

    @property
    def summary(self) -> str:
        """The table's size and classes, in a sentence or two."""
        sizes = self.y.value_counts()
        classes = ", ".join(f"{quoted(label)} {n:,}" for label, n in sizes.head(10).items())
        told = f"has {len(sizes)} classes: {classes}{' and more' if len(sizes) > 10 else ''}"
        if self.numeric:
            told = f"is a number from {self.y.min():g} to {self.y.max():g}"
        return (
            f"{counted(len(self.y), 'row')}, with {self.X.shape[1]:,} of "
            f"{counted(len(self.columns), 'input column')} used. The target {quoted(self.y.name)} "
            f"{told}."
        )

    def _listed(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the columns worth a line of their own, and the notes."""
        shown = self.columns
        if len(shown) <= 25:
            return shown, [*self.notes]
        shown = shown.query("finding != '' or missing > 0").head(50)
        return shown, ["Only columns with a finding or a gap are listed, up to 50.", *self.notes]

    def _repr_html_(self) -> str:
        shown, notes = self._listed()
        first, *rest = (f"<p>{html.escape(text)}</p>" for text in [self.summary, *notes])
        return "".join([first, shown.to_html(border=0) if len(shown) else "", *rest])

    def __repr__(self) -> str:
        shown, notes = self._listed()
        table = shown.rename(lambda name: quoted(name)[1:-1]).to_string() if len(shown) else ""
        wrap = textwrap.TextWrapper(100, "- ", "  ", break_on_hyphens=False).fill
        parts = textwrap.fill(self.summary, 100), table, "\n".join(map(wrap, notes))
        return "\n\n".join(filter(None, parts))


def _check_target(y: pd.Series, numeric: bool) -> None:
    name = quoted(y.name)
    classes = y.nunique()
    if y.isna().any():
        raise ValueError(
            f"The target {name} has no label at row {y.isna().argmax()}. Drop the row."
        )
    if classes < 2:
        raise ValueError(
            f"The target {name} has only one {'value' if numeric else 'class'}, "
            f"{listed(y.unique())}. "
            "Choose a column with two or more."
        )
    if numeric and y.dtype.kind not in "iuf":
        raise ValueError(f"The target {name} is to be a number, but has {listed(y.unique())}.")
    if not numeric and is_quantity(y):
        raise ValueError(
            f"The target {name} has {classes:,} different values in {len(y):,} rows, like a "
            "continuous value. To predict a number, use ihc-jax fit (KernelRegressor in Python). "
            f"If they are classes, name the target in {option('categorical')}."
        )
    if not numeric and classes > max(len(y) / 2, 5):
        raise ValueError(
            f"The target {name} has {classes:,} different values in {len(y):,} rows, like an ID. "
            "Choose a column of classes, or of numbers."
        )


def _row_notes(X: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    inputs = pd.util.hash_pandas_object(X, index=False).to_numpy()
    alike = pd.Series(pd.factorize(y)[0]).groupby(inputs)
    if conflicts := (alike.transform("nunique") > 1).sum():
        yield (
            f"Conflicting duplicates: {conflicts:,} rows share their inputs with another class. "
            "They were kept; their radii are 0, and no setting can get them all right."
        )
    if repeats := (alike.size() - alike.nunique()).sum():
        yield (
            f"Duplicates: an earlier row recurs {counted(repeats, 'time')}. They were kept. Unless "
            "chance explains them, the folds of a recommendation keep them together."
        )
    sizes = y.value_counts()
    if len(rare := sizes[(sizes > 0) & (sizes < 5)]):
        yield (
            f"Rare classes, with under 5 rows: {listed(rare.index)}. They were kept, and count "
            "only in the test folds that hold them."
        )


def account(
    X: pd.DataFrame, y: Any, *, keep: str | int | Iterable[str | int] = (), numeric: bool = False
) -> Account:
    """Look a table over before a study, and leave out the columns that would spoil it.

    Those are the columns that cannot help to predict new rows: a constant, text that differs in
    nearly every row, the target under other names, and a count of the rows in their order, or any
    rising number in a table that is sorted by its target. Years stay, and so does a count from
    above 1 along which a numeric target drifts. A column's name plays no part. One that is merely
    suspicious is kept, with a note. No row is changed.

    Parameters
    ----------
    X : DataFrame
    y : Series or array
    keep : list of str or int
        Columns to use whatever they look like.
    numeric : bool, default False
        Whether ``y`` is a number to predict, and not a class.

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"id": [1, 2, 3, 4], "size": [1.5, None, 2.5, 1.0], "site": "A"})
    >>> found = ihc.tables.account(X, ["elm", "oak", "oak", "elm"])
    >>> found.X.columns.tolist(), found.columns["finding"].tolist()
    (['size'], ['looks like an ID', '', 'constant'])
    """
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)  # That would lose its attrs.
    y = y if isinstance(y, pd.Series) else pd.Series(y, name="y")
    if len(X) != len(y) or X.columns.has_duplicates:
        raise ValueError(
            "X needs one row for each label of y, and a distinct name for each column."
        )
    _check_target(y, numeric)
    found = findings(X, y, numeric)
    kept = find_columns(list(X.columns), keep)
    dropped = [name for name in found if found[name] not in _DOUBTFUL and name not in kept]
    if len(dropped) == X.shape[1]:
        causes = ", ".join(f"{quoted(name)}: {found[name]}" for name in dropped[:3])
        raise ValueError(f"No input column is left ({causes}). Use one with {option('keep')}.")

    def line(name: object, column: pd.Series) -> list[Any]:
        kind = "numeric" if column.dtype.kind in "iuf" else "categorical"
        kind = "date" if _holds_dates(X, name) else kind
        gaps = column.isna().sum()
        action = "encoded" if kind == "categorical" else "scaled"
        if gaps:
            action = f"{'mode' if kind == 'categorical' else 'median'} fill, {action}"
        if name in found:
            action = "dropped" if name in dropped else f"kept, {action}"
        return [
            kind,
            column.nunique(),
            gaps,
            found.get(name, ""),
            action,
        ]

    headings = ["type", "distinct", "missing", "finding", "action"]
    columns = pd.DataFrame([line(*pair) for pair in X.items()], X.columns, headings)
    used = X.drop(columns=dropped)
    notes = [*look_alikes(used, y), *(() if numeric else _row_notes(used, y))]
    for name in columns.index[columns["type"] == "categorical"]:
        if dates_as_read(name, as_read(X)):
            notes += as_text_notes(X[name].dropna().unique(), name)
    if doubtful := [name for name in found if found[name] in _DOUBTFUL]:
        notes.append(
            f"Suspicious, but kept: {listed(doubtful, 12)}. If new rows will lack such a column, "
            f"or it was filled in once the target was known, name it in {option('drop')}."
        )
    if dropped:
        notes.append(f"Dropped: {listed(dropped, 12)}. To use one, name it in {option('keep')}.")
    return Account(used, y, columns, tuple(notes), numeric)
