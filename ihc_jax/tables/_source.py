"""What every format is read into, how it may have been written, and the limits on its size."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

#: The largest file that is read, in bytes after decompression, and the most cells.
MAX_BYTES = 100 * 10**6
MAX_CELLS = 10**7
#: Stands between the cells of a row. ``tidy`` takes it out of users' text.
SEP = "\x01"
#: What an empty row, or the empty end of one, is made of.
PADDING = SEP + " \t\n\v\f\xa0\u3000"
#: Missing in every column.
BLANKS = ("", "?")
#: Stands for a workbook's formula that has no stored value.
UNCOMPUTED = "=\ufeff"
_INVISIBLE = [*map(chr, [*range(9), *range(14, 32)]), "\u200b", "\ufeff"]

#: The rows that are not blank, under their line numbers, each with its cells joined by ``SEP``.
Lines = dict[int, str]


class Dialect(NamedTuple):
    """The options of ``read_table`` that say how a file was written."""

    missing: Sequence[str] = ()
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    skip_lines: Sequence[int] | None = None
    sheet: str | None = None


class Reading(NamedTuple):
    """How a training table was read. A model keeps it as JSON, to read new files the same way."""

    encoding: str = "windows-1252"
    sep: str | None = None
    missing: Sequence[str] = ()
    #: For each column, its decimal mark if the file showed one, and its unit or "".
    marks: Mapping[str, str | None] = {}
    units: Mapping[str, str] = {}


class Source(NamedTuple):
    """A file's rows as text, in which the table has to be found, or its typed cells, or both."""

    rows: Lines
    #: Its index is the lines. Cells of the object type may spell numbers, and categories do not.
    frame: pd.DataFrame | None = None
    #: The lines with no value, each marked if it has cells all the same.
    empty: Mapping[int, bool] = {}
    blanks: Sequence[str] = BLANKS
    #: What to assume for a like file that is not Unicode.
    encoding: str = Reading().encoding
    sep: str | None = None
    #: Whether all text is in quotation marks, as R writes it.
    quotes_text: bool = False
    #: Whether labels that are text stay text, even if they spell numbers.
    typed_labels: bool = False


class TooLargeError(ValueError):
    """A table is past a limit."""


def check_size(size: int, limit: int, unit: str) -> None:
    """Refuse a table that is too large."""
    if size > limit:
        raise TooLargeError(f"The table is past the size limit of {limit:,} {unit}. Save a part.")


def tidy(text: str) -> str:
    """Drop terminal colours and invisible characters, and spell each accented letter one way."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    for sign in filter(text.__contains__, _INVISIBLE):
        text = text.replace(sign, "")
    return unicodedata.normalize("NFC", text)


def cells_of(row: str) -> list[str]:
    return list(map(str.strip, row.split(SEP)))
