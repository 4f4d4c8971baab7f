"""What every metric is: a pytree that measures pairs of rows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from ihc_jax.common.arrays import AnyArray, needs_jax
from ihc_jax.common.callables import (
    Frozen,
    UntraceableError,
    call_plainly,
    check_traceable,
    freeze,
    jit,
)
from ihc_jax.common.checks import as_array, as_matrices
from ihc_jax.common.precision import as_result, precision_of
from ihc_jax.common.pytrees import pytree
from ihc_jax.metrics.pairs import Pair, Pairs, Tile

#: How many rows a bound wants in its sample.
SAMPLE = 27


class LowerBound(NamedTuple):
    """A fast stand-in for a metric that never exceeds it."""

    #: From rows to their code: a pytree of arrays, each with the rows along its first axis.
    encode: Callable[[AnyArray], Any]
    #: From one code, transposed, and another to the bounds, as ``(second, first)``.
    bound: Partial
    #: What a bound of 1 is worth as a distance.
    unit: Any
    #: From the queries' code and a bound for each, how far it may fall short of the distance. This
    #: is an estimate, and affects speed alone.
    shortfall: Callable[[Any, AnyArray], AnyArray]
    dtype: Any = np.float32
    #: Whether the bound is cheaper than the metric, and not just the metric less its rounding.
    approximate: bool = True
    #: Whether it may fall far short, of a distance that is dear. Each row then needs its own bound.
    loose: bool = False


def measured_tile(measure: Callable[[Pairs], Array], first: Array, second: Array) -> Array:
    return measure(Tile(first, second))


def by_measuring(measure: Partial, sample: AnyArray) -> LowerBound:
    """Bound a sum of terms that are never negative by the sum itself, less its rounding errors."""
    unit = 1 - 2 * (sample.shape[1] + 8) * float(jnp.finfo(sample.dtype).eps)
    bound = Partial(measured_tile, measure)
    return LowerBound(
        lambda rows: rows, bound, unit, lambda _, low: 2 * (1 - unit) * low, sample.dtype, False
    )


def _distance(metric: Metric, x: Array, y: Array) -> Array:
    return jnp.asarray(metric.distance(x, y)).astype(x.dtype)


def pair_distance(metric: Metric, x: Array, y: Array) -> Array:
    """Return ``metric.distance``, with a slope of 0 between equal rows at distance 0.

    A root has none there. Every row meets itself, if only to be left out, and one NaN would spoil
    the whole gradient.
    """
    leaves, form = jax.tree.flatten((metric, x, y))

    @jax.custom_jvp
    def distance(*leaves: Any) -> Array:
        return _distance(*jax.tree.unflatten(form, leaves))

    def slope(leaves: Any, changes: Any) -> tuple[Array, Array]:
        value = distance(*leaves)
        x, y = leaves[-2:]
        flat = (value == 0) & jnp.all(x == y)
        moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

        def apart(*moved: Any) -> Array:
            given = dict(zip(moving, moved, strict=True))
            metric, x, y = jax.tree.unflatten(
                form, [given.get(*pair) for pair in enumerate(leaves)]
            )
            return _distance(metric, jnp.where(flat, x + jnp.abs(x) / 2 + 0.5, x), y)

        change = jax.jvp(apart, [leaves[i] for i in moving], [changes[i] for i in moving])[1]
        return value, jnp.where(flat, 0, change)

    distance.defjvp(slope, symbolic_zeros=True)
    return distance(*leaves)


def check_own(ready: Any, given: Any, n_features: int, dtype: Any) -> None:
    """Finish making a user's metric ready: 2 means 2.0 unless its field is an ``int``."""
    for field in dataclasses.fields(given):
        whole = type(getattr(given, field.name)) is int and field.type not in (int, "int")
        if whole and not field.metadata.get("static"):
            vars(ready)[field.name] = np.array(getattr(given, field.name), dtype)
    vector = jax.ShapeDtypeStruct((n_features,), dtype)
    name = f"{type(given).__name__}.distance"
    with check_traceable(name, f"two vectors of {n_features} features") as check:
        check(jax.eval_shape(_measure_pair, ready, vector, vector).shape)


def _measure_pair(metric: Metric, x: Array, y: Array) -> Array:
    return metric._measure(Pair(x, y))


def _bounds(metric: Metric, first: Array, second: Array) -> Array:
    bounds = Tile(first, second).apply(metric.lower_bound).astype(first.dtype)
    return jnp.where(jnp.isnan(bounds), 0, bounds)


@jit
def _sampled(metric: Metric, sample: Array) -> tuple[Array, Array]:
    distances = metric._measure(Tile(sample.T, sample))
    return _bounds(metric, sample.T, sample), jnp.minimum(distances, distances.T)


def own_bound(metric: Metric, sample: AnyArray) -> LowerBound:
    """Return a user's ``lower_bound`` less its rounding errors, having tried it on the sample."""
    unit = 1 - 2 * (sample.shape[1] + 8) * float(jnp.finfo(sample.dtype).eps)
    if not needs_jax(sample, metric):
        bounds, distances = map(np.asarray, _sampled(metric, sample))
        if (wrong := bounds * unit > distances + (1 - unit) * np.abs(distances).max()).any():
            raise ValueError(
                f"{type(metric).__name__}.lower_bound gave {bounds[wrong][0]:g} for rows at the "
                f"distance {distances[wrong][0]:g}. It must never exceed the distance."
            )
    bound = Partial(_bounds, metric)
    return LowerBound(
        lambda rows: rows,
        bound,
        unit,
        lambda _, low: 2 * (1 - unit) * low,
        sample.dtype,
        loose=True,
    )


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

    #: Whether its formula is a user's, of which nothing is known.
    _own = False

    def __init_subclass__(cls) -> None:
        pytree(cls)
        del cls.__setattr__, cls.__delattr__  # This class's serve, and a decorator may add its own.
        if cls.__module__.startswith(f"{__package__}."):
            cls._builtin_measure = cls._measure  # type: ignore[method-assign]
        elif cls.__call__ is not Metric.__call__:
            raise TypeError(
                f"{cls.__name__} overrides __call__, which no search uses. Name it distance."
            )
        elif cls.distance is not Metric.distance or "_measure" in vars(cls):
            # A parent's bounds and short cuts hold for the parent's formula alone.
            cls._own = True
            names = ["_lower_bound", "_one_pass", "_axis_scales"]
            for name in names + ["_measure"] * (cls.distance is not Metric.distance):
                if name not in vars(cls):
                    setattr(cls, name, getattr(Metric, name))
            if "distance" in vars(cls) and "lower_bound" not in vars(cls):
                cls.lower_bound = Metric.lower_bound  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A metric cannot change. Make another: dataclasses.replace(metric, {name}=...)."
        )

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
            x,
            y,
            self._allows_nan,
            lambda pair: self._ready(len(pair.x), pair.x.dtype)._measure(pair),
        )

    @staticmethod
    def _between(
        x: ArrayLike, y: ArrayLike, allow_nan: bool, formula: Callable[[Pair], Array]
    ) -> Array:
        rows = {"x": as_array(x, "x")[None], "y": as_array(y, "y")[None]}
        with precision_of(*rows.values()):
            a, b = as_matrices(rows, allow_nan=allow_nan)
            distance = formula(Pair(jnp.asarray(a[0]), jnp.asarray(b[0])))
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
        return self._between(x, y, True, self._builtin_measure)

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

    def _measure(self, pairs: Pairs) -> Array:
        """Compute the distance. This is a built-in metric's one definition."""
        return pairs.apply(functools.partial(pair_distance, self))

    def _builtin_measure(self, pairs: Pairs) -> Array:
        """Compute the distance as the nearest built-in parent does."""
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
        if self._own or type(self)._measure is Metric._measure:
            check_own(ready, self, n_features, dtype)
        return ready

    def _lower_bound(self, sample: AnyArray) -> LowerBound | None:
        """Return lower bounds that suit rows like ``sample``, or ``None`` if there are none.

        The default is the distance less the most that another order of summation can change it.
        """
        if self._own:
            return None if type(self).lower_bound is Metric.lower_bound else own_bound(self, sample)
        return by_measuring(Partial(type(self)._measure, self), sample)

    def _one_pass(self, *arrays: AnyArray) -> Metric | None:
        """Return a metric that gives these rows the same distances in one cheap pass, if any."""
        return None

    def _axis_scales(self, n_features: int) -> AnyArray | None:
        """Return roughly what a step along each feature adds, or ``None`` if no tree may be used.

        A tree needs a distance that never falls as one coordinate moves away from the query's, so
        that the nearest point of a box bounds all the rows in it.
        """
        return None


class Weighted(Metric):
    """A metric whose term for each feature may be multiplied by a weight."""

    weights: AnyArray | None = dataclasses.field(default=None, kw_only=True)

    #: The fields that hold a number for each feature.
    _FACTORS = tuple[str, ...](["weights"])

    def _factors(self) -> dict[str, Any]:
        fields = vars(self)
        return {name: fields[name] for name in self._FACTORS if fields[name] is not None}

    def __post_init__(self) -> None:
        for name, given in self._factors().items():
            if isinstance(given, list | tuple) or hasattr(given, "to_numpy"):
                object.__setattr__(self, name, as_array(given, name))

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


class Function(Metric):
    """A user's function of two vectors. It is called as ``function(query, stored_row)``."""

    function: Callable[[Array, Array], Array] = dataclasses.field(metadata={"static": True})

    _own = True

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
            return _Ready(freeze(function, f"The metric {function!r}", arguments, vector, vector))
        except UntraceableError as error:
            return Plain(function, str(error))


class _Ready(Function):
    """A user's function that is frozen, so that it goes on agreeing with the radii that it gave."""

    function: Frozen


class Plain(Metric):
    """A user's function in plain NumPy. A search on the host calls it for each pair."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    #: Why JAX could not trace it.
    fault: str = dataclasses.field(metadata={"static": True})

    _own = True

    def _measure(self, pairs: Pairs) -> Array:
        raise ValueError(f"This use of a metric is compiled. {self.fault}")

    def _ready(self, n_features: int, dtype: DTypeLike) -> Self:
        return self

    def matrix(self, queries: AnyArray, rows: AnyArray) -> AnyArray:
        """Return the ``(queries, rows)`` distances, with minus infinity where there is NaN."""

        def to_each(query: AnyArray) -> list[Any]:
            return [self.function(query, row) for row in own]

        own = np.array(rows)  # The function may write to what it is given.
        name = f"The metric {self.function!r}"
        found = [call_plainly(to_each, name, (len(rows),), query) for query in np.array(queries)]
        return np.where(np.isnan(found), -np.inf, found).astype(rows.dtype)


def is_builtin(metric: Any) -> bool:
    """Tell whether each metric in a pytree gives a pair one distance. A user's formula may not."""

    def own(part: object) -> bool:
        return isinstance(part, Metric) and part._own

    return not any(map(own, jax.tree.leaves(metric, is_leaf=own)))


def to_columns(metric: Metric, queries: Array, columns: Array) -> Array:
    """Return the ``(queries, rows)`` distances to rows that are stored as ``(features, rows)``."""
    if is_builtin(metric):
        return metric._measure(Tile(columns, queries))
    return metric._measure(Tile(queries.T, columns.T)).T


def fitted(metric: Metric, rows: AnyArray, y: AnyArray | None) -> Metric:
    """Return the metric, fitted to checked rows and ready to measure them."""
    if not isinstance(found := metric.fit(rows, y), Metric):
        raise ValueError(
            f"{type(metric).__name__}.fit returned {found!r}. It must return the fitted metric: "
            "return dataclasses.replace(self, field=...)."
        )
    return found._ready(rows.shape[1], rows.dtype)
