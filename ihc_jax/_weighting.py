"""Weighting functions: how much a neighbour's vote is worth at its distance."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax._votes import band
from ihc_jax.metrics._floats import binade

WeightFunction = Callable[[Array], Array]


def _over(length: Array, unit: Array) -> Array:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    shrink = 1 / binade(unit)
    return jnp.where(length == 0, 0, length * shrink / (unit * shrink))


def _inverse(d: Array, nearest: Array, width: Array) -> Array:
    shrink = 1 / binade(nearest)
    return jnp.where(d == nearest, 1, nearest * shrink / (d * shrink))


def _gaussian(d: Array, nearest: Array, width: Array) -> Array:
    exponent = _over(d - nearest, width) * _over(d / 2 + nearest / 2, width)
    return jnp.where(d == nearest, 1, jnp.exp(-exponent))


def _compact(shape: WeightFunction) -> Callable[[Array, Array, Array], Array]:
    def weight(d: Array, nearest: Array, width: Array) -> Array:
        u = _over(d, width)
        return jnp.where(u < 1 - 2 * band(d.dtype), shape(u), 0)  # Tied with the edge is on it.

    return weight


# Only ratios of weights matter. Those that could overflow or underflow are given as a share of the
# nearest row's. Each is ``weight(distances, nearest distance, bandwidth)``.
_UNSCALED = {
    "uniform": lambda d, nearest, width: jnp.ones_like(d),
    "distance": _inverse,
    "inverse_square": lambda *given: jnp.square(_inverse(*given)),
}
_KERNELS = {
    "gaussian": _gaussian,
    "exponential": lambda d, nearest, width: jnp.exp(-_over(d - nearest, width)),
    "epanechnikov": _compact(lambda u: (1 - u) * (1 + u)),
    "triangular": _compact(lambda u: 1 - u),
    "tricube": _compact(lambda u: (1 - u**3) ** 3),
}

#: The weightings that have a bandwidth, and all that have a name.
KERNELS = tuple(_KERNELS)
WEIGHTINGS = (*_UNSCALED, *_KERNELS)


def named_weights(which: Array, distances: Array, nearest: Array, width: Array) -> Array:
    """Apply ``WEIGHTINGS[which]``. The choice is traced, so that all share compiled code."""
    return lax.switch(which, [*_UNSCALED.values(), *_KERNELS.values()], distances, nearest, width)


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
