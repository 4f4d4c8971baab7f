"""Draw the README's figure, ``book/static/spheres.png``."""

from pathlib import Path

from sklearn.datasets import make_moons

import ihc_jax as ihc
from ihc_jax import plots

X, y = make_moons(36, noise=0.17, random_state=3)
figure, axes = plots.subplots(1, 2, height=2.5, sharey=True)
for ax, metric in zip(axes, ("euclidean", "manhattan"), strict=True):
    model = ihc.IHCClassifier(metric).fit(X, y)
    plots.decision_regions(ax, model, limits=(-1.8, 2.6, -1.2, 1.9), resolution=400)
    plots.spheres(ax, model)
    plots.points(ax, X, y, s=12)
    ax.set(aspect="equal", title=plots.metric_name(metric), xlabel="x₁")
axes[0].set_ylabel("x₂")
figure.savefig(
    Path(__file__).parents[1] / "book" / "static" / "spheres.png", dpi=130, bbox_inches="tight"
)
