"""What stored spheres answer, however they were learned. ``ihc.py`` does the learning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ..common import as_scalar, check_choice, check_result, precision
from ..core.arrays import capped
from ..core.search import Rows
from ..core.spheres import Decision, score
from ..cpu.index import Index
from ..cpu.job import slack
from ..functions.spheres import (
    TIE_RULES,
    Spheres,
    find_least,
    find_margins,
    find_scores,
    find_winners,
)
from ..metrics import Metric
from ..models.calibration import Calibration, finite_best, probabilities
from ..models.groups import row_keys, units_of
from ..models.outcomes import FEWEST_RECORDED, calibrate, find_left_out, sample
from ..stream.editing import trimmed
from ..stream.host import Record, by_arrival, classify_row
from ..stream.merge import Merge
from ..stream.state import State
from .base import Classifier, HasMetric, break_ties
from .explanations import explanation, other_class
from .locks import Memo, read_only, reads
from .row_names import RowNames

if TYPE_CHECKING:
    import pandas as pd


#: About how many arrays of the result's size exist while probabilities are made.
_PROBABILITY_COPIES = 6
#: The most rows that are left out to rank a query. They fix a level of 5% to half a point.
_RANKED = 2048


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
    #: For a bounded memory's latest rows, the best score at gravity 0, and its fall per unit.
    _arrivals: ndarray = np.full((len(_record.right), 2), np.inf)
    _memo: Memo
    #: Whether ``from_spheres`` gave radii or accuracies that the rows themselves would not.
    _given = False
    #: The positions of the rows that an unbounded memory was told to forget, ascending.
    _forgotten: ndarray = np.zeros(0, np.int64)
    #: The classes that ``partial_fit`` was told of.
    _declared: ndarray = np.zeros(0, np.int64)

    @property
    def _merges(self) -> bool:
        """Whether the centres are means, and not rows."""
        return isinstance(self._learned, State) and isinstance(self._learned.policy, Merge)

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
        if self._merges:
            raise AttributeError("retention='merge' keeps means, not rows, so it has no indices_.")
        return np.asarray(self._by_arrival()[1], np.int64)

    @property
    @reads
    def loo_label_proba_(self) -> ndarray:
        if self._given or self._merges:
            raise AttributeError("These spheres are not training rows, so none can be left out.")
        check_result(self.centers_, len(self.classes_), _PROBABILITY_COPIES)
        winners, scores = self._left_out(slice(len(self.radii_)), every_class=True)
        chances = self._calibrations()[0].probabilities(scores, winners, self._learned.class_counts)
        return chances[np.arange(len(scores)), self.spheres_.labels].astype(scores.dtype)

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

    @reads
    def novelty_pvalues(self, X: ArrayLike) -> ndarray:
        """Return how typical each row is of the training rows, as a p-value, of shape (n,).

        Rejecting the rows below 0.05 rejects about 5% of new rows like the training rows, and far
        more of an unknown class. A query's best score by Eq. 2 is ranked among those of up to 2,048
        stored rows, each left out with its copies and its group. This is a conformal p-value, and
        with n such rows it is at least 1 / (n + 1). A bounded memory ranks it among the scores that
        its last 512 rows had as they arrived, so those should be like the rows to come.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> model = ihc.IHCClassifier().fit([[0], [1], [3], [4], [5]], list("aabbb"))
        >>> model.novelty_pvalues([[0.5], [40]]).round(2).tolist()
        [1.0, 0.17]
        """
        queries = self._schema.read(X, sparse=self._state is None)
        if self._given:
            raise ValueError("These spheres have no training rows to rank a query among. Call fit.")
        if (key := ("usual", float(self.gravity))) not in self._memo:
            # Rows that a policy chose to keep are no fair sample, unless they are most of all.
            chosen = self._state and 2 * len(self.radii_) < self.n_samples_seen_
            distances, falls = self._arrivals[self._arrivals[:, 0] < np.inf].T
            if chosen and (len(falls) >= FEWEST_RECORDED or self._merges):
                usual = score(distances, self.gravity * falls)
            else:
                usual = self._left_out(sample(*self.spheres_[:2], _RANKED))[1][:, 0]
            self._memo[key] = np.sort(usual)
        usual = self._memo[key]
        best = self._ask_spheres(find_least, queries)
        # A score that ties with a usual one is not novel.
        higher = len(usual) - usual.searchsorted(best - slack(best.dtype) * abs(capped(best)))
        return ((higher + 1) / (len(usual) + 1)).astype(best.dtype)

    def _stored_groups(self) -> ndarray | None:
        given = self._groups
        return given.of(self._by_arrival()[1]) if given and len(given.positions) else None

    def _left_out(self, rows: Any, every_class: bool = False) -> tuple[ndarray, ndarray]:
        """Return what ``find_left_out`` does, for some stored rows."""
        centers = self.centers_
        units = units_of(row_keys(centers), self._stored_groups())
        settings = self.gravity, self.ties, self._index, every_class
        with precision(centers.dtype):
            asked = Rows(centers[rows], units[rows])
            return find_left_out(self._by_arrival()[0], asked, units, *settings)

    def _calibrations(self) -> tuple[Calibration, Any]:
        key = float(self.gravity), self.ties
        if key not in self._memo:
            spheres, given, groups = self._by_arrival()[0], self._groups, self._stored_groups()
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
            Under ``retention="merge"`` no row is named: ``sphere`` and ``other_sphere`` are places
            in ``centers_``.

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
        indices = np.arange(len(self.radii_)) if self._merges else self.indices_
        columns = {
            "prediction": self.classes_[winners.label],
            "index": indices[winners.order],
            "distance": winners.distance,
            "radius": self.radii_[winners.order],
            "accuracy": self.accuracies_[winners.order],
            "margin": margins,
        }
        if details:
            label, order, distance = others or winners._replace(distance=margins)
            rows = self.classes_[label], indices[order], others is not None
            columns |= other_class(*rows, distance=distance)
        if self._merges:
            return explanation(X, {k.replace("index", "sphere"): columns[k] for k in columns}, None)
        return explanation(X, columns, self._row_names if details else None)
