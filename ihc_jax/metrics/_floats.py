"""Floating-point building blocks that stay exact, or stay finite, where the plain forms do not."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import AnyArray, divide, exp, for_accelerator, log, namespace, traced


def power(x: Array, exponent: float) -> Array:
    """Raise ``x``, which is not negative, to a positive power, with a finite gradient at 0.

    XLA's ``pow`` handles one value at a time, so it is avoided. The relative error is about
    ``log(result)`` rounding steps: small near 1, and harmless for a term that is far below 1.
    """
    if exponent.is_integer() and exponent <= 2**16:
        return lax.integer_pow(x, int(exponent))
    zero = x == 0
    x = jnp.where(zero, 1, x)
    return jnp.where(zero, 0, jnp.sqrt(x) if exponent == 0.5 else exp(log(x) * exponent))


def root(total: Array, p: float) -> Array:
    """Return the p-th root of a scaled sum of powers, which is 0 or from about 1 to ``2**100``."""
    if p in (4, 8, 16):
        return power(root(total, p / 2), 0.5)
    if total.dtype != jnp.float64 or not (p.is_integer() and 2 < p <= 1024):
        return power(total, 1 / p)
    # XLA's float64 logarithm is slow too. Two terms of a series mend a float32 guess.
    guess = lax.stop_gradient(power(total.astype(jnp.float32), 1 / p)).astype(jnp.float64)
    excess = divide(total, power(jnp.where(total == 0, 1, guess), p)) - 1
    return guess + guess * excess * (1 / p - excess * ((p - 1) / (2 * p * p)))


def root_of_weights(weights: AnyArray | None, p: float) -> AnyArray | None:
    """Return the factors on differences that multiply their p-th powers by ``weights``."""
    if weights is None:
        return None
    if p == math.inf:
        return (weights > 0).astype(weights.dtype)
    if traced(weights) and for_accelerator():  # Its own powers may be less accurate.
        return power(weights, 1 / p)
    xp = namespace(weights)
    return xp.where(weights > 0, xp.where(weights > 0, weights, 1) ** (1 / p), 0)
