"""How queries meet the stored rows: exactly, a block at a time, and in linear memory.

``sweep`` shows a rule every distance. ``search`` and ``soft_sweep`` give its answer sooner. Each
takes a short cut, checks for each query that the short cut was safe, and sweeps for any other
query.

Every size in this file, of a block or of a pick, was tuned for speed and changes no answer.
"""

from functools import partial
from math import inf, isqrt, nan
from typing import Any, NamedTuple

from jax import checkpoint, custom_batching, custom_jvp, lax, numpy as jnp, tree
from jax.lax import stop_gradient
from numpy import finfo

from .arrays import GROUP, Array, Function, capped, platform, power, where, with_slope
from .knn import k_nearest

#: The group of a row that is only padding, or an empty slot.
EMPTY = -1


class Rows(NamedTuple):
    """Stored rows, or queries.

    A query sees no row whose group is ``EMPTY``, which is -1, so number the classes from 0. If both
    sides have groups, it sees no row of its own group. With the classes as the groups it sees only
    its *enemies*, as Eq. 1 asks. With the rows' numbers as the groups it leaves itself out.
    """

    points: Array  # (n, features) floats
    groups: Array = None  # (n,) integers from 0, or EMPTY
    #: Arrays with an entry for each row, which a rule gets under these names.
    data: Any = {}  # noqa: RUF012


def visible(groups: Array, own: Array) -> Array:
    """Tell which rows a query sees, given their groups and its own. Either may be ``None``."""
    return (groups != EMPTY) & (own is None or groups != own)


def hidden(distances: Array, groups: Array, own: Array) -> Array:
    """Put infinity where a query does not see a row. An overflow becomes the largest float."""
    return where(visible(groups, own), capped(distances), inf)


# Every distance


def in_blocks(function: Function, items: Any, size: int) -> Any:
    """Apply ``function`` to at most ``size`` items at a time, and join the results.

    A gradient computes each block again in its turn, so that it too holds only one at a time.
    """
    n = len(tree.leaves(items)[0])
    if (count := -(-n // size)) == 1:
        return function(items)
    size = min(size, 16 * -(-n // (16 * count)))  # Even blocks, in multiples of 16
    blocks = tree.map(lambda a: jnp.resize(a, (count, size, *a.shape[1:])), items)
    return tree.map(lambda a: lax.collapse(a, 0, 2)[:n], lax.map(checkpoint(function), blocks))


def _cache() -> int:
    """Count the numbers that stay in a CPU's nearer cache, or that keep an accelerator busy."""
    return 2**17 if platform() == "cpu" else 2**23


def _block_size(rows: Rows) -> int:
    """Count the queries in a block. A product of wide rows is efficient only for many."""
    n, width = rows.points.shape
    return 16 * max(4, _cache() // n // 2, width // 8)


def all_pairs(metric: Function, points: Array, queries: Array) -> Array:
    """Return the ``(points, queries)`` distances, by the metric's own formula."""
    # Few pairs do not repay the layout below, or its compiling.
    if len(queries) < 8 or len(queries) * points.size <= _cache() // 8:
        return metric(queries, points[:, None])
    # The two negations cancel. Their loop makes XLA write the queries out with each feature's
    # values side by side, along the vector lanes.
    lanes = lax.fori_loop(0, 2, lambda _, lanes: -lanes, queries.T).T[None]
    # Few features take no loop, and so need no tile that stays in the cache.
    size = _cache() * (1 if points.shape[1] > 2 * GROUP else 16) // len(queries)
    return in_blocks(lambda tile: metric(lanes, tile[:, None]), points, size)


def _columns(rows: Rows) -> Rows:
    """Give the rows' arrays a second axis, to broadcast against the queries."""
    return tree.map(lambda array: array[:, None], rows)


def _apply(rule: Function, distances: Array, rows: Rows, queries: Rows) -> Any:
    """Return the rule's results with the queries first. A NaN spoils all of its query's floats."""
    distances = hidden(distances, rows.groups, queries.groups)
    spoilt = where(jnp.isnan(distances.sum(0)), nan, 1)
    return tree.map(
        lambda a: (a * spoilt if a.dtype.kind == "f" else a).T,
        rule(distances, **rows.data, **queries.data),
    )


def sweep(
    rule: Function, metric: Function, rows: Rows, queries: Rows, in_parts: Function = partial
) -> Any:
    """Apply a rule to all of each query's distances. Return its results, with the queries first.

    ``in_parts`` wraps the work on the stored rows. The library passes one that runs it on each
    device's share of them, and joins the candidates. The default leaves it as it is.
    """
    return in_blocks(
        lambda asked: _apply(
            rule,
            in_parts(partial(all_pairs, metric))(rows.points, asked.points),
            _columns(rows),
            asked,
        ),
        queries,
        _block_size(rows),
    )


# Distances from one matrix product


class Embedding(NamedTuple):
    """Says that a metric is a Euclidean distance between images of the rows, or its square.

    All such distances follow from one matrix product, as ``|x|² + |q|² - 2 x·q``. That is many
    times as fast as the formula, but it cancels for a close pair. The default describes
    ``euclidean``.
    """

    #: From rows to their images, and how far rounding may have moved each.
    image: Function = lambda rows: (rows, 0)
    weights: Array = 1
    squared: bool = False


def _factors(embedding: Embedding, rows: Rows, queries: Rows, steps: float, lower: bool) -> Any:
    """Return what ``_expanded`` needs of the rows and of the queries, and each query's error.

    Rounding moves a squared distance by so many ``steps`` of |x|² + |q|². For a ``lower`` bound
    each side takes its part of that off in advance. The error is NaN if a square may overflow.
    """
    (x, x_moved), (q, q_moved) = map(embedding.image, (rows.points, queries.points))
    info = finfo(x.dtype)
    share = steps * info.eps
    few = tree.map(lambda array: array[:: len(x) // 64 + 1], Rows(stop_gradient(x), rows.groups))
    centre = few.points.mean(0, where=visible(_columns(few).groups, None))
    # Without the barrier a GPU computes it again for each use, and rounds each differently.
    centre = lax.optimization_barrier(where(abs(centre) < inf, centre, 0))

    def side(points: Array, moved: Array) -> Any:
        points -= centre  # This keeps |x| and |q| small.
        squares = (points**2 * embedding.weights).sum(1)
        error = share * squares + 4 * moved**2 / share + 4 * steps**2 * info.tiny
        return points, squares - error if lower else squares, error

    x, xx, errors = side(x, x_moved)
    q, qq, error = side(q, q_moved)
    # Divided by the share, the errors add up to all the squares. Zero times infinity is NaN.
    error += 0 * (8 * (errors.sum(where=visible(rows.groups, None)) + error) / share)
    return (x, xx[:, None]), (-2 * embedding.weights * q, qq), error


_product = custom_jvp(lambda x, q: jnp.dot(x, q.T, precision="highest"))
# On a CPU, the gradient's product with x is three times as fast if x is transposed beforehand.
_product.defjvps(
    lambda dx, _, x, q: _product(dx, q),
    lambda dq, _, x, q: jnp.einsum(
        "fn,fm->nm", *map(lax.optimization_barrier, (x.T, dq.T)), precision="highest"
    ),
)


def _expanded(embedding: Embedding, rows: Any, queries: Any) -> Array:
    squares = _product(rows[0], queries[0]) + rows[1] + queries[1]
    if embedding.squared:
        return where(squares > -inf, squares, 0)
    return power(where(squares > 0, squares, 0), 0.5)


# Short cuts, and their checks


#: Under ``vmap`` this gives one answer for the whole batch, so that a conditional runs one branch.
_all = custom_batching.custom_vmap(lambda marks: marks.all())
_all.def_vmap(lambda size, batched, marks: (_all(marks), False))


def _redo(results: Any, safe: Array, exact: Function, queries: Rows, size: int) -> Any:
    """Replace the results that are not ``safe`` by ``exact`` ones, a few queries at a time."""
    if platform() != "cpu":  # An accelerator waits for the host at each block.
        size += len(safe) // 64

    def block(part: Any) -> Any:
        old, safe, asked = part
        return lax.cond(
            _all(safe),
            lambda: old,
            lambda: tree.map(lambda a, b: where(safe, a.T, b.T).T, old, exact(asked)),
        )

    return lax.cond(
        _all(safe),
        lambda: results,
        checkpoint(lambda: in_blocks(block, (results, safe, queries), size)),
    )


def _least(values: Array, count: int) -> Any:
    """Return the indices of each column's ``count`` least values, and a bound on all the others.

    A value's index is written into its last bits, so that a plain minimum finds both. Each such bit
    is worth at most 2**-23 of the value. The bound gives up twice that, which also covers a
    float64's rounding to float32.
    """
    last_bits = 2 ** (len(values) - 1).bit_length() - 1
    bits = where(abs(values) < 2e-38, -2e-38, values).view("int32") & ~last_bits  # No subnormals
    keys = (bits | jnp.arange(len(values), dtype="int32")[:, None]).view("float32")
    if platform() == "cpu":  # Each step finds the least key above the last one.
        _, found = lax.scan(
            lambda last, _: (where(keys > last, keys, inf).min(0),) * 2,
            keys[0] - inf,
            length=count + 1,
        )
    else:
        found = -lax.top_k(-keys.T, count + 1)[0].T
    return found[:-1].view("int32") & last_bits, found[-1] - abs(found[-1]) * last_bits * 2**-22


def _pick(scores: Array, count: int) -> Any:
    """Do as ``_least`` does. Among many rows, pick the best runs of a few rows, and then rows."""
    n, m = scores.shape
    top = 3e38  # About the largest float32
    scores = where(scores > -top, scores.clip(None, top / 2), -top).astype("float32")
    if n * count <= 4096 or (depth := isqrt(n // count)) < 3:
        return _least(scores, count)
    scores = jnp.pad(scores, ((0, -n % depth), (0, 0)), constant_values=top)
    runs, other_runs = _least(scores.reshape(-1, depth, m).min(1), count)
    rows = (runs[:, None] * depth + jnp.arange(depth, dtype="int32")[:, None]).reshape(-1, m)
    best, other_rows = _least(scores[rows, jnp.arange(m)], count)
    return rows[best, jnp.arange(m)], jnp.minimum(other_runs, other_rows)


def search(
    rule: Function,
    metric: Function,
    rows: Rows,
    queries: Rows,
    k: int,
    pulls: Array = None,
    embedding: Embedding | None = None,
    bound: Function | None = None,
    in_parts: Function = partial,
) -> Any:
    """Return what ``sweep`` does, for a rule that needs about the ``k`` rows of least score.

    A row's score is its distance, less any pull. The rule returns ``(result, limit)``, and so does
    this. The *limit* promises that no row with a higher score could change the result, but for a
    tie within ``spheres.tie_band``.

    A cheap lower bound on the scores picks a few rows, and only those are measured, so a gradient
    too touches only those. The pick is safe if the bound of every other row is above the limit.

    Parameters
    ----------
    pulls : array of shape (n,), optional
        These only steer the pick. A rule that subtracts pulls gets the same array in ``rows.data``.
    embedding : Embedding, optional
        It must describe ``metric``, and then a matrix product gives the bound.
    bound : metric, optional
        Or else a cheaper metric that never exceeds ``metric``. Neither is checked. Without either,
        ``metric`` picks, which spares only the rule's work, and at a ``k`` of 1 this is ``sweep``.
    """
    exact = partial(sweep, rule, metric, rows, in_parts=in_parts)
    n, width = rows.points.shape
    count = k + 1 + k // 4 + (n > 128)  # A few spare rows make most picks safe.
    if n <= 2 * count or not (k > 1 or embedding or bound):
        return exact(queries)
    # This covers four of the widest bands of ties, and a step of rounding for each feature.
    slack = (256 + width) * finfo(rows.points.dtype).eps
    # The product's three sums each round once for a feature, by half a step. Centring adds a few.
    estimate = partial(_expanded, embedding) if embedding else partial(all_pairs, bound or metric)
    stored, asking, error = (
        _factors(embedding, rows, queries, 2 * width + 16, True)
        if embedding
        else (rows.points, queries.points, 0)
    )

    def propose(part: Any, asked: Rows, asking: Any) -> Any:
        rows, stored, pulls = part
        low = estimate(*stop_gradient((stored, asking)))
        if pulls is not None:
            low -= (pulls + slack * abs(pulls))[:, None]
        picked, beyond = _pick(
            stop_gradient(hidden(low, _columns(rows).groups, asked.groups)), count
        )
        distances = in_blocks(
            lambda pairs: metric(pairs[0], rows.points[pairs[1].T]).T,
            (asked.points, picked.T),
            1 + 4 * _cache() // count // width,
        )
        near = tree.map(lambda array: array[picked], rows._replace(points=None))
        return distances.T, near, beyond[None].astype(low.dtype)

    def block(part: Any) -> Any:
        distances, near, beyond = in_parts(propose)((rows, stored, pulls), *part)
        results = _apply(rule, distances, near, part[0])
        return results, (results[1] + slack * abs(results[1]) < beyond).all(0)

    results, safe = in_blocks(block, (queries, asking), _block_size(rows))
    size = max(1 if embedding and width > 2 * GROUP else 32, 8192 // n // width)
    return _redo(results, safe & (error < inf), exact, queries, size)


def nearest(metric: Function, rows: Rows, queries: Rows, k: int, **short_cuts: Any) -> Any:
    """Return each query's ``k`` least distances, and their rows' numbers.

    With the classes as the groups of both, the first is the gap of Eq. 1. If a query sees too few
    rows, its last distances are infinite and their numbers mean nothing. The ``short_cuts`` go to
    ``search``, which needs no gradient: that comes from the rows that it found.
    """
    numbered = rows._replace(data={"rows": jnp.arange(len(rows.points), dtype="int32")})
    distances, found = search(
        partial(k_nearest, k=k), metric, *stop_gradient((numbered, queries)), k, **short_cuts
    )[0]
    return with_slope(distances, metric(queries.points, rows.points[found.T]).T), found


def soft_sweep(
    rule: Function, metric: Function, rows: Rows, queries: Rows, embedding: Embedding
) -> Any:
    """Return what ``sweep`` does, for a smooth rule that returns a result and its temperature.

    It takes the distances from the product for a query whose errors stay below a thousandth of the
    temperature, or far less in float64. Independent errors grow as the root of the features.
    """
    stored, *asking = _factors(embedding, rows, queries, 2 + rows.points.shape[1] ** 0.5 / 2, False)

    def block(part: Any) -> Any:
        asked, asking, error = part
        distances = _expanded(embedding, stored, asking)
        results = _apply(rule, distances, _columns(rows), asked)
        # A root magnifies the error of a small square.
        error /= (
            0.5
            if embedding.squared
            else hidden(distances, _columns(rows).groups, asked.groups).min(0)
        )
        return results, error < results[1] * (8 * finfo(error.dtype).eps) ** 0.5

    results, safe = in_blocks(block, (queries, *asking), _block_size(rows))
    return _redo(
        results,
        safe,
        partial(sweep, rule, metric, rows),
        queries,
        1 + 8192 // rows.points.size,
    )
