"""The k-NN regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ihc_jax.common import as_array, as_finite
from ihc_jax.estimators._knn import NeighborsBase, as_weights
from ihc_jax.knn import mean_of_targets
from ihc_jax.metrics import resolve
from ihc_jax.schema import all_or_nothing, training_rows


class KNNRegressor(RegressorMixin, NeighborsBase):
    r"""The weighted mean, :math:`\sum_i w_i y_i / \sum_i w_i`, over the nearest rows or all rows.

    The parameters, but for ``class_weight``, are those of :class:`KNNClassifier`. ``y`` may have
    several columns. For ``"vdm"`` and ``"hvdm"``, which need classes, the first column of ``y`` is
    cut at its quintiles.

    Attributes
    ----------
    metric_ : Metric
    n_samples_fit_ : int

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.KNNRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[2]]).tolist()
    [15.0]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A row of weight 0 keeps its place among the neighbours, with no vote."""
        with all_or_nothing(self):
            metric = resolve(self.metric, self.p)
            rows, given = training_rows(self, X, y, self.dtype, [metric], multi_output=True)
            given = as_array(given, "y")
            values = as_finite(given.reshape(len(rows), -1), rows.dtype, "y").copy()
            cuts = np.quantile(values[:, 0], [0.2, 0.4, 0.6, 0.8], method="lower")
            weights = as_weights(sample_weight, "sample_weight", len(rows))
            self._store(rows, values, weights, np.searchsorted(cuts, values[:, 0]))
            self._output_shape = given.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the weighted mean of the neighbours' values, for each row of ``X``."""
        return self._vote(mean_of_targets, self._queries(X))[0].reshape(-1, *self._output_shape)
