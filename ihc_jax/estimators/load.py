"""Opening a saved model. The docstring of ``load`` defines the file format."""

import os
from typing import Any

from .ensemble import MetricEnsembleClassifier
from .ihc import IHCClassifier
from .ihc_cv import IHCClassifierCV
from .kernel import KernelClassifier
from .kernel_regressor import KernelRegressor
from .knn import KNNClassifier, KNNRegressor
from .neighbors import NearestNeighbors
from .prepared import PreparedClassifier, PreparedRegressor, Preparer
from .prototype import PrototypeClassifier
from .sampler import IHCSampler
from .storage import restore
from .weighter import FeatureWeighter

ESTIMATORS = (
    FeatureWeighter,
    IHCClassifier,
    IHCClassifierCV,
    IHCSampler,
    KernelClassifier,
    KernelRegressor,
    KNNClassifier,
    KNNRegressor,
    MetricEnsembleClassifier,
    NearestNeighbors,
    PreparedClassifier,
    PreparedRegressor,
    Preparer,
    PrototypeClassifier,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that any estimator's ``save`` wrote. It goes on as if it had never stopped.

    Loading runs no code from the file. A damaged, foreign or newer file raises ``ValueError``.
    If ``cv``, ``scoring`` or ``random_state`` was an object, such as a splitter, it comes back as a
    text that describes it. Predictions do not need it, but set it again before another ``fit``.

    Notes
    -----
    A file is a NumPy ``.npz`` archive in format 4. Later releases will read it, as this one reads
    formats 1 to 3. Its entry ``header`` is JSON, as bytes, and the other entries are arrays.

    The header has the estimator's ``kind``, such as ``"ihc_jax.IHCClassifier"``, the ``format``,
    the version that it was ``written_by``, the constructor's ``parameters``, and what was
    ``learned``. A JSON list is a tuple, and a JSON object is one of these.

    ``{"array": entry}``, ``{"dtype": name}``
        An array in the archive, and a NumPy type.
    ``{"list": [...]}``, ``{"set": [...]}``, ``{"dict": [pairs]}``, ``{"objects": [...]}``
        A collection. The last is an array of Python's values.
    ``{"metric": name, "fields": {...}}``
        A class of :mod:`ihc_jax.metrics`.
    ``{"model": header}``
        An estimator within.
    ``{"record": name, "fields": [...]}``
        Plain data, such as :class:`Spheres`. ``RECORDS`` in ``estimators/storage.py`` lists each
        record's fields in order.

    Examples
    --------
    >>> import tempfile, ihc_jax as ihc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ihc.IHCClassifier().fit([[0], [10]], ["a", "b"]).save(f"{folder}/model.npz")
    ...     ihc.load(f"{folder}/model.npz").radii_.tolist()
    [5.0, 5.0]
    """
    return restore(path, ESTIMATORS)
