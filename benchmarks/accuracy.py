"""Our two most accurate classifiers against boosted trees and a forest, all with their defaults.

None of ``datasets.CONFIRMATION`` played a part in the design of ours. Each model gets a table in
the form that it is meant for: raw if it takes categories and gaps, and else from ``Preparer``.

Name models as arguments to score only those again, as CatBoost takes hours. The others' records
are kept, with the processor that timed them.
"""

import functools
import json
import multiprocessing
import sys
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ihc_jax as ihc
from benchmarks import harness

FOLDS = 3


def catboost(categorical: list[int] | None = None) -> Any:
    return CatBoostClassifier(cat_features=categorical, verbose=0, allow_writing_files=False)


def models(X: pd.DataFrame) -> dict[str, Any]:
    coded = list(X.select_dtypes("category"))

    def spelled(table: pd.DataFrame) -> pd.DataFrame:
        return table.astype(dict.fromkeys(coded, str)).fillna(dict.fromkeys(coded, "(missing)"))

    def prepared(model: Any) -> Any:
        return make_pipeline(ihc.study.Preparer(), model)

    return {
        "Kernel": ihc.KernelClassifier(),
        "Ensemble": prepared(ihc.MetricEnsembleClassifier()),
        "CatBoost": make_pipeline(FunctionTransformer(spelled), catboost(coded)),
        "Forest": prepared(RandomForestClassifier(random_state=0)),
        "LightGBM": LGBMClassifier(verbose=-1),
        "5-NN": prepared(KNeighborsClassifier()),
    }


def scores(name: str, chosen: list[str]) -> list[dict[str, Any]]:
    """Return each model's scores on one data set, and its seconds to fit a fold (the median)."""
    X, labels = ihc.datasets.load(name, encode=False)
    X = X.set_axis(range(X.shape[1]), axis=1)  # LightGBM refuses some signs in a name.
    classes, y = np.unique(labels, return_inverse=True)
    shares: dict[str, Any] = {model: np.zeros((len(y), len(classes))) for model in chosen}
    seconds: dict[str, list[float]] = {model: [] for model in shares}
    for train, test in ihc.study.folds(y, n_splits=FOLDS, repeats=1):
        for label in chosen:
            model = models(X)[label]
            fit = functools.partial(model.fit, X.iloc[train], y[train])
            seconds[label].append(harness.timed(fit)[0])
            shares[label][np.ix_(test, np.unique(y[train]))] = model.predict_proba(X.iloc[test])
    return [
        {
            "dataset": name,
            "model": label,
            "accuracy": np.mean(found.argmax(axis=1) == y),
            "log_loss": harness.log_loss(found[np.arange(len(y)), y]),
            "seconds": np.median(seconds[label]),
        }
        for label, found in shares.items()
    ]


def warm_fit(features: int) -> dict[str, Any]:
    X, y = make_classification(1000, features, random_state=0)
    fits = [lambda: ihc.KernelClassifier().fit(X, y), lambda: catboost().fit(X, y)]
    for fit in fits:
        fit()
    ours, theirs = harness.race(*fits, budget=6)
    return {"rows": len(y), "features": features, "Kernel": ours, "CatBoost": theirs}


def large_fit(label: str, rows: int = 100_000, features: int = 50) -> dict[str, Any]:
    X, y = make_classification(rows + 5000, features, n_informative=12, random_state=0)
    model = ihc.KernelClassifier() if label == "Kernel" else catboost()
    seconds, _ = harness.timed(lambda: model.fit(X[:rows], y[:rows]))
    found = {"seconds": seconds, "accuracy": model.score(X[rows:], y[rows:])}
    return {
        "model": label,
        "rows": rows,
        "features": features,
        "bytes": harness.peak_bytes(),
    } | found


def main() -> None:
    chosen = sys.argv[1:] or list(models(pd.DataFrame()))
    earlier = json.loads((harness.RESULTS / "accuracy.json").read_text())
    there = {"processor": earlier["environment"]["processor"]}
    records = [there | one for one in earlier["scores"] if one["model"] not in chosen]
    for name in ihc.datasets.CONFIRMATION:
        records += (found := scores(name, chosen))
        print(name, {one["model"]: round(100 * one["accuracy"], 1) for one in found}, flush=True)
    warm = [warm_fit(features) for features in (4, 10, 30, 100)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as alone:
        large = alone.map(large_fit, ["Kernel", "CatBoost"], chunksize=1)
    harness.save("accuracy", scores=records, warm=warm, large=large)


if __name__ == "__main__":
    main()
