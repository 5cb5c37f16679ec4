"""Single-point requests that arrive together share one prediction, and get their own responses."""

import asyncio
import json
import threading
from http.client import HTTPResponse

from app.api.execution.micro_batching import MAX_BATCH_SIZE, MicroBatcher
from tests.support.in_process import build_raw_request, connect


def test_submit_groups_items_by_key():
    batch_sizes = []

    async def handle_batch(items):
        batch_sizes.append(len(items))
        return [b"%d" % item for item in items]

    async def submit_all():
        batcher = MicroBatcher()
        return await asyncio.gather(*(batcher.submit(item == 2, item, handle_batch) for item in range(41)))

    assert asyncio.run(submit_all()) == [None if item == 2 else b"%d" % item for item in range(41)]
    assert sorted(batch_sizes) == [40 - MAX_BATCH_SIZE, MAX_BATCH_SIZE]


def test_submit_releases_waiters_when_first_is_cancelled():
    async def cancel_first():
        batcher = MicroBatcher()
        first, second = (asyncio.create_task(batcher.submit("key", item, None)) for item in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert asyncio.run(cancel_first()) is None


def test_batched_responses_equal_single_responses(service, monkeypatch):
    name = service.client.create_model("x,kind,label\n0.5,p,a\n1.5,q,a\n9.5,p,b\n")["name"]
    requests = [{"points": [x, "p"], "k": k} for k in (1, 2) for x in range(5)]
    requests += [{"points": [1, "unseen"], "k": 1}]
    requests += [{"points": [x, "p"], "k": 3} for x in (1, "invalid")]
    requests += [{"points": [1, "p"], "k": 1, "filter": {"label": label}} for label in "aabb"]
    bodies = [json.dumps({"model": name} | request).encode() for request in requests]
    state = service.server.lifespan.state
    batcher = state["worker"].micro_batcher
    batched_results = []
    submit = batcher.submit

    async def record_result(*arguments):
        batched_results.append(result := await submit(*arguments))
        return result

    monkeypatch.setattr(batcher, "submit", record_result)
    # While the event loop is blocked, all requests arrive, and it then reads them in one iteration.
    connections = [connect(service.port, build_raw_request("GET", "/healthz")) for _ in bodies]
    for connection in connections:
        read_response(connection)
    barrier = threading.Barrier(2)
    next(iter(service.server.server_state.connections)).loop.call_soon_threadsafe(
        lambda: [barrier.wait() for _ in range(2)]
    )
    barrier.wait()
    for connection, body in zip(connections, bodies, strict=True):
        connection.sendall(build_raw_request("POST", "/predict", body))
    barrier.wait()
    responses = [read_response(connection) for connection in connections]
    for connection in connections:
        connection.close()

    assert sum(result is not None for result in batched_results) == 15
    assert responses == [service.client.post("/predict", content=body).content for body in bodies]


def read_response(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.read()
