"""IHC's nearest relatives, written with the library's public functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ihc_jax.knn import knn_vote
from ihc_jax.metrics import MetricLike
from ihc_jax.search import pairwise, slack
from ihc_jax.spheres import classify, fit_spheres


def edited(
    X: NDArray[Any], y: NDArray[Any], queries: NDArray[Any], metric: MetricLike = "manhattan"
) -> NDArray[Any]:
    """Classify by Wilson's edited 1-NN, which first drops each row that its 3 neighbours outvote.

    ``y`` and the result hold class codes. A row whose class ties for the most votes stays. If no
    row would stay, all do.

    References
    ----------
    Wilson (1972), Asymptotic properties of nearest neighbor rules using edited data, IEEE
    Transactions on Systems, Man, and Cybernetics 2(3).

    Examples
    --------
    >>> import numpy as np
    >>> from ihc_jax.study import confirmation
    >>> X, y = np.array([[0.0], [1], [2], [3], [4]]), np.array([0, 0, 1, 0, 0])
    >>> confirmation.edited(X, y, np.array([[2.0]])).tolist()
    [0]
    """
    votes = np.asarray(knn_vote(X, y, k=3, metric=metric))
    kept = votes[np.arange(len(y)), y] == votes.max(axis=1)
    kept |= ~kept.any()
    return np.asarray(classify(fit_spheres(X[kept], y[kept], metric=metric), queries, gravity=0))


def adaptive(
    X: NDArray[Any], y: NDArray[Any], queries: NDArray[Any], metric: MetricLike = "manhattan"
) -> NDArray[Any]:
    """Classify by the least distance divided by the row's own distance to its nearest enemy.

    ``y`` and the result hold class codes. A row that coincides with an enemy has no say. Ties go
    to the class with most tied rows, and then to the larger class. It holds all the distances.

    References
    ----------
    Wang, Neskovic and Cooper (2007), Improving nearest neighbor rule with a simple
    adaptive distance measure, Pattern Recognition Letters, 207-213.

    Examples
    --------
    >>> import numpy as np
    >>> from ihc_jax.study import confirmation
    >>> X, y = np.array([[0.0], [5], [6]]), np.array([0, 0, 1])
    >>> confirmation.adaptive(X, y, np.array([[9.0]])).tolist()
    [0]
    """
    reach = 2 * np.asarray(fit_spheres(X, y, metric=metric).radii)
    distances = np.asarray(pairwise(queries, X, metric=metric))
    ratios = np.divide(distances, reach, out=np.full_like(distances, np.inf), where=reach > 0)
    tied = ratios <= ratios.min(axis=1, keepdims=True) * (1 + 2 * slack(ratios.dtype))
    return np.argmax(tied @ np.eye(y.max() + 1)[y] + np.bincount(y) / (len(y) + 1), axis=1)
