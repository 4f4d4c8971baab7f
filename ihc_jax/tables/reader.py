"""The reader of users' tables."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import check_choice, counted, listed, option, quoted
from ..dates import are_dates, proven_order
from ..estimators.columns import folded, meaning
from ..estimators.schema import READING
from ._amounts import either, is_gap, is_number, mostly_numbers
from ._columns import as_category, as_cells, as_whole, read_columns
from ._grid import Grid, read_grid
from .findings import MOST_CODES, cautions
from .source import Dialect, Reading, find_column, find_columns

Columns = str | int | Iterable[str | int]

_PLAIN = re.compile(r"[-+]?(?!0\d)[\d.,]*\d\.?([eE][-+]?\d+)?")
_log = logging.getLogger("ihc_jax.tables")


def _read_labels(
    grid: Grid, name: str, nominal: bool, numeric: bool
) -> tuple[ndarray, ndarray, bool]:
    """Return the labels in their own type, and a mark for each row that has one.

    Tell also whether they are amounts, as they are if they are said to be ``numeric``, or are many.
    """
    array = grid.columns([name], [name])[name]
    cells = as_cells(name, array, grid.missing, nominal).values
    # Among numbers or flags, a word such as NA is no class.
    gaps = [cell for cell in cells if is_gap(cell)]
    kinds = {type(meaning(cell)) for cell in cells if cell not in gaps}
    may_be = not (nominal or (array.dtype == "category" and grid.source.frame is not None))
    many = len(cells) > MOST_CODES and mostly_numbers(cells[:200])
    are_ids = any(re.fullmatch(r"\d{16,}", str(cell)) for cell in cells)  # Floats would merge them.
    measured = may_be and (numeric or (many and not are_ids))
    is_text = nominal or not kinds or (str in kinds and not measured)
    missing = grid.missing if is_text else grid.missing + gaps
    labels = as_category(as_cells(name, array, missing, nominal), grid.notes)
    values = labels.categories.tolist()
    kept = labels.codes >= 0
    if not values:
        raise ValueError(f"The target {quoted(name)} is empty. Choose another column.")
    if len(lines := grid.lines[~kept]):
        grid.notes.append(
            f"Left out {counted(len(lines), 'row')} with no label, from row {lines[0]}."
        )
    plain = all(isinstance(value, str) and _PLAIN.fullmatch(value) for value in values)
    if plain and not (measured or nominal or grid.source.typed_labels):
        read = pd.Series([(either(value) or [None])[0] for value in values], values, float)
        merged = read[read.duplicated(keep=False)]
        # 1 and 1.0 are one class. But 2.1 and 2.10 may be sections, or versions.
        if (read.abs() < 2**53).all() and (merged % 1 == 0).all():
            values = read.tolist()
            if len(merged):
                grid.notes.append(
                    f"Of the labels {listed(merged.sort_values().index)}, those of equal value "
                    f"were read as one class. {option('categorical')} keeps them apart."
                )
    found = np.array(values, object if isinstance(values[0], str) else None)[labels.codes[kept]]
    return as_whole(found) if found.dtype.kind == "f" else found, kept, measured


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
    label = y = None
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
        y = pd.Series(labels, name=label)
    inputs = [name for name in names if name != label and name not in dropped]
    if not inputs:
        raise ValueError("There is no input column left. Drop fewer, or check the separator.")
    # Amounts are read as the inputs are, since those may show the decimal mark.
    amounts = [str(label)] if measured else []
    columns = read_columns(grid, inputs + amounts, nominal, grid.missing, dialect.decimal, {}, kept)
    arrays, marks, units = (
        dict(zip(columns, part, strict=True)) for part in zip(*columns.values(), strict=True)
    )
    if measured and isinstance(values := arrays.pop(str(label)), np.ndarray):
        y = pd.Series(values, name=label)
    X = pd.DataFrame(arrays)
    dates = {
        name: "text" if name in nominal else proven_order(cells, dialect.dayfirst)
        for name, column in arrays.items()
        if isinstance(column, pd.Categorical) and are_dates(cells := column.categories.tolist())
    }
    reading = Reading(grid.source.encoding, grid.source.sep, dialect.missing, marks, units, dates)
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
    Columns of ARFF and Parquet keep their declared types. Amounts such as ``R$ 1.234,50``,
    ``80 kg`` and ``5%`` are numbers without their unit, which must be one throughout a column.
    Titles, comments, a last row of sums, a saved index and rows with no label are left out. Those
    steps, and columns that look like IDs or give the class away, are reported as warnings of the
    ``ihc_jax.tables`` logger. Such columns are still returned: see :func:`ihc_jax.tables.account`.

    ``X.attrs`` records how the file was read. A model that is fitted to ``X`` keeps that, and
    ``ihc-jax predict`` reads new files in the same way.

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
        Whether 03/04/2021 is in April, in a column where no number over 12 shows it.

    Returns
    -------
    X : DataFrame
        Columns of numbers, with NaN for a missing value, and of categories, dates among them.
        The models that take raw tables read those as dates.
    y : Series or None
        Amounts are numbers if there are more than 30 different ones.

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
