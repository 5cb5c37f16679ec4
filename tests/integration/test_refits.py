"""Refits: changes of columns, concurrent edits, automatic refits, and their progress."""

import pytest

from app.services import refits, row_sources
from app.services.maintenance import Maintenance
from app.services.models import verify_models
from app.storage import Lease
from tests.support.in_process import FAST_MAINTENANCE, TABLE, InProcessServer, make_sequential_csv, wait_until
from tests.support.server import assert_error_response, assert_success

PASSENGERS = "age,deck,survived\n1,A,no\n2,,no\n8,B,yes\n9,,yes\n"
MODEL = "/models/m"
ROWS = "/models/m/rows"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with InProcessServer(tmp_path_factory.mktemp("refits")) as server:
        yield server


@pytest.fixture
def client(server):
    yield server.client
    assert dict(verify_models(server.registry)) == {"m": None}
    server.client.delete(MODEL)


def run_before_next_call(monkeypatch, module, function_name, action):
    """Run `action` once, at the start of the next call of a function, as a concurrent client might."""
    function = getattr(module, function_name)

    def act_and_call(*arguments, **options):
        monkeypatch.setattr(module, function_name, function)
        action()
        return function(*arguments, **options)

    monkeypatch.setattr(module, function_name, act_and_call)


def get_card(client):
    return assert_success(client.get(MODEL))


def get_rows_by_id(client):
    return {row["id"]: row["values"] for row in assert_success(client.get(ROWS))["rows"]}


def append_rows(client, row_count):
    return assert_success(client.post_file(f"{ROWS}/file", make_sequential_csv(row_count)))


def test_label_change_hides_unlabeled_rows_until_reverted(client):
    client.create_model(PASSENGERS, name="m")
    expected = get_rows_by_id(client)
    card = assert_success(client.patch(MODEL, json={"label": "deck"}))
    assert card["unlabeled_rows"] == 2
    assert list(get_rows_by_id(client)) == [0, 2]
    assert_success(client.patch(MODEL, json={"label": "survived"}))
    assert get_rows_by_id(client) == expected


def test_rows_unlabeled_in_upload_appear_after_label_change(client):
    assert client.create_model(PASSENGERS, name="m", label="deck")["rows"] == 2
    card = assert_success(client.patch(MODEL, json={"label": "survived"}))
    assert card["rows"] == 4
    assert "row_skipped" not in [note["code"] for note in card["notes"]]


def test_unlabeled_row_can_be_read_updated_and_deleted(client):
    client.create_model(PASSENGERS, name="m", label="deck")
    assert assert_success(client.get(f"{ROWS}/1"))["values"] == {"age": 2, "deck": None, "survived": "no"}
    assert_success(client.patch(f"{ROWS}/1", json={"age": 3}))
    assert get_card(client)["rows"] == 2
    assert_success(client.patch(f"{ROWS}/1", json={"deck": "C"}))
    assert_success(client.delete(f"{ROWS}/3"))
    assert get_card(client)["unlabeled_rows"] == 0
    assert get_rows_by_id(client)[1] == {"age": 3, "deck": "C", "survived": "no"}
    assert_error_response(client.get(f"{ROWS}/3"), 404)


def test_restating_columns_does_not_rewrite_rows(client, server):
    version = client.create_model(PASSENGERS, name="m")["version"]
    assert_success(client.patch(MODEL, json={"label": "survived", "numbers": "age", "k": 2}))
    with server.registry.store.begin_read("m") as snapshot:
        assert snapshot.list_segments(after_version=version) == []


def test_task_change_converts_label(client):
    client.create_model("x,label\n1,10\n2,20\n3,10\n", name="m", task="classification", class_weights="balanced")
    assert assert_success(client.patch(MODEL, json={"task": "regression"}))["classes"] == {}
    assert client.predict_one("m", [1.5], k=2)["label"] == 15


@pytest.mark.parametrize("change", [{"numbers": ["deck"]}, {"label": "absent"}, {"label": "deck", "k": 3}])
def test_invalid_column_change_changes_nothing(client, change):
    card = client.create_model(PASSENGERS, name="m")
    assert_error_response(client.patch(MODEL, json=change))
    assert get_card(client) == card


def test_refit_keeps_concurrent_refit_and_append(client, monkeypatch):
    def refit_and_append():
        assert_success(client.patch(MODEL, json={"k": 3}))
        assert_success(client.post(ROWS, json={"rows": [{"x": 5, "label": "c"}]}))

    client.create_model(TABLE, name="m")
    run_before_next_call(monkeypatch, refits, "fit_model", refit_and_append)
    card = assert_success(client.patch(MODEL, json={"metric": "manhattan"}))
    assert card["settings"]["k"] == 3
    assert card["settings"]["metric"] == "manhattan"
    assert card["classes"]["c"] == 1


def test_label_change_keeps_concurrent_edits(client, monkeypatch):
    def edit():
        assert_success(client.post(ROWS, json={"rows": [{"age": 20, "deck": "C", "survived": "unknown"}]}))
        assert_success(client.patch(f"{ROWS}/1", json={"deck": "D"}))
        assert_success(client.delete(f"{ROWS}/0"))

    client.create_model(PASSENGERS, name="m")
    run_before_next_call(monkeypatch, refits, "fit_model", edit)
    assert assert_success(client.patch(MODEL, json={"label": "deck"}))["classes"] == {"B": 1, "C": 1, "D": 1}
    assert list(get_rows_by_id(client)) == [1, 2, 4]


def test_refit_with_if_match_fails_after_concurrent_edit(client, monkeypatch):
    version = client.create_model(TABLE, name="m")["version"]
    run_before_next_call(monkeypatch, refits, "fit_model", lambda: append_rows(client, 1))
    assert_error_response(client.patch(MODEL, json={"k": 2}, headers={"If-Match": f'"{version}"'}), 412)


def test_append_is_parsed_again_after_concurrent_column_change(client, monkeypatch):
    client.create_model(TABLE, name="m")
    run_before_next_call(
        monkeypatch,
        row_sources,
        "read_records",
        lambda: assert_success(client.patch(MODEL, json={"categories": ["x"]})),
    )
    assert_success(client.post(ROWS, json={"rows": [{"x": 7.5, "label": "b"}]}))
    assert get_rows_by_id(client)[3] == {"x": "7.5", "label": "b"}


def test_progress_shows_running_fit(client, monkeypatch):
    def read_progress():
        return assert_success(client.get(f"{MODEL}/progress"))

    steps = []
    client.create_model(TABLE, name="m")
    run_before_next_call(
        monkeypatch, refits, "fit_model", lambda: steps.append(wait_until(lambda: read_progress()["step"]))
    )
    assert_success(client.patch(MODEL, json={}))
    assert steps == ["Reading the rows"]
    assert not read_progress()["running"]


def test_automatic_refit_is_due_after_quarter_of_rows(client, server):
    maintenance = Maintenance(server.registry)
    client.create_model(make_sequential_csv(20), name="m", k="auto")
    version = append_rows(client, 4)["version"]
    maintenance.refit_if_due("m")
    assert get_card(client)["version"] == version
    append_rows(client, 1)
    for _ in range(2):
        maintenance.refit_if_due("m")
        assert get_card(client)["version"] == version + 2


@pytest.mark.parametrize("options", [{}, {"k": "auto", "refit": "manual"}], ids=["manual_model", "manual_refit"])
def test_automatic_refit_skips_manual(client, server, options):
    client.create_model(make_sequential_csv(8), name="m", **options)
    version = append_rows(client, 8)["version"]
    Maintenance(server.registry).refit_if_due("m")
    assert get_card(client)["version"] == version


def test_automatic_refit_runs_once_and_keeps_concurrent_edit(client, server, monkeypatch):
    def compete_and_edit():
        Maintenance(server.registry).refit_if_due("m")
        assert get_card(client)["version"] == version
        assert_success(client.post(ROWS, json={"rows": [{"x": 5, "label": "new"}]}))

    client.create_model(make_sequential_csv(8), name="m", k="auto")
    version = append_rows(client, 8)["version"]
    run_before_next_call(monkeypatch, refits, "fit_model", compete_and_edit)
    Maintenance(server.registry).refit_if_due("m")
    card = get_card(client)
    assert card["version"] == version + 2
    assert card["classes"]["new"] == 1


def test_automatic_refit_resumes_after_lease_of_killed_worker_expires(tmp_path):
    with InProcessServer(tmp_path) as server:
        server.client.create_model(make_sequential_csv(8), name="m", k="auto")
        version = append_rows(server.client, 8)["version"]
        server.registry.store.leases.acquire(Lease(model_name="m", task="refit", owner="killed", started_at=0), 1)
    with InProcessServer(tmp_path, limits=FAST_MAINTENANCE) as server:
        wait_until(lambda: get_card(server.client)["version"] == version + 1)
