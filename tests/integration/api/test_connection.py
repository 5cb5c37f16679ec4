"""The HTTP protocol: upgrade offers, oversized headers and invalid requests."""

import json

import pytest

from tests.support.in_process import TABLE, build_raw_request, connect, read_until_closed

H2C_HEADERS = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQAAP__")
LAST_REQUEST = build_raw_request("GET", "/healthz", b"", "Connection: close")


@pytest.fixture
def predict_body(client):
    return json.dumps({"model": client.create_model(TABLE)["name"], "points": [9]}).encode()


def test_h2c_upgrade_keeps_body_and_connection(shared_server, predict_body):
    request = build_raw_request("POST", "/predict", predict_body, *H2C_HEADERS)
    with connect(shared_server.port, request * 2 + LAST_REQUEST) as connection:
        responses = read_until_closed(connection)
    assert responses.count(b"HTTP/1.1 200") == 3
    assert responses.count(b'"predictions":[{"label":"b"') == 2


def test_h2c_upgrade_keeps_body_sent_after_headers(shared_server, predict_body):
    request = build_raw_request("POST", "/predict", predict_body, "Expect: 100-continue", *H2C_HEADERS)
    with connect(shared_server.port, request.removesuffix(predict_body)) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(predict_body + LAST_REQUEST)
        assert b'"predictions":[{"label":"b"' in read_until_closed(connection)


@pytest.mark.parametrize(
    ("prefix", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nCookie: ", 431),
        (b"GET /", 431),
        (b"\x16\x03\x01", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
    ],
    ids=["long_header", "long_path", "tls_handshake", "connect_method"],
)
def test_invalid_request_gets_problem_details(shared_server, prefix, status):
    with connect(shared_server.port, prefix + b"x" * 66_000 * (status == 431)) as connection:
        body = read_until_closed(connection).partition(b"\r\n\r\n")[2]
    assert json.loads(body)["status"] == status
