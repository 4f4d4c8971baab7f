"""What every package needs: checks, array helpers, pytrees, jit, files and the progress bar."""

from .arrays import (
    AnyArray,
    PyTree,
    abstract,
    aligned,
    as_own_array,
    broadcasting,
    bucket,
    for_each,
    is_sparse,
    join,
    length,
    needs_jax,
    on_host,
    pad,
    round_up,
    scramble,
    split,
    staged,
    stays_on_device,
    transformed,
)
from .callables import (
    Frozen,
    UntraceableError,
    call_plainly,
    check_traceable,
    compiled_for,
    freeze,
    jit,
)
from .checks import (
    as_array,
    as_codes,
    as_finite,
    as_list,
    as_matrices,
    as_scalar,
    as_weights,
    check_choice,
    check_classes,
    check_defined,
    check_integer,
    check_integers_fit,
    check_mixed_integers,
    check_result,
)
from .devices import check_not_forked, free_axes, on_cpu
from .dtypes import as_result, needs_float64, precision, precision_of, working_dtype
from .files import Content, write_files
from .labels import as_labels, encode_labels, is_gap, is_missing
from .memory import check_memory
from .mesh import Shares, choose_shares, count_classes, destination, place, row_numbers, shares_of
from .messages import counted, listed, option, quoted, warn, warn_ignored
from .progress import Progress, ignore, progress_bar
from .pytrees import parts_of, pytree, same_trees
from .threads import in_threads, job_size, serial_blas, threads_for, usable_threads, using_jobs
