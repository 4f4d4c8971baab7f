"""``ihc-jax compare``: from a user's file to a recommendation."""

import argparse
import dataclasses
import re
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ihc_jax.cli._options import names, reading_options
from ihc_jax.cli._output import check_file, check_folder, publish
from ihc_jax.cli._report import FILES, report_files
from ihc_jax.common._checks import listed, quoted
from ihc_jax.common._files import Content
from ihc_jax.estimators._storage import content
from ihc_jax.study._engine import GRAVITIES
from ihc_jax.study._recommend import MAX_INPUTS, MAX_ROWS, carry_out, plan
from ihc_jax.study._recommendation import Recommendation
from ihc_jax.tables._account import Account, account
from ihc_jax.tables._names import Typed, find_column, find_columns
from ihc_jax.tables._read import read
from ihc_jax.tables._source import Dialect


def as_times(column: pd.Series) -> pd.Series:
    """Return numbers or dates that put the rows in order. Day and month are never guessed."""
    if column.dtype.kind in "iuf":
        return column
    text = column.astype(str)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        forms = [guess_datetime_format(text.iloc[0], dayfirst=first) for first in (False, True)]
    if re.match(r"\d{4}\D", text.iloc[0]):
        forms = ["ISO8601", forms[0]]
    readings = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in forms if f]
    readings = [times for times in readings if times.notna().all()]
    if not readings or not readings[0].rank().equals(readings[-1].rank()):
        fault = "may be day first or month first" if readings else "are not all dates of one form"
        raise ValueError(
            f"The values of {quoted(column.name)}, such as {quoted(text.iloc[0])}, {fault}. "
            "Write them as 2024-01-31, or sort the file and use --file-order."
        )
    return readings[0]


class Loaded(NamedTuple):
    """A file, read and looked over."""

    found: Account
    groups: Any
    times: Any
    #: The Python that reads the same table.
    code: str
    #: All the file's columns but the target.
    inputs: list[str]


def _load(options: argparse.Namespace) -> Loaded:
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
        groups, times = (X.pop(name), None) if grouping else (None, as_times(X.pop(name)))
        notes.append(f"Column {quoted(name)} decides the folds, and is not an input.")
    elif options.file_order:
        times = np.arange(len(X))
    found = account(X, y, keep=[n for n in find_columns(columns, keep) + nominal if n in X])
    unused = [name for name in columns if name not in found.X and name != y.name]
    lists = {"drop": unused, "categorical": [name for name in nominal if name not in unused]}
    arguments = {"target": y.name, **{k: v for k, v in lists.items() if v}, **reading}
    call = ", ".join([repr(options.file), *(f"{k}={v!r}" for k, v in arguments.items())])
    found = dataclasses.replace(found, notes=(*notes, *found.notes))
    code = f"import ihc_jax as ihc\nX, y = ihc.read_table({call})"
    return Loaded(found, groups, times, code, [name for name in columns if name != y.name])


def _saved(table: Loaded, answer: Recommendation) -> Content:
    """Refit the winner on all rows, which are named by their lines in the file, and save it."""
    model = answer.model.fit(table.found.X.reindex(columns=table.inputs), table.found.y)
    return content(model, row_names=True)


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_folder(options.out, FILES, options.overwrite)
        if Path(options.file).resolve() in [(options.out / name).resolve() for name in FILES]:
            raise ValueError("The results would replace the input file. Change --out.")
    if options.save:
        results = [options.out, *(options.out / name for name in FILES)] if options.out else []
        check_file(options.save, options.overwrite, "--save", [options.file, *results])
    found = (table := _load(options)).found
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
        files[options.save.resolve()] = _saved(table, answer)
    publish(files, options.overwrite)
    if options.out:
        print(f"\n# The report is {str(options.out / 'report.html')!r}.")
    if options.save:
        print(f"\n# The model is {str(options.save)!r}. Apply it with: ihc-jax predict MODEL FILE")
