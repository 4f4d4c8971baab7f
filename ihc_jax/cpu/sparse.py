"""Distances between sparse rows, which are never made dense.

Two rows differ from 0 together in few columns, so their distance follows from their norms and those
columns alone. That sum cancels for a close pair, which is then measured by its differences.
"""

from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ..common import check_integers_fit
from ..metrics import Cosine, Metric, Precomputed
from ..metrics.paper import Norm


class SparseRows(csr_array):
    """A compressed sparse matrix that counts and picks its rows as an array does."""

    @classmethod
    def of(cls, matrix: Any, dtype: DTypeLike) -> Self:
        """Return a checked copy, with each row's entries in order and none repeated."""
        if hasattr(matrix, "tocsr") and matrix.dtype.kind in "iu":
            columns = matrix.tocsc()
            large = np.flatnonzero(abs(columns.data) > 2**24)  # float32 holds the others.
            for column in np.unique(np.searchsorted(columns.indptr, large, "right")):
                check_integers_fit(
                    columns.data[slice(*columns.indptr[column - 1 :][:2])], dtype, "X"
                )
        with np.errstate(over="ignore"):
            rows = cls(matrix.astype(dtype) if hasattr(matrix, "tocsr") else matrix, copy=True)
        rows.sum_duplicates()
        if len(bad := np.flatnonzero(~np.isfinite(rows.data))):
            row = np.searchsorted(rows.indptr, bad[0], "right") - 1
            raise ValueError(
                f"X contains {'NaN' if np.isnan(rows.data[bad[0]]) else 'infinity'} at row {row}, "
                f"column {rows.indices[bad[0]]}, counting from 0. Correct it, or drop the row."
            )
        return rows

    def __len__(self) -> int:
        return int(self.shape[0])

    def take(self, rows: ndarray, axis: int = 0) -> Self:
        return self[rows]

    @property
    def owners(self) -> ndarray:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    @property
    def parts(self) -> tuple[ndarray, ndarray, ndarray]:
        return self.data, self.indices, self.indptr

    def only(self, kept: ndarray) -> Self:
        """Return the rows with some of their stored values alone."""
        starts = np.append(0, kept.cumsum())[self.indptr]
        return type(self)((self.data[kept], self.indices[kept], starts), self.shape)


def power_of(metric: Metric, width: int) -> float:
    """Return the power of the differences that a metric sums, if sparse rows can have it."""
    plain = not metric._own and vars(metric).get("weights") is None
    if plain and isinstance(metric, Cosine | Precomputed):
        return 2
    if plain and isinstance(metric, Norm) and metric._order(width) in (1, 2):
        return metric._order(width)
    raise ValueError(
        f"X is a sparse matrix, which {metric!r} cannot measure. Use 'cosine', 'euclidean' or "
        "'manhattan' with no weights, or convert it with X.toarray()."
    )


def _norms(rows: SparseRows, power: float) -> ndarray:
    """Return each row's norm. It is scaled first, so that no power overflows or underflows."""
    owners = rows.owners
    sizes = abs(rows.data)
    largest = np.zeros(len(rows))
    np.maximum.at(largest, owners, sizes)
    unit = np.ldexp(1.0, np.frexp(largest)[1] - 1)
    return unit * np.bincount(owners, (sizes / unit[owners]) ** power, len(rows)) ** (1 / power)


#: A sum that has cancelled to this share of its terms is not trusted, nor one that is so small.
_CANCELLED = 1 / 8
_TINY = 2.0**-900
#: The stored values that are gathered at one time.
_HELD = 2**21


class SparseDistances:
    """The distances to some stored rows, computed in float64.

    A column that most rows have, or whose values dwarf the others, would make most sums cancel. It
    is measured apart, by its differences.
    """

    def __init__(self, metric: Metric, rows: Any) -> None:
        self.power = power_of(metric, rows.shape[1])
        self.is_cosine = isinstance(metric, Cosine)
        self.dtype = rows.dtype
        self.rows = self._prepared(rows)
        width = rows.shape[1]
        #: If there are more columns than values: those that hold one, and a place for all others.
        self.used = (
            np.append(np.unique(self.rows.indices), width) if width > self.rows.nnz else None
        )
        short = self._narrowed(self.rows)
        counts = np.bincount(short.indices, minlength=short.shape[1])
        with np.errstate(over="ignore"):
            energy = np.bincount(short.indices, abs(short.data) ** self.power, len(counts))
        heavy = (32 * counts > len(rows)) & (16 * energy > energy.sum())
        self.apart = (2 * counts > len(rows)) | heavy
        rest, self.dense, self.sums = self._parted(short)
        self.columns = csr_array(rest.T)
        self.column_sizes = np.diff(self.columns.indptr)

    def _prepared(self, given: Any) -> SparseRows:
        """Return rows, as unit vectors for the cosine."""
        rows = SparseRows(given, dtype=float, copy=True)
        rows.eliminate_zeros()
        if self.is_cosine:
            rows.data /= _norms(rows, 2)[rows.owners]
        return rows

    def _narrowed(self, rows: SparseRows) -> SparseRows:
        if self.used is None:
            return rows
        places: ndarray = np.asarray(self.used.searchsorted(rows.indices))
        places[self.used[places] != rows.indices] = len(self.used) - 1
        return SparseRows((rows.data, places, rows.indptr), (len(rows), len(self.used)))

    def _parted(self, rows: SparseRows) -> tuple[SparseRows, ndarray, ndarray]:
        """Return the sparse columns, then those that are apart, and the first's sums of powers."""
        dense = rows[:, np.flatnonzero(self.apart)].toarray()
        rows = rows.only(~self.apart[rows.indices]) if dense.size else rows
        with np.errstate(over="ignore"):  # Such a row is then measured by its differences.
            return rows, dense, np.bincount(rows.owners, abs(rows.data) ** self.power, len(rows))

    def _overlaps(self, queries: SparseRows) -> ndarray:
        """Return half of what their common columns take off the sum of two rows' powers."""
        if len(queries) > 1 and self.column_sizes[queries.indices].sum() > _HELD:
            half = len(queries) // 2
            return np.vstack([self._overlaps(queries[:half]), self._overlaps(queries[half:])])
        met = self.columns[queries.indices]
        own = np.repeat(queries.data, np.diff(met.indptr))
        if self.power == 2:
            own *= met.data
        else:
            own = np.minimum(abs(own), met.data * np.sign(own)).clip(0)
        # A row is now listed once for each column in common, and making it dense adds those up.
        shape = len(queries), len(self.rows)
        return csr_array((own, met.indices, met.indptr[queries.indptr]), shape).toarray()

    def __call__(self, given: Any) -> ndarray:
        """Return the ``(queries, rows)`` distances."""
        queries = self._prepared(given)
        rest, dense, sums = self._parted(self._narrowed(queries))
        matrix = self._overlaps(rest)
        far: Any = self.is_cosine and 1 - (matrix + dense @ self.dense.T if dense.size else matrix)
        matrix *= -2
        matrix += sums[:, None]
        matrix += self.sums
        if dense.size:
            matrix += cdist(dense, self.dense, "sqeuclidean" if self.power == 2 else "cityblock")
        # A pair is close only if its rows are of like size, so the query's sum will do.
        doubtful = ~(matrix > 2 * _CANCELLED * sums[:, None] + _TINY) | (matrix == np.inf)
        if self.is_cosine:  # Half the squared chord keeps the digits that 1 - cos loses.
            matrix = np.multiply(matrix, 0.5, out=far, where=far < _CANCELLED)
        elif self.power == 2:
            np.sqrt(matrix, out=matrix)
        pairs = np.flatnonzero(doubtful)
        size = 1 + _HELD // (1 + queries.nnz // len(queries) + self.rows.nnz // len(self.rows))
        for some in np.split(pairs, range(size, len(pairs), size)):
            asked, listed = np.divmod(some, len(self.rows))
            gaps = _norms(SparseRows(queries[asked] - self.rows[listed]), self.power)
            matrix.put(some, gaps**2 / 2 if self.is_cosine else gaps)
        return matrix.astype(self.dtype, copy=False)
