"""Routes that move a whole model between servers."""

from typing import Annotated

from fastapi import APIRouter, Response

from app.api.codecs.forms import FileForm, depend_on_form
from app.api.codecs.json_bodies import build_json_response
from app.api.execution.request_context import Context
from app.api.openapi import describe_downloads, describe_form
from app.api.parameters import (
    ExpectedVersion,
    ModelName,
    build_creation_headers,
    build_download_headers,
    build_version_headers,
)
from app.api.route_policy import Access, BodyKind, RoutePolicy
from app.services import archives
from app.services.model_card import ModelSummary
from app.services.options import NamingOptions

router = APIRouter(tags=["Models"])
_ARCHIVE_MEDIA_TYPE = "application/octet-stream"


@router.get(
    "/models/{name}/archive",
    summary="Download a whole model",
    response_class=Response,
    responses=describe_downloads(_ARCHIVE_MEDIA_TYPE),
)
@RoutePolicy(Access.READ)
async def export_archive(name: ModelName, context: Context) -> Response:
    """The rows, ids and fitted settings of one version, for POST /archives or `knn predict`."""
    content = await context.run(context.executors.read, lambda: archives.read_model_content(context.registry, name))
    headers = build_download_headers("model.knn") | build_version_headers(content.model.version)
    chunks = archives.write_archive(content)
    return await context.respond_stream(context.executors.batch, chunks, _ARCHIVE_MEDIA_TYPE, headers)


@router.post(
    "/archives",
    summary="Restore a model from its archive",
    status_code=201,
    response_model=ModelSummary,
    openapi_extra=describe_form("ArchiveForm", NamingOptions, "From GET /models/{name}/archive or `knn fit`."),
)
@RoutePolicy(Access.WRITE, BodyKind.FILE)
async def import_archive(
    form: Annotated[FileForm[NamingOptions], depend_on_form(NamingOptions)],
    expected_version: ExpectedVersion,
    context: Context,
) -> Response:
    """The model is not refitted, so its predictions are unchanged. A corrupt archive stores nothing."""
    summary = await context.run(
        context.executors.fit,
        lambda: archives.import_archive(
            context.registry,
            form.file,
            form.options.name,
            form.options.replace,
            context.check_cancelled,
            expected_version=expected_version,
        ),
    )
    return build_json_response(summary, status=201, headers=build_creation_headers(summary.name, summary.version))
