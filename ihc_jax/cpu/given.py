"""Filters over distances that JAX does not compute.

They come as a matrix that a user gave, from a function in plain NumPy, from sparse rows, or as a
sparse graph of near rows. The rules are those of any other search.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ihc_jax.core.search import Rows, visible
from ihc_jax.cpu.job import NO_GROUP, PruningBound, widened
from ihc_jax.cpu.scan import (
    CrowdedError,
    Shortlist,
    concatenated,
    guess_radii,
    kth_least,
    large_pull,
)

#: From some queries to their ``(queries, rows)`` distances, in an array that may be overwritten.
Measure = Callable[[Any], ndarray]

#: The distances that are measured at one time, and the bins into which each query's are folded.
_PAIRS = 2**19
_BINS = 128


class MatrixFilter:
    """Measures a few queries at a time against all rows, and lists the best."""

    def __init__(self, measure: Measure, groups: ndarray, pruning: PruningBound) -> None:
        self.measure = measure
        self.groups = groups
        self.pruning = pruning
        self.all_present = visible(groups, None).all()

    def _radii(self, scores: ndarray) -> ndarray:
        """The k-th least of some bins' minima is little above that of all, and far cheaper."""
        k, pull, _ = self.pruning
        m, n = scores.shape
        if depth := n // (bins := max(_BINS, 8 * k)):
            whole = scores[:, : depth * bins].reshape(m, depth, bins).min(axis=1)
            scores = np.hstack([whole, scores[:, depth * bins :]])
        radii = guess_radii(kth_least(scores, k), large_pull(pull))
        return np.fmin(radii, np.finfo(scores.dtype).max)[:, None]

    def __call__(self, queries: Rows, radii: ndarray | None, budget: int) -> Shortlist:
        n = len(self.groups)
        step = 1 + _PAIRS // n
        parts = []
        for start in range(0, len(queries.groups), step):
            part = slice(start, start + step)
            distances = self.measure(queries.points[part])
            if not self.all_present or (queries.groups[part] != NO_GROUP).any():
                distances[~visible(self.groups[None], queries.groups[part, None])] = np.inf
            pull = self.pruning.pull
            scores = distances if pull is None else distances - widened(pull, distances.dtype)
            reach = self._radii(scores) if radii is None else radii[part]
            hits = np.flatnonzero(scores <= reach)
            if (budget := budget - len(hits)) < 0:
                raise CrowdedError
            parts.append((hits // n + start, hits % n, distances.take(hits), reach))
        return Shortlist(*concatenated(parts))


def graph_as_matrix(graph: Any) -> ndarray:
    """Return some rows of a graph of distances. A pair that it lacks is infinitely far."""
    matrix = np.full(graph.shape, np.inf, graph.dtype)
    matrix[graph.owners, graph.indices] = graph.data
    return matrix


def graph_filter(groups: ndarray, queries: Rows, radii: ndarray | None, budget: int) -> Shortlist:
    """A graph is a shortlist already."""
    graph = queries.points
    asked = graph.owners
    seen = visible(groups[graph.indices], queries.groups[asked])
    everything = np.full((len(graph), 1), np.finfo(graph.dtype).max, graph.dtype)
    return Shortlist(asked[seen], graph.indices[seen], graph.data[seen], everything)


def check_graph(groups: ndarray, queries: Rows, pruning: PruningBound | None) -> None:
    """Refuse a graph that lacks distances on which an answer may rest."""
    found = graph_filter(groups, queries, None, 0)
    fewest = np.bincount(found.queries, minlength=len(found.radii)).min()
    needed = len(groups) if pruning is None or pruning.pull is not None else pruning.k
    if fewest < needed:
        raise ValueError(
            f"{needed} neighbors per samples are required, but some samples have only {fewest} in "
            "the sparse graph. Ask for fewer, or make the graph with more."
        )
