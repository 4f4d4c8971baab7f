"""Each row's prediction from all the others, for many metrics and gravities, in quadratic time."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from ..common import (
    AnyArray,
    check_defined,
    count_classes,
    in_threads,
    on_cpu,
    on_host,
    usable_threads,
)
from ..core import spheres as paper
from ..core.arrays import namespace
from ..core.search import EMPTY, hidden
from ..cpu.index import Index
from ..cpu.job import slack, widened
from ..cpu.pairs import refine
from ..cpu.slabs import distance_matrix
from ..functions.search import band_of, search
from ..functions.spheres import (
    Enemies,
    find_enemies,
    find_gaps,
    leaving_out,
    nearest_enemies,
    pruning_bound,
)
from ..metrics import Metric
from ..metrics.base import fitted, is_builtin
from ..metrics.fitting import learns_nothing
from ..metrics.special import each_of
from .folds import labels_by_gravity

#: Up to so many rows, queries go in blocks that NumPy reduces sooner than a compilation would end.
_FEW_ROWS = 4096
_BLOCK = 256


def _contenders(distances: ndarray, radii: ndarray, gravities: ndarray) -> tuple[ndarray, ndarray]:
    """List the rows that may win or tie, which spares NumPy a pass over all for each gravity.

    A score is linear in the gravity, so a row that trails one same rival at the least gravity and
    at the greatest trails it at all between. Their distances are returned too.
    """
    distances = distances.T
    pulls = paper.finite_pull(1, 1, radii.T)
    low, high = (paper.score(distances, g * pulls) for g in (gravities.min(), gravities.max()))
    rival = np.arange(len(distances)), (low + high).argmin(axis=1)
    # If a pull overflows, so does this margin, and then no row trails.
    size = abs(distances[rival]) + 2 * (abs(gravities).max() * abs(pulls).max())
    margin = 8 * slack(distances.dtype) * size
    trails = (low > (low[rival] + margin)[:, None]) & (high > (high[rival] + margin)[:, None])
    queries, rows = np.divmod(np.flatnonzero(~trails), trails.shape[1])
    counts = np.bincount(queries)
    places = np.arange(counts.max())[:, None]
    kept = rows.take(counts.cumsum() - counts + places, mode="clip")
    return kept, np.where(places < counts, np.take_along_axis(distances.T, kept, axis=0), np.inf)


def _winners(
    distances: AnyArray,
    radii: Enemies,
    labels: AnyArray,
    order: AnyArray,
    own: AnyArray,
    counts: AnyArray,
    codes: AnyArray,
    gravities: AnyArray,
    linear: bool,
    **options: Any,
) -> tuple[AnyArray, AnyArray]:
    """Rule: at each gravity, the query's class without its ``own`` unit, by those ``counts``."""
    if namespace(distances) is np and linear:
        turned = Enemies(*(array.T for array in radii)).without(
            own[:, None]
        )  # As the distances lie
        kept, distances = _contenders(distances, turned.T, gravities)
        radii, labels, order = jax.tree.map(lambda array: array[kept, 0], (radii, labels, order))
    spheres = radii.without(own), labels, order
    return labels_by_gravity(distances, *spheres, gravities, counts.T, codes, **options)


def _is_linear(gravities: ndarray, radii: ndarray) -> bool:
    """Tell whether scores are linear in the gravity and the radius. An edited Eq. 2 may not be."""
    with np.errstate(over="ignore"):
        pulls = paper.finite_pull(gravities[:, None], 1, radii)
        plain = gravities[:, None] * np.nan_to_num(radii, posinf=0)
    return np.array_equal(pulls, plain) and bool(pruning_bound(pulls))


def _left_out_by_searching(
    index: Index, units: ndarray, enemies: Enemies, gravities: ndarray, ties: str, blocks: int
) -> ndarray:
    """Serve a metric that learns nothing. Leaving a row out then changes only a few radii."""
    rows = index.points
    codes = index.labels
    numbers = np.arange(len(rows), dtype=np.int32)
    data = {"radii": enemies, "labels": codes, "order": numbers}
    settings = {"codes": codes, "gravities": gravities}
    members = csr_array((np.ones_like(codes), (units, codes)))
    linear = _is_linear(gravities, np.append(enemies.value, enemies.grown))
    static: dict[str, Any] = {"ties": ties, "linear": linear, "band": band_of(index.metric, rows)}

    def one(which: ndarray) -> Any:
        asked, _ = leaving_out(index, slice(which[0], which[-1] + 1), units)  # A view, not a copy
        asked.data["counts"] = (
            count_classes(codes, members.shape[1]) - members[units[which]].toarray()
        )
        return search(index, asked, _winners, None, data, settings, groups=units, **static)

    found = list(in_threads(one, np.array_split(numbers, blocks), usable_threads()))
    return np.concatenate(found).T


#: How many of the likeliest winners have their radii measured at a time.
_LIKELIEST = 8


def _radii_that_matter(
    index: Index, distances: ndarray, enemy: ndarray, gravities: ndarray
) -> tuple[ndarray, ndarray]:
    """Mark the spheres that may win one query, and return radii that are right for those.

    The distance to any ``enemy`` bounds a radius. One past the last row means that there is none.
    """
    rows = index.points
    labels = index.labels
    present = labels != EMPTY
    n = len(rows)
    gaps = refine(index.metric, rows, rows, np.arange(n), enemy.clip(0, n - 1))
    most = paper.radius(np.where((enemy >= 0) & (enemy < n), widened(gaps, rows.dtype), np.inf))
    known = present & (enemy >= n)
    # A negative gravity favours the least radius. That is 0, unless a user's distance is below it.
    bounded = _is_linear(gravities, most) and (gravities.min() >= 0 or is_builtin(index.metric))
    wanted = present & ~known & ~(np.isfinite(most) & bounded)
    while True:
        if wanted.any():
            most[wanted] = paper.radius(find_gaps(index, rows[wanted], labels[wanted]))
        known |= wanted
        hoped = np.where(known[:, None] | (gravities > 0), most[:, None], 0)
        pulls = paper.finite_pull(gravities, 1, hoped)
        tied, limit = paper.tied_for_least(distances, pulls, band_of(index.metric, rows))
        wanted = tied.any(axis=1) & ~known
        if not wanted.any():
            return known, most
        behind = np.where(known, np.inf, (paper.score(distances, pulls) - limit).min(axis=1))
        wanted[np.argsort(behind)[:_LIKELIEST]] = True
        wanted &= present


def _left_out_by_refitting(
    rows: ndarray, codes: ndarray, units: ndarray, metric: Metric, gravities: ndarray, ties: str
) -> ndarray:
    """Serve a metric whose statistics, and so all of whose distances, change with each row."""
    numbers = np.arange(len(rows), dtype=np.int32)
    enemies = find_enemies(Index(fitted(metric, rows, codes), rows, codes), rows, codes, 2)[1]

    def one(i: int) -> ndarray:
        others = units != units[i]
        index = Index(
            fitted(metric, rows[others], codes[others]), rows, np.where(others, codes, EMPTY)
        )
        distances = distance_matrix(index.metric, rows[i : i + 1], rows).T
        check_defined(distances[others])
        distances = hidden(distances, index.labels[:, None], None)
        stays = np.append(others, True)[enemies.clip(None, len(rows))]
        enemy = np.select(list(stays.T), list(enemies.T), -1)  # -1 if both have left
        known, radii = _radii_that_matter(index, distances, enemy, gravities)
        spheres = distances[known], radii[known, None], codes[known, None], numbers[known, None]
        counts = count_classes(index.labels, codes.max() + 1)
        return labels_by_gravity(*spheres, gravities, counts, codes, band_of(metric, rows), ties)[0]

    with on_cpu(), np.errstate(all="ignore"):
        return np.hstack([one(i) for i in range(len(rows))])


def predict_left_out(
    rows: AnyArray,
    codes: ndarray,
    metrics: Sequence[Metric],
    gravities: ndarray,
    ties: str,
    units: ndarray,
) -> ndarray:
    """Predict each row from all the other units, as codes of shape (metrics, gravities, rows)."""
    fixed = [i for i, metric in enumerate(metrics) if learns_nothing(metric, rows, codes)]
    prepared = [metrics[i]._ready(rows.shape[1], rows.dtype) for i in fixed]
    few = len(rows) <= _FEW_ROWS and on_host(prepared)
    blocks = -(-len(rows) // _BLOCK) if few else 1
    found = {}
    for i, metric, shared in zip(fixed, prepared, each_of(prepared), strict=True):
        index = Index(shared, rows, codes)
        # Only the metric itself has a lower bound, which repays its compiling on many rows.
        enemies = nearest_enemies(index if few else Index(metric, rows, codes), None, units)
        found[i] = _left_out_by_searching(index, units, enemies, gravities, ties, blocks)
    return np.stack(
        [
            found[i]
            if i in found
            else _left_out_by_refitting(rows, codes, units, metric, gravities, ties)
            for i, metric in enumerate(metrics)
        ]
    )
