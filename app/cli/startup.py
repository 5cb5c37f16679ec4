"""What `knn serve` does before it serves: bind the port, create the first models, and print how to connect."""

import shlex
import socket
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

import msgspec

from app.cli.console import announce_compilation, print_status
from app.cli.initial_model import load_or_create_model
from app.registry.model_version import ModelVersion
from app.server.run import bind_socket, ensure_api_key, run_server
from app.services import row_queries
from app.services.container import open_registry
from app.services.options import UploadOptions
from app.services.warmup import warm_up
from app.settings import Settings

_MAX_CURL_POINT_BYTES = 1000  # a longer point is impractical to paste


def start_service(settings: Settings, tables: list[tuple[Path, UploadOptions]]) -> None:
    """Serve until a signal arrives, with a model for each of `tables`."""
    with bind_socket(settings) as listener:
        settings, generated_key = ensure_api_key(listener.getsockname()[0], settings)
        with closing(open_registry(settings)) as registry:
            # Otherwise the worker warms up in the background, while it already responds to health checks.
            if tables or settings.workers > 1:
                announce_compilation()
                warm_up()
            models = [load_or_create_model(registry, path, options) for path, options in tables]
            _print_usage(listener, settings, generated_key, models[0] if models else None)
            del models  # the cache must be able to evict them
            run_server(settings, listener, registry)


def _print_usage(
    listener: socket.socket, settings: Settings, generated_key: str | None, model: ModelVersion | None
) -> None:
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    url = f"http://{'127.0.0.1' if ip_address(address).is_unspecified else host}:{port}"
    print_status(f"\nExplorer  {url}/\nAPI docs  {url}/docs")
    if generated_key:
        reason = f"generated for this run, because others can reach {address}; set KNN_API_KEY to keep one"
        print_status(f"Key       {generated_key}  ({reason})")
    curl = "curl"
    if settings.requires_key:
        key = generated_key or ("$KNN_API_KEY" if settings.api_key else "$KNN_READ_KEY")
        curl += f' -H "Authorization: Bearer {key}"'
    print_status(f"\n{curl} {url}{_format_example_request(model)}\n")


def _format_example_request(model: ModelVersion | None) -> str:
    """Return the path and the curl arguments of a prediction for the model's first row, or else of an upload."""
    if model is None:
        return "/models -F file=@table.csv"
    values = row_queries.get_first_row(model).values
    point = {name: values[name] for name in model.feature_names}
    body = msgspec.json.encode({"model": model.name, "points": [point]})
    if len(body) > _MAX_CURL_POINT_BYTES:
        return f"/predict/file --form-string {shlex.quote(f'model={model.name}')} -F file=@new_rows.csv"
    return f"/predict -d {shlex.quote(body.decode())}"
