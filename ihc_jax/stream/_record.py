"""How a stream's latest predictions fared, from which its probabilities are calibrated."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

#: How many predictions are kept.
_LATEST = 512


class Record(NamedTuple):
    """Some predictions, oldest first, each made before its row was stored."""

    positions: NDArray[np.int64] = np.zeros(0, np.int64)
    #: Rounded to a half power of two, so that they say next to nothing of the rows.
    margins: NDArray[np.float64] = np.zeros(0)
    winners: NDArray[np.int32] = np.zeros(0, np.int32)
    right: NDArray[np.bool] = np.zeros(0, bool)

    def extended(
        self,
        start: int,
        margins: NDArray[Any],
        winners: NDArray[np.int32],
        truth: NDArray[np.int32],
    ) -> Self:
        """Add the predictions for rows from position ``start`` on, where the margin is finite."""
        (fair,) = np.isfinite(margins).nonzero()
        fair = fair[-_LATEST:]
        with np.errstate(divide="ignore", over="ignore"):
            rounded = np.exp2(np.round(2 * np.log2(margins[fair].astype(float))) / 2)
        new = start + fair, rounded, winners[fair], winners[fair] == truth[fair]
        return type(self)(*(np.append(*pair)[-_LATEST:] for pair in zip(self, new, strict=True)))

    def recoded(self, recoding: NDArray[np.int32], without: Any = ()) -> Self:
        """Give class ``c`` the code ``recoding[c]``. Drop classes that have none, and some rows."""
        moved = self._replace(winners=recoding[self.winners])
        kept = (moved.winners >= 0) & ~np.isin(self.positions, without)
        return type(self)(*(array[kept] for array in moved))
