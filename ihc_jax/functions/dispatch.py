"""Running a compiled kernel: in the caller's trace, or in chunks on the cores or over a mesh."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import lax

from ..common import (
    Progress,
    PyTree,
    Shares,
    abstract,
    broadcasting,
    free_axes,
    ignore,
    in_threads,
    jit,
    length,
    needs_jax,
    pad,
    place,
    round_up,
    stays_on_device,
    usable_threads,
)
from ..core.arrays import platform
from ..cpu.options import tile_options
from ..metrics.base import is_builtin

#: ``kernel(shared, items, **static)``: a result for each item, as a pytree. The items are a pytree
#: of arrays with one first axis, and no item's result depends on another.
Kernel = Callable[..., Any]


Static = tuple[tuple[str, Hashable], ...]

#: The numbers of queries that are compiled for. The largest bounds the wait after Ctrl-C.
CHUNKS = (1, 8, 64, 256, 512, 1024, 2048)


@broadcasting
def _run(kernel: Kernel, static: Static, shared: PyTree, items: PyTree) -> Any:
    """Trace the kernel. Under a mesh the devices share its items, unless it has ``shares``."""
    local = functools.partial(kernel, **dict(static))
    axes = free_axes()
    if not axes or dict(static).get("shares"):
        return local(shared, items)
    n = length(items)
    names = tuple(axes)
    devices = math.prod(axes.values())
    share = round_up(n, devices) // devices

    def one_device(shared: PyTree, items: PyTree) -> Any:
        start = lax.axis_index(names) * share
        padded = pad(items, share * devices)
        mine = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, share), padded)
        return jax.tree.map(lambda a: lax.all_gather(a, names, tiled=True)[:n], local(shared, mine))

    def with_all(given: Any, _: None) -> Any:
        return one_device(*given)

    mesh = jax.sharding.get_abstract_mesh()
    return Shares(mesh, names).run(with_all, (shared, items), None, False)


@functools.cache
def _compiled(on_cpu: bool = False, looping: bool = True, own: bool = False) -> Callable[..., Any]:
    """Return ``_run`` under jit. A CPU's options can be given only outside any trace."""
    options = tile_options(looping, own) if on_cpu else {}
    return jit(_run, static_argnums=(0, 1), compiler_options=options)


def in_one_piece(kernel: Kernel, shared: PyTree, items: PyTree, **static: Hashable) -> Any:
    """Run ``kernel`` as one JAX computation, whose result stays on its device."""
    return _compiled()(kernel, tuple(static.items()), shared, items)


def _for_accelerator(tree: PyTree) -> bool:
    """Tell whether work goes to an accelerator: by where any arrays lie, or else by default."""
    devices = (d for leaf in jax.tree.leaves(tree) if stays_on_device(leaf) for d in leaf.devices())
    return next((device.platform for device in devices), platform()) != "cpu"


def dispatch(
    kernel: Kernel,
    shared: PyTree,
    items: PyTree,
    *,
    chunks: tuple[int, ...] = CHUNKS,
    progress: Progress = ignore,
    looping: bool = True,
    **static: Any,
) -> Any:
    """Run ``kernel`` over all ``items`` in the fastest way that the context allows.

    Under a JAX transformation this is ``in_one_piece``. Otherwise the items go in chunks of one of
    the sizes in ``chunks``, which reuses compiled code, uses every core and answers to Ctrl-C, and
    the result is NumPy. ``kernel`` must be a module-level function, as it keys the compiled code.
    One that is not ``looping`` over features compiles sooner. If it has ``shares`` among its
    ``static`` arguments, then ``shared`` is a pair, of which the second is split among them.
    """
    if abstract(shared) or needs_jax(items):
        return in_one_piece(kernel, shared, items, **static)

    items = jax.tree.map(np.asarray, items)
    n = length(items)
    shares = static.get("shares")
    devices = 1 if shares else math.prod(free_axes().values())
    on_cpu = not _for_accelerator(shared)
    workers = 1 if shares else usable_threads()
    share = -(-n // (workers * devices))
    if not on_cpu and chunks[-1] > 1:
        chunks = (*chunks, *(chunks[-1] * factor for factor in (2, 4, 8)))
    # The smallest size that needs no more than two rounds, and then wastes little in padding.
    size = next((c for c in chunks if share <= c or (share > 256 and share <= 1.5 * c)), chunks[-1])
    size *= devices

    compiled = _compiled(on_cpu, looping, own=not is_builtin((shared, items)))
    run = functools.partial(compiled, kernel, tuple(static.items()))
    shared = (shared[0], place(shared[1], shares)) if shares else place(shared)
    parts: list[Any] = []

    def one_chunk(start: int) -> Any:
        chunk = pad(jax.tree.map(lambda a: a[start : start + size], items), size)
        return jax.tree.map(lambda a: np.asarray(a)[: n - start], run(shared, chunk))

    for part in in_threads(one_chunk, range(0, n, size), workers):
        parts.append(part)
        progress(length(part))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
