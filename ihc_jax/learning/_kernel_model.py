"""A fitted sum of kernels, its parts, and what it can be asked.

Centres vote in two ways: with learned votes, and as spheres with their own labels. Either way a
query's scores are a weighted sum of the centres' labels. ``weigher`` gives those weights.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy import ndarray
from scipy.linalg import blas, cho_solve, lapack
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ihc_jax.common._arrays import aligned, round_up
from ihc_jax.common._callables import jit
from ihc_jax.learning._encoding import Cases, Encoding
from ihc_jax.metrics._base import Metric
from ihc_jax.metrics._paper import Euclidean, Manhattan
from ihc_jax.search._neighbours import all_distances
from ihc_jax.search._search import Index
from ihc_jax.spheres import finite_pull, nearest_enemies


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


@jit
def _signed_sums(columns: Array, weights: Array) -> Array:
    def add(row: Array, sums: Array) -> Array:
        value = columns[:, row, None]
        weight = weights[row]
        return sums + jnp.where(value > columns, weight, jnp.where(value < columns, -weight, 0))

    return lax.fori_loop(0, len(weights), add, jnp.zeros_like(columns))


def _manhattan_slopes(points: ndarray, weights: ndarray) -> ndarray:
    n, width = points.shape
    size = round_up(n, 256)  # Like sizes share compiled code.
    columns = np.pad(points.T, ((0, -width % 8), (0, size - n))).reshape(-1, 8, size)
    padded = aligned((size, size), points.dtype)
    padded[:n, :n] = weights
    padded[n:] = 0
    padded[:, n:] = 0
    return np.concatenate([_signed_sums(some, padded) for some in columns])[:width, :n].T


def _euclidean_slopes(points: ndarray, weights: ndarray) -> ndarray:
    return weights @ points - weights.sum(axis=1, keepdims=True) * points


def _laplace(distances: ndarray) -> tuple[ndarray, ndarray]:
    decay = np.exp(np.negative(distances, out=distances), out=distances)
    return decay + 1, decay


def _matern(distances: ndarray) -> tuple[ndarray, ndarray]:
    """Return the Matérn kernel of smoothness 3/2."""
    decay = np.exp(np.negative(distances))
    distances += 1
    distances *= decay
    distances += 1
    return distances, decay


class Kind(NamedTuple):
    """A kernel, and how its metric is learned."""

    metric: Metric
    #: The power to which the metric raises a weight.
    power: int
    #: It overwrites distances, and returns the kernel and a factor of its gradient. The kernel has
    #: 1 added, which gives the fit an intercept.
    profile: Callable[[ndarray], tuple[ndarray, ndarray]]
    #: For weights times that factor, the gradient of each row's weighted sum of the kernel.
    slopes: Callable[[ndarray, ndarray], ndarray]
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

    def distances(self, queries: ndarray, points: ndarray) -> ndarray:
        """Return the distances in float64, however precisely they were measured."""
        metric = self.metric._one_pass(queries, points) or self.metric
        return np.require(all_distances(metric, queries, points), float, "W")

    def __call__(self, queries: ndarray, points: ndarray) -> ndarray:
        return self.profile(self.distances(queries, points))[0]


_SMOOTH = Kind(Euclidean(), 2, _matern, _euclidean_slopes, 0.5, 1, False, 2 / 3, 5, (0.5, 2, 0.25))

#: Their names are in saved files, whose predictions rest on each one's metric, profile and rank.
KINDS = {
    # A product of one kernel for each input, with learned steps in it, as trees have.
    "manhattan": Kind(
        Manhattan(), 1, _laplace, _manhattan_slopes, 0.75, 8, False, 1 / 4, 5, (0.01, 2, 1.25)
    ),
    # For smooth borders.
    "euclidean": _SMOOTH,
    # For borders that cut across correlated columns.
    "discriminant": _SMOOTH._replace(ranked=0.25, turned=True, steps=3),
    # The vote of the spheres, which borrows the metric that "euclidean" learned.
    "spheres": _SMOOTH,
}


#: The kernel's values that are held at one time, beside its square matrices.
_HELD = 2**22


class Solution(NamedTuple):
    """Each centre's votes, and each row's fitted values and its own weight in them."""

    votes: ndarray
    fitted: ndarray
    leverages: ndarray


def blocks(n: int, width: int) -> Iterator[slice]:
    """Cut ``n`` rows into blocks that may each hold ``width`` values to a row."""
    size = max(256, _HELD // width // 256 * 256)
    return (slice(start, start + size) for start in range(0, n, size))


def factor(matrix: ndarray, diagonal: ndarray) -> ndarray:
    """Return the lower Cholesky factor of a symmetric matrix plus a positive diagonal.

    Where rounding has left the sum short of positive definite, the diagonal is raised.
    """
    for raised in 10.0 ** np.arange(20):
        total = np.array(matrix, order="C")
        total.flat[:: len(total) + 1] += raised * diagonal
        lower, failed = lapack.dpotrf(total.T, lower=True, overwrite_a=True)
        if not failed:
            return lower
    raise FloatingPointError("The kernel has values that are not numbers.")


def _inverted(lower: ndarray) -> ndarray:
    """Invert a factor in place."""
    return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]


def inverse(matrix: ndarray, diagonal: ndarray) -> ndarray:
    """Return the inverse of a symmetric matrix plus a positive diagonal."""
    root = _inverted(factor(matrix, diagonal))
    return root.T @ root


def solve_exactly(kind: Kind, points: ndarray, targets: ndarray, noise: ndarray) -> Solution:
    """Fit with every row as a centre. ``noise`` is the ridge over each row's weight."""
    lower = factor(kind(points, points), noise)
    votes = cho_solve((lower, True), targets, check_finite=False)
    root = _inverted(lower)
    leverages = 1 - noise * np.einsum("ij,ij->j", root, root)
    return Solution(votes, targets - noise[:, None] * votes, leverages)


def solve_on_centers(
    kind: Kind,
    points: ndarray,
    targets: ndarray,
    noise: ndarray,
    centers: ndarray,
) -> Solution:
    """Fit all rows with the votes of some, in linear memory (Williams and Seeger, 2001)."""
    m = len(centers)
    scales = 1 / np.sqrt(noise)[:, None]

    def scaled() -> Iterator[tuple[slice, ndarray]]:
        for block in blocks(len(points), m):
            values = kind(points[block], centers)
            values *= scales[block]
            yield block, values.T

    normal = kind(centers, centers).T
    right = np.zeros((m, targets.shape[1]))
    for block, values in scaled():
        normal = blas.dsyrk(1, values, 1, normal, lower=True, overwrite_c=True)
        right += values @ (targets[block] * scales[block])
    lower = factor(normal.T, 1e-13 * normal.diagonal())
    votes = cho_solve((lower, True), right, check_finite=False)
    root = _inverted(lower)
    fitted = np.empty_like(targets)
    leverages = np.empty(len(points))
    for block, values in scaled():
        fitted[block] = values.T @ votes / scales[block]
        values = blas.dtrmm(1, root, values, lower=True, overwrite_b=True)
        leverages[block] = np.einsum("ij,ij->j", values, values)
    return Solution(votes, fitted, leverages)


Weigher = Callable[[ndarray], ndarray]


class Problem(NamedTuple):
    """Mapped rows with their targets and weights, the places of the centres, and the cases."""

    projection: Projection
    points: ndarray
    targets: ndarray
    weights: ndarray
    centers: ndarray
    cases: Cases


class RidgeVote(NamedTuple):
    """Kernel ridge regression. ``noise`` is the ridge over each centre's weight."""

    projection: Projection
    centers: ndarray
    noise: ndarray
    votes: ndarray

    @classmethod
    def fit(cls, kind: Kind, problem: Problem, ridge: float) -> tuple[Self, ndarray]:
        """Return the fit, and the leave-one-out scores of the cases."""
        projection, points, targets, weights, centers, cases = problem
        noise = ridge / weights
        if len(centers) == len(points):
            solved = solve_exactly(kind, points, targets, noise)
        else:
            solved = solve_on_centers(kind, points, targets, noise, points[centers])
        own = np.minimum(solved.leverages[cases.row] * cases.part, 1 - 1e-9)[:, None]
        without = (solved.fitted[cases.row] - own * cases.targets) / (1 - own)
        return cls(projection, points[centers], noise[centers], solved.votes), without

    def scores(self, kind: Kind, points: ndarray) -> ndarray:
        return kind(points, self.centers) @ self.votes

    def weigher(self, kind: Kind) -> Weigher:
        lower = factor(kind(self.centers, self.centers), self.noise), True
        return lambda points: cho_solve(lower, kind(points, self.centers).T, check_finite=False).T


class SphereVote(NamedTuple):
    """A soft form of IHC at gravity 1: a softmax of minus the distance to each sphere's surface."""

    projection: Projection
    centers: ndarray
    #: Each centre's radius over the temperature, plus the logarithm of its weight.
    offsets: ndarray
    temperature: float
    votes: ndarray

    @classmethod
    def fit(cls, kind: Kind, problem: Problem) -> tuple[Self, ndarray]:
        """Return the fit, and the leave-one-out scores of the cases."""
        projection, points, targets, weights, centers, cases = problem
        stored = points[centers]
        votes = targets[centers]
        logs = np.log(weights[centers])
        enemies = nearest_enemies(Index(kind.metric, stored, votes.argmax(1).astype(np.int32)))
        radii = finite_pull(1, 1, enemies.value).astype(float)
        temperature = float(np.median(radii)) / 3 + 1e-4
        places = np.full(len(points), len(centers))
        without = np.empty_like(cases.targets)
        places[centers] = np.arange(len(centers))
        for block in blocks(len(without), len(centers)):
            row = cases.row[block]
            part = cases.part[block, None]
            own = places[row, None]
            stays = np.maximum(1 - part, 0)
            # A row that is wholly left out also stops limiting the others' radii.
            pulls = finite_pull(1, 1, enemies.without(np.where(stays > 0, len(centers), own)))
            logits = (pulls - kind.distances(points[row], stored)) / temperature + logs
            is_own = own == np.arange(len(centers))
            left = np.where(stays, stays, 1)
            shares = softmax(logits + is_own * np.where(stays, np.log(left), -1e300), axis=1)
            removed = (shares * is_own).sum(axis=1, keepdims=True) * part / left
            without[block] = shares @ votes + removed * (targets[row] - cases.targets[block])
        return cls(projection, stored, radii / temperature + logs, temperature, votes), without

    def scores(self, kind: Kind, points: ndarray) -> ndarray:
        return self.weigher(kind)(points) @ self.votes

    def weigher(self, kind: Kind) -> Weigher:
        return lambda points: softmax(
            self.offsets - kind.distances(points, self.centers) / self.temperature, axis=1
        )


#: The score below which the logarithm is rounded off, since a score may be negative.
_SOFTNESS = 0.03
#: What pulls the slopes towards each other, and the offsets towards 0.
_PENALTIES = 0.3, 0.5


def _terms(scores: ndarray) -> ndarray:
    """Return the scores and their logarithms, which tell the unlikely classes apart."""
    shares = _SOFTNESS * np.logaddexp(0, (scores + 1 / scores.shape[-1]) / _SOFTNESS)
    return np.stack([scores, np.log(shares + 1e-3) / 3])


class Link(NamedTuple):
    """A softmax of each kernel's score and of its logarithm, with an offset for each class."""

    #: As (2, kernels). None is negative.
    slopes: ndarray
    offsets: ndarray

    @classmethod
    def fit(cls, scores: ndarray, labels: ndarray, weights: ndarray) -> Self:
        """Minimise the log loss of (kernels, rows, classes) scores."""
        kinds, n, classes = scores.shape
        total = weights.sum()
        terms = _terms(scores).reshape(2 * kinds, -1)
        count = 2 * kinds
        # As in Platt's scaling, the labels are softened, so that no slope grows without end.
        targets = np.full((n, classes), 1 / classes / (total + 2))
        targets[np.arange(n), labels] += 1 - 1 / (total + 2)
        targets *= weights[:, None]
        penalties = np.repeat(_PENALTIES, [count, classes])

        def loss(values: ndarray) -> tuple[float, ndarray]:
            slopes, offsets = np.split(values, [count])
            logs = log_softmax((slopes @ terms).reshape(n, classes) + offsets, axis=1)
            errors = np.exp(logs) * weights[:, None] - targets
            strays = np.concatenate([slopes - slopes.mean(), offsets])
            gradient = np.concatenate([terms @ errors.ravel(), errors.sum(axis=0)])
            value = penalties @ strays**2 - np.vdot(targets, logs)
            return value / total, (gradient + 2 * penalties * strays) / total

        start = np.repeat([3 / count, 0], [count, classes])
        bounds = [(0, None)] * count + [(None, None)] * classes
        options = {"ftol": 1e-14, "gtol": 1e-8, "maxcor": 30}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        slopes, offsets = np.split(found.x, [count])
        # If no kernel has shown any skill, they still decide between classes of one size.
        return cls((slopes if slopes.sum() > 0.01 else start[:count] / 100).reshape(2, -1), offsets)

    def __call__(self, scores: ndarray) -> ndarray:
        """Return the log probabilities, as (rows, classes)."""
        pooled = np.tensordot(self.slopes, _terms(scores), 2) + self.offsets
        return log_softmax(pooled, axis=1)


class KernelModel(NamedTuple):
    """For each kind of kernel, fits whose scores are averaged. The link pools the kinds."""

    encoding: Encoding
    fits: dict[str, tuple[RidgeVote | SphereVote, ...]]
    link: Link
    #: Each centre's place among the training rows, and its commonest label.
    indices: ndarray
    labels: ndarray

    def _mapped(self, name: str, rows: ndarray) -> Iterator[ndarray]:
        inputs = self.encoding(rows, KINDS[name].ranked)
        return (fit.projection(inputs).astype(rows.dtype) for fit in self.fits[name])

    def _blocks(self, rows: ndarray) -> Iterator[slice]:
        return blocks(len(rows), max(len(self.indices), len(self.encoding.sources)))

    def log_proba(self, rows: ndarray) -> ndarray:
        """Return the log probabilities, as (rows, classes)."""

        def scores(name: str, some: ndarray) -> Any:
            pairs = zip(self.fits[name], self._mapped(name, some), strict=True)
            return np.mean([fit.scores(KINDS[name], points) for fit, points in pairs], axis=0)

        found = np.empty((len(rows), len(self.link.offsets)))
        for block in self._blocks(rows):
            found[block] = self.link(np.stack([scores(name, rows[block]) for name in self.fits]))
        return found

    def influences(self, rows: ndarray) -> Iterator[tuple[slice, ndarray]]:
        """Yield blocks of rows, with the weight of each centre's label in their scores.

        The kinds count by their slopes in the link.
        """
        shares = dict(zip(self.fits, self.link.slopes.sum(0) / self.link.slopes.sum(), strict=True))
        weighers = {name: [fit.weigher(KINDS[name]) for fit in self.fits[name]] for name in shares}
        for block in self._blocks(rows):
            parts = (
                shares[name] / len(some) * weigh(points)
                for name, some in weighers.items()
                for weigh, points in zip(some, self._mapped(name, rows[block]), strict=True)
            )
            yield block, np.asarray(sum(parts))
