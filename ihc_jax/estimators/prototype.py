"""The prototype classifier: a few learned spheres in place of the training rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import check_random_state

from ..common import as_weights, check_integer, precision
from ..functions.spheres import Spheres, find_margins, find_scores, find_winners
from ..models.calibration import Calibration, probabilities
from ..models.encoding import Encoding, class_targets, merge_copies
from ..models.groups import row_keys
from ..models.prototype_selection import select
from ..models.prototypes import check_budget
from ._weights import class_weights
from .base import Classifier, TakesTables, break_ties
from .explanations import explanation
from .locks import read_only, reads, updates

if TYPE_CHECKING:
    import pandas as pd

#: The share of a number's rank in its input. The rest is its z-score.
_RANKED = 0.5


class PrototypeClassifier(Classifier, TakesTables):
    """A few learned spheres in place of the training rows. It takes a raw table.

    The table is encoded as in :class:`KernelClassifier`, and :func:`learn_spheres` learns the
    centres, the radii and a linear map. A query takes the class of the sphere with the least
    distance less radius, which is Eq. 2 at gravity 1. The order of the rows decides nothing.

    Parameters
    ----------
    n_spheres : int or "auto", default "auto"
        A number is a budget: so many spheres are learned, or one for each distinct row if there are
        fewer. ``"auto"`` starts at three for each class, and triples that for as long as rows that
        are held out gain clearly. The same rows choose the steps, and calibrate the probabilities.
        The spheres are then learned from all rows.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. ``"balanced"`` gives each class the same total.
    random_state : int, RandomState or None, default 0
    dtype : {"float32", "float64"}, optional
        The precision of predictions, as in :class:`IHCClassifier`. Learning is in float32.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    centers_ : DataFrame or ndarray of shape (spheres, features)
        Each sphere's centre in the training table's columns and units. Each cell is the value that
        lies nearest to the centre, among those that the column had, and may be a gap. A centre is
        placed to tell classes apart, so it is often more extreme than a typical row.
    labels_ : ndarray of shape (spheres,)
    radii_ : ndarray of shape (spheres,)
        In the learned metric. Only their differences matter.
    spheres_ : Spheres
        The exact spheres, for the rows that :meth:`encode` gives.
    n_spheres_ : int
    n_steps_ : int
        The gradient steps that were taken.

    References
    ----------
    Kohonen (1990) moved labelled prototypes, and Sato and Yamada (1995) did so by a gradient.
    Kusner and others (2014) and Gupta and others (2017) learned them with a metric.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = ihc.datasets.load("iris", encode=False)
    >>> model = ihc.PrototypeClassifier(3).fit(X, y)
    >>> model.centers_.shape, model.explain(X.iloc[[0, 149]])["sphere"].tolist()
    ((3, 4), [0, 2])
    """

    _encoding: Encoding
    _learned: Spheres
    _calibration: Calibration
    #: The keys of the training rows that have copies, and the calibration for those.
    _repeats: tuple[ndarray, Calibration] | None = None
    #: The centres, as rows of the schema.
    _rows: ndarray

    def __init__(
        self,
        n_spheres: int | str = "auto",
        *,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_spheres = n_spheres
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the number of spheres and of steps, and learn the spheres.

        Only the ratios in ``sample_weight`` matter, and a row of weight 0 is absent. Rows with one
        value in ``groups``, such as a patient's visits, are left out together, so that the model
        is tuned and calibrated for new groups.
        """
        budget = None
        if not (isinstance(self.n_spheres, str) and self.n_spheres == "auto"):
            budget = check_integer(self.n_spheres, "n_spheres, unless it is 'auto',")
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        whole, codes = self._describe_table(X, y, sample_weight, groups)
        n_classes = len(self.classes_)
        totals = np.bincount(codes, whole.weights / whole.weights.max())
        factors = class_weights(self.class_weight, self.classes_, totals)
        factors = as_weights(factors, "class_weight", n_classes)
        both = whole.weights * factors[codes]
        table = whole.only(
            used := as_weights(both, "sample_weight times class_weight", len(both)) > 0
        )
        if budget:
            check_budget(budget, len(np.unique(codes[used])))
        data = merge_copies(table, codes[used], class_targets(codes[used], n_classes))
        self._encoding = Encoding.fit(data.rows, data.weights, table.coded, table.dated)
        inputs = self._encoding(data.rows, _RANKED).astype(table.rows.dtype)
        weighted = data.cases.weight * factors[data.cases.label]
        cases = data.cases._replace(weight=weighted * (data.cases.weight.sum() / weighted.sum()))
        copied = np.bincount(cases.row, cases.copies) > (1 if groups is None else np.inf)
        # Each input draws its noise by its place, so their values decide their order.
        order = np.argsort(np.cos(np.arange(len(inputs))) @ inputs, stable=True)
        data = data._replace(rows=inputs[:, order], cases=cases)
        learned, self.n_steps_, (self._calibration, again) = select(data, copied, budget, seed)
        self._repeats = (
            (np.sort(row_keys(table.rows[data.first[copied]])), again) if copied.any() else None
        )
        back = order.argsort()
        metric = jax.tree.map(lambda by_input: by_input[back], learned.metric)
        self._learned = learned._replace(centers=learned.centers[:, back], metric=metric)
        self.n_spheres_ = len(self._learned.radii)
        shown = self._encoding.nearest_values(self._learned.centers, table.rows[data.first], inputs)
        self._schema, self._rows = self._schema.pinning(table.rows).pruned(shown)
        return self

    @property
    @reads
    def spheres_(self) -> Spheres:
        return read_only(self._learned)

    @property
    @reads
    def centers_(self) -> Any:
        return self._schema.as_given(self._rows.copy())

    @property
    @reads
    def labels_(self) -> ndarray:
        return self.classes_[self._learned.labels]

    @property
    def radii_(self) -> ndarray:
        return self.spheres_.radii

    @reads
    def encode(self, X: ArrayLike) -> ndarray:
        """Return the rows of ``X`` as the numbers that ``spheres_`` measures."""
        rows = self._schema.read(X)
        return self._encoding(rows, _RANKED).astype(rows.dtype)

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the class of the sphere with the least score, for each row of ``X``."""
        with precision(self._schema.dtype):
            return self.classes_[find_winners(self._learned, self.encode(X), 1, "vote").label]

    @reads
    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return each class's probability, of shape (n, classes). The largest is the prediction's.

        As in :class:`IHCClassifier`, they follow from the margin between the classes' scores.
        """
        rows = self._schema.read(X)
        with precision(rows.dtype):
            inputs = self._encoding(rows, _RANKED).astype(rows.dtype)
            winners, scores = find_scores(self._learned, inputs, 1, "vote")
        found = scores, winners.label, self._learned.class_counts
        chances = probabilities(self._calibration, self._repeats, rows, *found)
        return break_ties(chances.astype(scores.dtype), winners.label)

    @reads
    def explain(self, X: ArrayLike, *, details: bool = False) -> pd.DataFrame:
        """Name the sphere behind each prediction.

        Parameters
        ----------
        X : array or DataFrame of shape (n, features)
        details : bool, default False
            Whether to add the best sphere of another class: its ``other_label`` and its number,
            ``other_sphere``. Where there is no other class, that number is -1.

        Returns
        -------
        DataFrame
            One row for each query, with the ``prediction``; the winning ``sphere``, as a position
            in ``centers_``; its ``distance`` and ``radius``; and the ``margin`` by which its score
            beat the best of any other class.
        """
        with precision(self._schema.dtype):
            winners, others, margins = find_margins(self._learned, self.encode(X), 1, "vote")
        columns = {
            "prediction": self.classes_[winners.label],
            "sphere": winners.order,
            "distance": winners.distance,
            "radius": self.radii_[winners.order],
            "margin": margins,
        }
        if details:
            columns["other_label"] = self.classes_[others.label] if others else None
            columns["other_sphere"] = others.order if others else -1
        return explanation(X, columns, None)
