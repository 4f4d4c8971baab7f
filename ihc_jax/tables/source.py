"""What every format is read into, how it may have been written, and how a column is named."""

import difflib
import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..common import listed, quoted
from ..estimators.columns import folded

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
#: Terminal colours, control characters, and spaces of no width.
_UNSEEN = "".join(map(chr, [*range(9), *range(14, 32), 0x200B, 0xFEFF]))
_INVISIBLE = re.compile(rf"\x1b\[[0-9;]*m|[{_UNSEEN}]")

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
    dayfirst: bool | None = None


class Reading(NamedTuple):
    """How a training table was read. A model keeps it as JSON, to read new files the same way."""

    encoding: str = "windows-1252"
    sep: str | None = None
    missing: Sequence[str] = ()
    #: For each column, its decimal mark if the file showed one, and its unit or "".
    marks: Mapping[str, str | None] = {}
    units: Mapping[str, str] = {}
    #: For each column of dates, whether the day comes first, or "text" to make them categories.
    dates: Mapping[str, bool | str | None] = {}
    dayfirst: bool | None = None  #: As it was given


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
    #: The text of a long file whose lines are all even. Then ``rows`` has only those at its ends.
    whole: bytes = b""


class TooLargeError(ValueError):
    """A table is past a limit."""


def check_size(size: int, limit: int, unit: str) -> None:
    """Refuse a table that is too large."""
    if size > limit:
        raise TooLargeError(f"The table is past the size limit of {limit:,} {unit}. Save a part.")


def tidy(text: str) -> str:
    """Drop terminal colours and invisible characters, and spell each accented letter one way."""
    # In a whole file, a search for each is many times as fast as one for any.
    clean = len(text) > len(_UNSEEN) ** 2 and not any(sign in text for sign in _UNSEEN)
    return unicodedata.normalize("NFC", text if clean else _INVISIBLE.sub("", text))


def cells_of(row: str) -> list[str]:
    return list(map(str.strip, row.split(SEP)))


class Typed(str):
    """A column as it is typed on the command line: a name, or else a position counted from 1."""


def find_column(names: Sequence[Any], key: object) -> Any:
    """Return the one of ``names`` that a name or a position means."""
    first = int(isinstance(key, Typed))
    if isinstance(key, str):
        alike = [name for name in names if folded(name) == folded(key)]
        if key in alike or len(alike) == 1:
            return str(key) if key in alike else alike[0]
        if not (first and key.removeprefix("-").isdecimal()):
            near = difflib.get_close_matches(key, list(map(str, names)), n=1)
            hint = f"Did you mean {listed(near)}? " if near else ""
            raise ValueError(
                f"There is no column {quoted(key)}. {hint}The columns are {listed(names, 12)}."
            )
    elif isinstance(key, bool) or not isinstance(key, numbers.Integral):
        raise ValueError(f"A column is given by its name or its position, not by {key!r}.")
    position = int(key)
    if not (0 <= position - first < len(names) or -len(names) <= position < 0):
        raise ValueError(
            f"There is no column {key}: positions count from {first} to {len(names) - 1 + first}."
        )
    return names[position if position < 0 else position - first]


def find_columns(names: Sequence[Any], keys: Any) -> list[Any]:
    """Return the columns that one key, or a list of keys, means. Typed keys may hold commas."""
    found = []
    for key in keys if np.iterable(keys) and not isinstance(keys, str) else [keys]:
        joined = isinstance(key, Typed) and key not in names
        found += [find_column(names, k) for k in (map(Typed, key.split(",")) if joined else [key])]
    return found
