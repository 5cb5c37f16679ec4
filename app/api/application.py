"""Assembles the routes and the middleware into an ASGI application."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.routing import iter_route_contexts
from fastapi_offline import FastAPIOffline
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.error_responses import install_error_handlers
from app.api.execution.worker_state import WorkerState
from app.api.middleware.authorization import AuthorizationMiddleware
from app.api.middleware.body_limits import BodyLimitMiddleware
from app.api.middleware.observability import ObservabilityMiddleware
from app.api.middleware.routing import RouteMatchMiddleware, check_query_parameters
from app.api.openapi import install_openapi
from app.api.route_policy import RouteTable, get_route_entry
from app.api.routes import archives, explorer, health, inference_v2, models, predict, row_edits, rows, transform
from app.registry.registry import ModelRegistry
from app.services import warmup
from app.services.container import open_registry
from app.settings import Settings

DESCRIPTION = """Upload a labelled table, post a point, and get its label with the exact nearest neighbours behind it.

Start with **POST /predict**: its example works as it is on a server started with `--example`.
If the server has a key, give it under **Authorize**. The [explorer](./) does all this with pictures."""


def create_app(
    settings: Settings, registry: ModelRegistry | None = None, *, warm_up: Callable[[], None] = warmup.warm_up
) -> ASGIApp:
    """Create the application. It changes no process-wide state.

    Args:
        settings: The server settings.
        registry: The model registry. By default, one is opened at start-up. It is closed at shutdown.
        warm_up: Runs in a background thread at start-up. The server is ready once it has returned.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        worker = WorkerState(settings, registry or open_registry(settings), warm_up)
        try:
            yield {"settings": settings, "worker": worker}
        finally:
            worker.close()

    api = FastAPIOffline(
        title="knn-service",
        version=version("knn-service"),
        description=DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        swagger_ui_parameters={"defaultModelsExpandDepth": 0, "validatorUrl": None},
    )
    api.mount("/static", explorer.ExplorerFiles())
    asset_routes = list(api.routes)
    for module in (predict, transform, models, rows, row_edits, archives, inference_v2, health, explorer):
        api.include_router(module.router)
    install_openapi(api)
    return wrap_in_middleware(api, settings, asset_routes)


def wrap_in_middleware(api: FastAPI, settings: Settings, asset_routes: list[BaseRoute]) -> ASGIApp:
    """Enforce the policy of each route of `api`. Raise TypeError if a route outside `asset_routes` has none."""
    route_table = RouteTable(iter_route_contexts(api.routes), asset_routes)
    install_error_handlers(api, route_table)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if scope["query_string"]:
                check_query_parameters(scope)
            entry = get_route_entry(scope)
            if entry.policy.fast_path and entry.handler:
                response = await entry.handler(Request(scope, receive))
                await response(scope, receive, send)
                return
        await api(scope, receive, send)

    app: ASGIApp = BodyLimitMiddleware(dispatch, settings)
    app = AuthorizationMiddleware(app, settings)
    app = ObservabilityMiddleware(app, settings)
    return RouteMatchMiddleware(app, route_table)
