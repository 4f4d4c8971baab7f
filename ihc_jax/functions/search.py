"""The one way in which queries meet stored rows: by the core, or by the CPU's filters.

Both call the same rules, and give the same answers.
"""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from ..common import AnyArray, Progress, abstract, ignore, on_cpu, on_host, row_numbers, serial_blas
from ..core.arrays import Function, where
from ..core.search import EMPTY, Rows
from ..core.spheres import tie_band
from ..cpu.copies import FEWEST, Needs, thinned
from ..cpu.given import check_graph, graph_as_matrix
from ..cpu.index import Index
from ..cpu.job import NO_GROUP, Job, PruningBound
from ..cpu.search import run_on_host, sorted_nearest
from ..metrics import Metric, Precomputed
from .compiled import run_compiled

#: The pairs from which the threads of BLAS would be in the way of ours.
_SERIAL = 2**19


def band_of(metric: Metric, rows: AnyArray) -> float:
    """Return the core's tie band for these rows."""
    return tie_band(rows.dtype, 0 if isinstance(metric, Precomputed) else rows.shape[-1])


def uncapped(values: AnyArray) -> AnyArray:
    """Restore the infinity of a distance that overflowed, which a rule saw as the largest float."""
    return where(values == np.finfo(values.dtype).max, np.inf, values)


def make_queries(index: Index, queries: AnyArray | None) -> tuple[Rows, AnyArray | None]:
    """Return the queries and the rows' groups. With no queries, each row asks about the others."""
    if queries is not None:
        return Rows(queries), None
    numbers = row_numbers(index.points)
    absent = index.labels is not None and index.labels == EMPTY
    return Rows(index.points, numbers), where(absent, np.int32(EMPTY), numbers)


def _thin(index: Index, job: Job, queries: Rows, needs: Needs) -> tuple[Index, Job, Rows]:
    """Return the same search among a few copies of each row, if there are many."""
    assert job.pruning
    numbered = job.rows.groups is not index.labels
    if index.sets is None or not (found := thinned(index.sets, needs, numbered)):
        return index, job, queries
    data = job.rows.data | (needs.averaged(found.mean) if needs.averaged else {})
    whole = index.points, index.labels, job.rows.groups, data, job.pruning.pull
    points, labels, groups, data, pull = jax.tree.map(lambda array: array[found.kept], whole)
    if job.rule is not sorted_nearest:
        data["copies"] = found.copies
    rows = Rows(points, groups if numbered else labels, data)
    if numbered:
        queries = queries._replace(groups=found.stand_ins[queries.groups])
    job = job._replace(rows=rows, pruning=job.pruning._replace(pull=pull))
    return Index(index.metric, points, labels), job, queries


def search(
    index: Index,
    queries: Rows,
    rule: Function,
    pruning: PruningBound | None,
    data: dict[str, Any],
    settings: dict[str, Any],
    *,
    groups: AnyArray | None = None,
    result_size: int = 1,
    progress: Progress = ignore,
    traceable: bool = True,
    needs: Needs | None = None,
    soft: bool = False,
    **static: Hashable,
) -> Any:
    """Return the rule's result for each query, stacked. Outside a trace it is NumPy.

    Parameters
    ----------
    index
    queries
        At least one. If they have groups, they do not see the rows of their own.
    rule
        A module-level function, since it keys compiled code. It gets the distances, and by name
        the candidates' ``data``, the queries' own, the ``settings`` and the ``static`` arguments.
        It returns its result and a limit. A change in ``settings`` compiles nothing.
    pruning
        ``None`` if every row matters.
    groups
        The rows' groups, by default the index's labels.
    result_size
        About how many numbers the rule holds for a query, besides its candidates.
    traceable
        Whether JAX can run the rule with these settings.
    needs
        Given if a few copies of each row will do. Any ``groups`` must then be the rows' numbers.
    soft
        Whether the core's ``soft_sweep`` may serve. The limit is then the rule's temperature.
    """
    m = len(queries.points)
    measure = index.measure(queries.points)
    rows = Rows(index.points, index.labels if groups is None else groups, data)
    job = Job(index.metric, rows, rule, settings, static, pruning, result_size)
    arrays = index.metric, rows, queries, settings, pruning
    host_only = not traceable or measure not in (None, np.array)
    if abstract(arrays) if host_only else not on_host(*arrays):
        return run_compiled(job, index, soft, queries, progress)
    if queries.groups is None:
        queries = queries._replace(groups=np.full(m, NO_GROUP, np.int32))
    if needs and pruning and not measure and m >= FEWEST:
        index, job, queries = _thin(index, job, queries, needs)
    if job.rows.groups is None:
        job = job._replace(rows=job.rows._replace(groups=index.groups))
    if measure is graph_as_matrix:
        check_graph(job.rows.groups, queries, pruning)

    # Where no filter helps, one compiled program is the faster on all but a few pairs.
    compiled = functools.partial(run_compiled, job._replace(pruning=None), index, soft)
    large = m * len(index.points) > _SERIAL
    with np.errstate(all="ignore"), on_cpu(), serial_blas() if large else contextlib.nullcontext():
        return run_on_host(
            job, index, None if measure or host_only else compiled, queries, progress
        )
