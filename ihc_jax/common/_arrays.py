"""Arrays on the host or under a JAX transformation: telling which, and changing their length."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from ihc_jax.common._machine import check_not_forked

#: A NumPy array on the host, or a JAX array or tracer. Code that takes one serves both.
AnyArray = Any

_ON_HOST = (np.ndarray, np.generic, int, float)


def stays_on_device(array: Any) -> bool:
    """Tell whether an array is split among devices, or lies on an accelerator, and is no scalar."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer) or not array.ndim:
        return False
    return not array.is_fully_replicated or next(iter(array.devices())).platform != "cpu"


def traced(*trees: Any) -> bool:
    """Tell whether values are out of NumPy's reach: under a transformation, or kept on devices."""
    if all(isinstance(tree, _ON_HOST) for tree in trees):  # The common case, and worth sparing.
        return False
    leaves = (leaf for leaf in jax.tree.leaves(trees) if not isinstance(leaf, _ON_HOST))
    return any(isinstance(leaf, jax.core.Tracer) or stays_on_device(leaf) for leaf in leaves)


def abstract(*trees: Any) -> bool:
    """Tell whether nothing can be known of these values, nor of what is computed from them."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees)) or staged()


def namespace(*trees: Any) -> ModuleType:
    """Return NumPy where values are at hand, since it compiles nothing, and ``jax.numpy`` else."""
    return jnp if traced(*trees) else np


def length(tree: Any) -> int:
    """Return the size of the first axis, which all arrays in ``tree`` share."""
    return len(jax.tree.leaves(tree)[0])


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> AnyArray:
    """Return an empty array that starts on a cache line, which JAX on a CPU uses without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def pad(tree: Any, size: int, fill: float | None = None) -> Any:
    """Lengthen the first axis of each array to ``size``, with ``fill`` or else its last row."""

    def lengthen(array: AnyArray) -> AnyArray:
        if len(array) == size:
            return array
        shape = (size, *array.shape[1:])
        if traced(array):
            filler = array[-1:] if fill is None else jnp.asarray(fill, array.dtype)
            return jnp.concatenate([array, jnp.broadcast_to(filler, shape)[len(array) :]])
        longer = aligned(shape, array.dtype)
        longer[: len(array)], longer[len(array) :] = array, array[-1] if fill is None else fill
        return longer

    return jax.tree.map(lengthen, tree)


def split(tree: Any, size: int, fill: float | None = None) -> Any:
    """Reshape each array from ``(n, ...)`` to ``(blocks, size, ...)``, padding the last block."""
    padded = pad(tree, round_up(length(tree), size), fill)
    return jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]), padded)


def join(tree: Any, n: int) -> Any:
    """Undo ``split``, keeping ``n`` rows."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:])[:n], tree)


def constant(array: AnyArray) -> AnyArray:
    """Return ``array``, which a gradient is not to pass through."""
    return lax.stop_gradient(array) if traced(array) else array


with jax.ensure_compile_time_eval():
    _EAGER = get_opaque_trace_state()


def transformed() -> bool:
    """Tell whether the caller runs under ``jit``, ``grad``, ``vmap`` or another transformation."""
    return get_opaque_trace_state() != _EAGER


def staged() -> bool:
    """Tell whether the caller is being traced to be compiled, so that even constants are."""
    check_not_forked()
    return transformed() and traced(jax.device_put(np.float32(0)))


def scramble(values: AnyArray) -> AnyArray:
    """Hash whole numbers by SplitMix64. NumPy and scikit-learn may change their own shuffles."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)
