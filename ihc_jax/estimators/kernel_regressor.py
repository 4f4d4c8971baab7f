"""The kernel regressor, which predicts numbers and gives intervals for them."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ..common import check_integer, precision
from ..models.intervals import Intervals
from ..models.kernel_links import fences
from ..models.kernel_training import regression
from ..models.repeats import Repeats
from .base import read_values
from .explanations import explanation, numbered
from .kernel import KernelEstimator, heaviest
from .locks import reads, updates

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

    A few targets that lie ten times the others' range away are fitted as the most extreme of those,
    unless the inputs foretell them. If no target was negative, no prediction is.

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
        Each training row's prediction when it is left out with its copies and its group. One of
        weight 0 has NaN.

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
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the metrics, the votes and the intervals. ``y`` may have several columns.

        Only the ratios in ``sample_weight`` matter, and a row of weight 0 is absent. Rows with one
        value in ``groups``, such as a patient's visits, are left out together, so that the model
        is tuned and calibrated for new groups.
        """
        whole, _ = self._describe_table(X, y, sample_weight, groups)
        given, self._output_shape = read_values(type(self).__name__, y, whole.rows)
        table = whole.only(used := np.flatnonzero(whole.weights))
        values = given[used].astype(float)
        inner, outer = fences(values, table.weights)
        with precision(np.float64):
            tame = values.clip(*outer)
            training = self._train(table, regression(tame, table.weights))
            if (wild := tame != values).any():
                # A value that the other rows foretell is no accident.
                foretold = abs(training.left_out - tame) < abs(
                    training.left_out - values.clip(*inner)
                )
                tame = np.where(wild & ~foretold, values.clip(*inner), values)
                training = self._train(table, regression(tame, table.weights))
            self._intervals = Intervals.fit(table, values, tame, training)
        self._keep(X, table, training, used)
        self._repeats = Repeats.fit(
            table, training.data, training.model.indices, tame, training.left_out
        )
        self._model = self._model._replace(labels=given[self._model.indices])
        left_out = np.full_like(given, np.nan)
        left_out[used] = training.left_out.clip(self._intervals.floors)
        self.loo_predictions_ = self._shaped(left_out)
        return self

    def _expected(self, rows: ndarray, repeats: bool = True) -> ndarray:
        with precision(np.float64):
            found = self._model(rows)
        if repeats and self._repeats:
            self._repeats(rows, found)
        # The models of earlier releases, which have no reach, had no floor either.
        return found.clip(self._intervals.floors) if self._intervals.reach else found

    def _shaped(self, values: ndarray) -> ndarray:
        return values.astype(self._model.labels.dtype).reshape(-1, *self._output_shape)

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the expected target of each row of ``X``."""
        return self._shaped(self._expected(self._schema.read(X)))

    @reads
    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[ndarray, ndarray]:
        """Return the lower and the upper ends of a range for each row's target.

        They come from the training rows' leave-one-out errors. A range is wider where those were
        larger, and longer on the side to which they lean. It always holds the prediction, and it
        stops at 0 if no training target was negative.

        If new rows are drawn as the training rows were, the coverage holds on average over the
        rows, though not for each kind of row. For new patients, give ``fit`` their ``groups``.
        Away from the training rows, as in a forecast, no error has been seen. There a range widens
        as if the target changed twice as fast as it does across those rows.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        coverage : float, default 0.9
            The share of targets that are to lie within their ranges. It takes about
            ``2 / (1 - coverage)`` training rows, or groups, to show that. With fewer, a range has
            no end.

        Returns
        -------
        lower, upper : ndarray
            Each has the shape that :meth:`predict` gives.

        Examples
        --------
        >>> import ihc_jax as ihc, numpy as np
        >>> x, noise = np.linspace(0, 10, 200), np.random.default_rng(0).normal(size=200)
        >>> model = ihc.KernelRegressor().fit(x[:, None], x + noise)
        >>> lower, upper = model.predict_interval([[5.0]])
        >>> bool(lower[0] < 5 < upper[0]), round(upper[0] - lower[0])
        (True, 3)
        """
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9, but is {coverage!r}.")
        rows = self._schema.read(X)
        predictions = self._expected(rows, repeats=False)
        with precision(np.float64):
            lower, upper = self._intervals(rows, predictions, coverage)
        if self._repeats:
            stored = self._repeats(rows, predictions)
            predictions = predictions.clip(floors := self._intervals.floors)
            errors = self._repeats.errors
            if (place := math.ceil(coverage * (len(errors) + 1)) - 1) < len(errors):
                lower[stored] = (predictions[stored] - errors[place]).clip(floors)
                upper[stored] = predictions[stored] + errors[place]
            lower, upper = np.minimum(lower, predictions), np.maximum(upper, predictions)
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
        predictions = self._expected(rows).astype(model.labels.dtype).repeat(k, axis=0)
        with precision(np.float64):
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
