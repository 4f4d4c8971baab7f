"""Learned spheres against k-NN on all rows, and against other ways to keep few rows.

Usage: python -m benchmarks.prototypes [--datasets NAME ...]

Each data set is scored by five-fold cross-validation. ``PrototypeClassifier`` gets the raw table.
k-NN has its scaling, metric, k and weighting chosen by leave-one-out on each training part. The
other peers get standardised columns, and each is scored both by 1-NN and by IHC on what it keeps.
Only sets of at least 1,000 rows are raced at equal budgets.
"""

import argparse
import itertools
import json
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.cluster import KMeans

import ihc_jax as ihc
from benchmarks.harness import save

LARGE = 1000
SHARES = (0.01, 0.03, 0.1)


def tuned_knn(X: Any, y: ndarray, queries: Any) -> ndarray:
    best = -1.0
    for scale, metric in itertools.product(("standard", "range"), ("euclidean", "manhattan")):
        preparer = ihc.study.Preparer(scale).fit(X)
        model = ihc.KNNClassifier(metric=metric).fit(preparer.transform(X), y)
        for k, weights in itertools.product((1, 3, 5, 9, 15, 25, 41), ("uniform", "distance")):
            model.set_params(n_neighbors=k, weights=weights)
            if (score := np.mean(model.predict(None) == y)) > best:
                best = score
                answers = model.predict(preparer.transform(queries))
    return answers


def by_class(y: ndarray, count: int, power: float) -> ndarray:
    """Draw rows: one of each class, and the rest by this power of the classes' sizes."""
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], stable=True)]
    places = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return order[np.argsort(places / np.bincount(y)[y[order]] ** power, stable=True)[:count]]


def k_means(X: ndarray, y: ndarray, count: int) -> tuple[ndarray, ndarray]:
    classes, sizes = np.unique(y[by_class(y, count, 0.5)], return_counts=True)
    centers = [
        KMeans(size, n_init=3, random_state=0).fit(X[y == label]).cluster_centers_
        for label, size in zip(classes, sizes, strict=True)
    ]
    return np.vstack(centers), classes.repeat(sizes)


def condensed(X: ndarray, y: ndarray) -> list[int]:
    """Hart (1968): add each row that the kept rows get wrong, until a pass adds none."""
    order = np.random.default_rng(0).permutation(len(y))
    kept = []
    gaps = np.full(len(y), np.inf)
    answers = np.full(len(y), -1)
    before = -1
    while before < (before := len(kept)):
        for row in order:
            if answers[row] != y[row] and row not in kept:
                kept.append(row)
                distances = np.linalg.norm(X - X[row], axis=1)
                answers[distances < gaps] = y[row]
                gaps = np.minimum(gaps, distances)
    return kept


def at_budgets(X: Any, y: ndarray, queries: Any) -> Iterator[tuple[str, str, int, ndarray]]:
    """Yield a model, its budget, the rows that it keeps, and its answers."""
    preparer = ihc.study.Preparer("standard").fit(X)
    rows = preparer.transform(X)
    asked = preparer.transform(queries)
    hart = condensed(rows, y)
    counts = {f"{share:.0%}": max(round(share * len(y)), len(set(y))) for share in SHARES}
    for budget, count in (counts | {"Hart's": len(hart)}).items():
        yield "Learned", budget, count, ihc.PrototypeClassifier(count).fit(X, y).predict(queries)
        drawn = by_class(y, count, 1)
        peers = {"Condensed": (rows[hart], y[hart])}
        if budget in counts:
            peers = {
                "k-means": k_means(rows, y, count),
                "Random": (rows[drawn], y[drawn]),
                "IHCSampler": ihc.IHCSampler(count).fit_resample(rows, y),
            }
        for (name, kept), rule in itertools.product(peers.items(), ("1-NN", "IHC")):
            model = ihc.IHCClassifier(gravity=int(rule == "IHC")).fit(*kept)
            yield f"{name}, {rule}", budget, len(kept[1]), model.predict(asked)


def race(name: str) -> Iterator[dict[str, Any]]:
    X, labels = ihc.datasets.load(name, encode=False)
    y = np.unique(labels, return_inverse=True)[1]
    for fold, (train, test) in enumerate(ihc.study.folds(y, repeats=1)):
        parts = X.iloc[train], y[train], X.iloc[test]
        start = time.perf_counter()
        model = ihc.PrototypeClassifier().fit(*parts[:2])
        seconds = time.perf_counter() - start
        found = [
            ("Learned", "auto", model.n_spheres_, model.predict(parts[2])),
            ("k-NN", "all", len(train), tuned_knn(*parts)),
            *(at_budgets(*parts) if len(y) >= LARGE else ()),
        ]
        for method, budget, kept, answers in found:
            yield {
                "dataset": name,
                "rows": len(y),
                "fold": fold,
                "model": method,
                "budget": budget,
                "kept": kept / len(train),
                "accuracy": float(np.mean(answers == y[test])),
                "seconds": seconds if budget == "auto" else np.nan,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", help="Print these, and record nothing.")
    names = parser.parse_args().datasets
    warnings.filterwarnings("ignore", "Number of distinct clusters|No value in column")
    scores = pd.DataFrame(row for name in names or ihc.datasets.CONFIRMATION for row in race(name))
    means = scores.groupby(["dataset", "rows", "model", "budget"], sort=False).mean()
    means = means.drop(columns="fold").round(5).reset_index()
    print(means.to_string())
    if not names:
        save("prototypes", scores=json.loads(means.to_json(orient="records")))


if __name__ == "__main__":
    main()
