"""Shapes: tile sizes by platform, padding, and mapping over blocks of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import lax

from ihc_jax.common import join, length, round_up, split


class Tiling(NamedTuple):
    """How much of the distance matrix exists at one time."""

    queries: int  #: Queries in a tile of the filter, and the most in a block of any kind.
    rows: int  #: Stored rows in a tile of the filter.
    strip: int  #: Exact distances held for a block of queries, unless the block is at its smallest.
    tiny: int = 2**20  #: So few differences that compiling tiles costs more than they save.


#: A CPU's tiles stay in its caches. An accelerator's are large enough to hide a kernel's launch.
CPU = Tiling(queries=512, rows=256, strip=2**20)
ACCELERATOR = Tiling(queries=4096, rows=2048, strip=2**26, tiny=2**26)


def even_share(n: int, most: int, multiple: int = 1) -> int:
    """Return the size that splits ``n`` evenly into the fewest blocks of at most ``most``."""
    return round_up(-(-n // -(-n // most)), multiple)


def bucket(n: int) -> int:
    """Round a row count up to one of few sizes, so that compiled code is reused."""
    power = max(256, 1 << (n - 1).bit_length())
    # The more rows, the more padding costs beside compiling, and the finer the steps.
    return round_up(n, power // (1 if n <= 1024 else 4 if n <= 2**16 else 16))


def map_blocks(function: Callable[[Any], Any], tree: Any, size: int) -> Any:
    """Apply ``function`` to one block of rows after another, and join its results.

    A gradient recomputes each block in turn, so that it too needs only one block's memory.
    """
    n = length(tree)
    if n == size:
        return function(tree)
    return join(lax.map(jax.checkpoint(function), split(tree, size)), n)
