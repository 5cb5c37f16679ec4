"""The page shows the embedding, uncertainty, filters, validation, thresholds, and text and vector columns."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.tables import AUTOMATIC_OPTIONS, RED_BLUE_CSV, make_csv, make_file_payload
from tests.support.server import assert_success

pytestmark = pytest.mark.browser


def make_two_class_csv():
    """Return 150 rows whose label depends, with noise, on `signal` alone."""
    signal, noise, label_noise = np.random.default_rng(3).normal(size=(3, 150)).round(3)
    return make_csv(signal=signal, noise=noise, label=np.where(signal + 0.7 * label_noise > 0.4, "yes", "no"))


@pytest.fixture(scope="module")
def embedding_card(shared_server):
    return shared_server.client.create_model(make_two_class_csv(), **AUTOMATIC_OPTIONS | {"scale": "embedding"})


def select_coverage(explorer, title, coverage):
    explorer.page.get_by_text("Uncertainty and filter").click()
    explorer.get_field(title).select_option(str(coverage))


def test_map_of_embedding_draws_neighbors_and_selects_clicked_row(explorer, client, embedding_card):
    explorer.open_model(embedding_card["name"])
    expect(explorer.page.locator(".importance li").first).to_contain_text("signal")
    expect(explorer.page.locator(".contour")).to_have_count(0)
    explorer.click_button("Map")
    expect(explorer.plot).to_contain_text("The learned space")
    explorer.set_query(7, signal=0.5, noise=0.25)
    prediction = client.predict_one(embedding_card["name"], [0.5, 0.25], k=7)
    expected_weights = [f"{neighbor['weight']:.0%}" for neighbor in prediction["neighbors"]]
    expect(explorer.page.locator(".vote-weight").first).to_have_text(expected_weights[0])

    explorer.click_plot(0.3, 0.5)
    expect(explorer.page.locator(".query")).to_contain_text("A copy of row")


def test_threshold_slider_changes_label_and_rates(explorer, client, embedding_card):
    name = embedding_card["name"]
    evaluation = assert_success(client.get(f"/models/{name}/evaluation"))
    entries = [entry for entry in evaluation["thresholds"] if 0 < entry["threshold"] < 1]
    positive_class = evaluation["positive_class"]
    explorer.open_model(name)
    explorer.get_field("signal").fill("0.4")
    slider = explorer.page.get_by_label("Threshold", exact=True)
    slider.fill("0")
    expect(explorer.predicted_label).to_have_text(positive_class)
    expect(explorer.page.locator(".threshold li").last).to_have_text(f"Recall{entries[0]['recall']:.1%}")
    slider.fill(str(len(entries) - 1))
    expect(explorer.predicted_label).to_have_text("no" if positive_class == "yes" else "yes")


@pytest.mark.slow
def test_prediction_shows_set_and_far_from_data_warning(explorer, client, embedding_card):
    explorer.open_model(embedding_card["name"])
    explorer.get_field("signal").fill("0.4")
    explorer.get_field("noise").fill("50")
    select_coverage(explorer, "Set of likely classes", 0.9)
    prediction = client.predict_one(embedding_card["name"], [0.4, 50], coverage=0.9)
    expect(explorer.page.locator(".uncertainty .badge")).to_have_text(prediction["prediction_set"])
    expect(explorer.page.locator("[data-code=far_from_data]")).to_be_visible()


@pytest.mark.slow
def test_regression_with_groups_shows_splits_and_interval(explorer, client):
    x, y, offsets = np.random.default_rng(4).normal(size=(3, 120)).round(2)
    shops = np.arange(120) % 12
    text = make_csv(shop=[f"s{shop}" for shop in shops], x=x, y=y, price=(100 + 10 * x + 5 * offsets[shops]).round(2))
    name = client.create_model(text, k=5, group="shop")["name"]
    explorer.open_model(name)
    expect(explorer.title).to_contain_text("on new values of shop")
    explorer.set_query(5, x=0.5, y=0.25)
    select_coverage(explorer, "Prediction interval", 0.8)
    low, high = client.predict_one(name, {"x": 0.5, "y": 0.25}, coverage=0.8)["interval"]
    expect(explorer.page.locator(".uncertainty")).to_have_text(f"80% interval: {low:.4g} to {high:.4g}")


@pytest.mark.slow
def test_leakage_note_is_visible_beside_headline(explorer, client):
    x, y = np.random.default_rng(5).normal(size=(2, 200)).round(3)
    labels = ["kept", "lost"] * 100
    text = make_csv(x=x, y=y, refund=[int(label == "lost") for label in labels], label=labels)
    explorer.open_model(client.create_model(text, **AUTOMATIC_OPTIONS | {"scale": "standard"})["name"])
    expect(explorer.page.locator(".validation-notes")).to_contain_text("refund")


def test_filter_editors_restrict_neighbors_and_rows(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV, k=2)["name"])
    explorer.page.get_by_label("Leave that row out").check()
    expect(explorer.neighbor_ids).to_have_text(["1", "4"])

    explorer.page.get_by_text("Uncertainty and filter").click()
    for panel in (explorer.page.locator(".query"), explorer.page.locator(".rows")):
        panel.get_by_role("button", name="Add a condition").click()
        panel.get_by_label("Operator of condition 1").select_option("<")
        panel.get_by_label("Value of condition 1").fill("0")
    expect(explorer.neighbor_ids).to_have_text(["2", "6"])
    expect(explorer.page.locator(".rows tbody th")).to_have_text(["2", "6"])

    explorer.page.locator(".query").get_by_label("Value of condition 1").fill("-9")
    expect(explorer.predicted_label).to_have_text("(none)")
    expect(explorer.page.locator("[data-code=no_neighbors]")).to_be_visible()


@pytest.mark.slow
def test_textbook_settings_give_contour_in_one_step_and_can_be_undone(explorer, client):
    name = client.create_model(RED_BLUE_CSV, metric="cosine", weights="distance")["name"]
    explorer.open_model(name)
    explorer.click_button("Use the textbook settings")
    expect(explorer.page.locator(".overlay .contour")).to_have_count(1)
    explorer.set_query(3, x=0, y=0)
    expect(explorer.predicted_label).to_have_text("red")
    explorer.set_query(5, x=0, y=0)
    expect(explorer.predicted_label).to_have_text("blue")

    explorer.allow_statuses(422)
    explorer.click_button("Undo")
    expect(explorer.get_field("Metric")).to_have_value("cosine")


@pytest.mark.slow
def test_text_column_query_shows_shared_terms(explorer, client):
    messages = ["win a free prize now", "claim your free prize", "see you at lunch", "lunch at noon today"]
    text = make_csv(message=messages, label=["spam", "spam", "ham", "ham"])
    explorer.open_model(client.create_model(text, text="message")["name"])
    explorer.get_field("message").fill("late for lunch")
    expect(explorer.predicted_label).to_have_text("ham")
    expect(explorer.page.locator(".shared-terms mark")).to_have_text(["lunch"])
    expect(explorer.plot).to_contain_text("This is a map")


@pytest.mark.slow
def test_vector_column_query_validates_length(explorer, client):
    text = 'vector,label\n"[1, 0, 0]",a\n"[0, 1, 0]",b\n"[0, 0, 1]",c\n'
    explorer.open_model(client.create_model(text)["name"])
    explorer.get_field("vector").fill("0 0.9")
    expect(explorer.page.locator(".query").get_by_role("alert")).to_have_text("Expected 3 numbers, but found 2.")
    explorer.get_field("vector").fill("0 0.9 0.1")
    expect(explorer.predicted_label).to_have_text("b")
    expect(explorer.neighbor_markers).to_have_count(1)


@pytest.mark.slow
def test_upload_dialog_shows_step_of_running_fit(explorer):
    page = explorer.page
    page.goto(f"{explorer.base_url}/?model=absent")
    expect(page.locator("h1")).to_have_text("Drop a table here")
    # The upload stays pending, so that the test does not depend on the duration of a fit.
    page.route("**/models", lambda route: None)
    progress = {"running": True, "step": "Choosing k", "elapsed_seconds": 2.2, "background": False}
    page.route("**/models/slow/progress", lambda route: route.fulfill(json=progress))
    explorer.choose_file("Upload a table", make_file_payload("slow.csv", RED_BLUE_CSV))
    expect(explorer.dialog).to_contain_text("Choosing k… (2 s)")
