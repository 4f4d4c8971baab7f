"""The vote of k neighbours over checked rows, and the pure function that gives its shares."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ihc_jax.common import (
    AnyArray,
    abstract,
    as_codes,
    as_result,
    as_scalar,
    check_choice,
    check_integer,
    freeze,
    namespace,
    traced,
    warn_ignored,
)
from ihc_jax.knn._vote import Settings, VoterData, VoteRule, class_votes, mean_of_targets
from ihc_jax.knn._weighting import KERNELS, WEIGHTINGS, WeightFunction
from ihc_jax.metrics import MetricLike
from ihc_jax.search import Index, PruningBound, asking, check_result, depth_for, prepare, search


def check_count(k: Any, name: str, n: int, leave_out: bool) -> int:
    """Return a number of neighbours that ``n`` rows can supply."""
    if (k := check_integer(k, name)) > n - leave_out:
        left_out = ", and each leaves itself out" if leave_out else ""
        raise ValueError(
            f"{name}={k} but there are n_samples={n} training rows{left_out}. Lower it."
        )
    return int(k)


def choose(
    k: int | None, n: int, weights: Any, bandwidth: Any, dtype: Any
) -> tuple[Settings, VoteRule]:
    """Check a vote of ``k`` among ``n`` rows, or of all, and put it as the reducers want."""
    function = weighting = None
    if callable(weights):
        row = jax.ShapeDtypeStruct((1, n if k is None else k), dtype)
        function = freeze(weights, "weights", "an array of distances", row, returns=row.shape)
    else:
        weighting = "uniform" if weights is None else weights
        check_choice(weighting, "weights", WEIGHTINGS)
    if bandwidth is None:
        width: Any = dtype.type(weighting not in KERNELS)
    elif not traced(width := as_scalar(bandwidth, "bandwidth", dtype)) and not width > 0:
        raise ValueError(f"bandwidth must be positive or None, but is {bandwidth!r}.")
    count = math.isqrt(n - 1) + 1 if k is None else k
    depth = 0 if k is None and (bandwidth is not None or width > 0) else depth_for(count)
    return Settings(np.int32(count), width, function), VoteRule(depth, k is None, weighting)


def check_bandwidth(weights: Any, bandwidth: Any) -> None:
    """Warn of a bandwidth that the weighting does not use."""
    if bandwidth is not None and not (callable(weights) or weights in KERNELS):
        warn_ignored("bandwidth", bandwidth, f"it serves the weights {list(KERNELS)}.")


def vote(
    index: Index,
    queries: AnyArray | None,
    voters: VoterData,
    choice: tuple[Settings, VoteRule],
    class_counts: AnyArray | None,
    *,
    shares: bool = True,
) -> list[Any]:
    """Return each query's winner and ``shares`` or, with no ``class_counts``, its mean target."""
    (asked, groups), (settings, rule) = asking(index, queries), choice
    k, by_class = int(settings.k), class_counts is not None
    outputs = voters.targets.shape[1] if class_counts is None else shares * len(class_counts)
    check_result(asked.points, outputs)
    *found, totals = search(
        index,
        asked,
        class_votes if by_class else mean_of_targets,
        None if rule.everyone else PruningBound(k),
        groups=groups,
        data=voters,
        settings=(settings, class_counts) if by_class else settings,
        result_size=k * voters.targets.shape[1] if class_counts is None else len(class_counts),
        rule=rule,
        **({"shares": shares} if by_class else dict[str, Any]()),
    )
    if not (traced(totals) and abstract(totals)) and namespace(totals).isnan(totals).any():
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
) -> Array:
    """Give each class its share of the votes of each query's ``k`` nearest rows.

    This is the vote of :class:`KNNClassifier`, in which rows that tie for the k-th place share it.
    It runs under ``jit``, ``vmap`` and ``grad``, in linear memory both forwards and backwards.
    Uniform votes are constant between ties, so for a gradient choose other ``weights``.

    Parameters
    ----------
    X : array of shape (n, features)
    y : array of shape (n,)
        Class codes, from 0 to ``n_classes - 1``.
    queries : array of shape (m, features), optional
        By default each row of ``X`` is a query, and is left out of its own vote.
    k : int or None, default 5
        ``None`` lets all rows vote.
    n_classes : int, optional
        Required when ``y`` is traced.
    metric, weights, bandwidth, p
        As in :class:`KNNClassifier`. ``bandwidth`` may be traced.

    Returns
    -------
    Array of shape (m, classes)
        Each row sums to 1.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.knn_vote([[0], [4], [9]], [0, 1, 1], [[1]], k=2, weights="distance").tolist()
    [[0.75, 0.25]]
    """
    with prepare(metric, p, X=X, queries=queries) as (prepared, matrices):
        rows, leave_out = matrices[0], queries is None
        check_count(1 if k is None else k, "k", len(rows), leave_out)
        codes, n_classes = as_codes(y, len(rows), n_classes, traced(rows))
        choice = choose(k, len(rows) - leave_out, weights, bandwidth, rows.dtype)
        check_bandwidth(weights, bandwidth)
        voters, counts = VoterData(codes, None, None), np.zeros(n_classes, np.int32)
        if len(matrices[-1]):
            asked = None if leave_out else matrices[1]
            _, shares = vote(Index(prepared, rows), asked, voters, choice, counts)
        else:
            shares = np.zeros((0, n_classes), rows.dtype)
    result: Array = as_result(shares)
    return result
