"""Predictions for many folds, metrics and gravities, with few compilations."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ihc_jax import _rule
from ihc_jax._checks import check_defined
from ihc_jax._votes import TIE_RULES, break_tie, tied_for_best
from ihc_jax.metrics import Metric
from ihc_jax.metrics._base import pytree
from ihc_jax.metrics._pairs import Pairs
from ihc_jax.search._blocks import Tiling, pad, round_up
from ihc_jax.search._dispatch import Progress, dispatch
from ihc_jax.search._exact import EMPTY, Candidates, Rows
from ihc_jax.search._sweep import SHORTLIST_FROM, sweep

#: The row indices of a fold's training part and of its test part.
Split = tuple[NDArray[np.intp], NDArray[np.intp]]

#: The scaled copies of the data that are held at one time.
_BATCH_BYTES = 2**27


@pytree
class _OneOf(Metric):
    """One of several metrics, chosen at run time, so that they share the code around them."""

    members: Sequence[Metric]
    which: Any

    def _measure(self, pairs: Pairs) -> Array:
        return lax.switch(self.which, [member._measure for member in self.members], pairs)

    def _screen(self, sample: Array) -> None:
        """Give no bounds: they pay only on rows so many that compiling is the lesser cost."""


class _Fold(NamedTuple):
    """One fold, padded to the shape of all. The training rows are in class order."""

    train: Rows  # with the classes as groups, and each row's place in the fold as data
    class_counts: Any
    test: Any


def _predict(settings: tuple[Array, Array], folds: tuple[Metric, _Fold], tiling: Tiling) -> Any:
    """Kernel: each fold's winning rows, as (test rows, gravities), and its least score.

    All gravities share the distances. The tie rule is a position in ``TIE_RULES``.
    """
    gravities, rule = settings
    rules = [functools.partial(break_tie, ties=ties) for ties in TIE_RULES]

    def one_fold(item: tuple[Metric, _Fold]) -> Any:
        metric, (train, class_counts, test) = item
        # Padding joins the last class as a query, so that its block can still skip that class.
        own = Rows(train.points, jnp.where(train.groups == EMPTY, train.groups.max(), train.groups))
        radii = _rule.half_gaps((metric, train), own, tiling)

        def decide(candidates: Candidates, _: None) -> Any:
            def winner(gravity: Array) -> tuple[Array, Array]:
                pull = _rule.pull(radii, 1, gravity)
                tied, limit = tied_for_best(candidates.distances, pull, candidates.visible)
                return lax.switch(rule, rules, tied, train.groups, train.data, class_counts), limit

            return lax.map(winner, gravities)

        winners, limits = sweep(metric, train, Rows(test), decide, tiling)
        return winners, jnp.minimum(limits.min(), radii.min())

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
        rows = Rows(pad(train[order], n_train), *pad((labels[order], order), n_train, EMPTY))
        counts = np.bincount(labels, minlength=n_classes).astype(np.int32)
        fitted = [m.fit(train, labels)._ready(train.shape[1], train.dtype) for m in metrics]
        return fitted, _Fold(rows, counts, pad(test, n_test))

    batch = max(jax.device_count(), 2, _BATCH_BYTES // sum(a.nbytes for a in parts(splits[0])))
    for start in range(0, len(splits), batch):
        chosen = splits[start : start + batch]
        fitted, folds = _stack([prepare(split) for split in chosen])
        settings, winners = (gravities, np.int32(TIE_RULES.index(ties))), []
        for i, metric in enumerate(fitted):
            which = np.full(len(chosen), i, np.int32)
            items = _OneOf(fitted, which) if n_train < SHORTLIST_FROM else metric, folds
            found, least = dispatch(_predict, settings, items, chunks=(1,), progress=progress)
            check_defined(least)
            winners.append(found)
        for rows, (train, test) in zip(np.stack(winners, axis=1), chosen, strict=True):
            yield codes[train][rows[:, : len(test)].transpose(0, 2, 1)]
