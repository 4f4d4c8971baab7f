"""Exact instance-based learning in JAX, around the Incremental Hypersphere Classifier.

The core needs JAX and NumPy alone. Whatever needs scikit-learn or pandas loads on first use.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

from ihc_jax import metrics
from ihc_jax.search import nearest, pairwise
from ihc_jax.spheres import Spheres, classify, fit_spheres

if TYPE_CHECKING:
    from ihc_jax import datasets, plots, stream, study, tables
    from ihc_jax.estimators._ensemble import MetricEnsembleClassifier
    from ihc_jax.estimators._ihc import IHCClassifier
    from ihc_jax.estimators._ihc_cv import IHCClassifierCV
    from ihc_jax.estimators._knn import KNNClassifier, KNNRegressor
    from ihc_jax.estimators._sampler import IHCSampler
    from ihc_jax.estimators._storage import load
    from ihc_jax.estimators._weighter import FeatureWeighter
    from ihc_jax.tables._read import read_table

__version__ = "0.1.0"

__all__ = [
    "FeatureWeighter",
    "IHCClassifier",
    "IHCClassifierCV",
    "IHCSampler",
    "KNNClassifier",
    "KNNRegressor",
    "MetricEnsembleClassifier",
    "Spheres",
    "classify",
    "datasets",
    "fit_spheres",
    "load",
    "metrics",
    "nearest",
    "pairwise",
    "plots",
    "read_table",
    "stream",
    "study",
    "tables",
]

#: A cache must not trust the source files if they were edited after this.
_IMPORTED_AT = time.time()

_LAZY_MODULES = ("datasets", "plots", "stream", "study", "tables")
_LAZY_NAMES = {
    "FeatureWeighter": "estimators._weighter",
    "IHCClassifier": "estimators._ihc",
    "IHCClassifierCV": "estimators._ihc_cv",
    "IHCSampler": "estimators._sampler",
    "KNNClassifier": "estimators._knn",
    "KNNRegressor": "estimators._knn",
    "MetricEnsembleClassifier": "estimators._ensemble",
    "load": "estimators._storage",
    "read_table": "tables._read",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
