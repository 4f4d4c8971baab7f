"""What every metric is: a pytree that measures pairs of rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from ..common import (
    AnyArray,
    Frozen,
    as_array,
    as_matrices,
    as_result,
    broadcasting,
    check_traceable,
    needs_jax,
    precision_of,
    pytree,
    same_trees,
)
from ..core.arrays import where
from ..core.search import Embedding
from .own import each_pair, edited, pair_distance


def check_own(ready: Any, original: Any, n_features: int, dtype: Any) -> None:
    """Finish making a user's metric ready: 2 means 2.0 unless its field is an ``int``."""
    for field in dataclasses.fields(original):
        whole = type(getattr(original, field.name)) is int and field.type not in (int, "int")
        if whole and not field.metadata.get("static"):
            vars(ready)[field.name] = np.array(getattr(original, field.name), dtype)
    vector = jax.ShapeDtypeStruct((n_features,), dtype)
    name = f"{type(original).__name__}.distance"
    with check_traceable(name, f"two vectors of {n_features} features") as check:
        check(jax.eval_shape(pair_distance, ready, vector, vector).shape)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Metric:
    """Base class of the metrics. To make your own, subclass it and write :meth:`distance`.

    Subclassing alone makes a frozen dataclass and a pytree. Its fields are traced: ``jax.grad``
    and ``jax.vmap`` work over them, and a new value compiles nothing. Mark one that shapes the
    code, such as a string or a count, with ``dataclasses.field(metadata={"static": True})``. Keep
    whatever may change in a field, since compiled code remembers any other value that ``distance``
    reads.

    An estimator's ``set_params``, and so ``GridSearchCV``, reaches a field as ``metric__name``.

    A metric of your own is exact, but has no tree, and a lower bound only if you write one. A plain
    function given as ``metric`` is traced when it is handed in, and a fitted model keeps that
    trace: to use a new value of a global that it reads, fit again. JAX itself keeps the old value
    inside your own ``jax.jit``, or in a named body of a loop.

    Examples
    --------
    >>> import jax, jax.numpy as jnp, ihc_jax as ihc
    >>> class Bent(ihc.metrics.Metric):
    ...     bend: jax.Array
    ...     def distance(self, x, y):
    ...         return jnp.sum(jnp.abs(x - y) ** self.bend)
    >>> float(Bent(2.0)([0, 0], [3, 4]))
    25.0
    >>> slope = jax.grad(lambda metric: ihc.nearest([[0], [2]], metric=metric)[0].sum())
    >>> round(float(slope(Bent(1.0)).bend), 2)
    2.77
    """

    #: The formulas of ``core/metrics.py`` that it calls.
    _CALLS = tuple[str, ...]()
    #: Whether its formula gives NaN for a row that has one, with no help.
    _KEEPS_NAN = False
    #: Whether its formula runs on NumPy's arrays too.
    _ON_NUMPY = False

    def __init_subclass__(cls) -> None:
        for name in "__eq__", "__hash__":  # A dataclass's would fail on arrays.
            setattr(cls, name, getattr(cls, name))
        pytree(cls)
        del cls.__setattr__, cls.__delattr__  # This class's serve, and a decorator may add its own.
        if cls.__call__ is not Metric.__call__:
            raise TypeError(
                f"{cls.__name__} overrides __call__, which no search uses. Name it distance."
            )
        if "distance" in vars(cls) and "lower_bound" not in vars(cls):
            cls.lower_bound = Metric.lower_bound  # type: ignore[method-assign]

    def __eq__(self, other: object) -> bool:
        def values(metric: Any) -> list[Any]:
            return [getattr(metric, f.name) for f in dataclasses.fields(metric) if f.compare]

        return type(other) is type(self) and same_trees(values(self), values(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A metric cannot change. Make another: dataclasses.replace(metric, {name}=...)."
        )

    @property
    def _own(self) -> bool:
        """Whether its formula is a user's, of which nothing is known."""
        return type(self).distance is not Metric.distance or any(map(edited, self._CALLS))

    @property
    def _allows_nan(self) -> bool:
        """Whether the metric defines the distance to a missing value."""
        return False

    @property
    def _takes_categories(self) -> bool:
        """Whether a column may hold codes that are compared only for equality."""
        return False

    @property
    def _fitted(self) -> bool:
        """Whether the metric has all the statistics that it needs."""
        return True

    def __call__(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Return the distance between two vectors."""
        return self._between(
            x, y, self._allows_nan, lambda x, y: self._ready(len(x), x.dtype)._defined(x, y)
        )

    @staticmethod
    def _between(x: ArrayLike, y: ArrayLike, allow_nan: bool, formula: Callable[..., Any]) -> Array:
        rows = {"x": as_array(x, "x")[None], "y": as_array(y, "y")[None]}
        with precision_of(*rows.values()):
            a, b = as_matrices(rows, allow_nan=allow_nan)
            distance = formula(jnp.asarray(a[0]), jnp.asarray(b[0]))
        return as_result(distance)

    def distance(self, x: Array, y: Array) -> Array:
        """Return the distance from a query ``x`` to a stored row ``y``, as a scalar.

        Write it with ``jax.numpy``. It need not be symmetric. It may override a built-in metric's,
        and call that as ``super().distance(x, y)``.

        Parameters
        ----------
        x, y : arrays of shape (features,)

        Returns
        -------
        Array of shape ()
        """
        self._require_fitted()
        return self._between(x, y, True, self._formula)

    def lower_bound(self, x: Array, y: Array) -> Array:
        """Return a number that is at most the distance between two vectors, in either order.

        This is optional. If it is much cheaper than ``distance`` and seldom far below it, a search
        measures only the rows that it cannot rule out. The answers stay the same.

        Parameters
        ----------
        x, y : arrays of shape (features,)

        Returns
        -------
        Array of shape ()
        """
        return jnp.zeros((), jnp.result_type(x, y))

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Return the metric with any statistics that it needs taken from these training rows.

        Estimators call it in their ``fit``, and the study on each fold, with class codes as ``y``.
        In a metric of your own, end with ``return dataclasses.replace(self, field=...)``.

        Parameters
        ----------
        X : array of shape (n, features)
        y : array of shape (n,), optional
            Each row's class, for a metric that reads it.

        Returns
        -------
        Metric
            A new one, or this one if it needs no statistics. A metric never changes.
        """
        return self

    def _for_table(self, categorical: Sequence[int], names: Sequence[str]) -> Self:
        """Return the metric, told which columns of a table hold categories, and all their names."""
        return self

    @broadcasting
    def _measure(self, x: Array, y: Array) -> Array:
        """Return the distances from queries to stored rows, which broadcast as in the core."""
        if type(self).distance is Metric.distance:
            return self._formula(x, y)
        return each_pair(functools.partial(pair_distance, self), x, y)

    def _defined(self, x: Array, y: Array) -> Array:
        """Do as ``_measure`` does, for rows that may not have been checked for NaN."""
        return self._with_nan(self._measure(x, y), x, y)

    @broadcasting
    def _with_nan(self, distances: Array, x: Array, y: Array) -> Array:
        if self._allows_nan or (self._KEEPS_NAN and not self._own):
            return distances
        return distances + nan_if_missing(x, y)

    def _formula(self, x: Array, y: Array) -> Array:
        """Compute the distances. This is a built-in metric's one definition."""
        raise TypeError(
            f"{type(self).__name__} has no formula. Give it a method distance(self, x, y)."
        )

    def _check(self, n_features: int) -> None:
        """Raise ``ValueError`` unless the metric can measure rows of this width."""

    def _require_fitted(self) -> None:
        if not self._fitted:
            name = type(self).__name__
            raise ValueError(
                f"The {name} metric needs statistics of the training rows, and is not fitted. "
                f"Pure functions and streams take only fitted metrics: pass "
                f"ihc_jax.metrics.{name}(...).fit(X, y), or use an estimator's fit, which fits it."
            )

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        """Return the metric, checked, with its own copy of its real parameters in ``dtype``."""
        self._require_fitted()

        def cast(leaf: object) -> AnyArray:
            if isinstance(leaf, Frozen):
                return leaf
            if isinstance(leaf, str) or callable(leaf):
                raise ValueError(
                    f"The metric has a field {leaf!r}, which JAX cannot trace. Declare it with "
                    "= dataclasses.field(metadata={'static': True})."
                )
            array = np.array(leaf) if type(leaf) is np.ndarray else leaf
            array = as_array(array, "A parameter of the metric")
            return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

        ready: Self = jax.tree.map(cast, self, is_leaf=lambda part: isinstance(part, Frozen))
        ready._check(n_features)
        if type(self).distance is not Metric.distance or type(self)._formula is Metric._formula:
            check_own(ready, self, n_features, dtype)
        return ready

    def _embedding(self, n_features: int) -> Embedding | None:
        """Say how a matrix product gives the built-in formula's distances, if one does."""
        return None


def given(weights: AnyArray | None) -> tuple[AnyArray, ...]:
    """Return any weights as further arguments. An edited formula may take none."""
    return () if weights is None else (weights,)


def weigh(values: AnyArray | None, weights: AnyArray | None) -> AnyArray | None:
    """Multiply two arrays, either of which may be ``None``, for 1."""
    return values if weights is None else weights if values is None else values * weights


class Weighted(Metric):
    """A metric whose term for each feature may be multiplied by a weight."""

    weights: AnyArray | None = dataclasses.field(default=None, kw_only=True)

    #: The fields that hold a number for each feature.
    _FACTORS = tuple[str, ...](["weights"])

    def _factors(self) -> dict[str, Any]:
        fields = vars(self)
        return {name: fields[name] for name in self._FACTORS if fields[name] is not None}

    def __post_init__(self) -> None:
        for name, factors in self._factors().items():
            if isinstance(factors, list | tuple) or hasattr(factors, "to_numpy"):
                object.__setattr__(self, name, as_array(factors, name))

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        real = {name: as_array(a, name).astype(dtype) for name, a in self._factors().items()}
        return Metric._ready(dataclasses.replace(self, **real) if real else self, n_features, dtype)

    def _check(self, n_features: int) -> None:
        for name, factors in self._factors().items():
            if factors.shape != (n_features,):
                raise ValueError(
                    f"{name} has shape {factors.shape} but the rows have {n_features} features. "
                    f"Give one {name[:-1]} for each feature."
                )
            if not needs_jax(factors) and not np.all(np.isfinite(factors) & (factors >= 0)):
                raise ValueError(f"{name} must be finite and not negative, but are {factors}.")


def is_builtin(metric: Any) -> bool:
    """Tell whether each metric in a pytree gives a pair one distance. A user's formula may not."""

    def own(part: object) -> bool:
        return isinstance(part, Metric) and part._own

    return not any(map(own, jax.tree.leaves(metric, is_leaf=own)))


def fitted(metric: Metric, rows: AnyArray, y: AnyArray | None) -> Metric:
    """Return the metric, fitted to checked rows and ready to measure them."""
    if not isinstance(found := metric.fit(rows, y), Metric):
        raise ValueError(
            f"{type(metric).__name__}.fit returned {found!r}. It must return the fitted metric: "
            "return dataclasses.replace(self, field=...)."
        )
    return found._ready(rows.shape[1], rows.dtype)


def to_lanes(metric: Metric, lanes: Array, rows: Array) -> Array:
    """Return the ``(rows, lanes)`` distances from queries stored as ``(features, lanes)``."""
    return metric._measure(lanes.T[None], rows[:, None])


def to_columns(metric: Metric, queries: Array, columns: Array) -> Array:
    """Return the ``(queries, rows)`` distances to rows that are stored as ``(features, rows)``."""
    if is_builtin(metric):  # It is symmetric.
        return to_lanes(metric, columns, queries)
    return to_lanes(metric, queries.T, columns.T).T


def embedding_of(metric: Metric, n_features: int) -> Embedding | None:
    """Return the metric's embedding, unless its formula is not the one that that describes."""
    return None if metric._own else metric._embedding(n_features)


def nan_if_missing(x: Array, y: Array) -> Array:
    """Return NaN for a pair in which a row has one, and else 0. XLA's maximum may skip a NaN."""
    return where((x != x).any(-1) | (y != y).any(-1), np.nan, x.dtype.type(0))
