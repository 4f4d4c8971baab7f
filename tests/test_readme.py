"""The README repeats headline figures, which must be those that the project computes."""

import json
import re
from pathlib import Path

import pandas as pd

import ihc_jax as ihc

ROOT = Path(__file__).parents[1]
README = " ".join((ROOT / "README.md").read_text("utf-8").split())


def test_the_verdict_is_the_studys():
    results = ihc.study.cached_run(progress=False)
    assert ihc.study.paper.verdict(ihc.study.paper.claims(results)) == "partial"
    assert "replicates in part" in README
    best = ihc.study.paper.best_metrics(results)
    near = (best["shortfall"] <= 0.01).sum()
    assert f"{best['agrees'].sum()} of {len(best)} cases, and within a point in {near}." in README


def test_the_speeds_are_the_benchmarks():
    recorded = json.loads((ROOT / "benchmarks" / "results" / "neighbours.json").read_text())
    races = pd.DataFrame(recorded["races"]).query("work == 'predict' and peer == 'faiss'")
    ratios = races[races["data"].str.isdigit()].groupby("metric")["ratio"]
    for metric in ("euclidean", "manhattan"):
        low, high = ratios.min()[metric], ratios.max()[metric]
        assert re.search(rf"{low:.1f} to {high:.1f} times [^.]*{metric.title()}", README)


def test_every_link_leads_to_a_file():
    links = re.findall(r"\]\(([^)]+)\)", README)
    assert links and [link for link in links if not (ROOT / link).exists()] == []
