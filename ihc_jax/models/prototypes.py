"""A few spheres whose centres and radii are learned by the gradient of Eq. 2.

Moving labelled centres is Kohonen's learning vector quantisation. The loss compares a row's own
class with the others, as in Sato and Yamada (1995), and a linear map is learned with the centres,
as in Gupta and others (2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import ArrayLike

from ..common import (
    AnyArray,
    abstract,
    as_codes,
    as_result,
    as_weights,
    check_integer,
    count_classes,
    jit,
    needs_jax,
    parts_of,
)
from ..core import spheres as paper
from ..core.arrays import namespace
from ..core.search import EMPTY
from ..functions.inputs import prepare
from ..functions.spheres import Spheres
from ..metrics import Euclidean, Metric, MetricLike, Precomputed, Projected
from ..metrics.mixed import Tabular
from ..metrics.paper import Norm
from ..metrics.special import refusal

#: The rows in one step.
BATCH = 128
#: The most noise that is added to them, in each column's standard deviations.
_JITTER = 0.17
#: The rows of noise that are drawn, and then used in turn. It is a prime.
_NOISE_ROWS = 1021
#: The first temperature, as a share of the mean distance from a row to a centre.
_TEMPERATURE = 0.1
#: Spheres that agree compete at this share of the temperature. At 1, many far spheres could
#: outvote a near one in training, which Eq. 2 then would not let them do.
_HARDNESS = 0.3
#: Added to a row's chance of a right answer, so that no mislabelled row can dominate the loss.
_FLOOR = 0.2
#: What is paid for each unit of a column's weight, so that a useless column fades.
_SPARSITY = 3.0
#: Above this many columns the map only weights them, since mixing costs their square.
_MOST_MIXED = 256
#: 2**32 over the golden ratio. Its multiples spread evenly, so each batch is a fair sample.
_GOLDEN = np.uint32(2654435769)


class Parameters(NamedTuple):
    """What is learned. Each starts at 0, and has no unit."""

    moves: AnyArray  #: Of the centres, in each column's standard deviations.
    growths: AnyArray  #: Of the radii, in first temperatures.
    log_weights: AnyArray  #: Of the columns.
    mixing: AnyArray  #: What the map adds to the identity.
    log_temperature: AnyArray


#: Adam's first step for each. All fall to 0 along a straight line.
_RATES = Parameters(moves=0.15, growths=0.25, log_weights=0.15, mixing=0.06, log_temperature=0.03)
#: How firmly each is held at its start, against the summed loss of all rows.
_PENALTIES = Parameters(moves=0.0, growths=0.3, log_weights=1.0, mixing=5.0, log_temperature=0.0)


def _first_rows(codes: Array, weights: Array, lots: Array, slots: int) -> Array:
    """Draw rows to start from. Each class gets one, and then a share by the root of its size."""
    order = jnp.lexsort((-jnp.log(lots) / weights, codes))
    codes = codes[order]
    weights = weights[order]
    starts = jnp.searchsorted(codes, codes)
    places = jnp.arange(len(codes), dtype=starts.dtype) - starts
    sizes = jnp.zeros_like(weights).at[starts].add(weights)[starts]
    turns = jnp.where(weights > 0, places.astype(sizes.dtype) / jnp.sqrt(sizes), jnp.inf)
    return order[jnp.argsort(turns)[:slots]]


def _distances(metric: Metric, rows: Array, centers: Array) -> Array:
    """Return a batch's distances, for a loss. Its rows are centred and scaled, if it is a norm."""
    if type(metric) is Euclidean and metric.weights is None:  # Far faster, and smooth at 0.
        squares = (rows**2).sum(axis=1)[:, None] + (centers**2).sum(axis=1) - 2 * rows @ centers.T
        return jnp.sqrt(jnp.maximum(squares, 0) + 1e-4)
    return metric._defined(rows, centers[:, None]).T


def _chance_of_right(scores: Array, friends: Array) -> Array:
    """Return how likely a soft Eq. 2 is to choose one of each row's ``friends``."""
    odds = jnp.exp((lax.stop_gradient(scores.min(axis=1, keepdims=True)) - scores) / _HARDNESS)
    own, other = (jnp.log(odds.sum(axis=1, where=side) + 1e-30) for side in (friends, ~friends))
    return jax.nn.sigmoid(_HARDNESS * (own - other))


def descend(
    slots: int,
    keep_metric: bool,
    metric: Metric,
    data: tuple[Array, Array, Array],
    key: Array,
    count: Array,
    steps: Array,
) -> tuple[Array, Array, Array, Metric]:
    """Return the centres, labels and radii of ``count`` spheres among ``slots``, and their metric.

    The data are rows, their classes and their weights, of which 1 is the evidence of one row.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        rows, codes, weights = data
        width = rows.shape[1]
        total = weights.sum()
        present = (weights > 0)[:, None] & ~jnp.isnan(rows)
        low = rows.min(axis=0, where=present, initial=jnp.inf)
        high = rows.max(axis=0, where=present, initial=-jnp.inf)
        span = jnp.where(high > low, high - low, 1)
        mean = jnp.where(present, rows, 0).T @ (weights / total)
        spread = span * jnp.sqrt(
            jnp.where(present, (rows - mean) / span, 0).T ** 2 @ (weights / total)
        )
        spread = jnp.where(high > low, spread, 0)
        for part in parts_of(metric, Tabular):  # A category's code cannot move a little.
            spread = spread.at[np.array(part.categorical, int)].set(0)
        varies = spread > 0
        is_norm = isinstance(metric, Norm) and not metric._own
        origin = mean * is_norm
        unit = jnp.where(varies.any(), spread.max(), 1) if is_norm else 1

        # One draw serves all, since each is slow to compile.
        draws = jax.random.uniform(key, (_NOISE_ROWS * width + len(rows),), rows.dtype, minval=1e-6)
        first = _first_rows(codes, weights, draws[-len(rows) :], slots)
        labels = jnp.where(jnp.arange(slots) < count, codes[first], EMPTY)
        noise = _JITTER * spread * (2 * draws[: -len(rows)].reshape(-1, width) - 1)
        start = jnp.where(present[first], rows[first], mean)
        start += noise[jnp.arange(slots) % _NOISE_ROWS]  # Equal centres would never part.
        ends = jnp.cumsum(weights) / total
        offset = (draws[0] * 2.0**31).astype(np.uint32)

        def batch(step: Array | int) -> tuple[Array, Array]:
            numbers = jnp.arange(BATCH, dtype=np.uint32) + jnp.asarray(step, np.uint32) * BATCH
            lots = ((offset + numbers * _GOLDEN) >> 8).astype(ends.dtype) * (ends[-1] / 2**24)
            chosen = jnp.searchsorted(ends, lots, "right")
            return rows[chosen] + noise[numbers % _NOISE_ROWS], codes[chosen]

        def matrix(learned: Parameters) -> Array:
            scales = jnp.exp(learned.log_weights) * varies
            if width > _MOST_MIXED:
                return scales
            return scales[:, None] * (jnp.eye(width, dtype=rows.dtype) + learned.mixing)

        def measure(learned: Parameters, points: Array) -> Array:
            pair = [(array - origin) / unit for array in (points, start + spread * learned.moves)]
            if is_norm and not keep_metric:
                pair = [Projected._apply(matrix(learned), array) for array in pair]
            return _distances(metric, *pair) * unit

        shapes = (slots, width), (slots,), (width,), (width * (width <= _MOST_MIXED),) * 2, ()
        zeros = Parameters(*(jnp.zeros(shape, rows.dtype) for shape in shapes))
        typical = measure(zeros, batch(0)[0]).mean(where=labels != EMPTY)
        warmth = _TEMPERATURE * jnp.where(typical > 0, typical, 1)
        first_radius = paper.radius(typical / 2)

        def loss(learned: Parameters, points: Array, classes: Array) -> Array:
            pulls = paper.finite_pull(1, 1, first_radius + warmth * learned.growths)
            scores = paper.score(measure(learned, points), pulls)
            scores = scores / (warmth * jnp.exp(learned.log_temperature))
            scores = jnp.where(labels == EMPTY, 1e30, scores)
            right = _chance_of_right(scores, classes[:, None] == labels)
            # Only the ratios of the columns' weights are held. Their size trades with temperature.
            log_weights = learned.log_weights
            common = jnp.sum(log_weights * varies) / jnp.maximum(varies.sum(), 1)
            strays = learned._replace(log_weights=(log_weights - common) * varies)
            penalty = sum(map(lambda firm, stray: firm * jnp.sum(stray**2), _PENALTIES, strays))
            penalty += _SPARSITY * jnp.sum(jnp.exp(log_weights - learned.log_temperature) * varies)
            return penalty / total - jnp.log(right + _FLOOR).mean()

        adam = optax.scale_by_adam()
        rates = _RATES._replace(mixing=_RATES.mixing / jnp.sqrt(jnp.maximum(varies.sum(), 1)))
        # A centre stays within the columns' ranges, where it can be read as a row.
        least, most = (jnp.where(varies, (end - start) / spread, 0) for end in (low, high))

        def step(i: Array, state: tuple[Parameters, optax.OptState]) -> tuple[Parameters, AnyArray]:
            learned, moments = state
            changes, moments = adam.update(jax.grad(loss)(learned, *batch(i)), moments)
            left = 1 - i / steps
            learned = jax.tree.map(
                lambda value, change, rate: (value - rate * left * change).astype(value.dtype),
                learned,
                changes,
                rates,
            )
            moves = learned.moves.clip(least, most)
            growths = learned.growths.clip(-first_radius / warmth)
            return learned._replace(moves=moves, growths=growths), moments

        learned = lax.fori_loop(0, steps, step, (zeros, adam.init(zeros)))[0]
        centers = jnp.where(varies, (start + spread * learned.moves).clip(low, high), start)
        radii = jnp.maximum(first_radius + warmth * learned.growths, 0)
        if is_norm and not keep_metric:
            metric = Projected(matrix(learned), metric, origin)
        return centers, labels, radii, metric


_descend = jit(descend, static_argnums=(0, 1))


def usual_steps(n: int) -> int:
    """Return the steps that show each of ``n`` rows about 40 times, within limits."""
    return int(np.clip(40 * n // BATCH, 300, 10_000))


def learn_spheres(
    X: ArrayLike,
    y: ArrayLike,
    n_spheres: int,
    *,
    key: Array,
    metric: MetricLike = "minkowski",
    p: float = 2,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    steps: int | None = None,
    keep_metric: bool = False,
) -> Spheres:
    """Learn a few spheres that classify the rows well by Eq. 2, at gravity 1.

    They start at random rows. Each class gets one, and the rest go by the square root of its size.
    Adam then moves the centres and the radii, so that a soft form of Eq. 2 is right on small
    batches of rows with a little noise added. Centres stay within each column's range. It runs
    under ``jit`` and ``vmap``, and holds only one batch's distances at a time.

    Scale the columns first. :class:`PrototypeClassifier` does that, and chooses ``n_spheres`` and
    ``steps``.

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    n_spheres : int
        At least the number of classes, and at most that of the rows.
    key : JAX random key
    metric : str, Metric or callable, default "minkowski"
        Any that has a gradient.
    p : float, default 2
        The order of ``"minkowski"``: 2 is Euclidean distance, and 1 is Manhattan.
    n_classes : int, optional
        Required when ``y`` is traced.
    sample_weight : array of shape (n,), optional
        Only their ratios matter. A row of weight 0 is absent, which serves for padding.
    steps : int, optional
        The batches of 128 rows to learn from. By default each row is seen about 40 times, in 300
        to 10,000 steps.
    keep_metric : bool, default False
        Under Euclidean, Manhattan, Chebyshev or Minkowski distance a linear map of the rows is
        learned too, unless this is set. The spheres' metric is then a
        :class:`~ihc_jax.metrics.Projected`. Any other metric is always kept.

    Returns
    -------
    Spheres
        For :func:`classify`, :func:`class_scores` or :meth:`IHCClassifier.from_spheres`.

    Examples
    --------
    >>> import jax, ihc_jax as ihc
    >>> X, y = [[0.0], [1.0], [2.0], [7.0], [8.0], [9.0]], [0, 0, 0, 1, 1, 1]
    >>> spheres = ihc.learn_spheres(X, y, 2, key=jax.random.key(0))
    >>> ihc.classify(spheres, [[3.0], [6.0]]).tolist()
    [0, 1]
    """
    count = check_integer(n_spheres, "n_spheres")
    if not (isinstance(key, jax.Array) and key.shape == (2,) * (key.dtype == np.uint32)):
        raise ValueError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")
    with prepare(metric, p, {"X": X}) as (prepared, rows, _, _):
        if isinstance(prepared, Precomputed):
            raise refusal("spheres whose centres move")
        n = len(rows)
        if count > n:
            raise ValueError(f"n_spheres={count} but X has n_samples={n} rows. Lower it.")
        codes, n_classes = as_codes(y, n, n_classes, needs_jax(rows))
        weights = as_weights(1 if sample_weight is None else sample_weight, "sample_weight", n)
        weights = weights.astype(rows.dtype)
        if not abstract(codes, weights):
            check_budget(count, len(np.unique(np.asarray(codes)[np.asarray(weights) > 0])))
        weights = weights * (weights.sum() / (weights**2).sum())  # Kish's effective number of rows
        xp = namespace(weights)
        length = usual_steps(n) if steps is None else check_integer(steps, "steps")
        sizes = xp.minimum((weights > 0).sum(dtype=np.int32), count), np.int32(length)
        data = rows, codes, weights
        centers, labels, radii, learned = _descend(
            count, bool(keep_metric), prepared, data, key, *sizes
        )
        counts = count_classes(
            namespace(codes, weights).where(weights > 0, codes, EMPTY), n_classes
        )
    return as_result(as_spheres(centers, labels, radii, counts, learned))


def as_spheres(
    centers: AnyArray, labels: AnyArray, radii: AnyArray, class_counts: AnyArray, metric: Metric
) -> Spheres:
    """Return spheres in this order, each with accuracy 1."""
    order = np.arange(len(labels), dtype=np.int32)
    return Spheres(
        centers, labels, radii, np.ones(len(order), radii.dtype), order, class_counts, metric
    )


def check_budget(n_spheres: int, n_classes: int) -> None:
    """Refuse fewer spheres than there are classes."""
    if n_spheres < n_classes:
        raise ValueError(
            f"n_spheres={n_spheres} but y has {n_classes} classes, and each needs one. Raise it."
        )
