"""The k-NN classifier."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ihc_jax.common import precision
from ihc_jax.estimators._base import Classifier, break_ties
from ihc_jax.estimators._explain import explanation, other_class
from ihc_jax.estimators._knn import NeighborsBase
from ihc_jax.estimators._weights import as_weights, class_weights, with_weight
from ihc_jax.knn import WeightFunction
from ihc_jax.metrics import MetricLike, resolve_one
from ihc_jax.schema import RowNames, reads, updates
from ihc_jax.search import EMPTY, Index, find_nearest

if TYPE_CHECKING:
    import pandas as pd


class KNNClassifier(NeighborsBase, Classifier):
    r"""A weighted vote of the ``n_neighbors`` nearest rows, or of all rows.

    A neighbour's vote is its weight at distance :math:`d` times its sample and class weights. If
    every vote is 0, the nearest row whose own weights are not 0 decides. Features are not rescaled:
    put a scaler before this in a ``Pipeline``.

    Parameters
    ----------
    n_neighbors : int or None, default 5
        ``None`` lets all rows vote, in linear memory.
    metric : str, Metric or callable, default "minkowski"
        A name in ``ihc_jax.metrics.NAMES``, a metric object, or a JAX function of two vectors.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    weights : str or callable, default "uniform"
        ``"uniform"`` or ``None`` is 1, ``"distance"`` is :math:`1/d` and ``"inverse_square"`` is
        :math:`1/d^2`; under these two, neighbours at distance 0 take the whole vote.
        With :math:`u = d/h`,
        ``"gaussian"`` is :math:`e^{-u^2/2}` and ``"exponential"`` is :math:`e^{-u}`.
        ``"epanechnikov"`` is :math:`1 - u^2`, ``"triangular"`` is :math:`1 - u` and ``"tricube"``
        is :math:`(1 - u^3)^3`, each 0 from :math:`u = 1`. A JAX function gets one query's
        distances, as an array of shape (1, neighbours) with the nearest first, and returns their
        weights. The distances are divided by ``bandwidth`` if there is one.
    bandwidth : float, optional
        The :math:`h` above. By default it is each query's distance to its k-th nearest row, where k
        is ``n_neighbors`` or, if all :math:`n` rows vote, :math:`\lceil\sqrt{n}\rceil`.
    ties : {"vote", "first", "last"}, default "vote"
        Under ``"vote"``, rows that tie for the k-th place, to rounding, share it. A tied vote goes
        to the class with the nearer voter, then with more training rows, then to the first in
        ``classes_``. The other two rules settle both in favour of the earliest or latest row.
    class_weight : dict or "balanced", optional
        Multiplies each class's votes. ``"balanced"`` is inverse to the class's total sample weight.
    dtype : {"float32", "float64"}, optional
        The precision. By default float32 for float32 data and on a TPU, and float64 otherwise.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    metric_ : Metric
        The metric, fitted to the training rows.
    n_samples_fit_ : int

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> model = ihc.KNNClassifier(3, weights="distance").fit([[0], [5], [7]], ["a", "b", "b"])
    >>> model.predict([[1]]).tolist(), model.predict_proba([[1]]).round(2).tolist()
    (['a'], [[0.71, 0.29]])
    """

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        metric: MetricLike = "minkowski",
        p: float = 2,
        weights: str | WeightFunction | None = "uniform",
        bandwidth: float | None = None,
        ties: str = "vote",
        class_weight: Mapping[Any, float] | str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            metric=metric,
            p=p,
            weights=weights,
            bandwidth=bandwidth,
            ties=ties,
            dtype=dtype,
        )
        self.class_weight = class_weight

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. One whose ``sample_weight`` is 0 is absent, and is no row's neighbour."""
        metric = resolve_one(self.metric, self.p)
        rows, codes = self._describe(X, y, [metric], self.dtype)
        weights = as_weights(sample_weight, "sample_weight", len(rows))
        present = with_weight(weights)
        counts = np.bincount(codes, present, minlength=len(self.classes_))
        self._class_counts = counts.astype(np.int32)
        if self.class_weight is not None:
            totals = np.bincount(codes, weights, minlength=len(self.classes_))
            factors = class_weights(self.class_weight, self.classes_, totals)
            by_class = as_weights(factors[codes], "class_weight", len(rows))
            weights = by_class if weights is None else weights * by_class
            weights = as_weights(weights, "sample_weight times class_weight", len(rows))
        self._store(metric, rows, codes, codes, weights, present)
        self._row_names = RowNames().extend(X).only(self._index.rows)
        return self

    def _winners(self, X: ArrayLike | None, shares: bool) -> list[NDArray[Any]]:
        return self._vote(X, self._class_counts, shares)

    @reads
    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return the class with most votes, for each row of ``X``.

        With ``None``, each training row is a query, and is left out of its own neighbours. A row
        of weight 0 is not stored, and gets the heaviest class.
        """
        winners, _ = self._winners(X, shares=False)
        return np.asarray(self.classes_[winners])

    @reads
    def predict_proba(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return each class's share of the votes, of shape (n, classes).

        In a tied vote the winner is raised by a rounding step, so this agrees with ``predict``.
        """
        winners, shares = self._winners(X, shares=True)
        return break_ties(shares, winners)

    def _nearest_among(self, marked: NDArray[np.bool], queries: NDArray[Any]) -> Any:
        """Return each query's distance to the nearest marked row, and its position or -1."""
        labels = np.full(len(marked), EMPTY, np.int32)
        labels[self._index.rows] = np.where(marked[self._index.rows], 0, EMPTY)
        if (labels == EMPTY).all():
            return np.inf, -1
        with precision(queries.dtype):
            found = find_nearest(Index(self.metric_, self._index.points, labels), queries, 1)
        return [column[:, 0] for column in found]

    @reads
    def explain(self, X: ArrayLike, *, details: bool = False) -> "pd.DataFrame":
        """Name the nearest training row of the predicted class. ``kneighbors`` names all voters.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        details : bool, default False
            Whether to add the columns of :meth:`IHCClassifier.explain` on the rows' names, and on
            the nearest row of the class that has the next most votes.

        Returns
        -------
        DataFrame
            One row for each query, with the ``prediction``, and the training row's position
            (``index``) and ``distance``.
        """
        queries, (winners, shares) = self._schema.read(X), self._winners(X, shares=True)
        is_winner = np.arange(len(self.classes_)) == winners[:, None]
        others = np.where(is_winner, -1, shares)
        # Several classes may be level in second place, with no vote at all, say.
        is_second = ~is_winner & (others == others.max(axis=1, keepdims=True))
        shape = 1 + details, len(queries)
        distances, rows = np.full(shape, np.inf, queries.dtype), np.full(shape, -1)
        for i, wanted in enumerate([is_winner, is_second][: shape[0]]):
            for code in np.flatnonzero(wanted.any(axis=0)):
                asked = wanted[:, code]
                distance, row = self._nearest_among(self._targets == code, queries[asked])
                rows[i, asked] = np.where(distance < distances[i, asked], row, rows[i, asked])
                distances[i, asked] = np.minimum(distance, distances[i, asked])
        columns = {"prediction": self.classes_[winners], "index": rows[0], "distance": distances[0]}
        if details:
            labels = self.classes_[self._targets[rows[1]]]
            columns |= other_class(labels, rows[1], rows[1] >= 0, distance=distances[1])
        return explanation(X, columns, self._row_names if details else None)
