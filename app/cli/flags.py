"""Generates command-line flags from option models, so that each option is declared once."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from app.core.errors import InvalidInputError
from app.services.option_parsing import TextOption, list_text_options


def format_flag(option_name: str) -> str:
    """Return the flag of an option: `--date-order` for `date_order`."""
    return "--" + option_name.replace("_", "-")


def add_option_flags[Command: Callable[..., None]](
    options_class: type[BaseModel], help_panel: str, *, exclude: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command a flag for each option. Its `**flags` receives their values."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [value for value in signature.parameters.values() if value.kind is not value.VAR_KEYWORD]
        options = [option for name, option in list_text_options(options_class).items() if name not in exclude]
        parameters += [_build_parameter(option, help_panel) for option in options]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def drop_absent_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were given."""
    return {name: value for name, value in flags.items() if value is not None}


def make_missing_file_error(flags: dict[str, Any]) -> InvalidInputError:
    """Return the error for flags that describe a file, when no file is given."""
    return InvalidInputError("bad_options", f"{format_flag(next(iter(flags)))} is an option for a FILE. Give one.")


def _build_parameter(option: TextOption, help_panel: str) -> inspect.Parameter:
    flag = format_flag(option.name)
    help_text = option.description.replace("`", "")
    if option.choices:
        help_text += f" One of: {' | '.join(option.choices)}"
    annotation: Any
    if option.json_types == {"boolean"}:
        declaration = f"{flag}/--no-{flag.removeprefix('--')}"
        annotation = Annotated[bool | None, typer.Option(declaration, help=help_text, rich_help_panel=help_panel)]
    else:
        declarations = [flag, f"-{option.name}"] if len(option.name) == 1 else [flag]
        annotation = Annotated[str | None, typer.Option(*declarations, help=help_text, rich_help_panel=help_panel)]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
