"""``NearestNeighbors`` against plain NumPy, and inside the tools that take scikit-learn's own."""

import numpy as np
import pandas as pd
import pytest
import reference
from imblearn.over_sampling import SMOTE
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc


@parametrize_with_checks([ihc.NearestNeighbors()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("n", "width", "radius", "path"),
    [
        (40, 2, 9, {"exact scan", "all rows"}),
        (9000, 20, 150, {"bounded scan"}),
        (40_000, 2, 1, {"tree"}),
        (900, 2, 50, None),
    ],
)
def test_radius_queries_find_every_row_on_a_grid_of_ties(rng, dtype, paths, n, width, radius, path):
    X, queries = (
        1000 + rng.integers(0, 40 if width > 2 or n < 1000 else 200, (size, width))
        for size in (n, 500)
    )
    model = ihc.NearestNeighbors(radius=radius, metric="manhattan", dtype=dtype).fit(X)
    distances, indices = model.radius_neighbors(queries)
    nearest_first = model.radius_neighbors(queries, return_distance=False, sort_results=True)
    for i, d in enumerate(reference.distances(queries[:60], X, "manhattan")):
        assert_array_equal(indices[i], np.flatnonzero(d <= radius))
        assert_array_equal(distances[i], d[d <= radius])
        assert_array_equal(nearest_first[i], np.argsort(d, stable=True)[: len(indices[i])])
    assert sum(map(len, indices)) > 0 and path in (None, paths)


def test_a_radius_may_be_zero_infinite_or_one_for_each_query():
    model = ihc.NearestNeighbors().fit([[0], [0], [3]])
    for radius, expected in (
        (0, [[1], [0], []]),
        (np.inf, [[1, 2], [0, 2], [0, 1]]),
        ([3, 0, 2], [[1, 2], [0], []]),
    ):
        assert [rows.tolist() for rows in model.radius_neighbors(None, radius, False)] == expected
    assert model.radius_neighbors_graph(radius=0, mode="distance").nnz == 2
    with pytest.raises(ValueError, match="radius must be 0 or more"):
        model.radius_neighbors(radius=-1)


@pytest.fixture
def X(rng):
    return rng.normal(size=(150, 3)) + 4 * (np.arange(150) % 2)[:, None]


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_equal_scikit_learns(X, mode):
    ours, theirs = ihc.NearestNeighbors(mode=mode).fit(X), neighbors.NearestNeighbors().fit(X)
    pairs = [(ours.transform(X), neighbors.KNeighborsTransformer(mode=mode).fit_transform(X))]
    for queries in None, X[:9] + 0.1:
        for call in "kneighbors_graph", "radius_neighbors_graph":
            pairs.append([getattr(model, call)(queries, mode=mode) for model in (ours, theirs)])
        for kind in ihc.KNNClassifier, ihc.KNNRegressor:
            graph = kind().fit(X, X[:, 0] > 2).kneighbors_graph(queries, mode=mode)
            pairs.append((graph, theirs.kneighbors_graph(queries, mode=mode)))
    for found, expected in pairs:
        assert (type(found), found.nnz) == (type(expected), expected.nnz)
        assert_allclose(found.toarray(), expected.toarray())


def test_it_feeds_isomap_tsne_dbscan_and_smote(X):
    def results(transformer, searcher):
        isomap = Isomap(n_neighbors=80, metric="precomputed", eigen_solver="dense")
        tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
        graph = (
            searcher(radius=0.9)
            .fit(X)
            .radius_neighbors_graph(X, mode="distance", sort_results=True)
        )
        smote = SMOTE(k_neighbors=searcher(n_neighbors=6), random_state=0)
        return [
            make_pipeline(transformer(n_neighbors=80), isomap).fit(X).transform(X[:9] + 0.1),
            make_pipeline(transformer(n_neighbors=20), tsne).fit_transform(X),
            DBSCAN(0.9, metric="precomputed").fit_predict(graph),
            smote.fit_resample(X, np.arange(150) % 5 == 0)[0],
        ]

    theirs = results(neighbors.KNeighborsTransformer, neighbors.NearestNeighbors)
    for found, expected in zip(results(*[ihc.NearestNeighbors] * 2), theirs, strict=True):
        assert_allclose(found, expected, atol=1e-7)


def test_it_takes_a_mixed_table():
    X = pd.DataFrame({"soil": ["clay", "sand", "clay"], "size": [0, 10, None]})
    model = ihc.NearestNeighbors(1, radius=0.5, metric="gower").fit(X)
    assert model.kneighbors()[1].ravel().tolist() == [2, 0, 0]
    assert model.radius_neighbors_graph().toarray().tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
