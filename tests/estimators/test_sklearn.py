"""The estimators inside scikit-learn's own checks and tools."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc


def expected_failures(estimator):
    if isinstance(estimator, ihc.IHCClassifier):
        return {}
    reason = "A weight multiplies a row's vote, while copies of it would fill more of the k places."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [ihc.IHCClassifier(), ihc.KNNClassifier(), ihc.KNNRegressor()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [ihc.KNNClassifier, ihc.KNNRegressor, ihc.IHCClassifier])
def test_tags_say_which_metrics_take_nan(kind):
    assert get_tags(kind(metric="gower")).input_tags.allow_nan
    assert not get_tags(kind(metric="cosine")).input_tags.allow_nan


def test_a_parallel_grid_search_over_pipelines():
    X, y = ihc.datasets.load("iris")
    codes = np.unique(y, return_inverse=True)[1]
    pipeline = make_pipeline(StandardScaler(), ihc.IHCClassifier())
    grid = {"ihcclassifier": [ihc.IHCClassifier(), ihc.KNNClassifier(), ihc.KNNRegressor()]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(X, codes)
    assert search.cv_results_["mean_test_score"].min() > 0.85
    assert cross_val_score(search.best_estimator_, X, codes, cv=3).mean() == search.best_score_


@pytest.mark.parametrize("kind", [ihc.IHCClassifier, ihc.KNNClassifier])
def test_calibration(kind):
    X, y = ihc.datasets.load("iris")
    model = CalibratedClassifierCV(kind(), cv=3).fit(X[::2], y[::2])
    np.testing.assert_allclose(model.predict_proba(X[1::2]).sum(axis=1), 1)
    assert model.score(X[1::2], y[1::2]) > 0.85


@pytest.mark.parametrize("kind", [int, np.uint8, bool, float, str, object])
def test_the_score_is_scikit_learns_accuracy(kind):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 2)), rng.random(30)
    y = rng.integers(0, 2, 60).astype(str if kind is object else kind).astype(kind)
    model = ihc.KNNClassifier(3).fit(X[:30], y[:30])
    X, y, predicted = X[30:], y[30:], model.predict(X[30:])
    assert 0 < model.score(X, y) == model.score(X, y[:, None]) == accuracy_score(y, predicted) < 1
    assert model.score(X, y, weights) == accuracy_score(y, predicted, sample_weight=weights)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score(X, y[:1])
