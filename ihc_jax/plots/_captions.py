"""A figure with its caption and alt text, as a notebook displays it."""

import base64
import html
import io
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure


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
    caption, alt = " ".join(caption.split()), " ".join(alt.split())
    if not caption or not alt:
        raise ValueError("The caption or the alt text is empty. Write a sentence for each.")
    picture = io.BytesIO()
    fig.savefig(picture, format="png", dpi="figure", facecolor="white")
    return Captioned(picture.getvalue(), caption, alt)
