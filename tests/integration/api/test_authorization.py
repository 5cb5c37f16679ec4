import pytest

from tests.integration.api.stub_app import call_app, make_stub_app
from tests.support.server import assert_error_response

KEYS = {"api_key": "full", "read_key": "read"}
REMOTE_ADDRESS = "192.0.2.1"  # only a value in the ASGI scope; nothing connects to it


def get_statuses(settings, **options):
    app = make_stub_app(**settings)
    return {
        "public": call_app(app, "GET", "/healthz", **options).status_code,
        "read": call_app(app, "POST", "/predict", **options).status_code,
        "write": call_app(app, "PATCH", "/models/m", **options).status_code,
    }


@pytest.mark.parametrize(
    ("settings", "authorization", "read_status", "write_status"),
    [
        (KEYS, "Bearer full", 200, 200),
        (KEYS, "bearer  full", 200, 200),
        (KEYS, "Bearer read", 200, 403),
        (KEYS, "Bearer ful", 401, 401),
        (KEYS, "Basic full", 401, 401),
        (KEYS, b"Bearer \xff", 401, 401),
        (KEYS, "", 401, 401),
        ({"api_key": "full"}, "Bearer ", 401, 401),
        ({"read_key": "read"}, "Bearer read", 200, 403),
        ({"read_key": "read"}, "Bearer ", 401, 401),
        ({"no_auth": True}, "", 200, 200),
    ],
)
@pytest.mark.parametrize("peer", ["127.0.0.1", REMOTE_ADDRESS])
def test_authorization_follows_key(settings, authorization, read_status, write_status, peer):
    statuses = get_statuses(settings, peer=peer, headers={"authorization": authorization})
    assert statuses == {"public": 200, "read": read_status, "write": write_status}


@pytest.mark.parametrize(
    ("peer", "headers", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("::1", {"host": "[::1]:8000"}, 200),
        ("::ffff:127.0.0.1", {"host": "127.0.0.2"}, 200),
        (REMOTE_ADDRESS, {}, 403),
        ("127.0.0.1", {"host": "localhost.example"}, 403),
        ("127.0.0.1", {"host": "127.0.0.1.example:8000"}, 403),
        ("127.0.0.1", {"host": ""}, 403),
    ],
)
def test_keyless_server_accepts_only_loopback(peer, headers, status):
    assert get_statuses({}, peer=peer, headers=headers) == {"public": 200, "read": status, "write": status}


@pytest.mark.parametrize("header", ["forwarded", "via", "x-real-ip", "x-forwarded-for", "x-forwarded-prefix"])
def test_keyless_server_rejects_proxy_header(header):
    response = call_app(make_stub_app(), "GET", "/models/m", headers={header: "1"})
    message = assert_error_response(response, 403)["message"]
    assert header in message
    assert "KNN_API_KEY" in message


@pytest.mark.parametrize("settings", [{}, {"no_auth": True}])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://localhost:8000"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "http://localhost:3000", "sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_write_requires_same_origin(settings, headers, status):
    assert get_statuses(settings, headers=headers) == {"public": 200, "read": 200, "write": status}


@pytest.mark.parametrize(("method", "path"), [("GET", "/nowhere"), ("DELETE", "/healthz")])
def test_unmatched_route_requires_key(method, path):
    assert_error_response(call_app(make_stub_app(**KEYS), method, path), 401)


def test_missing_key_is_rejected_before_body_is_read():
    async def generate_body():
        pytest.fail("The body was read.")
        yield b""

    response = call_app(make_stub_app(**KEYS), "POST", "/predict", content=generate_body())
    assert assert_error_response(response, 401)["code"] == "key_needed"
    assert response.headers["www-authenticate"] == "Bearer"
