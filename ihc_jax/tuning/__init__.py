"""What learns from distances: cross-validation, leave-one-out, NCA, ensembles and kernel fits."""

from ihc_jax.tuning._folds import (
    Split as Split,
    as_gravities as as_gravities,
    predict_folds as predict_folds,
)
from ihc_jax.tuning._leave_one_out import predict_left_out as predict_left_out
from ihc_jax.tuning._members import (
    Member as Member,
    fit_sharpness as fit_sharpness,
    tune_member as tune_member,
    weigh_members as weigh_members,
)
from ihc_jax.tuning._nca import (
    canonical_order as canonical_order,
    column_ranks as column_ranks,
    fit_nca as fit_nca,
    shuffled_order as shuffled_order,
    spread_over as spread_over,
)
from ihc_jax.tuning._preparation import (
    Preparation as Preparation,
    check_encodable as check_encodable,
    count_inputs as count_inputs,
)
from ihc_jax.tuning._projections import (
    LEARNERS as LEARNERS,
    LinearMap as LinearMap,
    RankMap as RankMap,
)
from ihc_jax.tuning._scaling import SCALINGS as SCALINGS, Scaling as Scaling
from ihc_jax.tuning.kernel import KernelModel as KernelModel, fit_kernel_model as fit_kernel_model
