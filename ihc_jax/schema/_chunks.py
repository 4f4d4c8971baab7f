"""Reading one chunk of a stream: its rows, and its labels among the classes seen before."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ihc_jax.common import parts_of
from ihc_jax.metrics import Metric, Scaled, ready
from ihc_jax.schema._validation import encode_labels, needs_no_check, training_rows


class Chunk(NamedTuple):
    """Checked rows. They may share memory with the caller's."""

    rows: NDArray[Any]
    codes: NDArray[np.int32]  #: Positions in ``classes``.
    classes: NDArray[Any]  #: All that are known now, sorted.
    recoding: NDArray[np.int32]  #: The position in ``classes`` of each class known before.


def _known_codes(classes: NDArray[Any], y: Any) -> NDArray[np.int32] | None:
    """Return the codes of ``y`` if it is a vector of labels that were all seen before."""
    labels = np.asarray(y)
    if labels.ndim != 1 or labels.dtype.kind != classes.dtype.kind or labels.dtype == object:
        return None
    codes = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
    return codes.astype(np.int32) if (classes[codes] == labels).all() else None


def _merge(*groups: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted union of sets of classes, which must be all text or all not."""
    if len({isinstance(group[0], str | bytes) for group in groups}) > 1:
        examples = " and ".join(repr(group.tolist()[0]) for group in groups)
        raise ValueError(
            f"The labels mix text and numbers, such as {examples}. Give them one type."
        )
    return np.unique(np.concatenate(groups))


def read_chunk(
    estimator: Any, X: Any, y: Any, declared: Any, metric: Metric, dtype: DTypeLike | None
) -> Chunk:
    """Check a chunk. ``dtype`` is the stream's precision, or ``None`` for its first chunk."""
    first = dtype is None
    known = [] if first else [estimator.classes_]
    if dtype is not None and (declared is None or _known_codes(known[0], declared) is not None):
        codes = _known_codes(known[0], y)
        if codes is not None and needs_no_check(estimator, X, dtype) and len(X) == len(codes):
            return Chunk(X, codes, known[0], np.arange(len(known[0]), dtype=np.int32))

    wanted = estimator.dtype if first else dtype
    rows, labels = training_rows(estimator, X, y, wanted, [metric], reset=first)
    own, codes = encode_labels(labels)
    named = (
        [] if declared is None or not np.size(declared) else [encode_labels(np.ravel(declared))[0]]
    )
    classes = _merge(*known, own, *named)
    recoding = np.searchsorted(classes, known[0] if known else own[:0]).astype(np.int32)
    return Chunk(rows, np.searchsorted(classes, own).astype(np.int32)[codes], classes, recoding)


def stream_metric(estimator: Any, metric: Metric, rows: NDArray[Any]) -> Metric:
    """Make ``metric`` ready without fitting it, which would make the chunking matter."""
    prepared = ready(metric, rows.shape[1], rows.dtype)
    if estimator._categories and parts_of(prepared, Scaled):
        raise ValueError(
            "X has categories, and the metric was fitted elsewhere, perhaps to other codes. "
            "Call fit on the first rows and partial_fit on the rest, or encode the columns."
        )
    return prepared


def empty_answer(classes: NDArray[Any]) -> Any:
    """Return the blank of the labels' type, which stands for no prediction."""
    if classes.dtype != object:
        return np.zeros((), classes.dtype)
    return "" if isinstance(classes[0], str) else 0
