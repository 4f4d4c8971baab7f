"""A user's function of two vectors, as a metric."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from ..common import AnyArray, Frozen, UntraceableError, call_plainly, freeze
from .base import Metric


class Function(Metric):
    """A user's function of two vectors. It is called as ``function(query, stored_row)``."""

    function: Callable[[Array, Array], Array] = dataclasses.field(metadata={"static": True})

    def distance(self, x: Array, y: Array) -> Array:
        return self.function(x, y)

    def _ready(self, n_features: int, dtype: DTypeLike) -> Any:
        vector = jax.ShapeDtypeStruct((n_features,), dtype)
        if isinstance(function := self.function, Frozen):
            if function.takes(vector, vector):
                return self
            function = function.function
        arguments = f"two vectors of {n_features} features"
        try:
            return FrozenFunction(
                freeze(function, f"The metric {function!r}", arguments, vector, vector)
            )
        except UntraceableError as error:
            return Plain(function, str(error))


class FrozenFunction(Function):
    """A user's function that is frozen, so that it goes on agreeing with the radii that it gave."""

    function: Frozen


class Plain(Metric):
    """A user's function in plain NumPy. A search on the host calls it for each pair."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    #: Why JAX could not trace it.
    fault: str = dataclasses.field(metadata={"static": True})

    def distance(self, x: Array, y: Array) -> Array:
        raise ValueError(f"This use of a metric is compiled. {self.fault}")

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        return self

    def matrix(self, queries: AnyArray, rows: AnyArray) -> AnyArray:
        """Return the ``(queries, rows)`` distances, with minus infinity where there is NaN."""

        def to_each(query: AnyArray) -> list[Any]:
            # The function may write to what it is given, so each call gets copies.
            return [*map(self.function, np.tile(query, (len(rows), 1)), np.array(rows))]

        name = f"The metric {self.function!r}"
        found = [call_plainly(to_each, name, (len(rows),), query) for query in queries]
        return np.where(np.isnan(found), -np.inf, found).astype(rows.dtype)
