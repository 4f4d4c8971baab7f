"""Input checks shared by the whole library. Each error names its cause and its cure."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .arrays import AnyArray, abstract, as_own_array, needs_jax, stays_on_device
from .dtypes import needs_float64
from .labels import is_missing
from .memory import check_memory
from .messages import warn

_FOR_TABLES = (
    "A table with text or categories goes to an estimator, such as "
    "ihc_jax.KNNClassifier(metric='gower').fit(X, y), which has kneighbors and metric_. "
    "ihc_jax.study.Preparer().fit_transform(X) turns it into numbers."
)
#: The most classes that codes may run to. Each takes a place in every query's result.
MAX_CLASSES = 2**27
#: Rounding is harmless to integers that are this many of its steps apart.
_SAFE_GAP = 1000


def as_array(values: Any, name: str, in_place: bool = False) -> AnyArray:
    """Return ``values`` as an array of real numbers. If ``in_place``, it may stay on devices."""
    if not in_place and stays_on_device(values):
        reachable = values.is_fully_addressable or values.is_fully_replicated
        values = np.asarray(values) if reachable else values
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        values = np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "tocsr"):
        raise ValueError(f"{name} is a sparse matrix. Convert it with {name}.toarray().")
    if hasattr(values, "columns") and hasattr(values, "dtypes"):  # polars would give days.
        for column, dtype in zip(values.columns, values.dtypes, strict=True):
            if str(dtype).lower().startswith(("date", "time", "duration")):
                raise ValueError(
                    f"{name} has dates or times in column {column!r}. Convert it to numbers."
                )
    try:
        array = as_own_array(values)
        if array.dtype == object:
            if any(isinstance(value, np.datetime64 | np.timedelta64) for value in array.flat):
                raise ValueError("it holds dates or times")
            array = np.where(np.frompyfunc(is_missing, 1, 1)(array), np.nan, array)
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers: {error}. {_FOR_TABLES}"
        ) from error
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(
            f"{name} must hold real numbers, but its dtype is {array.dtype}. Encode it first. "
            + _FOR_TABLES
        )
    if not hasattr(values, "dtype") or values.dtype == object:
        check_mixed_integers(values, array, name)
    return array


def check_mixed_integers(given: Any, array: AnyArray, name: str) -> None:
    """Do as ``check_integers_fit`` does, for integers that floats or gaps made an ``array`` of."""
    if type(array) is np.ndarray and array.dtype == np.float64 and (abs(array) >= 2**53).any():
        rows = getattr(given, "iter_rows", None)  # Those of polars
        given = [*rows()] if rows else given.astype(object) if hasattr(given, "iloc") else given
        for cells in np.array(given, object).reshape(len(array) if array.ndim else 1, -1).T:
            whole = [cell for cell in cells if isinstance(cell, numbers.Integral)]
            check_integers_fit(np.array(whole), np.float64, name)


def as_matrices(arrays: Mapping[str, AnyArray], *, allow_nan: bool) -> list[AnyArray]:
    """Return the named arrays as finite matrices of one width and one float type.

    Integers become JAX's default float, and half precision becomes float32.
    """
    floats = [a.dtype for a in arrays.values() if jnp.issubdtype(a.dtype, jnp.floating)]
    wide = not floats or np.float64 in floats or needs_float64(*arrays.values())
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)
    first = next(iter(arrays))
    for name, array in arrays.items():
        if array.ndim != 2 or array.shape[1] == 0:
            raise ValueError(
                f"{name} must have shape (rows, features) with at least one feature, but has shape "
                f"{array.shape}. Use reshape(-1, 1) for one feature or reshape(1, -1) for one row."
            )
        if array.shape[1] != arrays[first].shape[1]:
            raise ValueError(
                f"{name} has {array.shape[1]} features but {first} has {arrays[first].shape[1]}. "
                "Give both the same columns."
            )
    return [as_finite(a, dtype, name, allow_nan=allow_nan) for name, a in arrays.items()]


def _has_close_values(values: AnyArray) -> bool:
    """Tell whether two integers of a column differ by little more than float64 rounds them."""
    ordered = np.sort(values, axis=0)
    gaps = np.diff(ordered.astype(np.uint64), axis=0)  # It wraps round to the true gap.
    steps = np.spacing(np.abs(ordered[1:].astype(float)))
    return bool(((gaps > 0) & (steps > 1) & (gaps < _SAFE_GAP * steps)).any())


def check_integers_fit(values: AnyArray, dtype: DTypeLike, name: str) -> None:
    """Refuse whole numbers, such as times, whose gaps float64 would blur.

    float32 is used for them only if the caller chose it, so that gets a warning.
    """
    narrow = np.dtype(dtype) == np.float32
    floats = values.dtype == np.float64
    if values.size == 0 or not (values.dtype.kind in "iu" or (floats and narrow)):
        return
    exact = 2 ** (np.finfo(dtype).nmant + 1)
    if values.max().item() <= exact and values.min().item() >= -exact:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        lost = values.astype(dtype).astype(values.dtype) != values
        if floats:  # Beside a column of fractions, one of integers becomes floats too.
            lost &= (abs(values) < 2**53) & ~(values % 1 > 0).any(axis=0)
    if not lost.any():
        return
    fault = (
        f"{name} has integers such as {int(values[lost][0])} that {np.dtype(dtype)} rounds, so "
        "rows that differ may seem equal. Subtract the column's least value first"
    )
    if narrow:
        warn(f"{fault}, or compute in float64: with jax.enable_x64(), or an estimator's dtype.")
    elif _has_close_values(values):
        raise ValueError(f"{fault}, or drop the column if it is an ID.")


def as_finite(
    matrix: AnyArray,
    dtype: DTypeLike,
    name: str,
    *,
    allow_nan: bool = False,
    columns: Sequence[str] | None = None,
    first_row: int = 0,
) -> AnyArray:
    """Cast ``matrix`` to ``dtype``, refusing any value that is not finite there."""
    if needs_jax(matrix):
        cast = matrix.astype(dtype)
        if (
            abstract(cast)
            or not (bad := jnp.isinf(cast) if allow_nan else ~jnp.isfinite(cast)).any()
        ):
            return cast
        first_row = int(bad.any(axis=1).argmax())  # This row alone is fetched, to be refused.
        is_first = (np.arange(len(matrix)) == first_row)[:, None]
        matrix = np.asarray(jnp.where(is_first, matrix, 0).sum(axis=0))[None]
    with np.errstate(over="ignore"):
        cast = matrix.astype(dtype, copy=False)
    check_integers_fit(matrix, cast.dtype, name)
    good = ~np.isinf(cast) if allow_nan else np.isfinite(cast)
    if good.all():
        return cast
    row, column = (int(i) for i in np.unravel_index(np.argmin(good), good.shape))
    label = "" if columns is None else f" ({columns[column]!r})"
    place = f"at row {first_row + row}, column {column}{label}, counting from 0"
    value = matrix[row, column]
    if np.isnan(value) and name == "y":
        raise ValueError(f"y contains NaN {place}. Drop the row.")
    if np.isnan(value):
        raise ValueError(
            f"{name} contains NaN {place}. Impute or drop missing values, or use a metric that "
            "defines them: 'gower', 'heom' or 'hvdm'."
        )
    if np.isinf(value):
        raise ValueError(f"{name} contains infinity {place}. Clip the value or drop the row.")
    raise ValueError(
        f"{name} contains {value:g} {place}, which is too large for {np.dtype(dtype)}. "
        "Rescale the column or compute in float64."
    )


def as_codes(
    y: ArrayLike, n: int, n_classes: int | None, in_place: bool = False
) -> tuple[AnyArray, int]:
    """Return ``y`` as int32 codes, and the number of classes."""
    codes = as_array(y, "y", in_place)
    if codes.shape != (n,):
        raise ValueError(f"y has shape {codes.shape} but X has {n} rows. Give one code for each.")
    advice = "Encode labels with np.unique(y, return_inverse=True), or use IHCClassifier."
    if jnp.issubdtype(codes.dtype, jnp.floating):
        raise ValueError(
            f"y must hold integer class codes, but its dtype is {codes.dtype}. {advice}"
        )
    unknown = needs_jax(codes) and abstract(codes)
    if n_classes is None:
        if unknown:
            raise ValueError("n_classes is required when y is traced. Pass it as a Python int.")
        n_classes = max(int(codes.max()), 0) + 1
    n_classes = check_classes(n_classes, "n_classes")
    if not unknown and not 0 <= int(codes.min()) <= int(codes.max()) < n_classes:
        raise ValueError(
            f"y must hold codes from 0 to {n_classes - 1}, but runs from {codes.min()} to "
            f"{codes.max()}. {advice}"
        )
    return codes.astype(np.int32), n_classes


def as_weights(values: ArrayLike | None, name: str, n: int) -> AnyArray:
    """Return a weight for each row, with 1 as the largest, or ``None`` if none are given."""
    if values is None:
        return None
    weights = as_array(values, name)
    if weights.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {weights.shape} but X has {n} rows. Give one for each.")
    if needs_jax(weights):
        return jnp.broadcast_to(weights / jax.lax.stop_gradient(weights.max()), n)
    weights = weights.astype(np.float64)
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(f"{name} must be finite and not negative. Mend it, or drop those rows.")
    if not weights.any():
        raise ValueError(f"{name} is zero for every row. Give at least one a positive weight.")
    return np.broadcast_to(weights / weights.max(), n)


def check_classes(count: object, name: str) -> int:
    """Return a checked number of classes."""
    cure = "Number the classes from 0, with np.unique(y, return_inverse=True)."
    if (count := check_integer(count, name)) > MAX_CLASSES:
        raise ValueError(
            f"Class codes up to {count - 1:,} are past the limit of {MAX_CLASSES:,} classes. {cure}"
        )
    check_memory(24 * count, f"The counts of {count:,} classes", cure)
    return count


def check_integer(value: object, name: str, minimum: int = 1) -> int:
    """Return ``value`` as an ``int`` of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, but is {value!r}.")
    return int(value)


def check_choice(value: object, name: str, choices: Sequence[Any]) -> None:
    """Refuse a ``value`` that is not among ``choices``."""
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, but is {value!r}.")


def as_list(values: Any, name: str, *, may_be_empty: bool = False) -> list[Any]:
    """Return the candidates for one setting. A single value is a list of one."""
    if isinstance(values, Mapping | set):
        raise ValueError(f"{name} is a {type(values).__name__}. Give a list.")
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not (listed or may_be_empty):
        raise ValueError(f"{name} is empty. Give at least one.")
    return listed


def as_scalar(value: Any, name: str, dtype: DTypeLike) -> AnyArray:
    """Return ``value`` as one finite number of ``dtype``. A traced value has its shape checked."""
    if type(value) in (int, float) and abs(value) < 1e38:  # The common case, and worth sparing.
        return np.array(value, dtype)
    number = (
        as_array(value, name) if isinstance(value, numbers.Real | np.ndarray | jax.Array) else None
    )
    if number is not None and number.shape == ():
        with np.errstate(over="ignore"):
            number = number.astype(dtype)
        if needs_jax(number) or np.isfinite(number):
            return number
    raise ValueError(f"{name} must be one finite number, but is {value!r}.")


def check_defined(distances: AnyArray) -> None:
    """Refuse results in which a metric gave NaN. A CPU's kernels give that as minus infinity."""
    if needs_jax(distances) and abstract(distances):
        return
    if not (as_own_array(distances) > -np.inf).all():
        raise ValueError(
            "The metric returned NaN for a pair of rows. Make it return a number for every pair, "
            "equal rows and rows of zeros included."
        )


def check_result(queries: AnyArray, each: int, copies: int = 2) -> None:
    """Before any work, refuse a result of ``each`` numbers to a query if it cannot be held."""
    if not needs_jax(queries):
        needed = copies * len(queries) * each * queries.dtype.itemsize
        check_memory(needed, f"The result for {len(queries):,} queries", "Ask in smaller batches.")
