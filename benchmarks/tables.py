"""The kernel models against CatBoost on whole tables, both with their defaults.

Each fit runs in a new process, so its CPU time includes compiling. A fifth of the rows is held out.
The tables are those of ``datasets.CONFIRMATION`` that have 500 rows and a column of 30 different
numbers. The column with the most is the target. None had a part in the regressor's design.

The folder in the variable ``TABLES`` may hold more, as CSV files whose last column is the target.
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ihc_jax as ihc
from benchmarks import harness

Table = tuple[str, str, pd.DataFrame, pd.Series]


def tables() -> Iterator[Table]:
    for name in ihc.datasets.CONFIRMATION:
        X, y = ihc.datasets.load(name, encode=False)
        counts = X.select_dtypes("number").nunique()
        if len(X) >= 500 and (counts >= 30).any():
            X = X.assign(label=pd.Categorical(y)).dropna(subset=(target := counts.idxmax()))
            yield ihc.datasets.info(name).title, "further", X.drop(columns=target), X[target]
    for path in sorted(Path(folder).glob("*.csv*")) if (folder := os.environ.get("TABLES")) else ():
        X = pd.read_csv(path)
        X = X.dropna(subset=X.columns[-1])
        yield path.name.partition(".")[0], "design", X.iloc[:, :-1], X.iloc[:, -1]


def for_catboost(X: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Spell out the categories, and give a date its usual features. Return also the former."""
    X = X.copy()
    coded = []
    for name in X.select_dtypes(exclude=["number", "bool"]):
        times = pd.to_datetime(X[name].astype(str), format="%Y-%m-%dT%H:%M:%SZ", errors="coerce")
        if times.notna().all():
            X[name] = (times - times.min()).dt.total_seconds()
            for part in "hour", "day_of_week", "day_of_year":
                X[f"{name} {part}"] = getattr(times.dt, part)
        else:
            X[name] = X[name].astype(object).fillna("(missing)").astype(str)
            coded.append(name)
    return X, coded


def measure(label: str, table: Table) -> dict[str, Any]:
    name, source, X, y = table
    numeric = y.dtype.kind in "iuf" and y.nunique() > 2
    if label == "Kernel":
        model = ihc.KernelRegressor() if numeric else ihc.KernelClassifier()
    else:
        import catboost

        X, coded = for_catboost(X)
        kind = catboost.CatBoostRegressor if numeric else catboost.CatBoostClassifier
        model = kind(cat_features=coded, verbose=0, allow_writing_files=False)
    held = np.random.default_rng(1).permutation(len(y)) < len(y) / 5
    start = time.process_time()
    model.fit(X[~held], y[~held])
    found = {"table": name, "source": source, "rows": len(y), "numeric": numeric, "model": label}
    found["cpu_seconds"] = time.process_time() - start
    if not numeric:
        own = (model.predict_proba(X[held]) * (y[held].to_numpy()[:, None] == model.classes_)).sum(
            1
        )
        return found | {"error": harness.log_loss(own)}
    found["error"] = np.sqrt(np.mean((model.predict(X[held]) - y[held]) ** 2))
    if label == "Kernel":
        found["covered"] = y[held].between(*model.predict_interval(X[held], 0.9)).mean()
    return found


def main() -> None:
    os.environ.update(harness.UNCACHED)
    records = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as alone:
        for table in tables():
            ours, theirs = (alone.apply(measure, (m, table)) for m in ("Kernel", "CatBoost"))
            records += [ours, theirs]
            ratios = {key: f"{ours[key] / theirs[key]:.3f}" for key in ("error", "cpu_seconds")}
            print(table[0], ratios, flush=True)
    harness.save("tables", fits=records)


if __name__ == "__main__":
    main()
