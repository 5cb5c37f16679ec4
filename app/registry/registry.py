"""The stored models, and the versions of them that this process has loaded.

The database is the source of truth. A loaded model is checked against the stored version on every request, and is
brought up to date from the log.
"""

import threading
import time
from dataclasses import replace
from weakref import WeakValueDictionary

from app.core.errors import InvalidInputError, NotFoundError, ShardsNotReadyError
from app.core.progress import ProgressCallback, ignore_progress
from app.model import LocalRowStore
from app.registry.background import BackgroundTasks, ModelTask
from app.registry.cache import ModelCache
from app.registry.limits import RegistryLimits
from app.registry.loader import ModelLoader, release_memory
from app.registry.metadata import MetadataReader, ModelMetadata
from app.registry.model_version import ModelVersion
from app.settings import Settings
from app.storage import ModelRecord, Snapshot, Store, make_unknown_model_error

SHARD_LOAD_TIMEOUT_SECONDS = 600
SHARD_POLL_SECONDS = 1


class ModelRegistry:
    """Connects a store, a loader and a cache. It is thread-safe, and closes the store and the loader."""

    def __init__(
        self,
        settings: Settings,
        limits: RegistryLimits,
        store: Store,
        metadata_reader: MetadataReader,
        loader: ModelLoader,
    ) -> None:
        self.settings = settings
        self.limits = limits
        self.store = store
        self._metadata_reader = metadata_reader
        self._loader = loader
        self._cache = ModelCache(settings.cache_bytes)
        self._tasks = BackgroundTasks("index")
        self._load_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._load_locks_lock = threading.Lock()

    def close(self) -> None:
        self._tasks.close()
        self.store.close()
        self._loader.close()

    def resolve_version(self, name: str | None) -> tuple[str, int]:
        """Return the name and stored version of that model, or for None of the only model."""
        versions = self.store.get_versions(name)
        if len(versions) == 1:
            return versions.popitem()
        if name is not None:
            raise make_unknown_model_error(name)
        if not versions:
            raise NotFoundError("no_models", "There is no model yet. Upload a table with POST /models.")
        message = "There are several models, so 'model' must name one. GET /models lists them."
        raise InvalidInputError("model_needed", message, field="model")

    def get_cached_model(self, name: str, min_version: int = 0) -> ModelVersion | None:
        """Return the model if it is loaded at `min_version` or later. It never blocks."""
        return self._cache.get(name, min_version)

    def get_model(self, name: str | None) -> ModelVersion:
        """Return the stored version of that model, or for None of the only model, loading it if needed."""
        name, version = self.resolve_version(name)
        if model := self._cache.get(name, version):
            return model
        with self._get_load_lock(name):
            return self._cache.get(name, version) or self._put(self._loader.load(name, self._cache.get(name)))

    def wait_for_model(self, name: str, progress: ProgressCallback = ignore_progress) -> ModelVersion:
        """As `get_model`, but wait for shards that are loading."""
        deadline = time.monotonic() + SHARD_LOAD_TIMEOUT_SECONDS
        while True:
            try:
                return self.get_model(name)
            except ShardsNotReadyError:
                if time.monotonic() > deadline:
                    raise
            progress("Loading the shards")
            time.sleep(SHARD_POLL_SECONDS)

    def read_metadata(self, snapshot: Snapshot) -> ModelMetadata:
        """Return the metadata of exactly this snapshot, without loading the model's rows."""
        model = self._cache.get(snapshot.record.name)
        return self._metadata_reader.read(snapshot, model.versioned_metadata if model else None)

    def is_sharded(self, record: ModelRecord) -> bool:
        return self._loader.is_sharded(record)

    def register_model(self, model: ModelVersion) -> None:
        """Take over a model that was just stored, so that its index is not built again."""
        if self._loader.is_sharded(model.record):
            self.schedule_task(self.get_model, model.name)
            return
        with self._get_load_lock(model.name):
            self._put(model)
        self.schedule_task(self._rebuild_index, model.name)  # writes the index file of a large model

    def evict_stale_models(self) -> None:
        """Release what belongs to models that any worker has deleted, replaced, purged or moved to shards."""
        models = self._cache.list_models()
        record_by_name = {record.name: record for record in self.store.list_models()}
        for model in models:
            record = record_by_name.get(model.name)
            if record is None or self._is_obsolete(model, record):
                self._cache.evict(model)
            elif record.version == model.version and record.metadata_revision != model.record.metadata_revision:
                self._refresh_metadata(model.name)
        self._metadata_reader.evict_stale_entries(record_by_name)
        self._loader.release_unused(self.store.list_models)
        release_memory()

    def schedule_task(self, task: ModelTask, name: str) -> None:
        """Run `task(name)` in the background, unless the same call is already pending."""
        self._tasks.schedule(task, name)

    def _is_obsolete(self, model: ModelVersion, record: ModelRecord) -> bool:
        has_moved_to_shards = self._loader.is_sharded(record) and isinstance(model.rows, LocalRowStore)
        return has_moved_to_shards or record.fit_id != model.record.fit_id

    def _get_load_lock(self, name: str) -> threading.RLock:
        with self._load_locks_lock:
            return self._load_locks.setdefault(name, threading.RLock())

    def _put(self, model: ModelVersion) -> ModelVersion:
        self._cache.put(model)
        if self._loader.needs_rebuild(model):
            self.schedule_task(self._rebuild_index, model.name)
        return model

    def _refresh_metadata(self, name: str) -> None:
        """A purge rewrites the metadata without creating a version, so no request would reload it."""
        with self._get_load_lock(name), self.store.begin_read(name) as snapshot:
            model = self._cache.get(name)
            if model and model.version == snapshot.record.version:
                self._cache.put(replace(model, record=snapshot.record, metadata=self.read_metadata(snapshot)))

    def _rebuild_index(self, name: str) -> None:
        """Build a new index while the old one serves requests, and then swap it in."""
        if (model := self._cache.get(name)) is None:
            return
        model = self._loader.rebuild(model)
        with self._get_load_lock(name):
            self._put(self._loader.load(name, model))
        release_memory()
