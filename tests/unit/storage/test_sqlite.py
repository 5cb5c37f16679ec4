"""The SQLite data directory: permissions, purging, checkpoints, backups and several processes."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from app.core.errors import ConflictError, UnavailableError
from app.storage import StorageLimits, Store, open_database
from tests.support.in_process import find_files_containing, make_settings, wait_until
from tests.unit.storage.tables import (
    append_row,
    apply_changes,
    change_rows,
    create_model,
    list_segments,
    make_rows,
    parametrize_backends,
    read_rows,
    write_rows,
)

pytestmark = parametrize_backends("sqlite")

WRITER_SCRIPT = """
import sys, time
from pathlib import Path
from app.settings import Settings
from app.storage import StorageLimits, Store, open_database
from tests.unit.storage.tables import make_rows, write_rows

store = Store(open_database(Settings(data_dir=Path(sys.argv[1])), StorageLimits()))
while True:
    with store.begin_edit("m") as transaction:
        write_rows(transaction, make_rows(1, transaction.record.next_id))
        time.sleep(0.02)
    print(flush=True)
"""


@contextmanager
def run_continuous_writer(settings):
    """Run a process that holds the write lock almost all the time, and prints a line after each commit."""
    command = [sys.executable, "-c", WRITER_SCRIPT, settings.data_dir]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def get_wal_bytes(settings):
    return (settings.data_dir / "knn.db-wal").stat().st_size


def test_files_are_readable_only_by_owner(settings, store):
    create_model(store, make_rows(3))
    assert {path.stat().st_mode & 0o077 for path in [settings.data_dir, *settings.data_dir.iterdir()]} == {0}


def test_delete_model_purges_and_shrinks_files(settings, store):
    create_model(store, make_rows(30_000, word="secret"))
    create_model(store, make_rows(3000), "other")
    for row_id in range(20):
        record = change_rows(store, make_rows(1 + row_id * 40, row_id, "secret"), category_additions=b"secret")
        change_rows(store, make_rows(1, row_id), name="other")
    store.compact("m")
    store.save_evaluation(record, b"secret")
    assert find_files_containing(settings.data_dir, "secret")
    store.delete_model("m")
    wait_until(lambda: not find_files_containing(settings.data_dir, "secret"))
    assert (settings.data_dir / "knn.db").stat().st_size < 600_000
    assert read_rows(store, "other") == make_rows(3000)
    assert store.check() == []


def test_delete_model_purges_wal_after_last_reader_closes(settings, store):
    rows = make_rows(3000, word="secret")
    create_model(store, rows)
    with store.begin_read("m") as snapshot:
        store.delete_model("m")
        assert apply_changes(snapshot.read_changes()) == rows
    wait_until(lambda: not find_files_containing(settings.data_dir, "secret"))


def test_purge_of_first_row_in_segment_leaves_no_copy_in_previous_segment(settings, open_store):
    store = open_store(max_segment_bytes=3000)
    create_model(store, make_rows(200, 1000, "w"))
    row_id = list_segments(store)[1].first_id
    change_rows(store, deleted_ids=[row_id])
    assert find_files_containing(settings.data_dir, f"w{row_id}")
    store.purge_segments("m")
    store.request_checkpoint()
    wait_until(lambda: not find_files_containing(settings.data_dir, f"w{row_id}"))


def test_backup_holds_committed_state(store, tmp_path):
    create_model(store, make_rows(3))
    record = append_row(store)
    restored_settings = make_settings(tmp_path / "restored")
    restored_settings.data_dir.mkdir(parents=True)
    path = restored_settings.data_dir / "knn.db"
    with store.begin_edit("m") as transaction:
        write_rows(transaction, deleted_ids=[0])
        store.backup(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o077 == 0
    with closing(Store(open_database(restored_settings, StorageLimits()))) as restored:
        assert restored.list_models() == [record]
        assert read_rows(restored) == make_rows(4)


def test_backup_to_unusable_path_is_rejected(store, tmp_path):
    with pytest.raises(UnavailableError, match="absent"):
        store.backup(tmp_path / "absent" / "knn.db")
    with pytest.raises(ConflictError):
        store.backup(tmp_path)


@pytest.mark.slow
def test_write_lock_is_fair_between_processes(settings, store):
    create_model(store, make_rows(1))
    with run_continuous_writer(settings):
        versions = [append_row(store).version for _ in range(21)]
    # With SQLite's own backoff, the other process commits hundreds of times per turn of this one.
    assert versions[-1] - versions[0] < 20 * 10


@pytest.mark.slow
def test_commits_survive_sigkill(settings, store):
    create_model(store, make_rows(1))
    with run_continuous_writer(settings) as process:
        for _ in range(5):
            append_row(store)
        process.kill()
        acknowledged_count = 1 + 5 + 1 + len(process.stdout.readlines())
    assert read_rows(store) in (make_rows(acknowledged_count), make_rows(acknowledged_count + 1))


def test_large_wal_is_truncated_in_background(settings, open_store):
    store = open_store(max_wal_bytes=1000)
    create_model(store, make_rows(3000))
    wait_until(lambda: get_wal_bytes(settings) == 0)
    assert read_rows(store) == make_rows(3000)


def test_checkpoint_does_not_start_during_write_of_other_store(settings, open_store, monkeypatch):
    statements = []
    attempt_finished = threading.Event()

    class TracingConnection(sqlite3.Connection):
        def execute(self, statement, *parameters):
            statements.append(statement)
            return super().execute(statement, *parameters)

        def close(self):
            super().close()
            attempt_finished.set()

    writer = open_store()
    checkpointer = open_store()
    create_model(writer, make_rows(3))
    checkpointer.request_checkpoint()
    wait_until(lambda: get_wal_bytes(settings) == 0)
    append_row(writer)
    with writer.begin_edit("m"):
        connect = sqlite3.connect
        monkeypatch.setattr(
            sqlite3, "connect", lambda *args, **options: connect(*args, **options, factory=TracingConnection)
        )
        checkpointer.request_checkpoint()
        assert attempt_finished.wait(30)
        assert not any("wal_checkpoint" in statement for statement in statements)
    wait_until(lambda: get_wal_bytes(settings) == 0)
