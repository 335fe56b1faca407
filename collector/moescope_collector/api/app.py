"""Puts the routes together."""

from http import HTTPStatus

from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse

from moescope_collector.api.access import Access
from moescope_collector.api.ingest import ingest_routes
from moescope_collector.api.queries import query_routes
from moescope_collector.receivers.otlp import MAX_REQUEST_BYTES
from moescope_collector.store.clickhouse import Store
from moescope_dashboards import CONTENT_SECURITY_POLICY, INDEX, page_files


def create_app(store: Store, access: Access) -> FastAPI:
    app = FastAPI(
        title="moescope",
        max_body_size=MAX_REQUEST_BYTES,
        redirect_slashes=False,  # OpenTelemetry's exporter takes a redirect for success
        docs_url=None,  # these two pages load from a CDN
        redoc_url=None,
    )
    app.include_router(ingest_routes(store, access))
    app.include_router(query_routes(store, access))
    app.include_router(_page_routes(access))

    @app.get("/healthz")
    async def healthz() -> str:
        return "ok"

    return app


def _page_routes(access: Access) -> APIRouter:
    router = APIRouter(dependencies=[Depends(access.may_view)], include_in_schema=False)
    files = page_files()

    @router.get("/")
    async def page() -> FileResponse:
        return FileResponse(files[INDEX], headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    @router.get("/assets/{name}")
    async def asset(name: str) -> FileResponse:
        if name == INDEX or name not in files:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return FileResponse(files[name])

    return router
