"""Whole jobs, from a new process with no cache on disk, against scikit-learn and its Intel patch.

Usage: python -m benchmarks.jobs [--only WORD ...] [--rounds N] [--no-save]

A job is ``fit`` and a query together. ``process`` is the time of a whole process that runs it once,
and ``second`` that of running it again there. The sides take turns, and each keeps its best round.
A peer runs what its user would: against IHC that is plain 1-NN, which finds no radii. For
"radii and predict" it finds them class by class, and then 16 neighbours of each query.
Electricity and Weather are raced if ``STREAMS`` names the folder that holds them.
"""

import argparse
import compileall
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.preprocessing import scale

import ihc_jax as ihc
from benchmarks.harness import UNCACHED, clouds, save
from benchmarks.job import estimator

Table = tuple[NDArray, NDArray]


class Job(NamedTuple):
    data: str
    table: Callable[[], Table]
    #: How many of the last rows are queries. With none, the job asks about the stored rows.
    queries: int
    model: str
    call: str
    k: int = 1
    options: dict[str, Any] = {}  # noqa: RUF012
    dtype: str = "float64"
    grid: dict[str, list[Any]] | None = None

    @property
    def name(self) -> str:
        model = {"ihc": "IHC", "neighbors": "Unlabelled", "classifier": f"{self.k:,}-NN"}.get(
            self.model
        )
        model = "k-NN" if self.grid and self.model != "ihc" else model
        return f"{model or f'{self.k}-NN regression'} {self.call}, {self.data}"


def bundled(name: str) -> Callable[[], Table]:
    def load() -> Table:
        X, y = ihc.datasets.load(name)
        order = np.random.default_rng(0).permutation(len(X)) if len(X) < 5000 else slice(None)
        return X[order], np.unique(y, return_inverse=True)[1][order]

    return load


def stream(name: str) -> Callable[[], Table]:
    def load() -> Table:
        path = Path(os.environ.get("STREAMS") or "", f"{name}.csv.gz")
        table = pd.read_csv(path).drop(columns="date", errors="ignore")
        return scale(table.iloc[:, :-1]), np.unique(table.iloc[:, -1], return_inverse=True)[1]

    return load


def generated(rows: int, features: int, classes: int) -> Callable[[], Table]:
    return lambda: clouds(features, classes, rows, 0)[:2]


def blobs(rows: int, features: int) -> Callable[[], Table]:
    return lambda: datasets.make_blobs(rows, features, centers=40, random_state=0)


def friedman(rows: int) -> Callable[[], Table]:
    return lambda: datasets.make_friedman1(rows, random_state=0)


def places() -> Table:
    rng = np.random.default_rng(0)
    X = np.c_[np.arcsin(rng.uniform(-1, 1, 60_000)), rng.uniform(-np.pi, np.pi, 60_000)]
    return X, rng.integers(3, size=len(X))


def digits() -> Table:
    return datasets.load_digits(return_X_y=True)


MANHATTAN, CANBERRA, CHEBYSHEV, COSINE = (
    {"metric": name} for name in ("manhattan", "canberra", "chebyshev", "cosine")
)
CUBIC, BY_DISTANCE = {"metric": "minkowski", "p": 3}, {"weights": "distance"}
NEAR, FAR = {"radius": 0.4}, {"radius": 5.0}
SETTINGS = {"n_neighbors": list(range(1, 20, 2)), "weights": ["uniform", "distance"]}
FOUR_METRICS = {"metric": ["euclidean", "manhattan", "canberra", "chebyshev"]}

JOBS = [
    Job("Wine", bundled("wine"), 45, "ihc", "predict"),
    Job("Digits", digits, 0, "classifier", "cross_val_score", 5),
    Job("Breast cancer", bundled("breast_cancer"), 0, "classifier", "GridSearchCV", grid=SETTINGS),
    Job("Weather", stream("weather"), 4159, "classifier", "predict_proba", 9),
    Job("Letter", bundled("letter"), 4000, "ihc", "predict_proba", options=MANHATTAN),
    Job("Electricity", stream("electricity"), 22_656, "classifier", "predict", 5),
    Job("clusters", blobs(150_000, 3), 0, "classifier", "kneighbors", 8, dtype="float32"),
    Job(
        "Gaussians",
        generated(24_000, 384, 10),
        4000,
        "classifier",
        "kneighbors",
        20,
        COSINE,
        "float32",
    ),
    Job("Iris", bundled("iris"), 0, "ihc", "cross_val_score", options=CANBERRA),
    Job("Vehicle", bundled("vehicle"), 0, "classifier", "GridSearchCV", 3, grid=FOUR_METRICS),
    Job("Digits", digits, 450, "ihc", "explain"),
    Job("Yeast", bundled("yeast"), 300, "classifier", "predict_proba", 15, CANBERRA),
    Job("Letter", bundled("letter"), 4000, "classifier", "predict", 3, CHEBYSHEV),
    Job("Shuttle", bundled("shuttle"), 14_500, "ihc", "predict"),
    Job("Shuttle", bundled("shuttle"), 14_500, "ihc", "explain", options=MANHATTAN),
    Job("Friedman's function", friedman(35_000), 5000, "regressor", "predict", 10, BY_DISTANCE),
    Job("Gaussians", generated(250_000, 2, 3), 50_000, "ihc", "predict_proba"),
    Job("Gaussians", generated(220_000, 6, 4), 20_000, "classifier", "predict", 25, MANHATTAN),
    Job("Gaussians", generated(22_000, 32, 2), 2000, "classifier", "kneighbors", 1000),
    Job("Gaussians", generated(6000, 24, 5), 1000, "classifier", "predict", 7, CUBIC),
    Job("Gaussians", generated(12_000, 800, 10), 2000, "ihc", "predict", dtype="float32"),
    Job("Gaussians", generated(105_000, 50, 5), 5000, "classifier", "predict", 1),
    Job("Gaussians", generated(15_000, 20, 5), 0, "neighbors", "kneighbors_graph", 15),
    Job("clusters", blobs(100_000, 3), 0, "neighbors", "radius_neighbors_graph", options=NEAR),
    Job(
        "Gaussians",
        generated(25_000, 30, 5),
        5000,
        "neighbors",
        "radius_neighbors_graph",
        options=FAR,
    ),
    Job("Letter", bundled("letter"), 4000, "classifier", "kneighbors", 7),
    Job("clusters of 24", blobs(220_000, 24), 20_000, "classifier", "predict", 7),
    Job("clusters of 300", blobs(55_000, 300), 5000, "regressor", "predict", 5, dtype="float32"),
    Job("places", places, 10_000, "classifier", "kneighbors", 3, {"metric": "haversine"}),
    Job("Letter", bundled("letter"), 4000, "ihc", "radii and predict"),
    Job("clusters", blobs(55_000, 20), 5000, "ihc", "radii and predict"),
    Job("Gaussians", generated(25_000, 32, 3), 5000, "ihc", "radii and predict"),
]


def arrays(job: Job) -> dict[str, NDArray]:
    X, y = job.table()
    X, n = np.ascontiguousarray(X, job.dtype), len(X) - job.queries
    return {"X": X[:n], "y": y[:n], "queries": X[n:]}


def check(
    job: Job, ours: NDArray, theirs: NDArray, X: NDArray, y: NDArray, queries: NDArray
) -> None:
    """Hold our answers to the peer's wherever no tie leaves the peer a free choice."""
    close = 1e-3 if job.dtype == "float32" else 1e-6
    if job.call == "kneighbors" or job.model == "neighbors":
        np.testing.assert_allclose(ours, theirs, rtol=close, atol=close)
    elif job.call in ("cross_val_score", "GridSearchCV"):
        # Ties may move a row or two of each fold, and for IHC so may gravity.
        np.testing.assert_allclose(ours, theirs, atol=0.07 if job.model == "ihc" else 0.02)
    elif job.model == "ihc":  # The peer has no gravity, so Eq. 2 is applied to its own radii.
        peer, radii = estimator("scikit-learn", "classifier", 1, job.options), np.empty(len(X))
        for label in np.unique(y):
            radii[y == label] = (
                peer.fit(X[y != label], y[y != label]).kneighbors(X[y == label])[0][:, 0] / 2
            )
        metric = job.options.get("metric", "euclidean").replace("manhattan", "cityblock")
        scores = cdist(queries[:200], X, metric) - radii
        labels = ours.argmax(axis=1) if ours.ndim == 2 else ours
        chosen = np.where(y == labels[:200, None], scores, np.inf).min(axis=1)
        np.testing.assert_allclose(chosen, scores.min(axis=1), atol=close * np.median(radii))
    else:
        peer = estimator("scikit-learn", job.model, job.k, job.options).fit(X, y)
        distances, rows = peer.kneighbors(queries, job.k + 1)
        clear = distances[:, -1] > distances[:, -2] * (1 + close)
        if job.model == "classifier" and job.call == "predict":
            votes = np.sort((y[rows[:, :-1], None] == np.unique(y)).sum(axis=1))
            clear &= votes[:, -1] > votes[:, -2]
        assert clear.sum() >= 100, "Too few answers could be checked."
        np.testing.assert_allclose(ours[clear], theirs[clear], atol=close)


def race(job: Job, sides: list[str], rounds: int, folder: Path) -> dict[str, Any]:
    data = arrays(job)
    np.savez(folder / "data.npz", **data)
    settings = json.dumps({key: getattr(job, key) for key in Job._fields if key != "table"})
    runs = []
    for side in sides * rounds:
        files = folder / "data.npz", folder / f"{side}.npy"
        command = [sys.executable, "-m", "benchmarks.job", side, settings, *files]
        start = time.perf_counter()
        times = json.loads(subprocess.check_output(command, env=UNCACHED))
        runs.append(
            {"side": side, "process": time.perf_counter() - start - times["extra"], **times}
        )
    check(job, np.load(folder / "ihc_jax.npy"), np.load(folder / "scikit-learn.npy"), **data)
    best = pd.DataFrame(runs).groupby("side", sort=False).min()
    return {
        "job": job.name,
        **dict(zip(("rows", "features"), data["X"].shape, strict=True)),
        "queries": job.queries,
        "metric": "four"
        if "metric" in (job.grid or {})
        else job.options.get("metric", "euclidean"),
        "dtype": job.dtype,
        "rounds": rounds,
        "fit_share": best.fit.iloc[0] / best.second.iloc[0],
        **{
            f"{side}: {time}": best.loc[side, time]
            for side in sides
            for time in ("process", "first", "second")
        },
    }


def report(record: dict[str, Any]) -> str:
    """Give one job's ratios. Their means are to be 1.5 for Euclidean k-NN, and 1 at first."""
    ours = record["ihc_jax: second"]
    first, second = (
        min(record.get(f"{peer}: {run}", np.inf) for peer in ("scikit-learn", "intelex"))
        / record[f"ihc_jax: {run}"]
        for run in ("first", "second")
    )
    return f"{record['job']}: {ours:.3f} s, {second:.2f}x the faster peer, at first {first:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="words of the jobs' names; not saved")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-save", action="store_true", help="only print the times")
    options = parser.parse_args()
    # Installing compiled the peers to bytecode, and would do so for us but for an editable install.
    compileall.compile_dir(Path(ihc.__file__).parent, quiet=1)
    sides = ["ihc_jax", "scikit-learn", *["intelex"] * bool(importlib.util.find_spec("sklearnex"))]
    records = []
    with tempfile.TemporaryDirectory() as folder:
        for job in JOBS:
            if options.only and not any(word in job.name for word in options.only):
                continue
            if job.data in ("Weather", "Electricity") and not os.environ.get("STREAMS"):
                print(f"Skipping {job.data}: set STREAMS to the folder that holds it.")
                continue
            records.append(race(job, sides, options.rounds, Path(folder)))
            print(report(records[-1]), flush=True)
    if not (options.only or options.no_save):
        save("jobs", jobs=records)


if __name__ == "__main__":
    main()
