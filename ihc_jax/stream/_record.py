"""How a stream's latest predictions fared, from which its probabilities are calibrated."""

from typing import NamedTuple, Self

import numpy as np

from ihc_jax.common import AnyArray
from ihc_jax.search import EMPTY
from ihc_jax.stream._host import Codes, recoded_labels

#: How many predictions are kept.
_LATEST = 512


class Record(NamedTuple):
    """A fixed number of predictions, oldest first, each made before its row was stored."""

    positions: AnyArray = np.zeros(_LATEST, np.int64)
    #: Rounded to a half power of two, so that they say next to nothing of the rows.
    margins: AnyArray = np.zeros(_LATEST)
    winners: AnyArray = np.full(_LATEST, EMPTY, np.int32)  #: ``EMPTY`` marks an unused place.
    right: AnyArray = np.zeros(_LATEST, bool)

    def extended(self, start: int, margins: AnyArray, winners: Codes, truth: Codes) -> Self:
        """Add the predictions for rows from position ``start`` on, where the margin is finite."""
        fair = np.flatnonzero(np.isfinite(margins))[-_LATEST:]
        with np.errstate(divide="ignore", over="ignore"):
            rounded = np.exp2(np.round(2 * np.log2(margins[fair].astype(float))) / 2)
        new = Record(start + fair, rounded, winners[fair], winners[fair] == truth[fair])
        return type(self)(*(np.append(*pair)[-_LATEST:] for pair in zip(self, new, strict=True)))

    def recoded(self, recoding: Codes, without: AnyArray = ()) -> Self:
        """Give class ``c`` the code ``recoding[c]``. Wipe classes that have none, and some rows."""
        moved = self._replace(winners=recoded_labels(self.winners, recoding))
        kept = (moved.winners != EMPTY) & ~np.isin(self.positions, without)
        return type(self)(*(np.where(kept, *pair) for pair in zip(moved, Record(), strict=True)))
