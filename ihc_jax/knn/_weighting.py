"""Weighting functions: how much a neighbour's vote is worth at its distance."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common import binade
from ihc_jax.search import band

WeightFunction = Callable[[Array], Array]

#: The weightings that have a bandwidth, and all that have a name.
KERNELS = ("gaussian", "exponential", "epanechnikov", "triangular", "tricube")
WEIGHTINGS = ("uniform", "distance", "inverse_square", *KERNELS)


def _over(length: Array, unit: Array) -> Array:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    shrink = 1 / binade(unit)
    return jnp.where(length == 0, 0, length * shrink / (unit * shrink))


def named_weights(which: Array, d: Array, nearest: Array, width: Array) -> Array:
    """Apply ``WEIGHTINGS[which]``. The choice is traced, so that all share compiled code.

    Only ratios of weights matter, so those that could overflow or underflow are given as a share
    of the weight at the ``nearest`` distance.
    """

    def pick(**choices: Array) -> Array:
        first, *others = choices
        result = choices[first]
        for name in others:
            result = jnp.where(which == WEIGHTINGS.index(name), choices[name], result)
        return result

    def inverse() -> Array:
        shrink = 1 / binade(nearest)
        ratio = jnp.where(d == nearest, 1, nearest * shrink / (d * shrink))
        return pick(distance=ratio, inverse_square=ratio * ratio)

    def decaying() -> Array:
        beyond = _over(d - nearest, width)
        exponent = pick(exponential=beyond, gaussian=beyond * _over(d / 2 + nearest / 2, width))
        return jnp.where(d == nearest, 1, jnp.exp(-exponent))

    def compact() -> Array:
        u = _over(d, width)
        shape = pick(epanechnikov=(1 - u) * (1 + u), triangular=1 - u, tricube=(1 - u**3) ** 3)
        return jnp.where(u < 1 - 2 * band(d.dtype), shape, 0)  # Tied with the edge is on it.

    # Each family takes two places in WEIGHTINGS, but the first takes one and the last the rest.
    return lax.switch((which + 1) >> 1, [lambda: jnp.ones_like(d), inverse, decaying, compact])


def own_weights(function: WeightFunction, distances: Array, width: Array, voting: Array) -> Array:
    """Apply a user's function. Infinite weights share the vote, and a negative one becomes NaN."""
    weights = jax.vmap(lambda d: jnp.asarray(function(d), d.dtype))(_over(distances, width))
    weights = jnp.where(voting, weights, 0)
    scaled = jnp.where(weights == jnp.inf, 1, _over(weights, jnp.max(weights)))
    return jnp.where(weights >= 0, scaled, jnp.nan)


def check_function(function: WeightFunction, dtype: Any) -> None:
    """Refuse a function that does not map one distance to one weight."""
    advice = "Write it for a single distance with jax.numpy, and jnp.where in place of if."
    try:
        result = jax.eval_shape(lambda d: jnp.asarray(function(d)), jax.ShapeDtypeStruct((), dtype))
    except (TypeError, ValueError, IndexError) as error:
        cause = str(error).splitlines()[0] if str(error) else repr(error)
        raise ValueError(f"weights cannot be traced by JAX. {advice} It raised: {cause}") from error
    if result.shape != ():
        raise ValueError(f"weights returned shape {result.shape} for one distance. {advice}")
