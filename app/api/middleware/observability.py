"""Request ids, the access log, request metrics, and the response to any exception."""

import asyncio
import logging
import random
import re
import sys
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from itertools import batched

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.error_responses import build_error_response
from app.api.metrics import record_request
from app.api.route_policy import get_headers, get_route_entry
from app.core.errors import ServiceError
from app.settings import Settings

_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=+/-]{1,128}")
_KNOWN_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_STATUS_CLIENT_CLOSED_REQUEST = 499  # as in nginx: logged, never sent
# A write of under 4 KiB to a pipe is atomic, so the lines of several workers do not interleave.
_LOG_LINES_PER_WRITE = 14
_MAX_CAUSE_DEPTH = 5

logger = logging.getLogger(__name__)


class ObservabilityMiddleware:
    """Logs and counts each request, and converts exceptions from the inner layers to error responses."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._is_logging = settings.access_log
        self._pending_lines: list[str] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at = time.perf_counter()
        request_id = get_headers(scope).get(b"x-request-id")
        if not request_id or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        status = 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                extra_headers = (b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *extra_headers]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            status = _STATUS_CLIENT_CLOSED_REQUEST
        except Exception as error:
            response = build_error_response(
                error if isinstance(error, ServiceError) else _log_internal_error(error, request_id.decode()),
                get_route_entry(scope).policy.error_format,
            )
            if status:
                # The response has started. The server closes the connection, so the client sees it as truncated.
                status = response.status_code
            else:
                await response(scope, receive, send_with_headers)
        finally:
            self._record(scope, status or _STATUS_CLIENT_CLOSED_REQUEST, time.perf_counter() - started_at, request_id)

    def _record(self, scope: Scope, status: int, duration_seconds: float, request_id: bytes) -> None:
        method = scope["method"] if scope["method"] in _KNOWN_METHODS else "OTHER"
        route = get_route_entry(scope).path_template
        record_request(method, route, status, duration_seconds)
        if self._is_logging:
            if not self._pending_lines:
                asyncio.get_running_loop().call_soon(self._flush_log)
            # No value can contain a character that JSON escapes.
            self._pending_lines.append(
                f'{{"time":"{_format_timestamp(int(time.time()))}","id":"{request_id.decode()}","method":"{method}",'
                f'"route":"{route}","status":{status},"duration_ms":{duration_seconds * 1000:.3f}}}\n'
            )

    def _flush_log(self) -> None:
        """Write the lines of one event loop iteration together."""
        lines = self._pending_lines
        self._pending_lines = []
        with suppress(OSError):  # a closed pipe or a full disk must not stop the service
            for batch in batched(lines, _LOG_LINES_PER_WRITE, strict=False):
                sys.stdout.write("".join(batch))
                sys.stdout.flush()


@lru_cache(maxsize=1)
def _format_timestamp(epoch_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_seconds))


def _log_internal_error(error: Exception, request_id: str) -> ServiceError:
    logger.error("Request %s failed.\n%s", request_id, _format_traceback(error, _MAX_CAUSE_DEPTH))
    return ServiceError("internal_error", f"The server failed. Its log has the details, under request id {request_id}.")


def _format_traceback(error: BaseException, max_depth: int) -> str:
    """Format the frames and types of an exception and its causes. Messages are omitted: they may quote rows."""
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
    cause_text = "".join(_format_traceback(cause, max_depth - 1) for cause in causes if cause and max_depth)
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{cause_text}Traceback (most recent call last):\n{frames}{type(error).__qualname__}\n"
