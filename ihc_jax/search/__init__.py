"""Exact search: filter, refine and decide, on the host or on any devices, and the tie band."""

from ihc_jax.search._blocks import Tiling as Tiling
from ihc_jax.search._candidates import (
    EMPTY as EMPTY,
    Candidates as Candidates,
    PruningBound as PruningBound,
    Rows as Rows,
    hide as hide,
    smallest as smallest,
    smallest_of_all as smallest_of_all,
    widened as widened,
)
from ihc_jax.search._classes import (
    greatest as greatest,
    min_by_class as min_by_class,
    of_class as of_class,
    sum_by_class as sum_by_class,
)
from ihc_jax.search._compiling import cpu_options as cpu_options
from ihc_jax.search._dispatch import (
    Progress as Progress,
    check_result as check_result,
    dispatch as dispatch,
    on_host as on_host,
    usable_threads as usable_threads,
)
from ihc_jax.search._index import Index as Index
from ihc_jax.search._mutual import (
    FOLD_ROWS as FOLD_ROWS,
    SIDE as SIDE,
    FoldTiles as FoldTiles,
    fold_distances as fold_distances,
    fold_tiles as fold_tiles,
)
from ihc_jax.search._neighbours import (
    all_distances as all_distances,
    asking as asking,
    find_nearest as find_nearest,
    k_nearest as k_nearest,
    nearest,
    pairwise,
    prepare as prepare,
    without_absent as without_absent,
)
from ihc_jax.search._radius import Within as Within, find_within as find_within
from ihc_jax.search._search import (
    Reducer as Reducer,
    depth_for as depth_for,
    search as search,
    stored as stored,
)
from ihc_jax.search._shares import (
    count_classes as count_classes,
    gathered as gathered,
    merged as merged,
    over_rows as over_rows,
    row_numbers as row_numbers,
)
from ihc_jax.search._slabs import distance_matrix as distance_matrix
from ihc_jax.search._sweep import sweep as sweep
from ihc_jax.search._threads import in_threads as in_threads
from ihc_jax.search._ties import (
    TIE_RULES as TIE_RULES,
    band_ends as band_ends,
    break_tie as break_tie,
    commonest as commonest,
    plurality as plurality,
    slack as slack,
    tie_band as tie_band,
    tied_for_best as tied_for_best,
)

__all__ = ["nearest", "pairwise"]
