"""Estimators as model files. The docstring of ``ihc_jax.load`` defines the format.

A name in the file never changes. To rename something in the code, change its other side here.
"""

import dataclasses
import io
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator, clone

from .. import __version__, metrics
from ..common import Content, PyTree, check_memory, precision
from ..cpu.index import Index
from ..cpu.sparse import SparseRows
from ..dates import Dates
from ..functions.spheres import Spheres
from ..metrics import Metric
from ..metrics.special import OneOf
from ..metrics.value_difference import Profiles
from ..models.calibration import Calibration
from ..models.cells import Cells
from ..models.encoding import Encoding
from ..models.intervals import Intervals, Reach
from ..models.kernel_links import Blend, Link, Scales
from ..models.kernel_model import KernelModel, Projection, RidgeVote, SphereVote
from ..models.members import Member
from ..models.preparation import Preparation, Scaling
from ..models.projections import LinearMap, RankMap
from ..models.repeats import Repeats
from ..stream.host import Record
from ..stream.merge import Merge
from ..stream.policies import Radius, Window
from ..stream.slots import Memory
from ..stream.state import State
from ..stream.utility import Presence, Utility
from ._migration import Arrays, Header, upgraded, with_marks
from .locks import lock_attributes
from .row_names import RowNames
from .schema import Schema

#: The newest format. Raise it when an older release could not read the files.
FORMAT = 4
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    MemoryError,
    tokenize.TokenError,
)


def writer(header: Header, arrays: Arrays) -> Callable[[BinaryIO], None]:
    """Return a function that writes the archive to a file."""
    text = json.dumps(header | {"written_by": __version__})
    entries: dict[str, Any] = {"header": np.array(text.encode()), **arrays}
    return lambda file: np.savez(file, **entries)


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")


def _entries(archive: zipfile.ZipFile) -> Arrays:
    """Return an archive's arrays, in this machine's byte order. Each is read to its very end."""
    parts = archive.infolist()
    arrays = {}
    check_memory(3 * sum(part.file_size for part in parts), "Its model", "Use a larger machine.")
    for part in parts:
        content = io.BytesIO(archive.read(part))
        array = np.lib.format.read_array(content)
        require(not content.read(1), part.filename)
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        arrays[part.filename.removesuffix(".npy")] = native
    return arrays


def read(path: Path, kinds: Container[str]) -> tuple[Header, Arrays]:
    """Return the header and the arrays of a whole file, of a known format and kind of model."""
    foreign = f"{path} is not a model saved by ihc_jax. Load a file from an estimator's save."
    with path.open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(foreign)
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = _entries(archive) if "header.npy" in archive.namelist() else {}
        except _UNREADABLE as error:
            raise ValueError(
                f"{path} is truncated or damaged ({error}). Restore it, or save the model again."
            ) from error
    try:
        header = json.loads(arrays.pop("header").item())
        kind = str(header["kind"])
        number = int(header["format"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(foreign) from error
    if number > FORMAT and kind.startswith("ihc_jax."):
        raise ValueError(
            f"{path} has format {number}, which is newer than the format {FORMAT} that ihc_jax "
            f"{__version__} reads. Upgrade ihc_jax."
        )
    if kind not in kinds or number < 1:
        raise ValueError(foreign)
    return header, arrays


METRICS: dict[str, Any] = {
    name: kind
    for name in metrics.__all__
    if isinstance(kind := getattr(metrics, name), type) and kind is not metrics.Metric
}

#: The name in the file of each private field of a metric. A public one has its own.
_FIELDS = {
    "_prescale": "shrink",
    "_inverse_spread": "stretch",
    "_centre": "centre",
    "_whitening": "whitening",
    "_levels": "levels",
    "_n_levels": "n_levels",
    "_profiles": "profiles",
}


def fields_of(kind: type) -> dict[str, str]:
    """Return the names of a metric's fields, under their names in the file."""
    return {_FIELDS.get(f.name, f.name): f.name for f in dataclasses.fields(kind) if f.init}


#: The classes of plain data, with the attributes to pass to each, in order, to make it again.
RECORDS: dict[str, tuple[Any, str]] = {
    "Attendance": (Presence, "runs absences usual_votes doubt"),
    "Memory": (Memory, "columns labels radii enemies hits trials order positions class_sizes"),
    "Merge": (Merge, "counts costs"),
    "Radius": (Radius, "z"),
    "Record": (Record, "positions margins winners right"),
    "State": (State, "memory policy class_counts seen metric gravity ties fixed_dtype"),
    "Utility": (Utility, "utilities surprises gap trust drift lead presence"),
    "Window": (Window, ""),
    "Blend": (Blend, "scales slopes offsets"),
    "Calibration": (Calibration, "unit coefficients"),
    "Cells": (Cells, "normals cuts of_center"),
    "Dates": (Dates, "dayfirst zone spans format years"),
    "Encoding": (Encoding, "sources fills scaling knots ranks indicated signed cycles"),
    "Index": (Index, "metric points labels reused"),
    "Intervals": (Intervals, "sizes unit ratios weights floors reach"),
    "KernelModel": (KernelModel, "encoding fits link indices labels rows"),
    "LinearMap": (LinearMap, "standardise matrix"),
    "Link": (Link, "slopes offsets"),
    "Member": (Member, "spheres gravity temperature stored smoothing"),
    "OneOf": (OneOf, "members which"),
    "Preparation": (Preparation, "fills sources indicated coded scaling"),
    "Projection": (Projection, "axes edges weights"),
    "RankMap": (RankMap, "columns weights"),
    "Reach": (Reach, "encoding scales points usual spreads"),
    "Repeats": (Repeats, "keys answers errors"),
    "RidgeVote": (RidgeVote, "projection centers noise votes cells shared shared_votes"),
    "RowNames": (RowNames, "positions plain_names"),
    "Scales": (Scales, "scaling origins means spreads tops"),
    "Scaling": (Scaling, "low span centre spread edge"),
    "Schema": (
        Schema,
        "owner names categories dtype takes_categories allows_nan undecided declared classes"
        " pinned reading dates sparse_width",
    ),
    "SparseRows": (SparseRows, "parts shape"),
    "SphereVote": (SphereVote, "projection centers offsets temperature votes cells"),
    "Spheres": (Spheres, "centers labels radii accuracy order class_counts metric"),
}

#: The private attributes that estimators learn, by their names in the file. A public attribute
#: cannot be renamed, and is saved under its own name.
ATTRIBUTES = {
    "arrivals": "_arrivals",
    "calibration": "_calibration",
    "class_counts": "_class_counts",
    "class_totals": "_class_totals",
    "codes": "_codes",
    "declared": "_declared",
    "encoding": "_encoding",
    "forgotten": "_forgotten",
    "given": "_given",
    "groups": "_groups",
    "index": "_index",
    "intervals": "_intervals",
    "learned": "_learned",
    "record": "_record",
    "members": "_members",
    "model": "_model",
    "n_features_out": "_n_features_out",
    "offsets": "_offsets",
    "output_config": "_sklearn_output_config",
    "output_shape": "_output_shape",
    "positions": "_positions",
    "preparation": "_preparation",
    "priors": "_priors",
    "projections": "_projections",
    "repeats": "_repeats",
    "row_names": "_row_names",
    "rows": "_rows",
    "schema": "_schema",
    "targets": "_targets",
    "weights": "_weights",
}


_RECORD_NAMES = {kind: name for name, (kind, _) in RECORDS.items()}
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "set": frozenset,
    "dict": dict,
    "objects": lambda items: np.fromiter(items, object),
}


def as_tuples(value: Any) -> Any:
    """Turn lists and arrays of objects into tuples, the one sequence that format 1 has."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    return tuple(map(as_tuples, value)) if is_objects or isinstance(value, list) else value


def encode(value: object, arrays: Arrays) -> Any:
    """Return a value as JSON, moving the arrays in it to ``arrays``."""

    def each(items: PyTree) -> list[Any]:
        return [encode(item, arrays) for item in items]

    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    value = value.with_centers(held=False) if isinstance(value, KernelModel) else value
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
            "The metric, the weighting or the policy is, or includes, a function of your own, and "
            "a saved file holds no code. Use a built-in one, or pickle the model if you trust "
            "whoever will load it."
        )
    raise ValueError(f"{value!r} cannot be saved without pickle. Use text or numbers in its place.")


def _readied(record: Any) -> Any:
    """Make a record's metric ready to measure its rows, or map those rows to its centres."""

    def ready(rows: ndarray) -> Metric:
        with precision(rows.dtype):
            return record.metric._ready(rows.shape[1], rows.dtype)

    if isinstance(record, SparseRows):
        record.check_format()
    if isinstance(record, KernelModel):
        return record.with_centers()
    if isinstance(record, Index):
        return Index(ready(record.points), record.points, record.labels, record.reused)
    if isinstance(record, Spheres):
        return record._replace(metric=ready(record.centers))
    if isinstance(record, State):
        return dataclasses.replace(record, metric=ready(record.memory.columns.T))
    return record


def decode(value: object, arrays: Arrays) -> Any:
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


#: These serve ``fit`` alone. If one is an object, such as a splitter, its ``repr`` is saved.
_FIT_ONLY = ("cv", "scoring", "random_state")


def _kind(model: BaseEstimator) -> Any:
    """Return the library's class that a model is, or derives from."""
    ours = [kind for kind in type(model).__mro__ if kind.__module__.startswith("ihc_jax.")]
    if not ours:
        raise ValueError(
            f"{model!r} is not an estimator of ihc_jax, and cannot be saved without pickle."
        )
    return ours[0]


def _encode(name: str, value: Any, arrays: Arrays, row_names: bool) -> Any:
    if isinstance(value, BaseEstimator):
        return {"model": _describe(value, arrays, row_names)}
    if name == "dtype" and value is not None:
        return np.dtype(value).name
    try:
        return encode(value, arrays)
    except ValueError:
        if name not in _FIT_ONLY:
            raise
        return repr(value)


def _describe(model: BaseEstimator, arrays: Arrays, row_names: bool) -> Header:
    """Return the header of a model, fitted or not."""
    kind = f"ihc_jax.{_kind(model).__name__}"
    own = model._to_save()
    if "_row_names" in own and not row_names:
        own["_row_names"] = RowNames()
    parameters = {name: own[name] for name in _kind(model)().get_params(deep=False)}
    # A parameter that is an estimator serves as a pattern, and any rows in it are not the model's.
    parameters = {k: clone(v) if isinstance(v, BaseEstimator) else v for k, v in parameters.items()}
    header = {
        "kind": kind,
        "format": FORMAT,
        "parameters": {
            name: _encode(name, value, arrays, row_names) for name, value in parameters.items()
        },
    }
    learned = {name: value for name, value in own.items() if name[0] != "_" == name[-1]}
    learned |= {key: own[name] for key, name in ATTRIBUTES.items() if name in own}
    return header | {
        "learned": {k: _encode(k, value, arrays, row_names) for k, value in learned.items()}
    }


def content(model: BaseEstimator, row_names: bool) -> Content:
    """Return the content of a fitted model's file."""
    arrays: Arrays = {}
    return writer(_describe(model, arrays, row_names), arrays)


def _restore(header: Header, arrays: Arrays, kinds: Mapping[str, Any]) -> Any:
    def values(named: dict[str, Any]) -> dict[str, Any]:
        return {
            name: _restore(value["model"], arrays, kinds)
            if isinstance(value, dict) and "model" in value
            else decode(value, arrays)
            for name, value in named.items()
        }

    parameters = values(header["parameters"])
    marks = parameters.pop("missing", None)
    model = kinds[header["kind"]](**parameters)
    for key, value in values(header["learned"]).items():
        vars(model)[key if key[0] != "_" == key[-1] else ATTRIBUTES[key]] = value
    if header["learned"]:
        model._schema = with_marks(model._schema, marks)
        model._restored()
    lock_attributes(model)
    return model


def restore(path: str | os.PathLike[str], estimators: Iterable[type]) -> Any:
    """Return the model that ``path`` holds, which is made of these classes."""
    kinds = {f"ihc_jax.{kind.__name__}": kind for kind in estimators}
    header, arrays = read(Path(path), kinds)
    try:
        with np.errstate(all="ignore"):
            return _restore(
                header if header["format"] >= 3 else upgraded(header, arrays), arrays, kinds
            )
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or was changed after it was saved ({error!r}). Restore it, or "
            "save the model again."
        ) from error
