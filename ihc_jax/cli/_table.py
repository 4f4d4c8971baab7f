"""The training table of ``fit`` and ``compare``, read as the options say and looked over."""

import argparse
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import Content, listed, quoted
from ..dates import as_seconds, describe
from ..estimators.prepared import Prepared
from ..estimators.storage import content
from ..study.selection import MAX_INPUTS, MAX_ROWS
from ..tables.findings import MOST_CODES, Account, account, is_quantity
from ..tables.reader import read
from ..tables.source import Dialect, Typed, find_column, find_columns
from ._options import reading_options


def as_times(column: pd.Series, dayfirst: bool | None) -> ndarray:
    """Return numbers that put the rows in order. Day and month are never guessed."""
    if column.dtype.kind in "iuf":
        return column.to_numpy()
    places, cells = pd.factorize(column)
    if not (dates := describe(cells, dayfirst)):
        raise ValueError(
            f"The values of {quoted(column.name)}, such as {quoted(cells[0])}, are not all dates. "
            "Write them as 2024-01-31, or sort the file and use --file-order."
        )

    def seconds(order: bool | None) -> ndarray:
        return as_seconds(cells, column.name, dates.reordered(order), learn=True)[0][places]

    same = not dates.format and (seconds(True).argsort() == seconds(False).argsort()).all()
    return seconds(True if same else None)  # Then the order makes no difference.


class Loaded(NamedTuple):
    """A file, read and looked over."""

    found: Account
    groups: Any
    times: Any
    #: The Python that reads the same table.
    code: str
    #: All the file's columns but the target.
    inputs: list[str]

    def saved(self, model: Prepared) -> Content:
        """Fit a model to all rows, which are named by their lines in the file. Return its file."""
        model.fit(self.found.X.reindex(columns=self.inputs), self.found.y, self.groups)
        return content(model, row_names=True)


def load_table(options: argparse.Namespace, numeric: bool | None) -> Loaded:
    """Read the file. If it is not said whether the target is ``numeric``, its values decide."""
    drop, keep, categorical = (
        [Typed(column) for column in columns or []]
        for columns in (options.drop, options.keep, options.categorical)
    )
    reading = reading_options(options)
    grouping = [] if options.groups is None else [Typed(options.groups)]
    X, y, columns, lines, notes = read(
        options.file,
        Typed(options.target),
        drop,
        categorical + grouping,
        Dialect(**reading),
        MAX_ROWS,
        MAX_INPUTS + len(drop),
        numeric=bool(numeric),
    )
    X.index = y.index = lines
    if options.target.isdecimal() and y.name == options.target:
        notes.append(f"The target {y.name} was taken as a column's name, not as a position.")
    dropped = find_columns(columns, drop)
    nominal = find_columns(columns, categorical)
    if dropped:
        notes.append(f"Dropped as asked: {listed(dropped, 20)}.")
    groups = times = None
    if (key := options.time if options.groups is None else options.groups) is not None:
        if (name := find_column(columns, Typed(key))) not in X:
            raise ValueError(
                f"{quoted(name)} is the target or is dropped, so it cannot split rows."
            )
        if gaps := X[name].isna().sum():
            raise ValueError(
                f"{quoted(name)} splits the rows, but is missing in {gaps}. Fill it in."
            )
        groups, times = (
            (X.pop(name), None) if grouping else (None, as_times(X.pop(name), options.dayfirst))
        )
        notes.append(f"Column {quoted(name)} decides the folds, and is not an input.")
    elif options.file_order:
        times = np.arange(len(X))
    if numeric is None:
        numeric = is_quantity(y)
        if y.dtype.kind in "iu" and y.nunique() <= MOST_CODES:
            other = (
                f"classes, add --categorical {quoted(y.name)}"
                if numeric
                else "a number, add --numeric"
            )
            notes.append(
                f"The target has {y.nunique()} different whole numbers, and was taken as "
                f"{'a number' if numeric else 'classes'}. To take it as {other}."
            )
    kept = [name for name in find_columns(columns, keep) + nominal if name in X]
    found = account(X, y, keep=kept, numeric=numeric)
    unused = [name for name in columns if name not in found.X and name != y.name]
    lists = {"drop": unused, "categorical": [name for name in nominal if name not in unused]}
    arguments = {"target": y.name, **{k: v for k, v in lists.items() if v}, **reading}
    call = ", ".join([repr(options.file), *(f"{k}={v!r}" for k, v in arguments.items())])
    found = dataclasses.replace(found, notes=(*notes, *found.notes))
    code = f"import ihc_jax as ihc\nX, y = ihc.read_table({call})"
    return Loaded(found, groups, times, code, [name for name in columns if name != y.name])
