"""Uploading, predicting, scoring and changing columns, as a user does them."""

import csv
import json
import subprocess

import pytest
from playwright.sync_api import expect

from tests.e2e.tables import RED_BLUE_CSV, make_csv, make_file_payload, make_mislabeled_csv
from tests.support.server import SubprocessServer, assert_success

pytestmark = pytest.mark.browser


def test_explorer_main_flow_uploads_predicts_edits_and_scores(explorer):
    page = explorer.page
    name = "課本 #1"
    page.goto(f"{explorer.base_url}/?model=absent")
    expect(page.get_by_role("alert")).to_contain_text("no model named “absent”")
    explorer.choose_file("Upload a table", make_file_payload(f"{name}.csv", RED_BLUE_CSV))
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(".model-summary .properties")).to_contain_text("separator comma")

    explorer.set_query(3, x=0, y=0)
    expect(explorer.predicted_label).to_have_text("red")
    expect(explorer.prediction.locator("li")).to_have_text(["blue33%", "red67%"])
    page.get_by_label("k", exact=True).fill("5")
    expect(explorer.predicted_label).to_have_text("blue")
    expect(explorer.neighbor_ids).to_have_text(["0", "1", "2", "3", "4"])
    expect(page.locator(".regions canvas")).to_be_visible()

    explorer.click_button("Edit row 2")
    explorer.get_field("label").fill("red")
    explorer.dialog.get_by_role("button", name="Save").click()
    expect(explorer.predicted_label).to_have_text("red")
    explorer.click_button("Undo")
    expect(explorer.predicted_label).to_have_text("blue")

    explorer.choose_file("Choose a file to score", make_file_payload("new.csv", "y,x\n4,4\n-4,4\n"))
    expect(page.locator(".file-prediction")).to_contain_text("Scored 2 lines")

    page.get_by_label("Model", exact=True).select_option("penguins")
    expect(page.locator("h1")).to_have_text("penguins")
    explorer.click_button("Map")
    expect(explorer.plot).to_contain_text("This is a map")
    page.go_back()
    expect(page.locator("h1")).to_have_text(name)


@pytest.mark.slow
def test_upload_dropped_file_prompts_for_task(explorer):
    explorer.allow_statuses(422)
    row_ids = range(40)
    text = make_csv(area=[row_id * 1.5 for row_id in row_ids], target=[100 + 3 * row_id for row_id in row_ids])
    explorer.page.goto(f"{explorer.base_url}/?model=absent")
    data_transfer = explorer.page.evaluate_handle(
        "text => { const data = new DataTransfer(); data.items.add(new File([text], 'codes.csv')); return data; }",
        text,
    )
    explorer.page.dispatch_event("main", "drop", {"dataTransfer": data_transfer})
    explorer.get_field("The labels are").select_option("Amounts")
    explorer.click_button("Try again")
    expect(explorer.page.locator(".legend.continuous")).to_contain_text("target")


def start_conflicting_upload(explorer, client):
    """Upload four rows under the name of a model of eight rows, and return that name."""
    explorer.allow_statuses(409)
    name = client.create_model(RED_BLUE_CSV)["name"]
    explorer.page.goto(f"{explorer.base_url}/?model=absent")
    explorer.choose_file("Upload a table", make_file_payload(f"{name}.csv", "x,label\n1.5,a\n2,a\n8,b\n9,b\n"))
    expect(explorer.dialog).to_contain_text("exists, with 8 rows")
    return name


def test_upload_with_new_name_keeps_existing_model(explorer, client):
    name = start_conflicting_upload(explorer, client)
    explorer.get_field("Model name").fill(f"{name} new")
    expect(explorer.get_button("Replace it")).to_be_disabled()
    explorer.click_button("Use this name")
    expect(explorer.page.locator("h1")).to_have_text(f"{name} new")
    assert assert_success(client.get(f"/models/{name}"))["rows"] == 8


@pytest.mark.slow
def test_upload_replacement_after_concurrent_append_asks_again(explorer, client):
    explorer.allow_statuses(412)
    name = start_conflicting_upload(explorer, client)
    assert_success(client.post(f"/models/{name}/rows", json={"rows": [{"x": 9, "y": 9, "label": "red"}]}))
    explorer.click_button("Replace it")
    expect(explorer.dialog).to_contain_text("was changed elsewhere, and now has 9 rows")
    explorer.click_button("Replace it")
    expect(explorer.title).to_contain_text("4 rows")


@pytest.mark.slow
def test_read_file_again_applies_read_options(explorer):
    explorer.page.goto(f"{explorer.base_url}/?model=absent")
    explorer.choose_file("Upload a table", make_file_payload("reread.csv", "1.5,a\n2.5,a\n8.5,b\n9.5,b\n"))
    expect(explorer.title).to_contain_text("4 rows")
    explorer.click_button("Read the file again")
    explorer.get_field("First line").select_option("Names the columns")
    explorer.click_button("Upload")
    expect(explorer.title).to_contain_text("3 rows")


def test_change_columns_keeps_ids_edits_and_concurrent_appends(explorer, client):
    explorer.allow_statuses(412)
    name = client.create_model(make_mislabeled_csv(), k=5)["name"]
    assert_success(client.delete(f"/models/{name}/rows/0"))
    explorer.open_model(name)
    explorer.click_button("Change columns")
    assert_success(client.patch(f"/models/{name}/rows/6", json={"label": "low"}))
    assert_success(client.post(f"/models/{name}/rows", json={"rows": [{"x": 99, "y": 0, "label": "high"}]}))
    explorer.get_field("y").select_option("Ignored")
    explorer.click_button("Apply")

    expect(explorer.title).to_contain_text("from 1 column")
    rows = assert_success(client.get(f"/models/{name}/rows"))["rows"]
    assert [row["id"] for row in rows] == list(range(1, 41))
    assert rows[5]["values"]["label"] == "low"
    assert assert_success(client.get(f"/models/{name}"))["settings"]["k"] == 5


@pytest.mark.slow
def test_change_columns_from_note_sets_label_and_restores_ignored_date(explorer, client):
    days = [f"2024-03-{day:02}" for day in range(1, 21)]
    text = make_csv(day=days, kind=["a", "b"] * 10, size=[index / 2 for index in range(20)], shade=["x", "y"] * 10)
    name = client.create_model(text, ignore="day")["name"]
    explorer.open_model(name)
    explorer.page.get_by_text("What was read and chosen").click()
    explorer.page.locator(".notes li", has_text="“shade”").get_by_role("button", name="Change columns").click()
    explorer.get_field("Label column").select_option("kind")
    explorer.get_field("day").select_option("")
    explorer.click_button("Apply")

    expect(explorer.title).to_contain_text("predicts kind from 3 columns")
    expect(explorer.get_field("day")).to_have_attribute("type", "date")


@pytest.mark.slow
def test_change_columns_to_sparse_label_and_back_keeps_all_rows(explorer, client):
    explorer.open_model(client.create_model("x,cabin,label\n1.5,A,yes\n2.5,,no\n3.5,B,no\n4.5,,yes\n")["name"])
    for label, expected_text in [("cabin", "2 rows (and 2 with no label)"), ("label", "4 rows")]:
        explorer.click_button("Change columns")
        explorer.get_field("Label column").select_option(label)
        explorer.click_button("Apply")
        expect(explorer.title).to_contain_text(expected_text)


def test_file_prediction_reports_failed_lines(explorer, client):
    explorer.open_model(client.create_model(RED_BLUE_CSV)["name"])
    panel = explorer.page.locator(".file-prediction")
    with explorer.page.expect_download() as download:
        explorer.choose_file("Choose a file to score", make_file_payload("new.csv", "y,x\n4,4\n4,-4\n4,wide\n"))
    expect(panel).to_contain_text("Scored 2 of 3 lines")
    expect(panel.get_by_role("alert")).to_contain_text("'wide'")
    assert download.value.suggested_filename == "new-predictions.csv"
    lines = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [line["prediction"] for line in lines] == ["red", "blue", ""]

    explorer.choose_file("Choose a file to score", make_file_payload("bad.csv", "y,x\n4,wide\n4,narrow\n"))
    expect(panel.get_by_role("alert")).to_contain_text("No line was scored, of 2 lines")
    expect(panel).not_to_contain_text("Downloaded")


@pytest.mark.slow
def test_file_prediction_with_ambiguous_dates_offers_date_order(explorer, client):
    explorer.allow_statuses(422)
    explorer.open_model(client.create_model("day,label\n2024-01-02,january\n2024-02-01,february\n")["name"])
    explorer.choose_file("Choose a file to score", make_file_payload("days.csv", "day\n01/02/2024\n"))
    explorer.get_field("Dates").select_option("Day first")
    with explorer.page.expect_download() as download:
        explorer.click_button("Score it again")
    assert "february" in download.value.path().read_text()


def test_explorer_with_markup_and_shell_syntax_keeps_them_as_text(explorer, client, tmp_path):
    page = explorer.page
    label = "<img src=x onerror=alert(1)>"
    column = "it's $(touch ran) `touch ran` <b>"
    rows = f"1,1,{label}\n2,1,{label}\n8,9,constructor\n9,9,constructor\n"
    name = client.create_model(f"{column},__proto__,label\n{rows}", name="<i>'s & co?")["name"]
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    explorer.open_model(name)
    expect(explorer.predicted_label).to_have_text(label)
    expect(page.locator(".confusion")).to_contain_text(label)
    expect(page.locator(".rows")).to_contain_text(label)
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("main img")).to_have_count(0)

    explorer.click_button("Copy as curl")
    expect(page.locator(".query")).to_contain_text("Copied.")
    curl_stub = 'curl() { printf "%s\\0" "$@"; }; '
    script = curl_stub + page.evaluate("navigator.clipboard.readText()")
    result = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    _, url, *_, body, _ = result.stdout.split("\0")
    assert json.loads(body)["points"] == [{column: 1, "__proto__": 1}]
    assert assert_success(client.post(url, content=body))["predictions"][0]["label"] == label
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_explorer_under_path_prefix_fits_phone_width(explorer, client):
    def strip_prefix(route):
        route.continue_(url=route.request.url.replace("/tools/knn", ""))

    assert "script-src 'self';" in client.get("/").headers["content-security-policy"]
    explorer.base_url += "/tools/knn"
    explorer.page.route("**", strip_prefix)
    explorer.page.set_viewport_size({"width": 360, "height": 700})
    explorer.open_model("penguins")
    expect(explorer.page.locator(".confusion")).to_contain_text("Gentoo")
    assert explorer.page.evaluate("document.documentElement.scrollWidth") == 360
    # The page would otherwise keep sending requests after the prefix is no longer stripped.
    explorer.page.goto("about:blank")
    explorer.page.unroute_all(behavior="wait")


def test_key_dialog_after_wrong_key_and_cancel_keeps_working_key(explorer, tmp_path):
    page = explorer.page
    explorer.allow_statuses(401, 403)

    def submit_key(key):
        explorer.get_field("Key").fill(key)
        explorer.click_button("Unlock")

    with SubprocessServer(tmp_path, "--memory", KNN_API_KEY="full-secret", KNN_READ_KEY="read-secret") as server:
        server.client.headers["Authorization"] = "Bearer full-secret"
        server.client.create_model(RED_BLUE_CSV)
        explorer.base_url = server.url
        page.goto(server.url)
        submit_key("read-secret")
        explorer.click_button("Remove row 7")
        submit_key("mistyped")
        expect(explorer.dialog.get_by_role("alert")).to_be_visible()
        explorer.click_button("Cancel")
        expect(explorer.notification.get_by_role("alert")).to_be_visible()

        page.reload()
        explorer.wait_for_prediction()
        explorer.click_button("Copy as curl")
        expect(page.locator("pre")).to_contain_text("Bearer $KNN_API_KEY")
        assert "secret" not in page.content() + page.url + json.dumps(page.context.storage_state())

        explorer.click_button("Delete model")
        explorer.click_button("Delete")
        submit_key("full-secret")
        expect(page.locator("h1")).to_have_text("Drop a table here")
        # A request in flight would fail when the server stops.
        page.close()
