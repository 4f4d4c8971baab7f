"""k-NN from a matrix of distances, one query at a time. Nothing here imports ihc_jax."""

import numpy as np
import reference

WEIGHTS = {
    "uniform": lambda d, h: np.ones_like(d),
    "distance": lambda d, h: 1.0 * (d == 0) if (d == 0).any() else 1 / d,
    "inverse_square": lambda d, h: 1.0 * (d == 0) if (d == 0).any() else 1 / d**2,
    "gaussian": lambda d, h: np.exp(-((d / h) ** 2) / 2),
    "exponential": lambda d, h: np.exp(-d / h),
    "epanechnikov": lambda d, h: np.maximum(1 - (d / h) ** 2, 0),
    "triangular": lambda d, h: np.maximum(1 - d / h, 0),
    "tricube": lambda d, h: np.maximum(1 - (d / h) ** 3, 0) ** 3,
}


def _same(a, b, eps, width=None):
    return np.abs(a - b) <= (width or reference.band(eps)) * eps * (np.abs(a) + np.abs(b))


def _places(d, k, ties, eps):
    kth = np.sort(d)[k - 1]
    tied = np.flatnonzero(_same(d, kth, eps))
    places = 1.0 * (d < kth)
    places[tied] = 0
    left = k - int(places.sum())
    if ties == "vote":
        places[tied] = left / len(tied)
    else:
        places[tied[:left] if ties == "first" else tied[-left:]] = 1
    return places


def votes(distances, k, eps, weights="uniform", bandwidth=None, ties="vote", sample_weight=1):
    """Return each row's vote for each query. Sample weights must be positive."""
    result = []
    for d in distances:
        places = np.ones(len(d)) if k is None else _places(d, k, ties, eps)
        h = bandwidth or np.sort(d)[(k or int(np.ceil(np.sqrt(len(d))))) - 1]
        places[places > 0] *= WEIGHTS[weights](d[places > 0], h)
        result.append((places if places.any() else _places(d, 1, ties, eps)) * sample_weight)
    return np.array(result)


def elect(distances, votes, y, eps, ties="vote"):
    """Return the winning codes, and the classes' shares."""
    totals = votes @ np.eye(y.max() + 1)[y]
    winners = []
    for d, cast, total in zip(distances, votes, totals, strict=True):
        voters = np.flatnonzero((cast > 0) & _same(total, total.max(), eps, 64)[y])
        if ties == "vote":
            nearest = set(y[voters[_same(d[voters], d[voters].min(), eps)]])
            winners.append(max(nearest, key=lambda c: (np.sum(y == c), -c)))
        else:
            winners.append(y[voters[0 if ties == "first" else -1]])
    return np.array(winners), totals / totals.sum(axis=1, keepdims=True)
