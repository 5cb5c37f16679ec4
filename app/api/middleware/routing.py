"""Middleware that matches a request to its route and checks its query string."""

from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.route_policy import RouteTable, get_route_entry
from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.services.option_parsing import MAX_FIELD_NAME_LENGTH, collect_unique_fields


class RouteMatchMiddleware:
    """The outermost layer. It stores the route entry and the headers in the scope, for all inner layers."""

    def __init__(self, app: ASGIApp, route_table: RouteTable) -> None:
        self._app = app
        self._route_table = route_table

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["route_entry"], scope["path_params"] = self._route_table.match(scope)
            scope["header_map"] = dict(scope["headers"])
        await self._app(scope, receive, send)


def check_query_parameters(scope: Scope) -> None:
    """Raise InvalidInputError for a query parameter that is repeated or that the route does not declare."""
    accepted_names = get_route_entry(scope).query_parameters
    if accepted_names is None:
        return
    for name in collect_unique_fields(QueryParams(scope["query_string"]).multi_items()):
        if name not in accepted_names:
            if accepted_names:
                hint = format_suggestion(name, accepted_names) or f" It takes {format_values(sorted(accepted_names))}."
            else:
                hint = " It takes none. Options belong in the request body."
            message = f"This route has no query parameter {format_value(name)}.{hint}"
            raise InvalidInputError("unknown_parameter", message, field=name[:MAX_FIELD_NAME_LENGTH])
