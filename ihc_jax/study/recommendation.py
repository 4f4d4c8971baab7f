"""What ``recommend`` chooses among and returns, and how that is put into words."""

import dataclasses
import html
import pprint
import textwrap
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.base import BaseEstimator, ClassifierMixin

from ..estimators.ihc import IHCClassifier
from ..estimators.kernel import KernelClassifier
from ..estimators.knn import KNNClassifier
from ..estimators.prepared import PreparedClassifier, Preparer
from ..metrics import resolve
from .engine import SCORE_NAMES, SCORES, score

KNN = "tuned k-NN"
KERNEL = "KernelClassifier"
FOREST = "random forest"


class TunedKNN(ClassifierMixin, BaseEstimator):
    """A plain vote under Manhattan distance, whose k has the best leave-one-out ``criterion``."""

    #: The numbers of neighbours that are tried. The earliest of equals wins.
    KS = (1, 3, 5, 7, 9, 11, 15, 21, 31)

    def __init__(self, criterion: str = "f_score") -> None:
        self.criterion = criterion

    def fit(self, X: ndarray, y: ndarray) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        model = KNNClassifier(1, metric="manhattan").fit(X, codes)

        def merit(k: int) -> float:
            left_out = model.set_params(n_neighbors=k).predict(None)
            return float(score(codes, left_out, len(self.classes_))[SCORES.index(self.criterion)])

        self.k_ = max((k for k in self.KS if k < len(y)), key=merit, default=1)
        self.model_ = model.set_params(n_neighbors=self.k_)
        return self

    def predict(self, X: ndarray) -> ndarray:
        return self.classes_[self.model_.predict(X)]


def own_baselines(criterion: str) -> dict[str, Any]:
    """Return the library's two models. One of them may be the winner."""
    return {KNN: TunedKNN(criterion), KERNEL: KernelClassifier()}


def forest(seed: int) -> dict[str, Any]:
    """Return the yardstick from outside the library, with scikit-learn's defaults."""
    from sklearn.ensemble import RandomForestClassifier  # Slow to import, and seldom needed.

    return {FOREST: RandomForestClassifier(random_state=seed % 2**32, n_jobs=-1)}


@dataclasses.dataclass(frozen=True, repr=False)
class Recommendation:
    """What :func:`recommend` found. Printing it gives the answer in words.

    Attributes
    ----------
    metric : str
    gravity : float
        The winner, which is the best of this library's models. A baseline has its name as
        ``metric``, and NaN as ``gravity``.
    ranking : DataFrame
        From :func:`rank`.
    estimate : tuple of float
        The nested estimate of the winner's score, and the ends of its 95% interval.
    nested : DataFrame
        For each ``fold`` of that estimate, the ``metric`` and ``gravity`` that its training rows
        chose, and their scores on its test rows.
    results : DataFrame
        Every fold's scores, as from :func:`compare`.
    settings : dict
    protocol : str
        The folds that were used, in words.
    columns : tuple of str or None
        The columns that were scored, if they had names.
    n_neighbors : int or None
        If k-NN is the winner, the k that all the rows choose.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> answer = ihc.study.recommend(*ihc.datasets.load("iris"), repeats=1, progress=False)
    >>> len(answer.ranking), answer.settings["folds"]
    (15, 'stratified')
    """

    metric: str
    gravity: float
    ranking: pd.DataFrame
    estimate: tuple[float, float, float]
    nested: pd.DataFrame
    results: pd.DataFrame
    settings: dict[str, Any]
    protocol: str
    columns: tuple[str, ...] | None = None
    n_neighbors: int | None = None

    def _recipe(self) -> tuple[Any, dict[str, Any], bool]:
        """Return the winner's class and arguments, and whether it needs prepared rows."""
        if self.metric == KERNEL:
            return KernelClassifier, {}, False
        if self.metric == KNN:
            return KNNClassifier, {"n_neighbors": self.n_neighbors, "metric": "manhattan"}, True
        ties = {} if self.settings["ties"] == "vote" else {"ties": self.settings["ties"]}
        arguments = {"metric": self.metric, "gravity": self.gravity, **ties}
        return IHCClassifier, arguments, not resolve(self.metric)._takes_categories

    @property
    def model(self) -> PreparedClassifier:
        """The winner as it was scored, with its columns and its preparation, ready to ``fit``."""
        kind, arguments, prepared = self._recipe()
        preparer = Preparer(self.settings["scale"]) if prepared else None
        return PreparedClassifier(kind(**arguments), preparer, columns=self.columns)

    @property
    def code(self) -> str:
        """Python that fits ``model`` to ``X`` and ``y``, after ``import ihc_jax as ihc``."""
        kind, arguments, prepared = self._recipe()
        spelled = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        lines = [f"classifier = ihc.{kind.__name__}({spelled})"]
        parts = ["classifier"]
        if prepared:
            lines.append(f"preparer = ihc.study.Preparer(scale={self.settings['scale']!r})")
            parts.append("preparer")
        if self.columns is not None:
            listed = pprint.pformat(list(self.columns), width=70, compact=True)
            lines.append("columns = " + listed.replace("\n", "\n" + 10 * " "))
            parts.append("columns=columns")
        return "\n".join([*lines, f"model = ihc.PreparedClassifier({', '.join(parts)}).fit(X, y)"])

    def _brief(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the top of the ranking, and the paragraphs that follow it."""
        shown = 8
        paragraphs = conclusions(self)
        rest = self.ranking[shown:]
        if len(tied := rest[rest["tied"]]):
            gravities = tied["gravity"].map("{:g}".format).groupby(tied["metric"], sort=False)
            names = "; ".join(
                f"{m} at {', '.join(g)}".removesuffix(" at nan") for m, g in gravities
            )
            paragraphs.insert(0, f"Also not told apart, by gravity: {names}.")
        return ranking_table(self).head(shown), paragraphs

    def _repr_html_(self) -> str:
        table, paragraphs = self._brief()
        table = table.drop(columns="rank")  # The order shows it, and then the table fits a phone.
        return table.to_html(index=False, border=0) + "".join(
            f"<p>{html.escape(text)}</p>" for text in paragraphs
        )

    def __repr__(self) -> str:
        table, paragraphs = self._brief()
        wrapped = (textwrap.fill(text, 100) for text in paragraphs)
        return "\n\n".join([table.to_string(index=False), *wrapped])


def ranking_table(answer: Recommendation) -> pd.DataFrame:
    """Return the ranking as text, for people to read."""
    rows = [
        [
            str(place),
            row.metric,
            "" if np.isnan(row.gravity) else f"{row.gravity:g}",
            f"{100 * row.mean:.1f}",
            f"{100 * row.low:.1f} to {100 * row.high:.1f}",
            "best" if place == 1 else "cannot be told apart" if row.tied else "worse",
        ]
        for place, row in enumerate(answer.ranking.itertuples(), 1)
    ]
    score = f"{SCORE_NAMES[answer.settings['score']]} (%)"
    kind = "metric or model" if "baselines" in answer.settings else "metric"
    headings = ["rank", kind, "gravity", score, "95% interval", "against the best"]
    return pd.DataFrame(rows, columns=headings)


def _name(metric: str, gravity: float) -> str:
    return metric if np.isnan(gravity) else f"{metric} at gravity {gravity:g}"


def _against_baselines(answer: Recommendation) -> str:
    """Say whether IHC suits the table."""
    ranking = answer.ranking
    if (of_ihc := ranking["gravity"].notna()).all():
        return (
            "Only IHC was tried. To learn whether it suits this table at all, add --baselines "
            "(baselines=True in Python), which scores tuned k-NN, KernelClassifier and a random "
            "forest on the same folds."
        )
    ours, other = (next(ranking[rows].itertuples()) for rows in (of_ihc, ~of_ihc))
    verdict = (
        "IHC suits this table: no baseline is ahead of it."
        if of_ihc[0]
        else "IHC is behind, but the folds cannot tell it from the best."
        if ours.tied
        else "IHC is clearly behind on this table."
    )
    return (
        f"{verdict} Its best setting, {_name(ours.metric, ours.gravity)}, scores "
        f"{100 * ours.mean:.1f}%, and the best baseline, {other.metric}, {100 * other.mean:.1f}%."
    )


def conclusions(answer: Recommendation) -> list[str]:
    """Return the choice, its nested estimate and how it stands to other models, as paragraphs."""
    mean, low, high = (100 * value for value in answer.estimate)
    winner = _name(answer.metric, answer.gravity)
    nested = answer.nested
    won = sum(_name(*pair) == winner for pair in nested[["metric", "gravity"]].to_numpy())
    tied = answer.ranking["tied"].sum() - 1
    others = len(answer.ranking) - 1
    rivals = f"{'any' if tied == others else tied} of the {others} other settings"
    if tied == 0 or others == 1:
        rivals = "the other setting" if others == 1 else "every other setting"
    best = (
        f"Best: {winner}. It {'cannot' if tied else 'can'} be told apart from {rivals} (corrected "
        "t-test with Holm's adjustment, at 0.05)."
    )
    if not others:
        best = f"Best: {winner}, the only setting that was tried."
    if answer.ranking["metric"][0] == FOREST:
        best = (
            f"Best: the random forest, which is scikit-learn's. Of our own models, it is {winner}."
        )
    return [
        best,
        f"Nested estimate: {mean:.1f}% (95% interval {low:.1f} to {high:.1f}). This is the "
        f"{SCORE_NAMES[answer.settings['score']]} to expect on new rows like these, and the one to "
        "report: the best of many means tends to flatter. "
        f"It measures choosing and fitting together. In each of {len(nested)} folds the "
        "winner was chosen again from the training rows alone, and was then scored on the test "
        f"rows. {won or 'None'} of them chose {winner}.",
        _against_baselines(answer),
    ]
