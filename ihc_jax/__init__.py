"""Exact instance-based learning in JAX, around the Incremental Hypersphere Classifier.

Each name loads on first use. The core needs neither scikit-learn nor pandas.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import core, datasets, metrics, plots, stream, study, tables
    from .estimators.ensemble import MetricEnsembleClassifier
    from .estimators.ihc import IHCClassifier
    from .estimators.ihc_cv import IHCClassifierCV
    from .estimators.kernel import KernelClassifier
    from .estimators.kernel_regressor import KernelRegressor
    from .estimators.knn import KNNClassifier, KNNRegressor
    from .estimators.load import load
    from .estimators.neighbors import NearestNeighbors
    from .estimators.prepared import PreparedClassifier, PreparedRegressor
    from .estimators.prototype import PrototypeClassifier
    from .estimators.sampler import IHCSampler
    from .estimators.weighter import FeatureWeighter
    from .functions.knn import knn_vote
    from .functions.loss import leave_one_out_loss
    from .functions.neighbours import nearest, pairwise
    from .functions.spheres import Spheres, class_scores, classify, fit_spheres
    from .models.prototypes import learn_spheres
    from .tables.reader import read_table

__version__ = "0.2.0"

__all__ = [
    "FeatureWeighter",
    "IHCClassifier",
    "IHCClassifierCV",
    "IHCSampler",
    "KNNClassifier",
    "KNNRegressor",
    "KernelClassifier",
    "KernelRegressor",
    "MetricEnsembleClassifier",
    "NearestNeighbors",
    "PreparedClassifier",
    "PreparedRegressor",
    "PrototypeClassifier",
    "Spheres",
    "class_scores",
    "classify",
    "core",
    "datasets",
    "fit_spheres",
    "knn_vote",
    "learn_spheres",
    "leave_one_out_loss",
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

_LAZY_NAMES = {
    "FeatureWeighter": "estimators.weighter",
    "IHCClassifier": "estimators.ihc",
    "IHCClassifierCV": "estimators.ihc_cv",
    "IHCSampler": "estimators.sampler",
    "KNNClassifier": "estimators.knn",
    "KNNRegressor": "estimators.knn",
    "KernelClassifier": "estimators.kernel",
    "KernelRegressor": "estimators.kernel_regressor",
    "MetricEnsembleClassifier": "estimators.ensemble",
    "NearestNeighbors": "estimators.neighbors",
    "PreparedClassifier": "estimators.prepared",
    "PreparedRegressor": "estimators.prepared",
    "Spheres": "functions.spheres",
    "class_scores": "functions.spheres",
    "classify": "functions.spheres",
    "fit_spheres": "functions.spheres",
    "knn_vote": "functions.knn",
    "load": "estimators.load",
    "learn_spheres": "models.prototypes",
    "PrototypeClassifier": "estimators.prototype",
    "leave_one_out_loss": "functions.loss",
    "nearest": "functions.neighbours",
    "pairwise": "functions.neighbours",
    "read_table": "tables.reader",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
