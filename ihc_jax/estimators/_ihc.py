"""The Incremental Hypersphere Classifier as a scikit-learn estimator."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ihc_jax.common import as_scalar, check_choice, precision
from ihc_jax.estimators._base import break_ties
from ihc_jax.estimators._explain import explanation, other_class
from ihc_jax.estimators._learner import Learner
from ihc_jax.metrics import Metric, MetricLike
from ihc_jax.schema import read_only, reads
from ihc_jax.search import EMPTY, TIE_RULES, check_result
from ihc_jax.spheres import (
    Calibration,
    Decision,
    Outcomes,
    find_left_out,
    find_margins,
    find_scores,
    find_winners,
    relative_shares,
)
from ihc_jax.stream import classify_row
from ihc_jax.tuning import spread_over

if TYPE_CHECKING:
    import pandas as pd

#: The most rows that are left out to calibrate, and the fewest arrivals that serve in their place.
_LEFT_OUT, _FEWEST_RECORDED = 512, 50
#: About how many arrays of the result's size exist while probabilities are made.
_PROBABILITY_COPIES = 6


class IHCClassifier(Learner):
    r"""The Incremental Hypersphere Classifier of Lopes and Ribeiro.

    Each stored row :math:`x_i` has a radius :math:`\rho_i`, half its distance to the nearest row
    of another class, and an accuracy :math:`a_i`. A query :math:`q` takes the class of the row
    with the least score :math:`d(x_i, q) - g\,a_i\,\rho_i`. Features are not rescaled: put a
    scaler before this in a ``Pipeline``.

    Parameters
    ----------
    metric : str, Metric or callable, default "minkowski"
        A name in ``ihc_jax.metrics.NAMES``, a metric object, or a JAX function of two vectors.
    gravity : float, default 1.0
        The :math:`g` above. At 0 this is the nearest-neighbour classifier.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    ties : {"vote", "first", "last"}, default "vote"
        Who wins when scores agree to rounding. See :func:`ihc_jax.classify`.
    capacity : int, optional
        The most rows to store. By default all are, and every accuracy is 1.
    retention : {"utility", "radius", "window"}, default "utility"
        Which rows stay when there is a ``capacity``. See :mod:`ihc_jax.stream`.
    z : float, default 0.7
        The width of the Wilson bounds by which ``"radius"`` finds noisy rows.
    dtype : {"float32", "float64"}, optional
        The precision. By default float32 for float32 data and on a TPU, and float64 otherwise.
        Queries are converted to it. By default a stream that began in float32 goes on in float64
        once a chunk needs it.
    progress : bool, default False
        Whether a long fit shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    centers_ : ndarray of shape (stored, features)
    labels_ : ndarray of shape (stored,)
        The class of each stored row.
    radii_ : ndarray of shape (stored,)
    accuracies_ : ndarray of shape (stored,)
    indices_ : ndarray of shape (stored,)
        Each stored row's position among all rows seen, ascending.
    metric_ : Metric
        The metric, fitted to the training rows.
    n_samples_seen_ : int

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> model = ihc.IHCClassifier().fit([[0], [10], [11]], ["a", "b", "c"])
    >>> model.radii_.tolist(), model.predict([[6]]).tolist()
    ([5.0, 0.5, 0.5], ['a'])
    """

    def __init__(
        self,
        metric: MetricLike = "minkowski",
        gravity: float = 1.0,
        *,
        p: float = 2,
        ties: str = "vote",
        capacity: int | None = None,
        retention: str = "utility",
        z: float = 0.7,
        dtype: DTypeLike | None = None,
        progress: bool = False,
    ) -> None:
        self.metric = metric
        self.gravity = gravity
        self.p = p
        self.ties = ties
        self.capacity = capacity
        self.retention = retention
        self.z = z
        self.dtype = dtype
        self.progress = progress

    def _stored(self, field: str) -> NDArray[Any]:
        spheres, indices = self._by_arrival()
        return np.asarray(read_only(np.asarray(getattr(spheres, field))[: len(indices)]))

    @property
    @reads
    def centers_(self) -> NDArray[Any]:
        return self._stored("centers")

    @property
    @reads
    def labels_(self) -> NDArray[Any]:
        codes = self._stored("labels")
        return np.asarray(self.classes_[codes])

    @property
    @reads
    def radii_(self) -> NDArray[Any]:
        return self._stored("radii")

    @property
    @reads
    def accuracies_(self) -> NDArray[Any]:
        return self._stored("accuracy")

    @property
    @reads
    def indices_(self) -> NDArray[np.int64]:
        return np.asarray(self._by_arrival()[1], np.int64)

    @property
    @reads
    def metric_(self) -> Metric:
        metric: Metric = read_only(self._learned.metric)
        return metric

    def _search(self, find: Callable[..., Any], queries: NDArray[Any]) -> Any:
        spheres = self._by_arrival()[0]
        with precision(queries.dtype):
            return find(spheres, queries, self.gravity, self.ties, self._index)

    def _class_scores(self, queries: NDArray[Any]) -> tuple[Decision, NDArray[Any]]:
        """Return the winners, and each class's best score. Tied classes all get the least."""
        winners, scores = self._search(find_scores, queries)
        return winners, scores[:, : len(self.classes_)]

    @reads
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class of the sphere with the least score, for each row of ``X``."""
        queries = self._schema.read(X)
        if self._state is None or len(queries) > 1:
            return np.asarray(self.classes_[self._search(find_winners, queries).label])
        check_choice(self.ties, "ties", TIE_RULES)
        gravity = as_scalar(self.gravity, "gravity", queries.dtype)
        with precision(queries.dtype):
            return np.asarray(
                self.classes_[classify_row(self._state, queries[0], gravity, self.ties)]
            )

    @reads
    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        """Return minus each class's best score, of shape (n, classes).

        For two classes this is the second's value less the first's, of shape (n,). Tied classes
        get one value and the winner is raised by a rounding step, so it agrees with ``predict``.
        """
        winners, scores = self._class_scores(self._schema.read(X))
        values = break_ties(-_finite_best(scores), winners.label)
        return values[:, 1] - values[:, 0] if values.shape[1] == 2 else values

    @reads
    def predict_proba(self, X: ArrayLike) -> NDArray[Any]:
        """Return each class's probability, of shape (n, classes). The largest is the prediction's.

        They are calibrated: of the predictions that get 80%, about 80% are right. What a margin
        between the scores is worth is learned from up to 512 stored rows, each left out in turn. A
        bounded memory learns it from its last 512 arrivals, each of which it predicted before it
        stored it. The first call after ``fit`` or ``partial_fit`` does this work.
        """
        queries = self._schema.read(X)
        check_result(queries, len(self.classes_), _PROBABILITY_COPIES)
        winners, scores = self._class_scores(queries)
        shares = relative_shares(self._learned.class_counts)[: len(self.classes_)]
        chances = self._calibration().probabilities(_lead(scores), winners.label, shares)
        return break_ties(chances.astype(scores.dtype), winners.label)

    def _calibration(self) -> Calibration:
        key = float(self.gravity), self.ties
        if key not in self._memo:
            radii = self.radii_[np.isfinite(self.radii_) & (self.radii_ > 0)]
            unit = float(np.quantile(radii, 0.5)) if len(radii) else 1.0
            self._memo[key] = Calibration.fit(self._outcomes(), unit)
        calibration: Calibration = self._memo[key]
        return calibration

    def _outcomes(self) -> Outcomes:
        """Return how the model fares on rows that it has not stored."""
        spheres, stored = self._by_arrival()
        shares = relative_shares(spheres.class_counts)
        # Rows that a policy chose to keep are no fair sample, so they serve only if there is none.
        recent, used = self._record, self._record.winners != EMPTY
        if used.sum() >= _FEWEST_RECORDED:
            return Outcomes(recent.margins[used], shares[recent.winners[used]], recent.right[used])
        rows = _sample(spheres.centers[: len(stored)], spheres.labels[: len(stored)])
        asked = np.resize(rows, min(len(spheres.labels), _LEFT_OUT))  # Filling compiles nothing.
        with precision(spheres.centers.dtype):
            found = find_left_out(spheres, asked, self.gravity, self.ties, self._index)
        winners, margins = (each[: len(rows)] for each in found)
        return Outcomes(margins, shares[winners], winners == spheres.labels[rows])

    @reads
    def explain(self, X: ArrayLike, *, details: bool = False) -> "pd.DataFrame":
        """Name the training row behind each prediction.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        details : bool, default False
            Whether to add ``row_name``, the row's name in the training DataFrame's index, and the
            best row of another class: its ``other_label``, ``other_index``, ``other_distance`` and
            ``other_row_name``. Where there is no other class, that index is -1.

        Returns
        -------
        DataFrame
            One row for each query, with the columns ``prediction``; ``index``, the winning
            sphere's position among the training rows; its ``distance``, ``radius`` and
            ``accuracy``; and ``margin``, by how much its score beat the best of any other class.
            The margin is 0 where a tie rule decided, and infinite if there is no other class.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> ihc.IHCClassifier().fit([[0], [10], [11]], ["a", "b", "c"]).explain([[6]])
          prediction  index  distance  radius  accuracy  margin
        0          a      0       6.0     5.0       1.0     2.5
        """
        winners, others, margins = self._search(find_margins, self._schema.read(X))
        columns = {
            "prediction": self.classes_[winners.label],
            "index": self.indices_[winners.order],
            "distance": winners.distance,
            "radius": self.radii_[winners.order],
            "accuracy": self.accuracies_[winners.order],
            "margin": margins,
        }
        if details:
            label, order, distance = others or winners._replace(distance=margins)
            rows = self.classes_[label], self.indices_[order], others is not None
            columns |= other_class(*rows, distance=distance)
        return explanation(X, columns, self._row_names if details else None)


def _sample(rows: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """Choose rows from each class by their values, and not by the order of rows or of columns."""
    if len(rows) <= _LEFT_OUT:
        return np.arange(len(rows))
    with np.errstate(over="ignore", invalid="ignore"):
        keys = np.nan_to_num(np.sort(rows, axis=1)) @ np.cos(
            np.arange(rows.shape[1]), dtype=rows.dtype
        )
    return np.lexsort((keys, labels))[spread_over(len(rows), _LEFT_OUT)]


def _finite_best(scores: NDArray[Any]) -> NDArray[Any]:
    """Put zeros in the rows of queries so far away that all their distances overflowed."""
    return np.where(np.isfinite(scores.min(axis=1, keepdims=True)), scores, 0)


def _lead(scores: NDArray[Any]) -> NDArray[Any]:
    """Return how far each class lies behind the best."""
    scores = _finite_best(scores)
    return np.asarray(scores - scores.min(axis=1, keepdims=True))
