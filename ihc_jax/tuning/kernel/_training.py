"""Fitting the whole model: the metrics, the votes, and the link.

A metric that has seen a row's label flatters that row's leave-one-out score, and the link would
then trust the kernel that overfits most. So each half of the rows learns a metric for a fit to all
rows, and a row's score comes from the fit whose metric the other half learned.
"""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ihc_jax.common import check_memory
from ihc_jax.search import in_threads, usable_threads
from ihc_jax.tuning._nca import spread_over
from ihc_jax.tuning.kernel._distinct import Distinct, merge_copies
from ihc_jax.tuning.kernel._encoding import Encoding
from ihc_jax.tuning.kernel._kernels import KINDS, Projection
from ihc_jax.tuning.kernel._likelihood import learn_projection
from ihc_jax.tuning.kernel._link import Link
from ihc_jax.tuning.kernel._model import KernelModel
from ihc_jax.tuning.kernel._votes import Problem, RidgeVote, SphereVote

#: The most rows that a metric is learned from, and the most inputs that are turned.
_LEARNERS, _TURNED = 6144, 512
#: The likelihood takes labels for Gaussian, and mistakes some of their noise for detail.
_CAUTION = 2
#: Up to so many rows, the threads of BLAS spend longer waiting for each other than they save.
_SMALL = 1536
#: Its limit is the whole process's, so two fits must not set and restore it at once.
_LIMITING = threading.Lock()
_blas = functools.cache(lambda: ThreadpoolController().select(user_api="blas"))


class Training(NamedTuple):
    """A model, each training row's leave-one-out log probabilities, and each column's weight."""

    model: KernelModel
    left_out: NDArray[Any]
    column_weights: NDArray[Any]


def _centers(labels: NDArray[Any], most: int) -> NDArray[np.intp]:
    """Choose among rows in class order. A class's share goes by the square root of its size."""
    sizes = np.bincount(labels)
    places = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels]
    return np.sort(np.argsort(places / np.sqrt(sizes[labels]), stable=True)[:most])


def _each(function: Callable[..., Any], jobs: list[Any], small: bool) -> list[Any]:
    """Call a function on each job's arguments. Small jobs get a core each, and large ones all."""
    if not small:
        return [function(*job) for job in jobs]
    results: list[Any] = []
    threads = usable_threads()
    with _LIMITING, _blas().limit(limits=1):
        in_threads(lambda job: function(*job), jobs, threads, results.append)
    return results


def _fit_all(
    names: list[str], data: Distinct, encoding: Encoding, learners: list[Any], centers: Any
) -> list[tuple[RidgeVote | SphereVote, NDArray[Any]]]:
    """Return a fit and its cases' leave-one-out scores, for each kind and each set of learners."""

    def learn(name: str, half: int) -> tuple[Projection, float]:
        rows, kind = learners[half], KINDS[name]
        known = encoding(data.rows[rows], kind.ranked), encoding.sources, data.targets[rows]
        return learn_projection(kind, *known, data.weights[rows], data.rows.dtype)

    def solve(name: str, half: int) -> tuple[RidgeVote | SphereVote, NDArray[Any]]:
        kind = KINDS[name]
        projection, ridge = learned["euclidean" if name == "spheres" else name, half]
        points = projection(encoding(data.rows, kind.ranked)).astype(data.rows.dtype)
        problem = Problem(projection, points, data.targets, data.weights, centers, data.cases)
        if name == "spheres":
            return SphereVote.fit(kind, problem)
        return RidgeVote.fit(kind, problem, _CAUTION * ridge)

    jobs = [*itertools.product(names, range(len(learners)))]
    own = [job for job in jobs if job[0] != "spheres"]
    learned = dict(zip(own, _each(learn, own, small=True), strict=True))
    return _each(solve, jobs, small=len(data.rows) <= _SMALL)


def _column_weights(fits: list[Any], sources: NDArray[np.intp], width: int) -> NDArray[Any]:
    """Return each column's mean share of the variance of the mapped centres."""
    spreads = np.array([np.bincount(sources, f.centers.var(0, dtype=float), width) for f in fits])
    totals = spreads.sum(axis=1, keepdims=True)
    return np.asarray(np.mean(spreads / np.where(totals > 0, totals, 1), axis=0))


def fit_kernel_model(
    rows: NDArray[Any], coded: list[int], codes: NDArray[Any], weights: NDArray[Any], most: int
) -> Training:
    """Fit to rows with positive weights, of which every class has one, with ``most`` centres."""
    n_classes = int(codes.max()) + 1
    check_memory(
        160 * len(rows) * n_classes,
        f"The scores of {len(rows):,} rows in {n_classes:,} classes",
        "Merge the rare classes, or use KNNClassifier.",
    )
    data = merge_copies(rows, coded, codes, weights, n_classes)
    encoding, labels = Encoding.fit(data.rows, data.weights, coded), data.targets.argmax(axis=1)
    n, width, centers = len(labels), len(encoding.sources), _centers(labels, most)
    check_memory(
        48 * (len(centers) ** 2 + n * width),
        f"A fit of {n:,} rows of {width:,} inputs on {len(centers):,} centres",
        "Lower max_centers, or drop columns that have many categories.",
    )
    # With rows to spare, one metric will do, and the link learns from the rows that it never saw.
    halves = [np.arange(first, n, 2) for first in range(2 if 1 < n == len(centers) else 1)]
    learners = [half[spread_over(len(half), _LEARNERS)] for half in halves]
    seen = np.isin(data.cases.row, learners[0])
    fair = ~seen | (n == len(centers))

    kinds = [name for name, kind in KINDS.items() if not kind.turned or width <= _TURNED]
    found = iter(_fit_all(kinds, data, encoding, learners, centers))
    fits, scores = {}, np.empty((len(kinds), *data.cases.targets.shape))
    for name, left_out in zip(kinds, scores, strict=True):
        fits[name], versions = zip(*itertools.islice(found, len(learners)), strict=True)
        left_out[:] = np.where(seen[:, None], versions[-1], versions[0])
    link = Link.fit(scores[:, fair], data.cases.label[fair], data.cases.weight[fair])

    used = link.slopes.sum(axis=0) > 0
    model = KernelModel(
        encoding,
        {name: fits[name] for name, kept in zip(kinds, used, strict=True) if kept},
        link._replace(slopes=link.slopes[:, used]),
        data.first[centers],
        labels[centers],
    )
    unturned = [*fits["manhattan"], *fits["euclidean"]]
    column_weights = _column_weights(unturned, encoding.sources, rows.shape[1])
    return Training(model, link(scores)[data.case_of], column_weights)
