"""How ``IHCClassifier`` learns: at once or in chunks, in a bounded memory or an unbounded one."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from ihc_jax.common import as_scalar, check_choice, check_integer, progress_bar
from ihc_jax.estimators._storage import save
from ihc_jax.metrics import Metric, MetricLike, resolve
from ihc_jax.schema import (
    all_or_nothing,
    empty_answer,
    fitted_metric,
    precision,
    read_chunk,
    stream_metric,
)
from ihc_jax.search import EMPTY, TIE_RULES, Index
from ihc_jax.spheres import Spheres, build_spheres
from ihc_jax.stream import (
    POLICIES,
    State,
    as_window,
    by_arrival,
    extend,
    from_window,
    init,
    layout,
    recode_spheres,
    recode_stream,
    room_for,
    run_stream,
)


class Learner:
    """The methods of ``IHCClassifier`` that change or write down what it has learned."""

    metric: MetricLike
    gravity: float
    p: float
    ties: str
    capacity: int | None
    retention: str
    z: float
    progress: bool
    classes_: NDArray[Any]
    n_samples_seen_: int
    _learned: State | Spheres
    #: The layouts of the rows that ``fit`` stored, until more rows arrive.
    _index: Index | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start afresh, and learn the rows in order. A call that fails changes nothing."""
        with all_or_nothing(self):
            self._learn(X, y, refit=True)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn more rows. However a stream is cut into chunks, the model is the same.

        A new class may arrive at any time. Any named in ``classes`` get their place in ``classes_``
        at once, but no share of the memory until their first row. A metric that needs statistics
        must come fitted, or from an earlier ``fit``. A call that fails changes nothing.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> model = ihc.IHCClassifier().partial_fit([[0], [10]], ["m", "z"])
        >>> model.partial_fit([[4]], ["a"]).radii_.tolist()
        [2.0, 3.0, 2.0]
        """
        with all_or_nothing(self):
            self._learn(X, y, classes=classes)
        return self

    def test_then_train(self, X: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        """Learn as ``partial_fit`` does, and return what was predicted for each row just before.

        A model that has seen no row knows no class. Its one answer is the blank of the labels'
        type, ``""``, ``0`` or ``False``: leave it out of a score.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> model = ihc.IHCClassifier(capacity=2, retention="window")
        >>> model.test_then_train([[0], [10], [9]], ["a", "b", "b"]).tolist()
        ['', 'a', 'b']
        """
        with all_or_nothing(self):
            codes = self._learn(X, y, test=True)
        answers = np.asarray(self.classes_[codes])
        answers[codes == EMPTY] = empty_answer(self.classes_)
        return answers

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to ``path``, atomically and without pickle. See :func:`ihc_jax.load`."""
        save(self, path)

    def _learn(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        refit: bool = False,
        test: bool = False,
    ) -> Any:
        """Learn a chunk. With ``test`` or a capacity, return each row's predicted code."""
        old = None if refit else getattr(self, "_learned", None)
        self._check_settings(old)
        self._index = None
        metric, dtype = (resolve(self.metric, self.p), None) if old is None else self._kind()
        rows, codes, self.classes_, recoding = read_chunk(self, X, y, classes, metric, dtype)
        gravity, n_classes = as_scalar(self.gravity, "gravity", rows.dtype), len(self.classes_)
        self.n_samples_seen_ = len(rows) + (0 if old is None else self.n_samples_seen_)
        with precision(rows.dtype), progress_bar(self.progress, len(rows), "fit", "row") as bar:
            if refit:
                metric = fitted_metric(self, metric, rows, codes)
            elif old is None:
                metric = stream_metric(self, metric, rows)

            def run(state: State) -> tuple[State, Any]:
                return run_stream(state, rows, codes, gravity, self.ties, bar)

            if self.capacity is not None:
                state = self._empty(self.capacity, rows, metric) if old is None else old
                self._learned, answers = run(recode_stream(state, recoding, n_classes))
                return answers
            kept = None if old is None else recode_spheres(old, recoding, n_classes)
            if test:
                window, answers = run(as_window(kept, rows, n_classes, metric))
                self._learned = from_window(window, n_classes)
                return answers
            if kept is None:
                self._index = Index(metric, rows.copy(), codes, lasting=True)
                self._learned = build_spheres(self._index, n_classes, bar)
            else:
                self._learned = extend(kept, rows, codes, bar)
            return None

    def _check_settings(self, old: State | Spheres | None) -> None:
        check_choice(self.ties, "ties", TIE_RULES)
        check_choice(self.retention, "retention", list(POLICIES))
        if self.capacity is not None:
            check_integer(self.capacity, "capacity")
        wanted = None if self.capacity is None else (self.capacity, self.retention)
        if old is not None and wanted != layout(self._state):
            raise ValueError(
                "capacity and retention cannot change in mid-stream. Set them back, or call fit to "
                "start afresh."
            )

    def _empty(self, capacity: int, rows: NDArray[Any], metric: Any) -> State:
        settings = {"metric": metric, "retention": self.retention, "z": self.z, "dtype": rows.dtype}
        return init(capacity, rows.shape[1], room_for(1), **settings)

    def _fitted(self) -> State | Spheres:
        if not hasattr(self, "_learned"):  # scikit-learn's check is slow beside one query.
            check_is_fitted(self, "_learned")
        return self._learned

    @property
    def _state(self) -> State | None:
        return self._learned if isinstance(self._learned, State) else None

    def _kind(self) -> tuple[Metric, np.dtype[Any]]:
        """Return the fitted metric and the precision."""
        learned = self._fitted()
        points = learned.memory.columns if isinstance(learned, State) else learned.centers
        return learned.metric, points.dtype

    def _by_arrival(self) -> tuple[Spheres, NDArray[np.int64]]:
        """Return the spheres and their rows' positions in the stream.

        Empty slots stay, after the rows, so that filling them compiles nothing.
        """
        learned = self._fitted()
        if isinstance(learned, State):
            return by_arrival(learned)
        return learned, np.arange(len(learned.labels))
