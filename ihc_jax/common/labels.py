"""Class labels of any type, kept apart exactly."""

import numbers
import re
import sys

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

_GAP = re.compile(
    r"\??|na[nt]?|#?n/?a|n\.a\.|<na>|-nan|null|none|missing|\\n|[-–—.]+|"
    r"#((div/0|value|ref|num|null)!|name\?)",
    re.IGNORECASE,
)


def is_gap(cell: object) -> bool:
    """Tell whether a cell would be missing among numbers or dates. Among text it may be text."""
    return bool(_GAP.fullmatch(str(cell).strip()))


def is_missing(value: object) -> bool:
    """Tell whether ``value`` is ``None``, a NaN, or one of pandas' markers."""
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def as_labels(y: ArrayLike | None, name: str = "y") -> ndarray:
    """Return labels as an array in which different labels differ. None may be missing."""
    labels = np.asarray(y)
    labels = labels.astype(object) if labels.dtype.kind == "T" else labels
    # NumPy gives a list one type, by which 1 and "1" would be equal, and NaN would be text.
    given = np.asarray(y, object) if isinstance(y, list | tuple) else labels
    if isinstance(y, np.ma.MaskedArray) and y.mask.any():
        given = np.where(y.mask, np.array(None), labels)
    if given.dtype == object:
        values = given.ravel().tolist()
        kinds = set(map(type, values))
        missing = [] if kinds <= {str, int, bool} else list(map(is_missing, values))
    else:
        missing = (labels != labels).ravel() if labels.dtype.kind in "fmM" else []
    if np.any(missing):
        raise ValueError(
            f"{name} has no label at row {np.argmax(missing)}, but NaN or None. "
            "Drop or label the row."
        )
    if given.dtype != object:
        return labels
    text = {issubclass(kind, str | bytes) for kind in kinds}
    if len(text) > 1:
        one_of_each = {isinstance(value, str | bytes): value for value in values[::-1]}
        raise ValueError(
            f"The labels mix text and numbers, such as {one_of_each[True]!r} and "
            f"{one_of_each[False]!r}. Give them one type."
        )
    if not all(issubclass(kind, numbers.Real | np.bool) for kind in kinds):
        return labels if labels is given or labels.ravel().tolist() == values else given
    numeric = np.array(values).reshape(given.shape)
    if numeric.dtype == object or numeric.ravel().tolist() != [
        value.item() if isinstance(value, np.generic) else value for value in values
    ]:
        raise ValueError(f"{name} holds numbers that no one type keeps apart. Give them as text.")
    return numeric


def encode_labels(labels: ndarray) -> tuple[ndarray, ndarray]:
    """Return the sorted classes of what ``as_labels`` gave, and each label's place among them."""
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError("The labels cannot be sorted. Give them as text or as numbers.") from error
    return classes, codes.astype(np.int32)
