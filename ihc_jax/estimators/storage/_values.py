"""Values as JSON and arrays. Only the classes that ``_names`` lists are ever written or built."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ihc_jax.common import precision
from ihc_jax.estimators.storage._archive import Arrays
from ihc_jax.estimators.storage._names import FIELDS, METRICS, RECORDS
from ihc_jax.metrics import Metric, Profiles, ready
from ihc_jax.search import Index
from ihc_jax.spheres import Spheres

_RECORD_NAMES = {kind: name for name, (kind, _) in RECORDS.items()}
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "set": frozenset,
    "dict": dict,
    "objects": lambda items: np.fromiter(items, object),
}


def fields_of(kind: Any) -> dict[str, str]:
    """Return the names of a dataclass's fields, private ones too, under their names in the file."""
    return {FIELDS[field.name]: field.name for field in dataclasses.fields(kind) if field.init}


def as_tuples(value: Any) -> Any:
    """Turn lists and arrays of objects into tuples, the one sequence that format 1 has."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    return tuple(map(as_tuples, value)) if is_objects or isinstance(value, list) else value


def encode(value: Any, arrays: Arrays) -> Any:
    """Return a value as JSON, moving the arrays in it to ``arrays``."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays) for item in items]

    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in _RECORD_NAMES:
        name = _RECORD_NAMES[type(value)]
        return {"record": name, "fields": each(getattr(value, f) for f in RECORDS[name][1].split())}
    if type(value) in METRICS.values():
        fields = {key: getattr(value, name) for key, name in fields_of(type(value)).items()}
        fields = {key: encode(as_tuples(field), arrays) for key, field in fields.items()}
        return {"metric": type(value).__name__, "fields": fields}
    value = value.dense() if isinstance(value, Profiles) else value
    if isinstance(value, np.ndarray | jax.Array):
        if value.dtype == object:
            return {"objects": each(value)}
        # Parts of a model share their rows, which are written once and come back shared.
        same = (name for name, array in arrays.items() if value.ndim > 1 and array is value)
        arrays[name := next(same, f"array_{len(arrays)}")] = np.asarray(value)
        return {"array": name}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, tuple | range):
        return each(value)
    if isinstance(value, dict):
        return {"dict": each(value.items())}
    if isinstance(value, list | frozenset):
        return {"list": each(value)} if isinstance(value, list) else {"set": each(sorted(value))}
    if isinstance(value, Metric) or callable(value):
        raise ValueError(
            "The metric or the weighting is, or includes, a function of your own, and a saved file "
            "holds no code. Use a built-in one, or pickle the model if you trust whoever will load "
            "it."
        )
    raise ValueError(f"{value!r} cannot be saved without pickle. Use text or numbers in its place.")


def _readied(record: Any) -> Any:
    """Make a record's metric ready to measure its rows."""
    if not isinstance(record, Index | Spheres):
        return record
    rows = record.points if isinstance(record, Index) else record.centers
    with precision(rows.dtype):
        metric = ready(record.metric, rows.shape[1], rows.dtype)
    if isinstance(record, Spheres):
        return record._replace(metric=metric)
    return Index(metric, rows, record.labels, record.lasting)


def decode(value: Any, arrays: Arrays) -> Any:
    """Undo ``encode``."""
    if isinstance(value, list):
        return tuple(decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "record" in value:
        return _readied(RECORDS[value["record"]][0](*decode(value["fields"], arrays)))
    if "metric" in value:
        kind = METRICS[value["metric"]]
        fields = {key: decode(field, arrays) for key, field in value["fields"].items()}
        if (table := fields.get("profiles")) is not None:
            fields["profiles"] = Profiles.from_dense(table)
        return kind(**{fields_of(kind)[key]: field for key, field in fields.items()})
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays[content]
    return np.dtype(content) if tag == "dtype" else _COLLECTIONS[tag](decode(content, arrays))
