"""The OpenAPI document. Bodies come from the option models; errors and security come from the route policies."""

from functools import cache
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel

from app.api.codecs.json_bodies import JSON_MEDIA_TYPE
from app.api.error_responses import PROBLEM_MEDIA_TYPE, InferenceError, ProblemDetails, get_status_title
from app.api.route_policy import Access, BodyKind, ErrorFormat, RoutePolicy, get_route_policy
from app.services.option_parsing import TextOption, list_text_options

type JsonObject = dict[str, Any]

BINARY_SCHEMA = {"type": "string", "format": "binary"}
TABLE_FILE_DESCRIPTION = "Delimited text (also gzipped), a workbook, JSON, JSON Lines, Parquet or Arrow."
_SCHEMA_PATH = "#/components/schemas/"
_SCALAR_TYPES = frozenset({"boolean", "integer", "number"})


def build_schema(model_class: type[BaseModel]) -> JsonObject:
    """Return the JSON Schema of a body. The document moves it to the components, under its title."""
    return model_class.model_json_schema(ref_template=_SCHEMA_PATH + "{model}")


def build_struct_schema(struct_class: type[msgspec.Struct]) -> JsonObject:
    """Return the JSON Schema of a body that msgspec decodes or encodes, in the form that `build_schema` gives."""
    _, definitions = msgspec.json.schema_components([struct_class], ref_template=_SCHEMA_PATH + "{name}")
    schema: JsonObject = definitions.pop(struct_class.__name__)
    return schema | {"$defs": definitions}


def describe_json_body(schema: JsonObject, example: object) -> JsonObject:
    """Return the `openapi_extra` of a route that reads a JSON body."""
    return {"requestBody": {"required": True, "content": {JSON_MEDIA_TYPE: {"schema": schema, "example": example}}}}


def describe_form(
    title: str, options_class: type[BaseModel], file_description: str = TABLE_FILE_DESCRIPTION
) -> JsonObject:
    """Return the `openapi_extra` of a route that reads a `FileForm`. `title` names the schema."""
    properties: JsonObject = {"file": BINARY_SCHEMA | {"description": file_description}}
    for name, option in list_text_options(options_class).items():
        # Swagger UI fills a field that has no example with a sample of its type, such as true, and sends that.
        properties[name] = _build_text_schema(option) | {"description": option.description, "examples": [""]}
    schema = {
        "title": title,
        "type": "object",
        "properties": properties,
        "required": ["file"],
        "additionalProperties": False,
    }
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def describe_query(options_class: type[BaseModel]) -> JsonObject:
    """Return the `openapi_extra` of a route that reads these options from its query string."""
    parameters = [
        {"name": name, "in": "query", "description": option.description, "schema": _build_text_schema(option)}
        for name, option in list_text_options(options_class).items()
    ]
    return {"parameters": parameters}


def describe_downloads(*media_types: str) -> dict[int | str, JsonObject]:
    """Return the `responses` of a route whose 200 response is a file of one of these media types."""
    text_schema = {"type": "string"}
    content = {name: {"schema": text_schema if name.startswith("text/") else BINARY_SCHEMA} for name in media_types}
    return {200: {"content": content}}


def install_openapi(api: FastAPI) -> None:
    """Extend the document that FastAPI generates with what the middleware does."""
    generate_document = api.openapi

    @cache
    def build_document() -> JsonObject:
        document = generate_document()
        schemas = document["components"]["schemas"]
        for name in ("HTTPValidationError", "ValidationError"):
            schemas.pop(name, None)
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for route in iter_route_contexts(api.routes):
            for method in route.methods or ():
                if operation := document["paths"].get(route.path, {}).get(method.lower()):
                    _apply_policy(operation, get_route_policy(route))
                    _move_schemas_to_components(operation, schemas)
        return document

    api.openapi = build_document  # type: ignore[method-assign]


def _build_text_schema(option: TextOption) -> JsonObject:
    if option.choices:
        return {"type": "string", "enum": list(option.choices)}
    if len(option.json_types) == 1 and option.json_types <= _SCALAR_TYPES:
        return {"type": next(iter(option.json_types))}
    return {"type": "string"}


def _apply_policy(operation: JsonObject, policy: RoutePolicy) -> None:
    operation["security"] = [] if policy.access is Access.PUBLIC else [{"key": []}, {}]
    statuses = {422, 503}
    if policy.access is not Access.PUBLIC:
        statuses |= {401, 403, 404, 500}
    if policy.access is Access.WRITE:
        statuses |= {409, 412, 507}
    if policy.body_kind is not BodyKind.NONE:
        statuses |= {408, 413}
    if policy.body_kind is BodyKind.FILE:
        statuses.add(507)
    operation["responses"].pop("422", None)
    if policy.error_format is ErrorFormat.INFERENCE_PROTOCOL:
        statuses = statuses - {422} | {400}
    for status in sorted(statuses):
        if policy.error_format is ErrorFormat.INFERENCE_PROTOCOL:
            content = {JSON_MEDIA_TYPE: {"schema": _build_error_schema(InferenceError)}}
        else:
            content = {PROBLEM_MEDIA_TYPE: {"schema": _build_error_schema(ProblemDetails)}}
        operation["responses"][str(status)] = {"description": get_status_title(status), "content": content}


_build_error_schema = cache(build_schema)


def _move_schemas_to_components(operation: JsonObject, schemas: JsonObject) -> None:
    """Replace each inline object schema that has a title with a reference, so that clients get one named class."""
    for body in [operation.get("requestBody", {}), *operation["responses"].values()]:
        for media_type in body.get("content", {}).values():
            schema = dict(media_type.get("schema", {}))
            if "title" in schema and schema.get("type") == "object":
                for name, definition in schema.pop("$defs", {}).items():
                    schemas.setdefault(name, definition)
                schemas.setdefault(schema["title"], schema)
                media_type["schema"] = {"$ref": _SCHEMA_PATH + schema["title"]}
