"""The core on its own, against NumPy: its short cuts change no answer, whatever the data."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_knn
from numpy.testing import assert_allclose, assert_array_equal

from ihc_jax.core import knn, metrics, spheres
from ihc_jax.core.search import EMPTY, Embedding, Rows, nearest, search, soft_sweep, sweep

KINDS = ["smooth", "grid", "offset", "far clusters", "huge", "tiny", "copies"]


def table(kind, rng, dtype, n=700, m=90, width=5):
    """Return rows, their classes and queries, on which a product cancels, overflows or ties."""
    X, most = rng.normal(size=(n + m, width)), float(np.finfo(dtype).max)
    X = {
        "smooth": X,
        "grid": X.round(),
        "offset": X + 3e4,
        "far clusters": X + 1e4 * (np.arange(n + m) % 2)[:, None],
        "huge": X * most**0.9,
        "tiny": X * most**-0.7,
        "copies": X[rng.integers(0, 9, n + m)],
    }[kind].astype(dtype)
    return X[:n], rng.integers(0, 3, n).astype(np.int32), X[n:]


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "canberra", "chebyshev", "minkowski"])
@pytest.mark.parametrize("width", [3, 16, 29])
@pytest.mark.first_is_quick
def test_a_formula_gives_the_same_in_numpy_and_in_a_sweep(name, width, rng, dtype):
    X, _, queries = table("smooth", rng, dtype, width=width)
    metric = partial(getattr(metrics, name), **({"p": 3.5} if name == "minkowski" else {}))
    expected = reference.distances(queries, X, name, 3.5)
    swept = jax.jit(partial(sweep, lambda distances: distances, metric))(Rows(X), Rows(queries))
    for found in metric(queries[:, None], X), swept:
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("k", "width"), [(1, 5), (7, 5), (7, 40)])
def test_nearest_by_the_product_is_exact(k, width, rng, dtype):
    find = jax.jit(partial(nearest, metrics.euclidean, k=k, embedding=Embedding()))
    for kind in KINDS:
        X, y, queries = table(kind, rng, dtype, width=width)
        groups = np.where(np.arange(len(X)) % 11, y, EMPTY).astype(np.int32)
        d = reference.distances(queries, X, "euclidean")
        d[(groups == EMPTY) | (groups == y[: len(queries), None])] = np.inf
        distances, rows = find(Rows(X, groups), Rows(queries, y[: len(queries)]))
        close = {"rtol": 8 * np.finfo(dtype).eps, "err_msg": kind}
        assert_allclose(distances, np.sort(d)[:, :k], **close)
        assert_allclose(np.take_along_axis(d, np.asarray(rows), 1), distances, **close)
        if kind in ("grid", "copies"):
            assert_array_equal(rows, d.argsort(stable=True)[:, :k])


@pytest.mark.parametrize("ties", ["vote", "last"])
def test_a_search_with_pulls_decides_as_the_reference_does(ties, rng, dtype):
    @jax.jit
    def classify(X, y, pulls, queries):
        band = spheres.tie_band(X.dtype, X.shape[1])
        rule = partial(spheres.decide, class_counts=jnp.bincount(y, length=3), band=band, ties=ties)
        order = jnp.arange(len(X), dtype=np.int32)
        rows = Rows(X, data={"pulls": pulls, "labels": y, "order": order})
        return search(rule, metrics.euclidean, rows, Rows(queries), 1, pulls, Embedding())[0].label

    eps = np.finfo(dtype).eps
    for kind in KINDS:
        X, y, queries = table(kind, rng, dtype)
        gaps = np.where(y[:, None] != y, reference.distances(X, X, "euclidean"), np.inf)
        radii = spheres.radius(gaps.min(1)).astype(dtype)
        for gravity in 2, -1:
            given = reference.distances(queries, X, "euclidean"), y, radii, gravity, ties, eps
            narrow, wide = (reference.classify(*given, width=w) for w in reference.edges(eps, 5))
            found = np.asarray(classify(X, y, gravity * radii, queries))
            assert_array_equal(found[narrow == wide], wide[narrow == wide], kind)
            assert np.mean(narrow == wide) > 0.9


def test_soft_minima_stay_within_a_thousandth_of_the_temperature(rng, dtype):
    @jax.jit
    def scores(X, y, queries, temperature):
        def rule(distances, labels):
            found = spheres.soft_minima(distances, labels, 3, temperature)
            return found, jnp.full_like(found[0], temperature)

        rows = Rows(X, data={"labels": y})
        return soft_sweep(rule, metrics.euclidean, rows, Rows(queries), Embedding())[0]

    for kind in KINDS:
        X, y, queries = table(kind, rng, dtype)
        d = reference.distances(queries, X, "euclidean")
        for temperature in np.quantile(d, 0.3) * np.array([0.01, 1]):
            own = [-d[:, y == code] / temperature for code in range(3)]
            expected = np.stack([np.logaddexp.reduce(one, 1) for one in own], 1)
            found = scores(X, y, queries, dtype.type(temperature)) / dtype.type(temperature)
            assert_allclose(found, -expected, atol=1e-3 if dtype == np.float32 else 1e-7)


@pytest.mark.parametrize("weighting", ["uniform", "distance", "gaussian"])
def test_votes_share_the_kth_place(weighting, rng, dtype):
    X, _, queries = table("grid", rng, dtype, n=60, m=30)
    d, eps = reference.distances(queries, X, "euclidean"), np.finfo(dtype).eps
    block, band = d.T.astype(dtype), spheres.tie_band(dtype, 5)
    with np.errstate(all="ignore"):
        parts = knn.places(block, np.sort(block, 0)[4], 5, band)
        found = knn.votes(block, parts, weighting, dtype.type(2), band).T
    expected = reference_knn.votes(d, 5, eps, weighting, 2, "vote", 1)
    assert_allclose(*(v / v.sum(1, keepdims=True) for v in (found, expected)), atol=100 * eps)


def test_under_vmap_an_unsafe_episode_is_redone_and_the_others_are_kept(rng):
    episodes = [table(kind, rng, np.float32, n=40, m=9) for kind in KINDS]
    X, _, queries = map(np.stack, zip(*episodes, strict=True))
    find = partial(nearest, metrics.euclidean, k=3, embedding=Embedding())
    found = jax.jit(jax.vmap(find))(Rows(X), Rows(queries))[0]
    expected = [np.sort(reference.distances(q, x, "euclidean"))[:, :3] for x, _, q in episodes]
    assert_allclose(found, expected, rtol=1e-6)


def test_one_query_for_each_episode_is_summed_rightly(rng):
    """JAX 0.10 miscompiles some sums of a mapped product of a matrix and a vector."""
    X, queries = (rng.normal(size=(64, n, 48)).astype(np.float32) for n in (300, 1))

    def total(X, query):
        def rule(distances):
            return distances.sum(0), jnp.ones_like(distances[0])

        return soft_sweep(rule, metrics.euclidean, Rows(X), Rows(query), Embedding())[0][0]

    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(total, 1)))(X, queries)
    distances = np.linalg.norm(queries - X, axis=2, keepdims=True)
    assert_allclose(found, distances.sum((1, 2)), rtol=1e-5)
    assert_allclose(slopes[:, 0], ((queries - X) / distances).sum(1), atol=1e-3)
