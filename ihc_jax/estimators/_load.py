"""Opening a saved model. The docstring of ``load`` defines the file format."""

import os
from typing import Any

from ihc_jax.estimators._ensemble import MetricEnsembleClassifier
from ihc_jax.estimators._ihc import IHCClassifier
from ihc_jax.estimators._ihc_cv import IHCClassifierCV
from ihc_jax.estimators._kernel import KernelClassifier
from ihc_jax.estimators._knn import KNNClassifier, KNNRegressor
from ihc_jax.estimators._neighbors import NearestNeighbors
from ihc_jax.estimators._prepared import PreparedClassifier, Preparer
from ihc_jax.estimators._sampler import IHCSampler
from ihc_jax.estimators._storage import restore
from ihc_jax.estimators._weighter import FeatureWeighter

ESTIMATORS = (
    FeatureWeighter,
    IHCClassifier,
    IHCClassifierCV,
    IHCSampler,
    KernelClassifier,
    KNNClassifier,
    KNNRegressor,
    MetricEnsembleClassifier,
    NearestNeighbors,
    PreparedClassifier,
    Preparer,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that any estimator's ``save`` wrote. It goes on as if it had never stopped.

    Loading runs no code from the file. A damaged, foreign or newer file raises ``ValueError``.
    If ``cv``, ``scoring`` or ``random_state`` was an object, such as a splitter, it comes back as a
    text that describes it. Predictions do not need it, but set it again before another ``fit``.

    Notes
    -----
    A file is a NumPy ``.npz`` archive in format 3. Later releases will read it, as this one reads
    formats 1 and 2. An :class:`IHCClassifier` has these entries.

    ``header``
        JSON, as bytes: ``kind`` (``"ihc_jax.IHCClassifier"``), ``format``, ``written_by``, the
        constructor's ``parameters``, the fitted ``metric``, ``classes``, ``feature_names``, each
        column's ``categories``, ``rows_seen``, and ``retention`` (null if the memory is unbounded).
        It lists as ``undecided`` the columns that have had no value, and may give ``row_names``.
        ``pinned`` marks the codes that the metric's statistics refer to. An erased name is null.
        ``reading`` is JSON text, if ``read_table`` gave the table: the file's ``encoding``, ``sep``
        and ``missing`` marks, and the columns' decimal ``marks`` and ``units``.
        A stream's ``record`` has its latest predictions' positions, margins, classes and successes.
        An array in it is ``{"array": entry}``. A metric is ``{"metric": name, "fields": {...}}``,
        with the name of its class in :mod:`ihc_jax.metrics`.
    ``centers``, ``labels``, ``radii``
        One row for each slot. A label is a position in ``classes``, or -1 for an empty slot.
    ``forgotten``
        After ``forget`` in an unbounded memory, the positions of those rows.

    A bounded memory adds:

    ``hits``, ``trials``, ``rivals``, ``order``, ``positions``
        For each slot: its record; the slot that sets its radius, or -1; its rank, with empty slots
        first and the newest row last; and the low and high 32 bits of its place in the stream.
    ``class_counts``, ``class_sizes``
        For each class, the rows seen and the rows stored, padded with zeros.
    ``policy_*``
        ``z`` for ``"radius"``. For ``"utility"``, each slot's ``utilities`` and ``surprises``, and
        the running ``gap``, ``trust``, ``drift``, ``lead`` and ``doubt``, and each class's
        ``runs``, ``absences`` and ``usual_votes``.

    The header of any other estimator has ``kind``, ``format``, ``written_by``,
    ``parameters``, and its attributes as ``learned``. There a JSON list is a tuple, and a value
    may also be ``{"list": [...]}``, ``{"set": [...]}``, ``{"dict": [pairs]}``,
    ``{"objects": [...]}`` for an array of them, ``{"dtype": name}``, ``{"model": header}`` for an
    estimator within, or ``{"record": name, "fields": [...]}`` for one of the classes of plain data
    that ``estimators/storage/_names.py`` lists.

    Examples
    --------
    >>> import tempfile, ihc_jax as ihc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ihc.IHCClassifier().fit([[0], [10]], ["a", "b"]).save(f"{folder}/model.npz")
    ...     ihc.load(f"{folder}/model.npz").radii_.tolist()
    [5.0, 5.0]
    """
    return restore(path, ESTIMATORS)
