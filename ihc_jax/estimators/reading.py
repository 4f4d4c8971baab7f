"""What a table's numbers mean: the units that a file gave them, and the dates that they count."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..common import warn
from ..dates import Dates, as_seconds, as_text_notes, describe
from .columns import Column, Table, factorize

#: The entry of a DataFrame's ``attrs`` in which ``read_table`` says how it read the file.
READING = "ihc_jax.reading"


def dates_as_read(name: object, reading: str | None) -> tuple[Any, ...] | None:
    """Return the order of day and month that was given, and that of the file. Text has ``None``."""
    record = json.loads(reading or "{}")
    order = record.get("dates", {}).get(str(name))
    return None if order == "text" else (record.get("dayfirst"), order)


def as_read(X: Any) -> str | None:
    """Return the record of how ``read_table`` read a table, if it did."""
    return X.attrs.get(READING) if hasattr(X, "iloc") else None


#: What the end of a unit multiplies by. A column that mixes them is read in ones.
MULTIPLES = {"×1": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}


def split_unit(unit: str) -> tuple[str, float]:
    """Return a unit without any multiple, such as the K of $950K, and that multiple."""
    end = next((end for end in MULTIPLES if unit.endswith(end)), "")
    base = unit.removesuffix(end)
    return (unit, 1.0) if base[-1:].isalpha() else (base, MULTIPLES.get(end, 1.0))


def unit_factor(own: str, trained: str) -> float | None:
    """Return what turns numbers into the unit of training. A unit may have been left out."""
    (base, factor), (wanted, divisor) = split_unit(own), split_unit(trained)
    if not own or (not trained and factor == 1 and not base[:1].isalpha()):
        return 1
    return factor / divisor if trained and base == wanted else None


def dated(
    table: Table, known: Mapping[int, Dates], unknown: Collection[int], reading: str | None
) -> tuple[Table, Mapping[int, Dates]]:
    """Turn into seconds the ``known`` columns of dates, and any ``unknown`` that hold dates."""
    if not (known or (unknown and table.listed)):
        return table, known
    columns = list(table.columns)
    dates = dict(known)
    for place in {*known, *(p for p in unknown if columns[p].kind in ("time", "category"))}:
        name, values, kind, _ = columns[place]
        places, distinct = factorize(values)
        orders = dates_as_read(name, reading)
        if before := known.get(place):
            before = before.reordered(*orders or [None])
        elif not orders:
            continue
        elif not (before := describe(distinct, orders[1])) and kind != "time":
            for note in as_text_notes(distinct, name):
                warn(note)
            continue
        seconds, found = as_seconds(distinct, name, before or Dates(), learn=place not in known)
        columns[place] = Column(name, np.append(seconds, np.nan)[places], "number")
        if len(distinct):
            dates.setdefault(place, found)
    return table._replace(matrix=None, listed=columns), dates
