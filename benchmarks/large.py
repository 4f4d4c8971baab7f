"""A million rows beside SciPy's k-d tree, and the costs that could grow faster than the data.

Each measurement runs in a process of its own, so that its compiling and its peak memory count.
"""

import json
import subprocess
import sys
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

import ihc_jax as ihc
from benchmarks.harness import UNCACHED, clouds, peak_bytes, race, save, timed

#: (rows, features). The queries are a tenth as many.
SIZES = [(250_000, 3), (1_000_000, 3), (250_000, 8), (1_000_000, 8)]


def fit_and_predict(rows: int, features: int) -> dict[str, Any]:
    """Race 1-NN on three classes in float64, and time IHC, which also finds the radii."""
    X, y, queries = clouds(features, 3, rows, rows // 10)
    X, queries = X.astype(float), queries.astype(float)
    ours, found = timed(lambda: ihc.KNNClassifier(1).fit(X, y).predict(queries))
    model = ihc.IHCClassifier()
    spheres, peak = timed(lambda: model.fit(X, y).predict(queries))[0], peak_bytes()
    theirs, labels = timed(lambda: y[cKDTree(X).query(queries, workers=-1)[1]])
    assert np.array_equal(found, labels)
    assert np.array_equal(model.set_params(gravity=0).predict(queries[:5000]), labels[:5000])
    for label in range(3):
        gaps = cKDTree(X[y != label]).query(X[y == label], workers=-1)[0]
        np.testing.assert_allclose(model.radii_[y == label], gaps / 2)
    times = {"ours": ours, "theirs": theirs, "ihc": spheres}
    return {"rows": rows, "features": features, **times, "peak_bytes": peak}


def wide_table() -> dict[str, Any]:
    X, y, queries = clouds(64, 2, 200_000, 50_000)
    seconds = timed(lambda: ihc.IHCClassifier().fit(X, y).predict(queries))[0]
    return {"work": "IHC on 200,000 rows of 64 features, 50,000 queries", "ours": seconds}


def clustered_table() -> dict[str, Any]:
    X, y = make_blobs(250_000, 64, centers=100, random_state=0)
    model = ihc.IHCClassifier()
    seconds = timed(lambda: model.fit(X[:200_000], y[:200_000] % 2).predict(X[200_000:]))[0]
    return {"work": "The same, on rows in 100 clusters", "ours": seconds}


def one_query() -> dict[str, Any]:
    X, y, queries = clouds(16, 3, 20_000, 1)
    models = ihc.IHCClassifier(gravity=0).fit(X, y), KNeighborsClassifier(1).fit(X, y)
    ours, theirs = race(*(lambda m=m: m.predict(queries) for m in models), rounds=30)
    work = "predict for one query, on 20,000 rows"
    return {"work": work, "ours": ours, "peer": "scikit-learn", "theirs": theirs}


def many_neighbours() -> dict[str, Any]:
    X, y, queries = clouds(16, 2, 20_000, 1000)
    model = ihc.KNNClassifier(1000).fit(X, y)

    def loop() -> None:
        for query in queries:
            distances = np.sqrt(np.square(X - query).sum(axis=1))
            nearest = distances.argpartition(1000)[:1000]
            nearest[distances[nearest].argsort()]

    model.kneighbors(queries)
    ours, theirs = race(lambda: model.kneighbors(queries), loop)
    work = "kneighbors, k = 1,000, on 20,000 rows"
    return {"work": work, "ours": ours, "peer": "a NumPy loop", "theirs": theirs}


def one_more_row() -> dict[str, Any]:
    X, y, _ = clouds(16, 2, 20_100, 0)
    model, starts = ihc.IHCClassifier().fit(X[:20_000], y[:20_000]), iter(range(20_000, 20_100))

    def learn() -> None:
        i = next(starts)
        model.partial_fit(X[i : i + 1], y[i : i + 1])

    ours, theirs = race(learn, lambda: np.sqrt(np.square(X - X[0]).sum(axis=1)), rounds=30)
    work = "partial_fit of one row onto 20,000"
    return {"work": work, "ours": ours, "peer": "one NumPy pass of distances", "theirs": theirs}


def ensemble_of_many_classes() -> dict[str, Any]:
    X, y = clouds(8, 2, 4000, 0)[0].astype(float), np.arange(4000) // 2
    seconds = timed(lambda: ihc.MetricEnsembleClassifier().fit(X, y))[0]
    return {"work": "The ensemble's fit, 4,000 rows of 2,000 classes", "ours": seconds}


def vdm_of_many_classes() -> dict[str, Any]:
    X, y = clouds(8, 2, 10_000, 0)[0].astype(float), np.arange(10_000) // 2
    seconds = timed(lambda: ihc.metrics.VDM().fit(X, y))[0]
    return {"work": "VDM.fit, 10,000 rows of 5,000 classes", "ours": seconds}


def apart(name: str, *arguments: int) -> dict[str, Any]:
    command = [sys.executable, "-m", __spec__.name, name, *map(str, arguments)]
    record = json.loads(subprocess.check_output(command, env=UNCACHED))
    print(record, flush=True)
    return record


def main() -> None:
    costs = [one_query, many_neighbours, one_more_row, wide_table, clustered_table]
    costs += [ensemble_of_many_classes, vdm_of_many_classes]
    save(
        "large",
        large=[apart("fit_and_predict", *size) for size in SIZES],
        costs=[apart(cost.__name__) for cost in costs],
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        found = globals()[sys.argv[1]](*map(int, sys.argv[2:]))
        print(json.dumps({"peak_bytes": peak_bytes()} | found))
    else:
        main()
