"""The vote of the nearest rows, on checked input."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..common import (
    AnyArray,
    Frozen,
    UntraceableError,
    abstract,
    as_array,
    as_codes,
    as_finite,
    as_result,
    as_scalar,
    as_weights,
    check_choice,
    check_integer,
    check_result,
    freeze,
    needs_jax,
    transformed,
    warn_ignored,
)
from ..core.arrays import Function, constant, namespace
from ..core.knn import EXPONENTS
from ..core.search import Rows
from ..cpu.copies import Needs
from ..cpu.index import Index
from ..cpu.job import PruningBound
from ..metrics import MetricLike
from ..metrics.base import given
from .compiled import compiled_k
from .inputs import blanked, prepare
from .search import band_of, search
from .votes import PlainWeighting, class_votes, kth_distance, log_shares, mean_of_targets

WeightFunction = Callable[[Array], Array]

#: The weightings that have a bandwidth, and all that have a name.
KERNELS = (*EXPONENTS, "epanechnikov", "triangular", "tricube")
WEIGHTINGS = ("uniform", "distance", "inverse_square", *KERNELS)


class Vote(NamedTuple):
    """The checked choices of a vote."""

    k: Any  #: It may be traced. If all rows vote, it serves only for the bandwidth.
    most: int  #: The most that ``k`` may be.
    everyone: bool
    weighting: str | None  #: One of ``WEIGHTINGS``, or ``None`` for a user's function.
    function: Frozen | PlainWeighting | None
    bandwidth: Any  #: ``None`` stands for the distance of the k-th row.


def check_count(k: object, name: str, n: int, leave_out: bool) -> int:
    """Return a number of neighbours that ``n`` rows can supply."""
    if (k := check_integer(k, name)) > n - leave_out:
        left_out = ", and each leaves itself out" if leave_out else ""
        raise ValueError(
            f"{name}={k} but there are n_samples={n} training rows{left_out}. Lower it."
        )
    return int(k)


def checked_vote(k: int | None, n: int, weights: Any, bandwidth: Any, dtype: np.dtype) -> Vote:
    """Check a vote of ``k`` among ``n`` rows, or of all."""
    function: Any = None
    weighting = None
    if callable(weights):
        row = jax.ShapeDtypeStruct((1, n if k is None else k), dtype)
        try:
            function = freeze(weights, "weights", "an array of distances", row, returns=row.shape)
        except UntraceableError:
            if transformed():
                raise
            function = PlainWeighting(weights, row.shape)
            with np.errstate(all="ignore"):  # A faulty one is refused now, and not at a query.
                function(np.ones(row.shape, dtype))
    else:
        weighting = "uniform" if weights is None else weights
        check_choice(weighting, "weights", WEIGHTINGS)
    if bandwidth is None:
        width = None if weighting in KERNELS else np.ones((), dtype)
    elif not needs_jax(width := as_scalar(bandwidth, "bandwidth", dtype)) and not width > 0:
        raise ValueError(f"bandwidth must be positive or None, but is {bandwidth!r}.")
    count = math.isqrt(n - 1) + 1 if k is None else k
    return Vote(np.int32(count), count, k is None, weighting, function, width)


def check_bandwidth(weights: Any, bandwidth: ArrayLike | None) -> None:
    """Warn of a bandwidth that the weighting does not use."""
    if bandwidth is not None and not (callable(weights) or weights in KERNELS):
        warn_ignored("bandwidth", bandwidth, f"it serves the weights {list(KERNELS)}.")


def _needs(voters: dict[str, Any], k: int, own_weighting: bool, averaging: bool) -> Needs:
    """Say which copies of a row a vote needs. A user's weighting is shown the k nearest."""
    weights = given(voters["weights"])
    if voters["ranks"] is not None:
        return Needs(k, voters["ranks"], weights)
    first = k if own_weighting else 0
    if averaging:  # Copies have an equal say, so each may as well hold their mean.
        return Needs(first, None, weights, lambda mean: {"targets": mean(voters["targets"])})
    return Needs(first, None, (*weights, voters["targets"]))


def find_votes(
    index: Index,
    asked: Rows,
    groups: AnyArray,
    voters: dict[str, Any],
    vote: Vote,
    class_counts: AnyArray | None,
    wanted: str,
    soft: bool = False,
) -> list[Any]:
    """Return each query's winner and shares or, with no ``class_counts``, its mean target.

    ``voters`` has the rows' ``targets``, and their ``weights`` and ``ranks`` or ``None``. What is
    ``wanted`` is ``"winners"``, ``"shares"``, ``"both"``, or the ``"logarithms"`` alone.
    """
    most = compiled_k(vote.most)
    settings = {"k": None if vote.everyone else vote.k, "function": vote.function}
    if vote.everyone and vote.bandwidth is None:
        pruning = PruningBound(vote.most)
        widths = search(
            index, asked, kth_distance, pruning, {}, {"k": vote.k}, groups=groups, most=most
        )
        asked = asked._replace(data={"bandwidth": widths})
    else:
        settings["bandwidth"] = vote.bandwidth
    rule: Function = mean_of_targets
    static: dict[str, Any] = {"weighting": vote.weighting, "most": 0 if vote.everyone else most}
    if wanted == "logarithms":
        rule = log_shares
        static["n_classes"] = None if class_counts is None else len(class_counts)
    elif class_counts is not None:
        rule = class_votes
        settings["class_counts"] = class_counts
        static["wanted"] = wanted
    n_classes = sum(map(len, jax.tree.leaves(class_counts)))
    outputs = voters["targets"].shape[1] if class_counts is None else 0
    check_result(asked.points, outputs or n_classes * (wanted != "winners"))
    *found, totals = search(
        index,
        asked,
        rule,
        None if vote.everyone else PruningBound(vote.most),
        voters,
        settings,
        groups=groups,
        result_size=vote.most * outputs or n_classes,
        traceable=not isinstance(vote.function, PlainWeighting),
        needs=_needs(
            voters, vote.most, bool(vote.function), class_counts is None and groups is None
        ),
        soft=soft and vote.everyone and vote.weighting in EXPONENTS,
        band=band_of(index.metric, index.points),
        **static,
    )
    if vote.function and not abstract(totals) and namespace(totals).isnan(totals).any():
        raise ValueError(
            "weights gave NaN or a negative number for a neighbour. Make it return 0 or more "
            "for every distance, 0 included."
        )
    return found


def knn_vote(
    X: ArrayLike,
    y: ArrayLike,
    queries: ArrayLike | None = None,
    *,
    k: int | None = 5,
    n_classes: int | None = None,
    metric: MetricLike = "minkowski",
    weights: str | WeightFunction = "uniform",
    bandwidth: ArrayLike | None = None,
    p: float = 2,
    sample_weight: ArrayLike | None = None,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    log: bool = False,
) -> Array:
    """Give each class its share of the votes of each query's ``k`` nearest rows.

    This is the vote of :class:`KNNClassifier`, in which rows that tie for the k-th place share it.
    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards.
    Uniform votes are constant between ties, so for a gradient choose other ``weights``.

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,) or (n, outputs)
        Integers are class codes, from 0 to ``n_classes - 1``. Floats, and any matrix, are values to
        average, as :class:`KNNRegressor` does. They may be each row's probabilities of the classes.
    queries : array of shape (m, features), optional
        By default each row of ``X`` is a query, and is left out of its own vote.
    k : int or None, default 5
        ``None`` lets all rows vote.
    n_classes : int, optional
        Required when class codes are traced.
    metric, weights, p
        As in :class:`KNNClassifier`.
    bandwidth : float, optional
        Likewise. It may be traced.
    sample_weight : array of shape (n,), optional
        Multiplies each row's vote. A row of weight 0 is absent.
    where : bool array of shape (n,), optional
        Which rows exist. The others, such as a batch's padding, may hold any values and never vote.
        If fewer than ``k`` rows exist, they all vote.
    groups, query_groups : integer arrays, optional
        The rows of a query's own group have no vote, as in :func:`nearest`. A query that sees no
        row gets 0 for every class, and NaN for a mean.
    log : bool, default False
        Whether to return logarithms, for a loss. A class with no vote gets minus infinity, and a
        gradient of 0. With ``k=None`` and ``"gaussian"`` or ``"exponential"`` weights, every class
        that has a row gets a finite value, however far away it is. ``where`` may then leave out
        every row, as for a memory bank that is still empty.

    Returns
    -------
    Array of shape (m, classes), (m,) or (m, outputs)
        The classes' shares, which sum to 1, or the means.

    See Also
    --------
    leave_one_out_loss

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.knn_vote([[0], [4], [9]], [0, 1, 1], [[1]], k=2, weights="distance").tolist()
    [[0.75, 0.25]]
    """
    with prepare(metric, p, {"X": X, "queries": queries}, where, may_be_empty=log) as checked:
        _, rows, _, present = checked
        n = len(rows)
        leave_out = queries is None
        check_count(1 if k is None else k, "k", n, leave_out)
        targets, counts, shape = _as_targets(blanked(y, present), rows, n_classes, log)
        vote = checked_vote(k, n - leave_out, weights, bandwidth, rows.dtype)
        check_bandwidth(weights, bandwidth)
        own = as_weights(blanked(sample_weight, present), "sample_weight", n)
        if own is not None:
            own = own.astype(rows.dtype)
            present = own != 0 if present is None else present & (own != 0)
        if present is not None:
            n_voters = present.sum(dtype=np.int32) - int(leave_out)
            if not (log or abstract(n_voters)):
                check_count(1, "k", int(n_voters), False)
            vote = vote._replace(k=_among(k, n_voters))
        index, asked, groups = checked._replace(present=present).to_search(groups, query_groups)
        if len(asked.points):
            voters = {"targets": targets, "weights": own, "ranks": None}
            wanted = "logarithms" if log else "shares"
            found = find_votes(index, asked, groups, voters, vote, counts, wanted, soft=True)[-1]
            found = found if own is None else found + 0 * constant(own).sum()  # It keeps a NaN.
        else:
            found = np.zeros((0, *shape), rows.dtype)
    return as_result(found.reshape(len(found), *shape))


def _among(k: int | None, n: AnyArray) -> AnyArray:
    """Return the ``k`` of a vote among ``n`` rows, a number that may be traced."""
    xp = namespace(n)
    n = xp.maximum(n, 1)
    wanted = xp.ceil(xp.sqrt(n.astype(np.float32))).astype(np.int32) if k is None else k
    return xp.clip(n, 1, wanted)


def _as_targets(
    y: ArrayLike, rows: AnyArray, n_classes: int | None, log: bool
) -> tuple[AnyArray, AnyArray | None, tuple[int, ...]]:
    """Return codes and the classes' counts for ties, or values, and the shape of one result."""
    targets = as_array(y, "y", needs_jax(rows))
    if n_classes is not None or (targets.ndim == 1 and targets.dtype.kind in "biu"):
        codes, n_classes = as_codes(targets, len(rows), n_classes, needs_jax(rows))
        return codes, np.zeros(n_classes, np.int32), (n_classes,)
    if targets.ndim > 2 or targets.shape[:1] != (len(rows),) or not targets.size:
        raise ValueError(
            f"y has shape {targets.shape} but X has {len(rows)} rows. Give a code, a value or a "
            "vector for each."
        )
    values = as_finite(targets.reshape(len(rows), -1), rows.dtype, "y")
    if log and not abstract(values) and values.min() < 0:
        raise ValueError("log=True needs values of 0 or more in y. Leave it out.")
    return values, None, targets.shape[1:]
