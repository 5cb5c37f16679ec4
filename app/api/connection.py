"""uvicorn's HTTP protocol, with the limits that an ASGI app cannot enforce: header size and slow clients."""

import asyncio
from time import monotonic
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.error_responses import build_error_response
from app.api.middleware.body_limits import MIN_BYTES_PER_SECOND
from app.core.errors import ServiceError

MAX_HEADER_BYTES = 64 * 1024
_CHECKS_PER_TIMEOUT = 4
_ABORT_MARGIN_SECONDS = 0.5
_COALESCED_PATH_SUFFIXES = ("/predict", "/infer")


class _CoalescingTransport:
    """Writes the head of a 200 response with its body. Two system calls would add a tenth to a small prediction."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close = transport.close
        self.is_closing = transport.is_closing
        self._write = transport.write
        self._pending_head: bytes | None = None  # None before the head, and empty once it is written

    def write(self, data: bytes) -> None:
        if self._pending_head is None and data.startswith(STATUS_LINE[200]):
            self._pending_head = data
        elif self._pending_head:
            self._write(self._pending_head + data)
            self._pending_head = b""
        else:
            self._write(data)


class Connection(HttpToolsProtocol):
    """The value of uvicorn's `http` option. It polls for inactivity, so that requests need no timer of their own."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timeout_seconds: float = self.app_state["settings"].body_timeout_seconds
        self._header_bytes = 0
        self._activity_count = 0  # completed responses and drained write buffers
        self._idle_activity_count: int | None = None
        self._idle_since = monotonic()
        self._idle_buffer_bytes = 0
        self._check_inactivity()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        while data and self.parser is not None:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._reject_invalid_request()
                return
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            message = f"The path and headers exceed the limit of {MAX_HEADER_BYTES:,} bytes. Send data in the body."
            self._reject(431, ServiceError("headers_too_large", message))

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()
        if self.scope["method"] == "POST" and self.scope.get("path", "").endswith(_COALESCED_PATH_SUFFIXES):
            self.cycle.transport = cast(asyncio.Transport, _CoalescingTransport(self.transport))
            self.scope["state"]["is_only_connection"] = len(self.connections) == 1

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._activity_count += 1
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._activity_count += 1
        super().resume_writing()

    def shutdown(self) -> None:
        """Abort the connection just before uvicorn cancels the request, so that its work stops without an error."""
        super().shutdown()
        if timeout_seconds := self.config.timeout_graceful_shutdown:
            self.loop.call_later(timeout_seconds - _ABORT_MARGIN_SECONDS, self.transport.abort)

    def _should_upgrade(self) -> bool:
        """Keep the base class from starting an upgrade request, because `_decline_upgrade` parses it again."""
        return True

    def _decline_upgrade(self, remaining_data: bytes | memoryview) -> bytes:
        """Return the request without its Upgrade header, for a new parser.

        httptools does not parse the body of an upgrade request. Java's HttpClient and `curl --http2` offer an
        upgrade to h2c with ordinary requests.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._reject_invalid_request()
            return b""
        request_line = b"%s %s HTTP/%s\r\n" % (method, self.url, self.parser.get_http_version().encode())
        headers = _format_headers([header for header in self.headers if header[0] != b"upgrade"])
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as in the base class
        return b"".join([request_line, headers, remaining_data])

    def _check_inactivity(self) -> None:
        """Abort a client that, for a whole timeout, has neither completed its headers nor read its response."""
        self._timer = self.loop.call_later(self._timeout_seconds / _CHECKS_PER_TIMEOUT, self._check_inactivity)
        is_waiting_for_client = self.cycle is None or self.cycle.response_complete or self.flow.write_paused
        buffer_bytes = self.transport.get_write_buffer_size()
        idle_seconds = monotonic() - self._idle_since
        is_reading = self._idle_buffer_bytes - buffer_bytes > MIN_BYTES_PER_SECOND * idle_seconds
        if not is_waiting_for_client or self._activity_count != self._idle_activity_count or is_reading:
            self._idle_activity_count = self._activity_count if is_waiting_for_client else None
            self._idle_since = monotonic()
            self._idle_buffer_bytes = buffer_bytes
        elif idle_seconds >= self._timeout_seconds:
            self.transport.abort()

    def _reject_invalid_request(self) -> None:
        self._reject(400, ServiceError("invalid_http", "The request is not valid HTTP/1.1. Use http://, not https://."))

    def _reject(self, status: int, error: ServiceError) -> None:
        response = build_error_response(error, status=status, headers={"Connection": "close"})
        self.transport.write(STATUS_LINE[status] + _format_headers(response.raw_headers) + response.body)
        self.transport.close()


def _format_headers(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n"
