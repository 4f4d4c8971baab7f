"""A user's ``X``, taken apart into columns of numbers or of categories' codes.

A DataFrame is known by its attributes, so that arrays need no pandas.
"""

import contextlib
import datetime
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from ..common import check_mixed_integers, is_missing
from ..dates import TYPES


class Column(NamedTuple):
    """One column of a table."""

    name: Any
    values: Any  #: A NumPy array or a pandas Series.
    kind: str  #: "number", "flag", "category" or "time".
    #: How many categories its type declares, whether or not they occur.
    declared: int = 0


class Table(NamedTuple):
    """A user's ``X``. It has a ``matrix`` if all columns are numbers of one type."""

    names: tuple[str, ...] | None
    matrix: ndarray | None = None
    listed: list[Column] | None = None

    @property
    def width(self) -> int:
        return len(self.listed or ()) if self.matrix is None else self.matrix.shape[1]

    @property
    def columns(self) -> list[Column]:
        if self.matrix is None:
            return self.listed or []
        return list(map(_column, self.names or range(self.width), self.matrix.T))


def _column(name: Any, values: ndarray) -> Column:
    dtype = values.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}. Split it into two.")
    if dtype.kind in "iufbmM":
        return Column(
            name, values, {"b": "flag", "m": "time", "M": "time"}.get(dtype.kind, "number")
        )
    # Arrow's types that NumPy lacks are told by their values.
    if dtype != np.dtype(object) and not str(dtype).startswith(("decimal", "time", "null")):
        return Column(name, values, "category", len(getattr(dtype, "categories", ())))
    types = set(map(type, values := np.asarray(values, object)))
    if any(issubclass(kind, str | bytes) for kind in types):
        return Column(name, values, "category")
    if any(issubclass(kind, TYPES) for kind in types):
        return Column(name, values, "time")
    return Column(
        name, values, "flag" if types & {bool, np.bool} and int not in types else "number"
    )


def _from_arrow(series: Any) -> Column:
    """Take a column of polars, PyArrow or their kin, whose gaps would change its NumPy type."""
    whole = series.dtype.is_integer() and not series.null_count()
    if whole or series.dtype.is_float() or series.dtype == nw.Duration:
        return _column(series.name, series.to_numpy())
    column = _column(series.name, np.fromiter(series.to_list(), object, len(series)))
    if series.dtype in (nw.Categorical, nw.Enum):
        declared = len(series.dtype.categories) if series.dtype == nw.Enum else 0
        return column._replace(kind="category", declared=declared)
    return column


def _names(labels: ndarray) -> tuple[str, ...] | None:
    if len(text := {isinstance(label, str) for label in labels}) > 1:
        raise NotNumbersError(
            "Feature names are only supported if all are strings, but X mixes them with others. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    return tuple(labels) if text == {True} else None


class NotNumbersError(ValueError, TypeError):
    """Bad input like any other, for which scikit-learn would raise a ``TypeError``."""


def as_table(X: Any) -> Table:
    """Take apart a DataFrame, an array or a list of rows, with at least one row and one column."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return Table(None, X)
    if hasattr(X, "iloc") and X.ndim == 2 and X.size:
        names = _names(X.columns.tolist())
        dtypes = set(X.dtypes)
        if len(dtypes) == 1 and isinstance(one := dtypes.pop(), np.dtype) and one.kind in "iuf":
            return Table(names, X.to_numpy())
        return Table(names, listed=[_column(*pair) for pair in X.items()])
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if nw.dependencies.is_into_dataframe(X) and all(X.shape):
        frame = nw.from_native(X, eager_only=True)
        return Table(_names(frame.columns), listed=list(map(_from_arrow, frame.iter_columns())))

    array = np.asarray(X)
    if array.ndim < 2 and array.size and isinstance(array.flat[0], Mapping) and not issparse(X):
        raise ValueError(
            "X is a dict, or its rows are. Make a table of it, with pandas.DataFrame(X)."
        )
    if array.ndim != 2 or array.size == 0:
        check_array(X, dtype=None, ensure_all_finite=False, input_name="X")  # It names the fault.
    if array.dtype.kind in "US":  # In a list of rows, the numbers beside the text stay numbers.
        array = np.asarray(X, object)
    elif array.dtype.kind == "V" and jnp.issubdtype(array.dtype, jnp.floating):  # Such as bfloat16
        array = array.astype(np.float32)
    if isinstance(X, np.ma.MaskedArray) and X.mask.any():
        array = np.where(X.mask, np.nan, array)
    if array.dtype.kind in "biuf":
        check_mixed_integers(X, array, "X")
        return Table(None, array)
    return Table(None, listed=[_column(*pair) for pair in enumerate(array.T)])


#: A category is plain data, which JSON can hold. ``None`` keeps the place of one that was erased.
Category = str | int | float | bool | None
#: The code of a query's category that no training row had.
UNSEEN = -1


def _plain(value: Any) -> Category:
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def meaning(value: object) -> Any:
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


def folded(name: object) -> str:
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

    def find(value: object) -> int:
        # Models that were saved in format 1 spell bytes as Python prints them.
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


def factorize(values: ndarray) -> tuple[ndarray, list[Any]]:
    """Return each value's place among the distinct ones in order of arrival, or -1 if missing."""
    if values.dtype.kind in "mM" and "pyarrow" not in str(values.dtype):
        import pandas as pd

        return pd.Index(values).factorize()
    if hasattr(values, "factorize"):
        places, distinct = values.factorize()
        return places, list(distinct)
    seen: dict[Any, int] = {}
    keys = [key if getattr(key, "__hash__", None) else str(key) for key in values.tolist()]
    places = [-1 if is_missing(key) else seen.setdefault(key, len(seen)) for key in keys]
    return np.array(places), list(seen)


def as_codes_of(
    column: Column, known: Sequence[Category], *, learn: bool, sort: bool = False
) -> tuple[ndarray, list[Category]]:
    """Return the column's codes, with NaN for a gap, and its categories.

    If it is to ``learn``, new ones are added, in order of arrival unless it is to ``sort`` them.
    """
    places, distinct = factorize(column.values)
    codes = list(map(finder(known, f"column {column.name!r}", any_case=not learn), distinct))
    new = [_plain(v) for v, code in zip(distinct, codes, strict=True) if learn and code == UNSEEN]
    new = sorted(set(new), key=lambda v: (isinstance(v, str), v)) if sort else [*dict.fromkeys(new)]
    added = {value: code for code, value in enumerate(new, len(known))}
    codes = [added.get(_plain(v), code) for v, code in zip(distinct, codes, strict=True)]
    return np.array([*codes, np.nan])[places], [*known, *new]


def as_numbers(column: Column) -> ndarray:
    """Return the column's numbers, with NaN for a gap. Text that spells a number is that number."""
    values = column.values
    where = f"in column {column.name!r}, where the model takes numbers"
    if column.kind == "time":
        raise ValueError(
            f"X has dates or times {where}. Convert the column to numbers, such as days since a "
            "start, or use a model for raw tables, such as KernelClassifier."
        )
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return np.asarray(values)
    if column.kind == "category":
        places, distinct = factorize(values)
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
        numbers = np.fromiter(cells if whole else map(float, cells), int if whole else float)
    except (TypeError, OverflowError) as error:
        raise NotNumbersError(f"X has other objects {where}: {error}.") from error
    check_mixed_integers(cells, numbers, f"Column {column.name!r}")
    return numbers
