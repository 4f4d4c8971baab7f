"""The estimators that tune themselves, inside scikit-learn's own checks and tools."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc

# Each check has its own shapes, so one metric for both saves most of the time spent compiling.
SEARCH = ihc.IHCClassifierCV(["manhattan"])
ENSEMBLE = ihc.MetricEnsembleClassifier(["manhattan"], learned=["ranked"])


@parametrize_with_checks([SEARCH, ENSEMBLE, ihc.FeatureWeighter()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_parallel_grid_search_over_pipelines():
    pipeline = make_pipeline(ihc.FeatureWeighter(), SEARCH)
    grid = {"ihcclassifiercv": [SEARCH, ENSEMBLE]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, refit=False, error_score="raise")
    assert search.fit(*ihc.datasets.load("iris")).cv_results_["mean_test_score"].min() > 0.9


@pytest.mark.parametrize("estimator", [SEARCH, ENSEMBLE])
def test_calibration(estimator):
    X, y = ihc.datasets.load("iris")
    model = CalibratedClassifierCV(estimator, cv=3).fit(X[::2], y[::2])
    np.testing.assert_allclose(model.predict_proba(X[1::2]).sum(axis=1), 1)
    assert model.score(X[1::2], y[1::2]) > 0.85
