"""Neighbours with no labels, as arrays and as sparse graphs, in scikit-learn's protocol."""

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..common import check_choice, check_integer, precision
from ..cpu.index import Index
from ..functions.knn import check_count
from ..functions.neighbours import find_nearest
from ..functions.within import Within, find_within
from ..metrics import MetricLike
from .base import HasMetric
from .locks import reads, updates
from .schema import adopt, schema_for

_MODES = ("connectivity", "distance")


class Searcher(HasMetric):
    """An estimator that stores rows, and can name the nearest."""

    n_neighbors: int | None
    n_samples_fit_: int
    _index: Index

    def _absent(self) -> ndarray:
        """Return the positions of the rows of weight 0, whose values are not stored."""
        return np.delete(np.arange(self.n_samples_fit_), self._index.rows)

    @reads
    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the training rows nearest to each row of ``X``. Equal distances go by row index.

        Parameters
        ----------
        X : array or DataFrame of shape (m, features), optional
            By default each training row is a query, and is left out of its own answer. A row of
            weight 0 is not stored, so it gets only its own position, at an infinite distance.
        n_neighbors : int, optional
            By default the estimator's own, which must then not be ``None``.
        return_distance : bool, default True

        Returns
        -------
        distances, indices : ndarrays of shape (m, n_neighbors)
            Nearest first. Without ``return_distance``, the indices alone.
        """
        wanted = self.n_neighbors if n_neighbors is None else n_neighbors
        k = check_count(wanted, "n_neighbors", len(self._index.rows), X is None)
        queries = None if X is None else self._schema.read(X, sparse=True)
        with precision(self._schema.dtype):
            distances, indices = find_nearest(self._index, queries, k)
        if X is None:
            absent = self._absent()
            distances[absent] = np.inf
            indices[absent] = absent[:, None]
        return (distances, indices.astype(np.intp)) if return_distance else indices.astype(np.intp)

    @reads
    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return :meth:`kneighbors` as a sparse CSR matrix of shape (m, training rows).

        Its entries are 1 or, with ``mode="distance"``, the distances. A distance of 0 is stored,
        and each row's entries go nearest first.
        """
        check_choice(mode, "mode", _MODES)
        distances, indices = self.kneighbors(X, n_neighbors)
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(Within(distances.ravel(), indices.ravel(), starts), mode)

    def _graph(self, found: Within, mode: str) -> Any:
        values = found.distances if mode == "distance" else np.ones(len(found.rows))
        arrays = get_config().get("sparse_interface") == "sparray"
        shape = len(found.starts) - 1, self.n_samples_fit_
        return (sparse.csr_array if arrays else sparse.csr_matrix)((values, *found[1:]), shape)


@dataclass(eq=False, repr=False)
class NearestNeighbors(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Searcher):
    """Find the nearest rows, or all rows within a radius. It needs no labels.

    It stands in for scikit-learn's class of this name, and for its ``KNeighborsTransformer``: put
    it in a ``Pipeline`` before ``Isomap``, ``TSNE`` or another step with ``metric="precomputed"``.
    With a metric such as ``"gower"`` it takes a table with text and gaps.

    Parameters
    ----------
    n_neighbors : int, default 5
    radius : float, default 1.0
        What the methods use unless they are given another.
    metric : str, Metric or callable, default "minkowski"
    p, dtype, metric_params, algorithm, leaf_size, n_jobs
        As in :class:`KNNClassifier`.
    mode : {"distance", "connectivity"}, default "distance"
        What the graph from ``transform`` holds.

    Attributes
    ----------
    metric_ : Metric
        The metric, fitted to the training rows.
    n_samples_fit_ : int

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> model = ihc.NearestNeighbors(1, radius=2).fit([[0], [1], [5]])
    >>> model.kneighbors_graph(mode="distance").toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    >>> [rows.tolist() for rows in model.radius_neighbors([[2], [9]], return_distance=False)]
    [[0, 1], []]
    """

    n_neighbors: int = 5
    _: KW_ONLY
    radius: float = 1.0
    metric: MetricLike = "minkowski"
    p: float = 2
    mode: str = "distance"
    dtype: DTypeLike | None = None
    metric_params: Mapping[str, Any] | None = None
    algorithm: str = "auto"
    leaf_size: int = 30
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Store the rows. ``y`` serves only a metric that reads classes, such as ``"vdm"``."""
        if self.n_neighbors is not None:
            check_integer(self.n_neighbors, "n_neighbors")
        if self.radius is not None:
            _radii(self.radius, 1, np.float64)
        check_choice(self.mode, "mode", _MODES)
        metric = self._resolved()
        schema, rows = schema_for(type(self).__name__, X, self.dtype, [metric], sparse=True)
        adopt(self, schema)
        self.metric_ = schema.fit_metric(metric, rows, None if y is None else np.asarray(y))
        self._index = Index(self.metric_, rows.copy(), reused=True)
        self.n_samples_fit_ = self._n_features_out = len(rows)
        return self

    def _within(self, X: ArrayLike | None, radius: ArrayLike | None, sort: bool) -> Within:
        queries = None if X is None else self._schema.read(X, sparse=True)
        dtype = self._schema.dtype
        m = self.n_samples_fit_ if queries is None else len(queries)
        radii = _radii(self.radius if radius is None else radius, m, dtype)
        with precision(dtype):
            return find_within(self._index, queries, radii, sort=sort)

    @reads
    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows that are at most ``radius`` from each row of ``X``.

        Parameters
        ----------
        X : array or DataFrame of shape (m, features), optional
            By default each training row is a query, and is left out of its own answer.
        radius : float or array of shape (m,), optional
        return_distance : bool, default True
        sort_results : bool, default False
            Whether the nearest come first. Otherwise the rows go by index.

        Returns
        -------
        distances, indices : ndarrays of shape (m,), which hold an array for each query
            Without ``return_distance``, the indices alone.
        """
        found = self._within(X, radius, sort_results)
        spans = list(map(slice, found.starts[:-1].tolist(), found.starts[1:].tolist()))

        def cut(values: ndarray) -> ndarray:
            return np.fromiter(map(values.__getitem__, spans), object, len(spans))

        return (cut(found.distances), cut(found.rows)) if return_distance else cut(found.rows)

    @reads
    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return :meth:`radius_neighbors` as a sparse CSR matrix, as :meth:`kneighbors_graph`."""
        check_choice(mode, "mode", _MODES)
        return self._graph(self._within(X, radius, sort_results), mode)

    @reads
    def transform(self, X: ArrayLike) -> Any:
        """Return :meth:`kneighbors_graph` in the estimator's ``mode``.

        A training row finds itself first, so under ``"distance"`` each row gets one more neighbour.
        """
        k = check_integer(self.n_neighbors, "n_neighbors") + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


def _radii(radius: ArrayLike, m: int, dtype: DTypeLike) -> ndarray:
    real = isinstance(radius, numbers.Real) or np.shape(radius) in ((m,), (1,))
    with np.errstate(over="ignore"):
        radii = np.asarray(radius if real else np.nan, dtype)
    if not (radii >= 0).all():
        raise ValueError(
            f"radius must be 0 or more, or one such for each query, but is {radius!r}."
        )
    return np.broadcast_to(radii, m)
