"""The application as a whole process: tuned for latency, and safe however uvicorn was started."""

import gc
import logging
import sys

import uvicorn
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.application import create_app
from app.api.connection import Connection
from app.core.errors import ServiceError
from app.core.jit import has_cached_kernels
from app.services.warmup import COMPILING_MESSAGE, warm_up
from app.settings import Settings, format_settings_error

_GC_THRESHOLD_ALLOCATIONS = 20_000
# Python's default is 5 ms. Each brief release of the GIL, as in numpy, restarts the interval, so a waiting
# request might never get the GIL from a busy thread.
_THREAD_SWITCH_INTERVAL_SECONDS = 0.0001

logger = logging.getLogger(__name__)


def warm_up_process() -> None:
    """Load the kernels, and then tune the garbage collector and the GIL for the latency of small requests."""
    if not has_cached_kernels():
        logger.warning(COMPILING_MESSAGE)
    warm_up()
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)


class EnvironmentApp:
    """Creates the application at start-up, from the KNN_* variables and the configuration of the running uvicorn."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            if scope["type"] != "lifespan":
                raise RuntimeError("knn-service requires the ASGI lifespan protocol. Remove --lifespan off.")
            try:
                self._app = _create_app_for_server(receive)
            except (ServiceError, ValidationError) as error:
                await receive()
                message = error.message if isinstance(error, ServiceError) else format_settings_error(error)
                await send({"type": "lifespan.startup.failed", "message": message})
                return
        await self._app(scope, receive, send)


def _create_app_for_server(lifespan_receive: Receive) -> ASGIApp:
    # ASGI does not expose the server's configuration, but uvicorn's `receive` is a method of an object that has it.
    config = getattr(getattr(lifespan_receive, "__self__", None), "config", None)
    if not isinstance(config, uvicorn.Config):
        return create_app(Settings(), warm_up=warm_up_process)
    # A process manager such as Gunicorn runs one single-worker uvicorn per process, so KNN_WORKERS still counts.
    settings = Settings(workers=config.workers) if config.workers > 1 else Settings()
    if config.http_protocol_class is HttpToolsProtocol:
        config.http_protocol_class = Connection
    # uvicorn's access log has paths and query strings, which contain model names and filter values.
    access_logger = logging.getLogger("uvicorn.access")
    access_logger.handlers.clear()
    access_logger.propagate = False
    return create_app(settings, warm_up=warm_up_process)
