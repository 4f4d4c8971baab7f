"""Reducing candidates by class, along their first axis."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common import AnyArray, traced

#: Up to this many classes, XLA runs a masked reduction for each faster than one scatter.
_FEW_CLASSES = 32


def _by_class(
    kind: str, start: Any, values: AnyArray, labels: AnyArray, n_classes: int
) -> AnyArray:
    if not traced(values):
        m = values.shape[1]
        found = np.full(n_classes * m, start, values.dtype)
        getattr(np, kind).at(found, (labels * np.intp(m) + np.arange(m)).ravel(), values.ravel())
        return found.reshape(n_classes, m)
    if n_classes > _FEW_CLASSES or len(labels) <= 256:
        places = jnp.full(n_classes, start, values.dtype).at[labels]
        return places.add(values) if kind == "add" else places.min(values)

    def one(code: Array) -> Array:
        mine = jnp.where(labels == code, values, start)
        return mine.sum(dtype=values.dtype) if kind == "add" else mine.min()

    return lax.map(one, jnp.arange(n_classes, dtype=labels.dtype))


def sum_by_class(values: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
    """Return each class's total of ``values``."""
    return _by_class("add", 0, values, labels, n_classes)


def min_by_class(values: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
    """Return each class's least value, or the greatest of the dtype if it has none."""
    return _by_class("minimum", greatest(values.dtype), values, labels, n_classes)


def greatest(dtype: Any) -> Any:
    """Return the value that no other of this dtype exceeds."""
    return np.iinfo(dtype).max if np.dtype(dtype).kind == "i" else np.inf
