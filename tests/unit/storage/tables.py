"""Stored tables as dictionaries that map an id to (number, word)."""

import numpy as np
import pyarrow as pa
import pytest

from app.storage import NO_DATA, NO_IDS, Segment


def list_backends(*names):
    return [
        pytest.param(name, marks=[pytest.mark.postgres, pytest.mark.slow] if name == "postgres" else [])
        for name in names
    ]


def parametrize_backends(*names):
    return pytest.mark.parametrize("settings", list_backends(*names), indirect=True)


def make_rows(row_count, start=0, word="word"):
    return {row_id: (row_id / 2, f"{word}{row_id}") for row_id in range(start, start + row_count)}


def make_segment(rows, deleted_ids=()):
    deleted_ids = np.array(deleted_ids, np.int64)
    if not rows:
        return Segment(NO_IDS, NO_DATA, deleted_ids)
    ids = sorted(rows)
    numbers = np.array([rows[row_id][0] for row_id in ids])
    if (numbers.astype(np.float32) == numbers).all():
        numbers = numbers.astype(np.float32)
    words = pa.array([rows[row_id][1] for row_id in ids], pa.string())
    return Segment(np.array(ids, np.int64), pa.table({"x": numbers, "word": words}), deleted_ids)


def create_model(store, rows, name="m", segments=None, **options):
    fields = {"summary": b"summary", "row_count": len(rows), "next_id": max(rows) + 1}
    with store.begin_create(name, **fields, **options) as transaction:
        transaction.write_model(b"metadata", segments or [make_segment(rows)])
    return transaction.record


def write_rows(transaction, rows=(), deleted_ids=(), **options):
    return transaction.write_rows(make_segment(rows, deleted_ids), **options)


def change_rows(store, rows=(), deleted_ids=(), name="m", **options):
    with store.begin_edit(name) as transaction:
        return write_rows(transaction, rows, deleted_ids, **options)


def append_row(store):
    with store.begin_edit("m") as transaction:
        return write_rows(transaction, make_rows(1, transaction.record.next_id))


def apply_changes(segment, initial_rows=()):
    assert (np.diff(segment.ids) > 0).all()
    assert not set(segment.ids) & set(segment.deleted_ids)
    rows = dict(initial_rows)
    values = [(row["x"], row["word"]) for row in segment.data.to_pylist()]
    rows.update(zip(segment.ids.tolist(), values, strict=True))
    for row_id in segment.deleted_ids.tolist():
        rows.pop(row_id, None)
    return rows


def read_rows(store, name="m"):
    with store.begin_read(name) as snapshot:
        return apply_changes(snapshot.read_changes())


def list_segments(store):
    with store.begin_read("m") as snapshot:
        return snapshot.list_segments()
