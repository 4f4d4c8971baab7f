"""A cross-validated comparison of metrics and gravities on any data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from ihc_jax.common import progress_bar, warn_ignored
from ihc_jax.schema import as_splits
from ihc_jax.study._engine import (
    GRAVITIES,
    Metrics,
    by_label,
    checked_baselines,
    checked_data,
    default_metrics,
    distinct_gravities,
    score_folds,
)
from ihc_jax.study._folds import folds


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
        Its scores come last, with its name as ``metric`` and NaN as ``gravity``.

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
    named = by_label(default_metrics(X) if metrics is None else metrics)
    values, data = distinct_gravities(gravities), checked_data(X, y, named, dtype)
    others = checked_baselines(baselines, named)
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
