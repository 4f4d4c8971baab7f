"""What ``recommend`` returns, and how it is put into words."""

import dataclasses
import html
import textwrap
from typing import Any

import pandas as pd

from ihc_jax.metrics import resolve, takes_categories


@dataclasses.dataclass(frozen=True, repr=False)
class Recommendation:
    """What :func:`recommend` found. Printing it gives the answer in words.

    Attributes
    ----------
    metric : str
    gravity : float
        The winner.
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

    @property
    def code(self) -> str:
        """Python that fits the winner to ``X`` and ``y``, after ``import ihc_jax as ihc``."""
        scale, ties = self.settings["scale"], self.settings["ties"]
        options = f"metric={self.metric!r}, gravity={self.gravity!r}"
        model = f"ihc.IHCClassifier({options}{'' if ties == 'vote' else f', ties={ties!r}'})"
        if takes_categories(resolve(self.metric)):
            return f"model = {model}.fit(X, y)"
        return (
            "from sklearn.pipeline import make_pipeline\n"
            f"classifier = {model}\n"
            f"model = make_pipeline(ihc.study.Preparer(scale={scale!r}), classifier).fit(X, y)"
        )

    def _brief(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the top of the ranking, and the paragraphs that follow it."""
        shown, paragraphs = 8, conclusions(self)
        rest = self.ranking[shown:]
        if len(tied := rest[rest["tied"]]):
            gravities = tied["gravity"].map("{:g}".format).groupby(tied["metric"], sort=False)
            names = "; ".join(f"{metric} at {', '.join(g)}" for metric, g in gravities)
            paragraphs.insert(0, f"Also not told apart, by gravity: {names}.")
        return ranking_table(self).head(shown), paragraphs

    def _repr_html_(self) -> str:
        table, paragraphs = self._brief()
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
            f"{row.gravity:g}",
            f"{100 * row.mean:.1f}",
            f"{100 * row.low:.1f} to {100 * row.high:.1f}",
            "best" if place == 1 else "cannot be told apart" if row.tied else "worse",
        ]
        for place, row in enumerate(answer.ranking.itertuples(), 1)
    ]
    score = f"{answer.settings['score']} (%)"
    headings = ["rank", "metric", "gravity", score, "95% interval", "against the best"]
    return pd.DataFrame(rows, columns=headings)


def conclusions(answer: Recommendation) -> list[str]:
    """Return the choice and its nested estimate, a paragraph for each."""
    mean, low, high = (100 * value for value in answer.estimate)
    won = (answer.nested["metric"] == answer.metric) & (answer.nested["gravity"] == answer.gravity)
    tied, others = answer.ranking["tied"].sum() - 1, len(answer.ranking) - 1
    return [
        f"Best: {answer.metric} at gravity {answer.gravity:g}. It cannot be told apart from "
        f"{'any' if tied == others else tied} of the {others} other settings "
        "(corrected t-test with Holm's adjustment, at 0.05).",
        f"Nested estimate: {mean:.1f}% (95% interval {low:.1f} to {high:.1f}). Report this "
        "figure, since the best of many means tends to flatter. It repeats the choice on the "
        f"training rows of {len(won)} folds, and {won.sum() or 'none'} of them chose "
        "this setting.",
    ]
