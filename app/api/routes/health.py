"""Liveness, readiness and metrics."""

from typing import Literal, TypedDict

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.api.execution.request_context import Context
from app.api.metrics import render_metrics
from app.api.openapi import describe_downloads
from app.api.route_policy import Access, RoutePolicy

router = APIRouter(tags=["Status"])


class HealthStatus(TypedDict):
    status: Literal["ok"]


@router.get("/healthz", summary="Check that the process is alive")
@RoutePolicy(Access.PUBLIC)
async def get_liveness() -> HealthStatus:
    return {"status": "ok"}


@router.get("/readyz", summary="Check that the kernels are loaded and the database responds")
@RoutePolicy(Access.PUBLIC)
async def get_readiness(context: Context) -> HealthStatus:
    await context.worker.check_ready()
    return {"status": "ok"}


@router.get(
    "/metrics", summary="Get Prometheus metrics", response_class=Response, responses=describe_downloads("text/plain")
)
@RoutePolicy(Access.READ)
def get_metrics() -> Response:
    return Response(render_metrics(), media_type=CONTENT_TYPE_LATEST)
