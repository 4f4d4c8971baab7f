"""A query does not see the rows of its own group, and a loss skips the rows that got no vote."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def table(rng, dtype, n=300):
    X = rng.normal(size=(n, 5)).astype(dtype)
    return X, rng.integers(3, size=n, dtype=np.int32), rng.integers(-3, 9, n, dtype=np.int32)


def hidden(X, Q, groups, own):
    return np.where(own[:, None] == groups, np.inf, reference.distances(Q, X, "euclidean"))


@both_ways
@pytest.mark.first_is_quick
def test_neighbours_and_votes_come_from_other_groups(wrap, rng, dtype):
    (X, y, groups), (Q, _, own) = table(rng, dtype), table(rng, dtype, 40)
    present = rng.random(len(X)) < 0.9

    def ask(X, Q, groups, own):
        options = {"k": 4, "groups": groups, "query_groups": own, "where": present}
        return *ihc.nearest(X, Q, **options), ihc.knn_vote(X, y, Q, **options)

    for queries, asking in (Q, own), (None, None):
        d = hidden(X, X, groups, groups) if queries is None else hidden(X, Q, groups, own)
        d[:, ~present] = np.inf
        best = d.argsort(axis=1)[:, :4]
        asked = present if queries is None else slice(None)
        distances, rows, shares = (
            np.asarray(a)[asked] for a in wrap(ask)(X, queries, groups, asking)
        )
        assert_array_equal(rows, best[asked])
        assert_allclose(distances, np.take_along_axis(d, best, 1)[asked], rtol=1e-5)
        assert_allclose(shares, np.eye(3)[y[best]].mean(axis=1)[asked], atol=1e-6)


@both_ways
@pytest.mark.first_is_quick
def test_scores_without_a_group_are_those_of_a_fit_without_it(wrap, rng, dtype):
    X, y, groups = table(rng, dtype, 120)
    spheres = ihc.fit_spheres(X, y)
    d = hidden(X, X, groups, groups)
    left_out = wrap(lambda g: ihc.class_scores(spheres, groups=g))(groups)
    unseen = wrap(lambda g: ihc.class_scores(spheres, X, groups=g, query_groups=g))(groups)
    for row in range(0, len(X), 7):
        rest = groups != groups[row]
        radii = reference.radii(reference.distances(X[rest], X[rest], "euclidean"), y[rest])
        for found, pulls in (left_out, radii), (unseen, np.asarray(spheres.radii)[rest]):
            scores = d[row, rest] - pulls
            assert_allclose(found[row], [scores[y[rest] == c].min() for c in range(3)], atol=1e-5)


def test_ids_past_32_bits_stay_apart_and_a_query_may_see_too_few():
    X, ids = [[0.0], [1.0], [5.0]], np.array([7, 7 + 2**32, 7])
    distances, rows = ihc.nearest(X, k=2, groups=ids)
    assert distances.tolist() == [[1, np.inf], [1, 4], [4, np.inf]]
    assert rows[:, 1].tolist() == [2**31 - 1, 2, 2**31 - 1]
    shares = ihc.knn_vote(X, [0, 1, 1], [[0.0]] * 2, k=2, groups=[1, 1, 1], query_groups=[1, 2])
    assert shares.tolist() == [[0, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": [[0]], "groups": [0, 1]}, "give both"),
        ({"queries": [[0]], "query_groups": [0]}, "give both"),
        ({"groups": [0, 1], "query_groups": [0, 1]}, "groups alone"),
        ({"groups": [0.5, 1]}, "an integer for each of 2 rows"),
        ({"queries": [[0]], "groups": [0, 1], "query_groups": [0, 1]}, "query_groups must"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ihc.nearest([[0], [1]], **options)


def test_the_loss_is_the_mean_over_rows_whose_class_got_a_vote(rng):
    X, y, _ = table(rng, np.float32)
    logits = np.asarray(ihc.knn_vote(X, y, log=True))
    own = logits[np.arange(len(y)), y]
    assert np.isinf(own).any()
    assert_allclose(ihc.leave_one_out_loss(logits, y), -own[own > -np.inf].mean(), rtol=1e-5)
    # Against a bank, a query counts though no other query has its class.
    assert_allclose(ihc.leave_one_out_loss(np.log([[0.25, 0.75]]), [0]), np.log(4), rtol=1e-6)


@both_ways
@pytest.mark.parametrize("rule", ["all", "five", "spheres"])
@pytest.mark.first_is_quick
def test_a_bank_gives_finite_gradients_however_full_it_is(rule, wrap, rng):
    bank, y, _ = table(rng, np.float32, 60)
    ids = np.arange(60)

    def loss(Q, filled):
        options = {"groups": ids, "query_groups": ids[:8]}
        if rule == "spheres":
            spheres = ihc.fit_spheres(bank, y, where=filled, n_classes=3)
            logits = -ihc.class_scores(spheres, Q, temperature=0.5, **options)
        else:
            options |= {"k": None if rule == "all" else 5, "weights": "exponential", "log": True}
            logits = ihc.knn_vote(bank, y, Q, bandwidth=0.5, where=filled, n_classes=3, **options)
        return ihc.leave_one_out_loss(logits, y[:8])

    step = wrap(jax.value_and_grad(loss))
    for count in 0, 1, 3, 60:
        value, slope = step(jnp.asarray(bank[:8]), ids < count)
        assert np.isfinite(slope).all()
        assert_allclose(loss(bank[:8], ids < count), value, rtol=1e-4, atol=1e-6)
        assert (value > 0) == (count > 1)
