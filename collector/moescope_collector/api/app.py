"""Puts the routes together."""

import threading
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from clickhouse_connect.driver.exceptions import ClickHouseError
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.middleware import Middleware

from moescope_cache import AsyncRoutingCache
from moescope_collector.api.access import Access
from moescope_collector.api.alerts import alert_routes
from moescope_collector.api.cache import cache_routes
from moescope_collector.api.health import health_routes
from moescope_collector.api.history import history_routes
from moescope_collector.api.ingest import ingest_routes
from moescope_collector.api.openapi import errors
from moescope_collector.api.origins import SameOriginOnly
from moescope_collector.api.page import page_routes
from moescope_collector.api.panels import panel_routes
from moescope_collector.api.plans import plan_routes
from moescope_collector.api.queries import query_routes, unavailable
from moescope_collector.errors import UserError
from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store


def create_app(
    store: Store,
    access: Access,
    stopping: threading.Event | None = None,
    settings: Settings | None = None,
    cache: AsyncRoutingCache | None = None,
) -> FastAPI:
    """Once `stopping` is set, the collector says that it is not ready."""
    app = FastAPI(
        title="moescope",
        summary="Routing telemetry for Mixture-of-Experts serving",
        version=version("moescope"),
        exception_handlers={UserError: _refuse, ClickHouseError: _report_outage},
        max_body_size=MAX_REQUEST_BYTES,
        middleware=[Middleware(SameOriginOnly)],
        responses=errors({403: "The request came from a web page on another origin"}),
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,  # OpenTelemetry's exporter takes a redirect for success
        openapi_url=None,  # FastAPI's own route would be open to all, and its pages load from a CDN
    )
    app.include_router(cache_routes(cache, access))  # first, since each router tried costs a lookup time
    app.include_router(ingest_routes(store, access))
    app.include_router(query_routes(store, access))
    app.include_router(history_routes(store, access))
    app.include_router(panel_routes(store, access))
    app.include_router(alert_routes(store, access, settings or Settings()))
    app.include_router(plan_routes(store, access))
    app.include_router(health_routes(store, access, stopping or threading.Event()))
    app.include_router(page_routes(), **access.for_viewers())

    @app.get("/openapi.json", tags=["operations"], **access.for_viewers())
    def openapi() -> dict[str, Any]:
        """This document."""
        return app.openapi()

    return app


async def _refuse(request: Request, error: UserError) -> Response:
    return await http_exception_handler(request, HTTPException(HTTPStatus.BAD_REQUEST, str(error)))


async def _report_outage(request: Request, error: ClickHouseError) -> Response:
    return await http_exception_handler(request, unavailable(error))
