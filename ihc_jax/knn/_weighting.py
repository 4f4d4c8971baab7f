"""Weighting functions: how much a neighbour's vote is worth at its distance."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ihc_jax.common import (
    AnyArray,
    Frozen,
    binade,
    constant,
    divide,
    exp,
    jit,
    namespace,
    split,
    traced,
)
from ihc_jax.search import over_rows, slack, smallest_of_all

WeightFunction = Callable[[Array], Array]

#: The weightings that have a bandwidth, and all that have a name.
KERNELS = ("gaussian", "exponential", "epanechnikov", "triangular", "tricube")
WEIGHTINGS = ("uniform", "distance", "inverse_square", *KERNELS)
#: The distances that one call of a user's function takes. One size is compiled for once.
_BATCH = 2**13


def _over(length: AnyArray, unit: AnyArray) -> AnyArray:
    """Divide, with 0/0 as 0. XLA takes the reciprocal of ``unit``, which must not underflow."""
    unit = namespace(length, unit).where(length == 0, 1, unit)
    rescale = divide(1, binade(unit))
    return divide(length * rescale, unit * rescale)


def named_weights(name: str, d: AnyArray, nearest: AnyArray, width: AnyArray) -> AnyArray:
    """Apply one of ``WEIGHTINGS``.

    Only ratios of weights matter, so those that could overflow or underflow are given as a share
    of the weight at the ``nearest`` distance.
    """
    xp = namespace(d)
    if name == "uniform":
        return xp.ones_like(d)
    if name in ("distance", "inverse_square"):
        rescale = divide(1, binade(nearest))
        first = d == nearest
        rescale = xp.where(nearest == 0, 1, rescale)
        ratio = xp.where(first, 1, divide(nearest * rescale, xp.where(first, 1, d * rescale)))
        return ratio if name == "distance" else ratio * ratio
    if name in ("exponential", "gaussian"):
        exponent = _over(d - nearest, width)
        if name == "gaussian":
            exponent = exponent * _over(d / 2 + nearest / 2, width)
        return xp.where(d == nearest, 1, exp(-exponent))
    u = _over(d, width)
    shape = {
        "epanechnikov": lambda: (1 - u) * (1 + u),
        "triangular": lambda: 1 - u,
        "tricube": lambda: (1 - u * u * u) ** 3,
    }[name]()
    return xp.where(u < 1 - 2 * slack(d.dtype), shape, 0)  # Tied with the edge is on it.


@jit
def _applied(function: Frozen, distances: Array) -> Array:
    """Call the function on each query's row of distances, as a matrix of that one row."""
    return jax.vmap(lambda row: function(row[None])[0].astype(row.dtype))(distances)


def _by_rank(function: Frozen, distances: AnyArray, width: AnyArray, band: float) -> AnyArray:
    """Weigh a query's nearest distances together. Rows that tie get the first one's weight."""
    k = function.shape[1]
    lower = constant(distances * (1 - 2 * band * namespace(distances).sign(distances)))
    if traced(distances):
        places = jnp.arange(len(distances), dtype=jnp.int32)
        nearest, _ = smallest_of_all(distances, places, k)
        rank = jnp.searchsorted(constant(nearest), lower, method="scan_unrolled")
        return _applied(function, _over(nearest, width)[None])[0, jnp.minimum(rank, k - 1)]
    nearest = np.sort(distances, axis=0)[:k]
    batches = split(_over(nearest, width).T, max(1, _BATCH // k))
    weights = np.concatenate([_applied(function, batch) for batch in batches])[: nearest.shape[1]]
    ranks = np.array(list(map(np.searchsorted, nearest.T, lower.T)))
    return np.take_along_axis(weights, np.minimum(ranks, k - 1), axis=1).T


def own_weights(
    function: Frozen, distances: AnyArray, width: AnyArray, voting: AnyArray, band: float
) -> AnyArray:
    """Apply a user's function. Infinite weights share the vote, and a negative one becomes NaN."""
    xp = namespace(distances)
    weights = xp.where(voting, _by_rank(function, distances, width, band), 0)
    scaled = xp.where(weights == xp.inf, 1, _over(weights, over_rows("max", weights)))
    return xp.where(weights >= 0, scaled, xp.nan)
