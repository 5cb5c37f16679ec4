"""Row keys: batches, upserts from files, and syncs."""

import pytest

from app.services import row_plans
from app.services.models import verify_models
from tests.support.in_process import TABLE, InProcessServer
from tests.support.server import assert_error_response, assert_success

KEYED_TABLE = "sku,x,label\nA,1,a\nB,2,a\nC,8,b\n"
ROWS = "/models/m/rows"


@pytest.fixture(
    scope="module",
    params=[
        "sqlite",
        pytest.param("memory", marks=pytest.mark.slow),
        pytest.param("postgres", marks=[pytest.mark.postgres, pytest.mark.slow]),
    ],
)
def server(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgres" else None
    with InProcessServer(tmp_path_factory.mktemp("keys"), memory=request.param == "memory", database_url=url) as server:
        yield server


@pytest.fixture
def client(server):
    """A client of a server whose model `m` is KEYED_TABLE. The key table is verified afterwards."""
    server.client.create_model(KEYED_TABLE, name="m", key="sku", replace=True)
    yield server.client
    assert dict(verify_models(server.registry))["m"] is None


def make_row(sku, x=5, label="a"):
    return {"sku": sku, "x": x, "label": label}


def get_ids_by_key(client):
    return {row["values"]["sku"]: row["id"] for row in assert_success(client.get(ROWS))["rows"]}


def get_version(client):
    return assert_success(client.get("/models/m"))["version"]


def get_counts(response):
    return {name: count for name in ("inserted", "updated", "deleted") if (count := assert_success(response)[name])}


def post_batch(client, headers=None, **body):
    return client.post(f"{ROWS}/batch", json=body, headers=headers)


@pytest.mark.parametrize(("line", "code"), [("A,3,b", "duplicate_key"), (",3,b", "missing_key")])
def test_upload_with_invalid_key_names_row(client, line, code):
    error = assert_error_response(client.post_file("/models", KEYED_TABLE + line, name="other", key="sku"))
    assert error["code"] == code
    assert error["row"] == 3


def test_batch_is_one_version_and_keeps_updated_ids(client):
    version = get_version(client)
    response = post_batch(client, upsert=[make_row("D"), make_row("B", 20)], delete=["C", "C", "absent"])
    assert get_counts(response) == {"inserted": 1, "updated": 1, "deleted": 1}
    assert response.json()["version"] == version + 1
    assert get_ids_by_key(client) == {"A": 0, "B": 1, "D": 3}
    assert client.predict_one("m", [20])["neighbors"][0]["key"] == "B"


def test_batch_with_repeated_key_stores_last_row(client):
    response = post_batch(client, upsert=[make_row("D", 1), make_row("E"), make_row("D", 30)])
    assert get_counts(response) == {"inserted": 2}
    assert assert_success(client.get(f"{ROWS}/3"))["values"] == make_row("D", 30)


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"upsert": [make_row("D"), make_row("A", "oops")], "delete": ["B"]}, 422, "bad_value"),
        ({"upsert": [make_row(None)]}, 422, "missing_key"),
        ({"upsert": [make_row("A")], "delete": ["A"]}, 422, "duplicate_key"),
        ({"delete": ["A", "B", "C"]}, 409, "too_few_rows"),
    ],
)
def test_invalid_batch_changes_nothing(client, body, status, code):
    expected = assert_success(client.get(ROWS))
    assert assert_error_response(post_batch(client, **body), status)["code"] == code
    assert assert_success(client.get(ROWS)) == expected


def test_batch_error_names_row_of_request_after_sorting(client):
    assert assert_error_response(post_batch(client, upsert=[make_row("D", 1e200), make_row("A")]))["row"] == 0


def test_batch_without_effect_creates_no_version(client):
    assert assert_success(post_batch(client, delete=["absent"]))["version"] == get_version(client)


def test_batch_retry_returns_first_response(client):
    headers = {"Idempotency-Key": "once"}
    first = assert_success(post_batch(client, headers, delete=["A"]))
    assert assert_success(post_batch(client, headers, delete=["A"])) == first
    assert assert_error_response(post_batch(client, headers, delete=["B"]))["code"] == "idempotency_key_reused"


@pytest.mark.parametrize("keys", [["D", "A"], ["D", "D"]])
def test_append_of_duplicate_key_is_conflict(client, keys):
    assert assert_error_response(client.post(ROWS, json={"rows": list(map(make_row, keys))}), 409)["row"] == 1


def test_deleted_key_can_be_appended_again(client):
    assert_success(client.delete(f"{ROWS}/0"))
    assert assert_success(client.post(ROWS, json={"rows": [make_row("A")]}))["ids"] == [3]


def test_row_update_moves_key_unless_taken(client):
    assert_error_response(client.patch(f"{ROWS}/0", json={"sku": "B"}), 409)
    assert_success(client.patch(f"{ROWS}/0", json={"sku": "Z"}))
    assert_success(post_batch(client, upsert=[make_row("A"), make_row("Z")]))
    assert get_ids_by_key(client) == {"Z": 0, "B": 1, "C": 2, "A": 3}


def test_numeric_key_matches_from_json_and_file(client):
    client.create_model("sku,x,label\n7,1,a\n8,2,a\n9007199254740993,3,b\n", name="m", key="sku", replace=True)
    assert get_counts(post_batch(client, upsert=[make_row(7)], delete=[9007199254740992])) == {"updated": 1}
    assert get_counts(client.post_file(f"{ROWS}/file", "sku,x,label\n8,5,b\n", mode="upsert")) == {"updated": 1}
    assert get_counts(post_batch(client, delete=["8", 9007199254740993])) == {"deleted": 2}


def test_batch_without_key_deletes_ids_and_appends(client):
    client.create_model(TABLE, name="m", replace=True)
    response = post_batch(client, upsert=[{"x": 4, "label": "b"}], delete=[1, 1, 99, -1])
    assert get_counts(response) == {"inserted": 1, "deleted": 1}
    assert [row["id"] for row in assert_success(client.get(ROWS))["rows"]] == [0, 2, 3]
    assert assert_error_response(client.post_file(f"{ROWS}/file", TABLE, mode="sync"))["code"] == "no_key"


def test_sync_writes_only_differences(client, server):
    response = client.post_file(f"{ROWS}/file", "label,sku,x\nb,D,0.1\nb,C,8\nb,B,2\n", mode="sync")
    assert get_counts(response) == {"inserted": 1, "updated": 1, "deleted": 1}
    assert get_ids_by_key(client) == {"B": 1, "C": 2, "D": 3}
    with server.registry.store.begin_read("m") as snapshot:
        assert snapshot.read_changes(snapshot.record.version - 1).ids.tolist() == [1, 3]


def test_sync_compares_missing_values_and_vectors(client):
    table = 'sku,x,v,label\nA,,"[1, 2]",a\nB,2,,a\nC,8,"[3, 4]",b\nD,1,"[5, 6.1]",b\n'
    assert client.create_model(table, name="m", key="sku", replace=True)["columns"][2]["type"] == "vector"
    assert get_counts(client.post_file(f"{ROWS}/file", table, mode="sync")) == {}
    changed = table.replace("A,,", "A,0,").replace("[3, 4]", "[3, 5]")
    assert get_counts(client.post_file(f"{ROWS}/file", changed, mode="sync")) == {"updated": 2}


def test_sync_with_no_stored_key_is_rejected(client):
    response = client.post_file(f"{ROWS}/file", "sku,x,label\nX,1,a\nY,2,b\n", mode="sync")
    assert assert_error_response(response, 409)["code"] == "sync_deletes_all_rows"
    assert len(get_ids_by_key(client)) == 3


def test_sync_with_duplicate_key_names_line(client):
    assert assert_error_response(client.post_file(f"{ROWS}/file", KEYED_TABLE + "B,3,a\n", mode="sync"))["line"] == 5


def test_sync_keeps_row_whose_label_is_missing(client):
    unlabeled_table = KEYED_TABLE.replace("B,2,a", "B,2,")
    assert get_counts(client.post_file(f"{ROWS}/file", unlabeled_table, mode="sync")) == {"updated": 1}
    assert get_ids_by_key(client) == {"A": 0, "C": 2}
    assert_success(client.post_file(f"{ROWS}/file", KEYED_TABLE, mode="sync"))
    assert get_ids_by_key(client) == {"A": 0, "B": 1, "C": 2}


def test_sync_accounts_for_edit_during_its_comparison(client, monkeypatch):
    plan_sync = row_plans.plan_sync

    def plan_and_edit(*arguments):
        monkeypatch.undo()
        assert_success(post_batch(client, upsert=[make_row("D"), make_row("A", 50)]))
        return plan_sync(*arguments)

    monkeypatch.setattr(row_plans, "plan_sync", plan_and_edit)
    assert get_counts(client.post_file(f"{ROWS}/file", KEYED_TABLE, mode="sync")) == {"updated": 1, "deleted": 1}


def test_refit_sets_and_removes_key(client):
    assert_success(client.patch("/models/m", json={"key": None}))
    assert_success(client.post(ROWS, json={"rows": [make_row("A")]}))
    assert assert_error_response(client.patch("/models/m", json={"key": "sku"}))["code"] == "duplicate_key"
    assert_success(client.delete(f"{ROWS}/0"))
    assert assert_success(client.patch("/models/m", json={"key": "sku"}))["options"] == {"key": "sku"}
    assert get_counts(post_batch(client, delete=["A"])) == {"deleted": 1}


def test_export_has_ids_on_request(client):
    assert_success(client.delete(f"{ROWS}/1"))
    export = client.get(ROWS, params={"ids": True}, headers={"Accept": "text/csv"})
    assert export.text == "id,sku,x,label\n0,A,1,a\n2,C,8,b\n"
