"""Choosing how many spheres to learn and for how long, on rows that are held out."""

import functools
from collections.abc import Callable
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
from .encoding import Cases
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
#: A case whose part to leave out is below this is one of a row's many copies.
_WHOLE = 1 - 1e-9


class Trial(NamedTuple):
    """How one setting fared on the rows held out."""

    n_spheres: int
    steps: int
    calibration: Calibration
    losses: ndarray  #: Each row's Brier score.


@functools.cache
def _compiled(for_cpu: bool) -> Callable[..., Any]:
    options = tile_options() if for_cpu else {}
    return jax.jit(descend, static_argnums=(0, 1), compiler_options=options)


def learn(
    inputs: ndarray, cases: Cases, weights: ndarray, count: int, steps: int, seed: int
) -> Spheres:
    """Learn from the cases under these weights, as NumPy. Like sizes share compiled code."""
    inputs = inputs[cases.row]
    labels = cases.label
    n, width = inputs.shape
    count = min(count, int(np.count_nonzero(weights)))
    slots = next((size for size in _SLOTS if count <= size), round_up(count, _SLOTS[-1]))
    size = max(bucket(n), slots)
    rows = np.pad(inputs, ((0, size - n), (0, round_up(width, 16) - width))).astype(np.float32)
    data = rows, pad(labels.astype(np.int32), size), pad(weights.astype(np.float32), size, 0)
    with jax.enable_x64(False), on_cpu():  # A step is too small for an accelerator.
        sizes = np.int32(count), np.int32(steps)
        compiled = _compiled(platform() == "cpu")
        found = compiled(slots, False, Euclidean(), data, jax.random.PRNGKey(seed), *sizes)
    centers, codes, radii, metric = jax.tree.map(np.asarray, found)
    kept = np.argsort(codes[:count], stable=True)
    matrix = metric.matrix[:width]
    centers, radii, matrix, origin = (
        array.astype(inputs.dtype)
        for array in (centers[kept, :width], radii[kept], matrix, metric.origin[:width])
    )
    counts = np.bincount(labels, weights > 0, cases.targets.shape[1]).astype(np.int32)
    return as_spheres(centers, codes[kept], radii, counts, Projected(matrix, Euclidean(), origin))


def _held_out(cases: Cases) -> list[ndarray]:
    """Return the share of each case that each fold holds out.

    A row goes with all its copies, unless it is so common that new data will have it too. The first
    row of each class always stays, so that the class has a sphere.
    """
    can_leave = np.ones(len(cases.row), bool)
    can_leave[np.unique(cases.label, return_index=True)[1]] = False
    count = min(_FOLDS, -(-_TESTS * _FOLDS // len(cases.row)))
    whole = (can_leave & (cases.row % _FOLDS == fold) for fold in range(count))
    return [np.where(cases.part < _WHOLE, 1 / _FOLDS, held) for held in whole]


def select(
    inputs: ndarray, cases: Cases, budget: int | None, seed: int
) -> tuple[Spheres, int, Calibration]:
    """Return spheres that are learned from all the cases, their steps, and their calibration."""
    n = len(cases.row)
    n_classes = len(np.unique(cases.label))
    folds = [held for held in _held_out(cases) if held.any()]
    most = max(n_classes, min(n, int(cases.weight.sum()) // _ROWS_PER_SPHERE, _MOST_SPHERES))
    count = budget or min(_FACTOR * n_classes, most)
    steps = usual_steps(n) // _FACTOR
    if not (cases.part < _WHOLE).any() and sum(map(np.count_nonzero, folds)) < _FEWEST_TESTS:
        spheres = learn(inputs, cases, cases.weight, budget or n, steps, seed)
        return spheres, steps, Calibration.unfitted(spheres)

    tests = np.concatenate([np.flatnonzero(held) for held in folds])
    weights = np.concatenate([held[held > 0] for held in folds]) * cases.weight[tests]
    truth = cases.label[tests]
    counts = np.bincount(cases.label, minlength=cases.targets.shape[1])

    def trial(count: int, steps: int) -> Trial:
        def one(held: ndarray) -> tuple[ndarray, ndarray]:
            spheres = learn(inputs, cases, cases.weight * (1 - held), count, steps, seed)
            with precision(inputs.dtype):
                winners, scores = find_scores(spheres, inputs[cases.row[held > 0]], 1, "vote")
            return winners.label, scores

        winners, scores = concatenated(list(in_threads(one, folds, usable_threads())))
        best_two = np.sort(scores, axis=1)[:, :2]
        margins = best_two[:, -1] - best_two[:, 0]
        shares = relative_shares(counts)[winners]
        calibration = Calibration.fit(Outcomes(margins, shares, winners == truth, weights), 1)
        errors = calibration.probabilities(scores, winners, counts)
        errors[np.arange(len(truth)), truth] -= 1
        return Trial(count, steps, calibration, np.square(errors).sum(axis=1))

    def better(old: Trial, new: Trial, evidence: float) -> Trial:
        gains = old.losses - new.losses
        gain = np.average(gains, weights=weights)
        error = np.sqrt(np.average((gains - gain) ** 2, weights=weights) / weights.sum())
        return new if gain > max(evidence * error, _LEAST_GAIN) else old

    best = trial(count, steps)
    # The search ends at the second size in a row that gains nothing.
    while not budget and count < min(most, _FACTOR**2 * best.n_spheres):
        count = min(_FACTOR * count, most)
        best = better(best, trial(count, steps), _EVIDENCE_FOR_SPHERES)
    best = better(best, trial(best.n_spheres, _FACTOR * steps), _EVIDENCE_FOR_STEPS)
    other = steps // _FACTOR if best.steps == steps else _FACTOR * best.steps
    best = better(best, trial(best.n_spheres, other), _EVIDENCE_FOR_STEPS)
    return learn(inputs, cases, cases.weight, *best[:2], seed), best.steps, best.calibration
