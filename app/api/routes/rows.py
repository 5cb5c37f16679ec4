"""Routes that read a model's rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, TypedDict

import msgspec
from fastapi import APIRouter, Query, Request, Response

from app.api.codecs.json_bodies import JSON_MEDIA_TYPE, build_json_response
from app.api.codecs.media_types import MEDIA_TYPE_BY_FORMAT, negotiate_format
from app.api.execution.executors import BoundedExecutor
from app.api.execution.request_context import Context, RequestContext
from app.api.openapi import describe_downloads
from app.api.parameters import ModelName, RowId, build_download_headers, build_version_headers
from app.api.route_policy import Access, RoutePolicy, get_headers
from app.core.model_options import PredictOptions
from app.registry.model_version import ModelVersion
from app.services import row_queries
from app.services.export_types import convert_for_export
from app.services.option_parsing import parse_text_options
from app.services.options import TableFormat
from app.services.row_queries import Row, RowPage
from app.services.table_formats import write_tables
from app.tables import format_date_columns

MAX_PAGE_ROWS = 10_000
_MAX_READ_EXECUTOR_CELLS = 50_000

router = APIRouter(prefix="/models/{name}", tags=["Rows"])


class RowList(TypedDict):
    """`total` is the number of rows that match the filter, on all pages."""

    rows: list[Row]
    total: int
    version: int


@router.get(
    "/rows",
    summary="Page through the rows, or export them",
    response_model=RowList,
    responses=describe_downloads(*MEDIA_TYPE_BY_FORMAT.values()),
)
@RoutePolicy(Access.READ)
async def list_rows(
    name: ModelName,
    request: Request,
    context: Context,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE_ROWS)] = 100,
    filter_json: Annotated[str, Query(alias="filter", description="Conditions, as in POST /predict, as JSON.")] = "",
    ids: Annotated[bool, Query(description="In an export, add a first column with each row's id.")] = False,
) -> Response:
    """In order of id. If `Accept` names CSV, Arrow, Parquet or JSON Lines, all matching rows as a file."""
    row_filter = parse_text_options(PredictOptions, {"filter": filter_json}).filter
    model = await context.get_model(name)
    headers = build_version_headers(model.version) | {"Vary": "Accept"}
    table_format = negotiate_format(get_headers(request.scope).get(b"accept", b""), TableFormat)
    if table_format is None:
        chunks = _generate_page(partial(row_queries.get_page, model, offset, limit, row_filter=row_filter))
        return await context.respond_stream(_select_executor(context, model, limit), chunks, JSON_MEDIA_TYPE, headers)
    return await context.respond_stream(
        _select_executor(context, model, model.row_count),
        _generate_export(model, table_format, row_filter, include_ids=ids),
        MEDIA_TYPE_BY_FORMAT[table_format],
        headers | build_download_headers(f"rows.{table_format}"),
    )


@router.get("/sample", summary="Get a random sample of the rows", response_model=RowList)
@RoutePolicy(Access.READ)
async def sample_rows(
    name: ModelName, context: Context, size: Annotated[int, Query(ge=1, le=MAX_PAGE_ROWS)] = 1000
) -> Response:
    """The same rows each time, until the row count changes. All rows, if there are no more than `size`."""
    model = await context.get_model(name)
    chunks = _generate_page(partial(row_queries.get_sample, model, size))
    headers = build_version_headers(model.version)
    return await context.respond_stream(_select_executor(context, model, size), chunks, JSON_MEDIA_TYPE, headers)


@router.get("/rows/{id}", summary="Get one row", response_model=Row)
@RoutePolicy(Access.READ)
async def get_row(name: ModelName, row_id: RowId, context: Context) -> Response:
    model = await context.get_model(name)
    row = await context.run(context.executors.read, lambda: row_queries.get_stored_row(context.registry, model, row_id))
    return build_json_response(row, headers=build_version_headers(model.version))


def _select_executor(context: RequestContext, model: ModelVersion, row_count: int) -> BoundedExecutor:
    cell_count = min(row_count, model.row_count) * model.cells_per_row
    return context.executors.read if cell_count <= _MAX_READ_EXECUTOR_CELLS else context.executors.batch


def _generate_page(get_page: Callable[[], RowPage]) -> Iterator[bytes]:
    page = get_page()
    yield b'{"rows":['
    separator = b""
    for rows in filter(None, page.batches):
        yield separator + msgspec.json.encode(rows)[1:-1]
        separator = b","
    yield b'],"total":%d,"version":%d}' % (page.total, page.version)


def _generate_export(
    model: ModelVersion, table_format: TableFormat, row_filter: dict[str, Any] | None, *, include_ids: bool
) -> Iterator[bytes]:
    tables = row_queries.iterate_tables(model, include_ids=include_ids, row_filter=row_filter)
    convert = format_date_columns if table_format is TableFormat.CSV else convert_for_export
    yield from write_tables((convert(model.fitted.schema, table) for table in tables), table_format)
