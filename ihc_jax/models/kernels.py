"""Kernels and their linear algebra, in JAX. All of it is in float64, which the caller enables.

Rows come in blocks of one size, so that a table of any length reuses the same compiled code. A row
of padding has so much noise that it tells nothing. XLA on a CPU is slow to multiply by a transpose
on the left, so no product here has one.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy import ndarray

from ..common import aligned, check_not_forked, in_threads, round_up, usable_threads
from ..core.arrays import platform
from ..cpu.options import tile_options

#: The rows in a block, whose square matrices stay in a core's cache, and the most in a cell.
BLOCK = 256
CELL_ROWS = 2 * BLOCK
#: The columns that one pass over a matrix takes. Widths are padded to a multiple of it.
_LANES = 8
_ABSENT = 1e30
#: What is added to a diagonal, so that rounding cannot spoil its factor.
JITTER = 1e-7


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``jit(function)``, with options for a CPU that works on blocks side by side."""
    of_kernel = "kernel" in inspect.signature(function).parameters
    options = tile_options(looping=of_kernel)
    options.pop("xla_cpu_experimental_ynn_fusion_type", None)  # Its products are twice as fast.
    exact = jax.default_matmul_precision("highest")(function)
    jit = functools.partial(jax.jit, exact, static_argnums=0 if of_kernel else ())
    on_cpu = jit(compiler_options=options)
    elsewhere = jit()

    def call(*arguments: Any) -> Any:
        check_not_forked()
        return (on_cpu if platform() == "cpu" else elsewhere)(*arguments)

    return call


def _padded(array: ndarray, rows: int = BLOCK, fill: float = 0) -> ndarray:
    """Lengthen a vector or a matrix to a multiple of ``rows``, and widen it to one of the lanes."""
    shape = round_up(len(array), rows), *(round_up(n, _LANES) for n in array.shape[1:])
    whole = aligned(shape, np.dtype(float))
    whole.fill(fill)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def blocks(n: int, size: int = BLOCK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, n, size))


def _columns(points: ndarray, rows: int = BLOCK) -> list[ndarray]:
    """Cut points into blocks of shape (width, rows), which is what the kernels take."""
    whole = _padded(points, rows)
    return [whole[block].T.copy() for block in blocks(len(whole))]


# The kernels


def _manhattan(a: Array, b: Array) -> Array:
    def add(total: Array, lanes: tuple[Array, Array]) -> tuple[Array, None]:
        return total + sum(abs(x[:, None] - y[None]) for x, y in zip(*lanes, strict=True)), None

    lanes = a.reshape(-1, _LANES, BLOCK), b.reshape(-1, _LANES, b.shape[1])
    return lax.scan(add, jnp.zeros((BLOCK, b.shape[1])), lanes)[0]


def _euclidean(a: Array, b: Array) -> Array:
    """The points are scaled and the kernel is flat at 0, so the cancellation here is harmless."""
    squares = (a * a).sum(axis=0)[:, None] + (b * b).sum(axis=0)[None] - 2 * a.T @ b
    return jnp.sqrt(jnp.maximum(squares, 0))


def _laplace(distances: Array) -> Array:
    return jnp.exp(-distances)


def _matern(distances: Array) -> Array:
    """Return the Matérn kernel of smoothness 3/2."""
    return (1 + distances) * jnp.exp(-distances)


def _laplace_slopes(columns: Array, weights: Array) -> Array:
    stack = columns[None]

    def add(row: Array, sums: Array) -> Array:
        value = stack[:, :, row, None]
        weight = weights[:, row, None]
        return sums + jnp.where(value > stack, weight, jnp.where(value < stack, -weight, 0))

    return lax.fori_loop(0, BLOCK, add, jnp.zeros((len(weights), *columns.shape)))


def _matern_slopes(columns: Array, weights: Array) -> Array:
    return jnp.stack([columns @ some - columns * some.sum(axis=1)[None] for some in weights])


class Kernel(NamedTuple):
    """A profile of a distance. It has 1 added, which gives a fit its intercept."""

    distances: Callable[[Array, Array], Array]
    profile: Callable[[Array], Array]
    #: Given a stack of symmetric weights times exp(-distance), the gradients of each point's
    #: weighted sum of the kernel, with respect to that point.
    slopes: Callable[[Array, Array], Array]
    #: The order of the distance.
    power: int


LAPLACE = Kernel(_manhattan, _laplace, _laplace_slopes, 1)
MATERN = Kernel(_euclidean, _matern, _matern_slopes, 2)


@_compiled
def _tile(kernel: Kernel, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the kernel between two blocks, and their distances."""
    distances = kernel.distances(a, b)
    return 1 + kernel.profile(distances), distances


def _tiles(kernel: Kernel, left: list[ndarray], right: list[ndarray], part: int = 0) -> Any:
    return [[_tile(kernel, a, b)[part] for b in right] for a in left]


def values(kernel: Kernel, queries: ndarray, centers: ndarray, distances: bool = False) -> ndarray:
    """Return the kernel between each query and each centre, or else their ``distances``."""
    tiles = _tiles(kernel, _columns(queries), _columns(centers), distances)
    whole = np.block([[np.asarray(tile)[: len(queries)] for tile in row] for row in tiles])
    return whole[: len(queries), : len(centers)]


@_compiled
def _summed(kernel: Kernel, a: Array, b: Array, votes: Array) -> Array:
    return votes @ kernel.profile(kernel.distances(b, a)) + votes.sum(axis=1, keepdims=True)


def sums(kernel: Kernel, queries: ndarray, centers: ndarray, votes: ndarray) -> ndarray:
    """Return ``values(kernel, queries, centers) @ votes``, holding no such matrix."""
    parts = [*zip(_columns(centers), (v[: votes.shape[1]] for v in _columns(votes)), strict=True)]
    asked = _columns(queries, BLOCK if len(queries) > _LANES else _LANES)
    started = [[_summed(kernel, a, *part) for part in parts] for a in asked]
    return np.hstack([sum(map(np.asarray, row)) for row in started]).T[: len(queries)]


# The solves


def _sweep(matrix: Array, diagonal: Array) -> tuple[Array, Array]:
    """Invert a symmetric matrix plus a positive diagonal, by Gauss-Jordan elimination.

    Return also the inverse of its Cholesky factor, which that finds on the way.
    """
    n = len(matrix)
    size = min(n // 4, 128)  # LAPACK factors no more, as it is slower than a matrix product.
    places = jnp.arange(n)

    def step(matrix: Array, first: Array) -> tuple[Array, Array]:
        pivot = lax.dynamic_slice(matrix, (first, first), (size, size))
        factor = lax.linalg.cholesky(pivot, symmetrize_input=False)
        root = lax.linalg.triangular_solve(factor, jnp.eye(size), lower=True)
        panel = lax.dynamic_slice(matrix, (0, first), (n, size))
        panel = lax.dynamic_update_slice(panel, -jnp.eye(size), (first, 0)) @ root.T
        others = (places < first) | (places >= first + size)
        return jnp.where(others[:, None] & others[None], matrix, 0) - panel @ panel.T, panel.T

    swept, panels = lax.scan(step, matrix + jnp.diag(diagonal + JITTER), places[::size])
    return -swept, jnp.tril(-panels.reshape(n, n))


_inverse = _compiled(_sweep)


def smoother(kernel: Kernel, centers: ndarray, noise: ndarray) -> Callable[[ndarray], ndarray]:
    """Return what gives queries the weight of each centre's target, in a fit to these alone."""
    n = len(centers)
    matrix = np.pad(values(kernel, centers, centers), (0, -n % CELL_ROWS))
    precision = np.asarray(_inverse(matrix, _padded(noise, CELL_ROWS, _ABSENT))[0])[:n, :n]
    return lambda queries: values(kernel, queries, centers) @ precision


@_compiled
def _evidence(precision: Array, targets: Array, noise: Array) -> tuple[Array, Array, Array]:
    votes = precision @ targets
    sides = jnp.stack([votes @ votes.T, precision])
    return jnp.vdot(votes, targets), sides.diagonal(0, 1, 2) @ noise, sides


@_compiled
def _slopes(kernel: Kernel, columns: Array, distances: Array, weights: Array) -> Array:
    return kernel.slopes(columns, weights * jnp.exp(-distances)[None])


def evidence(
    kernel: Kernel, points: ndarray, targets: ndarray, noise: ndarray
) -> tuple[float, ndarray, ndarray]:
    """Return the terms of a Gaussian process's marginal likelihood, for one block of rows.

    The first is the targets' squared size under the precision. The others are slopes, each as the
    pair of what a change explains and what it costs: in the logarithm of the noise, as (2,), and
    in the points, as (2, width, rows).
    """
    (columns,) = _columns(points)
    matrix, distances = _tile(kernel, columns, columns)
    precision = _inverse(matrix, _padded(noise, fill=_ABSENT))[0]
    size, of_noise, weights = _evidence(precision, _padded(targets), _padded(noise))
    of_points = np.asarray(_slopes(kernel, columns, distances, weights))
    return float(size), np.asarray(of_noise), of_points[:, : points.shape[1], : len(points)]


class _Cell(NamedTuple):
    """A cell's rows, under the kernel that the shared centres leave unexplained."""

    #: Its precision times the targets, times the rows' coordinates on the centres, and alone.
    votes: Array
    loadings: Array
    diagonal: Array
    #: Its terms in the centres' normal equations.
    normal: Array
    right: Array


@_compiled
def _eliminate(
    own: Any, across: Any, root: Array, targets: Array, noise: Array, are_linked: Array
) -> _Cell:
    basis = root @ jnp.block(across)
    coordinates = lax.optimization_barrier(basis.T)
    residual = jnp.block(own) - coordinates @ basis
    precision = _sweep(jnp.where(are_linked, residual, 0), noise)[0]
    votes = precision @ targets
    loadings = precision @ coordinates
    return _Cell(votes, loadings, precision.diagonal(), basis @ loadings, basis @ votes)


@_compiled
def _substitute(
    cell: _Cell, covariance: Array, right: Array, root: Array
) -> tuple[Array, Array, Array]:
    coefficients = covariance @ right
    votes = cell.votes - cell.loadings @ coefficients
    shared_votes = root.T @ (coefficients - cell.right + cell.normal @ coefficients)
    diagonal = cell.diagonal - ((cell.loadings @ covariance) * cell.loadings).sum(axis=1)
    return votes, shared_votes, diagonal


class Solution(NamedTuple):
    """Each row's vote within its cell, and each cell's votes for the shared centres."""

    votes: ndarray
    shared_votes: ndarray
    #: The weight of each row's own target in its fitted value.
    leverages: ndarray


def solve(
    kernel: Kernel,
    points: ndarray,
    targets: ndarray,
    noise: ndarray,
    cells: Sequence[ndarray],
    shared: ndarray,
) -> Solution:
    """Fit kernel ridge regression in linear time. ``noise`` is the ridge over each row's weight.

    Within a cell the kernel is exact. Between cells it passes through a block of ``shared`` rows
    (Snelson and Ghahramani, 2007), and so it does for any row that is in no cell.
    """
    (centers,) = _columns(points[shared])
    absences = _padded(np.zeros(len(shared)), fill=_ABSENT)
    root = _inverse(_tile(kernel, centers, centers)[0], absences)[1]
    loose = np.setdiff1d(np.arange(len(points)), np.concatenate(cells))
    groups = [*cells, *(loose[block] for block in blocks(len(loose), CELL_ROWS))]
    size = CELL_ROWS if len(points) > BLOCK else BLOCK

    def eliminate(place: int) -> _Cell:
        rows = groups[place]
        own = _columns(points[rows], size)
        matrices = _tiles(kernel, own, own), _tiles(kernel, [centers], own), root
        known = _padded(targets[rows], size), _padded(noise[rows], size, _ABSENT)
        return jax.block_until_ready(_eliminate(*matrices, *known, place < len(cells)))

    parts = list(in_threads(eliminate, range(len(groups)), usable_threads()))
    covariance = _inverse(sum(np.asarray(part.normal) for part in parts), np.ones(BLOCK))[0]
    right = sum(np.asarray(part.right) for part in parts)
    outputs = targets.shape[1]
    votes = np.empty_like(targets)
    shared_votes = np.empty((len(groups), len(shared), outputs))
    leverages = np.empty(len(points))
    found = [_substitute(part, covariance, right, root) for part in parts]
    for place, rows in enumerate(groups):
        own, through, diagonal = map(np.asarray, found[place])
        votes[rows] = own[: len(rows), :outputs]
        shared_votes[place] = through[: len(shared), :outputs]
        leverages[rows] = 1 - (noise[rows] + JITTER) * diagonal[: len(rows)]
    return Solution(votes, shared_votes[: len(cells)], leverages)
