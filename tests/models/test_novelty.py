"""P-values for novel rows, and the probabilities that find wrong labels."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc


def clusters(rng, n):
    y = rng.integers(5, size=n)
    return rng.normal(size=(n, 8)) + 7 * np.eye(8)[y], y


def test_a_p_value_ranks_the_best_score_among_those_left_out(rng, dtype):
    (X, y), (Q, _) = clusters(rng, 80), clusters(rng, 30)
    d = reference.distances(X, X, "euclidean")
    others = ~np.eye(80, dtype=bool)
    usual = [(d[i, r] - reference.radii(d[np.ix_(r, r)], y[r])).min() for i, r in enumerate(others)]
    best = (reference.distances(Q, X, "euclidean") - reference.radii(d, y)).min(axis=1)
    found = ihc.IHCClassifier().fit(X.astype(dtype), y).novelty_pvalues(Q)
    assert found.dtype == dtype
    assert_allclose(found, (1 + (usual >= best[:, None]).sum(axis=1)) / 81, rtol=1e-6)


@pytest.mark.parametrize(
    ("capacity", "retention", "copies"),
    [
        (60, "merge", 1),
        (None, "utility", 1),
        (None, "utility", 2),
        (60, "utility", 1),
        (60, "radius", 1),
        (2000, "utility", 1),
    ],
)
@pytest.mark.first_is_quick
def test_the_level_is_the_share_of_known_rows_rejected(capacity, retention, copies, rng):
    (X, y), (known, _) = clusters(rng, 1500), clusters(rng, 3000)
    model = ihc.IHCClassifier(capacity=capacity, retention=retention)
    model.fit(X.repeat(copies, 0), y.repeat(copies))
    for gravity in 1, 0:
        model.set_params(gravity=gravity)
        assert (model.novelty_pvalues(known) < 0.05).mean() == pytest.approx(0.05, abs=0.025)
        assert (model.novelty_pvalues(known + 7 * np.eye(8)[7]) < 0.05).mean() > 0.95


@pytest.mark.parametrize("capacity", [None, 60])
@pytest.mark.first_is_quick
def test_new_groups_are_not_taken_for_novel(capacity, rng):
    def visits(people):
        X, y = clusters(rng, people)
        return X.repeat(3, 0) + rng.normal(0, 0.05, (3 * people, 8)), y.repeat(3)

    model = ihc.IHCClassifier(capacity=capacity).fit(*visits(500), np.arange(1500) // 3)
    assert (model.novelty_pvalues(visits(1000)[0]) < 0.05).mean() == pytest.approx(0.05, abs=0.03)


def test_wrong_labels_have_the_lowest_probabilities(rng):
    X, y = clusters(rng, 600)
    y[:12] = (y[:12] + 1) % 5
    model = ihc.IHCClassifier().fit(X, y)
    assert model.loo_label_proba_.shape == (600,)
    assert np.isin(range(12), model.loo_label_proba_.argsort()[:24]).all()
    assert np.median(model.loo_label_proba_) > 0.9
    twice = ihc.IHCClassifier().fit(np.vstack([X, X]), np.r_[y, y]).loo_label_proba_
    assert_array_equal(twice[:600], twice[600:])
    assert twice[:12].max() < 0.5
    assert not hasattr(ihc.IHCClassifier(), "loo_label_proba_")
