"""Metrics that compare the shapes of two rows, whatever their sizes."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..common import AnyArray
from ..core import metrics as formulas
from ..core.arrays import divide, namespace, power, where
from ..core.metrics import near_one
from ..core.search import Embedding
from .base import Weighted, given
from .others import zero_if_equal


class Angle(Weighted):
    """One minus the cosine of the angle between two rows' directions."""

    _CALLS = ("cosine",)
    _KEEPS_NAN = _ON_NUMPY = True

    def _direction(self, rows: AnyArray) -> AnyArray:
        """Return the vector that stands for each row."""
        return rows if self.weights is None else where(self.weights > 0, rows, 0)

    def _shares(self) -> AnyArray | None:
        return None if self.weights is None else near_one(self.weights)

    def _formula(self, x: Array, y: Array) -> Array:
        return formulas.cosine(self._direction(x), self._direction(y), *given(self._shares()))

    def _embedding(self, n_features: int) -> Embedding:
        return Embedding(self._on_sphere, squared=True)

    def _on_sphere(self, rows: AnyArray) -> tuple[AnyArray, float]:
        """Give each direction the length √½, at which the square of a chord is the distance.

        Rows of zeros get an axis of their own, at right angles to all others.
        """
        xp = namespace(rows)
        width = rows.shape[1]
        rows = near_one(self._direction(rows))
        if self.weights is not None:
            rows = near_one(rows * power(self._shares(), 0.5))
        squares = xp.vecdot(rows, rows)[:, None] if xp is np else (rows**2).sum(1, keepdims=True)
        zero = (squares == 0).astype(rows.dtype)
        factor = divide(1, xp.sqrt(2 * (squares + zero)))
        # An error in the length changes a chord by a like share, which the product's own covers.
        moved = (4 + width / 128) * self._conditioning(width) * float(np.finfo(rows.dtype).eps)
        wider = xp.pad(rows, ((0, 0), (0, 1)))  # XLA would write out a concatenation.
        # A row of zeros has no direction, and so gets no slope.
        own_axis = np.arange(width + 1)[None] == width
        return where(zero == 1, own_axis.astype(rows.dtype), wider) * factor, moved

    def _conditioning(self, n_features: int) -> float:
        """Return by how much ``_direction`` may magnify rounding errors."""
        return 1


class Cosine(Angle):
    r"""One minus the cosine, :math:`1 - x \cdot y / (\|x\| \|y\|)`, from 0 to 2.

    A row of zeros is at distance 1 from every other row, and 0 from itself. Weights multiply each
    feature's term in all three inner products. With a single column, this and its kin cannot tell
    a near value from a far one.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Cosine()([1, 0], [0, 5]))
    1.0
    """


class Correlation(Angle):
    r"""One minus Pearson's correlation of two rows: :class:`Cosine` of :math:`x - \bar x`.

    A constant row is at distance 0 from other constant rows, and 1 from the rest. Weights apply to
    the mean too.
    """

    def _direction(self, rows: AnyArray) -> AnyArray:
        rows = near_one(super()._direction(rows))
        shares = self._shares()
        shares = np.ones(rows.shape[-1], rows.dtype) if shares is None else shares
        # Taking away one of the row's own values removes a large offset without rounding.
        rows = rows - rows[..., shares.argmax(), None]
        return super()._direction(rows * shares.sum() - (rows * shares).sum(-1, keepdims=True))

    def _conditioning(self, n_features: int) -> float:
        return 4 * math.sqrt(n_features)

    def _formula(self, x: Array, y: Array) -> Array:
        return zero_if_equal(x, y, super()._formula(x, y))


class Spearman(Correlation):
    """One minus Spearman's correlation: :class:`Correlation` of the ranks within each row.

    Equal values share their mean rank.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> float(ihc.metrics.Spearman()([1, 2, 3], [10, 20, 900]))
    0.0
    """

    def _direction(self, rows: AnyArray) -> AnyArray:
        # A value's count of smaller less larger ones is twice its rank, less a constant.
        def count(column: Any, total: AnyArray) -> AnyArray:
            values = rows[..., column, None]
            return total + (rows > values).astype(np.int32) - (rows < values).astype(np.int32)

        if namespace(rows) is np:
            ranks: Any = sum(count(column, 0) for column in range(rows.shape[-1]))
        else:
            ranks = lax.fori_loop(0, rows.shape[-1], count, jnp.zeros_like(rows, np.int32))
        return super()._direction(ranks.astype(rows.dtype) + 0 * rows)  # It keeps a NaN.
