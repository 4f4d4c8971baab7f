"""Fitting a sum of kernels to a raw table, for classes or for numbers.

A metric that has seen a row's label flatters that row's leave-one-out score, and the link would
then trust the kernel that overfits most. So each half of the units learns a metric for a fit to all
rows, and a row's score comes from the fit whose metric the other half learned.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..common import check_memory, in_threads, serial_blas, usable_threads
from .encoding import Distinct, Encoding, TrainingRows, class_targets, merge_copies
from .kernel_links import Blend, Link, Scales
from .kernel_model import (
    KINDS,
    KernelModel,
    Problem,
    Projection,
    RidgeVote,
    SphereVote,
    Vote,
    scores_of,
)
from .kernel_tuning import TuningRows, learn_projection
from .kernels import BLOCK
from .projections import spread_over

#: The most rows that a metric is learned from, and the most inputs that are turned.
_LEARNERS = 6144
_TURNED = 512
#: The second half's fits are left out beyond so many units, as the link then has enough without.
_FEW = 3000
#: Up to so many, they stay if a ridge is this small. A fit then rests on near rows, which a cell's
#: border may hide, and the second fit has other borders.
_MANY = 20_000
_SHARP = 0.02
#: The folds in which groups are left out.
_FOLDS = 5


class Task(NamedTuple):
    """What differs between classes and numbers."""

    #: Each row's place among the sorted labels, and the numbers that are fitted for it.
    codes: ndarray
    targets: ndarray
    #: The targets that the metrics learn from, and how many of them vary freely.
    tuned: slice
    outputs: int
    kinds: Collection[str]
    least_ridge: float
    #: What the learned ridge is multiplied by.
    caution: float
    #: Fits the link to the scores of some cases, given a training row of each, and their weights.
    link: Callable[[ndarray, ndarray, ndarray], Link | Blend]


def classification(codes: ndarray) -> Task:
    """Return the task of telling classes, of which each has a row."""
    count = int(codes.max()) + 1
    check_memory(
        160 * len(codes) * count,
        f"The scores of {len(codes):,} rows in {count:,} classes",
        "Merge the rare classes, or use KNNClassifier.",
    )

    def link(scores: ndarray, rows: ndarray, weights: ndarray) -> Link:
        return Link.fit(scores, codes[rows], weights)

    # The likelihood takes labels for Gaussian, and mistakes some of their noise for detail.
    targets = class_targets(codes, count)
    return Task(codes, targets, slice(None), max(count - 1, 1), KINDS, 1e-2, 2, link)


def regression(values: ndarray, weights: ndarray) -> Task:
    """Return the task of predicting the columns of ``values``."""
    scales = Scales.fit(values, weights / weights.max())
    codes = np.unique(values, axis=0, return_inverse=True)[1]
    width = values.shape[1]

    def link(scores: ndarray, rows: ndarray, weights: ndarray) -> Blend:
        return Blend.fit(scales, scores, values[rows], weights)

    logs = slice(width, None)  # A few large values would sway a metric that saw the z-scores.
    kinds = [name for name in KINDS if name != "spheres"]
    return Task(codes, scales(values), logs, width, kinds, 1e-4, 1, link)


class Training(NamedTuple):
    """A model, each training row's leave-one-out answer, and each column's weight."""

    model: KernelModel
    left_out: ndarray
    column_weights: ndarray
    #: A training row for each case that its metric never saw, and that case's weight.
    tests: ndarray
    test_weights: ndarray
    data: Distinct

    def units_of(self, rows: ndarray) -> ndarray:
        return self.data.units[self.data.cases.row[self.data.case_of[rows]]]


def _centers(labels: ndarray, most: int | None) -> ndarray:
    """Choose among rows in class order. A class's share goes by the square root of its size."""
    sizes = np.bincount(labels)
    places = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels]
    return np.sort(np.argsort(places / np.sqrt(sizes[labels]), stable=True)[:most])


def _fit_all(
    task: Task, data: Distinct, encoding: Encoding, halves: list[ndarray], centers: ndarray
) -> dict[str, list[tuple[Vote, ndarray]]]:
    """For each kind, return the fit and its rows' leave-one-out scores for one half or both."""
    n = len(data.rows)
    kinds = [k for k in task.kinds if not KINDS[k].turned or len(encoding.sources) <= _TURNED]
    learned: dict[tuple[str, int], tuple[Projection, float]] = {}

    def learn(job: tuple[str, int]) -> None:
        kind = KINDS[job[0]]
        rows = halves[job[1]]
        sample = TuningRows(
            encoding(data.rows[rows], kind.ranked),
            encoding.sources,
            data.targets[rows, task.tuned],
            data.weights[rows],
            task.outputs,
            data.rows[rows].T[encoding.crowded],
        )
        learned[job] = learn_projection(kind, sample, task.least_ridge)

    def learn_halves(*which: int) -> None:
        jobs = [(name, half) for name in kinds if name != "spheres" for half in which]
        list(in_threads(learn, jobs, usable_threads()))

    def solve(name: str, half: int) -> tuple[Vote, ndarray]:
        kind = KINDS[name]
        projection, ridge = learned["euclidean" if name == "spheres" else name, half]
        points = projection(encoding(data.rows, kind.ranked)).astype(data.rows.dtype)

        def fit(some: Any, centers: ndarray) -> tuple[Vote, ndarray]:
            problem = Problem(
                projection, points[some], data.targets[some], data.weights[some], centers
            )
            if name == "spheres":
                return SphereVote.fit(problem)
            return RidgeVote.fit(kind.kernel, problem, task.caution * ridge)

        vote, scores = fit(slice(None), centers)
        if data.units.max() + 1 < n:  # Units of several rows leave a fold at a time.
            for fold in np.unique(data.units % _FOLDS):
                held = data.units % _FOLDS == fold
                rest = fit(~held, spread_over(n - held.sum(), len(centers)))[0]
                scores[held] = scores_of(rest, kind.kernel, points[held])
        return vote, scores

    learn_halves(0)
    is_sharp = min(ridge for _, ridge in learned.values()) < _SHARP
    count = 2 if 0 < data.units.max() < (_MANY if is_sharp else _FEW) else 1
    learn_halves(*range(1, count))
    return {name: [solve(name, half) for half in range(count)] for name in kinds}


def _column_weights(model: KernelModel, width: int) -> ndarray:
    """Return each column's mean share of the variance of the mapped centres."""
    unturned = "manhattan", "euclidean"
    fits = [fit for name, some in model.fits.items() for fit in some if name in unturned]
    columns = model.encoding.columns(width)
    spreads = np.array([np.bincount(columns, f.centers.var(0, float), width) for f in fits])
    totals = spreads.sum(axis=1, keepdims=True)
    return np.mean(spreads / np.where(totals > 0, totals, 1), axis=0)


def fit_kernel_model(table: TrainingRows, task: Task, most: int | None) -> Training:
    """Fit with at ``most`` so many centres. The model's labels are the centres' codes."""
    data = merge_copies(table, task.codes, task.targets)
    encoding = Encoding.fit(data.rows, data.weights, table.coded, table.dated)
    labels = task.codes[data.first]
    n = len(labels)
    width = len(encoding.sources)
    check_memory(
        n * (16 * BLOCK + 96 * width + 96 * data.targets.shape[1]),
        f"A fit of {n:,} rows of {width:,} inputs",
        "Take a sample of the rows, or drop columns that have many categories.",
    )
    centers = _centers(labels, most) if "spheres" in task.kinds else spread_over(n, most)
    halves = [np.flatnonzero(data.units % 2 == half) for half in range(min(n, 2))]
    halves = [half[spread_over(len(half), _LEARNERS)] for half in halves]
    with serial_blas():
        found = _fit_all(task, data, encoding, halves, centers)
    fits = {name: tuple(fit for fit, _ in pairs) for name, pairs in found.items()}
    seen = np.isin(data.units, data.units[halves[0]])
    scores = np.stack([np.where(seen[:, None], p[-1][1], p[0][1]) for p in found.values()])
    scores, seen = scores[:, data.cases.row], seen[data.cases.row]
    fair = ~seen | (n == 1 or len(fits["manhattan"]) == 2)
    tests = np.unique(data.case_of, return_index=True)[1][fair]
    link = task.link(scores[:, fair], tests, data.cases.weight[fair])

    model = KernelModel(
        encoding, fits, link, data.first[centers], labels[centers], data.rows[centers]
    )
    column_weights = _column_weights(model, table.rows.shape[1])
    left_out = link(scores)[data.case_of]
    return Training(
        model.pruned().with_centers(),
        left_out,
        column_weights,
        tests,
        data.cases.weight[fair],
        data,
    )
