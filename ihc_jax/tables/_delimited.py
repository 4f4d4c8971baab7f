"""Delimited text: finding the separator, and splitting the rows."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from ihc_jax.tables._cells import is_number
from ihc_jax.tables._rows import MAX_CELLS, Row, Source, check_size
from ihc_jax.tables._words import option

_SEPARATORS = ("\t", ";", "|", ",", " ")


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


def from_text(text: str, sep: str | None) -> Source:
    """Split text at ``sep``, or at the separator that fits it best."""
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
