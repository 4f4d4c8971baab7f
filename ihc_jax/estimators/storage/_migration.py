"""Files of formats 1 and 2, rewritten so that the models in them answer as they did."""

import math
from typing import Any

import numpy as np

from ihc_jax.estimators.storage._archive import FORMAT, Arrays, Header
from ihc_jax.metrics import uses_p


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


def _upgrade_stream(header: Header, arrays: Arrays) -> None:
    """Start the records that are new, and wipe what dropped rows left in their slots."""
    arrays["centers"] = np.where(arrays["labels"][:, None] < 0, 0, arrays["centers"])
    header["blank"] = ["policy_runs", "policy_absences", "policy_usual_votes", "policy_doubt"]
    # Which categories were common is not known, so a metric that has their profiles keeps all.
    if "profiles" in str(header["metric"]) and header["categories"]:
        header["pinned"] = [[True] * len(known or ()) for known in header["categories"]]


def upgraded(header: Header, arrays: Arrays) -> Header:
    """Return the header in the newest format. The arrays are changed in place."""

    def upgrade(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(upgrade, value))
        if not isinstance(value, dict):
            return value
        value = {key: upgrade(item) for key, item in value.items()}
        if "kind" in value and "parameters" in value:
            _upgrade_parameters(value["parameters"])
            if value["kind"].endswith("EnsembleClassifier") and value["learned"]:
                value["learned"]["sharpness_"] = 1.0
            if value.get("retention"):
                _upgrade_stream(value, arrays)
        return _upgrade_metric(value) if value.keys() == {"metric", "fields"} else value

    upgraded_header: Header = header if header["format"] == FORMAT else upgrade(header)
    return upgraded_header
