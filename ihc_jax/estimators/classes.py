"""Reading a user's ``y``, and keeping the classes as more of them arrive."""

from collections.abc import Set
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..common import as_labels, encode_labels


def check_targets(owner: str, y: ndarray | None, n: int) -> None:
    """Refuse a ``y`` that lacks a value for each of ``n`` rows. The words are scikit-learn's."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if y.shape[:1] != (n,):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n} rows, and y has shape "
            f"{y.shape}. Give one value for each row."
        )


def read_labels(owner: str, y: ArrayLike, n: int) -> ndarray:
    """Return a class label for each of ``n`` rows."""
    labels: Any = None if y is None else as_labels(y)
    check_targets(owner, labels, n)
    return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)


def _classes_of(labels: ndarray) -> tuple[ndarray, ndarray]:
    classes, codes = encode_labels(labels)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("y contains infinity. Drop or label those rows.")
    if classes.dtype.kind not in "biuUS":
        check_classification_targets(classes[:20] if classes.dtype.kind != "f" else labels)
    return classes, codes


def _places(known: ndarray, labels: ndarray) -> ndarray | None:
    """Return the places of labels that are all known, and of the same kind."""
    if labels.dtype.kind != known.dtype.kind or labels.dtype == object:
        return None
    places = np.minimum(np.searchsorted(known, labels), len(known) - 1)
    return places.astype(np.int32) if (known[places] == labels).all() else None


def merge_classes(
    known: ndarray | None, labels: ndarray, declared: ArrayLike | None = None
) -> tuple[ndarray, ndarray]:
    """Return the sorted classes, with any ``known`` or ``declared``, and the labels' codes."""
    declared = list(declared) if isinstance(declared, Set) else declared
    named = [] if declared is None or not np.size(declared) else [as_labels(declared, "classes")]
    if known is not None and all(_places(known, group.ravel()) is not None for group in named):
        codes = _places(known, labels)
        if codes is not None:
            return known, codes
    own, codes = _classes_of(labels)
    groups = [own, *(_classes_of(group.ravel())[0] for group in named)]
    groups = groups if known is None else [known, *groups]
    if len(groups) == 1:
        return own, codes
    # As Python's values they compare exactly, where NumPy would first give them one type.
    values = [*dict.fromkeys(value for group in groups for value in group.tolist())]
    merged = as_labels(values)
    if merged.dtype.kind in "biuf":  # The first type stays, if it holds them all.
        with np.errstate(all="ignore"):
            same = merged.astype(groups[0].dtype)
        merged = same if same.tolist() == values else merged
    else:
        merged = np.concatenate(groups)
    classes = np.unique(merged)
    return classes, np.searchsorted(classes, own.astype(classes.dtype)).astype(np.int32)[codes]


def narrowed(labels: ndarray) -> ndarray:
    """Return labels in a type that does not show how long one was that is no longer among them."""
    return np.array(labels.tolist()) if labels.dtype.kind in "US" else labels
