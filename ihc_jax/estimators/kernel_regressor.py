"""The kernel regressor, which predicts numbers and gives intervals for them."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ..common import check_integer, precision
from ..models.intervals import Intervals
from ..models.kernel_training import TrainingRows, regression
from ._weights import row_weights
from .base import read_values
from .explanations import explanation, numbered
from .kernel import KernelEstimator, heaviest
from .locks import reads, updates
from .schema import Schema, adopt

if TYPE_CHECKING:
    import pandas as pd


class KernelRegressor(RegressorMixin, KernelEstimator):
    r"""Predicts numbers from a raw table, with intervals. It needs no tuning.

    Each stored row :math:`x_i` has a learned vote :math:`\alpha_i`, which fades with distance:

    .. math:: f(q) = \sum_i \alpha_i \, k(d(x_i, q)) .

    The table's encoding, the three pairs of a kernel and a learned metric, and the cells are those
    of :class:`KernelClassifier`. Here the third metric's first axis is that of a linear regression.
    Each pair is fitted both to the target and to a logarithm of it that evens out any skew, as
    prices have. Leave-one-out decides how the six predictions are mixed.

    Several targets share their metrics. If they depend on different columns, a model for each is
    more accurate. A number more than four standard deviations from its column's mean counts as
    four, so predictions level off far outside the training rows.

    Parameters
    ----------
    max_centers : int, optional
    dtype : {"float32", "float64"}, optional
        As in :class:`KernelClassifier`. Results are float32 only if ``y`` is too.

    Attributes
    ----------
    feature_weights_ : ndarray of shape (features,)
    center_indices_ : ndarray of shape (centres,)
        As in :class:`KernelClassifier`.
    loo_predictions_ : ndarray of the shape of ``y``
        Each training row's prediction when it is left out with its copies, or NaN at weight 0.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, _ = ihc.datasets.load("iris", encode=False)
    >>> X, y = X.iloc[:, :3], X.iloc[:, 3]  # The width of a petal
    >>> model = ihc.KernelRegressor().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> lower, upper = model.predict_interval(X[1::2], coverage=0.9)
    >>> bool(y[1::2].between(lower, upper).mean() > 0.8)
    True
    """

    def __init__(self, *, max_centers: int | None = None, dtype: DTypeLike | None = None) -> None:
        self.max_centers = max_centers
        self.dtype = dtype

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the metrics, the votes and the intervals. ``y`` may have several columns.

        A row whose ``sample_weight`` is 0 is absent. Whole numbers count as so many copies.
        """
        name = type(self).__name__
        schema, rows = Schema.fit(name, X, self.dtype, sort=True)
        adopt(self, schema)
        given, self._output_shape = read_values(name, y, rows)
        weights = row_weights(sample_weight, len(rows))
        used = np.flatnonzero(weights)
        values = given[used].astype(float)
        table = TrainingRows(rows[used], weights[used], schema.coded, schema.dates)
        left_out = np.full_like(given, np.nan)
        with precision(np.float64):
            training = self._train(X, table, regression(values, table.weights), used)
            self._intervals = Intervals.fit(table, values, training)
            left_out[used] = training.left_out
        self._model = self._model._replace(labels=given[self._model.indices])
        self.loo_predictions_ = self._shaped(left_out)
        return self

    def _shaped(self, values: ndarray) -> ndarray:
        return values.astype(self._model.labels.dtype).reshape(-1, *self._output_shape)

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the expected target of each row of ``X``."""
        with precision(np.float64):
            return self._shaped(self._model(self._schema.read(X)))

    @reads
    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[ndarray, ndarray]:
        """Return the lower and the upper ends of a range for each row's target.

        They come from the training rows' leave-one-out errors. A range is wider where those were
        larger, and longer on the side to which they lean. It always holds the prediction, and it
        stops at 0 if no training target was negative.

        This assumes that new rows are drawn as the training rows were. The coverage then holds on
        average over the rows, and not for each kind of row. It does not hold for a forecast from
        a time series, or for a new patient if each had several training rows.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        coverage : float, default 0.9
            The share of targets that are to lie within their ranges. It takes about
            ``2 / (1 - coverage)`` training rows to show that. With fewer, the ends are infinite.

        Returns
        -------
        lower, upper : ndarray
            Each has the shape that :meth:`predict` gives.
        """
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9, but is {coverage!r}.")
        rows = self._schema.read(X)
        with precision(np.float64):
            lower, upper = self._intervals(rows, self._model(rows), coverage)
        return self._shaped(lower), self._shaped(upper)

    @reads
    def explain(self, X: ArrayLike, k: int = 3, *, details: bool = False) -> pd.DataFrame:
        """Name the ``k`` training rows that weigh most in each prediction.

        The weights are as in :meth:`KernelClassifier.explain`, and add up to about 1.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        k : int, default 3
        details : bool, default False
            Whether to add ``row_name``, the row's name in the training DataFrame's index.

        Returns
        -------
        DataFrame
            ``k`` rows for each query, heaviest first, under the query's index. The columns are the
            ``prediction``, and a training row's position (``index``), its ``target`` and its
            ``weight``. Several targets give ``prediction_0``, ``target_0`` and so on.
        """
        rows = self._schema.read(X)
        model = self._model
        k = min(check_integer(k, "k"), len(model.indices))
        places = np.empty((len(rows), k), np.intp)
        weights = np.empty((len(rows), k), rows.dtype)
        with precision(np.float64):
            predictions = model(rows).astype(model.labels.dtype).repeat(k, axis=0)
            for block, influences in model.influences(rows):
                places[block] = heaviest(influences, k)
                weights[block] = np.take_along_axis(influences, places[block], 1)
        columns = {
            **numbered("prediction", predictions),
            "index": model.indices[places.ravel()],
            **numbered("target", model.labels[places.ravel()]),
            "weight": weights.ravel(),
        }
        return explanation(X, columns, self._row_names if details else None, k)
