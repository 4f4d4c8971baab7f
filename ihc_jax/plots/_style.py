"""The colours, names and page that every figure shares."""

import base64
import html
import io
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

#: Colours for classes and for any series that is not a metric: Paul Tol's "muted" scheme.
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
