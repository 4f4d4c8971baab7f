"""The folds that a user asks for."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import check_cv

from ihc_jax.tuning import Split


def as_splits(cv: Any, X: Any, y: NDArray[Any], groups: ArrayLike | None) -> list[Split]:
    """Return the checked splits of a splitter, a number of folds, or a list of index pairs."""
    advice = "cv must be a splitter, a number of folds, or (train, test) pairs of row indices"

    def indices(rows: ArrayLike) -> NDArray[Any]:
        rows = np.asarray(rows)
        return np.flatnonzero(rows) if rows.dtype == bool and rows.shape == y.shape else rows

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
    return splits
