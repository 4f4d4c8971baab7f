"""Work that a metric does once for each row, and not for each pair."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.metrics._lower_bounds import LowerBound
from ihc_jax.metrics._pairs import Pair, Pairs, Tile

#: A function of a ``(rows, features)`` matrix whose result for one row depends on no other.
RowMap = Callable[[Array], Array]


def mapped(pairs: Pairs, function: RowMap) -> Pairs:
    """Return the same pairs with every row replaced by its image."""
    if isinstance(pairs, Pair):
        return Pair(function(pairs.x[None])[0], function(pairs.y[None])[0])
    # The barrier keeps XLA from fusing the map into the kernel, to be redone for each pair.
    return Tile(*lax.optimization_barrier((function(pairs.queries.T).T, function(pairs.rows))))


def each(pairs: Pairs, function: RowMap) -> tuple[Array, Array]:
    """Return one number for each query and each stored row, shaped to combine with a fold."""
    if isinstance(pairs, Pair):
        return function(pairs.x[None])[0], function(pairs.y[None])[0]
    return function(pairs.queries.T)[None], function(pairs.rows)[:, None]


def differ(pairs: Pairs) -> Array:
    """Tell which pairs are not the same row twice.

    A map that rounds may do so differently for a query and for a stored row.
    """
    return lax.stop_gradient(pairs.max(lambda a, b: jnp.abs(a - b))) > 0


def bound_of_images(function: RowMap, lower: LowerBound) -> LowerBound:
    """Turn a lower bound for mapped rows into one for the rows themselves."""
    return lower._replace(encode=lambda rows: lower.encode(function(rows)))
