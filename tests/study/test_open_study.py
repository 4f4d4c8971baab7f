"""The study with other metrics, gravities and classifiers, and the tests across data sets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import ihc_jax as ihc
from ihc_jax import study
from ihc_jax.study._friedman import Friedman, _groups

BASELINES = {"3-NN": KNeighborsClassifier(3), "$naive_&_$ Bayes": GaussianNB()}
#: Table 6 of Demšar (2006), in thousandths. His ranks show that the 975s of one row were unequal.
DEMSAR = {
    "C4.5": [763, 599, 954, 628, 882, 936, 661, 583, 775, 1000, 940, 619, 972, 957],
    "+m": [768, 591, 971, 661, 888, 931, 668, 583, 838, 1000, 962, 666, 981, 978],
    "+cf": [771, 590, 968, 654, 886, 916, 609, 563, 866, 1000, 965, 614, 975.1, 946],
    "+m+cf": [798, 569, 967, 657, 898, 931, 685, 625, 875, 1000, 962, 669, 975, 970],
}


def as_results(table):
    long = pd.DataFrame(table).rename_axis("dataset").reset_index()
    return long.melt("dataset", var_name="metric", value_name="f_score").assign(
        gravity=np.nan, fold=0
    )


@pytest.fixture(scope="module")
def results():
    options = {"datasets": ["iris", "wine"], "repeats": 1, "progress": False}
    return study.run(metrics=["l1", "cosine"], gravities=[0, 0.5], baselines=BASELINES, **options)


def test_baselines_get_the_same_folds_and_scaling(results):
    X, y = ihc.datasets.load("wine")
    for name, model in BASELINES.items():
        found = results[(results.dataset == "wine") & (results.metric == name)]
        pipeline = make_pipeline(MinMaxScaler((-1, 1)), model)
        assert_allclose(
            found.accuracy, cross_val_score(pipeline, X, y, cv=study.folds(y, repeats=1))
        )
        assert found.gravity.isna().all() and not hasattr(model, "classes_")
    options = {"metrics": ["l1", "cosine"], "gravities": [0, 0.5], "repeats": 1, "ties": "last"}
    compared = study.compare(X, y, baselines=BASELINES, **options)
    assert compared.equals(results[results.dataset == "wine"].iloc[:, 1:].reset_index(drop=True))
    assert compared.dropna().equals(study.compare(X, y, **options))


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ([GaussianNB()], "must be a dict"),
        ({"a": GaussianNB}, "instance of a classifier"),
        ({"a": LinearRegression()}, "instance of a classifier"),
        ({"euclidean": GaussianNB()}, "both a baseline and a metric"),
    ],
)
def test_bad_baselines_are_refused(baselines, message):
    with pytest.raises(ValueError, match=message):
        study.run(datasets=["iris"], baselines=baselines)


def test_means_ranks_and_figures_take_baselines(results):
    table = study.means(results)
    expected = results.groupby(["dataset", "metric", "gravity"], sort=False, dropna=False).f_score
    assert_allclose(table["mean"], expected.mean())
    ranking = study.rank(results[results.dataset == "wine"])
    assert len(ranking) == 6 and set(ranking.metric[ranking.gravity.isna()]) == set(BASELINES)
    for fig in study.plot_scores(results, 0.5), study.plot_averages(results):
        fig.draw_without_rendering()
        assert [text.get_text() for text in fig.legends[0].get_texts()][2:] == list(BASELINES)
    for fig in study.plot_ranking(ranking), study.plot_critical_difference(results):
        fig.draw_without_rendering()
        assert sum("Bayes" in text.get_text() for text in fig.axes[0].get_yticklabels()) == 1


def test_friedman_reproduces_demsars_example():
    scores = pd.DataFrame(DEMSAR) / 1000
    found = study.friedman(as_results(scores))
    assert_allclose(found.ranks[list(DEMSAR)], [3.143, 2.000, 2.893, 1.964], atol=5e-4)
    # He gives 9.28 with no correction for ties: three pairs, and one row in which all four tie.
    assert_allclose(found.statistic * (1 - (3 * 6 + 60) / (14 * 60)), 9.28, atol=5e-3)
    assert_allclose(found.p_value, stats.chi2.sf(found.statistic, 3))
    exact = stats.PermutationMethod(n_resamples=np.inf)
    gaps = [(scores[a] - scores[b]).round(9) for a, b in found.pairs[["first", "second"]].values]
    raw = np.array([stats.wilcoxon(gap[gap != 0], method=exact).pvalue for gap in gaps])
    holm = np.maximum.accumulate(np.sort(raw) * np.arange(6, 0, -1)).clip(max=1)
    assert_allclose(found.pairs.p_value.to_numpy()[raw.argsort()], holm)


def test_friedman_at_its_edges():
    assert study.friedman(as_results(dict.fromkeys("abc", (0.5, 0.6))))[:2] == (0, 1)
    with pytest.raises(ValueError, match="signed_rank"):
        study.friedman(as_results(dict.fromkeys("ab", (0.5, 0.6))))


def test_bars_join_the_longest_runs_with_no_difference():
    pairs = pd.DataFrame({"first": list("aabcd"), "second": list("cddee"), "p_value": 0.01})
    found = Friedman(9, 0.01, pd.Series(range(5), list("abcde")), pairs)
    assert _groups(found, 0.05) == [(0, 1), (1, 2), (2, 3)]
    assert _groups(found._replace(p_value=0.2), 0.05) == [(0, 4)]


def test_the_latex_table(results):
    lines = study.to_latex(as_results({"a_&": [0.5, 0.25], "b": [0.5, 0.75]})).splitlines()
    assert lines[2] == r"\caption{Mean F-score (\%). The best is in bold.}"
    assert lines[5:10] == [
        r"Data set & a\_\& & b \\",
        r"\hline",
        r"0 & \textbf{50.0} & \textbf{50.0} \\",
        r"1 & 25.0 & \textbf{75.0} \\",
        r"Mean rank & 1.75 & \textbf{1.25} \\",
    ]
    assert "\nManhattan, g = 0.5 & " in study.to_latex(results[results.dataset == "iris"])


@pytest.mark.parametrize("own", [False, True])
def test_a_model_does_not_beat_itself_by_another_tie_rule(own):
    sets = {"mine": ihc.datasets.load("tic_tac_toe")} if own else ["tic_tac_toe"]
    options = {"gravities": [0], "metrics": ["manhattan"], "repeats": 1, "progress": False}
    same = {"same": ihc.IHCClassifier("manhattan", 0)}
    both = ihc.study.run(datasets=sets, baselines=same, **options)["f_score"].to_numpy()
    assert both[:5].tolist() == both[5:].tolist()
    alone = ihc.study.run(datasets=sets, **options)["f_score"].to_numpy()
    assert (alone == both[:5]).all() == own  # The paper's own study keeps its rule.


def test_a_preparer_sets_no_indicator_for_a_category_that_was_only_declared():
    X = pd.DataFrame({"soil": pd.Categorical(["clay", "sand", "peat"]), "size": [0, 1, 1]})
    steps = make_pipeline(ihc.study.Preparer(None)).set_output(transform="pandas").fit(X[:2])
    found = steps.transform(X)
    assert found.columns.tolist() == ["soil_clay", "soil_sand", "soil_2", "size"]
    assert found.to_numpy().tolist() == [[1, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 1]]


def test_an_estimator_goes_through_the_grid_and_baselines_may_run_alone():
    options = {"datasets": ["iris"], "repeats": 1, "progress": False}
    grid = options | {"metrics": ["manhattan", "gower"], "gravities": [0, 2]}
    ours = ihc.study.run(**grid, ties="vote")
    for estimator in ihc.IHCClassifier(), make_pipeline(ihc.IHCClassifier()):
        pd.testing.assert_frame_equal(ihc.study.cached_run(**grid, estimator=estimator), ours)
    alone = ihc.study.run(
        **options, metrics=[], baselines={"IHC": ihc.IHCClassifier("manhattan", 2)}
    )
    assert alone["metric"].tolist() == ["IHC"] * 5
    assert alone["accuracy"].tolist() == ours["accuracy"][5:10].tolist()
    with pytest.raises(ValueError, match=r"lacks a parameter.*gravity"):
        ihc.study.run(**options, estimator=ihc.KNNClassifier())


def made_up_results(rng):
    cells = pd.MultiIndex.from_product(
        [list("abcdefg"), ["mine_1", "manhattan", "euclidean"], [1.0], range(10)],
        names=["dataset", "metric", "gravity", "fold"],
    ).to_frame(index=False)
    noise = rng.normal(size=len(cells)) * np.where(cells["dataset"] == "a", 0.12, 0.01)
    return cells.assign(f_score=0.5 + 0.1 * (cells["metric"] == "mine_1") + noise)


def test_a_control_is_tested_against_each_other_setting_alone(rng):
    results = made_up_results(rng)
    means = results.pivot_table("f_score", "dataset", "metric")
    pairs = ihc.study.friedman(results, control="Manhattan, g = 1").pairs
    assert pairs[["first", "second"]].values.tolist() == [
        ["Manhattan, g = 1", "mine_1, g = 1"],
        ["Manhattan, g = 1", "Euclidean, g = 1"],
    ]
    raw = [stats.wilcoxon(means["manhattan"], means[m]).pvalue for m in ("mine_1", "euclidean")]
    np.testing.assert_allclose(pairs["p_value"], [2 * raw[0], raw[1]])
    with pytest.raises(ValueError, match="control must be one of"):
        ihc.study.friedman(results, control="manhattan")


def test_a_table_shows_spread_and_significance_and_takes_latex_only_where_asked(rng):
    results = made_up_results(rng)
    options = {"spread": True, "significance": True, "names": {"Manhattan": r"$\ell_1$"}}
    lines = ihc.study.to_latex(results, control="mine_1, g = 1", **options).splitlines()
    assert lines[3] == r"\begin{tabular}{lrrr}"
    assert lines[5] == r"Data set & mine\_1, g = 1 & $\ell_1$, g = 1 & Euclidean, g = 1 \\"
    scores = 100 * results.query("dataset == 'b' and metric == 'euclidean'")["f_score"]
    worse = rf"{scores.mean():.1f} $\pm$ \phantom{{0}}{scores.std():.1f}\rlap{{$^\dagger$}} \\"
    assert lines[8].endswith(worse) and lines[8].count("dagger") == 2
    assert lines[15] == r"Holm's p &  & 0.031 & 0.031 \\"
    assert r"$\ell_1$, g = 1 & " in ihc.study.to_latex(results.query("dataset == 'b'"), **options)
    with pytest.raises(ValueError, match="does not show"):
        ihc.study.to_latex(results, names={"Mine": "x"})


def test_a_table_of_tied_settings_has_no_dagger(rng):
    results = made_up_results(rng).assign(f_score=0.5)
    assert r"\dagger" not in ihc.study.to_latex(results, significance=True)
