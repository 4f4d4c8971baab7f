"""Arrays of NumPy or of JAX: telling which are at hand, and cutting them into blocks."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from ..core.arrays import namespace, platform
from .devices import check_not_forked, free_axes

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


def for_each(function: Callable[[AnyArray], Any], values: AnyArray, like: AnyArray) -> Any:
    """Call a function with each of some values, and stack its results, which are ``like`` this."""
    if namespace(like) is np:
        return jax.tree.map(lambda *parts: np.stack(parts), *map(function, values))
    # Each step is handed its value by the last, as slicing it there would stop vectorisation.
    following = jnp.roll(values, -1)
    return lax.scan(lambda value, later: (later, function(value)), values[0], following)[1]


def as_own_array(values: Any, dtype: DTypeLike | None = None) -> AnyArray:
    """Return NumPy's array where the values are at hand, since it compiles nothing, or JAX's."""
    return (jnp if needs_jax(values) else np).asarray(values, dtype)


def bucket(n: int) -> int:
    """Round a row count up to one of few sizes, so that compiled code is reused."""
    power = max(256, 1 << (n - 1).bit_length())
    # The more rows, the more padding costs beside compiling, and the finer the steps.
    return round_up(n, power // (1 if n <= 1024 else 4 if n <= 2**16 else 16))


#: Decorates a function that broadcasts on purpose, for those who have told JAX to refuse that.
broadcasting: Callable[[Callable[..., Any]], Callable[..., Any]] = jax.numpy_rank_promotion("allow")
