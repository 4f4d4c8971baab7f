"""XLA's options on a CPU, where a small job spends longer compiling than running."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from ihc_jax.common import parts_of
from ihc_jax.metrics import UNROLLED, ClassConditional
from ihc_jax.search._candidates import Rows
from ihc_jax.search._sweep import SHORTLIST_FROM

Effort = Literal["none", "some", "full"]


def cpu_options(passes: str = "", /, **experimental: Any) -> dict[str, Any]:
    """Return XLA's options for small kernels on the host, with any further ``passes`` left out.

    XLA is not to split a kernel among threads, which adds more waiting than it saves. Experimental
    options come and go between releases, so only the one that they were measured on gets them.
    """
    options = {"xla_disable_hlo_passes": f"cpu-parallel-task-assigner,{passes}".rstrip(",")}
    return options | experimental if jax.__version_info__[:2] == (0, 10) else options


def effort_for(shared: Any, items: Any, queries: int | None) -> Effort:
    """Choose how hard to optimise a kernel, given its number of ``queries`` if that is its size."""
    if queries is not None and queries <= 256:
        largest = max(map(np.size, jax.tree.leaves(shared)))
        if max(queries, 64) * largest <= 2**19:
            return "none"
    # XLA's older emitters take half the time, and their code is as fast unless it loops over
    # features or shortlists. A profiled metric may measure far more features than a row has.
    shapes = [rows.points.shape for rows in parts_of(shared, Rows) or parts_of(items, Rows)]
    small = all(shape[-2] < SHORTLIST_FROM and shape[-1] <= UNROLLED for shape in shapes)
    return "some" if small and not parts_of((shared, items), ClassConditional) else "full"


def sweep_options(effort: Effort) -> dict[str, Any]:
    """Return XLA's options for a kernel that sweeps."""
    options = cpu_options(
        xla_cpu_parallel_codegen_split_count=1,
        xla_llvm_disable_expensive_passes=True,
        xla_cpu_use_fusion_emitters=effort == "full",
    )
    return options | {"xla_backend_optimization_level": 0} if effort == "none" else options


def stage(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile one small stage of a search on the host. The search itself uses the cores.

    Above level 1, LLVM may unroll a short loop before it is vectorised, which is four times slower.
    """
    options: dict[str, Any] = {
        "xla_backend_optimization_level": 1,
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
    }
    if jax.__version_info__[:2] <= (0, 12):  # YNNPACK's threads would spin beside the search's own.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return jax.jit(function, compiler_options=sweep_options("full") | options)
