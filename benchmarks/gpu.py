"""The race of ``plain_jax`` on one GPU, with PyTorch as a third runner, and then large searches.

All get rows and queries that are on the device already, and leave their results there. Each runs
with its defaults, under which plain JAX takes its products in TF32. Without a GPU the same steps
run on the CPU with fewer rows, as a check of this script, and nothing is saved.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs memory there too.

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F

import ihc_jax as ihc
from benchmarks import harness, plain_jax

K = plain_jax.K
#: Two small shapes of the race on a CPU, and two large ones.
SHAPES = [plain_jax.SHAPES[place] for place in (0, 4, 7, 10)]
#: The distances that PyTorch holds at one time.
MATRIX = 2**28
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ORDERS = {"euclidean": 2, "manhattan": 1}


def finished(result: Any) -> Any:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def in_torch(metric: str, job: str, *arrays: np.ndarray) -> Callable[[], Any]:
    """Return a job of the race as one would write it in PyTorch. Episodes are a leading axis."""
    X, y, Q = (torch.from_numpy(array).to(DEVICE) for array in arrays)

    def distances(queries: torch.Tensor) -> torch.Tensor:
        if metric == "cosine":
            return 1 - F.normalize(queries, dim=-1) @ F.normalize(X, dim=-1).mT
        return torch.cdist(queries, X)

    def scores() -> torch.Tensor:
        gaps = distances(X).masked_fill(y[..., None] == y[..., None, :], torch.inf).min(-1).values
        return distances(Q) - gaps[..., None, :] / 2

    def slopes(values: Callable[[], torch.Tensor], *of: torch.Tensor) -> Any:
        for tensor in of:
            tensor.requires_grad_()
        votes = F.softmax(-values() / plain_jax.TEMPERATURES[metric], -1)
        shares = votes @ F.one_hot(y, plain_jax.CLASSES).float()
        return torch.autograd.grad(-shares[..., 0].log().mean(-1).sum(), of)

    work = {
        "nearest": lambda: distances(Q).topk(K, largest=False)[::-1],
        "fit and classify": lambda: [y.gather(-1, scores().argmin(-1))],
        "gradient of class_scores": lambda: slopes(scores, X, Q),
        "gradient of knn_vote": lambda: slopes(lambda: distances(Q), Q),
    }[job]
    return lambda: finished(work())


def search(metric: str, rows: int, queries: int, features: int) -> dict[str, Any]:
    X, _, Q = harness.clouds(features, 4, rows, queries)
    ours, theirs = jax.device_put((X, Q)), [torch.from_numpy(a).to(DEVICE) for a in (X, Q)]

    compiled = jax.jit(functools.partial(ihc.nearest, k=K, metric=metric))

    def with_jax() -> Any:
        return compiled(*ours)[1]

    def with_torch() -> Any:
        found = [
            torch.cdist(block, theirs[0], p=ORDERS[metric]).topk(K, largest=False).indices
            for block in theirs[1].split(max(1, MATRIX // rows))
        ]
        return finished(torch.cat(found))

    (first, found), expected = harness.timed(with_jax), with_torch().cpu().numpy()
    seconds = harness.race(with_jax, with_torch, budget=1)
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
    searches = []
    size = (200_000, 5_000) if on_gpu else (20_000, 200)
    for features, metric in itertools.product((16, 128), ORDERS):
        searches.append(one := search(metric, *size, features))
        print(one, f"speed-up {one['torch'] / one['ihc_jax']:.2f}", flush=True)
        assert one["agreement"] > 0.99
    races = plain_jax.run(SHAPES if on_gpu else SHAPES[:1], peers=in_torch)
    if on_gpu:
        print("Wrote", harness.save("torch", races=races, searches=searches))


if __name__ == "__main__":
    main()
