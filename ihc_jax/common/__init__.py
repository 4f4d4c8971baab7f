"""What every package needs: checks, array helpers, pytrees, jit, files and the progress bar."""

from ihc_jax.common._accurate import binade as binade, divide as divide, exp as exp, log as log
from ihc_jax.common._arrays import (
    AnyArray as AnyArray,
    abstract as abstract,
    aligned as aligned,
    constant as constant,
    join as join,
    length as length,
    namespace as namespace,
    pad as pad,
    round_up as round_up,
    scramble as scramble,
    split as split,
    staged as staged,
    stays_on_device as stays_on_device,
    traced as traced,
    transformed as transformed,
)
from ihc_jax.common._callables import (
    Frozen as Frozen,
    check_traceable as check_traceable,
    compiled_for as compiled_for,
    freeze as freeze,
    jit as jit,
)
from ihc_jax.common._checks import (
    as_array as as_array,
    as_codes as as_codes,
    as_finite as as_finite,
    as_list as as_list,
    as_matrices as as_matrices,
    as_scalar as as_scalar,
    check_choice as check_choice,
    check_classes as check_classes,
    check_defined as check_defined,
    check_integer as check_integer,
    check_integers_fit as check_integers_fit,
    warn as warn,
    warn_ignored as warn_ignored,
)
from ihc_jax.common._files import write_files as write_files
from ihc_jax.common._labels import (
    as_labels as as_labels,
    encode_labels as encode_labels,
    is_missing as is_missing,
)
from ihc_jax.common._machine import (
    check_memory as check_memory,
    check_not_forked as check_not_forked,
    n_workers as n_workers,
)
from ihc_jax.common._platform import (
    for_accelerator as for_accelerator,
    on_cpu as on_cpu,
    platform as platform,
    tracing_for_accelerator as tracing_for_accelerator,
)
from ihc_jax.common._precision import (
    as_result as as_result,
    needs_float64 as needs_float64,
    precision as precision,
    precision_of as precision_of,
    working_dtype as working_dtype,
)
from ihc_jax.common._progress import progress_bar as progress_bar
from ihc_jax.common._pytree import parts_of as parts_of, pytree as pytree
