"""What a model answers to a query that equals a stored row: its copies are evidence."""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from ..core.arrays import ratio
from .encoding import Distinct, TrainingRows
from .groups import joint_codes, row_keys
from .projections import spread_over

#: The most errors that are kept.
_ERRORS = 1024


class Repeats(NamedTuple):
    """For each stored row, a mix of its copies' mean and of what the other rows predict.

    Each copy counts as one, and the other rows together as the number that best predicts one copy
    from the rest.
    """

    keys: ndarray  #: Ascending
    answers: ndarray
    #: The sizes of the errors for some copies that were left out, ascending in each column.
    errors: ndarray

    @classmethod
    def fit(
        cls, table: TrainingRows, data: Distinct, stored: ndarray, values: ndarray, priors: ndarray
    ) -> Self | None:
        """Learn from each row's ``values`` and their prediction, unless no row has a copy.

        Only the ``stored`` rows are remembered.
        """
        cases, bundle = data.cases, data.case_of
        row = cases.row[bundle]
        copies = cases.copies[bundle]
        if table.groups is not None:  # A group's copies of a row count as one.
            bundle = joint_codes(row, table.groups)
            copies = np.ones_like(copies)
        counts = np.bincount(row, copies / np.bincount(bundle)[bundle])
        if not (tested := counts[row] > 1.5).any():
            return None
        weights = table.weights / table.weights.max()
        terms = np.c_[values - priors, np.ones(len(row))] * weights[:, None]

        def sums(by: ndarray) -> ndarray:
            return np.column_stack([np.bincount(by, column) for column in terms.T])[by]

        def correction(sums: ndarray, count: ndarray, trust: float) -> ndarray:
            return ratio(sums[:, :-1], sums[:, -1:]) * (count / (count + trust))[:, None]

        others = (sums(row) - sums(bundle) / copies[:, None])[tested]

        def errors(trust: float) -> ndarray:
            return (values - priors)[tested] - correction(others, counts[row[tested]] - 1, trust)

        unit = abs(errors(np.inf)).max(axis=0)

        def squares(trust: float) -> ndarray:
            return np.average(ratio(errors(trust), unit) ** 2, 0, weights[tested])

        most = counts[counts > 1.5].sum()  # So many tests can show no more.
        alone = squares(np.inf)
        trust = min(np.geomspace(1 / most, most, 41), key=lambda t: ratio(squares(t), alone).sum())
        keys = row_keys(table.rows[stored])
        answers = (priors + correction(sums(row), counts[row], trust))[stored]
        order = keys.argsort()
        # A weight is no second measurement, and shows no error.
        sizes = np.sort(abs(errors(trust)), axis=0)[: 0 if len(row) == len(counts) else None]
        return cls(
            keys[order], answers[order], sizes[spread_over(len(sizes), min(int(most), _ERRORS))]
        )

    def __call__(self, rows: ndarray, answers: ndarray) -> ndarray:
        """Replace the ``answers`` for those rows that are stored, and return a mark for each."""
        keys = row_keys(rows)
        places = np.searchsorted(self.keys, keys) % len(self.keys)
        stored = self.keys[places] == keys
        answers[stored] = self.answers[places[stored]]
        return stored
