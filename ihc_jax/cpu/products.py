"""Bounds on Euclidean distances from one matrix product in NumPy, which compiles nothing."""

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import Function
from ..core.search import Rows
from .bounds import Code, LowerBound
from .job import NO_GROUP


def left(code: Code) -> ndarray:
    """Return a factor whose product with another code's ``right`` bounds the squared distances."""
    factor = np.empty((len(code[0]), code[0].shape[1] + 2), np.float32)
    factor[:, :-2], factor[:, -2], factor[:, -1] = *code[:2], 1
    return factor


def right(code: Code) -> ndarray:
    factor = left(code)
    factor *= -2
    factor[:, -2], factor[:, -1] = 1, code[1]
    return factor


def product_reader(
    lower: LowerBound, factors: ndarray, rows: ndarray, groups: ndarray, pulls: Any
) -> Function:
    """Return what gives queries their values for a ``part`` of the rows, ``less`` any amounts.

    With no pulls those stay squares, since the radii are far fewer to square.
    """
    own = functools.cache(lambda: groups.take(rows))
    pulls = None if pulls is None else pulls.take(rows)

    def read(
        queries: Rows, part: slice = slice(None), masked: bool = True, less: Any = None
    ) -> Any:
        factor = queries.points[2]
        if less is not None and pulls is None:  # In the product this takes no time.
            factor[:, -2] -= less
        values = factor @ factors[part].T
        if pulls is not None:
            if not lower.squared:
                np.copyto(values, 0, where=values < 0)
                np.sqrt(values, out=values)
            values -= pulls[part]
            if less is not None:
                values -= less[:, None]
        if masked and queries.groups[0] != NO_GROUP:
            np.copyto(values, np.inf, where=own()[part] == queries.groups[:, None])
        return values

    return read


class Products:
    """Stored rows, class by class, which a scan reads as it does slabs."""

    def __init__(self, points: ndarray, classes: list[ndarray], lower: LowerBound) -> None:
        self.lower = with_factors(lower)
        self.cells = np.concatenate(classes)[:, None]
        self.counts = np.array([*map(len, classes)])
        self.factors = right(lower.encode(points.take(self.cells[:, 0], axis=0)))

    def reader(self, groups: ndarray, pulls: ndarray | None, _: int) -> Function:
        return product_reader(self.lower, self.factors, self.cells[:, 0], groups, pulls)

    def contrast(self, queries: ndarray) -> float:
        """Return a typical ratio of a query's third least squared distance to its median one."""
        squares = np.sort(self.lower.encode(queries)[2] @ self.factors.T)
        return float(np.median(squares[:, 2] / squares[:, len(self.cells) // 2]))


def with_factors(lower: LowerBound) -> LowerBound:
    """Let the code of queries carry their factor, and mark the bound as NumPy's."""

    def encode(rows: ndarray) -> Any:
        factor = left(code := lower.encode(rows))
        return *code, factor

    return lower._replace(encode=encode, in_squares=not lower.squared)
