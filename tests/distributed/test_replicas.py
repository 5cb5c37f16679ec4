"""Two real servers on one PostgreSQL database."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.support.in_process import make_sequential_csv, wait_until
from tests.support.responses import collect_responses, make_mixed_csv
from tests.support.server import SubprocessServer, assert_error_response, assert_success

TABLE = b"x,label\n-1.5,a\n-2.5,b\n"
pytestmark = [pytest.mark.postgres, pytest.mark.slow]


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory):
    """A client of each server."""
    url = postgres.create_database()
    servers = [SubprocessServer(tmp_path_factory.mktemp("replica"), KNN_DATABASE_URL=url) for _ in range(2)]
    with ExitStack() as stack:
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(stack.enter_context, servers))
        yield [server.client for server in servers]
    assert not any(postgres.password in server.log for server in servers)


def append_row(client, name, x):
    return assert_success(client.post(f"/models/{name}/rows", json={"rows": [{"x": x, "label": "c"}]}))


def test_each_kind_of_write_is_visible_to_other_replica(replicas):
    first, second = replicas
    name = first.create_model(TABLE)["name"]
    assert second.predict_one(name, [-1])["label"] == "a"
    assert_success(first.patch(f"/models/{name}/rows/0", json={"label": "z"}))
    assert second.predict_one(name, [-1])["label"] == "z"
    assert_success(second.delete(f"/models/{name}/rows/0"))
    assert first.predict_one(name, [-1])["label"] == "b"
    second.create_model(TABLE, name=name, replace=True)
    assert_success(second.patch(f"/models/{name}", json={"k": 2}))
    assert len(first.predict_one(name, [-1])["neighbors"]) == 2
    first.delete(f"/models/{name}")
    assert assert_error_response(second.post_predict(name, [-1]), 404)["code"] == "unknown_model"


def test_concurrent_appends_get_distinct_ids_and_versions(replicas):
    name = replicas[0].create_model(TABLE)["name"]

    def append_and_read(x):
        result = append_row(replicas[x % 2], name, x)
        assert replicas[1 - x % 2].predict_one(name, [x])["neighbors"][0]["id"] == result["ids"][0]
        return result

    with ThreadPoolExecutor(6) as executor:
        results = list(executor.map(append_and_read, range(48)))
    assert sorted(result["ids"][0] for result in results) == list(range(2, 50))
    assert sorted(result["version"] for result in results) == list(range(2, 50))


def test_automatic_refit_reaches_both_replicas(replicas):
    name = replicas[0].create_model(make_sequential_csv(8), k="auto")["name"]
    version = assert_success(replicas[1].post_file(f"/models/{name}/rows/file", make_sequential_csv(8)))["version"]
    for client in replicas:
        wait_until(lambda client=client: assert_success(client.get(f"/models/{name}"))["version"] == version + 1)


def test_database_restart_gives_503_and_loses_nothing(replicas, postgres):
    name = replicas[0].create_model(TABLE)["name"]
    append_row(replicas[1], name, 7)
    expected = [assert_success(client.post_predict(name, [7], k=3)) for client in replicas]
    postgres.stop()
    try:
        for client in replicas:
            responses = client.post_predict(name, [7]), client.get("/readyz"), client.delete(f"/models/{name}/rows/0")
            assert {assert_error_response(response, 503)["code"] for response in responses} == {"storage_unreachable"}
            assert_success(client.get("/healthz"))
    finally:
        postgres.start()
    assert [assert_success(client.post_predict(name, [7], k=3)) for client in replicas] == expected
    assert append_row(replicas[0], name, 8)["ids"] == [3]


def test_unresponsive_database_gives_503_without_blocking_liveness(replicas, postgres):
    import psycopg

    client = replicas[0]
    name = client.create_model(TABLE)["name"]
    client.predict_one(name, [0])
    with psycopg.connect(postgres.create_database()) as connection:
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'knn-service'"
        backend_pids = [pid for (pid,) in connection.execute(query)]

    def signal_backends(signal_number):
        for pid in backend_pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    signal_backends(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(1) as executor:
            pending = executor.submit(client.post_predict, name, [0])
            for _ in range(5):
                assert_success(client.get("/healthz"))
            assert not pending.done()
            assert assert_error_response(pending.result(), 503)["code"] == "storage_silent"
    finally:
        signal_backends(signal.SIGCONT)
    assert client.predict_one(name, [0])["label"] == "a"


def test_archive_moves_model_from_sqlite(replicas, client):
    name = client.create_model(make_mixed_csv(40), ignore="note", scale="standard")["name"]
    assert_success(replicas[0].post_file("/archives", client.get(f"/models/{name}/archive").content))
    assert collect_responses(replicas[1], name) == collect_responses(client, name)
