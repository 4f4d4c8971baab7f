"""Delimited text: finding the separator, and splitting the rows."""

import contextlib
import csv
import io
import re
import string
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd

from ..common import option
from ..estimators.columns import folded
from ._amounts import is_number
from .source import BLANKS, MAX_CELLS, PADDING, SEP, Lines, Source, cells_of, check_size

#: In order of preference. A space stands for any run of white space, and two tabs for any run.
_SEPARATORS = ("\t", ";", "|", ",", "\t\t", " ")
#: What R writes with no quotation marks, besides numbers.
_BARE = re.compile(r"(NA|NaN|Inf|TRUE|FALSE|[eE])*+")
_NO_SIGNS = str.maketrans("", "", string.digits + string.punctuation + string.whitespace)
_LIBSVM = re.compile(r"(\s*+#.*\n)*+(\s*+[-+\d.,eE]++([ \t]++(qid|\d+):[-+\d.eE]++)++.*){2}")
_UNSPLIT = re.compile(r'.*[\t;|,"].*|[-\d.]+( +[-\d.]+)+', re.DOTALL)


def _split(text: str, sep: str) -> Iterator[tuple[int, str]]:
    """Yield each row's line and its joined cells. pandas would fill out a short row in silence."""
    if sep == "\t\t":
        text = re.sub("\t+", "\t", text)
        sep = "\t"
    if sep != " " and '"' not in text:
        yield from enumerate(text.replace(sep, SEP).split("\n"), 1)
        return
    lines = text.split("\n")
    if sep == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=sep, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start and sep != " " and len(cells) > 1:
                later = (line for cell in cells for line in cell.strip().split("\n")[1:2])
                if any(line.count(sep) == len(cells) - 1 for line in later):
                    raise csv.Error  # The cell has swallowed rows of the table.
            yield start, SEP.join(cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"A cell on line {start} runs on and on. Close its quotation mark, or remove it."
        ) from error


def _fitness(text: str, sep: str) -> float:
    """Score a separator by how even the rows come out, and how few cells look still unsplit."""
    rows: list[list[str]] = []
    with contextlib.suppress(ValueError):  # It is reported if this separator wins on earlier rows.
        rows.extend(filter(any, (cells_of(row) for _, row in _split(text, sep))))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0
    cells = [cell for row in rows[:60] for cell in row[:50]]
    faults = sum(not is_number(cell) for cell in filter(_UNSPLIT.fullmatch, cells))
    # Lines of one cell are titles, and count against a separator only if they are the majority.
    split = widths.total() if 2 * widths.total() >= len(rows) else len(rows)
    return max(widths.values()) / split + 1 - faults / len(cells)


def _find_separator(text: str, usual: str | None, names: Collection[str]) -> str:
    sample = "\n".join(text[: 10**6].split("\n", 200)[:200])
    if _LIBSVM.match(sample) and re.search(r":\S+[ \t]+\d+:", sample):
        raise ValueError(
            "The file looks like LIBSVM's format, with cells such as 1:0.5. Read it with "
            f"sklearn.datasets.load_svmlight_file or, if it is a table, set {option('sep')}."
        )
    if len(names) == 1 and folded(sample.lstrip().partition("\n")[0].strip('"')) in names:
        return "\t"
    signs = (*_SEPARATORS, usual or " ")
    return max(signs, key=lambda sign: sign[0] in sample and _fitness(sample, sign))


def from_text(text: str, sep: str | None, usual: str | None, names: Collection[str]) -> Source:
    """Split text at ``sep``, or at the separator that fits it best, which may be the ``usual``."""
    if hint := re.match(r'"?sep=(.)"?.*', text, re.IGNORECASE):  # Excel's own first line
        sep = sep or hint[1]
        text = text[hint.end() :]
    sep = {"tab": "\t", "\\t": "\t", "space": " ", None: None}.get(sep, sep)
    if sep is None:
        sep = _find_separator(text, usual, names)
    elif not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n':
        raise ValueError(f"{option('sep')} must be one character, tab or space, but is {sep!r}.")
    # A run of white space is one separator, so those cells are counted once the rows are split.
    signs = 0 if sep in (" ", "\t\t") else text.count(sep)
    check_size(signs + text.count("\n"), MAX_CELLS, "cells")

    parts = text.split('"')  # Those at even places lie outside quotation marks.
    quotes_text = len(parts) > 2 and bool(_BARE.fullmatch("".join(parts[::2]).translate(_NO_SIGNS)))
    if quotes_text:  # Then a bare NA is R's missing value.
        parts[::2] = [part.replace("NA", "?") for part in parts[::2]]
    lines = dict(_split('"'.join(parts).removesuffix("\n"), sep))
    rows = {line: row for line, row in lines.items() if row.strip(PADDING)}
    several = any(SEP in row for row in rows.values())  # In one column, a blank line is a cell.
    empty = {line: SEP in lines[line] or not several for line in sorted(lines.keys() - rows.keys())}
    return Source(rows, None, empty, sep=sep, quotes_text=quotes_text)


#: Before 3.1, pandas rounds numbers correctly only on request. Since then it warns of the request.
_ROUNDING = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def parse(rows: Lines, gaps: Sequence[str], **options: Any) -> pd.DataFrame:
    """Return even rows as columns. pandas makes numbers of those that it can."""
    return pd.read_csv(
        io.BytesIO("\x02".join(rows.values()).encode(errors="replace")),
        sep=SEP,
        lineterminator="\x02",
        quoting=csv.QUOTE_NONE,
        header=None,
        low_memory=False,
        na_values=[*BLANKS, *gaps],
        keep_default_na=False,
        **_ROUNDING,
        **options,
    ).set_axis(list(rows))
