"""The device tests, and then ``nearest`` against ``torch.cdist`` with ``topk``, on one GPU.

Both get rows and queries that are on the device already, and leave their results there. Without a
GPU the same steps run on the CPU with fewer rows, as a check of this script, and nothing is saved.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs memory there too.

import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import ihc_jax as ihc
from benchmarks import harness

K = 10
#: The distances that PyTorch holds at one time.
MATRIX = 2**28
ORDERS = {"euclidean": 2, "manhattan": 1}


def race(metric: str, rows: int, queries: int, features: int, device: str) -> dict[str, Any]:
    X, _, Q = harness.clouds(features, 4, rows, queries)
    ours, theirs = jax.device_put((X, Q)), [torch.from_numpy(a).to(device) for a in (X, Q)]

    def with_jax() -> Any:
        return ihc.nearest(*ours, k=K, metric=metric)[1]

    def with_torch() -> Any:
        found = [
            torch.cdist(block, theirs[0], p=ORDERS[metric]).topk(K, largest=False).indices
            for block in theirs[1].split(max(1, MATRIX // rows))
        ]
        joined = torch.cat(found)
        if device == "cuda":
            torch.cuda.synchronize()
        return joined

    (first, found), expected = harness.timed(with_jax), with_torch().cpu().numpy()
    seconds = harness.race(with_jax, with_torch, budget=3)
    return {
        "metric": metric,
        "rows": rows,
        "queries": queries,
        "features": features,
        "first call": first,
        "ihc_jax": seconds[0],
        "torch": seconds[1],
        # PyTorch expands the square, which may swap two rows that are almost equally far.
        "agreement": float(np.mean(np.asarray(found) == expected)),
    }


def main() -> None:
    on_gpu = jax.default_backend() == "gpu"
    if on_gpu != torch.cuda.is_available():
        sys.exit("Only one of JAX and PyTorch finds a GPU. Install the CUDA build of both.")
    tests = Path(__file__).parents[1] / "tests" / "core" / "test_accelerators.py"
    passed = (
        subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=False).returncode == 0
    )
    sizes = [(100_000, 10_000), (1_000_000, 2_000)] if on_gpu else [(20_000, 1_000)]
    records = []
    for rows, queries in sizes:
        for features in 16, 128:
            for metric in ORDERS:
                records.append(
                    one := race(metric, rows, queries, features, "cuda" if on_gpu else "cpu")
                )
                print(one, f"speed-up {one['torch'] / one['ihc_jax']:.2f}", flush=True)
    if on_gpu:
        print("Wrote", harness.save("torch", races=records, tests=[{"passed": passed}]))
    if not passed or min(one["agreement"] for one in records) < 0.99:
        sys.exit("A test failed, or the two libraries found different neighbours.")


if __name__ == "__main__":
    main()
