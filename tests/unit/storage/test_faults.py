"""Failed statements, full disks, locks, corruption and outages give a clear error and keep the previous version."""

import itertools
import resource
import shutil
import sqlite3
import traceback
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import Engine, event

from app.core.errors import CorruptDataError, InvalidInputError, StorageFullError, UnavailableError
from app.storage import IdempotencyRecord, StorageLimits, Store, open_database, schema
from tests.support.in_process import make_settings
from tests.unit.storage.tables import (
    append_row,
    apply_changes,
    change_rows,
    create_model,
    make_rows,
    make_segment,
    parametrize_backends,
    read_rows,
    write_rows,
)


class InjectedError(Exception):
    pass


@contextmanager
def listen_to_engines(listener, *event_names):
    for name in event_names:
        event.listen(Engine, name, listener)
    try:
        yield
    finally:
        for name in event_names:
            event.remove(Engine, name, listener)


def fail_at_step(step):
    """Fail the statement or commit with index `step`."""
    steps = itertools.count()

    def fail(*_):
        if next(steps) == step:
            raise InjectedError

    return listen_to_engines(fail, "before_cursor_execute", "commit")


@contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_state(store):
    with store.begin_edit("m") as transaction:
        return {
            "version": store.get_version("m"),
            "record": transaction.record,
            "metadata": transaction.read_metadata(),
            "categories": transaction.read_category_additions(),
            "rows": apply_changes(transaction.read_changes()),
            "key_ids": transaction.resolve_keys(["key"]).tolist(),
            "idempotency_record": transaction.get_idempotency_record("key"),
        }


def edit_every_table(store):
    with store.begin_edit("m") as transaction:
        write_rows(transaction, make_rows(2, 4, "new"), [0], category_additions=b"new")
        transaction.insert_keys(["key"], np.array([5]))
        transaction.save_idempotency_record("key", IdempotencyRecord(b"digest", b"response"), quotes_values=False)


def refit_with_new_rows(store):
    with store.begin_edit("m") as transaction:
        transaction.write_fit(b"new", b"new", source=transaction.record, rows=make_segment(make_rows(3, word="new")))


@pytest.fixture
def enable_engine_events():
    """SQLAlchemy emits events only for connections that were made while a listener existed."""
    with listen_to_engines(lambda *_: None, "commit"):
        yield


def test_failure_at_any_step_rolls_back(enable_engine_events, store):
    create_model(store, make_rows(5))
    for operation in (
        edit_every_table,
        lambda store: store.purge_segments("m"),
        refit_with_new_rows,
        lambda store: create_model(store, make_rows(2), replace=True),
        lambda store: store.delete_model("m"),
    ):
        expected = read_state(store)
        for step in itertools.count():
            try:
                with fail_at_step(step):
                    operation(store)
                break
            except InjectedError:
                assert read_state(store) == expected
        assert step > 5
    assert store.list_models() == []


@parametrize_backends("sqlite")
@pytest.mark.parametrize("row_count", [1500, 6000], ids=["at_commit", "before_commit"])
def test_file_size_limit_rolls_back(store, row_count):
    create_model(store, make_rows(5))
    expected = read_state(store)
    large_rows = make_rows(row_count, word="x" * 1000)
    with limit_file_size(2**20):
        with pytest.raises(StorageFullError, match="nothing was changed"):
            create_model(store, large_rows, replace=True)
        assert read_state(store) == expected
        append_row(store)
    assert create_model(store, large_rows, replace=True).version == 3


@parametrize_backends("sqlite")
def test_write_that_fits_only_wal_is_rejected(settings, store, monkeypatch):
    create_model(store, make_rows(5))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=6 * 2**20))
    with pytest.raises(StorageFullError):
        change_rows(store, make_rows(3000, 5, "x" * 1000))
    assert read_rows(store) == make_rows(5)
    assert (settings.data_dir / "knn.db-wal").stat().st_size == 0


@parametrize_backends("sqlite")
def test_page_limit_rolls_back(store):
    def limit_pages(connection):
        connection.connection.execute("PRAGMA max_page_count = 40")

    create_model(store, make_rows(5))
    expected = read_state(store)
    with listen_to_engines(limit_pages, "engine_connect"), pytest.raises(StorageFullError):
        change_rows(store, make_rows(2000, 5, "x" * 1000))
    assert read_state(store) == expected
    assert store.check() == []


def test_write_lock_times_out(settings, open_store):
    store = open_store(lock_timeout_seconds=0.1)
    other_store = store if settings.memory else open_store(lock_timeout_seconds=0.1)
    create_model(store, make_rows(5))
    with store.begin_edit("m"), pytest.raises(UnavailableError, match="locked"):
        append_row(other_store)
    append_row(store)
    assert read_rows(store) == make_rows(6)


@parametrize_backends("sqlite")
def test_lock_of_other_program_blocks_only_writes(settings, open_store):
    store = open_store(lock_timeout_seconds=0.1)
    create_model(store, make_rows(5))
    with closing(sqlite3.connect(settings.data_dir / "knn.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match="locked"):
            append_row(store)
        assert read_rows(store) == make_rows(5)


@pytest.mark.parametrize("position", [schema.METADATA_POSITION, 1])
def test_corrupt_blob_affects_only_its_model(settings, position):
    blobs = schema.blobs
    is_target = (blobs.c.model == schema.hash_text("m")) & (blobs.c.position == position)
    database = open_database(settings, StorageLimits())
    with closing(Store(database)) as store:
        create_model(store, make_rows(5), "other")
        for statement in (
            blobs.update().values(content=bytes(4)),
            blobs.update().values(content=b"junk!"),
            blobs.delete(),
        ):
            create_model(store, make_rows(2), replace=True)
            assert read_rows(store) == make_rows(2)
            with database.begin_write(b"") as execute:
                execute(statement.where(is_target))
            with pytest.raises(CorruptDataError, match="'m'"):
                read_state(store)
            assert read_rows(store, "other") == make_rows(5)
        store.delete_model("m")


@parametrize_backends("sqlite")
def test_corrupt_file_is_detected(settings):
    def open_store():
        return closing(Store(open_database(settings, StorageLimits())))

    with open_store() as store:
        create_model(store, make_rows(5000))
    path = settings.data_dir / "knn.db"
    content = path.read_bytes()

    path.write_bytes(content.replace(b"word4321", b"word4320"))
    with open_store() as store, pytest.raises(CorruptDataError, match="'m'"):
        read_rows(store)

    path.write_bytes(content[:-50_000] + bytes(50_000))
    with open_store() as store:
        assert store.check()
        with pytest.raises(CorruptDataError, match="'m'"):
            read_rows(store)

    path.write_bytes(b"not a database" + content)
    with pytest.raises(CorruptDataError, match="backup"):
        open_store()


def test_unusable_data_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match=r"file.*--data-dir"):
        open_database(make_settings(tmp_path / "file"), StorageLimits())


@parametrize_backends("postgres")
def test_store_reconnects_after_postgres_outage(store, postgres):
    def stop_during_edit():
        with store.begin_edit("m") as transaction:
            write_rows(transaction, deleted_ids=[0])
            postgres.stop()

    create_model(store, make_rows(5))
    expected = read_state(store)
    postgres.restart()
    assert read_state(store) == expected
    try:
        for operation in (stop_during_edit, store.ping, store.list_models, lambda: append_row(store)):
            with pytest.raises(UnavailableError, match="PostgreSQL"):
                operation()
    finally:
        postgres.start()
    assert read_state(store) == expected


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("password", "error_class"), [("hunter2", UnavailableError), ("hunter2%zz", InvalidInputError)]
)
def test_connection_error_omits_password(postgres, tmp_path, password, error_class):
    settings = make_settings(tmp_path, database_url=postgres.create_database().replace(postgres.password, password))
    with pytest.raises(error_class, match="KNN_DATABASE_URL") as caught:
        open_database(settings, StorageLimits())
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
