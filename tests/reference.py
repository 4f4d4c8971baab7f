"""The direct formulas in plain NumPy and extended precision. Nothing here imports ihc_jax."""

import numpy as np

PAPER_METRICS = ["euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d"]


def distances(queries, rows, metric, p=2, weights=1):
    """Return the (queries, rows) matrix, rounded to float64."""
    rows = np.asarray(rows, np.longdouble)
    orders = {"euclidean": 2, "manhattan": 1, "minkowski": p, "minkowski_d": rows.shape[1]}
    result = []
    for query in np.asarray(queries, np.longdouble):
        gaps = np.abs(query - rows)
        if metric == "canberra":
            sizes = np.abs(query) + np.abs(rows)
            result.append((weights * gaps / np.where(sizes > 0, sizes, 1)).sum(axis=1))
        elif metric == "chebyshev":
            result.append(((weights > 0) * gaps).max(axis=1))
        else:
            order, top = orders[metric], gaps.max(axis=1)
            total = (weights * (gaps / np.where(top > 0, top, 1)[:, None]) ** order).sum(axis=1)
            result.append(top * total ** (1 / np.longdouble(order)))
    return np.array(result, np.float64)


def radii(between, y):
    """Eq. 1, from the matrix of distances between training rows."""
    y = np.asarray(y)
    return np.where(y[:, None] != y[None], between, np.inf).min(axis=1) / 2


def band(eps, n_features=4):
    """Return the half-width of a score's band, in rounding steps."""
    return 64 if eps < 1e-10 else 2 + np.sqrt(n_features) / 8


def edges(eps, n_features):
    """Return two such widths, between which rounding may decide."""
    return band(eps, n_features) + np.array([-1, 1]) * (8 if eps < 1e-10 else 1)


def tied(d, radii, gravity, eps, accuracy=1, width=None):
    """Mark the rows that tie for each query's least score."""
    width = width or band(eps)
    pull = gravity * accuracy * np.where(np.isfinite(radii), radii, 0)
    score, margin = d - pull, width * eps * (d + np.abs(pull))
    return score - margin <= (score + margin).min(axis=1, keepdims=True)


def classify(d, y, radii, gravity, ties, eps, accuracy=1, counts=None, width=None):
    """Eq. 2 and the tie rules, from the (queries, rows) distances. ``y`` holds codes."""
    y = np.asarray(y)
    counts = np.bincount(y) if counts is None else counts
    answers = []
    for row in tied(d, radii, gravity, eps, accuracy, width):
        labels = y[row]
        if ties == "vote":
            answers.append(max(set(labels), key=lambda c: ((labels == c).sum(), counts[c], -c)))
        else:
            answers.append(labels[0] if ties == "first" else labels[-1])
    return np.array(answers)
