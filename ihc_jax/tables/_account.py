"""An account of a labelled table: what is in it, what would spoil a study, and what was done."""

import dataclasses
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ihc_jax.tables._words import counted, find_columns, folded, listed, option, quoted

#: With fewer rows, chance alone makes columns look like IDs or give the class away.
_ENOUGH_ROWS = 20
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid)$|^id[^a-z])|[a-z]I[dD]$")
#: Names that do not speak against a column's being a serial number.
_BARE_NAME = re.compile(r"column_\d+|index|key|row|#|(.*[^a-z])?(no\.?|nr|number)", re.IGNORECASE)
_DATE_NAME = re.compile(r"(^|[^a-z])(date|datetime|timestamp)($|[^a-z])", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)([ T,]+\d\d?:.*)?",
    re.IGNORECASE,
)
_GIVES_AWAY = "gives the class away"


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
    """

    X: pd.DataFrame
    y: pd.Series
    columns: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        """The table's size and classes, in a sentence or two."""
        sizes = self.y.value_counts()
        classes = ", ".join(f"{quoted(label)} {n:,}" for label, n in sizes.head(10).items())
        return (
            f"{counted(len(self.y), 'row')}, with {self.X.shape[1]:,} of "
            f"{counted(len(self.columns), 'input column')} used. The target {quoted(self.y.name)} "
            f"has {len(sizes)} classes: {classes}{' and more' if len(sizes) > 10 else ''}."
        )

    def __repr__(self) -> str:
        shown = self.columns
        if len(shown) > 25:
            shown = shown[(shown["finding"] != "") | (shown["missing"] > 0)].head(50)
        rows = [["column", *shown.columns]]
        rows += [[quoted(name)[1:-1], *map(str, rest)] for name, *rest in shown.itertuples()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows if len(shown)]
        if len(rest := self.columns.drop(shown.index)):
            kinds = ", ".join(f"{n:,} {kind}" for kind, n in rest["type"].value_counts().items())
            table.append(f"{counted(len(rest), 'column')} not listed: {kinds}.")
        notes = [
            textwrap.fill(
                n, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
            )
            for n in self.notes
        ]
        parts = [textwrap.fill(self.summary, 100), "\n".join(table), "\n".join(notes)]
        return "\n\n".join(parts).rstrip()


def _is_numeric(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "iuf")


def _is_date(column: pd.Series) -> bool:
    if column.dtype.kind == "M":
        return True
    sample = column.dropna().head(200)
    if column.nunique() > 12 and _DATE_NAME.search(str(column.name)):
        return True
    dates = sum(bool(_DATE.fullmatch(str(value).removesuffix(".0"))) for value in sample)
    return bool(dates > 0.9 * len(sample))


def _is_id(column: pd.Series) -> bool:
    values, name = column.dropna(), str(column.name)
    distinct = values.nunique()
    if _is_numeric(column) and (values % 1 != 0).any():
        return False
    if _ID_NAME.search(name) and distinct > min(10, len(values) / 2):
        return True
    if len(values) < _ENOUGH_ROWS:
        return False
    if not _is_numeric(column):
        return bool(distinct > max(len(values) / 2, _ENOUGH_ROWS / 2))
    if distinct < len(values):
        return False
    # Prices may be large, whole and all different too, but then a header usually says so.
    serial = values.is_monotonic_increasing or values.median() >= 10**4
    return bool(
        values.max() - values.min() == distinct - 1 or (serial and _BARE_NAME.fullmatch(name))
    )


def _gives_class_away(column: pd.Series, codes: NDArray[Any]) -> bool:
    """Tell whether rows that are neighbours in this column alone almost never differ in class."""
    shares = np.bincount(codes) / len(codes)
    by_chance = len(codes) * (1 - shares @ shares)
    if by_chance < _ENOUGH_ROWS / 2:
        return False
    ranks = pd.factorize(column, sort=_is_numeric(column))[0]
    # Equal values are shuffled, or a file sorted by class would make any coarse column look guilty.
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), ranks))
    changes, level = np.diff(codes[order]) != 0, np.diff(ranks[order]) == 0
    if level.mean() >= 0.8:
        return bool(changes[level].sum() <= 0.02 * by_chance)
    return _is_numeric(column) and bool(changes.sum() - len(shares) + 1 <= 0.02 * by_chance)


def _findings(X: pd.DataFrame, y: pd.Series) -> dict[Any, str]:
    """Return why each doubtful column would spoil a comparison."""
    codes, found = pd.factorize(y)[0], {}
    for name, column in X.items():
        if (distinct := column.nunique()) == 0 or (distinct == 1 and column.notna().all()):
            found[name] = "constant" if distinct else "empty"
            continue
        kind = (
            "looks like a date"
            if _is_date(column)
            else "looks like an ID"
            if _is_id(column)
            else ""
        )
        leak = _GIVES_AWAY if _gives_class_away(column, codes) else ""
        if kind or leak or distinct == 1:
            found[name] = " and ".join(filter(None, [kind, leak])) or "constant"
    return found


def _look_alikes(columns: Iterable[pd.Series]) -> Iterator[str]:
    for column in columns:
        seen: dict[str, Any] = {}
        for value in () if _is_numeric(column) else column.dropna().unique():
            first = seen.setdefault(folded(value).rstrip("."), value)
            if first != value and len(str(value)) > 1:
                yield (
                    f"Column {quoted(column.name)} has both {quoted(first)} and {quoted(value)}. "
                    "They were kept apart: if they mean the same, correct the file."
                )
                break


def cautions(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return what a reader who asks for no account should still be told."""
    found = _findings(X, y) if y.dtype.kind != "f" else {}
    return [
        f"Column {quoted(name)} {finding}. Leave it out with drop=, or use ihc_jax.tables.account."
        for name, finding in found.items()
        if finding not in ("constant", "empty")
    ] + list(_look_alikes([*(X[name] for name in X if name not in found), y]))


def _check_target(y: pd.Series) -> None:
    name, classes = quoted(y.name), y.nunique()
    if y.isna().any():
        raise ValueError(
            f"The target {name} has no label at row {y.isna().argmax()}. Drop the row."
        )
    if classes < 2:
        raise ValueError(
            f"The target {name} has only one class, {listed(y.unique())}. "
            "Choose a column with two or more."
        )
    crowded = classes > max(len(y) / 2, 5)
    if _is_numeric(y) and (crowded or classes > 30 or (y % 1 != 0).any()):
        raise ValueError(
            f"The target {name} looks continuous, with {classes:,} different numbers. Choose a "
            f"column of classes or, if these are classes, name it in {option('categorical')}."
        )
    if crowded:
        raise ValueError(
            f"The target {name} has {classes:,} classes in {len(y):,} rows, like an ID or a "
            "continuous value. Choose a column of classes."
        )


def _row_notes(X: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    inputs = pd.util.hash_pandas_object(X, index=False).to_numpy()
    alike = pd.Series(pd.factorize(y)[0]).groupby(inputs)
    if conflicts := int((alike.transform("nunique") > 1).sum()):
        yield (
            f"Conflicting duplicates: {conflicts:,} rows share their inputs with another class. "
            "They were kept; their radii are 0, and no setting can get them all right."
        )
    if repeats := int((alike.size() - alike.nunique()).sum()):
        yield (
            f"Duplicates: an earlier row recurs {counted(repeats, 'time')}. They were kept, and "
            "flatter every setting if they are copies of one record."
        )
    sizes = y.value_counts()
    if len(rare := sizes[(sizes > 0) & (sizes < 5)]):
        yield (
            f"Rare classes, with under 5 rows: {listed(rare.index)}. They were kept, and count "
            "only in the test folds that hold them."
        )


def account(X: pd.DataFrame, y: Any, *, keep: str | int | Iterable[str | int] = ()) -> Account:
    """Look a table over before a study, and leave out the columns that would spoil it.

    Those are columns that are empty or constant, that look like IDs or dates, or that alone give
    the class away. If half the columns or more do that, the classes are merely far apart, and the
    columns stay. No row is changed. These are rules of thumb, so read the account.

    Parameters
    ----------
    X : DataFrame
    y : Series or array
    keep : list of str or int
        Columns to use whatever they look like.

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"id": [1, 2, 3, 4], "size": [1.5, None, 2.5, 1.0], "site": "A"})
    >>> found = ihc.tables.account(X, ["elm", "oak", "oak", "elm"])
    >>> found.X.columns.tolist(), found.columns["finding"].tolist()
    (['size'], ['looks like an ID', '', 'constant'])
    """
    X, y = pd.DataFrame(X), y if isinstance(y, pd.Series) else pd.Series(y, name="y")
    if len(X) != len(y) or X.columns.has_duplicates:
        raise ValueError(
            "X needs one row for each label of y, and a distinct name for each column."
        )
    _check_target(y)
    found, kept = _findings(X, y), find_columns(list(X.columns), keep)
    leaks = [name for name, finding in found.items() if finding == _GIVES_AWAY]
    if 2 * len(leaks) >= X.shape[1] - len(found) + len(leaks):
        kept += leaks
    dropped = [name for name in found if name not in kept]
    if len(dropped) == X.shape[1]:
        causes = ", ".join(f"{quoted(name)}: {found[name]}" for name in dropped[:3])
        raise ValueError(f"No input column is left ({causes}). Use one with {option('keep')}.")

    def describe(name: Any) -> list[Any]:
        numeric, gaps = _is_numeric(X[name]), int(X[name].isna().sum())
        action = "scaled" if numeric else "encoded"
        if gaps:
            action = f"{'median' if numeric else 'mode'} fill, {action}"
        if name in found:
            action = "dropped" if name in dropped else f"kept, {action}"
        kind = "numeric" if numeric else "categorical"
        return [kind, X[name].nunique(), gaps, found.get(name, ""), action]

    headings = ["type", "distinct", "missing", "finding", "action"]
    columns = pd.DataFrame([describe(name) for name in X], X.columns, headings)
    used = X.drop(columns=dropped)
    notes = [*_look_alikes([*(used[name] for name in used), y]), *_row_notes(used, y)]
    if dropped:
        notes.append(f"To use a dropped column after all, name it in {option('keep')}.")
    return Account(used, y, columns, tuple(notes))
