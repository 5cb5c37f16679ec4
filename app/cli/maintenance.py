"""`knn check` and `knn backup`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.console import EXIT_FAILURE, exit_on_error
from app.core.errors import InvalidInputError
from app.settings import Settings

if TYPE_CHECKING:
    from app.registry.registry import ModelRegistry

DataDirectory = Annotated[
    Path | None, typer.Option(help="The directory that stores the models.", show_default="models")
]


def check_models(data_dir: DataDirectory = None) -> None:
    """Read back every stored model, and fail if any is damaged."""
    from app.services import models

    with _open_existing_registry(data_dir) as registry:
        errors = registry.store.check()
        for error in errors:
            typer.echo(f"Database: {error}")
        for name, model_error in models.verify_models(registry):
            typer.echo(f"{name}: {model_error or 'ok'}")
            if model_error:
                errors.append(model_error)
    typer.echo("Damage found." if errors else "No damage found.")
    if errors:
        raise typer.Exit(EXIT_FAILURE)


def back_up_models(target: Annotated[Path, typer.Argument(help="A new file.")], data_dir: DataDirectory = None) -> None:
    """Copy a consistent snapshot of all models to a file. The service may be running."""
    from app.services import maintenance

    with _open_existing_registry(data_dir) as registry:
        maintenance.purge_models(registry)  # a backup must not keep the values of deleted rows
        registry.store.backup(target)
    typer.echo(f"Wrote {target}. To restore it, put it in an empty data directory as knn.db.")


@contextmanager
def _open_existing_registry(data_directory: Path | None) -> Iterator[ModelRegistry]:
    from app.services.container import open_registry

    with exit_on_error():
        settings = Settings(data_dir=data_directory) if data_directory else Settings()
        if not settings.database_url and not (settings.data_dir / "knn.db").exists():
            message = f"There is no knn.db in '{settings.data_dir}'. Give its directory with --data-dir."
            raise InvalidInputError("no_database", message)
        with closing(open_registry(settings)) as registry:
            yield registry
