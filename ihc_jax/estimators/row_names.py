"""The names that a DataFrame's index gives the training rows."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray


def _joined(first: ndarray, second: ndarray) -> ndarray:
    if not (len(first) and len(second)):
        return first if len(first) else second
    if first.dtype == second.dtype:
        return np.concatenate([first, second])
    return np.fromiter([*first, *second], object)


def _plain_name(name: object) -> Any:
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    name = name.item() if isinstance(name, np.number | np.bool) else name
    return name if name is None or isinstance(name, str | int | float) else str(name)


class RowNames(NamedTuple):
    """Names for some positions among all rows seen. Any other row's name is its position."""

    positions: ndarray = np.zeros(0, np.int64)  # Ascending
    names: ndarray = np.zeros(0, np.int64)

    @classmethod
    def of_groups(cls, groups: ndarray | None) -> Self:
        """Name rows by their groups' codes, made negative so that they are no row's position."""
        return cls() if groups is None else cls(np.arange(len(groups)), -1 - groups)

    def extend(self, X: Any, start: int = 0) -> Self:
        """Add the index of ``X``, if it has one. Its first row has the position ``start``."""
        if not hasattr(X, "iloc"):
            return self
        names = np.array(X.index)
        positions = np.arange(start, start + len(X))
        if names.dtype.kind in "iu" and (names == positions).all():
            return self
        return type(self)(np.concatenate([self.positions, positions]), _joined(self.names, names))

    def only(self, positions: ndarray) -> Self:
        """Keep the names of these positions alone."""
        kept = np.isin(self.positions, positions)
        return type(self)(self.positions[kept], self.names[kept])

    def of(self, positions: ndarray) -> ndarray:
        """Return the names at these positions."""
        named = np.isin(positions, self.positions)
        names = self.names[np.searchsorted(self.positions, positions[named])]
        return _joined(names, positions[~named])[np.argsort(np.argsort(~named, stable=True))]

    @property
    def plain_names(self) -> ndarray:
        """The names as a file can hold them: objects other than numbers and tuples become text."""
        if self.names.dtype.kind not in "Of":
            return self.names
        return np.fromiter(map(_plain_name, self.names), object)
