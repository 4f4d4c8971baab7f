"""Generated streams whose concept changes."""

import numbers
from typing import Any

import numpy as np
from numpy import ndarray

from ..common import check_choice, check_integer, check_memory


def drift(
    kind: str = "abrupt",
    n_samples: int = 6000,
    *,
    n_features: int = 2,
    n_classes: int = 2,
    period: int = 1500,
    noise: float = 0.05,
    seed: int | None = 0,
) -> tuple[ndarray, ndarray]:
    """Generate a stream whose class borders turn as it goes on.

    Rows are standard normal. The classes are equal sectors of the plane of the first two features,
    and any other features are irrelevant.

    Parameters
    ----------
    kind : {"abrupt", "gradual", "recurring", "none"}, default "abrupt"
        In each ``period`` the borders turn by half a sector, which changes the class of half the
        plane: all at once at its end, steadily throughout it, to and fro at its end, or not at all.
    n_samples : int, default 6000
    n_features : int, default 2
    n_classes : int, default 2
    period : int, default 1500
    noise : float, default 0.05
        The chance that a row is given one of the wrong classes.
    seed : int, default 0

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)

    Examples
    --------
    >>> from ihc_jax import datasets
    >>> X, y = datasets.drift("gradual", 100, n_classes=3)
    >>> X.shape, sorted(set(y.tolist()))
    ((100, 2), [0, 1, 2])
    """
    n_samples = check_integer(n_samples, "n_samples")
    n_features = check_integer(n_features, "n_features", 2)
    check_memory(8 * n_samples * (n_features + 6), f"{n_samples:,} rows", "Ask for fewer.")
    periods = np.arange(n_samples) / check_integer(period, "period")
    turns = {"abrupt": periods // 1, "gradual": periods, "recurring": periods // 1 % 2, "none": 0}
    check_choice(kind, "kind", list(turns))
    n_classes = check_integer(n_classes, "n_classes", 2)
    if not (isinstance(noise, numbers.Real) and 0 <= noise <= 1):
        raise ValueError(f"noise must be a probability from 0 to 1, but is {noise!r}.")
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_samples, n_features))
    turned: Any = turns[kind]
    sectors = np.floor(np.arctan2(X[:, 1], X[:, 0]) / (2 * np.pi) * n_classes - turned / 2)
    errors = (rng.random(n_samples) < noise) * rng.integers(1, n_classes, n_samples)
    return X, (sectors.astype(np.int64) + errors) % n_classes
