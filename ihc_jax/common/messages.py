"""The wording of errors, warnings and notes."""

import inspect
import warnings
from collections.abc import Iterable
from typing import Any


def option(name: str) -> str:
    """Name an option both as the command and as Python spell it."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def quoted(value: object) -> str:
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


_PACKAGE = __name__.partition(".")[0]


def warn(message: str) -> None:
    """Give a ``UserWarning`` that points at the first line outside this library."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith((f"{_PACKAGE}.", "contextlib")):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)


def warn_ignored(name: str, value: object, reason: str) -> None:
    """Say that an argument changes nothing, and why."""
    warn(f"{name}={value!r} has no effect: {reason}")
