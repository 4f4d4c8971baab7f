"""Metrics for tables that mix numbers and categories, and may have missing values."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ihc_jax.common._arrays import AnyArray, divide
from ihc_jax.common._checks import as_labels, encode_labels
from ihc_jax.common._runtime import check_memory
from ihc_jax.metrics._base import LowerBound, Weighted, by_measuring
from ihc_jax.metrics._bounds import mapped
from ihc_jax.metrics._pairs import Pairs, Term, weigh
from ihc_jax.metrics._paper import Euclidean
from ihc_jax.metrics._standardised import (
    Matrix,
    Scaled,
    deviation,
    extent,
    inverse_spreads,
    prescales,
    statistic,
    training_matrix,
)


class Tabular(Scaled, Weighted):
    """A metric that is told which columns hold categories."""

    #: As the user gave them, and after ``fit`` their positions in ascending order.
    categorical: Any = dataclasses.field(default=(), metadata={"static": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.categorical, tuple):
            listed: Any = (
                [] if self.categorical is None else np.array(self.categorical, object).ravel()
            )
            object.__setattr__(self, "categorical", tuple(listed))

    @property
    def _takes_categories(self) -> bool:
        return True

    def _positions(self, n_features: int, names: Sequence[str] = ()) -> tuple[int, ...]:
        """Return the positions of the categorical columns."""
        given = self.categorical
        places = {name: i for i, name in enumerate(names)}
        flags = [isinstance(column, bool | np.bool) for column in given]
        if len(given) == n_features and all(flags):
            return tuple(np.flatnonzero(given).tolist())
        found = [places.get(column) if isinstance(column, str) else column for column in given]
        if any(flags) or not all(
            isinstance(i, numbers.Integral) and -n_features <= int(i) < n_features for i in found
        ):
            raise ValueError(
                f"categorical={list(given)} does not fit rows of {n_features} features. Give "
                f"positions from 0 to {n_features - 1}, a mask of that many booleans, or, for an "
                "estimator that is fitted on a DataFrame, column names."
            )
        return tuple(sorted({int(cast(int, i)) % n_features for i in found}))

    def _for_table(self, categorical: Sequence[int], names: Sequence[str]) -> Self:
        given = self._positions(len(names), names)
        return dataclasses.replace(self, categorical=tuple(sorted({*given, *categorical})))


class Heterogeneous(Tabular):
    """A metric that divides each numeric difference by its column's spread, and defines NaN."""

    #: One over each prescaled column's spread. It is 0 for a column that the 0/1 rule compares.
    _inverse_spread: AnyArray | None = statistic()

    @property
    def _allows_nan(self) -> bool:
        return True

    def _with_spreads(self, rows: Matrix, spread: Callable[[Matrix], float]) -> Self:
        categorical = self._positions(rows.shape[1])
        prescale = prescales(rows)
        inverse_spread = inverse_spreads(rows * prescale, spread)
        inverse_spread[list(categorical)] = 0
        return dataclasses.replace(
            self, categorical=categorical, _prescale=prescale, _inverse_spread=inverse_spread
        )


def _known(a: Array, b: Array) -> Array:
    return ~jnp.isnan(a - b)


def _gap(a: Array, b: Array, inverse_spread: Array, unknown: Array | float) -> Array:
    """Return one feature's scaled difference, or ``unknown`` if either value is missing."""
    size = jnp.abs(jnp.where(_known(a, b), a - b, 0))
    gap = jnp.where(inverse_spread > 0, size * inverse_spread, (size > 0).astype(size.dtype))
    return jnp.where(_known(a, b), gap, unknown)


class _Gaps(NamedTuple):
    """Pairs seen as their gaps against zero, so that a norm of differences applies to them."""

    pairs: Pairs
    settings: tuple[Any, Any]  # of ``_gap``, for each feature

    @property
    def n_features(self) -> int:
        return self.pairs.n_features

    @staticmethod
    def _of_gaps(term: Term) -> Term:
        return lambda a, b, own, *rest: term(_gap(a, b, *own), jnp.zeros_like(a), *rest)

    def sum(self, term: Term, *per_feature: Array | None) -> Array:
        return self.pairs.sum(self._of_gaps(term), cast(Any, self.settings), *per_feature)

    def max(self, term: Term, *per_feature: Array | None) -> Array:
        return self.pairs.max(self._of_gaps(term), cast(Any, self.settings), *per_feature)


def norm_of_gaps(pairs: Pairs, inverse_spread: Any, unknown: Any, weights: Array | None) -> Array:
    """Return the Euclidean norm of the features' gaps. The settings are per feature."""
    return Euclidean(weights=weights)._measure(cast(Pairs, _Gaps(pairs, (inverse_spread, unknown))))


class Gower(Heterogeneous):
    r"""Gower's distance: the mean of the features' gaps, over those that both rows have.

    .. math:: \frac{\sum_k w_k \delta_k d_k}{\sum_k w_k \delta_k}

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over the column's range in the training rows,
    and at most 1. A category's is 0 or 1, and so is that of a column that was constant.
    :math:`\delta_k` is 0 if either value is NaN. Rows with nothing in common are at distance 1.

    Parameters
    ----------
    categorical : list of int or str, or mask, optional
        The columns whose numbers are codes of categories. An estimator adds a DataFrame's text,
        category and boolean columns, and only an estimator can look up names.
    weights : array of shape (features,), optional
        The :math:`w_k`, 1 by default.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.Gower(categorical=[0]).fit([[0, 0], [1, 8]])
    >>> float(metric([2, 6], [1, 8]))
    0.625
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the ranges of these rows."""
        return self._with_spreads(training_matrix(self, X), extent)

    def _measure(self, pairs: Pairs) -> Array:
        def term(a: Array, b: Array, inverse_spread: Array, weight: Array | None) -> Array:
            return weigh(jnp.minimum(_gap(a, b, inverse_spread, 0), 1), weight)

        pairs = mapped(pairs, self._prescaled)
        total = pairs.sum(term, self._inverse_spread, self.weights)
        shared = pairs.sum(lambda a, b, w: weigh(_known(a, b).astype(a.dtype), w), self.weights)
        return jnp.where(shared > 0, divide(total, jnp.where(shared > 0, shared, 1)), 1)


class HEOM(Heterogeneous):
    r"""The heterogeneous Euclidean-overlap metric, :math:`\sqrt{\sum_k w_k d_k^2}`.

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over the column's range in the training rows.
    A category's is 0 or 1, and so is that of a column that was constant. The gap is 1 if either
    value is NaN. The parameters are those of :class:`Gower`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the ranges of these rows."""
        return self._with_spreads(training_matrix(self, X), extent)

    def _measure(self, pairs: Pairs) -> Array:
        unknown = jnp.ones_like(jnp.asarray(self._inverse_spread))
        return norm_of_gaps(
            mapped(pairs, self._prescaled), self._inverse_spread, unknown, self.weights
        )


class Profiles(NamedTuple):
    """A ``(columns, levels, classes)`` table that stores only its entries above 0.

    A column has at most one such entry for each training row, however many classes there are.
    Zeros added at the end of any array change nothing.
    """

    firsts: AnyArray  # (columns, levels): where a level's entries start
    counts: AnyArray  # (columns, levels)
    classes: AnyArray  # (columns, entries)
    shares: AnyArray  # (columns, entries)
    blank: AnyArray  # (columns, classes): zeros

    @classmethod
    def of(cls, columns: Sequence[Sequence[AnyArray]], n_levels: int, n_classes: int) -> "Profiles":
        """Build it from each column's levels, in ascending order, with their classes and shares."""
        most = max((len(level) for level, _, _ in columns), default=1)
        # Few lengths are used, so that they share compiled code. A level's window must fit.
        shape = len(columns), max(32 * n_classes, 1 << (most - 1).bit_length()) + n_classes
        counts = np.zeros((len(columns), n_levels), np.int32)
        classes = np.zeros(shape, np.int32)
        shares = np.zeros(shape)
        for i, (level, code, share) in enumerate(columns):
            counts[i] = np.bincount(level, minlength=n_levels)
            classes[i, : len(code)] = code
            shares[i, : len(code)] = share
        firsts = counts.cumsum(axis=1, dtype=np.int32) - counts
        return cls(firsts, counts, classes, shares, np.zeros((len(columns), n_classes)))

    @classmethod
    def from_dense(cls, table: AnyArray) -> "Profiles":
        return cls.of(
            [(*column.nonzero(), column[column != 0]) for column in table], *table.shape[1:]
        )

    def dense(self) -> AnyArray:
        needed = 16 * self.counts.size * self.blank.shape[1]
        check_memory(needed, "The metric's table of values by classes", "Pickle the model instead.")
        table = np.zeros((*self.counts.shape, self.blank.shape[1]), self.shares.dtype)
        for column, counts, classes, shares in zip(table, *self[1:4], strict=True):
            level = np.repeat(np.arange(len(counts)), counts)
            column[level, classes[: len(level)]] = shares[: len(level)]
        return table

    def of_level(self, level: Array) -> Array:
        """Return one level's share for every class. This is the table of a single column."""
        size = len(self.blank)
        classes, shares = (lax.dynamic_slice_in_dim(a, self.firsts[level], size) for a in self[2:4])
        own = jnp.arange(size, dtype=jnp.int32) < self.counts[level]
        if size <= 8:  # Comparing all is faster than a scatter.
            hit = own[:, None] & (classes[:, None] == jnp.arange(size, dtype=jnp.int32)[None])
            return jnp.where(hit, shares[:, None], 0).sum(axis=0)
        return self.blank.at[jnp.where(own, classes, size)].set(shares, mode="drop")


#: The smallest table, and the most distinct values that a numeric column keeps apart.
_LEVELS = 32


def _class_codes(y: ArrayLike | None, n: int) -> Matrix:
    if np.shape(y) != (n,):  # type: ignore[arg-type]
        given = "None" if y is None else f"of shape {np.shape(y)}"
        raise ValueError(
            f"A value difference metric needs a class for each of the {n} rows, but y is {given}. "
            "Call fit(X, y)."
        )
    classes, codes = encode_labels(as_labels(y))
    if classes.dtype.kind == "f" and not np.all(classes == np.round(classes)):
        raise ValueError("y must hold classes, but has fractions. Cut it into intervals.")
    return codes


def _intervals(values: Matrix, n_classes: int) -> Matrix:
    """Return the lower ends of a numeric column's cells: one for each value, if there are few."""
    distinct = np.unique(values)
    if len(distinct) > _LEVELS:
        return np.linspace(distinct[0], distinct[-1], max(5, n_classes), endpoint=False)
    return np.concatenate([distinct[:1], distinct[:-1] + np.diff(distinct) / 2])


class ClassConditional(Tabular):
    """A metric that replaces a value by its profile: the classes' shares among rows that have it.

    Zeros added at the end of any axis but the columns' change nothing, so tables can be stacked.
    """

    _levels: AnyArray | None = statistic()  # (columns, levels): ascending, and prescaled
    _n_levels: AnyArray | None = statistic()  # (columns,)
    _profiles: Profiles | None = statistic()

    def _with_profiles(self, rows: Matrix, y: ArrayLike | None, columns: Any) -> Self:
        codes = _class_codes(y, len(rows)) if len(columns) else np.zeros(1, int)
        n_classes = int(codes.max()) + 1
        prescale = np.asarray(self._prescale)
        all_ends = []
        entries = []
        for column in columns:
            known = ~np.isnan(rows[:, column])
            values = rows[known, column] * prescale[column]
            ends = (
                np.unique(values) if column in self.categorical else _intervals(values, n_classes)
            )
            all_ends.append(ends.astype(rows.dtype))
            cells = np.searchsorted(all_ends[-1], values, "right") - 1
            pairs, counts = np.unique(cells * n_classes + codes[known], return_counts=True)
            level, code = np.divmod(pairs, n_classes)
            entries.append((level, code, counts / np.bincount(cells)[level]))
        n_levels = np.array([len(ends) for ends in all_ends], np.int32)
        levels = np.zeros(
            (len(all_ends), 1 << (int(n_levels.max(initial=_LEVELS)) - 1).bit_length())
        )
        for i, ends in enumerate(all_ends):
            levels[i, : len(ends)] = ends
        profiles = Profiles.of(entries, levels.shape[1], n_classes)
        return dataclasses.replace(self, _levels=levels, _n_levels=n_levels, _profiles=profiles)

    def _look_up(self, prescaled: Array, columns: Any) -> Array:
        """Return the profiles of these columns' values side by side, and NaN for a missing one."""

        def one(values: Array, exact: Array, levels: Array, n: Array, profiles: Profiles) -> Array:
            levels = jnp.where(jnp.arange(len(levels), dtype=n.dtype) < n, levels, jnp.inf)
            method = "compare_all" if len(levels) <= _LEVELS else "scan"
            cell = jnp.maximum(jnp.searchsorted(levels, values, "right", method=method) - 1, 0)
            unseen = exact & (levels[cell] != values)
            found = jnp.where(unseen[:, None], 0, jax.vmap(profiles.of_level)(cell))
            return jnp.where(jnp.isnan(values)[:, None], jnp.nan, found)

        values = lax.stop_gradient(prescaled[:, np.array(columns, np.int32)].T)
        exact = np.isin(columns, self.categorical)
        tables = jax.tree.map(jnp.asarray, (exact, self._levels, self._n_levels, self._profiles))
        return jax.vmap(one, out_axes=1)(values, *tables).reshape(len(prescaled), -1)

    @property
    def _n_classes(self) -> int:
        assert self._profiles
        return int(self._profiles.blank.shape[-1])

    def _image(self, rows: Array) -> Array:
        """Return the rows with profiles in place of categories."""
        raise NotImplementedError

    def _between_images(self, pairs: Pairs) -> Array:
        """Compute the distance between rows that ``_image`` gave."""
        raise NotImplementedError

    def _measure(self, pairs: Pairs) -> Array:
        return self._between_images(mapped(pairs, self._image))

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        """Bound the distance by itself, unless images are too large to refine many at a time."""
        terms = np.empty((0, sample.shape[1] * self._n_classes), sample.dtype)
        return (
            by_measuring(Partial(type(self)._measure, self), terms)
            if terms.shape[1] <= 1024
            else None
        )


class VDM(ClassConditional):
    r"""Stanfill and Waltz's value difference metric, in its usual symmetric form.

    .. math:: \sum_k w_k \sum_c \left(P(c \mid x_k) - P(c \mid y_k)\right)^2

    ``fit`` takes each :math:`P(c \mid v)`, the share of class :math:`c` among the training rows
    that have value :math:`v` in that column. For an unseen category all shares are 0.

    A column that is not named in ``categorical`` is taken to be ordered. If it had at most 32
    distinct values, each is a category and a new value counts as the nearest of them. Otherwise it
    is cut into five equal intervals, or one for each class if there are more. The parameters are
    those of :class:`Gower`.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> metric = ihc.metrics.VDM().fit([[0], [0], [1], [2]], ["a", "b", "a", "a"])
    >>> float(metric([0], [1])), float(metric([1], [2]))
    (0.5, 0.0)
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the classes' shares in these rows."""
        rows = training_matrix(self, X)
        scaled = dataclasses.replace(
            self, categorical=self._positions(rows.shape[1]), _prescale=prescales(rows)
        )
        return scaled._with_profiles(rows, y, range(rows.shape[1]))

    def _image(self, rows: Array) -> Array:
        return self._look_up(self._prescaled(rows), range(rows.shape[1]))

    def _between_images(self, pairs: Pairs) -> Array:
        weights = None if self.weights is None else jnp.repeat(self.weights, self._n_classes)
        return pairs.sum(lambda a, b, weight: weigh(jnp.square(a - b), weight), weights)


class HVDM(ClassConditional, Heterogeneous):
    r"""Wilson and Martinez's heterogeneous VDM, :math:`\sqrt{\sum_k w_k d_k^2}`.

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over four sample standard deviations, or 0 or
    1 if the column was constant. A category's :math:`d_k^2` is its term in :class:`VDM`. The gap is
    1 if either value is NaN. The parameters are those of :class:`Gower`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the deviations and the classes' shares in these rows."""
        rows = training_matrix(self, X)
        scaled = self._with_spreads(rows, lambda values: 4 * deviation(values))
        return scaled._with_profiles(rows, y, scaled.categorical)

    def _numeric(self) -> Matrix:
        return np.delete(np.arange(len(jnp.asarray(self._prescale)), dtype=np.int32), self._coded())

    def _coded(self) -> Matrix:
        return np.array(self.categorical, np.int32)

    def _image(self, rows: Array) -> Array:
        prescaled = self._prescaled(rows)
        if not self.categorical:
            return prescaled
        return jnp.hstack(
            [prescaled[:, self._numeric()], self._look_up(prescaled, self.categorical)]
        )

    def _between_images(self, pairs: Pairs) -> Array:
        numeric = self._numeric()
        coded = np.repeat(self._coded(), self._n_classes)
        inverse_spread = jnp.asarray(self._inverse_spread)[numeric]
        inverse_spread = jnp.concatenate(
            [inverse_spread, jnp.ones(len(coded), inverse_spread.dtype)]
        )
        source = np.concatenate([numeric, coded])
        # A missing category is NaN in all its classes' shares, and counts in the first alone.
        unknown = jnp.asarray(np.diff(source, prepend=-1) != 0, inverse_spread.dtype)
        weights = None if self.weights is None else jnp.asarray(self.weights)[source]
        return norm_of_gaps(pairs, inverse_spread, unknown, weights)
