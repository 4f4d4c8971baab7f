"""Exact leave-one-out in two passes, where refitting would take one pass for each row."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy import ndarray

from ihc_jax import spheres as paper
from ihc_jax.common._arrays import AnyArray, on_host
from ihc_jax.common._runtime import in_threads
from ihc_jax.learning._folds import labels_by_gravity, predict_folds
from ihc_jax.metrics._base import Metric
from ihc_jax.metrics._resolve import learns_nothing
from ihc_jax.metrics._special import each_of
from ihc_jax.search._devices import usable_threads
from ihc_jax.search._reducers import Candidates, Rows, slack
from ihc_jax.search._search import Index, search
from ihc_jax.spheres import Enemies, SphereData, leaving_out, nearest_enemies

#: Single-row folds whose indices are held at one time.
_FOLDS = 64
#: Up to so many rows, queries go in blocks that NumPy reduces sooner than a compilation would end.
_FEW_ROWS = 4096
_BLOCK = 256


def _contenders(candidates: Candidates, gravities: ndarray) -> Candidates:
    """Keep the rows that may win or tie, which spares NumPy a pass over all for each gravity.

    A score is linear in the gravity, so a row that trails one same rival at the least gravity and
    at the greatest trails it at all between.
    """
    distances = candidates.distances.T
    enemies = Enemies(*(array.T for array in candidates.data.pull))
    radii = enemies.without(candidates.groups[:, None])
    low, high = (
        paper.score(distances, paper.pull(g, 1, radii)) for g in (gravities.min(), gravities.max())
    )
    rival = np.arange(len(distances)), (low + high).argmin(axis=1)
    # If a pull overflows, so does this margin, and then no row trails.
    size = abs(distances[rival]) + 2 * (abs(gravities).max() * radii.max())
    margin = 8 * slack(distances.dtype) * size
    trails = (low > (low[rival] + margin)[:, None]) & (high > (high[rival] + margin)[:, None])
    queries, rows = np.divmod(np.flatnonzero(~trails), trails.shape[1])
    counts = np.bincount(queries)
    places = np.arange(counts.max())[:, None]
    kept = rows.take(counts.cumsum() - counts + places, mode="clip")
    distances, visible, data = jax.tree.map(
        lambda array: np.take_along_axis(array, kept, axis=0),
        (candidates.distances, candidates.visible, candidates.data),
    )
    return dataclasses.replace(
        candidates, distances=distances, visible=visible & (places < counts), data=data
    )


def _is_linear() -> bool:
    """Tell whether Eq. 2 has the paper's form, on which ``_contenders`` rests."""
    gravities = np.array([0, 0.5, 3])
    return bool(paper.pruning_bound(gravities)) and np.array_equal(
        paper.pull(gravities, 1, 3), 3 * gravities
    )


def _winners(
    candidates: Candidates, settings: tuple[AnyArray, AnyArray, AnyArray], *, ties: str
) -> tuple[AnyArray, AnyArray]:
    """Reducer: at each gravity, the query's class when its own row is left out."""
    codes, class_counts, gravities = settings
    if candidates.xp is np and _is_linear():
        candidates = _contenders(candidates, gravities)
    own_class = np.arange(len(class_counts), dtype=np.int32)[:, None] == codes[candidates.groups]
    counts = class_counts[:, None] - own_class.astype(np.int32)
    return labels_by_gravity(leaving_out(candidates), gravities, counts, codes, ties)


def _by_searching(
    index: Index, enemies: Enemies, gravities: ndarray, ties: str, blocks: int
) -> ndarray:
    """Serve a metric that learns nothing. Leaving a row out then changes only a few radii."""
    rows = index.points
    codes = index.labels
    numbers = np.arange(len(rows), dtype=np.int32)
    data = SphereData(Enemies(*(np.nan_to_num(a, posinf=0) for a in enemies)), codes, numbers)
    settings = codes, np.bincount(codes).astype(np.int32), gravities

    def one(which: ndarray) -> Any:
        asked = Rows(rows[which[0] : which[-1] + 1], which)  # A view: rows may be n by n.
        return search(
            index, asked, _winners, None, groups=numbers, data=data, settings=settings, ties=ties
        )

    found = list(in_threads(one, np.array_split(numbers, blocks), usable_threads()))
    return np.concatenate(found).T


def _by_refitting(
    rows: ndarray, codes: ndarray, metric: Metric, gravities: ndarray, ties: str
) -> ndarray:
    """Serve a metric whose statistics, and so all of whose distances, change with each row."""
    index = np.arange(len(rows))
    found = list[ndarray]()
    for start in range(0, len(rows), _FOLDS):
        splits = [(np.delete(index, i), index[i : i + 1]) for i in index[start : start + _FOLDS]]
        found += predict_folds(
            lambda s: (rows[s[0]], rows[s[1]]), codes, splits, [metric], gravities, ties, None
        )
    return np.concatenate(found, axis=-1)[0]


def predict_left_out(
    rows: AnyArray,
    codes: ndarray,
    metrics: Sequence[Metric],
    gravities: ndarray,
    ties: str,
) -> ndarray:
    """Predict each row from all the others, as codes of shape (metrics, gravities, rows)."""
    fixed = [i for i, metric in enumerate(metrics) if learns_nothing(metric, rows, codes)]
    prepared = [metrics[i]._ready(rows.shape[1], rows.dtype) for i in fixed]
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
