"""The values of deleted and overwritten rows leave every file and response."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from app.core.schema import Diagnostic
from app.services import purging, refits
from app.services.maintenance import Maintenance
from tests.support.in_process import (
    FAST_MAINTENANCE,
    NO_MAINTENANCE,
    TABLE,
    InProcessServer,
    find_files_containing,
    run_command,
    wait_until,
)
from tests.support.server import assert_success

SECRET = "confidential"
SECRET_ROW = {"x": -1, "kind": f"{SECRET}-kind", "remark": f"{SECRET}-remark", "label": f"{SECRET}-class"}
PUBLIC_ROW = {"x": -1, "kind": "p", "remark": "q", "label": "a"}
ROWS = "/models/m/rows"


def upload_table(client, **options):
    """Row 0 is SECRET_ROW."""
    lines = [
        ",".join(SECRET_ROW),
        ",".join(map(str, SECRET_ROW.values())),
        *(f"{i},p,q,{'ab'[i % 2]}" for i in range(40)),
    ]
    return client.create_model("\n".join(lines), name="m", ignore="remark", categories="kind", **options)


def assert_purged(server):
    paths = ("/models/m", "/models/m/archive", "/models/m/evaluation")
    wait_until(lambda: not find_files_containing(server.settings.data_dir, SECRET))
    assert not any(SECRET.encode() in server.client.get(path).content for path in paths)


REMOVALS = {
    "delete_row": lambda client: client.delete(f"{ROWS}/0"),
    "update_row": lambda client: client.patch(f"{ROWS}/0", json=PUBLIC_ROW),
    "batch": lambda client: client.post(f"{ROWS}/batch", json={"delete": [0]}),
    "replace_model": lambda client: client.post_file("/models", TABLE, name="m", replace=True, k=1),
    "delete_model": lambda client: client.delete("/models/m"),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_removed_values_leave_database_and_index_files(tmp_path, removal):
    with InProcessServer(tmp_path, limits=replace(FAST_MAINTENANCE, min_index_file_bytes=0)) as server:
        upload_table(server.client)
        assert SECRET in server.client.get("/models/m/evaluation").text
        server.wait_for_background_tasks()
        assert find_files_containing(server.settings.data_dir / "indexes", SECRET)
        assert REMOVALS[removal](server.client).is_success
        assert_purged(server)


def test_purge_resumes_after_restart(tmp_path):
    with InProcessServer(tmp_path) as server:
        upload_table(server.client)
        version = assert_success(server.client.delete(f"{ROWS}/0"))["version"]
    assert find_files_containing(tmp_path, SECRET)
    with InProcessServer(tmp_path, limits=FAST_MAINTENANCE) as server:
        assert_purged(server)
        assert assert_success(server.client.get("/models/m"))["version"] == version


def test_archive_and_backup_omit_values_before_purge(service, tmp_path):
    upload_table(service.client)
    assert_success(service.client.delete(f"{ROWS}/0"))
    assert SECRET.encode() not in service.client.get("/models/m/archive").content
    assert run_command(tmp_path, "backup", str(tmp_path / "backup.db")).exit_code == 0
    assert SECRET.encode() not in (tmp_path / "backup.db").read_bytes()


def test_purge_redacts_idempotency_record(service):
    def append():
        return assert_success(service.client.post(ROWS, json={"rows": [row]}, headers={"Idempotency-Key": "once"}))

    row = {"x": 1, "label": SECRET}
    service.client.create_model(TABLE, name="m")
    assert SECRET in append()["notes"][0]["message"]
    assert_success(service.client.delete(f"{ROWS}/3"))
    purging.purge_model(service.registry, "m")
    assert_purged(service)
    assert append()["notes"] == [{"code": "new_class", "message": "New class in column 'label': (erased)."}]


def test_erased_category_can_be_added_through_worker_with_old_vocabulary(service, tmp_path):
    upload_table(service.client)
    with InProcessServer(tmp_path) as other:
        assert_success(other.client.delete(f"{ROWS}/0"))
        assert_success(other.client.get("/models/m"))
        purging.purge_model(service.registry, "m")
        (row_id,) = assert_success(other.client.post(ROWS, json={"rows": [SECRET_ROW]}))["ids"]
        for server in (service, other):
            assert assert_success(server.client.get(f"{ROWS}/{row_id}"))["values"] == SECRET_ROW


def test_row_deleted_and_purged_during_refit_is_purged_again(service, monkeypatch):
    fit_model = refits.fit_model

    def purge_and_fit(*arguments, **options):
        assert_success(service.client.delete(f"{ROWS}/0"))
        purging.purge_model(service.registry, "m")
        return fit_model(*arguments, **options)

    upload_table(service.client)
    monkeypatch.setattr(refits, "fit_model", purge_and_fit)
    assert_success(service.client.patch("/models/m", json={}))
    Maintenance(service.registry).purge_if_due("m")
    assert_purged(service)


def test_purge_erases_terms_of_deleted_texts(service):
    def count_known_terms(text):
        (vectorizer,) = service.registry.get_model("m").fitted.fit.vectorizers
        return len(vectorizer.transform(pa.array([text], pa.large_string())).indices)

    texts = [f"the {SECRET} case", f"a {SECRET} case", *(f"the ordinary case {i % 3}" for i in range(12))]
    service.client.create_model("review,label\n" + "".join(f"{text},a\n" for text in texts), name="m", text="review")
    assert count_known_terms(SECRET)
    assert_success(service.client.post(f"{ROWS}/batch", json={"delete": [0, 1]}))
    purging.purge_model(service.registry, "m")
    assert not count_known_terms(SECRET)
    assert count_known_terms("ordinary")


def test_purge_within_cooldown_is_deferred(tmp_path):
    with InProcessServer(tmp_path, limits=replace(NO_MAINTENANCE, purge_cooldown_seconds=600)) as server:
        upload_table(server.client)
        needs_purge = []
        for row_id in (1, 2):
            assert_success(server.client.delete(f"{ROWS}/{row_id}"))
            Maintenance(server.registry).purge_if_due("m")
            needs_purge.append(server.registry.store.list_models()[0].needs_purge)
    assert needs_purge == [False, True]


def test_purge_redacts_cells_in_format1_notes(tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "format1" / "knn.db", tmp_path / "models")
    with InProcessServer(tmp_path) as server:
        model = server.registry.get_model("customers")
        note = Diagnostic("number_format", "Column 'spend' has the model's values such as '$12.50' and \"it's\".")
        purged = purging.erase_unused_values(replace(model.metadata, notes=(note,)), model.rows.statistics)
        assert purged.notes[0].message == "Column 'spend' has the model's values such as (erased) and (erased)."
        purging.purge_models(server.registry)
        assert not any(record.needs_purge for record in server.registry.store.list_models())
