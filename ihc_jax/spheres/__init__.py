"""The hypersphere classifier: radii by Eq. 1 and decisions by Eq. 2."""

from ihc_jax.spheres._calibration import (
    Calibration as Calibration,
    Outcomes as Outcomes,
    relative_shares as relative_shares,
)
from ihc_jax.spheres._functions import class_scores, classify, fit_spheres
from ihc_jax.spheres._model import (
    Spheres,
    build_spheres as build_spheres,
    find_class_scores as find_class_scores,
    find_left_out as find_left_out,
    find_margins as find_margins,
    find_radii as find_radii,
    find_scores as find_scores,
    find_winners as find_winners,
    may_limit as may_limit,
)
from ihc_jax.spheres._rule import (
    Decision as Decision,
    SphereData as SphereData,
    decide as decide,
    labels_by_gravity as labels_by_gravity,
    pull as pull,
)
from ihc_jax.spheres._scores import (
    Enemies as Enemies,
    nearest_enemies as nearest_enemies,
    soft_minima as soft_minima,
)

__all__ = ["Spheres", "class_scores", "classify", "fit_spheres"]
