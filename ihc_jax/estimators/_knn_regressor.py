"""The k-NN regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ihc_jax.common import as_array, as_finite, working_dtype
from ihc_jax.estimators._knn import NeighborsBase
from ihc_jax.estimators._weights import as_weights, with_weight
from ihc_jax.metrics import resolve_one
from ihc_jax.schema import adopt, check_targets, reads, schema_for, updates


class KNNRegressor(RegressorMixin, NeighborsBase):
    r"""The weighted mean, :math:`\sum_i w_i y_i / \sum_i w_i`, over the nearest rows or all rows.

    The parameters, but for ``class_weight``, are those of :class:`KNNClassifier`. ``y`` may have
    several columns. For ``"vdm"`` and ``"hvdm"``, which need classes, the first column of ``y`` is
    cut at its quintiles. Means are float32 only if both the rows and ``y`` are.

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

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. One whose ``sample_weight`` is 0 is absent, and is no row's neighbour."""
        metric = resolve_one(self.metric, self.p)
        name = type(self).__name__
        schema, rows = schema_for(name, X, self.dtype, [metric])
        adopt(self, schema)
        given: Any = None if y is None else as_array(y, "y")
        check_targets(name, given, len(rows))
        if given.ndim > 2 or given.size == 0:
            raise ValueError(
                f"y has shape {given.shape}. Give a vector, or a column for each output."
            )
        dtype = np.result_type(rows.dtype, working_dtype(given.dtype, None))
        values = as_finite(given.reshape(len(rows), -1), dtype, "y").copy()
        weights = as_weights(sample_weight, "sample_weight", len(rows))
        first, present = values[:, 0], with_weight(weights)
        known = first if present is None else first[present]
        cuts = np.quantile(known, [0.2, 0.4, 0.6, 0.8], method="lower")
        self._store(metric, rows, values, np.searchsorted(cuts, first), weights, present)
        self._output_shape = given.shape[1:]
        return self

    @reads
    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return the weighted mean of the neighbours' values, for each row of ``X``.

        With ``None``, each training row is a query, and is left out of its own neighbours. A row
        of weight 0 is not stored, and gets the mean of all rows.
        """
        return self._vote(X)[0].reshape(-1, *self._output_shape)
