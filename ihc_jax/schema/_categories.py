"""A column's values as numbers or as codes of categories, whatever type they arrived in."""

import contextlib
import datetime
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import is_missing
from ihc_jax.schema._columns import Column, NotNumbersError

#: A category is plain data, which JSON can hold. ``None`` keeps the place of one that was erased.
Category = str | int | float | bool | None

#: The code of a query's category that no training row had.
UNSEEN = -1


def _plain(value: Any) -> Category:
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def meaning(value: Any) -> Any:
    """Return what a reader of files may have made of a value: "1.0" is 1, and "TRUE" is True."""
    if isinstance(value, float) and value % 1 > 0 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))  # 0.1 is 0.1 in either precision.
    if isinstance(value, bytes | datetime.date):
        value = _plain(value)
    if not isinstance(value, str):
        return value
    if (word := value.strip().lower()) in ("true", "false"):
        return word == "true"
    if "_" not in word:
        for read in int, float:
            with contextlib.suppress(ValueError):
                return read(word)
    return value.removesuffix(" 00:00:00")


def folded(name: Any) -> str:
    """Return text without the differences of case, width and spacing that people overlook."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def finder(known: Sequence[Any], where: str, *, any_case: bool = False) -> Callable[[Any], int]:
    """Return a function that gives a value's place in ``known``, or else ``UNSEEN``.

    A value of another type is found by its meaning. Text must be equal or, in ``any_case``, differ
    from just one known value in no more than case and spacing.
    """
    places = {value: place for place, value in enumerate(known)}
    by_meaning: dict[Any, list[int]] = {}
    by_letters: dict[str, list[int]] = {}

    def find(value: Any) -> int:
        # Saved models may spell bytes as Python prints them.
        spellings = [_plain(value), *[str(value)] * isinstance(value, bytes)]
        if exact := [places[spelling] for spelling in spellings if spelling in places]:
            return exact[0]
        if not by_meaning:
            for place, other in enumerate(known):
                by_meaning.setdefault(meaning(other), []).append(place)
                if any_case and isinstance(other, str):
                    by_letters.setdefault(folded(other), []).append(place)
        if isinstance(value, str) and len(alike := by_letters.get(folded(value), [])) == 1:
            return alike[0]
        found = by_meaning.get(meaning(spellings[0]), [])
        found = [
            i for i in found if not (isinstance(value, str | bytes) and isinstance(known[i], str))
        ]
        if len(found) > 1:
            raise ValueError(
                f"{value!r} in {where} may be {known[found[0]]!r} or {known[found[1]]!r}, which "
                "differ in the training rows. Give it as text: read the file with dtype=str."
            )
        return found[0] if found else UNSEEN

    return find


def _distinct(values: Any) -> tuple[NDArray[np.intp], list[Any]]:
    """Return each value's place among the distinct ones in order of arrival, or -1 if missing."""
    if hasattr(values, "factorize"):
        places, distinct = values.factorize()
        return places, list(distinct)
    seen: dict[Any, int] = {}
    keys = values.astype("M8[us]").tolist() if values.dtype.kind == "M" else values.tolist()
    keys = [key if getattr(key, "__hash__", None) else str(key) for key in keys]
    places = [-1 if is_missing(key) else seen.setdefault(key, len(seen)) for key in keys]
    return np.array(places), list(seen)


def as_codes_of(
    column: Column, known: Sequence[Category], *, learn: bool, sort: bool = False
) -> tuple[NDArray[np.float64], list[Category]]:
    """Return the column's codes, with NaN for a gap, and its categories.

    If it is to ``learn``, new ones are added, in order of arrival unless it is to ``sort`` them.
    """
    places, distinct = _distinct(column.values)
    codes = list(map(finder(known, f"column {column.name!r}", any_case=not learn), distinct))
    new = [_plain(v) for v, code in zip(distinct, codes, strict=True) if learn and code == UNSEEN]
    new = sorted(set(new), key=lambda v: (isinstance(v, str), v)) if sort else [*dict.fromkeys(new)]
    added = {value: code for code, value in enumerate(new, len(known))}
    codes = [added.get(_plain(v), code) for v, code in zip(distinct, codes, strict=True)]
    return np.array([*codes, np.nan])[places], [*known, *new]


def as_numbers(column: Column) -> NDArray[Any]:
    """Return the column's numbers, with NaN for a gap. Text that spells a number is that number."""
    values, where = column.values, f"in column {column.name!r}, where the model takes numbers"
    if column.kind == "time":
        raise ValueError(
            f"X has dates or times {where}. Convert the column to numbers, such as days since a "
            "start, or drop it."
        )
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return np.asarray(values)
    if column.kind == "category":
        places, distinct = _distinct(values)
        meanings = [*map(meaning, distinct), np.nan]
        if text := [value for value in meanings if isinstance(value, str)]:
            raise ValueError(
                f"X has text or categories {where}, such as {text[0]!r}. Convert the column to "
                "numbers."
            )
        cells = [meanings[place] for place in places]
    else:
        cells = [np.nan if is_missing(value) else value for value in values.tolist()]
    try:
        whole = set(map(type, cells)) == {int} and max(map(abs, cells)) < 2**63
        return np.fromiter(cells if whole else map(float, cells), int if whole else float)
    except (TypeError, OverflowError) as error:
        raise NotNumbersError(f"X has other objects {where}: {error}.") from error
