"""What the estimators share."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from ..common import (
    as_array,
    as_finite,
    as_labels,
    as_list,
    check_choice,
    check_integer,
    working_dtype,
    write_files,
)
from ..cpu.sparse import power_of
from ..metrics import Metric, MetricLike, Precomputed, resolve
from ..metrics.names import resolve_with, uses_p
from ..models.encoding import TrainingRows
from ..models.groups import as_groups
from ._weights import row_weights, with_weight
from .classes import check_targets
from .columns import UNSEEN, finder
from .locks import lock_attributes, reads
from .schema import Schema, adopt, schema_for
from .storage import content


def break_ties(values: ndarray, winners: ndarray) -> ndarray:
    """Raise each winner's value by a rounding step wherever another class is tied with it."""
    place = np.arange(len(values)), winners
    is_tied = (values >= values[place][:, None]).sum(axis=1) > 1
    values[place] = np.where(is_tied, np.nextafter(values.max(axis=1), np.inf), values[place])
    return values


def pooled_proba(
    logits: ndarray, class_sizes: ndarray, band: float, dtype: DTypeLike, sharpness: Any = 1
) -> ndarray:
    """Return the softmax. Classes within ``band`` of the best are tied, and the largest wins."""
    best = logits.max(axis=1, keepdims=True)
    is_tied = logits >= best - band
    shares = softmax(sharpness * np.where(is_tied, best, logits), axis=1)
    return break_ties(shares.astype(dtype), np.where(is_tied, class_sizes, -1).argmax(axis=1))


def is_precomputed(metric: MetricLike) -> bool:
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
        tags = super().__sklearn_tags__()
        given = vars(self).get("metric", vars(self).get("metrics"))
        with contextlib.suppress(ValueError):  # It is for fit to refuse a bad one.
            metrics = (
                [resolve(metric) for metric in as_list(given, "metrics")]
                if given is not None
                else []
            )
            tags.input_tags.allow_nan = bool(metrics) and all(
                metric._allows_nan for metric in metrics
            )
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

    def _to_save(self) -> dict[str, Any]:
        """Return the attributes, without any that ``_restored`` makes again."""
        return {name: value for name, value in vars(self).items() if name != "metric_"}

    def _restored(self) -> None:
        """Finish a model whose attributes have just been loaded."""
        if index := vars(self).get("_index"):
            self.metric_ = index.metric

    @reads
    def save(self, path: str | os.PathLike[str], *, row_names: bool = False) -> None:
        """Write the fitted model to ``path``, whole or not at all, and without pickle.

        :func:`ihc_jax.load` opens it. A metric or a weighting of your own cannot be saved: pickle
        such a model. The file opens in every later release, where a pickle belongs to this one.
        It holds the whole table of ``"vdm"`` or ``"hvdm"``, values by classes, so with thousands of
        classes saving needs far more memory than fitting.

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
    ) -> tuple[ndarray, ndarray]:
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

    classes_: ndarray

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows of ``X`` that get their label in ``y``."""
        labels = as_labels(y.toarray() if issparse(y) else y)  # type: ignore[union-attr]
        predicted = self.predict(X)
        # As a category is, a label is known in another letter case.
        if labels.dtype.kind in "OU" and predicted.ndim == 1:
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
            return float((labels == predicted).reshape(len(labels), -1).all(axis=1).mean())
        from sklearn.metrics import accuracy_score  # Its checks take as long as a small search.

        return float(accuracy_score(labels, predicted, sample_weight=sample_weight))


_ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
_NAMES_OF_P = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


class HasMetric(Estimator):
    """An estimator with the parameters and attributes of ``sklearn.neighbors``."""

    metric: MetricLike
    p: float
    metric_params: Mapping[str, Any] | None
    algorithm: str
    leaf_size: int
    n_jobs: int | None
    #: The parameters on which what was learned rests.
    _LASTING = tuple[str, ...](["metric", "p", "metric_params", "dtype"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(ValueError):
            tags.input_tags.sparse = bool(power_of(resolve(self.metric, self.p), 1))
        return tags

    def _resolved(self) -> Metric:
        """Check the parameters, and return the metric."""
        check_choice(self.algorithm, "algorithm", _ALGORITHMS)
        check_integer(self.leaf_size, "leaf_size")
        self._note_settings()
        return resolve_with(self.metric, self.p, self.metric_params)

    def _note_settings(self) -> None:
        self._begun_with = {name: getattr(self, name) for name in self._LASTING}

    def _to_save(self) -> dict[str, Any]:
        """Write the settings that were fitted. A later ``set_params`` has had no effect yet."""
        return super()._to_save() | vars(self).get("_begun_with", {})

    def _restored(self) -> None:
        super()._restored()
        self._note_settings()

    def _effective(self) -> tuple[Any, dict[str, Any]]:
        metric, p, given, *_ = self._begun_with.values()
        parameters = dict(given or {})
        if not uses_p(metric):
            return metric, parameters
        p = parameters.pop("p", p)
        weights = parameters.pop("w", None)
        if weights is None and p in _NAMES_OF_P:
            return _NAMES_OF_P[p], parameters
        return metric, parameters | {"p": p, "w": weights}

    @property
    @reads
    def effective_metric_(self) -> Any:
        """As in scikit-learn: ``metric``, or the name of Minkowski's distance at its ``p``."""
        return self._effective()[0]

    @property
    @reads
    def effective_metric_params_(self) -> dict[str, Any]:
        """The parameters of ``effective_metric_``."""
        return self._effective()[1]


class TakesTables(Estimator):
    """An estimator that encodes a raw table for itself, whatever the order of its rows."""

    dtype: DTypeLike | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _describe_table(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[TrainingRows, Any]:
        """Adopt the schema. Return all the rows, and a classifier's codes of their labels."""
        schema, rows = Schema.fit(type(self).__name__, X, self.dtype, sort=True)
        weights = row_weights(sample_weight, len(rows))
        codes = None
        if isinstance(self, Classifier):
            schema, codes = schema.label(y, len(rows), present=with_weight(weights))
        adopt(self, schema)
        groups = as_groups(groups, y)
        return TrainingRows(rows, weights, groups, schema.coded, schema.dates), codes


def read_values(owner: str, y: ArrayLike | None, rows: ndarray) -> tuple[ndarray, tuple[int, ...]]:
    """Return a regressor's targets as columns, and the shape of one row's.

    They are float32 only if both they and the rows are.
    """
    given: Any = None if y is None else as_array(y, "y")
    check_targets(owner, given, len(rows))
    if given.ndim > 2 or given.size == 0:
        raise ValueError(f"y has shape {given.shape}. Give a vector, or a column for each output.")
    dtype = np.result_type(rows.dtype, working_dtype(given.dtype, None))
    return as_finite(given.reshape(len(rows), -1), dtype, "y").copy(), given.shape[1:]


def as_positions(indices: ArrayLike, seen: int) -> ndarray:
    asked = np.asarray(list(indices) if isinstance(indices, Set) else indices)
    if asked.ndim > 1 or (asked.size and asked.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be a list of whole numbers, but has the type {asked.dtype} and the "
            f"shape {asked.shape}. For a mask, pass numpy.flatnonzero(mask), and for names in a "
            "DataFrame's index, X.index.get_indexer(names)."
        )
    if len(outside := asked[(asked < 0) | (asked >= seen)]):
        raise ValueError(
            f"indices has {outside[0]}, but the rows seen have the positions 0 to {seen - 1}."
        )
    return asked.astype(np.int64).ravel()
