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

from ihc_jax.plots._plane import ball, decision_regions, points, spheres
from ihc_jax.plots._style import (
    COLORS,
    GRAY,
    algorithm_name,
    captioned,
    legend,
    metric_name,
    metric_style,
    subplots,
)

__all__ = [
    "COLORS",
    "GRAY",
    "algorithm_name",
    "ball",
    "captioned",
    "decision_regions",
    "legend",
    "metric_name",
    "metric_style",
    "points",
    "spheres",
    "subplots",
]
