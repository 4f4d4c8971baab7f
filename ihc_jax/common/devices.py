"""The devices that this process computes on."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ..core.arrays import platform


def free_axes(mesh: Any = None) -> dict[str, int]:
    """Return the sizes of the axes of a mesh, or of the ambient one, that are not split by hand."""
    mesh = jax.sharding.get_abstract_mesh() if mesh is None else mesh
    return {name: size for name, size in mesh.shape.items() if name not in mesh.manual_axes}


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Compute on this host's CPU in the block, unless JAX was told to leave that platform out."""
    with contextlib.ExitStack() as scopes:
        if platform() != "cpu":
            with contextlib.suppress(RuntimeError):
                scopes.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
                scopes.enter_context(jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ())))
        yield


#: The process that first computed. A fork of it inherits this value.
_first_process = functools.cache(os.getpid)


def check_not_forked() -> None:
    """Refuse to compute in a fork of a process that has done so, as it lacks JAX's threads."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started its threads, so computing would hang. "
            "Start the workers with multiprocessing.get_context('spawn'), or use joblib."
        )
