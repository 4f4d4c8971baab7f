"""The figure style, and that pictures of a classifier show what it computes."""

import base64
import io
import itertools
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from scipy.spatial.distance import cdist

import ihc_jax as ihc
from ihc_jax import plots

X = np.array([[0.2, 0.3], [0.7, 0.35], [0.5, 0.75]])
Y = np.array(["b", "a", "c"])
LIMITS = (-0.5, 1.5, -0.2, 1.2)


@pytest.fixture(scope="module")
def model():
    return ihc.IHCClassifier("manhattan").fit(X, Y)


def test_every_named_metric_has_a_look_of_its_own():
    names = set(ihc.metrics.NAMES) - {"cityblock", "l1", "l2"}
    styles = [plots.metric_style(name) for name in names]
    assert len({style["label"] for style in styles} - names) == len(names)
    assert len({(style["color"], style["marker"]) for style in styles}) == len(names)
    assert plots.metric_style("cityblock") == plots.metric_style("manhattan")
    assert plots.metric_style("mine") == {"label": "mine", "color": plots.GRAY, "marker": "o"}


def test_the_papers_metrics_differ_in_both_colour_and_marker():
    for one, other in itertools.combinations(map(plots.metric_style, ihc.study.METRICS), 2):
        assert one["color"] != other["color"]
        assert one["marker"] != other["marker"]


def test_a_captioned_figure_is_opaque_escaped_and_changes_no_setting():
    before = dict(mpl.rcParams.copy())
    fig, ax = plots.subplots(height=1)
    plots.points(ax, X, Y)
    plots.legend(fig)
    bundle = plots.captioned(fig, "a < b &\n c", alt='A "quote".')._repr_mimebundle_()
    figure = ElementTree.fromstring(bundle["text/html"])
    assert figure.find("figcaption").text == "a < b & c"
    assert figure.find("img").get("alt") == 'A "quote".'
    pixels = imread(io.BytesIO(base64.b64decode(bundle["image/png"])))
    assert (pixels[..., 3] == 1).all()
    assert (pixels[0, 0] == 1).all()
    assert dict(mpl.rcParams.copy()) == before


def test_regions_are_tints_of_the_winning_class_the_right_way_up(model):
    _, ax = plots.subplots()
    plots.decision_regions(ax, model, limits=LIMITS, resolution=9)
    plots.points(ax, X, Y)
    (image,) = ax.images
    assert (image.origin, tuple(image.get_extent())) == ("lower", LIMITS)
    colour = {dots.get_label(): dots.get_facecolor()[0, :3] for dots in ax.collections}
    for row, column in np.ndindex(9, 9):
        point = [-0.5 + 2 * (column + 0.5) / 9, -0.2 + 1.4 * (row + 0.5) / 9]
        label = Y[np.argmin(cdist([point], X, "cityblock")[0] - model.radii_)]
        tint = 255 * (0.78 + 0.22 * colour[label])
        np.testing.assert_allclose(image.get_array()[row, column], tint, atol=0.5)


def test_outlines_lie_at_each_radius_in_the_models_metric(model):
    _, ax = plots.subplots()
    ax.axis(LIMITS)
    plots.spheres(ax, model)
    assert ax.axis() == LIMITS
    for outline, centre, radius, code in zip(
        ax.collections, X, model.radii_, [1, 0, 2], strict=True
    ):
        distances = cdist(outline.get_paths()[0].vertices, [centre], "cityblock")
        np.testing.assert_allclose(distances, radius, atol=0.01)
        assert tuple(outline.get_edgecolor()[0, :3]) == to_rgb(plots.COLORS[code])


def test_an_infinite_sphere_has_no_outline():
    _, ax = plots.subplots()
    plots.spheres(ax, ihc.IHCClassifier("manhattan").fit(X, ["a"] * 3))
    assert not ax.collections


def test_a_class_keeps_its_colour_when_others_are_absent():
    _, ax = plots.subplots()
    plots.points(ax, X[2:], Y[2:], classes=["a", "b", "c"])
    (dots,) = (dots for dots in ax.collections if len(dots.get_offsets()))
    assert tuple(dots.get_facecolor()[0, :3]) == to_rgb(plots.COLORS[2])


def test_bad_input_names_the_cure(model):
    fig, ax = plots.subplots()
    with pytest.raises(ValueError, match="two features"):
        plots.points(ax, np.zeros((3, 3)), Y)
    with pytest.raises(ValueError, match="one label for each"):
        plots.points(ax, X, Y[:2])
    with pytest.raises(ValueError, match="left, right, bottom, top"):
        plots.decision_regions(ax, model, limits=(1, 0, 0, 1))
    with pytest.raises(ValueError, match="alt text is empty"):
        plots.captioned(fig, "A caption.", alt=" ")
    assert not ax.collections
    assert not ax.images


def test_labels_stay_text_in_a_legend():
    labels = ["$10-$20", "$10_to_$20", "_other"]
    fig, ax = plots.subplots()
    plots.points(ax, [[0, 0], [1, 1], [2, 0]], labels)
    ax.plot([0, 1], **plots.metric_style("$my_own_$"))
    plots.legend(fig)
    texts = fig.legends[0].get_texts()
    assert [text.get_text() for text in texts] == [*labels, "$my_own_$"]
    assert not any(text.get_parse_math() for text in texts)
    assert len(ax.legend().get_texts()) == 4
    assert plots.captioned(fig, "Prices.", alt="Three points.").png
