"""What the k-NN classifier and regressor share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ihc_jax.common import check_choice, precision
from ihc_jax.estimators._neighbors import Searcher
from ihc_jax.knn import (
    Settings,
    VoterData,
    VoteRule,
    WeightFunction,
    check_bandwidth,
    check_count,
    choose,
    vote,
)
from ihc_jax.metrics import Metric, MetricLike, Precomputed
from ihc_jax.search import EMPTY, TIE_RULES, Index


class NeighborsBase(Searcher):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        metric: MetricLike = "minkowski",
        p: float = 2,
        weights: str | WeightFunction | None = "uniform",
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

    def _store(
        self,
        metric: Metric,
        rows: NDArray[Any],
        targets: NDArray[Any],
        classes: NDArray[Any],
        weights: NDArray[Any] | None,
        present: NDArray[np.bool] | None,
    ) -> None:
        """Keep the rows. Those not ``present`` keep only their places, and are never found."""
        used: Any = slice(None) if present is None else present
        rows, labels = rows.copy(), None
        if present is not None:
            self._schema, rows[present] = self._schema.pruned(rows[present])
            rows[~present], targets[~present] = 0, 0
            if isinstance(metric, Precomputed) and rows.shape == (len(rows),) * 2:
                rows[:, ~present] = 0
            labels = np.where(present, 0, EMPTY).astype(np.int32)
        self._targets = targets
        self._weights = None if weights is None else weights.astype(rows.dtype)
        self.n_samples_fit_ = len(rows)
        self.metric_ = self._schema.fit_metric(metric, rows[used], classes[used])
        self._index = Index(self.metric_, rows, labels, lasting=True)
        with precision(rows.dtype):
            self._choices()
        check_bandwidth(self.weights, self.bandwidth)

    def _choices(self, leave_out: bool = False) -> tuple[Settings, VoteRule]:
        """Check the parameters that may change after a fit."""
        check_choice(self.ties, "ties", TIE_RULES)
        k, n = self.n_neighbors, len(self._index.rows)
        if k is not None:  # If too few rows have a weight, as in a small bag, all of those vote.
            k = min(n - leave_out, check_count(k, "n_neighbors", self.n_samples_fit_, leave_out))
        check_count(1, "n_neighbors", n, leave_out)
        return choose(k, n - leave_out, self.weights, self.bandwidth, self._schema.dtype)

    def _vote(
        self, X: ArrayLike | None, class_counts: Any = None, shares: bool = True
    ) -> list[Any]:
        rank = None
        if self.ties != "vote":
            rank = np.arange(self.n_samples_fit_, dtype=np.int32) * (
                -1 if self.ties == "last" else 1
            )
        voters = VoterData(self._targets, self._weights, rank)
        queries = None if X is None else self._schema.read(X)
        wide = self._targets.dtype == np.float64  # A regressor's, whatever the rows' precision.
        with precision(self._targets.dtype if wide else self._schema.dtype):
            choice = self._choices(X is None)
            found = vote(self._index, queries, voters, choice, class_counts, shares=shares)
        if X is None and len(absent := self._absent()):
            # Nothing is known of such a row, so all rows have an equal say.
            if class_counts is None:
                found[0][absent] = np.average(self._targets, axis=0, weights=self._weights)
            else:
                totals = np.bincount(self._targets, self._weights, minlength=len(class_counts))
                found[0][absent] = totals.argmax()
                if shares:
                    found[1][absent] = totals / totals.sum()
        return found
