"""The composition root: builds the registry with its store and loaders."""

from contextlib import suppress

from app.core.errors import InvalidInputError, ServiceError
from app.registry import IndexCache, LocalModelLoader, MetadataReader, ModelLoader, ModelRegistry, RegistryLimits
from app.settings import Settings
from app.sharding import ShardedModelLoader
from app.sharding.interface import ShardCluster
from app.storage import StorageLimits, Store, open_database


def open_registry(
    settings: Settings,
    *,
    limits: RegistryLimits | None = None,
    storage_limits: StorageLimits | None = None,
    cluster: ShardCluster | None = None,
) -> ModelRegistry:
    """Open the stored models that `settings` selects. The caller closes the registry.

    Args:
        settings: The database, the cache size and the Ray cluster.
        limits: Replaces the default thresholds, as does `storage_limits`.
        cluster: Replaces the Ray cluster.
    """
    limits = limits or RegistryLimits()
    if cluster is None and settings.ray_address:
        cluster = _create_ray_cluster(settings)
    store = Store(open_database(settings, storage_limits or StorageLimits()))
    metadata_reader = MetadataReader()
    index_cache = None if settings.memory else IndexCache(settings.data_dir / "indexes")
    local_loader = LocalModelLoader(store, metadata_reader, limits, index_cache=index_cache)
    # After a restore, an edit could otherwise reach the version of an index file from before it.
    with suppress(ServiceError):
        local_loader.release_unused(store.list_models)
    loader: ModelLoader = local_loader
    if cluster is not None:
        loader = ShardedModelLoader(store, metadata_reader, local_loader, cluster, settings.shard_rows)
    return ModelRegistry(settings, limits, store, metadata_reader, loader)


def _create_ray_cluster(settings: Settings) -> ShardCluster:
    try:
        from app.sharding.ray_cluster import RayCluster  # Ray is an optional dependency
    except ImportError:
        raise InvalidInputError("ray_missing", "KNN_RAY_ADDRESS needs Ray: pip install 'knn-service[ray]'.") from None
    return RayCluster(settings)
