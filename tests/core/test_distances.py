"""The paper's metrics give the direct formula's result, at any scale."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.metrics import Canberra, Chebyshev, Euclidean, Manhattan, Minkowski

CASES = [(name, 2) for name in reference.PAPER_METRICS] + [
    ("minkowski", p) for p in (0.5, 2.5, 3, 8, 60, 1000)
]


def close(found, expected, dtype):
    assert found.dtype == dtype
    assert_allclose(found, expected, rtol=16 * np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize(("metric", "p"), CASES)
def test_any_scale_and_offset(metric, p, dtype, rng):
    """One call holds huge, tiny and offset rows, so no single scale can serve it."""
    huge = float(np.finfo(dtype).max) ** 0.9
    parts = [rng.normal(size=(8, 5)) * scale for scale in (1, huge, huge**-0.8, 1e6, 1e-6)]
    X = np.concatenate([*parts, rng.normal(size=(8, 5)) + 5e4]).astype(dtype)
    close(ihc.pairwise(X, metric=metric, p=p), reference.distances(X, X, metric, p), dtype)


@pytest.mark.parametrize("metric", reference.PAPER_METRICS)
@pytest.mark.first_is_quick
def test_tiles_of_many_features_with_ragged_edges(metric, dtype, rng):
    X, Y = rng.normal(size=(150, 27)).astype(dtype), rng.normal(size=(301, 27)).astype(dtype)
    Y[:50] = X[:50]
    X[100:] *= float(np.finfo(dtype).max) ** 0.7
    close(ihc.pairwise(X, Y, metric=metric), reference.distances(X, Y, metric), dtype)


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        (Euclidean, "euclidean"),
        (Manhattan, "manhattan"),
        (Chebyshev, "chebyshev"),
        (Canberra, "canberra"),
        (lambda weights: Minkowski(3, weights=weights), "minkowski"),
    ],
)
def test_weights_multiply_each_term(metric, name, rng):
    X, weights = rng.normal(size=(260, 19)).astype(np.float32), rng.integers(0, 4, 19)
    found = ihc.pairwise(X, metric=metric(weights=list(weights)))
    close(found, reference.distances(X, X, name, 3, weights), np.float32)


@pytest.mark.parametrize(
    ("rows", "query", "options", "expected"),
    [
        ([[50003], [50001]], [50000], {}, [3, 1]),
        ([[3e6], [2e6]], [0], {"metric": "minkowski", "p": 60}, [3e6, 2e6]),
        ([[3e-6], [2e-6]], [0], {"metric": "minkowski", "p": 60.0}, [3e-6, 2e-6]),
        (
            [[1, 1], [2e-3, 0], [1e-3, 0]],
            [0, 0],
            {"metric": Minkowski(60)},
            [2 ** (1 / 60), 2e-3, 1e-3],
        ),
        ([[4, 1], [0, 3], [0, -1]], [0, 1], {"metric": "canberra"}, [1, 0.5, 1]),
        ([[3e38], [2e38]], [2e38], {"metric": "canberra"}, [0.2, 0]),
        ([[3e38], [2e38]], [0], {}, [3e38, 2e38]),
        ([[3e38], [2e38]], [0], {"metric": Minkowski(60)}, [3e38, 2e38]),
        ([[3e38], [-3e38]], [-3e38], {}, [np.inf, 0]),
        ([[3, 7], [1, 2]], [0, 0], {"metric": Minkowski(1e12)}, [7, 2]),
        ([[3, 7], [1, 2]], [0, 0], {"metric": Minkowski(np.inf)}, [7, 2]),
    ],
)
def test_known_answers_in_float32(rows, query, options, expected):
    close(ihc.pairwise(np.float32([query]), np.float32(rows), **options)[0], expected, np.float32)


def test_unsigned_integers_do_not_wrap():
    assert ihc.pairwise(np.uint8([[10]]), np.uint8([[200], [9]])).tolist() == [[190, 1]]


def test_the_diagonal_is_exactly_zero(rng):
    assert not np.diag(ihc.pairwise(rng.random((512, 64), np.float32))).any()


def test_equal_euclidean_distances_are_equal_to_the_bit():
    assert ihc.pairwise([[0, 0]], [[15, 20], [7, 24], [25, 0]]).tolist() == [[25, 25, 25]]


@pytest.mark.parametrize(("metric", "p"), CASES[:7])
def test_gradients_are_finite_at_zero_and_right_elsewhere(metric, p):
    X = np.array([[0, 0, 0], [0, 0, 0], [1, 2.2, -3], [0.3, 0.5, 0.9]])
    step = np.zeros_like(X)
    step[3, 2] = 1e-6
    with jax.enable_x64():
        gradient = jax.grad(lambda X: ihc.pairwise(X, metric=metric, p=p).sum())(X)
    above, below = (reference.distances(Z, Z, metric, p).sum() for Z in (X + step, X - step))
    assert np.isfinite(np.asarray(gradient)).all()
    assert np.asarray(gradient)[3, 2] == pytest.approx((above - below) / 2e-6, rel=1e-6)


def test_a_function_is_called_with_the_query_first(rng):
    X, Y = rng.normal(size=(2, 400, 9)).astype(np.float32)
    found = ihc.pairwise(X, Y, metric=lambda x, y: jnp.maximum(x - y, 0).sum())
    assert_allclose(found, np.maximum(X[:, None] - Y[None], 0).sum(axis=2), rtol=1e-6)


def test_metrics_never_share_compiled_code():
    trees = [jax.tree.structure(ihc.metrics.resolve(name)) for name in reference.PAPER_METRICS]
    assert all(a != b for a, b in itertools.combinations(trees, 2))


def test_no_rows_give_an_empty_matrix():
    assert_array_equal(ihc.pairwise(np.zeros((0, 2)), np.ones((3, 2))), np.zeros((0, 3)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1, 2], [3, np.nan]]}, "NaN at row 1, column 1"),
        ({"X": [[1, np.inf]]}, "infinity at row 0, column 1"),
        ({"X": jnp.ones((1, 1)), "Y": [[1e300]]}, "too large for float32"),
        ({"X": [1, 2]}, "reshape"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": [["a"]]}, "real numbers"),
        ({"X": [[1j]]}, "real numbers"),
        ({"X": np.ma.masked_equal([[1, 2]], 2)}, "NaN at row 0, column 1"),
        ({"Y": [[1]]}, "Y has 1 features but X has 2"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"metric": Manhattan}, "instance"),
        ({"metric": "minkowski", "p": 0}, "p must be a positive"),
        ({"metric": Manhattan(weights=[1, 2, 3])}, "one weight for each"),
        ({"metric": Manhattan(weights=[1, -2])}, "not negative"),
        ({"metric": lambda x, y: x - y}, "one number"),
        ({"metric": lambda x, y: np.abs(x - y)}, "wrong count"),
        ({"X": np.zeros((3_000_000, 1), np.float32)}, "ihc_jax.nearest"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ihc.pairwise(**{"X": [[1, 2]], **arguments})


@pytest.mark.parametrize("p", [3, 7, 40])
def test_a_distance_that_overflows_is_infinite(p, dtype):
    rows = np.array([[0.9], [-0.9]], dtype) * np.finfo(dtype).max
    assert ihc.pairwise(rows, p=p).tolist() == [[0, np.inf], [np.inf, 0]]
