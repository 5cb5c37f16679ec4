"""What servers and shards send to each other."""

from typing import NamedTuple

from app.core.errors import UnavailableError
from app.model.statistics import RowStatistics


class ShardLease(NamedTuple):
    """A shard keeps this version of its rows until the lease with this key is released."""

    key: str
    version: int


class ShardStatus(NamedTuple):
    """What a shard holds at a version.

    Attributes:
        statistics: None if it has no rows.
        query_cost_ns: The cost of one query, besides `neighbor_cost_ns` for each of its neighbors.
    """

    version: int
    statistics: RowStatistics | None = None
    query_cost_ns: float = 0
    neighbor_cost_ns: float = 0

    @property
    def row_count(self) -> int:
        return self.statistics.row_count if self.statistics else 0


class ModelChangedError(UnavailableError):
    """The shards were asked about an upload, a fit or a version that they no longer have."""


def make_model_changed_error() -> ModelChangedError:
    return ModelChangedError("model_changed", "The model changed while its shards were responding. Try again.")
