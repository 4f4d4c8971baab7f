"""Learned axis weights."""

import jax
import numpy as np
import pytest
import reference
import reference_tuning

import ihc_jax as ihc
from ihc_jax.core.search import Rows
from ihc_jax.models import projections as _projections


@pytest.fixture
def corner(rng):
    """Two of five columns decide the class, and neither does so alone."""
    X = rng.normal(size=(150, 5))
    return X, (X[:, 0] * X[:, 1] > 0).astype(np.int32)


def test_the_weights_minimise_the_stated_loss(corner, dtype):
    X, y = corner
    model = ihc.FeatureWeighter(2).fit(X.astype(dtype), y)
    found = model.feature_importances_.astype(float)
    slope = reference_tuning.slope(lambda v: reference_tuning.loss(X, y, v, 2), found)
    assert np.abs(slope).max() < 0.1
    assert found[2:].max() < 0.1 * found[:2].min()
    assert model.weights_.dtype == dtype
    np.testing.assert_allclose(model.weights_, found / X.std(axis=0), rtol=1e-5)
    np.testing.assert_array_equal(model.transform(X), X.astype(dtype) * model.weights_)


def test_a_matrix_minimises_it_too_on_several_tiles(rng):
    X = rng.normal(size=(520, 2))
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (X.sum(axis=1) > 0).astype(np.int32)
    with jax.enable_x64():
        found, _ = _projections.fit_nca(
            X, y, np.eye(2), 3, 100, None, np.arange(len(y), dtype=np.int32)
        )
    slope = reference_tuning.slope(lambda a: reference_tuning.loss(X, y, a, 3), found)
    assert np.abs(slope).max() < 0.1


@pytest.mark.parametrize("name", ["iris", "wine"])
def test_it_recovers_what_noise_columns_cost(name, rng):
    X, labels = ihc.datasets.load(name)
    y, width = np.unique(labels, return_inverse=True)[1], X.shape[1]
    X = np.column_stack([X, rng.normal(size=(len(X), 20))])
    right = np.zeros(3)
    for train, test in ihc.study.folds(y, repeats=2):
        known, asked = map(ihc.study.Preparer().fit(X[train]).transform, (X[train], X[test]))
        learned = ihc.FeatureWeighter().fit(known, y[train]).weights_
        for i, weights in enumerate([np.arange(width + 20) < width, 1, learned]):
            nearest = reference.distances(asked * weights, known * weights, "euclidean").argmin(1)
            right[i] += np.sum(y[train][nearest] == y[test])
    clean, noisy, weighted = right
    assert weighted - noisy >= 0.8 * (clean - noisy) > 0


def test_units_row_order_and_constant_columns_do_not_matter(corner, rng):
    X, y = corner
    plain, order = ihc.FeatureWeighter().fit(X, y), rng.permutation(len(X))
    np.testing.assert_array_equal(
        ihc.FeatureWeighter().fit(X[order], y[order]).weights_, plain.weights_
    )
    odd = np.column_stack([X * [1e200, 1e-200, 1, 1, 1] + [0, 0, 1e6, 0, 0], np.full(len(X), 0.1)])
    found = ihc.FeatureWeighter().fit(odd, y).feature_importances_
    np.testing.assert_allclose(found, [*plain.feature_importances_, 0], atol=1e-4)


def test_a_sample_of_queries_finds_the_same_columns(corner):
    found = ihc.FeatureWeighter(max_queries=60).fit(*corner).feature_importances_
    assert set(found.argsort()[-2:]) == {0, 1}


def test_new_sizes_widths_and_penalties_compile_nothing(corner, compilations):
    X, y = corner
    ihc.FeatureWeighter().fit(X, y)
    compilations.clear()
    ihc.FeatureWeighter(0.5).fit(X[:70, :3], y[:70])
    assert not compilations


def test_the_gradient_needs_memory_linear_in_the_rows():
    n, width = 2**17, 16
    index = np.zeros(n, np.int32)
    rows = Rows(np.zeros((n, width), np.float32), index, index)
    block = jax.tree.map(lambda a: a[None, :128], rows._replace(data=(index, index > 0)))
    kernel = jax.jit(_projections._gradients)
    compiled = kernel.lower((np.ones(width, np.float32), rows), block).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096 * n


@pytest.mark.parametrize("settings", [{"penalty": -1}, {"max_iter": 0}, {"max_queries": 0.5}])
def test_bad_settings_are_named(corner, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ihc.FeatureWeighter(**settings).fit(*corner)
