"""Metrics that stand for others: a given matrix of distances, and a choice among several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from ..common import AnyArray, needs_jax
from .base import Metric


class Precomputed(Metric):
    """Each row of ``X`` holds its distances to the training rows, in their order.

    So ``fit`` takes a square matrix, and a query has a column for each training row. Any distance
    can be used this way, such as edit distance or dynamic time warping. It cannot serve a stream,
    a sampler or an ensemble, which need distances that the matrix lacks. k-NN also takes a sparse
    graph of each row's nearest, such as ``NearestNeighbors.transform`` gives.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> model = ihc.IHCClassifier("precomputed").fit([[0, 4], [4, 0]], ["cat", "dog"])
    >>> model.predict([[3, 1]]).tolist()
    ['dog']
    """

    def _formula(self, x: Array, y: Array) -> Array:
        raise refusal("a pair of vectors, a stream or a sum of metrics")


def refusal(use: str) -> ValueError:
    """Return the error for a ``use`` that a matrix of distances cannot have."""
    return ValueError(
        f"metric='precomputed' cannot serve {use}: it has only the distances to the training rows. "
        "Use it alone, with the fit of IHCClassifier or of a k-NN, or give features and a metric."
    )


def check_alone(metrics: Sequence[Metric]) -> None:
    """Refuse candidates that would read one ``X`` both as distances and as features."""
    if len({isinstance(metric, Precomputed) for metric in metrics}) > 1:
        raise refusal("beside other metrics")


def check_precomputed(distances: AnyArray, n: int) -> None:
    """Refuse what cannot be the distances to ``n`` training rows."""
    if distances.shape[1] != n:
        raise ValueError(
            f"Under metric='precomputed', X needs a column for each of the {n} training rows, but "
            f"has shape {distances.shape}. The training matrix is square."
        )
    if not needs_jax(distances) and distances.min() < 0:
        raise ValueError(
            "Negative values in data passed as precomputed distances. Turn similarities into "
            "distances, such as 1 - similarity."
        )


class OneOf(Metric):
    """The member at the place ``which``."""

    members: Sequence[Metric]
    which: Any

    def _formula(self, x: Array, y: Array) -> Array:
        return lax.switch(self.which, [member._measure for member in self.members], x, y)

    def _ready(self, n_features: int, dtype: DTypeLike) -> Any:
        return OneOf([member._ready(n_features, dtype) for member in self.members], self.which)


def one_of(metrics: Sequence[Metric], place: Any) -> Metric:
    """Return the ready metric at ``place``, which may be traced."""
    return metrics[0] if len(metrics) == 1 else OneOf(metrics, place)


def each_of(metrics: Sequence[Metric]) -> list[Metric]:
    """Return ready metrics in a form in which they all share one compilation."""
    distinct = list(dict.fromkeys(metrics))
    return [one_of(distinct, np.int32(distinct.index(metric))) for metric in metrics]


def selected_metric(metric: Metric) -> Metric:
    """Return the member that is meant, which spares an accelerator a conditional in every tile."""
    known = isinstance(metric, OneOf) and not needs_jax(metric.which)
    return metric.members[int(metric.which)] if known else metric  # type: ignore[attr-defined]
