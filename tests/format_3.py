"""The models in ``fixtures/format-3-*.npz``, and the questions whose answers stand beside them.

Version 0.2.0 fitted and saved each model, loaded it, and wrote ``format-3-answers.json``. Those
files stand for what users have stored, and are never written again.
"""

import numpy as np
import pandas as pd
from reference_tables import mixed_table
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

MIXED, Y = mixed_table(42)
MIXED.index = [f"tree {i}" for i in range(len(Y))]
NUMBERS = MIXED[["size", "age"]].fillna(0)
DATED = MIXED.assign(
    planted=pd.date_range("2021-03-01", periods=42, freq="53h", tz="Europe/Lisbon")
)
WIDE = np.sin(np.arange(42 * 5).reshape(42, 5) ** 1.5)
LONG = pd.DataFrame(np.sin(np.arange(1200).reshape(600, 2) ** 1.5), columns=["u", "v"])

#: Each kind of input, as the training rows and the queries.
TABLES = {
    "mixed": (MIXED, MIXED.assign(size=MIXED["size"] + 0.125)[:8]),
    "numbers": (NUMBERS, NUMBERS[:8] + 0.125),
    "float32": (NUMBERS.astype("float32"), NUMBERS[:8].astype("float32") + 0.125),
    "dated": (DATED, DATED.assign(size=DATED["size"] + 0.125)[:8]),
    "wide": (WIDE, WIDE[:8] + 0.0625),
    "places": (WIDE[:, :2], WIDE[:8, :2] + 0.0625),
    "long": (LONG, LONG[:8] + 0.0625),
    "sparse": (csr_array(WIDE * (WIDE > -0.2)), csr_array(WIDE[:8] ** 2 * (WIDE[:8] > 0))),
    "given": (cdist(WIDE, WIDE), cdist(WIDE[:8] + 0.0625, WIDE)),
}


def answers(model, table):
    """Return all that a model says of a table's queries, and then of more rows if it can learn."""
    queries = TABLES[table][1]
    found = _said(model, queries)
    can_learn = table not in ("sparse", "given") and not getattr(model, "_given", False)
    if hasattr(model, "partial_fit") and can_learn:
        model.partial_fit(queries, Y[1:9])
        found |= {f"after partial_fit: {k}": v for k, v in _said(model, queries).items()}
    if hasattr(model, "forget") and can_learn:
        model.forget([2, 30])
        found |= {f"after forget: {k}": v for k, v in _said(model, queries).items()}
    return found


def _said(model, queries):
    methods = ["predict", "predict_proba", "decision_function", "transform", "kneighbors"]
    methods += ["predict_interval", "encode"]
    found = {name: getattr(model, name)(queries) for name in methods if hasattr(model, name)}
    if hasattr(model, "explain") and not isinstance(getattr(model, "classes_", None), list):
        found |= {f"explain {k}": v for k, v in model.explain(queries, details=True).items()}
    names = [name for name in dir(model) if name[0] != "_" == name[-1]]
    public = {name: getattr(model, name, None) for name in names}
    found |= {k: v for k, v in public.items() if isinstance(v, np.ndarray | int | float)}
    plain = {k: v.toarray() if hasattr(v, "toarray") else np.asarray(v) for k, v in found.items()}
    return {k: v if v.dtype.kind in "biuf" else v.astype(str) for k, v in plain.items()}
