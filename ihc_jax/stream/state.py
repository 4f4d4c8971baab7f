"""A stream's state, and the pure functions over it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from ..common import (
    AnyArray,
    abstract,
    as_array,
    as_codes,
    as_finite,
    as_result,
    as_scalar,
    check_choice,
    check_classes,
    check_defined,
    check_integer,
    check_memory,
    check_not_forked,
    jit,
    needs_float64,
    precision_of,
    pytree,
    transformed,
)
from ..core.arrays import where
from ..core.search import EMPTY
from ..core.spheres import finite_pull
from ..functions.spheres import TIE_RULES, Spheres
from ..metrics import Metric, MetricLike
from ..metrics.base import is_builtin
from ..metrics.names import resolve_one
from . import slots
from .merge import Merge, check_has_mean
from .policies import Policy, Radius, Window
from .slots import NOWHERE, Arrival, Memory, Rule
from .utility import Utility

POLICIES: dict[str, type[Policy]] = {
    "utility": Utility,
    "merge": Merge,
    "radius": Radius,
    "window": Window,
}

#: When one class has been seen this often, all counts are halved. Only their ratios matter.
_MOST_SEEN = 2**30


def policy_of(retention: object) -> type[Policy]:
    """Return the class that ``retention`` is, or names."""
    if isinstance(retention, type) and Policy in retention.__mro__[1:]:
        return retention
    check_choice(retention, "Unless it is a subclass of stream.Policy, retention", list(POLICIES))
    return POLICIES[str(retention)]


@pytree
class State:
    """All that a stream remembers: a pytree of arrays whose shapes never change.

    Make it with :func:`init`, and read it with :func:`spheres` and :func:`indices`.

    Attributes
    ----------
    memory : pytree
        The stored rows. Its layout is private.
    policy : pytree
        The retention policy's own records, which are private too.
    class_counts : array of shape (max_classes,)
        The rows seen of each class. All are halved when one reaches :math:`2^{30}`.
    seen : array of shape (2,)
        The low and the high 32 bits of the number of rows seen.
    metric : Metric
    gravity : float
    ties : str
    fixed_dtype : bool
        Whether :func:`init` was given a ``dtype``.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> state, _ = ihc.stream.update(ihc.stream.init(2, 1, 2), [0.0], 1)
    >>> state.class_counts.tolist()
    [0, 1]
    """

    memory: Memory
    policy: Policy
    class_counts: AnyArray
    seen: AnyArray
    metric: Metric
    gravity: AnyArray
    ties: str = dataclasses.field(metadata={"static": True})
    fixed_dtype: bool = dataclasses.field(metadata={"static": True})


class Info(NamedTuple):
    """What happened to one row. A slot is a row's place in the arrays of :func:`spheres`.

    Attributes
    ----------
    prediction : int32
        The class predicted just before the row was learned, or -1 from an empty memory.
    distance : float
        The distance to the sphere that made the prediction.
    admitted : bool
        Whether the row was stored.
    slot : int32
        Where it was stored, or -1.
    evicted : bool
        Whether another row had to leave that slot or, under ``"merge"``, be merged.
    dropped : bool array of shape (capacity,)
        The slots that were then emptied, because their rows were found noisy or out of date.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> _, info = ihc.stream.update(ihc.stream.init(2, 1, 2), [0.0], 1)
    >>> int(info.prediction), bool(info.admitted), bool(info.evicted)
    (-1, True, False)
    """

    prediction: Array
    distance: Array
    admitted: Array
    slot: Array
    evicted: Array
    dropped: Array


def init(
    capacity: int,
    n_features: int,
    max_classes: int,
    *,
    metric: MetricLike = "minkowski",
    gravity: ArrayLike = 1.0,
    retention: str | type[Policy] = "utility",
    p: float = 2,
    ties: str = "vote",
    z: ArrayLike = 0.7,
    dtype: DTypeLike | None = None,
) -> State:
    """Return the state of a stream that has seen no rows.

    Parameters
    ----------
    capacity : int
        The most rows that are stored.
    n_features : int
    max_classes : int
        Class codes must be below this. A class takes no share of the memory before its first row.
    metric : str, Metric or callable, default "minkowski"
        One that needs statistics must have been fitted: a stream has no training set.
    gravity : float, default 1.0
        The :math:`g` of Eq. 2. It may be traced.
    retention : {"utility", "merge", "radius", "window"} or a subclass of Policy, default "utility"
        Which rows stay. See :mod:`ihc_jax.stream`.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    ties : {"vote", "first", "last"}, default "vote"
        See :func:`ihc_jax.classify`.
    z : float, default 0.7
        The width of the Wilson bounds by which ``"radius"`` finds noisy rows.
    dtype : float32 or float64, optional
        The precision, to which rows are converted. By default it starts as JAX's, and becomes
        float64 when :func:`update` gets NumPy's float64 or integers outside a trace.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.stream.spheres(ihc.stream.init(3, 1, 2)).labels.tolist()
    [-1, -1, -1]
    """
    check_not_forked()
    capacity = check_integer(capacity, "capacity")
    n_features = check_integer(n_features, "n_features")
    max_classes = check_classes(max_classes, "max_classes")
    policy = policy_of(retention)
    check_choice(ties, "ties", TIE_RULES)
    if dtype not in (None, float, "float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, but is {dtype!r}.")
    fixed_dtype = dtype is not None
    if transformed() or not fixed_dtype:
        dtype = jax.dtypes.canonicalize_dtype(dtype if fixed_dtype else float)
    dtype = np.dtype(dtype)
    if capacity >= 2**31:
        raise ValueError(
            f"capacity={capacity:,} is past the limit of {2**31 - 1:,} rows. Lower it."
        )
    check_memory(  # An update holds several copies of the state.
        4 * capacity * (n_features * dtype.itemsize + 64),
        f"A memory of capacity={capacity:,} rows",
        "Lower it. With capacity=None an estimator keeps every row, and reserves nothing.",
    )
    with precision_of(np.zeros(0, dtype)):
        prepared = resolve_one(metric, p)._ready(n_features, dtype)
    if policy is Merge:
        check_has_mean(prepared)
    return as_result(
        State(
            memory=slots.empty(capacity, n_features, max_classes, dtype),
            policy=policy.start(capacity, max_classes, dtype, z),
            class_counts=np.zeros(max_classes, np.int32),
            seen=np.zeros(2, np.uint32),
            metric=prepared,
            gravity=as_scalar(gravity, "gravity", dtype),
            ties=ties,
            fixed_dtype=fixed_dtype,
        )
    )


_remeasured = jit(slots.remeasured)


def with_metric(state: State, metric: Metric) -> State:
    """Return the state with another ready metric, and the radii that it gives."""
    memory = jax.tree.map(np.asarray, _remeasured(state.memory, metric))
    return dataclasses.replace(state, memory=memory, metric=metric)


def in_float64(state: State) -> State:
    """Return a float32 state in float64, which JAX must allow."""

    def widen(array: AnyArray) -> AnyArray:
        return np.asarray(array, np.float64) if array.dtype.kind == "f" else array

    memory, gravity = jax.tree.map(widen, (state.memory, state.gravity))
    wide = dataclasses.replace(state, memory=memory, gravity=gravity)
    return with_metric(wide, state.metric._ready(len(memory.columns), np.dtype(np.float64)))


def _as_nan(distances: AnyArray) -> AnyArray:
    """Undo ``masked``, for a row of NaN that no check could see under a trace."""
    return where(distances == -np.inf, np.nan, distances)


@jit
def step(state: State, x: Array, y: Array) -> tuple[State, Info, Array]:
    """Classify a checked row, and then learn it.

    Three numbers are returned too: the prediction's margin, or infinity if it was no fair test of a
    full memory, the least distance, or infinity for a new class, and how far
    the best score falls for each unit of gravity.
    """
    before = state.memory
    rule = Rule(state.metric, state.gravity, state.ties, state.class_counts)
    match = slots.consult(before, rule, x)

    counts = state.class_counts.at[y].add(1)
    counts = jnp.where(counts[y] >= _MOST_SEEN, (counts + 1) // 2, counts)
    rule = rule._replace(class_counts=counts)
    row = Arrival(x, y, state.seen)
    policy, memory, (slot, dropped, typical) = state.policy._learn(before, rule, row, match)

    low = state.seen[0] + 1
    seen = jnp.stack([low, state.seen[1] + (low == 0).astype(jnp.uint32)])
    admitted = slot != NOWHERE
    dropped = jnp.broadcast_to(dropped, before.labels.shape)
    evicted = admitted & (before.labels[slot] != EMPTY)
    answer = before.labels[match.winner], _as_nan(match.distances[match.winner])
    was_full = (state.seen[0] >= len(before.labels)) | (state.seen[1] > 0)
    margin = jnp.where(was_full & typical & (match.distances.min() > 0), match.margin, jnp.inf)
    state = dataclasses.replace(state, memory=memory, policy=policy, class_counts=counts, seen=seen)
    hits, trials, radius = (a[match.winner] for a in (before.hits, before.trials, before.radii))
    nearest = match.distances.min()
    fall = (nearest - match.scores[match.winner]) / state.gravity
    fall = jnp.where(state.gravity == 0, finite_pull(1, hits / trials, radius), fall)
    outcome = jnp.stack([margin, jnp.where(slots.is_new(counts, y), jnp.inf, nearest), fall])
    return state, Info(*answer, admitted, slot, evicted, dropped), outcome


def _checked(state: object) -> State:
    if not isinstance(state, State):
        raise ValueError(f"state is a {type(state).__name__}. Make it with ihc_jax.stream.init.")
    return state


def update(state: State, x: ArrayLike, y: ArrayLike) -> tuple[State, Info]:
    """Classify one row by Eq. 2, and then learn it. This runs under ``jit``, ``vmap`` and ``scan``.

    Parameters
    ----------
    state : State
    x : array of shape (features,)
    y : int
        The row's class code. Traced values cannot be checked, so keep it below ``max_classes``.

    Returns
    -------
    state : State
    info : Info

    Examples
    --------
    >>> import jax, numpy as np, ihc_jax as ihc
    >>> rows = np.array([[0.0], [10.0], [9.0]]), np.array([0, 1, 1])
    >>> state = ihc.stream.init(2, 1, 2, retention="window")
    >>> state, info = jax.lax.scan(lambda s, row: ihc.stream.update(s, *row), state, rows)
    >>> info.prediction.tolist(), info.evicted.tolist(), ihc.stream.indices(state).tolist()
    ([-1, 0, 1], [False, False, True], [2, 1])
    """
    columns = _checked(state).memory.columns
    point = as_array(x, "x")
    code = as_array(y, "y")
    if point.shape != columns.shape[:1] or code.shape != ():
        raise ValueError(
            f"update takes one row of {len(columns)} features and one class code, but x has shape "
            f"{point.shape} and y has shape {code.shape}. Use jax.lax.scan for many rows."
        )
    widens = columns.dtype == np.float32 and not (state.fixed_dtype or isinstance(x, Array))
    widens = widens and needs_float64(point)
    with precision_of(point if widens else columns):
        state = in_float64(state) if widens else state
        dtype = jax.dtypes.canonicalize_dtype(state.memory.columns.dtype)
        point = as_finite(point[None], dtype, "x", allow_nan=state.metric._allows_nan)[0]
        code = as_codes(code[None], 1, len(state.class_counts))[0][0]
        # Under a trace JAX may have narrowed the state, and a user's function must follow.
        metric = state.metric
        if transformed() and not is_builtin(metric):
            metric = metric._ready(len(point), dtype)
        stepped, info, _ = step(dataclasses.replace(state, metric=metric), point, code)
        check_defined(info.distance)
        check_defined(stepped.memory.radii)
    return as_result(dataclasses.replace(stepped, metric=state.metric)), as_result(info)


def spheres(state: State) -> Spheres:
    """Return the stored rows, slot by slot, as :func:`ihc_jax.classify` takes them.

    An empty slot has the label -1. Give ``classify`` the stream's gravity and tie rule.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.stream.spheres(ihc.stream.init(8, 3, 2)).centers.shape
    (8, 3)
    """
    memory = _checked(state).memory
    found = slots.as_spheres(memory, state.class_counts, state.metric)
    return found._replace(radii=_as_nan(found.radii))


def indices(state: State) -> AnyArray:
    """Return the position of each slot's row among all rows seen, or -1 for an empty slot.

    Under ``"merge"`` it is that of the row at whose arrival the slot last changed.
    The result is int64. Under a transformation without ``jax.enable_x64`` it is int32, and holds
    for the first :math:`2^{31}` rows.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.stream.indices(ihc.stream.init(2, 1, 2)).tolist()
    [-1, -1]
    """
    memory = _checked(state).memory
    xp, dtype = (jnp, int) if abstract(memory) else (np, np.int64)
    low, high = xp.asarray(memory.positions).astype(dtype)
    return xp.where(xp.asarray(memory.labels) == EMPTY, -1, low | (high << 16 << 16))
