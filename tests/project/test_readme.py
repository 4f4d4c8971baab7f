"""The README repeats headline figures, which must be those that the project computes."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import gmean

import ihc_jax as ihc

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")


def stated_together(*figures):
    """Tell whether one paragraph or item of a list has all these figures, in whatever words."""
    passages = re.split(r"\n\n|\n- ", README)
    return any({*map(str, figures)} <= {*re.findall(r"\d+(?:\.\d+)?", text)} for text in passages)


def recorded(topic):
    return json.loads((ROOT / "benchmarks" / "results" / f"{topic}.json").read_text())


@pytest.mark.slow
def test_the_verdict_is_the_studys():
    results = ihc.study.cached_run(progress=False)
    assert ihc.study.paper.verdict(ihc.study.paper.claims(results)) == "partial"
    best = ihc.study.paper.best_metrics(results)
    assert stated_together(best["agrees"].sum(), len(best), (best["shortfall"] <= 0.01).sum())


def test_the_speed_is_the_benchmarks():
    jobs = pd.DataFrame(recorded("jobs")["jobs"])
    ratios = jobs["scikit-learn: second"] / jobs["ihc_jax: second"]
    knn = jobs[(jobs["metric"] == "euclidean") & ~jobs["job"].str.startswith("IHC")]
    intelex = knn["intelex: second"] / knn["ihc_jax: second"]
    assert stated_together(len(jobs), f"{gmean(ratios):.1f}", f"{gmean(intelex):.1f}")


def test_the_accuracies_are_the_benchmarks():
    scores = pd.DataFrame(recorded("accuracy")["scores"])
    means = scores.groupby("model")[["accuracy", "log_loss"]].mean()
    for accuracy, loss in means.loc[["Kernel", "CatBoost"]].to_numpy():
        assert stated_together(f"{100 * accuracy:.1f}", f"{loss:.3f}")


def test_every_link_leads_to_a_file():
    links = re.findall(r"\]\(([^)]+)\)", README)
    assert links and [link for link in links if not (ROOT / link).exists()] == []
