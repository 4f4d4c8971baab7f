"""The hypersphere classifier as pure functions."""

import contextlib
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax.common import AnyArray, as_array, as_codes, as_result, traced
from ihc_jax.metrics import MetricLike
from ihc_jax.search import Index, prepare, without_absent
from ihc_jax.spheres._model import Spheres, build_spheres, find_class_scores, find_winners


def fit_spheres(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metric: MetricLike = "minkowski",
    n_classes: int | None = None,
    p: float = 2,
    where: ArrayLike | None = None,
) -> Spheres:
    r"""Give each row a sphere that reaches halfway to the nearest row of another class.

    .. math:: \rho_i = \tfrac{1}{2} \min_{j : y_j \neq y_i} d(x_i, x_j)

    Parameters
    ----------
    X : array of shape (n, features)
        If its rows are split among devices, they stay there, and so do their spheres.
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    metric : str, Metric or callable, default "minkowski"
    n_classes : int, optional
        Required when ``y`` is traced.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    where : bool array of shape (n,), optional
        Which rows exist, as in :func:`nearest`. The others become empty slots, with the label -1.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.fit_spheres([[0], [10], [11]], [0, 1, 2]).radii.tolist()
    [5.0, 0.5, 0.5]
    """
    with prepare(metric, p, X=X) as (prepared, (centers,)):
        if len(centers) == 0:
            raise ValueError("X has no rows. Give at least one.")
        codes, n_classes = as_codes(y, len(centers), n_classes, traced(centers))
        codes = without_absent(codes, where, centers)
        spheres = build_spheres(Index(prepared, centers.copy(), codes), n_classes)
    result: Spheres = as_result(spheres)
    return result


@contextlib.contextmanager
def _checked(spheres: Spheres, queries: ArrayLike | None) -> Iterator[tuple[Spheres, AnyArray]]:
    """Give the spheres with their metric ready, and the queries or else the stored rows."""
    if not isinstance(spheres, Spheres):
        raise ValueError(f"spheres is a {type(spheres).__name__}. Make it with fit_spheres(X, y).")
    with prepare(spheres.metric, 2, centers=spheres.centers, queries=queries) as (metric, matrices):
        yield spheres._replace(metric=metric), matrices[-1]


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
    with _checked(spheres, as_array(queries, "queries", True)) as (spheres, points):
        if len(points) == 0:
            return jnp.zeros(0, jnp.int32)
        codes: Array = as_result(find_winners(spheres, points, gravity, ties).label)
    return codes


def class_scores(
    spheres: Spheres,
    queries: ArrayLike | None = None,
    *,
    gravity: ArrayLike = 1.0,
    temperature: ArrayLike = 0.0,
) -> Array:
    r"""Give each query a score for each class. The class with the least is the one predicted.

    With :math:`s_i = d(x_i, q) - g\,a_i\,\rho_i`, a class's score is the least :math:`s_i` among
    its rows or, at a temperature :math:`T > 0`, their soft minimum:

    .. math:: -T \log \sum_{i : y_i = c} e^{-s_i / T}

    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards. To
    differentiate the radii too, call :func:`fit_spheres` inside the differentiated function.

    Parameters
    ----------
    spheres : Spheres
    queries : array of shape (m, features), optional
        By default each stored row is a query, scored as if the spheres had been fitted without it:
        it has no sphere of its own, and those that it limited by Eq. 1 grow. A radius that you
        have set to another value stays as it is.
    gravity : float, default 1.0
    temperature : float, default 0.0
        Both may be traced. Above 0 every row counts, so none can be skipped.

    Returns
    -------
    Array of shape (m, classes)
        Infinity for a class with no row. ``jax.nn.softmax(-scores / T)`` gives probabilities.

    Examples
    --------
    >>> import jax, ihc_jax as ihc
    >>> spheres = ihc.fit_spheres([[0], [10], [11]], [0, 1, 1])
    >>> ihc.class_scores(spheres, [[6]]).tolist()
    [[1.0, -1.0]]
    >>> float(jax.grad(lambda g: ihc.class_scores(spheres, [[6]], gravity=g)[0, 0])(1.0))
    -5.0
    """
    with _checked(spheres, queries) as (spheres, points):
        if len(points):
            asked = None if queries is None else points
            scores = find_class_scores(spheres, asked, gravity, temperature, points.dtype)
        else:
            scores = np.zeros((0, len(spheres.class_counts)), points.dtype)
    result: Array = as_result(scores)
    return result
