"""Rows that are split among devices: telling how, and putting them there."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from .arrays import AnyArray, PyTree, needs_jax, stays_on_device
from .devices import free_axes

#: The bytes from which rows on the host are split under a mesh. Fewer go whole to each device.
SPLIT_FROM = 2**21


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
