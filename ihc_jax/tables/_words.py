"""The wording that the reader and the account share, and the finding of a column by its name."""

import difflib
import numbers
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


def option(name: str) -> str:
    """Name an option both as the command and as Python spell it."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def quoted(value: Any) -> str:
    """Quote a user's text: short, on one line, and with no character that drives a terminal."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(values: Iterable[Any], most: int = 6) -> str:
    """Quote the first few of ``values``, and count the rest."""
    names = [quoted(value) for value in values]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def folded(name: Any) -> str:
    """Return a name without the differences of case, width and spacing that people overlook."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


class Typed(str):
    """A column as it is typed on the command line: a name, or else a position counted from 1."""


def find_column(names: Sequence[Any], key: Any) -> Any:
    """Return the one of ``names`` that a name or a position means."""
    position, first = None, 0
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        position = int(key)
    elif isinstance(key, str):
        for matches in (
            [name for name in names if name == key],
            [name for name in names if folded(name) == folded(key)],
        ):
            if len(matches) == 1:
                return matches[0]
        if isinstance(key, Typed) and key.removeprefix("-").isdecimal():
            position, first = int(key), 1
    else:
        raise ValueError(f"A column is given by its name or its position, not by {key!r}.")
    if position is None:
        spelled = {folded(name): name for name in names}
        near = difflib.get_close_matches(folded(key), spelled, n=1)
        hint = f"Did you mean {quoted(spelled[near[0]])}?" if near else ""
        raise ValueError(
            f"There is no column {quoted(key)}. {hint or f'The columns are {listed(names, 12)}.'}"
        )
    if first <= position < len(names) + first or -len(names) <= position < 0:
        return names[position - first if position >= 0 else position]
    raise ValueError(
        f"There is no column {position}: positions count from {first} to {len(names) - 1 + first}."
    )


def find_columns(names: Sequence[Any], keys: Any) -> list[Any]:
    """Return the columns that one key, or a list of keys, means. Typed keys may hold commas."""
    several = isinstance(keys, Iterable) and not isinstance(keys, str)
    found = []
    for key in keys if several else [keys]:
        joined = isinstance(key, Typed) and key not in names
        found += [find_column(names, k) for k in (map(Typed, key.split(",")) if joined else [key])]
    return found
