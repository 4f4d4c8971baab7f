"""The filters skip rows and change no answer, on data made to break them.

Each test asserts which filter ran. The thresholds are lowered so that small data reaches each.
"""

import pickle

import jax
import numpy as np
import pytest
import reference
import reference_knn
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.cpu import search as _host
from ihc_jax.metrics import Canberra, Euclidean, Manhattan, Minkowski

N, M, WIDTH = 1500, 60, 3
WEIGHTS = np.array([30, 0, 0.2])


@pytest.fixture(params=["cells", "products", "tree", "bounded scan", "exact scan"])
def only(request, force, paths):
    """Force one filter, and return a check that it alone answered since the last check."""
    force(request.param)

    def ran(expected=request.param, is_product=True):
        assert paths == {"bounded scan" if expected == "products" and not is_product else expected}
        paths.clear()

    ran.name = request.param
    return ran


def table(kind, rng, dtype):
    """Return rows, their classes and queries."""
    X = rng.normal(size=(N + M, WIDTH))
    y = (X[:, 0] + 0.3 * rng.normal(size=N + M) > 0) + 1 * (X[:, 1] > 1)
    X = {
        "smooth": X,
        "offset": X + 3e4,
        "two offsets": X + 300 * (np.arange(N + M) % 2)[:, None],
        "grid": (2 * X).round() * 0.3,
        "huge": X * float(np.finfo(dtype).max) ** 0.9,
        "tiny": X * float(np.finfo(dtype).max) ** -0.7,
        "heavy tails": X / rng.random((N + M, 1)) ** 2,
    }[kind].astype(dtype)
    return X[:N], y[:N].astype(np.int32), X[N:]


def same_classes(found, d, y, radii, gravity, ties, dtype):
    """Compare with Eq. 2, but for the few queries with a gap at the very edge of the band."""
    arguments = d, y, np.float64(radii), gravity, ties, np.finfo(dtype).eps
    narrow, wide = (
        reference.classify(*arguments, width=width)
        for width in reference.edges(np.finfo(dtype).eps, WIDTH)
    )
    assert_array_equal(np.asarray(found)[narrow == wide], wide[narrow == wide])
    assert np.mean(narrow == wide) > 0.9


@pytest.mark.parametrize(
    "kind", ["smooth", "offset", "two offsets", "grid", "huge", "tiny", "heavy tails"]
)
@pytest.mark.first_is_quick
def test_radii_decisions_and_class_scores_at_any_gravity(kind, only, dtype, rng):
    X, y, queries = table(kind, rng, dtype)
    model, eps = ihc.IHCClassifier().fit(X, y), np.finfo(dtype).eps
    only()
    gaps = np.where(y[::10, None] != y, reference.distances(X[::10], X, "euclidean"), np.inf)
    assert_allclose(model.radii_[::10], gaps.min(axis=1) / 2, rtol=8 * eps)
    d = reference.distances(queries, X, "euclidean")
    for gravity, ties in (1, "vote"), (0, "last"), (-3, "first"), (2, "vote"), (7, "last"):
        model.set_params(gravity=gravity, ties=ties)
        same_classes(model.predict(queries), d, y, model.radii_, gravity, ties, dtype)
        only()
        pulls = gravity * np.float64(model.radii_)
        best = np.stack([(d - pulls)[:, y == c].min(axis=1) for c in range(3)], axis=1)
        found = model.decision_function(queries)
        only()
        assert np.all(
            np.abs(found + best)
            <= 300 * eps * (np.abs(best) + np.abs(pulls).max()) + np.finfo(dtype).tiny
        )
        assert_array_equal(found.argmax(axis=1), model.predict(queries))


@pytest.mark.parametrize("gravity", [1, -1, 2.5])
def test_hand_made_radii_and_huge_spheres_far_from_the_query(gravity, only, dtype, rng):
    X, y, queries = table("smooth", rng, dtype)
    X[:6] = 1000 * np.vstack([np.eye(3), -np.eye(3)])
    radii = rng.choice([0, 0.01, 0.3, np.inf], N).astype(dtype)
    radii[:6] = 999.2 / gravity  # Each reaches the queries from far away, and wins some of them.
    labels = np.where(np.arange(N) % 7 == 6, -1, y).astype(np.int32)  # Some slots are empty.
    counts = np.bincount(y).astype(np.int32)
    spheres = ihc.Spheres(X, labels, radii, np.ones(N), np.arange(N), counts, Euclidean())
    found, kept = ihc.classify(spheres, queries, gravity=gravity, ties="last"), labels >= 0
    only()
    d = reference.distances(queries, X[kept], "euclidean")
    same_classes(found, d, y[kept], radii[kept], gravity, "last", dtype)
    winners = (d - gravity * np.where(np.isinf(radii), 0, radii)[kept]).argmin(axis=1)
    assert 5 < np.sum(winners < 6) < M


@pytest.mark.parametrize(
    ("metric", "name", "p", "weights"),
    [
        (Euclidean(weights=WEIGHTS), "euclidean", 2, WEIGHTS),
        (Manhattan(weights=WEIGHTS), "manhattan", 1, WEIGHTS),
        (Minkowski(3, weights=WEIGHTS), "minkowski", 3, WEIGHTS),
        (Canberra(weights=WEIGHTS), "canberra", 1, WEIGHTS),
        ("chebyshev", "chebyshev", 1, 1),
        (Minkowski(40), "minkowski", 40, 1),
        (Minkowski(0.5), "minkowski", 0.5, 1),
    ],
)
@pytest.mark.first_is_quick
def test_weights_and_orders(metric, name, p, weights, only, dtype, rng):
    for kind in ("smooth", "grid"):
        X, y, queries = table(kind, rng, dtype)
        d = reference.distances(queries, X, name, p, weights)
        model = ihc.IHCClassifier(metric).fit(X, y)
        same_classes(model.predict(queries), d, y, model.radii_, 1, "vote", dtype)
        found = ihc.nearest(X, queries, k=7, metric=metric)[0]
        assert_allclose(found, np.sort(d)[:, :7], rtol=32 * np.finfo(dtype).eps)
        # Below p = 1 there is no triangle inequality, and so no bound but a box's.
        only("exact scan" if p < 1 and only.name != "tree" else only.name, p == 2)


@pytest.mark.parametrize(("k", "ties"), [(1, "vote"), (6, "vote"), (6, "last"), (20, "first")])
def test_votes_on_a_grid_of_ties(k, ties, only, dtype, rng):
    X, y, queries = table("grid", rng, dtype)
    d, eps = reference.distances(queries, X, "euclidean"), np.finfo(dtype).eps
    for weights, own in ("uniform", None), ("distance", rng.uniform(0.5, 2, N)):
        votes = reference_knn.votes(d, k, eps, weights, None, ties, 1 if own is None else own)
        winners, shares = reference_knn.elect(d, votes, y, eps, ties)
        model = ihc.KNNClassifier(k, weights=weights, ties=ties).fit(X, y, own)
        assert_allclose(model.predict_proba(queries), shares, atol=2000 * eps)
        assert_array_equal(model.predict(queries), winners)
        only()


@pytest.mark.parametrize("k", [1, 23])
@pytest.mark.first_is_quick
def test_equal_distances_go_by_index_and_a_row_is_left_out(k, only, dtype, rng):
    X = rng.integers(0, 9, (N, WIDTH)).astype(dtype)
    d = np.abs(X[:, None] - X[None]).sum(axis=2) + np.diag(np.full(N, np.inf))
    assert_array_equal(ihc.nearest(X, k=k, metric="manhattan")[1], d.argsort(stable=True)[:, :k])
    only(is_product=False)


def test_one_query_gets_the_answer_of_a_batch(only, paths, rng):
    X, y, queries = table("grid", rng, np.float64)
    model = ihc.IHCClassifier().fit(np.tile(X, (2, 1)), np.tile(y, 2))
    expected = model.explain(queries)
    for i in range(0, M, 12):
        assert_array_equal(model.explain(queries[i : i + 1]), expected[i : i + 1])
    assert only.name in paths  # One query is too few for cells.


def test_a_radius_that_was_guessed_too_small_is_tried_again(only, monkeypatch, rng):
    for module in ("_scan", "_tree"):
        monkeypatch.setattr(f"ihc_jax.cpu.{module[1:]}.guess_radii", lambda scores, _: scores)
    X, y, queries = table("grid", rng, np.float32)
    model = ihc.IHCClassifier().fit(X, y)
    d = reference.distances(queries, X, "euclidean")
    same_classes(model.predict(queries), d, y, model.radii_, 1, "vote", np.float32)
    only()


def test_crowded_shortlists_are_split_and_still_exact(only, monkeypatch, rng):
    monkeypatch.setattr(_host, "MOST_PAIRS", 4000)
    X, y = rng.integers(0, 2, (N, WIDTH)).astype(float), rng.integers(0, 2, N)
    expected = [y[(row == X).all(axis=1)].mean() for row in X[:M]]
    assert_allclose(ihc.KNNClassifier(3).fit(X, y).predict_proba(X[:M])[:, 1], expected)
    only()


@pytest.mark.parametrize("name", ["cosine", "correlation", "spearman", "mahalanobis", "hvdm"])
@pytest.mark.first_is_quick
def test_the_bounds_of_other_metrics(name, force, paths, rng):
    force("bounded scan")
    X = (rng.normal(size=(N + M, 9)) + 20).astype(np.float32)
    metric = ihc.metrics.resolve(name).fit(X, np.arange(N + M) % 2)
    expected = np.sort(ihc.pairwise(X[N:], X[:N], metric=metric))[:, :4]
    assert_allclose(ihc.nearest(X[:N], X[N:], k=4, metric=metric)[0], expected, rtol=1e-4)
    assert paths == {"bounded scan"}


@pytest.mark.parametrize(
    ("width", "path"), [(2, "SciPy's tree"), (5, "cells"), (40, "bounded scan")]
)
def test_a_probe_of_the_data_chooses_the_filter(width, path, paths, rng):
    X = rng.normal(size=(12_000, width))
    distances, _ = ihc.KNNClassifier(3).fit(X, X[:, 0] > 0).kneighbors()
    expected = np.sort(reference.distances(X[::600], X, "euclidean"))[:, 1:4]
    assert_allclose(distances[::600], expected)
    assert paths == {path}
    paths.clear()
    ihc.fit_spheres(X, X[:, 0] > 0)  # SciPy's boxes know no classes.
    assert paths == {path.removeprefix("SciPy's ")}


def test_a_large_k_needs_no_look_at_all_rows(paths, rng):
    X = rng.integers(0, 50, (6000, 20)).astype(np.float32)
    d = reference.distances(X[:M] + 1, X, "manhattan")
    found = ihc.nearest(X, X[:M] + 1, k=1000, metric="manhattan")[1]
    assert_array_equal(found, d.argsort(stable=True)[:, :1000])
    assert "all rows" not in paths


def test_under_jit_a_shortlist_gives_the_same_answers(dtype, rng):
    X = rng.normal(size=(4400, 4)).astype(dtype) + 100
    X[:2000] = X[:2000].round()
    y, radii = rng.integers(0, 3, 4300).astype(np.int32), rng.random(4300).astype(dtype) ** 8
    spheres = ihc.fit_spheres(X[100:], y)._replace(radii=radii)
    compiled, d = jax.jit(ihc.classify), reference.distances(X[:100], X[100:], "euclidean")
    for gravity in (0.0, 1.0, -3.0, 5.0):
        found = compiled(spheres, X[:100], gravity=gravity)
        same_classes(found, d, y, radii, gravity, "vote", dtype)


def test_one_compilation_serves_every_size_k_and_rule(compilations, rng):
    X, y = rng.normal(size=(9000, 21)), rng.integers(0, 3, 9000)
    ihc.IHCClassifier().fit(X[:5000], y[:5000])
    assert len(compilations) <= 2
    compilations.clear()
    ihc.IHCClassifier(gravity=2, ties="last").fit(X, y).explain(X[:700])
    ihc.KNNClassifier(7, weights="gaussian").fit(X[:7000], y[:7000]).predict_proba(X[7000:])
    ihc.KNNRegressor(2).fit(X, X[:, 0]).kneighbors()
    assert not compilations


def test_a_pickle_holds_no_layout_of_the_rows(rng):
    X = rng.normal(size=(9000, 2))
    model = ihc.IHCClassifier().fit(X, X[:, 0] > 0)
    assert len(pickle.dumps(model)) < 3 * X.nbytes
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), X[:, 0] > 0)


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", ["smooth", "offset", "grid", "heavy tails", "huge", "tiny"])
def test_scipys_tree_changes_no_answer(kind, name, force, paths, dtype, rng):
    X, y, queries = table(kind, rng, dtype)
    X[100:130] = X[0]  # More copies than there are neighbours
    queries[0] = X[0]

    def answers():
        neighbours = ihc.NearestNeighbors(6, metric=name).fit(X)
        vote = ihc.KNNClassifier(4, metric=name).fit(X, y, np.arange(N) % 9 > 0)
        within = neighbours.radius_neighbors(queries, neighbours.kneighbors(queries)[0][1, -1])[1]
        return (
            *neighbours.kneighbors(queries),
            *neighbours.kneighbors(),
            vote.predict_proba(queries).round(4),  # Hundreds of tied rows add up in any order.
            *within,
        )

    force("bounded scan")  # It measures its shortlists by the same kernel.
    expected = answers()
    force("SciPy's tree")
    for found, wanted in zip(answers(), expected, strict=True):
        assert_allclose(found, wanted, rtol=8 * np.finfo(dtype).eps)
    assert ("SciPy's tree" in paths) == (name != "euclidean" or kind not in ("huge", "tiny"))


@pytest.mark.parametrize(
    "name",
    ["manhattan", "cosine", "sqeuclidean", "seuclidean", "mahalanobis", "chebyshev", "canberra"],
)
@pytest.mark.parametrize("kind", ["two offsets", "grid", "heavy tails"])
@pytest.mark.first_is_quick
def test_cells_change_no_answer_under_other_metrics(kind, name, force, paths, dtype, rng):
    X, y, queries = table(kind, rng, dtype)

    def answers():
        spheres, neighbours = ihc.IHCClassifier(name, 2), ihc.NearestNeighbors(6, metric=name)
        distances, rows = neighbours.fit(X).kneighbors(queries)
        within = neighbours.radius_neighbors(queries, np.median(distances))[1]
        scores = spheres.fit(X, y).decision_function(queries)
        return (
            distances,
            rows,
            *neighbours.kneighbors(),
            spheres.radii_,
            scores + 4 * abs(scores).max(),
            *within,
        )

    force("bounded scan")
    expected = answers()
    force("cells")
    for found, wanted in zip(answers(), expected, strict=True):
        assert_allclose(found, wanted, rtol=8 * np.finfo(dtype).eps)
    assert "cells" in paths


@pytest.mark.parametrize("width", [9, 40, 300])
@pytest.mark.first_is_quick
def test_cells_skip_far_clusters_and_find_the_enemies_in_them(width, paths, dtype, rng):
    which = rng.integers(16, size=6000)
    X = (20 * rng.normal(size=(16, width))[which] + rng.normal(size=(6000, width))).astype(dtype)
    model = ihc.IHCClassifier().fit(X, which % 4)
    gaps = reference.distances(X[::97], X, "euclidean")
    gaps[which[::97, None] % 4 == which % 4] = np.inf
    assert_allclose(model.radii_[::97], gaps.min(axis=1) / 2, rtol=8 * np.finfo(dtype).eps)
    assert paths == {"cells"}


def test_places_are_found_by_a_tree_in_space(paths, dtype, rng):
    X = np.c_[np.arcsin(rng.uniform(-1, 1, 9000)), rng.uniform(-np.pi, np.pi, 9000)].astype(dtype)
    X[:3000] = X[0] + X[:3000] / 1e4  # A city
    distances = ihc.nearest(X, X[::3], k=3, metric="haversine")[0]
    expected = np.sort(ihc.pairwise(X[::300], X, metric="haversine"))[:, :3]
    assert_allclose(distances[::100], expected, rtol=64 * np.finfo(dtype).eps)
    assert "SciPy's tree" in paths


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "canberra", "cosine", "hamming"])
def test_a_small_job_compiles_nothing_and_rounds_alike_in_any_batch(name, compilations, rng):
    X, y = rng.normal(size=(150, 13)).round(1), rng.integers(3, size=150)
    model = ihc.IHCClassifier(name).fit(X[:100], y[:100])
    model.predict_proba(X[100:]), model.explain(X[100:]), model.partial_fit(X[-1:], y[-1:])
    neighbours = ihc.KNNClassifier(metric=name).fit(X[:100], y[:100])
    together = neighbours.kneighbors(X)
    for row in range(100, 110):
        assert_array_equal(neighbours.kneighbors(X[row][None]), [a[row][None] for a in together])
    assert not compilations
