"""The questions, methods, tests and level of the confirmation.

They were committed before any score on ``datasets.CONFIRMATION`` existed. Do not change them: a
question that is asked after seeing the scores is exploration, and belongs elsewhere.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ihc_jax import datasets as bundled
from ihc_jax.common import precision
from ihc_jax.estimators import IHCClassifierCV
from ihc_jax.study._baselines import TunedKNN
from ihc_jax.study._engine import GRAVITIES, METRICS
from ihc_jax.study._means import by_fold
from ihc_jax.study._run import run as run_study
from ihc_jax.study._scores import score
from ihc_jax.study._statistics import hodges_lehmann, holm, signed_rank
from ihc_jax.study.confirmation._relatives import adaptive, edited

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


def _f_score(model: Any, X: Any, y: NDArray[Any]) -> float:
    return float(score(y, model.predict(X), len(model.classes_))[0])


def _tuned_ihc(
    metrics: Iterable[str], X: NDArray[Any], y: NDArray[Any], queries: NDArray[Any]
) -> NDArray[Any]:
    """Classify with the metric and gravity of best leave-one-out F-score on the training rows."""
    search = IHCClassifierCV(list(metrics), TUNED_GRAVITIES, scoring=_f_score)
    return search.fit(X, y).predict(queries)


def _tuned_knn(X: NDArray[Any], y: NDArray[Any], queries: NDArray[Any]) -> NDArray[Any]:
    """Classify by the plain vote whose k, of ``TUNED_KS``, has the best leave-one-out F-score."""
    return TunedKNN("f_score").fit(X, y).predict(queries)


class _Baseline:
    """Presents a function of training rows, class codes and queries as a classifier."""

    def __init__(self, rule: Callable[..., NDArray[Any]]) -> None:
        self.rule = rule

    def fit(self, X: NDArray[Any], y: NDArray[Any]) -> Self:
        self.rows, (self.classes, self.codes) = X, np.unique(y, return_inverse=True)
        return self

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        with precision(X.dtype):
            return self.classes[self.rule(self.rows, self.codes, X)]


#: All but the first use Manhattan distance, which the replication recommends.
_RULES: dict[str, Callable[..., NDArray[Any]]] = {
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
        repeats=repeats, ties="vote", datasets=datasets, baselines=baselines, progress=progress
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
