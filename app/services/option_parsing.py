"""Validates option models from JSON values, or from the text of a form, a query string or command-line flags."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values

MAX_FIELD_NAME_LENGTH = 100  # of a name from the input that an error repeats
_STRUCTURED_TYPES = frozenset({"object", "array"})


@dataclass(frozen=True)
class TextOption:
    """How a field of an option model is written as text.

    Args:
        name: The field's name.
        description: The field's description, with its default.
        json_types: The JSON Schema types that the field accepts, except null.
        choices: All accepted values, if the field is an enumeration.
    """

    name: str
    description: str
    json_types: frozenset[str]
    choices: tuple[str, ...]


@cache
def list_text_options(options_class: type[BaseModel]) -> dict[str, TextOption]:
    """Describe each field of `options_class`, by name. Forms, query parameters and flags are generated from this."""
    schema = options_class.model_json_schema()
    options = {}
    for name, field_schema in schema["properties"].items():
        variants = [variant for variant in _iterate_variants(field_schema, schema) if variant.get("type") != "null"]
        json_types = frozenset(variant.get("type", "string") for variant in variants)
        choices: tuple[str, ...] = ()
        if json_types == {"string"} and all("enum" in variant or "const" in variant for variant in variants):
            choices = tuple(value for variant in variants for value in variant.get("enum") or [variant["const"]])
        sentences = [field_schema.get("description", "")]
        if json_types <= _STRUCTURED_TYPES:
            sentences.append("Write it as JSON.")
        if field_schema.get("default"):
            sentences.append(f"Default: `{field_schema['default']}`.")
        options[name] = TextOption(name, " ".join(sentences).strip(), json_types, choices)
    return options


def collect_unique_fields[Value](items: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Convert the items of a form or a query string to a dict. A repeated name is an InvalidInputError."""
    fields: dict[str, Value] = {}
    for name, value in items:
        if name in fields:
            message = f"{format_value(name)} is given more than once. Give it once, with commas between columns."
            raise InvalidInputError("repeated_field", message, field=name[:MAX_FIELD_NAME_LENGTH])
        fields[name] = value
    return fields


def parse_text_options[Options: BaseModel](
    options_class: type[Options], fields: Mapping[str, object], *, other_fields: Sequence[str] = ()
) -> Options:
    """Validate options that are written as text. Empty text means "not given", and objects and lists are JSON.

    Args:
        options_class: The option model.
        fields: The text of each field. Other values, such as a flag's boolean, are validated as they are.
        other_fields: Names that the caller has read itself, for the suggestions in error messages.
    """
    text_options = list_text_options(options_class)
    values = {}
    for name, value in fields.items():
        if name not in text_options or not isinstance(value, str):
            values[name] = value
        elif value:
            values[name] = _decode_text(text_options[name], value)
    return validate_options(options_class, values, other_fields=other_fields, from_text=True)


def validate_options[Options: BaseModel](
    options_class: type[Options],
    values: Mapping[str, object],
    *,
    other_fields: Sequence[str] = (),
    from_text: bool = False,
) -> Options:
    """Validate decoded values, or raise an InvalidInputError that names the first invalid field.

    Args:
        options_class: The option model.
        values: The value of each field.
        other_fields: Names that the caller has read itself, for the suggestions in error messages.
        from_text: Convert strings to numbers and booleans, even if the model is strict.
    """
    try:
        return options_class.model_validate(values, strict=False if from_text else None)
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
    location = details[0]["loc"]
    field = str(location[0])[:MAX_FIELD_NAME_LENGTH] if location else ""
    if details[0]["type"] == "extra_forbidden" and len(location) == 1:
        known_fields = [*other_fields, *options_class.model_fields]
        hint = format_suggestion(field, known_fields) or f" The fields are {format_values(known_fields)}."
        raise InvalidInputError("unknown_field", f"There is no field {format_value(field)}.{hint}", field=field)
    # A union reports one error for each of its variants.
    rules = (
        detail["msg"].removeprefix("Value error, ").rstrip(".")
        for detail in details
        if detail["loc"][:1] == location[:1]
    )
    reason = "; or ".join(list(dict.fromkeys(rules))[:3])
    if not field:
        raise InvalidInputError("bad_options", f"{reason}.")
    raise InvalidInputError("invalid_field", f"Field {format_value(field)}: {reason}.", field=field)


def _iterate_variants(schema: dict[str, Any], root_schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "$ref" in schema:
        yield from _iterate_variants(root_schema["$defs"][schema["$ref"].rpartition("/")[2]], root_schema)
    elif variants := schema.get("anyOf") or schema.get("oneOf"):
        for variant in variants:
            yield from _iterate_variants(variant, root_schema)
    else:
        yield schema


def _decode_text(option: TextOption, text: str) -> object:
    if option.json_types.isdisjoint(_STRUCTURED_TYPES):
        return text
    accepts_text = "string" in option.json_types
    if accepts_text and not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        if accepts_text and "object" not in option.json_types:  # a column name such as "[mm] length"
            return text
        message = f"Field '{option.name}' must be valid JSON, with names and strings in double quotes."
        raise InvalidInputError("invalid_field", message, field=option.name) from None
