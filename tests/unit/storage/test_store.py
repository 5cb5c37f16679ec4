"""The guarantees of the store on every backend."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import ConflictError, NotFoundError, PreconditionFailedError
from app.storage import IdempotencyRecord, Lease
from tests.unit.storage.tables import (
    append_row,
    apply_changes,
    change_rows,
    create_model,
    list_segments,
    make_rows,
    make_segment,
    parametrize_backends,
    read_rows,
    write_rows,
)


def test_write_rows_updates_record(store):
    created = create_model(store, make_rows(3))
    changed = change_rows(store, make_rows(2, 3), [0])
    assert changed == replace(created, version=2, row_count=4, next_id=5, changed_row_count=3, removal_version=2)
    assert store.list_models() == [changed]


def test_write_rows_counts_unlabeled_rows(store):
    create_model(store, make_rows(3))
    change_rows(store, make_rows(4, 2), unlabeled_ids=np.array([2, 3, 4]))
    record = change_rows(store, make_rows(1, 3), [4])
    assert record.row_count == 4
    assert record.unlabeled_row_count == 1
    with store.begin_read("m") as snapshot:
        assert snapshot.list_unlabeled_ids().tolist() == [2]


def test_append_needs_no_purge(store):
    create_model(store, make_rows(3))
    assert not append_row(store).needs_purge


def test_write_fit_replaces_metadata_and_category_additions(store):
    create_model(store, make_rows(3))
    source = change_rows(store, make_rows(1, 3), category_additions=b"added")
    with store.begin_edit("m") as transaction:
        assert transaction.read_category_additions() == [b"added"]
        assert transaction.read_category_additions(after_version=2) == []
        record = transaction.write_fit(b"new", b"new summary", source=source)
    assert record.fit_version == 3
    assert record.changed_row_count == 0
    with store.begin_read("m") as snapshot:
        assert snapshot.record == record
        assert snapshot.read_metadata() == b"new"
        assert snapshot.read_category_additions() == []


def test_write_fit_after_concurrent_purge_needs_another_purge(store):
    source = create_model(store, make_rows(3))
    change_rows(store, deleted_ids=[0])
    with store.begin_edit("m") as transaction:
        transaction.finish_purge(2, None, bytes)
    assert not store.list_models()[0].needs_purge
    with store.begin_edit("m") as transaction:
        assert transaction.write_fit(b"new", b"", source=source).needs_purge


def test_create_existing_name_is_conflict(store):
    create_model(store, make_rows(3))
    with pytest.raises(ConflictError, match="replace"):
        create_model(store, make_rows(1))


def test_version_never_repeats_under_one_name(store):
    create_model(store, make_rows(3))
    assert create_model(store, make_rows(2), replace=True).version == 2
    store.delete_model("m")
    assert store.get_version("m") is None
    assert create_model(store, make_rows(1)).version == 3


def test_unexpected_version_changes_nothing(store):
    with pytest.raises(PreconditionFailedError, match="does not exist"):
        create_model(store, make_rows(3), expected_version=1)
    record = create_model(store, make_rows(3))
    with pytest.raises(PreconditionFailedError, match="is at version 1"):
        create_model(store, make_rows(1), replace=True, expected_version=2)
    with pytest.raises(PreconditionFailedError):
        store.delete_model("m", expected_version=2)
    assert store.list_models() == [record]


def test_unknown_model_is_not_found(store):
    for operation in (read_rows, change_rows, lambda store: store.delete_model("m")):
        with pytest.raises(NotFoundError, match="'m'"):
            operation(store)


def test_names_may_be_any_text(store):
    names = ["企鹅", "a", "A", "a ", "nul\0", "\ud800", "'; DROP TABLE knn_models; --", "../x", "é" * 9000]
    for row_count, name in enumerate(names, 1):
        create_model(store, make_rows(row_count), name)
    assert [record.name for record in store.list_models()] == sorted(names)
    assert [len(read_rows(store, name)) for name in names] == list(range(1, len(names) + 1))


def test_caller_exception_rolls_back_and_propagates(store):
    def iterate_segments():
        yield make_segment(make_rows(9))
        raise OSError("from the caller")

    record = create_model(store, make_rows(3))
    with pytest.raises(OSError, match="caller"):
        create_model(store, make_rows(9), segments=iterate_segments(), replace=True)
    assert store.list_models() == [record]
    assert read_rows(store) == make_rows(3)


def test_uncommitted_write_is_invisible_to_its_own_thread(store):
    create_model(store, make_rows(3))
    with store.begin_edit("m") as transaction:
        write_rows(transaction, deleted_ids=[1])
        assert store.get_version("m") == 1
        assert read_rows(store) == make_rows(3)
    assert store.get_version("m") == 2


def test_snapshot_outlives_replacement(store):
    create_model(store, make_rows(3))
    with store.begin_read("m") as snapshot:
        create_model(store, make_rows(1), replace=True)
        assert apply_changes(snapshot.read_changes()) == make_rows(3)
    assert read_rows(store) == make_rows(1)


def test_open_upload_does_not_block_reader(store):
    def iterate_segments():
        yield make_segment(make_rows(9))
        assert executor.submit(read_rows, store).result(20) == make_rows(3)

    create_model(store, make_rows(3))
    with ThreadPoolExecutor() as executor:
        create_model(store, make_rows(9), segments=iterate_segments(), replace=True)
    assert read_rows(store) == make_rows(9)


def test_segments_of_uneven_rows_stay_within_limit(open_store):
    store = open_store(max_segment_bytes=4000)
    create_model(store, make_rows(500) | make_rows(20, 500, "long" * 200))
    assert max(entry.byte_count for entry in list_segments(store)) < 5000


def test_read_rows_returns_latest_values_of_existing_ids(store):
    create_model(store, make_rows(9))
    change_rows(store, make_rows(1, 4, "new"), [5])
    with store.begin_read("m") as snapshot:
        rows = apply_changes(snapshot.read_rows(np.array([2, 4, 5, 20])))
    assert rows == make_rows(1, 2) | make_rows(1, 4, "new")


def test_keys_resolve_to_ids_of_their_model(store):
    keys = ["nul\0", "é" * 9000, *map(str, range(6000))]
    for name in ("m", "other"):
        create_model(store, make_rows(1), name)
    with store.begin_edit("m") as transaction:
        transaction.insert_keys(keys, 2**40 + np.arange(len(keys)))
    with store.begin_edit("m") as transaction:
        transaction.delete_keys(["5999"])
    with store.begin_read("m") as snapshot:
        assert snapshot.resolve_keys(keys).tolist() == [*range(2**40, 2**40 + len(keys) - 1), -1]
    with store.begin_read("other") as snapshot:
        assert snapshot.resolve_keys(["0"]).tolist() == [-1]


@pytest.mark.parametrize(("age_hours", "is_retained"), [(24, True), (26, False)])
def test_idempotency_record_expires_after_one_day(store, monkeypatch, age_hours, is_retained):
    record = IdempotencyRecord(b"digest", b"response")
    create_model(store, make_rows(3))
    with store.begin_edit("m") as transaction:
        transaction.save_idempotency_record("clé\0", record, quotes_values=False)
    later = time.time() + age_hours * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    store.compact("m")
    with store.begin_edit("m") as transaction:
        assert transaction.get_idempotency_record("clé\0") == (record if is_retained else None)


def test_finish_purge_redacts_only_responses_that_quote_values(store):
    create_model(store, make_rows(3))
    with store.begin_edit("m") as transaction:
        transaction.save_idempotency_record("plain", IdempotencyRecord(b"", b"text"), quotes_values=False)
        transaction.save_idempotency_record("quoting", IdempotencyRecord(b"", b"text"), quotes_values=True)
    with store.begin_edit("m") as transaction:
        transaction.finish_purge(1, None, bytes.upper)
    with store.begin_edit("m") as transaction:
        assert transaction.get_idempotency_record("plain").response == b"text"
        assert transaction.get_idempotency_record("quoting").response == b"TEXT"


def test_evaluation_is_saved_only_for_current_version(store):
    first = create_model(store, make_rows(3))
    store.save_evaluation(first, b"first")
    assert store.get_evaluation("m", 1) == b"first"
    append_row(store)
    store.save_evaluation(first, b"late")
    assert store.get_evaluation("m", 1) is None


def test_lease_is_acquired_once_until_released(store):
    leases = [Lease(model_name="m", task="fit", owner=str(owner), started_at=1) for owner in range(6)]
    with ThreadPoolExecutor(6) as executor:
        assert sum(executor.map(lambda lease: store.leases.acquire(lease, 600), leases)) == 1
    (holder,) = store.leases.list_active("m", "fit")
    store.leases.renew(holder, 0)
    assert store.leases.acquire(leases[0], 600)


def test_expired_lease_can_be_acquired(store, monkeypatch):
    lease = Lease(model_name="m", task="fit", owner="killed", started_at=1)
    store.leases.acquire(lease, 600)
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert store.leases.acquire(replace(lease, owner="survivor"), 600)


def test_concurrent_edits_and_compactions_lose_no_row(store):
    def append_and_verify(_):
        append_row(store)
        store.compact("m")
        with store.begin_read("m") as snapshot:
            assert apply_changes(snapshot.read_changes()) == make_rows(snapshot.record.row_count)

    create_model(store, make_rows(1))
    with ThreadPoolExecutor(12) as executor:
        list(executor.map(append_and_verify, range(36)))
    assert read_rows(store) == make_rows(37)


@parametrize_backends("sqlite", "postgres")
def test_simultaneous_first_starts_create_model_once(open_store):
    def start_and_create(_):
        barrier.wait()
        try:
            return create_model(open_store(), make_rows(1)).version
        except ConflictError:
            return 0

    barrier = threading.Barrier(6)
    with ThreadPoolExecutor(6) as executor:
        assert sorted(executor.map(start_and_create, range(6))) == [0, 0, 0, 0, 0, 1]


@parametrize_backends("memory")
def test_memory_backend_writes_no_file(store, tmp_path):
    create_model(store, make_rows(3))
    assert not list(tmp_path.iterdir())
