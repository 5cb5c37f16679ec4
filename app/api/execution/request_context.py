"""One request's use of the executors. Work is rejected if its queue is full, and cancelled on a disconnect."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from app.api.execution.executors import BoundedExecutor, Executors
from app.api.execution.version_checks import ResolvedVersion
from app.api.execution.worker_state import WorkerState
from app.core.errors import ServiceError
from app.registry.model_version import ModelVersion
from app.registry.registry import ModelRegistry

# A long response is produced in time slices, between which other jobs can use the thread.
_TIME_SLICE_SECONDS = 0.2
_TIME_SLICE_BYTES = 4 * 2**20
_BUFFERED_BYTES = 16 * 2**20  # a failure within this much of a response still gets an error status
_MAX_UNSTREAMED_BYTES = 2**20
_SINGLE_FLIGHT_LOCKS: WeakValueDictionary[tuple[BoundedExecutor, str], asyncio.Lock] = WeakValueDictionary()


class RequestContext:
    """Runs a request's blocking work. Read the body first: watching for a disconnect consumes it."""

    def __init__(self, request: Request) -> None:
        self.worker: WorkerState = request.scope["state"]["worker"]
        self.registry: ModelRegistry = self.worker.registry
        self.executors: Executors = self.worker.executors
        self._request = request
        self._is_cancelled = False

    async def get_model(self, name: str | None, resolved: ResolvedVersion | None = None) -> ModelVersion:
        """Return the model at its stored version or a later one.

        Args:
            name: The model's name, or None for the only model.
            resolved: The result of a version check that this request has already made.
        """
        name, version = resolved or await self.worker.version_checker.resolve_version(name)
        return self.registry.get_cached_model(name, version) or await self.run_single_flight(
            self.executors.read,
            name,
            partial(self.registry.get_model, name),
            get_cached=partial(self.registry.get_cached_model, name, version),
        )

    async def run[Result](self, executor: BoundedExecutor, job: Callable[[], Result]) -> Result:
        """Run `job` in a thread of `executor`."""
        with executor.reserve_slot():
            return await self._run_in_thread(executor, job)

    async def run_single_flight[Result](
        self,
        executor: BoundedExecutor,
        model_name: str,
        job: Callable[[], Result],
        *,
        get_cached: Callable[[], Result | None] = lambda: None,
    ) -> Result:
        """Run a job whose result serves all requests for a model. Only one of them occupies a thread at a time."""
        with executor.reserve_slot():
            async with _SINGLE_FLIGHT_LOCKS.setdefault((executor, model_name), asyncio.Lock()):
                return get_cached() or await self._run_in_thread(executor, job)

    async def respond_stream(
        self,
        executor: BoundedExecutor,
        chunks: Iterator[bytes],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """Produce `chunks` in `executor`. A short response is sent whole, and a long one while it is produced."""
        if executor is self.executors.batch:
            chunks = self.worker.throttle.throttle_iterator(chunks)
        read_time_slice = partial(self._run_in_thread, executor, partial(_read_time_slice, chunks))
        with executor.reserve_slot():
            buffered_chunks, is_complete = await read_time_slice()
            while not is_complete and sum(map(len, buffered_chunks)) < _BUFFERED_BYTES:
                new_chunks, is_complete = await read_time_slice()
                buffered_chunks += new_chunks
        if is_complete:
            content_length = sum(map(len, buffered_chunks))
            if content_length <= _MAX_UNSTREAMED_BYTES:
                return Response(b"".join(buffered_chunks), headers=headers, media_type=media_type)
            headers = {**(headers or {}), "Content-Length": str(content_length)}

        async def iterate_chunks(buffered_chunks: list[bytes], is_complete: bool) -> AsyncIterator[bytes]:
            while buffered_chunks or not is_complete:
                if buffered_chunks:
                    yield buffered_chunks.pop(0)
                    await asyncio.sleep(0)  # a fast reader would otherwise monopolize the event loop
                else:
                    buffered_chunks, is_complete = await read_time_slice()

        return _SlotHoldingResponse(executor, iterate_chunks(buffered_chunks, is_complete), headers, media_type)

    def check_cancelled(self, step: str = "") -> None:
        """A `ProgressCallback` that raises ClientDisconnect once the client has left or the server is stopping."""
        if self._is_cancelled:
            raise ClientDisconnect

    async def _run_in_thread[Result](self, executor: BoundedExecutor, job: Callable[[], Result]) -> Result:
        await self.worker.wait_until_warm()
        self.check_cancelled()
        # A cancelled job stays in the pool's queue for a while, where it must not reference the request body.
        job_holder = [job]
        future = executor.pool.submit(lambda: job_holder.pop()())
        watcher = asyncio.create_task(self._cancel_on_disconnect(future))
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.check_cancelled()
            self._is_cancelled = True  # the server is stopping
            raise
        finally:
            job_holder.clear()
            watcher.cancel()
            del future, watcher  # a traceback references this frame, and the cycle would keep the body in memory

    async def _cancel_on_disconnect(self, future: Future[Any]) -> None:
        with suppress(ServiceError):  # an unread body exceeded a limit
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            self._is_cancelled = True
            future.cancel()


class _SlotHoldingResponse(StreamingResponse):
    """Holds an executor slot until the client has read it, which bounds the memory of responses in progress."""

    def __init__(
        self,
        executor: BoundedExecutor,
        chunks: AsyncIterator[bytes],
        headers: Mapping[str, str] | None,
        media_type: str,
    ) -> None:
        super().__init__(chunks, headers=headers, media_type=media_type)
        self._executor = executor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._executor.reserve_slot(allow_overflow=True):
            await super().__call__(scope, receive, send)


def _read_time_slice(chunks: Iterator[bytes]) -> tuple[list[bytes], bool]:
    """Return the next chunks, and whether the iterator is exhausted."""
    new_chunks = []
    byte_count = 0
    deadline = time.monotonic() + _TIME_SLICE_SECONDS
    for chunk in chunks:
        new_chunks.append(chunk)
        byte_count += len(chunk)
        if byte_count > _TIME_SLICE_BYTES or time.monotonic() > deadline:
            return new_chunks, False
    return new_chunks, True


async def _create_context(request: Request) -> RequestContext:
    return RequestContext(request)


Context = Annotated[RequestContext, Depends(_create_context)]
