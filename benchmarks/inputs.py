"""Inputs that are not dense, distinct rows given all at once, each against what a user has else."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import KNeighborsClassifier

import ihc_jax as ihc
from benchmarks import harness


def documents(n: int, words: int = 50_000, length: int = 80) -> Any:
    """Return TF-IDF rows whose words follow Zipf's law, without the hundred commonest."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(100, words + 100)
    used = rng.choice(words, n * length, p=chances / chances.sum())
    counts = sparse.csr_array(
        (np.ones(len(used)), (np.arange(len(used)) // length, used)), (n, words)
    )
    return TfidfTransformer().fit_transform(counts)


def neighbours(work: str, X: Any, queries: Any, metric: str = "euclidean") -> dict[str, Any]:
    y = np.random.default_rng(0).integers(0, 3, X.shape[0])
    models = ihc.KNNClassifier(metric=metric), KNeighborsClassifier(metric=metric, n_jobs=-1)
    ours, theirs = (model.fit(X, y).kneighbors(queries[:200])[0] for model in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    jobs = [lambda model=model: model.fit(X, y).predict(queries) for model in models]
    seconds = harness.race(*jobs, budget=8)
    return {"work": work, "peer": "scikit-learn", "ours": seconds[0], "theirs": seconds[1]}


def chunks(n: int, size: int = 25) -> dict[str, Any]:
    X, y, _ = harness.clouds(20, 3, n, 0)
    X = X.astype(float)

    def in_chunks() -> Any:
        model = ihc.IHCClassifier()
        for start in range(0, n, size):
            model.partial_fit(X[start : start + size], y[start : start + size])
        return model.radii_

    def at_once() -> Any:
        return ihc.IHCClassifier().fit(X, y).radii_

    np.testing.assert_allclose(in_chunks(), at_once())
    seconds = harness.race(in_chunks, at_once)
    work = f"partial_fit of {n:,} x 20 in chunks of {size}"
    return {"work": work, "peer": "one fit", "ours": seconds[0], "theirs": seconds[1]}


def main() -> None:
    rng = np.random.default_rng(0)
    texts = documents(24_000)
    answers = rng.integers(0, 2, (20_000, 3)).astype(float)
    copies = rng.normal(size=(40, 5))[rng.integers(0, 40, 20_000)]
    races = [
        *(
            neighbours(f"Sparse 20,000 x 50,000, {metric}", texts[4000:], texts[:4000], metric)
            for metric in ("cosine", "euclidean", "manhattan")
        ),
        neighbours("20,000 x 3 binary columns", answers, answers),
        neighbours("Copies of 40 points, and new queries", copies, rng.normal(size=(5000, 5))),
        chunks(4000),
        chunks(40_000),
    ]
    for race in races:
        print(f"{race['work']}: {race['ours']:.3f} s, and {race['peer']} {race['theirs']:.3f} s")
    harness.save("inputs", races=races)


if __name__ == "__main__":
    main()
