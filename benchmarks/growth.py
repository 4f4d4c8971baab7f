"""Time and peak memory as rows and features grow, beside SciPy's KD-tree.

Each size runs in a process of its own, so that its peak memory is its own.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

import ihc_jax as ihc
from benchmarks.harness import clouds, race, save, timed

#: (series, rows, features, queries)
SIZES = [
    *[("rows", rows, features, 4_000) for features in (3, 8) for rows in (2_000, 20_000, 200_000)],
    *[("features", 20_000, features, 4_000) for features in (2, 5, 12, 50, 200)],
    ("largest", 200_000, 64, 50_000),
]


def peak_bytes() -> int | None:
    """Return this process's peak resident memory, where Linux reports it."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), None)


def measure(rows: int, features: int, n_queries: int) -> dict[str, Any]:
    X, y, queries = clouds(features, 2, rows, n_queries)
    model = ihc.IHCClassifier()
    first_fit, first_predict = (
        timed(lambda: model.fit(X, y))[0],
        timed(lambda: model.predict(queries))[0],
    )
    peak = peak_bytes()
    fit, predict = race(lambda: model.fit(X, y), lambda: model.predict(queries), budget=0.5)
    # In many features a tree scans most rows, slowly, so it gets a share of the queries.
    tree, asked = KDTree(X), queries if features <= 8 else queries[:100]
    found = y[tree.query(asked, workers=-1)[1]]
    assert np.mean(model.set_params(gravity=0).predict(queries)[: len(asked)] == found) > 0.98
    (seconds,) = race(lambda: tree.query(asked, workers=-1), budget=0.5)
    return {
        **{"fit": fit, "predict": predict, "first_fit": first_fit, "first_predict": first_predict},
        **{"tree": seconds * n_queries / len(asked), "peak_bytes": peak},
    }


def main() -> None:
    records = []
    for series, rows, features, queries in SIZES:
        command = [sys.executable, "-m", __spec__.name, *map(str, (rows, features, queries))]
        size = {"series": series, "rows": rows, "features": features, "queries": queries}
        records.append({**size, **json.loads(subprocess.check_output(command))})
        print(records[-1], flush=True)
    save("growth", growth=records)


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])))) if sys.argv[1:] else main()
