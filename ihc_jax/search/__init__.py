"""Exact search: one tiled pass over stored rows, on one device or many."""

from ihc_jax.search._blocks import Tiling as Tiling
from ihc_jax.search._compiling import cpu_options as cpu_options
from ihc_jax.search._dispatch import (
    Kernel as Kernel,
    Progress as Progress,
    dispatch as dispatch,
    in_threads as in_threads,
    n_workers as n_workers,
    usable_threads as usable_threads,
)
from ihc_jax.search._exact import (
    EMPTY as EMPTY,
    Candidates as Candidates,
    Rows as Rows,
    hide as hide,
    smallest as smallest,
)
from ihc_jax.search._mutual import mutual_gaps as mutual_gaps
from ihc_jax.search._neighbours import nearest, pairwise, prepare as prepare, stored as stored
from ihc_jax.search._shortlist import PruningBound as PruningBound
from ihc_jax.search._sweep import SHORTLIST_FROM as SHORTLIST_FROM, sweep as sweep
from ihc_jax.search._ties import (
    TIE_RULES as TIE_RULES,
    band as band,
    break_tie as break_tie,
    commonest as commonest,
    plurality as plurality,
    tied_for_best as tied_for_best,
)

__all__ = ["nearest", "pairwise"]
