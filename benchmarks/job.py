"""One side of one whole job, run twice in this process. ``benchmarks.jobs`` starts it.

Usage: python -m benchmarks.job SIDE SETTINGS DATA ANSWER

Each side imports what a user's script would. The peers import JAX too, so that the first run
compares the work and not the choice of libraries.
"""

import json
import sys
import time
from typing import Any

import jax  # noqa: F401
import numpy as np
from numpy.typing import NDArray

#: The seconds of each ``fit``.
fits: list[float] = []


def estimator(side: str, model: str, k: int, options: dict[str, Any]) -> Any:
    if side == "ihc_jax":
        import ihc_jax as ihc

        if model == "neighbors":
            return ihc.NearestNeighbors(k, **options)
        if model == "ihc":
            return ihc.IHCClassifier(**options)
        return (ihc.KNNRegressor if model == "regressor" else ihc.KNNClassifier)(k, **options)
    if side == "intelex":
        from sklearnex import neighbors
    else:
        from sklearn import neighbors
    if model == "neighbors":
        return neighbors.NearestNeighbors(n_neighbors=k, n_jobs=-1, **options)
    kind = neighbors.KNeighborsRegressor if model == "regressor" else neighbors.KNeighborsClassifier
    return kind(k, n_jobs=-1, **options)


def run(side: str, job: dict[str, Any], X: NDArray, y: NDArray, queries: NDArray) -> Any:
    model, call = estimator(side, job["model"], job["k"], job["options"]), job["call"]
    if call == "cross_val_score":
        from sklearn.model_selection import cross_val_score

        return cross_val_score(model, X, y)
    if call == "GridSearchCV":
        from sklearn.model_selection import GridSearchCV

        return GridSearchCV(model, job["grid"]).fit(X, y).cv_results_["mean_test_score"]
    if call == "radii and predict" and side != "ihc_jax":
        for label in np.unique(y):
            model.fit(X[y != label], y[y != label]).kneighbors(X[y == label])
        return model.fit(X, y).kneighbors(queries, 16)[1]
    start = time.perf_counter()
    model.fit(X, y)
    fits.append(time.perf_counter() - start)
    if call == "kneighbors":
        return model.kneighbors(queries if len(queries) else None)[0]
    if call.endswith("graph"):
        graph = getattr(model, call)(queries if len(queries) else None, mode="distance")
        return np.c_[np.diff(graph.indptr), graph.sum(axis=1)].view(np.ndarray)
    if call == "explain":  # A peer names the row behind its answer with kneighbors.
        found = model.explain(queries)["prediction"] if side == "ihc_jax" else None
        return y[model.kneighbors(queries)[1][:, 0]] if found is None else found.to_numpy()
    return getattr(model, call.removeprefix("radii and "))(queries)


def main(side: str, settings: str, data: str, answer: str) -> None:
    job, arrays = json.loads(settings), dict(np.load(data))
    estimator(side, job["model"], job["k"], job["options"])  # The imports are not in `first`.
    times = [time.perf_counter()]
    for _ in range(2):
        found = run(side, job, **arrays)
        times.append(time.perf_counter())
    np.save(answer, found)
    first, second = np.diff(times)
    extra = time.perf_counter() - times[1]
    print(json.dumps({"first": first, "second": second, "extra": extra, "fit": sum(fits[1:])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
