"""Fitting a sum of kernels to a raw table: the metrics, the votes, and the link.

A kernel's weights and its ridge are learned by the marginal likelihood of a Gaussian process. Its
slope in a log weight is what the weight explains less what it costs. As in MacKay (1992), a step
goes by the ratio of the two, which needs a few steps where gradient ascent needs dozens. A prior
shrinks the weights of a column's pieces together, and the columns' together.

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
from numpy import ndarray
from numpy.typing import DTypeLike
from scipy.linalg import eigh
from scipy.special import exprel
from threadpoolctl import ThreadpoolController

from ihc_jax.common._runtime import check_memory, in_threads
from ihc_jax.learning._encoding import Distinct, Encoding, merge_copies
from ihc_jax.learning._kernel_model import (
    KINDS,
    KernelModel,
    Kind,
    Link,
    Problem,
    Projection,
    RidgeVote,
    SphereVote,
    inverse,
)
from ihc_jax.learning._projections import spread_over
from ihc_jax.search._devices import usable_threads

#: The likelihood is a sum over blocks of at most so many rows, so that its cost is linear.
_BLOCK = 768
#: The first ridge, and its limits.
_RIDGE = 0.1
_RIDGES = (1e-4, 10)
#: What is added to the variances within the classes, to steady the discriminant axes.
_SHRINKAGE = 0.05


def _discriminant_axes(inputs: ndarray, labels: ndarray) -> ndarray:
    """Return Fisher's axes, and then the others, along which the classes have a variance of 1."""
    means = np.empty_like(inputs)
    n, width = inputs.shape
    for label in np.unique(labels):
        means[labels == label] = inputs[labels == label].mean(axis=0)
    between, within = (a.T @ a / n for a in (means - inputs.mean(axis=0), inputs - means))
    return eigh(between + 1e-6 * np.eye(width), within + _SHRINKAGE * np.eye(width))[1]


def _shrunk(estimates: ndarray, precisions: ndarray, columns: ndarray, kind: Kind) -> ndarray:
    """Return the posterior means of (pieces, inputs) log weights, from noisy estimates of them."""
    of_all, of_column, of_piece = kind.variances
    piece = 1 / (1 / precisions + of_piece)
    total = np.bincount(columns, piece.sum(axis=0))
    means = np.bincount(columns, (piece * estimates).sum(axis=0)) / total
    column = 1 / (1 / total + of_column)
    overall = column @ means / (column.sum() + 1 / of_all)
    common = (overall + of_column * column * (means - overall))[columns]
    return common + of_piece * piece * (estimates - common)


def learn_projection(
    kind: Kind,
    inputs: ndarray,
    sources: ndarray,
    targets: ndarray,
    weights: ndarray,
    dtype: DTypeLike,
) -> tuple[Projection, float]:
    """Return the map and the ridge for rows in class order. ``sources`` are the inputs' columns."""
    n, width = inputs.shape
    outputs = max(targets.shape[1] - 1, 1)
    axes = _discriminant_axes(inputs, targets.argmax(axis=1)) if kind.turned else None
    inputs = inputs if axes is None else inputs @ axes
    columns = np.arange(width) if kind.turned else np.unique(sources, return_inverse=True)[1]
    edges = np.quantile(inputs, np.linspace(0, 1, kind.pieces + 1), axis=0, method="nearest")
    edges[0] = -np.inf
    edges[-1] = np.inf

    some = inputs[spread_over(n, 256)].astype(dtype)
    start = kind.reach / max(kind.distances(some, some).mean(), 1e-3)
    logs = np.zeros((kind.pieces, width))
    ridge = _RIDGE
    count = -(-n // _BLOCK)
    projection = Projection(None, edges, np.full_like(logs, start))
    for _ in range(kind.steps if n > 2 and np.ptp(targets, axis=0).any() else 0):
        terms = np.zeros((2, *logs.shape))
        sums = np.zeros(3)
        for block in (slice(first, None, count) for first in range(count)):
            points = projection(inputs[block]).astype(dtype)
            kernel, decay = kind.profile(kind.distances(points, points))
            precision = inverse(kernel, ridge / weights[block])
            votes = precision @ targets[block]
            noise = np.stack([(votes**2).sum(axis=1), precision.diagonal()]) @ (1 / weights[block])
            sums += [np.vdot(votes, targets[block]) / n, *noise]
            pieces = inputs[block].clip(edges[:-1, None], edges[1:, None])
            for term, matrix in zip(terms, (votes @ votes.T, precision), strict=True):
                matrix *= decay
                term += np.einsum("pij,ij->pj", pieces, kind.slopes(points, matrix))
        variance, fit_by_noise, cost_of_noise = sums
        terms[0] /= variance
        gain, cost = np.maximum(outputs / kind.power * terms * projection.weights, 1e-6)
        step = np.log(gain / cost)
        curvature = cost * exprel(step)
        # A column that many rows resolve responds less than in proportion to its weight.
        resolved = np.bincount(columns, curvature.sum(axis=0))[columns] * 2 / outputs
        damping = np.minimum(1, 1.5 / np.sqrt(resolved))
        aim = _shrunk(logs + step / damping, curvature * damping, columns, kind)
        logs = aim.clip(logs - 2, logs + 2)
        projection = projection._replace(weights=start * np.exp(logs / kind.power))
        ridge = float(np.clip(ridge * (fit_by_noise / variance / cost_of_noise) ** 2, *_RIDGES))
    return projection._replace(axes=axes), ridge


#: The most rows that a metric is learned from, and the most inputs that are turned.
_LEARNERS = 6144
_TURNED = 512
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
    left_out: ndarray
    column_weights: ndarray


def _centers(labels: ndarray, most: int) -> ndarray:
    """Choose among rows in class order. A class's share goes by the square root of its size."""
    sizes = np.bincount(labels)
    places = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels]
    return np.sort(np.argsort(places / np.sqrt(sizes[labels]), stable=True)[:most])


def _each(function: Callable[..., Any], jobs: list[Any], small: bool) -> list[Any]:
    """Call a function on each job's arguments. Small jobs get a core each, and large ones all."""
    if not small:
        return [function(*job) for job in jobs]
    threads = usable_threads()
    with _LIMITING, _blas().limit(limits=1):
        return list(in_threads(lambda job: function(*job), jobs, threads))


def _fit_all(
    names: list[str], data: Distinct, encoding: Encoding, learners: list[Any], centers: ndarray
) -> list[tuple[RidgeVote | SphereVote, ndarray]]:
    """Return a fit and its cases' leave-one-out scores, for each kind and each set of learners."""

    def learn(name: str, half: int) -> tuple[Projection, float]:
        rows = learners[half]
        kind = KINDS[name]
        known = encoding(data.rows[rows], kind.ranked), encoding.sources, data.targets[rows]
        return learn_projection(kind, *known, data.weights[rows], data.rows.dtype)

    def solve(name: str, half: int) -> tuple[RidgeVote | SphereVote, ndarray]:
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


def _column_weights(fits: list[Any], sources: ndarray, width: int) -> ndarray:
    """Return each column's mean share of the variance of the mapped centres."""
    spreads = np.array([np.bincount(sources, f.centers.var(0, dtype=float), width) for f in fits])
    totals = spreads.sum(axis=1, keepdims=True)
    return np.mean(spreads / np.where(totals > 0, totals, 1), axis=0)


def fit_kernel_model(
    rows: ndarray, coded: list[int], codes: ndarray, weights: ndarray, most: int
) -> Training:
    """Fit to rows with positive weights, of which every class has one, with ``most`` centres."""
    n_classes = int(codes.max()) + 1
    check_memory(
        160 * len(rows) * n_classes,
        f"The scores of {len(rows):,} rows in {n_classes:,} classes",
        "Merge the rare classes, or use KNNClassifier.",
    )
    data = merge_copies(rows, coded, codes, weights, n_classes)
    encoding = Encoding.fit(data.rows, data.weights, coded)
    labels = data.targets.argmax(axis=1)
    n = len(labels)
    width = len(encoding.sources)
    centers = _centers(labels, most)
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
    fits = {}
    scores = np.empty((len(kinds), *data.cases.targets.shape))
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
