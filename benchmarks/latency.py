"""Small jobs: starting up, compiling, and answering one query at a time."""

import compileall
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from sklearn.neighbors import KNeighborsClassifier

import ihc_jax as ihc
from benchmarks.harness import clouds, race, save, timed

IMPORTS = "import jax, sklearn"
IRIS = """
import ihc_jax as ihc
X, y = ihc.datasets.load("iris")
assert (ihc.IHCClassifier().fit(X, y).predict(X) == y).all()
"""


def new_process(code: str) -> Callable[[], Any]:
    uncached = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return lambda: subprocess.check_call([sys.executable, "-c", code], env=uncached)


def calls(rows: int, features: int) -> Iterator[dict[str, Any]]:
    """Time each kind of call for the first time, which compiles it, and then warm."""
    X, y, queries = clouds(features, 3, rows, rows // 5)
    model, other = ihc.IHCClassifier(gravity=0), KNeighborsClassifier(1)
    jobs = {
        "fit": lambda m: m.fit(X, y),
        "predict a batch": lambda m: m.predict(queries),
        "predict one query": lambda m: m.predict(queries[:1]),
    }
    for work, job in jobs.items():
        first = timed(lambda job=job: job(model))[0]
        warm, theirs = race(
            lambda job=job: job(model), lambda job=job: job(other), rounds=30, budget=0.5
        )
        yield {
            "rows": rows,
            "features": features,
            "work": work,
            "first": first,
            "warm": warm,
            "scikit_learn": theirs,
        }
    assert (model.predict(queries) == other.predict(queries)).mean() > 0.99


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    # Installing compiled the peers to bytecode, and would do so for us but for an editable install.
    compileall.compile_dir(Path(ihc.__file__).parent, quiet=1)
    imports, iris = race(new_process(IMPORTS), new_process(IRIS), budget=60)
    start = [{"imports": imports, "iris": iris, "ratio": iris / imports, "limit": 1.3}]
    records = [*calls(150, 4), *calls(2_000, 16), *calls(20_000, 16), *calls(20_000, 128)]
    print(*start, *records, sep="\n")
    save("latency", start=start, calls=records)


if __name__ == "__main__":
    main()
