"""Request ids, the access log, request metrics, and the responses to exceptions."""

import asyncio
import errno
import json

import pytest
from fastapi import Request
from prometheus_client import REGISTRY
from starlette.datastructures import UploadFile

from app.api.error_responses import ProblemDetails
from app.core import errors
from tests.integration.api.stub_app import call_app, make_single_route_app, make_stub_app
from tests.support.server import assert_error_response


def make_failing_fast_path_app(error):
    async def raise_error(request: Request):
        raise error

    return make_single_route_app(raise_error)


parametrize_failing_apps = pytest.mark.parametrize("make_app", [make_stub_app, make_failing_fast_path_app])


def collect_asgi_messages(app, path, received_message):
    """Return what the app sends for a POST. httpx would require a complete response."""
    sent_messages = []

    async def receive():
        return received_message

    async def send(message):
        sent_messages.append(message)

    headers = [(b"host", b"localhost"), (b"content-type", b"multipart/form-data; boundary=b")]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}
    asyncio.run(app(scope | {"client": ("::1", 1)}, receive, send))
    return sent_messages


def test_access_log_has_no_user_data(capsys):
    headers = {"authorization": "Bearer secret", "x-request-id": "abc-1"}
    call_app(make_stub_app(api_key="secret"), "GET", "/models/secret?secret", headers=headers)
    line = json.loads(capsys.readouterr().out)
    assert line.pop("duration_ms") > 0
    assert line.pop("time").endswith("Z")
    assert line == {"id": "abc-1", "method": "GET", "route": "/models/{name}", "status": 422}


def test_access_log_can_be_disabled(capsys):
    call_app(make_stub_app(access_log=False), "GET", "/models/m")
    assert capsys.readouterr().out == ""


def test_response_has_request_id_and_nosniff():
    response = call_app(make_stub_app(), "GET", "/models/m", headers={"x-request-id": "abc-1"})
    assert response.headers["x-request-id"] == "abc-1"
    assert response.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("request_id", [b"", b'a"b', b"a\\", b"<b>", b"\xff", b"a\n", b"x" * 129])
def test_invalid_request_id_is_replaced(request_id, capsys):
    response = call_app(make_stub_app(), "GET", "/nowhere", headers={"x-request-id": request_id})
    assert len(bytes.fromhex(response.headers["x-request-id"])) == 8
    assert json.loads(capsys.readouterr().out)["id"] == response.headers["x-request-id"]


@parametrize_failing_apps
@pytest.mark.parametrize(
    ("error_class", "status"),
    [
        (errors.InvalidInputError, 422),
        (errors.ConflictError, 409),
        (errors.PreconditionFailedError, 412),
        (errors.StorageFullError, 507),
        (errors.CorruptDataError, 500),
    ],
)
def test_service_error_becomes_problem_details(make_app, error_class, status):
    response = call_app(make_app(error_class("code", "企鹅 \ud800", line=3)), "POST", "/predict")
    assert assert_error_response(response, status) == {"code": "code", "message": "企鹅 ?", "line": 3}
    assert ProblemDetails.model_validate_json(response.content).status == status


@parametrize_failing_apps
def test_unexpected_error_is_logged_without_its_message(make_app, caplog):
    error = ValueError("secret")
    error.__cause__ = KeyError("secret")
    response = call_app(make_app(error), "POST", "/predict")
    assert assert_error_response(response, 500)["code"] == "internal_error"
    for expected in (response.headers["x-request-id"], "raise error", "ValueError", "KeyError"):
        assert expected in caplog.text
    assert "secret" not in caplog.text + response.text
    caplog.clear()


def test_error_after_response_start_leaves_response_incomplete(capsys):
    async def send_truncated_response(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        raise errors.UnavailableError("gone", "Gone.")

    async def handle_request(request: Request):
        return send_truncated_response

    messages = collect_asgi_messages(make_single_route_app(handle_request), "/predict", {})
    assert [message["type"] for message in messages] == ["http.response.start"]
    assert json.loads(capsys.readouterr().out)["status"] == 503


@pytest.mark.parametrize("path", ["/models", "/predict"])
def test_client_disconnect_is_logged_as_499(path, capsys):
    assert collect_asgi_messages(make_stub_app(), path, {"type": "http.disconnect"}) == []
    assert json.loads(capsys.readouterr().out)["status"] == 499


def test_full_temporary_directory_returns_507(monkeypatch):
    async def fail_write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(UploadFile, "write", fail_write)
    response = call_app(make_stub_app(), "POST", "/models", files={"file": b"x"})
    assert assert_error_response(response, 507)["code"] == "temporary_space_full"


def test_metric_labels_are_bounded():
    labels = {"method": "OTHER", "route": "unmatched", "status": "404"}
    initial_count = REGISTRY.get_sample_value("knn_requests_total", labels) or 0
    for number in range(3):
        call_app(make_stub_app(), f"ODD{number}", f"/{number}")
    assert REGISTRY.get_sample_value("knn_requests_total", labels) == initial_count + 3
