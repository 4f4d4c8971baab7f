"""Means, intervals and tests of a study's scores."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy import special, stats

from .. import datasets, plots
from ..common import as_array, as_scalar, check_choice
from .engine import SCORES

_ALTERNATIVES = ("two-sided", "greater", "less")
#: Differences between scores are compared at this many decimals, so that rounding ranks nothing.
DECIMALS = 12


class SignedRank(NamedTuple):
    """The result of :func:`signed_rank`."""

    mean: float
    wins: int
    losses: int
    effect: float
    p_value: float


class Shift(NamedTuple):
    """The result of :func:`hodges_lehmann`."""

    shift: float
    low: float
    high: float


class CorrectedT(NamedTuple):
    """The result of :func:`corrected_t`."""

    mean: float
    low: float
    high: float
    p_value: float


def _as_sample(values: ArrayLike, name: str, least: int) -> ndarray:
    sample = np.asarray(as_array(values, name), np.float64)
    if sample.ndim != 1 or len(sample) < least:
        raise ValueError(
            f"{name} must be a flat list of at least {least} numbers, but has shape {sample.shape}."
        )
    if not np.isfinite(sample).all():
        place = int(np.argmin(np.isfinite(sample)))
        raise ValueError(f"{name} holds {sample[place]} at position {place}. Drop that entry.")
    return sample


def _p_value(greater: float, less: float, alternative: str) -> float:
    check_choice(alternative, "alternative", _ALTERNATIVES)
    tails = {"greater": greater, "less": less, "two-sided": 2 * min(greater, less)}
    return min(1.0, float(tails[alternative]))


def _check_confidence(confidence: float) -> None:
    if not 0 < as_scalar(confidence, "confidence", np.float64) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does, but is {confidence}.")


def _rank_sums(ranks: ndarray) -> ndarray:
    """Return the chance of each sum of the positive ranks, if every sign is the toss of a coin."""
    chance = np.zeros(ranks.sum() + 1)
    chance[0] = 1
    for rank in ranks:
        chance = (chance + np.roll(chance, rank)) / 2
    return chance


def signed_rank(differences: ArrayLike, *, alternative: str = "two-sided") -> SignedRank:
    """Apply Wilcoxon's signed-rank test to independent differences, such as one for each data set.

    Zeros are dropped and equal sizes share their mean rank. The p-value is exact, ties included,
    where SciPy's turns to a normal approximation. With rank sums W+ and W-, the effect size is
    (W+ - W-) / (W+ + W-). The folds of one data set are not independent: use :func:`corrected_t`.

    Returns
    -------
    named tuple
        The ``mean`` difference, the counts of positive ``wins`` and negative ``losses``, the
        ``effect`` size from -1 to 1, and the ``p_value``.

    Examples
    --------
    >>> from ihc_jax import study
    >>> study.signed_rank([1, 2, 3, 4, 5], alternative="greater")
    SignedRank(mean=3.0, wins=5, losses=0, effect=1.0, p_value=0.03125)
    """
    sample = _as_sample(differences, "differences", 1)
    signed = sample.round(DECIMALS)
    signed = signed[signed != 0]
    ranks = np.rint(2 * stats.rankdata(np.abs(signed))).astype(int)  # Doubled, to be whole.
    chance = _rank_sums(ranks)
    above = ranks[signed > 0].sum()
    below = ranks[signed < 0].sum()
    return SignedRank(
        float(sample.mean()),
        int((signed > 0).sum()),
        int((signed < 0).sum()),
        float((above - below) / max(above + below, 1)),
        _p_value(chance[above:].sum(), chance[: above + 1].sum(), alternative),
    )


def hodges_lehmann(differences: ArrayLike, *, confidence: float = 0.95) -> Shift:
    """Estimate the typical size of independent differences, to go with :func:`signed_rank`.

    The estimate is the median of the means of all pairs, so one extreme data set cannot carry it.
    The interval holds the shifts that the two-sided test would not reject. With too few
    differences to reject any, it is infinite.

    Returns
    -------
    named tuple
        The ``shift``, and the ends ``low`` and ``high`` of its interval.

    References
    ----------
    Hodges and Lehmann (1963), Estimates of location based on rank tests, Annals of
    Mathematical Statistics 34(2).

    Examples
    --------
    >>> from ihc_jax import study
    >>> study.hodges_lehmann([1, 2, 3, 4, 5, 6, 7, 8, 90])
    Shift(shift=5.0, low=2.5, high=47.0)
    """
    sample = _as_sample(differences, "differences", 1)
    _check_confidence(confidence)
    first, second = np.triu_indices(len(sample))
    means = np.sort(sample[first] / 2 + sample[second] / 2)
    below = _rank_sums(np.arange(1, len(sample) + 1)).cumsum()
    outside = int((below <= (1 - confidence) / 2).sum())
    ends = np.concatenate([[-np.inf], means, [np.inf]])[[outside, -1 - outside]]
    return Shift(float(np.median(means)), *ends.tolist())


def corrected_t(
    scores: ArrayLike,
    *,
    test_ratio: float = 0.25,
    confidence: float = 0.95,
    alternative: str = "two-sided",
) -> CorrectedT:
    """Estimate the mean of scores, or of their differences, over the folds of one data set.

    Folds share rows, so the plain t-test is far too confident. Nadeau and Bengio's correction
    takes the variance of the mean of n folds to be ``(1 / n + test_ratio) * variance``.

    Parameters
    ----------
    scores : array of shape (folds,)
    test_ratio : float, default 0.25
        Test rows over training rows: ``1 / (k - 1)`` for k-fold cross-validation.
    confidence : float, default 0.95
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        Of the test that the mean is 0.

    Returns
    -------
    named tuple
        The ``mean``, the ends ``low`` and ``high`` of its two-sided interval, and the ``p_value``.

    Examples
    --------
    >>> from ihc_jax import study
    >>> [round(value, 3) for value in study.corrected_t([0.02, 0.01, 0.03, 0.0, 0.04])]
    [0.02, -0.009, 0.049, 0.132]
    """
    sample = _as_sample(scores, "scores", 2)
    if as_scalar(test_ratio, "test_ratio", np.float64) < 0:
        raise ValueError(f"test_ratio must be test rows over training rows, but is {test_ratio}.")
    _check_confidence(confidence)
    mean = float(sample.mean())
    freedom = len(sample) - 1
    error = float(np.sqrt((1 / len(sample) + test_ratio) * sample.var(ddof=1)))
    if not sample.round(DECIMALS).any():
        tails = 1.0, 1.0
    else:
        t = mean / error if error else np.copysign(np.inf, mean)
        tails = special.stdtr(freedom, -t), special.stdtr(freedom, t)
    reach = error * float(special.stdtrit(freedom, (1 + confidence) / 2))
    return CorrectedT(mean, mean - reach, mean + reach, _p_value(*tails, alternative))


def holm(p_values: ArrayLike) -> ndarray:
    """Adjust a family of p-values by Holm's method, keeping their order.

    The i-th smallest of m is multiplied by m - i + 1, and raised to the one before it if lower.

    Examples
    --------
    >>> holm([0.04, 0.01, 0.03]).round(2).tolist()
    [0.06, 0.03, 0.06]
    """
    sample = _as_sample(p_values, "p_values", 0)
    if ((sample < 0) | (sample > 1)).any():
        raise ValueError(f"p_values must lie from 0 to 1, but are {sample.tolist()}.")
    order = np.argsort(sample)
    adjusted = np.maximum.accumulate(sample[order] * np.arange(len(sample), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


SETTING_KEYS = ["dataset", "metric", "gravity"]


def by_fold(results: pd.DataFrame, score: str, least: int = 2) -> pd.DataFrame:
    """Return checked scores with a row for each cell of the study and a column for each fold.

    A baseline's gravity is NaN. The result of ``compare`` counts as one data set.
    """
    check_choice(score, "score", SCORES)
    keys = [*SETTING_KEYS, "fold"]
    advice = "Pass the table that study.run returns, or whole data sets, metrics or repeats of it."
    if not isinstance(results, pd.DataFrame):
        raise ValueError(f"results must be a DataFrame, not a {type(results).__name__}. {advice}")
    if "dataset" not in results and not results.filter(keys).duplicated().any():
        results = results.assign(dataset="X")
    if missing := [column for column in (*keys, score) if column not in results]:
        raise ValueError(f"results lacks the columns {missing}. {advice}")
    if results.empty or results.duplicated(keys).any():
        raise ValueError(f"results is empty, or holds a fold twice. {advice}")
    if not (pd.api.types.is_numeric_dtype(results[score]) and results[score].between(0, 1).all()):
        raise ValueError(f"Each {score} must be a number from 0 to 1. {advice}")
    settings = results[SETTING_KEYS[1:]].drop_duplicates()
    settings = settings.iloc[
        np.lexsort([pd.factorize(settings[key])[0] for key in SETTING_KEYS[:0:-1]])
    ]
    cells = results[SETTING_KEYS[:1]].drop_duplicates().merge(settings, how="cross")
    table = results.pivot(index=SETTING_KEYS, columns="fold", values=score)
    table = table.reindex(pd.MultiIndex.from_frame(cells))
    if (gaps := table.isna().any(axis=1)).any():
        dataset, metric, gravity = gaps.idxmax()
        raise ValueError(f"results lacks folds of {dataset}, {metric}, g = {gravity:g}. {advice}")
    if table.shape[1] < least:
        raise ValueError(f"results holds one fold, which has no spread. {advice}")
    return table


def dataset_name(name: str) -> str:
    return datasets.info(name).title if name in datasets.NAMES + datasets.CONFIRMATION else name


def setting_name(metric: str, gravity: float) -> str:
    """Name a metric at a gravity, or a baseline, for people to read."""
    return str(metric) if np.isnan(gravity) else f"{plots.metric_name(metric)}, g = {gravity:g}"


def by_dataset(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return the mean scores, with a row for each data set and a named column for each setting."""
    mean = by_fold(results, score, 1).mean(axis=1).round(DECIMALS)
    names = mean.index.unique("dataset")
    settings = [setting_name(*cell[1:]) for cell in mean.index[: len(mean) // len(names)]]
    return pd.DataFrame(mean.to_numpy().reshape(len(names), -1), names, settings)


def means(results: pd.DataFrame, score: str = "f_score") -> pd.DataFrame:
    """Average a score of :func:`run` over its folds.

    Parameters
    ----------
    results : DataFrame
        From :func:`run`, or from :func:`compare`, whose data set is named ``"X"``.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"

    Returns
    -------
    DataFrame
        A row for each ``dataset``, ``metric`` and ``gravity``, with the ``mean``, the standard
        deviation ``std`` among folds, and the ends ``low`` and ``high`` of the mean's 95% interval
        from :func:`corrected_t`, kept within 0 and 1. A baseline's ``gravity`` is NaN.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.means(results).columns.tolist()
    ['dataset', 'metric', 'gravity', 'mean', 'std', 'low', 'high']
    """
    table = by_fold(results, score)
    mean, low, high, _ = np.transpose([corrected_t(row) for row in table.to_numpy()])
    columns = {"mean": mean, "std": table.std(axis=1), "low": low, "high": high}
    return pd.DataFrame(columns, table.index).clip(0, 1).reset_index()


def rank(
    results: pd.DataFrame, score: str = "f_score", *, test_ratio: float = 0.25
) -> pd.DataFrame:
    """Put the metrics and gravities of :func:`compare` in order of their mean score.

    Parameters
    ----------
    results : DataFrame
        From :func:`compare`, or one data set of :func:`run`.
    score : {"f_score", "macro_f1", "accuracy"}, default "f_score"
    test_ratio : float, default 0.25
        Test rows over training rows, as in :func:`corrected_t`.

    Returns
    -------
    DataFrame
        Best first: each ``metric`` and ``gravity``, its ``mean``, and the ends ``low`` and ``high``
        of the mean's 95% interval. ``p_value`` is that of :func:`corrected_t` against the best, on
        the same folds, after Holm's adjustment. ``tied`` says that it is 0.05 or more: the folds
        cannot tell the two apart, which is not to say that they are equal.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> results = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    >>> ihc.study.rank(results).columns.tolist()
    ['metric', 'gravity', 'mean', 'low', 'high', 'p_value', 'tied']
    """
    one = results.assign(dataset="X") if isinstance(results, pd.DataFrame) else results
    table = by_fold(one, score).droplevel("dataset")
    table = table.iloc[(-table.mean(axis=1).round(DECIMALS)).argsort(kind="stable")]
    scores = table.to_numpy()
    intervals = [corrected_t(row, test_ratio=test_ratio)[:3] for row in scores]
    gaps = [corrected_t(scores[0] - row, test_ratio=test_ratio).p_value for row in scores[1:]]
    ranking = pd.DataFrame(intervals, table.index, ["mean", "low", "high"]).clip(0, 1)
    ranking["p_value"] = [1.0, *holm(gaps)]
    return ranking.assign(tied=ranking["p_value"] >= 0.05).reset_index()
