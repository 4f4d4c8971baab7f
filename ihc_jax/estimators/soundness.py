"""Checks of a hypersphere classifier that has just been read from a file."""

import operator

import jax
import numpy as np

from ..common import as_finite, check_integer, is_sparse
from ..core.search import EMPTY
from ..stream.host import layout
from ..stream.state import init
from .spheres import SphereClassifier
from .storage import require


def check_sound(model: SphereClassifier) -> None:
    """Refuse loaded values that no model has. A checksum shows only that they were written."""
    classes = model.classes_
    schema = model._schema
    if state := model._state:
        capacity, retention = layout(state)
        like = init(
            capacity,
            schema.width,
            len(state.class_counts),
            metric=state.metric,
            retention=retention,
            dtype=schema.dtype,
        )
        shapes = (
            jax.tree.map(lambda a: (a.shape, a.dtype), (s.memory, s.policy)) for s in (state, like)
        )
        require(operator.eq(*shapes), "radii or other arrays")
        memory = state.memory
        stored = np.bincount(
            memory.labels[memory.labels != EMPTY], minlength=len(memory.class_sizes)
        )
        require(np.array_equal(stored, memory.class_sizes), "labels")
        require(np.array_equal(np.sort(memory.order), np.arange(capacity)), "ranks")
        require(np.isin(memory.enemies, range(-1, capacity)).all(), "rivals")
    spheres, positions = model._by_arrival()
    seen = check_integer(model.n_samples_seen_, "n_samples_seen_")
    require(state or len(positions) + len(model._forgotten) == seen, "rows")
    require(len({*map(len, spheres[:5])}) == 1, "radii and labels")
    require(spheres.radii.dtype == schema.dtype, "radii")
    require(spheres.labels.max() < len(classes) and (classes[1:] > classes[:-1]).all(), "classes")
    require(
        schema.width == spheres.centers.shape[1] == len(schema.names or range(schema.width)),
        "columns",
    )
    require(schema.undecided <= {*range(schema.width)}, "columns")
    require((spheres.radii >= 0).all() and (spheres.class_counts >= 0).all(), "radii or counts")
    require(((spheres.accuracy >= 0) & (spheres.accuracy <= 1)).all(), "accuracies")
    require(
        len({*map(len, model._record)}) == 1 and model._record.winners.max() < len(classes),
        "records",
    )
    require(model._arrivals.shape[1:] == (2,) and not np.isnan(model._arrivals).any(), "arrivals")
    values = spheres.centers.data[None] if is_sparse(spheres.centers) else spheres.centers
    as_finite(values, schema.dtype, "centers", allow_nan=schema.allows_nan)
    numbers = jax.tree.leaves((spheres.metric, state and state.policy))
    require(not any(np.isnan(array).any() for array in numbers), "statistics")
