"""What a model file may hold, and the name that each thing has there.

A name in the file never changes. To rename something in the code, change its other side here.
"""

from typing import Any

from ihc_jax import metrics, tuning
from ihc_jax.schema import RowNames, Schema
from ihc_jax.search import Index
from ihc_jax.spheres import Spheres
from ihc_jax.tuning import kernel

METRICS: dict[str, Any] = {
    name: kind
    for name in metrics.__all__
    if isinstance(kind := getattr(metrics, name), type) and kind is not metrics.Metric
}

#: The name in the file of each field of a metric or a retention policy.
FIELDS = {
    "weights": "weights",
    "scales": "scales",
    "p": "p",
    "categorical": "categorical",
    "metrics": "metrics",
    "_prescale": "shrink",
    "_inverse_spread": "stretch",
    "_centre": "centre",
    "_whitening": "whitening",
    "_levels": "levels",
    "_n_levels": "n_levels",
    "_profiles": "profiles",
    "z": "z",
    "utilities": "utilities",
    "surprises": "surprises",
    "gap": "gap",
    "trust": "trust",
    "drift": "drift",
    "lead": "lead",
    "runs": "runs",
    "absences": "absences",
    "usual_votes": "usual_votes",
    "doubt": "doubt",
}

#: The name in the file of each field of a stream's memory.
MEMORY = {
    "columns": "centers",
    "labels": "labels",
    "radii": "radii",
    "enemies": "rivals",
    "hits": "hits",
    "trials": "trials",
    "order": "order",
    "positions": "positions",
    "class_sizes": "class_sizes",
}

#: The classes of plain data, with the attributes to pass to each, in order, to make it again.
RECORDS: dict[str, tuple[Any, str]] = {
    "Encoding": (kernel.Encoding, "sources fills scaling knots ranks indicated signed"),
    "Index": (Index, "metric points labels lasting"),
    "KernelModel": (kernel.KernelModel, "encoding fits link indices labels"),
    "LinearMap": (tuning.LinearMap, "standardise matrix"),
    "Link": (kernel.Link, "slopes offsets"),
    "Member": (tuning.Member, "spheres gravity temperature stored"),
    "OneOf": (metrics.OneOf, "members which"),
    "Preparation": (tuning.Preparation, "fills sources indicated coded scaling"),
    "Projection": (kernel.Projection, "axes edges weights"),
    "RankMap": (tuning.RankMap, "columns weights"),
    "RidgeVote": (kernel.RidgeVote, "projection centers noise votes"),
    "RowNames": (RowNames, "positions plain_names"),
    "Scaling": (tuning.Scaling, "low span centre spread edge"),
    "Schema": (
        Schema,
        "owner names categories dtype takes_categories allows_nan undecided declared classes"
        " pinned reading",
    ),
    "SphereVote": (kernel.SphereVote, "projection centers offsets temperature votes"),
    "Spheres": (Spheres, "centers labels radii accuracy order class_counts metric"),
}

#: The private attributes that estimators learn, by their names in the file. A public attribute
#: cannot be renamed, and is saved under its own name.
ATTRIBUTES = {
    "class_counts": "_class_counts",
    "class_totals": "_class_totals",
    "codes": "_codes",
    "index": "_index",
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
    "row_names": "_row_names",
    "rows": "_rows",
    "schema": "_schema",
    "targets": "_targets",
    "weights": "_weights",
}
