"""Work that is not a plain search of distinct, dense rows, each against what a user has else."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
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


def allocated(job: Callable[[], Any]) -> int:
    """Return the most bytes that Python and NumPy hold at one time for a job."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def neighbours(work: str, X: Any, queries: Any, metric: str = "euclidean") -> dict[str, Any]:
    y = np.random.default_rng(0).integers(0, 3, X.shape[0])
    models = ihc.KNNClassifier(metric=metric), KNeighborsClassifier(metric=metric, n_jobs=-1)
    ours, theirs = (model.fit(X, y).kneighbors(queries[:200])[0] for model in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    jobs = [lambda model=model: model.fit(X, y).predict(queries) for model in models]
    seconds = harness.race(*jobs, budget=8)
    peaks = {"our_bytes": allocated(jobs[0]), "their_bytes": allocated(jobs[1])}
    return {"work": work, "peer": "scikit-learn", "ours": seconds[0], "theirs": seconds[1]} | peaks


def against(work: str, peer: str, *jobs: Callable[[], Any]) -> dict[str, Any]:
    for job in jobs:
        job()
    ours, theirs = harness.race(*jobs)
    return {"work": work, "peer": peer, "ours": ours, "theirs": theirs}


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
    work = f"partial_fit of {n:,} x 20 in chunks of {size}"
    return against(work, "one fit", in_chunks, at_once)


def many_classes() -> dict[str, Any]:
    def job(classes: int) -> Callable[[], Any]:
        X, y, queries = harness.clouds(16, classes)
        model = ihc.IHCClassifier().fit(X.astype(float), y)
        return lambda: model.predict_proba(queries)

    return against("IHC predict_proba, 1,000 classes", "10 classes", job(1000), job(10))


def leaving_out() -> dict[str, Any]:
    X, y, _ = harness.clouds(10, 3, 2000, 0)
    fit = ihc.IHCClassifierCV(["seuclidean"]).fit
    work = "Leave-one-out with a fitted metric, 2,000 rows"
    return against(work, "1,000 rows", lambda: fit(X, y), lambda: fit(X[:1000], y[:1000]))


def compiling(rows: int, width: int) -> dict[str, Any]:
    """Time the tracing and compiling of a soft neighbour loss and its gradient."""
    X, y, _ = harness.clouds(width, 5, rows, 0)

    def ours(X: Any, y: Any) -> Any:
        vote = {"k": None, "weights": "exponential", "bandwidth": 1.0, "n_classes": 5}
        return ihc.leave_one_out_loss(ihc.knn_vote(X, y, log=True, **vote), y)

    def plain(X: Any, y: Any) -> Any:
        itself = jnp.eye(rows, dtype=bool)
        squares = jnp.where(itself, 1, ((X[:, None] - X[None]) ** 2).sum(axis=-1))
        logits = jnp.where(itself, -jnp.inf, -jnp.sqrt(squares))
        own = jnp.where(y[:, None] == y, logits, -jnp.inf)
        return (jax.nn.logsumexp(logits, axis=1) - jax.nn.logsumexp(own, axis=1)).mean()

    def compiled(loss: Any) -> Any:
        jax.clear_caches()
        return jax.jit(jax.value_and_grad(loss)).lower(X, y).compile()

    np.testing.assert_allclose(*(compiled(loss)(X, y)[0] for loss in (ours, plain)), rtol=1e-4)
    work = f"Compiling a loss and its gradient, {rows} x {width}"
    return against(work, "plain jax.numpy", lambda: compiled(ours), lambda: compiled(plain))


def main() -> None:
    rng = np.random.default_rng(0)
    texts = documents(24_000)
    answers = rng.integers(0, 2, (20_000, 3)).astype(float)
    copies = rng.normal(size=(40, 5))[rng.integers(0, 40, 20_000)]
    dated = sparse.hstack([texts[:3600], rng.integers(1990, 2020, (3600, 1))], format="csr")
    hashed = sparse.csr_array(texts[:120], copy=True)
    hashed.resize(120, 2**24)
    races = [
        neighbours("Sparse 3,000 x 50,000, and a column of years", dated[600:], dated[:600]),
        neighbours("Sparse 100 x 16 million", hashed[20:], hashed[:20]),
        *(
            neighbours(f"Sparse 20,000 x 50,000, {metric}", texts[4000:], texts[:4000], metric)
            for metric in ("cosine", "euclidean", "manhattan")
        ),
        neighbours("20,000 x 3 binary columns", answers, answers),
        neighbours("Copies of 40 points, and new queries", copies, rng.normal(size=(5000, 5))),
        chunks(4000),
        chunks(40_000),
        many_classes(),
        leaving_out(),
        *(compiling(rows, width) for rows, width in ((128, 16), (512, 64))),
    ]
    for race in races:
        print(race)
    harness.save("inputs", races=races)


if __name__ == "__main__":
    main()
