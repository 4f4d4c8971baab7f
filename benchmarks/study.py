"""The whole study in float64, against a SciPy loop that shares its distances across gravities.

Cold is a new process with no cache of any kind, imports included. Warm is that process's second
run. The loop is timed on the first ``--repeats`` of the 30 repeats, as each costs the same.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

import ihc_jax as ihc
from benchmarks.harness import UNCACHED, n_workers, save, timed
from ihc_jax.study.engine import score

_OURS = """
import json, time
start = time.perf_counter()
import ihc_jax
ihc_jax.study.run(progress=False)
middle = time.perf_counter()
results = ihc_jax.study.run(progress=False)
end = time.perf_counter()
scores = results.sort_values(["fold"], kind="stable").groupby("dataset").f_score.agg(list)
print(json.dumps({"cold": middle - start, "warm": end - middle, "scores": scores.to_dict()}))
"""


def scipy_fold(X: NDArray, y: NDArray, train: NDArray, test: NDArray) -> NDArray:
    """Return one fold's F-scores, by metric and then gravity."""
    low, span = X[train].min(axis=0), np.ptp(X[train], axis=0)
    scaled = 2 * ((X - low) / np.where(span > 0, span, 1)) - 1
    rows, queries, labels = scaled[train], scaled[test], y[train]
    other, predictions = labels[:, None] != labels, []
    for metric in ("euclidean", "cityblock", "canberra", "chebyshev", "minkowski"):
        options = {"p": X.shape[1]} if metric == "minkowski" else {}
        radii = np.where(other, cdist(rows, rows, metric, **options), np.inf).min(axis=1) / 2
        distances = cdist(queries, rows, metric, **options)
        for gravity in ihc.study.GRAVITIES:
            scores = distances - gravity * radii
            band = 64 * np.finfo(float).eps * (distances + gravity * radii)
            tied = scores - band <= (scores + band).min(axis=1, keepdims=True)
            predictions.append(labels[::-1][tied[:, ::-1].argmax(axis=1)])
    return score(y[test], np.array(predictions), y.max() + 1)[:, 0]


def scipy_study(repeats: int, threads: int) -> dict[str, NDArray]:
    results = {}
    with ThreadPoolExecutor(threads) as pool:
        for name in ihc.datasets.STUDY:
            X, labels = ihc.datasets.load(name)
            y = np.unique(labels, return_inverse=True)[1]
            splits = ihc.study.folds(y, repeats=repeats)
            jobs = [pool.submit(scipy_fold, X, y, *split) for split in splits]
            results[name] = np.concatenate([job.result() for job in jobs])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of the SciPy loop (default 3)")
    repeats = parser.parse_args().repeats
    ours = json.loads(subprocess.check_output([sys.executable, "-c", _OURS], env=UNCACHED))
    records = []
    for peer, threads in (("SciPy loop", 1), ("SciPy loop on every core", n_workers())):
        seconds, theirs = timed(lambda threads=threads: scipy_study(repeats, threads))
        for name, scores in theirs.items():
            np.testing.assert_allclose(ours["scores"][name][: len(scores)], scores, err_msg=name)
        seconds *= 30 / repeats
        for state, target in (("cold", 12), ("warm", 15)):
            record = {"state": state, "peer": peer, "ours": ours[state], "theirs": seconds}
            records.append(
                {**record, "ratio": seconds / ours[state], "target": target, "repeats": repeats}
            )
            print(records[-1])
    save("study", study=records)


if __name__ == "__main__":
    main()
