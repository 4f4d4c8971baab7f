"""The state of an ``IHCClassifier``, bounded or not."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ihc_jax.common import as_finite, check_integer, precision
from ihc_jax.estimators.storage._archive import Arrays, Header, require
from ihc_jax.estimators.storage._names import FIELDS, MEMORY
from ihc_jax.estimators.storage._values import as_tuples, decode, encode
from ihc_jax.metrics import Metric, allows_nan, ready, takes_categories
from ihc_jax.schema import Memo, RowNames, Schema, adopt
from ihc_jax.search import EMPTY, Index
from ihc_jax.spheres import Spheres
from ihc_jax.stream import Record, State, init, layout


def _policy_names(policy: Any) -> list[str]:
    """Return the name in the file of each of a policy's arrays, those within its parts too."""
    parts = [getattr(value, "_fields", [name]) for name, value in vars(policy).items()]
    return [f"policy_{FIELDS[name]}" for part in parts for name in part]


def _stream_arrays(state: State) -> Arrays:
    arrays = {name: getattr(state.memory, field) for field, name in MEMORY.items()}
    arrays |= dict(zip(_policy_names(state.policy), jax.tree.leaves(state.policy), strict=True))
    return arrays | {"centers": state.memory.columns.T, "class_counts": state.class_counts}


def describe_spheres(model: Any, arrays: Arrays) -> Header:
    """Return what a fitted model adds to its header, and put its rows in ``arrays``."""
    spheres, state, schema = model._by_arrival()[0], model._state, model._schema
    header = {
        "metric": encode(spheres.metric, arrays),
        "classes": encode(as_tuples(model.classes_), arrays),
        "feature_names": schema.names,
        "categories": schema.categories if schema.coded else None,
        "undecided": sorted(schema.undecided),
        "pinned": [marks.tolist() for marks in schema.pinned],
        "reading": schema.reading,
        "rows_seen": model.n_samples_seen_,
        "retention": (layout(state) or (None, None))[1],
    }
    model._check_unchanged()
    if state is None:
        arrays |= {name: getattr(spheres, name) for name in ("centers", "labels", "radii")}
    else:
        header["record"] = encode(tuple(model._record), arrays)
        arrays |= _stream_arrays(state)
    if len(model._row_names.positions):
        header["row_names"] = encode(model._row_names, arrays)
    if len(model._forgotten):
        arrays["forgotten"] = model._forgotten
    return header


def _taken(arrays: Arrays, name: str, like: Any) -> NDArray[Any]:
    """Return an array, if it has the shape and type of ``like``."""
    array = arrays[name]
    require(array.shape == like.shape and array.dtype.name == like.dtype.name, name)
    return array


def _restore_stream(header: Header, arrays: Arrays, metric: Metric) -> State:
    (capacity, width), dtype = arrays["centers"].shape, arrays["centers"].dtype.name
    room, retention = len(arrays["class_counts"]), header["retention"]
    blank = init(capacity, width, room, metric=metric, retention=retention, dtype=dtype)
    blank = jax.tree.map(np.asarray, blank)
    found = {
        name: like if name in header.get("blank", ()) else _taken(arrays, name, like)
        for name, like in _stream_arrays(blank).items()
    }
    found["centers"] = np.ascontiguousarray(found["centers"].T)
    memory = blank.memory._replace(**{field: found[name] for field, name in MEMORY.items()})
    stored = memory.labels[memory.labels != EMPTY]
    require(np.array_equal(np.sort(memory.order), blank.memory.order), "ranks")
    require(np.array_equal(np.bincount(stored, minlength=room), memory.class_sizes), "labels")
    leaves = [found[name] for name in _policy_names(blank.policy)]
    policy = jax.tree.unflatten(jax.tree.structure(blank.policy), leaves)
    seen = np.array(divmod(header["rows_seen"], 2**32)[::-1], np.uint32)
    changes = {"memory": memory, "policy": policy, "class_counts": found["class_counts"]}
    return dataclasses.replace(blank, seen=seen, **changes)


def restore_spheres(model: Any, header: Header, arrays: Arrays) -> None:
    """Give an unfitted model the state that a file holds."""
    classes, centers = decode(header["classes"], arrays), arrays["centers"]
    model.n_samples_seen_ = check_integer(header["rows_seen"], "rows_seen")
    model._begun_with = {name: getattr(model, name) for name in model._LASTING}
    dtype, n = np.dtype(centers.dtype.name), len(centers)
    with precision(dtype):
        metric = ready(decode(header["metric"], arrays), centers.shape[1], dtype)
        if header["retention"] is not None:
            model._learned = _restore_stream(header, arrays, metric)
        else:
            ones, order = np.ones(n, dtype), np.arange(n, dtype=np.int32)
            labels, radii = _taken(arrays, "labels", order), _taken(arrays, "radii", ones)
            counts = np.bincount(labels, minlength=len(classes)).astype(np.int32)
            model._learned = Spheres(centers, labels, radii, ones, order, counts, metric)
            model._index = Index(metric, centers, labels, lasting=True)
    schema = Schema(
        type(model).__name__,
        header["feature_names"] and tuple(header["feature_names"]),
        tuple(header["categories"] or [None] * centers.shape[1]),
        dtype,
        takes_categories(metric),
        allows_nan(metric),
        frozenset(header.get("undecided", ())),
        classes=np.array(classes, object) if isinstance(classes, tuple) else classes,
        pinned=tuple(np.array(marks, bool) for marks in header.get("pinned", ())),
        reading=header.get("reading"),
    )
    adopt(model, schema)
    if "row_names" in header:
        model._row_names = RowNames(*decode(header["row_names"], arrays))
    if "record" in header:
        model._record = Record(*decode(header["record"], arrays))
        require(len({*map(len, model._record)}) == 1, "records")
        require(np.isin(model._record.winners, range(EMPTY, len(classes))).all(), "records")
    if "forgotten" in arrays:
        model._forgotten = arrays["forgotten"]
        require(len(model._by_arrival()[1]) + len(model._forgotten) == header["rows_seen"], "rows")
    # The file may hold the arrays of a model around this one too.
    text = str(header)
    own = {k: a for k, a in arrays.items() if not k.startswith("array_") or f"'{k}'" in text}
    _verify(model._by_arrival()[0], schema, own)
    model._memo = Memo()
    if model._state:
        model._let_go(model._state)


def _verify(spheres: Spheres, schema: Schema, arrays: Arrays) -> None:
    """Refuse values that no model has. A checksum shows only that they are what was written."""
    classes, (n, width) = schema.classes, spheres.centers.shape
    require(spheres.labels.max() < len(classes) and (classes[1:] > classes[:-1]).all(), "classes")
    require(schema.width == width == len(schema.names or schema.categories), "columns")
    require(schema.undecided <= {*range(width)}, "columns")
    require((spheres.radii >= 0).all(), "radii")
    require(((spheres.accuracy >= 0) & (spheres.accuracy <= 1)).all(), "accuracies")
    require((spheres.class_counts >= 0).all(), "counts")
    require(all(-1 <= slot < n for slot in arrays.get("rivals", ())), "rivals")
    as_finite(spheres.centers, schema.dtype, "centers", allow_nan=schema.allows_nan)
    numbers = [array for name, array in arrays.items() if name.startswith(("policy_", "array_"))]
    require(not any(a.dtype.kind == "f" and np.isnan(a).any() for a in numbers), "statistics")
