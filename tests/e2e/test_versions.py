"""An open tab follows the changes that other clients make, and never overwrites them."""

import pytest
from playwright.sync_api import expect

from tests.e2e.tables import RED_BLUE_CSV, make_mislabeled_csv
from tests.support.server import assert_success

pytestmark = pytest.mark.browser


@pytest.fixture
def model_path(explorer, client):
    """The path of a model that is open in the explorer."""
    name = client.create_model(RED_BLUE_CSV)["name"]
    explorer.open_model(name)
    return f"/models/{name}"


def get_label(client, path, row_id):
    return assert_success(client.get(f"{path}/rows/{row_id}"))["values"]["label"]


def test_open_tab_after_relabel_and_deletion_follows_model(explorer, client, model_path):
    explorer.allow_statuses(404)
    expect(explorer.predicted_label).to_have_text("red")
    assert_success(client.patch(f"{model_path}/rows/0", json={"label": "blue"}))
    # No poll is triggered here, so this also covers the interval.
    expect(explorer.predicted_label).to_have_text("blue")

    assert client.delete(model_path).is_success
    explorer.trigger_version_poll()
    expect(explorer.page.get_by_role("alert")).to_contain_text("has been deleted")
    expect(explorer.predicted_label).to_have_count(0)


def test_prediction_after_replacement_with_other_label_reloads_card(explorer, client, model_path):
    explorer.block_version_poll()
    client.create_model("x,y,island\n1,0,Dream\n5,5,Biscoe\n", name=model_path.removeprefix("/models/"), replace=True)
    explorer.get_field("x").fill("1.5")
    expect(explorer.predicted_label).to_have_text("Dream")
    assert explorer.prediction.locator("h2").text_content() == "Predicted island"


@pytest.mark.slow
def test_prediction_after_refit_draws_contour_of_new_metric(explorer, client, model_path):
    explorer.block_version_poll()
    explorer.set_query(3, x=1, y=1)
    expect(explorer.page.locator(".overlay .contour")).to_have_count(1)
    assert_success(client.patch(model_path, json={"metric": "cosine"}))
    explorer.set_query(3, x=1, y=2)
    expect(explorer.plot).to_contain_text("no boundary")
    expect(explorer.page.locator(".contour")).to_have_count(0)


def test_settings_saved_from_stale_tab_keep_newer_settings(explorer, client, model_path):
    explorer.allow_statuses(412)
    explorer.block_version_poll()
    explorer.get_field("Neighbours (k)").fill("3")
    assert_success(client.patch(model_path, json={"metric": "manhattan"}))
    explorer.click_button("Save and refit")
    expect(explorer.page.locator(".settings").get_by_role("alert")).to_contain_text("nothing was saved")
    expect(explorer.get_field("Metric")).to_have_value("manhattan")
    expect(explorer.get_field("Neighbours (k)")).to_have_value("3")

    explorer.click_button("Save and refit")
    expect(explorer.k_input).to_have_value("3")
    settings = assert_success(client.get(model_path))["settings"]
    assert settings["metric"] == "manhattan"
    assert settings["k"] == 3


@pytest.mark.slow
def test_row_edit_after_concurrent_edit_of_same_row_shows_current_row(explorer, client, model_path):
    explorer.allow_statuses(412)
    explorer.click_button("Edit row 1")
    explorer.dialog.locator("input").first.fill("green")
    assert_success(client.patch(f"{model_path}/rows/1", json={"x": 7}))
    explorer.dialog.get_by_role("button", name="Save").click()
    expect(explorer.dialog.get_by_role("alert")).to_contain_text("Row 1 was changed elsewhere")
    expect(explorer.get_field("x")).to_have_value("7")
    assert get_label(client, model_path, 1) == "red"

    explorer.dialog.get_by_role("button", name="Save").click()
    expect(explorer.notification).to_contain_text("Row 1 is now labelled green")


@pytest.mark.slow
def test_model_deletion_after_concurrent_append_asks_again(explorer, client, model_path):
    explorer.allow_statuses(412)
    explorer.click_button("Delete model")
    assert_success(client.post(f"{model_path}/rows", json={"rows": [{"x": 9, "y": 9, "label": "red"}]}))
    explorer.click_button("Delete")
    expect(explorer.dialog).to_contain_text("Its 9 rows")
    assert client.get(model_path).is_success


def test_mislabel_save_on_double_click_relabels_one_row(explorer, client):
    card = client.create_model(make_mislabeled_csv(), k=5)
    explorer.open_model(card["name"])
    save_buttons = explorer.page.locator(".label-errors").get_by_role("button", name="Save")
    first_button_name = save_buttons.first.get_attribute("aria-label")
    save_buttons.first.hover()
    explorer.page.mouse.down()
    explorer.page.mouse.up()
    expect(explorer.get_button(first_button_name)).to_have_count(0)
    expect(explorer.page.locator(".evaluation")).to_have_attribute("aria-busy", "false")
    expect(explorer.notification).to_contain_text("is now labelled low")
    # The second click of the double-click, on the button that has moved up.
    save_buttons.first.dispatch_event("click", {"detail": 2})
    assert "is now labelled low" in explorer.notification.text_content()
    assert assert_success(client.get(f"/models/{card['name']}"))["version"] == card["version"] + 1


def test_undo_after_reload_further_save_and_failure_restores_label(explorer, client):
    page = explorer.page
    explorer.allow_statuses(503)
    name = client.create_model(make_mislabeled_csv(), k=5)["name"]
    path = f"/models/{name}"
    explorer.open_model(name)
    for row_id in (6, 13):
        explorer.click_button(f"Save row {row_id}")
        expect(explorer.notification).to_contain_text(f"Row {row_id} is now labelled low")
    page.reload()

    page.route("**/rows/6", lambda route: route.fulfill(status=503), times=1)
    explorer.click_button("Undo: Row 6 is now labelled low.")
    expect(explorer.notification).to_contain_text("status 503")
    explorer.click_button("Undo: Row 6 is now labelled low.")
    expect(explorer.notification).to_contain_text("Row 6 is now labelled high")
    assert get_label(client, path, 6) == "high"
    assert get_label(client, path, 13) == "low"
    expect(page.locator(".history li")).to_have_count(1)


def test_row_table_searches_pages_removes_and_restores(explorer, client):
    name = client.create_model(make_mislabeled_csv())["name"]
    explorer.open_model(name)
    row_ids = explorer.page.locator(".rows tbody th")
    explorer.page.get_by_label("Search the rows").fill("HIG")
    expect(row_ids).to_have_text(["6", "13", *map(str, range(20, 28))])
    explorer.click_button("Next")
    expect(row_ids.first).to_have_text("28")

    explorer.click_button("Remove row 28")
    expect(row_ids.first).to_have_text("29")
    explorer.click_button("Undo")
    expect(explorer.notification).to_contain_text("Row 28 is restored, as row 40")
    assert assert_success(client.get(f"/models/{name}/rows/40"))["values"] == {"x": 14, "y": 0, "label": "high"}
