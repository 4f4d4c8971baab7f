"""``study.compare``, ``study.run`` and ``study.folds``, against a plain SciPy loop."""

import functools
import hashlib

import numpy as np
import pandas as pd
import pytest
import reference_study
import tqdm
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import GroupKFold, StratifiedKFold

from ihc_jax import datasets, study

# Most tests keep the shape of Iris's folds, so that they share one compilation.
X, Y = datasets.load("iris")
SPLITS = study.folds(Y, repeats=1)
compare = functools.partial(study.compare, progress=False)
run = functools.partial(study.run, repeats=1, progress=False)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-12)


@functools.cache
def expected_for(name):
    rows, labels = datasets.load(name)
    return reference_study.compare(rows, labels, study.folds(labels, repeats=1))


# Ecoli has classes of two rows and a column that is constant in some training folds.
# Tic-tac-toe is nearly all ties.
@pytest.mark.parametrize("ties", reference_study.TIES)
@pytest.mark.parametrize("name", ["iris", "ecoli", "tic_tac_toe"])
@pytest.mark.first_is_quick
def test_run_equals_the_reference_in_every_fold(name, ties):
    results = run(datasets=[name], ties=ties)
    assert (results.pop("dataset") == name).all()
    assert_same(results, expected_for(name)[ties])


def test_equal_rows_with_different_labels_under_each_tie_rule_and_by_default_the_vote():
    coarse = X.round()
    expected = reference_study.compare(coarse, Y, SPLITS)
    assert len({tuple(table["f_score"]) for table in expected.values()}) == 3
    assert_same(compare(coarse, Y, repeats=1), expected["vote"])
    for ties in ("first", "last"):
        assert_same(compare(coarse, Y, repeats=1, ties=ties), expected[ties])


def test_chebyshev_gets_the_papers_score_on_tic_tac_toe():
    results = run(datasets=["tic_tac_toe"]).query("metric == 'chebyshev'")
    assert (100 * results.groupby("gravity")["f_score"].mean()).round(2).tolist() == [25.74] * 3


def test_run_joins_data_sets_in_the_order_given():
    tables = [expected_for(name)["last"].assign(dataset=name) for name in ("iris", "ecoli")]
    expected = pd.concat(tables, ignore_index=True)
    results = run(datasets=["iris", "ecoli"])
    assert results.columns[0] == "dataset"
    assert_same(results, expected[results.columns])


def test_compare_defaults_to_150_folds():
    results = compare(X, Y)
    assert len(results) == 5 * 3 * 150
    assert_same(results.query("fold < 5").reset_index(drop=True), expected_for("iris")["vote"])


def test_the_seed_chooses_the_folds():
    expected = reference_study.compare(X, Y, study.folds(Y, repeats=1, seed=7), ties=["last"])
    assert_same(compare(X, Y, repeats=1, seed=7, ties="last"), expected["last"])
    assert_same(run(datasets=["iris"], seed=7).drop(columns="dataset"), expected["last"])
    assert not expected["last"].equals(expected_for("iris")["last"])


def test_float32_data_is_scored_in_float32():
    narrow = X.astype(np.float32)
    expected = reference_study.compare(narrow, Y, SPLITS, ties=["last"])["last"]
    assert_same(compare(narrow, Y, cv=SPLITS, ties="last"), expected)
    # The second row is further by two rounding steps, which only float32's band calls a tie.
    rows, labels = np.full((150, 4), 9.0), np.arange(150) % 3
    rows[0], rows[1], rows[120:], labels[120:] = 1, -1.0000002, 0, 0
    options = {"cv": [(np.arange(120), np.arange(120, 150))], "scale": None, "ties": "last"}
    for dtype, accuracy in (("float32", 0), ("float64", 1)):
        results = compare(rows, labels, dtype=dtype, **options)
        assert (
            results.query("metric == 'euclidean' and gravity == 0")["accuracy"].item() == accuracy
        )


def test_other_gravities():
    gravities = (0.5, -1, 8)
    expected = reference_study.compare(X, Y, SPLITS, ties=["vote"], gravities=gravities)
    assert_same(compare(X, Y, cv=SPLITS, gravities=gravities), expected["vote"])


@pytest.mark.parametrize("scale", ["range", "unit", "standard", None])
def test_scaling_is_fitted_inside_the_fold(scale, rng):
    rows = X + rng.normal(0, 0.01, X.shape)
    rows[:, 0] = 3
    # In the fold that tests these rows, one column is constant and another is far out of range.
    rows[SPLITS[0][1][0], 0], rows[SPLITS[1][1][0], 3] = 5, 1000
    expected = reference_study.compare(rows, Y, SPLITS, scale, ["vote"])["vote"]
    assert_same(compare(rows, Y, cv=SPLITS, scale=scale), expected)
    if scale is not None:
        leaked = reference_study.scaled(rows, rows, scale)[0]
        assert not reference_study.compare(leaked, Y, SPLITS, None, ["vote"])["vote"].equals(
            expected
        )


def test_the_reference_scores_are_scikit_learns():
    truth, predicted = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([0, 0, 3, 1, 0, 1, 1])
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, labels=[0, 1, 2], average="macro", zero_division=0
    )
    expected = 2 * precision * recall / (precision + recall), f1, 3 / 7
    assert reference_study.scores(truth, predicted) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (StratifiedKFold(5, shuffle=True, random_state=0), None),
        (GroupKFold(5), np.arange(150) % 10),
    ],
)
def test_a_splitter_and_its_index_lists_give_the_same(splitter, groups):
    splits = list(splitter.split(X, Y, groups))
    expected = reference_study.compare(X, Y, splits, ties=["vote"])["vote"]
    assert_same(compare(X, Y, cv=splitter, groups=groups), expected)
    assert_same(compare(X, Y, cv=[(a.tolist(), b.tolist()) for a, b in splits]), expected)
    assert_same(compare(X, Y, cv=iter(splits)), expected)


def test_uneven_shuffled_and_repeated_indices_and_a_class_missing_from_training(rng):
    splits = [
        (rng.permutation(150)[:120], rng.permutation(150)[:30]),
        (rng.integers(0, 150, 40), np.array([149])),
        (np.arange(100), np.arange(90, 110)),
        (np.arange(10), np.arange(45, 55)),  # One class, so every radius is infinite.
    ]
    for ties, expected in reference_study.compare(X, Y, splits).items():
        assert_same(compare(X, Y, cv=splits, ties=ties), expected)


def test_a_data_frame_gives_the_same_and_the_input_is_left_alone():
    frame, labels = datasets.load("iris", as_frame=True)
    assert_same(compare(frame, labels, repeats=1), expected_for("iris")["vote"])
    np.testing.assert_array_equal(frame, X)


def test_a_dict_labels_the_metrics():
    results = compare(X, Y, cv=SPLITS, metrics={name.upper(): name for name in study.METRICS})
    expected = expected_for("iris")["vote"]
    assert_same(results, expected.assign(metric=expected["metric"].str.upper()))


def test_folds_are_pinned():
    splits = study.folds(list("aaaaaaabbbbc"), n_splits=3, repeats=2)
    assert [test.tolist() for _, test in splits] == [
        [3, 4, 6, 10],
        [0, 2, 8, 9],
        [1, 5, 7, 11],
        [0, 2, 3, 10],
        [1, 4, 8, 9],
        [5, 6, 7, 11],
    ]
    tests = np.concatenate([test for _, test in study.folds(datasets.load("ecoli")[1])])
    assert hashlib.sha256(tests.astype("<i8").tobytes()).hexdigest()[:16] == "be50212d2f777b7d"


@pytest.mark.parametrize("name", ["ecoli", "glass", "yeast"])
def test_each_repeat_is_a_different_stratified_partition(name):
    labels = datasets.load(name)[1]
    splits, rows = study.folds(labels), np.arange(len(labels))
    assert len({test.tobytes() for _, test in splits}) == 150
    for train, test in splits:
        np.testing.assert_array_equal(train, np.setdiff1d(rows, test))
    for start in range(0, 150, 5):
        tests = [test for _, test in splits[start : start + 5]]
        np.testing.assert_array_equal(np.sort(np.concatenate(tests)), rows)
        counts = np.array([(labels[t, None] == np.unique(labels)).sum(axis=0) for t in tests])
        assert np.ptp(counts, axis=0).max() <= 1
        assert np.ptp(counts.sum(axis=1)) <= 1


def test_fewer_repeats_give_a_prefix_and_renaming_classes_changes_nothing():
    renamed = -np.unique(Y, return_inverse=True)[1]
    np.testing.assert_equal(study.folds(renamed, repeats=2), study.folds(Y)[:10])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": np.where(X == 5.1, np.nan, X)}, "NaN at row 0, column 0"),
        ({"X": np.where(X == 5.1, np.inf, X)}, "infinity at row 0, column 0"),
        ({"X": X[:, 0]}, "2D|shape"),
        ({"X": X[48:52], "y": Y[48:52]}, "at least 5 rows"),
        ({"X": X[:50], "y": Y[:50]}, "only one class"),
        ({"y": Y[:-1]}, "149"),
        ({"y": X[:, 0]}, "continuous"),
        ({"metrics": ["euclidian"]}, "Did you mean 'euclidean'"),
        ({"metrics": []}, "one or more"),
        ({"metrics": ["manhattan", "manhattan"]}, "distinct names"),
        ({"gravities": []}, "gravities is empty"),
        ({"gravities": [1, 1.0]}, "distinct"),
        ({"gravities": [np.nan]}, "finite number"),
        ({"scale": "minmax"}, "scale must be one of"),
        ({"ties": "random"}, "ties must be one of"),
        ({"repeats": 0}, "repeats must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"dtype": "int32"}, "dtype"),
        ({"groups": np.arange(149)}, "groups"),
        ({"cv": "stratified"}, "cv must be"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1], [])]}, "test of fold 0 is empty"),
        ({"cv": [([0.0, 1.0], [2])]}, "train of fold 0 is empty or not integers"),
        ({"cv": [([0, 1], [150])]}, "leaves 0 to 149"),
        ({"cv": [([-1, 1], [2])]}, "leaves 0 to 149"),
    ],
)
def test_compare_refuses_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"X": X, "y": Y} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"datasets": ["iris", "sonnar"]}, "Did you mean 'sonar'"),
        ({"datasets": []}, "datasets is empty"),
        ({"repeats": 1.5}, "repeats must be an integer"),
        ({"ties": "random"}, "ties must be one of"),
    ],
)
def test_run_refuses_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        run(**{"datasets": ["iris"]} | options)


def test_folds_refuses_bad_input():
    with pytest.raises(ValueError, match="n_splits must be an integer of at least 2"):
        study.folds(Y, n_splits=1)
    with pytest.raises(ValueError, match="flat y"):
        study.folds(X)


def test_the_progress_bar_reaches_its_total_and_can_be_turned_off(monkeypatch, capsys):
    bar = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: bar(**options | {"delay": 0}))
    study.compare(X, Y, repeats=1)
    assert "25/25" in capsys.readouterr().err
    study.run(datasets=["iris", "ecoli"], repeats=2)
    shown = capsys.readouterr()
    assert "100/100" in shown.err
    assert shown.out == ""
    study.compare(X, Y, repeats=1, progress=False)
    assert capsys.readouterr() == ("", "")
