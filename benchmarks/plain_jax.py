"""The pure functions under ``jit``, against the few lines of JAX that one would write without them.

Those lines make the whole matrix of distances by the expanded square, and then call ``top_k``,
``argmin`` or a softmax. They are inexact, and need memory for every pair. A first call is timed
from empty caches, and includes tracing and compiling.
"""

import argparse
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ihc_jax as ihc
from benchmarks import harness

K, CLASSES = 10, 5
TEMPERATURES = {"euclidean": 0.5, "cosine": 0.1}
#: Episodes under ``vmap``, or 0 for no ``vmap``, and then rows, queries and features.
SHAPES = [
    (64, 25, 75, 64),
    (16, 100, 100, 16),
    (0, 256, 256, 16),
    (0, 1_000, 1_000, 8),
    (0, 2_000, 500, 64),
    (0, 3_000, 192, 192),
    (0, 2_000, 256, 768),
    (0, 8_000, 2_000, 128),
    (0, 10_000, 1_000, 8),
    (0, 8_000, 500, 768),
    (0, 20_000, 2_000, 32),
]


def plain_distances(metric: str, queries: Array, X: Array, root: bool = True) -> Array:
    if metric == "cosine":
        queries, X = (a / jnp.linalg.norm(a, axis=1, keepdims=True) for a in (queries, X))
        return 1 - queries @ X.T
    squares = (queries**2).sum(1)[:, None] + (X**2).sum(1) - 2 * queries @ X.T
    return jnp.sqrt(jnp.maximum(squares, 1e-12)) if root else squares


def plain_scores(metric: str, X: Array, y: Array, queries: Array) -> Array:
    radii = jnp.where(y[:, None] != y, plain_distances(metric, X, X), jnp.inf).min(1) / 2
    return plain_distances(metric, queries, X) - radii


def plain_shares(metric: str, scores: Array, y: Array) -> Array:
    return jnp.log(jax.nn.softmax(-scores / TEMPERATURES[metric]) @ jax.nn.one_hot(y, CLASSES))


def jobs(metric: str) -> dict[str, tuple[Callable[..., Any], Callable[..., Any]]]:
    """Return each job as we do it, and as plain JAX does. All take rows, labels and queries."""
    temperature = TEMPERATURES[metric]
    fit = partial(ihc.fit_spheres, metric=metric, n_classes=CLASSES)
    soft = {"k": None, "weights": "exponential", "bandwidth": temperature, "log": True}

    def slopes(log_shares: Callable[..., Array], *argnums: int) -> Callable[..., Any]:
        return jax.grad(lambda X, y, Q: -log_shares(X, y, Q)[:, 0].mean(), argnums)

    def soft_scores(X: Array, y: Array, Q: Array) -> Array:
        scores = ihc.class_scores(fit(X, y), Q, temperature=temperature)
        return jax.nn.log_softmax(-scores / temperature)

    return {
        "nearest": (
            lambda X, y, Q: ihc.nearest(X, Q, k=K, metric=metric)[::-1],
            lambda X, y, Q: jax.lax.top_k(-plain_distances(metric, Q, X, root=False), K)[::-1],
        ),
        "fit and classify": (
            lambda X, y, Q: [ihc.classify(fit(X, y), Q)],
            lambda X, y, Q: [y[plain_scores(metric, X, y, Q).argmin(1)]],
        ),
        "gradient of class_scores": (
            slopes(soft_scores, 0, 2),
            slopes(lambda X, y, Q: plain_shares(metric, plain_scores(metric, X, y, Q), y), 0, 2),
        ),
        "gradient of knn_vote": (
            slopes(partial(ihc.knn_vote, n_classes=CLASSES, metric=metric, **soft), 2),
            slopes(lambda X, y, Q: plain_shares(metric, plain_distances(metric, Q, X), y), 2),
        ),
    }


def race(functions: Any, shape: Sequence[int], peer: Any = None) -> dict[str, float]:
    """Time us and plain JAX. A ``peer`` takes NumPy's arrays, and gives a third call to time."""
    episodes, rows, queries, features = shape
    count = max(1, episodes)
    X, y, Q = harness.clouds(features, CLASSES, count * rows, count * queries)
    y.reshape(count, rows)[:, :CLASSES] = range(CLASSES)  # Each episode has every class.
    given = [a.reshape(episodes, -1, *a.shape[1:]) if episodes else a for a in (X, y, Q)]
    arrays = jax.block_until_ready(jax.device_put(given))
    calls = [partial(jax.jit(jax.vmap(f) if episodes else f), *arrays) for f in functions]
    calls += [peer(*given)] if peer else []
    jax.clear_caches()
    firsts, results = zip(*map(harness.timed, calls), strict=True)
    found, *others = (np.array(result[0].tolist()) for result in results)
    # The others may swap two rows that are almost equally far.
    agreement = [np.isclose(found, a, 0.01 * (a.dtype.kind == "f"), 1e-6).mean() for a in others]
    assert agreement[-1] > 0.98, agreement

    def repeated(call: Callable[[], Any]) -> None:
        for _ in range(repeats):
            jax.block_until_ready(call())

    repeats = 1 + int(0.02 / max(harness.timed(call)[0] for call in calls))
    warm = harness.race(*(partial(repeated, call) for call in calls), budget=1)
    record: dict[str, float] = dict(
        zip(("episodes", "rows", "queries", "features"), shape, strict=True)
    )
    for prefix, first, seconds in zip(("", "plain ", "torch "), firsts, warm, strict=False):
        record |= {f"{prefix}first": first, f"{prefix}warm": seconds / repeats}
    return record | {"plain agreement": agreement[0]}


def run(shapes: Any, only: str = "", peers: Any = None) -> list[dict[str, Any]]:
    """Race every job whose name holds ``only``. ``peers`` gives a peer for a metric and a job."""
    jax.config.update("jax_enable_compilation_cache", False)
    jax.jit(jnp.sum)(np.ones(3))  # Neither side is to pay for starting JAX.
    records = []
    for shape, metric in itertools.product(shapes, TEMPERATURES):
        for job, functions in jobs(metric).items():
            if only in job:
                one = race(functions, shape, peers and partial(peers, metric, job))
                records.append({"job": job, "metric": metric, **one})
                print(
                    f"{shape!s:22} {metric:9} {job:24} {one['warm'] * 1e3:8.2f} ms,",
                    f"{one['plain warm'] / one['warm']:5.2f}x; first {one['first']:.2f} s,",
                    f"{one['first'] / one['plain first']:4.1f} times as long",
                    f"; {one['torch warm'] / one['warm']:.2f}x PyTorch" if peers else "",
                    flush=True,
                )
    ratios = np.log([[r["plain warm"] / r["warm"], r["first"] / r["plain first"]] for r in records])
    print("Geometric means: {:.2f}x warm; first {:.1f} times.".format(*np.exp(ratios.mean(0))))
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", default="", help="run only the jobs with this in their name")
    parser.add_argument("--shape", nargs=4, type=int, action="append", help="as in SHAPES")
    options = parser.parse_args()
    records = run(options.shape or SHAPES, options.job)
    if not options.shape and not options.job:
        harness.save("plain_jax", races=records)


if __name__ == "__main__":
    main()
