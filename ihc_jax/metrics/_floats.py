"""Floating-point building blocks that stay exact, or stay finite, where the plain forms do not."""

import jax.numpy as jnp
from jax import Array, lax


def binade(size: Array) -> Array:
    """Round ``size`` down to a power of two whose reciprocal is a normal number too."""
    info = jnp.finfo(size.dtype)
    bits = lax.bitcast_convert_type(size, jnp.dtype(f"int{info.bits}"))
    power = lax.bitcast_convert_type(bits & -(1 << info.nmant), size.dtype)
    return jnp.clip(power, info.tiny, 1 / info.tiny)


def root(x: Array, p: float) -> Array:
    """Return the p-th root of ``x``, which is not negative, with a gradient of 0 at 0."""
    zero = x == 0
    safe = jnp.where(zero, 1, x)
    return jnp.where(zero, 0, jnp.sqrt(safe) if p == 2 else safe ** (1 / p))
