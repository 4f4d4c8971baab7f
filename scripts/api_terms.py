"""The arguments and results that many estimators' methods share, for the API reference.

scikit-learn's conventions fix them, so they are written once here and not in every docstring.
"""

import inspect
from typing import Any

PARAMETERS = {
    "X": ("array or DataFrame of shape (n, features)", "One row for each example."),
    "y": ("array of shape (n,)", "Each row's label."),
    "Regressor.y": ("array of shape (n,) or (n, outputs)", "Each row's value or values."),
    "NearestNeighbors.y": ("array of shape (n,), optional", "Each row's class."),
    "Preparer.y": ("any, optional", "Taken so that it fits in a ``Pipeline``."),
    "sample_weight": ("array of shape (n,), optional", "How much each row counts."),
    "groups": ("array of shape (n,), optional", "Each row's group, which is left out whole."),
    "classes": ("array, optional", "Classes to know of before their first row arrives."),
    "path": ("str or Path", "The file to write. No extension is added."),
    "details": ("bool, default False", "Whether to add the rows' names, and another class's row."),
    "n_neighbors": ("int, optional", "By default the estimator's own."),
    "radius": ("float or array of shape (n,), optional", "By default the estimator's own."),
    "mode": ('{"connectivity", "distance"}', "Whether the entries are 1 or the distances."),
    "sort_results": ("bool, default False", "Whether each row's entries go nearest first."),
    "coverage": ("float, default 0.9", "The share of targets that the intervals are to hold."),
    "capacity": ("int", "The number of slots."),
    "max_classes": ("int", "The room for classes."),
    "dtype": ("dtype", "The rows' precision."),
    "z": ("float", "The estimator's parameter."),
    "spheres": ("Spheres", "The memory."),
    "x": ("array of shape (features,)", "The row that has arrived."),
    "Policy.y": ("int", "Its class code."),
    "key": ("JAX key", "For any random choice."),
    "move": ("function", "From an array with a value for each class to one under the new codes."),
    "input_features": ("array of str, optional", "The names of the columns that were fitted."),
    "params": ("keywords", "New values for arguments of the constructor."),
    "options": ("keywords", "Passed to the inner model's own method."),
}
_GRAPH = "sparse matrix of shape (n, training rows)"
RESULTS = {
    "fit": "The estimator itself, fitted.",
    "partial_fit": "The estimator itself, with the rows learned.",
    "forget": "The estimator itself, without those rows.",
    "test_then_train": "ndarray of shape (n,): the label predicted for each row.",
    "predict": "ndarray of shape (n,): a label for each row.",
    "PreparedRegressor.predict": "ndarray with a row for each of ``X``.",
    "PreparedRegressor.explain": "DataFrame, as in :meth:`KernelRegressor.explain`.",
    "KNNRegressor.predict": "ndarray of shape (n,), or (n, outputs) if ``y`` had several columns.",
    "KernelRegressor.predict": "ndarray of the shape of ``y``, with a row for each of ``X``.",
    "predict_interval": "The lower and the upper ends, each of the shape that ``predict`` gives.",
    "from_spheres": "A fitted model.",
    "encode": "ndarray of shape (n, inputs).",
    "predict_proba": "ndarray of shape (n, classes), in the order of ``classes_``.",
    "decision_function": "ndarray of shape (n, classes), or (n,) for two classes.",
    "explain": "DataFrame, under the index of ``X``, as in :meth:`IHCClassifier.explain`.",
    "novelty_pvalues": "ndarray of shape (n,): a p-value for each row.",
    "get_feature_names_out": "ndarray of str: a name for each column of the result.",
    "start": "The policy's first state.",
    "choose": "The policy's next state, and a slot or -1.",
    "recoded": "The policy's state under the new codes.",
    "score": "float, from 0 to 1.",
    "set_params": "The estimator itself.",
    "save": "Nothing.",
    "fit_resample": "The kept rows, of shape (kept, features), and their labels, of shape (kept,).",
    "FeatureWeighter.transform": "ndarray of shape (n, features).",
    "Preparer.transform": "ndarray of shape (n, features once categories are indicators).",
    "NearestNeighbors.transform": f"A {_GRAPH}.",
    "kneighbors_graph": f"A {_GRAPH}.",
    "radius_neighbors_graph": f"A {_GRAPH}.",
}


def add_shared_terms(app: Any, what: str, name: str, obj: Any, options: Any, lines: Any) -> None:
    """Give a method the fields that its own docstring leaves out."""
    if what != "method":
        return
    text, (*_, owner, method), added = "\n".join(lines), name.split("."), []
    for parameter in inspect.signature(obj).parameters:
        if parameter in PARAMETERS and f":param {parameter}:" not in text:
            own = f"{'Regressor' if owner.endswith('Regressor') else owner}.{parameter}"
            kind, meaning = PARAMETERS.get(own, PARAMETERS[parameter])
            added += [f":param {parameter}: {meaning}", f":type {parameter}: {kind}"]
    result = RESULTS.get(f"{owner}.{method}", RESULTS.get(method))
    if result and ":returns:" not in text:
        added.append(f":returns: {result}")
    fields = [
        i for i, line in enumerate(lines) if line.startswith((":param", ":returns", ".. rubric"))
    ]
    place = fields[0] if fields else len(lines)
    if added and fields and lines[place].startswith(":param") and added[-1].startswith(":returns"):
        examples = [i for i in fields if lines[i].startswith(".. rubric")]
        end = examples[0] if examples else len(lines)
        lines[end:end] = [added.pop(), ""]
    lines[place:place] = ["", *added, ""]
