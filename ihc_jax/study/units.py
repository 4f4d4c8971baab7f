"""Folds that test on new rows: copies of a row, a group and a time each stay on one side."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..common import scramble
from ..models.folds import Split
from .engine import folds, forward_folds, number_values

#: Among few values, a row that makes up more than this share of a table is no accident:
#: new data will have it too.
_COMMON = 0.05
#: In a small table, this few copies are such a share.
_FEW = 3
#: Repeats are taken for copies if their odds are so many times those that chance gives.
_EXCESS = 2.5
#: A column of numbers is a measurement if it alone tells this share of the distinct rows apart.
_MEASURED = 0.9
_FEWEST_MEASURED = 8


def _number(*parts: ndarray) -> ndarray:
    """Number the distinct rows of these columns, in order of appearance."""
    table = np.column_stack(parts).astype(float) + 0.0  # So that -0.0 is 0.0
    table[np.isnan(table)] = np.nan  # One pattern of bits
    return pd.factorize(np.array([row.tobytes() for row in table], object))[0]


def _measurements(rows: ndarray, levels: list[int]) -> int:
    """Count the columns of numbers that alone tell nearly all the distinct rows apart."""
    enough = _MEASURED * max(_number(rows).max() + 1, _FEWEST_MEASURED)
    return sum(len(np.unique(column)) >= enough for column in rows.T[np.equal(levels, 0)])


def _beyond_chance(rows: ndarray) -> bool:
    """Tell whether rows recur much more than they would if their two halves were paired anew."""
    left, right = (_number(half) for half in np.array_split(rows, 2, axis=1))
    shuffle = np.argsort(scramble(np.arange(len(rows))))
    distinct, by_chance = (_number(left, other).max() + 1 for other in (right, right[shuffle]))
    return bool(len(rows) / distinct - 1 > _EXCESS * (len(rows) / by_chance - 1))


def find_copies(rows: ndarray, codes: ndarray, levels: list[int]) -> ndarray:
    """Number the rows, so that the copies of a row, and no others, have its number."""
    places = np.arange(len(rows))
    alike = _number(rows)
    most = max(_FEW, _COMMON * len(rows))
    rare = np.bincount(alike)[alike] <= most
    if alike.max() + 1 == len(rows):
        return places
    measurements = _measurements(rows, levels)
    if measurements > 1:  # No two records agree in several measurements.
        return alike
    if rare.any() and (measurements or _beyond_chance(rows[rare])):
        return _number(alike, np.where(rare, -1, places))
    # Where equal rows are to be expected, only a table that is written several times over shows.
    same = _number(alike, codes)
    times = np.gcd.reduce(np.bincount(same))
    turns = pd.Series(same).groupby(same).cumcount().to_numpy()
    return _number(same, turns // times) if times <= most else places


def joined(groups: ndarray, copies: ndarray) -> ndarray:
    """Number the groups anew, so that those with copies of one row are one."""
    size = 2 * len(groups)
    links = coo_array((np.ones(len(groups)), (groups, copies + len(groups))), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][groups])[0]


class Units(NamedTuple):
    """A number for each row, shared by those that no fold may part."""

    of_row: ndarray
    #: Whether they are times, and a fold may only test those after its training rows.
    ordered: bool
    #: How many rows repeat an earlier one.
    copies: int

    @classmethod
    def of(
        cls,
        rows: ndarray,
        codes: ndarray,
        levels: list[int],
        groups: ArrayLike | None,
        times: ArrayLike | None,
    ) -> Units:
        units = copies = find_copies(rows, codes, levels)
        what = "distinct rows"
        least = 5
        if groups is not None:
            units = joined(number_values(groups, "groups", len(rows), sort=False), copies)
            what = "distinct groups"
        elif times is not None:  # A copy has the time of the first.
            units = number_values(times, "times", len(rows), sort=True)
            units = pd.Series(units).groupby(copies).transform("min").to_numpy()
            what = "distinct times"
            least = 12
        if (count := len(np.unique(units))) < least:
            raise ValueError(f"The folds need {least} {what}, but there are {count}. Add more.")
        return cls(units, times is not None, len(rows) - copies.max() - 1)

    def folds(self, rows: ndarray, strata: ndarray, repeats: int, seed: int) -> list[Split]:
        """Cut some of the rows into five folds, with even shares of the ``strata``."""
        units = self.of_row[rows]
        count = len(np.unique(units))
        if self.ordered:
            splits = forward_folds(units, min(5, count - 1))
        else:
            groups = units if count < len(rows) else None
            splits = folds(
                strata[rows], n_splits=min(5, count), repeats=repeats, seed=seed, groups=groups
            )
        return [(rows[train], rows[test]) for train, test in splits]
