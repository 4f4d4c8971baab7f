"""Files of earlier releases, rewritten so that the models in them answer as they did."""

import dataclasses
import json
import math
from typing import Any

import numpy as np
from numpy import ndarray

from ..metrics.names import uses_p
from ..stream.utility import Presence
from .schema import Schema

Arrays = dict[str, ndarray]
Header = dict[str, Any]

#: The arrays of a bounded memory, in the order of the fields of ``Memory``.
_MEMORY = ["labels", "radii", "rivals", "hits", "trials", "order", "positions", "class_sizes"]
_UTILITY = ["utilities", "surprises", "gap", "trust", "drift", "lead"]


def _upgrade_metric(metric: Header) -> Header:
    """Weights used to multiply the differences under Chebyshev distance, as scales do now."""
    fields = metric["fields"]
    is_chebyshev = metric["metric"] == "Chebyshev" or fields.get("p") == math.inf
    if is_chebyshev and fields["weights"] is not None:
        return {"metric": "Chebyshev", "fields": {"scales": fields["weights"]}}
    return metric


def _upgrade_parameters(parameters: Header) -> None:
    """A ``p`` that no metric used was ignored. It is now refused or warned of."""
    listed: Any = parameters.get("metrics", parameters.get("metric"))
    listed = listed.get("list", ()) if isinstance(listed, dict) else listed
    if "p" in parameters and not any(map(uses_p, listed if isinstance(listed, list) else [listed])):
        parameters["p"] = 2


def _record(name: str, *fields: object) -> Header:
    return {"record": name, "fields": list(fields)}


def _stream(header: Header, arrays: Arrays) -> Header:
    """Return a bounded memory's state. Records that are new start at zero."""
    # The values of dropped rows were left in their slots.
    centers = np.where(arrays["labels"][:, None] < 0, 0, arrays["centers"])
    memory = _record("Memory", centers.T.copy(), *(arrays[name] for name in _MEMORY))
    counts = arrays["class_counts"]
    if header["retention"] == "utility":
        known = (arrays[f"policy_{name}"] for name in _UTILITY)
        policy = _record("Utility", *known, Presence.start(len(counts)))
    else:
        policy = (
            _record("Radius", arrays["policy_z"])
            if header["retention"] == "radius"
            else _record("Window")
        )
    seen = np.array(divmod(header["rows_seen"], 2**32)[::-1], np.uint32)
    gravity = np.ones((), centers.dtype)  # It and the tie rule are set again for each chunk.
    return _record("State", memory, policy, counts, seen, header["metric"], gravity, "vote", True)


def _spheres_attributes(header: Header, arrays: Arrays) -> Header:
    """Return the attributes of an ``IHCClassifier``, which had a layout of its own."""
    centers = arrays["centers"]
    labels = arrays["labels"]
    classes = header["classes"]
    classes = {"objects": classes} if isinstance(classes, list) else classes
    categories = header["categories"] or [None] * centers.shape[1]
    pinned = []
    if header["retention"]:
        learned = _stream(header, arrays)
        # Which categories were common is not known, so a metric that has their profiles keeps all.
        if "profiles" in str(header["metric"]):
            pinned = [np.ones(len(known or ()), bool) for known in categories]
    else:
        n_classes = len(classes["objects"] if "objects" in classes else arrays[classes["array"]])
        counts = np.bincount(labels, minlength=n_classes).astype(np.int32)
        order = np.arange(len(centers), dtype=np.int32)
        ones = np.ones(len(centers), centers.dtype)
        learned = _record(
            "Spheres", centers, labels, arrays["radii"], ones, order, counts, header["metric"]
        )
    categories = [None if known is None else {"list": known} for known in categories]
    undecided = {"set": header.get("undecided", [])}
    # What the metric takes is filled in once it has been built.
    table = header["feature_names"], categories, centers.dtype, None, None, undecided
    return {
        "n_samples_seen_": header["rows_seen"],
        "schema": _record("Schema", "IHCClassifier", *table, [], classes, pinned),
        "learned": learned,
        "forgotten": arrays.get("forgotten", np.zeros(0, np.int64)),
        "row_names": header.get("row_names", _record("RowNames")),
    }


def upgraded(header: Header, arrays: Arrays) -> Header:
    """Return an old header in today's format. Arrays may stand in it as they are."""

    def upgrade(value: object) -> Any:
        if isinstance(value, list):
            return list(map(upgrade, value))
        if not isinstance(value, dict):
            return value
        value = {key: upgrade(item) for key, item in value.items()}
        if "kind" in value and "parameters" in value:
            _upgrade_parameters(value["parameters"])
            if "learned" not in value:
                value["learned"] = _spheres_attributes(value, arrays)
            elif value["kind"].endswith("EnsembleClassifier") and value["learned"]:
                value["learned"]["sharpness_"] = 1.0
        return _upgrade_metric(value) if value.keys() == {"metric", "fields"} else value

    return upgrade(header)


def with_marks(schema: Schema, marks: Any) -> Schema:
    """Move what was the parameter ``missing`` to the record of how the training file was read."""
    if marks is None:
        return schema
    reading = json.loads(schema.reading or "{}")
    reading["missing"] = [*reading.get("missing", ()), *np.array(marks, str, ndmin=1).tolist()]
    return dataclasses.replace(schema, reading=json.dumps(reading))
