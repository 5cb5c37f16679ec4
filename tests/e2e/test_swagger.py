"""Swagger UI works offline, and each untouched form is equivalent to a request with no options."""

import pytest
from playwright.sync_api import expect

from tests.e2e.tables import make_file_payload
from tests.support.server import assert_success

pytestmark = pytest.mark.browser

# A preselected header, decimal, date_order or match_case would each change how this is read.
OPTION_SENSITIVE_CSV = "".join(
    f"{index},5;{index % 3 + 1:02}/{index + 5:02}/2024;{('red', 'Red', 'blue')[index % 3]};{'ab'[index // 6]}\n"
    for index in range(12)
)


def open_operation(explorer, path):
    explorer.page.goto(f"{explorer.base_url}/docs")
    operation = explorer.page.locator(".opblock-post", has=explorer.page.locator(f'[data-path="{path}"]'))
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def execute_operation(explorer, operation):
    with explorer.page.expect_response(lambda response: response.request.method == "POST") as response_info:
        operation.get_by_role("button", name="Execute").click()
    assert response_info.value.ok, response_info.value.text()
    return response_info.value


def submit_file(explorer, path, file_name, *, model_name=None):
    """Submit the form of `path` with only its file, and its model name if it has one, filled in."""
    operation = open_operation(explorer, path)
    operation.locator("input[type=file]").set_input_files(make_file_payload(file_name, OPTION_SENSITIVE_CSV))
    if model_name is not None:
        operation.locator('[data-param-name="name"] input, [data-property-name="model"] input[type=text]').fill(
            model_name
        )
    return execute_operation(explorer, operation)


@pytest.mark.slow
def test_swagger_predict_example_succeeds(explorer):
    operation = open_operation(explorer, "/predict")
    execute_operation(explorer, operation)
    expect(operation.locator(".live-responses-table")).to_contain_text('"label": "Gentoo"')


def test_swagger_upload_form_equals_plain_request(explorer, client):
    card = submit_file(explorer, "/models", "swagger.csv").json()
    expected_card = assert_success(client.post_file("/models", OPTION_SENSITIVE_CSV, name="plain"))
    assert card["rows"] == 12
    assert card == expected_card | {"name": "swagger", "version": card["version"]}


@pytest.mark.slow
def test_swagger_append_form_equals_plain_request(explorer, client):
    name = client.create_model(OPTION_SENSITIVE_CSV)["name"]
    plain_name = client.create_model(OPTION_SENSITIVE_CSV)["name"]
    submit_file(explorer, "/models/{name}/rows/file", "rows.csv", model_name=name)
    assert_success(client.post_file(f"/models/{plain_name}/rows/file", OPTION_SENSITIVE_CSV))
    expected_rows = assert_success(client.get(f"/models/{plain_name}/rows"))["rows"]
    assert assert_success(client.get(f"/models/{name}/rows"))["rows"] == expected_rows


@pytest.mark.slow
def test_swagger_score_form_equals_plain_request(explorer, client):
    name = client.create_model(OPTION_SENSITIVE_CSV, k=3)["name"]
    response = submit_file(explorer, "/predict/file", "points.csv", model_name=name)
    assert response.text() == client.post_file("/predict/file", OPTION_SENSITIVE_CSV, model=name).text


@pytest.mark.slow
def test_swagger_evaluation_form_equals_plain_request(explorer, client):
    name = client.create_model(OPTION_SENSITIVE_CSV, k=3)["name"]
    response = submit_file(explorer, "/models/{name}/evaluation", "held_out.csv", model_name=name)
    assert response.json() == assert_success(client.post_file(f"/models/{name}/evaluation", OPTION_SENSITIVE_CSV))
