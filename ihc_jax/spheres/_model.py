"""Fitted spheres, and how they are built and consulted once the input has been checked."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihc_jax.common import AnyArray, as_scalar, check_choice, check_defined, namespace, traced
from ihc_jax.metrics import Metric
from ihc_jax.search import TIE_RULES, Progress, Rows, dispatch, stored
from ihc_jax.spheres import _rule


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

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 1])
    >>> spheres.radii.tolist(), spheres.class_counts.tolist()
    ([5.0, 5.0, 5.5], [1, 2])
    """

    centers: AnyArray
    labels: AnyArray
    radii: AnyArray
    accuracy: AnyArray
    order: AnyArray
    class_counts: AnyArray
    metric: Metric


def find_radii(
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
    radii = dispatch(_rule.radii_kernel, (metric, rows), queries, progress=progress)
    check_defined(radii)
    return radii[xp.argsort(order)]


def build_spheres(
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
    radii = find_radii(metric, centers, labels, progress=progress)
    accuracy, order = np.ones(n, centers.dtype), np.arange(n, dtype=np.int32)
    return Spheres(centers, labels, radii, accuracy, order, counts.astype(np.int32), metric)


def consult_spheres(
    kernel: Any, spheres: Spheres, queries: AnyArray, gravity: Any, **static: Any
) -> Any:
    """Run a kernel of Eq. 2 on checked queries."""
    xp = namespace(spheres, gravity)
    centers, radii, accuracy = (
        xp.asarray(a, queries.dtype) for a in (spheres.centers, spheres.radii, spheres.accuracy)
    )
    labels, order = xp.asarray(spheres.labels), xp.asarray(spheres.order)
    with np.errstate(over="ignore"):
        pull = _rule.pull(radii, accuracy, as_scalar(gravity, "gravity", queries.dtype))
    rows = stored(centers, labels, _rule.SphereData(pull, labels, order))
    return dispatch(kernel, (spheres.metric, rows, spheres.class_counts), Rows(queries), **static)


def find_winners(spheres: Spheres, queries: AnyArray, gravity: Any, ties: str) -> _rule.Decision:
    """Apply Eq. 2 to checked queries. On the host the result is NumPy."""
    check_choice(ties, "ties", TIE_RULES)
    decision: _rule.Decision = consult_spheres(
        _rule.decisions, spheres, queries, gravity, ties=ties
    )
    check_defined(decision.distance)
    return decision
