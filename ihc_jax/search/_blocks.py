"""Shapes: tile sizes by platform, padding, and mapping over blocks of rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ihc_jax._checks import AnyArray, traced


class Tiling(NamedTuple):
    """How much of the distance matrix exists at one time."""

    queries: int  #: Queries in a tile of the screen, and the most in a block of any kind.
    rows: int  #: Stored rows in a tile of the screen.
    strip: int  #: Exact distances held for a block of queries, unless the block is at its smallest.
    tiny: int = 2**20  #: So few differences that compiling tiles costs more than they save.


#: A CPU's tiles stay in its caches. An accelerator's are large enough to hide a kernel's launch.
CPU = Tiling(queries=512, rows=256, strip=2**20)
ACCELERATOR = Tiling(queries=4096, rows=2048, strip=2**26, tiny=2**26)


def length(tree: Any) -> int:
    """Return the size of the first axis, which all arrays in ``tree`` share."""
    return len(jax.tree.leaves(tree)[0])


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def even_share(n: int, most: int, multiple: int = 1) -> int:
    """Return the size that splits ``n`` evenly into the fewest blocks of at most ``most``."""
    return round_up(-(-n // -(-n // most)), multiple)


def bucket(n: int) -> int:
    """Round a row count up to one of few sizes, so that compiled code is reused."""
    power = max(256, 1 << (n - 1).bit_length())
    # The more rows, the more padding costs beside compiling, and the finer the steps.
    return round_up(n, power // (1 if n <= 1024 else 4 if n <= 2**16 else 16))


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> AnyArray:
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
        longer = _aligned(shape, array.dtype)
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


def map_blocks(function: Callable[[Any], Any], tree: Any, size: int) -> Any:
    """Apply ``function`` to one block of rows after another, and join its results.

    A gradient recomputes each block in turn, so that it too needs only one block's memory.
    """
    n = length(tree)
    if n == size:
        return function(tree)
    return join(lax.map(jax.checkpoint(function), split(tree, size)), n)
