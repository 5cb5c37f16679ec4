"""Routes for whole models and their evaluation."""

from typing import Annotated, TypedDict

from fastapi import APIRouter, Request, Response

from app.api.codecs.forms import FileForm, depend_on_form
from app.api.codecs.json_bodies import JSON_MEDIA_TYPE, build_json_response, decode_json_object, read_body
from app.api.execution.request_context import Context
from app.api.openapi import build_schema, describe_form, describe_json_body
from app.api.parameters import ExpectedVersion, ModelName, build_creation_headers, build_version_headers
from app.api.route_policy import Access, BodyKind, RoutePolicy
from app.model import Evaluation
from app.registry.model_version import ModelVersion
from app.services import evaluations, models, refits
from app.services.fit_progress import FitProgress, get_fit_progress
from app.services.model_card import ModelCard, ModelSummary, build_model_card, list_model_summaries
from app.services.option_parsing import validate_options
from app.services.options import RefitOptions, UploadOptions
from app.tables import ReadOptions

router = APIRouter(prefix="/models", tags=["Models"])


class ModelList(TypedDict):
    models: list[ModelSummary]


@router.post(
    "",
    summary="Upload a labelled table",
    status_code=201,
    response_model=ModelCard,
    openapi_extra=describe_form("UploadForm", UploadOptions),
)
@RoutePolicy(Access.WRITE, BodyKind.FILE)
async def create_model(
    form: Annotated[FileForm[UploadOptions], depend_on_form(UploadOptions)],
    expected_version: ExpectedVersion,
    context: Context,
) -> Response:
    """Only `file` is required. The card says what was read, inferred and chosen. A 201 means that it is stored."""
    name = form.options.resolve_model_name(form.file_name)

    def create() -> Response:
        model = models.create_model(
            context.registry, form.file, name, form.options, context.check_cancelled, expected_version=expected_version
        )
        headers = build_creation_headers(name, model.version)
        return build_json_response(build_model_card(model), status=201, headers=headers)

    return await context.run(context.executors.fit, create)


@router.get("", summary="List the models", response_model=ModelList)
@RoutePolicy(Access.READ)
async def list_models(context: Context) -> Response:
    summaries = await context.run(context.executors.read, lambda: list_model_summaries(context.registry))
    return build_json_response({"models": summaries})


@router.get("/{name}", summary="Get a model's card", response_model=ModelCard)
@RoutePolicy(Access.READ)
async def get_model_card(name: ModelName, context: Context) -> Response:
    model = await context.get_model(name)
    return await context.run(context.executors.read, lambda: _build_card_response(model))


@router.patch(
    "/{name}",
    summary="Change settings or columns, and refit on the current rows",
    response_model=ModelCard,
    openapi_extra=describe_json_body(build_schema(RefitOptions), {}),
)
@RoutePolicy(Access.WRITE, BodyKind.IN_MEMORY)
async def refit_model(
    name: ModelName, request: Request, expected_version: ExpectedVersion, context: Context
) -> Response:
    """An omitted setting keeps its value, and `auto` chooses it again. Row ids and edits are kept."""
    body = await read_body(request)
    options = await context.run(
        context.executors.read, lambda: validate_options(RefitOptions, decode_json_object(body))
    )

    def refit() -> Response:
        model = refits.refit_model(
            context.registry, name, options, context.check_cancelled, expected_version=expected_version
        )
        return _build_card_response(model)

    return await context.run(context.executors.fit, refit)


@router.delete("/{name}", summary="Delete a model", status_code=204)
@RoutePolicy(Access.WRITE)
async def delete_model(name: ModelName, expected_version: ExpectedVersion, context: Context) -> None:
    await context.run(
        context.executors.edit, lambda: models.delete_model(context.registry, name, expected_version=expected_version)
    )


@router.get("/{name}/evaluation", summary="Get cross-validated quality", response_model=Evaluation)
@RoutePolicy(Access.READ)
async def get_evaluation(name: ModelName, context: Context) -> Response:
    """It is computed on the first request for each version, and then stored."""
    registry = context.registry
    evaluation = await context.run(context.executors.read, lambda: evaluations.get_cached_evaluation(registry, name))
    evaluation = evaluation or await context.run_single_flight(
        context.executors.fit, name, lambda: evaluations.get_or_compute_evaluation(registry, name)
    )
    return Response(evaluation.content, headers=build_version_headers(evaluation.version), media_type=JSON_MEDIA_TYPE)


@router.get("/{name}/progress", summary="Get the progress of a running fit", response_model=FitProgress)
@RoutePolicy(Access.READ)
async def get_progress(name: ModelName, context: Context) -> Response:
    """It also covers a first upload, whose model does not exist yet."""
    return build_json_response(
        await context.run(context.executors.read, lambda: get_fit_progress(context.registry, name))
    )


@router.post(
    "/{name}/evaluation",
    summary="Measure quality on a held-out file",
    response_model=Evaluation,
    openapi_extra=describe_form("EvaluationForm", ReadOptions),
)
@RoutePolicy(Access.READ, BodyKind.FILE)
async def evaluate_file(
    name: ModelName, form: Annotated[FileForm[ReadOptions], depend_on_form(ReadOptions)], context: Context
) -> Response:
    model = await context.get_model(name)
    evaluation = await context.run(
        context.executors.fit,
        lambda: evaluations.evaluate_file(
            model, form.file, form.options, context.worker.settings, context.check_cancelled
        ),
    )
    return build_json_response(evaluation, headers=build_version_headers(model.version))


def _build_card_response(model: ModelVersion) -> Response:
    return build_json_response(build_model_card(model), headers=build_version_headers(model.version))
