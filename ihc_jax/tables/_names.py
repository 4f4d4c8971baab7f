"""Finding a column by its name or its position."""

import difflib
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ihc_jax.common._checks import listed, quoted
from ihc_jax.schema import folded


class Typed(str):
    """A column as it is typed on the command line: a name, or else a position counted from 1."""


def find_column(names: Sequence[Any], key: Any) -> Any:
    """Return the one of ``names`` that a name or a position means."""
    first = int(isinstance(key, Typed))
    if isinstance(key, str):
        alike = [name for name in names if folded(name) == folded(key)]
        if key in alike or len(alike) == 1:
            return str(key) if key in alike else alike[0]
        if not (first and key.removeprefix("-").isdecimal()):
            near = difflib.get_close_matches(key, list(map(str, names)), n=1)
            hint = f"Did you mean {listed(near)}? " if near else ""
            raise ValueError(
                f"There is no column {quoted(key)}. {hint}The columns are {listed(names, 12)}."
            )
    elif isinstance(key, bool) or not isinstance(key, numbers.Integral):
        raise ValueError(f"A column is given by its name or its position, not by {key!r}.")
    position = int(key)
    if not (0 <= position - first < len(names) or -len(names) <= position < 0):
        raise ValueError(
            f"There is no column {key}: positions count from {first} to {len(names) - 1 + first}."
        )
    return names[position if position < 0 else position - first]


def find_columns(names: Sequence[Any], keys: Any) -> list[Any]:
    """Return the columns that one key, or a list of keys, means. Typed keys may hold commas."""
    found = []
    for key in keys if np.iterable(keys) and not isinstance(keys, str) else [keys]:
        joined = isinstance(key, Typed) and key not in names
        found += [find_column(names, k) for k in (map(Typed, key.split(",")) if joined else [key])]
    return found
