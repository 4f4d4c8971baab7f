"""What the playground computes and draws, against ihc_jax. It is opened as a file, unserved."""

import json
import re

import jax
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from playwright.sync_api import expect

import ihc_jax as ihc

METRICS = ("euclidean", "manhattan", "canberra", "chebyshev", "minkowski")
TINTS = 255 * (0.78 + 0.22 * np.array([to_rgb(colour) for colour in ihc.plots.COLORS[:3]]))


@pytest.fixture
def playground(page, book):
    page.goto((book / "book" / "playground.html").as_uri())
    return page


def rows_of(page):
    rows = page.locator("[data-row]").evaluate_all("marks => marks.map(m => m.dataset.row)")
    table = np.array([row.split(",") for row in rows], float).reshape(-1, 3)
    return table[:, :2], table[:, 2].astype(int)


def assert_drawn_as(page, model):
    """Check the pixels, the outlines and the read-out against a model of the rows on show."""
    expect(page.locator("#playground")).to_have_attribute("aria-busy", "false")
    X, y = rows_of(page)
    model.fit(X, y)
    size, data = page.locator("#playground canvas").evaluate(
        "c => [c.width, c.getContext('2d').getImageData(0, 0, c.width, c.height).data.join()]"
    )
    pixels = np.array(data.split(","), int).reshape(size, size, 4)[::3, ::3, :3].reshape(-1, 3)
    steps = (np.arange(0, size, 3) + 0.5) / size
    grid = np.stack(np.meshgrid(2 * steps - 1, 1 - 2 * steps), axis=-1).reshape(-1, 2)
    np.testing.assert_allclose(pixels, TINTS[model.predict(grid)], atol=1)

    paths = page.locator("[data-layer=spheres] path").evaluate_all(
        "paths => paths.map(path => path.getAttribute('d'))"
    )
    for path, centre, radius in zip(paths, X, model.radii_, strict=True):
        drawn = np.array(re.findall(r"[\d.]+", path), float).reshape(-1, 2)
        outline = (drawn / 200 - 1) * np.array([[1, -1]])
        with jax.enable_x64(True):
            distances = np.asarray(ihc.pairwise([centre], outline, metric=model.metric_))
        # Canberra jumps at the axes, where an outline has no one distance.
        assert np.quantile(np.abs(distances - radius), 0.9) < 0.02 * radius

    status = page.locator("#playground [role=status]").inner_text()
    *query, cx, cy, distance, radius, score = map(float, re.findall(r"-?\d+\.\d+", status))
    (truth,) = model.explain([query]).to_dict("records")
    assert f"class {'ABC'[truth['prediction']]}" in status
    assert [cx, cy] == X[truth["index"]].tolist()
    assert [distance, radius] == pytest.approx([truth["distance"], truth["radius"]], abs=6e-4)
    assert score == pytest.approx(truth["distance"] - model.gravity * truth["radius"], abs=6e-4)


@pytest.mark.parametrize("metric", METRICS)
def test_the_model_agrees_on_random_rows_ties_and_one_class(playground, rng, metric):
    lattice = np.stack(np.meshgrid(*[np.arange(-4, 5) / 5] * 2), axis=-1).reshape(-1, 2)
    queries = np.vstack([lattice, rng.uniform(-1, 1, (200, 2))])
    for X, y in [
        (rng.uniform(-1, 1, (30, 2)), rng.integers(3, size=30)),
        (rng.choice(lattice, 30), rng.integers(3, size=30)),
        (rng.choice(lattice, 30), np.arange(30) % 3),
        (rng.choice(lattice, 5), np.ones(5, int)),
    ]:
        for gravity in (0, 1, 2, 3.7):
            case = [np.column_stack([X, y]).tolist(), metric, queries.tolist(), gravity]
            radii, winners = playground.evaluate(
                """(text) => {
                  const [rows, metric, queries, gravity] = JSON.parse(text);
                  const spheres = ihcModel.fit(rows, metric, 3.5);
                  const winners = queries.map((q) => ihcModel.winner(spheres, q, gravity));
                  return [spheres.radii, JSON.stringify(winners)];
                }""",
                json.dumps(case),
            )
            model = ihc.IHCClassifier(metric, gravity, p=3.5).fit(X, y)
            np.testing.assert_allclose(radii, model.radii_, rtol=1e-13)
            assert json.loads(winners) == model.explain(queries)["index"].tolist()


@pytest.mark.parametrize("metric", METRICS)
def test_the_picture_follows_the_controls(playground, metric):
    playground.get_by_label("Metric").select_option(metric)
    if metric == "minkowski":
        playground.get_by_label("Order").fill("3.5")
    for gravity in (0, 2.5):
        playground.get_by_label("Gravity").fill(str(gravity))
        assert_drawn_as(playground, ihc.IHCClassifier(metric, gravity, p=3.5))


@pytest.mark.parametrize("device", ["mouse", "touch", "keyboard"])
def test_adding_a_point(playground, device):
    start, _ = rows_of(playground)
    playground.get_by_label("Class of a new point").select_option("2")
    plane = playground.locator("#playground .plane")
    if device == "keyboard":
        for key in ["ArrowLeft"] * 10 + ["ArrowUp"] * 14 + ["Enter"]:
            plane.press(key)
    else:
        quarter = plane.bounding_box()["width"] / 4
        (plane.click if device == "mouse" else plane.tap)(position={"x": quarter, "y": quarter})
    X, y = rows_of(playground)
    np.testing.assert_allclose(X, [*start, [-0.5, 0.5]], atol=0.011)
    assert y[-1] == 2
    assert_drawn_as(playground, ihc.IHCClassifier())
    playground.get_by_role("button", name="Undo").click()
    np.testing.assert_array_equal(rows_of(playground)[0], start)


def test_clearing_and_starting_again(playground):
    status = playground.locator("#playground [role=status]")
    playground.get_by_label("Metric").select_option("canberra")
    playground.get_by_role("button", name="Clear").click()
    expect(status).to_contain_text("no points")
    playground.locator("#playground .plane").press("Enter")
    expect(status).to_contain_text("infinite radius")
    playground.get_by_role("button", name="Reset").click()
    assert_drawn_as(playground, ihc.IHCClassifier())


def at(page, x, y):
    """Return the position of a place in the plane, in pixels from the plane's corner."""
    side = page.locator("#playground .plane").bounding_box()["width"]
    return {"x": (x + 1) / 2 * side, "y": (1 - y) / 2 * side}


def test_any_point_moves_or_goes_and_undo_takes_back_each_action(playground):
    plane, undo = playground.locator(".plane"), playground.get_by_role("button", name="Undo")

    def state():
        return rows_of(playground)[0].tolist(), playground.get_by_label("Gravity").input_value()

    expect(undo).to_be_disabled()
    states = [state()]
    start = states[0][0]
    ends = {
        "source_position": at(playground, *start[0]),
        "target_position": at(playground, 0.8, 0.8),
    }
    plane.drag_to(plane, **ends)
    np.testing.assert_allclose(state()[0], [[0.8, 0.8], *start[1:]], atol=0.011)
    assert_drawn_as(playground, ihc.IHCClassifier())
    states.append(state())
    playground.get_by_label("A click or tap").select_option("ask")
    plane.tap(position=at(playground, -0.8, -0.8))
    expect(playground.locator("#playground [role=status]")).to_contain_text("(-0.8")
    assert state() == states[-1]
    playground.get_by_label("A click or tap").select_option("remove")
    plane.tap(position=at(playground, *start[-1]))
    assert state()[0] == states[-1][0][:-1]
    states.append(state())
    playground.get_by_label("Gravity").fill("2")
    states.append(state())
    playground.get_by_role("button", name="Clear").click()
    for earlier in reversed(states):
        undo.click()
        assert state() == earlier
    expect(undo).to_be_disabled()


def test_the_state_survives_back_and_travels_in_the_address(playground, book):
    playground.get_by_label("Metric").select_option("manhattan")
    playground.locator(".plane").tap(position=at(playground, 0.8, -0.3))
    address, (X, _) = playground.url, rows_of(playground)
    for come_back in playground.go_back, lambda: playground.goto(address):
        playground.goto((book / "book" / "glossary.html").as_uri())
        come_back()
        np.testing.assert_array_equal(rows_of(playground)[0], X)
        assert_drawn_as(playground, ihc.IHCClassifier("manhattan"))
    playground.goto(
        address.partition("#")[0] + "#metric=no&gravity=x&points=0_0_1~9_0_0~a_0_0~0_0_7"
    )
    expect(playground.locator("[data-row]")).to_have_count(1)


def test_the_second_thing_to_try_works_near_where_it_says(playground):
    expect(playground.locator("article")).to_contain_text("(−0.7, 0.5)")
    X, y = rows_of(playground)
    plane = np.stack(np.meshgrid(*[np.linspace(-1, -0.2, 60), np.linspace(-0.2, 1, 60)]), -1)
    for step in (0, 0), (0.05, 0), (-0.05, 0), (0, 0.05), (0, -0.05):
        rows, labels = np.vstack([X, np.add([-0.7, 0.5], step)]), [*y, 1]
        models = (ihc.IHCClassifier(gravity=g).fit(rows, labels) for g in (1, 2, 4))
        areas = [(model.predict(plane.reshape(-1, 2)) == 1).sum() for model in models]
        assert areas[0] > areas[1] > areas[2] == 0, step


@pytest.mark.parametrize("press", ["click", "tap"])
def test_a_click_on_a_point_adds_none(playground, press):
    start, _ = rows_of(playground)
    getattr(playground.locator(".plane"), press)(position=at(playground, *start[0]))
    np.testing.assert_array_equal(rows_of(playground)[0], start)
    expect(playground.locator("#playground [role=status]")).to_contain_text("here already")


def test_the_keyboard_holds_a_point_visibly_and_can_take_a_move_back(playground):
    playground.goto(playground.url + "#points=0_-0.2_0~0.5_0.5_1")
    expect(playground.locator("[data-row]")).to_have_count(2)
    plane, start = playground.locator(".plane"), rows_of(playground)[0]
    for keys, moved in (["Escape", "ArrowRight"], 0), (["Space"], -0.05), (["Control+z"], 0):
        if keys != ["Control+z"]:
            plane.press("Space")
            expect(playground.locator("[data-held]")).to_be_visible()
            plane.press("ArrowLeft")
        for key in keys:
            plane.press(key)
        expect(playground.locator("[data-held]")).to_have_count(0)
        np.testing.assert_allclose(rows_of(playground)[0], start + np.array([[moved, 0], [0, 0]]))


def test_the_limit_on_points_is_told(playground):
    points = "~".join(f"{i % 20 / 25}_{i // 20 / 12}_{i % 2}" for i in range(200))
    playground.goto(f"{playground.url}#points={points}")
    expect(playground.locator("[data-row]")).to_have_count(200)
    playground.locator(".plane").click(position=at(playground, -0.8, -0.8))
    expect(playground.locator("#playground [role=status]")).to_contain_text("at most 200")


@pytest.mark.parametrize("on_a_point", [False, True])
def test_a_swipe_scrolls_the_page_unless_it_drags_a_point(playground, on_a_point):
    plane, start = playground.locator(".plane"), rows_of(playground)[0]
    plane.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
    box, before = plane.bounding_box(), playground.evaluate("scrollY")
    place = at(playground, *(start[-1] if on_a_point else (-0.8, -0.8)))
    x, y = box["x"] + place["x"], box["y"] + place["y"]
    send = playground.context.new_cdp_session(playground).send
    for step, kind in enumerate(["touchStart", *["touchMove"] * 10, "touchEnd"]):
        fingers = [] if kind == "touchEnd" else [{"x": x, "y": y - 12 * step}]
        send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    playground.wait_for_timeout(200)
    assert (playground.evaluate("scrollY") == before) == on_a_point
    assert np.array_equal(rows_of(playground)[0], start) != on_a_point


def test_two_fingers_change_nothing_and_the_keys_work_from_anywhere(playground):
    plane = playground.locator("#playground .plane")
    plane.scroll_into_view_if_needed()
    box, (before, _) = plane.bounding_box(), rows_of(playground)

    def at(x, y):
        return {
            "x": box["x"] + box["width"] * (x + 1) / 2,
            "y": box["y"] + box["height"] * (1 - y) / 2,
        }

    touch = playground.context.new_cdp_session(playground)
    for first in before[0], (0.9, 0.9):
        for kind, shift in ("touchStart", 0), ("touchMove", 0.1 * (first[0] < 0)):
            points = [at(first[0] + shift, first[1]) | {"id": 0}, at(0.9, -0.3) | {"id": 1}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    np.testing.assert_array_equal(rows_of(playground)[0], before)

    playground.reload()
    plane.scroll_into_view_if_needed()
    box = plane.bounding_box()
    playground.mouse.move(*at(*before[0]).values())
    plane.focus()
    for key in " ", "ArrowRight", "Tab":
        playground.keyboard.press(key)
    assert rows_of(playground)[0][0, 0] > before[0, 0]
    playground.keyboard.press("Escape")
    np.testing.assert_array_equal(rows_of(playground)[0], before)

    playground.locator("[name=clear]").click()
    plane.dispatch_event("keydown", {"key": "Z", "ctrlKey": True})  # As with Caps Lock
    np.testing.assert_array_equal(rows_of(playground)[0], before)
