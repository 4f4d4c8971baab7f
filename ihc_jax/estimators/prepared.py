"""The study's preparation of a table, and a classifier that carries it along."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ..common import check_choice
from ..dates import Dates
from ..models.groups import as_groups
from ..models.preparation import SCALINGS, Preparation, check_encodable
from .base import Classifier, Estimator, as_positions
from .classes import narrowed
from .columns import UNSEEN
from .explanations import with_names
from .ihc import IHCClassifier
from .kernel_regressor import KernelRegressor
from .locks import reads, updates
from .row_names import RowNames
from .schema import Schema, adopt

if TYPE_CHECKING:
    import pandas as pd


class Preparer(TransformerMixin, Estimator):
    """Make a table numeric, complete and scaled, exactly as the study does in each fold.

    A date becomes the time elapsed. A missing number becomes the training median, and a missing
    category the commonest. A column of one or two categories becomes one indicator, and any other
    an indicator for each, as in the paper. Categories go in sorted order, so the order of the rows
    decides nothing. One that the training rows lack is as far from each as from the others: it sets
    no indicator, or sets a lone one halfway.

    Parameters
    ----------
    scale : {"range", "unit", "standard", None}, default "range"
        As in :func:`ihc_jax.study.compare`.

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"size": [0, None, 4], "soil": ["clay", "sand", "peat"]})
    >>> ihc.study.Preparer().fit_transform(X)
    array([[-1.,  1., -1., -1.],
           [ 0., -1., -1.,  1.],
           [ 1., -1.,  1., -1.]])
    """

    def __init__(self, scale: str | None = "range") -> None:
        self.scale = scale

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the fills, the categories and the scaling. ``y`` is not used."""
        check_choice(self.scale, "scale", SCALINGS)
        schema, rows = Schema.fit(type(self).__name__, X, sort=True)
        adopt(self, schema)
        self._preparation = Preparation.fit(rows, schema.levels, self.scale)
        return self

    @reads
    def transform(self, X: ArrayLike) -> ndarray:
        """Return the rows as scaled numbers. Nothing is clipped."""
        rows = self._schema.read(X)
        check_encodable(len(rows), self._schema.levels)
        schema = self._schema
        lone = [
            len(c or ()) == n == 2 for c, n in zip(schema.categories, schema.levels, strict=True)
        ]
        return self._preparation(rows, halfway=(rows == UNSEEN) & np.array([lone]))

    @reads
    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> ndarray:
        """Name the results. An indicator has its column and its category, as in ``soil_clay``."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = []
        for place, (column, code) in enumerate(zip(*self._preparation[1:3], strict=True)):
            known = self._schema.categories[column]
            # A category that was only declared is not kept, and its indicator is never set.
            mark = "" if known is None else f"_{known[int(code)] if code >= 0 else place}"
            names.append(columns[column] + mark)
        return np.array(names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


Method = TypeVar("Method", bound=Callable[..., Any])


def _column_names(X: ArrayLike) -> list[Any] | None:
    names = getattr(X, "column_names", getattr(X, "columns", None))
    return None if names is None else list(names)


def _model_has(method: str) -> Callable[[Method], Method]:
    return available_if(lambda self: hasattr(self._unfitted(), method))


class Prepared(Estimator):
    """A model with the columns that it uses and their preparation."""

    preparer: BaseEstimator | None
    columns: Sequence[str] | None
    #: The position of each row that the model was fitted to.
    _positions: ndarray | None = None
    _groups = RowNames()

    def _unfitted(self) -> Any:
        raise NotImplementedError

    @property
    def _fitted(self) -> Any:
        return vars(self).get("classifier_") or vars(self)["regressor_"]

    def _learn(self, X: ArrayLike, y: ArrayLike, positions: ndarray | None) -> None:
        """Fit everything to the chosen columns of rows that have these positions, or their own."""
        raise NotImplementedError

    def _fit_parts(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Fit the preparer, and return a fitted copy of the model."""

        def fitted(pattern: Any, X: ArrayLike) -> Any:
            grouped = len(set(self._groups.names)) > 1 and has_fit_parameter(pattern, "groups")
            return clone(pattern).fit(X, y, **{"groups": self._groups.names} if grouped else {})

        self.preparer_ = None if self.preparer is None else fitted(self.preparer, X)
        inputs = self._inputs(X)
        if hasattr(inputs, "iloc"):  # The names are kept here, and once.
            inputs = inputs.reset_index(drop=True)
        return fitted(self._unfitted(), inputs)

    def _measure_ranges(self, rows: ndarray) -> None:
        self.ranges_ = np.stack([np.fmin.reduce(rows), np.fmax.reduce(rows)])
        self.ranges_[:, [*self._schema.coded, *self._schema.dates]] = np.nan

    @staticmethod
    def _select(X: ArrayLike, wanted: Sequence[str] | None) -> Any:
        if wanted is None or (names := _column_names(X)) is None or names == list(wanted):
            return X
        if lacking := sorted({*wanted} - {*names}, key=list(wanted).index):
            raise ValueError(
                f"X lacks {len(lacking)} of the columns that the model uses: "
                f"{', '.join(map(repr, lacking[:10]))}. Add them, or check their names."
            )
        return _safe_indexing(X, list(wanted), axis=1)

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit copies of the preparer and the model to the chosen columns of ``X``.

        Any ``groups`` go to each of the two whose ``fit`` takes them.
        """
        names = _column_names(X)
        if self.columns is not None and (names is None or isinstance(self.columns, str)):
            raise ValueError("columns must be a list of names, and X a DataFrame that has them.")
        used = self._select(X, self.columns)
        kept = {*(_column_names(used) or ())}
        self.dropped_columns_ = [name for name in names or () if name not in kept]
        self.target_name_ = name if isinstance(name := getattr(y, "name", None), str) else None
        self._row_names = RowNames().extend(X)
        self._groups = RowNames.of_groups(as_groups(groups, y))
        self._learn(used, y, None)
        return self

    def _inputs(self, X: ArrayLike) -> Any:
        used = self._select(X, self._schema.names)
        return used if self.preparer_ is None else self.preparer_.transform(used)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        first = self._unfitted() if self.preparer is None else self.preparer
        tags.input_tags.allow_nan = get_tags(first).input_tags.allow_nan
        tags.input_tags.pairwise = get_tags(first).input_tags.pairwise
        return tags

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the model's prediction for each row of ``X``."""
        return np.asarray(self._fitted.predict(self._inputs(X)))

    @_model_has("explain")
    @reads
    def explain(self, X: Any, **options: Any) -> pd.DataFrame:
        """Return the model's ``explain``, with its options. Distances are of prepared rows."""
        inputs = self._inputs(X)
        table = self._fitted.explain(inputs, **options)
        if hasattr(X, "iloc"):
            table.index = X.index.repeat(len(table) // len(inputs))
        if self._positions is not None:
            for name in {"index", "other_index"} & {*table}:
                table[name] = np.append(self._positions, -1)[table[name]]
        return with_names(table, self._row_names) if "row_name" in table else table


class PreparedClassifier(Classifier, Prepared):
    """A classifier with the columns that it uses and their preparation, as one model to save.

    It finds a DataFrame's columns by name, in any order, and ignores those that it does not use.
    ``ihc-jax fit`` and ``compare`` save one, and ``study.Recommendation.model`` is one.

    Parameters
    ----------
    classifier : estimator, default ``IHCClassifier()``
    preparer : Preparer, optional
        Makes the table numeric, complete and scaled. By default the classifier gets it as it is.
    columns : list of str, optional
        The columns to use. By default all those of the training table.

    Attributes
    ----------
    classifier_ : estimator
        A fitted copy.
    preparer_ : Preparer or None
        Likewise.
    classes_ : ndarray of shape (classes,)
    feature_names_in_ : ndarray of shape (features,)
        The columns that are used.
    dropped_columns_ : list
        The training table's other columns.
    ranges_ : ndarray of shape (2, features)
        The least and the greatest training value of each column of numbers, and NaN for others.
    target_name_ : str or None
        The name of ``y``, if it had one.
    n_samples_seen_ : int

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"id": [7, 8, 9], "size": [1, None, 5], "soil": ["clay", "clay", "sand"]})
    >>> model = ihc.PreparedClassifier(preparer=ihc.study.Preparer(), columns=["size", "soil"])
    >>> new = pd.DataFrame({"soil": ["sand"], "size": [4], "note": ["tall"]})
    >>> model.fit(X, ["elm", "elm", "oak"]).predict(new).tolist(), model.dropped_columns_
    (['oak'], ['id'])
    """

    #: The rows that the classifier uses, before preparation, and their classes.
    _rows: ndarray | None = None
    _codes: ndarray | None = None

    def __init__(
        self,
        classifier: BaseEstimator | None = None,
        preparer: BaseEstimator | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.classifier = classifier
        self.preparer = preparer
        self.columns = columns

    def _unfitted(self) -> Any:
        return IHCClassifier() if self.classifier is None else self.classifier

    def _learn(self, X: ArrayLike, y: ArrayLike, positions: ndarray | None) -> None:
        schema, rows = Schema.fit(type(self).__name__, X, sort=True)
        schema, codes = schema.label(y, len(rows))
        adopt(self, schema)
        self.classifier_ = self._fit_parts(X, y)
        if isinstance(self.classifier_, IHCClassifier):  # A memory may have kept no row of a class.
            self.classifier_ = self.classifier_._without_evicted_classes()
            codes = np.searchsorted(self.classifier_.classes_, schema.classes)[codes]
            adopt(self, schema := dataclasses.replace(schema, classes=self.classifier_.classes_))
        held = getattr(self.classifier_, "indices_", np.arange(len(rows)))
        if len(held) < len(rows):
            self._schema, rows = schema.pruned(rows[held])
        self._measure_ranges(rows)
        if positions is None:
            positions = np.arange(len(codes))
            self.n_samples_seen_ = len(codes)
        self._positions = positions
        self._row_names = self._row_names.only(positions[held])
        self._groups = self._groups.only(positions[held])
        self._rows, self._codes = (rows.copy(), codes[held]) if self._can_forget() else (None, None)

    def _can_forget(self) -> bool:
        inner = self._unfitted()
        has_rows = isinstance(inner, Classifier) and not getattr(self._fitted, "_merges", False)
        return has_rows and not get_tags(inner).input_tags.pairwise

    @updates
    def forget(self, indices: ArrayLike) -> Self:
        """Remove training rows for good, and fit the preparer and the classifier to the others.

        For this the model keeps the rows that its classifier uses as they were before preparation.
        The other rows keep their positions. See :meth:`IHCClassifier.forget`.

        Parameters
        ----------
        indices : int or array of int
            Positions in the training table, as in the ``index`` of ``explain``.
        """
        check_is_fitted(self, "_schema")
        if self._rows is None or self._codes is None or self._positions is None:
            raise ValueError(
                "This model cannot forget: it does not hold its rows as they were given, since "
                "version 0.1 saved it, or its classifier is another library's, merges rows or "
                "takes distances. Fit it again without the rows."
            )
        asked = as_positions(indices, self.n_samples_seen_)
        held = self._positions[getattr(self.classifier_, "indices_", slice(None))]
        stays = ~np.isin(held, asked)
        if not stays.any():
            raise ValueError("That would forget every stored row. Discard the model instead.")
        if np.isin(self._positions, asked).any():
            labels = narrowed(self.classes_[self._codes[stays]])
            before = self._schema
            self._groups = self._groups.only(held[stays])
            self._learn(before.as_given(self._rows[stays]), labels, held[stays])
            self._schema = dataclasses.replace(self._schema, reading=before.reading)
        return self

    @_model_has("predict_proba")
    @reads
    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return the classifier's probabilities for the rows of ``X``, of shape (n, classes)."""
        return np.asarray(self.classifier_.predict_proba(self._inputs(X)))

    @_model_has("novelty_pvalues")
    @reads
    def novelty_pvalues(self, X: ArrayLike) -> ndarray:
        """Return the classifier's p-value for each row of ``X``, which is low for a novel one."""
        return np.asarray(self.classifier_.novelty_pvalues(self._inputs(X)))

    @_model_has("decision_function")
    @reads
    def decision_function(self, X: ArrayLike) -> ndarray:
        """Return the classifier's ``decision_function`` for the rows of ``X``."""
        return np.asarray(self.classifier_.decision_function(self._inputs(X)))


class PreparedRegressor(RegressorMixin, Prepared):
    """A regressor with the columns that it uses and their preparation, as one model to save.

    It is :class:`PreparedClassifier` for numbers, with ``regressor_`` for ``classifier_``, and it
    cannot ``forget``. ``ihc-jax fit`` saves one.

    Parameters
    ----------
    regressor : estimator, default ``KernelRegressor()``
    preparer : Preparer, optional
    columns : list of str, optional

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"id": [7, 8, 9], "size": [1, None, 5]})
    >>> model = ihc.PreparedRegressor(ihc.KNNRegressor(1), ihc.study.Preparer(), columns=["size"])
    >>> model.fit(X, [10, 30, 50]).predict(X).tolist()
    [10.0, 30.0, 50.0]
    """

    def __init__(
        self,
        regressor: BaseEstimator | None = None,
        preparer: BaseEstimator | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.regressor = regressor
        self.preparer = preparer
        self.columns = columns

    def _unfitted(self) -> Any:
        return KernelRegressor() if self.regressor is None else self.regressor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self._unfitted()).target_tags.multi_output
        return tags

    def _learn(self, X: ArrayLike, y: ArrayLike, positions: ndarray | None) -> None:
        schema, rows = Schema.fit(type(self).__name__, X, sort=True)
        adopt(self, schema)
        self.regressor_ = self._fit_parts(X, y)
        del self._groups
        self._measure_ranges(rows)

    @_model_has("predict_interval")
    @reads
    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[ndarray, ndarray]:
        """Return the regressor's lower and upper ends for the rows of ``X``."""
        return self.regressor_.predict_interval(self._inputs(X), coverage)


class Expectations(NamedTuple):
    """What a fitted model knows of the table that it is to be given."""

    names: tuple[str, ...] | None
    #: For each column, its categories, or ``None`` if it holds numbers or dates.
    categories: tuple[Sequence[Any] | None, ...]
    dates: Mapping[int, Dates]
    #: ``None`` for a regressor.
    classes: list[Any] | None
    reading: str | None
    #: For each column, its least and greatest training value, or NaN if they are not known.
    ranges: ndarray
    target: str | None = None
    dropped: Sequence[str] = ()


def expectations(model: Estimator) -> Expectations:
    """Describe the input of a fitted classifier or regressor."""
    schema = model._schema
    classes = model.classes_.tolist() if isinstance(model, Classifier) else None
    columns = schema.names, schema.categories, schema.dates, classes, schema.reading
    if not isinstance(model, Prepared):
        return Expectations(*columns, np.full((schema.width, 2), np.nan))
    return Expectations(*columns, model.ranges_.T, model.target_name_, model.dropped_columns_)
