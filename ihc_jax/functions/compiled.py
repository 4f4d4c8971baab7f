"""A search by the core: for a trace, an accelerator, a mesh, or a rule in which every row counts.

Stored rows may be split among devices. Each then proposes candidates from its own share, and XLA
turns a rule's minima and sums over those into exchanges of small results.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding

from ..common import (
    AnyArray,
    Progress,
    Shares,
    abstract,
    bucket,
    check_defined,
    check_memory,
    choose_shares,
    join,
    length,
    needs_jax,
    pad,
    round_up,
    shares_of,
    split,
    stays_on_device,
    transformed,
)
from ..core import search as core
from ..core.arrays import Function, platform
from ..core.search import EMPTY, Rows
from ..cpu.bounds import UNROLLED
from ..cpu.index import Index
from ..cpu.job import Job
from ..cpu.search import sorted_nearest
from ..metrics import Haversine, Precomputed
from ..metrics.base import embedding_of
from ..metrics.paper import cheap_bound
from ..metrics.special import selected_metric
from .dispatch import CHUNKS, Static, dispatch

#: The most queries that all devices hold at one time, when those are split too.
_BLOCK = 4096
#: Above so many rows, a sweep takes fewer queries at a time, since it holds all their distances.
_MANY_ROWS = 2**20
#: The differences of features up to which an accelerator measures all sooner than it starts the
#: kernels of a short cut.
_DIRECT = 2**23


def _chunks(n: int) -> int:
    """Count the chunks in which a device takes its rows, so that a block's scores fit its cache."""
    return -(-n // (2**15 if platform() == "cpu" else 2**21))


def _in_parts(function: Function, chunks: int, shares: Shares | None) -> Function:
    """Run ``function(rows, *rest)`` on each chunk of each share, and join what it gives."""

    def on_share(rows: Any, *rest: Any) -> Any:
        return core.in_blocks(lambda part: function(part, *rest), rows, length(rows) // chunks)

    if not shares:
        return on_share
    return lambda rows, *rest: shares.run(lambda rest, own: on_share(own, *rest), rest, rows, True)


def _given_distances(queries: Array, numbers: Array) -> Array:
    """Look up the distances to the rows of these numbers, in place of measuring them."""
    table = queries.reshape(-1, queries.shape[-1])
    return table[jnp.arange(len(table), dtype=jnp.int32), numbers[..., 0].astype(jnp.int32)]


def _searched(
    shared: Any, queries: Rows, *, rule: Function, k: int, soft: bool, static: Static, shares: Any
) -> Any:
    """Kernel: each query's result and its limit. A ``k`` of 0 means that every row counts."""
    (metric, settings), (rows, pulls) = shared
    n, width = rows.points.shape
    devices = shares.count if shares else 1
    # A part must have more rows than it is asked to propose.
    chunks = _chunks(n // devices)
    roomy = n // devices // chunks > 2 * k + 4
    in_parts = (
        functools.partial(_in_parts, chunks=chunks, shares=shares) if roomy else functools.partial
    )
    direct = platform() != "cpu" and n * queries.points.size <= _DIRECT
    embedding = None if direct else embedding_of(metric, width)
    measure = metric._defined
    if isinstance(metric, Precomputed):
        measure = _given_distances
        rows = rows._replace(points=jnp.arange(n, dtype=queries.points.dtype)[:, None])
    told = functools.partial(rule, **settings, **dict(static))

    short_cuts: Any = {
        "embedding": embedding,
        "bound": None if direct else cheap_bound(metric, width),
        "in_parts": in_parts,
    }
    if rule is sorted_nearest:
        found = core.nearest(measure, rows, queries, **dict[str, Any](static), **short_cuts)
        return found, found[0][:, 0]
    if k:
        return core.search(told, measure, rows, queries, k, pulls, **short_cuts)
    if soft and embedding and not (shares or isinstance(metric, Haversine)):
        return core.soft_sweep(told, measure, rows, queries, embedding)
    sweep = functools.partial(core.sweep, told, measure, rows, in_parts=in_parts)
    if n > _MANY_ROWS:
        return core.in_blocks(sweep, queries, 16)
    if platform() == "cpu" and width <= UNROLLED:
        # With few features the rule is most of the work, and small blocks keep that in the cache.
        return core.in_blocks(sweep, queries, 64 * (1 + 2**11 // n))
    return sweep(queries)


def _on_shares(shared: Any, queries: Rows, *, shares: Shares, layout: str, **static: Any) -> Any:
    """Kernel: ``_searched``, for stored rows that are split.

    If the ``layout`` is ``"whole"``, every device has all the queries. Otherwise those are split
    too, and are shown to the other devices a block at a time. Their results stay ``"split"``, or
    are ``"gathered"`` at the end.
    """
    m = length(queries)

    def laid(tree: Any, is_split: bool) -> Any:
        sharding = NamedSharding(jax.sharding.get_abstract_mesh(), shares.spec(is_split))
        return lax.with_sharding_constraint(tree, sharding)

    def interleaved(tree: Any, *counts: int) -> Any:
        def swap(array: Array) -> Array:
            return array.reshape(*counts, -1, *array.shape[1:]).swapaxes(0, 1).reshape(array.shape)

        return jax.tree.map(swap, tree)

    def run(shared: Any, queries: Rows) -> Any:
        shared = laid(shared[0], False), laid(shared[1], True)
        automatic = shares._replace(mesh=jax.sharding.get_abstract_mesh())

        def answer(asked: Rows) -> Any:
            return laid(_searched(shared, laid(asked, False), shares=automatic, **static), False)

        if layout == "whole":
            return answer(queries)
        blocks = -(-m // min(_BLOCK, -(-m // shares.count)))
        padded = laid(pad(queries, round_up(m, blocks * shares.count)), True)
        parts = split(interleaved(padded, shares.count, blocks), length(padded) // blocks)
        found = lax.map(jax.checkpoint(lambda part: laid(answer(laid(part, True)), True)), parts)
        found = interleaved(join(found, length(padded)), blocks, shares.count)
        return laid(jax.tree.map(lambda array: array[:m], found), layout == "split")

    mesh = shares.mesh.abstract_mesh
    with jax.sharding.use_abstract_mesh(mesh):
        if not mesh.explicit_axes:
            return run(shared, queries)
        named = tuple(
            name for name in shares.axes if name in mesh.explicit_axes and layout == "split"
        )
        return jax.sharding.auto_axes(run, out_sharding=jax.P(named or None))(shared, queries)


def _layout(queries: AnyArray, points: AnyArray, shares: Shares) -> str:
    """Say whether queries go whole to each device, and if not, whether their results do."""
    if not shares_of(queries) or len(queries) < shares.count:
        return "whole"
    # Under jit an automatic mesh hides whether they are split, unless they are the rows.
    known = stays_on_device(queries) or shares.mesh.abstract_mesh.explicit_axes
    if (known or queries is points) and len(queries) % shares.count == 0:
        return "split"
    return "gathered" if len(queries) > CHUNKS[-1] else "whole"


def compiled_k(k: int) -> int:
    """Return the k to compile for. Outside a trace few are used, so that they share their code."""
    return k if transformed() else next((n for n in (1, 5, 16) if k <= n), round_up(k, 32))


def run_compiled(job: Job, index: Index, soft: bool, queries: Rows, progress: Progress) -> Any:
    """Answer the queries by the core."""
    metric = job.metric
    points, groups, data = job.rows
    pruning = job.pruning
    pull = pruning and pruning.pull
    shares = None if isinstance(metric, Precomputed) else choose_shares(points)
    devices = shares.count if shares else 1
    options: dict[str, Any] = {"layout": _layout(queries.points, points, shares)} if shares else {}
    # Traced rows are compiled for in any case. Others are padded to one of few sizes.
    traced = needs_jax(points) or abstract(metric, queries, groups, data, pull, job.settings)
    size = round_up(len(points) if traced else bucket(len(points)), devices)
    size = round_up(size, devices * _chunks(size // devices))
    if groups is None and (size > len(points) or not traced):
        groups = index.groups
    rows = Rows(
        pad(points, size) if traced else index.resident(size, shares),
        pad(groups, size, EMPTY),
        pad(data, size),
    )
    held = 8 * job.result_size * min(8 * len(queries.points), CHUNKS[-1])
    check_memory(held, f"Counting {job.result_size:,} classes", "Number them from 0, with no gaps.")
    result, limit = dispatch(
        _on_shares if shares else _searched,
        (
            (metric if platform() == "cpu" else selected_metric(metric), job.settings),
            (rows, pad(pull, size)),
        ),
        queries,
        progress=progress,
        rule=job.rule,
        k=compiled_k(pruning.k) if pruning and not pruning.by_class else 0,
        soft=soft,
        static=tuple(job.static.items()),
        shares=shares,
        **options,
    )
    check_defined(limit)
    return result
