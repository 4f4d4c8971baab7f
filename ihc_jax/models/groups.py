"""What is left out with a row: its copies, its weight and its group.

A model that tunes or calibrates itself predicts rows as if it had not seen them. That is honest
only if all that would give a row away leaves with it. Those rows are its *unit*.

Whether new rows will repeat stored ones is not guessed, since each query shows it. A *repeat* has
its own calibration, for which one copy of a row leaves and the others stay.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ..common import as_labels, encode_labels, is_sparse, scramble


def as_groups(groups: Any, y: Any) -> ndarray | None:
    """Return a code for each of a user's ``groups``, if there are any: one for each of ``y``."""
    if groups is None:
        return None
    if (labels := as_labels(groups, "groups")).shape != np.shape(y)[:1]:
        raise ValueError(f"groups has shape {labels.shape}. Give one value for each row.")
    names, codes = encode_labels(labels)
    if len(names) < 2:
        raise ValueError("groups has one value, so no row can be left out. Give two or more.")
    return codes


def joint_codes(*columns: ndarray) -> ndarray:
    """Number the distinct combinations of some whole numbers."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * len(codes) + own, return_inverse=True)[1]
    return codes


def row_keys(rows: Any) -> ndarray:
    """Return a 64-bit hash of each row, which its copies share."""
    values = (rows.data if is_sparse(rows) else rows).astype(np.float64) + 0  # -0 becomes 0.
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64)
    bits ^= bits >> 32 ^ bits >> 52  # A round number has no low bits.
    if not is_sparse(rows):
        return bits @ (scramble(np.arange(rows.shape[1])) | 1)
    keys = np.zeros(len(rows), np.uint64)
    np.add.at(keys, rows.owners, bits * (scramble(rows.indices) | 1))
    return keys


def units_of(keys: ndarray, groups: ndarray | None) -> ndarray:
    """Number the units from 0, in order of appearance. Rows with one key are copies.

    If several groups have a row, all its copies leave with one of them. To join those groups could
    make one unit of a whole table.
    """
    if groups is not None:
        sets = joint_codes(keys)
        least = np.full(len(sets), groups.max())
        np.minimum.at(least, sets, groups)
        keys = least[sets]
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort().astype(np.int32)[codes]


def repeated(keys: ndarray, groups: ndarray | None) -> ndarray:
    """Mark the rows that have a copy, which must be of another group if there are groups."""
    sets = joint_codes(keys)
    own = np.arange(len(keys)) if groups is None else joint_codes(keys, groups)
    return np.bincount(sets)[sets] > np.bincount(own)[own]
