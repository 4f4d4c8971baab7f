"""One figure style: fixed colours, decision regions, spheres and captions.

Nothing here changes Matplotlib's settings or uses ``pyplot``. Figures have a white ground, so
they read the same on a light or a dark page, and are narrow enough for a phone.

Examples
--------
>>> import ihc_jax as ihc
>>> model = ihc.IHCClassifier().fit([[0, 0], [1, 1]], ["a", "b"])
>>> fig, ax = ihc.plots.subplots(height=3)
>>> ihc.plots.decision_regions(ax, model, limits=(-1, 2, -1, 2), resolution=8)
>>> ihc.plots.spheres(ax, model)
>>> ihc.plots.points(ax, model.centers_, model.labels_)
>>> ihc.plots.legend(fig)
"""

import base64
import html
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .common import as_array, as_labels, check_integer, check_memory
from .functions.neighbours import pairwise
from .metrics import MetricLike

__all__ = [
    "COLORS",
    "GRAY",
    "algorithm_name",
    "ball",
    "captioned",
    "check",
    "decision_regions",
    "legend",
    "metric_name",
    "metric_style",
    "points",
    "spheres",
    "subplots",
]


#: Colours for classes and for any series that is not a metric, from Paul Tol's "muted" scheme.
COLORS = (
    "#332288",
    "#CC6677",
    "#44AA99",
    "#999933",
    "#882255",
    "#88CCEE",
    "#117733",
    "#AA4499",
    "#DDCC77",
)

#: The colour of baselines, guides and whatever is there only for comparison.
GRAY = "#6B6B6B"

MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
WIDTH = 6.4  # Inches. On a screen 360 pixels wide, 10-point text is still 8 pixels high.

# The paper's five take Okabe and Ito's colours. No palette keeps many more apart for colour-blind
# readers, so the other metrics are also told apart by their markers.
_METRICS = {
    "euclidean": ("Euclidean", "#0072B2", "o"),
    "manhattan": ("Manhattan", "#E69F00", "s"),
    "canberra": ("Canberra", "#009E73", "^"),
    "chebyshev": ("Chebyshev", "#D55E00", "D"),
    "minkowski_d": ("Minkowski (p = D)", "#CC79A7", "v"),
    "minkowski": ("Minkowski", "#CC79A7", "<"),
    "seuclidean": ("Standardised Euclidean", "#56B4E9", "p"),
    "mahalanobis": ("Mahalanobis", "#332288", "P"),
    "cosine": ("Cosine", "#882255", "X"),
    "correlation": ("Correlation", "#AA4499", ">"),
    "spearman": ("Spearman", "#999933", "h"),
    "hamming": ("Hamming", "#000000", "d"),
    "hassanat": ("Hassanat", "#117733", "*"),
    "gower": ("Gower", "#44AA99", "8"),
    "heom": ("HEOM", "#CC6677", "H"),
    "hvdm": ("HVDM", "#332288", "<"),
    "vdm": ("VDM", "#882255", "p"),
    "sqeuclidean": ("Squared Euclidean", "#0072B2", "X"),
    "braycurtis": ("Bray-Curtis", "#117733", "v"),
    "jaccard": ("Jaccard", "#000000", "P"),
    "haversine": ("Haversine", "#56B4E9", "*"),
    "nan_euclidean": ("Euclidean with gaps", "#56B4E9", "o"),
    "precomputed": ("Precomputed", "#999933", "d"),
}
_METRICS["cityblock"] = _METRICS["l1"] = _METRICS["manhattan"]
_METRICS["l2"] = _METRICS["euclidean"]


#: Starts a legend's label that is a user's text. It has no width.
_LITERAL = "\u200b"


def literal(text: object) -> str:
    """Return a label that Matplotlib shows as it is, even with dollar signs or a leading "_"."""
    label = str(text)
    plain = label and "$" not in label and not label.startswith("_")
    return label if plain else _LITERAL + label.replace("$", r"\$")


def _look(metric: str) -> tuple[str, str, str]:
    return _METRICS.get(metric, (metric, GRAY, "o"))


def metric_name(metric: str) -> str:
    """Return a metric's name for display. An unknown name comes back as it is.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> plots.metric_name("minkowski_d"), plots.metric_name("my own")
    ('Minkowski (p = D)', 'my own')
    """
    return _look(metric)[0]


def metric_style(metric: str) -> dict[str, Any]:
    """Return a metric's label, colour and marker as keywords for ``plot`` or ``scatter``.

    They are the same in every figure. An unknown name is grey.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> plots.metric_style("manhattan")
    {'label': 'Manhattan', 'color': '#E69F00', 'marker': 's'}
    """
    name, color, marker = _look(metric)
    return {"label": literal(name), "color": color, "marker": marker}


def algorithm_name(gravity: float) -> str:
    """Return the paper's name for the classifier at a gravity.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> plots.algorithm_name(0), plots.algorithm_name(2.0)
    ('1-NN', 'IHC (g = 2)')
    """
    return f"IHC (g = {gravity:g})" if gravity else "1-NN"


def subplots(
    rows: int = 1, columns: int = 1, *, height: float = 3.6, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure of the standard width and its axes, as ``pyplot.subplots`` does.

    Parameters
    ----------
    rows : int, default 1
    columns : int, default 1
        More than three are hard to read on a phone.
    height : float, default 3.6
        In inches.
    **options
        Passed to ``Figure.subplots``: ``sharex``, ``width_ratios`` and so on.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> fig, (left, right) = plots.subplots(1, 2, height=2.5, sharey=True)
    >>> fig.get_size_inches().tolist()
    [6.4, 2.5]
    """
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.07)  # The edge shows on a dark page.
    fig = Figure(figsize=(WIDTH, height), dpi=160, facecolor="white", layout=layout)
    axes = fig.subplots(rows, columns, **options)
    for ax in fig.axes:
        ax.set_prop_cycle(color=COLORS)
        ax.set_axisbelow(True)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_color(GRAY)
        ax.tick_params(which="both", color=GRAY)
        ax.tick_params(which="both", grid_color="#E4E4E4")
    return fig, axes


def legend(fig: Figure, *, columns: int = 3) -> None:
    """Put one legend under a figure, with each label of its axes once.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> fig, axes = plots.subplots(1, 2)
    >>> lines = [ax.plot([0, 1], **plots.metric_style("canberra")) for ax in axes]
    >>> plots.legend(fig)
    >>> [text.get_text() for text in fig.legends[0].get_texts()]
    ['Canberra']
    """
    entries: dict[str, Any] = {}
    for ax in fig.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    drawn = fig.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
    )
    for text in drawn.get_texts():
        if (label := text.get_text()).startswith(_LITERAL):
            text.set(text=label[1:].replace(r"\$", "$"), parse_math=False)


@dataclass(frozen=True)
class Captioned:
    """What :func:`captioned` returns: a picture that a notebook shows above its caption."""

    png: bytes = field(repr=False)
    caption: str
    alt: str

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        image = base64.b64encode(self.png).decode()
        return {
            "image/png": image,
            "text/html": (
                f'<figure class="ihc-figure"><img src="data:image/png;base64,{image}" '
                f'alt="{html.escape(self.alt)}" style="width: 44em; max-width: 100%"/>'
                f"<figcaption>{html.escape(self.caption)}</figcaption></figure>"
            ),
        }


def captioned(fig: Figure, caption: str, *, alt: str) -> Captioned:
    """Draw a figure with a caption. End a notebook's cell with this call to show it.

    Parameters
    ----------
    fig : Figure
    caption : str
        Plain text that says what to see in the figure.
    alt : str
        Plain text that describes the picture to a reader who cannot see it.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> fig, ax = plots.subplots(height=1)
    >>> plots.captioned(fig, "Nothing yet.", alt="Empty axes.")
    Captioned(caption='Nothing yet.', alt='Empty axes.')
    """
    caption = " ".join(caption.split())
    alt = " ".join(alt.split())
    if not caption or not alt:
        raise ValueError("The caption or the alt text is empty. Write a sentence for each.")
    picture = io.BytesIO()
    fig.savefig(picture, format="png", dpi="figure", facecolor="white")
    return Captioned(picture.getvalue(), caption, alt)


def check(holds: Any, sentence: str) -> None:
    """Say so if a ``sentence`` beside a notebook's results is no longer true.

    If the environment variable ``IHC_JAX_STRICT`` is set, as it is while the book is built, that is
    an ``AssertionError``.

    Examples
    --------
    >>> from ihc_jax import plots
    >>> plots.check(0.7 > 0.9, "The first model is the better.")
    With these settings, this no longer applies: The first model is the better.
    """
    if not holds:
        if os.environ.get("IHC_JAX_STRICT"):
            raise AssertionError(f"The results contradict this sentence: {sentence}")
        print(f"With these settings, this no longer applies: {sentence}")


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


def decision_regions(
    ax: Axes, model: BaseEstimator, *, limits: Limits, resolution: int = 200
) -> None:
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
    for away, radius, colour in zip(distances, radii, colours, strict=True):
        if away.min() < radius < away.max():
            level = away.reshape(grid.shape[:2])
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


def spheres(ax: Axes, model: BaseEstimator) -> None:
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
