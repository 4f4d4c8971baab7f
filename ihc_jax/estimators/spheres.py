"""What stored spheres answer, however they were learned. ``ihc.py`` does the learning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ..common import as_scalar, check_choice, check_result, precision
from ..core.spheres import Decision
from ..cpu.index import Index
from ..functions.spheres import TIE_RULES, Spheres, find_margins, find_scores, find_winners
from ..metrics import Metric
from ..models.calibration import Calibration, finite_best, probabilities
from ..models.outcomes import calibrate
from ..stream.editing import trimmed
from ..stream.host import Record, by_arrival, classify_row
from ..stream.state import State
from .base import Classifier, HasMetric, break_ties
from .explanations import explanation, other_class
from .locks import Memo, read_only, reads
from .row_names import RowNames

if TYPE_CHECKING:
    import pandas as pd


#: About how many arrays of the result's size exist while probabilities are made.
_PROBABILITY_COPIES = 6


class SphereClassifier(Classifier, HasMetric):
    """A fitted hypersphere classifier: its attributes, predictions and explanations."""

    gravity: float
    ties: str
    n_samples_seen_: int
    #: Plain spheres or, with a capacity, a stream's state.
    _learned: State | Spheres
    #: An unbounded memory's layouts, and its copy on any device, until more rows arrive.
    _index: Index | None = None
    _row_names = RowNames()
    #: The group of each row that ``fit`` was given one for. The models of earlier releases lack it.
    _groups: RowNames | None = None
    _record = Record()
    _memo: Memo
    #: Whether ``from_spheres`` gave radii or accuracies that the rows themselves would not.
    _given = False
    #: The positions of the rows that an unbounded memory was told to forget, ascending.
    _forgotten: ndarray = np.zeros(0, np.int64)
    #: The classes that ``partial_fit`` was told of.
    _declared: ndarray = np.zeros(0, np.int64)

    @property
    def _state(self) -> State | None:
        return self._learned if isinstance(self._learned, State) else None

    def _by_arrival(self) -> tuple[Spheres, ndarray]:
        """Return the spheres and their rows' positions in the stream.

        Empty slots stay, after the rows, so that filling them compiles nothing.
        """
        learned = self._learned
        if isinstance(learned, State):
            return by_arrival(learned)
        seen = np.arange(len(learned.labels) + len(self._forgotten))
        return learned, np.delete(seen, self._forgotten) if len(self._forgotten) else seen

    @property
    @reads
    def spheres_(self) -> Spheres:
        padded, positions = self._by_arrival()
        return read_only(trimmed(padded, len(positions), len(self.classes_)))

    @property
    def centers_(self) -> ndarray:
        return self.spheres_.centers

    @property
    @reads
    def labels_(self) -> ndarray:
        return self.classes_[self.spheres_.labels]

    @property
    def radii_(self) -> ndarray:
        return self.spheres_.radii

    @property
    def accuracies_(self) -> ndarray:
        return self.spheres_.accuracy

    @property
    @reads
    def indices_(self) -> ndarray:
        return np.asarray(self._by_arrival()[1], np.int64)

    @property
    @reads
    def metric_(self) -> Metric:
        return read_only(self._learned.metric)

    def _ask_spheres(self, find: Callable[..., Any], queries: ndarray) -> Any:
        """Call a ``find_`` function of ``functions/spheres.py`` with this model's settings."""
        spheres = self._by_arrival()[0]
        with precision(queries.dtype):
            return find(spheres, queries, self.gravity, self.ties, self._index)

    def _class_scores(self, queries: ndarray) -> tuple[Decision, ndarray]:
        """Return the winners, and each class's best score. Tied classes all get the least."""
        winners, scores = self._ask_spheres(find_scores, queries)
        return winners, scores[:, : len(self.classes_)]

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the class of the sphere with the least score, for each row of ``X``."""
        queries = self._schema.read(X, sparse=self._state is None)
        if self._state is None or len(queries) > 1:
            return self.classes_[self._ask_spheres(find_winners, queries).label]
        # One row against a bounded memory is too little to repay the set-up of a search.
        check_choice(self.ties, "ties", TIE_RULES)
        gravity = as_scalar(self.gravity, "gravity", queries.dtype)
        with precision(queries.dtype):
            return self.classes_[classify_row(self._state, queries[0], gravity, self.ties)]

    @reads
    def decision_function(self, X: ArrayLike) -> ndarray:
        """Return minus each class's best score, of shape (n, classes).

        For two classes this is the second's value less the first's, of shape (n,). Tied classes
        get one value and the winner is raised by a rounding step, so it agrees with ``predict``.
        """
        winners, scores = self._class_scores(self._schema.read(X, sparse=self._state is None))
        values = break_ties(-finite_best(scores), winners.label)
        return values[:, 1] - values[:, 0] if values.shape[1] == 2 else values

    @reads
    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return each class's probability, of shape (n, classes). The largest is the prediction's.

        They are calibrated: of the predictions that get 80%, about 80% are right. What a margin
        between the scores is worth is learned from up to 512 stored rows, each left out in turn
        with its copies and its group. A bounded memory learns it from its last 512 new rows, each
        of which it predicted before it stored it. If stored rows have copies, a query that equals
        one is calibrated apart, by how well copies predict each other. The first call after
        ``fit`` or ``partial_fit`` does this work.
        """
        queries = self._schema.read(X, sparse=self._state is None)
        check_result(queries, len(self.classes_), _PROBABILITY_COPIES)
        winners, scores = self._class_scores(queries)
        counts = self._learned.class_counts
        chances = probabilities(*self._calibrations(), queries, scores, winners.label, counts)
        return break_ties(chances.astype(scores.dtype), winners.label)

    def _calibrations(self) -> tuple[Calibration, Any]:
        key = float(self.gravity), self.ties
        if key not in self._memo:
            spheres, positions = self._by_arrival()
            given = self._groups
            groups = given.of(positions) if given and len(given.positions) else None
            self._memo[key] = (
                (Calibration.unfitted(spheres), None)
                if self._given
                else calibrate(spheres, self._record, groups, bool(given), *key, self._index)
            )
        return self._memo[key]

    @reads
    def explain(self, X: ArrayLike, *, details: bool = False) -> pd.DataFrame:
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
        winners, others, margins = self._ask_spheres(
            find_margins, self._schema.read(X, sparse=self._state is None)
        )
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
