"""The members of an ensemble, in which every sphere votes, and the pooling of their votes."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from ihc_jax.common import AnyArray, check_defined
from ihc_jax.metrics import Metric
from ihc_jax.search import Candidates, Rows, Tiling, dispatch, stored, sum_by_class, sweep
from ihc_jax.spheres import pull
from ihc_jax.tuning._leave_one_out import Enemies, nearest_enemies

#: Temperatures tried. The first is the spheres' median diameter, and each is half of the last.
_TEMPERATURES = 6
#: Added to each share of the vote, so that no member has a veto.
_SMOOTHING = 0.01
#: How strongly the members' weights are drawn towards their mean.
_WEIGHT_PENALTY = 20.0
#: The shares of the vote that are held at one time.
_MOST_SHARES = 2**22
#: Stands for no row, in a query that leaves none out.
_NOBODY = -2


def _shares(
    shared: tuple[Metric, Rows, Array, Array],
    queries: Rows,
    tiling: Tiling,
    *,
    n: int,
    n_classes: int,
) -> Any:
    """Kernel: each class's share of the vote, as (gravities, ``n`` halving temperatures, classes).

    Rows carry their ``Enemies`` and their class. A query carries the row that it leaves out.
    """
    metric, rows, gravities, temperature = shared
    largest = jnp.finfo(rows.points.dtype).max

    def count(candidates: Candidates, left_out: Array) -> tuple[Array, Array]:
        distances, visible, (spheres, labels) = candidates

        def at(gravity: Array) -> Array:
            scores = distances - pull(spheres.without(left_out), 1, gravity)
            scores = jnp.clip(scores, -largest, largest)
            odds = jnp.where(visible, jnp.exp((scores.min() - scores) / temperature), 0)

            def halve(odds: Array, _: None) -> tuple[Array, Array]:
                return odds * odds, sum_by_class(odds, labels, n_classes)

            votes = lax.scan(halve, odds, length=n)[1]
            return votes / votes.sum(axis=1, keepdims=True)

        return lax.map(at, gravities), distances.min()

    return sweep(metric, rows, queries, count, tiling)


class Member(NamedTuple):
    """Spheres under one metric. Each votes with the weight ``exp(-score / temperature)``."""

    metric: Metric
    centers: NDArray[Any]
    spheres: Enemies
    gravity: Any
    temperature: Any

    def _count(self, codes: NDArray[np.int32], queries: Rows, n: int) -> NDArray[Any]:
        rows = stored(self.centers, np.arange(len(codes), dtype=np.int32), (self.spheres, codes))
        shared = self.metric, rows, np.atleast_1d(self.gravity), self.temperature
        shares, least = dispatch(_shares, shared, queries, n=n, n_classes=int(codes.max()) + 1)
        check_defined(least)
        return np.asarray(shares)

    def log_probability(self, codes: NDArray[np.int32], queries: AnyArray) -> NDArray[Any]:
        """Return the logarithm of each class's share of the vote, for each query."""
        nobody = np.full(len(queries), _NOBODY, np.int32)
        return np.log(self._count(codes, Rows(queries, None, nobody), 1)[:, 0, 0] + _SMOOTHING)


def tune_member(
    metric: Metric,
    rows: AnyArray,
    codes: NDArray[np.int32],
    gravities: NDArray[Any],
    asked: NDArray[np.intp],
) -> tuple[Member, NDArray[Any]]:
    """Choose a gravity and a temperature by the Brier score of the ``asked`` rows, each left out.

    Their log-probabilities under that choice are returned too.
    """
    spheres, index = nearest_enemies(metric, rows, codes), asked.astype(np.int32)
    sizes = spheres.radius[np.isfinite(spheres.radius) & (spheres.radius > 0)]
    diameter = rows.dtype.type(2 * np.quantile(sizes, 0.5) if len(sizes) else 1)
    member = Member(metric, rows, spheres, gravities, diameter)
    classes = np.arange(codes.max() + 1)
    size = max(64, _MOST_SHARES // (len(gravities) * _TEMPERATURES * len(classes)) // 64 * 64)

    # With many classes the shares come in parts, and all but one part are computed twice.
    @functools.lru_cache(maxsize=1)
    def shares(start: int) -> NDArray[Any]:
        part = index[start : start + size]
        return member._count(codes, Rows(rows[part], part, part), _TEMPERATURES)

    starts, errors = range(0, len(index), size), np.zeros((len(gravities), _TEMPERATURES))
    for start in starts:
        truth = codes[index[start : start + size], None, None, None] == classes
        errors += np.square(shares(start) - truth).sum(axis=(0, 3), dtype=np.float64)
    # Errors that differ by rounding alone are tied, and the earliest setting takes them.
    best = errors <= errors.min() * (1 + np.sqrt(np.finfo(rows.dtype).eps))
    i, halvings = np.unravel_index(best.argmax(), best.shape)
    temperature = max(member.temperature / 2 ** int(halvings), np.finfo(rows.dtype).tiny)
    chosen = member._replace(gravity=gravities[i], temperature=temperature)
    return chosen, np.concatenate(
        [np.log(shares(start)[:, i, halvings] + _SMOOTHING) for start in starts]
    )


def weigh_members(
    log_probabilities: list[NDArray[Any]], codes: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Return the likeliest weights for the members' ``(rows, classes)`` log-probabilities."""
    size = max(1, _MOST_SHARES // (len(log_probabilities) * log_probabilities[0].shape[1]))

    def objective(weights: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        uneven = weights - weights.mean()
        loss, slope = _WEIGHT_PENALTY * uneven @ uneven, 2 * _WEIGHT_PENALTY * uneven
        for start in range(0, len(codes), size):
            part = np.array([one[start : start + size] for one in log_probabilities], float)
            truth = codes[start : start + size, None] == np.arange(part.shape[-1])
            pooled = log_softmax(np.einsum("m,mrc->rc", weights, part), axis=1)
            loss -= pooled[truth].sum()
            slope += np.einsum("mrc,rc->m", part, np.exp(pooled) - truth)
        return loss, slope

    # The lower bound keeps the members' say when leaving a row out only misleads, as in tiny sets.
    even = np.full(len(log_probabilities), 1 / len(log_probabilities))
    bounds = [(weight / 100, None) for weight in even]
    return np.asarray(minimize(objective, even, jac=True, method="L-BFGS-B", bounds=bounds).x)
