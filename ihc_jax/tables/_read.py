"""The reader of users' tables."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihc_jax.common import check_choice, check_integer
from ihc_jax.tables._cells import BLANKS, as_category, as_input, as_labels, decimal_marks
from ihc_jax.tables._findings import cautions
from ihc_jax.tables._layout import find_table, name_columns
from ihc_jax.tables._rows import MAX_CELLS, check_size
from ihc_jax.tables._sources import read_source
from ihc_jax.tables._words import Typed, counted, find_column, find_columns, option, quoted

Columns = str | int | Iterable[str | int]

_log = logging.getLogger("ihc_jax.tables")


class Dialect(NamedTuple):
    """The options of ``read_table`` that say how a file was written."""

    missing: str | Sequence[str] = ()
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    sheet: str | None = None


class Table(NamedTuple):
    """What was read."""

    X: pd.DataFrame
    y: pd.Series
    #: Every column of the file, so that positions mean the same after some have been dropped.
    names: list[str]
    #: What was skipped or assumed.
    notes: list[str]


def read(
    path: str | os.PathLike[str],
    target: str | int,
    drop: Columns,
    categorical: Columns,
    dialect: Dialect,
    max_rows: int = MAX_CELLS,
) -> Table:
    """Do the work of :func:`read_table`, and return the notes in place of logging them."""
    missing, header, sep, decimal, encoding, skip_rows, sheet = dialect
    check_choice(decimal, "decimal", (".", ",", None))
    if not isinstance(header, bool | None):
        raise ValueError(f"header must be True, False or None, but is {header!r}.")
    skip_rows, notes = check_integer(skip_rows, "skip_rows", 0), list[str]()
    source = read_source(Path(path).expanduser(), sep, encoding, sheet, notes)
    given, rows = source.names, [row for row in source.rows if row.line > skip_rows]
    check_size(len(rows) - 100, max_rows, "rows")  # With room for titles, to stop before slow work.
    if given is None and len(rows) > 1:
        given, rows = find_table(rows, target, header, notes)
    if len(rows) < (1 if given else 2):
        raise ValueError("The file has no rows of data. Check that it was saved in full.")
    places = name_columns(given, rows, notes)
    names = list(places)
    if given and given.count(str(target)) > 1:
        raise ValueError(
            f"Several columns are called {quoted(target)}. Give the target's position."
        )
    label = find_column(names, target)
    if isinstance(target, Typed) and target.isdecimal() and label == target:
        notes.append(f"The target {target} was taken as a column's name, not as a position.")
    dropped = find_columns(names, drop)
    nominal = find_columns(names, categorical)
    if label in dropped:
        raise ValueError(f"The target {quoted(label)} cannot be dropped. Take it out of the list.")
    if not set(names) - {label, *dropped}:
        raise ValueError("There is no column but the target. Drop fewer, or check the separator.")

    blanks = BLANKS | set(map(str, np.atleast_1d(np.array(missing, object))))
    unlabelled = [row.line for row in rows if row.cells[places[label]] in blanks]
    if len(unlabelled) == len(rows):
        raise ValueError(f"The target {quoted(label)} is empty. Choose another column.")
    if unlabelled:
        rows = [row for row in rows if row.cells[places[label]] not in blanks]
        notes.append(
            f"Left out {counted(len(unlabelled), 'row')} with no label, from row {unlabelled[0]}."
        )
    lines = [row.line for row in rows]
    text = {
        name: ["" if (cell := row.cells[i]) in blanks else cell for row in rows]
        for name, i in places.items()
        if name not in dropped
    }
    nominal += [n for n, i in places.items() if i in source.categorical and n != label]
    numeric = {name: cells for name, cells in text.items() if name not in nominal}
    marks = (
        dict.fromkeys(numeric, decimal) if decimal else decimal_marks(numeric, source.usual_decimal)
    )
    if decimal is None and "," in marks.values():
        notes.append(f"Commas in numbers were read as decimal marks. See {option('decimal')}.")
    labels = text.pop(label)
    inputs = {
        name: as_category(cells)
        if name in nominal
        else as_input(name, cells, lines, marks[name], notes)
        for name, cells in text.items()
    }
    y = pd.Series(labels if label in nominal else as_labels(labels, marks[label]), name=label)
    return Table(pd.DataFrame(inputs), y, names, notes)


def read_table(
    path: str | os.PathLike[str],
    target: str | int,
    *,
    drop: Columns = (),
    categorical: Columns = (),
    missing: str | Sequence[str] = (),
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    sheet: str | None = None,
) -> tuple[pd.DataFrame, pd.Series]:
    """Read a labelled table as people save it: delimited text, ARFF, xlsx or Parquet.

    The format, separator, header and decimal mark are found from the content, gzipped or not.
    Titles, totals, a saved index and rows with no label are left out. Those steps, and columns
    that look like IDs or give the class away, are reported as warnings of the ``ihc_jax.tables``
    logger. Such columns are still returned: :func:`ihc_jax.tables.account` takes them out.

    Parameters
    ----------
    path : str or Path
        A file of at most 100 MB, after decompression, and 10 million cells.
    target : str or int
        The column of labels: a name, or a position counted from 0. With no header the columns
        are named ``column_1``, ``column_2`` and so on.
    drop : list of str or int
        Columns to leave out.
    categorical : list of str or int
        Columns to read as text although they may hold numbers.
    missing : list of str
        Marks of a missing value, besides ``?`` and an empty cell. Words such as ``NA`` and
        ``None`` are missing in a column of numbers, and are text anywhere else.
    header : bool, optional
        Whether there is a row of names.
    sep : str, optional
        One character, ``"tab"``, or ``"space"`` for any run of white space.
    decimal : {".", ","}, optional
    encoding : str, optional
        By default that of the byte-order mark, else UTF-8, else Windows-1252.
    skip_rows : int, default 0
        Lines to pass over at the top.
    sheet : str, optional
        Needed if several sheets of a workbook hold tables.

    Returns
    -------
    X : DataFrame
        Columns of numbers, with NaN for a missing value, and of categories, dates among them.
    y : Series

    Raises
    ------
    ValueError
        If the file is faulty or could be read in two ways. The message names the option to set.

    Examples
    --------
    >>> import ihc_jax as ihc, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "trees.csv")
    ...     _ = path.write_text("height;soil;kind\\n1,5;clay;elm\\n?;None;oak\\n")
    ...     X, y = ihc.read_table(path, target="kind")
    >>> X["height"].tolist(), X["soil"].tolist(), y.tolist()
    ([1.5, nan], ['clay', 'None'], ['elm', 'oak'])
    """
    dialect = Dialect(missing, header, sep, decimal, encoding, skip_rows, sheet)
    table = read(path, target, drop, categorical, dialect)
    for note in table.notes + cautions(table.X, table.y):
        _log.warning("%s", note)
    return table.X, table.y
