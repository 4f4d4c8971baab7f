"""Where a compiled program runs: in the caller's trace, on the host's cores, or over a mesh.

Stored rows may be split among devices. Each searches its share, and small results are merged. Every
device agrees on each minimum before it goes on, which ties need, since they are not transitive.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from ihc_jax.common.arrays import (
    AnyArray,
    PyTree,
    abstract,
    join,
    length,
    needs_jax,
    pad,
    round_up,
    split,
    stays_on_device,
)
from ihc_jax.common.callables import jit
from ihc_jax.common.devices import free_axes, platform, tracing_for_accelerator
from ihc_jax.common.memory import keep_freed_memory
from ihc_jax.common.progress import Progress
from ihc_jax.common.threads import in_threads, n_workers
from ihc_jax.cpu.options import tile_options
from ihc_jax.metrics.base import is_builtin


class Tiling(NamedTuple):
    """How much of the distance matrix exists at one time."""

    queries: int  #: Queries in a tile of the filter, and the most in a block of any kind.
    rows: int  #: Stored rows in a tile of the filter.
    strip: int  #: Exact distances held for a block of queries, unless the block is at its smallest.
    tiny: int = 2**20  #: So few differences that compiling tiles costs more than they save.
    batch: int = 0  #: Up to so many, they go in one ``Batch``, whose gradient may hold them all.


#: A CPU's tiles stay in its caches. An accelerator's are large enough to hide a kernel's launch.
CPU = Tiling(queries=512, rows=256, strip=2**20, batch=2**25)
ACCELERATOR = Tiling(queries=4096, rows=2048, strip=2**26, tiny=2**26)


def even_share(n: int, most: int, multiple: int = 1) -> int:
    """Return the size that splits ``n`` evenly into the fewest blocks of at most ``most``."""
    return round_up(-(-n // -(-n // most)), multiple)


def bucket(n: int) -> int:
    """Round a row count up to one of few sizes, so that compiled code is reused."""
    power = max(256, 1 << (n - 1).bit_length())
    # The more rows, the more padding costs beside compiling, and the finer the steps.
    return round_up(n, power // (1 if n <= 1024 else 4 if n <= 2**16 else 16))


def map_blocks(function: Callable[[Any], Any], tree: PyTree, size: int) -> Any:
    """Apply ``function`` to one block of rows after another, and join its results.

    A gradient recomputes each block in turn, so that it too needs only one block's memory.
    """
    n = length(tree)
    if n == size:
        return function(tree)
    return join(lax.map(jax.checkpoint(function), split(tree, size)), n)


#: The bytes from which rows on the host are split under a mesh. Fewer go whole to each device.
SPLIT_FROM = 2**21
#: The most queries that all devices hold at one time, when those are split too.
_BLOCK = 4096

#: Set while a kernel is traced for one share: the mesh's axes along which the others lie.
_row_axes = jax.make_user_context(())


class Shares(NamedTuple):
    """How rows are split: evenly and in order, along some axes of a mesh."""

    mesh: Any
    axes: tuple[str, ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.mesh.shape[name] for name in self.axes)

    def spec(self, split: bool) -> PartitionSpec:
        return PartitionSpec(self.axes) if split else PartitionSpec()

    def run(
        self, function: Callable[..., Any], whole: PyTree, split: Any, split_result: bool
    ) -> Any:
        """Trace ``function(whole, share)`` for each device, with its own share of ``split``."""
        mesh = self.mesh.abstract_mesh
        specs = (self.spec(False), self.spec(True))
        if explicit := {*mesh.explicit_axes}:
            named = PartitionSpec(tuple(name for name in self.axes if name in explicit) or None)
            whole = jax.sharding.reshard(whole, NamedSharding(mesh, specs[0]))
            split = jax.sharding.reshard(split, NamedSharding(mesh, named))
        return jax.shard_map(
            function,
            mesh=self.mesh,
            in_specs=specs,
            out_specs=self.spec(split_result),
            axis_names=set(free_axes(mesh)),
            check_vma=False,
        )(whole, split)


def shares_of(array: AnyArray) -> Shares | None:
    """Return how an array's rows are split, if they are or, under ``jit``, if they may be."""
    if not needs_jax(array):
        return None
    sharding = array.sharding if stays_on_device(array) else jax.typeof(array).sharding
    if not isinstance(sharding, NamedSharding):
        return None
    first = sharding.spec[0] if sharding.spec else None
    axes = (first,) if isinstance(first, str) else tuple(first or ())
    if not axes and not stays_on_device(array):  # Along automatic axes, only the compiler knows.
        axes = sharding.mesh.auto_axes
    return shares if (shares := Shares(sharding.mesh, axes)).count > 1 else None


def choose_shares(points: AnyArray) -> Shares | None:
    """Return how to split stored rows: as they are split, or if they are large, over the mesh."""
    if (shares := shares_of(points)) or points.size * points.dtype.itemsize < SPLIT_FROM:
        return shares
    shares = Shares(jax.sharding.get_abstract_mesh(), tuple(free_axes()))
    return shares if shares.count > 1 else None


def is_share() -> bool:
    """Tell whether the kernel that is being traced holds one device's share of the rows."""
    return bool(_row_axes.value)


def gathered(part: Array) -> Array:
    """Join what each share has along the first axis."""
    return lax.all_gather(part, _row_axes.value, tiled=True) if is_share() else part


def on_shares(
    kernel: Callable[[Any, Any], Any], shares: Shares, result: str, shared: PyTree, items: PyTree
) -> Any:
    """Trace a kernel whose ``shared`` is a pair: what every device needs, and the rows to split.

    If ``result`` is ``"whole"``, every device has all the items. Otherwise those are split too, and
    are shown to the other devices a block at a time. Their results stay ``"split"``, or are
    ``"gathered"`` at the end.
    """
    whole, rows = shared
    m = length(items)
    share = round_up(m, shares.count) // shares.count
    size = even_share(share, max(1, min(_BLOCK, share) // shares.count))

    def with_all_items(given: Any, rows: Any) -> Any:
        with _row_axes(shares.axes):
            return kernel((given[0], rows), given[1])

    def with_own_items(whole: PyTree, own: Any) -> Any:
        def gather(tree: PyTree) -> Any:
            return jax.tree.map(lambda a: lax.all_gather(a, shares.axes, tiled=True), tree)

        def block(mine: Any) -> Any:
            found = with_all_items((whole, gather(mine)), own[0])
            start = lax.axis_index(shares.axes)
            return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start * size, size), found)

        found = map_blocks(block, own[1], size)
        return found if result == "split" else jax.tree.map(lambda a: a[:m], gather(found))

    if result == "whole":
        return shares.run(with_all_items, (whole, items), rows, False)
    return shares.run(
        with_own_items, whole, (rows, pad(items, share * shares.count)), result == "split"
    )


def _even_shares(array: AnyArray) -> Shares | None:
    return shares if (shares := shares_of(array)) and len(array) % shares.count == 0 else None


@functools.partial(jax.jit, static_argnums=0)
def _numbered(shares: Shares, array: Array) -> Any:
    def number(_: None, own: Array) -> Array:
        return lax.axis_index(shares.axes) * len(own) + jnp.arange(len(own), dtype=jnp.int32)

    return shares.run(number, None, array, True)


def row_numbers(array: AnyArray) -> AnyArray:
    """Number an array's rows, in int32. The numbers are split as the rows are."""
    shares = _even_shares(array)
    return _numbered(shares, array) if shares else np.arange(len(array), dtype=np.int32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _counted(shares: Shares | None, n_classes: int, labels: Array) -> Any:
    def count(_: None, own: Array) -> Array:
        counts = jnp.zeros(n_classes, jnp.int32).at[own].add(1, wrap_negative_indices=False)
        return lax.psum(counts, shares.axes) if shares else counts

    return shares.run(count, None, labels, False) if shares else count(None, labels)


def count_classes(labels: AnyArray, n_classes: int) -> AnyArray:
    """Count each class's rows, in int32. A negative label is no row."""
    if needs_jax(labels):
        return _counted(_even_shares(labels), n_classes, labels)
    return np.bincount(labels[labels >= 0], minlength=n_classes).astype(np.int32)


#: ``kernel(shared, items, tiling, **static)``: a result for each item, as a pytree. The items are
#: a pytree of arrays with one first axis, and no item's result depends on another.
Kernel = Callable[..., Any]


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
    shared: PyTree,
    items: PyTree,
) -> Any:
    """Trace the kernel. Devices share its stored rows or else, under a mesh, its items."""

    def local(shared: PyTree, items: PyTree) -> Any:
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
    return jit(_run, static_argnums=(0, 1, 2, 3), compiler_options=options)


def usable_threads() -> int:
    """Count the threads that may run JAX side by side: one, under a mesh or with an accelerator."""
    return n_workers() if platform() == "cpu" and not free_axes() else 1


def in_one_piece(
    kernel: Kernel, shared: PyTree, items: PyTree, layout: Layout | None = None, **static: Hashable
) -> Any:
    """Run ``kernel`` as one JAX computation, whose result stays on its device."""
    return _compiled()(kernel, tuple(static.items()), None, layout, shared, items)


def _for_accelerator(tree: PyTree) -> bool:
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


def place(tree: PyTree, shares: Shares | None = None) -> Any:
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


def dispatch(
    kernel: Kernel,
    shared: PyTree,
    items: PyTree,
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
    if abstract(shared) or needs_jax(items):
        return in_one_piece(kernel, shared, items, layout, **static)

    keep_freed_memory()
    items = jax.tree.map(np.asarray, items)
    n = length(items)
    devices = 1 if layout else math.prod(free_axes().values())
    on_cpu = not _for_accelerator(shared)
    workers = 1 if layout else usable_threads()
    share = -(-n // (workers * devices))
    if not on_cpu and chunks[-1] > 1:
        chunks = (*chunks, *(chunks[-1] * factor for factor in (2, 4, 8)))
    # The smallest size that needs no more than two rounds, and then wastes little in padding.
    size = next((c for c in chunks if share <= c or (share > 256 and share <= 1.5 * c)), chunks[-1])
    size *= devices

    compiled = _compiled(on_cpu, looping, own=not is_builtin((shared, items)))
    tiling = CPU if on_cpu else ACCELERATOR
    run = functools.partial(compiled, kernel, tuple(static.items()), tiling, layout)
    shared = (shared[0], place(shared[1], layout.shares)) if layout else place(shared)
    parts: list[Any] = []

    def one_chunk(start: int) -> Any:
        chunk = pad(jax.tree.map(lambda a: a[start : start + size], items), size)
        return jax.tree.map(lambda a: np.asarray(a)[: n - start], run(shared, chunk))

    for part in in_threads(one_chunk, range(0, n, size), workers):
        parts.append(part)
        if progress:
            progress(length(part))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
