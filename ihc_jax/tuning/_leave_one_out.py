"""Exact leave-one-out in two passes, where refitting would take one pass for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import AnyArray, namespace
from ihc_jax.metrics import Metric, each_of, learns_nothing, ready
from ihc_jax.search import (
    Candidates,
    Index,
    Rows,
    in_threads,
    on_host,
    search,
    slack,
    usable_threads,
)
from ihc_jax.spheres import Enemies, SphereData, labels_by_gravity, nearest_enemies, pull
from ihc_jax.tuning._folds import predict_folds

#: Single-row folds whose indices are held at one time.
_FOLDS = 64
#: Up to so many rows, queries go in blocks that NumPy reduces sooner than a compilation would end.
_FEW_ROWS, _BLOCK = 4096, 256


def _contenders(
    distances: NDArray[Any], radii: NDArray[Any], gravities: NDArray[Any]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """List, as ``(places, queries)``, the rows that may win or tie, and mark the places in use.

    The arguments are ``(queries, rows)``. A score is linear in the gravity, so a row that trails
    one same rival at the least gravity and at the greatest trails it at all between.
    """
    ends, queries = (gravities.min(), gravities.max()), np.arange(len(distances))
    low, high = (distances - gravity * radii for gravity in ends)
    rival = queries, (low + high).argmin(axis=1)
    # If a pull overflows, so does this margin, and then no row trails.
    size = abs(distances[rival]) + 2 * (abs(gravities).max() * radii.max())
    margin = 8 * slack(distances.dtype) * size
    trails = (low > (low[rival] + margin)[:, None]) & (high > (high[rival] + margin)[:, None])
    asking, rows = np.divmod(np.flatnonzero(~trails), trails.shape[1])
    counts = np.bincount(asking)
    places = np.arange(counts.max())[:, None]
    return rows.take(counts.cumsum() - counts + places, mode="clip"), places < counts


def _winners(
    candidates: Candidates, settings: tuple[AnyArray, AnyArray, AnyArray], *, ties: str
) -> tuple[AnyArray, AnyArray]:
    """Reducer: at each gravity, the query's class when its own row is left out."""
    distances, visible, (order, labels, enemies), band, row = candidates
    codes, class_counts, gravities = settings
    if namespace(distances) is np:
        counts = class_counts[:, None] - (np.arange(len(class_counts))[:, None] == codes[row])
        radii = Enemies(*(a.T for a in enemies)).without(row[:, None])
        order, used = _contenders(distances.T, radii, gravities)
        distances, visible, radii = (
            np.take_along_axis(a, order, axis=0) for a in (distances, visible, radii.T)
        )
        visible, labels = visible & used, codes[order]
    else:
        counts, radii = class_counts.at[codes[row]].add(-1), enemies.without(row)
    seen = Candidates(distances, visible, SphereData(radii, labels, order), band)
    return labels_by_gravity(seen, gravities, counts, codes, ties)


def _by_searching(
    index: Index, enemies: Enemies, gravities: NDArray[Any], ties: str, blocks: int
) -> NDArray[np.int32]:
    """Serve a metric that learns nothing. Leaving a row out then changes only a few radii."""
    rows, codes = index.points, index.labels
    numbers, found = np.arange(len(rows), dtype=np.int32), list[NDArray[np.int32]]()
    radius, enemy, next_radius = enemies
    data = numbers, codes, Enemies(pull(radius, 1, 1), enemy, pull(next_radius, 1, 1))
    settings = codes, np.bincount(codes).astype(np.int32), gravities

    def one(which: NDArray[np.int32]) -> Any:
        asked = Rows(rows[which[0] : which[-1] + 1], which)  # A view: rows may be n by n.
        return search(
            index, asked, _winners, None, groups=numbers, data=data, settings=settings, ties=ties
        )

    in_threads(one, np.array_split(numbers, blocks), usable_threads(), found.append)
    return np.concatenate(found).T


def _by_refitting(
    rows: NDArray[Any], codes: NDArray[np.int32], metric: Metric, gravities: NDArray[Any], ties: str
) -> NDArray[np.int32]:
    """Serve a metric whose statistics, and so all of whose distances, change with each row."""
    index, found = np.arange(len(rows)), list[NDArray[np.int32]]()
    for start in range(0, len(rows), _FOLDS):
        splits = [(np.delete(index, i), index[i : i + 1]) for i in index[start : start + _FOLDS]]
        found += predict_folds(
            lambda s: (rows[s[0]], rows[s[1]]), codes, splits, [metric], gravities, ties, None
        )
    return np.concatenate(found, axis=-1)[0]


def predict_left_out(
    rows: AnyArray,
    codes: NDArray[np.int32],
    metrics: Sequence[Metric],
    gravities: NDArray[Any],
    ties: str,
) -> NDArray[np.int32]:
    """Predict each row from all the others, as codes of shape (metrics, gravities, rows)."""
    fixed = [i for i, metric in enumerate(metrics) if learns_nothing(metric, rows, codes)]
    prepared = [ready(metrics[i], rows.shape[1], rows.dtype) for i in fixed]
    few = len(rows) <= _FEW_ROWS and on_host(prepared)
    blocks = -(-len(rows) // _BLOCK) if few else 1
    found = {}
    for i, metric, shared in zip(fixed, prepared, each_of(prepared), strict=True):
        index = Index(shared, rows, codes)
        # Only the metric itself has a lower bound, which repays its compiling on many rows.
        enemies = nearest_enemies(index if few else Index(metric, rows, codes))
        found[i] = _by_searching(index, enemies, gravities, ties, blocks)
    return np.stack(
        [
            found[i] if i in found else _by_refitting(rows, codes, metric, gravities, ties)
            for i, metric in enumerate(metrics)
        ]
    )
