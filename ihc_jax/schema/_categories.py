"""Tables with text, category and boolean columns, as matrices of numbers and codes.

Nothing here imports pandas: a DataFrame is known by its attributes.
"""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: For each column, ``None`` if it is numeric, or else its categories. A code is a position in that
#: list. This is plain data, which JSON can hold.
Categories = list[list[str | int | float | bool] | None]

#: The code of a query's category that no training row had.
_UNSEEN = -1


class Column(NamedTuple):
    """One column of a table."""

    name: Any
    values: Any  #: A NumPy array or a pandas Series.
    kind: str  #: "number", "flag", "category" or "time".


def is_missing(value: Any) -> bool:
    """Tell whether ``value`` is ``None``, a NaN, or one of pandas' markers."""
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def _kind(values: Any) -> str:
    dtype = values.dtype
    if dtype.kind in "iufc":
        return "number"
    if dtype.kind in "bmM":
        return "flag" if dtype.kind == "b" else "time"
    if dtype != np.dtype(object):
        return "category"
    types = {type(value) for value in values}
    if any(issubclass(kind, str | bytes) for kind in types):
        return "category"
    return "flag" if types & {bool, np.bool} and not types & {int} else "number"


def as_columns(X: Any, *, always: bool) -> list[Column] | None:
    """Split a table into columns. Unless ``always``, return ``None`` if it is plainly numeric."""
    if hasattr(X, "iloc") and X.ndim == 2:
        if not always and all(dtype.kind in "iufc" for dtype in X.dtypes):
            return None
        return [Column(name, values, _kind(values)) for name, values in X.items()]
    array = np.asarray(X)
    if array.ndim != 2 or (array.dtype.kind in "biufc" and not always):
        return None
    if array.dtype.kind in "US":  # In a list of rows, the numbers beside the text stay numbers.
        array = np.asarray(X, object)
    return [Column(i, values, _kind(values)) for i, values in enumerate(array.T)]


def find_categories(columns: Sequence[Column], *, allowed: bool) -> Categories:
    """Give each categorical column an empty list. If none is ``allowed``, flags are 0 and 1."""
    coded = ("category", "flag") if allowed else ()
    refused = [column.name for column in columns if column.kind == "category"]
    if refused and not allowed:
        raise ValueError(
            f"X has text or categories in the columns {refused}, which this metric cannot measure. "
            "Use a metric for mixed columns, 'gower', 'heom' or 'hvdm', or one for categories, "
            "'hamming' or 'vdm'. Or encode the columns as numbers, with OneHotEncoder for instance."
        )
    return [[] if column.kind in coded else None for column in columns]


def _numbers(column: Column) -> NDArray[Any]:
    if column.kind in ("category", "time"):
        what = "dates or times" if column.kind == "time" else "text or categories"
        raise ValueError(
            f"X has {what} in column {column.name!r}, where the model takes numbers. "
            "Convert the column to numbers."
        )
    if isinstance(column.values.dtype, np.dtype) and column.values.dtype != object:
        return np.asarray(column.values)
    return np.array([np.nan if is_missing(v) else v for v in column.values.tolist()], np.float64)


def _plain(value: Any) -> str | int | float | bool:
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def _codes(column: Column, known: list[Any], learn: bool) -> tuple[NDArray[Any], list[Any]]:
    places = {category: code for code, category in enumerate(known)}

    def code(value: Any) -> float:
        if is_missing(value):
            return np.nan
        key = _plain(value)
        return places.setdefault(key, len(places)) if learn else places.get(key, _UNSEEN)

    if hasattr(column.values, "factorize") and column.values.dtype != object:
        positions, distinct = column.values.factorize()  # A missing value is at -1.
        return np.array([*map(code, distinct), np.nan])[positions], list(places)
    return np.array([code(value) for value in column.values], np.float64), list(places)


def encode(
    columns: Sequence[Column], categories: Categories, *, learn: bool
) -> tuple[NDArray[Any], Categories]:
    """Return the table as a matrix, and its categories, with new ones added if it is to ``learn``.

    The matrix is float32 if all its numeric columns are.
    """
    parts = [
        (_numbers(column), None) if known is None else _codes(column, known, learn)
        for column, known in zip(columns, categories, strict=True)
    ]
    measured = [values.dtype for values, known in parts if known is None and values.dtype != bool]
    dtype = np.result_type(np.float32, *measured) if measured else np.dtype(np.float64)
    if any(kind.kind in "iu" for kind in measured):
        dtype = np.result_type(dtype, np.float64)
    return np.stack([values for values, _ in parts], axis=1, dtype=dtype), [k for _, k in parts]
