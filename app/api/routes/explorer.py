"""Serves the explorer page and its static files."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.api.execution.request_context import Context
from app.api.route_policy import Access, RoutePolicy

STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # revalidation prevents a browser from mixing the modules of two releases
}

router = APIRouter()


class ExplorerFiles(StaticFiles):
    """The explorer's static files, with its security headers."""

    def __init__(self) -> None:
        super().__init__(directory=STATIC_DIRECTORY)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


@router.get("/", include_in_schema=False)
@RoutePolicy(Access.PUBLIC)
async def get_explorer(context: Context) -> HTMLResponse:
    """`data-locked` makes the page prompt for an API key before its first request."""
    page = _read_page()
    if context.worker.settings.requires_key:
        page = page.replace("<body>", "<body data-locked>")
    return HTMLResponse(page, headers=_HEADERS)


@cache
def _read_page() -> str:
    return (STATIC_DIRECTORY / "index.html").read_text(encoding="utf-8")
