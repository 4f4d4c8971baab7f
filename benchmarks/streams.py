"""Streams: accuracy and speed beside river, and cost over a long run.

Usage: python -m benchmarks.streams [FOLDER]

FOLDER holds ``electricity.csv.gz`` and ``weather.csv.gz``, label last. They are not bundled, as
their licences are not verified. Without them those rows are skipped, and Letter is timed instead.
"""

import argparse
import itertools
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from river import neighbors
from river.datasets import synth
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import scale

import ihc_jax as ihc
from benchmarks import harness

Stream = tuple[NDArray, NDArray]
Records = Iterator[dict[str, Any]]

CAPACITY = 1000
MODELS = {
    "utility": {"retention": "utility"},
    "radius": {"retention": "radius"},
    "1-NN window": {"retention": "window", "gravity": 0},
}
#: The rows held out at the end (none means test-then-train), the score, and its target.
PROTOCOLS = {
    "electricity": (0, "accuracy", 87.0),
    "weather": (0, "accuracy", 76.2),
    "letter": (4000, "accuracy", 85.0),
    "shuttle": (14500, "macro F1", 85.0),
}


def classifier(name: str, capacity: int = CAPACITY) -> ihc.IHCClassifier:
    return ihc.IHCClassifier("manhattan", capacity=capacity, **MODELS[name])


def prepared(X: ArrayLike, y: ArrayLike) -> Stream:
    return scale(np.asarray(X, float)), np.unique(y, return_inverse=True)[1]


def read_streams(folder: Path | None) -> dict[str, Stream]:
    streams = {}
    for name in PROTOCOLS:
        if name in ihc.datasets.NAMES:
            streams[name] = prepared(*ihc.datasets.load(name))
        elif folder is None:
            print(f"Skipping {name}: give the folder that holds {name}.csv.gz as an argument.")
        else:
            table = pd.read_csv(folder / f"{name}.csv.gz").drop(columns="date", errors="ignore")
            streams[name] = prepared(table.iloc[:, :-1], table.iloc[:, -1])
    return streams


def lazy_river() -> neighbors.KNNClassifier:
    return neighbors.KNNClassifier(5, neighbors.LazySearch(CAPACITY))


def through_river(
    model: Any, X: NDArray, y: NDArray, *, test: bool = True, train: bool = True
) -> NDArray:
    answers = []
    for values, label in zip(X.tolist(), y.tolist(), strict=True):
        row = dict(enumerate(values))
        answers.append(model.predict_one(row) if test else None)
        if train:
            model.learn_one(row, label)
    return np.array([-1 if answer is None else answer for answer in answers])


def accuracies(streams: dict[str, Stream]) -> Records:
    for name, (X, y) in streams.items():
        held, measure, target = PROTOCOLS[name]
        if held:
            past, future = (X[:-held], y[:-held]), (X[-held:], y[-held:])
            answers = {m: classifier(m).fit(*past).predict(future[0]) for m in MODELS}
            through_river(peer := lazy_river(), *past, test=False)
            answers["river"], truth = through_river(peer, *future, train=False), future[1]
        else:
            answers = {m: classifier(m).test_then_train(X, y)[1:] for m in MODELS}
            answers["river"], truth = through_river(lazy_river(), X, y)[1:], y[1:]
            answers["last label"] = y[:-1]
        score = accuracy_score if measure == "accuracy" else macro_f1
        scores = {model: 100 * score(truth, answer) for model, answer in answers.items()}
        yield {"stream": name, "measure": measure, "target": target, **scores}


def macro_f1(truth: NDArray, answers: NDArray) -> float:
    return f1_score(truth, answers, average="macro")


def untried_streams() -> Iterator[tuple[str, NDArray, NDArray]]:
    """Streams that were not in the search for the utility policy's main constants."""
    concepts = {
        "Agrawal, 3 concepts": [synth.Agrawal(f, seed=f) for f in (0, 2, 4)],
        "Mixed, recurring": [synth.Mixed(f % 2, seed=f) for f in range(4)],
        "Random trees, 3 concepts": [synth.RandomTree(f, f, n_cat_features=0) for f in range(3)],
        "LED, noisy": [synth.LED(seed=0, noise_percentage=0.1)],
        "Waveform": [synth.Waveform(seed=0)],
        "Hyperplane, moving": [synth.Hyperplane(seed=0, mag_change=0.01)],
        "RBF, moving": [synth.RandomRBFDrift(0, 0, change_speed=0.001)],
    }
    for name, parts in concepts.items():
        rows = list(itertools.chain(*(part.take(6000 // len(parts)) for part in parts)))
        yield name, *prepared([list(x.values()) for x, _ in rows], [y for _, y in rows])
    yield "Digits", *prepared(*load_digits(return_X_y=True))


def untried() -> Records:
    for (name, X, y), capacity in itertools.product(list(untried_streams()), (50, 300)):
        X = np.pad(X, [(0, 0), (0, 64 - X.shape[1])])  # Zeros change no distance, and share code.
        scores = {
            model: 100 * (classifier(model, capacity).test_then_train(X, y) == y)[1:].mean()
            for model in ("utility", "1-NN window")
        }
        yield {"stream": name, "capacity": capacity, **scores}


def speed(name: str, X: NDArray, y: NDArray) -> Records:
    """Time test-then-train on a full memory. Each side's accuracy shows that it did the work."""
    warm, few, many = slice(0, 2000), slice(2000, 2500), slice(2000, 16000)
    ours, lazy, default = classifier("utility"), lazy_river(), neighbors.KNNClassifier()
    ours.fit(X[warm], y[warm]).predict(X[:1])
    for peer in (lazy, default):
        through_river(peer, X[warm], y[warm], test=False)

    def row_by_row(model: ihc.IHCClassifier, X: NDArray, y: NDArray) -> NDArray:
        answers = []
        for i in range(len(X)):
            answers.append(model.predict(X[i : i + 1])[0])
            model.partial_fit(X[i : i + 1], y[i : i + 1])
        return np.array(answers)

    def contender(model: Any, run: Callable[..., NDArray], rows: slice) -> Callable[[], float]:
        frozen = pickle.dumps(model)
        copies = [pickle.loads(frozen) for _ in range(4)]
        return lambda: 100 * (run(copies.pop(), X[rows], y[rows]) == y[rows]).mean()

    for task, run, rows, peer_name, peer, target in [
        ("test_then_train", ihc.IHCClassifier.test_then_train, many, "LazySearch", lazy, 15),
        ("predict and partial_fit, by rows", row_by_row, few, "default", default, 1),
    ]:
        sides = contender(ours, run, rows), contender(peer, through_river, few)
        scores = [side() for side in sides]
        mine, theirs = harness.race(*sides, rounds=3)
        mine, theirs = 1e6 * mine / len(y[rows]), 1e6 * theirs / len(y[few])
        yield {
            **{"stream": name, "task": task, "peer": f"river {peer_name}"},
            **{"microseconds": mine, "peer_microseconds": theirs},
            **{"ratio": theirs / mine, "target": target},
            **{"accuracy": scores[0], "peer_accuracy": scores[1]},
        }


def long_run(n_rows: int, capacity: int = 32) -> Records:
    model = classifier("utility", capacity).fit(*ihc.datasets.drift("none", 100))
    for tenth in range(10):
        X, y = ihc.datasets.drift("recurring", n_rows // 10, seed=tenth)
        seconds, answers = harness.timed(lambda X=X, y=y: model.test_then_train(X, y))
        yield {
            **{"rows": (tenth + 1) * len(y), "capacity": capacity},
            **{"microseconds": 1e6 * seconds / len(y), "bytes": len(pickle.dumps(model))},
            "accuracy": 100 * (answers == y).mean(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("STREAMS") or None)
    parser.add_argument("--long-run", type=int, default=10_000_000, metavar="ROWS")
    arguments = parser.parse_args()
    streams = read_streams(arguments.folder)
    timed = next(iter(streams))
    tables = {
        "accuracy": accuracies(streams),
        "untried": untried(),
        "speed": speed(timed, *streams[timed]),
        "long_run": long_run(arguments.long_run),
    }
    for title, records in tables.items():
        tables[title] = list(records)
        print(
            title, pd.DataFrame(tables[title]).round(1).to_string(index=False), sep="\n", flush=True
        )
    harness.save("streams", **tables)


if __name__ == "__main__":
    main()
