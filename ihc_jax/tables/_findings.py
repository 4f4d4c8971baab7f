"""Rules of thumb that find the columns that would spoil a study."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ihc_jax.tables._words import folded, quoted

#: With fewer rows, chance alone makes columns look like IDs or give the class away.
_ENOUGH_ROWS = 20
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid)$|^id[^a-z])|[a-z]I[dD]$")
#: Names that do not speak against a column's being a serial number.
_BARE_NAME = re.compile(r"column_\d+|index|key|row|#|(.*[^a-z])?(no\.?|nr|number)", re.IGNORECASE)
_DATE_NAME = re.compile(r"(^|[^a-z])(date|datetime|timestamp)($|[^a-z])", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)([ T,]+\d\d?:.*)?",
    re.IGNORECASE,
)
GIVES_AWAY = "gives the class away"


def is_numeric(column: pd.Series) -> bool:
    """Tell whether a column holds numbers, and not flags, dates or text."""
    return bool(column.dtype.kind in "iuf")


def _is_date(column: pd.Series) -> bool:
    if column.dtype.kind == "M":
        return True
    sample = column.dropna().head(200)
    if column.nunique() > 12 and _DATE_NAME.search(str(column.name)):
        return True
    dates = sum(bool(_DATE.fullmatch(str(value).removesuffix(".0"))) for value in sample)
    return bool(dates > 0.9 * len(sample))


def _is_id(column: pd.Series) -> bool:
    values, name = column.dropna(), str(column.name)
    distinct = values.nunique()
    if is_numeric(column) and (values % 1 != 0).any():
        return False
    if _ID_NAME.search(name) and distinct > min(10, len(values) / 2):
        return True
    if len(values) < _ENOUGH_ROWS:
        return False
    if not is_numeric(column):
        return bool(distinct > max(len(values) / 2, _ENOUGH_ROWS / 2))
    if distinct < len(values):
        return False
    # Prices may be large, whole and all different too, but then a header usually says so.
    serial = values.is_monotonic_increasing or values.median() >= 10**4
    return bool(
        values.max() - values.min() == distinct - 1 or (serial and _BARE_NAME.fullmatch(name))
    )


def _gives_class_away(column: pd.Series, codes: NDArray[Any]) -> bool:
    """Tell whether rows that are neighbours in this column alone almost never differ in class."""
    shares = np.bincount(codes) / len(codes)
    by_chance = len(codes) * (1 - shares @ shares)
    if by_chance < _ENOUGH_ROWS / 2:
        return False
    ranks = pd.factorize(column, sort=is_numeric(column))[0]
    # Equal values are shuffled, or a file sorted by class would make any coarse column look guilty.
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), ranks))
    changes, level = np.diff(codes[order]) != 0, np.diff(ranks[order]) == 0
    if level.mean() >= 0.8:
        return bool(changes[level].sum() <= 0.02 * by_chance)
    return is_numeric(column) and bool(changes.sum() - len(shares) + 1 <= 0.02 * by_chance)


def findings(X: pd.DataFrame, y: pd.Series) -> dict[Any, str]:
    """Return why each doubtful column would spoil a comparison."""
    codes, found = pd.factorize(y)[0], {}
    for name, column in X.items():
        if (distinct := column.nunique()) == 0 or (distinct == 1 and column.notna().all()):
            found[name] = "constant" if distinct else "empty"
            continue
        kind = (
            "looks like a date"
            if _is_date(column)
            else "looks like an ID"
            if _is_id(column)
            else ""
        )
        leak = GIVES_AWAY if _gives_class_away(column, codes) else ""
        if kind or leak or distinct == 1:
            found[name] = " and ".join(filter(None, [kind, leak])) or "constant"
    return found


def look_alikes(columns: Iterable[pd.Series]) -> Iterator[str]:
    """Yield a note for each column with two values that differ only in case or spacing."""
    for column in columns:
        seen: dict[str, Any] = {}
        for value in () if is_numeric(column) else column.dropna().unique():
            first = seen.setdefault(folded(value).rstrip("."), value)
            if first != value and len(str(value)) > 1:
                yield (
                    f"Column {quoted(column.name)} has both {quoted(first)} and {quoted(value)}. "
                    "They were kept apart: if they mean the same, correct the file."
                )
                break


def cautions(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return what a reader who asks for no account should still be told."""
    found = findings(X, y) if y.dtype.kind != "f" else {}
    return [
        f"Column {quoted(name)} {finding}. Leave it out with drop=, or use ihc_jax.tables.account."
        for name, finding in found.items()
        if finding not in ("constant", "empty")
    ] + list(look_alikes([*(X[name] for name in X if name not in found), y]))
