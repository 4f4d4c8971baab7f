"""A k-d tree in which each node has 32 children, so that they fill a processor's vectors.

One kernel measures from a query to the nearest point of each child's box, by the metric's own
definition. A row is a box of one point, so the last level gives exact distances.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ihc_jax.common import AnyArray, aligned, round_up, split
from ihc_jax.metrics import Metric, Tile, measure
from ihc_jax.search._candidates import EMPTY, Rows, visible, widened
from ihc_jax.search._compiling import stage

FANOUT = 32
#: The group of a box whose rows have several.
_MIXED = -3


def kd_order(points: AnyArray, scales: AnyArray, leaf: int) -> AnyArray:
    """Order rows so that each aligned run of ``leaf`` times a power of two is a compact box."""
    n, width = points.shape
    order, flat = np.arange(n), np.ascontiguousarray(points).ravel()
    half = leaf << max(0, (n - 1) // leaf).bit_length()
    while (half := half // 2) >= leaf:
        whole = n - n % (2 * half)
        for runs in order[:whole].reshape(-1, 2 * half), order[whole:][None]:
            if len(runs) and runs.shape[1] > half:
                sample = points.take(runs[:, :: max(4, runs.shape[1] // 32)].T, axis=0)
                axes = ((sample.max(axis=0) / 2 - sample.min(axis=0) / 2) * scales).argmax(axis=1)
                parted = flat.take(runs * width + axes[:, None]).argpartition(half, axis=1)
                runs[:] = runs.take(parted + np.arange(0, runs.size, runs.shape[1])[:, None])
    return order


@stage
def open_nodes(metric: Metric, nodes: Rows, queries: Rows, pairs: Array) -> tuple[Array, Array]:
    """Return the distances to each node's children, and mark those within the query's radius.

    Nodes carry pulls and queries radii. A pair is a query and the places of two sets of corners.
    """

    def take(array: Array, places: Array) -> Array:
        return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def one(point: Array, low: Array, high: Array) -> Array:
        nearest = jnp.where(point[:, None] > low, point[:, None], low)
        return measure(metric, Tile(jnp.where(nearest < high, nearest, high), point[None]))[0]

    asked, lows, highs = pairs
    distances = jax.vmap(one)(
        take(queries.points, asked), take(nodes.points, lows), take(nodes.points, highs)
    )
    seen = visible(take(nodes.groups, lows), take(queries.groups, asked)[:, None])
    distances = jnp.where(seen, distances, jnp.inf)
    return distances, distances - take(nodes.data, lows) <= take(queries.data, asked)[:, None]


class Tree:
    """The corners of all boxes in one table. Level 0 holds the rows, and the last is the root."""

    def __init__(self, points: AnyArray, rows: AnyArray, scales: AnyArray) -> None:
        self.rows = rows[
            kd_order(points if len(rows) == len(points) else points[rows], scales, FANOUT)
        ]
        counts = [round_up(len(rows), FANOUT) // FANOUT]
        while counts[-1] > 1 or len(counts) < 2:
            counts.append(round_up(counts[-1], FANOUT) // FANOUT)
        #: Where each level's low and high corners start. Place 0 is a node with no children.
        self.lows = np.cumsum([1, *counts])
        self.highs = np.append(1, self.lows[1:-1] + self.lows[-1] - self.lows[1])
        # The table's length is one of few. Its unused end is never touched, and takes no memory.
        used = int(2 * self.lows[-1] - self.lows[1])
        length = max(2048, 1 << (used - 1).bit_length())
        self.table = aligned((length, points.shape[1], FANOUT), points.dtype)
        self.table[0] = 0
        low = high = split(points.take(self.rows, axis=0), FANOUT)
        for level, count in enumerate(counts):
            self.table[self.lows[level] :][:count] = low.swapaxes(1, 2)
            if level:
                self.table[self.highs[level] :][:count] = high.swapaxes(1, 2)
            low, high = (
                split(_fold(np.minimum, low), FANOUT),
                split(_fold(np.maximum, high), FANOUT),
            )


def _fold(combine: Any, blocks: AnyArray) -> AnyArray:
    """Reduce each block of children by halves, which NumPy does faster than along a short axis."""
    while (half := blocks.shape[1] // 2) >= 1:
        blocks = combine(blocks[:, :half], blocks[:, half:])
    return blocks[:, 0]


def node_data(tree: Tree, groups: AnyArray, pull: AnyArray | None) -> Rows:
    """Return the table with each box's group, and as its data the largest pull inside it."""
    shape, dtype = (len(tree.table), FANOUT), tree.table.dtype
    nodes = Rows(tree.table, aligned(shape, np.dtype(np.int32)), aligned(shape, dtype))
    nodes.groups[0], nodes.data[0], groups = EMPTY, 0, groups.take(tree.rows)
    pull = np.zeros(len(groups), dtype) if pull is None else widened(pull, dtype).take(tree.rows)
    for start, end in itertools.pairwise(tree.lows):
        nodes.groups[start:end] = split(groups, FANOUT, EMPTY)
        nodes.data[start:end] = pull = split(pull, FANOUT)
        groups, pull = split(groups, FANOUT), pull.max(axis=1)
        groups = np.where((groups == groups[:, :1]).all(axis=1), groups[:, 0], _MIXED)
    return nodes
