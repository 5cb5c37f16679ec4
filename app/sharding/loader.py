"""Loads large models into shards, and small ones into this process.

Every shard must respond at one version, but compaction prevents reading an earlier version from the log. So each
shard first follows the log by itself. Then this process opens one snapshot, which no shard can be ahead of, and sends
each shard the changes that it still lacks. No step waits for a writer.
"""

import math
import secrets
from collections.abc import Callable

from app.registry import LocalModelLoader, MetadataReader, ModelVersion
from app.registry.metadata import encode_metadata
from app.sharding.actor import Shard
from app.sharding.interface import ShardCluster, ShardGroup, get_shard_id_range, prepare_call
from app.sharding.messages import ModelChangedError, ShardLease, make_model_changed_error
from app.sharding.rows import ShardedRowStore
from app.storage import ModelRecord, Store

LEASE_KEY_BYTES = 8


class ShardedModelLoader:
    """A `ModelLoader` that shards every model with more than `rows_per_shard` rows."""

    def __init__(
        self,
        store: Store,
        metadata_reader: MetadataReader,
        local_loader: LocalModelLoader,
        cluster: ShardCluster,
        rows_per_shard: int,
    ) -> None:
        self._store = store
        self._metadata_reader = metadata_reader
        self._local_loader = local_loader
        self._cluster = cluster
        self._rows_per_shard = rows_per_shard

    def load(self, name: str, previous: ModelVersion | None) -> ModelVersion:
        try:
            return self._load_once(name, previous)
        except ModelChangedError:  # refitted or replaced while its shards were loading
            return self._load_once(name, None)

    def rebuild(self, previous: ModelVersion) -> ModelVersion:
        with self._store.begin_read(previous.name) as snapshot:
            if self.is_sharded(snapshot.record):
                return previous
            return self._local_loader.load_snapshot(snapshot, previous, rebuild=True)

    def needs_rebuild(self, model: ModelVersion) -> bool:
        return self._local_loader.needs_rebuild(model)

    def is_sharded(self, record: ModelRecord) -> bool:
        return record.row_count > self._rows_per_shard

    def release_unused(self, list_records: Callable[[], list[ModelRecord]]) -> None:
        self._cluster.retain_groups(list(filter(self.is_sharded, list_records())))
        self._local_loader.release_unused(list_records)

    def close(self) -> None:
        self._cluster.close()

    def _load_once(self, name: str, previous: ModelVersion | None) -> ModelVersion:
        with self._store.begin_read(name) as snapshot:
            if not self.is_sharded(snapshot.record):
                return self._local_loader.load_snapshot(snapshot, previous)
        group = self._cluster.get_shard_group(snapshot.record)
        lease_key = secrets.token_hex(LEASE_KEY_BYTES)
        try:
            return self._lease_shards(group, snapshot.record, lease_key, previous)
        except BaseException:
            group.release_lease(lease_key)
            raise

    def _lease_shards(
        self, group: ShardGroup, first_record: ModelRecord, lease_key: str, previous: ModelVersion | None
    ) -> ModelVersion:
        """Return the model at the version of `first_record`, or at a later one with the same fit."""
        lease_call = prepare_call(Shard.lease_latest_version, lease_key)
        statuses = group.call_shards(dict.fromkeys(self._list_shards(first_record), lease_call))
        with self._store.begin_read(first_record.name) as snapshot:
            record = snapshot.record
            if record.fit_id != first_record.fit_id:
                raise make_model_changed_error()
            metadata = self._metadata_reader.read(snapshot, previous.versioned_metadata if previous else None)
            shards = self._list_shards(record)
            versions = {shard: statuses[shard].version if shard in statuses else 0 for shard in shards}
            lagging_versions = {shard: version for shard, version in versions.items() if version != record.version}
            encoded_metadata = encode_metadata(metadata) if lagging_versions else b""
            calls = {}
            for shard, version in lagging_versions.items():
                changes = snapshot.read_changes(version, get_shard_id_range(shard, self._rows_per_shard))
                lease = ShardLease(lease_key, version)
                calls[shard] = prepare_call(Shard.apply_changes, lease, record.version, encoded_metadata, changes)
        statuses |= group.call_shards(calls)
        rows = ShardedRowStore(
            group,
            ShardLease(lease_key, record.version),
            [statuses[shard] for shard in shards],
            is_regression=metadata.fitted.encoder.is_regression,
        )
        return ModelVersion(record, metadata, rows)

    def _list_shards(self, record: ModelRecord) -> range:
        return range(math.ceil(record.next_id / self._rows_per_shard))
