"""Imputing, encoding and scaling, fitted on training rows alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import check_memory
from ihc_jax.tuning._scaling import Scaling


def count_inputs(levels: Sequence[int]) -> int:
    """Return the width of a table once it is encoded."""
    return sum(count if count > 2 else 1 for count in levels)


def check_encodable(n_rows: int, levels: Sequence[int]) -> None:
    """Refuse a table whose indicators cannot be held, with the copies that scaling makes."""
    if (most := max(levels)) > 2:
        check_memory(
            64 * n_rows * count_inputs(levels),
            f"Column {levels.index(most)}, counting from 0, has {most:,} categories. The "
            f"indicators of {n_rows:,} rows",
            "Drop the column, or use only metrics that take categories, such as 'gower'.",
        )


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
        check_encodable(len(train), levels)
        # Medians, by a sort that puts NaN last. A column with no value gets 0.
        sample = train if gaps else train[:1]
        ordered, known = np.sort(sample / 2, axis=0), (~np.isnan(sample)).sum(axis=0)
        middle = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0)
        fills = np.nan_to_num(middle.sum(axis=0))
        sources, indicated = list[int](), list[float]()
        for column, count in enumerate(levels):
            width, seen = count_inputs([count]), []
            if count:
                values = train[:, column]
                codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
                seen = codes.tolist()
                fills[column] = seen[counts.argmax()] if seen else 0
            sources += [column] * width
            # A category that the training rows lack gets NaN, which nothing equals.
            indicated += [*seen, *[np.nan] * width][:width]
        unscaled = cls(fills, np.array(sources), np.array(indicated), np.array(levels)[sources] > 0)
        if scale is None or scale == "none":
            return unscaled
        return unscaled._replace(scaling=Scaling.fit(unscaled(train), scale))

    def __call__(self, rows: NDArray[Any], halfway: NDArray[np.bool] | None = None) -> NDArray[Any]:
        """Prepare rows. ``halfway`` marks cells that are neither of a column's two categories."""
        rows = np.where(np.isnan(rows), self.fills, rows)
        if self.coded.any():
            rows = rows[:, self.sources]
            rows = np.where(self.coded, rows == self.indicated, rows)
            if halfway is not None:
                rows[halfway[:, self.sources]] = 0.5
        return self.scaling(rows) if self.scaling else rows
