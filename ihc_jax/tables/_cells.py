"""From columns of text to numbers, categories and labels."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ihc_jax.tables._words import listed, option, quoted

#: Missing in every column.
BLANKS = frozenset(["", "?"])
#: Missing among numbers, and text anywhere else.
_NO_NUMBER = re.compile(
    r"na|n/a|n\.a\.|<na>|-?nan|null|none|missing|\\n|[-–—.]+|#(n/a|(div/0|value|ref|num|null)!|name\?)",
    re.IGNORECASE,
)
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_UNITS = frozenset("%$€£¥")
_SIMPLE = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_GRAMMAR = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d+)([{mark}]\d{tail})?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group, tail in ((".", ",", "*"), (",", ".", "+"))
}


def is_gap(cell: str) -> bool:
    """Tell whether a cell would be missing in a column of numbers."""
    return cell in BLANKS or bool(_NO_NUMBER.fullmatch(cell))


def to_number(cell: str, decimal: str) -> float | None:
    """Read a number as spreadsheets and accountants write it, or return ``None``."""
    if (decimal == "." or "." not in cell) and _SIMPLE.fullmatch(cell):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
    if _INFINITY.fullmatch(text):
        return np.inf
    if negative := re.fullmatch(r"\((.*\d.*)\)|(.*\d)-", text):
        text = "-" + (negative[1] or negative[2])
    text = re.sub(r"^([-+]?)[$€£¥] ?| ?[%$€£¥]$", r"\1", text)
    if not _GRAMMAR[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def _marks(cells: Iterable[str]) -> tuple[set[str], str | None]:
    """Return the decimal marks that some cells prove, and a cell that could be read both ways."""
    proven, doubtful = set(), None
    for cell in cells:
        if "," in cell or "." in cell:
            point, comma = to_number(cell, "."), to_number(cell, ",")
            if point is not None and comma is not None:
                doubtful = doubtful or cell
            elif point is not None or comma is not None:
                proven.add("," if point is None else ".")
                break
    return proven, doubtful


def decimal_marks(columns: Mapping[str, Sequence[str]], usual: str | None) -> dict[str, str]:
    """Find each column's decimal mark: from its own cells, else from the other columns'."""
    found = {
        name: _marks(cells) if _share_of_numbers(cells) >= 0.5 else (set(), None)
        for name, cells in columns.items()
    }
    in_file = set().union(*(proven for proven, _ in found.values()))
    marks = {}
    for name, (proven, doubtful) in found.items():
        likely = proven or in_file
        if doubtful and len(likely) != 1:
            if usual is None or "," in doubtful:
                raise ValueError(
                    f"{quoted(doubtful)} in column {quoted(name)} may have a decimal mark or a "
                    f"thousands separator. Set {option('decimal')} to '.' or ','."
                )
            likely = {usual}
        marks[name] = max(likely, default=".")
    return marks


def _share_of_numbers(cells: Sequence[str]) -> float:
    sample = [cell for cell in cells[:: len(cells) // 200 + 1] if not is_gap(cell)]
    return sum(map(is_number, sample)) / len(sample) if sample else 1


def as_category(cells: Sequence[str]) -> pd.Categorical:
    """Return text as categories. Only blanks are missing."""
    return pd.Categorical([None if cell in BLANKS else cell for cell in cells])


def as_input(
    name: str, cells: Sequence[str], lines: Sequence[int], decimal: str, notes: list[str]
) -> pd.Categorical | np.ndarray:
    """Return a column as numbers if that is what it holds, and else as categories."""
    read = {cell: to_number(cell, decimal) for cell in dict.fromkeys(cells) if cell not in BLANKS}
    known = {cell: value for cell, value in read.items() if value is not None}
    words = [cell for cell in read if cell not in known]
    if words and all(map(math.isinf, known.values())):
        return as_category(cells)
    if odd := {word for word in words if not is_gap(word)}:
        n_odd, n_known = sum(cell in odd for cell in cells), sum(cell in known for cell in cells)
        # Codes such as 2, 3, 4, "more" are whole, and their words are neither rare nor lone.
        codes = all(value.is_integer() for value in known.values()) and (
            n_odd >= max(2, len(cells) / 10) and (len(known) <= 10 or len(odd) > 2)
        )
        first = next(i for i, cell in enumerate(cells) if cell in odd)
        if n_known >= n_odd and not codes:
            raise ValueError(
                f"Column {quoted(name)} holds numbers, but row {lines[first]} has "
                f"{quoted(cells[first])}. Correct it, or use --missing, --decimal, --categorical "
                "or --drop (missing=, decimal=, categorical= or drop= in Python)."
            )
        notes.append(
            f"Column {quoted(name)} mixes numbers with text such as {quoted(cells[first])}, and "
            f"was read as categories. If that text marks a gap, set {option('missing')}."
        )
        return as_category(cells)
    values = np.array([known.get(cell, np.nan) for cell in cells])
    if np.isinf(values).any():
        first = int(np.isinf(values).argmax())
        raise ValueError(
            f"Column {quoted(name)} has an infinite value, {quoted(cells[first])}, on row "
            f"{lines[first]}. Correct it, or count it as a gap with {option('missing')}."
        )
    if words:
        notes.append(
            f"In column {quoted(name)}, {listed(words)} among numbers was read as missing. "
            f"{option('categorical')} keeps it as text."
        )
    units = {"".join(_UNITS.intersection(cell)) for cell, value in known.items() if value}
    if len(units) > 1:
        raise ValueError(
            f"Column {quoted(name)} mixes the units {listed(sorted(units))}. Give all its numbers "
            f"one unit, or leave it out with {option('drop')}."
        )
    whole = (values == np.round(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if whole else values


def as_labels(cells: Sequence[str], decimal: str) -> list[str] | np.ndarray:
    """Return labels as numbers if all are plain numbers, and else exactly as they are written."""
    read = {cell: to_number(cell, decimal) for cell in dict.fromkeys(cells)}
    plain = re.compile(r"[-+]?(?!0\d)[\d.,]*\d\.?([eE][-+]?\d+)?")
    if any(value is None or not plain.fullmatch(cell) for cell, value in read.items()):
        return list(cells)
    values = np.array([read[cell] for cell in cells], float)
    if (values != np.round(values)).any():
        return values
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() else list(cells)


def as_times(column: pd.Series) -> pd.Series:
    """Return numbers or dates that put the rows in order. Day and month are never guessed."""
    if column.dtype.kind in "iuf":
        return column
    text = column.astype(str)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        forms = [guess_datetime_format(text.iloc[0], dayfirst=first) for first in (False, True)]
    if re.match(r"\d{4}\D", text.iloc[0]):
        forms = ["ISO8601", forms[0]]
    readings = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in forms if f]
    readings = [times for times in readings if times.notna().all()]
    if not readings or not readings[0].rank().equals(readings[-1].rank()):
        fault = "may be day first or month first" if readings else "are not all dates of one form"
        raise ValueError(
            f"The values of {quoted(column.name)}, such as {quoted(text.iloc[0])}, {fault}. "
            "Write them as 2024-01-31, or sort the file and use --file-order."
        )
    return readings[0]
