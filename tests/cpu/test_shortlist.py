"""Lower bounds never exceed the true distance, and a shortlist never changes an answer."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import ihc_jax as ihc
from ihc_jax.cpu.bounds import lower_bound
from ihc_jax.metrics import Chebyshev, Euclidean, Manhattan, Minkowski


@jax.jit
def between(bound, code):
    return bound(jax.tree.map(lambda a: a.T, code), code)


def hard_data(rng, n, width, dtype):
    """Yield data on which fast formulas lose precision, overflow or underflow."""
    noise, huge = rng.normal(size=(n, width)), float(np.finfo(dtype).max)
    halves = np.where(rng.random((n, 1)) < 0.5, -1, 1)
    for X in (
        noise,
        noise + 1e5,
        noise + 1e4 * halves,
        noise * huge**0.9,
        noise * huge**-0.8,
        noise * huge ** rng.uniform(-0.8, 0.9, (n, 1)),
        noise * 1e3 ** rng.normal(size=width),
        rng.standard_cauchy((n, width)),
        rng.integers(0, 2, (n, width)),
        noise * (np.arange(n)[:, None] > 0.9 * n),
    ):
        yield X.astype(dtype)


@pytest.mark.parametrize(
    ("make", "name", "p", "width"),
    [
        (Euclidean, "euclidean", 2, 3),
        (Euclidean, "euclidean", 2, 200),
        (Manhattan, "manhattan", 1, 17),
        (Manhattan, "manhattan", 1, 5),
        (Chebyshev, "chebyshev", 1, 20),
        (lambda weights: Minkowski(30, weights=weights), "minkowski", 30, 6),
        (lambda weights: Minkowski(3, weights=weights), "minkowski", 3, 4),
        (lambda weights: Minkowski(1.5, weights=weights), "minkowski", 1.5, 2),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.first_is_quick
def test_a_lower_bound_holds_and_is_close(make, name, p, width, weighted, dtype, rng):
    weights = rng.uniform(0, 50, width) if weighted else None
    metric = make(weights=weights)._ready(width, dtype)

    def bounds(X):
        lower = lower_bound(metric, X[:27])
        return between(lower.bound, lower.encode(X)).astype(dtype) * lower.unit

    for i, X in enumerate(hard_data(rng, 64, width, dtype)):
        true = reference.distances(X, X, name, p, 1 if weights is None else weights)
        with np.errstate(all="ignore"):
            found = np.asarray(bounds(X))
        assert np.all(found <= true * (1 + np.finfo(dtype).eps)), i
        if i == 0:
            assert np.median(found[true > 0] / true[true > 0]) > 0.9


@pytest.mark.parametrize(
    ("metric", "width", "precision"),
    [("euclidean", 13, np.float32), ("manhattan", 17, np.float64), ("chebyshev", 9, np.float32)],
)
@pytest.mark.first_is_quick
def test_large_models_give_the_reference_answers(metric, width, precision, rng):
    """At 4,100 rows, fitting and predicting go by shortlist, with all rows as the fallback."""

    def measure(a, b):
        scale = 2.0 ** np.floor(np.log2(np.abs(b).max()))
        return scale * cdist(
            np.float64(a) / scale, np.float64(b) / scale, metric.replace("manhattan", "cityblock")
        )

    eps = np.finfo(precision).eps
    for i, data in enumerate(hard_data(rng, 4200, width, precision)):
        if i in (1, 4, 5, 6):
            continue
        X, queries, y = data[100:], data[:100], rng.choice(3, 4100, p=[0.8, 0.15, 0.05])
        model = ihc.IHCClassifier(metric).fit(X, y)
        radii = [measure(X[j : j + 1], X[y != y[j]]).min() / 2 for j in range(0, 4100, 41)]
        assert_allclose(model.radii_[::41], radii, rtol=16 * eps)
        for gravity in (0, 1, -3):
            arguments = measure(queries, X), y, np.float64(model.radii_), gravity, "vote", eps
            narrow, wide = (
                reference.classify(*arguments, width=w) for w in reference.edges(eps, width)
            )
            found = model.set_params(gravity=gravity).predict(queries)
            assert_array_equal(found[narrow == wide], wide[narrow == wide])
            assert np.mean(narrow == wide) > 0.9
