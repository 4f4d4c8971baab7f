"""Comparing on a table with categories and gaps, ranking, and the nested estimate."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from reference_tables import mixed_table, preparation
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

import ihc_jax as ihc
from ihc_jax.study import selection as _recommend

X, Y = mixed_table()
SPLITS = ihc.study.folds(Y, repeats=1)
SETTINGS = {"score": "f_score", "scale": "range", "ties": "vote", "seed": 0}


def plan(X=X, y=Y, repeats=None, groups=None, times=None):
    return _recommend.plan(X, y, None, (0, 1, 2), repeats, groups, times, **SETTINGS)


@pytest.fixture(scope="module")
def answer():
    return ihc.study.recommend(X, Y, repeats=1, progress=False)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_each_fold_is_prepared_as_scikit_learn_would(precision):
    table = X.astype({"size": precision, "age": precision})
    for train, test in SPLITS:
        ours, theirs = (p.fit(table.iloc[train]) for p in (ihc.study.Preparer(), preparation()))
        assert ours.transform(table).shape == (60, 7)
        assert ours.transform(table).dtype == precision
        found, expected = (
            cdist(p.transform(table.iloc[test]), p.transform(table.iloc[train]))
            for p in (ours, theirs)
        )
        np.testing.assert_allclose(found, expected, atol=1e-5 if precision == "float32" else 1e-12)


def test_the_preparer_is_a_scikit_learn_transformer():
    check_estimator(ihc.study.Preparer(), legacy=False)
    with pytest.raises(ValueError, match="feature names"):
        ihc.study.Preparer().fit(X).transform(X.iloc[:, ::-1])


@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_compare_prepares_inside_each_fold_and_adds_the_mixed_metrics(answer):
    results = ihc.study.compare(X, Y, repeats=1, progress=False)
    pd.testing.assert_frame_equal(results, answer.results)
    assert list(results["metric"].unique()) == [*ihc.study.METRICS, "gower", "heom", "hvdm"]
    expected = []
    for train, test in SPLITS:
        fitted = preparation().fit(X.iloc[train])
        known, asked = fitted.transform(X.iloc[train]), fitted.transform(X.iloc[test])
        apart, labels = cdist(known, known), Y.to_numpy()[train]
        radii = np.where(labels[:, None] == labels, np.inf, apart).min(axis=1) / 2
        expected.append(np.mean(labels[(cdist(asked, known) - radii).argmin(1)] == Y.iloc[test]))
    found = results.query("metric == 'euclidean' and gravity == 1")["accuracy"]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("metric", ["minkowski_d", "hvdm"])
def test_the_printed_lines_reproduce_every_fold(answer, metric):
    code = dataclasses.replace(answer, metric=metric, gravity=2.0).code
    scores = answer.results.query("metric == @metric and gravity == 2")["accuracy"]
    for (train, test), score in zip(SPLITS, scores, strict=True):
        scope = {"ihc": ihc, "X": X.iloc[train], "y": Y.iloc[train]}
        exec(code, scope)
        assert scope["model"].score(X.iloc[test], Y.iloc[test]) == pytest.approx(score)


def test_the_nested_choice_sees_only_training_rows(answer):
    for (train, _), inner, row in zip(
        SPLITS, plan().inner, answer.nested.itertuples(), strict=False
    ):
        assert all(sorted([*fit, *held]) == train.tolist() for fit, held in inner)
        # The last fold is there only to give the shapes that are already compiled.
        results = ihc.study.compare(X, Y, cv=[*inner, SPLITS[0]], progress=False)
        best = ihc.study.rank(results.query("fold < 5")).iloc[0]
        assert (row.metric, row.gravity) == (best["metric"], best["gravity"])
    assert len(answer.nested.merge(answer.results)) == 5
    assert answer.estimate[0] == pytest.approx(answer.nested["f_score"].mean())


def test_rank_against_the_formulas(rng):
    base = 0.7 + rng.normal(0, 0.05, 20)
    scores = {"far": base - 0.1, "best": base, "near": base - 0.006}
    scores = {
        name: values + rng.normal(0, 0.01, 20) * (name != "best") for name, values in scores.items()
    }
    results = pd.concat(
        pd.DataFrame({"metric": name, "gravity": 1, "fold": range(20), "f_score": values})
        for name, values in scores.items()
    )
    ranking = ihc.study.rank(results, test_ratio=0.5)
    assert ranking["metric"].tolist() == ["best", "near", "far"]
    assert ranking["tied"].tolist() == [True, True, False]
    reach = stats.t.ppf(0.975, 19) * np.sqrt(0.55 * base.var(ddof=1))
    assert ranking["high"][0] == pytest.approx(base.mean() + reach)
    gap = base - scores["far"]
    p_value = 2 * stats.t.sf(gap.mean() / np.sqrt(0.55 * gap.var(ddof=1)), 19)
    assert ranking["p_value"][2] == pytest.approx(2 * p_value, rel=1e-6, abs=0)


def test_groups_and_times_are_never_split(rng):
    key = rng.integers(20, size=60)
    grouped, timed = plan(groups=key.astype(str)), plan(times=key)
    assert sorted(np.concatenate([test for _, test in grouped.outer[:5]])) == list(range(60))
    for train, test in sum(grouped.inner, grouped.outer):
        assert not set(key[train]) & set(key[test])
    for train, test in sum(timed.inner, timed.outer):
        assert key[train].max() < key[test].min()


def draw(rng, n, *levels):
    """Return columns of so many categories, or of measurements for 0."""
    columns = [rng.integers(k, size=n).astype(str) if k else rng.normal(size=n) for k in levels]
    return pd.DataFrame(dict(enumerate(columns)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("levels", "again"),
    [((0, 0, 0), 100), ((0, 0, 3), 7), ((0, 2), 30), ((0,), 300), ((3,) * 6, 100), ((4,) * 8, 40)],
)
def test_copies_of_a_row_stay_in_one_fold(seed, levels, again):
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.append(range(100), np.arange(again) % 100))
    table, labels = draw(rng, 100, *levels).iloc[source], rng.integers(2, size=100)[source]
    n = len(source)
    for options in {}, {"groups": source // 3 + 99 * (np.arange(n) < 3)}, {"times": np.arange(n)}:
        found = plan(table, labels, 1, **options)
        assert "Copies of a row" in found.description
        for train, test in sum(found.inner, found.outer):
            assert not set(source[train]) & set(source[test])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("levels", [(2, 2, 2), (3, 3, 3), (5, 5, 5), (40,), (3,) * 5])
def test_rows_that_are_equal_by_chance_are_not_copies(seed, levels):
    rng = np.random.default_rng(seed)
    table, labels = draw(rng, 300, *levels), rng.integers(2, size=300)
    found = plan(table, labels, 1)
    np.testing.assert_equal(found.outer, ihc.study.folds(labels, repeats=1))
    # Written twice, each record is still tested as often as it is left out of training.
    twice = plan(pd.concat([table, table]), np.tile(labels, 2), 1)
    records = np.tile(table.assign(y=labels).groupby([*table, "y"]).ngroup(), 2)
    assert not any((np.bincount(records[test]) % 2).any() for _, test in twice.outer)


def test_an_oversampled_class_is_copies_however_large_a_share_each_is(rng):
    source = np.append(range(90), np.repeat(range(90, 99), 10))
    for train, test in plan(draw(rng, 99, 0, 0, 0).iloc[source], source >= 90, 1).outer:
        assert not set(source[train]) & set(source[test])


def test_random_labels_written_twice_score_as_chance(rng):
    rows = np.tile(np.arange(30), 2)
    labels = rng.permutation(Y)[rows]
    found = ihc.study.recommend(X.iloc[rows], labels, metrics=["gower"], repeats=2, progress=False)
    assert found.estimate[0] < 0.55


def test_one_setting_is_put_in_the_singular():
    answer = ihc.study.recommend(X, Y, metrics=["gower"], gravities=1, repeats=1, progress=False)
    text = " ".join(f"{answer.protocol} {answer}".split())
    assert "1 setting on" in text and "settings" not in text and "the F-score to expect" in text


def test_a_large_table_gets_fewer_repeats_and_is_told_so(rng):
    assert plan().settings["repeats"] == 10
    large = plan(rng.random((20_000, 4)), np.arange(20_000) % 2)
    assert len(large.outer) == 5
    assert "cut from 10 to 1" in large.description


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X.replace(9.0, np.inf)}, "infinity"),
        ({"groups": np.arange(60) % 3}, "5 distinct groups"),
        ({"groups": np.arange(60), "times": np.arange(60)}, "not both"),
        ({"times": [*range(59), None]}, "row 59"),
        ({"X": np.zeros((100_001, 1)), "y": np.arange(100_001) % 2}, "size limit"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        plan(**arguments)


@pytest.mark.parametrize("study", [ihc.study.compare, ihc.study.recommend])
def test_one_class_is_refused(study):
    with pytest.raises(ValueError, match="one class"):
        study(X, ["elm"] * 60, progress=False)


def test_a_notebook_shows_the_ranking_as_a_table_with_the_same_conclusions(answer):
    page = answer._repr_html_()
    assert page.count("<tr>") == min(8, len(answer.ranking))
    for text in (page, repr(answer)):
        assert f"Nested estimate: {100 * answer.estimate[0]:.1f}%" in text
