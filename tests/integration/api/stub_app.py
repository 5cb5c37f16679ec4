"""Stub handlers inside the real middleware, called without a server."""

import asyncio
from typing import Annotated

import httpx
from fastapi import FastAPI, Request

from app.api.application import wrap_in_middleware
from app.api.codecs.forms import FileForm, depend_on_form
from app.api.route_policy import Access, BodyKind, RoutePolicy
from app.services.options import NamingOptions
from tests.support.server import IsolatedSettings


def make_stub_app(error=None, **settings):
    """Each handler returns the size of its body. `error` is raised by GET /models/{name} and POST /predict."""
    api = FastAPI()
    asset_routes = list(api.routes)

    @api.get("/healthz")
    @RoutePolicy(Access.PUBLIC)
    async def get_liveness():
        return 0

    @api.post("/models")
    @RoutePolicy(Access.WRITE, BodyKind.FILE)
    async def create_model(form: Annotated[FileForm, depend_on_form(NamingOptions)]):
        return len(form.file.read())

    @api.post("/predict")
    @RoutePolicy(Access.READ, BodyKind.IN_MEMORY)
    async def predict_points(request: Request):
        if error:
            raise error
        return len(await request.body())

    @api.get("/models/{name}")
    @RoutePolicy(Access.READ)
    async def get_model_card(name: str):
        if error:
            raise error
        return 0

    @api.patch("/models/{name}")
    @RoutePolicy(Access.WRITE, BodyKind.IN_MEMORY)
    async def refit_model(name: str, request: Request):
        return len(await request.body())

    return wrap_in_middleware(api, IsolatedSettings(**settings), asset_routes)


def make_single_route_app(handler, **settings):
    """Serve POST /predict with `handler`, on the fast path."""
    api = FastAPI(openapi_url=None)
    api.post("/predict")(RoutePolicy(Access.READ, BodyKind.IN_MEMORY, fast_path=True)(handler))
    return wrap_in_middleware(api, IsolatedSettings(**settings), [])


async def send_request(app, method, path, peer="127.0.0.1", **options):
    transport = httpx.ASGITransport(app, client=(peer, 1234))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost:8000") as client:
        return await client.request(method, path, **options)


def call_app(app, method, path, **options):
    return asyncio.run(send_request(app, method, path, **options))
