"""POST /models/{name}/transform."""

from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import Field

from app.api.codecs import json_points
from app.api.codecs.json_bodies import JSON_MEDIA_TYPE, read_body
from app.api.execution.request_context import Context
from app.api.execution.scheduling import DECODE_COST_PER_BYTE_NS, select_executor
from app.api.openapi import build_schema, describe_json_body
from app.api.parameters import ModelName, build_version_headers
from app.api.route_policy import Access, BodyKind, RoutePolicy
from app.api.routes.predict import EXAMPLE_POINT
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import PredictOptions
from app.model import locate_point_error, validate_features
from app.registry.model_version import ModelVersion
from app.services.option_parsing import validate_options
from app.services.options import StrictModel

_POINTS_PER_CHUNK = 256
_FORMAT_COST_PER_POINT_NS = 10_000

router = APIRouter(tags=["Predict"])


class TransformRequest(StrictModel):
    points: list[Any] | dict[str, Any] = Field(description="One point or a list of them, as in POST /predict.")


class TransformResponse(TypedDict):
    version: int
    vectors: list[list[float]]


@router.post(
    "/models/{name}/transform",
    summary="Map points to a model's learned vectors",
    response_model=TransformResponse,
    openapi_extra=describe_json_body(build_schema(TransformRequest), {"points": [EXAMPLE_POINT]}),
)
@RoutePolicy(Access.READ, BodyKind.IN_MEMORY)
async def transform_points(name: ModelName, request: Request, context: Context) -> Response:
    """For a model with `scale=embedding`. The Euclidean distance between two vectors is the reported distance."""
    body = await read_body(request)
    model = await context.get_model(name)
    if model.fitted.fit.embedding is None:
        message = f"The model {format_value(name)} has no embedding. Refit it with scale=embedding."
        raise InvalidInputError("no_embedding", message)
    decode_cost_ns = DECODE_COST_PER_BYTE_NS * len(body)
    _, chunks, point_count = await context.run(
        select_executor(context.executors, decode_cost_ns), lambda: json_points.split_points(body, _validate_fields)
    )
    cost_ns = decode_cost_ns + point_count * (model.fitted.fit.transform.cost_ns + _FORMAT_COST_PER_POINT_NS)
    executor = select_executor(context.executors, cost_ns)
    headers = build_version_headers(model.version)
    return await context.respond_stream(executor, _generate_response(model, chunks), JSON_MEDIA_TYPE, headers)


def _validate_fields(fields: dict[str, Any]) -> None:
    validate_options(TransformRequest, fields | {"points": []})


def _generate_response(model: ModelVersion, point_chunks: Iterable[list[Any]]) -> Iterator[bytes]:
    features = model.predictor.encode_points(point_chunks, PredictOptions()).features
    validate_features(model.fitted.fit, features, locate_point_error)
    prefix = b'{"version":%d,"vectors":[' % model.version
    for start in range(0, len(features), _POINTS_PER_CHUNK):
        vectors = model.predictor.transform(features.take(slice(start, start + _POINTS_PER_CHUNK)))
        yield prefix + msgspec.json.encode(vectors.tolist())[1:-1]
        prefix = b","
    yield b"]}"
