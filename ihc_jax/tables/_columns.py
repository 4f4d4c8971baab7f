"""From columns of cells to numbers and categories."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import is_gap, listed, option, quoted
from ..dates import TYPES, describe
from ..estimators.reading import split_unit
from ._amounts import (
    Amount,
    amount,
    as_text,
    either,
    has_fractions,
    is_number,
    mostly_numbers,
    proven_mark,
)
from ._grid import Grid
from .source import UNCOMPUTED

#: Words that may be a category, or may mark a gap.
MAYBE_MISSING = frozenset(["na", "n/a", "#na", "#n/a", "<na>", "nan", "null"])
#: A column with more different numbers than this holds measurements, and not codes.
_FEW = 10
#: If so many different cells of a column come before its first number, it is text.
_FIRST = 40
_AS_TEXT = f" In training, {option('categorical')} keeps it as text."


class Cells(NamedTuple):
    """A column as its distinct cells, and each row's place among them, which is -1 for a gap."""

    name: str
    values: list[Any]
    codes: ndarray


def as_cells(name: str, array: Any, missing: Collection[str], text: bool) -> Cells:
    """Tidy a column, and make a gap of each ``missing`` mark, however its number is spelled."""
    if array.dtype == object and bool in (types := {*map(type, array)}) and types & {int, float}:
        array = np.array(list(map(as_text, array)), object)  # Or True would equal 1.
    codes, distinct = pd.factorize(array)
    cells = [
        c.strip() if isinstance(c, str) else as_text(c) if text else c for c in distinct.tolist()
    ]
    if UNCOMPUTED in cells:
        raise ValueError(
            f"Column {quoted(name)} has formulas with no stored value. Open the workbook in a "
            "spreadsheet program and save it, so that they are computed."
        )
    numbers = set(map(either, missing)) - {None}
    cells = [None if c in missing or (numbers and either(c) in numbers) else c for c in cells]
    places, distinct = pd.factorize(np.array(cells, object))
    return Cells(name, distinct.tolist(), np.append(places, -1)[codes])


def as_category(column: Cells, notes: list[str]) -> pd.Categorical:
    """Return cells as categories, which are text unless they all have one other type."""
    name, values, codes = column
    types = {float if type(value) is int else type(value) for value in values}
    if len(types) > 1 or any(issubclass(kind, TYPES) for kind in types):
        values = list(map(as_text, values))
    if words := [value for value in values if str(value).lower() in MAYBE_MISSING]:
        notes.append(
            f"In column {quoted(name)}, {listed(words)} was read as a category. If it marks a gap, "
            f"set {option('missing')}."
        )
    return pd.Categorical(values).take(codes, allow_fill=True)


def as_whole(values: ndarray) -> ndarray:
    """Return numbers as int64 if all are whole and that is exact, and else as float64."""
    limit = 2**53 if values.dtype.kind == "f" else 2**63
    whole = (values == values.round()).all() and abs(values).max() < limit
    return values.astype(np.int64 if whole else np.float64)


def _units_in(found: dict[Any, Amount | None]) -> bool:
    """Tell "80 kg" and "USD 20" from "5more", "4B" and "Lot 3", by the rest of their column."""
    doubtful = {cell: read.unit for cell, read in found.items() if read and read.doubtful}
    units = {*doubtful.values()}
    if any(read and read.unit in units and not read.doubtful for read in found.values()):
        return True
    # A unit follows several numbers. Only in a column of many may it lead, as a currency's code.
    form = r"[-+(]?\d+ \S+" if len(units) > 1 else r"[-+(]?\d.+"
    if len(doubtful) > _FEW:
        # As in Lot 1, Lot 2
        counted_off = max(read.value for read in found.values() if read) < 3 * len(doubtful)
        form += "" if counted_off else r"|\D+ (0|-?[1-9]\d*)"
    elif not all(read or is_gap(cell) for cell, read in found.items()):
        return False
    return len(doubtful) > len(units) and all(re.fullmatch(form, cell) for cell in doubtful)


def _may_be_numbers(cells: list[Any]) -> bool:
    return not cells or any(map(is_number, cells)) or _units_in({c: either(c) for c in cells})


def _holds_numbers(
    column: Cells, found: dict[Any, Amount | None], typed: bool, notes: list[str]
) -> bool:
    """Tell whether a column is one of numbers, though some of its cells may be faulty."""
    # Leading zeros make codes, unless they only pad text to one width.
    digits = [cell for cell in found if isinstance(cell, str) and cell.isdigit()]
    padded = max((len(cell) for cell in digits if cell[0] == "0"), default=0)
    if padded > 1 and (typed or padded > min(map(len, digits))):
        return False
    units = _units_in(found)
    known = {
        cell: read.value for cell, read in found.items() if read and (units or not read.doubtful)
    }
    versions = len({*known.values()}) < len(known) and re.match(
        r"[^\W\d]+ [\d.]+$", str(next(iter(known)))
    )
    if versions or not np.isfinite([*known.values()]).any():  # iOS 16.1 is not iOS 16.10.
        return not found
    odd = [cell for cell in found if not (cell in known or is_gap(cell))]
    counts = dict(zip(found, np.bincount(column.codes + 1)[1:], strict=True))
    share = sum(counts[cell] for cell in odd) / sum(counts.values())
    # Codes such as 2, 3, 4, "more" are whole, and their words are not rare.
    codes = not has_fractions([*known.values()]) and (len(known) <= _FEW or len(odd) > 2)
    if share < 0.1 or (share <= 0.5 and not codes):
        return True
    notes.append(
        f"Column {quoted(column.name)} mixes numbers with text such as {quoted(odd[0])}, and was "
        f"read as categories. If that text marks a gap, set {option('missing')}."
    )
    return False


def _as_numbers(
    column: Cells, found: dict[Any, Amount | None], lines: pd.Index, notes: list[str]
) -> tuple[ndarray, str]:
    """Return a column's numbers and their unit, given the amount in each cell."""
    name = quoted(column.name)

    def where(cell: object) -> str:
        return f"row {lines[column.codes == column.values.index(cell)][0]} has {quoted(cell)}"

    if words := [cell for cell, read in found.items() if read is None]:
        if odd := [cell for cell in words if not is_gap(cell)]:
            raise ValueError(
                f"Column {name} must hold numbers, but {where(odd[0])}. Correct it, or use "
                f"{option('missing')}, --decimal or --skip-lines.{_AS_TEXT}"
            )
        notes.append(
            f"In column {name}, {listed(words)} among numbers was read as missing.{_AS_TEXT}"
        )
    units = {read.unit: cell for cell, read in found.items() if read and (read.value or read.unit)}
    values = np.array([read.value if read else np.nan for read in (*found.values(), None)])
    if len(units) > 1 and len(bases := {split_unit(unit)[0] for unit in units}) == 1:
        notes.append(f"In column {name}, {listed(filter(None, units))} were read as multiples.")
        values[:-1] *= [split_unit(read.unit)[1] if read else 1 for read in found.values()]
        return values.round(6)[column.codes], f"{bases.pop()}×1"
    if len(units) > 1:
        raise ValueError(
            f"Column {name} mixes the units {listed(sorted(units))}: {where(units[max(units)])}. "
            f"Give all its numbers one unit.{_AS_TEXT}"
        )
    return values[column.codes], "".join(units)


def _decimal_marks(
    grid: Grid, columns: Mapping[str, Any], trained: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Find each column's decimal mark, if anything shows it.

    Its own cells decide, then other columns that differ from training, and then training.
    """
    proven = {}
    doubtful = {}
    for name, column in columns.items():
        if not isinstance(column, Cells):
            proven[name] = "." if grid.source.frame is None and has_fractions(column) else None
        elif mostly_numbers(column.values[:_FIRST]):
            proven[name], doubtful[name] = proven_mark(column.values)
    others = {mark for name, mark in proven.items() if mark and mark != trained.get(name)}
    shared = others.pop() if len(others) == 1 else None
    marks = {name: proven.get(name) or shared or trained.get(name) for name in columns}
    for name, cell in doubtful.items():
        # Semicolons are what spreadsheets write where 1.234 may mean a thousand and more.
        if cell and not marks[name] and ("," in cell or grid.source.sep == ";"):
            raise ValueError(
                f"{quoted(cell)} in column {quoted(name)} may have a decimal mark or a thousands "
                f"separator. Set {option('decimal')} to '.' or ','."
            )
        if cell and marks[name] and name in trained:
            grid.notes.append(f"{quoted(cell)} was read with the decimal mark {marks[name]!r}.")
    if "," in marks.values():
        grid.notes.append(f"Commas in numbers are taken as decimal marks. See {option('decimal')}.")
    return marks


def _are_times(cells: list[Any]) -> bool:
    """Tell whether some cells have the type of a time, and any others spell one."""
    return any(issubclass(kind, TYPES) for kind in {*map(type, cells)}) and bool(describe(cells))


class Column(NamedTuple):
    """A column that has its type, with the decimal mark and the unit of any numbers."""

    values: Any
    mark: str | None = None
    unit: str = ""


def read_columns(
    grid: Grid,
    names: list[str],
    nominal: Collection[str],
    missing: Collection[str],
    decimal: str | None,
    trained: Mapping[str, str | None],
    rows: ndarray | slice = slice(None),
) -> dict[str, Column]:
    """Give some rows of columns their types.

    Those in ``nominal`` are text. Those in ``trained`` held numbers, with that decimal mark, when a
    model learned from them. The others are told by their cells.
    """
    lines = grid.lines[rows]
    found = {}
    unsettled = {}
    for name, array in grid.columns(names, nominal, "," in (decimal, *trained.values())).items():
        declared = array.dtype == "category" and name not in trained
        if array.dtype.kind in "iuf" and name not in nominal:
            unsettled[name] = array[rows]
            continue
        cells = as_cells(name, array[rows], missing, name in nominal)
        if declared or name in nominal:
            found[name] = Column(as_category(cells, [] if trained else grid.notes))
        elif name not in trained and _are_times(cells.values):
            values = [None if is_gap(cell) else cell for cell in cells.values]
            found[name] = Column(pd.Index([*values, None])[cells.codes].array)
        elif name in trained or _may_be_numbers(cells.values[:_FIRST]):
            unsettled[name] = cells
        else:
            found[name] = Column(as_category(cells, grid.notes))
    marks = dict.fromkeys(names, decimal) if decimal else _decimal_marks(grid, unsettled, trained)
    gaps = [mark.value for mark in map(either, missing) if mark]
    for name, column in unsettled.items():
        numbers = column
        unit = ""
        if isinstance(column, Cells):
            amounts = {cell: amount(cell, marks[name] or ".") for cell in column.values}
            typed = grid.source.frame is not None
            if name not in trained and not _holds_numbers(column, amounts, typed, grid.notes):
                found[name] = Column(as_category(column, grid.notes))
                continue
            numbers, unit = _as_numbers(column, amounts, lines, grid.notes)
        for gap in gaps:
            numbers = np.where(numbers == gap, np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise ValueError(
                f"Column {quoted(name)} has an infinite value on row {lines[infinite][0]}. Correct "
                f"it, or make it a gap with {option('missing')}."
            )
        if unit.isalpha() and not trained:
            grid.notes.append(f"Column {quoted(name)} was read as numbers in {unit}.{_AS_TEXT}")
        found[name] = Column(as_whole(numbers), marks[name], unit)
    return {name: found[name] for name in names}
