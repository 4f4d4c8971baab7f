"""Choosing how many spheres to learn and for how long, on rows that are held out."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy import ndarray

from ..common import bucket, in_threads, on_cpu, pad, precision, round_up, usable_threads
from ..core.arrays import platform
from ..cpu.filters import concatenated
from ..cpu.options import tile_options
from ..functions.spheres import Spheres, find_scores
from ..metrics import Euclidean, Projected
from ..stream.slots import relative_shares
from .calibration import Calibration, Outcomes
from .encoding import Distinct
from .prototypes import as_spheres, descend, usual_steps

#: One row in so many is held out.
_FOLDS = 5
#: Folds are added until so many rows are tested.
_TESTS = 1000
#: With fewer rows to test, nothing can be chosen, and each row gets a sphere.
_FEWEST_TESTS = 10
#: Each number of spheres, or of steps, that is tried is this many times the last.
_FACTOR = 3
#: The most spheres that are tried, and the fewest rows for each.
_MOST_SPHERES = 2048
_ROWS_PER_SPHERE = 4
#: The numbers of spheres that are compiled for.
_SLOTS = (64, 256, 1024)
#: The standard errors that more spheres must gain, and that other steps must.
_EVIDENCE_FOR_SPHERES = 1.0
_EVIDENCE_FOR_STEPS = 0.5
#: A gain in the Brier score that is too small to matter, however sure it is.
_LEAST_GAIN = 2e-3


class Trial(NamedTuple):
    """How one setting fared on the rows held out."""

    n_spheres: int
    steps: int
    calibrations: list[Calibration]  #: For new rows, and for repeats
    losses: ndarray  #: Each row's Brier score.


@functools.cache
def _compiled(for_cpu: bool) -> Callable[..., Any]:
    options = tile_options() if for_cpu else {}
    return jax.jit(descend, static_argnums=(0, 1), compiler_options=options)


def learn(data: Distinct, weights: ndarray, count: int, steps: int, seed: int) -> Spheres:
    """Learn from the cases under these weights, as NumPy. Like sizes share compiled code."""
    inputs = data.rows[data.cases.row]
    labels = data.cases.label
    n, width = inputs.shape
    count = min(count, int(np.count_nonzero(weights)))
    slots = next((size for size in _SLOTS if count <= size), round_up(count, _SLOTS[-1]))
    size = max(bucket(n), slots)
    rows = np.pad(inputs, ((0, size - n), (0, round_up(width, 16) - width))).astype(np.float32)
    padded = rows, pad(labels.astype(np.int32), size), pad(weights.astype(np.float32), size, 0)
    with jax.enable_x64(False), on_cpu():  # A step is too small for an accelerator.
        sizes = np.int32(count), np.int32(steps)
        compiled = _compiled(platform() == "cpu")
        found = compiled(slots, False, Euclidean(), padded, jax.random.PRNGKey(seed), *sizes)
    centers, codes, radii, metric = jax.tree.map(np.asarray, found)
    kept = np.argsort(codes[:count], stable=True)
    matrix = metric.matrix[:width]
    centers, radii, matrix, origin = (
        array.astype(inputs.dtype)
        for array in (centers[kept, :width], radii[kept], matrix, metric.origin[:width])
    )
    counts = np.bincount(labels, weights > 0, data.targets.shape[1]).astype(np.int32)
    return as_spheres(centers, codes[kept], radii, counts, Projected(matrix, Euclidean(), origin))


def _held_out(data: Distinct, copied: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield the share of each case that a fold holds out, and a mark if its whole unit leaves.

    Of any other row that is ``copied``, every fifth copy leaves. The first unit of each class
    always stays, so that the class has a sphere.
    """
    row, label, _, copies = data.cases
    units = data.units[row]
    can_leave = ~np.isin(units, units[np.unique(label, return_index=True)[1]])
    for fold in range(min(_FOLDS, -(-_TESTS * _FOLDS // len(row)))):
        whole = can_leave & (units % _FOLDS == fold)
        leaving = np.diff((np.append(0, copies.cumsum()) + fold) // _FOLDS) * copied[row]
        held = np.where(whole, 1, leaving / copies)
        yield held * np.isin(label, label[held < 1]), whole


def select(
    data: Distinct, copied: ndarray, budget: int | None, seed: int
) -> tuple[Spheres, int, list[Calibration]]:
    """Return spheres that are learned from all the cases, their steps, and their calibrations."""
    inputs, cases = data.rows, data.cases
    n = len(cases.row)
    n_classes = len(np.unique(cases.label))
    folds = [fold for fold in _held_out(data, copied) if fold[0].any()]
    # A new row is a test of one unit, but in learning and in a repeat each copy is evidence.
    evidence = cases.weight * (cases.copies.sum() / len(inputs) if copied.any() else 1)
    most = max(n_classes, min(n, int(evidence.sum()) // _ROWS_PER_SPHERE, _MOST_SPHERES))
    count = budget or min(_FACTOR * n_classes, most)
    steps = usual_steps(n) // _FACTOR
    if sum(held @ cases.copies for held, _ in folds) < _FEWEST_TESTS:
        spheres = learn(data, evidence, budget or n, steps, seed)
        return spheres, steps, [Calibration.unfitted(spheres)] * 2

    tests = np.concatenate([np.flatnonzero(held) for held, _ in folds])
    shares, is_new = (np.concatenate([fold[i][fold[0] > 0] for fold in folds]) for i in (0, 1))
    weights = shares * np.where(is_new, cases.weight[tests], evidence[tests])
    truth = cases.label[tests]
    counts = np.bincount(cases.label, minlength=data.targets.shape[1])

    def trial(count: int, steps: int) -> Trial:
        def one(fold: tuple[ndarray, ndarray]) -> tuple[ndarray, ndarray]:
            spheres = learn(data, evidence * (1 - fold[0]), count, steps, seed)
            with precision(inputs.dtype):
                winners, scores = find_scores(spheres, inputs[cases.row[fold[0] > 0]], 1, "vote")
            return winners.label, scores

        winners, scores = concatenated(list(in_threads(one, folds, usable_threads())))
        best_two = np.sort(scores, axis=1)[:, :2]
        found = best_two[:, -1] - best_two[:, 0], relative_shares(counts)[winners], winners == truth
        errors = np.empty(scores.shape)
        calibrations = list[Calibration]()
        for kind in is_new, ~is_new:
            outcomes = Outcomes(*(a[kind] for a in (*found, weights)))
            calibrations.append(Calibration.fit(outcomes, 1, *calibrations))
            errors[kind] = calibrations[-1].probabilities(scores, winners, counts)[kind]
        errors[np.arange(len(truth)), truth] -= 1
        return Trial(count, steps, calibrations, np.square(errors).sum(axis=1))

    def better(old: Trial, new: Trial, errors: float) -> Trial:
        gains = old.losses - new.losses
        gain = np.average(gains, weights=weights)
        error = np.sqrt(np.average((gains - gain) ** 2, weights=weights) / weights.sum())
        return new if gain > max(errors * error, _LEAST_GAIN) else old

    best = trial(count, steps)
    # The search ends at the second size in a row that gains nothing.
    while not budget and count < min(most, _FACTOR**2 * best.n_spheres):
        count = min(_FACTOR * count, most)
        best = better(best, trial(count, steps), _EVIDENCE_FOR_SPHERES)
    best = better(best, trial(best.n_spheres, _FACTOR * steps), _EVIDENCE_FOR_STEPS)
    other = steps // _FACTOR if best.steps == steps else _FACTOR * best.steps
    best = better(best, trial(best.n_spheres, other), _EVIDENCE_FOR_STEPS)
    return learn(data, evidence, *best[:2], seed), best.steps, best.calibrations
