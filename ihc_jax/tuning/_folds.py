"""Predictions for many folds, metrics and gravities, with few compilations."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike, NDArray

from ihc_jax.common import as_list, as_scalar, check_defined, pad, round_up
from ihc_jax.metrics import Metric, one_of, ready
from ihc_jax.search import (
    EMPTY,
    SHORTLIST_FROM,
    TIE_RULES,
    Candidates,
    Progress,
    Rows,
    Tiling,
    dispatch,
    sweep,
)
from ihc_jax.spheres import SphereData, labels_by_gravity, own_radii, pull

#: The row indices of a fold's training part and of its test part.
Split = tuple[NDArray[np.intp], NDArray[np.intp]]

#: The scaled copies of the data that are held at one time.
_BATCH_BYTES = 2**27


class _Fold(NamedTuple):
    """One fold, padded to the shape of all. The training rows are in class order."""

    train: Rows  # with the classes as groups, and each row's place in the fold as data
    class_counts: Any
    test: Any


def _predict(
    settings: tuple[Array, Array], folds: tuple[list[Metric], _Fold], tiling: Tiling
) -> Any:
    """Kernel: each fold's predicted codes, as (metrics, test rows, gravities), and least scores.

    All gravities share the distances. The tie rule is a position in ``TIE_RULES``.
    """
    gravities, rule = settings
    tiling = tiling._replace(tiny=tiling.tiny // 16)  # Every fold will reuse what is compiled.

    def one_metric(metric: Metric, fold: _Fold) -> Any:
        train, class_counts, test = fold
        radii = own_radii(metric, train, tiling)
        data = SphereData(pull(radii, 1, 1), *train[1:])
        by_order = jnp.zeros_like(train.groups).at[train.data].set(train.groups, mode="drop")

        def decide(candidates: Candidates, _: None) -> Any:
            return labels_by_gravity(
                candidates._replace(data=data), gravities, by_order, class_counts, rule
            )

        winners, limits = sweep(metric, train, Rows(test), decide, tiling)
        return winners, jnp.concatenate([limits[:, 0], radii])

    def one_fold(item: tuple[list[Metric], _Fold]) -> Any:
        metrics, fold = item
        places = jnp.arange(len(metrics), dtype=jnp.int32)
        return lax.map(lambda place: one_metric(one_of(metrics, place), fold), places)

    return lax.map(one_fold, folds)


def _stack(trees: Sequence[Any]) -> Any:
    """Stack pytrees. A fitted metric's tables may differ in size, and take zeros at their ends."""

    def stack(*leaves: NDArray[Any]) -> NDArray[Any]:
        shape = np.max([leaf.shape for leaf in leaves], axis=0)
        stacked = np.zeros((len(leaves), *shape), leaves[0].dtype)
        for target, leaf in zip(stacked, leaves, strict=True):
            target[(*map(slice, leaf.shape), ...)] = leaf
        return stacked

    return jax.tree.map(stack, *trees)


def _advance(progress: Progress, metrics: int, folds: int) -> None:
    progress(metrics * folds)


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
    n_train, n_test = (round_up(max(len(split[i]) for split in splits), 16) for i in (0, 1))
    n_classes = int(codes.max()) + 1

    def prepare(split: Split) -> tuple[list[Metric], _Fold]:
        (train, test), labels = parts(split), codes[split[0]]
        order = np.argsort(labels, stable=True).astype(np.int32)
        rows = Rows(
            pad(train[order], n_train),
            pad(labels[order], n_train, EMPTY),
            pad(order, n_train, n_train),
        )
        counts = np.bincount(labels, minlength=n_classes).astype(np.int32)
        fitted = [ready(m.fit(train, labels), train.shape[1], train.dtype) for m in metrics]
        return fitted, _Fold(rows, counts, pad(test, n_test))

    batch = max(jax.device_count(), 2, _BATCH_BYTES // sum(a.nbytes for a in parts(splits[0])))
    for start in range(0, len(splits), batch):
        chosen = splits[start : start + batch]
        fitted, folds = _stack([prepare(split) for split in chosen])
        settings, winners = (gravities, np.int32(TIE_RULES.index(ties))), []
        for group in [fitted] if n_train < SHORTLIST_FROM else [[metric] for metric in fitted]:
            advance = progress and functools.partial(_advance, progress, len(group))
            found, least = dispatch(
                _predict, settings, (group, folds), chunks=(1,), progress=advance
            )
            check_defined(least)
            winners.append(found)
        for found, (_, test) in zip(np.concatenate(winners, axis=1), chosen, strict=True):
            yield found[:, : len(test)].transpose(0, 2, 1)


def as_gravities(gravities: Any, dtype: DTypeLike) -> NDArray[np.float64]:
    """Return the gravities as they were given, having checked that ``dtype`` holds each."""
    listed = as_list(gravities, "gravities")
    for gravity in listed:
        as_scalar(gravity, "Each gravity", dtype)
    return np.array(listed, np.float64)
