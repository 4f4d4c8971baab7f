"""Validation, precision, and fitting that is all or nothing."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y, validate_data

from ihc_jax.common import as_finite
from ihc_jax.metrics import Metric, allows_nan, ready, takes_categories, with_columns
from ihc_jax.schema._categories import Categories, as_columns, encode, find_categories, is_missing


def working_dtype(data: DTypeLike, override: DTypeLike | None) -> np.dtype[Any]:
    """Return ``override``, else float32 for float32 data or on a TPU, else float64."""
    if override is None:
        narrow = np.dtype(data) in (np.float16, np.float32) or jax.default_backend() == "tpu"
        return np.dtype(np.float32 if narrow else np.float64)
    with contextlib.suppress(TypeError):
        if np.dtype(override) in (np.float32, np.float64):
            return np.dtype(override)
    raise ValueError(f"dtype must be float32, float64 or None, but is {override!r}.")


def precision(dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
    """Let JAX compute in ``dtype``, in this thread and for this block alone."""
    scope: contextlib.AbstractContextManager[Any] = jax.enable_x64(np.dtype(dtype) == np.float64)
    return scope


@contextlib.contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Put back the estimator's attributes if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def _refuse_missing_labels(y: Any) -> None:
    labels = np.asarray(y)
    if labels.dtype == object and labels.ndim == 1:
        missing = [is_missing(label) for label in labels]
        if any(missing):
            raise ValueError(f"y has no label at row {missing.index(True)}. Drop or label the row.")


def encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the sorted classes, and each label's position among them."""
    _refuse_missing_labels(y)
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(
            "y mixes labels that cannot be sorted, such as text and numbers. Give them one type."
        ) from error
    if classes.dtype.kind not in "biuU":
        check_classification_targets(classes[:20] if classes.dtype.kind != "f" else y)
    return classes, codes.astype(np.int32)


_NUMBERS = {"dtype": [np.float64, np.float32, np.float16], "ensure_all_finite": False}


def _encoded(
    estimator: BaseEstimator, X: Any, metrics: Sequence[Metric], *, reset: bool, learn: bool
) -> NDArray[Any] | None:
    """Return a table that is not plainly numeric as a matrix, with its column names checked.

    The categories are kept in ``estimator._categories``, which is ``None`` if there are none.
    """
    if reset:
        estimator._categories = None
    known = getattr(estimator, "_categories", None)
    columns = as_columns(X, always=known is not None)
    if not columns:
        return None
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if reset:
        known = find_categories(columns, allowed=all(takes_categories(m) for m in metrics))
    matrix, known = encode(columns, known or [None] * len(columns), learn=learn)
    if learn and any(categories is not None for categories in known):
        estimator._categories = known
    return matrix


def _unmasked(X: Any) -> Any:
    return np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else X


def _as_rows(
    estimator: BaseEstimator, X: NDArray[Any], dtype: DTypeLike, metrics: Sequence[Metric]
) -> NDArray[Any]:
    columns = getattr(estimator, "feature_names_in_", None)
    allow_nan = all(allows_nan(metric) for metric in metrics)
    return np.ascontiguousarray(as_finite(X, dtype, "X", allow_nan=allow_nan, columns=columns))


def training_rows(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    dtype: DTypeLike | None,
    metrics: Sequence[Metric],
    *,
    reset: bool = True,
    multi_output: bool = False,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Validate training data for all ``metrics``, and return ``X`` in the working precision.

    The result may share memory with the caller's ``X``. Categories become codes.
    """
    if (
        reset
        and _is_plain(X)
        and type(y) is np.ndarray
        and y.shape == X.shape[:1]
        and y.dtype.kind in "biuU"
    ):
        # scikit-learn's check would find nothing, and takes longer than a small search.
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_, estimator._categories = X.shape[1], None
        return _as_rows(estimator, X, working_dtype(X.dtype, dtype), metrics), y
    _refuse_missing_labels(y)
    table = _encoded(estimator, X, metrics, reset=reset, learn=True)
    options = {"multi_output": multi_output, **_NUMBERS}
    if table is None:
        X, y = validate_data(estimator, _unmasked(X), y, reset=reset, **options)
    else:
        X, y = check_X_y(table, y, estimator=estimator, **options)
    return _as_rows(estimator, X, working_dtype(X.dtype, dtype), metrics), y


def _is_plain(X: Any) -> bool:
    return (
        type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in (np.float32, np.float64)
    )


def needs_no_check(estimator: BaseEstimator, X: Any, dtype: DTypeLike) -> bool:
    """Tell whether ``X`` is finite rows of the fitted form. scikit-learn's check is slow."""
    return (
        _is_plain(X)
        and X.dtype == dtype
        and X.shape[1] == estimator.n_features_in_
        and estimator._categories is None
        and not hasattr(estimator, "feature_names_in_")
        and bool(np.isfinite(X).all())
    )


def query_rows(
    estimator: BaseEstimator, X: Any, dtype: DTypeLike, metrics: Sequence[Metric]
) -> NDArray[Any]:
    """Validate queries against what the estimator was fitted on, and return them in ``dtype``."""
    if needs_no_check(estimator, X, dtype):
        return np.ascontiguousarray(X)
    table = _encoded(estimator, X, metrics, reset=False, learn=False)
    if table is None:
        X = validate_data(estimator, _unmasked(X), reset=False, **_NUMBERS)
    else:
        X = check_array(table, estimator=estimator, **_NUMBERS)
    return _as_rows(estimator, X, dtype, metrics)


def for_table(estimator: BaseEstimator, metric: Metric, width: int) -> Metric:
    """Tell ``metric`` which columns ``training_rows`` turned into codes, and all their names."""
    categories = getattr(estimator, "_categories", None) or []
    coded = [column for column, known in enumerate(categories) if known is not None]
    return with_columns(metric, coded, getattr(estimator, "feature_names_in_", [""] * width))


def fitted_metric(
    estimator: BaseEstimator, metric: Metric, rows: NDArray[Any], y: NDArray[Any] | None
) -> Metric:
    """Fit ``metric`` to rows that ``training_rows`` gave, and make it ready to measure them."""
    width = rows.shape[1]
    return ready(for_table(estimator, metric, width).fit(rows, y), width, rows.dtype)


def categories_of(estimator: BaseEstimator) -> Categories:
    """Return the categories that ``training_rows`` found in each column."""
    return getattr(estimator, "_categories", None) or [None] * estimator.n_features_in_
