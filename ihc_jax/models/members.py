"""The members of an ensemble, in which every sphere votes, and the pooling of their votes."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from ..common import AnyArray, for_each
from ..core import spheres as paper
from ..core.arrays import by_class, capped, exp, namespace, ratio
from ..core.knn import over
from ..cpu.index import Index
from ..functions.search import search
from ..functions.spheres import (
    Enemies,
    Spheres,
    build_spheres,
    find_class_scores,
    leaving_out,
    nearest_enemies,
)
from ..metrics import Metric

#: Temperatures tried. The first is the spheres' median diameter, and each is half of the last.
_TEMPERATURES = 6
#: Added to the share of the vote of a class of average size, so that no member has a veto.
_SMOOTHING = 0.01
#: How strongly the members' weights are drawn towards equal ones that add up to 1. They would grow
#: without end if every row that is left out were right.
_WEIGHT_PENALTY = 20.0
#: The least and the greatest power to which calibration raises the probabilities.
_SHARPNESS = 0.05, 4
#: The shares of the vote that are held at one time.
_MOST_SHARES = 2**22


def _shares(scores: ndarray, temperature: ndarray) -> ndarray:
    """Turn the classes' soft minima, along the last axis, into their shares of the vote."""
    largest = np.finfo(scores.dtype).max
    scores = scores.clip(-largest, largest)
    with np.errstate(over="ignore"):
        odds = np.exp((scores.min(axis=-1, keepdims=True) - scores) / temperature)
    return odds / odds.sum(axis=-1, keepdims=True)


def _tried(
    distances: AnyArray,
    radii: Enemies,
    labels: AnyArray,
    own: AnyArray,
    gravities: AnyArray,
    temperature: AnyArray,
    n_classes: int,
) -> tuple[AnyArray, AnyArray]:
    """Rule: the classes' shares for a row that is left out, at each temperature and gravity."""
    xp = namespace(distances)
    sizes = radii.without(own)

    def at(gravity: AnyArray) -> AnyArray:
        scores = paper.score(distances, paper.finite_pull(gravity, 1, sizes))
        odds = exp(over(capped(scores.min(0)) - scores, temperature))
        totals = []
        for _ in range(_TEMPERATURES):  # Halving the temperature squares the odds.
            totals.append(by_class("sum", odds, labels, n_classes))
            odds = odds * odds
        return xp.stack([ratio(total, total.sum(0)) for total in totals], axis=1)

    return xp.moveaxis(for_each(at, gravities, distances), 0, 2), distances[0]


class Member(NamedTuple):
    """Spheres under one metric. Each votes with the weight ``exp(-score / temperature)``."""

    spheres: Spheres
    gravity: Any
    temperature: Any
    #: The spheres' rows, which it keeps on any device that has searched them.
    stored: Index
    smoothing: Any = _SMOOTHING  #: For each class

    def log_probability(self, queries: ndarray) -> ndarray:
        """Return the logarithm of each class's share of the vote, for each query."""
        spheres, gravity, temperature, stored, smoothing = self
        scores = find_class_scores(spheres, queries, gravity, temperature, queries.dtype, stored)
        return np.log(_shares(scores, temperature) + smoothing)


def tune_member(
    metric: Metric,
    rows: ndarray,
    codes: ndarray,
    gravities: ndarray,
    asked: ndarray,
    units: ndarray,
) -> tuple[Member, ndarray]:
    """Choose a gravity and a temperature by the Brier score of the ``asked`` rows, each left out.

    Their log-probabilities under that choice are returned too.
    """
    stored = Index(metric, rows, codes)
    enemies = nearest_enemies(stored, None, units)
    sizes = enemies.value[np.isfinite(enemies.value) & (enemies.value > 0)]
    diameter = rows.dtype.type(2 * np.quantile(sizes, 0.5) if len(sizes) else 1)
    temperatures = diameter / 2 ** np.arange(_TEMPERATURES, dtype=rows.dtype)
    temperatures = np.maximum(temperatures, np.finfo(rows.dtype).tiny)
    classes = np.arange(codes.max() + 1)
    size = max(64, _MOST_SHARES // (len(gravities) * _TEMPERATURES * len(classes)) // 64 * 64)

    # With many classes the shares come in parts, and all but one part are computed twice.
    @functools.lru_cache(maxsize=1)
    def shares(start: int) -> ndarray:
        left_out, groups = leaving_out(stored, asked[start : start + size], units)
        return search(
            stored,
            left_out,
            _tried,
            None,
            {"radii": enemies, "labels": codes},
            {"gravities": gravities, "temperature": diameter},
            groups=groups,
            result_size=len(gravities) * _TEMPERATURES * len(classes),
            n_classes=len(classes),
        )

    starts = range(0, len(asked), size)
    errors = np.zeros((len(gravities), _TEMPERATURES))
    for start in starts:
        truth = codes[asked[start : start + size], None, None, None] == classes
        errors += np.square(shares(start) - truth).sum(axis=(0, 3), dtype=np.float64)
    # Errors that differ by rounding alone are tied, and the earliest setting takes them.
    best = errors <= errors.min() * (1 + np.sqrt(np.finfo(rows.dtype).eps))
    i, halvings = np.unravel_index(best.argmax(), best.shape)
    spheres = build_spheres(stored, len(classes), radii=enemies.value)
    smoothing = (_SMOOTHING * len(classes) * np.bincount(codes) / len(codes)).astype(rows.dtype)
    chosen = Member(
        spheres, gravities[i], temperatures[halvings], Index(metric, rows, codes), smoothing
    )
    return chosen, np.concatenate(
        [np.log(shares(start)[:, i, halvings] + smoothing) for start in starts]
    )


def weigh_members(log_probabilities: list[ndarray], codes: ndarray) -> ndarray:
    """Return the likeliest weights for the members' ``(rows, classes)`` log-probabilities."""
    size = max(1, _MOST_SHARES // (len(log_probabilities) * log_probabilities[0].shape[1]))
    even = np.full(len(log_probabilities), 1 / len(log_probabilities))

    def objective(weights: ndarray) -> tuple[float, ndarray]:
        uneven = weights - even
        loss = _WEIGHT_PENALTY * uneven @ uneven
        slope = 2 * _WEIGHT_PENALTY * uneven
        for start in range(0, len(codes), size):
            part = np.array([one[start : start + size] for one in log_probabilities], float)
            truth = codes[start : start + size, None] == np.arange(part.shape[-1])
            pooled = log_softmax(np.einsum("m,mrc->rc", weights, part), axis=1)
            loss -= pooled[truth].sum()
            slope += np.einsum("mrc,rc->m", part, np.exp(pooled) - truth)
        return loss, slope

    # The lower bound keeps the members' say when leaving a row out only misleads, as in tiny sets.
    bounds = [(weight / 100, None) for weight in even]
    return minimize(objective, even, jac=True, method="L-BFGS-B", bounds=bounds).x


def fit_sharpness(logits: ndarray, codes: ndarray) -> float:
    """Return the factor under which these rows' classes are likeliest."""

    def loss(factor: float) -> float:
        fit = log_softmax(factor * logits, axis=1)[np.arange(len(codes)), codes].sum()
        return float((factor - 1) ** 2 - fit)  # The first term holds it steady on a few rows.

    return float(minimize_scalar(loss, bounds=_SHARPNESS, options={"xatol": 1e-9}).x)
