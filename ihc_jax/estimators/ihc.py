"""The Incremental Hypersphere Classifier as a scikit-learn estimator."""

import contextlib
import copy
from collections.abc import Container, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from ..common import (
    Progress,
    as_labels,
    as_scalar,
    check_choice,
    check_integer,
    ignore,
    is_sparse,
    listed,
    precision,
    progress_bar,
    same_trees,
    warn_ignored,
    working_dtype,
)
from ..core.search import EMPTY, Rows
from ..cpu.index import Index
from ..functions.spheres import TIE_RULES, Spheres, build_spheres
from ..metrics import Metric, MetricLike, resolve
from ..metrics.fitting import learns_nothing, may_hold_statistics, takes_any_codes
from ..metrics.special import refusal
from ..models.groups import as_groups, row_keys, units_of
from ..models.outcomes import find_left_out, margin_of
from ..models.projections import spread_over
from ..stream.editing import (
    as_window,
    extend,
    from_window,
    radii_without,
    recode_spheres,
    renumbered,
    with_rows,
    without_empty,
    without_positions,
)
from ..stream.host import Record, by_arrival, layout, recode_stream, room_for, run_stream
from ..stream.policies import Policy
from ..stream.state import (
    State,
    in_float64,
    indices as slot_positions,
    init,
    policy_of,
    with_metric,
)
from .base import as_positions, is_precomputed
from .classes import narrowed
from .locks import Memo, lock_attributes, updates
from .row_names import RowNames
from .schema import adopt, schema_for
from .soundness import check_sound
from .spheres import SphereClassifier


@dataclass(eq=False, repr=False)
class IHCClassifier(SphereClassifier):
    r"""The Incremental Hypersphere Classifier of Lopes and Ribeiro.

    Each stored row :math:`x_i` has a radius :math:`\rho_i`, half its distance to the nearest row
    of another class, and an accuracy :math:`a_i`. A query :math:`q` takes the class of the row
    with the least score :math:`d(x_i, q) - g\,a_i\,\rho_i`. Features are not rescaled: put a
    scaler before this in a ``Pipeline``. With no ``capacity``, ``fit`` takes a sparse matrix under
    cosine, Euclidean or Manhattan distance.

    Parameters
    ----------
    metric : str, Metric or callable, default "minkowski"
        A name in ``ihc_jax.metrics.NAMES``, a metric object, or a function of two vectors. With a
        ``capacity``, it must be written with ``jax.numpy``.
    gravity : float, default 1.0
        The :math:`g` above. At 0 this is the nearest-neighbour classifier.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    ties : {"vote", "first", "last"}, default "vote"
        Who wins when scores agree to rounding. See :func:`ihc_jax.classify`.
    capacity : int, optional
        The most rows to store. By default all are, and every accuracy is 1.
    retention : {"utility", "merge", "radius", "window"} or a Policy's class, default "utility"
        Which rows stay when there is a ``capacity``. See :mod:`ihc_jax.stream`. ``"merge"`` keeps
        means of rows, which suits embeddings and classes that arrive in turn.
    z : float, default 0.7
        The width of the Wilson bounds by which ``"radius"`` finds noisy rows.
    dtype : {"float32", "float64"}, optional
        The precision. By default float32 for float32 data and on a TPU, and float64 otherwise.
        Queries are converted to it. By default a stream that began in float32 goes on in float64
        once a chunk needs it.
    progress : bool, default False
        Whether a long fit shows a progress bar.
    metric_params, algorithm, leaf_size, n_jobs
        As in :class:`KNNClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    centers_ : ndarray of shape (stored, features)
    labels_ : ndarray of shape (stored,)
        The class of each stored row.
    radii_ : ndarray of shape (stored,)
    accuracies_ : ndarray of shape (stored,)
    indices_ : ndarray of shape (stored,)
        Each stored row's position among all rows seen, ascending. ``"merge"`` has none.
    loo_label_proba_ : ndarray of shape (stored,)
        The probability of each stored row's own label, when it is left out with its copies and its
        group. The lowest mark the likeliest wrong labels. It is computed when it is read.
    spheres_ : Spheres
        All that is stored, for the pure functions. Its labels are places in ``classes_``.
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

    #: What was learned also rests on the capacity and the retention, which its state shows.
    _LASTING = (*SphereClassifier._LASTING, "z")

    metric: MetricLike = "minkowski"
    gravity: float = 1.0
    _: KW_ONLY
    p: float = 2
    ties: str = "vote"
    capacity: int | None = None
    retention: str | type[Policy] = "utility"
    z: float = 0.7
    dtype: DTypeLike | None = None
    progress: bool = False
    metric_params: Mapping[str, Any] | None = None
    algorithm: str = "auto"
    leaf_size: int = 30
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= self.capacity is None and not is_precomputed(self.metric)
        return tags

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Start afresh, and learn the rows in order. A call that fails changes nothing.

        Rows with one value in ``groups``, such as a patient's visits, are left out together, so
        that ``predict_proba`` is calibrated for new groups.
        """
        rows, codes, metric = self._begin(X, y, sparse=get_tags(self).input_tags.sparse)
        grouped = as_groups(groups, y)
        self._groups = RowNames.of_groups(grouped)
        metric = self._fit_metric(metric, rows, codes)
        with self._learning(X, rows) as bar:
            if self.capacity is None:
                self._index = Index(metric, rows.copy(), codes, reused=True)
                self._learned = build_spheres(self._index, len(self.classes_), bar)
            else:
                self._stream(self._empty(self.capacity, rows, metric), rows, codes, bar, grouped)
        return self

    @updates
    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn more rows. However a stream is cut into chunks, the model is the same.

        A new class may arrive at any time. Any named in ``classes`` get their place in ``classes_``
        at once, but no share of the memory until their first row. A metric that needs statistics
        must come fitted, or from an earlier ``fit``. A call that fails changes nothing.
        ``gravity`` and ``ties`` may change at any time. After a change of ``metric``, ``p``,
        ``dtype``, ``capacity``, ``retention`` or ``z``, this and ``save`` refuse.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> model = ihc.IHCClassifier().partial_fit([[0], [10]], ["m", "z"])
        >>> model.partial_fit([[4]], ["a"]).radii_.tolist()
        [2.0, 3.0, 2.0]
        """
        self._learn_more(X, y, classes, test=False)
        return self

    @updates
    def test_then_train(self, X: ArrayLike, y: ArrayLike) -> ndarray:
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
        codes = self._learn_more(X, y, None, test=True)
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
        self._check_can_learn()
        if self._merges:
            raise ValueError(
                "retention='merge' has averaged the rows, so none can be taken out again. Fit a "
                "new model without them, or use another policy."
            )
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
        self._schema, rows = replace(self._schema, pinned=()).pruned(old.centers[staying])
        metric = self._refitted(old.metric, rows, codes)
        same = same_trees(metric, old.metric) and takes_any_codes(metric, self._schema.coded)
        with precision(rows.dtype):
            if (state := self._state) is None:
                radii = radii_without(old, leaving) if same else None
                self._index = Index(metric, rows, codes, reused=True)
                self._learned = build_spheres(self._index, len(self.classes_), radii=radii)
                self._forgotten = np.union1d(self._forgotten, asked)
            elif 2 * len(stored) >= old.class_counts.sum(dtype=np.int64):
                # With so few rows gone, what the others have recorded could give one away.
                state = self._run(self._empty(len(old.labels), rows, metric), rows, codes)[0]
                self._record = Record()
                self._learned = renumbered(state, stored[staying], self.n_samples_seen_)
            else:
                state = recode_stream(without_positions(state, asked), recoding, len(self.classes_))
                state = with_rows(state, rows)
                self._record = self._record.recoded(recoding, asked)
                self._learned = state if same else with_metric(state, metric)
        self._keep_names_of(stored[staying])
        self.__dict__.pop("_arrivals", None)  # Some are distances to the rows that have left.
        self._memo = Memo()
        return self

    @classmethod
    def from_spheres(
        cls, spheres: Spheres, classes: ArrayLike | None = None, **parameters: Any
    ) -> Self:
        """Return a fitted model that holds a copy of these spheres, such as learned ones.

        It predicts as :func:`ihc_jax.classify` does, and can explain and be saved. Unless the radii
        are those of Eq. 1 and each accuracy is 1, it cannot learn or forget rows, and has none to
        calibrate on: ``predict_proba`` then only ranks the queries by their margins.

        Parameters
        ----------
        spheres : Spheres
        classes : array of shape (classes,), optional
            The label of each class code. By default it is the code.
        **parameters
            ``gravity`` or ``ties``.

        Examples
        --------
        >>> import ihc_jax as ihc
        >>> spheres = ihc.fit_spheres([[0], [10]], [0, 1])._replace(radii=[8.0, 1.0])
        >>> ihc.IHCClassifier.from_spheres(spheres, ["a", "b"]).predict([[7]]).tolist()
        ['a']
        """
        spheres = without_empty(spheres)
        n_classes = len(spheres.class_counts)
        names = as_labels(np.arange(n_classes) if classes is None else classes, "classes")
        if names.shape != (n_classes,) or len(set(names.tolist())) < n_classes:
            raise ValueError(f"classes must name each of the {n_classes} class codes once.")
        if unknown := parameters.keys() - {"gravity", "ties"}:
            raise ValueError(f"The spheres settle {listed(unknown)}. Give only gravity or ties.")
        model = cls(spheres.metric, **parameters)
        rows, codes, metric = model._begin(spheres.centers, names[spheres.labels], names)
        with model._learning(rows, rows):
            index = Index(metric._ready(rows.shape[1], rows.dtype), rows, codes, reused=True)
            own = build_spheres(index, n_classes)
        given = {name: getattr(spheres, name).astype(rows.dtype) for name in ("radii", "accuracy")}
        model._given = not all(np.allclose(getattr(own, n), a, atol=0) for n, a in given.items())
        counts = spheres.class_counts[names.argsort()].astype(np.int32)
        model._learned = own._replace(class_counts=counts, **given)
        model._index = index
        lock_attributes(model)
        return model

    # How it learns

    def _begin(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sparse: bool = False
    ) -> tuple[ndarray, ndarray, Metric]:
        """Describe the first table. Return its rows, their classes' codes, and the metric."""
        self._check_settings()
        if self.capacity is None and self.retention != "utility":
            warn_ignored("retention", self.retention, "without a capacity, every row stays.")
        if np.any(self.z != 0.7) and (self.capacity is None or self.retention != "radius"):
            warn_ignored("z", self.z, "it serves retention='radius', with a capacity.")
        metric = self._resolved()
        schema, rows = schema_for(type(self).__name__, X, self.dtype, [metric], sparse=sparse)
        schema, codes = schema.label(y, len(rows), classes)
        adopt(self, schema)
        self.n_samples_seen_ = 0
        self._groups = RowNames()
        for name in "_row_names", "_forgotten", "_record", "_arrivals", "_given", "_declared":
            self.__dict__.pop(name, None)
        return rows, codes, metric

    @contextlib.contextmanager
    def _learning(self, X: ArrayLike, rows: ndarray) -> Iterator[Progress]:
        """Count the rows in, drop what they outdate, and give the block a precision and a bar."""
        as_scalar(self.gravity, "gravity", rows.dtype)
        self._index = None
        self._memo = Memo()
        self._row_names = self._row_names.extend(X, self.n_samples_seen_)
        self.n_samples_seen_ += len(rows)
        with precision(rows.dtype), progress_bar(self.progress, len(rows), "fit", "row") as bar:
            yield bar

    def _learn_more(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None, *, test: bool
    ) -> Any:
        """Learn a chunk. With ``test`` or a capacity, return each row's predicted code."""
        if is_precomputed(self.metric):
            raise refusal("a stream, a sampler or a bounded memory")
        old = None
        if "_learned" in vars(self):
            rows, codes, old = self._go_on(X, y, classes)
            metric = old.metric
        else:
            rows, codes, metric = self._begin(X, y, classes)
            # Fitting the metric to a first chunk would make the chunking matter.
            with precision(rows.dtype):
                metric = metric._ready(rows.shape[1], rows.dtype)
            _check_codes(metric, self._schema.coded)
        n_classes = len(self.classes_)
        with self._learning(X, rows) as bar:
            if self.capacity is not None:
                if classes is not None:
                    known = {*self._declared.tolist(), *np.ravel(list(classes)).tolist()}  # type: ignore[arg-type]
                    self._declared = self._among(known)
                return self._stream(
                    old or self._empty(self.capacity, rows, metric), rows, codes, bar
                )
            answers = None
            if test:
                window, answers, _ = self._run(
                    as_window(old, rows, n_classes, metric), rows, codes, bar
                )
                spheres = from_window(window, n_classes)
            elif old:
                spheres = extend(old, rows, codes, bar)
            else:
                spheres = build_spheres(Index(metric, rows.copy(), codes), n_classes, bar)
        self._learned = spheres
        # More rows may soon change them, so no tree is worth building for a few queries.
        self._index = Index(
            spheres.metric, spheres.centers, spheres.labels, reused=not (old or test)
        )
        return answers

    def _go_on(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None
    ) -> tuple[ndarray, ndarray, Any]:
        """Read a later chunk. Return its rows and codes, and what was learned, in their terms."""
        self._check_settings()
        self._check_can_learn()
        known = self._schema
        schema, rows = known.extend(X, may_widen=self.dtype is None)
        schema, codes = schema.label(y, len(rows), classes)
        old = self._learned
        if schema is known:
            return rows, codes, old
        adopt(self, schema)
        _check_codes(old.metric, sorted({*schema.coded} - {*known.coded}))
        if schema.dtype != known.dtype:
            old = _in_float64(old)
        n_classes = len(schema.classes)
        if n_classes > len(known.classes):
            before = known.classes.astype(schema.classes.dtype)
            recoding = np.searchsorted(schema.classes, before).astype(np.int32)
            if isinstance(old, Spheres):
                return rows, codes, recode_spheres(old, recoding, n_classes)
            old = recode_stream(old, recoding, n_classes)
            self._record = self._record.recoded(recoding)
        return rows, codes, old

    def _stream(
        self, state: State, rows: ndarray, codes: ndarray, bar: Progress, groups: Any = None
    ) -> ndarray:
        """Pass the latest rows through a bounded memory, and return their predicted codes."""
        state, answers, outcomes = self._run(state, rows, codes, bar)
        margins = outcomes[:, 0]
        if groups is not None:  # An arrival has met its own group, so some are asked again.
            spheres, stored = by_arrival(state)
            units = units_of(row_keys(rows), groups)
            some = spread_over(len(rows), len(self._record.right))
            asked = Rows(rows[some], units[some])
            answers[some], best = find_left_out(
                spheres, asked, units[stored], self.gravity, self.ties
            )
            outcomes[:] = np.inf, np.inf, 0
            outcomes[some, :2] = np.c_[margin_of(best), best[:, 0]]
        new = outcomes[np.isfinite(outcomes[:, 1:]).all(axis=1), 1:]
        self._arrivals = np.vstack([self._arrivals, new])[len(new) :].copy()
        start = self.n_samples_seen_ - len(rows)
        self._record = self._record.extended(start, margins, answers, codes)
        self._let_go(state)
        return answers

    def _check_settings(self) -> None:
        check_choice(self.ties, "ties", TIE_RULES)
        policy_of(self.retention)
        if self.capacity is not None:
            check_integer(self.capacity, "capacity")
            if is_precomputed(self.metric):
                raise refusal("a stream, a sampler or a bounded memory")

    def _check_can_learn(self) -> None:
        self._check_unchanged()
        if isinstance(self._learned, Spheres) and is_sparse(self._learned.centers):
            raise ValueError("Sparse rows cannot be added or forgotten. Call fit on all the rows.")
        if self._given:
            raise ValueError(
                "This model's spheres were given to from_spheres, and do not follow Eq. 1, so rows "
                "cannot be added or forgotten. Make the spheres again, or call fit."
            )

    def _check_unchanged(self) -> None:
        """Refuse parameters that no longer describe what was learned."""
        was = self._begun_with
        kept = self._state and layout(self._state)
        if (None if self.capacity is None else (self.capacity, policy_of(self.retention))) != kept:
            changed = "capacity and retention"
        elif all(getattr(self, name) is value for name, value in was.items()):
            return
        elif not same_trees(self.metric_params or {}, was["metric_params"] or {}):
            changed = "metric_params"
        elif (self.metric is not was["metric"] or self.p != was["p"]) and not any(
            same_trees(resolve(self.metric, self.p), metric)
            for metric in (resolve(was["metric"], was["p"]), self._learned.metric)
        ):
            changed = "metric and p"
        elif self.dtype is not None and working_dtype(float, self.dtype) != self._schema.dtype:
            changed = "dtype"
        elif kept and self.retention == "radius" and self.z != was["z"]:
            changed = "z"
        else:
            return
        raise ValueError(
            f"{changed} cannot change in mid-stream: what was learned rests on the old setting. "
            "Set it back, or call fit to start afresh."
        )

    def _fit_metric(self, metric: Metric, rows: ndarray, codes: ndarray) -> Metric:
        """Fit the metric, and fix any codes of categories that its statistics refer to."""
        metric = self._schema.fit_metric(metric, rows, codes)
        if self.capacity is not None and not takes_any_codes(metric, self._schema.coded):
            self._schema = self._schema.pinning(rows)
        return metric

    def _refitted(self, metric: Metric, rows: ndarray, codes: ndarray) -> Metric:
        """Return the metric with any statistics taken from these rows alone."""
        if learns_nothing(metric, rows, codes):
            return metric
        metric = self._fit_metric(self._resolved(), rows, codes)
        if isinstance(self.metric, Metric) and may_hold_statistics(self.metric):
            self.metric = metric
            self._begun_with = self._begun_with | {"metric": metric}
        return metric

    def _keep_classes_of(self, labels: ndarray, counts: ndarray) -> ndarray:
        """Drop each class that had rows and is not among these. Return the classes' new codes."""
        n_classes = len(self.classes_)
        stays = (np.bincount(labels, minlength=n_classes) > 0) | (counts[:n_classes] == 0)
        adopt(self, replace(self._schema, classes=narrowed(self.classes_[stays])))
        self._declared = self._among(self._declared.tolist())
        return np.where(stays, stays.cumsum() - 1, EMPTY).astype(np.int32)

    def _among(self, labels: Container[Any]) -> ndarray:
        return narrowed(self.classes_[[label in labels for label in self.classes_.tolist()]])

    def _without_evicted_classes(self) -> Self:
        """Return a copy without each class whose rows have all left, unless it was declared."""
        if not (state := self._state):
            return self
        lesser = copy.copy(self)
        stored = state.memory.labels[state.memory.labels != EMPTY]
        declared = np.searchsorted(self.classes_, self._declared.astype(self.classes_.dtype))
        recoding = lesser._keep_classes_of(np.append(stored, declared), state.class_counts)
        lesser._learned = recode_stream(state, recoding, len(lesser.classes_))
        lesser._record = self._record.recoded(recoding)
        lesser._memo = Memo()
        return lesser

    def _empty(self, capacity: int, rows: ndarray, metric: Any) -> State:
        settings = {"metric": metric, "retention": self.retention, "z": self.z, "dtype": rows.dtype}
        return init(capacity, rows.shape[1], room_for(len(self.classes_)), **settings)

    def _run(
        self, state: State, rows: ndarray, codes: ndarray, bar: Progress = ignore
    ) -> tuple[State, ndarray, ndarray]:
        gravity = as_scalar(self.gravity, "gravity", rows.dtype)
        return run_stream(state, rows, codes, gravity, self.ties, bar)

    def _keep_names_of(self, positions: ndarray) -> None:
        self._row_names = self._row_names.only(positions)
        self._groups = self._groups and self._groups.only(positions)

    def _let_go(self, state: State) -> None:
        """Adopt a bounded memory, and drop the names and the categories of rows that have left."""
        if len(self._row_names.positions) or (self._groups and len(self._groups.positions)):
            self._keep_names_of(slot_positions(state))
        if self._schema.coded:
            spheres, stored = by_arrival(state)
            self._schema, rows = self._schema.pruned(spheres.centers[: len(stored)])
            state = with_rows(state, rows)
        self._learned = state
        if self._merges:
            self._row_names = RowNames()

    # Its file

    def _to_save(self) -> dict[str, Any]:
        if "_learned" not in vars(self):
            return dict(vars(self))
        self._check_unchanged()
        return {k: v for k, v in vars(self._without_evicted_classes()).items() if k != "_index"}

    def _restored(self) -> None:
        metric = self._learned.metric
        takes: dict[str, Any] = {
            "takes_categories": metric._takes_categories,
            "allows_nan": metric._allows_nan,
        }
        adopt(self, replace(self._schema, **takes))
        self._note_settings()
        self._memo = Memo()
        check_sound(self)
        if isinstance(self._learned, State):
            self._let_go(self._learned)
        else:
            self._index = Index(metric, self._learned.centers, self._learned.labels, reused=True)


def _check_codes(metric: Metric, columns: list[int]) -> None:
    if columns and not takes_any_codes(metric, columns):
        raise ValueError(
            "X has categories, and the metric was fitted elsewhere, perhaps to other codes. "
            "Call fit on the first rows and partial_fit on the rest, or encode the columns."
        )


def _in_float64(old: State | Spheres) -> State | Spheres:
    """Return what was learned in float32, measured again in float64."""
    with precision(np.float64):
        if isinstance(old, State):
            return in_float64(old)
        centers = old.centers.astype(np.float64)
        metric = old.metric._ready(centers.shape[1], centers.dtype)
        return build_spheres(Index(metric, centers, old.labels), len(old.class_counts))
