"""Stored models as loaded, immutable versions."""

from app.registry.index_cache import IndexCache
from app.registry.labels import find_unlabeled_ids, select_labeled_rows
from app.registry.limits import RegistryLimits
from app.registry.loader import LocalModelLoader, ModelLoader, apply_stored_changes, release_memory
from app.registry.metadata import MetadataReader, ModelMetadata
from app.registry.model_version import ModelVersion, count_cells_per_row
from app.registry.registry import ModelRegistry

__all__ = [
    "IndexCache",
    "LocalModelLoader",
    "MetadataReader",
    "ModelLoader",
    "ModelMetadata",
    "ModelRegistry",
    "ModelVersion",
    "RegistryLimits",
    "apply_stored_changes",
    "count_cells_per_row",
    "find_unlabeled_ids",
    "release_memory",
    "select_labeled_rows",
]
