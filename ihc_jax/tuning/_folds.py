"""Predictions for many folds, metrics and gravities, with few compilations."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike, NDArray

from ihc_jax.common import as_list, as_scalar, check_defined, on_cpu, pad, parts_of, round_up
from ihc_jax.metrics import (
    UNROLLED,
    ClassConditional,
    Metric,
    Precomputed,
    check_precomputed,
    fitted,
    one_of,
    one_pass,
    symmetric,
)
from ihc_jax.search import (
    EMPTY,
    FOLD_ROWS,
    SIDE,
    Candidates,
    FoldTiles,
    Index,
    Progress,
    Rows,
    Tiling,
    dispatch,
    fold_distances,
    fold_tiles,
    tie_band,
)
from ihc_jax.spheres import SphereData, build_spheres, find_winners, labels_by_gravity, pull

#: The row indices of a fold's training part and of its test part.
Split = tuple[NDArray[np.intp], NDArray[np.intp]]

#: The scaled copies of the data that are held at one time.
_BATCH_BYTES = 2**27


class _Fold(NamedTuple):
    """One fold, padded to the shape of all. The training rows are in class order."""

    tiles: FoldTiles
    order: Any  #: Each training row's place in the fold.
    by_order: Any  #: The class at each place.
    class_counts: Any


def _predict(
    gravities: Array, folds: tuple[list[Metric], _Fold], tiling: Tiling, *, ties: str
) -> Any:
    """Kernel: each fold's predicted codes, as (metrics, gravities, test rows), and least scores.

    All gravities share the distances.
    """

    def one_metric(metric: Metric, fold: _Fold) -> Any:
        gaps, distances = fold_distances(metric, fold.tiles, len(fold.order))
        labels = fold.tiles.groups.ravel()[: len(gaps), None]
        data = SphereData(pull(gaps[:, None] / 2, 1, 1), labels, fold.order[:, None])

        def decide(distances: Array) -> Any:
            candidates = Candidates(
                distances, labels != EMPTY, data, tie_band(metric, fold.tiles.points)
            )
            return labels_by_gravity(candidates, gravities, fold.class_counts, fold.by_order, ties)

        winners, limits = lax.map(decide, distances)
        return winners.swapaxes(0, 1).reshape(len(gravities), -1), jnp.append(limits, gaps)

    def one_fold(item: tuple[list[Metric], _Fold]) -> Any:
        metrics, fold = item
        places = jnp.arange(len(metrics), dtype=jnp.int32)
        return lax.map(lambda place: one_metric(one_of(metrics, place), fold), places)

    return lax.map(one_fold, folds)


def _by_searching(
    metric: Metric,
    train: NDArray[Any],
    labels: NDArray[np.int32],
    test: NDArray[Any],
    gravities: NDArray[Any],
    ties: str,
) -> NDArray[np.int32]:
    """Predict one fold as an estimator would, as (gravities, test rows)."""
    index = Index(metric, train, labels)
    spheres = build_spheres(index, int(labels.max()) + 1)
    return np.stack([find_winners(spheres, test, g, ties, index).label for g in gravities])


def _stack(trees: Sequence[Any]) -> Any:
    """Stack pytrees. A fitted metric's tables may differ in size, and take zeros at their ends."""

    def stack(*leaves: NDArray[Any]) -> NDArray[Any]:
        shape = np.max([leaf.shape for leaf in leaves], axis=0)
        stacked = np.zeros((len(leaves), *shape), leaves[0].dtype)
        for place, leaf in enumerate(leaves):
            corner: Any = (place, *map(slice, leaf.shape))
            stacked[corner] = leaf
        return stacked

    return jax.tree.map(stack, *trees)


def predict_folds(
    parts: Callable[[Split], tuple[NDArray[Any], NDArray[Any]]],
    codes: NDArray[np.int32],
    splits: Sequence[Split],
    metrics: Sequence[Metric],
    gravities: NDArray[Any],
    ties: str,
    progress: Progress | None,
) -> Iterator[NDArray[np.int32]]:
    """Yield each fold's predicted codes, as (metrics, gravities, test rows).

    ``parts`` gives a split's training and test rows, ready to measure. Metrics are fitted here.
    """
    n_train, n_test = (max(len(split[i]) for split in splits) for i in (0, 1))
    n_classes = int(codes.max()) + 1

    def fit_all(train: NDArray[Any], labels: NDArray[np.int32]) -> list[Metric]:
        return [fitted(metric, train, labels) for metric in metrics]

    given = isinstance(metrics[0], Precomputed)
    if given or max(n_train, n_test) > FOLD_ROWS:
        for split in splits:
            (train, test), labels, found = parts(split), codes[split[0]], []
            if given:
                check_precomputed(train, len(codes))
                train, test = train[:, split[0]], test[:, split[0]]
            for metric in fit_all(train, labels):
                found.append(_by_searching(metric, train, labels, test, gravities, ties))
                if progress:
                    progress(1)
            yield np.stack(found)
        return

    n_train, n_test = round_up(n_train, SIDE), round_up(n_test, SIDE)
    own = not symmetric(metrics)

    def form(fold: tuple[list[Metric], _Fold]) -> Any:
        """Return what folds must share to be stacked. A user's ``fit`` may change anything."""
        leaves, structure = jax.tree.flatten(fold[0])
        return own and (structure, [(leaf.shape, leaf.dtype) for leaf in leaves])

    def prepare(split: Split) -> tuple[list[Metric], _Fold]:
        (train, test), labels = parts(split), codes[split[0]]
        order = np.argsort(labels, stable=True).astype(np.int32)
        rows = Rows(pad(train[order], n_train), pad(labels[order], n_train, EMPTY))
        counts = np.bincount(labels, minlength=n_classes).astype(np.int32)
        tiles = fold_tiles(rows, pad(test, n_test), both_ways=own)
        fold = _Fold(tiles, pad(order, n_train, n_train), pad(labels, n_train), counts)
        return fit_all(train, labels), fold

    batch = max(jax.device_count(), 2, _BATCH_BYTES // sum(a.nbytes for a in parts(splits[0])))
    advance = progress and (lambda folds: progress(len(metrics) * folds))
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
                progress=advance,
                looping=looping,
                ties=ties,
            )
        check_defined(least)
        for found in winners:
            yield found[..., : len(next(tests))]


def as_gravities(gravities: Any, dtype: DTypeLike) -> NDArray[np.float64]:
    """Return the gravities as they were given, having checked that ``dtype`` holds each."""
    listed = as_list(gravities, "gravities")
    for gravity in listed:
        as_scalar(gravity, "Each gravity", dtype)
    return np.array(listed, np.float64)
