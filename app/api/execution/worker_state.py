"""The state that the requests of one worker process share, and its warm-up and maintenance."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from app.api.execution.executors import Executors
from app.api.execution.micro_batching import MicroBatcher
from app.api.execution.throttle import BatchThrottle
from app.api.execution.version_checks import VersionChecker
from app.core.errors import UnavailableError
from app.registry.registry import ModelRegistry
from app.services.maintenance import Maintenance
from app.settings import Settings

WARM_UP_RETRY_SECONDS = 15
logger = logging.getLogger(__name__)


class WorkerState:
    """Create it on the event loop. It warms up in the background, and then starts the maintenance tasks.

    Args:
        settings: The server settings.
        registry: The model registry, which `close` closes.
        warm_up: Compiles or loads the kernels. After a failure, it is retried periodically.
    """

    def __init__(self, settings: Settings, registry: ModelRegistry, warm_up: Callable[[], None]) -> None:
        self.settings = settings
        self.registry = registry
        self.executors = Executors(settings)
        self.version_checker = VersionChecker(registry)
        self.micro_batcher = MicroBatcher()
        self.throttle = BatchThrottle()
        self._warm_up = warm_up
        self._is_warm = False
        self._warm_up_attempted = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._closed = threading.Event()
        self._maintenance: Maintenance | None = None
        # A daemon, because a compilation cannot be interrupted and must not delay the shutdown.
        threading.Thread(target=self._warm_up_until_success, name="warm-up", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.executors.close()
        self.version_checker.close()
        if self._maintenance:
            self._maintenance.close()
        self.registry.close()

    def _check_warm(self) -> None:
        """Raise UnavailableError if the warm-up is still running or has failed."""
        if self._is_warm:
            return
        if self._warm_up_attempted.is_set():
            raise UnavailableError("warm_up_failed", "The search kernels failed to load. The server log has the cause.")
        raise UnavailableError("starting", "The search kernels are still being compiled or loaded.")

    async def check_ready(self) -> None:
        """Raise UnavailableError unless the warm-up has succeeded and the database responds."""
        self._check_warm()
        await self.version_checker.ping_database()

    async def wait_until_warm(self) -> None:
        """Wait for the first warm-up attempt, and raise UnavailableError if no attempt has succeeded."""
        if not self._is_warm:
            await self._warm_up_attempted.wait()
            self._check_warm()

    def _warm_up_until_success(self) -> None:
        while not self._is_warm and not self._closed.is_set():
            try:
                self._warm_up()
                self._is_warm = True
            except Exception:
                logger.exception("The warm-up failed. It is retried in %d seconds.", WARM_UP_RETRY_SECONDS)
            with suppress(RuntimeError):  # the event loop has closed
                self._loop.call_soon_threadsafe(self._finish_warm_up_attempt)
            if not self._is_warm:
                self._closed.wait(WARM_UP_RETRY_SECONDS)

    def _finish_warm_up_attempt(self) -> None:
        self._warm_up_attempted.set()
        if self._is_warm and self._maintenance is None and not self._closed.is_set():
            self._maintenance = Maintenance(self.registry)
            self._maintenance.start()
