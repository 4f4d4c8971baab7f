"""From a file of any supported format to rows of text, or to named columns of text."""

import contextlib
import csv
import datetime
import difflib
import gzip
import importlib
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import arff
import pandas as pd
from bs4.dammit import UnicodeDammit

from ihc_jax.tables._cells import is_number
from ihc_jax.tables._words import listed, option, quoted

#: The largest file that is read, in bytes after decompression, and the most cells.
MAX_BYTES = 100 * 10**6
MAX_CELLS = 10**7

_SEPARATORS = ("\t", ";", "|", ",", " ")
#: Terminal colours, and control or zero-width characters that no one sees in a cell.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\u200b\ufeff]")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Source(NamedTuple):
    """The rows of a file. Formats that name their columns leave no header to find."""

    rows: list[Row]
    names: list[str] | None = None
    categorical: tuple[int, ...] = ()
    #: The decimal mark to assume where the cells allow either, if one is safe.
    usual_decimal: str | None = "."


def read_source(
    path: Path, sep: str | None, encoding: str | None, sheet: str | None, notes: list[str]
) -> Source:
    """Read a file. Its format is told from its content, since extensions are often wrong."""
    raw = _read_bytes(path)
    if raw.startswith(b"PAR1"):
        return _from_parquet(raw)
    if raw.startswith(b"PK\x03\x04"):
        return _from_workbook(raw, sheet, notes)
    text = _decode(raw, encoding, notes)
    if re.match(r"(\s*%.*\n)*\s*@relation\b", text, re.IGNORECASE):
        return _from_arff(text)
    return _from_text(text, sep)


def check_size(size: int, limit: int, unit: str) -> None:
    """Refuse a table that is too large."""
    if size > limit:
        raise ValueError(
            f"The table is past the size limit of {limit:,} {unit}. Save a sample of its rows."
        )


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise ValueError(f"{str(path)!r} is a folder. Give the path of one file in it.")
    if not path.exists():
        near = difflib.get_close_matches(path.name, [p.name for p in path.parent.glob("*")], n=1)
        hint = f"Did you mean {str(path.with_name(near[0]))!r}?" if near else "Check the path."
        raise MissingFile(f"There is no file {str(path)!r}. {hint}")
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            raw = stream.read(MAX_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"The gzip file is damaged ({error}). Copy it again.") from error
    check_size(len(raw), MAX_BYTES, "bytes")
    return raw


class MissingFile(FileNotFoundError, ValueError):
    """A path that leads nowhere: bad input like any other, and also what ``open`` would raise."""


def _decode(raw: bytes, encoding: str | None, notes: list[str]) -> str:
    foreign = ValueError(
        "The file is not text, gzip, xlsx or Parquet. Save it as one of those or, if it is text, "
        f"name its encoding with {option('encoding')}, such as utf-16-le."
    )
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"%PDF", b"\x89PNG", b"BZh91AY")):
        raise foreign
    if encoding is None and len(raw) > 3:
        found = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "latin-1"])
        text, used = found.unicode_markup or "", found.original_encoding or ""
    else:
        try:
            text, used = raw.decode(encoding or "utf-8"), "utf"
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{option('encoding')} does not fit the file: {error}.") from error
    if len(re.findall("[\0-\x08\x0e-\x1a]", text[:4096])) > max(4, len(text[:4096]) // 20):
        raise foreign
    if not used.startswith("utf") and (sample := re.search(r"\w{0,20}[^\0-\x7f]\w*", text)):
        notes.append(
            f"The file is not UTF-8, and was read as {used}. "
            f"If {quoted(sample[0])} looks wrong, set {option('encoding')}."
        )
    return _tidy(text).replace("\r\n", "\n").replace("\r", "\n")


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def _split(text: str, sep: str) -> Iterator[Row]:
    """Yield the rows that are not blank. pandas would fill out a short row and say nothing."""
    lines: Iterator[str] = io.StringIO(text)
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, start = csv.reader(lines, delimiter=sep, skipinitialspace=True), 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num > start and any(_holds_rows(c, sep, len(cells)) for c in cells):
                raise csv.Error
            if any(cells):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"A cell on line {start} runs on and on. Close its quotation mark, or remove it."
        ) from error


def _holds_rows(cell: str, sep: str, width: int) -> bool:
    """Tell whether a cell of several lines has swallowed rows of the table."""
    later = cell.split("\n")[1:]
    return sep != " " and width > 1 and bool(later) and later[0].count(sep) == width - 1


def _fitness(text: str, sep: str) -> float:
    """Score a separator by how even the rows come out, and how few cells look still unsplit."""
    rows: list[Row] = []
    with contextlib.suppress(ValueError):  # It is reported if this separator wins on earlier rows.
        rows.extend(itertools.islice(_split(text, sep), 200))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return 0
    cells = [cell for row in rows for cell in row.cells[:50]]
    unsplit = re.compile(r'.*[\t;|,"].*|[-\d.]+( +[-\d.]+)+', re.DOTALL)
    faults = sum(bool(unsplit.fullmatch(cell)) and not is_number(cell) for cell in cells)
    # Rows of one cell are titles, and count against a separator only if they are the majority.
    split = widths.total() if 2 * widths.total() >= len(rows) else len(rows)
    return max(widths.values()) / split + 1 - faults / len(cells)


def _from_text(text: str, sep: str | None) -> Source:
    if hint := re.match(r'"?sep=(.)"?.*', text, re.IGNORECASE):  # Excel's own first line
        sep, text = sep or hint[1], text[hint.end() :]
    sep = {"tab": "\t", "\\t": "\t", "space": " ", None: None}.get(sep, sep)
    if sep is None:
        sample = text[: 10**6]
        sep = max(_SEPARATORS, key=lambda candidate: _fitness(sample, candidate))
    elif not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n':
        raise ValueError(f"{option('sep')} must be one character, tab or space, but is {sep!r}.")
    if sep != " ":
        check_size(text.count(sep) + text.count("\n"), MAX_CELLS, "cells")
    rows, cells = [], 0
    for row in _split(text, sep):
        rows.append(row)
        check_size(cells := cells + len(row.cells), MAX_CELLS, "cells")
    # Semicolons are what spreadsheets write where 1.234 may mean a thousand and more.
    return Source(rows, usual_decimal=None if sep == ";" else ".")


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
    return _tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _numbered(records: Any) -> list[Row]:
    rows = (Row(line, [_as_text(v) for v in record]) for line, record in enumerate(records, 1))
    return [row for row in rows if any(row.cells)]


def _from_arff(text: str) -> Source:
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


def _from_parquet(raw: bytes) -> Source:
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


def _from_workbook(raw: bytes, sheet: str | None, notes: list[str]) -> Source:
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
