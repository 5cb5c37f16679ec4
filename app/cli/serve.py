"""`knn serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.console import EXIT_USAGE, exit_on_error
from app.cli.flags import add_option_flags, drop_absent_flags, make_missing_file_error
from app.cli.maintenance import DataDirectory
from app.services.option_parsing import parse_text_options
from app.services.options import UploadOptions
from app.settings import Settings

EXAMPLE_PATH = Path(__file__).parent.parent / "example" / "penguins.csv"


@add_option_flags(UploadOptions, "Options for FILE")
def serve_models(
    file: Annotated[Path | None, typer.Argument(help="A table to serve.", exists=True, dir_okay=False)] = None,
    example: Annotated[bool, typer.Option("--example", help="Serve the Palmer penguins table.")] = False,
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="The number of processes.", show_default="1")] = None,
    data_dir: DataDirectory = None,
    memory: Annotated[bool | None, typer.Option("--memory", help="Write no model to disk.")] = None,
    no_auth: Annotated[bool | None, typer.Option("--no-auth", help="Accept everyone, with no API key.")] = None,
    **flags: Any,
) -> None:
    """Start the service. Every server setting is also a KNN_* environment variable."""
    overrides = {"host": host, "port": port, "workers": workers, "data_dir": data_dir, "memory": memory}
    with exit_on_error(EXIT_USAGE):
        settings = Settings(**drop_absent_flags(overrides | {"no_auth": no_auth}))
        tables = _list_initial_tables(file, drop_absent_flags(flags), include_example=example)
    from app.cli.startup import start_service

    with exit_on_error():
        start_service(settings, tables)


def _list_initial_tables(
    file: Path | None, flags: dict[str, Any], *, include_example: bool
) -> list[tuple[Path, UploadOptions]]:
    if flags and not (file or include_example):
        raise make_missing_file_error(flags)
    tables = [(file, parse_text_options(UploadOptions, flags))] if file else []
    if include_example:
        example_flags = {"label": "species"} | ({} if file else flags)
        tables.append((EXAMPLE_PATH, parse_text_options(UploadOptions, example_flags)))
    return tables
