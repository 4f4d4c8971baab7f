"""The ensemble of metrics."""

import numpy as np
import pandas as pd
import pytest
import reference
import reference_tuning

import ihc_jax as ihc

METRICS = ["euclidean", "manhattan"]


@pytest.fixture
def blobs(rng):
    y = np.repeat([0, 1, 2], [30, 20, 10])
    return rng.normal(size=(60, 3)) + y[:, None], y


def ensemble(**settings):
    return ihc.MetricEnsembleClassifier(**{"metrics": METRICS, **settings})


def test_probabilities_follow_the_formula(blobs, rng, dtype):
    X, y, queries = blobs[0].astype(dtype), blobs[1], rng.normal(1, 2, (40, 3)).astype(dtype)
    model = ensemble(learned=()).fit(X, y)
    expected, least = np.bincount(y) ** -0.5, 0.01 * np.bincount(y) / np.bincount(y).mean()
    members = model.members_, model.gravities_, model.temperatures_
    for weight, *member in zip(model.weights_, *members, strict=True):
        expected = expected * (reference_tuning.shares(queries, X, y, *member) + least) ** weight
    found = model.predict_proba(queries)
    assert found.dtype == dtype
    expected /= expected.sum(axis=1, keepdims=True)
    expected **= model.sharpness_
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=200 * np.finfo(dtype).eps)


def test_a_member_has_the_least_brier_score_when_rows_are_truly_left_out(blobs):
    X, y = blobs
    model = ensemble(learned=()).fit(X, y)
    diameter = 2 * np.median(reference.radii(reference.distances(X, X, "euclidean"), y))

    def error(setting):
        found = [
            reference_tuning.shares(
                X[[i]], np.delete(X, i, 0), np.delete(y, i), "euclidean", *setting
            )
            for i in range(len(X))
        ]
        return np.square(np.concatenate(found) - np.eye(3)[y]).sum()

    best = min(((g, diameter / 2**k) for g in (0, 1, 2) for k in range(6)), key=error)
    assert (model.gravities_[0], model.temperatures_[0]) == pytest.approx(best)


def test_the_answer_depends_on_no_order_and_no_batch(blobs, rng):
    X, y = blobs
    queries, order = rng.normal(1, 2, (40, 3)), rng.permutation(len(X))
    model = ensemble().fit(X, y)
    expected = model.predict_proba(queries)
    np.testing.assert_array_equal(
        ensemble().fit(X[order], y[order]).predict_proba(queries), expected
    )
    np.testing.assert_allclose(model.predict_proba(queries[:1]), expected[:1], atol=1e-12)
    mirrored = ensemble().fit(X[:, ::-1], y).predict_proba(queries[:, ::-1])
    np.testing.assert_allclose(mirrored, expected, atol=1e-6)


def test_learned_members_find_a_boundary_that_plain_metrics_miss(rng):
    X = rng.normal(size=(260, 3)) * [1, 1, 30]
    y = X[:, 0] > X[:, 1]
    plain, full = (ensemble(**s).fit(X[:60], y[:60]) for s in ({"learned": ()}, {}))
    assert full.score(X[60:], y[60:]) > 0.9 > 0.8 > plain.score(X[60:], y[60:])
    assert full.weights_[2:].min() > full.weights_[:2].max()


def test_level_classes_go_to_the_first_and_probabilities_agree():
    X = np.repeat([[0.1], [0.2], [0.8], [0.9]], 3, axis=1)
    model = ensemble(learned=()).fit(X, list("bbaa"))
    middle = np.full((1, 3), 0.5)
    assert model.predict(middle) == ["a"]
    assert 0 < -np.diff(model.predict_proba(middle)[0]) < 1e-15


@pytest.mark.parametrize("labels", ["aaaa", "abcd", "aabb"])
@pytest.mark.parametrize("size", [0, 1e-300, 1, 1e300])
def test_degenerate_data_and_wild_queries_give_probabilities(labels, size):
    X = size * np.repeat([[0.0], [1], [5], [7]], 3, axis=1)
    model = ensemble().fit(X, list(labels))
    found = model.predict_proba([*X[:2], [1e308, -1e308, 1e308], [0, 0, 0]])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    if size:
        assert "".join(model.predict(X)) == labels


def test_a_mixed_table_is_left_to_the_mixed_metrics():
    table = pd.DataFrame({"colour": list("rrrbbb"), "size": [1, 2, np.nan, 7, 8, 9]})
    model = ensemble(metrics=["gower"]).fit(table, list("aaabbb"))
    assert model.members_ == ["gower"]
    assert model.predict(pd.DataFrame({"colour": ["g", "r"], "size": [8, np.nan]})).tolist() == [
        "b",
        "a",
    ]


def test_it_owns_its_data_and_new_sizes_compile_nothing(blobs, compilations):
    X, y = blobs
    model, queries = ensemble().fit(X, y), X.copy()
    before = model.predict_proba(queries)
    compilations.clear()
    ensemble(gravities=(0.5, 1.5, 3)).fit(X[7:], y[7:]).predict(X[7:])
    X[:] = 0
    np.testing.assert_array_equal(model.predict_proba(queries), before)
    assert not compilations


@pytest.mark.parametrize(
    "settings", [{"metrics": []}, {"learned": ["best"]}, {"balance": np.nan}, {"max_queries": 0}]
)
def test_bad_settings_are_named(blobs, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ensemble(**settings).fit(*blobs)


def test_tuning_in_parts_gives_the_same_model(monkeypatch, rng):
    X, y = rng.normal(size=(210, 3)), np.arange(210) % 70
    model = ihc.MetricEnsembleClassifier(["euclidean", "manhattan"], learned=[])
    expected = model.fit(X, y).predict_proba(X[:9] + 0.1)
    monkeypatch.setattr("ihc_jax.models.members._MOST_SHARES", 5000)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X[:9] + 0.1), expected, rtol=1e-6)


def test_the_shrunk_covariance_is_scikit_learns(rng):
    from sklearn.covariance import ledoit_wolf

    from ihc_jax.models import projections as _projections

    for X in rng.normal(size=(30, 5)) * [1, 2, 3, 4, 9], np.zeros((4, 2)), np.eye(3)[:, :1]:
        expected = ledoit_wolf(X, assume_centered=True)[0]
        np.testing.assert_allclose(_projections.ledoit_wolf(X), expected)
