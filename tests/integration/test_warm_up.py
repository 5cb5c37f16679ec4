"""A warm-up that is slow or fails never hangs the server."""

import threading
from contextlib import contextmanager

import uvicorn

from app.api.application import create_app
from app.server.run import bind_socket, build_uvicorn_config
from tests.support.in_process import TABLE, wait_until
from tests.support.server import Client, IsolatedSettings, assert_error_response


@contextmanager
def serve_without_waiting(warm_up):
    """Yield a client of a server that may never become ready, and assert that the server stops."""
    settings = IsolatedSettings(memory=True, port=0, access_log=False)
    server = uvicorn.Server(build_uvicorn_config(create_app(settings, warm_up=warm_up), settings))
    with bind_socket(settings) as listener, Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join(30)
    assert not thread.is_alive()


def test_failed_warm_up_returns_503(caplog):
    def fail_warm_up():
        raise EOFError

    with serve_without_waiting(fail_warm_up) as client:
        assert assert_error_response(client.post_file("/models", TABLE), 503)["code"] == "warm_up_failed"
        assert assert_error_response(client.get("/readyz"), 503)["code"] == "warm_up_failed"
    assert "EOFError" in caplog.text
    caplog.clear()


def test_unfinished_warm_up_allows_liveness_and_shutdown():
    released = threading.Event()
    with serve_without_waiting(released.wait) as client:
        assert client.get("/healthz").is_success
        assert assert_error_response(client.get("/readyz"), 503)["code"] == "starting"
    released.set()
