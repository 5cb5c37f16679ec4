"""Real shards in the test's process. Calls and results are pickled, as Ray would."""

import pickle
import threading

from app.core.errors import ServiceError
from app.sharding.actor import Shard
from app.sharding.interface import get_shard_id_range


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


class InProcessCluster:
    """A `ShardCluster`."""

    def __init__(self, settings):
        self._settings = settings
        self._groups = {}

    def get_shard_group(self, record):
        return self._groups.setdefault(record.fit_id, InProcessShardGroup(self._settings, record))

    def retain_groups(self, records):
        pass

    def close(self):
        for group in self._groups.values():
            for shard in group.shards.values():
                shard.close()


class InProcessShardGroup:
    def __init__(self, settings, record):
        self.rows_per_shard = settings.shard_rows
        self.shards = {}
        self._settings = settings
        self._record = record
        self._lock = threading.Lock()

    def call_shards(self, calls, *, extra_timeout_seconds=0):
        results = {}
        for index, call in calls.items():
            results[index] = copy_by_pickling(self._get_shard(index).run(copy_by_pickling(call)))
            if isinstance(results[index], ServiceError):
                raise results[index]
        return results

    def release_lease(self, key):
        for shard in list(self.shards.values()):
            shard.release(key)

    def _get_shard(self, index):
        with self._lock:
            if index not in self.shards:
                id_range = get_shard_id_range(index, self.rows_per_shard)
                self.shards[index] = Shard(self._settings, self._record, id_range, terminate=lambda: None)
            return self.shards[index]
