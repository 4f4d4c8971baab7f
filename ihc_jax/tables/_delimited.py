"""Delimited text: finding the separator, and splitting the rows."""

import contextlib
import csv
import io
import itertools
import re
import string
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from ..common import option
from ..estimators.columns import folded
from ._amounts import is_number
from .source import BLANKS, MAX_CELLS, PADDING, SEP, Dialect, Lines, Source, cells_of, check_size

#: In order of preference. A space stands for any run of white space, and two tabs for any run.
_SEPARATORS = ("\t", ";", "|", ",", "\t\t", " ")
#: What R writes with no quotation marks, besides numbers.
_BARE = re.compile(rb"(NA|NaN|Inf|TRUE|FALSE|[eE])*+")
_SIGNS = (string.digits + string.punctuation + string.whitespace).encode()
#: The lines at each end of an even file in which its table is sought.
_ENDS = 110
_LIBSVM = re.compile(r"(\s*+#.*\n)*+(\s*+[-+\d.,eE]++([ \t]++(qid|\d+):[-+\d.eE]++)++.*){2}")
_UNSPLIT = re.compile(r'.*[\t;|,"].*|[-\d.]+( +[-\d.]+)+', re.DOTALL)


def split_rows(text: str, sep: str) -> Iterator[tuple[int, str]]:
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
        rows.extend(filter(any, (cells_of(row) for _, row in split_rows(text, sep))))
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


def _skeleton(data: bytes, sep: str) -> bytes:
    """Return only the separators and the ends of lines."""
    return data.translate(None, bytes({*range(256)} - {*f"{sep}\n".encode()}))


def _ends(data: bytes, signs: bytes, sep: str) -> Lines:
    """Return the rows at both ends of a long file, if every line has the same separators."""
    even = signs[: signs.find(b"\n") + 1]
    count = signs.count(b"\n")
    top = data[: data.find(b"\n")]
    if count <= 2 * _ENDS or signs != even * count or top.rstrip(b" ")[-1:] in even:
        return {}
    if any(b"\n" + odd in data for odd in (top, even, *[b"#"] * (b"#" in data))):
        return {}
    lines = [
        *itertools.islice(io.BytesIO(data), _ENDS),
        b"\n".join(data.rsplit(b"\n", _ENDS + 1)[1:-1]),
    ]
    ends = split_rows(b"".join(lines).decode(), sep)
    return {line + (line > _ENDS) * (count - 2 * _ENDS): row for line, row in ends}


def from_text(text: str, dialect: Dialect, usual: str | None, names: Collection[str]) -> Source:
    """Split text at the separator that is given or fits it best, which may be the ``usual``."""
    sep = dialect.sep
    if hint := re.match(r'"?sep=(.)"?.*', text, re.IGNORECASE):  # Excel's own first line
        sep = sep or hint[1]
        text = text[hint.end() :]
    sep = {"tab": "\t", "\\t": "\t", "space": " ", None: None}.get(sep, sep)
    if sep is None:
        sep = _find_separator(text, usual, names)
    elif not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n':
        raise ValueError(f"{option('sep')} must be one character, tab or space, but is {sep!r}.")
    parts = text.split('"') if '"' in text else []  # Those at even places lie outside quotes.
    outside = "".join(parts[::2]).encode()
    quotes_text = len(parts) > 2 and bool(_BARE.fullmatch(outside.translate(None, _SIGNS)))
    if quotes_text:  # Then a bare NA is R's missing value.
        parts[::2] = [part.replace("NA", "?") for part in parts[::2]]
        text = '"'.join(parts)
    end = b"" if text.endswith("\n") else b"\n"
    data = text.encode() + end
    # A run of white space is one separator, so those cells are counted once the rows are split.
    sign = "" if sep in (" ", "\t\t") else sep
    signs = _skeleton(data, sign)
    check_size(len(signs), MAX_CELLS, "cells")
    if sign and sign.isascii() and not dialect.skip_lines and dialect.skip_rows < _ENDS / 2:
        signs, count = _skeleton(outside + end, sign) if parts else signs, signs.count(b"\n")
        if count == signs.count(b"\n") and (rows := _ends(data, signs, sep)):
            return Source(rows, sep=sep, quotes_text=quotes_text, whole=data)
    lines = dict(split_rows(text.removesuffix("\n"), sep))
    rows = {line: row for line, row in lines.items() if row.strip(PADDING)}
    several = any(SEP in row for row in rows.values())  # In one column, a blank line is a cell.
    empty = {line: SEP in lines[line] or not several for line in sorted(lines.keys() - rows.keys())}
    return Source(rows, None, empty, sep=sep, quotes_text=quotes_text)


#: Before 3.1, pandas rounds numbers correctly only on request. Since then it warns of the request.
_ROUNDING = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


class Body(NamedTuple):
    """Even rows, as pandas is to read them."""

    text: bytes = b""
    options: Mapping[str, Any] = {}

    @classmethod
    def of(cls, source: Source, rows: Lines) -> tuple[Self, Any]:
        """Return the body that these rows make, or begin and end, and the line of each row."""
        if not source.whole:
            options = {"sep": SEP, "lineterminator": "\x02", "quoting": csv.QUOTE_NONE}
            return cls("\x02".join(rows.values()).encode(errors="replace"), options), list(rows)
        text = source.whole
        if after := max(source.rows) - max(rows):
            text = text.rsplit(b"\n", after + 1)[0]
        spaced = b'"' in text and b' "' in text
        options = {"sep": source.sep, "skiprows": min(rows) - 1, "skipinitialspace": spaced}
        return cls(text, options), range(min(rows), max(rows) + 1)

    def parse(self, gaps: Sequence[str], **options: Any) -> pd.DataFrame:
        """Return the columns. pandas makes numbers of those that it can."""
        return pd.read_csv(
            io.BytesIO(self.text),
            header=None,
            low_memory=False,
            na_values=[*BLANKS, *gaps],
            keep_default_na=False,
            **_ROUNDING,
            **self.options,
            **options,
        )

    def has_word(self, word: str) -> bool:
        pattern = rf"{word}(?<!\w{word})\b".encode()
        return pattern[0] in self.text and bool(re.search(pattern, self.text))

    def has_leading_zeros(self) -> bool:
        borders = f"{self.options.get('sep')}\n\x02".encode()
        plain = bytes.maketrans(borders + b"23456789", b"\n" * len(borders) + b"1" * 8)
        return bool(re.search(rb"\n0[01]+\n", b"\n%s\n" % self.text.translate(plain, b' "')))
