"""The hypersphere classifier, with its metric and gravity chosen by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import LeaveOneOut
from sklearn.utils import _safe_indexing

from ..common import as_list, check_choice, ignore, precision
from ..functions.spheres import TIE_RULES
from ..metrics import Metric, MetricLike
from ..metrics.names import PAPER_METRICS, resolve_all, uses_p
from ..models.folds import Split, as_gravities, predict_folds
from ..models.groups import row_keys, units_of
from ..models.left_out import predict_left_out
from .base import Classifier
from .ihc import IHCClassifier
from .locks import reads, updates
from .splits import as_splits

if TYPE_CHECKING:
    import pandas as pd

Scorer = Callable[[Any, Any, Any], float]


def as_scorer(scoring: object) -> Scorer | None:
    """Return the scorer, or ``None`` for accuracy, which needs none."""
    if not (callable(scoring) or scoring is None or str(scoring) in get_scorer_names()):
        raise ValueError(
            "scoring must be one of sklearn.metrics.get_scorer_names(), or a function of "
            f"(estimator, X, y), but is {scoring!r}."
        )
    return None if scoring in (None, "accuracy") else get_scorer(scoring)


class _Replay(ClassifierMixin, BaseEstimator):
    """What a scorer is shown: it knows its predictions, and is fitted only if asked for more."""

    def __init__(self, known: tuple[Any, Any, Any], fitted: Callable[[], Any]) -> None:
        self.known = known
        self.fitted = fitted

    @property
    def classes_(self) -> Any:
        return self.known[0]

    def predict(self, X: ArrayLike) -> Any:
        _, asked, answers = self.known
        return answers if X is asked else self.fitted().predict(X)

    def __getattr__(self, name: str) -> Any:
        if name in ("predict_proba", "decision_function", "explain"):
            return getattr(self.fitted(), name)
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.fitted(), name)
        raise AttributeError(name)


def replay_scores(
    scorer: Scorer,
    models: Sequence[BaseEstimator],
    answers: ndarray,
    X: ArrayLike,
    y: ndarray,
    split: Split,
) -> ndarray:
    """Score each of the ``models`` on one split, given its ``answers`` for the test rows.

    Pooled leave-one-out passes the same indices as both sides, and has no one model to fit.
    """
    train, test = split
    X = X if hasattr(X, "columns") or isinstance(X, list) else np.asanyarray(X)
    classes = np.unique(y[train])
    asked = _safe_indexing(X, test)

    def score(model: BaseEstimator, predicted: ndarray) -> float:
        def fitted() -> Any:
            if train is test:
                raise ValueError(
                    "This scoring needs more than predicted labels, which are all that "
                    "leave-one-out gives. Pass cv as well, such as cv=5."
                )
            return clone(model).fit(_safe_indexing(X, train), y[train])

        return scorer(_Replay((classes, asked, predicted), fitted), asked, y[test])

    return np.array([score(*pair) for pair in zip(models, answers, strict=True)], np.float64)


def summarise(params: list[dict[str, Any]], scores: ndarray) -> dict[str, Any]:
    """Lay out scores of shape (splits, candidates) as ``GridSearchCV.cv_results_``."""
    by_candidate = np.ascontiguousarray(scores.T)  # Summed in scikit-learn's order, ties stay ties.
    means = by_candidate.mean(axis=1)
    if np.isnan(means).all():
        raise ValueError("scoring gave NaN for every candidate. Choose another, or larger folds.")
    return {
        "param_gravity": np.array([one["gravity"] for one in params]),
        "param_metric": np.fromiter((one["metric"] for one in params), object),
        "params": params,
        **{f"split{i}_test_score": split for i, split in enumerate(scores)},
        "mean_test_score": means,
        "std_test_score": by_candidate.std(axis=1),
        "rank_test_score": rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(
            np.int32
        ),
    }


@dataclass(eq=False, repr=False)
class IHCClassifierCV(Classifier):
    """:class:`IHCClassifier` with the metric and gravity that cross-validate best.

    The scores and the choice are those of ``GridSearchCV`` on the same folds, but all gravities
    share one computation of the distances, and leave-one-out needs no refitting.

    Parameters
    ----------
    metrics : sequence of str, Metric or callable, default the paper's five
    gravities : sequence of float, default 0 to 2 in steps of 0.25
    cv : int, splitter or list of (train, test), optional
        As in ``GridSearchCV``. The default is exact leave-one-out, in which a row leaves with its
        copies, and stops limiting the others' radii. Its predictions are scored together as one
        split, so that a score such as ``"f1_macro"`` has a meaning. A metric that needs statistics
        is fitted again for each row.
    scoring : str or callable, optional
        A scikit-learn scorer, accuracy by default. One that needs more than ``predict``, such as
        ``"roc_auc"``, needs a ``cv`` too, and costs a fit for each candidate and fold.
        The ``score`` method is always accuracy.
    p, ties, dtype
        As in :class:`IHCClassifier`.

    Attributes
    ----------
    best_params_ : dict
        ``metric`` and ``gravity``. Of equal candidates, the earliest gravity wins, and then the
        earliest metric.
    best_score_ : float
        Its score. Being the best of many, it is optimistic: use held-out rows to judge the model.
    best_index_ : int
    best_estimator_ : IHCClassifier
        Refitted on all rows. It makes the predictions.
    cv_results_ : dict of arrays
        As in ``GridSearchCV``, without the times.
    n_splits_ : int
    classes_ : ndarray of shape (classes,)

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = [[0], [1], [2], [7], [8], [9]], list("aaabbb")
    >>> search = ihc.IHCClassifierCV(["manhattan"], [0, 1]).fit(X, y)
    >>> search.best_params_, search.best_score_
    ({'gravity': 0.0, 'metric': 'manhattan'}, 1.0)
    """

    metrics: Sequence[MetricLike] = PAPER_METRICS
    gravities: Sequence[float] = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)
    _: KW_ONLY
    cv: Any = None
    scoring: str | Callable[..., float] | None = None
    p: float = 2
    ties: str = "vote"
    dtype: DTypeLike | None = None

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score every candidate and refit the best.

        Rows with one value in ``groups`` are never on both sides of a fold. Without a splitter,
        whole groups are dealt to ``cv`` folds, or by default to ten.
        """
        check_choice(self.ties, "ties", TIE_RULES)
        named = as_list(self.metrics, "metrics")
        scorer = as_scorer(self.scoring)
        metrics = resolve_all(named, self.p)
        rows, codes = self._describe(X, y, metrics, self.dtype)
        labels = self.classes_[codes]
        gravities = as_gravities(self.gravities, rows.dtype)
        metrics = [self._schema.tell(metric) for metric in metrics]
        with precision(rows.dtype):
            grid = metrics, gravities.astype(rows.dtype), self.ties
            found = self._cross_predict(rows, labels, codes, groups, grid)

        params = [{"gravity": float(g), "metric": m} for g in gravities for m in named]
        models = [
            IHCClassifier(
                m,
                g,
                p=self.p if uses_p(m) else 2,
                ties=self.ties,
                dtype=self.dtype,
            )
            for g in gravities.tolist()
            for m in named
        ]
        scores = []
        for split, by_metric in found:
            predicted = by_metric.swapaxes(0, 1).reshape(len(params), -1)
            if scorer is None:
                scores.append(np.mean(predicted == codes[split[1]], axis=1))
            else:
                answers = self.classes_[predicted]
                scores.append(replay_scores(scorer, models, answers, X, labels, split))
        self.cv_results_ = summarise(params, np.array(scores))
        self.n_splits_ = len(scores)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = params[self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.best_estimator_ = models[self.best_index_].fit(X, labels, groups)
        return self

    def _cross_predict(
        self,
        rows: ndarray,
        labels: ndarray,
        codes: ndarray,
        groups: ArrayLike | None,
        grid: tuple[Sequence[Metric], ndarray, str],
    ) -> Iterable[tuple[Split, ndarray]]:
        """Return each split with its predicted codes, as (metrics, gravities, test rows)."""
        if len(rows) < 2:
            raise ValueError("A search needs at least 2 rows, but n_samples=1. Give more rows.")
        everything = np.arange(len(rows), dtype=np.int32)
        if self.cv is None and groups is None:
            units = units_of(row_keys(rows), None)
            found = predict_left_out(rows, codes, *grid, units if units.any() else everything)
            return [((everything, everything), found)]
        if type(self.cv) is LeaveOneOut and groups is None:  # All its indices would not be linear.
            left_out = predict_left_out(rows, codes, *grid, everything)
            return ((split, left_out[..., split[1]]) for split in self.cv.split(rows))
        splits = as_splits(self.cv, rows, labels, groups)
        by_fold = predict_folds(lambda s: (rows[s[0]], rows[s[1]]), codes, splits, *grid, ignore)
        return list(zip(splits, by_fold, strict=True))

    @reads
    def _best(self) -> IHCClassifier:
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> ndarray:
        """Return :meth:`IHCClassifier.predict` of the best candidate."""
        return self._best().predict(X)

    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return :meth:`IHCClassifier.predict_proba` of the best candidate."""
        return self._best().predict_proba(X)

    def decision_function(self, X: ArrayLike) -> ndarray:
        """Return :meth:`IHCClassifier.decision_function` of the best candidate."""
        return self._best().decision_function(X)

    def explain(self, X: ArrayLike, *, details: bool = False) -> pd.DataFrame:
        """Return :meth:`IHCClassifier.explain` of the best candidate."""
        return self._best().explain(X, details=details)
