"""The study's protocol as a plain SciPy loop. Nothing here imports ihc_jax."""

import numpy as np
import pandas as pd
import reference
from scipy.spatial.distance import cdist

TIES = ["vote", "first", "last"]


def scaled(train, test, scale):
    """Map both parts by the training part alone."""
    if scale is None:
        return train, test
    if scale == "standard":
        centre, span = train.mean(axis=0), train.std(axis=0)
    else:
        centre, span = train.min(axis=0), train.max(axis=0) - train.min(axis=0)
    span = np.where(train.max(axis=0) == train.min(axis=0), 1, span)
    parts = [(part - centre) / span for part in (train, test)]
    return [2 * part - 1 for part in parts] if scale == "range" else parts


def distances(queries, rows, metric):
    if metric == "minkowski_d":
        return cdist(queries, rows, "minkowski", p=rows.shape[1])
    return cdist(queries, rows, {"manhattan": "cityblock"}.get(metric, metric))


def scores(truth, predicted):
    """Return the F-score, macro F1 and accuracy, over the classes in ``truth``."""
    precision, recall = [], []
    for label in set(truth):
        right = np.sum((truth == label) & (predicted == label))
        precision.append(right / max(np.sum(predicted == label), 1))
        recall.append(right / np.sum(truth == label))

    def harmonic(a, b):
        return 2 * a * b / (a + b) if a + b else 0.0

    return (
        harmonic(np.mean(precision), np.mean(recall)),
        np.mean(list(map(harmonic, precision, recall))),
        np.mean(truth == predicted),
    )


def compare(X, y, splits, scale="range", ties=TIES, gravities=(0, 1, 2)):
    """Return, for each tie rule, the table that ``study.compare`` should give."""
    codes, eps = np.unique(y, return_inverse=True)[1], np.finfo(X.dtype).eps
    rows = {rule: [] for rule in ties}
    for metric in reference.PAPER_METRICS:
        folds = []
        for train, test in splits:
            stored, queries = scaled(X[train], X[test], scale)
            radii = reference.radii(distances(stored, stored, metric), codes[train])
            folds.append((distances(queries, stored, metric), codes[train], radii, codes[test]))
        for rule in ties:
            for gravity in gravities:
                for fold, (d, labels, radii, truth) in enumerate(folds):
                    predicted = reference.classify(d, labels, radii, gravity, rule, eps)
                    rows[rule].append((metric, float(gravity), fold, *scores(truth, predicted)))
    columns = ["metric", "gravity", "fold", "f_score", "macro_f1", "accuracy"]
    return {rule: pd.DataFrame(table, columns=columns) for rule, table in rows.items()}
