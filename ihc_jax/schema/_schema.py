"""One fitted description of a user's table, by which every later table is read."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ihc_jax.common import as_finite, check_integers_fit, precision, warn, working_dtype
from ihc_jax.metrics import Metric, fitted, with_columns
from ihc_jax.schema._categories import UNSEEN, Category, as_codes_of, as_numbers
from ihc_jax.schema._columns import Table, as_table
from ihc_jax.schema._targets import merge_classes, read_labels

#: A category that fewer rows have may be one person's text, such as an address.
_COMMON = 3
#: The entry of a DataFrame's ``attrs`` in which ``read_table`` says how it read the file.
READING = "ihc_jax.reading"


def _own_dtype(table: Table) -> np.dtype[Any]:
    """Return the type that holds all of a table's numeric columns."""
    if table.matrix is not None:
        return table.matrix.dtype
    own = [column.values.dtype for column in table.columns if column.kind == "number"]
    plain = own and all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in own)
    if not plain or (len(own) < table.width and any(dtype.kind in "iu" for dtype in own)):
        return np.dtype(np.float64)
    return np.result_type(*own)


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """The columns' names and kinds, their categories, the classes and the precision.

    It never changes: learning from more rows gives a new one. The rows that it gives are checked,
    with categories as codes, and may share memory with the caller's.
    """

    #: The name of what it serves, for messages.
    owner: str
    names: tuple[str, ...] | None
    #: For each column, ``None`` if it is numeric, or else its categories. A code is a place there.
    categories: tuple[Sequence[Category] | None, ...]
    dtype: np.dtype[Any]
    takes_categories: bool
    allows_nan: bool
    #: The columns that have had no value yet. Their first values decide their kind.
    undecided: frozenset[int] = frozenset()
    #: For each column, how many categories its type declared.
    declared: tuple[int, ...] = ()
    #: Sorted. A label's code is its place here.
    classes: Any = None
    #: For each column, a mark for each code that a model's statistics refer to, so that it must not
    #: change. It tells whether the category is common, and so keeps its name when it has no row.
    pinned: tuple[NDArray[np.bool], ...] = ()
    #: How the training file was read, if the table says, for ``ihc-jax predict`` to do the same.
    reading: str | None = None

    @classmethod
    def fit(
        cls,
        owner: str,
        X: Any,
        dtype: DTypeLike | None = None,
        *,
        takes_categories: bool = True,
        allows_nan: bool = True,
        sort: bool = False,
    ) -> tuple[Self, NDArray[Any]]:
        """Describe a training table, and return its rows. Without categories, flags are 0 and 1.

        Codes go in order of arrival, which suits a stream, unless it is to ``sort`` the categories.
        """
        table = as_table(X)
        columns = table.listed or []
        if not takes_categories and (text := [c.name for c in columns if c.kind == "category"]):
            raise ValueError(
                f"X has text or categories in the columns {text}, which this metric cannot "
                "measure. Use a metric for mixed columns, 'gower', 'heom' or 'hvdm', or one for "
                "categories, 'hamming' or 'vdm'. Or encode the columns as numbers, with "
                "OneHotEncoder for instance."
            )
        coded = ("category", "flag") if takes_categories else ()
        blank = cls(
            owner,
            table.names,
            tuple([] if c.kind in coded else None for c in columns) or (None,) * table.width,
            working_dtype(_own_dtype(table), dtype),
            takes_categories,
            allows_nan,
            declared=tuple(column.declared for column in columns),
            reading=X.attrs.get(READING) if hasattr(X, "iloc") else None,
        )
        schema, rows = blank._encode(table, learn=True, sort=sort)
        if takes_categories and allows_nan:
            empty = np.flatnonzero(np.isnan(rows).all(axis=0)).tolist()
            schema = dataclasses.replace(schema, undecided=frozenset(empty) - {*schema.coded})
        return schema, rows

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def coded(self) -> list[int]:
        """The columns that hold categories."""
        return [place for place, known in enumerate(self.categories) if known is not None]

    @property
    def levels(self) -> list[int]:
        """Each column's count of categories, with all that its type declared, or 0 if numeric."""
        return [
            0 if known is None else max(len(known), *self.declared[place : place + 1], 1)
            for place, known in enumerate(self.categories)
        ]

    def read(self, X: Any) -> NDArray[Any]:
        """Return the rows of a table of queries."""
        return self._encode(self._matching(X), learn=False)[1]

    def extend(self, X: Any, may_widen: bool) -> tuple[Self, NDArray[Any]]:
        """Return the schema with any new categories in more training rows, and those rows.

        If it ``may_widen``, its precision becomes float64 rather than round one of them.
        """
        table, schema = self._matching(X), self
        if may_widen and working_dtype(_own_dtype(table), None).itemsize > self.dtype.itemsize:
            wide = dataclasses.replace(self, dtype=np.dtype(np.float64))
            exact = wide._encode(table, learn=True)[1]
            with np.errstate(over="ignore"):
                fits = np.array_equal(exact.astype(self.dtype), exact, equal_nan=True)
            schema = self if fits else wide
        schema, rows = schema._encode(table, learn=True)
        if filled := {place for place in self.undecided if not np.isnan(rows[:, place]).all()}:
            schema = dataclasses.replace(schema, undecided=self.undecided - filled)
        return schema, rows

    def label(self, y: Any, n: int, declared: Any = None) -> tuple[Self, NDArray[np.int32]]:
        """Return the schema with any new classes, and the codes of the labels of ``n`` rows."""
        classes, codes = merge_classes(self.classes, read_labels(self.owner, y, n), declared)
        return self if classes is self.classes else dataclasses.replace(
            self, classes=classes
        ), codes

    def pinning(self, rows: NDArray[Any]) -> Self:
        """Return the schema with its codes fixed, as statistics were fitted to these rows."""
        pinned = [np.zeros(0, bool)] * self.width
        for place in self.coded:
            counts = np.bincount(
                _codes(rows[:, place]), minlength=len(self.categories[place] or ())
            )
            pinned[place] = counts >= _COMMON
        return dataclasses.replace(self, pinned=tuple(pinned))

    def pruned(self, rows: NDArray[Any]) -> tuple[Self, NDArray[Any]]:
        """Return the schema without the categories that none of these rows has, and the rows.

        Codes that are not pinned are given out again, in order of arrival.
        """
        categories, rows = list(self.categories), rows.copy()
        for place in self.coded:
            known, codes = categories[place] or [], _codes(rows[:, place])
            named = self.pinned[place].copy() if self.pinned else np.zeros(0, bool)
            named[codes[codes < len(named)]] = True
            moved = [*dict.fromkeys(codes[codes >= len(named)].tolist())]
            fixed = [known[code] if kept else None for code, kept in enumerate(named)]
            categories[place] = fixed + [known[code] for code in moved]
            recoding = np.arange(len(known))
            recoding[moved] = len(named) + np.arange(len(moved))
            rows[~np.isnan(rows[:, place]), place] = recoding[codes]
        return dataclasses.replace(self, categories=tuple(categories)), rows

    def as_given(self, rows: NDArray[Any]) -> Any:
        """Return a table that would be read as these rows."""
        if not (self.names or self.coded):
            return rows
        import pandas as pd

        table = pd.DataFrame(rows, columns=self.names)
        table.attrs[READING] = self.reading
        for place in self.coded:
            values = np.array([*(self.categories[place] or ()), None], object)
            codes = np.nan_to_num(rows[:, place], nan=-1).astype(np.intp)
            table.isetitem(place, pd.Categorical(values[codes]))
        return table

    def tell(self, metric: Metric) -> Metric:
        """Return ``metric``, told which columns hold codes, and all their names."""
        return with_columns(metric, self.coded, self.names or [""] * self.width)

    def fit_metric(self, metric: Metric, rows: NDArray[Any], y: NDArray[Any] | None) -> Metric:
        """Fit ``metric`` to training rows, and make it ready to measure them."""
        with precision(self.dtype):
            return fitted(self.tell(metric), rows, y)

    def _matching(self, X: Any) -> Table:
        """Take a table that has the training table's columns. The words are scikit-learn's."""
        table, ours = as_table(X), self.names
        if table.names and not ours:
            warn(f"X has feature names, but {self.owner} was fitted without feature names")
        elif ours and not table.names:
            warn(
                f"X does not have valid feature names, but {self.owner} was fitted with feature "
                "names"
            )
        elif ours and table.names and ours != table.names:
            faults = _some("unseen at fit time", {*table.names} - {*ours})
            faults += _some("seen at fit time, yet now missing", {*ours} - {*table.names})
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + (faults or "Feature names must be in the same order as they were in fit.\n")
            )
        if table.width != self.width:
            raise ValueError(
                f"X has {table.width} features, but {self.owner} is expecting {self.width} "
                "features as input."
            )
        return table

    def _encode(
        self, table: Table, *, learn: bool, sort: bool = False
    ) -> tuple[Self, NDArray[Any]]:
        schema, matrix = self, table.matrix
        if matrix is None or self.categories.count(None) < self.width:
            parts, categories = [], list(self.categories)
            for place, column in enumerate(table.columns):
                known = categories[place]
                if place in self.undecided and column.kind in ("category", "flag"):
                    known = []
                if known is None:
                    parts.append(as_numbers(column))
                    check_integers_fit(parts[-1], np.float64, f"Column {column.name!r}")
                    continue
                codes, categories[place] = as_codes_of(column, known, learn=learn, sort=sort)
                all_unseen = (codes == UNSEEN).any() and not (codes >= 0).any()
                if all_unseen and (known := [name for name in known if name is not None]):
                    warn(
                        f"No value in column {column.name!r} occurs in the training rows, which "
                        f"have {', '.join(map(repr, known[:3]))}{' and more' * (len(known) > 3)}. "
                        "Each counts as a new category: check that it is written as they were."
                    )
                parts.append(codes if learn or place not in self.undecided else codes * np.nan)
            matrix = np.stack(parts, axis=1, dtype=np.float64)
            schema = dataclasses.replace(self, categories=tuple(categories)) if learn else self
        rows = as_finite(matrix, self.dtype, "X", allow_nan=self.allows_nan, columns=self.names)
        return schema, np.ascontiguousarray(rows)


def _codes(column: NDArray[Any]) -> NDArray[np.intp]:
    return column[~np.isnan(column)].astype(np.intp)


def _some(what: str, names: Iterable[str]) -> str:
    listed = sorted(names)
    lines = "".join(f"- {name}\n" for name in listed[:5] + ["..."] * (len(listed) > 5))
    return lines and f"Feature names {what}:\n{lines}"
