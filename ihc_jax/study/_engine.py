"""From a table, some metrics and some folds to scores. Every comparison runs through this."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import clone, is_regressor

from ihc_jax.common import as_finite, check_choice, precision
from ihc_jax.metrics import (
    PAPER_METRICS,
    Metric,
    MetricLike,
    Precomputed,
    refusal,
    resolve_all,
    symmetric,
    takes_categories,
)
from ihc_jax.schema import Schema, as_table, schema_for
from ihc_jax.search import TIE_RULES, Progress
from ihc_jax.study._scores import SCORES, score
from ihc_jax.tuning import (
    SCALINGS,
    Preparation,
    Split,
    as_gravities,
    check_encodable,
    predict_folds,
)

#: The paper's five metrics, in its order.
METRICS = PAPER_METRICS
#: The metrics that join them for a table with categories or missing values.
MIXED_METRICS = ("gower", "heom", "hvdm")
#: The paper's three algorithms: 1-NN, and IHC at two gravities.
GRAVITIES = (0, 1, 2)

Metrics = MetricLike | Iterable[MetricLike] | Mapping[str, MetricLike]


def by_label(metrics: Metrics) -> dict[str, Metric]:
    """Resolve the metrics, under the labels that the results will show."""
    if isinstance(metrics, Mapping):
        pairs = [(str(label), metric) for label, metric in metrics.items()]
    else:
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
        pairs = [(getattr(metric, "__name__", str(metric)), metric) for metric in listed]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"metrics must be one or more with distinct names, but are {[p[0] for p in pairs]}. "
            "A dict gives each a name of your choice."
        )
    return dict(zip(dict(pairs), resolve_all([metric for _, metric in pairs], 2), strict=True))


def checked_baselines(baselines: Any, metrics: Mapping[str, Metric]) -> dict[str, Any]:
    """Return the baselines under their labels, which must differ from the metrics'."""
    named = {} if baselines is None else baselines
    if not isinstance(named, Mapping):
        raise ValueError("baselines must be a dict from names to scikit-learn classifiers.")
    for name, model in named.items():
        usable = all(hasattr(model, method) for method in ("fit", "predict"))
        if (
            isinstance(model, type)
            or not usable
            or (hasattr(model, "__sklearn_tags__") and is_regressor(model))
        ):
            raise ValueError(
                f"The baseline {name!r} is {model!r}. Give an instance of a classifier."
            )
        if str(name) in metrics:
            raise ValueError(f"{name!r} names both a baseline and a metric. Rename one.")
    if named and any(isinstance(metric, Precomputed) for metric in metrics.values()):
        raise refusal("beside baselines")
    return {str(name): model for name, model in named.items()}


def distinct_gravities(gravities: ArrayLike) -> NDArray[np.float64]:
    """Return checked gravities. Each labels a row of the results, so none may recur."""
    values = as_gravities(gravities, np.float64)
    if len(np.unique(values)) < len(values):
        raise ValueError(f"gravities must be distinct numbers, but are {gravities!r}.")
    return values


class Data(NamedTuple):
    """Checked data, with categories as codes and NaN in any gaps, and the metrics to try on it."""

    rows: NDArray[Any]
    codes: NDArray[np.int32]
    levels: list[int]
    metrics: dict[str, Metric]
    classes: NDArray[Any]


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def default_metrics(X: Any) -> tuple[str, ...]:
    """Return the paper's metrics, and the mixed ones too for a table with categories or gaps."""
    mixed = _is_frame(X) and (
        any(column.kind == "category" for column in as_table(X).listed or [])
        or np.isnan(Schema.fit("The study", X)[1]).any()
    )
    return METRICS + MIXED_METRICS if mixed else METRICS


def checked_data(X: Any, y: ArrayLike, metrics: dict[str, Metric], dtype: DTypeLike | None) -> Data:
    """Validate a table, and tell the metrics that take categories which columns hold them."""
    # Each fold of a DataFrame is made fit for the metrics that need numbers.
    direct = [metric for metric in metrics.values() if takes_categories(metric) or not _is_frame(X)]
    schema, rows = schema_for("The study", X, dtype, direct, sort=True)
    told = {k: schema.tell(m) if takes_categories(m) else m for k, m in metrics.items()}
    if not all(map(takes_categories, metrics.values())):
        check_encodable(len(rows), schema.levels)
    schema, codes = schema.label(y, len(rows))
    return Data(rows, codes, schema.levels, told, schema.classes)


def _preparing(data: Data, scale: str | None) -> Callable[[Split], tuple[Any, Any]]:
    """Return a function that gives a fold's training and test rows as scaled numbers."""
    rows, gaps = data.rows, bool(np.isnan(data.rows).any())

    def prepared(split: Split) -> tuple[NDArray[Any], NDArray[Any]]:
        train, test = rows[split[0]], rows[split[1]]
        prepare = Preparation.fit(train, data.levels, scale, gaps=gaps)
        return prepare(train), as_finite(prepare(test), rows.dtype, "A scaled test fold")

    return prepared


def score_folds(
    data: Data,
    splits: list[Split],
    gravities: NDArray[np.float64],
    scale: str | None,
    ties: str,
    progress: Progress | None,
    baselines: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Score checked data. Metrics that take categories get the rows as they are."""
    check_choice(scale, "scale", SCALINGS)
    check_choice(ties, "ties", TIE_RULES)
    rows, codes, _, metrics, classes = data
    if not codes.any():
        raise ValueError(
            "y has only one class, so every setting is always right. Give two or more."
        )

    prepared = _preparing(data, scale)

    def raw(split: Split) -> tuple[NDArray[Any], NDArray[Any]]:
        return rows[split[0]], rows[split[1]]

    values = np.empty((len(metrics), len(gravities), len(splits), len(SCORES)))
    # A user's metric goes apart, since it may not be symmetric and would double the others' work.
    kinds = [
        (takes_categories(m) or isinstance(m, Precomputed), symmetric(m)) for m in metrics.values()
    ]
    for kind in dict.fromkeys(kinds):
        chosen, parts = np.array([one == kind for one in kinds]), raw if kind[0] else prepared
        members = list(itertools.compress(metrics.values(), chosen))
        with precision(rows.dtype):
            found = predict_folds(
                parts, codes, splits, members, gravities.astype(rows.dtype), ties, progress
            )
            for fold, (predicted, (_, test)) in enumerate(zip(found, splits, strict=True)):
                values[chosen, :, fold] = score(codes[test], predicted, len(classes))
    index = pd.MultiIndex.from_product(
        [list(metrics), gravities, range(len(splits))], names=["metric", "gravity", "fold"]
    )
    results = pd.DataFrame(values.reshape(len(index), -1), index, list(SCORES)).reset_index()
    if not baselines:
        return results
    others = score_baselines(data, splits, scale, baselines, progress)
    return pd.concat([results, others], ignore_index=True)


def score_baselines(
    data: Data,
    splits: list[Split],
    scale: str | None,
    baselines: Mapping[str, Any],
    progress: Progress | None,
    unprepared: Container[str] = (),
) -> pd.DataFrame:
    """Score other classifiers. Those named ``unprepared`` get a table with categories and gaps."""
    prepared, (rows, codes, levels, _, classes), found = _preparing(data, scale), data, []
    table = pd.DataFrame(rows).astype(dict.fromkeys(np.flatnonzero(levels).tolist(), "category"))
    for (name, model), (fold, split) in itertools.product(baselines.items(), enumerate(splits)):
        train, test = (
            [table.iloc[part] for part in split] if name in unprepared else prepared(split)
        )
        fresh = clone(model, safe=False)
        fresh.fit(train, classes[codes[split[0]]])
        predicted = pd.Index(classes).get_indexer(np.ravel(fresh.predict(test)))
        if predicted.shape != split[1].shape or predicted.min() < 0:
            raise ValueError(f"The baseline {name!r} must predict one of y's labels for each row.")
        found.append([name, np.nan, fold, *score(codes[split[1]], predicted, len(classes))])
        if progress:
            progress(1)
    return pd.DataFrame(found, columns=["metric", "gravity", "fold", *SCORES])
