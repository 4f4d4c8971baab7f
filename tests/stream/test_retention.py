"""The default policy tells a class that is away from one that is contradicted."""

import numpy as np
import pytest

import ihc_jax as ihc

WIDTH = 13  # Wine's. Zeros change no distance, and all tests then share their compiled code.


def blobs(rng, labels, centers):
    """Draw a row around the centre of each label."""
    centers = np.asarray(centers, float)
    X = centers[labels] + rng.normal(size=(len(labels), centers.shape[1]))
    return np.pad(X, [(0, 0), (0, WIDTH - X.shape[1])]), labels


def model(capacity=100):
    return ihc.IHCClassifier(capacity=capacity)


def test_wine_in_the_files_order_keeps_every_class(rng):
    X, y = ihc.datasets.load("wine")
    shuffled = [model().fit(X[p], y[p]).score(X, y) for p in map(rng.permutation, [len(y)] * 5)]
    by_class = model()
    for label in np.unique(y):
        by_class.partial_fit(X[y == label], y[y == label])
    for fitted in model().fit(X, y), by_class:
        assert len(fitted.indices_) == 100
        assert np.unique(fitted.labels_, return_counts=True)[1].min() >= 25
        assert fitted.score(X, y) > np.mean(shuffled) - 0.03


@pytest.mark.parametrize("at_a_time", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_classes_that_come_in_turn_all_stay(at_a_time, seed):
    rng, centers = np.random.default_rng(seed), 3.5 * np.eye(8)
    X, y = blobs(rng, rng.integers(8, size=2400), centers)
    test = blobs(rng, rng.integers(8, size=1000), centers)
    order = np.argsort(y // at_a_time, stable=True)
    fitted = model().fit(X[order], y[order])
    assert len(fitted.indices_) == 100 and np.bincount(fitted.labels_, minlength=8).min() >= 5
    assert fitted.score(*test) > model().fit(X, y).score(*test) - 0.1


def test_all_of_a_long_run_is_sampled(rng):
    """The first class is itself sorted, so its newest rows would cover only one end of it."""
    X, y = blobs(rng, np.repeat([0, 1, 2], 1000), [[0, 0], [20, 0], [10, 0]])
    assert model().fit(X, y // 2).score(X, y // 2) > 0.99


@pytest.mark.parametrize("shares", [[1 / 3] * 3, [0.1, 0.6, 0.3]])
def test_a_burst_of_one_label_costs_next_to_nothing(shares, rng):
    centers = 1.7 * np.eye(3)
    fitted = model(500).fit(*blobs(rng, rng.choice(3, 20_000, p=shares), centers))
    test = blobs(rng, rng.choice(3, 5000, p=shares), centers)
    before = fitted.score(*test)
    fitted.partial_fit(*blobs(rng, np.zeros(200, int), centers))
    assert len(fitted.indices_) == 500 and fitted.score(*test) > before - 0.015
    assert fitted.predict_proba(test[0]).max(axis=1).mean() == pytest.approx(before, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_drift_in_one_region_spares_another(seed):
    rng, centers = np.random.default_rng(seed), [[0, 0], [6, 0], [0, 40], [6, 40]]
    X, places = blobs(rng, rng.integers(4, size=2000), centers)
    fitted = model().fit(X, places % 2).partial_fit(X[places < 2][:30], places[places < 2][:30])
    spared = fitted.indices_[fitted.centers_[:, 1] > 20]
    new, labels = blobs(rng, rng.integers(2, size=100), centers)
    fewest = 100
    for row, label in zip(new, labels, strict=True):
        was_full = len(fitted.indices_) == 100
        held = np.isin(spared, fitted.indices_).sum()
        fitted.partial_fit([row], [1 - label])
        assert np.isin(spared, fitted.indices_).sum() >= held - was_full
        fewest = min(fewest, len(fitted.indices_))
    assert fewest < 90, "The drift was not noticed."
    assert fitted.score(new, 1 - labels) > 0.95
    assert fitted.score(X[places >= 2], places[places >= 2] % 2) > 0.95


@pytest.mark.parametrize(("successor", "others_go_on"), [(1, False), (1, True), (3, True)])
def test_a_class_that_is_contradicted_gives_way(successor, others_go_on, rng):
    centers = 6 * np.eye(3)
    fitted = model().fit(*blobs(rng, rng.integers(3, size=2000), centers))
    X, y = blobs(rng, rng.integers(3 if others_go_on else 1, size=900), centers)
    answers = fitted.test_then_train(X, np.where(y == 0, successor, y))
    assert (answers[y == 0][-200:] == successor).mean() > 0.95
    assert fitted.score(*blobs(rng, np.full(200, 2), centers)) > 0.95
