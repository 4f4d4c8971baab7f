"""Telling the copies of a row from rows that are equal by chance."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ihc_jax.common import scramble

#: A row that makes up more than this share of a table is no accident: new data will have it too.
#: In a small table a few copies are such a share.
_COMMON = 0.05
_FEW = 3
#: Repeats are taken for copies if their odds are so many times those that chance gives.
_EXCESS = 2.5
#: A column of numbers is a measurement if it alone tells this share of the distinct rows apart.
_MEASURED = 0.9


def _number(*parts: NDArray[Any]) -> NDArray[np.intp]:
    """Number the distinct rows of these columns, in order of appearance."""
    table = np.column_stack(parts).astype(float) + 0.0  # So that -0.0 is 0.0
    table[np.isnan(table)] = np.nan  # One pattern of bits
    return pd.factorize(np.array([row.tobytes() for row in table], object))[0]


def _beyond_chance(rows: NDArray[Any], numeric: NDArray[np.bool]) -> bool:
    """Tell whether rows recur much more than they would if their two halves were paired anew."""
    left, right = (_number(half) for half in np.array_split(rows, 2, axis=1))
    shuffle = np.argsort(scramble(np.arange(len(rows))))
    distinct, by_chance = (_number(left, other).max() + 1 for other in (right, right[shuffle]))
    if any(len(np.unique(column)) >= _MEASURED * distinct for column in rows.T[numeric]):
        return True
    return bool(len(rows) / distinct - 1 > _EXCESS * (len(rows) / by_chance - 1))


def find_copies(rows: NDArray[Any], codes: NDArray[Any], levels: list[int]) -> NDArray[np.intp]:
    """Number the rows, so that the copies of a row, and no others, have its number."""
    places, alike = np.arange(len(rows)), _number(rows)
    most = max(_FEW, _COMMON * len(rows))
    rare = np.bincount(alike)[alike] <= most
    if alike.max() + 1 == len(rows):
        return places
    if rare.any() and _beyond_chance(rows[rare], np.equal(levels, 0)):
        return _number(alike, np.where(rare, -1, places))
    # Where equal rows are to be expected, only a table that is written several times over shows.
    same = _number(alike, codes)
    times = np.gcd.reduce(np.bincount(same))
    turns = pd.Series(same).groupby(same).cumcount().to_numpy()
    return _number(same, turns // times) if times <= most else places


def joined(groups: NDArray[np.intp], copies: NDArray[np.intp]) -> NDArray[np.intp]:
    """Number the groups anew, so that those with copies of one row are one."""
    size = 2 * len(groups)
    links = coo_array((np.ones(len(groups)), (groups, copies + len(groups))), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][groups])[0]
