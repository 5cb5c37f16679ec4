"""Real server processes: several workers, plain uvicorn, logs, SIGTERM and `--memory`."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.in_process import (
    TABLE,
    build_raw_request,
    connect,
    find_files_containing,
    make_client_without_keepalive,
    make_sequential_csv,
    make_two_worker_server,
    read_until_closed,
    suspend_process,
    wait_for_workers,
    wait_until,
)
from tests.support.server import SubprocessServer, assert_error_response, assert_success, build_environment

UVICORN_ARGUMENTS = ("-m", "uvicorn", "app.main:app")


@pytest.fixture(scope="module")
def two_worker_server(tmp_path_factory):
    with make_two_worker_server(tmp_path_factory.mktemp("workers")) as server:
        server.pids = wait_for_workers(server)
        yield server


def iterate_worker_clients(server):
    """Yield a client for each worker, while the other worker is suspended."""
    for other_pid in reversed(server.pids):
        with suspend_process(other_pid), make_client_without_keepalive(server) as client:
            yield client


def test_edit_is_visible_on_every_worker(two_worker_server):
    name = two_worker_server.client.create_model(TABLE)["name"]
    for index in range(3):
        assert_success(
            two_worker_server.client.post(
                f"/models/{name}/rows", json={"rows": [{"x": -index, "label": f"new{index}"}]}
            )
        )
        assert [client.predict_one(name, [-9])["label"] for client in iterate_worker_clients(two_worker_server)] == [
            f"new{index}"
        ] * 2


def test_metrics_are_summed_over_workers(two_worker_server):
    for client in iterate_worker_clients(two_worker_server):
        for name in ("first", "second", "third"):
            assert_error_response(client.get(f"/models/{name}/sample"), 404)
        client.get("/healthz")  # the worker has then counted the earlier requests
    line = 'knn_requests_total{method="GET",route="/models/{name}/sample",status="404"} 6.0'
    for client in iterate_worker_clients(two_worker_server):
        assert line in client.get("/metrics").text


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_large_index_file_is_shared_until_model_is_deleted(two_worker_server):
    def get_mapped_files(pid):
        return set(re.findall(r"\S+/indexes/\S+", Path(f"/proc/{pid}/maps").read_text()))

    name = two_worker_server.client.create_model(
        make_sequential_csv(100_000, columns=20) + f"-1{',0' * 19},confidential\n"
    )["name"]
    wait_until(lambda: any(map(get_mapped_files, two_worker_server.pids)))
    point = [-1] + [0] * 19
    assert [client.predict_one(name, point)["label"] for client in iterate_worker_clients(two_worker_server)] == [
        "confidential"
    ] * 2
    (path,) = two_worker_server.directory.glob("models/indexes/*.[0-9]*")
    assert [get_mapped_files(pid) for pid in two_worker_server.pids] == [{str(path)}] * 2
    assert two_worker_server.client.delete(f"/models/{name}").status_code == 204
    assert list(path.parent.iterdir()) == []
    wait_until(lambda: not find_files_containing(two_worker_server.directory, "confidential"))


def assert_graceful_shutdown(server):
    """After SIGTERM, a started request completes, idle connections and the port close, and the process exits."""
    body = json.dumps({"rows": [{"x": 5, "label": "b"}]}).encode()
    path = f"/models/{server.client.create_model(TABLE)['name']}/rows"
    head = build_raw_request("POST", path, body, "Expect: 100-continue").removesuffix(body)
    with connect(server.port, build_raw_request("GET", "/healthz")) as idle, connect(server.port, head) as busy:
        assert idle.recv(12) == b"HTTP/1.1 200"
        assert busy.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(signal.SIGTERM)
        read_until_closed(idle)
        wait_until(lambda: is_port_closed(server.port), timeout_seconds=10)
        busy.sendall(body)
        assert read_until_closed(busy).startswith(b"HTTP/1.1 201")
    assert server.process.wait(20) in (0, -signal.SIGTERM)


def is_port_closed(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.slow
def test_sigterm_drains_two_workers(tmp_path):
    with make_two_worker_server(tmp_path) as server:
        wait_for_workers(server)
        assert_graceful_shutdown(server)
    assert list(tmp_path.glob("knn-*")) == []


@pytest.mark.slow
def test_memory_mode_writes_no_files_until_shutdown(tmp_path):
    with SubprocessServer(tmp_path, "--memory", TMPDIR=str(tmp_path)) as server:
        server.client.create_model(make_sequential_csv(100_000, columns=20))
        assert_graceful_shutdown(server)
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".log"}


@pytest.fixture(scope="module")
def uvicorn_server(tmp_path_factory):
    """`uvicorn app.main:app` with no other option."""
    keys = {"KNN_API_KEY": "secret-full", "KNN_READ_KEY": "secret-read"}
    directory = tmp_path_factory.mktemp("uvicorn")
    with SubprocessServer(directory, program=sys.executable, command=UVICORN_ARGUMENTS, **keys) as server:
        server.client.headers["Authorization"] = "Bearer secret-full"
        yield server


def test_logs_and_request_metrics_exclude_secrets(uvicorn_server):
    client = uvicorn_server.client
    rows_path = "/models/secret-name/rows"
    responses = [
        client.get(rows_path, headers={"Authorization": "Bearer secret-guess"}),
        client.post_file("/models", "secret-column,label\n1,secret-a\n2,secret-b\n", name="secret-name"),
        client.post_file("/models", "x,label\n1,a\nsecret-line\n2,b,secret\n"),
        client.post(rows_path, json={"rows": [{"secret-column": "secret-cell", "label": "secret-c"}]}),
        client.post(
            rows_path, json={"rows": [{"secret-column": 3, "label": "c"}]}, headers={"Idempotency-Key": "secret"}
        ),
        client.delete(f"{rows_path}/0", headers={"Authorization": "Bearer secret-read"}),
        client.post_predict("secret-name", [1]),
        client.get("/secret-path?key=secret-query"),
    ]
    assert [response.status_code for response in responses] == [401, 201, 422, 422, 201, 403, 200, 404]
    wait_until(lambda: responses[-1].headers["x-request-id"] in uvicorn_server.log)
    entries = [json.loads(line) for line in uvicorn_server.log.splitlines() if line.startswith("{")]
    status_by_id = {entry["id"]: entry["status"] for entry in entries}
    for response in responses:
        assert status_by_id[response.headers["x-request-id"]] == response.status_code
    assert "secret" not in uvicorn_server.log
    assert "secret" not in client.get("/metrics").text.replace('model="secret-name"', "")


def test_plain_uvicorn_keeps_body_of_h2c_upgrade(uvicorn_server):
    name = uvicorn_server.client.create_model(TABLE)["name"]
    headers = {"Connection": "Upgrade", "Upgrade": "h2c"}
    assert_success(uvicorn_server.client.post("/predict", json={"model": name, "points": [1]}, headers=headers))


@pytest.mark.slow
def test_plain_uvicorn_rejects_memory_mode_with_several_workers(tmp_path):
    command = [sys.executable, *UVICORN_ARGUMENTS, "--port", "0", "--workers", "2"]
    environment = build_environment(KNN_MEMORY="true")
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert "cannot be combined with several workers" in result.stderr
    assert "startup complete" not in result.stderr
