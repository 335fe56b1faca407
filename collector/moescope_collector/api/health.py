"""What an orchestrator and Prometheus ask."""

import asyncio
import threading
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors
from moescope_collector.monitoring import REGISTRY
from moescope_collector.store.clickhouse import Store

CHECK_TIMEOUT_S = 3


def health_routes(store: Store, access: Access, stopping: threading.Event) -> APIRouter:
    router = APIRouter(tags=["operations"])
    check: asyncio.Future[str | None] | None = None

    async def problem() -> str | None:
        """Probes share one check, on a thread that no request waits for: anyone may send them."""
        nonlocal check
        if stopping.is_set():
            return "the collector is shutting down"
        if check is None or check.done():
            check = asyncio.get_running_loop().run_in_executor(None, store.problem)
        done, _ = await asyncio.wait([check], timeout=CHECK_TIMEOUT_S)
        return done.pop().result() if done else f"ClickHouse has not answered in {CHECK_TIMEOUT_S} s"

    @router.get("/healthz")
    async def healthz() -> str:
        """Answers while the process serves, whatever the state of ClickHouse."""
        return "ok"

    @router.get("/readyz", responses=errors({503: "ClickHouse is away, or the collector is shutting down"}))
    async def readyz(request: Request) -> str:
        """Whether windows can be stored now. Only those who may view are told why not."""
        if cause := await problem():
            detail = f"Not ready: {cause}" if access.is_viewer(request.headers) else "Not ready"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail)
        return "ok"

    @router.get("/metrics", response_class=PlainTextResponse, **access.for_viewers())
    async def metrics(request: Request) -> Response:
        """The collector's own metrics, for Prometheus."""
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(REGISTRY), media_type=content_type)

    return router
