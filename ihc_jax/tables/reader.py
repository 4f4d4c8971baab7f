"""The reader of users' tables."""

import datetime
import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import check_choice, counted, is_gap, listed, option, quoted
from ..dates import as_text_notes, describe
from ..estimators.columns import folded, meaning
from ..estimators.reading import READING
from ._amounts import either, has_fractions, is_number, mostly_numbers
from ._columns import as_category, as_cells, as_whole, read_columns
from ._grid import Grid, read_grid
from .findings import MOST_CODES, cautions
from .source import Dialect, Reading, find_column, find_columns

Columns = str | int | Iterable[str | int]

_PLAIN = re.compile(r"[-+]?(?!0\d)[\d.,]*\d\.?([eE][-+]?\d+)?")
#: Floats would merge such numbers.
_ID = re.compile(r"^\d{16,}")
#: The values of a column on which its format of dates is checked.
_CHECKED = 200
_log = logging.getLogger("ihc_jax.tables")


def _read_labels(grid: Grid, name: str, nominal: bool, numeric: bool) -> tuple[Any, ndarray, bool]:
    """Return the labels as classes, and a mark for each row that has one.

    Tell also whether to read them as an input is read. Amounts with a unit are classes, unless they
    are said to be ``numeric``, or are many. Then there are no classes.
    """
    array = grid.arrays[grid.places[name]]
    if array.dtype.kind == "f" and not nominal and has_fractions(np.unique(array)[MOST_CODES:]):
        marks = [mark.value for mark in map(either, grid.missing) if mark]
        return None, ~(np.isnan(array) | np.isin(array, marks)), True
    array = grid.columns([name], [name] * (nominal or array.dtype.kind != "i"))[name]
    cells = as_cells(name, array, grid.missing, nominal).values
    gaps = [cell for cell in cells if is_gap(cell)]
    others = [cell for cell in cells if cell not in gaps]
    may_be = not (nominal or (array.dtype == "category" and grid.source.frame is not None))
    many = len(cells) > MOST_CODES and mostly_numbers(cells[:200])
    spans = isinstance([*others, ""][0], datetime.timedelta)
    measured = may_be and (
        numeric or spans or (many and not any(map(_ID.fullmatch, map(str, cells))))
    )
    # Among numbers or flags, a word such as NA is no class.
    is_text = nominal or not others or (not measured and str in {type(meaning(c)) for c in others})
    labels = as_category(
        as_cells(name, array, grid.missing + gaps * (not is_text), nominal), grid.notes
    )
    plain = all(isinstance(c, str) and _PLAIN.fullmatch(c) and not _ID.search(c) for c in others)
    plain = plain and not (nominal or grid.source.typed_labels)
    return None if measured else labels, labels.codes >= 0, measured or plain


def _as_target(name: str, labels: Any, values: Any, notes: list[str]) -> ndarray:
    """Return the target's ``values`` as an input would have them, or else its ``labels``."""
    if values is not None and values.dtype.kind == "m":
        notes.append(f"The durations of {quoted(name)} were read as seconds.")
        return np.asarray(values.total_seconds())
    if labels is None:
        return np.asarray(values)
    if isinstance(values, ndarray):
        read = pd.Series(values, np.asarray(labels))
        read = read[~read.index.duplicated()]
        merged = read[read.duplicated(keep=False)]
        # 1 and 1.0 are one class. But 2.1 and 2.10 may be sections, or versions.
        if not has_fractions(merged):
            if len(merged):
                notes.append(
                    f"Of the labels {listed(merged.sort_values().index)}, those of equal value "
                    f"were read as one class. {option('categorical')} keeps them apart."
                )
            return values
    known = labels.categories.tolist()
    found = np.array(known, object if isinstance(known[0], str) else None)[labels.codes]
    return as_whole(found) if found.dtype.kind == "f" else found


def read(
    path: str | os.PathLike[str],
    target: str | int | None,
    drop: Columns,
    categorical: Columns,
    dialect: Dialect,
    *limits: int,
    numeric: bool = False,
) -> tuple[pd.DataFrame, Any, list[str], pd.Index, list[str]]:
    """Do the work of :func:`read_table`, within limits on rows and columns.

    Return ``X`` and ``y``, the names of all the file's columns, each row's line, and the notes.
    """
    expected = {folded(target): ()} if isinstance(target, str) and not is_number(target) else {}
    grid = read_grid(path, dialect, expected, Reading(), *limits)
    grid.note_empty()
    names = list(grid.places)
    dropped = find_columns(names, drop)
    nominal = find_columns(names, categorical)
    label = labels = y = None
    kept: Any = slice(None)
    measured = False
    if target is not None:
        if len(names) == 1:
            raise ValueError(f"The file has only one column. If it has more, set {option('sep')}.")
        if (grid.header or []).count(str(target)) > 1:
            raise ValueError(
                f"Several columns are called {quoted(target)}. Give the target's position."
            )
        label = find_column(names, target)
        if label in dropped:
            raise ValueError(
                f"The target {quoted(label)} cannot be dropped. Take it out of the list."
            )
        labels, kept, measured = _read_labels(grid, label, label in nominal, numeric)
        if not kept.any():
            raise ValueError(f"The target {quoted(label)} is empty. Choose another column.")
        if len(lines := grid.lines[~kept]):
            grid.notes.append(
                f"Left out {counted(len(lines), 'row')} with no label, from row {lines[0]}."
            )
    inputs = [name for name in names if name != label and name not in dropped]
    if not inputs:
        raise ValueError("There is no input column left. Drop fewer, or check the separator.")
    # Amounts are read as the inputs are, since those may show the decimal mark.
    amounts = [str(label)] if measured else []
    columns = read_columns(grid, inputs + amounts, nominal, grid.missing, dialect.decimal, {}, kept)
    arrays, marks, units = (
        dict(zip(columns, part, strict=True)) for part in zip(*columns.values(), strict=True)
    )
    if label is not None:
        classes = None if labels is None else labels[kept]
        y = pd.Series(_as_target(label, classes, arrays.pop(label, None), grid.notes), name=label)
    X = pd.DataFrame(arrays)
    dates: dict[str, Any] = dict.fromkeys(nominal, "text")
    for name, column in arrays.items():
        if isinstance(column, pd.Categorical) and name not in nominal:
            some = column.categories[:: len(column.categories) // _CHECKED + 1].tolist()
            if found := describe(some, dialect.dayfirst):
                dates[name] = found.dayfirst
            elif notes := as_text_notes(some, name):
                dates[name] = "text"
                grid.notes.extend(notes)
    how = grid.source.encoding, grid.source.sep, dialect.missing
    reading = Reading(*how, marks, units, dates, dialect.dayfirst)
    X.attrs[READING] = json.dumps(reading._asdict())
    return X, y, names, grid.lines[kept], grid.notes


def read_table(
    path: str | os.PathLike[str],
    target: str | int | None,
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
    skip_lines: Sequence[int] | None = None,
    dayfirst: bool | None = None,
) -> tuple[pd.DataFrame, Any]:
    """Read a table as people save it: delimited text, ARFF, xlsx or Parquet.

    The format, separator, header and decimal mark are found from the content, gzipped or not.
    What ARFF, Parquet or a workbook declares keeps its type. Amounts such as ``R$ 1.234,50``,
    ``80 kg`` and ``5%`` are numbers without their unit, which must be one throughout a column.
    Titles, comments, a last row of sums, a saved index and rows with no label are left out. Those
    steps, and columns that look like IDs or give the class away, are reported as warnings of the
    ``ihc_jax.tables`` logger. Such columns are still returned: see :func:`ihc_jax.tables.account`.

    ``X.attrs`` records how the file was read. A model that is fitted to ``X`` keeps that, and
    ``ihc-jax predict`` reads new files in the same way. The model refuses a table in another unit.

    Parameters
    ----------
    path : str or Path
        A file of at most 100 MB, after decompression, and 10 million cells.
    target : str, int or None
        The column of labels: a name, or a position counted from 0, or ``None`` if the table has no
        labels. With no header the columns are named ``column_1``, ``column_2`` and so on.
    drop : list of str or int
        Columns to leave out.
    categorical : list of str or int
        Columns to read as text although they may hold numbers.
    missing : list of str
        Marks of a missing value, besides ``?`` and an empty cell. Words such as ``NA`` and
        ``None`` are missing among numbers, in the target too. Anywhere else they are text, except
        for a bare ``NA`` in a file that quotes all its text. A number matches in any spelling.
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
    skip_lines : list of int, optional
        Lines that are not data, counted from 1. If it is given, even as ``[]``, a last row of sums
        is data unless it is listed.
    dayfirst : bool, optional
        Whether 03/04/2021 is in April, in a column where no number over 12 shows it. A model that
        is asked about the table follows this, and else its training table's order.

    Returns
    -------
    X : DataFrame
        Columns of numbers, with NaN for a missing value, of categories, and of the dates and
        durations that a file declares. Dates in text are categories, which the models that take
        raw tables read as dates.
    y : Series or None
        Its numbers are read as an input's are. Amounts with a unit are classes, unless there are
        more than 30 different ones. Durations are seconds.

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
    check_choice(decimal, "decimal", (".", ",", None))
    for name, flag in ("header", header), ("dayfirst", dayfirst):
        if not isinstance(flag, bool | None):
            raise ValueError(f"{name} must be True, False or None, but is {flag!r}.")
    marks = list(map(str, np.atleast_1d(np.array(missing, object))))
    lines = None if skip_lines is None else np.atleast_1d(skip_lines).tolist()
    dialect = Dialect(marks, header, sep, decimal, encoding, skip_rows, lines, sheet, dayfirst)
    X, y, _, _, notes = read(path, target, drop, categorical, dialect)
    for note in notes if y is None else notes + cautions(X, y):
        _log.warning("%s", note)
    return X, y
