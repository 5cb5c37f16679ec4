"""The prediction panel says what decided a prediction, and whether it is current."""

import pytest
from playwright.sync_api import expect

from tests.e2e.tables import RED_BLUE_CSV

pytestmark = pytest.mark.browser


def test_vote_description_at_exact_match_names_single_voter(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV, k=5, weights="distance")["name"])
    expect(explorer.prediction).to_contain_text("1 row matches the query exactly, so it alone decides")
    explorer.get_field("x").fill("0.5")
    expect(explorer.prediction).to_contain_text("The vote of 5 neighbours")


def test_prediction_while_request_hangs_is_marked_stale(explorer, client):
    page = explorer.page
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    page.get_by_label("Regions").uncheck()
    pending_routes = []
    page.route("**/predict", lambda route: route.continue_() if pending_routes else pending_routes.append(route))
    explorer.get_field("x").fill("-2")
    expect(page.get_by_text("Waiting for the server")).to_be_visible()
    expect(explorer.predicted_label).to_have_css("opacity", "0.3")
    explorer.click_button("Send again")
    expect(explorer.predicted_label).to_have_text("blue")
    expect(explorer.predicted_label).to_have_css("opacity", "1")


def test_retry_after_failure_restores_prediction_and_regions(explorer, client):
    page = explorer.page
    explorer.allow_statuses(502)
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    page.route("**/predict", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
    explorer.k_input.fill("2")
    expect(explorer.prediction.get_by_role("alert")).to_contain_text("status 502")
    expect(explorer.plot).to_contain_text("No regions")
    expect(explorer.neighbor_markers).to_have_count(0)
    page.unroute("**/predict")
    explorer.click_button("Try again")
    expect(explorer.neighbor_markers).to_have_count(2)
    expect(page.locator(".regions canvas")).to_be_visible()


@pytest.mark.slow
def test_predicted_label_with_long_name_is_not_truncated(explorer, client):
    label = "Chinstrap penguin (Pygoscelis antarctica), second-year juvenile"
    explorer.open_model(client.create_model(f'x,label\n1.5,"{label}"\n9,other\n')["name"])
    expect(explorer.predicted_label).to_have_text(label)
    assert explorer.predicted_label.locator("bdi").evaluate("text => text.scrollWidth <= text.clientWidth")


def test_k_out_of_range_shows_message(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    explorer.k_input.fill("9")
    expect(explorer.prediction.get_by_role("alert")).to_contain_text("from 1 to 8")
    explorer.k_input.fill("8")
    expect(explorer.prediction.get_by_role("alert")).to_have_count(0)


def test_reload_restores_query_and_k(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    explorer.set_query(5, x=0.25, y=-1)
    explorer.page.reload()
    expect(explorer.query_cells).to_have_text(["0.25", "-1"])
    expect(explorer.k_input).to_have_value("5")
