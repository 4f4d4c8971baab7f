"""A raw table as numbers of one scale, which no outlier can dominate."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import scramble
from ihc_jax.tuning._scaling import Scaling

#: The most categories of a column that get an indicator, and the most values that map its ranks.
MOST_CATEGORIES, _KNOTS = 64, 256
#: The size at which a z-score is clipped.
_EDGE = 4
#: The inputs that a column's other categories share, and their size. Two categories differ in
#: about half of them, and are then about as far apart as two indicators.
_SIGNS, _SIGN_SIZE = 24, 0.15


class Encoding(NamedTuple):
    """Turns numbers, category codes and NaN into inputs: numbers, indicators, and then signs."""

    #: The column that each input comes from.
    sources: NDArray[np.intp]
    #: For each number: what fills its gaps, its z-score, and some halved values with their ranks.
    fills: NDArray[Any]
    scaling: Scaling
    knots: NDArray[Any]
    ranks: NDArray[Any]
    #: For each indicator, the code that sets it, or infinity if a gap does.
    indicated: NDArray[Any]
    #: For each column that has signs, the codes that they stand for.
    signed: tuple[NDArray[Any], ...] = ()

    @classmethod
    def fit(cls, rows: NDArray[Any], weights: NDArray[Any], coded: list[int]) -> Self:
        """Learn from distinct rows. A constant column gives no input."""
        numbers, fills, knots, ranks = list[int](), list[float](), list[Any](), list[Any]()
        flags, indicated = list[int](), list[float]()
        crowded, signed = list[int](), list[NDArray[Any]]()
        for place, column in enumerate(rows.T):
            values, which = np.unique(_gaps_last(column), return_inverse=True)
            if len(values) == 1:
                continue
            if place in coded:
                kept = values[np.argsort(-np.bincount(which, weights), stable=True)]
                if len(kept) > MOST_CATEGORIES:
                    crowded.append(place)
                    signed.append(np.sort(kept[MOST_CATEGORIES:]))
            else:
                kept, known = values[values == np.inf], np.sort(column[~np.isnan(column)] / 2)
                some = known[np.linspace(0, len(known) - 1, _KNOTS).round().astype(int)]
                below, through = (np.searchsorted(known, some, side) for side in ("left", "right"))
                numbers.append(place)
                fills.append(float(known[(len(known) - 1) // 2] + known[len(known) // 2]))
                knots.append(some)
                ranks.append(np.sqrt(3) * ((below + through) / len(known) - 1))
            indicated += kept[:MOST_CATEGORIES].tolist()
            flags += [place] * len(kept[:MOST_CATEGORIES])
        if not numbers + flags:  # An input that is always 0 spares later steps a special case.
            flags, indicated = [0], [-np.inf]
        filled = np.where(np.isnan(rows[:, numbers]), fills, rows[:, numbers])
        return cls(
            np.array(numbers + flags + np.repeat(crowded, _SIGNS).tolist()),
            np.array(fills),
            Scaling.for_learning(filled)._replace(edge=_EDGE),
            np.array(knots, float),
            np.array(ranks),
            np.array(indicated),
            tuple(signed),
        )

    def __call__(self, rows: NDArray[Any], ranked: float) -> NDArray[Any]:
        """Return the inputs. A number is a mix of its z-score and, to this share, of its rank."""
        ends = np.cumsum([len(self.fills), len(self.indicated)])
        numbers, flags, crowded = np.split(rows[:, self.sources].astype(float), ends, axis=1)
        numbers = np.where(np.isnan(numbers), self.fills, numbers)
        mixed = (1 - ranked) * self.scaling(numbers)
        for place, (knots, ranks) in enumerate(zip(self.knots, self.ranks, strict=True)):
            mixed[:, place] += ranked * np.interp(numbers[:, place] / 2, knots, ranks)
        signs = map(_signs, _gaps_last(crowded[:, ::_SIGNS]).T, self.signed)
        return np.hstack([mixed, _gaps_last(flags) == self.indicated, *signs])


def _signs(codes: NDArray[Any], signed: NDArray[Any]) -> NDArray[Any]:
    """Return the bits of a hash of each code's place among the ``signed`` ones, or else zeros."""
    bits = scramble(np.searchsorted(signed, codes))[:, None] >> np.arange(_SIGNS, dtype=np.uint64)
    return np.where(bits & np.uint64(1), _SIGN_SIZE, -_SIGN_SIZE) * np.isin(codes, signed)[:, None]


def _gaps_last(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isnan(values), np.inf, values)
