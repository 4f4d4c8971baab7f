"""Arrays of NumPy or of JAX: telling which, their precision, and exact arithmetic on either."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import lax

from ihc_jax.common.devices import check_not_forked, for_accelerator, free_axes, platform

#: A NumPy array on the host, or a JAX array or tracer. Code that takes one serves both.
AnyArray = Any
#: Arrays in any nest of tuples, lists and records.
PyTree = Any

_ON_HOST = (np.ndarray, np.generic, int, float)


def stays_on_device(array: Any) -> bool:
    """Tell whether an array is split among devices, or lies on an accelerator, and is no scalar."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer) or not array.ndim:
        return False
    return not array.is_fully_replicated or next(iter(array.devices())).platform != "cpu"


def needs_jax(*trees: PyTree) -> bool:
    """Tell whether values are out of NumPy's reach: under a transformation, or kept on devices."""
    if all(isinstance(tree, _ON_HOST) for tree in trees):  # The common case, and worth sparing.
        return False
    leaves = (leaf for leaf in jax.tree.leaves(trees) if not isinstance(leaf, _ON_HOST))
    return any(isinstance(leaf, jax.core.Tracer) or stays_on_device(leaf) for leaf in leaves)


def abstract(*trees: PyTree) -> bool:
    """Tell whether nothing can be known of these values, nor of what is computed from them."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees)) or staged()


def namespace(*trees: PyTree) -> ModuleType:
    """Return NumPy where values are at hand, since it compiles nothing, and ``jax.numpy`` else."""
    return jnp if needs_jax(*trees) else np


def is_sparse(rows: object) -> bool:
    """Tell whether checked rows are a sparse matrix, without importing SciPy."""
    return hasattr(rows, "indptr")


def length(tree: PyTree) -> int:
    """Return the size of the first axis, which all arrays in ``tree`` share."""
    return len(jax.tree.leaves(tree)[0])


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> AnyArray:
    """Return an empty array that starts on a cache line, which JAX on a CPU uses without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def pad(tree: PyTree, size: int, fill: float | None = None) -> Any:
    """Lengthen the first axis of each array to ``size``, with ``fill`` or else its last row."""

    def lengthen(array: AnyArray) -> AnyArray:
        if len(array) == size:
            return array
        shape = (size, *array.shape[1:])
        if needs_jax(array):
            filler = array[-1:] if fill is None else jnp.asarray(fill, array.dtype)
            return jnp.concatenate([array, jnp.broadcast_to(filler, shape)[len(array) :]])
        longer = aligned(shape, array.dtype)
        longer[: len(array)] = array
        longer[len(array) :] = array[-1] if fill is None else fill
        return longer

    return jax.tree.map(lengthen, tree)


def split(tree: PyTree, size: int, fill: float | None = None) -> Any:
    """Reshape each array from ``(n, ...)`` to ``(blocks, size, ...)``, padding the last block."""
    padded = pad(tree, round_up(length(tree), size), fill)
    return jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]), padded)


def join(tree: PyTree, n: int) -> Any:
    """Undo ``split``, keeping ``n`` rows."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:])[:n], tree)


def constant(array: AnyArray) -> AnyArray:
    """Return ``array``, which a gradient is not to pass through."""
    return lax.stop_gradient(array) if needs_jax(array) else array


# JAX moved this function between the releases that we support.
_home: Any = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
_trace_state = _home.get_opaque_trace_state
with jax.ensure_compile_time_eval():
    _EAGER = _trace_state()


def transformed() -> bool:
    """Tell whether the caller runs under ``jit``, ``grad``, ``vmap`` or another transformation."""
    return _trace_state() != _EAGER


def staged() -> bool:
    """Tell whether the caller is being traced to be compiled, so that even constants are."""
    check_not_forked()
    return transformed() and needs_jax(jax.device_put(np.float32(0)))


def on_host(*trees: PyTree) -> bool:
    """Tell whether these values are at hand and one CPU device is to work on them."""
    return not (staged() or needs_jax(*trees) or free_axes()) and platform() == "cpu"


def scramble(values: AnyArray) -> AnyArray:
    """Hash whole numbers by SplitMix64. NumPy and scikit-learn may change their own shuffles."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)


# By JAX's page on numerical accuracy, a TPU's default float32 exp can be wrong by 116 rounding
# steps, its log by 4,030 and its reciprocal by 198. These are right to a few on every platform.


def exp(x: AnyArray) -> AnyArray:
    return lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST) if needs_jax(x) else np.exp(x)


def log(x: AnyArray) -> AnyArray:
    return lax.log(x, accuracy=lax.AccuracyMode.HIGHEST) if needs_jax(x) else np.log(x)


def divide(top: AnyArray, bottom: AnyArray) -> AnyArray:
    """Return the quotient. A division has no setting for accuracy, so Newton's method mends it."""
    quotient = top / bottom
    if not (needs_jax(quotient) and for_accelerator()):
        return quotient
    step = lax.stop_gradient((top - quotient * bottom) / bottom)
    return quotient + jnp.where(jnp.isfinite(step), step, 0)


def _binade_by_comparing(size: AnyArray) -> AnyArray:
    power = jnp.ones_like(size)
    steps = [2.0 ** (1 << bit) for bit in reversed(range(10))]
    for step in steps:
        power = jnp.where(size >= power * step, power * step, power)
    for step in steps:
        power = jnp.where(size < power * (1 / step), power * (1 / step), power)
    return jnp.where((size < power) & (power * 0.5 > 0), power * 0.5, power)


def binade(size: AnyArray) -> AnyArray:
    """Round ``size`` down to a power of two whose reciprocal is a normal number too."""
    info = jnp.finfo(size.dtype)
    xp = namespace(size)
    if info.bits == 64 and xp is jnp and for_accelerator():  # A TPU cannot read a float64's bits.
        power = _binade_by_comparing(size)
    else:
        power = (size.view(f"int{info.bits}") & -(1 << info.nmant)).view(size.dtype)
    return xp.minimum(xp.maximum(power, info.tiny), 1 / info.tiny)
