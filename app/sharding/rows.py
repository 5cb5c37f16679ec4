"""A `RowStore` whose rows are in shards."""

import weakref
from copy import deepcopy
from functools import reduce

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.model import RowBatch
from app.model.filters import ResolvedFilter
from app.model.labeled_index import Neighbors
from app.model.row_store import SearchOptions
from app.model.statistics import RowStatistics
from app.sharding.actor import Shard
from app.sharding.interface import ShardGroup, prepare_call
from app.sharding.messages import ShardLease, ShardStatus

# High enough that no search over the network is run on the event loop.
MIN_CALL_COST_NS = 2_000_000
# The timeout of a search, as a multiple of its estimated duration.
TIMEOUT_MULTIPLIER = 50
FILTER_TIMEOUT_SECONDS = 30


class ShardedRowStore:
    """Only `statistics` and `estimate_cost_ns` return without a network call.

    Args:
        group: The shards, which hold `lease` until this object is collected.
        statuses: One for each shard, by index.
    """

    def __init__(
        self, group: ShardGroup, lease: ShardLease, statuses: list[ShardStatus], *, is_regression: bool
    ) -> None:
        self._group = group
        self._lease = lease
        self._is_regression = is_regression
        self._status_by_shard = {shard: status for shard, status in enumerate(statuses) if status.row_count}
        self._row_offsets = np.cumsum([0, *(status.row_count for status in statuses)])
        self.statistics = reduce(RowStatistics.merge, (status.statistics for status in statuses if status.statistics))
        weakref.finalize(self, group.release_lease, lease.key).atexit = False

    def estimate_cost_ns(self, query_count: int, k: int) -> float:
        query_cost_ns = max(
            status.query_cost_ns + k * status.neighbor_cost_ns for status in self._status_by_shard.values()
        )
        return max(query_count * query_cost_ns, MIN_CALL_COST_NS)

    def search(self, queries: Float64Array, options: SearchOptions) -> Neighbors:
        total_seconds = len(self._status_by_shard) * self.estimate_cost_ns(len(queries), options.k) / 1e9
        timeout_seconds = TIMEOUT_MULTIPLIER * total_seconds + (FILTER_TIMEOUT_SECONDS if options.filter else 0)
        calls = dict.fromkeys(self._status_by_shard, prepare_call(Shard.search, self._lease, queries, options))
        results = self._group.call_shards(calls, extra_timeout_seconds=timeout_seconds).values()
        # Arrays from Ray are read-only, for which numba would compile another signature.
        return reduce(lambda left, right: left.merge(right, is_regression=self._is_regression), map(deepcopy, results))

    def get_rows(self, ids: Int64Array) -> RowBatch:
        shards = ids // self._group.rows_per_shard
        # Any shard returns an empty batch with the right columns.
        called_shards = np.unique(shards).tolist() or [min(self._status_by_shard)]
        calls = {shard: prepare_call(Shard.get_rows, self._lease, ids[shards == shard]) for shard in called_shards}
        rows = RowBatch.concatenate(list(self._group.call_shards(calls).values()))
        return rows.take(_invert_grouping(shards))

    def contains_id(self, row_id: int) -> bool:
        shard = row_id // self._group.rows_per_shard
        if shard not in self._status_by_shard:
            return False
        return self._group.call_shards({shard: prepare_call(Shard.contains_id, self._lease, row_id)})[shard]

    def get_ids_by_position(self, positions: Int64Array) -> Int64Array:
        shards = self._row_offsets.searchsorted(positions, side="right") - 1
        local_positions = positions - self._row_offsets[shards]
        calls = {
            shard: prepare_call(Shard.get_ids_by_position, self._lease, local_positions[shards == shard])
            for shard in np.unique(shards).tolist()
        }
        ids = np.concatenate([np.empty(0, np.int64), *self._group.call_shards(calls).values()])
        return ids[_invert_grouping(shards)]

    def find_ids(self, resolved: ResolvedFilter) -> Int64Array:
        calls = dict.fromkeys(self._status_by_shard, prepare_call(Shard.find_ids, self._lease, resolved))
        results = self._group.call_shards(calls, extra_timeout_seconds=FILTER_TIMEOUT_SECONDS)
        return np.concatenate(list(results.values()))


def _invert_grouping(shards: Int64Array) -> Int64Array:
    """Return the indices that restore the requested order of results that are grouped by ascending shard."""
    return np.argsort(np.argsort(shards, kind="stable"))
