"""Binds the port, configures uvicorn and runs the worker processes."""

import os
import secrets
import socket
import tempfile
from ipaddress import ip_address

import uvicorn
from pydantic import SecretStr
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from app.api.application import create_app
from app.api.connection import Connection
from app.core.errors import UnavailableError
from app.registry.registry import ModelRegistry
from app.server.entry_point import warm_up_process
from app.settings import Settings

GRACEFUL_SHUTDOWN_SECONDS = 25  # under the 30 that Kubernetes allows by default
_WORKER_HEALTH_CHECK_SECONDS = 60
_GENERATED_KEY_BYTES = 24


def bind_socket(settings: Settings) -> socket.socket:
    """Bind the server's address. Call this before long work, so that a port in use is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        message = f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        raise UnavailableError("cannot_listen", f"{message} Use another --port or --host.") from None
    listener.set_inheritable(True)
    return listener


def ensure_api_key(address: str, settings: Settings) -> tuple[Settings, str | None]:
    """Generate an API key if `address` is not loopback and access is not configured.

    Returns:
        The settings to use, and the generated key or None.
    """
    if ip_address(address).is_loopback or settings.api_key or settings.read_key or settings.no_auth:
        return settings, None
    key = secrets.token_urlsafe(_GENERATED_KEY_BYTES)
    return settings.model_copy(update={"api_key": SecretStr(key)}), key


def build_uvicorn_config(app: ASGIApp | str, settings: Settings) -> uvicorn.Config:
    """Return the uvicorn configuration of every server that this project starts, in tests too."""
    return uvicorn.Config(
        app,
        workers=settings.workers,
        log_level="warning",
        access_log=False,  # it would print query strings; ObservabilityMiddleware writes the access log
        proxy_headers=False,
        server_header=False,
        http=Connection,
        ws="none",
        lifespan="on",
        timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=_WORKER_HEALTH_CHECK_SECONDS,
    )


def run_server(settings: Settings, listener: socket.socket, registry: ModelRegistry) -> None:
    """Serve on `listener` until SIGTERM or SIGINT. A single worker reuses the models that `registry` has loaded."""
    if settings.workers == 1:
        app = create_app(settings, registry, warm_up=warm_up_process)
        uvicorn.Server(build_uvicorn_config(app, settings)).run([listener])
        return
    registry.close()
    with tempfile.TemporaryDirectory(prefix="knn-") as metrics_directory:
        os.environ.update(settings.to_environment(), PROMETHEUS_MULTIPROC_DIR=metrics_directory)
        _Supervisor(build_uvicorn_config("app.main:app", settings), sockets=[listener]).run()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # New connections would otherwise wait in the backlog until the workers have drained.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
