"""Overload, slow and disconnected clients, and memory bounds.

Work is blocked instead of slowed, so that the results do not depend on the machine's speed.
"""

import gc
import json
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from app.api.execution.throttle import PAUSE_SECONDS, BatchThrottle
from app.services import archives, models, row_edits
from tests.support.in_process import (
    TABLE,
    InProcessServer,
    build_raw_request,
    connect,
    make_sequential_csv,
    read_until_closed,
    wait_until,
)
from tests.support.server import BASELINE_OPTIONS, assert_error_response, assert_success

APPEND_BODY = json.dumps({"rows": [{"x": 5, "label": "b"}]}).encode()


class CallBlocker:
    """Blocks the calls of a function until the `with` block ends."""

    def __init__(self, monkeypatch, owner, function_name):
        self.call_count = 0
        self._released = threading.Event()
        function = getattr(owner, function_name)

        def call_when_released(*arguments, **options):
            self.call_count += 1
            assert self._released.wait(60)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, function_name, call_when_released)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._released.set()


@contextmanager
def block_threads(executor):
    """Occupy every thread of a BoundedExecutor, but none of its slots."""
    released = threading.Event()
    for _ in range(executor.capacity):
        executor.pool.submit(released.wait, 60)
    try:
        yield
    finally:
        released.set()


@pytest.fixture
def small_queue_server(tmp_path):
    with InProcessServer(tmp_path, search_queue=4, fit_queue=2, max_neighbors=100_000) as server:
        server.client.create_model(TABLE, name="m")
        yield server


def get_worker(server):
    return server.server.lifespan.state["worker"]


def build_form(table, **fields):
    parts = [f'name="{name}"\r\n\r\n{value}' for name, value in fields.items()]
    parts.append(f'name="file"; filename="table.csv"\r\n\r\n{table}')
    body = "".join(f"--cut\r\nContent-Disposition: form-data; {part}\r\n" for part in parts) + "--cut--\r\n"
    return body.encode(), "Content-Type: multipart/form-data; boundary=cut"


@contextmanager
def trace_memory():
    """Disable the garbage collector, so that memory in reference cycles is counted."""
    gc.disable()
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("executor_name", ["search", "batch", "fit", "edit", "read"])
def test_executor_rejects_excess_requests_and_recovers(executor_name, small_queue_server):
    client = small_queue_server.client
    send_request = {
        "search": lambda _: client.post_predict("m", [[1]] * 1000, detail="label"),
        "batch": lambda _: client.post_predict("m", [[1]] * 20_000, detail="label"),
        "fit": lambda index: client.post_file("/models", TABLE, name=f"n{index}", **BASELINE_OPTIONS),
        "edit": lambda _: client.post("/models/m/rows", content=APPEND_BODY),
        "read": lambda _: client.get("/models/m/rows/0"),
    }[executor_name]
    executor = getattr(get_worker(small_queue_server).executors, executor_name)
    capacity = executor.capacity
    with ThreadPoolExecutor(capacity + 8) as pool, block_threads(executor):
        futures = [pool.submit(send_request, index) for index in range(3 * capacity)]
        wait_until(lambda: sum(future.done() for future in futures) == 2 * capacity)
        assert client.get("/healthz").is_success
        assert client.get("/readyz").is_success
        assert client.predict_one("m", [9])["label"] == "b"
    responses = [future.result() for future in futures]
    assert sum(response.is_success for response in responses) == capacity
    rejections = [response for response in responses if response.status_code == 503]
    assert [response.headers["retry-after"] for response in rejections] == ["1"] * 2 * capacity
    wait_until(lambda: executor.used_slots == 0)
    assert send_request("after").is_success
    appended_count = capacity + 1 if executor_name == "edit" else 0
    assert assert_success(client.get("/models/m"))["rows"] == 3 + appended_count


def test_disconnect_frees_queued_request(small_queue_server):
    executor = get_worker(small_queue_server).executors.edit
    request = build_raw_request("POST", "/models/m/rows", APPEND_BODY + b" " * 2**20)
    with block_threads(executor), trace_memory() as get_traced_bytes:
        for _ in range(30):
            with connect(small_queue_server.port, request):
                wait_until(lambda: executor.used_slots == 1)
            wait_until(lambda: executor.used_slots == 0)
        assert get_traced_bytes() < 8 * 2**20
    assert assert_success(small_queue_server.client.post("/models/m/rows", content=APPEND_BODY))["ids"] == [3]


@pytest.mark.parametrize(
    ("module", "function_name", "path", "fields"),
    [(models, "create_model", "/models", BASELINE_OPTIONS), (row_edits, "append_file", "/models/m/rows/file", {})],
)
def test_disconnect_cancels_running_write(small_queue_server, monkeypatch, module, function_name, path, fields):
    client = small_queue_server.client
    initial_models = assert_success(client.get("/models"))
    with CallBlocker(monkeypatch, module, function_name) as blocker:
        with connect(small_queue_server.port, build_raw_request("POST", path, *build_form(TABLE, **fields))):
            wait_until(lambda: blocker.call_count)
        wait_until(lambda: len(small_queue_server.server.server_state.connections) <= 1)
        client.get("/healthz")
    wait_until(lambda: get_worker(small_queue_server).executors.fit.used_slots == 0)
    assert assert_success(client.get("/models")) == initial_models


def test_shutdown_timeout_cancels_running_write(tmp_path, monkeypatch, caplog):
    with InProcessServer(tmp_path) as server, CallBlocker(monkeypatch, models, "create_model") as blocker:
        with connect(server.port, build_raw_request("POST", "/models", *build_form(TABLE))) as connection:
            wait_until(lambda: blocker.call_count)
            server.server.config.timeout_graceful_shutdown = 0.6
            server.server.should_exit = True
            assert read_until_closed(connection) == b""
        wait_until(lambda: get_worker(server).executors.fit.used_slots == 0)
    with InProcessServer(tmp_path) as server:
        assert assert_success(server.client.get("/models"))["models"] == []
    assert set(caplog.messages) <= {"Cancel 1 running task(s), timeout graceful shutdown exceeded"}
    caplog.clear()


def test_slow_load_does_not_block_other_models(small_queue_server, monkeypatch):
    with InProcessServer(small_queue_server.settings.data_dir.parent) as server:
        server.client.create_model(TABLE, name="loaded")
        with ThreadPoolExecutor(20) as pool, CallBlocker(monkeypatch, server.registry, "get_model") as blocker:
            futures = [pool.submit(server.client.predict_one, "m", [9]) for _ in range(20)]
            wait_until(lambda: get_worker(server).executors.read.used_slots == 20)
            assert assert_success(server.client.get("/models/loaded", timeout=10))["rows"] == 3
        assert {future.result()["label"] for future in futures} == {"b"}
        assert blocker.call_count == 1


def test_query_that_ties_with_many_rows_leaves_event_loop(small_queue_server):
    client = small_queue_server.client
    name = client.create_model("x,constant,label\n" + "".join(f"{index}.5,0,a\n" for index in range(6000)))["name"]
    executor = get_worker(small_queue_server).executors.search
    with ThreadPoolExecutor(1) as pool, block_threads(executor):
        assert client.predict_one(name, [1, 0])["label"] == "a"
        future = pool.submit(client.predict_one, name, [1, 1e15])
        wait_until(lambda: executor.used_slots == 1)
    assert future.result()["label"] == "a"


def test_predict_enforces_max_neighbors(small_queue_server):
    response = small_queue_server.client.post_predict("m", [[1]] * 40_000, k=3)
    assert assert_error_response(response, 413)["code"] == "too_many_neighbors"


def test_slow_senders_are_disconnected(tmp_path):
    prefixes = {
        "nothing": b"",
        "headers": b"GET /healthz HTTP/1.1\r\nCookie: ",
        "later headers": build_raw_request("GET", "/healthz") + b"GET /healthz HTTP/1.1\r\nCookie: ",
        "body": build_raw_request("POST", "/predict", b" " * 10_000)[:-9_999],
        "unread body": build_raw_request("POST", "/nowhere", b" " * 10_000)[:-9_999],
    }
    with InProcessServer(tmp_path, body_timeout_seconds=0.4) as server, ExitStack() as stack:
        connections = {name: stack.enter_context(connect(server.port, prefix)) for name, prefix in prefixes.items()}

        def send_one_byte_each():
            for name, connection in connections.items():
                with suppress(OSError):
                    connection.sendall(b"" if name == "nothing" else b" ")
            return all(response.done() for response in responses)

        with ThreadPoolExecutor(len(prefixes)) as pool:
            responses = [pool.submit(read_until_closed, connection) for connection in connections.values()]
            wait_until(send_one_byte_each, timeout_seconds=20)
        assert [response.result()[9:12] for response in responses] == [b"", b"", b"200", b"408", b"404"]


def test_slow_job_does_not_trigger_client_timeout(tmp_path, monkeypatch):
    with InProcessServer(tmp_path, body_timeout_seconds=0.4) as server, ThreadPoolExecutor(1) as pool:
        with CallBlocker(monkeypatch, models, "create_model"):
            upload = pool.submit(server.client.create_model, TABLE)
            time.sleep(0.8)
        assert upload.result()["rows"] == 3


def test_stalled_readers_are_bounded_and_disconnected(tmp_path, monkeypatch):
    chunk_sizes = []

    def generate_endless_archive(*_):
        while True:
            chunk_sizes.append(2**20)
            yield bytes(2**20)

    monkeypatch.setattr(archives, "write_archive", generate_endless_archive)
    request = build_raw_request("GET", "/models/m/archive")
    with InProcessServer(tmp_path, search_queue=4, body_timeout_seconds=1) as server, ExitStack() as stack:
        server.client.create_model(TABLE, name="m")
        executor = get_worker(server).executors.batch
        readers = [stack.enter_context(connect(server.port, request)) for _ in range(10 * executor.capacity)]
        statuses = Counter(reader.recv(12) for reader in readers)
        assert statuses == {b"HTTP/1.1 200": executor.capacity, b"HTTP/1.1 503": 9 * executor.capacity}
        wait_until(lambda: executor.used_slots == 0)
        assert sum(chunk_sizes) <= 30 * 2**20 * executor.capacity
        with connect(server.port, request) as steady_reader:
            for _ in range(30):
                time.sleep(0.05)
                for _ in range(32):
                    assert steady_reader.recv(2**16)
            assert executor.used_slots == 1


def test_model_cache_evicts_least_recently_used(tmp_path):
    with InProcessServer(tmp_path, cache_bytes=2**20) as server:
        names = [server.client.create_model(make_sequential_csv(4000) + f"-1,class{i}\n")["name"] for i in range(12)]
        for i, name in enumerate(names):
            assert server.client.predict_one(name, [-1])["label"] == f"class{i}"
        cached_names = [name for name in names if server.registry.get_cached_model(name, 0)]
        assert 2 <= len(cached_names) <= 6
        assert cached_names == names[-len(cached_names) :]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", b'{"points": [[1], [true]]}'),
        ("/predict", b'{"points": [[1]], "k": 0}'),
        ("/predict", b'{"points": [[1]'),
        ("/models/m/rows", b'{"rows": [{"x": "far"}]}'),
        ("/models/m/rows", b'{"rows": []}'),
    ],
)
def test_rejected_body_is_freed_without_garbage_collection(small_queue_server, path, body):
    request = build_raw_request("POST", path, body + b" " * 2**20)
    with trace_memory() as get_traced_bytes:
        for _ in range(12):
            with connect(small_queue_server.port, request) as connection:
                assert connection.recv(12) == b"HTTP/1.1 422"
        assert get_traced_bytes() < 6 * 2**20


def test_throttle_pauses_only_after_small_prediction():
    pauses = []
    throttle = BatchThrottle(pauses.append)
    for item in throttle.throttle_iterator(range(5)):
        if item == 2:
            throttle.small_prediction_count += 1
    assert pauses == [PAUSE_SECONDS]
