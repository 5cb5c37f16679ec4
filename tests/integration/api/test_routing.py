"""The policies of the real routes, query parameters, and requests that match no route."""

import re

import pytest
from fastapi import FastAPI

from app.api.application import wrap_in_middleware
from tests.support.in_process import InProcessServer, connect, read_until_closed
from tests.support.server import IsolatedSettings, assert_error_response, assert_success

PUBLIC_ROUTES = {"GET /healthz", "GET /readyz", "GET /v2/health/live", "GET /v2/health/ready"}
WRITE_ROUTES = {
    "POST /models",
    "POST /archives",
    "PATCH /models/{name}",
    "DELETE /models/{name}",
    "POST /models/{name}/rows",
    "POST /models/{name}/rows/batch",
    "POST /models/{name}/rows/file",
    "PATCH /models/{name}/rows/{id}",
    "DELETE /models/{name}/rows/{id}",
}
FILE_ROUTES = {
    "POST /models",
    "POST /archives",
    "POST /predict/file",
    "POST /models/{name}/evaluation",
    "POST /models/{name}/rows/file",
}
FULL_KEY = {"authorization": "Bearer full"}


@pytest.fixture(scope="module")
def keyed_client(tmp_path_factory):
    settings = {"api_key": "full", "read_key": "read", "max_json_bytes": 100}
    with InProcessServer(tmp_path_factory.mktemp("routing"), **settings) as server:
        yield server.client


def request_all_routes(client, **options):
    """Return the response of each documented route. The model's name resembles a read-only route's suffix."""
    responses = {}
    for template, operations in assert_success(client.get("/openapi.json"))["paths"].items():
        path = re.sub(r"\{\w+}", "1", template.replace("{name}", "evaluation"))
        for method in map(str.upper, operations):
            responses[f"{method} {template}"] = client.request(method, path, **options)
    return responses


def test_only_health_routes_are_public(keyed_client):
    responses = request_all_routes(keyed_client)
    assert {route for route, response in responses.items() if response.status_code != 401} == PUBLIC_ROUTES


def test_read_key_is_forbidden_only_on_write_routes(keyed_client):
    responses = request_all_routes(keyed_client, headers={"authorization": "Bearer read"})
    assert {route for route, response in responses.items() if response.status_code == 403} == WRITE_ROUTES


def test_only_file_routes_exceed_json_limit(keyed_client):
    responses = request_all_routes(keyed_client, headers=FULL_KEY, content=bytes(101))
    accepted_routes = {route for route, response in responses.items() if response.status_code != 413}
    assert {route for route in accepted_routes if route.startswith(("POST", "PATCH"))} == FILE_ROUTES


def test_every_route_rejects_unknown_query_parameter(keyed_client):
    responses = request_all_routes(keyed_client, headers=FULL_KEY, params={"verison": 3})
    assert [route for route, response in responses.items() if "'verison'" not in response.text] == []


@pytest.mark.parametrize("path", ["/", "/?model=m", "/docs", "/openapi.json", "/static/index.html?v=1"])
def test_pages_are_public(keyed_client, path):
    assert keyed_client.get(path).status_code == 200


def test_route_without_policy_fails_at_startup():
    api = FastAPI(openapi_url=None)
    api.get("/unprotected")(lambda: None)
    with pytest.raises(TypeError, match="/unprotected has no policy"):
        wrap_in_middleware(api, IsolatedSettings(), [])


def test_misspelled_query_parameter_gets_suggestion(client):
    error = assert_error_response(client.get("/models/penguins/rows?limt=1"))
    assert "Did you mean 'limit'?" in error["message"]


def test_repeated_query_parameter_is_rejected(client):
    assert assert_error_response(client.get("/models/penguins/rows?limit=1&limit=2"))["code"] == "repeated_field"


def test_invalid_query_parameter_is_named(client):
    assert assert_error_response(client.get("/models/penguins/rows?limit=-1"))["field"] == "limit"


def test_unknown_path_returns_404(client):
    assert assert_error_response(client.get("/nowhere"), 404)["code"] == "unknown_route"


@pytest.mark.parametrize(
    ("path", "methods"), [("/models/m", "DELETE, GET, HEAD, PATCH"), ("/predict", "POST"), ("/docs", "GET, HEAD")]
)
def test_wrong_method_lists_allowed_methods(client, path, methods):
    response = client.put(path)
    assert assert_error_response(response, 405)["code"] == "wrong_method"
    assert response.headers["allow"] == methods


def test_keyless_server_rejects_http_1_0(shared_server):
    with connect(shared_server.port, b"GET /models HTTP/1.0\r\nHost: localhost\r\n\r\n") as connection:
        response = read_until_closed(connection)
    assert response.startswith(b"HTTP/1.1 403")
    assert b"KNN_API_KEY" in response
