"""Imputing, encoding and scaling, fitted on training rows alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ihc_jax.common import check_choice
from ihc_jax.metrics import Gower
from ihc_jax.schema import all_or_nothing, categories_of, query_rows, training_rows
from ihc_jax.study._scaling import SCALINGS, Scaling


def count_levels(reader: BaseEstimator, X: Any) -> list[int]:
    """Count the categories of each column that ``reader`` has validated: 0 if it is numeric.

    A column of the category dtype counts all that it declares, so any of its rows give one width.
    """
    found = categories_of(reader)
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [None] * len(found)
    return [
        0 if seen is None else max(len(getattr(dtype, "categories", seen)), 1)
        for seen, dtype in zip(found, dtypes, strict=True)
    ]


def count_inputs(levels: Sequence[int]) -> int:
    """Return the width of a table once it is encoded."""
    return sum(count if count > 2 else 1 for count in levels)


class Preparation(NamedTuple):
    """Turns rows of numbers, category codes and NaN into scaled numbers."""

    #: What fills each column's gaps.
    fills: NDArray[Any]
    #: For each input, the column that it comes from, and the code that it indicates, if any.
    sources: NDArray[np.intp]
    indicated: NDArray[Any]
    coded: NDArray[np.bool]
    scaling: Scaling | None = None

    @classmethod
    def fit(
        cls, train: NDArray[Any], levels: Sequence[int], scale: str | None, *, gaps: bool = True
    ) -> Self:
        """Learn from the training rows. Without ``gaps``, no row will ever need filling."""
        # Medians, by a sort that puts NaN last. A column with no value gets 0.
        sample = train if gaps else train[:1]
        ordered, known = np.sort(sample / 2, axis=0), (~np.isnan(sample)).sum(axis=0)
        middle = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0)
        fills = np.nan_to_num(middle.sum(axis=0))
        sources, indicated = list[int](), list[float]()
        for column, count in enumerate(levels):
            width, seen = count_inputs([count]), []
            if count:
                places, codes = pd.factorize(train[:, column])
                seen = codes.tolist()
                fills[column] = seen[np.bincount(places[places >= 0]).argmax()] if seen else 0
            sources += [column] * width
            # A category that the training rows lack gets NaN, which nothing equals.
            indicated += [*seen, *[np.nan] * width][:width]
        unscaled = cls(fills, np.array(sources), np.array(indicated), np.array(levels)[sources] > 0)
        return unscaled._replace(scaling=Scaling.fit(unscaled(train), scale))

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        rows = np.where(np.isnan(rows), self.fills, rows)
        if self.coded.any():
            rows = rows[:, self.sources]
            rows = np.where(self.coded, rows == self.indicated, rows)
        return self.scaling(rows) if self.scaling else rows


class Preparer(TransformerMixin, BaseEstimator):
    """Make a table numeric, complete and scaled, exactly as :func:`compare` does in each fold.

    A missing number becomes the training median, and a missing category the commonest. A column
    of one or two categories becomes one indicator, and any other an indicator for each, as in the
    paper. A category that the training rows lack sets none.

    Parameters
    ----------
    scale : {"range", "unit", "standard", None}, default "range"
        As in :func:`compare`.

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"size": [0, None, 4], "soil": ["clay", "sand", "peat"]})
    >>> ihc.study.Preparer().fit_transform(X)
    array([[-1.,  1., -1., -1.],
           [ 0., -1.,  1., -1.],
           [ 1., -1., -1.,  1.]])
    """

    def __init__(self, scale: str | None = "range") -> None:
        self.scale = scale

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the fills, the categories and the scaling. ``y`` is not used."""
        check_choice(self.scale, "scale", SCALINGS)
        with all_or_nothing(self):
            unlabelled = np.zeros(X.shape[:1] if hasattr(X, "shape") else np.asarray(X).shape[:1])
            rows, _ = training_rows(self, X, unlabelled, None, [Gower()])
            self._preparation = Preparation.fit(rows, count_levels(self, X), self.scale)
        return self

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Return the rows as scaled numbers. Nothing is clipped."""
        check_is_fitted(self)
        return self._preparation(query_rows(self, X, self._preparation.fills.dtype, [Gower()]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
