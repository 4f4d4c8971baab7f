"""Weightings, and the vote of k nearest neighbours."""

from ihc_jax.knn._vote import (
    FEW_CLASSES as FEW_CLASSES,
    Settings as Settings,
    VoterData as VoterData,
    VoteRule as VoteRule,
    class_votes as class_votes,
    depth_for as depth_for,
    means as means,
)
from ihc_jax.knn._weighting import (
    KERNELS as KERNELS,
    WEIGHTINGS as WEIGHTINGS,
    WeightFunction as WeightFunction,
    check_function as check_function,
)
