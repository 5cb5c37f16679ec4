"""The Open Inference Protocol (KServe v2) over REST."""

from importlib.metadata import version as get_package_version
from typing import Annotated, Any, TypedDict

import msgspec
from fastapi import APIRouter, Path, Request, Response

from app.api.codecs import tensors
from app.api.codecs.json_bodies import JSON_MEDIA_TYPE, build_json_response, read_body
from app.api.codecs.json_points import MAX_EAGER_BODY_BYTES
from app.api.execution.request_context import Context, RequestContext
from app.api.execution.scheduling import DECODE_COST_PER_BYTE_NS, select_executor, try_inline
from app.api.metrics import get_prediction_observer
from app.api.openapi import build_struct_schema, describe_json_body
from app.api.parameters import ModelName
from app.api.route_policy import Access, BodyKind, ErrorFormat, RoutePolicy
from app.api.routes.predict import EXAMPLE_POINT
from app.core.errors import NotFoundError
from app.core.messages import format_value
from app.core.model_options import PredictOptions
from app.model import PredictionBatch
from app.registry.model_version import ModelVersion
from app.search import NO_LIMITS, SearchLimits
from app.services.option_parsing import parse_text_options
from app.services.prediction_tensors import TensorFormatter
from app.services.predictions import iterate_batches, resolve_k
from app.services.query_arrays import encode_tensors

# Parameters that Triton's and MLServer's clients add. They are not prediction options.
_PROTOCOL_PARAMETERS = frozenset({"binary_data_output", "content_type", "headers", "priority", "timeout"})
_CLASS_OUTPUTS = ("probabilities", "prediction_set")
_DEFAULT_OPTIONS = PredictOptions(detail="neighbors")
_PUBLIC_POLICY = RoutePolicy(Access.PUBLIC, error_format=ErrorFormat.INFERENCE_PROTOCOL)
_READ_POLICY = RoutePolicy(Access.READ, error_format=ErrorFormat.INFERENCE_PROTOCOL)
_INFER_POLICY = RoutePolicy(Access.READ, BodyKind.IN_MEMORY, ErrorFormat.INFERENCE_PROTOCOL, fast_path=True)
_EXAMPLE_REQUEST = {
    "inputs": [
        {"name": name, "shape": [1], "datatype": "BYTES" if isinstance(value, str) else "FP64", "data": [value]}
        for name, value in EXAMPLE_POINT.items()
    ]
}
_INFER_DESCRIPTION: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {JSON_MEDIA_TYPE: {"schema": build_struct_schema(tensors.InferenceResponse)}}}},
}

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
VersionText = Annotated[str, Path(description="The model's current version. Earlier versions are not kept.")]


class ServerLiveness(TypedDict):
    live: bool


class ServerReadiness(TypedDict):
    ready: bool


class ModelReadiness(TypedDict):
    name: str
    ready: bool


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(TypedDict):
    name: str
    datatype: str
    shape: list[int]


class InferenceModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def _describe_infer_route(*path_parameters: str) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in path_parameters
    ]
    body = describe_json_body(build_struct_schema(tensors.InferenceRequest), _EXAMPLE_REQUEST)
    return _INFER_DESCRIPTION | {"openapi_extra": body | {"parameters": parameters}}


@router.get("", summary="Get the server's metadata")
@_READ_POLICY
async def get_server_metadata() -> ServerMetadata:
    return {"name": "knn-service", "version": get_package_version("knn-service"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live", summary="Check that the server is live")
@_PUBLIC_POLICY
async def get_server_liveness() -> ServerLiveness:
    return {"live": True}


@router.get("/health/ready", summary="Check that the server is ready")
@_PUBLIC_POLICY
async def get_server_readiness(context: Context) -> ServerReadiness:
    await context.worker.check_ready()
    return {"ready": True}


@router.get("/models/{name}/ready", summary="Check that a model is ready")
@_READ_POLICY
async def get_model_readiness(name: ModelName, context: Context) -> ModelReadiness:
    await context.get_model(name)
    return {"name": name, "ready": True}


@router.get("/models/{name}/versions/{version}/ready", summary="Check that a model's version is ready")
@_READ_POLICY
async def get_version_readiness(name: ModelName, version: VersionText, context: Context) -> ModelReadiness:
    await _get_model(context, name, version)
    return {"name": name, "ready": True}


@router.get("/models/{name}", summary="Get a model's inputs and outputs")
@_READ_POLICY
async def get_model_metadata(name: ModelName, context: Context) -> InferenceModelMetadata:
    return _describe_model(await context.get_model(name))


@router.get("/models/{name}/versions/{version}", summary="Get the inputs and outputs of a model's version")
@_READ_POLICY
async def get_version_metadata(name: ModelName, version: VersionText, context: Context) -> InferenceModelMetadata:
    return _describe_model(await _get_model(context, name, version))


@router.post(
    "/models/{name}/versions/{version}/infer",
    name="infer_with_version",
    summary="Predict from tensors, if the model has this version",
    **_describe_infer_route("name", "version"),
)
@router.post("/models/{name}/infer", summary="Predict from tensors", **_describe_infer_route("name"))
@_INFER_POLICY
async def infer_tensors(request: Request) -> Response:
    """The input is one tensor of shape (points, features) under any name, or one tensor per column under its name."""
    body = await read_body(request)
    context = RequestContext(request)
    settings = context.worker.settings
    content_encoding = request.headers.get("content-encoding", "identity").lower()
    header_length = request.headers.get(tensors.HEADER_LENGTH_HEADER)
    if content_encoding != "identity":
        body = await context.run(
            context.executors.batch, lambda: tensors.decompress_body(body, content_encoding, settings.max_json_bytes)
        )
    if len(body) > MAX_EAGER_BODY_BYTES:
        decoded = await context.run(context.executors.batch, lambda: tensors.decode_request(body, header_length))
    else:
        context.worker.throttle.small_prediction_count += 1
        decoded = tensors.decode_request(body, header_length)
    model = await _get_model(context, request.path_params["name"], request.path_params.get("version"))
    options = _parse_options(decoded.message.parameters or {})
    row_count = decoded.message.inputs[0].shape[0]
    resolve_k(model.predictor, options, row_count, settings.max_neighbors)

    def infer(limits: SearchLimits = NO_LIMITS) -> Response:
        return _infer(context, model, decoded, options, limits)

    cost_ns = model.predictor.estimate_cost_ns(options, row_count) + DECODE_COST_PER_BYTE_NS * len(body)
    return try_inline(cost_ns, infer) or await context.run(select_executor(context.executors, cost_ns), infer)


async def _get_model(context: RequestContext, name: str, version: str | None) -> ModelVersion:
    model = await context.get_model(name)
    if version is not None and version != str(model.version):
        message = f"The model {format_value(name)} is at version {model.version}, not {format_value(version)}."
        raise NotFoundError("unknown_version", message)
    return model


def _describe_model(model: ModelVersion) -> InferenceModelMetadata:
    outputs = TensorFormatter(model.predictor, _DEFAULT_OPTIONS).describe_outputs()
    return {
        "name": model.name,
        "versions": [str(model.version)],
        "platform": "knn-service",
        "inputs": [
            {
                "name": column.name,
                "datatype": "FP64" if column.type in ("number", "vector") else "BYTES",
                "shape": [-1, column.vector_length] if column.type == "vector" else [-1],
            }
            for column in model.fitted.schema.features
        ],
        "outputs": [{"name": name, "datatype": spec.datatype, "shape": spec.shape} for name, spec in outputs.items()],
    }


def _parse_options(parameters: dict[str, Any]) -> PredictOptions:
    """The protocol allows only scalar parameters, so objects and lists may also be JSON text."""
    fields = {name: value for name, value in parameters.items() if name not in _PROTOCOL_PARAMETERS}
    if not fields:
        return _DEFAULT_OPTIONS
    if fields.get("detail", "rows") in ("rows", "columns"):  # no output has those details
        fields["detail"] = "neighbors"
    return parse_text_options(PredictOptions, fields)


def _infer(
    context: RequestContext,
    model: ModelVersion,
    decoded: tensors.DecodedRequest,
    options: PredictOptions,
    limits: SearchLimits,
) -> Response:
    formatter = TensorFormatter(model.predictor, options)
    is_binary_by_name = tensors.select_outputs(decoded.message, list(formatter.describe_outputs()))
    queries = encode_tensors(model.predictor, decoded.tensors, options)
    record_metrics = get_prediction_observer(model.name)

    def observe_batch(batch: PredictionBatch) -> None:
        context.check_cancelled()
        record_metrics(batch)

    batches = iterate_batches(model.predictor, queries, options, observe_batch, limits)
    response = tensors.InferenceResponse(model.name, str(model.version), [], decoded.message.id)
    binary_parts = []
    for name, values in formatter.format_batches(batches, is_binary_by_name, len(queries.features)).items():
        parameters = {"classes": msgspec.json.encode(formatter.class_labels).decode()} if name in _CLASS_OUTPUTS else {}
        output, data = tensors.encode_output(name, values, parameters, is_binary=is_binary_by_name[name])
        response.outputs.append(output)
        binary_parts.append(data)
    if not any(is_binary_by_name.values()):
        return build_json_response(response)
    header = msgspec.json.encode(response)
    headers = {tensors.HEADER_LENGTH_HEADER: str(len(header))}
    return Response(b"".join([header, *binary_parts]), headers=headers, media_type="application/octet-stream")
