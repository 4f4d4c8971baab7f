"""Cross-validated predictions for many metrics and gravities.

A small fold has every pair of its rows measured once, by one piece of code. A search would measure
a pair from both ends, and spend longer on the host between its stages than in them. Memory is
quadratic then, so a fold of more than ``FOLD_ROWS`` rows is searched as an estimator would.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from ..common import (
    AnyArray,
    Progress,
    as_list,
    as_scalar,
    check_defined,
    count_classes,
    for_each,
    on_cpu,
    pad,
    parts_of,
    round_up,
    split,
)
from ..core import spheres as paper
from ..core.arrays import by_class
from ..core.search import EMPTY, Rows, hidden, visible
from ..cpu.bounds import UNROLLED, one_pass
from ..cpu.index import Index
from ..cpu.job import NO_GROUP, masked
from ..functions.dispatch import dispatch
from ..functions.search import band_of
from ..functions.spheres import build_spheres, find_winners
from ..metrics import Metric, Precomputed
from ..metrics.base import fitted, is_builtin, to_lanes
from ..metrics.special import check_precomputed, one_of
from ..metrics.value_difference import ClassConditional

#: The most rows of a fold whose distances are all held at once.
FOLD_ROWS = 2048
#: The side of a tile.
SIDE = 64


class FoldTiles(NamedTuple):
    """A fold's rows and then its queries, in tiles. The host lays them out, to spare compiling."""

    points: AnyArray  # (tiles, side, features)
    groups: AnyArray  # (tiles, side): each row's class, and NO_GROUP for a query
    #: For each step: two tiles, and the place of their distances. Then -1 to the end.
    steps: AnyArray


def fold_tiles(rows: Rows, queries: ndarray, both_ways: bool = False) -> FoldTiles:
    """Lay out rows in class order and queries, both padded to whole tiles.

    A metric that may not be symmetric needs each pair of rows ``both_ways``.
    """
    groups = split(rows.groups, SIDE)
    count = len(rows.points) // SIDE
    asked = len(queries) // SIDE
    # Two tiles of rows are skipped if they hold one class between them.
    most = groups.max(axis=1)
    least = np.where(groups[:, 0] == EMPTY, groups.max(), groups[:, 0])
    mixed = np.maximum(most[:, None], most) > np.minimum(least[:, None], least)
    mixed = mixed if both_ways else np.triu(mixed)
    down, across = np.nonzero(np.hstack([mixed, np.ones((count, asked), bool)]))
    # Those two come first, and their distances go to a place that is overwritten later. A
    # conditional would copy all places.
    places = np.maximum((across - count) * count + down, 0)
    steps = np.stack([down, across, places], axis=1, dtype=np.int32)[
        np.argsort(across, stable=True)
    ]
    return FoldTiles(
        split(np.concatenate([rows.points, queries]), SIDE),
        pad(groups, count + asked, NO_GROUP),
        pad(steps, count * (count + asked) + 1, -1),
    )


def fold_distances(metric: Metric, fold: FoldTiles, n: int) -> tuple[Array, Array]:
    """Return each of the ``n`` rows' distance to its nearest enemy.

    Their distances to the queries are returned too, as ``(tiles of queries, rows, side)``.
    """
    points, groups, steps = fold
    count = n // SIDE
    columns = points.swapaxes(1, 2)
    take = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    put = functools.partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

    def step(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        at, gaps, tiles = carry
        i, j, place = take(steps, at)
        down = take(groups, i)[:, None]
        across = take(groups, j)[None]
        seen = visible(down, across) & (across != EMPTY)
        tile = masked(to_lanes(metric, take(columns, j), take(points, i)), seen)
        gaps = put(gaps, jnp.minimum(take(gaps, j), tile.min(axis=0)), j)
        if is_builtin(metric):
            i = jnp.where(j < count, i, j)  # A query is no one's enemy.
            gaps = put(gaps, jnp.minimum(take(gaps, i), tile.min(axis=1)), i)
        return at + 1, gaps, put(tiles, tile, place)

    gaps = jnp.full(groups.shape, jnp.inf, points.dtype)
    tiles = jnp.empty((count * (len(points) - count), SIDE, SIDE), points.dtype)
    _, gaps, tiles = lax.while_loop(
        lambda c: take(steps, c[0])[0] >= 0, step, (np.int32(0), gaps, tiles)
    )
    return gaps[:count].ravel(), tiles.reshape(-1, n, SIDE)


#: The row indices of a fold's training part and of its test part.
Split = tuple[ndarray, ndarray]

#: The scaled copies of the data that are held at one time.
_BATCH_BYTES = 2**27


class _Fold(NamedTuple):
    """One fold, padded to the shape of all. The training rows are in class order."""

    tiles: FoldTiles
    order: Any  #: Each training row's place in the fold.
    by_order: Any  #: The class at each place.
    class_counts: Any


def labels_by_gravity(
    distances: AnyArray,
    radii: AnyArray,
    labels: AnyArray,
    order: AnyArray,
    gravities: AnyArray,
    class_counts: AnyArray,
    by_order: AnyArray,
    band: float,
    ties: str,
) -> tuple[AnyArray, AnyArray]:
    """Rule: the class and limit at each gravity. ``by_order`` gives each ``order`` its class."""

    def decide(gravity: AnyArray) -> tuple[AnyArray, AnyArray]:
        pulls = paper.finite_pull(gravity, 1, radii)
        if ties == "vote":  # Which of the class's rows wins is not asked.
            tied, limit = paper.tied_for_least(distances, pulls, band)
            votes = by_class("sum", tied.astype(np.int32), labels, len(class_counts))
            return paper.plurality(votes, class_counts), limit
        winner, limit = paper.decide(distances, pulls, labels, order, class_counts, band, ties)
        return by_order[winner.order], limit

    return for_each(decide, gravities, distances)


def _predict(gravities: Array, folds: tuple[list[Metric], _Fold], *, ties: str) -> Any:
    """Kernel: each fold's predicted codes, as (metrics, gravities, test rows), and least scores.

    All gravities share the distances.
    """

    def one_metric(metric: Metric, fold: _Fold) -> Any:
        gaps, distances = fold_distances(metric, fold.tiles, len(fold.order))
        labels = fold.tiles.groups.ravel()[: len(gaps), None]
        spheres = paper.radius(gaps)[:, None], labels, fold.order[:, None]
        settings = gravities, fold.class_counts, fold.by_order, band_of(metric, fold.tiles.points)

        def decide(distances: Array) -> Any:
            return labels_by_gravity(hidden(distances, labels, None), *spheres, *settings, ties)

        winners, limits = lax.map(decide, distances)
        return winners.swapaxes(0, 1).reshape(len(gravities), -1), jnp.append(limits, gaps)

    def one_fold(item: tuple[list[Metric], _Fold]) -> Any:
        metrics, fold = item
        places = jnp.arange(len(metrics), dtype=jnp.int32)
        return lax.map(lambda place: one_metric(one_of(metrics, place), fold), places)

    return lax.map(one_fold, folds)


def _by_searching(
    metric: Metric,
    train: ndarray,
    labels: ndarray,
    test: ndarray,
    gravities: ndarray,
    ties: str,
) -> ndarray:
    """Predict one fold as an estimator would, as (gravities, test rows)."""
    index = Index(metric, train, labels)
    spheres = build_spheres(index, int(labels.max()) + 1)
    return np.stack([find_winners(spheres, test, g, ties, index).label for g in gravities])


def _stack(trees: Sequence[Any]) -> Any:
    """Stack pytrees. A fitted metric's tables may differ in size, and take zeros at their ends."""

    def stack(*leaves: ndarray) -> ndarray:
        shape = np.max([leaf.shape for leaf in leaves], axis=0)
        stacked = np.zeros((len(leaves), *shape), leaves[0].dtype)
        for place, leaf in enumerate(leaves):
            corner: Any = (place, *map(slice, leaf.shape))
            stacked[corner] = leaf
        return stacked

    return jax.tree.map(stack, *trees)


def predict_folds(
    parts: Callable[[Split], tuple[ndarray, ndarray]],
    codes: ndarray,
    splits: Sequence[Split],
    metrics: Sequence[Metric],
    gravities: ndarray,
    ties: str,
    progress: Progress,
) -> Iterator[ndarray]:
    """Yield each fold's predicted codes, as (metrics, gravities, test rows).

    ``parts`` gives a split's training and test rows, ready to measure. Metrics are fitted here.
    """
    n_train, n_test = (max(len(pair[i]) for pair in splits) for i in (0, 1))
    n_classes = int(codes.max()) + 1

    def fit_all(train: ndarray, labels: ndarray) -> list[Metric]:
        return [fitted(metric, train, labels) for metric in metrics]

    given = isinstance(metrics[0], Precomputed)
    if given or max(n_train, n_test) > FOLD_ROWS:
        for pair in splits:
            train, test = parts(pair)
            labels = codes[pair[0]]
            found = []
            if given:
                check_precomputed(train, len(codes))
                train = train[:, pair[0]]
                test = test[:, pair[0]]
            for metric in fit_all(train, labels):
                found.append(_by_searching(metric, train, labels, test, gravities, ties))
                progress(1)
            yield np.stack(found)
        return

    n_train = round_up(n_train, SIDE)
    n_test = round_up(n_test, SIDE)
    own = not is_builtin(metrics)

    def form(fold: tuple[list[Metric], _Fold]) -> Any:
        """Return what folds must share to be stacked. A user's ``fit`` may change anything."""
        leaves, structure = jax.tree.flatten(fold[0])
        return own and (structure, [(leaf.shape, leaf.dtype) for leaf in leaves])

    def prepare(pair: Split) -> tuple[list[Metric], _Fold]:
        train, test = parts(pair)
        labels = codes[pair[0]]
        order = np.argsort(labels, stable=True).astype(np.int32)
        rows = Rows(pad(train[order], n_train), pad(labels[order], n_train, EMPTY))
        counts = count_classes(labels, n_classes)
        tiles = fold_tiles(rows, pad(test, n_test), both_ways=own)
        fold = _Fold(tiles, pad(order, n_train, n_train), pad(labels, n_train), counts)
        return fit_all(train, labels), fold

    batch = max(jax.device_count(), 2, _BATCH_BYTES // sum(a.nbytes for a in parts(splits[0])))
    tests = (test for _, test in splits)
    for stacked, folds in (
        _stack(list(alike))
        for start in range(0, len(splits), batch)
        for _, alike in itertools.groupby(map(prepare, splits[start : start + batch]), form)
    ):
        stacked = [one_pass(metric, folds.tiles.points) or metric for metric in stacked]
        looping = folds.tiles.points.shape[-1] > UNROLLED or bool(
            parts_of(stacked, ClassConditional)
        )
        with on_cpu():  # Such folds are small, and their loop's length is not static.
            winners, least = dispatch(
                _predict,
                gravities,
                (stacked, folds),
                chunks=(1,),
                progress=lambda folds: progress(len(metrics) * folds),
                looping=looping,
                ties=ties,
            )
        check_defined(least)
        for found in winners:
            yield found[..., : len(next(tests))]


def as_gravities(gravities: ArrayLike, dtype: DTypeLike) -> ndarray:
    """Return the gravities as they were given, having checked that ``dtype`` holds each."""
    listed = as_list(gravities, "gravities")
    for gravity in listed:
        as_scalar(gravity, "Each gravity", dtype)
    return np.array(listed, np.float64)
