"""An ensemble of hypersphere classifiers that measure distance in different ways."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import softmax

from ..common import (
    as_list,
    as_scalar,
    check_choice,
    check_integer,
    check_result,
    precision,
)
from ..cpu.job import slack
from ..metrics import Metric, MetricLike, Precomputed
from ..metrics.names import resolve_all
from ..metrics.special import each_of, refusal
from ..models.encoding import TrainingRows, merge_copies
from ..models.folds import as_gravities
from ..models.groups import as_groups, units_of
from ..models.members import fit_sharpness, tune_member, weigh_members
from ..models.projections import LEARNERS, column_ranks, in_order, shuffled_order, spread_over
from ..models.repeats import Repeats
from .base import Classifier, pooled_proba
from .locks import reads, updates

#: Fewer held-out rows than this say too little to calibrate by.
_FEWEST_TESTS = 20


def _mapped(rows: ndarray, projection: Any) -> ndarray:
    return rows if projection is None else projection(rows)


@dataclass(eq=False, repr=False)
class MetricEnsembleClassifier(Classifier):
    r"""Pool the votes of hyperspheres under several metrics, some of them learned.

    Under each member's metric :math:`d_m` every sphere votes, and class :math:`c` gets the share

    .. math:: s_m(c) \propto \sum_{i : y_i = c} e^{-(d_m(x_i, q) - g_m \rho_{mi}) / T_m} .

    With :math:`n_c` training rows in the class, and :math:`\bar n` in the mean, its probability is

    .. math:: p(c) \propto \Big(n_c^{-\beta} \prod_m (s_m(c) + 0.01 n_c / \bar n)^{w_m}\Big)^\tau .

    The gravities :math:`g_m`, temperatures :math:`T_m` and weights :math:`w_m` are chosen by
    leaving each training row out, with its copies and its group. That flatters a learned metric, so
    :math:`\tau` calibrates the result: it comes from a trial on half of the rows, which is
    tested on the others. A query that equals a stored row hears its copies' labels too. Equally
    distant rows get equal votes, and of tied classes the one with more rows wins, as under
    ``ties="vote"``. Features are not rescaled for ``metrics``: put a scaler before this in a
    ``Pipeline``.

    Parameters
    ----------
    metrics : sequence of str, Metric or callable, default Euclidean, Manhattan and Canberra
        One member for each. Statistics come from all training rows, so a metric that reads the
        labels, such as ``"vdm"``, looks better to the weighting than it is.
    gravities : sequence of float, default (0, 1, 2)
        What each member chooses from.
    learned : sequence of str, default all three
        Members that learn their metric. ``"whitened"`` is Mahalanobis distance within the classes.
        ``"ranked"`` is Manhattan distance between each column's ranks, weighted as by
        :class:`FeatureWeighter`. ``"projected"`` learns a whole linear map on the same loss. The
        first and last see at most 64 principal components. All three need numbers, so they are
        left out for a table with categories, or if all ``metrics`` accept missing values.
    balance : float, default 0.5
        The :math:`\beta` above. 0 suits accuracy and log loss, and 1 suits balanced accuracy.
        Halfway suits F-scores that count every class alike.
    max_queries : int or None, default 2048
        The most rows that are left out for tuning. All rows vote.
    p, dtype
        As in :class:`IHCClassifier`.

    Attributes
    ----------
    members_ : list
        The entries of ``metrics``, and then those of ``learned`` that were used.
    weights_ : ndarray of shape (members,)
    gravities_ : ndarray of shape (members,)
    temperatures_ : ndarray of shape (members,)
    sharpness_ : float
        The :math:`\tau` above.
    classes_ : ndarray of shape (classes,)

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> model = ihc.MetricEnsembleClassifier(["manhattan"], learned=["ranked"])
    >>> model.fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[1.5], [8]]).tolist()
    ['a', 'b']
    """

    metrics: Sequence[MetricLike] = ("euclidean", "manhattan", "canberra")
    gravities: Sequence[float] = (0, 1, 2)
    _: KW_ONLY
    learned: Sequence[str] = ("whitened", "ranked", "projected")
    balance: float = 0.5
    max_queries: int | None = 2048
    p: float = 2
    dtype: DTypeLike | None = None

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn and tune the members, and then their weights.

        A row is left out with its copies, and with the rows that have its value in ``groups``.
        """
        named = as_list(self.metrics, "metrics")
        given = resolve_all(named, self.p)
        if isinstance(given[0], Precomputed):
            raise refusal("an ensemble")
        learned = as_list(self.learned, "learned", may_be_empty=True)
        for name in learned:
            check_choice(name, "Each of learned", list(LEARNERS))
        as_scalar(self.balance, "balance", np.float64)
        most = None if self.max_queries is None else check_integer(self.max_queries, "max_queries")
        rows, codes = self._describe(X, y, given, self.dtype)
        if len(rows) < 2:
            raise ValueError("Tuning needs at least 2 rows, but n_samples=1. Give more rows.")
        if self._schema.coded or all(metric._allows_nan for metric in given):
            learned = []
        rows, codes, units = in_order(rows, codes, as_groups(groups, codes))

        # Every second unit is held out from a trial, which shows what the members' weights should
        # add up to. The first unit of each class stays.
        order = shuffled_order(column_ranks(rows), codes)
        firsts = units[order[np.unique(codes, return_index=True)[1]]]
        is_new = (units_of(units[order], None) % 2 == 1)[order.argsort()] & ~np.isin(units, firsts)
        total = None
        if is_new.sum() >= _FEWEST_TESTS:
            trial = rows[~is_new], codes[~is_new], units[~is_new]
            self._tune(*trial, given, learned, most and -(-most // 2))
            tests = order[is_new[order]][spread_over(is_new.sum(), most)]
            total = fit_sharpness(self._pooled(rows[tests]), codes[tests]) * self.weights_.sum()
        left_out = self._tune(rows, codes, units, given, learned, most)
        self.sharpness_ = float(total / self.weights_.sum()) if total else 1.0
        self._repeats = None
        if groups is None and units.max() + 1 < len(rows):
            truth = np.eye(len(self.classes_))[codes]
            priors = np.tile(truth.mean(axis=0), (len(rows), 1))
            priors[spread_over(len(rows), most)] = softmax(self.sharpness_ * left_out, axis=1)
            data = merge_copies(
                table := TrainingRows(rows, np.ones(len(rows)), None, [], []), codes, truth
            )
            self._repeats = Repeats.fit(table, data, data.first, truth, priors)
        self.members_ = named + learned
        return self

    def _tune(
        self,
        rows: ndarray,
        codes: ndarray,
        units: ndarray,
        given: list[Metric],
        learned: list[str],
        most: int | None,
    ) -> ndarray:
        """Return the pooled scores of the rows that were left out."""
        gravities = as_gravities(self.gravities, rows.dtype).astype(rows.dtype)
        asked = spread_over(len(rows), most)
        with precision(rows.dtype):
            found = [LEARNERS[name](rows, codes, most, units) for name in learned]
            self._projections: list[Any] = [None] * len(given)
            self._projections += [projection for projection, _ in found]
            metrics = [self._schema.fit_metric(metric, rows, codes) for metric in given]
            metrics = each_of(metrics + [metric for _, metric in found])
            tuned = [
                tune_member(metric, _mapped(rows, projection), codes, gravities, asked, units)
                for metric, projection in zip(metrics, self._projections, strict=True)
            ]
        self._members = [one for one, _ in tuned]
        self._codes = codes
        self._offsets = -float(self.balance) * np.log(np.bincount(codes))
        self.weights_ = weigh_members([one for _, one in tuned], codes[asked])
        self.gravities_ = np.array([member.gravity for member in self._members])
        self.temperatures_ = np.array([member.temperature for member in self._members])
        return self._offsets + np.tensordot(self.weights_, [one for _, one in tuned], 1)

    def _pooled(self, queries: ndarray) -> ndarray:
        check_result(queries, len(self.classes_), copies=8)
        pooled: ndarray = self._offsets
        with precision(queries.dtype):
            for weight, member, projection in zip(
                self.weights_, self._members, self._projections, strict=True
            ):
                pooled = pooled + weight * member.log_probability(_mapped(queries, projection))
        return pooled

    @reads
    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return :math:`p(c)`, of shape (n, classes). Its largest entry agrees with ``predict``."""
        dtype = self.temperatures_.dtype
        pooled = self._pooled(queries := self._schema.read(X))
        if repeats := vars(self).get("_repeats"):
            stored = repeats(queries, pooled)
            pooled[stored] = np.log(pooled[stored].clip(1e-300)) / self.sharpness_
        # A low temperature magnifies the rounding of distances, so the band is wider than theirs.
        band = 16 * slack(dtype)
        return pooled_proba(pooled, np.bincount(self._codes), band, dtype, self.sharpness_)

    @reads
    def predict(self, X: ArrayLike) -> ndarray:
        """Return the most probable class of each row of ``X``."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]
