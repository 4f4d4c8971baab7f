"""k nearest neighbours as a scikit-learn classifier and regressor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ..common import as_labels, as_weights, check_choice, precision
from ..core.search import EMPTY
from ..cpu.index import Index
from ..cpu.sparse import SparseRows
from ..functions.knn import (
    Vote,
    WeightFunction,
    check_bandwidth,
    check_count,
    checked_vote,
    find_votes,
)
from ..functions.neighbours import find_nearest
from ..functions.search import make_queries
from ..functions.spheres import TIE_RULES
from ..metrics import Metric, MetricLike, Precomputed
from ._weights import class_weights, with_weight
from .base import Classifier, break_ties, read_values
from .explanations import explanation, other_class
from .locks import reads, updates
from .neighbors import Searcher
from .row_names import RowNames
from .schema import adopt, schema_for

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class NeighborsBase(Searcher):
    """What the classifier and the regressor share."""

    n_neighbors: int | None = 5
    _: KW_ONLY
    metric: MetricLike = "minkowski"
    p: float = 2
    weights: str | WeightFunction | None = "uniform"
    bandwidth: float | None = None
    ties: str = "vote"
    dtype: DTypeLike | None = None
    metric_params: Mapping[str, Any] | None = None
    algorithm: str = "auto"
    leaf_size: int = 30
    n_jobs: int | None = None

    def _store(
        self,
        metric: Metric,
        rows: ndarray,
        targets: ndarray,
        classes: ndarray,
        weights: ndarray | None,
        present: ndarray | None,
    ) -> None:
        """Keep the rows. Those not ``present`` keep only their places, and are never found."""
        used: Any = slice(None) if present is None else present
        rows = rows.copy()
        labels = None
        if present is not None:
            is_square = isinstance(metric, Precomputed) and rows.shape == (len(rows),) * 2
            columns = present if is_square else np.ones(rows.shape[1], bool)
            if isinstance(rows, SparseRows):
                rows = rows.only(present[rows.owners] & columns[rows.indices])
            else:
                self._schema, rows[present] = self._schema.pruned(rows[present])
                rows[~present] = 0
                rows[:, ~columns] = 0
            targets[~present] = 0
            labels = np.where(present, 0, EMPTY).astype(np.int32)
        self._targets = targets
        self._weights = None if weights is None else weights.astype(rows.dtype)
        self.n_samples_fit_ = len(rows)
        self.metric_ = self._schema.fit_metric(metric, rows[used], classes[used])
        self._index = Index(self.metric_, rows, labels, reused=True)
        with precision(rows.dtype):
            self._choices()
        check_bandwidth(self.weights, self.bandwidth)

    def _choices(self, leave_out: bool = False) -> Vote:
        """Check the parameters that may change after a fit."""
        check_choice(self.ties, "ties", TIE_RULES)
        k = self.n_neighbors
        n = len(self._index.rows)
        if k is not None:  # If too few rows have a weight, as in a small bag, all of those vote.
            k = min(n - leave_out, check_count(k, "n_neighbors", self.n_samples_fit_, leave_out))
        check_count(1, "n_neighbors", n, leave_out)
        return checked_vote(k, n - leave_out, self.weights, self.bandwidth, self._schema.dtype)

    def _vote(
        self, X: ArrayLike | None, class_counts: Any = None, wanted: str = "both"
    ) -> list[Any]:
        rank = None
        if self.ties != "vote":
            rank = np.arange(self.n_samples_fit_, dtype=np.int32) * (
                -1 if self.ties == "last" else 1
            )
        voters = {"targets": self._targets, "weights": self._weights, "ranks": rank}
        queries = None if X is None else self._schema.read(X, sparse=True)
        wide = self._targets.dtype == np.float64  # A regressor's, whatever the rows' precision.
        with precision(self._targets.dtype if wide else self._schema.dtype):
            choice = self._choices(X is None)
            asked = make_queries(self._index, queries)
            found = find_votes(self._index, *asked, voters, choice, class_counts, wanted)
        if X is None and len(absent := self._absent()):
            # Nothing is known of such a row, so all rows have an equal say.
            if class_counts is None:
                found[0][absent] = np.average(self._targets, axis=0, weights=self._weights)
            for place, counts in enumerate(jax.tree.leaves(class_counts)):
                labels = self._targets.reshape(self.n_samples_fit_, -1)[:, place]
                totals = np.bincount(labels, self._weights, minlength=len(counts))
                jax.tree.leaves(found[0])[place][absent] = totals.argmax()
                if wanted == "both":
                    jax.tree.leaves(found[1])[place][absent] = totals / totals.sum()
        return found


@dataclass(eq=False, repr=False, kw_only=True)
class KNNClassifier(NeighborsBase, Classifier):
    r"""A weighted vote of the ``n_neighbors`` nearest rows, or of all rows.

    A neighbour's vote is its weight at distance :math:`d` times its sample and class weights. If
    every vote is 0, the nearest row whose own weights are not 0 decides. Features are not rescaled:
    put a scaler before this in a ``Pipeline``.

    ``X`` may be a sparse matrix under cosine, Euclidean or Manhattan distance. ``y`` may have a
    column for each of several labels, and ``classes_`` is then a list of arrays.

    Parameters
    ----------
    n_neighbors : int or None, default 5
        ``None`` lets all rows vote, in linear memory.
    metric : str, Metric or callable, default "minkowski"
        A name in ``ihc_jax.metrics.NAMES``, a metric object, or a function of two vectors. One in
        ``jax.numpy`` is compiled. One in plain NumPy is called for each pair, which is far slower.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    weights : str or callable, default "uniform"
        ``"uniform"`` or ``None`` is 1, ``"distance"`` is :math:`1/d` and ``"inverse_square"`` is
        :math:`1/d^2`; under these two, neighbours at distance 0 take the whole vote.
        With :math:`u = d/h`,
        ``"gaussian"`` is :math:`e^{-u^2/2}` and ``"exponential"`` is :math:`e^{-u}`.
        ``"epanechnikov"`` is :math:`1 - u^2`, ``"triangular"`` is :math:`1 - u` and ``"tricube"``
        is :math:`(1 - u^3)^3`, each 0 from :math:`u = 1`. A function gets one query's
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
    metric_params : dict, optional
        A function's arguments, a metric's fields, or scikit-learn's ``p``, ``w``, ``V`` and ``VI``.
    algorithm, leaf_size
        Taken so that scikit-learn's code runs. The search is exact, and chooses its own way.
    n_jobs : int, optional
        The most cores to use, or with -2 all but one. By default all.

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

    class_weight: Mapping[Any, float] | str | None = None

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. One whose ``sample_weight`` is 0 is absent, and is no row's neighbour."""
        metric = self._resolved()
        name = type(self).__name__
        schema, rows = schema_for(name, X, self.dtype, [metric], sparse=True)
        given: Any = y.toarray() if issparse(y) else y  # type: ignore[union-attr]
        labels = None if y is None else as_labels(given)
        several = labels is not None and labels.ndim == 2 and labels.shape[1] > 1
        weights = as_weights(sample_weight, "sample_weight", len(rows))
        present = with_weight(weights)
        columns = labels.T if several else [labels]
        each = [schema.label(one, len(rows), present=present) for one in columns]
        adopt(self, schema if several else each[0][0])
        counts = [np.bincount(c, present, len(s.classes)).astype(np.int32) for s, c in each]
        self._class_counts: Any = tuple(counts) if several else counts[0]
        targets = codes = each[0][1]
        if several:
            self.classes_ = [own.classes for own, _ in each]  # type: ignore[assignment]
            targets = np.column_stack([own for _, own in each])
        if self.class_weight is not None:
            self._check_one_label("class_weight")
            totals = np.bincount(codes, weights, minlength=len(self.classes_))
            factors = class_weights(self.class_weight, self.classes_, totals)
            by_class = as_weights(factors[codes], "class_weight", len(rows))
            weights = by_class if weights is None else weights * by_class
            weights = as_weights(weights, "sample_weight times class_weight", len(rows))
        self._store(metric, rows, targets, codes, weights, present)
        self._row_names = RowNames().extend(X).only(self._index.rows)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.class_weight is None
        return tags

    def _check_one_label(self, use: str) -> None:
        if isinstance(self.classes_, list):
            raise ValueError(
                f"{use} needs one label for each row. Fit a model to each column of y."
            )

    @reads
    def predict(self, X: ArrayLike | None) -> ndarray:
        """Return the class with most votes, for each row of ``X``.

        With ``None``, each training row is a query, and is left out of its own neighbours. A row
        of weight 0 is not stored, and gets the heaviest class.
        """
        winners, _ = self._vote(X, self._class_counts, "winners")
        if isinstance(self.classes_, list):
            return np.column_stack([*map(np.take, self.classes_, winners)])
        return self.classes_[winners]

    @reads
    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the votes, of shape (n, classes).

        In a tied vote the winner is raised by a rounding step, so this agrees with ``predict``.
        If each row has several labels, this is a list with an array for each.
        """
        winners, shares = self._vote(X, self._class_counts)
        if isinstance(self.classes_, list):
            return [*map(break_ties, shares, winners)]
        return break_ties(shares, winners)

    def _nearest_among(self, marked: ndarray, queries: ndarray) -> Any:
        """Return each query's distance to the nearest marked row, and its position or -1."""
        labels = np.full(len(marked), EMPTY, np.int32)
        labels[self._index.rows] = np.where(marked[self._index.rows], 0, EMPTY)
        if (labels == EMPTY).all():
            return np.inf, -1
        with precision(queries.dtype):
            found = find_nearest(Index(self.metric_, self._index.points, labels), queries, 1)
        return [column[:, 0] for column in found]

    @reads
    def explain(self, X: ArrayLike, *, details: bool = False) -> pd.DataFrame:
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
        self._check_one_label("explain")
        queries = self._schema.read(X, sparse=True)
        winners, shares = self._vote(X, self._class_counts)
        is_winner = np.arange(len(self.classes_)) == winners[:, None]
        others = np.where(is_winner, -1, shares)
        # Several classes may be level in second place, with no vote at all, say.
        is_second = ~is_winner & (others == others.max(axis=1, keepdims=True))
        shape = 1 + details, len(queries)
        distances = np.full(shape, np.inf, queries.dtype)
        rows = np.full(shape, -1)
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
        metric = self._resolved()
        name = type(self).__name__
        schema, rows = schema_for(name, X, self.dtype, [metric], sparse=True)
        adopt(self, schema)
        values, self._output_shape = read_values(name, y, rows)
        weights = as_weights(sample_weight, "sample_weight", len(rows))
        first = values[:, 0]
        present = with_weight(weights)
        known = first if present is None else first[present]
        cuts = np.quantile(known, [0.2, 0.4, 0.6, 0.8], method="lower")
        self._store(metric, rows, values, np.searchsorted(cuts, first), weights, present)
        return self

    @reads
    def predict(self, X: ArrayLike | None) -> ndarray:
        """Return the weighted mean of the neighbours' values, for each row of ``X``.

        With ``None``, each training row is a query, and is left out of its own neighbours. A row
        of weight 0 is not stored, and gets the mean of all rows.
        """
        return self._vote(X)[0].reshape(-1, *self._output_shape)
