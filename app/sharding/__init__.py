"""A model's rows distributed over Ray actors. `ray_cluster` imports Ray, so it is imported only when configured."""

from app.sharding.loader import ShardedModelLoader
from app.sharding.rows import ShardedRowStore

__all__ = ["ShardedModelLoader", "ShardedRowStore"]
