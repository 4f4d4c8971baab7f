"""What the estimators share."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from ihc_jax.common import as_labels, as_list, write_files
from ihc_jax.estimators.storage import content
from ihc_jax.metrics import Metric, Precomputed, allows_nan, resolve
from ihc_jax.schema import UNSEEN, Schema, adopt, finder, lock_attributes, reads, schema_for


def break_ties(values: NDArray[Any], winners: Any) -> NDArray[Any]:
    """Raise each winner's value by a rounding step wherever another class is tied with it."""
    place = np.arange(len(values)), winners
    is_tied = (values >= values[place][:, None]).sum(axis=1) > 1
    values[place] = np.where(is_tied, np.nextafter(values.max(axis=1), np.inf), values[place])
    return values


def is_precomputed(metric: Any) -> bool:
    return isinstance(metric, Precomputed) or (isinstance(metric, str) and metric == "precomputed")


def _replaced(metric: Any, path: str, value: Any) -> Metric:
    """Return a metric with another value for one of its fields, or for one of a field's own."""
    name, _, rest = path.partition("__")
    fields = dataclasses.fields(metric) if dataclasses.is_dataclass(metric) else ()
    if name not in (names := [field.name for field in fields if field.name[0] != "_"]):
        raise ValueError(f"The metric {metric!r} has no parameter {name!r}. It has {names}.")
    value = _replaced(getattr(metric, name), rest, value) if rest else value
    return dataclasses.replace(metric, **{name: value})


class Estimator(BaseEstimator):
    """An estimator whose methods are marked ``updates`` or ``reads``, and that has a schema."""

    _schema: Schema
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags, given = (
            super().__sklearn_tags__(),
            vars(self).get("metric", vars(self).get("metrics")),
        )
        with contextlib.suppress(ValueError):  # It is for fit to refuse a bad one.
            metrics = (
                [resolve(metric) for metric in as_list(given, "metrics")]
                if given is not None
                else []
            )
            tags.input_tags.allow_nan = bool(metrics) and all(map(allows_nan, metrics))
            tags.input_tags.pairwise = tags.input_tags.positive_only = any(
                map(is_precomputed, metrics)
            )
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn. ``metric__name`` gives the metric another field."""
        own = vars(self) | params
        # A callable with parameters of scikit-learn's kind sets its own.
        ours = "metric" in vars(self) and not hasattr(own["metric"], "set_params")
        for key in [key for key in params if ours and key.startswith("metric__")]:
            metric = resolve(params.get("metric", own["metric"]), own["p"])
            params["metric"] = _replaced(metric, key.removeprefix("metric__"), params.pop(key))
        return super().set_params(**params)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        lock_attributes(self)

    @reads
    def save(self, path: str | os.PathLike[str], *, row_names: bool = False) -> None:
        """Write the fitted model to ``path``, whole or not at all, and without pickle.

        :func:`ihc_jax.load` opens it. A metric or a weighting of your own cannot be saved.

        Parameters
        ----------
        path : str or Path
        row_names : bool, default False
            Whether to write the stored rows' names from the training DataFrame's index, which may
            be private. Without them, ``explain`` gives a row's position as its name.
        """
        write_files({Path(path): content(self, row_names)})

    def _describe(
        self, X: ArrayLike, y: ArrayLike, metrics: Sequence[Metric], dtype: DTypeLike | None
    ) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Adopt the schema of a labelled table. Return its rows, and its labels' codes."""
        schema, rows = schema_for(type(self).__name__, X, dtype, metrics)
        schema, codes = schema.label(y, len(rows))
        adopt(
            self,
            schema if isinstance(self, Classifier) else dataclasses.replace(schema, classes=None),
        )
        return rows, codes


class Classifier(ClassifierMixin, Estimator):
    """A classifier that reads the labels that it is scored on as it read those of its training."""

    classes_: NDArray[Any]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows of ``X`` that get their label in ``y``."""
        labels, predicted = as_labels(y), self.predict(X)
        if labels.dtype.kind in "OU":  # As a category is, a label is known in another letter case.
            classes = self.classes_.tolist()
            find = finder(classes, "y", any_case=True)
            strange = {
                label for label in {*labels.ravel().tolist()} - {*classes} if isinstance(label, str)
            }
            for label in strange:
                if (place := find(label)) != UNSEEN and isinstance(classes[place], str):
                    labels = np.where(labels == label, classes[place], labels)
        alike = labels.dtype.kind + predicted.dtype.kind in ("ii", "uu", "bb", "UU")
        if alike and sample_weight is None and labels.shape == predicted.shape != (0,):
            return float(np.mean(labels == predicted))
        from sklearn.metrics import accuracy_score  # Its checks take as long as a small search.

        return float(accuracy_score(labels, predicted, sample_weight=sample_weight))
