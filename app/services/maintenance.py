"""Periodic background work: purges, automatic refits, and eviction of what other workers removed.

What is due follows from the stored model records alone, so it survives a restart. Leases make each task run once
across all workers and replicas.
"""

import math
import threading
import time
from contextlib import suppress

from app.core.errors import ServiceError, UnavailableError
from app.core.model_options import FitOptions
from app.registry import ModelRegistry
from app.registry.background import BackgroundTasks
from app.services.fit_progress import BACKGROUND_REFIT_TASK, REQUESTED_FIT_TASK, publish_progress
from app.services.purging import purge_model, purge_models
from app.services.refits import try_refit
from app.services.task_leases import TaskLease
from app.storage import ModelRecord

__all__ = ["Maintenance", "purge_models"]

PURGE_TASK = "purge"
REFIT_CHANGED_FRACTION = 0.25
FAILED_REFIT_RETRY_SECONDS = 600


class Maintenance:
    """Runs the maintenance of one worker. Purges and refits have a thread each, so that a fit delays no purge."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry = registry
        self._purges = BackgroundTasks("purge")
        self._refits = BackgroundTasks("refit")
        self._refit_retry_times: dict[tuple[str, int], float] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="maintenance", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Cancel a running refit, and wait for a running purge."""
        self._closed.set()
        self._refits.close()
        self._purges.close()
        if self._thread.is_alive():
            self._thread.join(self._registry.limits.maintenance_interval_seconds)

    def purge_if_due(self, name: str) -> None:
        """Purge a model, unless another worker is doing so or did so within the cooldown."""
        lease = TaskLease(self._registry, name, PURGE_TASK)
        if self._read_record(name).needs_purge and lease.acquire():
            with lease.keep_alive(cooldown_seconds=self._registry.limits.purge_cooldown_seconds):
                purge_model(self._registry, name)

    def refit_if_due(self, name: str) -> None:
        """Choose the `auto` settings of a model again if enough rows have changed, unless a fit is running."""
        registry = self._registry
        with registry.store.begin_read(name) as snapshot:
            record = snapshot.record
            if not self._is_refit_due(record):
                return
            options = registry.read_metadata(snapshot).fitted.fit.options
        if options.is_manual or options.refit == "manual":
            self._refit_retry_times[record.fit_id] = math.inf
            return
        lease = TaskLease(registry, name, BACKGROUND_REFIT_TASK)
        if registry.store.leases.list_active(name, REQUESTED_FIT_TASK) or not lease.acquire():
            return
        with publish_progress(lease, self._check_not_closed) as report_step:
            if self._read_record(name).fit_id != record.fit_id:
                return  # another worker finished just before the lease was acquired
            self._refit_retry_times[record.fit_id] = time.monotonic() + FAILED_REFIT_RETRY_SECONDS
            try:
                is_committed = try_refit(registry, name, FitOptions(), report_step)
            except UnavailableError:
                self._refit_retry_times.pop(record.fit_id, None)
                raise
        if is_committed:
            registry.get_model(name)  # builds the index before a request needs it

    def _run(self) -> None:
        limits = self._registry.limits
        next_eviction_time = time.monotonic() + limits.eviction_interval_seconds
        while not self._closed.wait(limits.maintenance_interval_seconds):
            with suppress(ServiceError):
                self._schedule_due_tasks()
                if time.monotonic() >= next_eviction_time:
                    next_eviction_time = time.monotonic() + limits.eviction_interval_seconds
                    self._registry.evict_stale_models()

    def _schedule_due_tasks(self) -> None:
        records = self._registry.store.list_models()
        for fit_id in set(self._refit_retry_times) - {record.fit_id for record in records}:
            self._refit_retry_times.pop(fit_id, None)
        for record in records:
            if record.needs_purge:
                self._purges.schedule(self.purge_if_due, record.name)
            if self._is_refit_due(record):
                self._refits.schedule(self.refit_if_due, record.name)

    def _is_refit_due(self, record: ModelRecord) -> bool:
        has_changed_enough = record.changed_row_count >= REFIT_CHANGED_FRACTION * record.fitted_row_count
        return has_changed_enough and time.monotonic() >= self._refit_retry_times.get(record.fit_id, 0)

    def _read_record(self, name: str) -> ModelRecord:
        with self._registry.store.begin_read(name) as snapshot:
            return snapshot.record

    def _check_not_closed(self, step: str) -> None:
        if self._closed.is_set():
            raise UnavailableError("shutting_down", "The worker is shutting down.")
