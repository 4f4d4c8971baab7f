"""Estimators as headers and arrays: their parameters, and what they have learned."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from ihc_jax.common._files import Content
from ihc_jax.estimators.storage._archive import FORMAT, Arrays, Header, read, writer
from ihc_jax.estimators.storage._migration import upgraded
from ihc_jax.estimators.storage._names import ATTRIBUTES
from ihc_jax.estimators.storage._spheres import describe_spheres, restore_spheres
from ihc_jax.estimators.storage._values import as_tuples, decode, encode
from ihc_jax.schema import RowNames, lock_attributes

#: The kind of model that has a layout of its own.
_SPHERES = "ihc_jax.IHCClassifier"
#: These serve ``fit`` alone. If one is an object, such as a splitter, its ``repr`` is saved.
_FIT_ONLY = ("cv", "scoring", "random_state")


def _kind(model: Any) -> Any:
    """Return the library's class that a model is, or derives from."""
    ours = [kind for kind in type(model).__mro__ if kind.__module__.startswith("ihc_jax.")]
    if not ours:
        raise ValueError(
            f"{model!r} is not an estimator of ihc_jax, and cannot be saved without pickle."
        )
    return ours[0]


def _encode(name: str, value: Any, arrays: Arrays, row_names: bool) -> Any:
    if isinstance(value, BaseEstimator):
        return {"model": _describe(value, arrays, row_names)}
    if name == "dtype" and value is not None:
        return np.dtype(value).name
    try:
        return encode(value, arrays)
    except ValueError:
        if name not in _FIT_ONLY:
            raise
        return repr(value)


def _describe(model: Any, arrays: Arrays, row_names: bool) -> Header:
    """Return the header of a model, fitted or not."""
    if "_row_names" in vars(model) and not row_names:
        model = copy.copy(model)
        model._row_names = RowNames()
    kind, own = f"ihc_jax.{_kind(model).__name__}", vars(model)
    parameters = {name: own[name] for name in _kind(model)().get_params(deep=False)}
    # A parameter that is an estimator serves as a pattern, and any rows in it are not the model's.
    parameters = {k: clone(v) if isinstance(v, BaseEstimator) else v for k, v in parameters.items()}
    if kind == _SPHERES:
        parameters = {name: as_tuples(value) for name, value in parameters.items()}
    header = {
        "kind": kind,
        "format": FORMAT,
        "parameters": {
            name: _encode(name, value, arrays, row_names) for name, value in parameters.items()
        },
    }
    if kind == _SPHERES and "_schema" in own:
        return header | describe_spheres(model, arrays)
    learned = {name: value for name, value in own.items() if name[0] != "_" == name[-1]}
    learned.pop("metric_", None)  # It is the index's.
    learned |= {key: own[name] for key, name in ATTRIBUTES.items() if name in own}
    return header | {
        "learned": {k: _encode(k, value, arrays, row_names) for k, value in learned.items()}
    }


def content(model: Any, row_names: bool) -> Content:
    """Return the content of a fitted model's file."""
    arrays: Arrays = {}
    return writer(_describe(model, arrays, row_names), arrays)


def _restore(header: Header, arrays: Arrays, kinds: Mapping[str, Any]) -> Any:
    def values(named: dict[str, Any]) -> dict[str, Any]:
        return {
            name: _restore(value["model"], arrays, kinds)
            if isinstance(value, dict) and "model" in value
            else decode(value, arrays)
            for name, value in named.items()
        }

    model = kinds[header["kind"]](**values(header["parameters"]))
    if header["kind"] == _SPHERES and "learned" not in header:
        restore_spheres(model, header, arrays)
    else:
        for key, value in values(header["learned"]).items():
            vars(model)[key if key[0] != "_" == key[-1] else ATTRIBUTES[key]] = value
        if "index" in header["learned"]:
            model.metric_ = model._index.metric
    lock_attributes(model)
    return model


def restore(path: str | os.PathLike[str], estimators: Iterable[type]) -> Any:
    """Return the model that ``path`` holds, which is made of these classes."""
    kinds = {f"ihc_jax.{kind.__name__}": kind for kind in estimators}
    header, arrays = read(Path(path), kinds)
    try:
        with np.errstate(all="ignore"):
            return _restore(upgraded(header, arrays), arrays, kinds)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or was changed after it was saved ({error!r}). Restore it, or "
            "save the model again."
        ) from error
