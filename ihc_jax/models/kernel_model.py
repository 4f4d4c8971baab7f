"""A fitted sum of kernels, its parts, and what it can be asked.

The rows are cut into cells of near ones, and a query hears the rows of its own cell. They vote in
two ways: with learned votes, and as spheres with their own labels. Either way a query's scores are
a weighted sum of the rows' targets. ``weigher`` gives those weights.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.special import softmax

from ..common import in_threads, on_cpu, serial_blas, usable_threads
from ..cpu.index import Index
from ..functions.spheres import Enemies, nearest_enemies
from ..metrics import Precomputed
from .cells import Cells
from .encoding import Encoding
from .kernel_links import Blend, Link
from .kernels import BLOCK, JITTER, LAPLACE, MATERN, Kernel, blocks, smoother, solve, sums, values
from .projections import spread_over


class Projection(NamedTuple):
    """Turns the inputs, if it has axes, and then stretches each piece of each one's range."""

    axes: ndarray | None
    #: The ends of the pieces, as (pieces + 1, inputs), and their weights, as (pieces, inputs).
    edges: ndarray
    weights: ndarray

    def __call__(self, inputs: ndarray) -> ndarray:
        inputs = inputs if self.axes is None else inputs @ self.axes
        pieces = zip(self.edges[:-1], self.edges[1:], self.weights, strict=True)
        return np.asarray(sum(inputs.clip(low, high) * weight for low, high, weight in pieces))


class Kind(NamedTuple):
    """A kernel, and how its metric is learned."""

    kernel: Kernel
    #: The rank's share in a number.
    ranked: float
    #: The pieces of an input's range, each with a weight, and whether the inputs are turned first.
    pieces: int
    turned: bool
    #: The mean distance before learning, and the steps of learning.
    reach: float
    steps: int
    #: The prior variances of the log weights: common to all, to a column, and of a piece alone.
    variances: tuple[float, float, float]


_SMOOTH = Kind(MATERN, 0.5, 1, False, 2 / 3, 6, (0.5, 2, 0.25))

#: Their names are in saved files, whose predictions rest on each one's kernel and rank.
KINDS = {
    # A product of one kernel for each input, with learned steps in it, as trees have.
    "manhattan": Kind(LAPLACE, 0.75, 8, False, 1 / 4, 7, (0.01, 2, 1.25)),
    # For smooth borders.
    "euclidean": _SMOOTH,
    # For borders and trends that cut across correlated columns.
    "discriminant": _SMOOTH._replace(ranked=0.25, turned=True, steps=3),
    # The vote of the spheres, which borrows the metric that "euclidean" learned.
    "spheres": _SMOOTH,
}


Weigher = Callable[[ndarray], ndarray]


class Problem(NamedTuple):
    """Mapped rows with their targets and weights, and the places of the centres."""

    projection: Projection
    points: ndarray
    targets: ndarray
    weights: ndarray
    centers: ndarray


class RidgeVote(NamedTuple):
    """Kernel ridge regression. ``noise`` is the ridge over each centre's weight."""

    projection: Projection
    centers: ndarray
    noise: ndarray
    votes: ndarray
    cells: Cells = Cells()
    #: The centres that every cell hears, and their votes, as (cells, shared, targets).
    shared: ndarray = np.zeros(0, int)
    shared_votes: ndarray | None = None

    @classmethod
    def fit(cls, kernel: Kernel, problem: Problem, ridge: float) -> tuple[Self, ndarray]:
        """Return the fit, and the leave-one-out scores of the rows."""
        projection, points, targets, weights, centers = problem
        noise = ridge / weights
        stored = points[centers]
        cells = Cells.fit(stored)
        members = cells.all_members()
        shared = np.concatenate(members)[spread_over(len(centers), BLOCK)]
        groups = [centers[own] for own in members]
        votes, through, leverages = solve(kernel, points, targets, noise, groups, centers[shared])
        fit = cls(projection, stored, noise[centers], votes[centers], cells, shared, through)
        fitted = targets - (noise[:, None] + JITTER) * votes
        own = np.minimum(leverages, 1 - 1e-9)[:, None]
        without = (fitted - own * targets) / (1 - own)
        # A row that is no centre was fitted by the shared ones. As a query it hears its cell too.
        loose = np.delete(np.arange(len(points)), centers)
        without[loose] += scores_of(fit, kernel, points[loose]) - fitted[loose]
        return fit, without

    def scores(self, kernel: Kernel, points: ndarray, cell: int) -> ndarray:
        own = self.cells.members(cell)
        centers, votes = self.centers[own], self.votes[own]
        if self.shared_votes is not None:
            centers = np.vstack([centers, self.centers[self.shared]])
            votes = np.vstack([votes, self.shared_votes[cell]])
        return sums(kernel, points, centers, votes)

    def weigher(self, kernel: Kernel, cell: int) -> Weigher:
        own = self.cells.members(cell)
        return smoother(kernel, self.centers[own], self.noise[own])


class SphereVote(NamedTuple):
    """A soft form of IHC at gravity 1: a softmax of minus the distance to each sphere's surface."""

    projection: Projection
    centers: ndarray
    #: Each centre's radius over the temperature, plus the logarithm of its weight.
    offsets: ndarray
    temperature: float
    votes: ndarray
    cells: Cells = Cells()

    @classmethod
    def fit(cls, problem: Problem) -> tuple[Self, ndarray]:
        """Return the fit, and the leave-one-out scores of the rows."""
        projection, points, targets, weights, centers = problem
        stored = points[centers]
        votes = targets[centers]
        logs = np.log(weights[centers])
        cells = Cells.fit(stored)
        enemies = [_enemies(stored[own], votes[own].argmax(axis=1)) for own in cells.all_members()]
        radii = np.empty(len(centers))
        for cell, found in enumerate(enemies):
            radii[cells.members(cell)] = found.value
        temperature = float(np.median(radii[radii > 0] if radii.any() else 0)) / 3 + 1e-4
        without = np.empty_like(targets)
        for cell, rows in cells.route(points):
            own = cells.members(cell)
            is_own = rows[:, None] == centers[own]
            # A row that is left out also stops limiting the others' radii.
            gone = np.where(is_own.any(axis=1), is_own.argmax(axis=1), -1)[:, None]
            distances = values(MATERN, points[rows], stored[own], distances=True)
            logits = (enemies[cell].without(gone) - distances) / temperature + logs[own]
            without[rows] = softmax(logits - 1e300 * is_own, axis=1) @ votes[own]
        offsets = radii / temperature + logs
        return cls(projection, stored, offsets, temperature, votes, cells), without

    def scores(self, kernel: Kernel, points: ndarray, cell: int) -> ndarray:
        return self.weigher(kernel, cell)(points) @ self.votes[self.cells.members(cell)]

    def weigher(self, kernel: Kernel, cell: int) -> Weigher:
        own = self.cells.members(cell)

        def weigh(points: ndarray) -> ndarray:
            distances = values(kernel, points, self.centers[own], distances=True)
            return softmax(self.offsets[own] - distances / self.temperature, axis=1)

        return weigh


def _enemies(points: ndarray, labels: ndarray) -> Enemies:
    """Return the radii within one cell, with 0 for an infinite one."""
    index = Index(
        Precomputed(), values(MATERN, points, points, distances=True), labels.astype(np.int32)
    )
    with on_cpu():
        return nearest_enemies(index).pulls(1, 1)


Vote = RidgeVote | SphereVote


def scores_of(vote: Vote, kernel: Kernel, points: ndarray) -> ndarray:
    """Return the scores that mapped rows get from their cells."""
    scores = np.empty((len(points), vote.votes.shape[1]))
    for cell, some in vote.cells.route(points, 8 * BLOCK):
        scores[some] = vote.scores(kernel, points[some], cell)
    return scores


#: The numbers that are held at one time for a block of queries.
_HELD = 2**23
#: The cells whose inverse is kept while queries are explained.
_KEPT = 128
#: The share of the answer below which a kind is dropped.
_NO_SAY = 1e-8


class KernelModel(NamedTuple):
    """For each kind of kernel, fits whose scores are averaged. The link pools the kinds."""

    encoding: Encoding
    fits: dict[str, tuple[Vote, ...]]
    link: Link | Blend
    #: Each centre's place among the training rows, and its commonest label or target.
    indices: ndarray
    labels: ndarray
    #: The centres as rows of the table. The models of earlier releases lack them.
    rows: ndarray | None = None

    def with_centers(self, held: bool = True) -> Self:
        """Map the rows to each fit's centres or, unless those are ``held``, leave them out."""
        if self.rows is None:
            return self
        mapped = (points for *_, points in self._mapped(self.rows[: None if held else 0]))
        fits = {k: tuple(f._replace(centers=next(mapped)) for f in v) for k, v in self.fits.items()}
        return self._replace(fits=fits)

    def pruned(self) -> Self:
        """Return the model without the kinds that have no say."""
        used = self.link.shares > _NO_SAY
        fits = dict(itertools.compress(self.fits.items(), used))
        return self._replace(fits=fits, link=self.link._replace(slopes=self.link.slopes[:, used]))

    def _mapped(self, rows: ndarray) -> Iterator[tuple[int, Kernel, Vote, ndarray]]:
        """Yield each fit with its kind's place and kernel, and the rows as it measures them."""
        scores, ranks = self.encoding(rows, 0), self.encoding(rows, 1)
        for place, (name, fits) in enumerate(self.fits.items()):
            inputs = (1 - KINDS[name].ranked) * scores + KINDS[name].ranked * ranks
            for fit in fits:
                yield place, KINDS[name].kernel, fit, fit.projection(inputs).astype(rows.dtype)

    def __call__(self, rows: ndarray) -> ndarray:
        """Return the link's answer for each row: log probabilities, or numbers."""
        some = next(iter(self.fits.values()))
        outputs = some[0].votes.shape[1]
        found = np.empty((len(rows), len(self.link.offsets)))
        threads = usable_threads() if len(rows) > BLOCK else 1
        for block in blocks(
            len(rows), _HELD // 4 // (4 * outputs + len(self.encoding.sources)) + 1
        ):
            with serial_blas():
                mapped = [(f, kernel, points) for _, kernel, f, points in self._mapped(rows[block])]
                each = [*in_threads(lambda one: scores_of(*one), mapped, threads)]
            found[block] = self.link(
                np.reshape(each, (len(self.fits), len(some), -1, outputs)).mean(1)
            )
        return found

    def influences(self, rows: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield the places of some rows, with the weight of each centre's target in their scores.

        The kinds count by their slopes in the link. Near rows come together, to share their cells.
        """
        votes = [(KINDS[name].kernel, fit) for name, fits in self.fits.items() for fit in fits]
        shares = self.link.shares * len(self.fits) / len(votes)
        centers = np.arange(len(self.indices))

        @functools.lru_cache(_KEPT)
        def weigher(number: int, cell: int) -> Weigher:
            kernel, fit = votes[number]
            return fit.weigher(kernel, cell)

        _, _, first, points = next(self._mapped(rows))
        order = np.concatenate([some for _, some in first.cells.route(points)])
        for block in blocks(len(rows), _HELD // (len(centers) + len(self.encoding.sources)) + 1):
            found = np.zeros((len(order[block]), len(centers)))
            for number, (place, _, fit, points) in enumerate(self._mapped(rows[order[block]])):
                for cell, asked in fit.cells.route(points):
                    own = np.ix_(asked, centers[fit.cells.members(cell)])
                    found[own] += shares[place] * weigher(number, cell)(points[asked])
            yield order[block], found
