"""Reads of one model inside one transaction."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
from sqlalchemy import Select, Table, select

from app.core.arrays import Int64Array
from app.core.errors import CorruptDataError
from app.storage import schema
from app.storage.backends.base import Execute
from app.storage.checksums import verify_checksum
from app.storage.errors import make_corrupt_model_error
from app.storage.records import ModelRecord, SegmentEntry
from app.storage.segments import Segment, apply_last_write_wins, decode_segment, merge_segments

# 128 bits of the hash, as hexadecimal text.
KEY_HASH_BYTES = 16
KEYS_PER_QUERY = 5000


def select_fields(table: Table) -> Select[Any]:
    """Select all columns but `model`, labeled with their names in code."""
    return select(*(column.label(column.key) for column in table.columns if column.key != "model"))


def parse_model_record(row: Any) -> ModelRecord:
    return ModelRecord(**row._asdict() | {"name": schema.decode_text(row.name)})


def hash_row_key(key: str) -> str:
    return schema.hash_text(key)[:KEY_HASH_BYTES].hex()


class Snapshot:
    """One consistent state of a model. `record` describes it."""

    def __init__(self, execute: Execute, record: ModelRecord) -> None:
        self.record = record
        self._execute = execute
        self._model_hash = schema.hash_text(record.name)

    def read_metadata(self) -> bytes:
        return bytes(self._read_blob(schema.METADATA_POSITION))

    def read_category_additions(self, after_version: int = 0) -> list[bytes]:
        """Return what later versions added to the metadata blob, oldest first."""
        table = schema.category_additions
        query = select(table.c.content).where(table.c.model == self._model_hash, table.c.version > after_version)
        return [bytes(self._verify(content)) for (content,) in self._execute(query.order_by(table.c.version))]

    def iterate_changes(self, after_version: int = 0, id_range: range | None = None) -> Iterator[Segment]:
        """Yield the net changes since `after_version`, one segment in memory at a time. No id occurs twice.

        Compaction may merge earlier changes into the result. Applying those again has no effect.

        Args:
            after_version: 0 yields every stored row.
            id_range: Restricts the changes to these ids.
        """
        segments = (self.read_segment(entry) for entry in reversed(self.list_segments(after_version, id_range)))
        if id_range is not None:
            segments = (segment.slice_by_id_range(id_range) for segment in segments)
        return apply_last_write_wins(segments, self.record.next_id)

    def read_changes(self, after_version: int = 0, id_range: range | None = None) -> Segment:
        """Return the result of `iterate_changes` as one segment."""
        return merge_segments(list(self.iterate_changes(after_version, id_range)))

    def read_rows(self, ids: Int64Array) -> Segment:
        """Return the stored rows among `ids`. It reads each segment whose id range contains one."""
        ids = np.sort(ids)
        segments = (
            self.read_segment(entry)
            for entry in reversed(self.list_segments())
            if ids.searchsorted(entry.first_id) < ids.searchsorted(entry.last_id, side="right")
        )
        segments = (segment.filter_rows(np.isin(segment.ids, ids)) for segment in segments)
        return merge_segments(list(apply_last_write_wins(segments, self.record.next_id)))

    def list_unlabeled_ids(self, among: Int64Array | None = None) -> Int64Array:
        """Return the ids of the rows without a label: all of them, or those in `among`."""
        table = schema.unlabeled_rows
        query = select(table.c.row_id).where(table.c.model == self._model_hash)
        if not self.record.unlabeled_row_count:
            queries = []
        elif among is None:
            queries = [query]
        else:
            batches = batched(among.tolist(), KEYS_PER_QUERY, strict=False)
            queries = [query.where(table.c.row_id.in_(batch)) for batch in batches]
        return np.array([row_id for each in queries for (row_id,) in self._execute(each)], np.int64)

    def resolve_keys(self, keys: Sequence[str]) -> Int64Array:
        """Return the id of the row with each key, or -1. Shape (len(keys),)."""
        table = schema.row_keys
        key_hashes = [hash_row_key(key) for key in keys]
        query = select(table.c.key_hash, table.c.row_id).where(table.c.model == self._model_hash)
        id_by_hash: dict[str, int] = {}
        for batch in batched(key_hashes, KEYS_PER_QUERY, strict=False):
            id_by_hash.update(self._execute(query.where(table.c.key_hash.in_(batch))))
        return np.array([id_by_hash.get(key_hash, -1) for key_hash in key_hashes], np.int64)

    def list_segments(self, after_version: int = 0, id_range: range | None = None) -> list[SegmentEntry]:
        """Return the entries of the segments after `after_version` that overlap `id_range`, oldest first."""
        table = schema.segments
        query = select_fields(table).where(table.c.model == self._model_hash, table.c.version > after_version)
        if id_range is not None:
            query = query.where(table.c.first_id < id_range.stop, table.c.last_id >= id_range.start)
        return [SegmentEntry(**row._asdict()) for row in self._execute(query.order_by(table.c.position))]

    def read_segment(self, entry: SegmentEntry) -> Segment:
        if entry.last_id >= self.record.next_id:
            raise make_corrupt_model_error(self.record.name)
        return decode_segment(self._read_blob(entry.position))

    def _read_blob(self, position: int) -> memoryview:
        table = schema.blobs
        query = select(table.c.content).where(table.c.model == self._model_hash, table.c.position == position)
        try:
            rows = self._execute(query)
        except CorruptDataError:
            rows = []
        return self._verify(rows[0].content if rows else None)

    def _verify(self, blob: object) -> memoryview:
        content = verify_checksum(blob)
        if content is None:
            raise make_corrupt_model_error(self.record.name)
        return content
