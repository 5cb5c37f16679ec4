"""Builds model versions from the store."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from app.model import FittedModel, LocalRowStore
from app.registry.index_cache import IndexCache
from app.registry.index_files import count_array_bytes
from app.registry.labels import select_labeled_rows
from app.registry.limits import RegistryLimits
from app.registry.metadata import MetadataReader
from app.registry.model_version import ModelVersion
from app.storage import ModelRecord, Segment, Snapshot, Store

# Generous bounds, which only decide whether to look for an index file.
MAX_INDEX_BYTES_PER_CELL = 64
MAX_INDEX_BYTES_PER_ROW = 1024


class ModelLoader(Protocol):
    """Loads the stored version of a model, into this process or into shards."""

    def load(self, name: str, previous: ModelVersion | None) -> ModelVersion:
        """Return the stored version, reusing the index of `previous` if it has the same fit."""

    def rebuild(self, previous: ModelVersion) -> ModelVersion:
        """Return the stored version with its pending edits merged into one index, which is shared if large."""

    def needs_rebuild(self, model: ModelVersion) -> bool: ...

    def is_sharded(self, record: ModelRecord) -> bool: ...

    def release_unused(self, list_records: Callable[[], list[ModelRecord]]) -> None:
        """Release the files and shards of models that `list_records` no longer returns."""

    def close(self) -> None: ...


class LocalModelLoader:
    """A `ModelLoader` that holds rows in this process: all of them, or for a shard those in `id_range`."""

    def __init__(
        self,
        store: Store,
        metadata_reader: MetadataReader,
        limits: RegistryLimits,
        *,
        index_cache: IndexCache | None = None,
        id_range: range | None = None,
    ) -> None:
        self._store = store
        self._metadata_reader = metadata_reader
        self._limits = limits
        self._index_cache = index_cache
        self._id_range = id_range

    def load(self, name: str, previous: ModelVersion | None) -> ModelVersion:
        with self._store.begin_read(name) as snapshot:
            return self.load_snapshot(snapshot, previous)

    def load_snapshot(
        self, snapshot: Snapshot, previous: ModelVersion | None, *, rebuild: bool = False
    ) -> ModelVersion:
        record = snapshot.record
        metadata = self._metadata_reader.read(snapshot, previous.versioned_metadata if previous else None)
        rows = LocalRowStore()
        if previous and previous.record.fit_id == record.fit_id and isinstance(previous.rows, LocalRowStore):
            changes = snapshot.read_changes(previous.version, self._id_range)
            rows = apply_stored_changes(previous.rows, changes, metadata.fitted)
        if rows.base is None:
            rows = self._load_index_file(snapshot, metadata.fitted) or self._rebuild(snapshot, metadata.fitted, rows)
        elif rebuild:
            rows = self._rebuild(snapshot, metadata.fitted, rows)
        return ModelVersion(record, metadata, rows)

    def rebuild(self, previous: ModelVersion) -> ModelVersion:
        with self._store.begin_read(previous.name) as snapshot:
            return self.load_snapshot(snapshot, previous, rebuild=True)

    def needs_rebuild(self, model: ModelVersion) -> bool:
        return isinstance(model.rows, LocalRowStore) and self._has_too_many_edits(model.rows)

    def is_sharded(self, record: ModelRecord) -> bool:
        return False

    def release_unused(self, list_records: Callable[[], list[ModelRecord]]) -> None:
        if self._index_cache:
            self._index_cache.remove_stale_files(list_records)

    def close(self) -> None:
        pass

    def _has_too_many_edits(self, rows: LocalRowStore) -> bool:
        max_count = self._limits.max_pending_edit_count
        return rows.needs_rebuild if max_count is None else rows.pending_edit_count > max_count

    def _get_index_cache(self, record: ModelRecord, fitted: FittedModel) -> IndexCache | None:
        """Return the index cache if the model may be large enough for it."""
        cell_count = fitted.encoder.layout.width + len(fitted.encoder.schema.ignored)
        max_bytes = record.row_count * (MAX_INDEX_BYTES_PER_ROW + MAX_INDEX_BYTES_PER_CELL * cell_count)
        return self._index_cache if max_bytes >= self._limits.min_index_file_bytes else None

    def _load_index_file(self, snapshot: Snapshot, fitted: FittedModel) -> LocalRowStore | None:
        index_cache = self._get_index_cache(snapshot.record, fitted)
        latest = index_cache.load_latest(snapshot.record) if index_cache else None
        if latest is None:
            return None
        base, version = latest
        return apply_stored_changes(LocalRowStore(base), snapshot.read_changes(version), fitted)

    def _rebuild(self, snapshot: Snapshot, fitted: FittedModel, current_rows: LocalRowStore) -> LocalRowStore:
        index_cache = self._get_index_cache(snapshot.record, fitted)
        if index_cache is None:
            return self._build(snapshot, fitted, current_rows)
        with index_cache.lock_for_build(snapshot.record):
            rows = self._load_index_file(snapshot, fitted)
            if rows and not self._has_too_many_edits(rows):
                return rows
            rows = self._build(snapshot, fitted, current_rows)
            is_large = count_array_bytes(rows.base) > self._limits.min_index_file_bytes
            if rows.base and is_large and not rows.pending_edit_count:
                rows = replace(rows, base=index_cache.write_and_map(snapshot.record, rows.base))
        index_cache.remove_stale_files(self._store.list_models)  # the model may have been deleted meanwhile
        return rows

    def _build(self, snapshot: Snapshot, fitted: FittedModel, current_rows: LocalRowStore) -> LocalRowStore:
        if current_rows.base and not self._has_too_many_edits(current_rows):
            return current_rows
        stored = select_labeled_rows(snapshot.read_changes(id_range=self._id_range), fitted.encoder.schema)
        rows = fitted.encode_rows(stored.ids, stored.data) if len(stored.ids) else None
        del stored  # frees the Arrow table before the index is built
        return LocalRowStore.build(rows, fitted)


def apply_stored_changes(rows: LocalRowStore, changes: Segment, fitted: FittedModel) -> LocalRowStore:
    """Return `rows` after the result of `Snapshot.read_changes`."""
    changes = select_labeled_rows(changes, fitted.encoder.schema)
    upserts = fitted.encode_rows(changes.ids, changes.data) if len(changes.ids) else None
    return rows.apply_changes(upserts, changes.deleted_ids, fitted)


def release_memory() -> None:
    """Return freed memory to the system. Arrow's allocator and the C library's would otherwise keep their peaks."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
