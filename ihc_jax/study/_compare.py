"""Cross-validated comparisons of metrics and gravities, on any data or on the paper's."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator

from ihc_jax import datasets as bundled
from ihc_jax._checks import as_finite, check_choice, check_integer
from ihc_jax._progress import progress_bar
from ihc_jax._votes import TIE_RULES
from ihc_jax.estimators._base import encode_labels, precision, training_rows
from ihc_jax.estimators._categories import as_columns
from ihc_jax.estimators._folds import Split, as_splits, predict_folds
from ihc_jax.estimators._grid import as_gravities
from ihc_jax.metrics import Gower, Metric, MetricLike, resolve
from ihc_jax.search._dispatch import Progress, in_threads, usable_threads
from ihc_jax.study._folds import folds
from ihc_jax.study._preparation import Preparation, count_levels
from ihc_jax.study._scaling import SCALINGS
from ihc_jax.study._scores import SCORES, score

#: The paper's five metrics, in its order.
METRICS = ("euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d")
#: The metrics that join them for a table with categories or missing values.
MIXED_METRICS = ("gower", "heom", "hvdm")
#: The paper's three algorithms: 1-NN, and IHC at two gravities.
GRAVITIES = (0, 1, 2)

Metrics = MetricLike | Iterable[MetricLike] | Mapping[str, MetricLike]


def _by_label(metrics: Metrics) -> dict[str, Metric]:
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
    return {label: resolve(metric) for label, metric in pairs}


def _as_gravities(gravities: ArrayLike) -> NDArray[np.float64]:
    values = as_gravities(gravities, np.float64)
    if len(np.unique(values)) < len(values):
        raise ValueError(f"gravities must be distinct numbers, but are {gravities!r}.")
    return values


class _Data(NamedTuple):
    """Checked data, with categories as codes and NaN in any gaps, and the metrics to try on it."""

    rows: NDArray[Any]
    codes: NDArray[np.int32]
    levels: list[int]
    metrics: dict[str, Metric]


def default_metrics(X: Any) -> tuple[str, ...]:
    """Return the paper's metrics, and the mixed ones too for a table with categories or gaps."""
    if not isinstance(X, pd.DataFrame):
        return METRICS
    kinds = [column.kind for column in as_columns(X, always=False) or []]
    return METRICS + MIXED_METRICS if "category" in kinds or X.isna().any(axis=None) else METRICS


def _checked(X: Any, y: ArrayLike, metrics: dict[str, Metric], dtype: DTypeLike | None) -> _Data:
    reader, listed = BaseEstimator(), [*metrics.values()]
    if isinstance(X, pd.DataFrame):  # Each fold is made fit for the metrics that need numbers.
        listed = [metric for metric in listed if metric._takes_categories] or [Gower()]
    rows, labels = training_rows(reader, X, y, dtype, listed)
    levels = count_levels(reader, X)
    coded = [column for column, count in enumerate(levels) if count]
    names = getattr(reader, "feature_names_in_", [""] * len(levels))
    told = {k: m._for_table(coded, names) if m._takes_categories else m for k, m in metrics.items()}
    return _Data(rows, encode_labels(labels)[1], levels, told)


def _score_folds(
    data: _Data,
    splits: list[Split],
    gravities: NDArray[np.float64],
    scale: str | None,
    ties: str,
    progress: Progress | None,
) -> pd.DataFrame:
    """Score checked data. Metrics that take categories get the rows as they are."""
    check_choice(scale, "scale", SCALINGS)
    check_choice(ties, "ties", TIE_RULES)
    rows, codes, levels, metrics = data
    if not codes.any():
        raise ValueError(
            "y has only one class, so every setting is always right. Give two or more."
        )

    gaps = bool(np.isnan(rows).any())

    def raw(split: Split) -> tuple[NDArray[Any], NDArray[Any]]:
        return rows[split[0]], rows[split[1]]

    def prepared(split: Split) -> tuple[NDArray[Any], NDArray[Any]]:
        train, test = raw(split)
        prepare = Preparation.fit(train, levels, scale, gaps=gaps)
        return prepare(train), as_finite(prepare(test), rows.dtype, "A scaled test fold")

    values = np.empty((len(metrics), len(gravities), len(splits), len(SCORES)))
    mixed = np.array([metric._takes_categories for metric in metrics.values()])
    for parts, chosen in (prepared, ~mixed), (raw, mixed):
        if not (members := list(itertools.compress(metrics.values(), chosen))):
            continue
        with precision(rows.dtype):
            found = predict_folds(
                parts, codes, splits, members, gravities.astype(rows.dtype), ties, progress
            )
            for fold, (predicted, (_, test)) in enumerate(zip(found, splits, strict=True)):
                values[chosen, :, fold] = score(codes[test], predicted, int(codes.max()) + 1)
    index = pd.MultiIndex.from_product(
        [list(metrics), gravities, range(len(splits))], names=["metric", "gravity", "fold"]
    )
    return pd.DataFrame(values.reshape(len(index), -1), index, list(SCORES)).reset_index()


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
        A scikit-learn splitter, or pairs of row indices. By default :func:`folds`.
    scale : {"range", "unit", "standard", None}, default "range"
        Each training fold is mapped to [-1, 1], to [0, 1], or to mean 0 and variance 1, or is left
        alone. Its test fold gets the same mapping, unclipped. A constant column has span 1.
    ties : {"vote", "first", "last"}, default "vote"
    seed, repeats : int, default 0 and 30
        Of the default folds, five to a repeat.
    groups : array of shape (n,), optional
        Passed to a splitter.
    dtype : {"float32", "float64"}, optional
        By default float32 for float32 data and on a TPU, and float64 otherwise.
    progress : bool, default True
        Whether a run of over a second shows a progress bar.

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
    named = _by_label(default_metrics(X) if metrics is None else metrics)
    values, data = _as_gravities(gravities), _checked(X, y, named, dtype)
    if cv is None and groups is not None:
        raise ValueError(
            "The default folds ignore groups. Pass cv=folds(y, groups=groups), or a splitter such "
            "as GroupKFold."
        )
    splits = (
        folds(data.codes, repeats=repeats, seed=seed)
        if cv is None
        else as_splits(cv, data.rows, data.codes, groups)
    )
    with progress_bar(progress, len(splits) * len(named), "compare", "fold") as bar:
        return _score_folds(data, splits, values, scale, ties, bar)


@contextlib.contextmanager
def _shared(bar: Progress | None) -> Iterator[Progress]:
    """Let several threads advance ``bar``, and stop each at its next step after the block."""
    lock, left = threading.Lock(), threading.Event()

    def advance(steps: int) -> None:
        if left.is_set():
            raise CancelledError
        with lock:
            if bar:
                bar(steps)

    try:
        yield advance
    finally:
        left.set()


def run(
    *,
    repeats: int = 30,
    ties: str = "last",
    seed: int = 0,
    datasets: Iterable[str] = bundled.STUDY,
    scale: str | None = "range",
    dtype: DTypeLike | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rerun the study of Lopes and Ribeiro: 15 data sets, 5 metrics, 3 gravities and 150 folds.

    The defaults are our reading of the paper's protocol. The other arguments are those of
    :func:`compare`, and ``datasets`` names the bundled sets to use.

    Returns
    -------
    DataFrame
        The columns of :func:`compare`, after a ``dataset`` column.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.study.run(repeats=1, datasets=["iris"], progress=False).columns.tolist()
    ['dataset', 'metric', 'gravity', 'fold', 'f_score', 'macro_f1', 'accuracy']
    """
    named, values = _by_label(METRICS), _as_gravities(GRAVITIES)
    names = [datasets] if isinstance(datasets, str) else list(datasets)
    data = {name: _checked(*bundled.load(name), named, dtype) for name in names}
    if not data:
        raise ValueError("datasets is empty. Name at least one of ihc_jax.datasets.NAMES.")
    total = len(data) * len(named) * 5 * check_integer(repeats, "repeats")
    results: dict[str, pd.DataFrame] = {}
    with progress_bar(progress, total, "study", "fold") as bar, _shared(bar) as advance:

        def one(name: str) -> dict[str, pd.DataFrame]:
            splits = folds(data[name].codes, repeats=repeats, seed=seed)
            return {name: _score_folds(data[name], splits, values, scale, ties, advance)}

        # One data set is prepared and compiled, mostly on one core, while another is computed.
        in_threads(one, list(data), min(2, usable_threads()), results.update)
    return pd.concat(results, names=["dataset"]).reset_index("dataset").reset_index(drop=True)
