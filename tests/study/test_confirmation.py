"""The confirmation's methods against plain NumPy, and its tests. No set of its own is scored."""

import itertools

import numpy as np
import pandas as pd
import pytest
import reference
import reference_knn
import reference_study
import reference_tuning
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ihc_jax import study
from ihc_jax.study import confirmation

EPS = np.finfo(float).eps


def grid(rng, n):
    """Rows on a coarse grid, with ties, with twins of other classes, and with a rare class."""
    X = rng.integers(0, 5, (n, 3)).astype(float)
    return X, np.where(rng.random(n) < 0.15, 2, X[:, 0] + rng.normal(size=n) > 2)


def manhattan(queries, X):
    return reference.distances(queries, X, "manhattan")


def ihc_by_hand(X, y, queries, metric="manhattan", gravity=0):
    radii = reference.radii(reference.distances(X, X, metric), y)
    return reference.classify(
        reference.distances(queries, X, metric), y, radii, gravity, "vote", EPS
    )


def edited_by_hand(X, y, queries):
    kept = []
    for i in range(len(X)):
        votes = reference_knn.votes(manhattan(X[[i]], np.delete(X, i, 0)), 3, EPS)[0]
        totals = np.bincount(np.delete(y, i), votes, 3)
        kept.append(totals[y[i]] >= totals.max() - 1e-9)
    return ihc_by_hand(X[kept], y[kept], queries)


def adaptive_by_hand(X, y, queries):
    reach, answers = 2 * reference.radii(manhattan(X, X), y), []
    for distances in manhattan(queries, X):
        ratios = np.array([d / r if r else np.inf for d, r in zip(distances, reach, strict=True)])
        tied = y[ratios <= ratios.min() * (1 + 1e-9)]
        answers.append(max(set(tied), key=lambda c: ((tied == c).sum(), (y == c).sum(), -c)))
    return np.array(answers)


def knn_by_hand(X, y, queries, k):
    d = manhattan(queries, X)
    return reference_knn.elect(d, reference_knn.votes(d, k, EPS), y, EPS)[0]


@pytest.mark.parametrize(
    ("rule", "by_hand"),
    [(confirmation.edited, edited_by_hand), (confirmation.adaptive, adaptive_by_hand)],
)
def test_the_relatives_follow_their_definitions_in_any_row_order(rng, dtype, rule, by_hand):
    for _ in range(4):
        (X, y), queries = grid(rng, 60), grid(rng, 40)[0].astype(dtype)
        expected, order = by_hand(X, y, queries), rng.permutation(60)
        assert_array_equal(rule(X.astype(dtype), y, queries), expected)
        assert_array_equal(rule(X[order].astype(dtype), y[order], queries), expected)


def test_editing_keeps_all_rows_rather_than_none():
    X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert confirmation.edited(X, np.array([0, 1, 1, 0]), X).tolist() == [0, 1, 1, 0]


def test_each_baseline_is_tuned_on_the_training_fold_alone(rng):
    X, y = grid(rng, 45)
    X += rng.normal(size=X.shape) / 4
    results = confirmation.run(repeats=1, datasets={"noisy": (X, y)}, progress=False)
    train, test = study.folds(y, repeats=1)[0]
    (rows, queries), labels = reference_study.scaled(X[train], X[test], "range"), y[train]

    def f_score(truth, predicted):
        return round(reference_study.scores(truth, np.ravel(predicted))[0], 12)

    def tuned_ihc(metrics):
        gravity, metric = max(
            itertools.product(confirmation.TUNED_GRAVITIES, metrics),
            key=lambda c: f_score(
                labels, reference_tuning.left_out(rows, labels, *c[::-1], "vote")
            ),
        )
        return ihc_by_hand(rows, labels, queries, metric, gravity)

    def left_out(k):
        parts = [(np.delete(rows, i, 0), np.delete(labels, i), rows[[i]]) for i in range(36)]
        return f_score(labels, [knn_by_hand(*part, k) for part in parts])

    expected = {
        "IHC, tuned metric and gravity": tuned_ihc(study.METRICS),
        "IHC, tuned gravity": tuned_ihc(["manhattan"]),
        "k-NN, tuned k": knn_by_hand(
            rows, labels, queries, max(confirmation.TUNED_KS, key=left_out)
        ),
        "Edited 1-NN": edited_by_hand(rows, labels, queries),
        "Adaptive 1-NN": adaptive_by_hand(rows, labels, queries),
    }
    found = results.query("fold == 0 and gravity.isna()").set_index("metric")["f_score"]
    assert found.to_dict() == pytest.approx({k: f_score(y[test], v) for k, v in expected.items()})


def test_the_protocol_is_the_one_that_was_fixed():
    assert (confirmation.REPEATS, confirmation.LEVEL) == (2, 0.05)
    assert_array_equal(confirmation.TUNED_GRAVITIES, np.linspace(0, 2, 9))
    assert confirmation.TUNED_KS == (1, 3, 5, 7, 9, 11, 15, 21, 31)
    assert [test.alternative for test in confirmation._TESTS] == ["greater"] * 12 + [
        "two-sided"
    ] * 3


@pytest.fixture
def planted(rng):
    """Scores of 20 sets in which gravity helps, Chebyshev is poor, and k-NN is best."""
    settings = [*itertools.product(study.METRICS, study.GRAVITIES)]
    settings += [(name, np.nan) for name in confirmation._RULES]
    table = pd.DataFrame(
        [
            (f"set {i}", *setting, fold)
            for i in range(20)
            for setting in settings
            for fold in (0, 1)
        ],
        columns=["dataset", "metric", "gravity", "fold"],
    )
    lift = table["metric"].map({"chebyshev": -0.1, "k-NN, tuned k": 0.1}).fillna(0)
    noise = rng.normal(size=len(table)) / 100
    return table.assign(f_score=0.5 + 0.05 * (table["gravity"] != 0) + lift + noise)


def test_the_tests_find_what_was_planted(planted):
    tested = confirmation.tests(planted)
    verdicts = ["yes", "in part", "not shown", "yes", "not shown"]
    assert confirmation.verdicts(tested).tolist() == verdicts
    assert_allclose(tested["shift"][[0, 6, 12]], [0.05, 0.1, -0.1], atol=0.01)
    means = planted.groupby(["metric", "dataset"])["f_score"].mean()
    gaps = means["euclidean"] - means["canberra"]
    assert tested["p_value"][5] == pytest.approx(stats.wilcoxon(gaps, alternative="greater").pvalue)
    assert tested["holm"].min() == pytest.approx(15 * tested["p_value"].min())


@pytest.mark.parametrize("kept", ["metric != 'Edited 1-NN'", "gravity != 2"])
def test_the_tests_need_every_method(planted, kept):
    with pytest.raises(ValueError, match="lacks scores of"):
        confirmation.tests(planted.query(kept))


@pytest.mark.parametrize("n", [6, 9, 26])
def test_the_interval_holds_the_shifts_that_scipy_does_not_reject(rng, n):
    sample = rng.standard_t(2, n)
    shift, low, high = study.hodges_lehmann(sample)
    pairs = itertools.combinations_with_replacement(sample, 2)
    assert shift == pytest.approx(np.median([(a + b) / 2 for a, b in pairs]))
    ends = [low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9]
    rejected = [stats.wilcoxon(sample - end, method="exact").pvalue <= 0.05 for end in ends]
    assert rejected == [True, False, False, True]


def test_too_few_differences_give_an_infinite_interval():
    assert study.hodges_lehmann([1, 2, 3, 4, 5]) == (3, -np.inf, np.inf)
    with pytest.raises(ValueError, match="confidence must lie"):
        study.hodges_lehmann([1, 2], confidence=95)


def test_the_cached_run_computes_once(monkeypatch, tmp_path):
    made = [pd.DataFrame({"gravity": [1.0, np.nan], "f_score": [0.25, 0.5]})]
    expected = made[0].copy()
    monkeypatch.setattr(confirmation, "run", lambda **_: made.pop())
    for _ in range(2):
        assert confirmation.cached_run(folder=tmp_path).equals(expected)
