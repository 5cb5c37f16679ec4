"""Writes to one model inside one transaction."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from itertools import batched

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Table, func, select, text

from app.core.arrays import Int64Array
from app.storage import schema
from app.storage.backends.base import Execute
from app.storage.checksums import append_checksum
from app.storage.limits import StorageLimits
from app.storage.records import IdempotencyRecord, ModelRecord, SegmentEntry
from app.storage.segments import NO_IDS, Segment, encode_segment, split_segment
from app.storage.snapshot import KEYS_PER_QUERY, Snapshot, hash_row_key

KEYS_PER_INSERT = 50_000
# One statement per batch, on both databases: a statement per key would dominate the upload of a large table.
_INSERT_KEYS = text(
    "INSERT INTO knn_keys (model, key_hash, row_id) "
    "SELECT :model, key, CAST(CAST(value AS TEXT) AS BIGINT) FROM json_each(:id_by_hash)"
)
_INSERT_UNLABELED_IDS = text(
    "INSERT INTO knn_unlabeled (model, row_id) SELECT :model, CAST(key AS BIGINT) FROM json_each(:ids)"
)


class WriteTransaction(Snapshot):
    """Holds the write lock of one model.

    `record` keeps the state from before the transaction. Do all reads before the writes that they would see: the
    memory backend defers writes until the commit. Call at most one of `write_rows`, `write_fit` and `finish_purge`.
    """

    def __init__(self, execute: Execute, record: ModelRecord, limits: StorageLimits) -> None:
        super().__init__(execute, record)
        self.limits = limits

    def write_rows(
        self, changes: Segment, *, unlabeled_ids: Int64Array = NO_IDS, category_additions: bytes | None = None
    ) -> ModelRecord:
        """Create the next version by changing rows, and return its record.

        Args:
            changes: Ids below `record.next_id` must be those of stored rows.
            unlabeled_ids: The written rows that have no label.
            category_additions: What `Snapshot.read_category_additions` returns for this version.
        """
        version = self.record.version + 1
        affected_ids = changes.affected_ids
        removed_ids = np.sort(affected_ids[affected_ids < self.record.next_id])
        removed_unlabeled_ids = self.list_unlabeled_ids(removed_ids)
        for batch in batched(removed_unlabeled_ids.tolist(), KEYS_PER_QUERY, strict=False):
            self._delete(schema.unlabeled_rows, schema.unlabeled_rows.c.row_id.in_(batch))
        self.insert_unlabeled_ids(unlabeled_ids)
        unlabeled_increase = len(unlabeled_ids) - len(removed_unlabeled_ids)
        self._count_dead_rows(removed_ids)
        self._append_segments([changes], version, self._get_last_position())
        if category_additions is not None:
            self._insert(schema.category_additions, version=version, content=append_checksum(category_additions))
        self._delete(schema.evaluations)
        return self._update_record(
            version=version,
            row_count=self.record.row_count + len(changes.ids) - len(removed_ids) - unlabeled_increase,
            unlabeled_row_count=self.record.unlabeled_row_count + unlabeled_increase,
            next_id=max(self.record.next_id, int(changes.ids.max(initial=-1)) + 1),
            changed_row_count=self.record.changed_row_count + len(affected_ids),
            removal_version=version if len(removed_ids) else self.record.removal_version,
        )

    def write_fit(
        self,
        metadata: bytes,
        summary: bytes,
        *,
        source: ModelRecord,
        rows: Segment | None = None,
        unlabeled_ids: Int64Array = NO_IDS,
    ) -> ModelRecord:
        """Create the next version from a refit, and return its record.

        Args:
            metadata: Replaces the metadata blob and all category additions.
            summary: Replaces the summary.
            source: The record of the version whose rows were fitted.
            rows: Replaces all stored rows, if the columns changed.
            unlabeled_ids: The ids in `rows` that have no label.
        """
        version = self.record.version + 1
        row_count = self.record.row_count
        unlabeled_row_count = self.record.unlabeled_row_count
        if rows is not None:
            unlabeled_row_count = len(unlabeled_ids)
            row_count = len(rows.ids) - unlabeled_row_count
            for table in (schema.segments, schema.blobs, schema.unlabeled_rows):
                self._delete(table)
            self.insert_unlabeled_ids(unlabeled_ids)
            self._append_segments([rows], version, schema.METADATA_POSITION)
        self._replace_metadata(metadata)
        return self._update_record(
            version=version,
            fit_version=version,
            metadata_revision=self.record.metadata_revision + 1,
            summary=summary,
            row_count=row_count,
            unlabeled_row_count=unlabeled_row_count,
            fitted_row_count=source.row_count if rows is None else row_count,
            changed_row_count=self.record.changed_row_count - source.changed_row_count,
            # The new metadata may hold values of rows that were removed during the fit.
            purged_version=min(self.record.purged_version, source.version),
        )

    def write_model(self, metadata: bytes, segments: Iterable[Segment]) -> None:
        """Store a new model, which `record` describes."""
        self._replace_metadata(metadata)
        self._append_segments(segments, self.record.version, schema.METADATA_POSITION)
        self._insert(schema.models, **asdict(self.record) | {"name": schema.encode_text(self.record.name)})

    def finish_purge(self, purged_version: int, metadata: bytes | None, redact: Callable[[bytes], bytes]) -> None:
        """Record that the segments hold no value removed up to `purged_version`, without creating a version.

        Args:
            purged_version: The `removal_version` from before `Store.purge_segments`.
            metadata: Replaces the metadata blob and all category additions, unless it is None.
            redact: Removes row values from the response of an idempotency record.
        """
        table = schema.idempotency_records
        quotes_values = (table.c.model == self._model_hash) & (table.c.quotes_values == 1)
        for key_hash, response in self._execute(select(table.c.key_hash, table.c.response).where(quotes_values)):
            statement = table.update().where(table.c.model == self._model_hash, table.c.key_hash == key_hash)
            self._execute(statement, {"response": redact(response), "quotes_values": 0})
        metadata_revision = self.record.metadata_revision
        if metadata is not None:
            self._replace_metadata(metadata)
            metadata_revision += 1
        self._update_record(purged_version=purged_version, metadata_revision=metadata_revision)

    def insert_keys(self, keys: Iterable[str], ids: Int64Array) -> None:
        """Map new, distinct keys to `ids`, which has one id per key."""
        # Sorted, so that each page of the primary key is written once.
        pairs = sorted(zip(map(hash_row_key, keys), ids.tolist(), strict=True))
        for batch in batched(pairs, KEYS_PER_INSERT, strict=False):
            id_by_hash = msgspec.json.encode(dict(batch)).decode()
            self._execute(_INSERT_KEYS, {"model": self._model_hash, "id_by_hash": id_by_hash})

    def insert_unlabeled_ids(self, ids: Int64Array) -> None:
        """Record which rows of `write_model` have no label."""
        for batch in batched(ids.tolist(), KEYS_PER_INSERT, strict=False):
            ids_json = msgspec.json.encode(dict.fromkeys(batch)).decode()
            self._execute(_INSERT_UNLABELED_IDS, {"model": self._model_hash, "ids": ids_json})

    def delete_keys(self, keys: Iterable[str]) -> None:
        for batch in batched(map(hash_row_key, keys), KEYS_PER_QUERY, strict=False):
            self._delete(schema.row_keys, schema.row_keys.c.key_hash.in_(batch))

    def delete_all_keys(self) -> None:
        self._delete(schema.row_keys)

    def get_idempotency_record(self, key: str) -> IdempotencyRecord | None:
        table = schema.idempotency_records
        query = select(table.c.digest, table.c.response)
        rows = self._execute(query.where(table.c.model == self._model_hash, table.c.key_hash == schema.hash_text(key)))
        return IdempotencyRecord(*rows[0]) if rows else None

    def save_idempotency_record(self, key: str, record: IdempotencyRecord, *, quotes_values: bool) -> None:
        """Store the response to a request. If it `quotes_values` of rows, the next purge redacts it."""
        self._insert(
            schema.idempotency_records,
            key_hash=schema.hash_text(key),
            created_at=int(time.time()),
            digest=record.digest,
            response=record.response,
            quotes_values=int(quotes_values),
        )

    def replace_segments(self, entries: Sequence[SegmentEntry], segment: Segment) -> None:
        """Replace consecutive segments with one, which takes the position and version of the last."""
        for table in (schema.segments, schema.blobs):
            self._delete(table, table.c.position.between(entries[0].position, entries[-1].position))
        self._insert_segment(segment, entries[-1].version, entries[-1].position)

    def set_dead_row_count(self, entry: SegmentEntry, dead_row_count: int) -> None:
        table = schema.segments
        statement = table.update().where(table.c.model == self._model_hash, table.c.position == entry.position)
        self._execute(statement, {"dead_row_count": dead_row_count})

    def _update_record(self, **changes: int | bytes) -> ModelRecord:
        self._execute(schema.models.update().where(schema.models.c.model == self._model_hash), changes)
        return replace(self.record, **changes)  # type: ignore[arg-type]

    def _replace_metadata(self, metadata: bytes) -> None:
        self._delete(schema.category_additions)
        self._delete(schema.evaluations)
        self._delete(schema.blobs, schema.blobs.c.position == schema.METADATA_POSITION)
        self._insert(schema.blobs, position=schema.METADATA_POSITION, content=append_checksum(metadata))

    def _get_last_position(self) -> int:
        table = schema.segments
        query = select(func.max(table.c.position)).where(table.c.model == self._model_hash)
        return self._execute(query)[0][0] or schema.METADATA_POSITION

    def _append_segments(self, segments: Iterable[Segment], version: int, last_position: int) -> None:
        chunks = (chunk for segment in segments for chunk in split_segment(segment, self.limits.max_segment_bytes))
        for position, chunk in enumerate(chunks, last_position + 1):
            self._insert_segment(chunk, version, position)

    def _insert_segment(self, segment: Segment, version: int, position: int) -> None:
        affected_ids = segment.affected_ids
        if not len(affected_ids):
            return
        content = append_checksum(encode_segment(segment))
        entry = SegmentEntry(
            position=position,
            version=version,
            first_id=int(affected_ids.min()),
            last_id=int(affected_ids.max()),
            row_count=len(segment.ids),
            byte_count=len(content),
        )
        self._insert(schema.blobs, position=position, content=content)
        self._insert(schema.segments, **asdict(entry))

    def _count_dead_rows(self, removed_ids: Int64Array) -> None:
        """Charge each of `removed_ids` (ascending) to every segment whose id range contains it."""
        if not len(removed_ids):
            return
        for entry in self.list_segments(id_range=range(int(removed_ids[0]), int(removed_ids[-1]) + 1)):
            start, stop = np.searchsorted(removed_ids, [entry.first_id, entry.last_id + 1])
            if entry.row_count and stop > start:
                self.set_dead_row_count(entry, entry.dead_row_count + int(stop - start))

    def _insert(self, table: Table, **values: object) -> None:
        self._execute(table.insert(), {"model": self._model_hash, **values})

    def _delete(self, table: Table, *conditions: ColumnElement[bool]) -> None:
        self._execute(table.delete().where(table.c.model == self._model_hash, *conditions))
