"""From a path to named columns, before they are given their types."""

import difflib
import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from ..common import check_integer, counted, option, quoted
from ..dates import describe
from ._amounts import as_text, has_fractions, is_measured
from ._delimited import Body, from_text
from ._layout import Expected, find_table
from ._typed import from_arff, from_parquet, from_workbook
from .source import MAX_BYTES, MAX_CELLS, SEP, Dialect, Reading, Source, check_size, tidy

#: The commonest words for a gap. If pandas knows them, it can read the numbers around them.
_GAPS = ("NA", "NaN", "nan", "N/A", "NULL")
_COMMA = re.compile(r",(?<=\d,)\d")
#: A number whose point cannot be a thousands separator.
_POINT = re.compile(rf"{SEP}-?\d+\.(\d\d?|\d{{4,}}){SEP}")
#: The rows that titles and totals may add to a limit.
_SPARE_ROWS = 100
#: The cells of a column that show what it is like.
_SAMPLE = 100


class MissingFile(FileNotFoundError, ValueError):
    """A path that leads nowhere: bad input like any other, and also what ``open`` would raise."""


def open_table(
    path: Path, dialect: Dialect, trained: Reading, names: Collection[str], notes: list[str]
) -> Source:
    """Read a file. Its format is told from its content, since extensions are often wrong.

    If its first line is just one of ``names``, it has one column, whatever signs the cells hold.
    """
    raw = _read_bytes(path)
    if raw.startswith(b"PK\x03\x04"):
        return from_workbook(raw, dialect.sheet, notes)
    if dialect.sheet is not None:
        notes.append(f"{option('sheet')} has no effect: the file is not a workbook.")
    if raw.startswith(b"PAR1") and (b"\0" in raw or not re.search(b"[\r\n]", raw)):
        return from_parquet(raw)
    text, encoding = _decode(raw, dialect.encoding, trained.encoding, notes)
    is_arff = re.match(r"(\s*+%.*\n)*+\s*@relation\b", text, re.IGNORECASE)
    source = from_arff(text, notes) if is_arff else from_text(text, dialect, trained.sep, names)
    return source._replace(encoding=encoding)


def _read_bytes(path: Path) -> bytes:
    if path.is_dir() or not path.exists():
        near = difflib.get_close_matches(
            path.name, {p.name for p in path.parent.glob("*")} - {path.name}
        )
        hint = (
            f"Did you mean {near[0]!r}?" if near else "Check the path, which must not be a folder."
        )
        raise MissingFile(f"There is no file {str(path)!r}. {hint}")
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            raw = stream.read(MAX_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"The gzip file is damaged ({error}). Copy it again.") from error
    check_size(len(raw), MAX_BYTES, "bytes")
    return raw


def _decode(raw: bytes, given: str | None, usual: str, notes: list[str]) -> tuple[str, str]:
    """Return the text, and the encoding to assume for a like file that is not Unicode."""
    # A byte-order mark decides, and else the first of these that fits. UTF-16 would pass for UTF-8.
    tried = [usual] if "16" in usual and b"\0" in raw else ["utf-8", usual, "latin-1"]
    used = given or UnicodeDammit(raw, user_encodings=tried).original_encoding or "utf-8"
    try:
        text = raw.decode(used)
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"The file is not in {used}: {error}. Set {option('encoding')}."
        ) from error
    if len(re.findall(r"[\0-\b]", text[:1000].rstrip("\0"))) > 5:
        raise ValueError(
            "The file is not text, gzip, xlsx or Parquet. Save it as one of those or, if it is "
            f"text, name its encoding with {option('encoding')}, such as utf-16-le."
        )
    evident = not given and used.startswith("utf")
    if not (given or evident) and (word := re.search(r"\w{,20}[^\0-\x7f]\w*", text)):
        notes.append(
            f"The file is not UTF-8, and was read as {used}. "
            f"If {quoted(word[0])} looks wrong, set {option('encoding')}."
        )
    lines = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    return tidy(lines), usual if evident else used


class Grid(NamedTuple):
    """The table that was found in a file."""

    source: Source
    #: The names as they were written, if there are any.
    header: list[str] | None
    #: Each column's position in ``arrays``, under a name of its own.
    places: dict[str, int]
    arrays: list[Any]
    #: The file's line for each row.
    lines: pd.Index
    #: Any text of the rows of data, the words for a gap in it, and the lines that are not data.
    body: Body
    gaps: list[str]
    #: Whether it may have decimal commas, and whether it has whole numbers with leading zeros.
    commas: bool
    padded: bool
    skipped: set[int]
    #: The marks of a missing value.
    missing: list[str]
    #: What was skipped or assumed. It grows as columns are read.
    notes: list[str]

    def columns(
        self, names: Iterable[str], spelled: Collection[str], commas: bool = False
    ) -> dict[str, Any]:
        """Return columns as arrays. They keep their spelling where pandas may have misread it.

        It knows no decimal ``commas``, no codes such as 01, and no flags that are text.
        """
        columns = {name: self.arrays[self.places[name]] for name in names}
        if self.source.frame is not None:
            return columns

        def misread(name: str, array: Any) -> object:
            if array.dtype.kind in "iuf" and name not in spelled:
                return ((commas or self.commas) and array.dtype.kind == "f") or (
                    self.padded and not has_fractions(array)
                )
            return (self.gaps and pd.isna(array).any()) or pd.api.types.infer_dtype(
                array
            ) != "string"

        if again := {self.places[name]: name for name in columns if misread(name, columns[name])}:
            for place, column in self.body.parse((), usecols=again, dtype=str).items():
                columns[again[place]] = column.values
        return columns

    def note_empty(self, kept: Collection[int] = ()) -> None:
        """Report the empty rows, but for those that are ``kept``."""
        if lines := self.source.empty.keys() - {*kept, *self.skipped}:
            self.notes.append(
                f"Left out {counted(len(lines), 'empty row')}, from row {min(lines)}."
            )


def _name_columns(
    header: list[str] | None, frame: pd.DataFrame, notes: list[str]
) -> dict[str, int]:
    """Return the position of each column under its name, without margins or a saved index."""

    def filled(place: int) -> list[str]:
        return [as_text(cell) for cell in frame.iloc[:, place].dropna() if str(cell).strip()]

    given = [" ".join(name.split()) for name in header or [""] * frame.shape[1]]
    given = [re.sub(r"^Unnamed: [\d.]+$|^# ", "", name) for name in given]
    # With no header only positions tell columns apart, so an empty one keeps its place.
    kept = [i for i, name in enumerate(given) if name or not header or filled(i)]
    while kept[2:] and not given[kept[0]]:
        if cells := filled(kept[0]):
            # An index has a value for each row, or restarts where frames were joined.
            least = max(len(frame) / 5, 5) if "".join(cells).isdecimal() else len(frame)
            if not header or len({*cells}) < min(least, len(frame)) or is_measured(cells):
                break
            if describe(cells[:_SAMPLE]):
                break
            notes.append(
                "The unnamed first column is a saved index. It is neither read nor counted."
            )
        kept.pop(0)
    places: dict[str, int] = {}
    for position, place in enumerate(kept, 1):
        name = given[place] or f"column_{position}"
        while name in places:
            name += f"_{position}"
            notes.append(f"The name {quoted(given[place])} recurs: one column is {quoted(name)}.")
        places[name] = place
    return places


def read_grid(
    path: str | os.PathLike[str],
    dialect: Dialect,
    expected: Expected,
    trained: Reading,
    most_rows: int = MAX_CELLS,
    most_columns: int = MAX_CELLS,
) -> Grid:
    """Open a file and find its table. ``trained`` tells how a model's training table was read."""
    top = check_integer(dialect.skip_rows, "skip_rows", 0)
    notes: list[str] = []
    source = open_table(Path(path).expanduser(), dialect, trained, expected, notes)
    frame = source.frame
    lines = source.rows if frame is None else frame.index
    check_size((max(lines) if source.whole else len(lines)) - top - _SPARE_ROWS, most_rows, "rows")
    skipped = {check_integer(line, "skip_lines") for line in dialect.skip_lines or ()}
    skipped.update(range(1, min(top, MAX_CELLS) + 1))
    rows = {line: row for line, row in source.rows.items() if line not in skipped}
    header = None
    if rows:
        header, rows, others = find_table(source, rows, expected, dialect, most_columns, notes)
        skipped |= others
    body = Body()
    gaps = []
    if frame is None:
        frame = pd.DataFrame()
        if rows:
            body, lines = Body.of(source, rows)
            gaps = list(filter(body.has_word, _GAPS))
            frame = body.parse(gaps).set_axis(lines)
            if gaps and frame.select_dtypes(float).isna().any(axis=None):
                notes.append(f"Any {gaps[0]!r} among numbers was read as missing.")
    elif source.rows:  # A worksheet, whose text has served to find the table
        frame = frame.loc[list(rows), : next(iter(rows.values()), "").count(SEP)]
    else:
        header = list(frame)
        frame = frame.drop(skipped, errors="ignore")
    if frame.empty:
        raise ValueError("The file has no rows of data. Check that it was saved in full.")
    arrays = [c.array if c.dtype.kind in "mM" else c.values for _, c in frame.items()]
    marked = source.sep != "," or b'"' in body.text  # Or else no cell holds a comma.
    texts = (
        str(cell)
        for a in arrays
        if marked and a.dtype.kind == "O"
        for cell in pd.unique(a)[:_SAMPLE]
    )
    sample = SEP.join(["", *rows.values(), ""])
    commas = bool(
        _COMMA.search(" ".join(texts)) or (source.sep == ";" and not _POINT.search(sample))
    )
    padded = (
        any(a.dtype.kind in "iuf" and not has_fractions(a[:_SAMPLE]) for a in arrays)
        and body.has_leading_zeros()
    )
    places = _name_columns(header, frame, notes)
    return Grid(
        source,
        header,
        places,
        arrays,
        frame.index,
        body,
        gaps,
        commas,
        padded,
        skipped,
        [*source.blanks, *dialect.missing],
        notes,
    )
