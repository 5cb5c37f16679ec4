"""Looks up the stored version of a model for each request, without blocking the event loop on a network."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from app.core.errors import UnavailableError
from app.registry.registry import ModelRegistry

CHECK_TIMEOUT_SECONDS = 3
# The iterations that the event loop needs to respond to one batch of requests and to read their successors.
_LOOP_ITERATIONS_BETWEEN_CHECKS = 8

type ResolvedVersion = tuple[str, int]
"""A model's name and its stored version."""


class VersionChecker:
    """With a remote database, requests that arrive during one version query share the next query."""

    def __init__(self, registry: ModelRegistry) -> None:
        self.is_remote: bool = registry.store.is_remote
        self._registry = registry
        self._pool = ThreadPoolExecutor(2, "check")
        self._waiters_by_name: dict[str | None, list[asyncio.Future[ResolvedVersion]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        self._pool.shutdown()

    async def resolve_version(self, name: str | None) -> ResolvedVersion:
        """Return the result of a `ModelRegistry.resolve_version` call that starts after this call."""
        if not self.is_remote:
            return self._registry.resolve_version(name)
        if name not in self._waiters_by_name:
            self._waiters_by_name[name] = []
            task = asyncio.create_task(self._serve_waiters(name))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        waiter: asyncio.Future[ResolvedVersion] = asyncio.get_running_loop().create_future()
        self._waiters_by_name[name].append(waiter)
        return await waiter

    async def ping_database(self) -> None:
        """Raise UnavailableError if the database does not respond in time."""
        await self._run_with_timeout(self._registry.store.ping)

    async def _serve_waiters(self, name: str | None) -> None:
        while waiters := self._waiters_by_name[name]:
            self._waiters_by_name[name] = []
            result: ResolvedVersion | Exception
            try:
                result = await self._run_with_timeout(partial(self._registry.resolve_version, name))
            except Exception as error:
                result = error
            for waiter in waiters:
                if waiter.cancelled():
                    continue
                if isinstance(result, Exception):
                    waiter.set_exception(result)
                else:
                    waiter.set_result(result)
            # An immediate next query would compete with these requests for the GIL, and serve a smaller batch.
            for _ in range(_LOOP_ITERATIONS_BETWEEN_CHECKS):
                await asyncio.sleep(0)
        del self._waiters_by_name[name]

    async def _run_with_timeout[Result](self, query: Callable[[], Result]) -> Result:
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._pool, query)
        except TimeoutError:
            message = f"The database did not respond within {CHECK_TIMEOUT_SECONDS} seconds. Retry shortly."
            raise UnavailableError("storage_silent", message) from None
