"""From what a user gives as ``cv`` and ``groups`` to checked folds."""

import numbers
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, check_cv

from ..models.folds import Split
from ..models.groups import as_groups

#: The folds of whole groups, where no ``cv`` is given.
_GROUP_FOLDS = 10


def as_splits(cv: Any, X: ArrayLike, y: ndarray, groups: ArrayLike | None) -> list[Split]:
    """Return the checked splits of a splitter, a number of folds, or a list of index pairs."""
    advice = "cv must be a splitter, a number of folds, or (train, test) pairs of row indices"

    def indices(rows: ArrayLike) -> ndarray:
        rows = np.asarray(rows)
        return np.flatnonzero(rows) if rows.dtype == bool and rows.shape == y.shape else rows

    if groups is not None:
        codes: Any = as_groups(groups, y)
        if cv is None or isinstance(cv, numbers.Integral):
            count = min(_GROUP_FOLDS, codes.max() + 1) if cv is None else cv
            cv = GroupKFold(max(int(count), 2))
    try:
        pairs = check_cv(cv, y, classifier=True).split(X, y, groups)
        splits = [(indices(train), indices(test)) for train, test in pairs]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{advice}: {error}") from error
    if not splits:
        raise ValueError(f"{advice}, but it has no splits.")
    for fold, split in enumerate(splits):
        for name, rows in zip(("train", "test"), split, strict=True):
            if rows.ndim != 1 or len(rows) == 0 or rows.dtype.kind not in "iu":
                raise ValueError(f"{advice}, but {name} of fold {fold} is empty or not integers.")
            if rows.min() < 0 or rows.max() >= len(y):
                raise ValueError(f"{advice}, but {name} of fold {fold} leaves 0 to {len(y) - 1}.")
    if groups is not None and type(cv).__module__.startswith(("sklearn.", "builtins")):
        _check_apart(splits, codes, cv)  # A splitter of the user's may read groups in its own way.
    return splits


def _check_apart(splits: list[Split], codes: ndarray, cv: Any) -> None:
    for fold, (train, test) in enumerate(splits):
        if np.isin(codes[test], codes[train]).any():
            raise ValueError(
                f"cv, a {type(cv).__name__}, puts rows of one group on both sides of fold {fold}. "
                "Give a splitter that reads groups, such as GroupKFold, or leave groups out."
            )
