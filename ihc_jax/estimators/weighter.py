"""A transformer that weights each feature by how much it helps neighbours to agree."""

from typing import Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from ..common import as_scalar, check_integer, precision
from ..metrics import Euclidean
from ..models.groups import as_groups
from ..models.preparation import Scaling
from ..models.projections import fit_nca, in_order
from .base import Estimator
from .locks import reads, updates


class FeatureWeighter(OneToOneFeatureMixin, TransformerMixin, Estimator):
    r"""Learn a weight for each feature, near zero for those that do not help to classify.

    Each row is left out in turn and picks a neighbour, with odds :math:`e^{-d}`, where :math:`d`
    is the Euclidean distance between standardised rows :math:`z` that are multiplied by the
    weights :math:`v`. With :math:`p_i` the chance that row :math:`i` picks its own class, L-BFGS
    minimises

    .. math:: -\sum_i \log(0.3 + p_i) + \frac{\lambda}{2} \sum_k v_k^2 .

    This is neighbourhood components analysis with a diagonal map. The 0.3 bounds the harm of a
    wrong label, and :math:`d` is rounded off below 0.1 to keep the loss smooth. Memory is linear
    in the rows.

    Parameters
    ----------
    penalty : float, default 1.0
        The :math:`\lambda` above. More drives more weights to zero.
    max_iter : int, default 50
        The most steps of L-BFGS. Stopping there gives no warning: see ``n_iter_``.
    max_queries : int or None, default 2048
        The most rows to sum the loss over, spread evenly through the classes. All rows still serve
        as neighbours. This keeps the time linear in the rows; with ``None`` it is quadratic.
    dtype : {"float32", "float64"}, optional
        The precision. By default float32 for float32 data and on a TPU, and float64 otherwise.

    Attributes
    ----------
    weights_ : ndarray of shape (features,)
        What ``transform`` multiplies each column by: :math:`|v_k|` over the column's deviation.
        The same distance is ``Euclidean(weights=weights_ ** 2)`` on the columns as they were.
    feature_importances_ : ndarray of shape (features,)
        The :math:`|v_k|`, which do not depend on the columns' units. A constant column has 0.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np, ihc_jax as ihc
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> (ihc.FeatureWeighter().fit(X, X[:, 1] > 0).weights_ > 1).tolist()
    [False, True, False]
    """

    def __init__(
        self,
        penalty: float = 1.0,
        *,
        max_iter: int = 50,
        max_queries: int | None = 2048,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.penalty = penalty
        self.max_iter = max_iter
        self.max_queries = max_queries
        self.dtype = dtype

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the weights. A row is never the neighbour of its copies, nor of its own group."""
        penalty = float(as_scalar(self.penalty, "penalty", np.float64))
        if penalty < 0:
            raise ValueError(f"penalty must be 0 or more, but is {self.penalty!r}.")
        steps = check_integer(self.max_iter, "max_iter")
        most = None if self.max_queries is None else check_integer(self.max_queries, "max_queries")
        rows, codes = self._describe(X, y, [Euclidean()], self.dtype)
        rows, codes, units = in_order(rows, codes, as_groups(groups, codes))
        standardise = Scaling.for_learning(rows)
        start = (standardise.factor > 0).astype(float)
        with precision(rows.dtype):
            axes, self.n_iter_ = fit_nca(
                standardise(rows), codes, start, penalty, steps, most, units
            )
        self.feature_importances_ = np.abs(axes).astype(rows.dtype)
        self.weights_ = (np.abs(axes) * standardise.factor).astype(rows.dtype)
        return self

    @reads
    def transform(self, X: ArrayLike) -> ndarray:
        """Return ``X * weights_``."""
        return self._schema.read(X) * self.weights_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
