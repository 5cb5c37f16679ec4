"""Error responses: the mapping from exception class to HTTP status, and the two body formats."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from app.api.route_policy import ErrorFormat, RouteTable, get_route_entry
from app.core import errors
from app.core.errors import InvalidInputError, NotFoundError, ServiceError

PROBLEM_MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR_CLASS: dict[type, int] = {
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.RequestTimeoutError: 408,
    errors.ConflictError: 409,
    errors.PreconditionFailedError: 412,
    errors.LimitExceededError: 413,
    errors.InvalidInputError: 422,
    errors.UnavailableError: 503,
    errors.StorageFullError: 507,
    ServiceError: 500,
}
_TITLE_BY_STATUS = {422: "Invalid input"}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class ErrorDetail(BaseModel):
    """One error, with its location where that is known."""

    code: str = Field(description="A stable identifier of this kind of error.")
    message: str
    line: int | None = None
    column: str | int | None = None
    point: int | None = None
    row: int | None = None
    field: str | None = None
    model: str | None = None


class ProblemDetails(BaseModel):
    """An error response, as in RFC 9457."""

    title: str
    status: int
    detail: str = Field(description="The cause, the location and the remedy.")
    errors: list[ErrorDetail]


class InferenceError(BaseModel):
    """An error response of the Open Inference Protocol."""

    error: str


def get_status_title(status: int) -> str:
    """Return the `title` of problem details with this status."""
    return _TITLE_BY_STATUS.get(status) or HTTPStatus(status).phrase


def build_error_response(
    error: ServiceError,
    error_format: ErrorFormat = ErrorFormat.PROBLEM_DETAILS,
    *,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Convert an error to a response.

    Args:
        error: The error to report.
        error_format: The format of the body.
        status: Overrides the status of the error's class, for errors of HTTP itself.
        headers: Overrides the default headers of the status.
    """
    status = status or next(
        _STATUS_BY_ERROR_CLASS[base] for base in type(error).__mro__ if base in _STATUS_BY_ERROR_CLASS
    )
    body: dict[str, object]
    if error_format is ErrorFormat.INFERENCE_PROTOCOL:
        status = 400 if status == 422 else status  # the protocol's status for an invalid request
        media_type = "application/json"
        body = {"error": error.message}
    else:
        media_type = PROBLEM_MEDIA_TYPE
        detail = {"code": error.code, "message": error.message, **error.location}
        body = {"title": get_status_title(status), "status": status, "detail": error.message, "errors": [detail]}
    # A message may quote a lone surrogate, which UTF-8 cannot encode.
    content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
    return Response(content, status, headers or _HEADERS_BY_STATUS.get(status), media_type)


def install_error_handlers(api: FastAPI, route_table: RouteTable) -> None:
    """Replace FastAPI's error responses with this module's."""

    async def handle_error(request: Request, error: Exception) -> Response:
        error_format = get_route_entry(request.scope).policy.error_format
        match error:
            case ServiceError():
                return build_error_response(error, error_format)
            case RequestValidationError():
                return build_error_response(_convert_parameter_error(error), error_format)
            case HTTPException(status_code=404):
                message = "No route has this path. /docs lists the routes."
                return build_error_response(NotFoundError("unknown_route", message), error_format)
            case HTTPException(status_code=405):
                methods = ", ".join(route_table.get_allowed_methods(request.scope))
                error = ServiceError("wrong_method", f"This path does not accept {request.method}. Use {methods}.")
                return build_error_response(error, error_format, status=405, headers={"Allow": methods})
            case HTTPException(status_code=status, detail=detail, headers=headers):
                error = ServiceError("http_error", str(detail))
                return build_error_response(error, error_format, status=status, headers=headers)
        try:
            raise error  # ObservabilityMiddleware logs it and responds, in place of Starlette's plain-text 500
        finally:
            del error  # its traceback references this frame, and the cycle would keep the request body in memory

    for error_class in (ServiceError, HTTPException, RequestValidationError, Exception):
        api.add_exception_handler(error_class, handle_error)


def _convert_parameter_error(error: RequestValidationError) -> InvalidInputError:
    """Name the invalid path, query or header parameter and its rule, without quoting the input."""
    detail = error.errors()[0]
    source, field = detail["loc"][:2]
    return InvalidInputError("invalid_field", f"{detail['msg'].rstrip('.')}: '{field}' in the {source}.", field=field)
