"""Choosing a metric and a gravity: how long it takes, and what it is worth on held-out rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import ihc_jax as ihc
from benchmarks import harness

TARGET = 20
REPEATS, INNER = 1, 4


def speed(name: str) -> Iterator[dict[str, Any]]:
    """Time 5 metrics x 9 gravities, warm, against as many candidates of scikit-learn's 1-NN.

    1-NN has no gravity, so each of its metrics is timed once, on five folds, and counted 9 times.
    """
    X, y = ihc.datasets.load(name)
    X, folds = ihc.study.Preparer().fit_transform(X), ihc.study.folds(y, repeats=1)
    grid = [{"metric": [metric]} for metric in ihc.study.METRICS[:4]] + [{"p": [X.shape[1]]}]
    peer = GridSearchCV(KNeighborsClassifier(1), grid, cv=folds, refit=False)
    ours = {"5 folds": ihc.IHCClassifierCV(cv=folds), "leave-one-out": ihc.IHCClassifierCV()}
    fits = [partial(model.fit, X, y) for model in (peer, *ours.values())]
    for fit in fits:
        fit()

    # The two libraries settle ties differently, and nothing else should part them.
    search = ours["5 folds"]
    nearest = search.cv_results_["mean_test_score"][search.cv_results_["param_gravity"] == 0]
    np.testing.assert_allclose(nearest[:3], peer.cv_results_["mean_test_score"][:3], atol=0.005)

    peer_seconds, *our_seconds = harness.race(*fits)
    peer_seconds *= len(search.gravities)
    for cv, seconds in zip(ours, our_seconds, strict=True):
        yield {
            "dataset": name,
            "cv": cv,
            "seconds": seconds,
            "peer_seconds": peer_seconds,
            "speed_up": peer_seconds / seconds,
            "target": TARGET,
        }


def nested(name: str) -> Iterator[dict[str, Any]]:
    """Choose among the paper's settings inside each training fold, and score on its test fold."""
    X, y = ihc.datasets.load(name)
    splits = []
    for train, test in ihc.study.folds(y, repeats=REPEATS):
        inner = ihc.study.folds(y[train], n_splits=INNER, repeats=1)
        splits += [(train, test), *((train[a], train[b]) for a, b in inner)]
    results = ihc.study.compare(X, y, cv=splits, progress=False)
    table = results.pivot_table("f_score", ["gravity", "metric"], "fold", sort=False)
    for fold, start in enumerate(range(0, len(splits), 1 + INNER)):
        held_out = table.iloc[:, start]
        inside = table.iloc[:, start + 1 : start + 1 + INNER].mean(axis=1)
        gravity, metric = inside.idxmax()
        yield {
            "dataset": name,
            "fold": fold,
            "metric": metric,
            "gravity": gravity,
            "promised": inside.max(),
            "tuned": held_out[gravity, metric],
            "tuned_1nn": held_out[0, inside.xs(0).idxmax()],
            "euclidean_1nn": held_out[0, "euclidean"],
            "euclidean_ihc": held_out[1, "euclidean"],
        }


def main() -> None:
    timings = [record for name in ("yeast", "german") for record in speed(name)]
    print(*timings, sep="\n", flush=True)
    choices = [record for name in ihc.datasets.STUDY for record in nested(name)]
    harness.save("search", speed=timings, nested=choices)


if __name__ == "__main__":
    main()
