"""Learning a kernel's metric and its ridge, by the marginal likelihood of a Gaussian process.

Its slope in a log weight is what the weight explains less what it costs. As in MacKay (1992), a
step goes by the ratio of the two, which needs a few steps where gradient ascent needs dozens. A
prior shrinks the weights of a column's pieces together, and the columns' together.

The likelihood is a sum over blocks of rows, so that its cost is linear. The first step's blocks are
spread over the table. Later ones hold near rows, which show the fine detail that a whole fit uses.
Where a column has many categories, the early steps also take blocks in its order: only rows that
share a rare category can show that it matters, and they would seldom meet in a block by chance.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.linalg import eigh
from scipy.special import exprel

from .cells import Cells
from .kernel_model import Kind, Projection
from .kernels import BLOCK, evidence, values
from .projections import spread_over

#: The first ridge and the largest, and the power of its ratio that a step takes.
_RIDGE = 0.1
_LARGEST_RIDGE = 10
_RIDGE_STEP = 1.5
#: The most that a step changes a logarithm.
_STRIDE = 2
#: The most blocks in a step, but for the last few steps, which take all.
_EARLY_BLOCKS = 8
_FULL_STEPS = 2
#: What is added to the variances of rows with like targets, to steady the discriminant axes.
_SHRINKAGE = 0.05
#: Rounding decides how axes whose eigenvalues are this close are turned, so they share one weight.
_SAME_EIGENVALUE = 1e-4


class TuningRows(NamedTuple):
    """Rows in the order of their labels, from which a metric is learned."""

    inputs: ndarray
    #: The column that each input comes from.
    sources: ndarray
    targets: ndarray
    weights: ndarray
    #: How many of the targets vary freely.
    outputs: int
    #: The columns that have many categories, as (columns, rows) codes.
    crowded: ndarray


def _discriminant_axes(inputs: ndarray, targets: ndarray) -> tuple[ndarray, ndarray]:
    """Return Fisher's axes and the others, along which like targets have a variance of 1.

    A number for each axis is returned too, which those of one eigenvalue share.
    """
    n, width = inputs.shape
    centred = inputs - inputs.mean(axis=0)
    design = targets - targets.mean(axis=0)
    means = design @ np.linalg.lstsq(design, centred, rcond=1e-6)[0]
    between, within = (a.T @ a / n for a in (means, centred - means))
    ratios, axes = eigh(between + 1e-6 * np.eye(width), within + _SHRINKAGE * np.eye(width))
    return axes, np.cumsum(np.diff(ratios, prepend=ratios[0]) > _SAME_EIGENVALUE * ratios)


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


def _blocks(kind: Kind, points: ndarray, crowded: ndarray, step: int) -> list[ndarray]:
    """Choose the blocks of rows that a step learns from."""
    count = -(-len(points) // BLOCK)
    spread = [np.arange(first, len(points), count) for first in range(count)]
    parts = Cells.fit(points, BLOCK).all_members() if step else spread
    if step >= kind.steps - _FULL_STEPS:
        return parts
    ways = [parts, *(np.array_split(codes.argsort(stable=True), count) for codes in crowded)]
    stride = min(count, -(-count * len(ways) // _EARLY_BLOCKS))
    return [rows for way in ways for rows in way[step % stride :: stride]]


def _slopes(
    kind: Kind, sample: TuningRows, projection: Projection, ridge: float, step: int
) -> tuple[ndarray, float]:
    """Return what each weight explains and costs, and that ratio for the noise over the signal."""
    inputs, _, targets, weights, outputs, crowded = sample
    points = projection(inputs)
    terms = np.zeros((2, *projection.weights.shape))
    sums = np.zeros(4)
    for rows in _blocks(kind, points, crowded, step):
        noise = ridge / weights[rows]
        size, of_noise, of_points = evidence(kind.kernel, points[rows], targets[rows], noise)
        sums += [size, len(rows), *of_noise]
        pieces = inputs[rows].clip(projection.edges[:-1, None], projection.edges[1:, None])
        terms += np.einsum("pij,tji->tpj", pieces, of_points)
    size, n, explained, cost = np.maximum(sums, 1e-12)
    terms[0] *= n / size
    ratio = explained / cost * max(n - cost, 1e-12) / max(size - explained, 1e-12 * size)
    return outputs / kind.kernel.power * terms * projection.weights, ratio


def learn_projection(
    kind: Kind, sample: TuningRows, least_ridge: float
) -> tuple[Projection, float]:
    """Return the map that gives the metric, and the ridge."""
    inputs, sources, targets, _, outputs, _ = sample
    n, width = inputs.shape
    axes, alike = _discriminant_axes(inputs, targets) if kind.turned else (None, np.arange(width))
    inputs = inputs if axes is None else inputs @ axes
    columns = np.arange(width) if kind.turned else np.unique(sources, return_inverse=True)[1]
    edges = np.quantile(inputs, np.linspace(0, 1, kind.pieces + 1), axis=0, method="nearest")
    edges[0] = -np.inf
    edges[-1] = np.inf

    some = inputs[spread_over(n, BLOCK)]
    gaps = np.triu(values(kind.kernel, some, some, distances=True), 1)
    start = kind.reach / max(2 * gaps.mean(), 1e-3)
    logs = np.zeros((kind.pieces, width))
    firsts = np.unique(alike, return_index=True)[1]
    ridge = _RIDGE
    projection = Projection(None, edges, np.full_like(logs, start))
    for step in range(kind.steps if n > 2 and np.ptp(targets, axis=0).any() else 0):
        terms, ratio = _slopes(kind, sample._replace(inputs=inputs), projection, ridge, step)
        shared = np.add.reduceat(terms, firsts, axis=2) / np.bincount(alike)
        gain, cost = np.maximum(shared[..., alike], 1e-6)
        move = np.log(gain / cost)
        curvature = cost * exprel(move)
        # A column that many rows resolve responds less than in proportion to its weight.
        resolved = np.bincount(columns, curvature.sum(axis=0))[columns] * 2 / outputs
        damping = np.minimum(1, 1.5 / np.sqrt(resolved))
        aim = _shrunk(logs + move / damping, curvature * damping, columns, kind)
        logs = aim.clip(logs - _STRIDE, logs + _STRIDE)
        projection = projection._replace(weights=start * np.exp(logs / kind.kernel.power))
        ridge *= np.exp(np.clip(_RIDGE_STEP * np.log(ratio), -_STRIDE, _STRIDE))
        ridge = float(np.clip(ridge, least_ridge, _LARGEST_RIDGE))
    return projection._replace(axes=axes), ridge
