"""Cells of near rows, within which a kernel is exact."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from ..common import scramble
from .kernels import BLOCK, CELL_ROWS, blocks
from .projections import spread_over

#: The steps towards the principal axis. They stop short of it, as the rows of a grid tie along it.
_POWERS = 4


def _long_axis(points: ndarray) -> ndarray:
    """Return a direction in which the points spread widely, whatever the order of the columns."""
    centred = points - points.mean(axis=0, dtype=float)
    axis = (scramble(np.arange(len(points))) / 2.0**64) @ centred
    for _ in range(_POWERS):
        axis = centred @ (axis / (abs(axis).max() or 1)) @ centred
    return axis


class Cells(NamedTuple):
    """A tree that halves space until no cell has more than so many rows."""

    #: For each border between a cell and the next, the plane that parts their branches.
    normals: ndarray = np.zeros((0, 0))
    cuts: ndarray = np.zeros(0)
    #: Each centre's cell. With none, all are in one.
    of_center: ndarray | None = None

    @classmethod
    def fit(cls, points: ndarray, most: int = CELL_ROWS) -> Self:
        count = -(-len(points) // most)
        normals = np.empty((count - 1, points.shape[1]))
        cuts = np.empty(count - 1)
        of_center = np.zeros(len(points), np.int32)

        def divide(rows: ndarray, low: int, high: int) -> None:
            if high - low == 1:
                of_center[rows] = low
                return
            middle = (low + high) // 2
            normal = _long_axis(points[rows[spread_over(len(rows), BLOCK)]])
            heights = (points[rows] * normal).sum(axis=1)
            below, above = np.split(
                heights.argsort(stable=True), [len(rows) * (middle - low) // (high - low)]
            )
            normals[middle - 1] = normal
            cuts[middle - 1] = (heights[below[-1]] + heights[above[0]]) / 2
            divide(rows[np.sort(below)], low, middle)
            divide(rows[np.sort(above)], middle, high)

        divide(np.arange(len(points)), 0, count)
        return cls(normals, cuts, of_center)

    def members(self, cell: int) -> ndarray | slice:
        return slice(None) if self.of_center is None else np.flatnonzero(self.of_center == cell)

    def all_members(self) -> list[Any]:
        return [self.members(cell) for cell in range(len(self.cuts) + 1)]

    def route(self, points: ndarray, most: int = BLOCK) -> Iterator[tuple[int, ndarray]]:
        """Yield cells, each with up to so many of the points that lie in it."""

        def descend(rows: ndarray, low: int, high: int) -> Iterator[tuple[int, ndarray]]:
            if high - low == 1 or not len(rows):
                yield from ((low, rows[block]) for block in blocks(len(rows), most))
                return
            middle = (low + high) // 2
            above = (points.take(rows, 0) * self.normals[middle - 1]).sum(axis=1) > self.cuts[
                middle - 1
            ]
            yield from descend(rows[~above], low, middle)
            yield from descend(rows[above], middle, high)

        return descend(np.arange(len(points)), 0, len(self.cuts) + 1)
