"""The hypersphere classifier as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax import _rule
from ihc_jax._checks import (
    AnyArray,
    as_array,
    as_scalar,
    check_choice,
    check_defined,
    check_integer,
    namespace,
    traced,
)
from ihc_jax._votes import TIE_RULES
from ihc_jax.metrics import Metric, MetricLike
from ihc_jax.search._dispatch import Progress, dispatch
from ihc_jax.search._exact import Rows
from ihc_jax.search._neighbours import prepare, stored

__all__ = ["Spheres", "classify", "fit_spheres"]


class Spheres(NamedTuple):
    """A fitted hypersphere classifier: a pytree with one sphere for each stored row.

    Attributes
    ----------
    centers : array of shape (n, features)
    labels : array of shape (n,)
        Class codes. An empty slot of a stream has -1, and never wins.
    radii : array of shape (n,)
        Half the distance to the nearest row of another class, or infinity if there is none.
    accuracy : array of shape (n,)
        Each sphere's share of right answers, which scales its pull.
    order : array of shape (n,)
        Distinct integers, lower for rows that arrived earlier. Tie rules use them.
    class_counts : array of shape (classes,)
        How many rows of each class were seen.
    metric : Metric
    """

    centers: AnyArray
    labels: AnyArray
    radii: AnyArray
    accuracy: AnyArray
    order: AnyArray
    class_counts: AnyArray
    metric: Metric


def _as_codes(y: ArrayLike, n: int, n_classes: int | None) -> tuple[AnyArray, int]:
    """Return ``y`` as int32 codes, and the number of classes."""
    codes = as_array(y, "y")
    if codes.shape != (n,):
        raise ValueError(f"y has shape {codes.shape} but X has {n} rows. Give one code for each.")
    advice = "Encode labels with np.unique(y, return_inverse=True), or use IHCClassifier."
    if jnp.issubdtype(codes.dtype, jnp.floating):
        raise ValueError(
            f"y must hold integer class codes, but its dtype is {codes.dtype}. {advice}"
        )
    if n_classes is None:
        if traced(codes):
            raise ValueError("n_classes is required when y is traced. Pass it as a Python int.")
        n_classes = max(int(codes.max()), 0) + 1
    n_classes = check_integer(n_classes, "n_classes")
    if not traced(codes) and not 0 <= int(codes.min()) <= int(codes.max()) < n_classes:
        raise ValueError(
            f"y must hold codes from 0 to {n_classes - 1}, but runs from {codes.min()} to "
            f"{codes.max()}. {advice}"
        )
    return codes.astype(np.int32), n_classes


def _radii(
    metric: Metric,
    centers: AnyArray,
    labels: AnyArray,
    against: tuple[AnyArray, AnyArray] | None = None,
    progress: Progress | None = None,
) -> AnyArray:
    """Apply Eq. 1 to checked rows, among themselves or ``against`` other points and labels."""
    xp = namespace(centers, labels, against, metric)

    # In class order most tiles hold one class, and that class's queries skip them.
    def by_class(points: AnyArray, codes: AnyArray) -> tuple[AnyArray, Rows]:
        order = xp.argsort(codes, stable=True)
        return order, stored(xp.asarray(points)[order], xp.asarray(codes)[order])

    order, own = by_class(centers, labels)
    rows = own if against is None else by_class(*against)[1]
    queries = jax.tree.map(lambda a: a[: len(centers)], own)
    radii = dispatch(_rule.half_gaps, (metric, rows), queries, progress=progress)
    check_defined(radii)
    return radii[xp.argsort(order)]


def _fit(
    metric: Metric,
    centers: AnyArray,
    labels: AnyArray,
    n_classes: int,
    progress: Progress | None = None,
) -> Spheres:
    """Build spheres from checked rows. On the host the result is NumPy."""
    n = len(centers)
    counts = (
        jnp.bincount(labels, length=n_classes)
        if traced(labels)
        else np.bincount(labels, minlength=n_classes)
    )
    radii = _radii(metric, centers, labels, progress=progress)
    accuracy, order = np.ones(n, centers.dtype), np.arange(n, dtype=np.int32)
    return Spheres(centers, labels, radii, accuracy, order, counts.astype(np.int32), metric)


def fit_spheres(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    n_classes: int | None = None,
    p: float = 2,
) -> Spheres:
    r"""Give each row a sphere that reaches halfway to the nearest row of another class.

    .. math:: \rho_i = \tfrac{1}{2} \min_{j : y_j \neq y_i} d(x_i, x_j)

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    metric : str, Metric or callable, default "euclidean"
    n_classes : int, optional
        Required when ``y`` is traced.
    p : float, default 2
        The order of ``"minkowski"``.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.fit_spheres([[0], [10], [11]], [0, 1, 2]).radii.tolist()
    [5.0, 0.5, 0.5]
    """
    ready, (centers,) = prepare(metric, p, X=X)
    if len(centers) == 0:
        raise ValueError("X has no rows. Give at least one.")
    spheres = _fit(ready, centers.copy(), *_as_codes(y, len(centers), n_classes))
    result: Spheres = jax.device_put(spheres)
    return result


def _consult(kernel: Any, spheres: Spheres, queries: AnyArray, gravity: Any, **static: Any) -> Any:
    """Run a kernel of Eq. 2 on checked queries."""
    xp = namespace(spheres, gravity)
    centers, radii, accuracy = (
        xp.asarray(a, queries.dtype) for a in (spheres.centers, spheres.radii, spheres.accuracy)
    )
    labels, order = xp.asarray(spheres.labels), xp.asarray(spheres.order)
    with np.errstate(over="ignore"):
        pull = _rule.pull(radii, accuracy, as_scalar(gravity, "gravity", queries.dtype))
    rows = stored(centers, labels, _rule.Ballot(pull, labels, order))
    return dispatch(kernel, (spheres.metric, rows, spheres.class_counts), Rows(queries), **static)


def _decide(spheres: Spheres, queries: AnyArray, gravity: Any, ties: str) -> _rule.Decision:
    """Apply Eq. 2 to checked queries. On the host the result is NumPy."""
    check_choice(ties, "ties", TIE_RULES)
    decision: _rule.Decision = _consult(_rule.decisions, spheres, queries, gravity, ties=ties)
    check_defined(decision.distance)
    return decision


def classify(
    spheres: Spheres, queries: ArrayLike, *, gravity: ArrayLike = 1.0, ties: str = "vote"
) -> Array:
    r"""Give each query the class of the sphere with the least score.

    .. math:: \operatorname*{arg\,min}_i \; d(x_i, q) - g \, a_i \, \rho_i

    Parameters
    ----------
    spheres : Spheres
    queries : array of shape (m, features)
    gravity : float, default 1.0
        The :math:`g` above. At 0 this is the nearest-neighbour rule. It may be traced.
    ties : {"vote", "first", "last"}, default "vote"
        Scores that agree to rounding are tied. ``"first"`` and ``"last"`` take the earliest or
        latest training row. ``"vote"`` takes the class with most tied rows, then the class with
        more rows seen, then the lowest code.

    Returns
    -------
    Array of shape (m,)
        Class codes, or -1 if ``spheres`` holds only empty slots.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 2])
    >>> [int(ihc.classify(spheres, [[6]], gravity=g)[0]) for g in (0, 1)]
    [1, 0]
    """
    if not isinstance(spheres, Spheres):
        raise ValueError(f"spheres is a {type(spheres).__name__}. Make it with fit_spheres(X, y).")
    metric, (_, points) = prepare(spheres.metric, 2, centers=spheres.centers, queries=queries)
    if len(points) == 0:
        return jnp.zeros(0, jnp.int32)
    codes: Array = jax.device_put(
        _decide(spheres._replace(metric=metric), points, gravity, ties).label
    )
    return codes
