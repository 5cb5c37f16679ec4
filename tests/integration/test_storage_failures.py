"""Storage that is full, locked, corrupt or unreachable, as a client sees it; and `knn check` and `knn backup`."""

import itertools
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import Engine, event

from app.services import models
from app.storage import StorageLimits
from app.storage.errors import make_storage_full_error
from app.storage.schema import hash_text
from tests.support.in_process import NO_MAINTENANCE, TABLE, InProcessServer, make_sequential_csv, run_command
from tests.support.server import BASELINE_OPTIONS, assert_error_response, assert_success

ROW = {"x": 5, "label": "c"}
WRITES = {
    "append": lambda client: client.post("/models/m/rows", json={"rows": [ROW]}, headers={"Idempotency-Key": "key"}),
    "append_file": lambda client: client.post_file("/models/m/rows/file", TABLE),
    "update_row": lambda client: client.patch("/models/m/rows/0", json={"label": "d"}),
    "refit": lambda client: client.patch("/models/m", json={"k": 2}),
    "upload": lambda client: client.post_file("/models", TABLE, name="new", **BASELINE_OPTIONS),
    "delete_row": lambda client: client.delete("/models/m/rows/1"),
    "change_columns": lambda client: client.patch("/models/m", json={"categories": ["x"]}),
    "replace": lambda client: client.post_file(
        "/models", make_sequential_csv(4), name="m", replace=True, **BASELINE_OPTIONS
    ),
    "delete_model": lambda client: client.delete("/models/m"),
}
INDEX_FILE_LIMITS = replace(NO_MAINTENANCE, min_index_file_bytes=0)


def read_state(client):
    state = {path: assert_success(client.get(path)) for path in ("/models", "/models/m", "/models/m/rows")}
    return state | {"prediction": client.predict_one("m", [4])}


def corrupt_database(directory, statement, name):
    with closing(sqlite3.connect(directory / "models" / "knn.db")) as connection, connection:
        assert connection.execute(f"{statement} model = ?", [hash_text(name)]).rowcount


def list_index_files(directory):
    return list(directory.glob("models/indexes/*.[0-9]*"))


@pytest.mark.slow
def test_full_disk_at_any_statement_of_any_write_changes_nothing(service):
    remaining_count = -1

    def fail_when_full(connection, cursor, statement, *_):
        nonlocal remaining_count
        if statement.startswith(("INSERT", "UPDATE", "DELETE")) and "knn_leases" not in statement:
            remaining_count -= 1
            if remaining_count == -1:
                raise make_storage_full_error()

    client = service.client
    client.create_model(TABLE, name="m")
    event.listen(Engine, "before_cursor_execute", fail_when_full)
    try:
        for name, write in WRITES.items():
            expected = read_state(client)
            for statement_count in itertools.count():
                remaining_count = statement_count
                if (response := write(client)).is_success:
                    break
                assert assert_error_response(response, 507)["code"] == "storage_full"
                assert read_state(client) == expected, name
            assert statement_count >= 4
    finally:
        event.remove(Engine, "before_cursor_execute", fail_when_full)


def test_full_disk_allows_reads_and_model_deletion(service, monkeypatch):
    service.client.create_model(TABLE, name="m")
    expected = read_state(service.client)
    full_usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full_usage)
    assert_error_response(service.client.post_file("/models/m/rows/file", make_sequential_csv(1000)), 507)
    assert assert_success(service.client.get("/models/m/evaluation"))["rows"] == 3
    assert read_state(service.client) == expected
    assert service.client.delete("/models/m").status_code == 204


@pytest.mark.slow
def test_locked_database_rejects_writes_but_allows_reads(tmp_path):
    with InProcessServer(tmp_path) as server:
        server.client.create_model(TABLE, name="m")
    with InProcessServer(tmp_path, storage_limits=StorageLimits(lock_timeout_seconds=0.2)) as server:
        client = server.client
        expected = read_state(client)
        with closing(sqlite3.connect(server.settings.data_dir / "knn.db")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for write in WRITES.values():
                response = write(client)
                assert assert_error_response(response, 503)["code"] == "storage_busy"
                assert response.headers["retry-after"] == "1"
            assert assert_success(client.get("/models/m/evaluation"))["rows"] == 3
            assert read_state(client) == expected
        assert_success(WRITES["append"](client))


@pytest.mark.postgres
@pytest.mark.slow
def test_postgres_outage_gives_503_until_it_ends(tmp_path, postgres):
    with InProcessServer(tmp_path, database_url=postgres.create_database()) as server:
        client = server.client
        client.create_model(TABLE, name="m")
        expected = read_state(client)
        postgres.stop()
        try:
            responses = [client.get("/readyz"), client.post_predict("m", [1])]
            responses += [write(client) for write in WRITES.values()]
            assert client.get("/healthz").is_success
        finally:
            postgres.start()
        assert {assert_error_response(response, 503)["code"] for response in responses} == {"storage_unreachable"}
        assert read_state(client) == expected


def test_corrupt_model_does_not_affect_others(tmp_path):
    with InProcessServer(tmp_path) as server:
        for name in ("m", "intact", "short"):
            server.client.create_model(TABLE, name=name)
        assert_success(server.client.delete("/models/short/rows/0"))
    corrupt_database(tmp_path, "UPDATE knn_blobs SET content = substr(content, 2) WHERE position = 1 AND", "m")
    corrupt_database(tmp_path, "UPDATE knn_models SET rows = 3 WHERE", "short")
    result = run_command(tmp_path, "check")
    assert result.exit_code == 1
    for line in ("'m' is corrupt", "short: It should have 3 rows, but has 2", "intact: ok"):
        assert line in result.output

    with InProcessServer(tmp_path) as server:
        client = server.client
        responses = [client.get(f"/models/m{path}") for path in ("", "/rows", "/evaluation")]
        responses += [WRITES[name](client) for name in ("update_row", "delete_row", "refit")]
        responses.append(client.post_predict("m", [1]))
        assert {assert_error_response(response, 500)["code"] for response in responses} == {"model_damaged"}
        assert client.predict_one("intact", [9])["label"] == "b"
        assert_success(WRITES["replace"](client))
        client.delete("/models/short")
        assert dict(models.verify_models(server.registry)) == {"m": None, "intact": None}


def test_corrupt_summary_hides_only_its_model(service, tmp_path):
    for name in ("m", "intact"):
        service.client.create_model(TABLE, name=name)
    corrupt_database(tmp_path, "UPDATE knn_models SET summary = x'7b00' WHERE", "m")
    assert [model["name"] for model in assert_success(service.client.get("/models"))["models"]] == ["intact"]
    assert [name for name, corruption in models.verify_models(service.registry) if corruption] == ["m"]


def test_check_detects_missing_keys(service, tmp_path):
    service.client.create_model("sku,x,label\nA,1,a\nB,2,b\n", name="m", key="sku")
    corrupt_database(tmp_path, "DELETE FROM knn_keys WHERE row_id = 1 AND", "m")
    assert "keys do not match" in run_command(tmp_path, "check").output


def test_check_fails_on_corrupt_file(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "knn.db").write_bytes(b"not a database" * 1000)
    result = run_command(tmp_path, "check")
    assert result.exit_code == 1
    assert result.output == "Error: The database file 'knn.db' is corrupt. Restore it from a backup.\n"


def test_corrupt_or_missing_index_file_is_rebuilt(tmp_path):
    with InProcessServer(tmp_path, limits=INDEX_FILE_LIMITS) as server:
        server.client.create_model(make_sequential_csv(200), name="m")
        server.wait_for_background_tasks()
        expected = read_state(server.client)
    (path,) = list_index_files(tmp_path)
    content = path.read_bytes()
    for corrupt_content in (None, b"", content[:-100], bytes(1000) + content[1000:]):
        path.unlink()
        if corrupt_content is not None:
            path.write_bytes(corrupt_content)
        with InProcessServer(tmp_path, limits=INDEX_FILE_LIMITS) as server:
            assert read_state(server.client) == expected
        assert path.read_bytes() != corrupt_content


def test_restored_backup_ignores_newer_index_file(tmp_path):
    with InProcessServer(tmp_path, limits=INDEX_FILE_LIMITS) as server:
        client = server.client
        client.create_model(TABLE, name="m")
        first_response = assert_success(WRITES["append"](client))
        backed_up_rows = assert_success(client.get("/models/m/rows"))["rows"]
        assert run_command(tmp_path, "backup", str(tmp_path / "copy.db")).exit_code == 0
        assert_success(client.post_file("/models/m/rows/file", make_sequential_csv(200)))
        read_state(client)
        server.wait_for_background_tasks()
    assert [path.suffix for path in list_index_files(tmp_path)] == [".3"]

    for path in tmp_path.glob("models/knn.db*"):
        path.unlink()
    (tmp_path / "copy.db").rename(tmp_path / "models" / "knn.db")
    with InProcessServer(tmp_path, limits=INDEX_FILE_LIMITS) as server:
        assert assert_success(server.client.post_file("/models/m/rows/file", "x,label\n-7,a\n"))["version"] == 3
        assert assert_success(WRITES["append"](server.client)) == first_response
        rows = assert_success(server.client.get("/models/m/rows"))["rows"]
        assert rows == [*backed_up_rows, {"id": 4, "values": {"x": -7, "label": "a"}}]
    assert run_command(tmp_path, "check").exit_code == 0
