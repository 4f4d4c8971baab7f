"""Pictures of a classifier with two features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from numpy import ndarray
from numpy.typing import ArrayLike

from ihc_jax.common._checks import as_array, as_labels, check_integer
from ihc_jax.common._runtime import check_memory
from ihc_jax.metrics._resolve import MetricLike
from ihc_jax.plots._style import COLORS, MARKERS, literal
from ihc_jax.search._neighbours import pairwise

Limits = Sequence[float]


def _two_columns(X: ArrayLike, name: str) -> ndarray:
    rows = np.asarray(as_array(X, name), np.float64)
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise ValueError(
            f"{name} has shape {rows.shape}, but a plane needs two features. Pick two."
        )
    return rows


def _grid(limits: Limits, resolution: int) -> ndarray:
    """Return the centres of the pixels that cover ``limits``, of shape (rows, columns, 2)."""
    if len(limits) != 4 or not (limits[0] < limits[1] and limits[2] < limits[3]):
        raise ValueError(f"limits is {limits}. Give (left, right, bottom, top), each pair rising.")
    resolution = check_integer(resolution, "resolution")
    check_memory(128 * resolution**2, f"A picture of resolution={resolution:,}", "Lower it.")
    steps = (np.arange(resolution) + 0.5) / resolution
    across, up = (low + (high - low) * steps for low, high in (limits[:2], limits[2:]))
    return np.stack(np.meshgrid(across, up), axis=-1)


def _colour(code: int) -> str:
    return COLORS[code % len(COLORS)]


def points(
    ax: Axes, X: ArrayLike, y: ArrayLike, *, classes: ArrayLike | None = None, **options: Any
) -> None:
    """Scatter rows with two features, with a colour and a marker for each class.

    Parameters
    ----------
    ax : Axes
    X : array of shape (n, 2)
    y : array of shape (n,)
    classes : array, optional
        Every class, in order of colour. By default the sorted labels of ``y``.
    **options
        Passed to ``Axes.scatter``.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> fig, ax = plots.subplots()
    >>> plots.points(ax, [[0, 0], [1, 1]], ["a", "b"])
    >>> ax.get_legend_handles_labels()[1]
    ['a', 'b']
    """
    rows = _two_columns(X, "X")
    labels = as_labels(y)
    if labels.shape != (len(rows),):
        raise ValueError(f"y has shape {labels.shape}. Give one label for each row of X.")
    for code, label in enumerate(np.unique(labels) if classes is None else np.asarray(classes)):
        look: dict[str, Any] = {"s": 26, "edgecolors": "white", "linewidths": 0.5, "zorder": 3}
        look.update(color=_colour(code), marker=MARKERS[code % len(MARKERS)], label=literal(label))
        ax.scatter(*rows[labels == label].T, **look | options)


def decision_regions(ax: Axes, model: Any, *, limits: Limits, resolution: int = 200) -> None:
    """Tint each point of the plane with the class that a fitted classifier gives it.

    Parameters
    ----------
    ax : Axes
    model : classifier
        Anything with ``classes_`` and ``predict`` that was fitted to two features.
    limits : (left, right, bottom, top)
    resolution : int, default 200
        Predictions along each side.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> fig, ax = ihc.plots.subplots()
    >>> model = ihc.IHCClassifier().fit([[0, 0], [1, 1]], ["a", "b"])
    >>> ihc.plots.decision_regions(ax, model, limits=(0, 1, 0, 1), resolution=8)
    >>> ax.images[0].get_array().shape
    (8, 8, 3)
    """
    grid = _grid(limits, resolution)
    codes = np.searchsorted(model.classes_, model.predict(grid.reshape(-1, 2)))
    tints = 0.78 + 0.22 * np.array([to_rgb(_colour(code)) for code in range(len(model.classes_))])
    left, right, bottom, top = limits
    ax.imshow(
        np.rint(255 * tints).astype(np.uint8)[codes].reshape(*grid.shape[:2], 3),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect=ax.get_aspect(),
        interpolation="bilinear",
        zorder=0,
    )
    ax.set(xlim=(left, right), ylim=(bottom, top))


def _outlines(
    ax: Axes,
    centres: ArrayLike,
    radii: Any,
    colours: Sequence[str],
    metric: MetricLike,
    width: float,
) -> None:
    """Trace level sets of the distance itself, which suits a metric of any shape."""
    limits = (*sorted(ax.get_xlim()), *sorted(ax.get_ylim()))
    grid = _grid(limits, 256)
    distances = np.asarray(pairwise(centres, grid.reshape(-1, 2), metric=metric))
    for field, radius, colour in zip(distances, radii, colours, strict=True):
        if field.min() < radius < field.max():
            level = field.reshape(grid.shape[:2])
            ax.contour(*grid.transpose(2, 0, 1), level, [radius], colors=colour, linewidths=width)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())


def ball(
    ax: Axes, center: ArrayLike, radius: float, *, metric: MetricLike, color: str = "black"
) -> None:
    """Outline the points at a given distance from a centre, within the present limits of ``ax``.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> fig, ax = plots.subplots()
    >>> plots.ball(ax, [0.5, 0.5], 0.25, metric="euclidean")
    >>> len(ax.collections)
    1
    """
    _outlines(ax, _two_columns(np.atleast_2d(center), "center"), [radius], [color], metric, 1.8)


def spheres(ax: Axes, model: Any) -> None:
    """Outline a fitted ``IHCClassifier``'s spheres, in the shape that its metric gives them.

    Set the limits of ``ax`` first, as :func:`decision_regions` does. A sphere of infinite radius
    has no outline, nor has one smaller than a 256th of the axes.

    Parameters
    ----------
    ax : Axes
    model : IHCClassifier
        Fitted to two features.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> fig, ax = ihc.plots.subplots()
    >>> ihc.plots.spheres(ax, ihc.IHCClassifier().fit([[0, 0], [1, 1]], ["a", "b"]))
    >>> len(ax.collections)
    2
    """
    centres = _two_columns(model.centers_, "The model's centers_")
    colours = [_colour(code) for code in np.searchsorted(model.classes_, model.labels_)]
    for start in range(0, len(centres), 64):  # Each sphere takes a whole grid of distances.
        some = slice(start, start + 64)
        _outlines(ax, centres[some], model.radii_[some], colours[some], model.metric_, 0.9)
