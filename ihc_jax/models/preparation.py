"""Imputing, encoding and scaling, fitted on training rows alone."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from ..common import check_memory

SCALINGS = ("range", "unit", "standard", "none", None)


class Scaling(NamedTuple):
    """Maps the training rows to [0, 1], and from there to the chosen scale."""

    # Of the halved values: halves keep the span of huge values finite, and change no rounding.
    low: ndarray
    span: ndarray
    centre: ndarray | float = 0
    spread: ndarray | float = 1
    #: The size to which results are clipped, if any.
    edge: float | None = None

    @classmethod
    def fit(cls, train: ndarray, scale: str) -> Self:
        """Return the scaling, which clips nothing. A constant column has span 1."""
        low = (train / 2).min(axis=0)
        span = np.ptp(train / 2, axis=0)
        constant = span == 0
        span[constant] = 0.5
        if scale == "standard":
            unit = cls(low, span)(train)
            return cls(low, span, unit.mean(axis=0), np.where(constant, 1, unit.std(axis=0)))
        return cls(low, span, 0.5, 0.5) if scale == "range" else cls(low, span)

    @classmethod
    def for_learning(cls, train: ndarray) -> Self:
        """Standardise, with a constant column at 0, and room left to map even the wildest query."""
        scaling = cls.fit(train.astype(np.float64), "standard")
        info = np.finfo(train.dtype)
        varies = np.ptp(train / 2, axis=0) > info.tiny / info.eps
        span = np.where(varies, scaling.span, np.inf)
        return scaling._replace(span=span, centre=scaling.centre * varies, edge=np.sqrt(info.max))

    @property
    def factor(self) -> ndarray:
        """What each column is multiplied by."""
        return 0.5 / self.span / self.spread

    def __call__(self, rows: ndarray) -> ndarray:
        with np.errstate(over="ignore"):
            scaled = ((rows / 2 - self.low) / self.span - self.centre) / self.spread
        return (
            scaled if self.edge is None else scaled.clip(-self.edge, self.edge).astype(rows.dtype)
        )

    def undo(self, scaled: ndarray) -> ndarray:
        return 2 * ((scaled * self.spread + self.centre) * self.span + self.low)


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
    fills: ndarray
    #: For each input, the column that it comes from, and the code that it indicates, if any.
    sources: ndarray
    indicated: ndarray
    coded: ndarray
    scaling: Scaling | None = None

    @classmethod
    def fit(
        cls, train: ndarray, levels: Sequence[int], scale: str | None, *, gaps: bool = True
    ) -> Self:
        """Learn from the training rows. Without ``gaps``, no row will ever need filling."""
        check_encodable(len(train), levels)
        # Medians, by a sort that puts NaN last. A column with no value gets 0.
        sample = train if gaps else train[:1]
        ordered = np.sort(sample / 2, axis=0)
        known = (~np.isnan(sample)).sum(axis=0)
        middle = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0)
        fills = np.nan_to_num(middle.sum(axis=0))
        sources = list[int]()
        indicated = list[float]()
        for column, count in enumerate(levels):
            width = count_inputs([count])
            seen = []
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

    def __call__(self, rows: ndarray, halfway: ndarray | None = None) -> ndarray:
        """Prepare rows. ``halfway`` marks cells that are neither of a column's two categories."""
        rows = np.where(np.isnan(rows), self.fills, rows)
        if self.coded.any():
            rows = rows[:, self.sources]
            rows = np.where(self.coded, rows == self.indicated, rows)
            if halfway is not None:
                rows[halfway[:, self.sources]] = 0.5
        return self.scaling(rows) if self.scaling else rows
