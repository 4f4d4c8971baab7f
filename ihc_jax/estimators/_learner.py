"""How ``IHCClassifier`` learns: at once or in chunks, in a bounded memory or an unbounded one."""

import dataclasses
from collections.abc import Set
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.utils.validation import check_is_fitted

from ihc_jax.common import (
    as_scalar,
    check_choice,
    check_integer,
    precision,
    progress_bar,
    warn_ignored,
    working_dtype,
)
from ihc_jax.estimators._base import Classifier, is_precomputed
from ihc_jax.metrics import (
    Metric,
    MetricLike,
    learns_nothing,
    may_hold_statistics,
    ready,
    refusal,
    resolve,
    resolve_one,
    takes_any_codes,
)
from ihc_jax.schema import Memo, RowNames, adopt, schema_for, updates
from ihc_jax.search import EMPTY, TIE_RULES, Index, Progress
from ihc_jax.spheres import Spheres, build_spheres
from ihc_jax.stream import (
    POLICIES,
    Record,
    State,
    as_window,
    by_arrival,
    extend,
    from_window,
    in_float64,
    indices as slot_positions,
    init,
    layout,
    radii_without,
    recode_spheres,
    recode_stream,
    renumbered,
    room_for,
    run_stream,
    with_metric,
    with_rows,
    without_positions,
)

Codes = NDArray[np.int32]


def _same(first: Metric, second: Metric) -> bool:
    (ours, form), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return len({form, other}) == 1 and all(map(np.array_equal, ours, theirs))


def narrowed(labels: NDArray[Any]) -> NDArray[Any]:
    """Return labels in a type that does not show how long one was that is no longer among them."""
    return np.array(labels.tolist()) if labels.dtype.kind in "US" else labels


def as_positions(indices: Any, seen: int) -> NDArray[np.int64]:
    asked = np.asarray(list(indices) if isinstance(indices, Set) else indices)
    if asked.ndim > 1 or (asked.size and asked.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be a list of whole numbers, but has the type {asked.dtype} and the "
            f"shape {asked.shape}. For a mask, pass numpy.flatnonzero(mask), and for names in a "
            "DataFrame's index, X.index.get_indexer(names)."
        )
    if len(outside := asked[(asked < 0) | (asked >= seen)]):
        raise ValueError(
            f"indices has {outside[0]}, but the rows seen have the positions 0 to {seen - 1}."
        )
    return asked.astype(np.int64).ravel()


class Learner(Classifier):
    """The methods of ``IHCClassifier`` that change what it has learned."""

    metric: MetricLike
    gravity: float
    p: float
    ties: str
    capacity: int | None
    retention: str
    z: float
    progress: bool
    dtype: DTypeLike | None
    n_samples_seen_: int
    _learned: State | Spheres
    #: An unbounded memory's layouts, and its copy on any device, until more rows arrive.
    _index: Index | None = None
    #: What the learned state rests on, besides the capacity and retention, and their values then.
    _LASTING = ("metric", "p", "dtype", "z")
    _begun_with: dict[str, Any]
    _row_names = RowNames()
    _record = Record()
    _memo: Memo
    #: The positions of the rows that an unbounded memory was told to forget, ascending.
    _forgotten: NDArray[np.int64] = np.zeros(0, np.int64)

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start afresh, and learn the rows in order. A call that fails changes nothing."""
        self._learn(X, y, refit=True)
        return self

    @updates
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
        self._learn(X, y, classes=classes)
        return self

    @updates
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
        codes = self._learn(X, y, test=True)
        answers = np.asarray(self.classes_[codes])
        answers[codes == EMPTY] = "" if answers.dtype == object else np.zeros((), answers.dtype)
        return answers

    @updates
    def forget(self, indices: ArrayLike) -> Self:
        """Remove training rows for good. The other rows keep their positions.

        Nothing of the rows stays in the model, its pickle or a file that is saved later. A metric's
        statistics, such as a column's range, are fitted again to the stored rows, and a class or a
        category that none of those has is gone. A fitted metric that you gave as ``metric`` is
        replaced too.

        Without a capacity, the model then equals a fit on the other rows. So does a memory that
        still holds most of the rows that it has seen. Any other keeps its records of which rows are
        useful. Earlier copies, and the earlier steps of a ``Pipeline``, are out of its reach: put a
        scaler in a :class:`PreparedClassifier`, which forgets too.

        Parameters
        ----------
        indices : int or array of int
            Positions among all rows seen, as in ``indices_``. A row that has already left may be
            named too. At least one row must stay.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> model = ihc.IHCClassifier().fit([[0], [4], [10]], ["a", "b", "b"]).forget([1])
        >>> model.indices_.tolist(), model.radii_.tolist()
        ([0, 2], [5.0, 5.0])
        """
        check_is_fitted(self, "_schema")
        if is_precomputed(self._learned.metric):
            raise refusal("a model that forgets rows")
        self._check_unchanged()
        asked = as_positions(indices, self.n_samples_seen_)
        old, stored = self._by_arrival()
        leaving = np.isin(stored, asked)
        if leaving.all():
            raise ValueError("That would forget every stored row. Discard the model instead.")
        if not (len(asked) if self._state else leaving.any()):
            return self
        staying = np.flatnonzero(~leaving)
        recoding = self._keep_classes_of(old.labels[staying], old.class_counts)
        codes = recoding[old.labels[staying]]
        self._schema, rows = dataclasses.replace(self._schema, pinned=()).pruned(
            old.centers[staying]
        )
        metric = self._refitted(old.metric, rows, codes)
        same = _same(metric, old.metric) and takes_any_codes(metric, self._schema.coded)
        with precision(rows.dtype):
            if (state := self._state) is None:
                radii = radii_without(old, leaving) if same else None
                self._index = Index(metric, rows, codes, lasting=True)
                self._learned = build_spheres(self._index, len(self.classes_), radii=radii)
                self._forgotten = np.union1d(self._forgotten, asked)
            elif 2 * len(stored) >= old.class_counts.sum(dtype=np.int64):
                # With so few rows gone, what the others have recorded could give one away.
                state = self._run(self._empty(len(old.labels), rows, metric), rows, codes)[0]
                self._record = Record()
                self._learned = renumbered(state, stored[staying], self.n_samples_seen_)
            else:
                state = recode_stream(without_positions(state, asked), recoding, len(self.classes_))
                state, self._record = with_rows(state, rows), self._record.recoded(recoding, asked)
                self._learned = state if same else with_metric(state, metric)
        self._row_names, self._memo = self._row_names.only(stored[staying]), Memo()
        return self

    def _keep_classes_of(self, labels: NDArray[np.int32], counts: NDArray[Any]) -> Codes:
        """Drop each class that had rows and is not among these. Return the classes' new codes."""
        n_classes = len(self.classes_)
        stays = (np.bincount(labels, minlength=n_classes) > 0) | (counts[:n_classes] == 0)
        adopt(self, dataclasses.replace(self._schema, classes=narrowed(self.classes_[stays])))
        return np.where(stays, stays.cumsum() - 1, EMPTY).astype(np.int32)

    def _refitted(self, metric: Metric, rows: NDArray[Any], codes: Codes) -> Metric:
        """Return the metric with any statistics taken from these rows alone."""
        if learns_nothing(metric, rows, codes):
            return metric
        metric = self._fitted(resolve_one(self.metric, self.p), rows, codes)
        if isinstance(self.metric, Metric) and may_hold_statistics(self.metric):
            self.metric = metric
            self._begun_with = self._begun_with | {"metric": metric}
        return metric

    def _fitted(self, metric: Metric, rows: NDArray[Any], codes: Codes) -> Metric:
        metric = self._schema.fit_metric(metric, rows, codes)
        if self.capacity is not None and not takes_any_codes(metric, self._schema.coded):
            self._schema = self._schema.pinning(rows)
        return metric

    def _run(
        self, state: State, rows: NDArray[Any], codes: Codes, bar: Progress | None = None
    ) -> tuple[State, Codes, NDArray[Any]]:
        gravity = as_scalar(self.gravity, "gravity", rows.dtype)
        return run_stream(state, rows, codes, gravity, self.ties, bar)

    def _let_go(self, state: State) -> None:
        """Adopt a bounded memory, and drop the names and the categories of rows that have left."""
        if len(self._row_names.positions):
            self._row_names = self._row_names.only(slot_positions(state))
        if self._schema.coded:
            spheres, stored = by_arrival(state)
            self._schema, rows = self._schema.pruned(spheres.centers[: len(stored)])
            state = with_rows(state, rows)
        self._learned = state

    def _widened(self, old: State | Spheres) -> State | Spheres:
        """Return what was learned in float32, measured again in float64."""
        with precision(np.float64):
            if isinstance(old, State):
                return in_float64(old)
            centers = old.centers.astype(np.float64)
            index = Index(ready(old.metric, centers.shape[1], centers.dtype), centers, old.labels)
            return build_spheres(index, len(old.class_counts))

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
        if not (refit and self.capacity is None) and is_precomputed(self.metric):
            raise refusal("a stream, a sampler or a bounded memory")
        self._index, self._memo = None, Memo()
        rows, codes, recoding, metric = self._read_chunk(X, y, classes, old, refit)
        as_scalar(self.gravity, "gravity", rows.dtype)
        n_classes = len(self.classes_)
        if (
            old is not None
            and rows.dtype != (old.memory if isinstance(old, State) else old).radii.dtype
        ):
            old = self._widened(old)
        if old is None:
            self.n_samples_seen_, self._row_names = 0, RowNames()
            self._forgotten = np.zeros(0, np.int64)
            self.__dict__.pop("_record", None)
        self._row_names = self._row_names.extend(X, self.n_samples_seen_)
        self.n_samples_seen_ += len(rows)
        with precision(rows.dtype), progress_bar(self.progress, len(rows), "fit", "row") as bar:
            if self.capacity is not None:
                if old is None:
                    state = self._empty(self.capacity, rows, metric)
                else:
                    state = recode_stream(old, recoding, n_classes)
                if len(recoding) < n_classes:
                    self._record = self._record.recoded(recoding)
                state, answers, margins = self._run(state, rows, codes, bar)
                start = self.n_samples_seen_ - len(rows)
                self._record = self._record.extended(start, margins, answers, codes)
                self._let_go(state)
                return answers
            kept = None if old is None else recode_spheres(old, recoding, n_classes)
            if test:
                window = as_window(kept, rows, n_classes, metric if kept is None else kept.metric)
                window, answers, _ = self._run(window, rows, codes, bar)
                self._keep(from_window(window, n_classes))
                return answers
            if kept is None:
                self._index = Index(metric, rows.copy(), codes, lasting=True)
                self._learned = build_spheres(self._index, n_classes, bar)
            else:
                self._keep(extend(kept, rows, codes, bar))
            return None

    def _keep(self, spheres: Spheres) -> None:
        """Adopt spheres that more rows may soon change, so that no tree is worth building."""
        self._learned, self._index = spheres, Index(spheres.metric, spheres.centers, spheres.labels)

    def _read_chunk(
        self, X: ArrayLike, y: ArrayLike, classes: Any, old: State | Spheres | None, refit: bool
    ) -> tuple[NDArray[Any], NDArray[np.int32], NDArray[np.int32], Metric]:
        """Return a chunk's rows and codes, the new code of each old class, and the ready metric."""
        if old is None:
            known, metric = None, resolve_one(self.metric, self.p)
            schema, rows = schema_for(type(self).__name__, X, self.dtype, [metric])
        else:
            known, metric = self._schema, old.metric
            schema, rows = known.extend(X, may_widen=self.dtype is None)
        schema, codes = schema.label(y, len(rows), classes)
        if schema is known:
            return rows, codes, np.arange(len(schema.classes), dtype=np.int32), metric
        adopt(self, schema)
        if refit:
            return rows, codes, codes[:0], self._fitted(metric, rows, codes)
        if known is None:  # Fitting it to a first chunk would make the chunking matter.
            with precision(rows.dtype):
                metric = ready(metric, schema.width, rows.dtype)
        unmeasured = sorted({*schema.coded} - {*(known.coded if known else ())})
        if unmeasured and not takes_any_codes(metric, unmeasured):
            raise ValueError(
                "X has categories, and the metric was fitted elsewhere, perhaps to other codes. "
                "Call fit on the first rows and partial_fit on the rest, or encode the columns."
            )
        before = schema.classes[:0] if known is None else known.classes.astype(schema.classes.dtype)
        return rows, codes, np.searchsorted(schema.classes, before).astype(np.int32), metric

    def _check_settings(self, old: State | Spheres | None) -> None:
        check_choice(self.ties, "ties", TIE_RULES)
        check_choice(self.retention, "retention", list(POLICIES))
        if self.capacity is not None:
            check_integer(self.capacity, "capacity")
        if old is not None:
            return self._check_unchanged()
        self._begun_with = {name: getattr(self, name) for name in self._LASTING}
        if self.capacity is None and self.retention != "utility":
            warn_ignored("retention", self.retention, "without a capacity, every row stays.")
        if np.any(self.z != 0.7) and (self.capacity is None or self.retention != "radius"):
            warn_ignored("z", self.z, "it serves retention='radius', with a capacity.")

    def _check_unchanged(self) -> None:
        """Refuse parameters that no longer describe what was learned."""
        was, kept = self._begun_with, layout(self._state)
        if (None if self.capacity is None else (self.capacity, self.retention)) != kept:
            changed = "capacity and retention"
        elif all(getattr(self, name) is value for name, value in was.items()):
            return
        elif (self.metric is not was["metric"] or self.p != was["p"]) and not any(
            _same(resolve(self.metric, self.p), metric)
            for metric in (resolve(was["metric"], was["p"]), self._learned.metric)
        ):
            changed = "metric and p"
        elif self.dtype is not None and working_dtype(float, self.dtype) != self._schema.dtype:
            changed = "dtype"
        elif kept and kept[1] == "radius" and self.z != was["z"]:
            changed = "z"
        else:
            return
        raise ValueError(
            f"{changed} cannot change in mid-stream: what was learned rests on the old setting. "
            "Set it back, or call fit to start afresh."
        )

    def _empty(self, capacity: int, rows: NDArray[Any], metric: Any) -> State:
        settings = {"metric": metric, "retention": self.retention, "z": self.z, "dtype": rows.dtype}
        return init(capacity, rows.shape[1], room_for(len(self.classes_)), **settings)

    @property
    def _state(self) -> State | None:
        return self._learned if isinstance(self._learned, State) else None

    def _by_arrival(self) -> tuple[Spheres, NDArray[np.int64]]:
        """Return the spheres and their rows' positions in the stream.

        Empty slots stay, after the rows, so that filling them compiles nothing.
        """
        learned = self._learned
        if isinstance(learned, State):
            return by_arrival(learned)
        seen = np.arange(len(learned.labels) + len(self._forgotten))
        return learned, np.delete(seen, self._forgotten) if len(self._forgotten) else seen
