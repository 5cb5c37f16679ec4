"""A queue of background tasks on models."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from app.core.errors import ServiceError

logger = logging.getLogger(__name__)

type ModelTask = Callable[[str], object]
"""Receives the name of a model."""


class BackgroundTasks:
    """Runs tasks in order on one thread."""

    def __init__(self, thread_name: str) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name)
        self._pending: set[tuple[ModelTask, str]] = set()
        self._lock = threading.Lock()

    def schedule(self, task: ModelTask, name: str) -> None:
        """Run `task(name)` later, unless the same call is already pending."""
        # The executor raises RuntimeError after its shutdown.
        with self._lock, suppress(RuntimeError):
            if (task, name) not in self._pending:
                self._pending.add((task, name))
                self._executor.submit(self._run, task, name)

    def close(self) -> None:
        """Cancel the pending tasks, and wait for the running one."""
        self._executor.shutdown(cancel_futures=True)

    def _run(self, task: ModelTask, name: str) -> None:
        # A change from now on may be too late for this run, so it must be able to schedule another.
        self._pending.discard((task, name))
        try:
            with suppress(ServiceError):  # the next request for the model reports it
                task(name)
        except Exception as error:
            # Only the type is logged, since the message may quote row values.
            logger.error("The background task %s failed with %s.", task.__name__, type(error).__name__)
