"""A raw table as a model learns from it: numbers on one scale, and each distinct row once."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from ..common import scramble
from .groups import joint_codes, units_of
from .preparation import Scaling
from .projections import column_ranks, shuffled_order

#: The most categories of a column that get an indicator, and the most values that map its ranks.
MOST_CATEGORIES = 64
_KNOTS = 256
#: The size at which a z-score is clipped.
_EDGE = 4
#: The inputs that a column's other categories share, and their size. Two categories differ in
#: about half of them, and are then about as far apart as two indicators.
_SIGNS = 24
_SIGN_SIZE = 0.15
#: A day, a week and a year, in seconds. One is used if the dates cover so much of its turn.
_PERIODS = (86_400.0, 7 * 86_400.0, 365.2425 * 86_400)
_TURNS = 0.75


class Encoding(NamedTuple):
    """Turns numbers, category codes and NaN into inputs: numbers, indicators, and then signs."""

    #: The column or the wave that each input comes from.
    sources: ndarray
    #: For each number: what fills its gaps, its z-score, and some halved values with their ranks.
    fills: ndarray
    scaling: Scaling
    knots: ndarray
    ranks: ndarray
    #: For each indicator, the code that sets it, or infinity if a gap does.
    indicated: ndarray
    #: For each column that has signs, the codes that they stand for.
    signed: tuple[ndarray, ...] = ()
    #: A column of dates and a period in seconds, for each pair of waves that follows the columns.
    cycles: tuple[tuple[int, float], ...] = ()

    @classmethod
    def fit(
        cls, rows: ndarray, weights: ndarray, coded: list[int], dated: Iterable[int] = ()
    ) -> Self:
        """Learn from distinct rows. A constant column gives no input."""
        spans = np.fmax.reduce(rows) / 2 - np.fmin.reduce(rows) / 2
        cycles = tuple(
            (place, period)
            for place in sorted(dated)
            for period in _PERIODS
            if 2 * spans[place] > _TURNS * period
        )
        rows = _with_waves(rows, cycles)
        numbers = list[int]()
        fills = list[float]()
        knots = list[Any]()
        ranks = list[Any]()
        flags = list[int]()
        indicated = list[float]()
        crowded = list[int]()
        signed = list[ndarray]()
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
                kept = values[values == np.inf]
                known = np.sort(column[~np.isnan(column)] / 2)
                some = known[np.linspace(0, len(known) - 1, _KNOTS).round().astype(int)]
                below, through = (np.searchsorted(known, some, side) for side in ("left", "right"))
                numbers.append(place)
                fills.append(float(known[(len(known) - 1) // 2] + known[len(known) // 2]))
                knots.append(some)
                ranks.append(np.sqrt(3) * ((below + through) / len(known) - 1))
            indicated += kept[:MOST_CATEGORIES].tolist()
            flags += [place] * len(kept[:MOST_CATEGORIES])
        if not numbers + flags:  # An input that is always 0 spares later steps a special case.
            flags = [0]
            indicated = [-np.inf]
        filled = np.where(np.isnan(rows[:, numbers]), fills, rows[:, numbers])
        return cls(
            np.array(numbers + flags + np.repeat(crowded, _SIGNS).tolist()),
            np.array(fills),
            Scaling.for_learning(filled)._replace(edge=_EDGE),
            np.array(knots, float),
            np.array(ranks),
            np.array(indicated),
            tuple(signed),
            cycles,
        )

    @property
    def crowded(self) -> ndarray:
        """The columns that have signs."""
        return self.sources[len(self.fills) + len(self.indicated) :: _SIGNS]

    def __call__(self, rows: ndarray, ranked: float) -> ndarray:
        """Return the inputs. A number is a mix of its z-score and, to this share, of its rank."""
        rows = _with_waves(rows, self.cycles)
        plain = self.sources[: len(self.fills) + len(self.indicated)]
        numbers, flags = np.split(rows[:, plain].astype(float), [len(self.fills)], axis=1)
        numbers = np.where(np.isnan(numbers), self.fills, numbers)
        mixed = (1 - ranked) * self.scaling(numbers)
        for place, ranks in enumerate(self.ranks if ranked else ()):
            mixed[:, place] += ranked * np.interp(numbers[:, place] / 2, self.knots[place], ranks)
        signs = map(_signs, _gaps_last(rows[:, self.crowded]).T, self.signed)
        return np.hstack([mixed, _gaps_last(flags) == self.indicated, *signs])

    def columns(self, width: int) -> ndarray:
        """Return the column of a table of this width that each input comes from."""
        columns = np.array([*range(width), *np.repeat([place for place, _ in self.cycles], 2)], int)
        return columns[self.sources]

    def nearest_values(self, points: ndarray, rows: ndarray, inputs: ndarray) -> ndarray:
        """Write points as rows, by the nearest value in each column. ``rows`` gave ``inputs``."""
        found = np.empty((len(points), rows.shape[1]), rows.dtype)
        for place, column in enumerate(rows.T):
            distinct = np.unique(_gaps_last(column), return_index=True)[1]
            some = distinct[np.linspace(0, len(distinct) - 1, 4 * _KNOTS).round().astype(int)]
            known = inputs[some][:, self.sources == place].astype(float)
            squares = (known**2).sum(axis=1) - 2 * points[:, self.sources == place] @ known.T
            found[:, place] = column[some[squares.argmin(axis=1)]]
        return found


def _with_waves(rows: ndarray, cycles: Iterable[tuple[int, float]]) -> ndarray:
    """Add a sine and a cosine for each cycle, so that its end meets its start."""
    angles = [
        rows[:, place].astype(float) % period / period * 2 * np.pi for place, period in cycles
    ]
    waves = [wave(angle).round(12) for angle in angles for wave in (np.sin, np.cos)]
    return np.column_stack([rows, *waves]) if waves else rows


def _signs(codes: ndarray, signed: ndarray) -> ndarray:
    """Return the bits of a hash of each code's place among the ``signed`` ones, or else zeros."""
    bits = scramble(np.searchsorted(signed, codes))[:, None] >> np.arange(_SIGNS, dtype=np.uint64)
    return np.where(bits & np.uint64(1), _SIGN_SIZE, -_SIGN_SIZE) * np.isin(codes, signed)[:, None]


def _gaps_last(values: ndarray) -> ndarray:
    return np.where(np.isnan(values), np.inf, values)


class Cases(NamedTuple):
    """The tests of leave-one-out: one for each label of each distinct row."""

    row: ndarray
    label: ndarray
    weight: ndarray
    copies: ndarray  #: How many rows have that label


class TrainingRows(NamedTuple):
    """Training rows with their weights and groups, and the columns of categories and of dates."""

    rows: ndarray
    weights: ndarray
    groups: ndarray | None
    coded: list[int]
    dated: Collection[int]

    def only(self, some: ndarray) -> Self:
        groups = None if self.groups is None else self.groups[some]
        return self._replace(rows=self.rows[some], weights=self.weights[some], groups=groups)


class Distinct(NamedTuple):
    """Distinct rows, label by label, and shuffled within a label in a way that they decide."""

    rows: ndarray
    #: The mean of the targets of each row's copies.
    targets: ndarray
    #: They add up to Kish's effective number of units, whatever the scale of those given.
    weights: ndarray
    units: ndarray
    #: For each, the first training row that is a copy of it and has its commonest label.
    first: ndarray
    cases: Cases
    #: The case of each training row.
    case_of: ndarray


def class_targets(codes: ndarray, n_classes: int) -> ndarray:
    """Return each label's share of each class, less an even share."""
    return (codes[:, None] == np.arange(n_classes)) - 1 / n_classes


def merge_copies(table: TrainingRows, codes: ndarray, targets: ndarray) -> Distinct:
    """Merge equal rows.

    ``codes`` number the distinct labels, and ``targets`` are each row's label as numbers to fit.
    """
    ranks, places = np.unique(column_ranks(table.rows), axis=0, return_inverse=True)
    sizes = np.bincount(places)
    # New rows are not like one that fills the table, so its weight is truncated (Ionides, 2008).
    excess = (sizes / np.median(sizes) / len(sizes) ** 0.5).clip(1)
    masses = table.weights / table.weights.max() / excess[places]

    def as_cases(places: ndarray) -> tuple[ndarray, ...]:
        case_of = joint_codes(places, codes)
        first = np.unique(case_of, return_index=True)[1]
        weight = np.bincount(case_of, masses)
        row = places[first]
        ranked = np.lexsort((-weight.astype(np.float32), row))  # Rounding is not to decide.
        heaviest = ranked[np.unique(row, return_index=True)[1]]
        return first, case_of, row, weight, first[heaviest]

    order = shuffled_order(ranks, codes[as_cases(places)[-1]])
    first, case_of, row, weight, leaders = as_cases(order.argsort()[places])
    totals = np.bincount(row, weight)
    means = np.zeros((len(ranks), targets.shape[1]))
    np.add.at(means, row, targets[first] * (weight / totals[row])[:, None])
    units = units_of(places, table.groups)[leaders]
    units = units_of(units if units.any() else leaders, None)
    scale = weight.sum() / np.square(np.bincount(units, totals)).sum()
    # If a table has each row once, whole weights in their lowest terms stand for so many copies.
    counted = sizes.max() == 1 and (table.weights % 1 == 0).all() and table.weights.max() < 2**31
    copies = table.weights // np.gcd.reduce(table.weights.astype(int)) if counted else None
    cases = Cases(row, codes[first], weight * scale, np.bincount(case_of, copies))
    weights = np.maximum(totals * scale, 1e-6)
    return Distinct(table.rows[leaders], means, weights, units, leaders, cases, case_of)
