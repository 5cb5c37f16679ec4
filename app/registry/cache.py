"""The loaded models of one process, bounded in size."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from app.registry.index_files import count_array_bytes
from app.registry.model_version import ModelVersion

OVERHEAD_BYTES_PER_MODEL = 64 * 1024
BYTES_PER_CATEGORY = 200


class _Entry(NamedTuple):
    model: ModelVersion
    byte_count: int


class ModelCache:
    """A thread-safe LRU cache of the newest loaded version of each model. It always keeps the last one added."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, name: str, min_version: int = 0) -> ModelVersion | None:
        """Return the model if it is cached at `min_version` or later. It takes no lock."""
        try:
            self._entries.move_to_end(name)
            model = self._entries[name].model
        except KeyError:
            return None
        return model if model.record.version >= min_version else None

    def put(self, model: ModelVersion) -> None:
        """Cache `model` unless a later version is cached, and evict the least recently used models."""
        entry = _Entry(model, _estimate_bytes(model))
        with self._lock:
            if self.get(model.name, model.version + 1):
                return
            self._entries[model.name] = entry
            total_bytes = sum(each.byte_count for each in list(self._entries.values()))
            while total_bytes > self._max_bytes and len(self._entries) > 1:
                _, evicted = self._entries.popitem(last=False)
                total_bytes -= evicted.byte_count

    def evict(self, model: ModelVersion) -> None:
        """Remove `model`, unless another version has replaced it."""
        with self._lock:
            if (entry := self._entries.get(model.name)) and entry.model is model:
                del self._entries[model.name]

    def list_models(self) -> list[ModelVersion]:
        with self._lock:
            return [entry.model for entry in list(self._entries.values())]


def _estimate_bytes(model: ModelVersion) -> int:
    category_count = sum(map(len, model.fitted.encoder.vocabularies.values()))
    metadata_bytes = model.metadata.byte_count + BYTES_PER_CATEGORY * category_count
    return OVERHEAD_BYTES_PER_MODEL + metadata_bytes + count_array_bytes(model.rows)
