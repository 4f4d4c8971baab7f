"""k nearest neighbours as scikit-learn estimators."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from ihc_jax._checks import (
    AnyArray,
    as_array,
    as_finite,
    as_scalar,
    check_choice,
    check_defined,
    check_integer,
)
from ihc_jax.estimators._base import (
    all_or_nothing,
    encode_labels,
    fitted_metric,
    precision,
    query_rows,
    takes_nan,
    tip,
    training_rows,
)
from ihc_jax.metrics import MetricLike, resolve
from ihc_jax.search._dispatch import Kernel, dispatch
from ihc_jax.search._exact import Rows
from ihc_jax.search._neighbours import nearest, stored
from ihc_jax.votes._neighbourhood import (
    FEW_CLASSES,
    Plan,
    Settings,
    Voters,
    depth_for,
    elections,
    means,
)
from ihc_jax.votes._ties import TIE_RULES
from ihc_jax.votes._weighting import KERNELS, WEIGHTINGS, WeightFunction, check_function


def _as_weights(values: ArrayLike | None, name: str, n: int) -> NDArray[np.float64]:
    """Return a weight for each row, with 1 as the largest."""
    weights = as_array(1 if values is None else values, name).astype(np.float64)
    if weights.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {weights.shape} but X has {n} rows. Give one for each.")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(f"{name} must be finite and not negative. Mend it, or drop those rows.")
    if not weights.any():
        raise ValueError(f"{name} is zero for every row. Give at least one a positive weight.")
    return np.broadcast_to(weights / weights.max(), n)


class _Neighbours(BaseEstimator):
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
        self, rows: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any], classes: Any
    ) -> None:
        with precision(rows.dtype):
            self._rows, self._targets = rows.copy(), targets
            self._weights, self.n_samples_fit_ = weights.astype(rows.dtype), len(rows)
            self._choices()
            self.metric_ = fitted_metric(self, resolve(self.metric, self.p), rows, classes)

    def _count(self, n_neighbors: Any, *, leave_out: bool = False) -> int:
        k, n = check_integer(n_neighbors, "n_neighbors"), self.n_samples_fit_
        if k > n - leave_out:
            left_out = ", and each leaves itself out" if leave_out else ""
            raise ValueError(
                f"n_neighbors={k} but there are n_samples={n} training rows{left_out}. "
                "Lower n_neighbors."
            )
        return k

    def _choices(self) -> tuple[Settings, Plan]:
        """Check the parameters that may change after a fit, and put them as the kernels want."""
        dtype, everyone = self._rows.dtype, self.n_neighbors is None
        check_choice(self.ties, "ties", TIE_RULES)
        function = self.weights if callable(self.weights) else None
        if function is None:
            check_choice(self.weights, "weights", WEIGHTINGS)
        else:
            check_function(function, dtype)
            if type(function).__hash__ is None:  # JAX keys its compiled code by the function.
                function = function.__call__  # type: ignore[operator]
        if self.bandwidth is None:
            bandwidth = dtype.type(self.weights not in KERNELS)
        elif not (bandwidth := as_scalar(self.bandwidth, "bandwidth", dtype)) > 0:
            raise ValueError(f"bandwidth must be positive or None, but is {self.bandwidth!r}.")
        k = math.isqrt(len(self._rows) - 1) + 1 if everyone else self._count(self.n_neighbors)
        which = WEIGHTINGS.index(str(self.weights)) if function is None else 0
        depth = 0 if everyone and bandwidth > 0 else depth_for(k)
        settings = Settings(np.int32(k), np.int32(which), bandwidth)
        return settings, Plan(depth, everyone, self.ties == "vote", function)

    def _queries(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        return query_rows(self, X, self._rows.dtype, [self.metric_])

    def _poll(self, kernel: Kernel, queries: AnyArray, *more: Any, **static: Any) -> Any:
        order = np.arange(len(self._rows), dtype=np.int32)
        voters = Voters(self._targets, self._weights, -order if self.ties == "last" else order)
        with precision(queries.dtype):
            settings, plan = self._choices()
            shared = self.metric_, stored(self._rows, order, voters), settings, *more
            outcome = dispatch(kernel, shared, Rows(queries), plan=plan, **static)
        check_defined(outcome.least)
        if np.isnan(outcome.least).any():
            raise ValueError(
                "weights gave NaN or a negative number for a neighbour. Make it return 0 or more "
                "for every distance, 0 included."
            )
        return outcome.value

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
            distances, indices = nearest(self._rows, queries, k=k, metric=self.metric_)
            found = np.array(distances), np.array(indices, np.intp)
        return found if return_distance else found[1]


class KNNClassifier(ClassifierMixin, _Neighbours):
    r"""A weighted vote of the ``n_neighbors`` nearest rows, or of all rows.

    A neighbour's vote is its weight at distance :math:`d` times its sample and class weights. If
    every vote is 0, the nearest row whose own weights are not 0 decides. Features are not rescaled:
    put a scaler before this in a ``Pipeline``.

    Parameters
    ----------
    n_neighbors : int or None, default 5
        ``None`` lets all rows vote, in linear memory.
    metric : str, Metric or callable, default "euclidean"
        A name in ``ihc_jax.metrics.NAMES``, a metric object, or a JAX function of two vectors.
    p : float, default 2
        The order of ``"minkowski"``.
    weights : str or callable, default "uniform"
        ``"uniform"`` is 1, ``"distance"`` is :math:`1/d` and ``"inverse_square"`` is :math:`1/d^2`;
        under these two, neighbours at distance 0 take the whole vote. With :math:`u = d/h`,
        ``"gaussian"`` is :math:`e^{-u^2/2}` and ``"exponential"`` is :math:`e^{-u}`.
        ``"epanechnikov"`` is :math:`1 - u^2`, ``"triangular"`` is :math:`1 - u` and ``"tricube"``
        is :math:`(1 - u^3)^3`, each 0 from :math:`u = 1`. A JAX function is called on one distance
        at a time, divided by ``bandwidth`` if there is one.
    bandwidth : float, optional
        The :math:`h` above. By default it is each query's distance to its k-th nearest row, where k
        is ``n_neighbors`` or, if all :math:`n` rows vote, :math:`\lceil\sqrt{n}\rceil`.
    ties : {"vote", "first", "last"}, default "vote"
        Under ``"vote"``, rows that tie for the k-th place, to rounding, share it. A level vote goes
        to the class with the nearer voter, then with more training rows, then to the first in
        ``classes_``. The other two rules settle both in favour of the earliest or latest row.
    class_weight : dict or "balanced", optional
        Multiplies each class's votes. ``"balanced"`` is inverse to the class's number of rows.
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
        metric: MetricLike = "euclidean",
        p: float = 2,
        weights: str | WeightFunction = "uniform",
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A row of weight 0 keeps its place among the neighbours, with no vote."""
        with all_or_nothing(self):
            rows, labels = training_rows(self, X, y, self.dtype, [resolve(self.metric, self.p)])
            self.classes_, codes = encode_labels(labels)
            weights = _as_weights(sample_weight, "sample_weight", len(rows))
            if self.class_weight is not None:
                by_class = compute_sample_weight(self.class_weight, labels)
                weights = weights * _as_weights(by_class, "class_weight", len(rows))
                weights = _as_weights(weights, "sample_weight times class_weight", len(rows))
            self._store(rows, codes, weights, codes)
        return self

    def _elect(self, X: ArrayLike, shares: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        queries = self._queries(X)
        counts = np.bincount(self._targets, minlength=FEW_CLASSES).astype(np.int32)
        # Where they take little memory the shares are always found, so that one compilation serves.
        return self._poll(elections, queries, counts, shares=shares or len(counts) == FEW_CLASSES)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class with most votes, for each row of ``X``."""
        winners, _ = self._elect(X, shares=False)
        return np.asarray(self.classes_[winners])

    def predict_proba(self, X: ArrayLike) -> NDArray[Any]:
        """Return each class's share of the votes, of shape (n, classes).

        In a level vote the winner is raised by a rounding step, so this agrees with ``predict``.
        """
        winners, shares = self._elect(X, shares=True)
        return tip(shares[:, : len(self.classes_)].copy(), winners)


class KNNRegressor(RegressorMixin, _Neighbours):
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
            weights = _as_weights(sample_weight, "sample_weight", len(rows))
            self._store(rows, values, weights, np.searchsorted(cuts, values[:, 0]))
            self._output_shape = given.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the weighted mean of the neighbours' values, for each row of ``X``."""
        return self._poll(means, self._queries(X)).reshape(-1, *self._output_shape)
