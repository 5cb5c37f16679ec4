import asyncio
import itertools

import pytest
from fastapi import Request, Response

from app.api.middleware.body_limits import FILES_PER_QUEUED_FIT, MAX_CONCURRENT_FULL_JSON_BODIES
from tests.integration.api.stub_app import call_app, make_single_route_app, make_stub_app, send_request
from tests.support.server import assert_error_response

FORM_HEADERS = {"content-type": "multipart/form-data; boundary=b"}
FORM_PREFIX = b'--b\r\nContent-Disposition: form-data; name="file"; filename="t.csv"\r\n\r\n'
FORM_SUFFIX = b"\r\n--b--\r\n"
parametrize_routes = pytest.mark.parametrize("route", [("POST", "/models"), ("POST", "/predict")])


async def generate_form(chunks, delay_seconds=0.0):
    yield FORM_PREFIX
    for chunk in chunks:
        await asyncio.sleep(delay_seconds)
        yield chunk
    yield FORM_SUFFIX


@pytest.mark.parametrize(("path", "limit"), [("/models", 200), ("/predict", 100)])
def test_size_limit_follows_body_kind(path, limit):
    app = make_stub_app(max_upload_bytes=200, max_json_bytes=100)
    body = FORM_PREFIX + bytes(limit - len(FORM_PREFIX + FORM_SUFFIX)) + FORM_SUFFIX
    assert call_app(app, "POST", path, headers=FORM_HEADERS, content=body).status_code == 200
    error = assert_error_response(call_app(app, "POST", path, headers=FORM_HEADERS, content=body + b" "), 413)
    assert f"{limit} bytes" in error["message"]


@parametrize_routes
def test_endless_body_is_rejected(route):
    app = make_stub_app(max_upload_bytes=1000, max_json_bytes=1000)
    response = call_app(app, *route, headers=FORM_HEADERS, content=generate_form(itertools.repeat(b"xx")))
    assert assert_error_response(response, 413)["code"] == "body_too_large"


@parametrize_routes
@pytest.mark.parametrize("delay_seconds", [0.01, 60], ids=["slow", "stalled"])
def test_slow_body_times_out_after_fast_start(route, delay_seconds):
    chunks = itertools.repeat(b"x")

    async def generate_body():
        yield FORM_PREFIX + bytes(2**21)
        async for chunk in generate_form(chunks, delay_seconds):
            yield chunk

    response = call_app(make_stub_app(body_timeout_seconds=0.05), *route, headers=FORM_HEADERS, content=generate_body())
    assert assert_error_response(response, 408)["code"] == "body_too_slow"


def test_steady_upload_may_exceed_timeout():
    app = make_stub_app(body_timeout_seconds=0.5)
    body = generate_form([bytes(20_000)] * 35, 0.02)
    assert call_app(app, "POST", "/models", headers=FORM_HEADERS, content=body).json() == 700_000


def test_waiting_for_disconnect_has_no_timeout():
    async def wait_for_disconnect(request: Request):
        await request.body()
        _, pending = await asyncio.wait([asyncio.create_task(request.receive())], timeout=0.1)
        return Response(str(len(pending)))

    app = make_single_route_app(wait_for_disconnect, body_timeout_seconds=0.02)
    assert call_app(app, "POST", "/predict", content=b"{}").text == "1"


@pytest.mark.parametrize(
    ("path", "capacity", "settings"),
    [
        ("/models", FILES_PER_QUEUED_FIT, {"fit_queue": 1}),
        ("/models", 1, {"max_upload_bytes": 100_000, "workers": 2**30}),
        ("/predict", MAX_CONCURRENT_FULL_JSON_BODIES, {"max_json_bytes": 100_000}),
    ],
    ids=["file_count", "file_bytes", "json_bytes"],
)
def test_concurrent_bodies_are_bounded(path, capacity, settings):
    app = make_stub_app(**settings)

    def post(content):
        return send_request(app, "POST", path, headers=FORM_HEADERS, content=content)

    async def exceed_capacity():
        barrier = asyncio.Barrier(capacity + 1)

        async def generate_blocked_body():
            yield FORM_PREFIX + bytes(90_000)
            await barrier.wait()
            await barrier.wait()
            yield FORM_SUFFIX

        admitted = asyncio.gather(*(post(generate_blocked_body()) for _ in range(capacity)))
        await barrier.wait()
        rejected = await post(generate_form([bytes(90_000)]))
        assert assert_error_response(rejected, 503)["code"] == "too_many_bodies"
        assert rejected.headers["retry-after"] == "1"
        assert (await send_request(app, "POST", "/predict", content=bytes(50_000))).json() == 50_000
        await barrier.wait()
        assert [response.status_code for response in await admitted] == [200] * capacity

    for _ in range(2):  # the second round needs the whole capacity back
        asyncio.run(asyncio.wait_for(exceed_capacity(), 10))


def test_cancellation_is_not_reported_as_timeout():
    request = send_request(make_stub_app(), "POST", "/predict", content=generate_form([b"x"], 60))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(request, 0.05))
