"""The search over metrics and gravities, against refitting and against GridSearchCV."""

import numpy as np
import pandas as pd
import pytest
import reference_tuning
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut

import ihc_jax as ihc
from ihc_jax.models import left_out as _left_out

METRICS, GRAVITIES = ["manhattan", "chebyshev"], [0, 1, 2.5]


@pytest.fixture
def grid(rng):
    """Rows on a coarse grid, full of ties and conflicting duplicates, with a class of one row."""
    X = rng.integers(0, 4, (41, 3)).astype(float)
    return X, np.append(rng.permutation(40) % 2, 2)


def search(**settings):
    return ihc.IHCClassifierCV(**{"metrics": METRICS, "gravities": GRAVITIES, **settings})


def assert_equals_grid_search(ours, X, y, groups=None):
    candidates = {"metric": ours.metrics, "gravity": ours.gravities}
    theirs = GridSearchCV(ihc.IHCClassifier(), candidates, cv=ours.cv, scoring=ours.scoring)
    ours.fit(X, y, groups=groups)
    theirs.fit(X, y, groups=groups)
    assert set(ours.cv_results_) == {key for key in theirs.cv_results_ if "time" not in key}
    for key, values in ours.cv_results_.items():
        np.testing.assert_array_equal(values, theirs.cv_results_[key], err_msg=key)
    assert (ours.best_params_, ours.best_score_) == (theirs.best_params_, theirs.best_score_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("dtype", "ties"), [("float32", "vote"), ("float64", "vote"), ("float64", "last")]
)
def test_leave_one_out_predicts_as_refitting_does(grid, dtype, ties):
    X, y = grid[0].astype(dtype), grid[1]
    seen = []
    model = search(ties=ties, scoring=lambda m, X, y: seen.append(m.predict(X)) or 0).fit(X, y)
    assert model.best_estimator_.centers_.dtype == dtype
    for params, predicted in zip(model.cv_results_["params"], seen, strict=True):
        np.testing.assert_array_equal(
            predicted, reference_tuning.left_out(X, y, **params, ties=ties)
        )


@pytest.mark.parametrize("ties", ["vote", "first", "last"])
@pytest.mark.parametrize(
    ("dtype", "gravities", "block"),
    [
        ("float32", [0, 0.5, 2], 16),
        ("float64", [-1, 0.25, 1, 6], 16),
        ("float64", [1], 16),
        ("float32", [-1, 0.25, 1, 6], 2**20),
    ],
)
def test_leave_one_out_skips_no_row_that_matters(rng, monkeypatch, dtype, gravities, block, ties):
    """Short lists in several blocks, or one compiled sweep, with ties and one large sphere."""
    X, y = rng.integers(0, 7, (70, 2)).astype(dtype), rng.integers(0, 3, 70).astype(np.int32)
    X[0] = 12
    lengths, contenders = [], _left_out._contenders

    def noted(*arguments):
        kept = contenders(*arguments)
        lengths.extend((kept[1] < np.inf).sum(axis=0))
        return kept

    monkeypatch.setattr(_left_out, "_contenders", noted)
    monkeypatch.setattr(_left_out, "_BLOCK", block)
    if block > len(X):
        monkeypatch.setattr(_left_out, "_FEW_ROWS", 0)
        monkeypatch.setattr("ihc_jax.cpu.search._FEW_PAIRS", len(X))
    seen = []
    model = search(
        gravities=gravities,
        ties=ties,
        scoring=lambda m, X, y: seen.append(m.predict(X)) or 0,
    ).fit(X, y)
    assert len(lengths) == (0 if block > len(X) else 2 * len(X))
    assert min(lengths, default=0) < len(X) / 2
    for params, predicted in zip(model.cv_results_["params"], seen, strict=True):
        expected = reference_tuning.left_out(X, y, **params, ties=ties)
        np.testing.assert_array_equal(predicted, expected)


def test_leave_one_out_is_scored_as_one_split(grid):
    model = search(scoring="f1_macro").fit(*grid)
    predicted = reference_tuning.left_out(*grid, **model.best_params_, ties="vote")
    assert model.best_score_ == f1_score(grid[1], predicted, average="macro")


def test_an_explicit_leave_one_out_equals_grid_search(grid):
    assert_equals_grid_search(search(cv=LeaveOneOut()), grid[0][:12], grid[1][:12])


@pytest.mark.parametrize("scoring", [None, "f1_macro", "roc_auc", lambda m, X, y: m.radii_.sum()])
def test_folds_equal_grid_search(grid, scoring):
    labels = np.array(["elm", "oak"])[grid[1][:40]]
    assert_equals_grid_search(search(cv=3, scoring=scoring), grid[0][:40], labels)


def test_groups_reach_the_splitter_and_a_fold_may_lack_a_class(grid):
    assert_equals_grid_search(search(cv=GroupKFold(3)), *grid, groups=np.arange(41) % 6)


@pytest.mark.parametrize("cv", [LeaveOneOut(), 2])
def test_statistics_come_from_each_training_part(rng, cv):
    table = pd.DataFrame({"colour": rng.choice(list("rgbwk"), 14), "size": rng.lognormal(size=14)})
    table.loc[3, "size"] = np.nan
    assert_equals_grid_search(search(metrics=["hvdm"], cv=cv), table, np.arange(14) % 2)


@pytest.mark.parametrize("ties", ["vote", "last"])
@pytest.mark.parametrize(("metric", "n_classes"), [("seuclidean", 3), ("gower", 2), ("vdm", 1)])
@pytest.mark.first_is_quick
def test_refitting_for_each_row_measures_few_radii(
    rng, monkeypatch, dtype, metric, n_classes, ties
):
    X, y = rng.integers(0, 9, (60, 2)).astype(dtype), rng.integers(0, n_classes, 60)
    X[0], y[1] = 20, n_classes  # One row sets the range, and one is alone in its class.
    counts, marking, seen = [], _left_out._radii_that_matter, []

    def noted(*arguments):
        known, radii = marking(*arguments)
        counts.append(known.sum())
        return known, radii

    monkeypatch.setattr(_left_out, "_radii_that_matter", noted)
    settings = {"metrics": [metric], "gravities": [-0.5, 0, 1, 3], "ties": ties}
    model = search(**settings, scoring=lambda m, X, y: seen.append(m.predict(X)) or 0).fit(X, y)
    assert np.median(counts) < len(X) / 2 or n_classes == 1  # There most rows tie.
    for i in range(len(X)):
        rest = (X[i] != X).any(axis=1)
        refitted = ihc.IHCClassifier(metric, ties=ties).fit(X[rest], y[rest])
        for params, predicted in zip(model.cv_results_["params"], seen, strict=True):
            assert predicted[i] == refitted.set_params(**params).predict(X[i : i + 1])[0]


def test_new_sizes_and_gravities_compile_nothing(grid, compilations):
    search().fit(*grid)
    compilations.clear()
    search(gravities=[0.1, 0.2, 3]).fit(grid[0][5:], grid[1][5:])
    assert not compilations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": []}, "metrics is empty"),
        ({"metrics": ["manhatan"]}, "Did you mean"),
        ({"gravities": [np.nan]}, "Each gravity"),
        ({"scoring": ["accuracy"]}, "scoring must be"),
        ({"scoring": "neg_log_loss"}, "Pass cv as well"),
        ({"scoring": lambda *_: np.nan}, "NaN for every candidate"),
        ({"cv": [([0, 1], [99])]}, "test of fold 0 leaves 0 to"),
        ({"cv": [([0, 1], [])]}, "test of fold 0 is empty"),
    ],
)
def test_bad_settings_leave_the_model_as_it_was(grid, settings, message):
    model = search().fit(*grid)
    before = model.predict(grid[0])
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(grid[0], grid[1] + 5)
    np.testing.assert_array_equal(model.classes_, [0, 1, 2])
    np.testing.assert_array_equal(model.predict(grid[0]), before)


class Opposed(ihc.metrics.Metric):
    mean: np.ndarray = None

    def fit(self, X, y=None):
        return Opposed(X.mean(axis=0))

    def distance(self, x, y):
        return -((x - self.mean) * (y - self.mean)).sum()


def test_refitting_allows_for_negative_distances(rng):
    X, y = rng.normal(size=(30, 3)), rng.integers(0, 2, 30)
    assert_equals_grid_search(
        search(metrics=[Opposed()], gravities=[-2, 1], cv=LeaveOneOut()), X, y
    )
