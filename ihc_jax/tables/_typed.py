"""Formats whose cells have types: ARFF, Parquet and workbooks."""

import contextlib
import datetime
import decimal
import importlib
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..common import listed, option, quoted
from ..dates import TYPES, USUAL_YEARS, parsed
from ._amounts import Percent, as_text
from .source import MAX_BYTES, MAX_CELLS, SEP, UNCOMPUTED, Source, TooLargeError, check_size, tidy

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
#: Quoted text, a comment or an open quotation to the line's end, a word, or a sign. No match is
#: ever tried twice.
_TOKEN = _QUOTED + r"""|[%'"].*|[^\s,{}%]++|\S"""
#: A file may declare values such as 5% with no quotation marks. There a word's % is no comment.
_BARE_PERCENT = re.compile(r"""(?im)^\s*@attribute[^{%\n]*\{[^}'"%\n]*%[^}\n]*\}""")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[0-7]{1,3}|[nrt]|(.))")

#: Java's letters for the parts of a date, the longer runs first, and Python's.
_JAVA = {
    **{"yyyy": "Y", "yy": "y", "MMMM": "B", "MMM": "b", "EEEE": "A", "E": "a", "M": "m", "D": "j"},
    **dict(zip("ydHhmsSaZXz", "YdHIMSfpzzZ", strict=True)),
}

#: "number", "text", a format of dates, or a nominal attribute's values in their order.
Type = str | dict[str, None]


def _text(token: str) -> str:
    if token[0] not in "{},'\"":
        return token
    if not re.fullmatch(_QUOTED, token):
        raise ValueError(f"it has a stray {token[0]}")
    text = _ESCAPE.sub(lambda m: m[1] or m[0].encode().decode("unicode_escape"), token[1:-1])
    return tidy(text.encode("utf-16", "surrogatepass").decode("utf-16")).strip()  # As in Java


def _as_python(part: re.Match[str]) -> str:
    return part[1] or next((f"%{v}" for k, v in _JAVA.items() if part[0].startswith(k)), part[0])


def _attribute(tokens: list[str]) -> tuple[str, Type]:
    """Return an attribute's name, and its type."""
    if len(tokens) > 2 and tokens[1] == "{" and tokens[-1] == "}":
        return _text(tokens[0]), dict.fromkeys(_text(t) for t in tokens[2:-1] if t != ",")
    kind = re.split(r"[\[%]", tokens[1].lower())[0] if len(tokens) > 1 else ""
    if kind not in ("numeric", "real", "integer", "string", "date"):
        raise ValueError("its type is not numeric, string, date or a list of values in braces")
    if kind == "date" and tokens[2:]:
        return _text(tokens[0]), re.sub(r"'(.*?)'|([a-zA-Z])\2*", _as_python, _text(tokens[2]))
    return _text(tokens[0]), {"string": "text", "date": "%ISO"}.get(kind, "number")


def _row(tokens: list[str], width: int) -> Iterable[tuple[int, str]]:
    """Return the values that a dense or a sparse row gives, each after its column."""
    values = [token for token in tokens if token != ","]
    if values[:1] == ["{"] and values[-1] == "}":
        places = [int(place) if place.isdecimal() else width for place in values[1:-1:2]]
        if len(values) != 2 * len(set(places)) + 2 or max(places, default=0) >= width:
            raise ValueError(f"a sparse row holds pairs of a new index below {width} and a value")
        return zip(places, values[2::2], strict=True)
    if len(values) < width:  # Some programs leave a missing value out from between its commas.
        around = zip([",", *tokens], [*tokens, ","], strict=True)
        values = [b if b != "," else "?" for a, b in around if b != "," or a == ","]
    if len(values) != width:
        raise ValueError(f"it has {len(values)} values, and there are {width} attributes")
    return enumerate(values)


def _value(token: str, name: str, kind: Type) -> Any:
    if kind == "number":
        return np.nan if token == "?" else float(_text(token))
    value = "" if token == "?" else _text(token)
    if value and isinstance(kind, str) and kind != "text":
        iso = kind == "%ISO"
        if not (
            time := datetime.datetime.fromisoformat(value)
            if iso
            else parsed(value, kind, USUAL_YEARS)
        ):
            raise ValueError(f"{quoted(value)} does not have the format of {quoted(name)}")
        return time
    if value and kind != "text" and value not in kind:
        raise ValueError(f"{quoted(value)} is not among the values of {quoted(name)}")
    return value


def from_arff(text: str, notes: list[str]) -> Source:
    """Read ARFF. A nominal attribute is a column of categories, whatever it holds."""
    token = re.compile(_TOKEN.replace("{}%]", "{}]") if _BARE_PERCENT.search(text) else _TOKEN)

    @contextlib.contextmanager
    def split(number: int, line: str) -> Iterator[list[str]]:
        """Yield a line's tokens. An error in the block gets the line's number."""
        try:
            yield [found for found in token.findall(line) if found[0] != "%"]
        except ValueError as error:
            raise ValueError(
                f"Line {number} of the ARFF file, {quoted(line)}, is not valid: {str(error)[:200]}."
            ) from error

    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = (pair for pair in stripped if pair[1][:1] not in "%")
    next(lines)  # It names the relation.
    attributes: list[tuple[str, Type]] = []
    for number, line in lines:
        with split(number, line) as (keyword, *rest):
            if keyword.lower() == "@data" and attributes and not rest:
                break
            if keyword.lower() == "@attribute":
                attributes.append(_attribute(rest))
            elif not keyword.lower().startswith(("@input", "@output")):  # Those are KEEL's.
                raise ValueError("here belong @attribute lines, and then @data alone")
    data = dict(lines)
    weighted = False
    check_size(len(data) * len(attributes), MAX_CELLS, "cells")
    # What a sparse row leaves out is 0, or an attribute's first value.
    zeros = [
        next(iter(t), "") if isinstance(t, dict) else {"number": 0.0, "text": "0"}.get(t, "")
        for _, t in attributes
    ]
    columns = [np.full(len(data), zero, float if zero == 0 else object) for zero in zeros]
    for place, pair in enumerate(data.items()):
        with split(*pair) as tokens:
            if tokens[3:] and tokens[-3::2] == ["{", "}"]:
                weighted = True
                tokens = tokens[:-3]
            for i, cell in _row(tokens, len(attributes)):
                columns[i][place] = _value(cell, *attributes[i])
    if weighted:
        notes.append("The file gives its rows weights, which were not used.")
    frame = pd.DataFrame(dict(enumerate(map(_typed, columns))), list(data))
    # Only a bare ? is missing, and it has become "".
    return Source({}, frame.set_axis([name for name, _ in attributes], axis=1), blanks=[""])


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


def _cell(value: object) -> Any:
    """Return a value as a number, a flag, a time or text, with "" for none."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, decimal.Decimal):
        return int(value) if value == value.to_integral() else float(value)
    if isinstance(value, (int, float, *TYPES)):
        return value
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _typed(column: Any) -> Any:
    """Return a column as numbers or times, or else as categories of its own type."""
    column = pd.Series(column, dtype=column.dtype)
    if column.dtype.kind in "mM":
        return column.array
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not column.hasnans):
        return np.asarray(column)
    cells = np.fromiter(map(_cell, column.tolist()), object, len(column))
    if column.dtype == "category" or {str, bool} & {*map(type, cells[cells != ""])}:
        return pd.Categorical(cells)
    return pd.Series(cells, dtype=object).infer_objects().array if (cells != "").all() else cells


def from_parquet(raw: bytes) -> Source:
    """Read Parquet. An index becomes a column, unless it is one of unnamed whole numbers."""
    parquet = _extra("pyarrow.parquet", "parquet")
    arrow = _extra("pyarrow", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        about = file.metadata
        parts = [about.row_group(i) for i in range(about.num_row_groups)]
        check_size(sum(part.total_byte_size for part in parts), MAX_BYTES, "bytes")
        check_size(about.num_rows * about.num_columns, MAX_CELLS, "cells")
        frame = file.read().to_pandas(integer_object_nulls=True)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file is damaged ({error}). Save it again.") from error
    if frame.index.names == [None] and frame.index.dtype.kind not in "iu":
        frame.index.name = ""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    typed = {place: _typed(column) for place, (_, column) in enumerate(frame.items())}
    table = pd.DataFrame(typed, range(1, len(frame) + 1))
    return Source({}, table.set_axis([as_text(_cell(n)) for n in frame], axis=1), typed_labels=True)


def _shown(cell: Any, uncomputed: set[str]) -> Any:
    """Return a worksheet's cell. One that is formatted as 5% is 5, as in a CSV file."""
    if uncomputed and getattr(cell, "coordinate", None) in uncomputed:
        return UNCOMPUTED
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
        # openpyxl tells of formulas and merged cells only in other modes, at many times the cost.
        xml = book.archive.read(parts[page.title]).decode()
        uncomputed = set(_UNCOMPUTED.findall(xml))
        values = {}
        empty = {}
        width = 0
        for line, record in enumerate(page.rows, 1):
            cells = [_shown(cell, uncomputed) for cell in record]
            if cells.count("") < len(cells):
                values[line] = cells
                width = max(width, len(cells))
            else:
                empty[line] = True
            check_size(width * len(values), MAX_CELLS, "cells")
        frame = pd.DataFrame(list(values.values()), list(values), dtype=object)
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
