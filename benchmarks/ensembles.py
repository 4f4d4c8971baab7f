"""The ensemble of metrics against a forest, a tuned SVM and a tuned k-NN, on the same folds.

This measures accuracy. Every model is tuned inside the training fold, which is scaled to [-1, 1].
The ensemble was designed on the study's fifteen sets, and the others were kept aside as a check.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import ihc_jax as ihc
from benchmarks import harness
from ihc_jax.study import SCORES, score

REPEATS = 1
#: The rows taken from each set that was kept aside.
ROWS = 1000


def problems() -> Iterator[tuple[str, str, Any, Any]]:
    """Yield each problem's group, name, rows and labels."""
    for name in ihc.datasets.STUDY:
        yield "study", name, *ihc.datasets.load(name)

    rng = np.random.default_rng(0)
    large = {name: ihc.datasets.load(name) for name in ("letter", "shuttle")}
    for name, (X, y) in {"digits": datasets.load_digits(return_X_y=True), **large}.items():
        chosen = rng.choice(len(y), ROWS, replace=False)
        yield "aside", name, X[chosen], y[chosen]
    X, progress = datasets.load_diabetes(return_X_y=True)
    yield "aside", "diabetes", X, np.digitize(progress, np.quantile(progress, [1 / 3, 2 / 3]))

    X, value = datasets.make_friedman1(ROWS, noise=1, random_state=0)
    yield "aside", "friedman", X, value > np.median(value)
    yield "aside", "hastie", *datasets.make_hastie_10_2(ROWS, random_state=0)
    clusters = {"n_informative": 5, "n_classes": 3, "weights": [0.6, 0.3], "flip_y": 0.05}
    yield "aside", "clusters", *datasets.make_classification(ROWS, 20, random_state=0, **clusters)
    X, y = datasets.make_moons(ROWS, noise=0.3, random_state=0)
    yield "aside", "noisy_moons", np.column_stack([X, rng.normal(size=(ROWS, 8))]), y
    X = rng.uniform(size=(ROWS, 10))
    yield "aside", "rules", X, np.where(X[:, 0] > 0.5, X[:, 1] > 0.3, X[:, 2] + X[:, 3] > 1.2)


def f_score(model: Any, X: Any, y: Any) -> float:
    """Score a model by the study's F-score, which is therefore what the peers are tuned for."""
    return score(y, model.predict(X), max(y.max(), model.classes_.max()) + 1)[0]


def peers(y: Any) -> dict[str, Any]:
    """Return scikit-learn's models for a training fold with these labels."""
    inner = {"scoring": f_score, "cv": ihc.study.folds(y, n_splits=3, repeats=1)}
    neighbours = {"n_neighbors": [1, 3, 5, 9, 15, 25], "p": [1, 2]}
    margins = {"C": [1, 10, 100], "gamma": [0.03, 0.3, 3], "class_weight": [None, "balanced"]}
    return {
        "forest": RandomForestClassifier(random_state=0),
        "balanced forest": RandomForestClassifier(
            class_weight="balanced", min_samples_leaf=3, random_state=0
        ),
        "tuned SVM": GridSearchCV(SVC(), margins, **inner),
        "tuned k-NN": GridSearchCV(KNeighborsClassifier(weights="distance"), neighbours, **inner),
    }


def ours(y: Any) -> dict[str, Any]:
    """Return this library's models, with their defaults."""
    return {"ensemble": ihc.MetricEnsembleClassifier()}


def measure(group: str, name: str, X: Any, y: Any, models: Any) -> list[dict[str, Any]]:
    """Return each model's scores on one problem, averaged over the folds."""
    classes, y = np.unique(y, return_inverse=True)
    found: dict[str, list[Any]] = {}
    for train, test in ihc.study.folds(y, repeats=REPEATS):
        known, asked = map(ihc.study.Preparer().fit(X[train]).transform, (X[train], X[test]))
        for label, model in models(y[train]).items():
            predicted = model.fit(known, y[train]).predict(asked)
            found.setdefault(label, []).append(score(y[test], predicted, len(classes)))
            if label == "ensemble":  # balance acts after the fit, so undoing it needs no other.
                sizes = np.unique(y[train], return_counts=True)[1]
                plain = model.predict_proba(asked) * sizes**model.balance
                scores = score(y[test], model.classes_[plain.argmax(axis=1)], len(classes))
                found.setdefault("ensemble, balance=0", []).append(scores)
    about = {"group": group, "dataset": name, "rows": len(y), "folds": 5 * REPEATS}
    return [
        {**about, "model": label, **dict(zip(SCORES, np.mean(scores, axis=0), strict=True))}
        for label, scores in found.items()
    ]


def main() -> None:
    records = []
    for problem in problems():
        found = measure(*problem, peers) + measure(*problem, ours)
        print(problem[1], {one["model"]: round(100 * one["f_score"]) for one in found}, flush=True)
        records += found
    harness.save("ensembles", scores=records)


if __name__ == "__main__":
    main()
