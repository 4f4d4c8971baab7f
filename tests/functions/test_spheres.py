"""Eq. 1, Eq. 2 and the tie rules, as pure functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.core.search import EMPTY, Rows
from ihc_jax.models.folds import fold_distances, fold_tiles


@pytest.mark.parametrize(
    ("metric", "ties"),
    list(zip(reference.PAPER_METRICS, ["vote", "first", "last", "vote", "last"], strict=True)),
)
def test_radii_and_decisions_follow_the_reference(metric, ties, dtype, rng):
    """Thirds on a grid tie often, and are not exact in binary."""
    X = (rng.integers(0, 5, (450, 5)) / 3).astype(dtype)
    X, queries, y = X[:330], X[250:], rng.choice(4, 330, p=[0.6, 0.2, 0.15, 0.05])
    spheres = ihc.fit_spheres(X, y, metric=metric)
    radii, eps = reference.radii(reference.distances(X, X, metric), y), np.finfo(dtype).eps
    assert spheres.radii.dtype == dtype
    assert_allclose(spheres.radii, radii, rtol=8 * eps)
    accuracy = rng.choice([0.5, 1], 330).astype(dtype)
    d = reference.distances(queries, X, metric)
    for gravity in (0, 1, 2.5):
        found = ihc.classify(
            spheres._replace(accuracy=accuracy), queries, gravity=gravity, ties=ties
        )
        assert_array_equal(found, reference.classify(d, y, radii, gravity, ties, eps, accuracy))


def test_ties_are_not_chained():
    """The second row ties with the first and the third with the second, but not with the first."""
    X = 1 + np.float32([[0], [3], [6]]) * np.finfo(np.float32).eps
    spheres = ihc.fit_spheres(X, [0, 1, 2])
    assert ihc.classify(spheres, [[0]], gravity=0, ties="last").tolist() == [1]


def test_a_level_vote_goes_to_the_larger_class_and_then_to_the_first():
    assert ihc.classify(ihc.fit_spheres([[0], [2], [9]], [0, 1, 1]), [[1]], gravity=0) == 1
    assert ihc.classify(ihc.fit_spheres([[0], [2]], [1, 0]), [[1]], gravity=0) == 0


def test_they_work_under_jit_and_vmap():
    @jax.jit
    def predict(X, y, gravities):
        spheres = ihc.fit_spheres(X, y, n_classes=3)
        return spheres.radii, jax.vmap(lambda g: ihc.classify(spheres, [[6]], gravity=g))(gravities)

    radii, codes = predict(jnp.array([[11], [0], [10]]), jnp.array([2, 0, 1]), jnp.array([0, 1]))
    assert (radii.tolist(), codes.tolist()) == ([0.5, 5, 0.5], [[1], [0]])


def test_models_can_be_stacked_and_radii_differentiated():
    X, y = jnp.array([[[0.0], [4]], [[4.0], [0]]]), np.array([0, 1])
    stacked = jax.vmap(lambda X: ihc.fit_spheres(X, y))(X)
    assert jax.vmap(lambda s: ihc.classify(s, [[1]]))(stacked).tolist() == [[0], [1]]
    assert jax.grad(lambda X: ihc.fit_spheres(X, y).radii.sum())(X[0]).tolist() == [[-1], [1]]


def test_spheres_keep_their_own_copy_of_the_rows():
    X = np.zeros((16, 4), np.float32)
    spheres = ihc.fit_spheres(X, np.arange(16))
    X += 1
    assert not spheres.centers.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: ihc.fit_spheres([[0], [1]], [0]), "one code for each"),
        (lambda s: ihc.fit_spheres([[0], [1]], [0, -1]), "codes from 0"),
        (lambda s: ihc.fit_spheres([[0], [1]], [0, 2], n_classes=2), "codes from 0 to 1"),
        (lambda s: ihc.fit_spheres([[0], [1]], [0.5, 1]), "integer class codes"),
        (lambda s: ihc.fit_spheres(np.zeros((0, 1)), []), "no rows"),
        (lambda s: jax.jit(ihc.fit_spheres)(np.eye(2), np.arange(2)), "n_classes is required"),
        (lambda s: ihc.classify(s, [[0, 1]]), "queries has 2 features"),
        (lambda s: ihc.classify(s, [[np.nan]]), "NaN at row 0"),
        (lambda s: ihc.classify(s, [[0]], ties="random"), "ties must be one of"),
        (lambda s: ihc.classify(s, [[0]], gravity=np.nan), "gravity must be one finite"),
        (lambda s: ihc.classify(s, [[0]], gravity=np.ones(2)), "gravity must be one finite"),
        (lambda s: ihc.classify(s.centers, [[0]]), "fit_spheres"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ihc.fit_spheres([[0], [1]], [0, 1]))


def test_a_folds_distances_follow_the_reference_however_the_classes_fill_the_tiles(dtype, rng):
    X, queries = np.split((rng.integers(0, 9, (576, 3)) / 3).astype(dtype), [448])
    between, close = reference.distances(X, X, "manhattan"), {"rtol": 8 * np.finfo(dtype).eps}
    measure = jax.jit(lambda tiles: fold_distances(ihc.metrics.Manhattan(), tiles, len(X)))
    for sizes in ([400], [399, 1], [1, 447], [128, 64, 192], [3, 200, 2, 60], [2, 1], [1] * 400):
        y = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        rows, n = Rows(X, np.pad(y, (0, len(X) - len(y)), constant_values=EMPTY)), len(y)
        gaps, distances = measure(fold_tiles(rows, queries))
        assert_allclose(gaps[:n] / 2, reference.radii(between[:n, :n], y), **close)
        assert_allclose(
            np.hstack(distances)[:n], reference.distances(X[:n], queries, "manhattan"), **close
        )
