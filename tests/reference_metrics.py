"""The metrics beyond the paper's, one pair at a time. Nothing here imports ihc_jax."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata


def _profile(value, column, y):
    among = y[column == value]
    return np.array([np.mean(among == c) if len(among) else 0 for c in np.unique(y)])


def _hassanat(a, b):
    low, high = np.minimum(a, b), np.maximum(a, b)
    lift = np.where(low < 0, -low, 0)
    return 1 - (1 + low + lift) / (1 + high + lift)


def _mixed(name, queries, rows, y, categorical, w):
    gaps = np.empty((len(queries), *rows.shape))
    for k, column in enumerate(rows.T):
        a, b = queries[:, k, None], column[None]
        if k not in categorical:
            known = column[~np.isnan(column)]
            gap = np.abs(a - b) / (4 * known.std(ddof=1) if name == "hvdm" else np.ptp(known))
        elif name in ("hvdm", "vdm"):
            left, right = ([_profile(v, column, y) for v in side.ravel()] for side in (a, b))
            gap = cdist(left, right)
        else:
            gap = a != b
        gaps[..., k] = np.where(np.isnan(a - b), np.nan, gap)
    if name == "gower":
        shared = (w * ~np.isnan(gaps)).sum(axis=2)
        total = np.nansum(w * np.minimum(gaps, 1), axis=2)
        return np.where(shared > 0, total / np.where(shared > 0, shared, 1), 1)
    total = (w * np.nan_to_num(gaps, nan=1) ** 2).sum(axis=2)
    return total if name == "vdm" else np.sqrt(total)


def distances(name, queries, rows, y=None, categorical=(), weights=None):
    """Return the (queries, rows) matrix, with statistics taken from ``rows``."""
    queries, rows = np.asarray(queries, float), np.asarray(rows, float)
    w = np.ones(rows.shape[1]) if weights is None else np.asarray(weights, float)
    if name in ("gower", "heom", "hvdm", "vdm"):
        return _mixed(name, queries, rows, np.asarray(y), categorical, w)
    if name == "hassanat":
        return (w * _hassanat(queries[:, None], rows[None])).sum(axis=2)
    if name == "seuclidean":
        return cdist(queries * np.sqrt(w), rows * np.sqrt(w), name, V=rows.var(axis=0, ddof=1))
    if name == "mahalanobis":
        return cdist(queries, rows, name, VI=np.linalg.pinv(np.cov(rows.T), rcond=1e-12))
    if name == "spearman":
        name, queries, rows = "correlation", rankdata(queries, axis=1), rankdata(rows, axis=1)
    return cdist(queries, rows, name, **({} if weights is None else {"w": w}))
