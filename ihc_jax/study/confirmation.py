"""A test of the paper's conclusions on data sets that played no part in reaching them.

:func:`run` scores the methods on ``datasets.CONFIRMATION``, :func:`tests` applies the tests, and
:func:`verdicts` answers the ``QUESTIONS``. All of that was fixed before any score existed. Do not
change it: a question that is asked after seeing the scores is exploration, and belongs elsewhere.
"""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy import ndarray

from .. import datasets as bundled
from ..common import as_list, precision
from ..cpu.index import Index
from ..cpu.job import slack
from ..estimators.ihc import IHCClassifier
from ..functions.inputs import prepare
from ..functions.knn import knn_vote
from ..functions.neighbours import pairwise
from ..functions.spheres import classify, find_gaps, fit_spheres
from ..metrics import MetricLike, resolve
from ..models.left_out import predict_left_out
from ._run import cached, run as run_study
from .engine import GRAVITIES, METRICS, score
from .recommendation import TunedKNN
from .statistics import by_fold, hodges_lehmann, holm, signed_rank

__all__ = ["QUESTIONS", "adaptive", "cached_run", "edited", "run", "tests", "verdicts"]


def edited(X: ndarray, y: ndarray, queries: ndarray, metric: MetricLike = "manhattan") -> ndarray:
    """Classify by Wilson's edited 1-NN, which first drops each row that its 3 neighbours outvote.

    ``y`` and the result hold class codes. A row whose class ties for the most votes stays. If no
    row would stay, all do.

    References
    ----------
    Wilson (1972), Asymptotic properties of nearest neighbor rules using edited data, IEEE
    Transactions on Systems, Man, and Cybernetics 2(3).

    Examples
    --------
    >>> import numpy as np
    >>> from ihc_jax.study import confirmation
    >>> X, y = np.array([[0.0], [1], [2], [3], [4]]), np.array([0, 0, 1, 0, 0])
    >>> confirmation.edited(X, y, np.array([[2.0]])).tolist()
    [0]
    """
    votes = np.asarray(knn_vote(X, y, k=3, metric=metric))
    kept = votes[np.arange(len(y)), y] == votes.max(axis=1)
    kept |= ~kept.any()
    return np.asarray(classify(fit_spheres(X[kept], y[kept], metric=metric), queries, gravity=0))


def adaptive(X: ndarray, y: ndarray, queries: ndarray, metric: MetricLike = "manhattan") -> ndarray:
    """Classify by the least distance divided by the row's own distance to its nearest enemy.

    ``y`` and the result hold class codes. A row that coincides with an enemy has no say. Ties go
    to the class with most tied rows, and then to the larger class. It holds all the distances.

    References
    ----------
    Wang, Neskovic and Cooper (2007), Improving nearest neighbor rule with a simple
    adaptive distance measure, Pattern Recognition Letters, 207-213.

    Examples
    --------
    >>> import numpy as np
    >>> from ihc_jax.study import confirmation
    >>> X, y = np.array([[0.0], [5], [6]]), np.array([0, 0, 1])
    >>> confirmation.adaptive(X, y, np.array([[9.0]])).tolist()
    [0]
    """
    with prepare(metric, 2, {"X": X}) as (ready, rows, _, _):
        codes = y.astype(np.int32)
        reach = find_gaps(Index(ready, rows, codes), rows, codes)
    distances = np.asarray(pairwise(queries, X, metric=metric))
    ratios = np.divide(distances, reach, out=np.full_like(distances, np.inf), where=reach > 0)
    tied = ratios <= ratios.min(axis=1, keepdims=True) * (1 + 2 * slack(ratios.dtype))
    return np.argmax(tied @ np.eye(y.max() + 1)[y] + np.bincount(y) / (len(y) + 1), axis=1)


#: Of five stratified folds. The tests compare data sets, which differ far more than repeats do.
REPEATS = 2
#: The chance of even one false finding among all the tests.
LEVEL = 0.05
#: What tuning chooses from. Each list has nine, and starts with 1-NN. The earliest of equals wins.
TUNED_GRAVITIES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)
TUNED_KS = TunedKNN.KS

#: The questions, by number. The last two have no favourite, so their tests are two-sided.
QUESTIONS = {
    1: "Does IHC at g = 1 beat 1-NN, under each metric?",
    2: "Do Euclidean and Manhattan distance beat the other three?",
    3: "Does choosing the metric and gravity beat Manhattan at g = 1?",
    4: "Does IHC with tuned gravity differ from k-NN with tuned k?",
    5: "Does IHC differ from its nearest relatives?",
}


def _tuned_ihc(metrics: Sequence[str], X: ndarray, y: ndarray, queries: ndarray) -> ndarray:
    """Classify with the metric and gravity of best leave-one-out F-score on the training rows.

    As was fixed in advance, and as for k-NN, a row leaves without its copies.
    """
    grid = [*map(resolve, metrics)], np.array(TUNED_GRAVITIES, X.dtype), "vote"
    left_out = predict_left_out(X, y.astype(np.int32), *grid, np.arange(len(y), dtype=np.int32))
    best = int(score(y, left_out, y.max() + 1)[..., 0].T.argmax())
    gravity, metric = divmod(best, len(metrics))
    return IHCClassifier(metrics[metric], TUNED_GRAVITIES[gravity]).fit(X, y).predict(queries)


def _tuned_knn(X: ndarray, y: ndarray, queries: ndarray) -> ndarray:
    """Classify by the plain vote whose k, of ``TUNED_KS``, has the best leave-one-out F-score."""
    return TunedKNN("f_score").fit(X, y).predict(queries)


class _Baseline:
    """Presents a function of training rows, class codes and queries as a classifier."""

    def __init__(self, rule: Callable[..., ndarray]) -> None:
        self.rule = rule

    def fit(self, X: ndarray, y: ndarray) -> Self:
        self.rows = X
        self.classes, self.codes = np.unique(y, return_inverse=True)
        return self

    def predict(self, X: ndarray) -> ndarray:
        with precision(X.dtype):
            return self.classes[self.rule(self.rows, self.codes, X)]


#: All but the first use Manhattan distance, which the replication recommends.
_RULES: dict[str, Callable[..., ndarray]] = {
    "IHC, tuned metric and gravity": functools.partial(_tuned_ihc, METRICS),
    "IHC, tuned gravity": functools.partial(_tuned_ihc, ["manhattan"]),
    "k-NN, tuned k": _tuned_knn,
    "Edited 1-NN": edited,
    "Adaptive 1-NN": adaptive,
}


class _Test(NamedTuple):
    """A comparison. A side is a baseline or a metric, averaged over its gravities."""

    question: int
    first: str
    first_gravities: tuple[int, ...]
    second: str
    second_gravities: tuple[int, ...]
    alternative: str = "greater"


_TESTS = (
    *(_Test(1, metric, (1,), metric, (0,)) for metric in METRICS),
    *(_Test(2, a, GRAVITIES, b, GRAVITIES) for a in METRICS[:2] for b in METRICS[2:]),
    _Test(3, "IHC, tuned metric and gravity", (), "manhattan", (1,)),
    _Test(4, "IHC, tuned gravity", (), "k-NN, tuned k", (), "two-sided"),
    _Test(5, "manhattan", (1,), "Edited 1-NN", (), "two-sided"),
    _Test(5, "manhattan", (1,), "Adaptive 1-NN", (), "two-sided"),
)


def run(
    *,
    repeats: int = REPEATS,
    seed: int = 0,
    datasets: Iterable[str] | Mapping[str, tuple[Any, Any]] = bundled.CONFIRMATION,
    progress: bool = True,
) -> pd.DataFrame:
    """Score the paper's fifteen settings, three tuned methods and two relatives of IHC.

    It is :func:`ihc_jax.study.run` with ``ties="vote"``, and with those five as baselines. Each
    training fold decides how gaps are filled, how categories are encoded and how columns are
    scaled to [-1, 1]. Tuning sees that fold alone.

    Examples
    --------
    >>> from ihc_jax.study import confirmation
    >>> results = confirmation.run(repeats=1, datasets=["iris"], progress=False)
    >>> results["metric"].unique().tolist()[-3:]
    ['k-NN, tuned k', 'Edited 1-NN', 'Adaptive 1-NN']
    """
    baselines = {name: _Baseline(rule) for name, rule in _RULES.items()}
    return run_study(
        repeats=repeats,
        seed=seed,
        ties="vote",
        datasets=datasets,
        baselines=baselines,
        progress=progress,
    )


def tests(results: pd.DataFrame) -> pd.DataFrame:
    """Apply the fifteen tests to the result of :func:`run`. Each data set gives one difference.

    Returns
    -------
    DataFrame
        A row for each test, with these columns. Differences are in mean F-score, from -1 to 1.

        ``question``, ``first``, ``first_gravities``, ``second``, ``second_gravities``
            What is compared. A side with several gravities is averaged over them.
        ``alternative``, ``mean``, ``wins``, ``losses``, ``effect``, ``p_value``
            The :func:`~ihc_jax.study.signed_rank` test of the first less the second.
        ``shift``, ``low``, ``high``
            The typical difference and its 95% interval, by :func:`~ihc_jax.study.hodges_lehmann`.
            The intervals are not widened for being one of many.
        ``holm``, ``significant``
            The p-value after Holm's correction for all fifteen, and whether it is below 0.05.

    Examples
    --------
    >>> from ihc_jax.study import confirmation
    >>> results = confirmation.run(repeats=1, datasets=["iris"], progress=False)
    >>> confirmation.tests(results).groupby("question").size().to_dict()
    {1: 5, 2: 6, 3: 1, 4: 1, 5: 2}
    """
    means = by_fold(results, "f_score").mean(axis=1).rename("mean").reset_index()

    def side(name: str, gravities: tuple[int, ...]) -> pd.Series:
        rows = means[means["metric"] == name]
        rows = rows[rows["gravity"].isin(gravities)] if gravities else rows
        if rows["gravity"].nunique(dropna=False) != max(len(gravities), 1):
            raise ValueError(f"results lacks scores of {name!r}. Pass those of confirmation.run.")
        return rows.groupby("dataset")["mean"].mean()

    rows = []
    for test in _TESTS:
        gaps = side(test.first, test.first_gravities) - side(test.second, test.second_gravities)
        found = signed_rank(gaps, alternative=test.alternative)
        rows.append(test._asdict() | found._asdict() | hodges_lehmann(gaps)._asdict())
    table = pd.DataFrame(rows)
    table["holm"] = holm(table["p_value"])
    return table.assign(significant=table["holm"] < LEVEL)


def verdicts(tested: pd.DataFrame) -> pd.Series:
    """Answer each question from the result of :func:`tests`.

    The answer is ``"yes"`` if all its tests are significant, ``"in part"`` if some are, and
    ``"not shown"`` if none is. The last is no proof that the two sides are equal.

    Examples
    --------
    >>> import pandas as pd
    >>> from ihc_jax.study import confirmation
    >>> tested = pd.DataFrame({"question": [1, 1, 2], "significant": [True, False, False]})
    >>> confirmation.verdicts(tested).to_dict()
    {1: 'in part', 2: 'not shown'}
    """
    shares = tested.groupby("question")["significant"].mean().rename("verdict")
    return shares.map(lambda share: {0: "not shown", 1: "yes"}.get(share, "in part"))


def cached_run(
    *,
    repeats: int = REPEATS,
    seed: int = 0,
    datasets: Sequence[str] = bundled.CONFIRMATION,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Return the result of :func:`run` on bundled data sets, which takes minutes the first time.

    It is kept in ``folder`` by the rules of :func:`ihc_jax.study.cached_run`.

    Examples
    --------
    >>> import tempfile
    >>> from ihc_jax.study import confirmation
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     len(confirmation.cached_run(datasets=["iris"], folder=folder, progress=False))
    200
    """
    if isinstance(datasets, Mapping):
        raise ValueError("cached_run takes the names of bundled data sets. Give yours to run.")
    options: Any = {"repeats": repeats, "seed": seed, "datasets": as_list(datasets, "datasets")}
    return cached(lambda: run(**options, progress=progress), f"confirmation {options}", folder)
