"""A training table as its distinct rows, so that neither order nor repeats can upset a fit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ihc_jax.tuning._nca import column_ranks, shuffled_order

#: A row is left out with all its copies, unless they are over this share of the table. So many
#: are no accident: new data will have that row too, and one copy is then the fair test.
_COMMON = 0.01
#: So it is for every row of a table that has this share of all the rows that its columns allow.
_COVERED = 0.25
#: A column of more numbers than this is a measurement, which allows any other number too.
_MEASURED = 64


class Cases(NamedTuple):
    """The tests of leave-one-out: one for each label of each distinct row."""

    row: NDArray[np.intp]
    label: NDArray[np.intp]
    weight: NDArray[Any]
    #: The part of the row's weight that is left out, and that part's targets.
    part: NDArray[Any]
    targets: NDArray[Any]


class Distinct(NamedTuple):
    """Distinct rows, class by class, and shuffled within a class in a way that they decide."""

    rows: NDArray[Any]
    #: Each row's shares of the classes, less an even share.
    targets: NDArray[Any]
    #: They add up to Kish's effective number of rows, whatever the scale of those given.
    weights: NDArray[Any]
    #: For each, the first training row that is a copy of it and has its commonest label.
    first: NDArray[np.intp]
    cases: Cases
    #: The case of each training row.
    case_of: NDArray[np.intp]


def _repeats_by_chance(ranks: NDArray[Any], coded: list[int]) -> bool:
    """Tell whether new rows are bound to repeat these distinct ones, as so few others can exist."""
    values = ranks.max(axis=0) + 1
    is_coarse = (np.delete(values, coded) <= _MEASURED).all()
    return bool(is_coarse and np.log(values).sum() <= np.log(len(ranks) / _COVERED))


def merge_copies(
    rows: NDArray[Any], coded: list[int], codes: NDArray[Any], weights: NDArray[Any], n_classes: int
) -> Distinct:
    """Merge equal rows. A whole number as a weight, which is positive, counts as so many copies."""
    ranks, places = np.unique(column_ranks(rows), axis=0, return_inverse=True)
    countable = (weights % 1 == 0).all() and weights.max() < 2**53
    copies, weights = weights if countable else np.ones(len(rows)), weights / weights.max()
    mass, counts = np.zeros((2, len(ranks), n_classes))
    np.add.at(mass, (places, codes), copies if countable else weights)
    np.add.at(counts, (places, codes), copies)
    order = shuffled_order(ranks, mass.argmax(axis=1))
    mass, counts, places = mass[order], counts[order], order.argsort()[places]

    pairs, first, case_of = np.unique(
        places * n_classes + codes, return_index=True, return_inverse=True
    )
    row, label = np.divmod(pairs, n_classes)
    totals, weight = mass.sum(axis=1), mass[row, label]
    shares = mass / totals[:, None]
    most = 1 if _repeats_by_chance(ranks, coded) else max(1, _COMMON * counts.sum())
    common = (counts.sum(axis=1) > most)[row]
    left_out = np.where(common, weight / counts[row, label], totals[row])
    scale = weight.sum() / (weight @ left_out)
    own = np.where(common[:, None], label[:, None] == np.arange(n_classes), shares[row])
    cases = Cases(row, label, weight * scale, left_out / totals[row], own - 1 / n_classes)
    first = first[label == shares.argmax(axis=1)[row]]
    weights = np.maximum(totals * scale, 1e-6)
    return Distinct(rows[first], shares - 1 / n_classes, weights, first, cases, case_of)
