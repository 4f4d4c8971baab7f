"""The hypersphere classifier: radii by Eq. 1 and decisions by Eq. 2."""

from ihc_jax.spheres._functions import classify, fit_spheres
from ihc_jax.spheres._model import Spheres

__all__ = ["Spheres", "classify", "fit_spheres"]
