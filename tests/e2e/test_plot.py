"""The plot is geometrically correct, and input on it moves the query as it appears to."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.tables import RED_BLUE_CSV, make_csv

pytestmark = pytest.mark.browser

# Returns the signed distance in pixels from each neighbor to the contour, nearest neighbor first. Inside is negative.
MEASURE_CONTOUR_DISTANCES = """() => {
  const contour = document.querySelector(".overlay .contour");
  const length = contour.getTotalLength();
  const points = Array.from({ length: 1000 }, (_, index) => contour.getPointAtLength((index * length) / 1000));
  return [...document.querySelectorAll(".overlay .neighbor")].reverse().map((marker) => {
    const { e: x, f: y } = marker.transform.baseVal[0].matrix;
    const distance = Math.min(...points.map((point) => Math.hypot(point.x - x, point.y - y)));
    return contour.isPointInFill(new DOMPoint(x, y)) ? -distance : distance;
  });
}"""
READ_REGION_CORNER_COLORS = """() => {
  const image = document.querySelector(".regions canvas");
  const corners = [[0, 0], [image.width - 1, 0], [0, image.height - 1], [image.width - 1, image.height - 1]];
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  return corners.map(([x, y]) => "#" + [...context.getImageData(x, y, 1, 1).data.slice(0, 3)]
    .map((channel) => channel.toString(16).padStart(2, "0")).join(""));
}"""
CONTOUR_TOLERANCE_PX = 1.5


def make_daily_csv(step_days):
    days = np.datetime64("2024-01-01") + step_days * np.arange(30)
    sizes = ["" if index == 4 else index % 7 + 0.5 for index in range(30)]
    return make_csv(day=days, size=sizes, label=["early"] * 15 + ["late"] * 15)


@pytest.mark.parametrize(
    ("metric", "scale", "is_logarithmic"),
    [
        ("euclidean", "standard", False),
        pytest.param("manhattan", "learned", False, marks=pytest.mark.slow),
        pytest.param("chebyshev", "minmax", True, marks=pytest.mark.slow),
    ],
)
def test_contour_passes_through_last_neighbor(explorer, client, metric, scale, is_logarithmic):
    x, y = np.random.default_rng(1).uniform(1, [900, 9], (60, 2)).T
    text = make_csv(x=x, y=y, label=np.where(x / 200 + y > 7, "a", "b"))
    explorer.open_model(client.create_model(text, metric=metric, scale=scale)["name"])
    explorer.page.get_by_label("Horizontal log scale").set_checked(is_logarithmic)
    explorer.set_query(7, x=450, y=5)
    *inner_distances, last_distance = explorer.page.evaluate(MEASURE_CONTOUR_DISTANCES)
    assert abs(last_distance) < CONTOUR_TOLERANCE_PX
    assert max(inner_distances) < 0
    expect(explorer.plot).not_to_contain_text("slice")


@pytest.mark.slow
def test_contour_in_sampled_slice_contains_every_neighbor(explorer, client):
    a, b, c = np.random.default_rng(2).normal(size=(3, 6000))
    explorer.open_model(client.create_model(make_csv(a=a, b=b, c=c, label=np.where(a + b > 0, "up", "down")))["name"])
    explorer.set_query(25, a=0.5, b=0.25, c=0)
    expect(explorer.plot).to_contain_text("This is a slice")
    expect(explorer.plot).to_contain_text("of 6,000 rows")
    assert max(explorer.page.evaluate(MEASURE_CONTOUR_DISTANCES)) < 1


def test_regions_have_color_of_predicted_class(explorer, client):
    explorer.open_model(client.create_model("x,y,label\n0,1,a\n1,1,b\n0,0,c\n1,0,d\n")["name"])
    expect(explorer.page.locator(".regions canvas")).to_be_visible()
    legend_colors = [marker.get_attribute("fill") for marker in explorer.page.locator(".legend path").all()]
    assert explorer.page.evaluate(READ_REGION_CORNER_COLORS) == legend_colors


@pytest.mark.slow
def test_drag_with_delayed_response_ends_on_latest_query(explorer, client):
    page = explorer.page
    delayed_routes = []
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    page.get_by_label("Regions").uncheck()
    page.route("**/predict", lambda route: route.continue_() if delayed_routes else delayed_routes.append(route))
    box = page.locator(".plot-area").bounding_box()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 0.1 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 0.1 * box["height"], steps=8)
    page.mouse.up()
    x = explorer.get_field("x").input_value()
    y = explorer.get_field("y").input_value()
    assert delayed_routes[0].request.post_data_json["points"][0]["x"] < 0 < float(x)
    delayed_routes[0].continue_()
    expect(explorer.query_cells).to_have_text([x, y])
    expect(explorer.predicted_label).to_have_text("red")


@pytest.mark.slow
def test_arrow_keys_in_opposite_directions_restore_query(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    explorer.set_query(1, x=3.14159, y=2)
    explorer.page.locator(".plot-area").focus()
    for _ in range(3):
        explorer.page.keyboard.press("ArrowLeft")
    assert float(explorer.get_field("x").input_value()) < 3
    for _ in range(3):
        explorer.page.keyboard.press("ArrowRight")
    expect(explorer.query_cells).to_have_text(["3.14159", "2"])


def test_inset_click_moves_query_to_magnified_position(explorer, client):
    explorer.open_model(client.create_model("x,y,label\n0,0,a\n1,0,b\n0,1,a\n100,100,b\n100,0,a\n0,100,b\n")["name"])
    explorer.set_query(3, x=0.25, y=0.25)
    box = explorer.page.locator(".inset .neighbor").first.bounding_box()
    explorer.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    # The first marker is that of the last neighbor, which is row 2.
    assert float(explorer.get_field("x").input_value()) == pytest.approx(0, abs=0.1)
    assert float(explorer.get_field("y").input_value()) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_date_axis_with_missing_value_draws_contour_only_for_complete_query(explorer, client):
    explorer.open_model(client.create_model(make_daily_csv(step_days=12), scale="standard")["name"])
    expect(explorer.plot).to_contain_text("Hollow marks")
    expect(explorer.page.locator(".grid")).to_contain_text("2024-07")
    explorer.set_query(3, day="2024-09-01", size=3)
    expect(explorer.predicted_label).to_have_text("late")
    assert abs(explorer.page.evaluate(MEASURE_CONTOUR_DISTANCES)[-1]) < CONTOUR_TOLERANCE_PX
    explorer.get_field("size").fill("")
    expect(explorer.page.locator("[data-code=missing_value]")).to_be_visible()
    expect(explorer.page.locator(".contour")).to_have_count(0)


def test_date_axis_click_at_any_zoom_sends_displayed_date(explorer, client):
    explorer.open_model(client.create_model(make_daily_csv(step_days=1), scale="standard")["name"])
    explorer.click_plot(0.37, 0.6)
    day = explorer.get_field("day").input_value()
    assert day.startswith("2024-01-")
    expect(explorer.query_cells.first).to_have_text(day)

    explorer.get_button("Zoom out").evaluate("button => { for (let i = 0; i < 22; i++) button.click(); }")
    expect(explorer.page.locator(".regions canvas")).to_be_visible()
    explorer.click_plot(0.01, 0.6)
    day = explorer.get_field("day").input_value()
    assert "0001" <= day < "0300"
    expect(explorer.query_cells.first).to_have_text(day)


@pytest.mark.slow
def test_axes_extend_to_far_query_only_while_it_is_there(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    ticks = explorer.page.locator(".grid .x")
    initial_tick_texts = ticks.all_text_contents()
    explorer.get_field("x").fill("1000")
    expect(ticks.last).to_have_text("1000")
    explorer.get_field("x").fill("1")
    expect(ticks).to_have_text(initial_tick_texts)


@pytest.mark.slow
def test_map_of_categories_shows_neighbors(explorer, client):
    explorer.open_model(client.create_model("色泽,敲声,好瓜\n青绿,浊响,是\n浅白,清脆,否\n浅白,浊响,否\n")["name"])
    expect(explorer.predicted_label).to_have_text("是")
    explorer.get_field("色泽").select_option("浅白")
    expect(explorer.predicted_label).to_have_text("否")
    expect(explorer.neighbor_ids).to_have_text(["2"])
    expect(explorer.plot).to_contain_text("This is a map")
    expect(explorer.neighbor_markers).to_have_count(1)
