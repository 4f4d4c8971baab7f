"""What the k-NN classifier and regressor share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ihc_jax.common import AnyArray, as_array, as_scalar, check_choice, check_integer
from ihc_jax.estimators._base import takes_nan
from ihc_jax.knn import (
    KERNELS,
    WEIGHTINGS,
    Settings,
    VoterData,
    VoteRule,
    WeightFunction,
    check_function,
)
from ihc_jax.metrics import MetricLike, resolve
from ihc_jax.schema import fitted_metric, precision, query_rows
from ihc_jax.search import (
    TIE_RULES,
    Index,
    PruningBound,
    Reducer,
    Rows,
    depth_for,
    find_nearest,
    search,
)


def as_weights(values: ArrayLike | None, name: str, n: int) -> Any:
    """Return a weight for each row, with 1 as the largest, or ``None`` if none are given."""
    if values is None:
        return None
    weights = as_array(values, name).astype(np.float64)
    if weights.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {weights.shape} but X has {n} rows. Give one for each.")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(f"{name} must be finite and not negative. Mend it, or drop those rows.")
    if not weights.any():
        raise ValueError(f"{name} is zero for every row. Give at least one a positive weight.")
    return np.broadcast_to(weights / weights.max(), n)


class NeighborsBase(BaseEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        metric: MetricLike = "euclidean",
        p: float = 2,
        weights: str | WeightFunction = "uniform",
        bandwidth: float | None = None,
        ties: str = "vote",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.weights = weights
        self.bandwidth = bandwidth
        self.ties = ties
        self.dtype = dtype

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = takes_nan(self.metric)
        return tags

    def _store(
        self, rows: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any] | None, classes: Any
    ) -> None:
        with precision(rows.dtype):
            self._rows, self._targets = rows.copy(), targets
            self._weights = None if weights is None else weights.astype(rows.dtype)
            self.n_samples_fit_ = len(rows)
            self._choices()
            self.metric_ = fitted_metric(self, resolve(self.metric, self.p), rows, classes)
            self._index = Index(self.metric_, self._rows, lasting=True)

    def _count(self, n_neighbors: Any, *, leave_out: bool = False) -> int:
        k, n = check_integer(n_neighbors, "n_neighbors"), self.n_samples_fit_
        if k > n - leave_out:
            left_out = ", and each leaves itself out" if leave_out else ""
            raise ValueError(
                f"n_neighbors={k} but there are n_samples={n} training rows{left_out}. "
                "Lower n_neighbors."
            )
        return k

    def _choices(self) -> tuple[Settings, VoteRule]:
        """Check the parameters that may change after a fit, and put them as the kernels want."""
        dtype, everyone = self._rows.dtype, self.n_neighbors is None
        check_choice(self.ties, "ties", TIE_RULES)
        weighting: Any = self.weights
        if callable(weighting):
            check_function(weighting, dtype)
            if type(weighting).__hash__ is None:  # JAX keys its compiled code by the function.
                weighting = weighting.__call__
        else:
            check_choice(weighting, "weights", WEIGHTINGS)
        if self.bandwidth is None:
            bandwidth = dtype.type(self.weights not in KERNELS)
        elif not (bandwidth := as_scalar(self.bandwidth, "bandwidth", dtype)) > 0:
            raise ValueError(f"bandwidth must be positive or None, but is {self.bandwidth!r}.")
        k = math.isqrt(len(self._rows) - 1) + 1 if everyone else self._count(self.n_neighbors)
        depth = 0 if everyone and bandwidth > 0 else depth_for(k)
        return Settings(np.int32(k), bandwidth), VoteRule(depth, everyone, weighting)

    def _queries(self, X: ArrayLike) -> NDArray[Any]:
        if not hasattr(self, "_index"):  # scikit-learn's check is slow beside a small search.
            check_is_fitted(self)
        return query_rows(self, X, self._rows.dtype, [self.metric_])

    def _vote(
        self, reduce: Reducer, queries: AnyArray, class_counts: Any = None, **static: Any
    ) -> Any:
        """Return what ``reduce`` gives for each query, but for its last part, the total vote."""
        rank = None
        if self.ties != "vote":
            rank = np.arange(len(self._rows), dtype=np.int32) * (-1 if self.ties == "last" else 1)
        voters = VoterData(self._targets, self._weights, rank)
        with precision(queries.dtype):
            settings, rule = self._choices()
            *found, totals = search(
                self._index,
                Rows(queries),
                reduce,
                None if rule.everyone else PruningBound(int(settings.k)),
                data=voters,
                settings=settings if class_counts is None else (settings, class_counts),
                result_size=int(settings.k) * self._targets[0].size
                if class_counts is None
                else len(class_counts),
                rule=rule,
                **static,
            )
        if np.isnan(totals).any():
            raise ValueError(
                "weights gave NaN or a negative number for a neighbour. Make it return 0 or more "
                "for every distance, 0 included."
            )
        return found

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the training rows nearest to each row of ``X``. Equal distances go by row index.

        Parameters
        ----------
        X : array or DataFrame of shape (m, features), optional
            By default each training row is a query, and is left out of its own answer.
        n_neighbors : int, optional
            By default the estimator's own, which must then not be ``None``.
        return_distance : bool, default True

        Returns
        -------
        distances, indices : ndarrays of shape (m, n_neighbors)
            Nearest first. Without ``return_distance``, the indices alone.
        """
        check_is_fitted(self)
        k = self._count(
            self.n_neighbors if n_neighbors is None else n_neighbors, leave_out=X is None
        )
        queries = None if X is None else self._queries(X)
        with precision(self._rows.dtype):
            distances, indices = find_nearest(self._index, queries, k)
        return (distances, indices.astype(np.intp)) if return_distance else indices.astype(np.intp)
