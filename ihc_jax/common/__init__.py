"""What every package needs: input checks, array helpers, pytrees and the progress bar."""

from ihc_jax.common._arrays import (
    AnyArray as AnyArray,
    aligned as aligned,
    binade as binade,
    constant as constant,
    join as join,
    length as length,
    namespace as namespace,
    pad as pad,
    round_up as round_up,
    split as split,
    traced as traced,
)
from ihc_jax.common._checks import (
    as_array as as_array,
    as_codes as as_codes,
    as_finite as as_finite,
    as_list as as_list,
    as_matrices as as_matrices,
    as_scalar as as_scalar,
    check_choice as check_choice,
    check_defined as check_defined,
    check_integer as check_integer,
)
from ihc_jax.common._progress import progress_bar as progress_bar
from ihc_jax.common._pytree import parts_of as parts_of, pytree as pytree
