"""An estimator changes in one step, so other threads never see it half updated."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..common import PyTree, using_jobs
from ..metrics import Metric

Method = TypeVar("Method", bound=Callable[..., Any])
#: The lock of each estimator that is being written to. It is kept here so that models pickle.
_LOCKS: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_FINDING = threading.Lock()


class Memo(dict[Any, Any]):
    """What has been worked out from a model since it last learned. A pickle holds none of it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


def _twin(estimator: BaseEstimator, attributes: dict[str, Any]) -> Any:
    twin = object.__new__(type(estimator))
    twin.__dict__ = attributes
    return twin


def read_only(tree: PyTree) -> Any:
    """Lock a pytree's arrays and return it. An edit would change a model, unchecked."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ndarray):
            leaf.flags.writeable = False
    return tree


def lock_attributes(estimator: BaseEstimator) -> None:
    """Make an estimator's public fitted arrays, and those of its metric, read-only."""
    for name, value in vars(estimator).items():
        if name[-1] == "_" and isinstance(value, np.ndarray | Metric):
            read_only(value)


def _call(method: Callable[..., Any], estimator: Any, arguments: Any, options: Any) -> Any:
    if (n_jobs := vars(estimator).get("n_jobs")) is None:
        return method(estimator, *arguments, **options)
    with using_jobs(n_jobs):
        return method(estimator, *arguments, **options)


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
            result = _call(method, draft, arguments, options)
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
        return _call(method, _twin(self, attributes), arguments, options)

    return cast(Method, read)
