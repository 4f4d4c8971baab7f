"""Reading new rows for a fitted model, which says what each column must hold."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from ..common import counted, listed, quoted
from ..dates import as_seconds, describe
from ..estimators.columns import UNSEEN, finder, folded, meaning
from ..estimators.prepared import Expectations
from ..estimators.reading import unit_factor
from ._amounts import Percent, either
from ._columns import MAYBE_MISSING, Column, as_cells, read_columns
from ._grid import Grid, read_grid
from .source import Dialect, Reading, find_column, find_columns


def _by_position(names: list[str], model: Expectations) -> list[str]:
    """Find the inputs of a model that knows no names, or in a file that has none."""
    trained = {*(model.names or ()), *model.dropped}
    order = [name for i in range(len(trained) + 2) if (name := f"column_{i}") in trained]
    if len(order) < len(trained):
        raise ValueError(
            "The file has no row of names, and columns are matched by name. Add one with "
            f"{listed(model.names or ())}, or if it is there, use --header or --sep."
        )
    if len(names) != (needed := len(order or model.categories)):
        raise ValueError(
            f"With no names to go by, the model needs exactly its {needed} columns of inputs, "
            f"in order, but the file has {len(names)}. If one holds labels, set --target."
        )
    return [names[order.index(name)] for name in model.names or ()] or names


def _find_columns(
    grid: Grid, model: Expectations, label: str | None
) -> tuple[list[str], str | None]:
    """Return the file's name for each of the model's columns, and for any labels."""
    if not (grid.header and model.names):
        whole = len(grid.places) > len(model.categories) + len(model.dropped)
        if whole and model.target in grid.places:
            label = label or model.target
        return _by_position([name for name in grid.places if name != label], model), label
    alike = {folded(name): name for name in grid.places}
    found = {
        name: name if name in grid.places else alike.get(folded(name))
        for name in (*model.names, model.target)
    }
    if lacking := [name for name in model.names if not found[name]]:
        raise ValueError(
            f"The file lacks {counted(len(lacking), 'column')} that the model needs: "
            f"{listed(lacking, 12)}. It has {listed(grid.places, 12)}."
        )
    inputs = [str(found[name]) for name in model.names]
    # A name that recurred in training too was given a suffix there.
    trained = Counter(re.sub(r"(_\d+)+$", "", folded(name)) for name in (*found, *model.dropped))
    written = Counter(map(folded, grid.header))
    for name, uses in Counter(inputs).items():
        if uses > 1 or written[folded(name)] > max(trained[folded(name)], 1):
            raise ValueError(f"It is unclear which column is {quoted(name)}. Rename the others.")
    return inputs, label or found[model.target]


def _as_known(name: str, column: pd.Categorical, known: Sequence[Any], notes: list[str]) -> ndarray:
    """Return text as the model's own categories. Another program may have saved 1 as 1.0."""
    find = finder(known, f"column {quoted(name)}", any_case=True)
    values = {}
    unseen = []
    for text in column.categories:
        if (place := find(text)) == UNSEEN and not re.match(r"0\d", text):  # That is a code.
            number = either(text)  # A workbook stores 5% as 0.05, which an older model knows.
            place = find(
                round(number.value / 100, 12)
                if number and number.unit == "%"
                else meaning(text.replace(",", ".") if number else text)
            )
        if place != UNSEEN:
            values[text] = known[place]
        elif text.lower() in MAYBE_MISSING:
            values[text] = None
        else:
            values[text] = text
            unseen.append(text)
    for text in [text for text, value in values.items() if text != str(value)][:1]:
        notes.append(
            f"Column {quoted(name)} had another spelling in training: {quoted(text)} was read as "
            f"{quoted(values[text])}."
        )
    if unseen:
        notes.append(
            f"Column {quoted(name)} has {counted(column.isin(unseen).sum(), 'row')} with a "
            f"category that is unseen in training: {listed(unseen)}."
        )
    return np.array([*values.values(), None], object)[column.codes]


def _in_unit(name: str, column: Column, unit: str, ends: ndarray, notes: list[str]) -> ndarray:
    """Return numbers in the ``unit`` of training, where they lay between the ``ends``."""
    numbers, _, own = column
    known = numbers[abs(numbers) > 0]
    if own == unit or not len(known):
        return numbers
    factors = list(filter(None, [unit_factor(own, unit)]))
    if {own, unit} == {"%", ""}:
        # A bare number may be 5 or 0.05 for 5%. The training range settles it, if only one fits.
        factors = [
            f
            for f in (1, 0.01 if own else 100)
            if ends[0] / 2 <= f * np.median(known) <= ends[1] * 2
        ]
    change = f"Column {quoted(name)} has {own or 'no unit'}, and had {unit or 'none'} in training."
    if len(factors) != 1:
        raise ValueError(f"{change} Write its numbers as the training file did.")
    notes.append(f"{change} Its {known[0]:g}{own} was read as {factors[0] * known[0]:g}{unit}.")
    return numbers * factors[0]


def read_queries(
    path: str | os.PathLike[str], model: Expectations, dialect: Dialect, target: Any, carry: Any
) -> tuple[pd.DataFrame, pd.Series | None, pd.DataFrame, list[str]]:
    """Read the columns that a model needs, as its training table was read, and no others.

    Return those, any labels, the columns to ``carry`` as they were written, and the notes. Each
    has a row for every row of the file, so that the answers line up with it.
    """
    trained = Reading(**json.loads(model.reading or "{}"))
    expected = dict(zip(map(folded, model.names or ()), model.categories, strict=False))
    expected |= {folded(model.names[place]): () for place in model.dates if model.names}
    grid = read_grid(path, dialect, expected, trained)
    names = list(grid.places)
    notes = grid.notes
    lines = grid.lines
    inputs, label = _find_columns(grid, model, target and find_column(names, target))
    pairs = zip([*inputs, label], [*model.categories, model.classes], strict=True)
    known = {name: values for name, values in pairs if name and values is not None}
    own = dict(zip(inputs, model.names or inputs, strict=True))
    dated = {inputs[place]: dates for place, dates in model.dates.items()}
    own[label or ""] = model.target or ""
    numeric = [name for name in [*inputs, label] if name and name not in known | dated]
    marks = {name: trained.marks.get(own[name]) for name in numeric}
    missing = {*grid.missing, *trained.missing}.difference(*known.values())
    columns = read_columns(grid, [*numeric, *known], known, missing, dialect.decimal, marks)

    arrays = {name: _as_known(name, columns[name].values, known[name], notes) for name in known}
    for name, array in grid.columns(dated, dated).items():
        _, cells, codes = as_cells(name, array, missing, False)
        dates = dated[name].reordered(dialect.dayfirst, (describe(cells) or dated[name]).dayfirst)
        arrays[name] = dates.shown(
            np.append(as_seconds(cells, name, dates, learn=False)[0], np.nan)[codes]
        )
    if label in marks:
        if columns[label].unit == trained.units.get(own[label], columns[label].unit):
            arrays[label] = columns[label].values
        else:
            notes.append(f"{quoted(label)} had another unit in training, so there is no score.")
    for name, ends in zip(inputs, model.ranges, strict=True):
        if name in marks:
            column = columns[name]
            unit = trained.units.get(own[name])
            if unit is None and column.unit == "%":
                # With no record of a unit, a workbook's cell is the value that it stores.
                shown = Percent in map(type, grid.arrays[grid.places[name]])
                arrays[name] = column.values / 100 if shown else column.values
            else:
                arrays[name] = _in_unit(name, column, unit or "", ends, notes)
    empty = [
        line
        for line, has_cells in grid.source.empty.items()
        if has_cells and line < lines[-1] and grid.skipped.isdisjoint(range(line - 1, line + 2))
    ]
    if empty:
        notes.append(
            f"{counted(len(empty), 'row')} had no values at all, from row {empty[0]}. "
            "Each got the prediction for a row of gaps."
        )
    grid.note_empty(empty)
    table = pd.DataFrame(arrays, lines).reindex(sorted([*lines, *empty]))
    wanted = find_columns(names, carry)
    carried = {k: c.values for k, c in read_columns(grid, wanted, wanted, (), ".", marks).items()}
    return table[inputs].rename(columns=own), table.get(label), pd.DataFrame(carried, lines), notes
