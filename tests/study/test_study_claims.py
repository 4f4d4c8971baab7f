"""The means, verdicts and figures, on made-up results whose right verdicts are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ihc_jax import datasets, plots, study
from ihc_jax.study.statistics import holm

KEYS = ["dataset", "metric", "gravity"]
CELLS = pd.MultiIndex.from_product([datasets.STUDY, study.METRICS, (0.0, 1.0, 2.0)], names=KEYS)
PAPER = study.paper.table()


def with_folds(mean, spread=0.01):
    """Return results of four folds that average to ``mean``, each cell with its own spread."""
    wobble = spread * np.random.default_rng(0).uniform(-1, 1, len(mean))
    folds = {fold: mean + step * wobble for fold, step in enumerate([1, -1, 0.5, -0.5])}
    return pd.concat(folds, names=["fold"]).rename("f_score").reset_index()


@pytest.fixture(scope="module")
def like_the_paper():
    """Means that bear out every one of the paper's claims."""
    by_metric = dict(zip(study.METRICS, [0.70, 0.70, 0.64, 0.62, 0.66], strict=True))
    mean = pd.Series([by_metric[metric] + 0.05 * (g > 0) for _, metric, g in CELLS], CELLS)
    mean.loc[:, "canberra", 2.0] = 0.64 + np.linspace(-0.02, 0.02, 15)
    mean.loc[:, "chebyshev", 2.0] = 0.66
    mean += 0.06 * np.array([(name, g) == ("iris", 0) for name, _, g in CELLS])
    mean.loc["tic_tac_toe", "chebyshev", :] = 0.25737
    for gravity, lead in ((0.0, 0.0037), (1.0, -0.001), (2.0, 0.0016)):
        mean += lead * np.array([cell[1:] == ("manhattan", gravity) for cell in CELLS])
        for dataset, best in PAPER[f"best_{gravity:.0f}"].items():
            mean[dataset, best, gravity] = mean.loc[dataset, :, gravity].max() + 0.001
    return mean


@pytest.fixture
def faithful(like_the_paper):
    return like_the_paper.copy()


@pytest.fixture(scope="module")
def random():
    return with_folds(pd.Series(np.random.default_rng(1).uniform(0.5, 0.9, len(CELLS)), CELLS))


def test_table_2_describes_the_bundled_data_but_for_two_row_counts():
    assert tuple(PAPER.index) == datasets.STUDY
    differing = {}
    for name, row in PAPER.iterrows():
        X, y = datasets.load(name)
        assert (row["inputs"], row["classes"]) == (X.shape[1], len(set(y)))
        if row["samples"] != len(X):
            differing[name] = row["samples"]
    assert differing == {"balance": 500, "vehicle": 946}


def test_results_like_the_papers_are_a_full_replication(faithful):
    claims = study.paper.claims(with_folds(faithful))
    assert claims["checked"].to_dict() == {1: 45, 2: 15, 3: 10, 4: 4, 5: 4, 6: 3, 7: 13}
    assert claims["agreed"].equals(claims["checked"])
    assert study.paper.verdict(claims) == "full"


def test_the_opposite_results_are_a_failed_one(faithful):
    claims = study.paper.claims(with_folds(1 - faithful))
    assert set(claims["verdict"]) == {"fails"}
    assert study.paper.verdict(claims) == "failed"


@pytest.mark.parametrize(
    ("cell", "change", "claim", "statement"),
    [
        (("wine", "canberra", 1.0), 0.2, 1, "Wine, IHC (g = 1): Manhattan is best"),
        (("pima", "canberra", 0.0), 0.2, 2, "Pima: the best result is from IHC"),
        (("iris", "chebyshev", 2.0), 0.2, 2, "Iris: the best result is from 1-NN"),
        ((slice(None), "euclidean", 2.0), -0.1, 3, "Euclidean, IHC (g = 2) beats 1-NN at 0.005"),
        ((slice(None), "canberra", 2.0), 0.05, 3, "Canberra, IHC (g = 2) does not beat 1-NN"),
        (("tic_tac_toe", "chebyshev", 2.0), 0.0001, 4, "Chebyshev scores 25.74%"),
        ((slice(None), "canberra", 1.0), -0.2, 4, "Chebyshev is worst on average"),
        (("iris", "chebyshev", 0.0), -0.01, 4, "Chebyshev is best on Iris for 2 of 3"),
        ((slice(None), "canberra", [0.0, 1.0]), 0.03, 5, "Canberra is worst of the rest"),
        (("glass", "manhattan", 1.0), -0.1, 5, "Manhattan is best on Glass for 3 of 3"),
        ((slice(None), "manhattan", 0.0), 0.004, 6, "1-NN: Manhattan leads Euclidean by 0.37"),
        ((slice(None), "manhattan", 1.0), 0.002, 6, "IHC (g = 1): Manhattan trails"),
        ((slice(None), "manhattan", 2.0), -0.001, 6, "IHC (g = 2): Manhattan leads"),
        ((slice(None), "chebyshev", 1.0), 0.1, 7, "Euclidean, IHC (g = 1) beats Chebyshev at 0.05"),
    ],
)
def test_one_departure_breaks_one_check_of_its_claim(faithful, cell, change, claim, statement):
    faithful.loc[cell] = np.asarray(faithful.loc[cell]) + change
    broken = study.paper.checks(with_folds(faithful)).query(f"claim == {claim} and not agrees")
    assert broken["statement"].item().startswith(statement)


def test_half_of_the_checks_is_partly_and_fewer_is_a_failure(faithful):
    faithful.loc[["glass", "heart_statlog"], "euclidean", :] = 0.9
    assert study.paper.claims(with_folds(faithful)).loc[5, "verdict"] == "partly holds"
    faithful.loc["ecoli", "euclidean", :] = 0.9
    assert study.paper.claims(with_folds(faithful)).loc[5, "verdict"] == "fails"


@pytest.mark.parametrize(
    ("partly", "failed", "expected"),
    [
        ([1], [], "partial"),
        ([7], [3, 5, 6], "partial"),
        ([], [3, 7], "failed"),
        ([], [1, 2, 4, 5], "failed"),
    ],
)
def test_the_overall_verdict(partly, failed, expected):
    claims = pd.DataFrame({"verdict": "holds"}, index=range(1, 8))
    claims.loc[partly], claims.loc[failed] = "partly holds", "fails"
    assert study.paper.verdict(claims) == expected


def test_row_order_and_a_further_metric_change_no_verdict(random):
    extra = random.query("metric == 'canberra'").assign(metric="mine", f_score=1.0)
    shuffled = pd.concat([random, extra]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(study.paper.checks(shuffled), study.paper.checks(random))


def test_best_metrics(random):
    mean = random.groupby(KEYS)["f_score"].mean()
    for row in study.paper.best_metrics(random).itertuples():
        ranked = mean[row.dataset, :, row.gravity].sort_values(ascending=False)
        assert row.paper == PAPER.loc[row.dataset, f"best_{row.gravity}"]
        assert (row.ours, row.agrees) == (ranked.index[0], ranked.index[0] == row.paper)
        assert row.margin == pytest.approx(ranked.iloc[0] - ranked.iloc[1])
        assert row.shortfall == pytest.approx(ranked.iloc[0] - ranked[row.paper])


def test_a_level_best_agrees_with_the_paper():
    table = study.paper.best_metrics(with_folds(pd.Series(0.7, CELLS)))
    assert table["agrees"].all()
    assert (table["margin"] == 0).all()


def test_stated_tests_are_one_sided_over_the_fifteen_means(random):
    mean, tests = random.groupby(KEYS)["f_score"].mean(), study.paper.stated_tests(random)
    for row in tests.itertuples():
        sides = mean[:, row.metric, row.gravity], mean[:, row.rival, row.rival_gravity]
        assert row.p_value == pytest.approx(stats.wilcoxon(*sides, alternative="greater").pvalue)
        assert row.wins + row.losses == 15
    np.testing.assert_array_equal(tests["holm"], holm(tests["p_value"]))


def test_means(random):
    table = study.means(random).set_index(KEYS)
    expected = random.groupby(KEYS)["f_score"].agg(["mean", "std"]).reindex(CELLS)
    reach = stats.t.ppf(0.975, 3) * np.sqrt(1 / 4 + 1 / 4) * expected["std"]
    expected = expected.assign(low=expected["mean"] - reach, high=expected["mean"] + reach)
    pd.testing.assert_frame_equal(table, expected)


def test_plot_scores_draws_the_means_and_fills_the_best(random):
    ax = study.plot_scores(random, 2).axes[0]
    table = 100 * study.means(random).query("gravity == 2").set_index(KEYS[:2])
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["Balance", "Breast cancer"]
    for i, metric in enumerate(study.METRICS):
        own, (hollow, filled) = table.xs(metric, level="metric"), ax.lines[2 * i : 2 * i + 2]
        best = own["mean"] == table.groupby("dataset")["mean"].max()
        assert hollow.get_color() == plots.metric_style(metric)["color"]
        np.testing.assert_allclose(hollow.get_xdata(), own["mean"])
        np.testing.assert_allclose(filled.get_xdata(), own["mean"][best])
        bars = np.array(ax.collections[i].get_segments())
        np.testing.assert_allclose(bars[..., 0], own[["low", "high"]])


def test_plot_averages_draws_the_means_and_ignores_how_hard_each_set_is():
    mean = pd.Series([0.02 * datasets.STUDY.index(d) + len(m) / 50 + g / 9 for d, m, g in CELLS])
    ax = study.plot_averages(with_folds(mean.set_axis(CELLS))).axes[0]
    for metric, (points, _, (bars,)) in zip(study.METRICS, ax.containers, strict=True):
        expected = 100 * (0.14 + len(metric) / 50 + np.arange(3) / 9)
        np.testing.assert_allclose(points.get_ydata().astype(float), expected)
        np.testing.assert_allclose(np.array(bars.get_segments())[..., 1].T, [expected] * 2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r.to_numpy(), "must be a DataFrame"),
        (lambda r: r.drop(columns="dataset"), r"lacks the columns \['dataset'\]"),
        (lambda r: r[:0], "is empty"),
        (lambda r: pd.concat([r, r]), "a fold twice"),
        (lambda r: r[:-1], "lacks folds of yeast, minkowski_d, g = 2"),
        (lambda r: r.query("fold == 0"), "one fold"),
        (lambda r: r.assign(f_score=100 * r["f_score"]), "from 0 to 1"),
        (lambda r: r.assign(f_score=np.nan), "from 0 to 1"),
    ],
)
@pytest.mark.parametrize("function", [study.means, study.paper.claims, study.plot_averages])
def test_bad_results_are_refused(function, spoil, message, random):
    with pytest.raises(ValueError, match=message):
        function(spoil(random))


def test_other_bad_input(random):
    with pytest.raises(ValueError, match=r"dataset lacks \['iris'\]"):
        study.paper.claims(random.query("dataset != 'iris'"))
    with pytest.raises(ValueError, match="score must be one of"):
        study.paper.claims(random, "f1")
    with pytest.raises(ValueError, match="no gravity 3"):
        study.plot_scores(random, 3)
    with pytest.raises(ValueError, match=r"Pass study\.paper\.claims"):
        study.paper.verdict(random)
