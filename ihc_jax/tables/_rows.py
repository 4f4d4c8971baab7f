"""What every format is read into, rows of text, and the limits on their size."""

import re
import unicodedata
from typing import NamedTuple

#: The largest file that is read, in bytes after decompression, and the most cells.
MAX_BYTES = 100 * 10**6
MAX_CELLS = 10**7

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


def check_size(size: int, limit: int, unit: str) -> None:
    """Refuse a table that is too large."""
    if size > limit:
        raise ValueError(
            f"The table is past the size limit of {limit:,} {unit}. Save a sample of its rows."
        )


def tidy(text: str) -> str:
    """Drop invisible characters, and give each accented letter one spelling."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
