"""How an estimator holds its schema and the rest of what it learned, which change in one step."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.utils.validation import check_is_fitted

from ihc_jax.metrics import Metric, allows_nan, takes_categories
from ihc_jax.schema._schema import Schema

Method = TypeVar("Method", bound=Callable[..., Any])

#: The lock of each estimator that is being written to. It is kept here so that models pickle.
_LOCKS: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_FINDING = threading.Lock()


class Memo(dict[Any, Any]):
    """What has been worked out from a model since it last learned. A pickle holds none of it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


def _twin(estimator: Any, attributes: dict[str, Any]) -> Any:
    twin = object.__new__(type(estimator))
    twin.__dict__ = attributes
    return twin


def read_only(tree: Any) -> Any:
    """Lock a pytree's arrays and return it. An edit would change a model, unchecked."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ndarray):
            leaf.flags.writeable = False
    return tree


def lock_attributes(estimator: Any) -> None:
    """Make an estimator's public fitted arrays, and those of its metric, read-only."""
    for name, value in vars(estimator).items():
        if name[-1] == "_" and isinstance(value, np.ndarray | Metric):
            read_only(value)


def updates(method: Method) -> Method:
    """Run a method on a copy of the estimator, whose attributes then replace its own at once.

    Writers take turns, and one that fails changes nothing. It must change no array in place.
    """

    @functools.wraps(method)
    def update(self: Any, *arguments: Any, **options: Any) -> Any:
        with _FINDING:
            lock = _LOCKS.setdefault(id(self), threading.RLock())
        with lock:
            before = dict(vars(self))
            draft = _twin(self, dict(before))
            result = method(draft, *arguments, **options)
            lock_attributes(draft)
            meanwhile = {k: v for k, v in list(vars(self).items()) if v is not before.get(k, draft)}
            self.__dict__ = vars(draft) | meanwhile  # A parameter may have been set.
        return self if result is draft else result

    return cast(Method, update)


def reads(method: Method) -> Method:
    """Run a method on the fitted estimator as it is now, whatever other threads then learn."""

    @functools.wraps(method)
    def read(self: Any, *arguments: Any, **options: Any) -> Any:
        if "_schema" not in (attributes := vars(self)):  # Beside one query, the check is slow.
            check_is_fitted(self, "_schema")
            attributes = vars(self)
        return method(_twin(self, attributes), *arguments, **options)

    return cast(Method, read)


def adopt(estimator: Any, schema: Schema) -> None:
    """Give an estimator a schema, and the attributes that scikit-learn expects of it."""
    estimator._schema, estimator.n_features_in_ = schema, schema.width
    vars(estimator).pop("feature_names_in_", None)
    if schema.names:
        estimator.feature_names_in_ = np.array(schema.names, object)
    if schema.classes is not None:
        estimator.classes_ = schema.classes


def schema_for(
    owner: str, X: Any, dtype: DTypeLike | None, metrics: Sequence[Metric], sort: bool = False
) -> tuple[Schema, NDArray[Any]]:
    """Describe a training table that all these metrics must be able to measure."""
    return Schema.fit(
        owner,
        X,
        dtype,
        takes_categories=all(map(takes_categories, metrics)),
        allows_nan=all(map(allows_nan, metrics)),
        sort=sort,
    )
