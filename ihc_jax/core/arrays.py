"""Arithmetic that the metrics and the rules share. Nothing here is particular to the method."""

from collections.abc import Callable
from math import inf
from typing import Any

import jax
import numpy as np
from jax import lax, numpy as jnp

#: An array of NumPy or of JAX.
Array = Any
Function = Callable[..., Any]


def namespace(*arrays: Array) -> Any:
    """Return ``jax.numpy`` if any array is JAX's, and else NumPy, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def where(*arguments: Array) -> Array:
    return namespace(*arguments).where(*arguments)


def platform() -> str:
    """Return the platform of JAX's default device, such as ``"cpu"``."""
    device = jax.default_device.value
    return getattr(device, "platform", device) or jax.default_backend()


def capped(array: Array) -> Array:
    """Put the largest float in place of infinity."""
    return where(array == inf, np.finfo(array.dtype).max, array)


def greatest(like: Array) -> Array:
    """Return the value that no other of this array's type exceeds."""
    return np.iinfo(like.dtype).max if like.dtype.kind == "i" else inf


# Gradients


def constant(array: Array) -> Array:
    """Return ``array``, which a gradient is not to pass through."""
    return array if namespace(array) is np else lax.stop_gradient(array)


_graft = jax.custom_jvp(lambda value, other: value)
_graft.defjvp(lambda values, slopes: (_graft(*values), slopes[1]))


def with_slope(value: Array, other: Array) -> Array:
    """Return ``value``, with the derivatives of ``other``, which equals it but for rounding."""
    return value if namespace(value) is np else _graft(constant(value), other)


# Accurate functions. By JAX's page on numerical accuracy, a TPU's default float32 exp can be wrong
# by 116 rounding steps, its log by 4,030 and its reciprocal by 198.

_ACCURATE = lax.AccuracyMode.HIGHEST


def exp(x: Array) -> Array:
    return np.exp(x) if namespace(x) is np else lax.exp(x, accuracy=_ACCURATE)


def log(x: Array) -> Array:
    return np.log(x) if namespace(x) is np else lax.log(x, accuracy=_ACCURATE)


def divide(top: Array, bottom: Array) -> Array:
    """Return ``top / bottom``. On an accelerator, one step of Newton's method mends it."""
    quotient = top / bottom
    if namespace(quotient) is np or platform() == "cpu":
        return quotient
    step = constant((top - quotient * bottom) / bottom)
    return quotient + where(abs(step) < inf, step, 0)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with 0/0 as 0."""
    return divide(top, where(bottom == 0, 1, bottom))


def power(x: Array, exponent: Array) -> Array:
    """Raise ``x``, which is not negative, to a positive power. A root's slope at 0 counts as 0."""
    fixed = np.isscalar(exponent)
    if fixed and exponent % 1 == 0:
        return x ** int(exponent)
    positive = where(x == 0, 1, x)
    return where(
        x == 0,
        0,
        power(namespace(x).sqrt(positive), 2 * exponent)
        if fixed and exponent in (0.5, 0.25, 0.125)
        else exp(log(positive) * exponent),  # XLA's own power is not vectorised.
    )


def unit_scale(size: Array) -> Array:
    """Return the power of two that brings ``size`` near 1. To multiply by it rounds nothing."""
    info = np.finfo(size.dtype)
    scale = 1 / constant(size).clip(info.tiny, 1 / info.tiny)
    if namespace(size) is np:
        return np.exp2(np.log2(scale).round())
    return lax.reduce_precision(scale, info.nexp, mantissa_bits=0)


# Reducing along the features

#: The features that one kernel takes. Eight operands and their total fit the vector registers.
GROUP = 8


def fold(how: str, term: Function, operands: Any, *per_pair: Array) -> Array:
    """Return the ``"sum"`` or the ``"max"`` of a term along the features, the operands' last axis.

    ``term`` gets one feature of each operand, and then any values that are given ``per_pair``.
    """
    x, y = operands[:2]
    if x.ndim < 3 or x is y or namespace(x, y) is np:
        return getattr(term(*operands, *(value[..., None] for value in per_pair)), how)(-1)
    # No term is negative, and this maximum is twice as fast as JAX's.
    combine = jnp.add if how == "sum" else lambda a, b: abs(where(a > b, a, b))
    return fold_tile(combine, lambda *feature: term(*feature, *per_pair), operands)


def fold_tile(combine: Function, term: Function, operands: Any) -> Array:
    """Fold all pairs of some rows, which come as ``(1, m, features)`` and ``(n, 1, features)``.

    Left to itself XLA would write out every term. A group of features at a time is several times
    as fast.
    """

    def step(total: Array, feature: Any) -> Any:
        values = (one.reshape(like.shape[:-1]) for one, like in zip(feature, operands, strict=True))
        return combine(total, term(*values)), None

    def add(total: Array, features: Any) -> Array:
        return combine(total, lax.scan(step, zeros, features, unroll=True)[0])

    def take(group: Array) -> Any:
        return [lax.dynamic_slice_in_dim(column, group * GROUP, GROUP) for column in columns]

    *shape, width = np.broadcast_shapes(*map(np.shape, operands))
    columns = [operand.reshape(-1, width).T for operand in operands]
    total = zeros = jnp.zeros(shape, columns[0].dtype)
    if groups := (width - 1) // GROUP * (width > 2 * GROUP):
        # Each step fetches the next one's features, since fetching its own stops vectorisation.
        start = zeros, take(0)
        total = lax.fori_loop(0, groups, lambda i, last: (add(*last), take(i + 1)), start)[0]
    total = add(total, [column[groups * GROUP :] for column in columns])
    # The gradient of one feature at a time compiles far sooner, and keeps no terms.
    return with_slope(total, lax.scan(jax.checkpoint(step), zeros, columns)[0])


# Reducing along the candidates


def by_class(how: str, values: Array, labels: Array, n_classes: int) -> Array:
    """Return the ``"sum"`` or the ``"min"`` of each class's values, as ``(classes, queries)``."""
    summing = how == "sum"
    start = 0 if summing else greatest(values)
    table = namespace(values).full((n_classes, m := values.shape[1]), start, values.dtype)
    if namespace(table) is np:
        places = labels * np.intp(m) + np.arange(m)
        (np.add if summing else np.minimum).at(table.ravel(), places.ravel(), values.ravel())
        return table
    if n_classes <= 1024 and platform() != "cpu":  # There a scatter is slow, and adds in any order.
        own = labels == np.arange(n_classes, dtype="int32")[:, None, None]
        # To choose among all the values, a gradient would write out an array for each class.
        if summing:
            return (values * own.astype(values.dtype)).sum(1)
        return values.clip(where(own, -start, start)).min(1)
    return getattr(table.at[of_class(labels)], "add" if summing else how)(values)


def of_class(labels: Array) -> Any:
    """Return the index that gives each candidate its class's entry in ``(classes, queries)``."""
    return labels[:, 0] if labels.shape[1] == 1 else (labels, np.arange(labels.shape[1]))
