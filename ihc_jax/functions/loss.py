"""A loss for rows that were each predicted from other rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..common import as_array, as_codes, as_result, as_scalar, needs_jax, precision_of
from .inputs import as_present, blanked


def leave_one_out_loss(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    where: ArrayLike | None = None,
) -> Array:
    """Return the mean cross-entropy of rows that were each predicted from the others, or a bank.

    A row whose class got no vote would have an infinite loss, and is left out of the mean. So it is
    with a row that is alone in its class, or has no classmate among its ``k`` neighbours. If no row
    is left, the loss is 0. It runs under ``jit``, ``vmap`` and ``grad``.

    Parameters
    ----------
    logits : array of shape (n, classes)
        ``knn_vote(..., log=True)``, or minus :func:`class_scores`.
    y : array of shape (n,)
        Class codes.
    temperature : float, default 1.0
        Divides the logits. Dividing an infinite one yourself would give it a gradient of NaN.
    where : bool array of shape (n,), optional
        Which rows exist.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> X, y = [[0.0], [1.0], [2.0]], [0, 0, 1]
    >>> logits = ihc.knn_vote(X, y, k=None, weights="exponential", bandwidth=1.0, log=True)
    >>> round(float(ihc.leave_one_out_loss(logits, y)), 3)
    0.503
    """
    values = as_array(logits, "logits")
    if values.ndim != 2 or not jnp.issubdtype(values.dtype, jnp.floating):
        raise ValueError(f"logits must be floats of shape (rows, classes), not {values.shape}.")
    n, n_classes = values.shape
    present = np.ones(n, bool) if where is None else as_present(where, values, True)
    codes, _ = as_codes(blanked(y, present), n, n_classes)
    warmth = as_scalar(temperature, "temperature", values.dtype)
    if not needs_jax(warmth) and warmth <= 0:
        raise ValueError(f"temperature must be positive, but is {temperature!r}.")
    with precision_of(values):
        own = (codes[:, None] == jnp.arange(n_classes, dtype=np.int32)[None]) & present[:, None]
        own &= values != -np.inf
        counted = own.any(axis=1, keepdims=True)
        values = jnp.where(counted, values, 0)
        possible = values != -np.inf
        scaled = jnp.where(possible, jnp.where(possible, values, 0) / warmth, -np.inf)
        total = jnp.where(own, -jax.nn.log_softmax(scaled), 0).sum()
        return as_result(total / jnp.maximum(counted.sum(), 1).astype(total.dtype))
