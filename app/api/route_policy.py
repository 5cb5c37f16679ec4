"""What each route declares about itself, and the table in which the middleware looks it up."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fastapi.routing import RouteContext
from starlette._utils import get_route_path  # the path that the router matches, without the root path
from starlette.routing import BaseRoute, Mount, compile_path
from starlette.types import Scope

SAFE_METHODS = frozenset({"GET", "HEAD"})
_POLICY_ATTRIBUTE = "route_policy"


class Access(Enum):
    """The permission that a route requires."""

    PUBLIC = auto()
    READ = auto()
    WRITE = auto()


class BodyKind(Enum):
    """How a route reads its body, which selects the size limit."""

    NONE = auto()
    IN_MEMORY = auto()  # JSON, Arrow or tensors, up to KNN_MAX_JSON_BYTES
    FILE = auto()  # a multipart form, spooled to a temporary file, up to KNN_MAX_UPLOAD_BYTES


class ErrorFormat(Enum):
    """The body of a route's error responses."""

    PROBLEM_DETAILS = auto()  # RFC 9457
    INFERENCE_PROTOCOL = auto()  # {"error": message}


@dataclass(frozen=True, slots=True)
class RoutePolicy:
    """The rules that the middleware enforces for a route. An instance decorates the route's handler.

    Args:
        access: The required permission.
        body_kind: How the handler reads the request body.
        error_format: The body of error responses.
        fast_path: Call the handler directly, with the request as its only argument. FastAPI's routing and
            dependency injection cost more than a small prediction.
    """

    access: Access
    body_kind: BodyKind = BodyKind.NONE
    error_format: ErrorFormat = ErrorFormat.PROBLEM_DETAILS
    fast_path: bool = False

    def __call__[Handler: Callable[..., Any]](self, handler: Handler) -> Handler:
        setattr(handler, _POLICY_ATTRIBUTE, self)
        return handler


@dataclass(frozen=True, slots=True)
class RouteEntry:
    """A route, as the middleware sees it.

    Args:
        path_template: The path with placeholders, which is safe to log.
        policy: The route's policy.
        query_parameters: The accepted query parameters, or None if the query string is not checked.
        handler: The route's handler, if it has one.
    """

    path_template: str
    policy: RoutePolicy
    query_parameters: frozenset[str] | None = None
    handler: Callable[..., Any] | None = None


class RouteTable:
    """Finds the `RouteEntry` of a request, by the router's own path patterns.

    Args:
        routes: All routes of the application.
        asset_routes: Those that serve pages and static files. They are public and need no policy.

    Raises:
        TypeError: If any other route has no `RoutePolicy`.
    """

    def __init__(self, routes: Iterable[RouteContext], asset_routes: list[BaseRoute]) -> None:
        self._literal_entries: dict[tuple[str, str], RouteEntry] = {}
        self._pattern_entries: dict[str, list[tuple[re.Pattern[str], RouteEntry]]] = {}
        self._error_format_by_prefix: dict[str, ErrorFormat] = {}
        for route in routes:
            path = route.path or ""
            if route.original_route in asset_routes:
                pattern = f"{path}/{{path:path}}" if isinstance(route.original_route, Mount) else path
                self._add_entry(SAFE_METHODS, pattern, RouteEntry(path, RoutePolicy(Access.PUBLIC)))
            else:
                self._add_entry(route.methods or (), path, _build_entry(route))

    def match(self, scope: Scope) -> tuple[RouteEntry, dict[str, str]]:
        """Return the entry and the path parameters. A request for no route gets a non-public policy."""
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        path = get_route_path(scope)
        if entry := self._literal_entries.get((method, path)):
            return entry, {}
        for pattern, entry in self._pattern_entries.get(method, ()):
            if match := pattern.match(path):
                return entry, match.groupdict()
        access = Access.READ if method == "GET" else Access.WRITE
        error_format = self._error_format_by_prefix.get(_get_first_segment(path), ErrorFormat.PROBLEM_DETAILS)
        return RouteEntry("unmatched", RoutePolicy(access, BodyKind.IN_MEMORY, error_format)), {}

    def get_allowed_methods(self, scope: Scope) -> list[str]:
        """Return the methods that have a route for the request's path."""
        path = get_route_path(scope)
        return sorted(
            method
            for method, entries in self._pattern_entries.items()
            if any(pattern.match(path) for pattern, _ in entries)
        )

    def _add_entry(self, methods: Iterable[str], path: str, entry: RouteEntry) -> None:
        pattern, _, parameters = compile_path(path)
        self._error_format_by_prefix[_get_first_segment(path)] = entry.policy.error_format
        for method in SAFE_METHODS.union(methods) if "GET" in methods else methods:
            self._pattern_entries.setdefault(method, []).append((pattern, entry))
            if not parameters:
                self._literal_entries[method, path] = entry


def get_route_policy(route: RouteContext) -> RoutePolicy:
    """Return the policy that decorates the route's handler, or raise TypeError if there is none."""
    policy: RoutePolicy | None = getattr(route.endpoint, _POLICY_ATTRIBUTE, None)
    if policy is None:
        raise TypeError(f"The route {route.path} has no policy. Decorate its handler with a RoutePolicy.")
    return policy


def get_route_entry(scope: Scope) -> RouteEntry:
    """Return the entry that `RouteMatchMiddleware` stored for this request."""
    entry: RouteEntry = scope["route_entry"]
    return entry


def get_headers(scope: Scope) -> dict[bytes, bytes]:
    """Return the request headers by lowercase name, which `RouteMatchMiddleware` stored."""
    headers: dict[bytes, bytes] = scope["header_map"]
    return headers


def _build_entry(route: RouteContext) -> RouteEntry:
    policy = get_route_policy(route)
    names = {parameter.alias for parameter in route.dependant.query_params}
    extra_parameters = (route.openapi_extra or {}).get("parameters", ())
    names.update(parameter["name"] for parameter in extra_parameters if parameter["in"] == "query")
    query_parameters = frozenset(names) if route.include_in_schema else None
    return RouteEntry(route.path or "", policy, query_parameters, route.endpoint)


def _get_first_segment(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
