"""The two ways to fold a per-feature term into a distance: for one pair, and for a tile of pairs.

A metric is written once, against the methods that the two classes share.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ihc_jax.common.arrays import AnyArray

#: ``term(a, b, *per_feature)``: what one feature adds, elementwise.
Term = Callable[..., Array]

#: Features unrolled into one kernel: eight operands and their sum fit the vector registers.
_GROUP = 8
#: Up to this many features, a fold is one kernel with no loop.
UNROLLED = 2 * _GROUP
#: Up to this many, an inner product fused with its consumer beats a call to the library.
_FUSED_DOT = 24


def weigh(term: AnyArray, weight: AnyArray | None) -> AnyArray:
    """Multiply ``term`` by its weight, if it has one."""
    return term if weight is None else term * weight


class Pair(NamedTuple):
    """Two vectors. Every fold gives a scalar."""

    x: Array  # (features,)
    y: Array  # (features,)

    @property
    def n_features(self) -> int:
        return self.x.shape[0]

    def sum(self, term: Term, *per_feature: Array | None) -> Array:
        """Add ``term`` over the features."""
        return term(self.x, self.y, *per_feature).sum()

    def max(self, term: Term, *per_feature: Array | None) -> Array:
        """Take the largest of a ``term`` that is never negative."""
        return term(self.x, self.y, *per_feature).max()

    def apply(self, function: Callable[[Array, Array], Array]) -> Array:
        """Call a function of two whole vectors."""
        return function(self.x, self.y)


class Tile(NamedTuple):
    """Every pairing of some queries with some rows. Every fold gives ``(rows, queries)``.

    The queries lie along the vector lanes and a row's values are broadcast, so stored rows are
    read as they are, with no second layout.
    """

    queries: Array  # (features, queries)
    rows: Array  # (rows, features)

    @property
    def n_features(self) -> int:
        return self.queries.shape[0]

    def sum(self, term: Term, *per_feature: Array | None) -> Array:
        return self.fold(jnp.add, term, *per_feature)

    def max(self, term: Term, *per_feature: Array | None) -> Array:
        # abs changes no value. Without it LLVM updates the total by a masked store, which is slow.
        return self.fold(lambda a, b: jnp.abs(lax.select(a > b, a, b)), term, *per_feature)

    def apply(self, function: Callable[[Array, Array], Array]) -> Array:
        return jax.vmap(jax.vmap(function, (1, None)), (None, 0))(self.queries, self.rows)

    def dot(self) -> Array:
        """Inner products, never in reduced precision."""
        if self.n_features <= _FUSED_DOT:
            return self.fold(jnp.add, jnp.multiply, unroll=_FUSED_DOT)
        return jnp.dot(self.rows, self.queries, precision=lax.Precision.HIGHEST)

    def fold(
        self,
        combine: Callable[[Array, Array], Array],
        term: Term,
        *per_feature: Array | None,
        unroll: int = UNROLLED,
    ) -> Array:
        """Reduce ``term`` over the features with ``combine``, of which 0 must be the identity."""
        shape = (self.rows.shape[0], self.queries.shape[1])

        def take(start: int | Array, size: int) -> Any:
            cut = functools.partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
            return cut(self.queries), cut(self.rows, axis=1), jax.tree.map(cut, per_feature)

        def unrolled(queries: Array, rows: Array, extras: Any) -> Array:
            def one(f: int) -> Array:
                pick = functools.partial(lax.index_in_dim, index=f, keepdims=False)
                a = lax.broadcast_in_dim(pick(queries), shape, (1,))
                b = lax.broadcast_in_dim(pick(rows, axis=1), shape, (0,))
                return term(a, b, *jax.tree.map(pick, extras))

            # Two chains of additions run side by side, where one would wait on itself.
            terms = [one(f) for f in range(len(queries))]
            chains = [functools.reduce(combine, terms[i::2]) for i in range(min(2, len(terms)))]
            return functools.reduce(combine, chains)

        if self.n_features <= unroll:
            return unrolled(self.queries, self.rows, per_feature)

        # Each step slices the next step's operands. Were they sliced where they are used, XLA
        # would fuse the slice into the kernel, and LLVM would no longer vectorise it.
        def step(i: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            total, operands = carry
            return combine(total, unrolled(*operands)), take((i + 1) * _GROUP, _GROUP)

        steps = (self.n_features - 1) // _GROUP
        last = unrolled(*take(steps * _GROUP, self.n_features - steps * _GROUP))
        total, _ = lax.fori_loop(0, steps, step, (jnp.zeros_like(last), take(0, _GROUP)))
        return combine(total, last)  # Outside the loop, so that it fuses with what follows.


class Batch(Tile):
    """A tile that is folded one feature at a time. That and its gradient compile far sooner."""

    def fold(
        self,
        combine: Callable[[Array, Array], Array],
        term: Term,
        *per_feature: Array | None,
        unroll: int = UNROLLED,
    ) -> Array:
        def one(a: Array, b: Array, extras: Any) -> Array:
            return term(*jnp.broadcast_arrays(a[None], b[:, None]), *extras)

        def step(total: Array, feature: Any) -> tuple[Array, None]:
            return combine(total, one(*feature)), None

        features = self.queries, self.rows.T, per_feature
        like = jax.eval_shape(one, *jax.tree.map(lambda a: a[0], features))
        return lax.scan(jax.checkpoint(step, prevent_cse=False), jnp.zeros_like(like), features)[0]


Pairs = Pair | Tile
