"""Filters over distances that JAX does not compute.

They come as a matrix that a user gave, from a function in plain NumPy, from sparse rows, or as a
sparse graph of near rows. The rules are those of any other search.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.search import Rows, visible
from .filters import Shortlist
from .job import NO_GROUP, PruningBound

#: From some queries to their ``(queries, rows)`` distances, in an array that may be overwritten.
Measure = Callable[[Any], ndarray]


class Matrix:
    """The distances to ``n`` rows, which a scan reads as it does slabs."""

    lower = counts = None

    def __init__(self, measure: Measure, n: int) -> None:
        self.measure = measure
        self.cells = np.arange(n)[:, None]

    def reader(self, groups: ndarray, *_: object) -> Callable[..., ndarray]:
        all_present = visible(groups, None).all()

        def read(queries: Rows) -> ndarray:
            distances = self.measure(queries.points)
            if not all_present or (queries.groups != NO_GROUP).any():
                distances[~visible(groups[None], queries.groups[:, None])] = np.inf
            return distances

        return read


def graph_as_matrix(graph: Any) -> ndarray:
    """Return some rows of a graph of distances. A pair that it lacks is infinitely far."""
    matrix = np.full(graph.shape, np.inf, graph.dtype)
    matrix[graph.owners, graph.indices] = graph.data
    return matrix


def graph_filter(groups: ndarray, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist:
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
