"""The log compared with a dictionary, and the cost of compaction and purging."""

import random

from app.storage import transactions
from tests.unit.storage.tables import (
    append_row,
    apply_changes,
    change_rows,
    create_model,
    list_segments,
    make_rows,
    parametrize_backends,
    read_rows,
)


def record_written_row_counts(monkeypatch):
    row_counts = []
    encode_segment = transactions.encode_segment

    def count_and_encode(segment):
        row_counts.append(len(segment.ids))
        return encode_segment(segment)

    monkeypatch.setattr(transactions, "encode_segment", count_and_encode)
    return row_counts


def test_reader_at_any_version_catches_up_after_compaction_and_purge(open_store):
    store = open_store(max_segment_bytes=3000, uncompacted_segment_count=2)
    generator = random.Random(7)
    rows = make_rows(300)
    record = create_model(store, rows)
    history = {0: {}, record.version: rows}
    for step in range(70):
        old_ids = generator.sample(sorted(rows), generator.choice([0, 1, 2, 25]))
        updated_count = generator.randint(0, len(old_ids))
        deleted_ids = old_ids[updated_count:]
        upserts = make_rows(generator.choice([0, 0, 1, 3, 3, 150] if step % 5 == 0 else [0, 1]), record.next_id)
        for row_id in old_ids[:updated_count]:
            upserts[row_id] = generator.choice([0.5, 0.1, 2**24 + 1.0]), f"step{step}"
        record = change_rows(store, upserts, deleted_ids)
        rows = {row_id: row for row_id, row in (rows | upserts).items() if row_id not in deleted_ids}
        history[record.version] = rows
        if generator.random() < 0.4:
            generator.choice([store.compact, store.purge_segments])("m")
            with store.begin_read("m") as snapshot:
                assert snapshot.record == record
                for version in (0, *generator.choices(list(history), k=3)):
                    assert apply_changes(snapshot.read_changes(version), history[version]) == rows
                id_range = range(*sorted(generator.sample(range(record.next_id), 2)))
                expected = {row_id: rows[row_id] for row_id in id_range if row_id in rows}
                assert apply_changes(snapshot.read_changes(id_range=id_range)) == expected
    store.compact("m")
    store.purge_segments("m")
    assert len(list_segments(store)) < 30
    assert sum(entry.row_count for entry in list_segments(store)) == len(rows)


@parametrize_backends("memory")
def test_compaction_of_single_appends_rewrites_few_rows(store, monkeypatch):
    create_model(store, make_rows(20_000))
    written_row_counts = record_written_row_counts(monkeypatch)
    for append_count in range(1, 321):
        append_row(store)
        if append_count % 32 == 0:
            store.compact("m")
    assert len(list_segments(store)) < 16
    assert sum(written_row_counts) < 320 * 12
    assert read_rows(store) == make_rows(20_320)


@parametrize_backends("memory")
def test_purge_of_many_deletions_rewrites_their_segment_once(open_store, monkeypatch):
    store = open_store(max_segment_bytes=30_000)
    create_model(store, make_rows(10_000))
    first_row_count = list_segments(store)[0].row_count
    for row_id in range(20):
        change_rows(store, deleted_ids=[row_id])
    written_row_counts = record_written_row_counts(monkeypatch)
    store.purge_segments("m")
    store.purge_segments("m")
    assert written_row_counts == [first_row_count - 20]
