"""The weights of rows and of classes."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ..common import as_array, as_weights
from .columns import UNSEEN, finder


def row_weights(sample_weight: ArrayLike | None, n: int) -> ndarray:
    """Return checked weights at their own scale, on which whole numbers count copies."""
    given = 1 if sample_weight is None else sample_weight
    relative = as_weights(given, "sample_weight", n)
    return (relative > 0) * as_array(given, "sample_weight").astype(float)


def with_weight(weights: ndarray | None) -> ndarray | None:
    """Mark the rows whose weight is not 0, or return ``None`` if that is all of them."""
    return None if weights is None or weights.all() else weights > 0


def class_weights(given: object, classes: ndarray, sizes: ndarray) -> ndarray:
    """Return what the parameter ``class_weight`` gives to classes of these sizes."""
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return 1 / np.where(sizes > 0, sizes, 1)
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, but is {given!r}.")
    keys = list(given)
    values = as_array([*given.values(), 1], "class_weight")
    places = np.array([*map(finder(keys, "the classes"), classes.tolist())])
    # A fold may lack a class. But a key left over, beside a class left out, is a slip.
    if UNSEEN in places and (spare := {*range(len(keys))} - {*places.tolist()}):
        raise ValueError(
            f"class_weight has {keys[min(spare)]!r}, which is not a class, and lacks the class "
            f"{classes.tolist()[places.argmin()]!r}. Name the classes as they are in y."
        )
    return values[places]
