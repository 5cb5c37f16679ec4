"""One shard: a registry that loads the rows of one model within a range of ids. It runs as a Ray actor."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.errors import NotFoundError, ServiceError, ShardsNotReadyError
from app.model import LocalRowStore, RowBatch
from app.model.filters import ResolvedFilter
from app.model.labeled_index import Neighbors
from app.model.row_store import SearchOptions
from app.registry import (
    LocalModelLoader,
    MetadataReader,
    ModelRegistry,
    ModelVersion,
    RegistryLimits,
    apply_stored_changes,
)
from app.registry.metadata import decode_metadata
from app.search import warm_up
from app.settings import Settings
from app.sharding.messages import ShardLease, ShardStatus, make_model_changed_error
from app.storage import ModelRecord, Segment, StorageLimits, Store, open_database

LOAD_TIMEOUT_SECONDS = 5
MONITOR_INTERVAL_SECONDS = 2
# Lets requests finish that began before their model was replaced.
GRACE_PERIOD_SECONDS = 3
# After this long without a call, a lease's server is presumed dead, or the shard unused.
IDLE_TIMEOUT_SECONDS = 600


class _LeasedRows(NamedTuple):
    version: int
    rows: LocalRowStore
    last_used_at: float


class Shard:
    """The methods that take a lease are those of `RowStore`, at the leased version."""

    def __init__(self, settings: Settings, record: ModelRecord, id_range: range, terminate: Callable[[], None]) -> None:
        # Nothing here may fail, since Ray does not restart an actor whose constructor raised.
        self._settings = settings
        self._name = record.name
        self._fit_id = record.fit_id
        self._id_range = id_range
        self._leases: dict[str, _LeasedRows] = {}
        self._last_called_at = time.monotonic()
        self._last_renewed_at = time.monotonic()
        self._load_executor = ThreadPoolExecutor(1, "load")
        self._load_executor.submit(warm_up)
        self._load_executor.submit(self._load_model)
        self._closed = threading.Event()
        self._monitor_thread = threading.Thread(target=self._monitor, args=(terminate,), daemon=True)
        self._monitor_thread.start()

    def run[Result](self, call: Callable[[Shard], Result]) -> Result | ServiceError:
        """Return `call(self)`. A ServiceError is returned, since Ray would log a raised one and change its class."""
        self._last_called_at = time.monotonic()
        try:
            return call(self)
        except ServiceError as error:
            return error

    def close(self) -> None:
        """Release the threads and connections of a shard that is not a process of its own."""
        self._closed.set()
        self._monitor_thread.join()
        self._load_executor.shutdown()
        self._registry.close()

    def renew(self) -> None:
        self._last_renewed_at = time.monotonic()

    def release(self, key: str) -> None:
        self._leases.pop(key, None)

    def lease_latest_version(self, key: str) -> ShardStatus:
        model = self._get_latest_model()
        return self._lease(key, model.version, _get_local_rows(model))

    def apply_changes(self, lease: ShardLease, version: int, metadata: bytes, changes: Segment) -> ShardStatus:
        """Move a lease to `version`, whose encoded metadata is `metadata`. A lease on version 0 has no rows."""
        rows = self._get_leased_rows(lease) if lease.version else LocalRowStore()
        return self._lease(lease.key, version, apply_stored_changes(rows, changes, decode_metadata(metadata).fitted))

    def search(self, lease: ShardLease, queries: Float64Array, options: SearchOptions) -> Neighbors:
        return self._get_leased_rows(lease).search(np.array(queries), options)  # a writable copy, for numba

    def get_rows(self, lease: ShardLease, ids: Int64Array) -> RowBatch:
        return self._get_leased_rows(lease).get_rows(ids)

    def contains_id(self, lease: ShardLease, row_id: int) -> bool:
        return self._get_leased_rows(lease).contains_id(row_id)

    def get_ids_by_position(self, lease: ShardLease, positions: Int64Array) -> Int64Array:
        return self._get_leased_rows(lease).get_ids_by_position(positions)

    def find_ids(self, lease: ShardLease, resolved: ResolvedFilter) -> Int64Array:
        return self._get_leased_rows(lease).find_ids(resolved)

    @cached_property
    def _registry(self) -> ModelRegistry:
        store = Store(open_database(self._settings, StorageLimits()))
        metadata_reader = MetadataReader()
        limits = RegistryLimits()
        loader = LocalModelLoader(store, metadata_reader, limits, id_range=self._id_range)
        return ModelRegistry(self._settings, limits, store, metadata_reader, loader)

    def _load_model(self) -> ModelVersion:
        return self._registry.get_model(self._name)

    def _get_latest_model(self) -> ModelVersion:
        try:
            model = self._load_executor.submit(self._load_model).result(LOAD_TIMEOUT_SECONDS)
        except TimeoutError:
            message = "The model's shards are loading its rows. Try again shortly."
            raise ShardsNotReadyError("shards_loading", message) from None
        except NotFoundError:
            raise make_model_changed_error() from None
        if model.record.fit_id != self._fit_id:
            raise make_model_changed_error()
        return model

    def _get_leased_rows(self, lease: ShardLease) -> LocalRowStore:
        leased = self._leases.get(lease.key)
        # A restart loses the lease, which can be restored only if there has been no edit since.
        model = self._registry.get_cached_model(self._name) if leased else self._get_latest_model()
        if model and model.version == lease.version:
            rows = _get_local_rows(model)  # it may have been rebuilt, and then the old index can be freed
        elif leased and leased.version == lease.version:
            rows = leased.rows
        else:
            raise make_model_changed_error()
        self._leases[lease.key] = _LeasedRows(lease.version, rows, time.monotonic())
        return rows

    def _lease(self, key: str, version: int, rows: LocalRowStore) -> ShardStatus:
        self._leases[key] = _LeasedRows(version, rows, time.monotonic())
        if not rows.row_count:
            return ShardStatus(version)
        query_cost_ns = rows.estimate_cost_ns(1, 0)
        return ShardStatus(version, rows.statistics, query_cost_ns, rows.estimate_cost_ns(1, 1) - query_cost_ns)

    def _monitor(self, terminate: Callable[[], None]) -> None:
        """A shard terminates itself, since the server that deleted its model may have been killed."""
        while time.monotonic() - max(self._last_called_at, self._last_renewed_at) < IDLE_TIMEOUT_SECONDS:
            if self._closed.wait(MONITOR_INTERVAL_SECONDS):
                return
            for key, leased in list(self._leases.items()):
                if time.monotonic() - leased.last_used_at > IDLE_TIMEOUT_SECONDS:
                    self.release(key)
            with suppress(ServiceError):
                if time.monotonic() - self._last_called_at > GRACE_PERIOD_SECONDS and not self._is_fit_stored():
                    break
        terminate()

    def _is_fit_stored(self) -> bool:
        with suppress(NotFoundError), self._registry.store.begin_read(self._name) as snapshot:
            return snapshot.record.fit_id == self._fit_id
        return False


def _get_local_rows(model: ModelVersion) -> LocalRowStore:
    assert isinstance(model.rows, LocalRowStore)
    return model.rows
