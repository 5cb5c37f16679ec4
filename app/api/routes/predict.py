"""POST /predict and POST /predict/file."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypedDict

import pyarrow as pa
from fastapi import APIRouter, Request, Response
from pydantic import Field

from app.api.codecs import json_points
from app.api.codecs.forms import FileForm, depend_on_form
from app.api.codecs.json_bodies import JSON_MEDIA_TYPE, read_body
from app.api.codecs.media_types import MEDIA_TYPE_BY_FORMAT, get_content_format, negotiate_format
from app.api.execution.request_context import Context, RequestContext
from app.api.execution.scheduling import DECODE_COST_PER_BYTE_NS, select_executor, try_inline
from app.api.execution.version_checks import ResolvedVersion
from app.api.metrics import get_prediction_observer
from app.api.openapi import build_schema, describe_downloads, describe_form, describe_json_body, describe_query
from app.api.parameters import build_download_headers
from app.api.route_policy import Access, BodyKind, RoutePolicy, get_headers
from app.core.errors import InvalidInputError, ServiceError
from app.core.messages import format_values
from app.model import Queries
from app.registry.model_version import ModelVersion
from app.search import NO_LIMITS, SearchLimits
from app.services.file_predictions import FilePredictor, with_table_detail
from app.services.option_parsing import parse_text_options
from app.services.options import FilePredictOptions, PredictRequestOptions, TableFormat
from app.services.prediction_objects import Prediction, iterate_prediction_objects
from app.services.prediction_tables import TableFormatter
from app.services.predictions import iterate_batches, resolve_k
from app.services.query_arrays import read_table_queries
from app.services.table_formats import write_tables

EXAMPLE_POINT = {
    "island": "Biscoe",
    "bill_length_mm": 47.5,
    "bill_depth_mm": 15.0,
    "flipper_length_mm": 217,
    "body_mass_g": 5000,
    "sex": "female",
    "year": 2008,
}
_BINARY_FORMATS = (TableFormat.ARROW, TableFormat.PARQUET)
_BINARY_MEDIA_TYPES = [MEDIA_TYPE_BY_FORMAT[table_format] for table_format in _BINARY_FORMATS]
_MAX_MICRO_BATCHED_BODY_BYTES = 8 * 1024

router = APIRouter(tags=["Predict"])


class PredictRequest(PredictRequestOptions):
    """The points and the options of a prediction."""

    points: list[Any] | dict[str, Any] = Field(
        description="One point or a list of them. A point is an object keyed by column, or a list in the order "
        "of the card's `features`. `null` is a missing value."
    )


class PredictResponse(TypedDict):
    model: str
    version: int
    k: int
    predictions: list[Prediction]


@router.post(
    "/predict",
    summary="Predict labels, with the neighbours behind them",
    response_model=PredictResponse,
    responses=describe_downloads(*_BINARY_MEDIA_TYPES),
    openapi_extra=describe_json_body(build_schema(PredictRequest), {"model": "penguins", "points": [EXAMPLE_POINT]})
    | describe_query(PredictRequestOptions),
)
@RoutePolicy(Access.READ, BodyKind.IN_MEMORY, fast_path=True)
async def predict_points(request: Request) -> Response:
    """One prediction per point, in order.

    The body is JSON, with the options in it. With the `Content-Type` `application/vnd.apache.arrow.stream` or
    `application/vnd.apache.parquet`, it is a table with one row per point, and the options are query parameters.
    `Accept` selects the same formats for the response.
    """
    body = await read_body(request)
    context = RequestContext(request)
    headers = get_headers(request.scope)
    output_format = negotiate_format(headers.get(b"accept", b""), _BINARY_FORMATS)
    input_format = get_content_format(headers.get(b"content-type", b""))
    if input_format is not None and input_format in _BINARY_FORMATS:
        options = parse_text_options(PredictRequestOptions, request.query_params)
        return await _predict_table(context, body, input_format, options, output_format)
    if request.scope["query_string"] and (names := list(request.query_params)):
        message = f"With a JSON body, put {format_values(names)} in the body, not in the query string."
        raise InvalidInputError("unknown_parameter", message, field=names[0])
    # A connection has one request in progress at a time, so the only connection cannot form a batch.
    allow_batching = output_format is None and not request.scope["state"].get("is_only_connection")
    return await _predict_json(context, body, output_format, allow_batching=allow_batching)


@router.post(
    "/predict/file",
    summary="Score every line of a file",
    response_class=Response,
    responses=describe_downloads(*MEDIA_TYPE_BY_FORMAT.values()),
    openapi_extra=describe_form("PredictFileForm", FilePredictOptions),
)
@RoutePolicy(Access.READ, BodyKind.FILE)
async def predict_file(
    form: Annotated[FileForm[FilePredictOptions], depend_on_form(FilePredictOptions)],
    request: Request,
    context: Context,
) -> Response:
    """The file's own columns, then the results. Columns match by name, and an invalid line fills its `error` cell."""
    model = await context.get_model(form.options.model)
    accept = get_headers(request.scope).get(b"accept", b"")
    table_format = negotiate_format(accept, TableFormat) or TableFormat.CSV

    def generate_chunks() -> Iterator[bytes]:
        predictor = FilePredictor(model.predictor, form.options, table_format, get_prediction_observer(model.name))
        yield from write_tables(
            predictor.iterate_tables(form.file, form.options, context.worker.settings), table_format
        )

    headers = build_download_headers(f"predictions.{table_format}")
    media_type = MEDIA_TYPE_BY_FORMAT[table_format]
    return await context.respond_stream(context.executors.batch, generate_chunks(), media_type, headers)


async def _predict_json(
    context: RequestContext, body: bytes, output_format: TableFormat | None, *, allow_batching: bool
) -> Response:
    worker = context.worker
    resolved_version = None
    if len(body) > json_points.MAX_EAGER_BODY_BYTES:
        options, chunks, point_count = await context.run(
            context.executors.batch, lambda: json_points.decode_request(body)
        )
        chunks = worker.throttle.throttle_iterator(chunks)
    else:
        worker.throttle.small_prediction_count += 1
        options, chunks, point_count = json_points.decode_request(body)
        if allow_batching and point_count == 1 and len(body) <= _MAX_MICRO_BATCHED_BODY_BYTES:
            ((point,),) = chunks
            if worker.version_checker.is_remote:  # requests that share a check resume together, and so form a batch
                resolved_version = await worker.version_checker.resolve_version(options.model)
            handle_batch = partial(_predict_micro_batch, context, options, resolved_version)
            if content := await worker.micro_batcher.submit((resolved_version, options.cache_key), point, handle_batch):
                return Response(content, media_type=JSON_MEDIA_TYPE)
    model = await context.get_model(options.model, resolved_version)
    encode_queries = partial(model.predictor.encode_points, chunks, options)
    return await _respond(context, model, options, encode_queries, point_count, len(body), output_format)


async def _predict_table(
    context: RequestContext,
    body: bytes,
    input_format: TableFormat,
    options: PredictRequestOptions,
    output_format: TableFormat | None,
) -> Response:
    model = await context.get_model(options.model)
    queries = await context.run(
        select_executor(context.executors, DECODE_COST_PER_BYTE_NS * len(body)),
        lambda: read_table_queries(model.predictor, body, input_format, options, context.worker.settings),
    )
    return await _respond(context, model, options, lambda: queries, len(queries.features), 0, output_format)


async def _respond(
    context: RequestContext,
    model: ModelVersion,
    options: PredictRequestOptions,
    encode_queries: Callable[[], Queries],
    point_count: int,
    undecoded_bytes: int,
    output_format: TableFormat | None,
) -> Response:
    predictor = model.predictor
    k = resolve_k(predictor, options, point_count, context.worker.settings.max_neighbors)
    if output_format is not None:
        options = with_table_detail(options)

    def generate_chunks(limits: SearchLimits) -> Iterator[bytes]:
        queries = encode_queries()
        batches = iterate_batches(predictor, queries, options, get_prediction_observer(model.name), limits)
        if output_format is None:
            yield from json_points.encode_response(
                model, k, iterate_prediction_objects(predictor, queries, options, batches)
            )
            return
        metadata = {"model": model.name, "version": str(model.version), "k": str(k)}
        tables: Iterator[pa.Table] = map(TableFormatter(predictor, options).format_batch, batches)
        yield from write_tables((table.replace_schema_metadata(metadata) for table in tables), output_format)

    cost_ns = predictor.estimate_cost_ns(options, point_count) + DECODE_COST_PER_BYTE_NS * undecoded_bytes
    if output_format is None and (content := try_inline(cost_ns, lambda limits: b"".join(generate_chunks(limits)))):
        return Response(content, media_type=JSON_MEDIA_TYPE)
    media_type = JSON_MEDIA_TYPE if output_format is None else MEDIA_TYPE_BY_FORMAT[output_format]
    executor = select_executor(context.executors, cost_ns)
    return await context.respond_stream(executor, generate_chunks(NO_LIMITS), media_type)


async def _predict_micro_batch(
    context: RequestContext, options: PredictRequestOptions, resolved: ResolvedVersion | None, points: list[Any]
) -> list[bytes] | None:
    """Return a response body for each point, or None if a point needs an error response or an executor."""
    with suppress(ServiceError):
        resolved = resolved or await context.worker.version_checker.resolve_version(options.model)
        model = context.registry.get_cached_model(*resolved)
        if model is None:
            return None
        predictor = model.predictor
        k = resolve_k(predictor, options, 1, context.worker.settings.max_neighbors)

        def predict(limits: SearchLimits) -> list[bytes]:
            queries = predictor.encode_points([points], options)
            batches = iterate_batches(predictor, queries, options, get_prediction_observer(model.name), limits)
            return json_points.encode_separate_responses(
                model, k, iterate_prediction_objects(predictor, queries, options, batches)
            )

        return try_inline(predictor.estimate_cost_ns(options, 1), predict)
    return None
