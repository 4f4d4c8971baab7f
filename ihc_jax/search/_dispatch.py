"""Where a kernel runs: inside the caller's trace, on the host's cores, or over a device mesh."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from ihc_jax.common import (
    AnyArray,
    abstract,
    check_memory,
    jit,
    length,
    n_workers,
    pad,
    platform,
    round_up,
    staged,
    stays_on_device,
    traced,
    tracing_for_accelerator,
)
from ihc_jax.metrics import symmetric
from ihc_jax.search._blocks import ACCELERATOR, CPU, Tiling
from ihc_jax.search._compiling import tile_options
from ihc_jax.search._shares import Shares, free_axes, on_shares
from ihc_jax.search._threads import in_threads, keep_freed_memory

#: ``kernel(shared, items, tiling, **static)``: a result for each item, as a pytree. The items are
#: a pytree of arrays with one first axis, and no item's result depends on another.
Kernel = Callable[..., Any]

#: Told how many more items are done.
Progress = Callable[[int], object]

Static = tuple[tuple[str, Hashable], ...]

#: The numbers of queries that are compiled for. The largest bounds the wait after Ctrl-C.
CHUNKS = (1, 8, 64, 256, 512, 1024, 2048)


class Layout(NamedTuple):
    """For a kernel whose stored rows are split, the arguments of ``on_shares``."""

    shares: Shares
    result: str = "whole"


def _run(
    kernel: Kernel,
    static: Static,
    tiling: Tiling | None,
    layout: Layout | None,
    shared: Any,
    items: Any,
) -> Any:
    """Trace the kernel. Devices share its stored rows or else, under a mesh, its items."""

    def local(shared: Any, items: Any) -> Any:
        def tiled(tiling: Tiling) -> Any:
            with tracing_for_accelerator(tiling is ACCELERATOR):
                return kernel(shared, items, tiling, **dict(static))

        if tiling is not None:
            return tiled(tiling)
        return lax.platform_dependent(cpu=lambda: tiled(CPU), default=lambda: tiled(ACCELERATOR))

    if layout:
        return on_shares(local, *layout, shared, items)
    axes = free_axes()
    if not axes:
        return local(shared, items)
    n, names, devices = length(items), tuple(axes), math.prod(axes.values())
    share = round_up(n, devices) // devices

    def one_device(shared: Any, items: Any) -> Any:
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
    return jit(_run, static_argnums=(0, 1, 2, 3), compiler_options=options)


def usable_threads() -> int:
    """Count the threads that may run JAX side by side: one, under a mesh or with an accelerator."""
    return n_workers() if platform() == "cpu" and not free_axes() else 1


def on_host(*trees: Any) -> bool:
    """Tell whether these values are at hand and one CPU device is to work on them."""
    return not (staged() or traced(*trees) or free_axes()) and platform() == "cpu"


def in_one_piece(
    kernel: Kernel, shared: Any, items: Any, layout: Layout | None = None, **static: Hashable
) -> Any:
    """Run ``kernel`` as one JAX computation, whose result stays on its device."""
    return _compiled()(kernel, tuple(static.items()), None, layout, shared, items)


def _for_accelerator(tree: Any) -> bool:
    """Tell whether work goes to an accelerator: by where any arrays lie, or else by default."""
    devices = (d for leaf in jax.tree.leaves(tree) if stays_on_device(leaf) for d in leaf.devices())
    return next((device.platform for device in devices), platform()) != "cpu"


def destination(shares: Shares | None = None) -> Any:
    """Return where arrays go: to their ``shares``, whole to the ambient mesh, or to one device."""
    if shares:
        mesh = (
            shares.mesh if isinstance(shares.mesh, jax.sharding.Mesh) else jax.sharding.get_mesh()
        )
        return NamedSharding(mesh, shares.spec(True))
    if free_axes():
        return NamedSharding(jax.sharding.get_mesh(), PartitionSpec())
    return jax.device_put(np.float32(0)).sharding


def place(tree: Any, shares: Shares | None = None) -> Any:
    """Send a pytree's arrays to their ``destination``, unless they are on devices already."""
    sharding = destination(shares)

    def send(array: AnyArray) -> AnyArray:
        if isinstance(array, jax.Array) and (array.sharding == sharding or stays_on_device(array)):
            return array
        if not isinstance(sharding, NamedSharding):
            return jax.device_put(np.asarray(array), sharding)
        array = np.asarray(array)  # Each process sends its own devices their parts.
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(send, tree)


def check_result(queries: AnyArray, each: int, copies: int = 2) -> None:
    """Before any work, refuse a result of ``each`` numbers to a query if it cannot be held."""
    if not traced(queries):
        needed = copies * len(queries) * each * queries.dtype.itemsize
        check_memory(needed, f"The result for {len(queries):,} queries", "Ask in smaller batches.")


def dispatch(
    kernel: Kernel,
    shared: Any,
    items: Any,
    *,
    chunks: tuple[int, ...] = CHUNKS,
    progress: Progress | None = None,
    looping: bool = True,
    layout: Layout | None = None,
    **static: Hashable,
) -> Any:
    """Run ``kernel`` over all ``items`` in the fastest way that the context allows.

    Under a JAX transformation this is ``in_one_piece``. Otherwise the items go in chunks of one of
    the sizes in ``chunks``, which reuses compiled code, uses every core and answers to Ctrl-C, and
    the result is NumPy. ``kernel`` must be a module-level function, as it keys the compiled code.
    One that is not ``looping`` over features compiles sooner.
    """
    if abstract(shared) or traced(items):
        return in_one_piece(kernel, shared, items, layout, **static)

    keep_freed_memory()
    items = jax.tree.map(np.asarray, items)
    n, devices = length(items), 1 if layout else math.prod(free_axes().values())
    on_cpu, workers = not _for_accelerator(shared), 1 if layout else usable_threads()
    share = -(-n // (workers * devices))
    if not on_cpu and chunks[-1] > 1:
        chunks = (*chunks, *(chunks[-1] * factor for factor in (2, 4, 8)))
    # The smallest size that needs no more than two rounds, and then wastes little in padding.
    size = next((c for c in chunks if share <= c or (share > 256 and share <= 1.5 * c)), chunks[-1])
    size *= devices

    compiled = _compiled(on_cpu, looping, own=not symmetric((shared, items)))
    tiling = CPU if on_cpu else ACCELERATOR
    run = functools.partial(compiled, kernel, tuple(static.items()), tiling, layout)
    shared = (shared[0], place(shared[1], layout.shares)) if layout else place(shared)
    parts: list[Any] = []

    def one_chunk(start: int) -> Any:
        chunk = pad(jax.tree.map(lambda a: a[start : start + size], items), size)
        return jax.tree.map(lambda a: np.asarray(a)[: n - start], run(shared, chunk))

    def keep(part: Any) -> None:
        parts.append(part)
        if progress:
            progress(length(part))

    in_threads(one_chunk, range(0, n, size), workers, keep)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
