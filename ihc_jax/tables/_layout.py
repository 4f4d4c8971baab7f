"""Where the table lies in a file: below titles, under a header, above totals, beside an index."""

import re
from collections import Counter

from ihc_jax.tables._cells import BLANKS, is_gap, is_number, to_number
from ihc_jax.tables._rows import Row
from ihc_jax.tables._words import counted, folded, option, quoted

#: How far down a header is sought, and how many rows show what each column holds.
_TOP, _SAMPLE = 50, 2000
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|gesamt|summe):?", re.IGNORECASE)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _is_rule(row: Row) -> bool:
    return not "".join(row.cells).strip("-–—=_+")


class _Columns:
    """What the columns hold, by which a row can be told from the data."""

    def __init__(self, rows: list[Row], width: int) -> None:
        even = [row.cells for row in rows if len(row.cells) == width]
        # Files joined end to end repeat their header, which must not pass for data on that ground.
        others = [cells for cells in even if cells != even[0]]
        if others and not any(map(is_number, even[0])):
            rare = 20 * len(others) > 19 * len(even)
            even = [even[0], *others] if rare or any(map(is_number, others[0])) else even
        self.width = width
        self.counts = [Counter(column) for column in zip(*even, strict=True)]
        self.numeric = []
        for column in zip(*(even[1:] or even)[-_SAMPLE * 10 // max(width, 10) - 20 :], strict=True):
            present = [cell for cell in column if not is_gap(cell)]
            self.numeric.append(2 * sum(map(is_number, present)) >= max(len(present), 1))

    def votes(self, row: Row) -> Counter[str]:
        """Count a row's words and numbers over numeric columns, and its old and new categories."""
        votes: Counter[str] = Counter()
        for cell, numeric, counts in zip(row.cells, self.numeric, self.counts, strict=False):
            if numeric and not is_gap(cell):
                votes["number" if is_number(cell) else "word"] += 1
            elif not numeric and cell not in BLANKS and counts[cell] > 1:
                votes["old"] += 1
            elif not numeric and cell not in BLANKS and 2 * (len(counts) - 1) < counts.total():
                votes["new"] += 1
        return votes

    def wordy(self, row: Row) -> bool:
        """Tell whether a row has words where the data have numbers, and nothing like data."""
        votes = self.votes(row)
        return len(row.cells) == self.width and votes["word"] > 0 == votes["number"] + votes["old"]

    def names(self, row: Row, target: object) -> bool:
        """Tell whether a row holds the target's name, where it is not one of the labels."""
        if not isinstance(target, str) or is_number(target) or len(row.cells) != self.width:
            return False
        pairs = zip(row.cells, self.counts, strict=True)
        return any(folded(cell) == folded(target) and seen[cell] <= 1 for cell, seen in pairs)


def _even_out(rows: list[Row]) -> tuple[list[Row], int]:
    """Return the rows without the empty cells that trail past the table, and its width."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        raise ValueError(f"The file has only one column. If it has more, set {option('sep')}.")
    width = widths.most_common(1)[0][0]
    while width > 1 and not any(row.cells[width - 1 : width] > [""] for row in rows):
        width -= 1
    rows = [row if any(row.cells[width:]) else Row(row.line, row.cells[:width]) for row in rows]
    for i, (line, cells) in enumerate(rows[: min(_TOP, len(rows) - 1)]):
        if len(cells) == width:
            break
        below = [row.cells[0] for row in rows[i + 1 :]]
        if cells[0] == "#" and len(cells) == width + 1:  # NumPy's header
            rows[i] = Row(line, cells[1:])
        elif (  # R's header, which has no cell above the row names
            len(cells) == width - 1 > 1
            and len(rows[i + 1].cells) == width
            and not any(map(is_number, cells))
            and below in ([str(k + start) for k in range(len(below))] for start in (0, 1))
        ):
            rows[i] = Row(line, ["", *cells])
    return rows, width


def _is_header(row: Row, columns: _Columns) -> bool:
    votes = columns.votes(row)
    names, data = votes["word"] + votes["new"], votes["number"] + votes["old"]
    numbers = [cell for cell in row.cells if is_number(cell)]
    # pandas numbers the columns that have no name.
    counting = numbers == [str(i) for i in range(len(numbers))] and not votes["old"]
    if names > data or data == 0 or (counting and len(numbers) >= (2 if names else 3)):
        return True
    if names == 0 or (not votes["word"] and votes["old"] > votes["new"]):
        return False
    raise ValueError(
        f"Row {row.line}, {quoted(', '.join(row.cells))}, may be a header or data. "
        "Say which with --header or --no-header (header= in Python)."
    )


def _find_start(
    rows: list[Row], columns: _Columns, target: object, header: bool | None
) -> tuple[int, bool]:
    """Return the position of the table's first row, and whether it is a header."""
    top, width = rows[:_TOP], columns.width
    named = [i for i, row in enumerate(top) if columns.names(row, target)]
    if named and header is not False:
        start = max(named, key=lambda i: len(_filled(top[i])))
        if not any(columns.votes(row)["old"] and len(_filled(row)) > 2 for row in top[:start]):
            return start, True
    used = sum(counts.total() > counts[""] for counts in columns.counts)
    even = [i for i, row in enumerate(top) if len(row.cells) == width]
    start = end = next((i for i in even if 2 * len(_filled(top[i])) > used), 0)
    if header is not False:
        while end + 1 < len(top) and end < start + 5 and columns.wordy(top[end + 1]):
            end += 1
        if end > start and not columns.votes(top[start])["old"]:
            return max(range(start, end + 1), key=lambda i: len(set(_filled(top[i])))), True
        if header or _is_header(top[start], columns):
            return start, True
    # With no header to mark the start, only what cannot be a row or a header is a title.
    for i, row in enumerate(top[:start]):
        cells, votes = _filled(row), columns.votes(row)
        prose = cells[0][0] in "#%" or (len(cells) < min(3, width) and not is_number(cells[0]))
        if not prose or votes["old"]:
            return i, False
    return start, False


def _is_footer(row: Row, columns: _Columns) -> bool:
    cells = _filled(row)
    if len(row.cells) == columns.width and columns.counts[row.cells.index(cells[0])][cells[0]] > 1:
        return False
    if _SUMMARY.fullmatch(cells[0]):
        return not columns.votes(row)["old"]
    remark = " " in cells[0] or cells[0][0] in "#%`"
    return len(cells) == 1 and remark and not is_number(cells[0])


def find_table(
    rows: list[Row], target: object, header: bool | None, notes: list[str]
) -> tuple[list[str] | None, list[Row]]:
    """Return the header, if there is one, and the rows of data, all of one width."""
    rows, width = _even_out(rows)
    columns = _Columns(rows, width)
    start, has_header = _find_start(rows, columns, target, header)
    skipped, body, names = rows[:start], rows[start + has_header :], None
    if has_header:
        names = rows[start].cells
        if not all(map(is_number, names)):
            skipped += [row for row in body if row.cells == names]
            body = [row for row in body if row.cells != names]
        for _ in range(2):  # Units, descriptions and ruled lines
            if len(body) > 1 and (columns.wordy(body[0]) or _is_rule(body[0])):
                skipped.append(body.pop(0))
        if any(map(is_number, names)) and header is None:
            notes.append(
                f"Row {rows[start].line} was read as a header though it holds numbers. "
                "--no-header (header=False in Python) reads it as data."
            )
    while body and _is_footer(body[-1], columns):
        skipped.append(body.pop())
    for row in rows[start : start + has_header] + body:
        if len(row.cells) != width:
            raise ValueError(
                f"The rows are ragged: line {row.line} has {counted(len(row.cells), 'cell')} where "
                f"others have {width}. Correct it, or use --sep or --skip-rows (sep= or skip_rows= "
                "in Python)."
            )
    for row in sorted(skipped)[:5]:
        notes.append(f"Row {row.line} is not data: skipped {quoted(', '.join(_filled(row)))}.")
    if skipped[5:]:
        notes.append(f"Skipped {counted(len(skipped) - 5, 'more row')} of the same kind.")
    return names and [names[0].removeprefix("# "), *names[1:]], body


def name_columns(header: list[str] | None, rows: list[Row], notes: list[str]) -> dict[str, int]:
    """Return the position of each column under a name of its own, without margins or an index."""
    given = [" ".join(name.split()) for name in header or [""] * len(rows[0].cells)]
    given = ["" if re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) else name for name in given]
    kept = [i for i, name in enumerate(given) if name or any(row.cells[i] for row in rows)]
    if header is None:  # Only positions tell these columns apart, so an empty one keeps its place.
        kept = list(range(kept[0], kept[-1] + 1))
    while header and len(kept) > 2 and not given[kept[0]]:
        cells = [row.cells[kept[0]] for row in rows]
        # An index has a value for each row, or restarts where frames were joined.
        restarts = all(map(str.isdecimal, cells)) and 5 * len(set(cells)) >= max(len(cells), 25)
        measured = any((to_number(cell, ".") or to_number(cell, ",") or 0) % 1 for cell in cells)
        if measured or (len(set(cells)) < len(cells) and not restarts):
            break
        notes.append("The unnamed first column is a saved index. It is neither read nor counted.")
        kept.pop(0)
    columns: dict[str, int] = {}
    for position, i in enumerate(kept, 1):
        name = given[i] or f"column_{position}"
        while name in columns:
            name += f"_{position}"
        if given[i] not in ("", name):
            notes.append(f"The name {quoted(given[i])} recurs: one column is now {quoted(name)}.")
        columns[name] = i
    return columns
