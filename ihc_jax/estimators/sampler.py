"""Instance selection: the rows that a bounded hypersphere classifier chooses to keep."""

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, _safe_indexing, check_random_state

from ..common import check_integer
from ..metrics import MetricLike
from ..metrics.names import resolve_one
from .base import Estimator
from .ihc import IHCClassifier
from .locks import updates

#: A pass may end just after the policy has dropped rows. Those not kept are then shown again.
_MOST_PASSES = 4


@dataclass(eq=False, repr=False)
class IHCSampler(Estimator):
    """Select the rows that :class:`IHCClassifier` keeps in a bounded memory.

    The rows are shown to it in a shuffled order. This follows imbalanced-learn's convention,
    and fits in its ``Pipeline``. Features are not rescaled.

    Parameters
    ----------
    capacity : int or float, default 0.1
        The most rows to keep, or as a float below 1, their share of all rows. Fewer are kept only
        if the policy keeps dropping rows as noisy.
    metric : str, Metric or callable, default "minkowski"
    gravity : float, default 1.0
    p : float, default 2
    retention : {"utility", "radius"}, default "utility"
        As in :class:`IHCClassifier`. ``"radius"`` is the paper's, and keeps the rows at the border.
    random_state : int, RandomState or None, default 0
        Seeds the shuffle.

    Attributes
    ----------
    sample_indices_ : ndarray of shape (kept,)
        The positions of the kept rows, ascending.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.IHCSampler(2).fit_resample([[0], [0], [0], [9]], ["a", "a", "a", "b"])
    ([[0], [9]], ['a', 'b'])
    """

    _estimator_type = "sampler"

    capacity: float = 0.1
    _: KW_ONLY
    metric: MetricLike = "minkowski"
    gravity: float = 1.0
    p: float = 2
    retention: str = "utility"
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = True
        return tags

    def _count(self, n_rows: int) -> int:
        if isinstance(self.capacity, numbers.Real) and 0 < self.capacity < 1:
            return max(1, round(float(self.capacity) * n_rows))
        return check_integer(self.capacity, "capacity, unless it is a share between 0 and 1,")

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose the rows, and note them in ``sample_indices_``."""
        if self.retention == "merge":
            raise ValueError("retention='merge' keeps means, not rows. Use another policy.")
        metric = resolve_one(self.metric, self.p)
        rows, codes = self._describe(X, y, [metric], None)
        count = min(self._count(len(rows)), len(rows))
        metric = self._schema.fit_metric(metric, rows, codes)
        model = IHCClassifier(metric, self.gravity, capacity=count, retention=self.retention)
        order = check_random_state(self.random_state).permutation(len(rows))
        shown = kept = order[:0]
        for _ in range(_MOST_PASSES):
            unkept = order[~np.isin(order, kept)]
            shown = np.concatenate([shown, unkept])
            kept = shown[model.partial_fit(rows[unkept], codes[unkept]).indices_]
            if len(kept) == count:
                break
        self.sample_indices_ = np.sort(kept)
        self._schema, _ = self._schema.pruned(rows[:0])  # It reads no later table.
        return self

    @updates
    def fit_resample(self, X: ArrayLike, y: ArrayLike) -> tuple[Any, Any]:
        """Return the kept rows of ``X`` and ``y``, unchanged and in the containers they came in."""
        kept = self.fit(X, y).sample_indices_
        return _safe_indexing(X, kept), _safe_indexing(y, kept)
