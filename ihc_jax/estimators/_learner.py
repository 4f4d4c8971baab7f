"""How ``IHCClassifier`` learns: at once or in chunks, in a bounded memory or an unbounded one."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ihc_jax._checks import as_scalar, check_choice, check_integer
from ihc_jax._progress import progress_bar
from ihc_jax._votes import TIE_RULES
from ihc_jax.estimators._base import (
    all_or_nothing,
    fitted_metric,
    precision,
)
from ihc_jax.estimators._chunks import Chunk, empty_answer, read_chunk, stream_metric
from ihc_jax.metrics import Metric, MetricLike, resolve
from ihc_jax.search._exact import EMPTY
from ihc_jax.spheres import Spheres, _fit
from ihc_jax.stream import _host
from ihc_jax.stream._state import POLICIES, State, init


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

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start afresh, and learn the rows in order. A call that fails changes nothing."""
        with all_or_nothing(self):
            self._learn(X, y, fresh=True, fit_metric=True)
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
        from ihc_jax.estimators._storage import save

        save(self, path)

    def _learn(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        fresh: bool = False,
        fit_metric: bool = False,
        test: bool = False,
    ) -> Any:
        """Learn a chunk. With ``test`` or a capacity, return each row's predicted code."""
        fresh = fresh or not hasattr(self, "_learned")
        self._check_settings(fresh)
        metric, dtype = (resolve(self.metric, self.p), None) if fresh else self._kind()
        chunk = read_chunk(self, X, y, classes, metric, dtype)
        rows, codes = chunk.rows, chunk.codes
        gravity = as_scalar(self.gravity, "gravity", rows.dtype)
        self.classes_ = chunk.classes
        self.n_samples_seen_ = len(rows) + (0 if fresh else self.n_samples_seen_)
        with precision(rows.dtype), progress_bar(self.progress, len(rows), "fit", "row") as bar:
            if fit_metric:
                metric = fitted_metric(self, metric, rows, codes)
            elif fresh:
                metric = stream_metric(self, metric, rows)
            if self.capacity is not None:
                state = self._start(rows.shape[1], rows.dtype, metric) if fresh else self._state
                state = _host.recode(state, chunk.recoding, len(chunk.classes))
                state, answers = _host.run(state, rows, codes, gravity, self.ties, bar)
                self._learned = state
                return answers
            return self._learn_all(chunk, metric, gravity, fresh, test, bar)

    def _learn_all(
        self, chunk: Chunk, metric: Any, gravity: Any, fresh: bool, test: bool, bar: Any
    ) -> Any:
        rows, codes, n_classes, answers = chunk.rows, chunk.codes, len(chunk.classes), None
        old = (
            None
            if fresh
            else _host.recode_spheres(self._by_arrival()[0], chunk.recoding, n_classes)
        )
        if test:
            state = _host.roomy(old, rows, n_classes, metric)
            state, answers = _host.run(state, rows, codes, gravity, self.ties, bar)
            spheres = _host.without_padding(state, n_classes)
        elif old is None:
            spheres = _fit(metric, rows, codes, n_classes, bar)._replace(centers=rows.copy())
        else:
            spheres = _host.extend(old, rows, codes, bar)
        self._learned = spheres
        return answers

    def _check_settings(self, fresh: bool) -> None:
        check_choice(self.ties, "ties", TIE_RULES)
        check_choice(self.retention, "retention", list(POLICIES))
        if self.capacity is not None:
            check_integer(self.capacity, "capacity")
        wanted = None if self.capacity is None else (self.capacity, self.retention)
        if not fresh and wanted != _host.layout(self._state):
            raise ValueError(
                "capacity and retention cannot change in mid-stream. Set them back, or call fit to "
                "start afresh."
            )

    def _start(self, n_features: int, dtype: DTypeLike, metric: Any) -> State:
        settings = {"metric": metric, "retention": self.retention, "z": self.z, "dtype": dtype}
        return init(self.capacity or 0, n_features, _host.FEWEST_CLASSES, **settings)

    @property
    def _state(self) -> Any:
        return self._learned if isinstance(self._learned, State) else None

    def _kind(self) -> tuple[Metric, np.dtype[Any]]:
        """Return the fitted metric and the precision."""
        learned = self._learned
        points = learned.memory.columns if isinstance(learned, State) else learned.centers
        return learned.metric, points.dtype

    def _by_arrival(self) -> tuple[Spheres, NDArray[np.int64]]:
        """Return the spheres and their rows' positions in the stream.

        Empty slots stay, after the rows, so that filling them compiles nothing.
        """
        if isinstance(self._learned, State):
            return _host.by_arrival(self._learned)
        return self._learned, np.arange(len(self._learned.labels))
