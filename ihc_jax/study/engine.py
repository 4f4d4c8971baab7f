"""From a table, some metrics and some folds to scores. Every comparison runs through this."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import clone, is_regressor

from ..common import (
    Progress,
    as_finite,
    as_labels,
    check_choice,
    check_integer,
    check_memory,
    listed,
    precision,
    progress_bar,
    scramble,
    warn_ignored,
)
from ..core.arrays import ratio
from ..datasets import STUDY
from ..dates import Dates
from ..estimators.columns import as_table
from ..estimators.schema import Schema, schema_for
from ..estimators.splits import as_splits
from ..functions.spheres import TIE_RULES
from ..metrics import Metric, MetricLike, Precomputed
from ..metrics.base import is_builtin
from ..metrics.names import PAPER_METRICS, resolve_all
from ..metrics.special import refusal
from ..models.folds import Split, as_gravities, predict_folds
from ..models.preparation import SCALINGS, Preparation, check_encodable

SCORES = ("f_score", "macro_f1", "accuracy")
SCORE_NAMES = {"f_score": "F-score", "macro_f1": "macro F1", "accuracy": "accuracy"}


def usual_ties(names: Iterable[str]) -> str:
    """Return the tie rule for some bundled sets. Only the paper's own take its rule."""
    return "last" if {*names} <= {*STUDY} else "vote"


def score(truth: ndarray, predicted: ndarray, n_classes: int, all_count: bool = False) -> ndarray:
    """Return the ``SCORES`` of each row of predicted codes, along a new last axis.

    Unless ``all_count``, classes count only if they are in ``truth``, as a fold may lack one. A
    class that is never predicted has precision 0, and one that never occurs has recall 0.
    """
    rows = predicted.reshape(-1, len(truth))
    cells = np.arange(len(rows))[:, None] * n_classes + rows
    actual = np.bincount(truth, minlength=n_classes)
    present = (actual > 0) | all_count

    def count(chosen: ndarray) -> ndarray:
        counts = np.bincount(chosen, minlength=len(rows) * n_classes)
        return counts.reshape(len(rows), n_classes)[:, present]

    right = count(cells[rows == truth])
    claimed = count(cells.ravel())
    precision = ratio(right, claimed).mean(axis=1)
    recall = ratio(right, actual[present]).mean(axis=1)
    scores = (
        ratio(2 * precision * recall, precision + recall),
        (2 * right / (claimed + actual[present])).mean(axis=1),
        right.sum(axis=1) / len(truth),
    )
    return np.stack(scores, axis=-1).reshape(*predicted.shape[:-1], len(SCORES))


def folds(
    y: ArrayLike,
    *,
    n_splits: int = 5,
    repeats: int = 30,
    seed: int = 0,
    groups: ArrayLike | None = None,
) -> list[Split]:
    """Split rows into repeated stratified folds, the same ones in every version of every library.

    Each repeat shuffles the rows of each class and deals them to the folds in turn, carrying on
    from one class to the next. A class may have fewer rows than there are folds. Given
    ``groups``, one value for each row, whole groups are dealt, each under its commonest class.

    Returns
    -------
    list of (train, test)
        ``repeats * n_splits`` pairs of ascending row indices. Fewer repeats give a prefix.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> splits = ihc.study.folds(list("aaaabb"), n_splits=2, repeats=1)
    >>> [len(test) for train, test in splits]
    [3, 3]
    """
    labels = as_labels(y)
    n_splits = check_integer(n_splits, "n_splits", 2)
    repeats = check_integer(repeats, "repeats")
    key = scramble(np.array([check_integer(seed, "seed", 0) % 2**64], np.uint64))
    if labels.ndim != 1 or len(labels) < n_splits:
        raise ValueError(
            f"{n_splits} folds need a flat y of at least {n_splits} rows, but y has shape "
            f"{labels.shape}. Give more rows, or ask for fewer folds."
        )
    check_memory(8 * len(labels) * n_splits * repeats, f"{repeats:,} repeats", "Ask for fewer.")
    # Classes go in order of appearance, so renaming them changes no fold.
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    rows = np.arange(len(labels))
    splits = []
    units = rows
    strata = first[codes]
    if groups is not None:
        units = number_values(groups, "groups", len(labels), sort=False)
        counts = (
            pd.DataFrame({"unit": units, "stratum": strata}).groupby(["unit", "stratum"]).size()
        )
        strata = np.array([stratum for _, stratum in counts.groupby("unit").idxmax()])
        if len(strata) < n_splits:
            raise ValueError(
                f"{n_splits} folds need at least {n_splits} groups, but there are {len(strata)}. "
                "Group the rows more finely."
            )
    for repeat in range(repeats):
        places = np.arange(len(strata), dtype=np.uint64)
        shuffle = scramble(scramble(key + np.uint64(repeat)) + places)
        dealt = (np.argsort(np.lexsort((shuffle, strata))) % n_splits)[units]
        splits += [(rows[dealt != fold], rows[dealt == fold]) for fold in range(n_splits)]
    return splits


def number_values(values: ArrayLike, name: str, n_rows: int, *, sort: bool) -> ndarray:
    """Number the distinct values of a column, in ascending order or in order of appearance."""
    if np.shape(values) != (n_rows,):
        raise ValueError(f"{name} has shape {np.shape(values)}. Give one value for each row.")
    codes = pd.factorize(pd.Series(values), sort=sort)[0]
    if codes.min() < 0:
        raise ValueError(
            f"{name} has no value at row {codes.argmin()}. Fill it in or drop the row."
        )
    return codes


def forward_folds(times: ndarray, n_splits: int = 5) -> list[Split]:
    """Cut time into ``n_splits + 1`` periods, and test each but the first on all that came before.

    Rows of the same time stay together.
    """
    periods = np.array_split(np.unique(times), n_splits + 1)[1:]
    return [(np.flatnonzero(times < p[0]), np.flatnonzero(np.isin(times, p))) for p in periods]


#: The paper's five metrics, in its order.
METRICS = PAPER_METRICS
#: The metrics that join them for a table with categories or missing values.
MIXED_METRICS = ("gower", "heom", "hvdm")
#: The paper's three algorithms: 1-NN, and IHC at two gravities.
GRAVITIES = (0, 1, 2)

Metrics = MetricLike | Iterable[MetricLike] | Mapping[str, MetricLike]


def _labelled(metrics: Metrics) -> dict[str, MetricLike]:
    if isinstance(metrics, Mapping):
        pairs = [(str(label), metric) for label, metric in metrics.items()]
    else:
        each = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        pairs = [(getattr(metric, "__name__", str(metric)), metric) for metric in each]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"metrics must be one or more with distinct names, but are {[p[0] for p in pairs]}. "
            "A dict gives each a name of your choice."
        )
    return dict(pairs)


def by_label(metrics: Metrics, baselines: object = None) -> dict[str, Metric]:
    """Resolve the metrics, under the labels that the results will show."""
    if not (given := _labelled(metrics)) and not baselines:
        raise ValueError("metrics must be one or more, unless there are baselines.")
    return dict(zip(given, resolve_all(list(given.values()), 2) if given else [], strict=True))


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


def contestants(
    metrics: Metrics, gravities: ndarray, ties: str, baselines: Any, estimator: Any
) -> tuple[dict[str, Metric], dict[Any, Any]]:
    """Return the metrics for our own rule, and the models that are fitted on each fold.

    Those are any baselines, after any ``estimator`` under each label, gravity, and mark of whether
    that metric takes the table unprepared.
    """
    given = _labelled(metrics)
    named = by_label(given, baselines)
    others = checked_baselines(baselines, named)
    if estimator is None:
        return named, others
    checked_baselines({"estimator=": estimator}, named)
    # A pipeline's parameters have the names of their steps before them.
    keys = {key.rpartition("__")[2]: key for key in getattr(estimator, "get_params", dict)()}
    rule = {} if ties == "vote" else {"ties": ties}
    if lacking := {"metric", "gravity", *rule} - {*keys}:
        raise ValueError(f"estimator lacks a parameter that the study sets: {listed(lacking)}.")
    grid = {}
    for (label, metric), gravity in itertools.product(given.items(), gravities.tolist()):
        settings = {"metric": metric, "gravity": gravity} | rule
        model = clone(estimator).set_params(**{keys[k]: value for k, value in settings.items()})
        grid[label, gravity, named[label]._takes_categories] = model
    return {}, grid | others


def distinct_gravities(gravities: ArrayLike) -> ndarray:
    """Return checked gravities. Each labels a row of the results, so none may recur."""
    values = as_gravities(gravities, np.float64)
    if len(np.unique(values)) < len(values):
        raise ValueError(f"gravities must be distinct numbers, but are {gravities!r}.")
    return values


class Data(NamedTuple):
    """Checked data, with categories as codes and NaN in any gaps, and the metrics to try on it."""

    rows: ndarray
    codes: ndarray
    levels: list[int]
    metrics: dict[str, Metric]
    classes: ndarray
    dates: Mapping[int, Dates]


def _is_frame(X: ArrayLike) -> bool:
    return hasattr(X, "columns")


def default_metrics(X: ArrayLike) -> tuple[str, ...]:
    """Return the paper's metrics, and the mixed ones too for a table with categories or gaps."""
    mixed = _is_frame(X) and (
        any(column.kind == "category" for column in as_table(X).listed or [])
        or np.isnan(Schema.fit("The study", X)[1]).any()
    )
    return METRICS + MIXED_METRICS if mixed else METRICS


def checked_data(
    X: ArrayLike, y: ArrayLike, metrics: dict[str, Metric], dtype: DTypeLike | None
) -> Data:
    """Validate a table, and tell the metrics that take categories which columns hold them."""
    # Each fold of a DataFrame is made fit for the metrics that need numbers.
    direct = [metric for metric in metrics.values() if metric._takes_categories or not _is_frame(X)]
    schema, rows = schema_for("The study", X, dtype, direct, sort=True)
    told = {k: schema.tell(m) if m._takes_categories else m for k, m in metrics.items()}
    if not all(metric._takes_categories for metric in metrics.values()):
        check_encodable(len(rows), schema.levels)
    schema, codes = schema.label(y, len(rows))
    return Data(rows, codes, schema.levels, told, schema.classes, schema.dates)


def _preparing(data: Data, scale: str | None) -> Callable[[Split], tuple[Any, Any]]:
    """Return a function that gives a fold's training and test rows as scaled numbers."""
    rows = data.rows
    gaps = bool(np.isnan(data.rows).any())

    def prepared(split: Split) -> tuple[ndarray, ndarray]:
        train = rows[split[0]]
        test = rows[split[1]]
        prepare = Preparation.fit(train, data.levels, scale, gaps=gaps)
        return prepare(train), as_finite(prepare(test), rows.dtype, "A scaled test fold")

    return prepared


def score_folds(
    data: Data,
    splits: list[Split],
    gravities: ndarray,
    scale: str | None,
    ties: str,
    progress: Progress,
    baselines: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Score checked data. Metrics that take categories get the rows as they are."""
    check_choice(scale, "scale", SCALINGS)
    check_choice(ties, "ties", TIE_RULES)
    rows, codes, _, metrics, classes, _ = data
    if not codes.any():
        raise ValueError(
            "y has only one class, so every setting is always right. Give two or more."
        )

    prepared = _preparing(data, scale)

    def raw(split: Split) -> tuple[ndarray, ndarray]:
        return rows[split[0]], rows[split[1]]

    values = np.empty((len(metrics), len(gravities), len(splits), len(SCORES)))
    # A user's metric goes apart, since it may not be symmetric and would double the others' work.
    kinds = [
        (m._takes_categories or isinstance(m, Precomputed), is_builtin(m)) for m in metrics.values()
    ]
    for kind in dict.fromkeys(kinds):
        chosen = np.array([one == kind for one in kinds])
        parts = raw if kind[0] else prepared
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
    results = pd.DataFrame(values.reshape(-1, len(SCORES)), index, list(SCORES)).reset_index()
    if not baselines:
        return results
    others = score_baselines(data, splits, scale, baselines, progress)
    return pd.concat([results, others], ignore_index=True) if metrics else others


def score_baselines(
    data: Data,
    splits: list[Split],
    scale: str | None,
    baselines: Mapping[str, Any],
    progress: Progress,
    unprepared: Container[str] = (),
) -> pd.DataFrame:
    """Score other classifiers. Those named ``unprepared`` get a table with categories and gaps."""
    prepared = _preparing(data, scale)
    rows, codes, levels, _, classes, dates = data
    found = []
    table = pd.DataFrame(rows).astype(dict.fromkeys(np.flatnonzero(levels).tolist(), "category"))
    for place, spelling in dates.items():
        table[place] = spelling.shown(rows[:, place])
    for (key, model), (fold, split) in itertools.product(baselines.items(), enumerate(splits)):
        name, gravity, raw = key if isinstance(key, tuple) else (key, np.nan, key in unprepared)
        train, test = [table.iloc[part] for part in split] if raw else prepared(split)
        fresh = clone(model, safe=False)
        fresh.fit(train, classes[codes[split[0]]])
        predicted = pd.Index(classes).get_indexer(np.ravel(fresh.predict(test)))
        if predicted.shape != split[1].shape or predicted.min() < 0:
            raise ValueError(f"The baseline {name!r} must predict one of y's labels for each row.")
        found.append([name, gravity, fold, *score(codes[split[1]], predicted, len(classes))])
        progress(1)
    return pd.DataFrame(found, columns=["metric", "gravity", "fold", *SCORES])


def compare(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metrics: Metrics | None = None,
    gravities: ArrayLike = GRAVITIES,
    cv: Any = None,
    scale: str | None = "range",
    ties: str = "vote",
    seed: int = 0,
    repeats: int = 30,
    groups: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    progress: bool = True,
    baselines: Mapping[str, Any] | None = None,
    estimator: Any = None,
) -> pd.DataFrame:
    """Cross-validate the hypersphere classifier for every metric and gravity, on the same folds.

    Parameters
    ----------
    X : array or DataFrame of shape (n, features)
        A DataFrame may have categories and missing values. Metrics that take categories get it as
        it is. For the others, a :class:`Preparer` is fitted to the training rows of each fold.
    y : array of shape (n,)
    metrics : list or dict of metrics, optional
        Names, metric objects or JAX functions. A dict's keys label them in the result. By default
        the paper's five, with Gower, HEOM and HVDM if ``X`` has categories or missing values.
    gravities : list of float, default (0, 1, 2)
        Gravity 0 is 1-NN.
    cv : splitter or list of (train, test), optional
        A scikit-learn splitter, or pairs of row indices. By default :func:`folds`, which split
        rows as the paper does. For an estimate on new rows, use :func:`recommend`.
    scale : {"range", "unit", "standard", None}, default "range"
        Each training fold is mapped to [-1, 1], to [0, 1], or to mean 0 and variance 1, or is left
        alone. Its test fold gets the same mapping, unclipped. A constant column has span 1.
    ties : {"vote", "first", "last"}, default "vote"
    seed : int, default 0
        Of the default folds.
    repeats : int, default 30
        Of the default folds, five to a repeat.
    groups : array of shape (n,), optional
        Rows with one value are never on both sides of a fold.
    dtype : {"float32", "float64"}, optional
        By default float32 for float32 data and on a TPU, and float64 otherwise.
    progress : bool, default True
        Whether a run of over a second shows a progress bar.
    baselines : dict from names to scikit-learn classifiers, optional
        Each is cloned and fitted on every fold, to the same prepared rows as the paper's metrics.
        Its scores come last, with its name as ``metric`` and NaN as ``gravity``. With
        ``metrics=[]`` the baselines run alone.
    estimator : scikit-learn classifier, optional
        A rule of your own, in place of ours. It needs the parameters ``metric`` and ``gravity``,
        and is fitted on every fold for each pair of them. It gets each metric as you gave it.

    Returns
    -------
    DataFrame
        One row for each ``metric``, ``gravity`` and ``fold``, with three scores from 0 to 1:
        ``f_score``, the harmonic mean of macro precision and macro recall; ``macro_f1``; and
        ``accuracy``. Macro averages are over the classes in the test fold, and a class that is
        never predicted has precision 0.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = ihc.datasets.load("iris")
    >>> results = ihc.study.compare(X, y, metrics=["manhattan"], repeats=2, progress=False)
    >>> results.shape, bool(results["f_score"].mean() > 0.9)
    ((30, 6), True)
    """
    metrics = default_metrics(X) if metrics is None else metrics
    values = distinct_gravities(gravities)
    named, others = contestants(metrics, values, ties, baselines, estimator)
    data = checked_data(X, y, named, dtype)
    for name, value, default in ("seed", seed, 0), ("repeats", repeats, 30):
        if cv is not None and value != default:
            warn_ignored(name, value, "it serves the default folds, and cv replaces them.")
    splits = (
        folds(data.codes, repeats=repeats, seed=seed, groups=groups)
        if cv is None
        else as_splits(cv, data.rows, data.codes, groups)
    )
    with progress_bar(progress, len(splits) * (len(named) + len(others)), "compare", "fold") as bar:
        return score_folds(data, splits, values, scale, ties, bar, others)
