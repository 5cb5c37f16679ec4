"""Limits on request bodies: size, transfer rate and concurrency."""

import asyncio
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.route_policy import BodyKind, get_headers, get_route_entry
from app.core.errors import LimitExceededError, RequestTimeoutError, UnavailableError
from app.settings import Settings

MIN_BYTES_PER_SECOND = 16 * 1024
FILES_PER_QUEUED_FIT = 2
MAX_CONCURRENT_FULL_JSON_BODIES = 4
# A body up to this size is always admitted, so that large batches cannot starve single points.
SMALL_BODY_BYTES = 64 * 1024
_TIMEOUT_CHECKS_PER_PERIOD = 20


class _BodyBudget:
    """The limits of one kind of body, and what the requests in progress have reserved."""

    def __init__(self, *, max_body_bytes: int, total_bytes: int, total_requests: float, remedy: str) -> None:
        self.max_body_bytes = max_body_bytes
        self.free_bytes = total_bytes
        self.free_requests = total_requests
        self._remedy = remedy

    def make_size_error(self) -> LimitExceededError:
        message = f"The request body exceeds the limit of {self.max_body_bytes:,} bytes. {self._remedy}"
        return LimitExceededError("body_too_large", message)


class BodyLimitMiddleware:
    """Raises a ServiceError before calling the app, or from `receive`. A body counts until its request ends."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._max_timeout = settings.body_timeout_seconds
        self._deadlines = _ReceiveDeadlines(settings.body_timeout_seconds / _TIMEOUT_CHECKS_PER_PERIOD)
        self._file_budget = _BodyBudget(
            max_body_bytes=settings.max_upload_bytes,
            total_bytes=settings.concurrent_upload_bytes,
            total_requests=FILES_PER_QUEUED_FIT * settings.fit_queue,
            remedy="Compress or split the file, or raise KNN_MAX_UPLOAD_BYTES.",
        )
        self._memory_budget = _BodyBudget(
            max_body_bytes=settings.max_json_bytes,
            total_bytes=MAX_CONCURRENT_FULL_JSON_BODIES * settings.max_json_bytes,
            total_requests=float("inf"),
            remedy="Split the request, send a file instead, or raise KNN_MAX_JSON_BYTES.",
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body_kind = get_route_entry(scope).policy.body_kind if scope["type"] == "http" else BodyKind.NONE
        if body_kind is BodyKind.NONE:
            await self._app(scope, receive, send)
            return
        budget = self._file_budget if body_kind is BodyKind.FILE else self._memory_budget
        content_length = get_headers(scope).get(b"content-length", b"")
        if content_length.isdigit() and float(content_length) > budget.max_body_bytes:  # int() limits the digits
            raise budget.make_size_error()
        if budget.free_requests <= 0:
            raise _make_capacity_error()

        remaining_timeout = self._max_timeout
        received_bytes = 0
        reserved_bytes = 0
        has_more_body = True

        async def receive_within_limits() -> Message:
            nonlocal remaining_timeout, received_bytes, reserved_bytes, has_more_body
            if not has_more_body:  # the app is only waiting for a disconnect
                return await receive()
            started_at = monotonic()
            try:
                message = await self._deadlines.receive_before(started_at + remaining_timeout, receive)
            except TimeoutError:
                raise _make_timeout_error(received_bytes, self._max_timeout) from None
            chunk_size = len(message.get("body", b""))
            has_more_body = message.get("more_body", False)
            received_bytes += chunk_size
            if received_bytes > budget.max_body_bytes:
                raise budget.make_size_error()
            if received_bytes > SMALL_BODY_BYTES:
                if received_bytes - reserved_bytes > budget.free_bytes:
                    raise _make_capacity_error()
                budget.free_bytes -= received_bytes - reserved_bytes
                reserved_bytes = received_bytes
            if has_more_body:
                # Token bucket: waiting reduces the timeout, and each received byte adds to it, up to the maximum.
                elapsed_seconds = monotonic() - started_at
                credit_seconds = chunk_size / MIN_BYTES_PER_SECOND
                remaining_timeout = min(self._max_timeout, remaining_timeout - elapsed_seconds + credit_seconds)
            return message

        budget.free_requests -= 1
        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            budget.free_requests += 1
            budget.free_bytes += reserved_bytes


class _ReceiveDeadlines:
    """`asyncio.timeout` with one timer for all requests. A timer each would be a third of the middleware's cost."""

    def __init__(self, check_interval_seconds: float) -> None:
        self._check_interval_seconds = check_interval_seconds
        self._deadline_by_task: dict[asyncio.Task[object], float] = {}
        self._timer_loop: asyncio.AbstractEventLoop | None = None

    async def receive_before(self, deadline: float, receive: Receive) -> Message:
        """Return the next message, or raise TimeoutError at the first check after `deadline`."""
        task = asyncio.current_task()
        assert task
        self._deadline_by_task[task] = deadline
        if self._timer_loop is not task.get_loop():
            self._timer_loop = task.get_loop()
            self._timer_loop.call_later(self._check_interval_seconds, self._cancel_expired_tasks)
        try:
            return await receive()
        except asyncio.CancelledError:
            if task in self._deadline_by_task or task.uncancel():  # cancelled by someone else
                raise
            raise TimeoutError from None
        finally:
            self._deadline_by_task.pop(task, None)

    def _cancel_expired_tasks(self) -> None:
        now = monotonic()
        for task in [task for task, deadline in self._deadline_by_task.items() if deadline < now]:
            del self._deadline_by_task[task]
            task.cancel()
        if self._deadline_by_task:
            asyncio.get_running_loop().call_later(self._check_interval_seconds, self._cancel_expired_tasks)
        else:
            self._timer_loop = None


def _make_timeout_error(received_bytes: int, timeout_seconds: float) -> RequestTimeoutError:
    return RequestTimeoutError(
        "body_too_slow",
        f"The request body timed out after {received_bytes:,} bytes. It must arrive at {MIN_BYTES_PER_SECOND:,} bytes "
        f"per second or more, with no pause of {timeout_seconds:g} seconds. Retry, or raise KNN_BODY_TIMEOUT_SECONDS.",
    )


def _make_capacity_error() -> UnavailableError:
    return UnavailableError("too_many_bodies", "The server has reached its limit of concurrent large requests. Retry.")
