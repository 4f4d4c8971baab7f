"""An account of a labelled table: what is in it, what would spoil a study, and what was done."""

import dataclasses
import html
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from ihc_jax.tables._findings import GIVES_AWAY, findings, is_numeric, look_alikes
from ihc_jax.tables._words import counted, find_columns, listed, option, quoted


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

    def _listed(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the columns worth a line of their own, and a sentence on any others."""
        shown = self.columns
        if len(shown) > 25:
            shown = shown[(shown["finding"] != "") | (shown["missing"] > 0)].head(50)
        rest = self.columns.drop(shown.index)
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in rest["type"].value_counts().items())
        return shown, [f"{counted(len(rest), 'column')} not listed: {kinds}."] if kinds else []

    def _repr_html_(self) -> str:
        shown, others = self._listed()
        first, *rest = (f"<p>{html.escape(t)}</p>" for t in [self.summary, *others, *self.notes])
        return "".join([first, shown.to_html(border=0) if len(shown) else "", *rest])

    def __repr__(self) -> str:
        shown, others = self._listed()
        rows = [["column", *shown.columns]]
        rows += [[quoted(name)[1:-1], *map(str, rest)] for name, *rest in shown.itertuples()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows if len(shown)]
        notes = [
            textwrap.fill(
                n, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
            )
            for n in self.notes
        ]
        parts = [textwrap.fill(self.summary, 100), "\n".join(table + others), "\n".join(notes)]
        return "\n\n".join(parts).rstrip()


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
    if is_numeric(y) and (crowded or classes > 30 or (y % 1 != 0).any()):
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
    found, kept = findings(X, y), find_columns(list(X.columns), keep)
    leaks = [name for name, finding in found.items() if finding == GIVES_AWAY]
    if 2 * len(leaks) >= X.shape[1] - len(found) + len(leaks):
        kept += leaks
    dropped = [name for name in found if name not in kept]
    if len(dropped) == X.shape[1]:
        causes = ", ".join(f"{quoted(name)}: {found[name]}" for name in dropped[:3])
        raise ValueError(f"No input column is left ({causes}). Use one with {option('keep')}.")

    def describe(name: Any) -> list[Any]:
        numeric, gaps = is_numeric(X[name]), int(X[name].isna().sum())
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
    notes = [*look_alikes([*(used[name] for name in used), y]), *_row_notes(used, y)]
    if dropped:
        notes.append(f"To use a dropped column after all, name it in {option('keep')}.")
    return Account(used, y, columns, tuple(notes))
