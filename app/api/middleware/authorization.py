"""Authorization, decided from the route policy and the headers before any of the body is read."""

import hashlib
import hmac
import re
from functools import lru_cache
from ipaddress import ip_address

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.route_policy import Access, get_headers, get_route_entry
from app.core.errors import ForbiddenError, UnauthorizedError
from app.settings import Settings

_PROXY_HEADERS = frozenset(
    {b"forwarded", b"via", b"x-real-ip", b"x-client-ip", b"true-client-ip", b"cf-connecting-ip", b"x-forwarded"}
)
_PROXY_HEADER_PREFIXES = (b"x-forwarded-", b"x-original-", b"x-envoy-")
_HOST_PATTERN = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d+)?")

type Headers = dict[bytes, bytes]


class AuthorizationMiddleware:
    """Raises UnauthorizedError or ForbiddenError. If only a read key is set, nobody can write."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._auth_disabled = settings.no_auth
        self._api_key_digest = _hash_key(settings.api_key)
        self._read_key_digest = _hash_key(settings.read_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self._authorize(scope)
        await self._app(scope, receive, send)

    def _authorize(self, scope: Scope) -> None:
        access = get_route_entry(scope).policy.access
        if access is Access.PUBLIC:
            return
        headers = get_headers(scope)
        if not self._auth_disabled:
            if self._api_key_digest or self._read_key_digest:
                # Browsers never add a bearer token by themselves, so the origin needs no check.
                self._check_key(headers, access)
                return
            _check_local_client(scope, headers)
        if access is Access.WRITE:
            _check_same_origin(headers)

    def _check_key(self, headers: Headers, access: Access) -> None:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            message = "This server requires an API key. Send the header 'Authorization: Bearer KEY'."
            raise UnauthorizedError("key_needed", message)
        digest = hashlib.sha256(key.strip()).digest()
        if hmac.compare_digest(digest, self._api_key_digest):
            return
        if not hmac.compare_digest(digest, self._read_key_digest):
            message = "The API key is not valid. Send the server's KNN_API_KEY or KNN_READ_KEY."
            raise UnauthorizedError("wrong_key", message)
        if access is Access.WRITE:
            remedy = "Use KNN_API_KEY." if self._api_key_digest else "Start the server with KNN_API_KEY to write."
            raise ForbiddenError("read_only_key", f"This API key may predict and read, but not write. {remedy}")


def _hash_key(key: SecretStr | None) -> bytes:
    """Digests have equal lengths, so comparing them does not reveal a key's length. No digest equals b""."""
    text = key.get_secret_value().strip() if key else ""
    return hashlib.sha256(text.encode()).digest() if text else b""


def _check_local_client(scope: Scope, headers: Headers) -> None:
    peer = scope.get("client")
    if indicator := _find_proxy_indicator(scope, headers):
        raise ForbiddenError(
            "not_local",
            f"The request has {indicator}, which indicates a proxy. Without an API key, this server accepts only "
            "direct requests from its own machine. Set KNN_API_KEY, or start it with --no-auth to accept everyone.",
        )
    if not peer or not _is_loopback_address(peer[0]):
        raise ForbiddenError(
            "not_local",
            "Without an API key, this server accepts only requests from its own machine. "
            "Set KNN_API_KEY, or start it with --no-auth to accept everyone.",
        )
    # DNS rebinding can point a page's domain at 127.0.0.1, but cannot change the Host that the browser sends.
    if not _is_loopback_host(headers.get(b"host", b"")):
        raise ForbiddenError(
            "host_not_local",
            "Without an API key, the Host header must be localhost or a loopback address. Use one, or set KNN_API_KEY.",
        )


def _find_proxy_indicator(scope: Scope, headers: Headers) -> str | None:
    # A plain proxy_pass in nginx adds no header, but downgrades the protocol.
    if scope.get("http_version") == "1.0":
        return "protocol HTTP/1.0"
    for name in headers:
        if name in _PROXY_HEADERS or name.startswith(_PROXY_HEADER_PREFIXES):
            return f"the header '{name[:50].decode('latin-1')}'"
    return None


def _check_same_origin(headers: Headers) -> None:
    # Sec-Fetch-Site is correct even behind a proxy that rewrites Host.
    if headers.get(b"sec-fetch-site") == b"same-origin" or b"origin" not in headers:
        return
    if headers[b"origin"].partition(b"://")[2].lower() != headers.get(b"host", b"?").lower():
        message = "A page from another origin may not write to this server. Use the server's own page, or an API key."
        raise ForbiddenError("other_origin", message)


@lru_cache(maxsize=64)
def _is_loopback_address(address: str) -> bool:
    try:
        return ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _is_loopback_host(host: bytes) -> bool:
    match = _HOST_PATTERN.fullmatch(host.decode("latin-1").lower())
    name = (match[1] or match[2]) if match else ""
    return name == "localhost" or _is_loopback_address(name)
