"""How a server calls shards, independently of Ray."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol

from app.sharding.actor import Shard
from app.storage import ModelRecord


@dataclass(frozen=True)
class ShardCall[Result]:
    """A call of a `Shard` method, which can be pickled. `prepare_call` creates it."""

    method: Callable[..., Result]
    arguments: tuple[Any, ...]
    keyword_arguments: dict[str, Any]

    def __call__(self, shard: Shard) -> Result:
        return self.method(shard, *self.arguments, **self.keyword_arguments)


def prepare_call[**Parameters, Result](
    method: Callable[Concatenate[Shard, Parameters], Result], *arguments: Parameters.args, **keywords: Parameters.kwargs
) -> ShardCall[Result]:
    """Bind the arguments of a `Shard` method, so that they and the result are type-checked."""
    return ShardCall(method, arguments, keywords)


class ShardGroup(Protocol):
    """The shards of one fit of a model. Shard n holds the n-th range of `rows_per_shard` ids."""

    rows_per_shard: int

    def call_shards[Result](
        self, calls: Mapping[int, ShardCall[Result]], *, extra_timeout_seconds: float = 0
    ) -> dict[int, Result]:
        """Run calls concurrently, by shard index. Return every result, or raise a ServiceError."""

    def release_lease(self, key: str) -> None:
        """Release a lease on every shard. It neither blocks nor takes a lock, so a finalizer may call it."""


class ShardCluster(Protocol):
    def get_shard_group(self, record: ModelRecord) -> ShardGroup: ...

    def retain_groups(self, records: Collection[ModelRecord]) -> None:
        """Tell the shards of these models that they are in use, and forget all others."""

    def close(self) -> None: ...


def get_shard_id_range(shard_index: int, rows_per_shard: int) -> range:
    return range(shard_index * rows_per_shard, (shard_index + 1) * rows_per_shard)
