"""XLA's options for the small kernels that the host calls."""

from collections.abc import Callable
from typing import Any

import jax

from ..common import jit
from ..metrics.base import is_builtin


def cpu_options(passes: str = "", /, **experimental: Any) -> dict[str, Any]:
    """Return XLA's options for small kernels on the host, with any further ``passes`` left out.

    XLA is not to split a kernel among threads, which adds more waiting than it saves. Experimental
    options come and go between releases, so only those that they were measured on get them.
    """
    options = {"xla_disable_hlo_passes": f"cpu-parallel-task-assigner,{passes}".rstrip(",")}
    if jax.__version_info__[:2] <= (0, 12):  # YNNPACK's threads would spin beside our own.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options | experimental if jax.__version_info__[:2] == (0, 10) else options


def tile_options(looping: bool = True, own: bool = False) -> dict[str, Any]:
    """Return XLA's options for a kernel that measures tiles of distances.

    XLA's older emitters take half the time, and are as fast unless ``looping`` over features.
    A user's ``own`` formula sums along an axis. To split that sum into a tree, XLA would write out
    every term of the tile, which on wide rows takes ten times as long.
    """
    options = cpu_options(
        "tree_reduction_rewriter" if own else "",
        xla_cpu_parallel_codegen_split_count=1,
        xla_llvm_disable_expensive_passes=True,
        xla_cpu_use_fusion_emitters=looping,
    )
    return options | {
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_prefer_vector_width": 512,
        # Above this, LLVM may unroll a short loop before it vectorises it: four times as slow.
        "xla_backend_optimization_level": 1,
    }


def jit_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile one small stage of a search on the host. Its first argument holds any metric."""
    built_in = jax.jit(function, compiler_options=tile_options())
    own = jit(function, compiler_options=tile_options(own=True))
    return lambda first, *rest: (built_in if is_builtin(first) else own)(first, *rest)
