"""Timing, and result files that record the versions and the hardware."""

import contextlib
import datetime
import importlib.metadata
import json
import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ihc_jax.common.threads import n_workers

RESULTS = Path(__file__).parent / "results"

#: The environment of a new process that is to compile for itself.
UNCACHED = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}

_PACKAGES = (
    "ihc_jax",
    "jax",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "catboost",
    "faiss-cpu",
    "lightgbm",
    "river",
    "torch",
)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def race(*functions: Callable[[], Any], rounds: int = 5, budget: float = 2.0) -> list[float]:
    """Return each function's best time. They take turns, so a busy spell slows all of them.

    Warm them up first. A function drops out once it has used ``budget`` seconds.
    """
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, seconds in zip(functions, times, strict=True):
            if sum(seconds) < budget:
                seconds.append(timed(function)[0])
                time.sleep(0.02)  # A peer's idle threads spin for a moment before they sleep.
    return [min(seconds) for seconds in times]


def environment() -> dict[str, Any]:
    """Describe this run's date, hardware and versions."""
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "date": datetime.date.today().isoformat(),
        "processor": processor,
        "cores": n_workers(),
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "versions": versions,
    }


def save(topic: str, **tables: list[dict[str, Any]]) -> Path:
    """Write ``results/<topic>.json``: the ``environment``, and each table as a list of records.

    A run on an accelerator writes ``<topic>-<platform>.json``, and so keeps the CPU's results.
    """

    def plain(value: Any) -> Any:
        value = value.item() if hasattr(value, "item") else value
        return float(f"{value:.6g}") if isinstance(value, float) else value

    def lines(records: list[dict[str, Any]]) -> str:
        rows = (json.dumps({key: plain(v) for key, v in row.items()}) for row in records)
        return "[\n  " + ",\n  ".join(rows) + "\n ]"

    parts = [f' "environment": {json.dumps(environment())}']
    parts += [f" {json.dumps(name)}: {lines(records)}" for name, records in tables.items()]
    suffix = "" if jax.default_backend() == "cpu" else f"-{jax.default_backend()}"
    path = RESULTS / f"{topic}{suffix}.json"
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")
    return path


def clouds(
    features: int, classes: int, rows: int = 20_000, queries: int = 4_000
) -> tuple[NDArray, NDArray, NDArray]:
    """Draw overlapping Gaussian classes, and return rows, their labels and queries."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, classes, rows + queries)
    centres = rng.normal(size=(classes, features)) * 2 / np.sqrt(features)
    X = rng.standard_normal((rows + queries, features), np.float32)
    X += centres.astype(np.float32)[y]
    return X[:rows], y[:rows], X[rows:]


def peak_bytes() -> int | None:
    """Return this process's peak resident memory, where Linux reports it."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), None)


def log_loss(chances: NDArray) -> float:
    """Return the log loss, given the probability of each row's own class.

    None counts as less than a millionth. A class that the training rows lack gets that from all.
    """
    return float(-np.log(chances.clip(1e-6)).mean())
