"""The engine that is one compiled program: for a trace, an accelerator, a mesh, or all rows.

Shapes cannot depend on the data here. To filter, the rows are dealt into small cells, and one fast
pass bounds the best score in each from below. The rows of the few best cells are then measured
exactly. If the bound of the next cell lies beyond what that gave, the result is proved. Otherwise,
as when many rows tie, all rows are measured.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ihc_jax.common.arrays import (
    AnyArray,
    PyTree,
    abstract,
    divide,
    join,
    needs_jax,
    pad,
    round_up,
    split,
    stays_on_device,
)
from ihc_jax.common.checks import check_defined
from ihc_jax.common.devices import for_accelerator, platform
from ihc_jax.common.memory import check_memory
from ihc_jax.common.progress import Progress
from ihc_jax.cpu.dispatch import (
    CHUNKS,
    CPU,
    Layout,
    Shares,
    Static,
    Tiling,
    bucket,
    choose_shares,
    dispatch,
    even_share,
    gathered,
    is_share,
    map_blocks,
    shares_of,
)
from ihc_jax.cpu.reducers import (
    EMPTY,
    Candidates,
    Job,
    PruningBound,
    Reducer,
    Rows,
    greatest,
    masked,
    tie_band,
    visible,
    widened,
)
from ihc_jax.cpu.scan import running_min
from ihc_jax.metrics.base import SAMPLE, LowerBound, Metric
from ihc_jax.metrics.pairs import Batch, Pair, Tile
from ihc_jax.metrics.special import Precomputed, selected_metric

#: Up to this many plain minima are many times faster than XLA's sort, or its argmin.
_FEW_MINIMA = 64
#: From this many candidates on, it pays to shorten or to skip a reduction.
_LONG = 512
#: Up to this many classes, XLA reduces a long vector for each faster than it scatters it once.
_FEW_CLASSES = 64


def _few(labels: AnyArray, n_classes: int) -> bool:
    return n_classes <= _FEW_CLASSES and 256 < len(labels) * n_classes <= 2**23


def _sum_in_order(values: Array, labels: Array, n_classes: int) -> Array:
    """Sort by class, and add up each run. A GPU's scatter would add in an order that varies."""

    def add(before: tuple[Array, Array], after: tuple[Array, Array]) -> tuple[Array, Array]:
        return after[0], after[1] + jnp.where(before[0] == after[0], before[1], 0)

    order = jnp.argsort(labels, stable=True)
    codes = jnp.arange(n_classes, dtype=labels.dtype)
    labels, totals = lax.associative_scan(add, (labels[order], values[order]))
    last = jnp.searchsorted(labels, codes, "right", method="scan_unrolled") - 1
    return jnp.where(labels[last] == codes, totals[last], 0)


def _smallest(
    values: Array, ranks: Array, k: int, allowed: Array | bool = True
) -> tuple[Array, Array]:
    """Do as ``Candidates.smallest`` within one share."""
    beyond = greatest(ranks.dtype)
    if k > _FEW_MINIMA:
        keys = jnp.where(allowed, values, jnp.inf), jnp.where(allowed, ranks, beyond)
        ordered = lax.sort(tuple(jnp.broadcast_arrays(*keys)), dimension=0, num_keys=2)
        return ordered[0][:k], ordered[1][:k]

    def following(previous: tuple[Array, Array], _: None) -> tuple[Any, Any]:
        value = previous[0][None]
        rank = previous[1][None]
        later = allowed & jnp.where(values == value, ranks > rank, values > value)
        value = jnp.min(jnp.where(later, values, jnp.inf), axis=0)
        rank = jnp.min(jnp.where(later & (values == value[None]), ranks, beyond), axis=0)
        return (value, rank), (value, rank)

    start = jnp.full_like(values[0], -jnp.inf), jnp.full(values.shape[1:], -1, ranks.dtype)
    return lax.scan(following, start, length=k)[1]


def _each_query(function: Callable[[Array, Array], Array], values: Array, labels: Array) -> Array:
    """Apply a function of two vectors to each query's column. All may share one of labels."""
    if labels.shape[1] == 1:
        return jax.vmap(function, (1, None), 1)(values, labels[:, 0])
    return jax.vmap(function, 1, 1)(values, labels)


class JaxCandidates(Candidates):
    """Candidates inside a compiled program. They may be one device's share."""

    xp: ClassVar[ModuleType] = jnp

    def merged(self, how: str, part: Array) -> Array:
        # Gathering and then reducing has a gradient, and a fixed order.
        return getattr(gathered(part[None]), how)(axis=0).astype(part.dtype) if is_share() else part

    def quick_min(self, values: Array) -> Array:
        if len(values) >= _LONG and len(values) % 8 == 0:  # XLA stores what it reduces.
            values = functools.reduce(lambda a, b: jnp.where(a < b, a, b), jnp.split(values, 8))
        return self.min(values)

    def smallest(self, values: Array, ranks: Array | None, k: int) -> tuple[Array, Array]:
        ranks = jnp.arange(len(values), dtype=jnp.int32)[:, None] if ranks is None else ranks
        found: Sequence[Array] = _smallest(values, ranks, k, self.visible)
        if is_share():
            found = lax.sort(tuple(map(gathered, found)), dimension=0, num_keys=2)
        return found[0][:k], found[1][:k]

    def kth_least(self, values: Array, k: Array, most: int | None = None) -> Array:
        if most is not None:
            return self.smallest(values, None, most)[0][k - 1]
        if values.dtype.kind == "i":
            return self._kth_integer(values, k)
        if values.dtype == np.float64 and for_accelerator():  # A TPU cannot read a float64's bits.
            return jnp.sort(gathered(values), axis=0)[k - 1]

        def mirror(bits: Array) -> Array:  # Negative floats, read as integers, run backwards.
            return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

        bits = lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}"))
        return lax.bitcast_convert_type(mirror(self._kth_integer(mirror(bits), k)), values.dtype)

    def _kth_integer(self, keys: Array, k: Array) -> Array:
        """Find the k-th least key one bit at a time, which is far faster than XLA's sort."""
        info = jnp.iinfo(keys.dtype)

        def next_bit(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            low, step = state
            too_far = self.sum(keys < low + step) >= k
            return (jnp.where(too_far, low, low + step), step >> 1), None

        start = jnp.where(self.sum(keys < 0) >= k, jnp.array(info.min, keys.dtype), 0)
        half = jnp.array(1 << (info.bits - 2), keys.dtype)
        return lax.scan(next_bit, (start, half), length=info.bits - 1)[0][0]

    def sum_by_class(self, values: Array, labels: Array, n_classes: int) -> Array:
        def totals(values: Array, labels: Array) -> Array:
            if _few(labels, n_classes) or (for_accelerator() and n_classes <= _FEW_CLASSES):
                members = labels[:, None] == jnp.arange(n_classes, dtype=labels.dtype)[None]
                return jnp.dot(values, members.astype(values.dtype), precision="highest")
            if for_accelerator():
                return _sum_in_order(values, labels, n_classes)
            return jnp.zeros(n_classes, values.dtype).at[labels].add(values)

        return self.merged("sum", _each_query(totals, values, labels))

    def min_by_class(self, values: Array, labels: Array, n_classes: int) -> Array:
        start = greatest(values.dtype)

        def minima(values: Array, labels: Array) -> Array:
            if not _few(labels, 2 * n_classes):
                return jnp.full(n_classes, start, values.dtype).at[labels].min(values)
            codes = jnp.arange(n_classes, dtype=labels.dtype)
            return lax.map(lambda code: jnp.where(labels == code, values, start).min(), codes)

        return self.merged("min", _each_query(minima, values, labels))

    def of_class(self, values: Array, labels: Array) -> Array:
        return _each_query(lambda column, codes: column.at[codes].get(mode="clip"), values, labels)

    def where_needed(
        self, needed: Array, known: Array, compute: Callable[..., Array], *arrays: Array
    ) -> Array:
        if len(self.distances) < _LONG or for_accelerator() or is_share():
            return compute(*arrays)
        return lax.cond(needed.any(), compute, lambda *_: known, *arrays)

    def for_each(self, function: Callable[[Array], Any], values: Array) -> Any:
        # Each step is handed its value by the last, as slicing it there would stop vectorisation.
        following = jnp.roll(values, -1)
        return lax.scan(lambda value, later: (later, function(value)), values[0], following)[1]

    def by_rank(
        self, function: Callable[[Array], Array], inputs: Array, keys: Array, values: Array
    ) -> Array:
        find = functools.partial(jnp.searchsorted, method="scan_unrolled")
        ranks = jax.vmap(find, 1, 1)(lax.stop_gradient(keys), values)
        return jnp.take_along_axis(function(inputs.T).T, ranks, axis=0, mode="clip")


#: A reducer that has its settings: from candidates to a pytree with the queries last.
BoundReducer = Callable[[JaxCandidates], Any]


def _reduce(
    reduce: BoundReducer, metric: Metric, distances: Array, rows: Rows, queries: Rows
) -> Any:
    """Reduce distances to rows whose arrays have a second axis, for the queries or of length 1."""
    seen = visible(rows.groups, None if queries.groups is None else queries.groups[None])
    seen = jnp.broadcast_to(seen, distances.shape)
    band = tie_band(metric, queries.points)
    with jax.numpy_rank_promotion("allow"):
        result = reduce(JaxCandidates(distances, seen, rows.data, band, queries.groups))
    return jax.tree.map(jnp.transpose, result)


def _as_columns(rows: Rows) -> Rows:
    return jax.tree.map(lambda array: array[:, None], rows)


def _pair_by_pair(metric: Metric, rows: Rows, queries: Rows, reduce: BoundReducer) -> Any:
    """Reduce distances that are measured one at a time. The rows are as ``_reduce`` takes them."""
    if isinstance(metric, Precomputed):
        distances = pad(queries.points.T, len(rows.points))
    else:
        points = jnp.broadcast_to(rows.points, (len(rows.points), *queries.points.shape))
        to_own = jax.vmap(lambda query, row: metric._measure(Pair(query, row)))
        distances = jax.vmap(to_own, (None, 0))(queries.points, points)
    seen = visible(rows.groups, None if queries.groups is None else queries.groups[None])
    return _reduce(reduce, metric, masked(distances, seen), rows, queries)


def visible_tiles(tile_groups: Array, query_groups: Array | None) -> Array:
    """Tell which tiles hold a row that some query of a block sees. The others are skipped."""
    only = None
    if query_groups is not None:
        only = jnp.where(jnp.all(query_groups == query_groups[0]), query_groups[0], EMPTY)
    return jnp.any(visible(tile_groups, only), axis=-1)


def block_size(n_rows: int, n_queries: int, tiling: Tiling) -> int:
    """Return how many queries ``reduce_block`` should take at a time."""
    fitting = 1 << max(5, (tiling.strip // n_rows).bit_length() - 1)
    return even_share(n_queries, min(fitting, tiling.queries // 4), 16 if n_queries > 8 else 8)


def reduce_block(
    metric: Metric, rows: Rows, block: Rows, reduce: BoundReducer, tiling: Tiling
) -> Any:
    """Reduce a block of queries' distances to all rows, computed tile by tile."""
    n = len(rows.points)
    m = len(block.points)
    height = even_share(n, tiling.rows * min(4, max(1, tiling.queries // 4 // m)))
    points = split(rows.points, height)
    groups = split(rows.groups, height, EMPTY)
    queries = block.points.T
    query_groups = None if block.groups is None else block.groups[None]

    def evaluate(points: Array, groups: Array) -> Array:
        return masked(
            metric._measure(Tile(queries, points)), visible(groups[:, None], query_groups)
        )

    def skip(points: Array, groups: Array) -> Array:
        return jnp.full((height, m), jnp.inf, points.dtype)

    def one_tile(tile: tuple[Array, Array, Array]) -> Array:
        if for_accelerator():  # It would wait for the host at each conditional.
            return evaluate(*tile[1:])
        # The conditional also keeps XLA from fusing the tile's slicing into the kernel.
        return lax.cond(tile[0], evaluate, skip, *tile[1:])

    tiles = lax.map(jax.checkpoint(one_tile), (visible_tiles(groups, block.groups), points, groups))

    return _reduce(reduce, metric, join(tiles, n), _as_columns(rows), block)


def shortlist_cells(k: int) -> int:
    """Return how many cells to measure exactly. This affects speed alone."""
    return k + 3 + min(k - 1, 12)  # The farther out, the more rows tie.


def _cell_bounds(lower: LowerBound, tiles: Rows, block: Rows) -> tuple[Array, Array]:
    """Bound the scores in each cell, as ``(sections, height, queries)``, and at each height.

    ``tiles`` is ``(sections, tiles, height, ...)``, with each row's pull as its data. A cell is
    the rows at one height in all tiles of a section, so that its minimum is taken elementwise.
    """
    queries = jax.tree.map(jnp.transpose, lower.encode(block.points))
    depth, height = tiles.groups.shape[1:]
    dtype = block.points.dtype
    wanted = visible_tiles(tiles.groups, block.groups)

    start = jnp.full((height, len(block.points)), jnp.inf, dtype)

    def encoded(tile: Rows) -> Rows:
        return tile._replace(points=lower.encode(tile.points))

    def lowered(best: Array, tile: Rows) -> Array:
        scores = lower.bound(queries, tile.points).astype(dtype) - tile.data[:, None]
        if block.groups is not None:
            scores = jnp.where(tile.groups[:, None] == block.groups[None], jnp.inf, scores)
        return running_min(best, scores)

    def section(lows: Array, s: Array) -> tuple[Array, Array]:
        def fetch(after: Array | int) -> tuple[Array, Rows]:
            t = jnp.arange(depth)
            first = jnp.min(jnp.where(wanted[s] & (t > after), t, depth))
            return first, encoded(jax.tree.map(lambda a: a[s, first], tiles))

        # As in Tile.fold, each step fetches the next step's operands.
        def step(carry: tuple[Array, Array, Rows]) -> tuple[Array, Array, Rows]:
            best, t, tile = carry
            return lowered(best, tile), *fetch(t)

        if for_accelerator():  # It would wait for the host at each step of a loop that can skip.
            every = jax.tree.map(lambda a: a[s], tiles)
            best = lax.scan(lambda best, tile: (lowered(best, encoded(tile)), None), start, every)[
                0
            ]
        else:
            best = lax.while_loop(lambda carry: carry[1] < depth, step, (start, *fetch(-1)))[0]
        return running_min(lows, best), best

    lows, bounds = lax.scan(section, start, jnp.arange(len(wanted)))
    return bounds, lows


def _best_cells(bounds: Array, lows: Array, count: int) -> tuple[Array, Array]:
    """Pick each query's ``count`` best cells, first by height, and bound all the other cells."""
    sections, height, m = bounds.shape
    lows, heights = _smallest(lows, jnp.arange(height, dtype=jnp.int32)[:, None], count + 1)
    cells = jnp.arange(sections, dtype=jnp.int32)[:, None, None] * height + heights[None, :count]
    cells = cells.reshape(-1, m)
    near = jnp.take_along_axis(bounds.reshape(-1, m), cells, axis=0, mode="clip")
    nearest, cells = _smallest(near, cells, count + 1)
    return cells[:count].T, jnp.minimum(lows[count], nearest[count])


def reduce_shortlists(
    metric: Metric,
    lower: LowerBound,
    rows: Rows,
    queries: Rows,
    reduce: BoundReducer,
    pruning: PruningBound,
    tiling: Tiling,
) -> Any:
    """Reduce each query's shortlist, or all rows where the shortlist cannot be proved enough."""
    n, width = rows.points.shape
    height = tiling.rows
    info = jnp.finfo(rows.points.dtype)
    unit = lower.unit
    # More sections mean more bounds to write and read, and fewer rows in a cell to measure.
    sections = min(32, 2 ** round(math.log2(n / height * (0.5 + width / 64)) / 2))
    depth = math.ceil(n / (sections * height))
    size = sections * depth * height
    padded = Rows(pad(rows.points, size), pad(rows.groups, size, EMPTY), pad(rows.data, size))
    pull = (
        0
        if pruning.pull is None
        else jnp.maximum(divide(pad(widened(pruning.pull, np.float32), size), unit), -info.max)
    )
    pull = jnp.where(padded.groups == EMPTY, jnp.array(-jnp.inf, info.dtype), pull)
    sound = jnp.all(pull < jnp.inf) & (unit <= 1 / info.tiny)  # Else that division overflowed.
    tiles = lax.stop_gradient(split(split(padded._replace(data=pull), height), depth))

    def evaluate(block: Rows, cells: Array) -> Any:
        firsts = cells // height * (depth * height) + cells % height
        chosen = firsts[..., None] + height * jnp.arange(depth, dtype=jnp.int32)[None, None]
        listed = jax.tree.map(
            lambda a: a.at[chosen.reshape(len(cells), -1).T].get(mode="clip"), padded
        )
        return _pair_by_pair(metric, listed, block, reduce)

    m = len(queries.points)
    count = shortlist_cells(pruning.k)
    cells, beyond = map_blocks(
        lambda block: _best_cells(*_cell_bounds(lower, tiles, block), count),
        lax.stop_gradient(queries),
        even_share(m, tiling.queries, 8),
    )
    batch = even_share(m, max(1, tiling.strip // 8 // (count * depth * width)))
    results = map_blocks(lambda block: evaluate(*block), (queries, cells), batch)
    proved = sound & (beyond * unit > widened(results[1], np.float32) + info.tiny)
    proved = gathered(proved[None]).all(axis=0)

    def against_all(some: Rows) -> Any:
        size = block_size(n, len(some.points), tiling)
        return map_blocks(lambda b: reduce_block(metric, rows, b, reduce, tiling), some, size)

    return _redo(against_all, queries, results, ~proved, min(m, tiling.queries // 32))


def _redo(
    function: Callable[[Rows], Any], queries: Rows, results: Any, failed: Array, size: int
) -> Any:
    """Replace the ``failed`` results, gathering their queries into blocks of ``size``."""
    m = len(failed)
    (order,) = jnp.nonzero(failed, size=m, fill_value=m)

    def pick(tree: PyTree, chosen: Array) -> Any:
        return jax.tree.map(lambda a: a[jnp.where(chosen < m, chosen, chosen[0] % m)], tree)

    def replaced(chosen: Array, new: Any) -> Any:
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), results, new)

    def block(chosen: Array) -> Any:
        return lax.cond(
            chosen[0] < m, lambda: function(pick(queries, chosen)), lambda: pick(results, chosen)
        )

    if not for_accelerator():
        return replaced(order, join(lax.map(jax.checkpoint(block), split(order, size, m)), m))
    # One conditional, outside every loop, so that the device waits for the host only once.
    few = order[: max(size, m // 16)]
    count = failed.sum(dtype=jnp.int32)
    ways = (
        lambda: results,
        lambda: replaced(few, function(pick(queries, few))),
        lambda: function(queries),
    )
    return lax.switch((count > 0).astype(jnp.int32) + (count > len(few)).astype(jnp.int32), ways)


#: Stored rows from which a shortlist saves time on a CPU.
SHORTLIST_FROM = 16 * CPU.rows


def sweep(
    metric: Metric,
    rows: Rows,
    queries: Rows,
    reduce: BoundReducer,
    tiling: Tiling,
    pruning: PruningBound | None = None,
) -> Any:
    """Return what ``reduce`` gives for each query, stacked, in linear memory.

    Parameters
    ----------
    metric
        Ready for these rows: see ``Metric._ready``.
    rows
        The stored rows, padding last, with a group for each.
    queries
        At least one.
    tiling
        The platform's, as ``dispatch`` passes it to a kernel.
    pruning
        If given, ``reduce`` may be shown a shortlist. Its result is a tuple, with the limit second.
    """
    n, width = rows.points.shape
    m = len(queries.points)

    def pair_by_pair(block: Rows) -> Any:
        return _pair_by_pair(metric, _as_columns(rows), block, reduce)

    if isinstance(metric, Precomputed):
        return map_blocks(pair_by_pair, queries, even_share(m, max(1, tiling.strip // n)))
    if m * n * width <= tiling.tiny:
        return pair_by_pair(queries)
    if m < 8:  # Too few to fill the vector lanes.
        return map_blocks(pair_by_pair, queries, 1)
    if (
        pruning
        and m >= 32
        and n >= SHORTLIST_FROM * tiling.rows // CPU.rows
        and shortlist_cells(pruning.k) < 64
    ):
        present = jnp.sum(rows.groups != EMPTY, dtype=jnp.int32)
        sample = rows.points[jnp.arange(SAMPLE, dtype=jnp.int32) * (present // SAMPLE)]
        lower = lax.stop_gradient(metric)._lower_bound(lax.stop_gradient(sample))
        if lower:
            return reduce_shortlists(metric, lower, rows, queries, reduce, pruning, tiling)
    if m * n <= tiling.strip and m * n * width <= tiling.batch:
        groups = None if queries.groups is None else queries.groups[None]
        seen = visible(rows.groups[:, None], groups)
        distances = masked(metric._measure(Batch(queries.points.T, rows.points)), seen)
        return _reduce(reduce, metric, distances, _as_columns(rows), queries)
    return map_blocks(
        lambda block: reduce_block(metric, rows, block, reduce, tiling),
        queries,
        block_size(n, m, tiling),
    )


def compiled_k(k: int) -> int | None:
    """Return the least k that is compiled for and serves this one, if there is any."""
    return next((depth for depth in (1, 5, 16, 48) if k <= depth), None)


def _swept(
    shared: PyTree, queries: Rows, tiling: Tiling, *, reduce: Reducer, k: int | None, static: Static
) -> Any:
    """Kernel: each query's result, its limit and its least distance."""
    (metric, settings), (rows, pull) = shared

    def bound(candidates: Candidates) -> Any:
        return *reduce(candidates, settings, **dict(static)), candidates.min(candidates.distances)

    return sweep(metric, rows, queries, bound, tiling, PruningBound(k, pull) if k else None)


def _result_layout(queries: AnyArray, points: AnyArray, shares: Shares) -> str:
    """Say whether queries go whole to each device, and if not, whether their results do."""
    if not shares_of(queries) or len(queries) < shares.count:
        return "whole"
    # Under jit an automatic mesh hides whether they are split, unless they are the rows.
    known = stays_on_device(queries) or shares.mesh.abstract_mesh.explicit_axes
    if (known or queries is points) and len(queries) % shares.count == 0:
        return "split"
    return "gathered" if len(queries) > CHUNKS[-1] else "whole"


def run_compiled(
    job: Job,
    resident: Callable[[int, Shares | None], AnyArray],
    queries: Rows,
    progress: Progress | None,
) -> Any:
    """Answer the queries. ``resident`` gives the job's points, padded, on their devices."""
    metric = job.metric
    points, groups, data = job.rows
    pruning = job.pruning
    pull = pruning and pruning.pull
    shares = None if isinstance(metric, Precomputed) else choose_shares(points)
    layout = shares and Layout(shares, _result_layout(queries.points, points, shares))
    # Traced rows are compiled for in any case. Others are padded to one of few sizes.
    size = len(points) if needs_jax(points) else bucket(len(points))
    size = round_up(size, shares.count if shares else 1)
    if not (needs_jax(points) or abstract(metric, queries, groups, data, pull, job.settings)):
        points = resident(size, shares)
    rows = Rows(pad(points, size), pad(groups, size, EMPTY), pad(data, size))
    held = 8 * job.result_size * min(8 * len(queries.points), CHUNKS[-1])
    check_memory(held, f"Counting {job.result_size:,} classes", "Number them from 0, with no gaps.")
    metric = metric if platform() == "cpu" else selected_metric(metric)
    result, _, least = dispatch(
        _swept,
        ((metric, job.settings), (rows, pad(pull, size))),
        queries,
        progress=progress,
        layout=layout,
        reduce=job.reduce,
        k=compiled_k(pruning.k) if pruning and not pruning.by_class else None,
        static=tuple(job.static.items()),
    )
    check_defined(least)
    return result
