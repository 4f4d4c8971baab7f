"""Metrics that compare two categories by the classes of the rows that have them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy import ndarray

from ..common import AnyArray, as_labels, check_memory, encode_labels
from ..core.metrics import total
from .mixed import Heterogeneous, Tabular, mixed_gap
from .others import norm_of_gaps
from .scaled import deviation, prescales, statistic, training_matrix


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
    def of(cls, columns: Sequence[Sequence[AnyArray]], n_levels: int, n_classes: int) -> Profiles:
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
    def from_dense(cls, table: AnyArray) -> Profiles:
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


def _class_codes(y: ArrayLike | None, n: int) -> ndarray:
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


def _intervals(values: ndarray, n_classes: int) -> ndarray:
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

    def _with_profiles(self, rows: ndarray, y: ArrayLike | None, columns: Any) -> Self:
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

        values = lax.stop_gradient(prescaled[..., np.array(columns, np.int32)])
        values = values.reshape(-1, len(columns)).T
        exact = np.isin(columns, self.categorical)
        tables = jax.tree.map(jnp.asarray, (exact, self._levels, self._n_levels, self._profiles))
        return jax.vmap(one, out_axes=1)(values, *tables).reshape(*prescaled.shape[:-1], -1)

    @property
    def _n_classes(self) -> int:
        assert self._profiles
        return int(self._profiles.blank.shape[-1])


class VDM(ClassConditional):
    r"""The value difference metric of Stanfill and Waltz (1986), in its usual symmetric form.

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

    def _formula(self, x: Array, y: Array) -> Array:
        x, y = (self._look_up(self._prescaled(rows), range(rows.shape[-1])) for rows in (x, y))
        weights = None if self.weights is None else jnp.repeat(self.weights, self._n_classes)
        return total(lambda a, b: (a - b) ** 2, x, y, weights)


class HVDM(ClassConditional, Heterogeneous):
    r"""The heterogeneous VDM of Wilson and Martinez (1997), :math:`\sqrt{\sum_k w_k d_k^2}`.

    A number's gap :math:`d_k` is :math:`|x_k - y_k|` over four sample standard deviations, or 0 or
    1 if the column was constant. A category's :math:`d_k^2` is its term in :class:`VDM`. The gap is
    1 if either value is NaN. The parameters are those of :class:`Gower`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with the deviations and the classes' shares in these rows."""
        rows = training_matrix(self, X)
        scaled = self._with_spreads(rows, lambda values: 4 * deviation(values))
        return scaled._with_profiles(rows, y, scaled.categorical)

    def _formula(self, x: Array, y: Array) -> Array:
        coded = np.array(self.categorical, np.int32)
        numeric = np.delete(np.arange(x.shape[-1], dtype=np.int32), coded)

        def image(rows: Array) -> Array:
            """Put the profiles of the categories after the numbers."""
            rows = self._prescaled(rows)
            profiles = [self._look_up(rows, self.categorical)] if self.categorical else []
            return jnp.concatenate([rows[..., numeric], *profiles], axis=-1)

        source = np.concatenate([numeric, np.repeat(coded, self._n_classes)])
        spreads = jnp.where(np.isin(source, coded), 1, jnp.asarray(self._inverse_spread)[source])
        # A missing category is NaN in all its classes' shares, and counts in the first alone.
        unknown = jnp.asarray(np.diff(source, prepend=-1) != 0, x.dtype)
        weights = None if self.weights is None else jnp.asarray(self.weights)[source]
        return norm_of_gaps(mixed_gap, (image(x), image(y), spreads, unknown), weights)
