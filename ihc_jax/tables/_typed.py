"""Formats whose cells have types: Parquet and workbooks."""

import datetime
import decimal
import importlib
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ihc_jax.common._words import listed, option, quoted
from ihc_jax.tables._amounts import Percent, as_text
from ihc_jax.tables._source import (
    MAX_BYTES,
    MAX_CELLS,
    SEP,
    UNCOMPUTED,
    Source,
    TooLargeError,
    check_size,
    tidy,
)

#: A format with a per cent sign that is not mere text.
_PERCENT = re.compile(r'("[^"]*"|\\.|[^"\\%])*+%')
#: A cell with a formula, and neither a value nor an empty text as its result.
_UNCOMPUTED = re.compile(
    r'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED = re.compile(r'mergeCell ref="(\w+:\w+)"')


def _extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading this file needs the '{extra}' extra: pip install {module.partition('.')[0]}"
        ) from error


def _cell(value: Any) -> Any:
    """Return a value as a number, a flag or text, with "" for none. A date becomes text."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, int):
        return value
    if isinstance(value, float | decimal.Decimal):
        return float(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _typed(column: pd.Series) -> Any:
    """Return a column as numbers, or else as categories of its own type."""
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not column.hasnans):
        return np.asarray(column)
    cells = np.fromiter(map(_cell, column.tolist()), object, len(column))
    numbers = column.dtype != "category" and {*map(type, cells[cells != ""])} <= {int, float}
    return cells if numbers else pd.Categorical(cells)


def from_parquet(raw: bytes) -> Source:
    """Read Parquet. A named index becomes a column."""
    parquet, arrow = _extra("pyarrow.parquet", "parquet"), _extra("pyarrow", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        about = file.metadata
        parts = [about.row_group(i) for i in range(about.num_row_groups)]
        check_size(sum(part.total_byte_size for part in parts), MAX_BYTES, "bytes")
        check_size(about.num_rows * about.num_columns, MAX_CELLS, "cells")
        frame = file.read().to_pandas(integer_object_nulls=True)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file is damaged ({error}). Save it again.") from error
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    typed = {place: _typed(column) for place, (_, column) in enumerate(frame.items())}
    table = pd.DataFrame(typed, range(1, len(frame) + 1))
    return Source({}, table.set_axis([as_text(_cell(n)) for n in frame], axis=1), typed_labels=True)


def _shown(cell: Any) -> Any:
    """Return a worksheet's cell. One that is formatted as 5% is 5, as in a CSV file."""
    value = _cell(cell.value)
    is_percent = type(value) in (int, float) and _PERCENT.match(cell.number_format)
    return Percent(f"{100 * value:.15g}") if is_percent else value


def _worksheets(raw: bytes, wanted: str | None) -> Iterator[tuple[str, Source]]:
    """Yield the visible sheets. A merged cell's value is given to each row that it covers."""
    openpyxl = _extra("openpyxl", "excel")
    book = openpyxl.reader.excel.ExcelReader(io.BytesIO(raw), read_only=True, data_only=True)
    check_size(sum(part.file_size for part in book.archive.infolist()), MAX_BYTES, "bytes")
    book.read()
    if b"purl.oclc.org/ooxml" in book.archive.read(book.parser.workbook_part_name):
        raise TypeError("it is Strict Open XML")
    parts = {sheet.name: relation.target for sheet, relation in book.parser.find_sheets()}
    for page in book.wb.worksheets:
        if page.sheet_state != "visible" and page.title != wanted:
            continue
        page.reset_dimensions()  # Some programs record them wrongly.
        values, empty, width = {}, {}, 0
        for line, record in enumerate(page.rows, 1):
            if (cells := list(map(_shown, record))).count("") < len(cells):
                values[line], width = cells, max(width, len(cells))
            else:
                empty[line] = bool(record) or width == 1
            check_size(width * len(values), MAX_CELLS, "cells")
        frame = pd.DataFrame(list(values.values()), list(values), dtype=object)
        # openpyxl tells of formulas and merged cells only in other modes, at many times the cost.
        xml = book.archive.read(parts[page.title]).decode()
        for line, column in map(openpyxl.utils.coordinate_to_tuple, _UNCOMPUTED.findall(xml)):
            if line in values:
                frame.at[line, column - 1] = UNCOMPUTED
        frame = frame.where(frame.notna(), "")
        rows = {line: SEP.join(map(as_text, cells)) for line, *cells in frame.itertuples()}
        for left, top, _, bottom in map(openpyxl.utils.range_boundaries, _MERGED.findall(xml)):
            if top in values and left <= width:
                frame.loc[top:bottom, left - 1] = frame.at[top, left - 1]
        yield page.title, Source(rows, frame, empty)


def from_workbook(raw: bytes, sheet: str | None, notes: list[str]) -> Source:
    """Read the named sheet, or else the only visible one that holds a table."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles, not values.
            sheets = dict(_worksheets(raw, sheet))
    except TooLargeError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"The file is another kind of zip archive, or a workbook that is damaged or has odd "
            f"styles ({error}). Unpack it, or save it again as an ordinary xlsx workbook or as CSV."
        ) from error
    if sheet is not None:
        if sheet not in sheets:
            raise ValueError(f"There is no sheet {quoted(sheet)}. The sheets are {listed(sheets)}.")
        return sheets[sheet]
    tables = [
        n for n, s in sheets.items() if sum(SEP in row.rstrip(SEP) for row in s.rows.values()) > 1
    ]
    if len(tables) > 1:
        raise ValueError(f"The sheets {listed(tables)} hold tables. Set {option('sheet')}.")
    if tables and len(sheets) > 1:
        notes.append(f"The sheet {quoted(tables[0])} was read: no other holds a table.")
    return sheets[tables[0]] if tables else Source({})
