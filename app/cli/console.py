"""Status messages, error messages and exit codes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from pydantic import ValidationError

from app.cli.flags import format_flag
from app.core.errors import ServiceError
from app.core.progress import ProgressCallback, ignore_progress
from app.settings import format_settings_error

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INVALID_ROWS = 3
_CLEAR_LINE = "\r\x1b[K"


def print_status(text: str) -> None:
    """Print to standard error, which keeps standard output free for data."""
    typer.echo(text, err=True)


def announce_compilation() -> None:
    """Explain the coming delay, if the kernels are not compiled yet."""
    from app.core.jit import has_cached_kernels
    from app.services.warmup import COMPILING_MESSAGE

    if not has_cached_kernels():
        print_status(COMPILING_MESSAGE)


@contextmanager
def show_progress(*, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that shows the current step on one line, if standard error is a terminal."""
    if not enabled or not sys.stderr.isatty():
        yield ignore_progress
        return
    announce_compilation()
    try:
        yield lambda step: typer.echo(f"{_CLEAR_LINE}{step}...", nl=False, err=True)
    finally:
        typer.echo(_CLEAR_LINE, nl=False, err=True)


@contextmanager
def exit_on_error(exit_code: int = EXIT_FAILURE) -> Iterator[None]:
    """Convert an expected error to one line on standard error and `exit_code`. Invalid settings exit with 2."""
    try:
        yield
    except ServiceError as error:
        print_status(f"Error: {_format_error(error)}")
        raise typer.Exit(exit_code) from None
    except ValidationError as error:
        print_status(f"Error: {format_settings_error(error)}")
        raise typer.Exit(EXIT_USAGE) from None
    except BrokenPipeError:
        raise  # Typer exits silently, as other commands in a pipeline do
    except OSError as error:
        print_status(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "."))
        raise typer.Exit(exit_code) from None


def _format_error(error: ServiceError) -> str:
    """Name the flag of the option that the error is about."""
    field = error.location.get("field")
    if not isinstance(field, str):
        return error.message
    flag = format_flag(field)
    message = error.message.replace(f"Field '{field}'", flag, 1)
    return message if flag in message else f"{message} (See {flag}.)"
