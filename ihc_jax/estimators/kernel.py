"""The kernel classifier, in which every stored row has a learned vote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from ..common import as_weights, check_integer, check_result, precision
from ..cpu.job import slack
from ..models.encoding import TrainingRows
from ..models.kernel_model import KernelModel
from ..models.kernel_training import Task, Training, classification, fit_kernel_model
from ..models.repeats import Repeats
from ._weights import class_weights
from .base import Classifier, TakesTables, pooled_proba
from .explanations import explanation, other_class
from .locks import reads, updates
from .row_names import RowNames

if TYPE_CHECKING:
    import pandas as pd


class KernelEstimator(TakesTables):
    """What the kernel classifier and the kernel regressor share."""

    max_centers: int | None
    _model: KernelModel
    _repeats: Repeats | None = None

    def _train(self, table: TrainingRows, task: Task) -> Training:
        most = None if self.max_centers is None else check_integer(self.max_centers, "max_centers")
        return fit_kernel_model(table, task, most)

    def _keep(self, X: ArrayLike, table: TrainingRows, training: Training, used: ndarray) -> None:
        """Keep what any kernel model has, from a ``table`` of the ``used`` rows of ``X``."""
        centers = training.model.indices
        self._model = training.model._replace(indices=used[centers])
        self.feature_weights_ = training.column_weights.astype(table.rows.dtype)
        self.center_indices_ = np.sort(self._model.indices)
        self._schema, _ = self._schema.pinning(table.rows).pruned(table.rows[centers])
        self._row_names = RowNames().extend(X).only(self.center_indices_)


def heaviest(ranks: ndarray, k: int) -> ndarray:
    """Return the places of the ``k`` highest ranks in each row, highest first."""
    some = np.argpartition(-ranks, k - 1, axis=1)[:, :k]
    return np.take_along_axis(some, np.argsort(-np.take_along_axis(ranks, some, 1), axis=1), 1)


class KernelClassifier(Classifier, KernelEstimator):
    r"""The library's most accurate classifier. It takes a raw table, and needs no tuning.

    Each stored row :math:`x_i` has a learned vote :math:`\alpha_{ic}` for each class, which fades
    with distance. A query :math:`q` gets the scores

    .. math:: s_c(q) = \sum_i \alpha_{ic} \, k(d(x_i, q)) .

    The votes come from ridge regression on the labels. There are three pairs of a kernel :math:`k`
    and a learned metric :math:`d`: Manhattan distance with a weight for each eighth of each column,
    Euclidean distance with a weight for each column, and Euclidean distance along Fisher's
    discriminant axes. A fourth score is a soft vote of the rows' hyperspheres, under the second
    metric. Leave-one-out decides how the four are pooled into probabilities, which need no further
    calibration. If the table has copies, a query that equals a stored row also hears the labels of
    that row's copies, as far as they have been seen to agree.

    A number enters as a mix of its clipped z-score and its rank. A gap becomes the median, and sets
    an indicator. A date or a time enters as the time elapsed, and as its place in the day, the week
    and the year. Other text is taken as categories: the 64 commonest of a column get an indicator
    each, and each of the others its own pattern of signs in 24 more inputs. Above 512 inputs the
    discriminant axes are left out. Nothing is random, and the order of the rows decides nothing.

    Time and memory are linear in the rows. They are cut into cells of at most 512 near rows, within
    which the kernel is exact. Between cells it passes through 256 rows that all of them share.

    Parameters
    ----------
    max_centers : int, optional
        The most rows that vote, which bounds the model's size. By default all do. If only a sample
        does, the other rows still inform the votes of the shared ones.
    class_weight : dict or "balanced", optional
        Multiplies each class's probability, before they are made to add up to 1 again.
        ``"balanced"`` is inverse to the class's total weight in the training rows.
    dtype : {"float32", "float64"}, optional
        The precision of the stored rows and of the results. By default float32 for float32 data
        and on a TPU, and float64 otherwise. The equations always need float64: they run on JAX's
        default device, or on the CPU if that is a TPU.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    feature_weights_ : ndarray of shape (features,)
        Each column's share in the first two metrics, whatever its unit. A constant column has 0.
    loo_proba_ : ndarray of shape (n, classes)
        Each training row's probabilities when it is left out with its copies and its group, before
        any ``class_weight``. A row of weight 0 has NaN.
    loo_label_proba_ : ndarray of shape (n,)
        That probability for the row's own label. The lowest mark the likeliest wrong labels.
    center_indices_ : ndarray of shape (centres,)
        The positions of the training rows that vote, ascending. Of equal rows, one is named.

    References
    ----------
    The closed form of leave-one-out is in Rifkin and Lippert (2007), the weights follow MacKay
    (1992), the pooling Wolpert (1992), and the cells Snelson and Ghahramani (2007). Learning
    the metric of a kernel machine for tables follows Radhakrishnan and others (2024).

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = ihc.datasets.load("iris", encode=False)
    >>> model = ihc.KernelClassifier().fit(X, y)
    >>> model.predict(X.iloc[[0, 149]]).tolist()
    ['Iris-setosa', 'Iris-virginica']
    >>> bool(model.feature_weights_[2:].sum() > 0.7)  # The petals matter most.
    True
    """

    def __init__(
        self,
        *,
        max_centers: int | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.max_centers = max_centers
        self.class_weight = class_weight
        self.dtype = dtype

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the metrics, the votes and the probabilities.

        Only the ratios in ``sample_weight`` matter, and a row of weight 0 is absent. Rows with one
        value in ``groups``, such as a patient's visits, are left out together, so that the model
        is tuned and calibrated for new groups.
        """
        whole, codes = self._describe_table(X, y, sample_weight, groups)
        #: Each class's total weight.
        self._class_totals = np.bincount(codes, whole.weights / whole.weights.max())
        factors = class_weights(self.class_weight, self.classes_, self._class_totals)
        self._priors = as_weights(factors, "class_weight", len(factors))
        table = whole.only(used := np.flatnonzero(whole.weights))
        with precision(np.float64):
            training = self._train(table, task := classification(codes[used]))
        self._keep(X, table, training, used)
        left_out = np.exp(training.left_out)
        self._repeats = Repeats.fit(
            table, training.data, training.model.indices, task.targets + 1 / len(factors), left_out
        )
        self.loo_proba_ = np.full((len(codes), len(factors)), np.nan, table.rows.dtype)
        self.loo_proba_[used] = left_out
        self.loo_label_proba_ = self.loo_proba_[np.arange(len(codes)), codes]
        return self

    def _proba(self, rows: ndarray) -> ndarray:
        check_result(rows, len(self.classes_), copies=8)
        with precision(np.float64), np.errstate(divide="ignore"):
            logs = self._model(rows)
            if self._repeats:
                stored = self._repeats(rows, logs)
                logs[stored] = np.log(logs[stored].clip(1e-300))
            pooled = np.tile(np.log(self._priors), (len(rows), 1))
            pooled[:, self._class_totals > 0] += logs
        # The votes are large and cancel, so the band is wider than that of the distances.
        band = max(16 * slack(rows.dtype), 1e-8)
        return pooled_proba(pooled, self._class_totals, band, rows.dtype)

    @reads
    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return each class's probability, of shape (n, classes), for the rows of ``X``."""
        return self._proba(self._schema.read(X))

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the most probable class of each row of ``X``, of shape (n,)."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    @reads
    def explain(
        self, X: ArrayLike, k: int = 3, *, details: bool = False, own_class: bool = False
    ) -> pd.DataFrame:
        """Name the ``k`` training rows that weigh most in each prediction.

        A score is also a weighted mean of the training labels, whose weights add up to about 1.
        With several cells, the weights are those of a fit to the query's own cell alone.
        Each call solves the equations again, so ask about many rows at once.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        k : int, default 3
        details : bool, default False
            Whether to add ``row_name``, the row's name in the training DataFrame's index, and the
            heaviest row of the second most probable class: its ``other_label``, ``other_index``,
            ``other_weight`` and ``other_row_name``.
        own_class : bool, default False
            Whether the rows of the predicted class come first. One near row of another class may
            weigh more than any of them.

        Returns
        -------
        DataFrame
            ``k`` rows for each query, heaviest first, under the query's index. The columns are the
            ``prediction``, its ``probability``, and a training row's position (``index``), its
            ``label`` and its ``weight``.
        """
        rows = self._schema.read(X)
        model = self._model
        k = min(check_integer(k, "k"), len(model.indices))
        shares = self._proba(rows)
        places = np.empty((len(rows), k), np.intp)
        weights = np.empty((len(rows), k), rows.dtype)
        others = np.empty_like(places[:, 0])
        other_weights = np.empty_like(weights[:, 0])
        with precision(np.float64):
            for block, influences in model.influences(rows):
                is_own = model.labels == shares[block].argmax(axis=1)[:, None]
                handicap = own_class * (1 + np.ptp(influences))
                places[block] = heaviest(influences - handicap * ~is_own, k)
                weights[block] = np.take_along_axis(influences, places[block], 1)
                rivals = np.where(is_own, -1, shares[block][:, model.labels])
                influences[is_own | (rivals < rivals.max(axis=1, keepdims=True))] = -np.inf
                others[block] = influences.argmax(1)
                other_weights[block] = influences.max(1)
        columns = {
            "prediction": self.classes_[shares.argmax(axis=1)].repeat(k),
            "probability": shares.max(axis=1).repeat(k),
            "index": model.indices[places.ravel()],
            "label": self.classes_[model.labels[places.ravel()]],
            "weight": weights.ravel(),
        }
        if details:
            others = others.repeat(k)
            weight = other_weights.repeat(k)
            found = self.classes_[model.labels[others]], model.indices[others], weight > -np.inf
            columns |= other_class(*found, weight=weight)
        return explanation(X, columns, self._row_names if details else None, k)
