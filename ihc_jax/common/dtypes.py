"""Which of float32 and float64 a computation takes, whatever JAX's own setting is."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import platform
from .arrays import AnyArray, PyTree, transformed
from .devices import on_cpu


def working_dtype(data: DTypeLike, override: DTypeLike | None) -> np.dtype:
    """Return ``override``, else float32 for float32 data or on a TPU, else float64."""
    if override is None:
        short = jnp.issubdtype(np.dtype(data), jnp.floating) and np.dtype(data).itemsize < 8
        narrow = short or jax.default_backend() == "tpu"
        return np.dtype(np.float32 if narrow else np.float64)
    with contextlib.suppress(TypeError):
        if np.dtype(override) in (np.float32, np.float64):
            return np.dtype(override)
    raise ValueError(f"dtype must be float32, float64 or None, but is {override!r}.")


@contextlib.contextmanager
def _float64_on_cpu() -> Iterator[None]:
    with jax.enable_x64(True), on_cpu():
        if platform() != "cpu":
            raise ValueError(
                "This model computes in float64, which a TPU lacks, and JAX has no CPU to use. Add "
                "cpu to JAX_PLATFORMS, or fit it again with dtype='float32'."
            )
        yield


def precision(dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
    """Let JAX compute in ``dtype``, in this thread and for this block alone.

    A TPU only imitates float64, with fewer digits than the tie band allows for. The CPU stands in.
    """
    wide = np.dtype(dtype) == np.float64
    return _float64_on_cpu() if wide and platform() == "tpu" else jax.enable_x64(wide)


def needs_float64(rows: AnyArray, *others: AnyArray) -> bool:
    """Tell whether a pure function is to compute in float64, whatever JAX's own setting is.

    That is so outside a trace, for NumPy's float64 and integers. If the stored ``rows`` are a JAX
    array, they decide alone.
    """
    if transformed():
        return False
    if isinstance(rows, jax.Array):
        return bool(rows.dtype == np.float64)
    on_host = [array for array in (rows, *others) if isinstance(array, np.ndarray)]
    return any(working_dtype(array.dtype, None) == np.float64 for array in on_host)


def precision_of(rows: AnyArray, *others: AnyArray) -> contextlib.AbstractContextManager[Any]:
    """Let a pure function compute in the precision of its arrays."""
    return precision(np.float64) if needs_float64(rows, *others) else contextlib.nullcontext()


def as_result(tree: PyTree) -> Any:
    """Return a pytree of JAX arrays. Any float64 is NumPy's, if JAX would round it on first use."""

    def convert(array: AnyArray) -> AnyArray:
        if array.dtype == np.float64 and not (jax.enable_x64.value or transformed()):
            return np.require(array, requirements="W")
        return array if isinstance(array, jax.Array) else jax.device_put(array)

    return jax.tree.map(lambda leaf: convert(leaf) if hasattr(leaf, "dtype") else leaf, tree)
