"""Finds, starts and calls the actors that hold shards. This is the only module that imports Ray."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any

from app.core.errors import ServiceError, ShardsNotReadyError, UnavailableError
from app.settings import Settings
from app.sharding.actor import LOAD_TIMEOUT_SECONDS, Shard
from app.sharding.interface import ShardCall, get_shard_id_range
from app.sharding.messages import ModelChangedError
from app.storage import ModelRecord

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # otherwise a call while disconnected would start a local cluster
import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

NAMESPACE = "knn-service"
# Part of each actor's name, since actors outlive servers. Increment it when the methods of `Shard` change.
PROTOCOL_VERSION = 2
CALL_TIMEOUT_SECONDS = LOAD_TIMEOUT_SECONDS + 5
MIN_RESULT_TIMEOUT_SECONDS = 0.1
# After a slow failure, calls fail at once for this long, so that queued requests do not each wait for a timeout.
CIRCUIT_BREAKER_SECONDS = 1
_ACTOR_OPTIONS = {
    "lifetime": "detached",
    "get_if_exists": True,
    "max_restarts": -1,
    "max_concurrency": 32,
    "num_cpus": 0.01,  # a node started with no CPUs, such as a server's own, gets no shards
    "scheduling_strategy": "SPREAD",
}
logger = logging.getLogger(__name__)


class RayCluster:
    """A `ShardCluster`. Ray may block for minutes if the cluster is down, so one thread makes those calls."""

    def __init__(self, settings: Settings) -> None:
        overrides = {"data_dir": settings.data_dir.absolute(), "api_key": None, "read_key": None}
        self.settings = settings.model_copy(update=overrides)
        self._groups: dict[str, RayShardGroup] = {}
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run_tasks, name="ray", daemon=True).start()

    def close(self) -> None:
        self._tasks.put(None)

    def get_shard_group(self, record: ModelRecord) -> RayShardGroup:
        group = self._groups.get(record.name)
        if group is None or group.fit_id != record.fit_id:
            group = RayShardGroup(self, record)
            self._groups[record.name] = group
        return group

    def retain_groups(self, records: Collection[ModelRecord]) -> None:
        fit_ids = {record.fit_id for record in records}
        for name, group in list(self._groups.items()):
            if group.fit_id in fit_ids:
                group.broadcast(lambda handle: handle.renew.remote())
            else:
                self._groups.pop(name, None)

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Queue `task` for the Ray thread. It neither blocks nor takes a lock, so a finalizer may call it."""
        future: Future[Any] = Future()
        self._tasks.put((task, future))
        return future

    def get_or_create_actor(self, record: ModelRecord, id_range: range) -> Any:
        """Return the handle of a shard. Servers share an actor through its name."""
        if not ray.is_initialized():
            ray.init(self.settings.ray_address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
        code_version = f"{version('knn-service')}.{PROTOCOL_VERSION}"
        name = f"{record.uid}.{record.fit_version}.{id_range.start}-{id_range.stop}.{code_version}"
        actor_class: Any = ray.remote(Shard)
        terminate = partial(_terminate_actor, name)
        return actor_class.options(name=name, **_ACTOR_OPTIONS).remote(self.settings, record, id_range, terminate)

    def _run_tasks(self) -> None:
        for task, future in iter(self._tasks.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except Exception as error:
                    logger.error("Ray cannot be used (%s). Check KNN_RAY_ADDRESS and its token.", type(error).__name__)
                    future.set_exception(_make_unreachable_error())


class RayShardGroup:
    """A `ShardGroup` of Ray actors."""

    def __init__(self, cluster: RayCluster, record: ModelRecord) -> None:
        self.fit_id = record.fit_id
        self.rows_per_shard = cluster.settings.shard_rows
        self._cluster = cluster
        self._record = record
        self._handles: dict[int, Any] = {}
        self._circuit_open_until = 0.0
        self._make_circuit_error: Callable[[], ServiceError] = _make_unreachable_error

    def release_lease(self, key: str) -> None:
        self.broadcast(lambda handle: handle.release.remote(key))

    def broadcast(self, send: Callable[[Any], object]) -> None:
        """Call `send` with the handle of each known actor, without waiting."""
        self._cluster.submit(lambda: [send(handle) for handle in list(self._handles.values())])

    def call_shards[Result](
        self, calls: Mapping[int, ShardCall[Result]], *, extra_timeout_seconds: float = 0
    ) -> dict[int, Result]:
        started_at = time.monotonic()
        if started_at < self._circuit_open_until:
            raise self._make_circuit_error()
        deadline = started_at + CALL_TIMEOUT_SECONDS + extra_timeout_seconds
        try:
            references = {shard: self._get_handle(shard).run.remote(call) for shard, call in calls.items()}
            return {shard: self._get_result(shard, reference, deadline) for shard, reference in references.items()}
        except UnavailableError as error:
            if time.monotonic() - started_at > CIRCUIT_BREAKER_SECONDS and not isinstance(error, ModelChangedError):
                self._make_circuit_error = partial(type(error), error.code, error.message)
                self._circuit_open_until = time.monotonic() + CIRCUIT_BREAKER_SECONDS
            raise

    def _get_handle(self, shard: int) -> Any:
        if (handle := self._handles.get(shard)) is None:
            id_range = get_shard_id_range(shard, self.rows_per_shard)
            future = self._cluster.submit(partial(self._cluster.get_or_create_actor, self._record, id_range))
            try:
                handle = future.result(CALL_TIMEOUT_SECONDS)
            except TimeoutError:
                future.cancel()
                raise _make_unreachable_error() from None
            self._handles[shard] = handle
        return handle

    def _get_result(self, shard: int, reference: Any, deadline: float) -> Any:
        try:
            result = ray.get(reference, timeout=max(deadline - time.monotonic(), MIN_RESULT_TIMEOUT_SECONDS))
        except RayTaskError:
            raise  # a bug
        except RayError as error:
            if isinstance(error, ActorDiedError):  # it may be permanent, so the next request creates another
                self._handles.pop(shard, None)
            message = "One of the model's shards is starting, or was lost and is being restarted. Try again shortly."
            raise ShardsNotReadyError("shard_unavailable", message) from None
        if isinstance(result, ServiceError):
            raise result
        return result


def _make_unreachable_error() -> ServiceError:
    return UnavailableError(
        "ray_unreachable",
        "The Ray cluster cannot be reached. Try again shortly; if it persists, check KNN_RAY_ADDRESS and its token.",
    )


def _terminate_actor(name: str) -> None:
    with suppress(ValueError):  # already terminated
        ray.kill(ray.get_actor(name, NAMESPACE), no_restart=True)
