"""What the filters share: their result, and how they guess the radius that it must cover."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ihc_jax.common import AnyArray
from ihc_jax.search._candidates import widened
from ihc_jax.search._ties import slack


def kth_least(values: AnyArray, k: int) -> AnyArray:
    """Return the k-th least value in each row, or infinity if it has fewer."""
    if k > values.shape[1]:
        return np.full(len(values), np.inf, values.dtype)
    if k == 1:
        return values[np.arange(len(values)), values.argmin(axis=1)]
    # NumPy sorts a short row in its registers, which is faster than a partition.
    return (np.sort(values) if values.shape[1] <= 256 else np.partition(values, k - 1))[:, k - 1]


def large_pull(pull: AnyArray | None) -> float:
    """Return a size that nine in ten pulls stay below, which a few huge spheres cannot move."""
    if pull is None:
        return 0.0
    sizes = np.sort(np.abs(pull[:: len(pull) // 64 + 1]))
    return float(sizes[len(sizes) * 9 // 10])


def guess_radii(scores: AnyArray, pull: float) -> AnyArray:
    """Return what a limit is unlikely to exceed once it is widened, given the k-th best score."""
    return widened(scores, scores.dtype, 10) + 32 * slack(scores.dtype) * pull


class Shortlist(NamedTuple):
    """What a filter gives for a block of queries: every pair whose score may be within a radius."""

    queries: AnyArray  # (pairs,)
    rows: AnyArray  # (pairs,)
    distances: AnyArray  # (pairs,), exact
    radii: AnyArray  # (queries, 1), or (queries, classes)


class CrowdedError(Exception):
    """Raised by a filter that would have to list more pairs than it was allowed."""


def joined(parts: Sequence[Sequence[AnyArray]]) -> Sequence[AnyArray]:
    """Concatenate the first arrays of all parts, then the second, and so on."""
    return parts[0] if len(parts) == 1 else [np.concatenate(a) for a in zip(*parts, strict=True)]


def lesser(old: Array, new: Array) -> Array:
    """Update a running minimum of lower bounds.

    Subtracting covers flushed subnormals, and spares LLVM's slow masked store.
    """
    return jnp.where(old < new, old, new) - jnp.finfo(old.dtype).tiny
