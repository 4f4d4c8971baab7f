"""One fitted description of a user's table, by which every later table is read."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from ..common import as_finite, check_integers_fit, precision, warn, working_dtype
from ..cpu.sparse import SparseRows, power_of
from ..dates import Dates
from ..metrics import Metric
from ..metrics.base import fitted
from .classes import merge_classes, narrowed, read_labels
from .columns import UNSEEN, Category, Table, as_codes_of, as_numbers, as_table
from .reading import READING, as_read, dated, unit_factor

#: A category that fewer rows have may be one person's text, such as an address.
_COMMON = 3


def _own_dtype(table: Table) -> np.dtype:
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
    dtype: np.dtype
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
    pinned: tuple[ndarray, ...] = ()
    #: How the training file was read, if the table says, for ``ihc-jax predict`` to do the same.
    reading: str | None = None
    #: The numeric columns that hold dates or times, as seconds.
    dates: Mapping[int, Dates] = dataclasses.field(default_factory=dict)
    #: A sparse matrix may declare millions of columns, so it has this and no ``categories``.
    sparse_width: int = 0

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
    ) -> tuple[Self, ndarray]:
        """Describe a training table, and return its rows. Without categories, flags are 0 and 1.

        Codes go in order of arrival, which suits a stream, unless it is to ``sort`` the categories.
        """
        table = as_table(X)
        reading = as_read(X)
        unknown = range(table.width) if takes_categories else ()
        table, dates = dated(table, {}, unknown, reading)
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
            reading=reading,
            dates=dates,
        )
        schema, rows = blank._encode(table, learn=True, sort=sort)
        if takes_categories and allows_nan:
            empty = np.flatnonzero(np.isnan(rows).all(axis=0)).tolist()
            schema = dataclasses.replace(schema, undecided=frozenset(empty) - {*schema.coded})
        return schema, rows

    @property
    def width(self) -> int:
        return len(self.categories) or self.sparse_width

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

    def read(self, X: Any, sparse: bool = False) -> ndarray:
        """Return the rows of a table of queries. If they may be ``sparse``, such rows stay so."""
        if sparse and issparse(X):
            self._matching(np.zeros((min(1, X.shape[0]), *X.shape[1:])))
            return SparseRows.of(X, self.dtype)
        table = dated(self._matching(X), self.dates, self.undecided, as_read(X))[0]
        return self._encode(table, learn=False)[1]

    def extend(self, X: ArrayLike, may_widen: bool) -> tuple[Self, ndarray]:
        """Return the schema with any new categories in more training rows, and those rows.

        If it ``may_widen``, its precision becomes float64 rather than round one of them.
        """
        table, dates = dated(self._matching(X), self.dates, self.undecided, as_read(X))
        schema = self if dates == self.dates else dataclasses.replace(self, dates=dates)
        if may_widen and working_dtype(_own_dtype(table), None).itemsize > self.dtype.itemsize:
            wide = dataclasses.replace(schema, dtype=np.dtype(np.float64))
            exact = wide._encode(table, learn=True)[1]
            with np.errstate(over="ignore"):
                fits = np.array_equal(exact.astype(self.dtype), exact, equal_nan=True)
            schema = schema if fits else wide
        schema, rows = schema._encode(table, learn=True)
        if filled := {place for place in self.undecided if not np.isnan(rows[:, place]).all()}:
            schema = dataclasses.replace(schema, undecided=self.undecided - filled)
        return schema, rows

    def label(
        self, y: ArrayLike, n: int, declared: ArrayLike | None = None, present: Any = None
    ) -> tuple[Self, ndarray]:
        """Return the schema with any new classes, and the codes of the labels of ``n`` rows.

        A row that is not ``present`` takes the label of one that is, so that its own is not kept.
        """
        labels = read_labels(self.owner, y, n)
        if present is not None:
            labels = narrowed(np.where(present, labels, labels[present][:1]))
        classes, codes = merge_classes(self.classes, labels, declared)
        same = classes is self.classes
        return self if same else dataclasses.replace(self, classes=classes), codes

    def pinning(self, rows: ndarray) -> Self:
        """Return the schema with its codes fixed, as statistics were fitted to these rows."""
        pinned = [np.zeros(0, bool)] * self.width
        for place in self.coded:
            counts = np.bincount(
                _codes(rows[:, place]), minlength=len(self.categories[place] or ())
            )
            pinned[place] = counts >= _COMMON
        return dataclasses.replace(self, pinned=tuple(pinned))

    def pruned(self, rows: ndarray) -> tuple[Self, ndarray]:
        """Return the schema without the categories that none of these rows has, and the rows.

        Codes that are not pinned are given out again, in order of arrival.
        """
        categories = list(self.categories)
        rows = rows.copy()
        for place in self.coded:
            known = categories[place] or []
            codes = _codes(rows[:, place])
            named = self.pinned[place].copy() if self.pinned else np.zeros(0, bool)
            named[codes[codes < len(named)]] = True
            moved = [*dict.fromkeys(codes[codes >= len(named)].tolist())]
            fixed = [known[code] if kept else None for code, kept in enumerate(named)]
            categories[place] = fixed + [known[code] for code in moved]
            recoding = np.arange(len(known))
            recoding[moved] = len(named) + np.arange(len(moved))
            rows[~np.isnan(rows[:, place]), place] = recoding[codes]
        return dataclasses.replace(self, categories=tuple(categories)), rows

    def as_given(self, rows: ndarray) -> Any:
        """Return a table that would be read as these rows."""
        if not (self.names or self.coded or self.dates):
            return rows
        import pandas as pd

        table = pd.DataFrame(rows, columns=self.names)
        record = json.loads(self.reading or "{}")
        orders = {table.columns[place]: dates.dayfirst for place, dates in self.dates.items()}
        table.attrs[READING] = json.dumps(record | {"dates": record.get("dates", {}) | orders})
        for place in self.coded:
            values = np.array([*(self.categories[place] or ()), None], object)
            codes = np.nan_to_num(rows[:, place], nan=-1).astype(np.intp)
            table.isetitem(place, pd.Categorical(values[codes]))
        for place, dates in self.dates.items():
            table.isetitem(place, dates.shown(rows[:, place]))
        return table

    def tell(self, metric: Metric) -> Metric:
        """Return ``metric``, told which columns hold codes, and all their names."""
        return metric._for_table(self.coded, self.names or [""] * len(self.categories))

    def fit_metric(self, metric: Metric, rows: ndarray, y: ndarray | None) -> Metric:
        """Fit ``metric`` to training rows, and make it ready to measure them."""
        with precision(self.dtype):
            return fitted(self.tell(metric), rows, y)

    def _matching(self, X: ArrayLike) -> Table:
        """Take a table that has the training table's columns. The words are scikit-learn's."""
        table = as_table(X)
        ours = self.names
        if self.reading and (reading := as_read(X)) not in (None, self.reading):
            old, new = (json.loads(one).get("units", {}) for one in (self.reading, reading))
            for name in old.keys() & new.keys() & {*(ours or ())}:
                if unit_factor(new[name], old[name]) != 1:
                    raise ValueError(
                        f"Column {name!r} has {new[name]}, and had {old[name] or 'no unit'} in "
                        "training. Convert its numbers, and then call X.attrs.clear()."
                    )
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

    def _encode(self, table: Table, *, learn: bool, sort: bool = False) -> tuple[Self, ndarray]:
        schema = self
        matrix = table.matrix
        if matrix is None or self.categories.count(None) < len(self.categories):
            parts = []
            categories = list(self.categories or (None,) * self.width)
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


def _codes(column: ndarray) -> ndarray:
    return column[~np.isnan(column)].astype(np.intp)


def _some(what: str, names: Iterable[str]) -> str:
    listed = sorted(names)
    lines = "".join(f"- {name}\n" for name in listed[:5] + ["..."] * (len(listed) > 5))
    return lines and f"Feature names {what}:\n{lines}"


def adopt(estimator: BaseEstimator, schema: Schema) -> None:
    """Give an estimator a schema, and the attributes that scikit-learn expects of it."""
    estimator._schema = schema
    estimator.n_features_in_ = schema.width
    vars(estimator).pop("feature_names_in_", None)
    if schema.names:
        estimator.feature_names_in_ = np.array(schema.names, object)
    if schema.classes is not None:
        estimator.classes_ = schema.classes


def schema_for(
    owner: str,
    X: Any,
    dtype: DTypeLike | None,
    metrics: Sequence[Metric],
    sort: bool = False,
    sparse: bool = False,
) -> tuple[Schema, ndarray]:
    """Describe a training table that all these metrics must be able to measure."""
    if sparse and issparse(X):
        schema = schema_for(owner, np.zeros(np.minimum(1, X.shape), X.dtype), dtype, metrics)[0]
        schema = dataclasses.replace(schema, categories=(), sparse_width=X.shape[1])
        for metric in metrics:
            power_of(metric, schema.width)
        return schema, schema.read(X, sparse=True)
    return Schema.fit(
        owner,
        X,
        dtype,
        takes_categories=all(metric._takes_categories for metric in metrics),
        allows_nan=all(metric._allows_nan for metric in metrics),
        sort=sort,
    )
