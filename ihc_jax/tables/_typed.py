"""Formats whose cells have types: ARFF, Parquet and workbooks."""

import datetime
import importlib
import io
import re
import warnings
import zipfile
import zlib
from typing import Any

import arff
import pandas as pd

from ihc_jax.tables._rows import MAX_BYTES, MAX_CELLS, Row, Source, check_size, tidy
from ihc_jax.tables._words import listed, option, quoted


def _as_text(value: Any) -> str:
    """Write a typed cell as a clean CSV file would, so that all formats are read alike."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float):
        text = repr(float(value)).removesuffix(".0")
        # A fourth decimal keeps the point from being taken for a thousands separator.
        return text + "0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _numbered(records: Any) -> list[Row]:
    rows = (Row(line, [_as_text(v) for v in record]) for line, record in enumerate(records, 1))
    return [row for row in rows if any(row.cells)]


def from_arff(text: str) -> Source:
    """Read ARFF. Its nominal attributes are categories, whatever they hold."""
    # The parser would cut the fraction off an "integer", and has no dates.
    declared = r"""(?im)^\s*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*"""
    text = re.sub(declared + r"(?:integer|real|numeric)\b.*", r"@attribute \1 real", text)
    text = re.sub(declared + r"(?<=\s)date\b.*", r"@attribute \1 string", text)
    text = re.sub(declared + r"(?=\{)", r"@attribute \1 ", text)
    text = re.sub(r"(?im)^\s*@relation\b.*", "@relation table", text)
    check_size(text.count(","), MAX_CELLS, "cells")
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError, TypeError) as error:
        fault = repr(error)
        if isinstance(error, arff.ArffException):  # Its own str fails on a per cent sign.
            fault = (error.message or "").replace("%d", str(error.line))
        raise ValueError(f"The ARFF file is not valid: {fault[:200]!r}") from error
    names, kinds = zip(*content["attributes"], strict=True)
    nominal = tuple(i for i, kind in enumerate(kinds) if isinstance(kind, list))
    return Source(_numbered(content["data"]), [name.strip() for name in names], nominal)


def _extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.split(".")[0]
        raise ImportError(
            f"Reading this file needs {package}, the '{extra}' extra: pip install {package}"
        ) from error


def from_parquet(raw: bytes) -> Source:
    """Read Parquet. A named index becomes a column."""
    parquet, arrow = _extra("pyarrow.parquet", "parquet"), _extra("pyarrow", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        check_size(file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
        frame = file.read().to_pandas()
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file is damaged ({error}). Save it again.") from error
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    nominal = tuple(i for i, dtype in enumerate(frame.dtypes) if dtype == "category")
    rows = _numbered(frame.itertuples(index=False, name=None))
    return Source(rows, [_as_text(name) for name in frame.columns], nominal)


def from_workbook(raw: bytes, sheet: str | None, notes: list[str]) -> Source:
    """Read the named sheet, or else the only visible one that holds a table."""
    openpyxl = _extra("openpyxl", "excel")
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist())
        sheets = {}
        with warnings.catch_warnings(action="ignore"):  # They are about styles, not values.
            if size <= MAX_BYTES:
                book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
                for page in book.worksheets:
                    page.reset_dimensions()  # Some programs record them wrongly.
                    if page.sheet_state == "visible" or page.title == sheet:
                        sheets[page.title] = _numbered(page.values)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise ValueError(
            "The file is a zip archive or a damaged workbook. Unpack it, or save it again as xlsx."
        ) from error
    check_size(size, MAX_BYTES, "bytes")
    if sheet is None:
        tables = [name for name, rows in sheets.items() if sum(len(r.cells) > 1 for r in rows) > 1]
        if len(tables) > 1:
            raise ValueError(f"The sheets {listed(tables)} hold tables. Set {option('sheet')}.")
        if tables and len(sheets) > 1:
            notes.append(f"The sheet {quoted(tables[0])} was read: no other holds a table.")
        rows = sheets[tables[0]] if tables else []
    elif sheet in sheets:
        rows = sheets[sheet]
    else:
        raise ValueError(f"There is no sheet {quoted(sheet)}. The sheets are {listed(sheets)}.")
    width = max((len(row.cells) for row in rows), default=0)
    check_size(width * len(rows), MAX_CELLS, "cells")
    return Source([Row(line, cells + [""] * (width - len(cells))) for line, cells in rows])
