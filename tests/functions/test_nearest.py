"""Nearest neighbours are exact, and equal distances go by row index."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc


def check(found, d, k):
    indices = np.argsort(d, axis=1, kind="stable")[:, :k]
    assert_array_equal(found[1], indices)
    assert_allclose(found[0], np.take_along_axis(d, indices, axis=1), rtol=1e-6)


@pytest.mark.parametrize("k", [5, 70])
def test_equal_distances_go_by_index_across_tiles(k, dtype, rng):
    X = rng.integers(0, 4, (700, 6)).astype(dtype)
    d = reference.distances(X, X, "euclidean")
    np.fill_diagonal(d, np.inf)
    check(ihc.nearest(X, k=k), d, k)


def test_a_large_search_is_exact_with_ties_and_without(rng):
    X = np.concatenate([rng.integers(0, 3, (2500, 5)), rng.integers(9, 999, (2500, 5))])
    queries = X[::17] + 1
    found = ihc.nearest(X, queries, k=10, metric="manhattan")
    check(found, reference.distances(queries, X, "manhattan"), 10)


def test_a_row_is_left_out_and_its_duplicate_is_not():
    distances, indices = ihc.nearest([[2], [2], [9]])
    assert (distances.tolist(), indices.tolist()) == ([[0], [0], [7]], [[1], [0], [0]])


def test_padding_never_wins_even_against_an_overflowed_distance():
    distances, indices = ihc.nearest(np.float32([[3e38], [-3e38]]))
    assert (distances.tolist(), indices.tolist()) == ([[np.inf], [np.inf]], [[1], [0]])


def test_it_works_under_jit_vmap_and_grad(rng):
    batch = rng.normal(size=(3, 20, 2)).astype(np.float32)
    found = jax.jit(jax.vmap(lambda X: ihc.nearest(X, batch[0], k=2)))(batch)
    for i, X in enumerate(batch):
        check((found[0][i], found[1][i]), reference.distances(batch[0], X, "euclidean"), 2)
    gradient = jax.grad(lambda q: ihc.nearest([[0.0, 0], [9, 9]], q)[0].sum())
    assert_allclose(gradient(jnp.array([[3.0, 4], [9, 9]])), [[0.6, 0.8], [0, 0]], rtol=1e-6)


def test_constants_inside_jit_are_searched_too():
    assert jax.jit(lambda: ihc.nearest(np.eye(3), np.eye(3))[1])().tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 3}, "k=3 but X has n_samples=3 rows, and each query leaves its own out"),
        ({"k": 5, "queries": [[0]]}, "k=5 but X has n_samples=3"),
        ({"k": 0}, "at least 1"),
        ({"k": 1.5}, "integer"),
        ({"metric": lambda x, y: jnp.sqrt(x - y).sum()}, "metric returned NaN"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ihc.nearest([[1], [2], [3]], **arguments)
