"""The members of an ensemble, in which every sphere votes, and the pooling of their votes."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from ihc_jax.common import AnyArray
from ihc_jax.metrics import Metric
from ihc_jax.search import Candidates, Index, Rows, search
from ihc_jax.spheres import Spheres, find_class_scores, nearest_enemies, pull, soft_minima

#: Temperatures tried. The first is the spheres' median diameter, and each is half of the last.
_TEMPERATURES = 6
#: Added to each share of the vote, so that no member has a veto.
_SMOOTHING = 0.01
#: How strongly the members' weights are drawn towards their mean.
_WEIGHT_PENALTY = 20.0
#: The least power to which calibration raises the probabilities.
_LEAST_SHARPNESS = 0.05
#: The shares of the vote that are held at one time.
_MOST_SHARES = 2**22


def _shares(scores: AnyArray, temperature: AnyArray) -> AnyArray:
    """Turn the classes' soft minima, along the last axis, into their shares of the vote."""
    largest = np.finfo(scores.dtype).max
    scores = scores.clip(-largest, largest)
    with np.errstate(over="ignore"):
        odds = np.exp((scores.min(axis=-1, keepdims=True) - scores) / temperature)
    return odds / odds.sum(axis=-1, keepdims=True)


def _tried(
    candidates: Candidates, settings: tuple[AnyArray, AnyArray], *, n_classes: int, count: int
) -> tuple[list[list[AnyArray]], AnyArray]:
    """Reducer: ``class_scores`` of a row that is left out, at each gravity and temperature."""
    distances, _, (enemies, labels), _, left_out = candidates
    radii, (gravities, temperature) = enemies.without(left_out), settings
    each = (distances - pull(radii, 1, gravities[i]) for i in range(count))
    found = [soft_minima(scores, labels, n_classes, temperature, _TEMPERATURES) for scores in each]
    return found, distances.max(axis=0)


class Member(NamedTuple):
    """Spheres under one metric. Each votes with the weight ``exp(-score / temperature)``."""

    spheres: Spheres
    gravity: Any
    temperature: Any
    #: The spheres' rows, which it keeps on any device that has searched them.
    stored: Index

    def log_probability(self, queries: AnyArray) -> NDArray[Any]:
        """Return the logarithm of each class's share of the vote, for each query."""
        spheres, gravity, temperature, stored = self
        scores = find_class_scores(spheres, queries, gravity, temperature, queries.dtype, stored)
        return np.log(_shares(scores, temperature) + _SMOOTHING)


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
    stored, numbers = Index(metric, rows, codes), np.arange(len(rows), dtype=np.int32)
    enemies, index = nearest_enemies(stored), numbers[asked]
    sizes = enemies.radius[np.isfinite(enemies.radius) & (enemies.radius > 0)]
    diameter = rows.dtype.type(2 * np.quantile(sizes, 0.5) if len(sizes) else 1)
    temperatures = diameter / 2 ** np.arange(_TEMPERATURES, dtype=rows.dtype)
    temperatures = np.maximum(temperatures, np.finfo(rows.dtype).tiny)
    classes = np.arange(codes.max() + 1)
    size = max(64, _MOST_SHARES // (len(gravities) * _TEMPERATURES * len(classes)) // 64 * 64)

    # With many classes the shares come in parts, and all but one part are computed twice.
    @functools.lru_cache(maxsize=1)
    def shares(start: int) -> NDArray[Any]:
        part = index[start : start + size]
        scores = search(
            stored,
            Rows(rows[part], part),
            _tried,
            None,
            groups=numbers,
            data=(enemies, codes),
            settings=(gravities, diameter),
            result_size=len(gravities) * _TEMPERATURES * len(classes),
            n_classes=len(classes),
            count=len(gravities),
        )
        return _shares(np.moveaxis(np.array(scores), 2, 0), temperatures[:, None])

    starts, errors = range(0, len(index), size), np.zeros((len(gravities), _TEMPERATURES))
    for start in starts:
        truth = codes[index[start : start + size], None, None, None] == classes
        errors += np.square(shares(start) - truth).sum(axis=(0, 3), dtype=np.float64)
    # Errors that differ by rounding alone are tied, and the earliest setting takes them.
    best = errors <= errors.min() * (1 + np.sqrt(np.finfo(rows.dtype).eps))
    i, halvings = np.unravel_index(best.argmax(), best.shape)
    ones, counts = np.ones_like(enemies.radius), np.bincount(codes).astype(np.int32)
    spheres = Spheres(rows, codes, enemies.radius, ones, numbers, counts, metric)
    chosen = Member(spheres, gravities[i], temperatures[halvings], Index(metric, rows, codes))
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


def fit_sharpness(logits: NDArray[Any], codes: NDArray[np.int32]) -> float:
    """Return the factor, of at most 1, under which these rows' classes are likeliest."""

    def loss(factor: float) -> float:
        fit = log_softmax(factor * logits, axis=1)[np.arange(len(codes)), codes].sum()
        return float((factor - 1) ** 2 - fit)  # The first term holds it steady on a few rows.

    return float(minimize_scalar(loss, bounds=(_LEAST_SHARPNESS, 1), options={"xatol": 1e-9}).x)
