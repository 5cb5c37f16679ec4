"""Keeps a lease alive while its task runs."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from app.core.errors import ServiceError
from app.registry import ModelRegistry
from app.storage import Lease

OWNER_BYTES = 8
RENEWALS_PER_LEASE = 3


class TaskLease:
    """One run of `task` on the model `model_name`, as other workers and replicas see it."""

    def __init__(self, registry: ModelRegistry, model_name: str, task: str) -> None:
        self._leases = registry.store.leases
        self._limits = registry.limits
        self._lease = Lease(
            model_name=model_name, task=task, owner=secrets.token_hex(OWNER_BYTES), started_at=time.time()
        )
        self._stored_lease: Lease | None = None
        self._stored_at = 0.0

    def acquire(self) -> bool:
        """Claim the task, unless another run has it. A task that may run concurrently skips this."""
        if not self._leases.acquire(self._lease, self._limits.lease_seconds):
            return False
        self._stored_lease = self._lease
        self._stored_at = time.monotonic()
        return True

    def set_step(self, step: str) -> None:
        self._lease = replace(self._lease, step=step)

    @contextmanager
    def keep_alive(self, *, cooldown_seconds: float = 0) -> Iterator[None]:
        """Renew the lease on a thread, and let it expire `cooldown_seconds` after the exit.

        A run that was not acquired and ends within one progress interval writes nothing.
        """
        finished = threading.Event()
        thread = threading.Thread(target=self._renew_until, args=(finished,), name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            if self._stored_lease:
                with suppress(ServiceError):  # it expires by itself
                    self._leases.renew(self._lease, cooldown_seconds)

    def _renew_until(self, finished: threading.Event) -> None:
        renewal_interval_seconds = self._limits.lease_seconds / RENEWALS_PER_LEASE
        while not finished.wait(self._limits.progress_interval_seconds):
            lease = self._lease
            if lease != self._stored_lease or time.monotonic() - self._stored_at > renewal_interval_seconds:
                with suppress(ServiceError):
                    self._leases.renew(lease, self._limits.lease_seconds)
                    self._stored_lease = lease
                    self._stored_at = time.monotonic()
