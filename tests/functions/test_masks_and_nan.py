"""A masked row may hold anything, and under a trace a NaN in any other row shows in the result."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc

RNG = np.random.default_rng(0)
X, QUERIES = (RNG.normal(size=(n, 3)).astype(np.float32) for n in (150, 12))
Y, PRESENT = np.arange(150, dtype=np.int32) % 3, np.arange(150) % 5 < 4
SOFT = {"k": None, "weights": "exponential", "bandwidth": 0.5, "n_classes": 3, "log": True}


def padded(values, fill):
    return np.where(PRESENT.reshape(-1, *[1] * (values.ndim - 1)), values, values.dtype.type(fill))


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("sample_weight", [1.0, [1, 2, 3]])
def test_a_masked_row_has_no_vote_whatever_its_weight(run, sample_weight):
    vote = partial(ihc.knn_vote, k=1, n_classes=2, sample_weight=np.array(sample_weight))
    given = np.float32([[5], [6], [99]]), np.int32([1, 1, 1]), np.float32([[0]])
    assert_array_equal(run(vote)(*given, where=np.array([True, True, False])), [[0, 1]])


def everything(X, y, present, metric):
    spheres = ihc.fit_spheres(X, y, n_classes=3, metric=metric, where=present)
    return {
        "classes": ihc.classify(spheres, QUERIES),
        "scores": ihc.class_scores(spheres, QUERIES, temperature=0.5),
        "nearest": ihc.nearest(X, QUERIES, k=3, metric=metric, where=present)[0],
        "votes": ihc.knn_vote(X, y, QUERIES, metric=metric, where=present, **SOFT),
    }


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=pytest.mark.slow)])
def test_padding_may_hold_anything(metric):
    def loss(X, y, present):
        found = everything(X, y, present, metric)
        return sum(found[name].sum() for name in ("scores", "nearest", "votes")), found

    slopes = jax.jit(jax.grad(loss, has_aux=True))
    expected = everything(X[PRESENT], Y[PRESENT], None, metric)
    clean = slopes(padded(X, 0), padded(Y, 0), PRESENT)[0]
    for fill, label in (np.nan, -1), (np.inf, 99), (3e38, 0):
        given = padded(X, fill), padded(Y, label), PRESENT
        found, traced = slopes(*given)
        # A GPU adds up a gradient in any order.
        assert_allclose(found, clean, rtol=0, atol=1e-6 * (jax.default_backend() != "cpu"))
        for answers in traced, everything(*given, metric):
            jax.tree.map(partial(assert_allclose, atol=1e-4), answers, expected)
    assert np.isfinite(clean).all() and not clean[~PRESENT].any()


def test_constant_rows_with_a_traced_mask():
    rows = padded(X, np.nan)
    found = jax.jit(lambda where: ihc.nearest(rows, QUERIES, k=2, where=where))(PRESENT)
    jax.tree.map(
        partial(assert_allclose, rtol=1e-6), found, ihc.nearest(rows, QUERIES, k=2, where=PRESENT)
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_an_empty_slot_may_hold_anything(metric):
    spheres = ihc.fit_spheres(X, Y, where=PRESENT, metric=metric)
    spoilt = spheres._replace(
        **{
            name: padded(np.asarray(getattr(spheres, name)), np.nan)
            for name in ("centers", "radii")
        }
    )
    for classify in ihc.classify, jax.jit(ihc.classify):
        assert_array_equal(classify(spoilt, QUERIES), ihc.classify(spheres, QUERIES))


def floats(X, queries, metric):
    spheres = ihc.fit_spheres(X, Y, n_classes=3, metric=metric)
    return [
        ihc.nearest(X, queries, k=2, metric=metric)[0],
        ihc.class_scores(spheres, queries),
        ihc.class_scores(spheres, queries, temperature=0.5),
        ihc.knn_vote(X, Y, queries, metric=metric, n_classes=3),
        ihc.knn_vote(X, Y, queries, metric=metric, **SOFT),
    ], ihc.pairwise(queries, X, metric=metric)


QUICK = ["euclidean", "chebyshev"]
OTHERS = ["manhattan", "canberra", "minkowski_d", "cosine", "spearman", "hamming", "jaccard"]


@pytest.mark.parametrize(
    "metric", QUICK + [pytest.param(m, marks=pytest.mark.slow) for m in OTHERS]
)
def test_under_jit_a_nan_spoils_just_what_depends_on_it(metric):
    run, rows, queries = jax.jit(floats, static_argnums=2), X.copy(), QUERIES.copy()
    rows[7, 0] = queries[4, 1] = np.nan
    results, matrix = run(X, queries, metric)
    for found in *results, matrix:
        assert np.isnan(found[4]).all() and not np.isnan(np.delete(found, 4, 0)).any()
    results, matrix = run(rows, QUERIES, metric)
    assert all(np.isnan(found).all() for found in results)
    assert_array_equal(np.isnan(matrix).nonzero()[1], [7] * len(QUERIES))


def test_under_jit_a_nan_spoils_the_loss():
    loss = jax.jit(lambda X: ihc.leave_one_out_loss(ihc.knn_vote(X, Y, **SOFT), Y))
    assert np.isfinite(loss(X)) and np.isnan(loss(padded(X, np.nan)))


@pytest.mark.parametrize("metric", QUICK)
def test_under_jit_a_nan_shows_in_a_stream(metric):
    update = jax.jit(ihc.stream.update)
    state = update(ihc.stream.init(4, 3, 2, metric=metric), X[0], 0)[0]
    assert np.isnan(update(state, jnp.array([1, np.nan, 1]), 1)[1].distance)
