"""Cross-validated comparisons of metrics and gravities, on any data or on the paper's."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator

from ihc_jax import datasets as bundled
from ihc_jax._checks import as_finite, as_scalar, check_choice, check_integer
from ihc_jax._progress import progress_bar
from ihc_jax._votes import TIE_RULES
from ihc_jax.estimators._base import encode_labels, precision, training_rows
from ihc_jax.estimators._folds import predict_folds
from ihc_jax.metrics import Metric, MetricLike, resolve
from ihc_jax.search._dispatch import Progress
from ihc_jax.study._folds import Split, as_splits, folds
from ihc_jax.study._scaling import SCALINGS, rescale
from ihc_jax.study._scores import SCORES, score

#: The paper's five metrics, in its order.
METRICS = ("euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d")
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
    listed = np.atleast_1d(np.asarray(gravities, object))
    values = np.array([as_scalar(gravity, "Each gravity", np.float64) for gravity in listed])
    if len(values) == 0 or len(np.unique(values)) < len(values):
        raise ValueError(f"gravities must be one or more distinct numbers, but are {gravities!r}.")
    return values


def _score_folds(
    X: NDArray[Any],
    codes: NDArray[np.int32],
    splits: list[Split],
    metrics: dict[str, Metric],
    gravities: NDArray[np.float64],
    scale: str | None,
    ties: str,
    progress: Progress | None,
) -> pd.DataFrame:
    """Score checked data."""
    check_choice(scale, "scale", SCALINGS)
    check_choice(ties, "ties", TIE_RULES)

    def parts(split: Split) -> tuple[NDArray[Any], NDArray[Any]]:
        train, test = rescale(X[split[0]], X[split[1]], scale)
        return train, as_finite(test, X.dtype, "A scaled test fold", allow_nan=True)

    with precision(X.dtype):
        predictions = predict_folds(
            parts, codes, splits, [*metrics.values()], gravities.astype(X.dtype), ties, progress
        )
        scores = [
            score(codes[test], predicted, int(codes.max()) + 1)
            for predicted, (_, test) in zip(predictions, splits, strict=True)
        ]
    index = pd.MultiIndex.from_product(
        [list(metrics), gravities, range(len(splits))], names=["metric", "gravity", "fold"]
    )
    values = np.stack(scores, axis=2).reshape(len(index), len(SCORES))
    return pd.DataFrame(values, index, list(SCORES)).reset_index()


def _checked(
    X: ArrayLike, y: ArrayLike, metrics: dict[str, Metric], dtype: DTypeLike | None
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    rows, labels = training_rows(BaseEstimator(), X, y, dtype, [*metrics.values()])
    return rows, encode_labels(labels)[1]


def compare(
    X: ArrayLike,
    y: ArrayLike,
    *,
    metrics: Metrics = METRICS,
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
    X : array of shape (n, features)
    y : array of shape (n,)
    metrics : list or dict of metrics, default the paper's five
        Names, metric objects or JAX functions. A dict's keys label them in the result.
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
    named, values = _by_label(metrics), _as_gravities(gravities)
    rows, codes = _checked(X, y, named, dtype)
    if cv is None and groups is not None:
        raise ValueError(
            "The default folds ignore groups. Pass a splitter too, such as GroupKFold."
        )
    splits = (
        folds(codes, repeats=repeats, seed=seed)
        if cv is None
        else as_splits(cv, rows, codes, groups)
    )
    with progress_bar(progress, len(splits) * len(named), "compare", "fold") as bar:
        return _score_folds(rows, codes, splits, named, values, scale, ties, bar)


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
    results = {}
    with progress_bar(progress, total, "study", "fold") as bar:
        for name, (rows, codes) in data.items():
            splits = folds(codes, repeats=repeats, seed=seed)
            results[name] = _score_folds(rows, codes, splits, named, values, scale, ties, bar)
    return pd.concat(results, names=["dataset"]).reset_index("dataset").reset_index(drop=True)
