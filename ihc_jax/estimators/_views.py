"""Maps of the features, learned from the training rows, on which members of an ensemble measure."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.covariance import ledoit_wolf

from ihc_jax.estimators._axes import Standardiser, learn_axes
from ihc_jax.metrics import Euclidean, Manhattan, Metric

#: The principal components that a learned matrix acts on. Its cost grows with their square.
_COMPONENTS = 64
#: Steps of the optimiser. Stopping early is cheap, and overfits less.
_STEPS = 25


class _Linear(NamedTuple):
    standardise: Standardiser
    matrix: NDArray[Any]

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.standardise(rows) @ self.matrix, rows.dtype)


class _Ranks(NamedTuple):
    columns: NDArray[Any]  # (features, n), each sorted
    weights: NDArray[Any]

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        ranks = [
            np.searchsorted(known, asked, "left") + np.searchsorted(known, asked, "right")
            for known, asked in zip(self.columns, rows.T, strict=True)
        ]
        return np.asarray(np.stack(ranks, axis=1) * self.weights, rows.dtype)


#: Called on rows, it returns them mapped.
View = _Linear | _Ranks


def _principal(rows: NDArray[Any]) -> _Linear:
    """Rotate standardised rows, which changes no distance, and keep the leading components."""
    standardise = Standardiser.of(rows)
    directions = np.linalg.svd(standardise(rows).astype(float), full_matrices=False)[2]
    return _Linear(standardise, directions[:_COMPONENTS].T)


def _whitened(rows: NDArray[Any], codes: NDArray[np.int32], _: int | None) -> tuple[View, Metric]:
    """Mahalanobis distance, with the shrunk covariance of rows about their own class's mean."""
    view = _principal(rows)
    spread = view(rows).astype(float)
    for label in np.unique(codes):
        spread[codes == label] -= spread[codes == label].mean(axis=0)
    variances, directions = np.linalg.eigh(ledoit_wolf(spread, assume_centered=True)[0])
    matrix = view.matrix @ directions / np.sqrt(variances + 1e-3)
    return view._replace(matrix=matrix), Euclidean()


def _ranked(rows: NDArray[Any], codes: NDArray[np.int32], most: int | None) -> tuple[View, Metric]:
    """Manhattan distance between ranks within each column, with learned weights."""
    view = _Ranks(np.sort(rows.T), np.ones(rows.shape[1]))
    ranks = view(rows)
    standardise = Standardiser.of(ranks)
    weights, _ = learn_axes(standardise(ranks), codes, view.weights, 1.0, _STEPS, most)
    return view._replace(weights=np.abs(weights) * standardise.factor), Manhattan()


def _projected(
    rows: NDArray[Any], codes: NDArray[np.int32], most: int | None
) -> tuple[View, Metric]:
    """Euclidean distance after a learned linear map: neighbourhood components analysis."""
    view = _principal(rows)
    axes, _ = learn_axes(view(rows), codes, np.eye(view.matrix.shape[1]), 3.0, _STEPS, most)
    return view._replace(matrix=view.matrix @ axes), Euclidean()


#: Each takes rows, their codes and the most queries for a loss, and gives a map and its metric.
LEARNERS = {"whitened": _whitened, "ranked": _ranked, "projected": _projected}
