"""The filters that skip rows: SciPy's k-d tree, and ours, whose boxes know pulls and classes.

Each of our nodes has 32 children, so that they fill a processor's vectors. One kernel measures from
a query to the nearest point of each child's box, by the metric's own definition. A row is a box of
one point, so the last level gives exact distances.

A block of queries walks down it level by level. A first descent through the nearest boxes gives
each query a radius. Then every box is opened whose distance, less its pull, lies within that.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import ndarray

from ..common import AnyArray, aligned, jit, pad, round_up, split
from ..core.search import EMPTY, Rows, visible
from ..metrics import Haversine, Metric
from ..metrics.base import to_lanes
from .filters import (
    CrowdedError,
    Shortlist,
    concatenated,
    guess_radii,
    kth_least,
    large_pull,
)
from .job import NO_GROUP, PruningBound, widened
from .options import tile_options
from .pairs import by_numpy, refine

#: The children of a node.
FANOUT = 32
#: The group of a box whose rows have several.
_MIXED = -3


def kd_order(points: AnyArray, scales: AnyArray, leaf: int) -> AnyArray:
    """Order rows so that each aligned run of ``leaf`` times a power of two is a compact box."""
    n, width = points.shape
    order = np.arange(n)
    flat = np.ascontiguousarray(points).ravel()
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


@functools.partial(jit, compiler_options=tile_options(looping=False))
def open_nodes(metric: Metric, nodes: Rows, queries: Rows, pairs: Array) -> tuple[Array, Array]:
    """Return the distances to each node's children, and mark those within the query's radius.

    Nodes carry pulls and queries radii. A pair is a query and the places of two sets of corners.
    """

    def take(array: Array, places: Array) -> Array:
        return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def one(point: Array, low: Array, high: Array) -> Array:
        nearest = jnp.where(point[:, None] > low, point[:, None], low)
        return to_lanes(metric, jnp.where(nearest < high, nearest, high), point[None])[0]

    asked, lows, highs = pairs
    distances = jax.vmap(one)(
        take(queries.points, asked), take(nodes.points, lows), take(nodes.points, highs)
    )
    seen = visible(take(nodes.groups, lows), take(queries.groups, asked)[:, None])
    distances = jnp.where(seen, distances, jnp.inf)
    return distances, distances - take(nodes.data, lows) <= take(queries.data, asked)[:, None]


class Tree:
    """The corners of all boxes in one table. Level 0 holds the rows, and the last is the root."""

    def __init__(self, points: ndarray, rows: ndarray, scales: ndarray) -> None:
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
            low = split(_fold(np.minimum, low), FANOUT)
            high = split(_fold(np.maximum, high), FANOUT)


def _fold(combine: np.ufunc, blocks: ndarray) -> ndarray:
    """Reduce each block of children by halves, which NumPy does faster than along a short axis."""
    while (half := blocks.shape[1] // 2) >= 1:
        blocks = combine(blocks[:, :half], blocks[:, half:])
    return blocks[:, 0]


def node_data(tree: Tree, groups: ndarray, pull: ndarray | None) -> Rows:
    """Return the table with each box's group, and as its data the largest pull inside it."""
    shape = (len(tree.table), FANOUT)
    dtype = tree.table.dtype
    nodes = Rows(tree.table, aligned(shape, np.dtype(np.int32)), aligned(shape, dtype))
    nodes.groups[0] = EMPTY
    nodes.data[0] = 0
    groups = groups.take(tree.rows)
    pull = np.zeros(len(groups), dtype) if pull is None else widened(pull, dtype).take(tree.rows)
    for start, end in itertools.pairwise(tree.lows):
        nodes.groups[start:end] = split(groups, FANOUT, EMPTY)
        nodes.data[start:end] = pull = split(pull, FANOUT)
        groups = split(groups, FANOUT)
        pull = pull.max(axis=1)
        groups = np.where((groups == groups[:, :1]).all(axis=1), groups[:, 0], _MIXED)
    return nodes


#: The most queries that walk together.
WALK = 4096
#: The queries of a call, and the nodes that it opens, in a search of up to eight queries.
_FEW = 128

#: Pairs of a query and a box or row: the queries, the boxes' places in their level, and distances.
Hits = tuple[AnyArray, AnyArray, AnyArray]


class TreeFilter:
    """A tree, with the groups and the pulls of one search of ``m`` queries.

    The first descent follows at least so many ``paths``.
    """

    def __init__(
        self, tree: Tree, metric: Metric, groups: ndarray, pruning: PruningBound, m: int, paths: int
    ) -> None:
        self.tree = tree
        self.pruning = pruning
        self.paths = paths
        self.large_pull = large_pull(pruning.pull)
        self.metric = metric
        self.nodes = node_data(tree, groups, pruning.pull)
        self.sizes = (_FEW, _FEW) if m <= 8 else (WALK, min(WALK, len(tree.table)))

    def __call__(self, queries: Rows, radii: AnyArray | None, budget: float) -> Shortlist:
        """List the pairs within ``radii``, or else within a radius that holds the k best."""
        return _Walk(self, queries, budget).run(radii)

    def cost(self, queries: Rows, most: float) -> float:
        """Estimate the nodes that a query opens, or give infinity if far more than ``most``."""
        walk = _Walk(self, queries, 3 * most * len(queries.points))
        try:
            leaves = walk.to_leaves(None)[1][1]
        except CrowdedError:
            return math.inf
        return (walk.opened + 0.6 * len(leaves)) / walk.m  # Tighter radii will spare the rest.


class _Walk:
    """One block of queries' way through a tree. ``budget`` limits the pairs at any level."""

    def __init__(self, source: TreeFilter, queries: Rows, budget: float) -> None:
        self.source = source
        self.tree = source.tree
        self.k = source.pruning.k
        self.budget = budget
        self.m = len(queries.points)
        self.opened = 0
        radii = np.full(source.sizes[0], np.finfo(queries.points.dtype).max, queries.points.dtype)
        self.queries = pad(queries, len(radii))._replace(data=radii)
        self.radii = radii[: self.m]

    def to_leaves(self, radii: ndarray | None) -> tuple[Hits, Hits]:
        """Return the rows that the descent found within the radii, and the leaves left to open."""
        path = self._descend()
        if radii is None:
            self._tighten(self._block_scores(0, *path[0]))
        else:
            self.radii[:] = radii[:, 0]
        boxes = self._within(len(path) - 1, *path[-1])
        for level in reversed(range(1, len(path) - 1)):
            boxes = self._expand(level, *boxes[:2], self._within(level, *path[level]))
        return self._within(0, *path[0]), boxes

    def run(self, radii: ndarray | None) -> Shortlist:
        found, (asked, leaves, distances) = self.to_leaves(radii)
        bounds = self._scores(1, leaves, distances)
        # While many leaves remain the nearer go first, and the radii that they give spare others.
        for share in (0.3, 0.4, 0.5):
            if radii is not None or len(leaves) < (6 + self.k // 8) * self.m:
                break
            nearest = np.full_like(self.radii, np.inf)
            np.minimum.at(nearest, asked, bounds)
            first = bounds <= (nearest + share * (self.radii - nearest))[asked]
            found = self._trimmed(self._expand(0, asked[first], leaves[first], found))
            left = np.flatnonzero(~first & (bounds <= self.radii[asked]))
            asked = asked[left]
            leaves = leaves[left]
            bounds = bounds[left]
        found = self._expand(0, asked, leaves, found)
        asked, places, distances = self._trimmed(found) if radii is None else found
        return Shortlist(asked, self.tree.rows[places], distances, self.radii[:, None])

    def _open(self, level: int, asked: ndarray, nodes: ndarray) -> Iterator[tuple[slice, Any]]:
        """Yield the kernel's results for one batch of pairs after another. Node -1 is empty."""
        n = len(nodes)
        size = self.source.sizes[1]
        self.opened += n
        lows = np.where(nodes < 0, 0, nodes + self.tree.lows[level])
        pairs = np.zeros((3, round_up(n, size)), np.int32)
        pairs[0, :n] = asked
        pairs[1, :n] = lows
        pairs[2, :n] = nodes + self.tree.highs[level]
        pending: collections.deque[Any] = collections.deque()
        for start in range(0, n, size):  # The next batch runs while this one is read.
            for ahead in range(start + len(pending) * size, min(n, start + 2 * size), size):
                batch = pairs[:, ahead : ahead + size].copy()
                pending.append(
                    open_nodes(self.source.metric, self.source.nodes, self.queries, batch)
                )
            yield (
                slice(start, start + size),
                [np.asarray(a)[: n - start] for a in pending.popleft()],
            )

    def _descend(self) -> list[tuple[ndarray, ndarray]]:
        """Follow the few nearest boxes down to their rows.

        Return, by level, the nodes opened and the distances to those children that were not.
        """
        nodes = np.zeros((self.m, 1), np.intp)
        each = np.arange(self.m)[:, None]
        path = []
        for level in reversed(range(len(self.tree.highs))):
            parts = [
                found[0]
                for _, found in self._open(level, np.repeat(each, nodes.shape[1]), nodes.ravel())
            ]
            distances = np.concatenate(parts).reshape(self.m, -1)
            path.append((nodes, distances))
            if level:
                # Each further feature brings more of a query's neighbours into other leaves.
                extra = (level == 1) * ((self.tree.table.shape[1] + min(self.k, 8)) // 5)
                count = max(self.source.paths, 1 + extra + 2 * self.k // FANOUT**level)
                count = min(distances.shape[1], count)
                best, reached = _take_least(distances, count)
                nodes = np.where(reached, nodes[each, best // FANOUT] * FANOUT + best % FANOUT, -1)
        return path[::-1]

    def _scores(self, level: int, children: ndarray, distances: ndarray) -> ndarray:
        if self.source.pruning.pull is None:
            return distances
        return distances - self.source.nodes.data[self.tree.lows[level] :].take(children)

    def _block_scores(self, level: int, nodes: ndarray, distances: ndarray) -> ndarray:
        if self.source.pruning.pull is None:
            return distances
        pulls = self.source.nodes.data.take(nodes + self.tree.lows[level], axis=0)
        return distances - pulls.reshape(distances.shape)

    def _tighten(self, scores: ndarray) -> None:
        radii = guess_radii(kth_least(scores, self.k), self.source.large_pull)
        np.fmin(self.radii, radii, out=self.radii)

    def _trimmed(self, found: Hits) -> Hits:
        """Tighten the radii by the rows found, and drop those that then lie outside."""
        # A query's rows are dealt into bins. Two that share one only leave its radius wider.
        asked = found[0]
        scores = self._scores(0, *found[1:])
        bins = 1 if self.k == 1 else round_up(4 * self.k, 32)
        least = np.full(self.m * bins, np.inf, scores.dtype)
        np.minimum.at(
            least,
            asked if bins == 1 else asked * bins + np.resize(np.arange(bins), len(asked)),
            scores,
        )
        self._tighten(least.reshape(self.m, bins))
        kept = np.flatnonzero(scores <= self.radii[asked])
        return asked[kept], found[1][kept], found[2][kept]

    def _within(self, level: int, nodes: ndarray, distances: ndarray) -> Hits:
        near = np.flatnonzero(self._block_scores(level, nodes, distances) <= self.radii[:, None])
        parents = near // FANOUT
        children = near + (nodes.take(parents) - parents) * FANOUT
        return parents // nodes.shape[1], children, distances.take(near)

    def _expand(self, level: int, asked: ndarray, nodes: ndarray, found: Hits) -> Hits:
        """Add to ``found`` the children of these nodes that lie within the radii."""
        parts = [found]
        total = len(found[0])
        for batch, (distances, within) in self._open(level, asked, nodes):
            near = np.flatnonzero(within)
            parents = near // FANOUT
            children = near + (nodes[batch].take(parents) - parents) * FANOUT
            parts.append((asked[batch].take(parents), children, distances.take(near)))
            if (total := total + len(near)) > self.budget:
                raise CrowdedError
        asked, children, distances = concatenated(parts)
        return asked, children, distances


def _take_least(values: ndarray, count: int) -> tuple[ndarray, ndarray]:
    """Strike out each row's ``count`` least values. Return their places, and which were finite."""
    each = np.arange(len(values))[:, None]
    parts = []
    for _ in range(count if count <= 8 else 1):  # A few minima are faster than a partition.
        best = (
            values.argmin(axis=1)[:, None]
            if count <= 8
            else values.argpartition(count - 1)[:, :count]
        )
        parts.append((best, values[each, best] < np.inf))
        values[each, best] = np.inf
    places, finite = map(np.hstack, zip(*parts, strict=True))
    return places, finite


class TreesFilter(NamedTuple):
    """The one tree, or one for each class that has rows."""

    trees: list[TreeFilter | None]
    metric: Metric
    points: ndarray

    def __call__(self, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist:
        reached = np.full((len(queries.points), len(self.trees)), -np.inf, queries.points.dtype)
        parts = []
        for code, tree in enumerate(self.trees):
            if tree:
                found = tree(queries, None if radii is None else radii[:, code, None], budget)
                parts.append(found[:3])
                reached[:, code] = found.radii[:, 0]
                budget -= len(found.rows)
        asked, rows, distances = concatenated(parts)
        if by_numpy(self.metric, self.points):  # So that it rounds as in any other search
            distances = refine(self.metric, queries.points, self.points, asked, rows)
        return Shortlist(asked, rows, distances, reached)


def in_space(metric: Metric, rows: ndarray) -> ndarray:
    """Return the points for SciPy's tree. An arc on a sphere rises with its chord."""
    return (
        metric._embedding(2).image(rows.astype(float))[0] if isinstance(metric, Haversine) else rows
    )


class ScipyFilter(NamedTuple):
    """SciPy's k-d tree. It lists a query's nearest rows, which are then measured in our own way."""

    tree: Any
    metric: Any
    rows: Rows  #: Its data is the number of each row in the tree.
    k: int

    def __call__(self, queries: Rows, radii: ndarray | None, budget: float) -> Shortlist:
        info = np.finfo(queries.points.dtype)
        reached = np.empty((len(queries.points), 1), info.dtype)
        left = np.arange(len(reached))
        # One more shows that no other row ties, and a query may not see itself.
        count = self.k + 1 + int(queries.groups[0] != NO_GROUP)
        parts = []
        points = in_space(self.metric, queries.points)
        p = (
            2
            if (on_sphere := points is not queries.points)
            else self.metric._order(points.shape[1])
        )
        while len(left):
            if len(left) * count > budget:
                raise CrowdedError
            distances, places = self.tree.query(points[left], count, p=p)
            if not distances.max() < info.max:  # There are too few rows, or a sum overflowed.
                raise CrowdedError
            last = distances[:, -1]
            if on_sphere:  # The formula rounds differences of longitudes.
                last = 2 * np.arcsin((last - 32 * info.eps).clip(0, 2) / 2)
            reached[left, 0] = widened(last, info.dtype, -1) - info.tiny
            done = np.full(len(left), True) if radii is None else (reached >= radii)[left, 0]
            parts.append((left[done].repeat(count), self.rows.data[places[done].ravel()]))
            left = left[~done]
            count *= 4
        asked, rows = concatenated(parts)
        seen = self.rows.groups[rows] != queries.groups[asked]
        distances = refine(self.metric, queries.points, self.rows.points, asked[seen], rows[seen])
        return Shortlist(asked[seen], rows[seen], distances, reached)
