"""Routes that edit a model's rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Request, Response
from pydantic import ConfigDict, Field

from app.api.codecs.forms import FileForm, depend_on_form
from app.api.codecs.json_bodies import build_json_response, decode_json, decode_json_object, read_body
from app.api.execution.executors import BoundedExecutor
from app.api.execution.request_context import Context, RequestContext
from app.api.openapi import build_schema, describe_form, describe_json_body
from app.api.parameters import ExpectedVersion, ModelName, RowId, build_version_headers
from app.api.route_policy import Access, BodyKind, RoutePolicy
from app.api.routes.predict import EXAMPLE_POINT
from app.core.errors import InvalidInputError
from app.services import row_edits
from app.services.option_parsing import validate_options
from app.services.options import RowFileOptions, StrictModel
from app.services.row_edits import BatchWriteResult, RowWriteResult
from app.tables import ReadOptions

_EXAMPLE_ROW = {"species": "Gentoo", **EXAMPLE_POINT}
_RAW_FIELDS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_RAW_ITEMS_DECODER = msgspec.json.Decoder(list[msgspec.Raw])
_ROW_DECODER = msgspec.json.Decoder(dict[str, Any])

router = APIRouter(prefix="/models/{name}", tags=["Rows"])
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="A retry with the same key repeats only the response."),
]


class AppendRequest(StrictModel):
    rows: list[dict[str, Any]] = Field(min_length=1, description="Each row has every feature and the label.")


class BatchRequest(StrictModel):
    model_config = ConfigDict(strict=True)

    upsert: list[dict[str, Any]] = Field([], description="Complete rows, to insert or to update by key.")
    delete: list[str | int | float] = Field(
        [], description="The keys of rows to delete, or ids if the model has no key."
    )


@router.post(
    "/rows",
    summary="Append rows",
    status_code=201,
    response_model=RowWriteResult,
    openapi_extra=describe_json_body(build_schema(AppendRequest), {"rows": [_EXAMPLE_ROW]}),
)
@RoutePolicy(Access.WRITE, BodyKind.IN_MEMORY)
async def append_rows(
    name: ModelName, request: Request, expected_version: ExpectedVersion, context: Context, key: IdempotencyKey = None
) -> Response:
    """All rows are stored, or none. The scales and settings do not change."""
    body = await read_body(request)

    def append() -> RowWriteResult:
        _, rows = _decode_rows(body, AppendRequest, "rows", require_rows=True)
        return row_edits.append_rows(
            context.registry, name, rows, key, context.check_cancelled, expected_version=expected_version
        )

    return await _run_write(context, context.executors.edit, append, status=201)


@router.post(
    "/rows/batch",
    summary="Insert, update and delete rows in one transaction",
    response_model=BatchWriteResult,
    openapi_extra=describe_json_body(build_schema(BatchRequest), {"upsert": [_EXAMPLE_ROW], "delete": []}),
)
@RoutePolicy(Access.WRITE, BodyKind.IN_MEMORY)
async def write_rows(
    name: ModelName, request: Request, expected_version: ExpectedVersion, context: Context, key: IdempotencyKey = None
) -> Response:
    """A row whose key exists is updated, and keeps its id. An unknown key in `delete` is not an error."""
    body = await read_body(request)

    def write() -> BatchWriteResult:
        batch, upserts = _decode_rows(body, BatchRequest, "upsert")
        return row_edits.write_batch(
            context.registry,
            name,
            upserts,
            batch.delete,
            key,
            context.check_cancelled,
            expected_version=expected_version,
        )

    return await _run_write(context, context.executors.edit, write)


@router.post(
    "/rows/file",
    summary="Append, upsert or synchronize the rows of a file",
    status_code=201,
    response_model=RowWriteResult,
    responses={200: {"model": BatchWriteResult, "description": "The result of `mode=upsert` or `mode=sync`"}},
    openapi_extra=describe_form("RowFileForm", RowFileOptions),
)
@RoutePolicy(Access.WRITE, BodyKind.FILE)
async def write_file(
    name: ModelName,
    form: Annotated[FileForm[RowFileOptions], depend_on_form(RowFileOptions)],
    expected_version: ExpectedVersion,
    context: Context,
    key: IdempotencyKey = None,
) -> Response:
    read_options = ReadOptions(**form.options.model_dump(exclude={"mode"}))
    arguments = context.registry, name, form.file, read_options, key, context.check_cancelled
    if form.options.mode == "append":
        append = partial(row_edits.append_file, *arguments, expected_version=expected_version)
        return await _run_write(context, context.executors.fit, append, status=201)
    delete_absent = form.options.mode == "sync"
    merge = partial(row_edits.merge_file, *arguments, delete_absent=delete_absent, expected_version=expected_version)
    return await _run_write(context, context.executors.fit, merge)


@router.patch(
    "/rows/{id}",
    summary="Correct a row",
    response_model=RowWriteResult,
    openapi_extra=describe_json_body(
        {"title": "RowUpdate", "type": "object", "minProperties": 1}, {"species": "Adelie"}
    ),
)
@RoutePolicy(Access.WRITE, BodyKind.IN_MEMORY)
async def update_row(
    name: ModelName, row_id: RowId, request: Request, expected_version: ExpectedVersion, context: Context
) -> Response:
    """Give only the columns to change."""
    body = await read_body(request)
    return await _run_write(
        context,
        context.executors.edit,
        lambda: row_edits.update_row(
            context.registry, name, row_id, decode_json_object(body), expected_version=expected_version
        ),
    )


@router.delete("/rows/{id}", summary="Remove a row", response_model=RowWriteResult)
@RoutePolicy(Access.WRITE)
async def delete_row(name: ModelName, row_id: RowId, expected_version: ExpectedVersion, context: Context) -> Response:
    """Its id is never reused."""
    return await _run_write(
        context,
        context.executors.edit,
        lambda: row_edits.delete_row(context.registry, name, row_id, expected_version=expected_version),
    )


async def _run_write(
    context: RequestContext,
    executor: BoundedExecutor,
    write: Callable[[], RowWriteResult | BatchWriteResult],
    *,
    status: int = 200,
) -> Response:
    def write_and_encode() -> Response:
        result = write()
        return build_json_response(result, status=status, headers=build_version_headers(result.version))

    return await context.run(executor, write_and_encode)


def _decode_rows[Body: StrictModel](
    body: bytes, body_class: type[Body], rows_field: str, *, require_rows: bool = False
) -> tuple[Body, Iterator[dict[str, Any]]]:
    """Return the validated other fields of a body, and the rows in `rows_field`.

    The rows are decoded lazily. Decoding all at once would use many times the body's size, and hold the GIL.
    """
    usage = f'The body must be an object such as {{"{rows_field}": [{{"x": 1.2, "label": "A"}}]}}.'
    raw_fields = decode_json(body, _RAW_FIELDS_DECODER, usage)
    raw_rows = decode_json(raw_fields.pop(rows_field, b"[]"), _RAW_ITEMS_DECODER, usage)
    other_fields = validate_options(
        body_class, decode_json_object(msgspec.json.encode(raw_fields)) | {rows_field: [{}]}
    )
    if require_rows and not raw_rows:
        raise InvalidInputError("no_rows", f"There are no rows to append. {usage}", field=rows_field)
    rows = (
        decode_json(raw_row, _ROW_DECODER, f"Row {row_index} must be an object keyed by column.")
        for row_index, raw_row in enumerate(raw_rows)
    )
    return other_fields, rows
