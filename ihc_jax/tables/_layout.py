"""Where the table lies in a file. A row is set aside for its structure, and never for a word."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..common import counted, is_gap, listed, option, quoted
from ..estimators.columns import folded
from ._amounts import amount, either, is_measured, is_number, mostly_numbers
from ._delimited import split_rows
from .source import BLANKS, MAX_CELLS, PADDING, SEP, Dialect, Lines, Source, cells_of, check_size

#: The columns at each side that are looked at.
_SIDE = 30

#: Names that the header should have, folded. With each go its column's categories, as far as they
#: are known, or ``None`` if it is known to hold numbers.
Expected = Mapping[str, Sequence[object] | None]


class Evidence(NamedTuple):
    """A row's cells, counted by how they compare with the rest of their columns."""

    #: Like data: numbers among numbers, and text that other rows have too.
    numbers: int = 0
    old: int = 0
    #: Unlike data: words among numbers, and text that is alone in a column of few values.
    words: int = 0
    new: int = 0

    @property
    def alike(self) -> int:
        return self.numbers + self.old


class Sample:
    """Some rows from both ends of a table."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.width = width
        self.rows = [row for row in rows if len(row) == width]
        places = {*range(width)} - {*range(_SIDE, width - _SIDE)}
        some = self.rows[1 :: len(self.rows) // _SIDE + 1]
        self.counts = {i: Counter(row[i] for row in self.rows) for i in places}
        self.numeric = {i for i in places if mostly_numbers(row[i] for row in some)}

    def expect(self, header: list[str], expected: Expected) -> None:
        """Let what a model knows of a column overrule its looks."""
        for place, counts in self.counts.items():
            known = expected.get(folded(header[place]), ())
            if known is None:
                self.numeric.add(place)
            elif known:
                self.numeric.discard(place)
                counts.update(dict.fromkeys(map(str, known), len(self.rows)))

    def evidence(self, row: list[str]) -> Evidence:
        found: Counter[str] = Counter()
        copies = self.rows.count(row)  # Files that were joined repeat their header.
        for place, counts in self.counts.items():
            cell = row[place] if place < len(row) else ""
            if place in self.numeric:
                found["numbers" if is_number(cell) else "words"] += not is_gap(cell)
            elif cell not in BLANKS and counts[cell] > copies:
                found["old"] += 1
            elif cell not in BLANKS:
                found["new"] += 2 * (len(counts) - 1) < counts.total()
        return Evidence(**found)

    def addends(self, above: Iterable[str], last: str) -> int:
        """If a row's numbers are all sums of those above, return the most that one is made of."""
        row = cells_of(last)
        places = [place for place in self.counts if is_number(row[place])]
        # A sum stands out from its parts. That spares most files the adding up.
        others = [other for other in self.rows if other != row]
        large = [
            i for i in places if all(_size(row[i]) > 1.05 * _size(other[i]) for other in others)
        ]
        if not large or self.evidence(row).old:
            return 0
        counts = []
        above = list(above)
        for place in dict.fromkeys(large + places):
            parts = _parts([other.split(SEP, place + 1)[place] for other in above], row[place])
            if parts is None:
                return 0
            counts.append(len(parts))
        return max(counts)


def _size(cell: str) -> float:
    return abs(found.value) if (found := either(cell)) else 0


def _parts(cells: list[str], total: str) -> list[float] | None:
    """Return the cells' numbers, other than 0, if they add up to the total."""
    for mark in ".,":
        parts = [read.value for cell in cells if (read := amount(cell.strip(), mark))]
        wanted = amount(total, mark)
        # The parts of a sum that has a fraction may have been rounded.
        if wanted and math.isclose(
            sum(parts), wanted.value, rel_tol=1e-3 if wanted[0] % 1 else 1e-9
        ):
            return list(filter(None, parts))
    return None


#: The rows that are sampled at each end: fewer in a wide table, to keep to so many cells.
_MOST_ROWS = 100
_FEWEST_ROWS = 10
_CELLS = 20_000
#: A row may equal a sum of fewer numbers by chance, as 3 does after 1 and 2.
_ADDENDS = 3
#: The last rows among which sums may stand, beside averages and the like.
_CLOSING = 4
#: What the third row of a file from Orange holds. The second has the types.
_ORANGE_ROLES = {"", "class", "meta", "ignore", "weight"}
_SAY_WHICH = "Say which with --header or --no-header (header= in Python)."


def _filled(row: list[str]) -> list[str]:
    return list(filter(None, row))


def _even_out(rows: Lines, expected: Expected, quotes_text: bool) -> int:
    """Return the table's width, and take the empty cells that trail past it out of the rows."""
    lines = list(rows)
    gaps = Counter(rows[line].count(SEP) for line in lines[:: len(lines) // 2000 + 1])
    width = next((count + 1 for count, _ in gaps.most_common() if count), 1)
    # Most rows may leave out the separator before an empty last cell.
    first = cells_of(rows[lines[0]])
    wider = len(first) == width + 1 > 2 and all(first) and not any(map(is_number, first))
    if wider and first[0] != "#" and any(rows[line].count(SEP) == width for line in lines[1:]):
        rows |= {line: row + SEP for line, row in rows.items() if row.count(SEP) == width - 1}
        width += 1
    while width > 1 and not any(cells_of(row)[width - 1 : width] > [""] for row in rows.values()):
        width -= 1
    for line, row in rows.items():
        if row.count(SEP) >= width > row.rstrip(PADDING).count(SEP):
            rows[line] = SEP.join(row.split(SEP)[:width])
    for place, line in enumerate(lines[:-1][:_MOST_ROWS]):
        if len(cells := cells_of(rows[line])) == width:
            break
        if cells[0] == "#" and len(cells) == width + 1:  # NumPy's header
            rows[line] = SEP.join(cells[1:])
        elif len(cells) + 1 == width > 2 and not any(map(is_number, cells)):
            # R's header has no cell above the row names. A title may look the same.
            below = [rows[later].partition(SEP)[0].strip() for later in lines[place + 1 :]]
            named, again = (
                expected.keys() & map(folded, cells_of(rows[n])) for n in lines[place:][:2]
            )
            distinct = len({*below}) == len(below) and not is_measured(below)
            if distinct and not again and (named or quotes_text or below[0] in ("0", "1")):
                rows[line] = SEP + rows[line]
    return width


def _is_header(
    line: int, row: list[str], sample: Sample, expected: Expected, notes: list[str]
) -> bool:
    """Tell a header from a first row of data, or say that it cannot be told."""
    found = sample.evidence(row)
    if found.words and found.words + found.new > found.alike:
        return True
    numbers = list(filter(is_number, row))
    if not found.old and numbers[2:] and numbers == [*map(str, range(len(numbers)))]:
        return True  # pandas numbers the columns that have no name.
    frequent = sample.rows.count(row) > max(1, len(sample.rows) / 20)
    unnamed = expected and all(re.fullmatch(r"column_\d+", name) for name in expected)
    if not found.words and (
        frequent or unnamed or found.old > found.new or found.alike > 0 == found.new
    ):
        return False
    doubt = f"Row {line}, {quoted(', '.join(row))}, may be a header or data"
    if found.alike or found.new * len(sample.rows) < _FEWEST_ROWS:
        raise ValueError(f"{doubt}. {_SAY_WHICH} Or check {option('sep')}.")
    notes.append(f"{doubt}, and was read as a header. {_SAY_WHICH}")
    return True


def _find_header(
    top: dict[int, list[str]],
    sample: Sample,
    expected: Expected,
    header: bool | None,
    notes: list[str],
) -> int:
    """Return the header's line, or 0 if there is none."""
    even = {line: row for line, row in top.items() if len(row) == sample.width}
    if header is False or not even:
        return 0
    found = functools.cache(lambda line: sample.evidence(even[line]))
    named = {line: len(expected.keys() & map(folded, {*row})) for line, row in even.items()}
    best = max(even, key=lambda line: (named[line], len(_filled(even[line][1:]))))
    # A row of data may hold such a name too, but then the rows above it are data.
    if named[best] and not any(found(i).alike > 1 > found(i).words for i in even if i < best):
        return best
    fullest = max(len(_filled(row)) for row in even.values())
    first, *later = [line for line, row in even.items() if 2 * len(_filled(row)) > fullest]
    # Names of groups may stand above the columns' names, and units below.
    headings = [first]
    while later and found(later[0]).words > 0 == found(later[0]).alike + found(first).alike:
        headings.append(later.pop(0))
    if header or headings[1:] or _is_header(first, even[first], sample, expected, notes):
        return max(headings, key=lambda line: len({*_filled(even[line])}))
    return 0


def _header_rows(below: list[list[str]], sample: Sample) -> int:
    """Count the rows under the names that belong to the header: units, types and ruled lines."""
    if (
        below[2:]
        and {"", "class"} <= {*below[1]} <= _ORANGE_ROLES
        and all(cell[:1].isalpha() for cell in below[0])
    ):
        return 2
    count = 0
    for row in below[:-1][:2]:
        found = sample.evidence(row)
        # One word among numbers is more likely a fault, and "5more" may be a code.
        units = found.words > 1 and not found.alike and not any(map(either, row))
        if not units and "".join(row).strip("-–—=_+"):
            break
        count += 1
    return count


def _is_remark(row: list[str], sample: Sample, heads_table: bool) -> bool:
    """Tell whether a row is a comment or a title. It may stand right above a table."""
    first, *others = _filled(row)
    alike = sample.evidence(row).alike
    uneven = len(row) != sample.width
    if row[0].partition(" ")[0] == "#":
        return uneven or not alike
    # A row may have been cut short, or written with another separator.
    if alike or is_number(first) or len(re.split("[\t;|,]", first)) == sample.width:
        return False
    if others:
        return len(row) < sample.width and (heads_table or first[0] == "#")
    return uneven or heads_table  # With all its separators, a lone cell is data.


def _remarks(rows: Lines, head: str | None, sample: Sample) -> Iterator[int]:
    """Yield the lines of repeated headers, titles and comments. Refuse any other uneven row."""
    names = head and head.replace(" ", "")
    gaps = sample.width - 1
    start = next((line for line, row in rows.items() if head or row.count(SEP) == gaps), 0)
    heads_table = False
    for line, row in reversed(rows.items()):
        even = row.count(SEP) == gaps
        plain = even and (not gaps or (row[0] != "#" and SEP in row.strip(PADDING)))
        if row.replace(" ", "") == names:
            heads_table = True
            yield line
        elif not plain and _is_remark(cells_of(row), sample, heads_table or line < start):
            yield line
        elif even:
            heads_table = False
        else:
            raise ValueError(
                f"The rows are ragged: line {line} has {counted(row.count(SEP) + 1, 'cell')} where "
                f"others have {gaps + 1}. Correct it, or use --sep, --skip-rows or "
                f"{option('skip_lines')}."
            )


def _footer(source: Source, rows: Lines, sample: Sample, notes: list[str]) -> list[int]:
    """Return the lines of a last row of sums, and of the lone texts that stand apart at the end."""
    lines = list(rows)
    end = len(lines)
    while (
        end > 1 and SEP not in (text := rows[lines[end - 1]].strip(PADDING)) and not is_number(text)
    ):
        end -= 1

    def above(place: int) -> Iterator[str]:
        every = dict(split_rows(source.whole.decode(), str(source.sep))) if source.whole else rows
        yield from (row for line, row in every.items() if lines[0] <= line < lines[place])

    addends = sample.addends(above(end - 1), rows[lines[end - 1]])
    for total, first in itertools.product(
        closing := range(max(end - _CLOSING, 1), end), closing[:-1]
    ):
        if (
            addends
            < _ADDENDS
            <= (first <= total and sample.addends(above(first), rows[lines[total]]))
        ):
            raise ValueError(
                f"Row {lines[total]} holds the columns' sums, so the rows from {lines[first]} on "
                f"may be no data. Name those that are not in {option('skip_lines')}."
            )
    if addends >= _ADDENDS:
        notes.append(
            f"Row {lines[end - 1]} holds the columns' sums. If it is data, give --skip-lines with "
            "no line (skip_lines=[] in Python)."
        )
        return lines[end - 1 :]
    cut = len(lines)
    for place in reversed(range(end, len(lines))):
        found = sample.evidence(cells_of(rows[lines[place]]))
        if found.old:
            break
        # It stands below a blank line, or is a sentence among numbers.
        if lines[place] - lines[place - 1] > lines[1] - lines[0] or (
            found.words and " " in rows[lines[place]]
        ):
            cut = place
    if doubtful := lines[end - (addends > 1) : cut]:
        notes.append(
            f"Row {doubtful[0]} was read as data. If it is a total or a remark, name it in "
            f"{option('skip_lines')}."
        )
    return lines[cut:]


def find_table(
    source: Source,
    rows: Lines,
    expected: Expected,
    dialect: Dialect,
    most_columns: int,
    notes: list[str],
) -> tuple[list[str] | None, Lines, set[int]]:
    """Return any header, the rows of data, all of one width, and the lines that were skipped."""
    width = _even_out(rows, expected, source.quotes_text)
    check_size(width - _FEWEST_ROWS, most_columns, "columns")
    check_size(width * len(rows), MAX_CELLS, "cells")
    lines = list(rows)
    each = min(max(_CELLS // width, _FEWEST_ROWS), _MOST_ROWS)
    ends = {line: cells_of(rows[line]) for line in lines[:each] + lines[-each:]}
    sample = Sample(list(ends.values()), width)
    top = {line: ends[line] for line in lines[:each]}
    head = _find_header(top, sample, expected, dialect.header, notes)
    names = rows.pop(head, None)
    skipped = {line: rows.pop(line) for line in top if line < head}
    if header := top.get(head):
        sample.expect(header, expected)
        below = [line for line in top if line > head]
        count = _header_rows([top[line] for line in below], sample)
        skipped |= {line: rows.pop(line) for line in below[:count]}
        if all(map(is_number, header)):  # A row of data may be the same.
            names = "\n"
        if any(map(is_number, header)) and dialect.header is None:
            notes.append(f"Row {head} was read as a header though it holds numbers. {_SAY_WHICH}")
    skipped |= {line: rows.pop(line) for line in list(_remarks(rows, names, sample))}
    if dialect.skip_lines is None and rows and width > 1:
        skipped |= {line: rows.pop(line) for line in _footer(source, rows, sample, notes)}
    for line in sorted(skipped)[:5]:
        text = ", ".join(_filled(cells_of(skipped[line])))
        notes.append(f"Row {line} is not data: skipped {quoted(text)}.")
    if others := sorted(skipped)[5:]:
        notes.append(f"Nor are the rows {listed(others, 50)}.")
    return header, rows, {*skipped, *range(head)}
