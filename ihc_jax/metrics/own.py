"""Formulas that the library did not write: a user's function of two vectors, or an edit of ours."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ..core import metrics as formulas


def each_pair(function: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """Apply a function of two vectors to rows that broadcast."""
    if x.ndim == 3:  # All pairs. The queries go along the vector lanes.
        return jax.vmap(jax.vmap(function, (1, None)), (None, 0))(x[0].T, y[:, 0])
    return jnp.vectorize(function, signature="(n),(n)->()")(x, y)


def _distance(metric: Any, x: Array, y: Array) -> Array:
    return jnp.asarray(metric.distance(x, y)).astype(x.dtype)


def pair_distance(metric: Any, x: Array, y: Array) -> Array:
    """Return ``metric.distance``, with a slope of 0 between equal rows if it has no finite one.

    A root has no slope there. Every row meets itself, if only to be left out, and one NaN would
    spoil the whole gradient. A formula that is smooth there keeps its derivatives.
    """
    leaves, form = jax.tree.flatten((metric, x, y))

    @jax.custom_jvp
    def distance(*leaves: Any) -> Array:
        return _distance(*jax.tree.unflatten(form, leaves))

    def slope(leaves: Any, changes: Any) -> tuple[Array, Array]:
        metric, x, y = jax.tree.unflatten(form, jax.lax.stop_gradient(leaves))
        # The slope from a row to itself depends on that row alone, so it is found once for each.
        _, own = jax.jvp(lambda moved: _distance(metric, moved, x), [x], [jnp.ones_like(x)])
        value = distance(*leaves)
        corner = ~jnp.isfinite(own) & (value == 0) & jnp.all(x == y)
        moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

        def apart(*moved: Any) -> Array:
            given = dict(zip(moving, moved, strict=True))
            metric, x, y = jax.tree.unflatten(form, [given.get(*p) for p in enumerate(leaves)])
            return _distance(metric, jnp.where(corner, x + jnp.abs(x) / 2 + 0.5, x), y)

        change = jax.jvp(apart, [leaves[i] for i in moving], [changes[i] for i in moving])[1]
        return value, jnp.where(corner, 0, change)

    distance.defjvp(slope, symbolic_zeros=True)
    return distance(*leaves)


#: What ``_fingerprint`` gives for each formula of the core as it was written.
_AS_WRITTEN = {
    "euclidean": 1155.30462818,
    "manhattan": 1484.70541153,
    "canberra": -978.70965013,
    "chebyshev": 885.12140724,
    "minkowski": 1052.14771524,
    "cosine": -1823.18631641,
}


@functools.cache
def _fingerprint(formula: Callable[..., Any], *order: float) -> float:
    """Sum up a formula's distances between narrow and wide rows of many sizes, some with zeros."""
    values = np.sin(np.arange(12 * 70).reshape(12, 70) ** 1.5).round(1)
    values *= np.repeat([1e-9, 1, 30, 1e9], 3)[:, None]
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        found = [formula(rows[:, None], rows, *order) for rows in (values, values[:, :3])]
        return float(np.log(np.asarray(found) + 1e-30).sum())


def edited(name: str) -> bool:
    """Tell whether a formula of the core has changed, so that no short cut can be trusted."""
    found = _fingerprint(getattr(formulas, name), *[3] * (name == "minkowski"))
    return not abs(found - _AS_WRITTEN[name]) < 1e-6
