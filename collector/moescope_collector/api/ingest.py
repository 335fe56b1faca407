"""OTLP over HTTP."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.requests import ClientDisconnect

from moescope_collector.api.access import Access
from moescope_collector.api.openapi import otlp_operation
from moescope_collector.receivers import encodings
from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES, RefusedError
from moescope_collector.receivers.intake import Intake
from moescope_collector.receivers.otlp import SIGNALS, Signal
from moescope_collector.receivers.room import BODY_WAIT_S, SEAT_BYTES, SEAT_WAIT_S, UNKNOWN_BYTES, Room
from moescope_collector.store.clickhouse import Store

PROTOBUF, JSON = "application/x-protobuf", "application/json"
HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    # OpenTelemetry's exporter gives up at once on a wait longer than its timeout.
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}
THREADS = 4


def ingest_routes(store: Store, access: Access) -> APIRouter:
    router, room = APIRouter(route_class=_BareRoute), Room()

    def route(signal: Signal) -> Callable[[Request], Awaitable[Response]]:
        threads = CapacityLimiter(THREADS)  # its own, since points take long to read

        async def export(request: Request) -> Response:
            """OTLP, as protobuf or JSON. It answers 200 only once what it accepted is stored."""
            intake = Intake(store, signal)
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            try:
                with intake.handling():
                    check_sender(access, request.headers)
                    encoding = _check_headers(request, media_type)
                    with room.seat(_size(request)) as seat:
                        if not seat.done():
                            await asyncio.wait_for(asyncio.wrap_future(seat), SEAT_WAIT_S)
                        if stored := await take(intake, await _body(request), media_type, encoding):
                            await asyncio.wrap_future(stored)
            except RefusedError as error:
                return _response(Status(message=str(error)), media_type, error.status)
            return _response(intake.reply(), media_type, HTTPStatus.OK)

        async def take(
            intake: Intake, body: bytes, media_type: str, encoding: str | None
        ) -> Future[None] | None:
            def work() -> Future[None] | None:
                parse = encodings.from_json if media_type == JSON else encodings.from_protobuf
                return intake.take(
                    parse(encodings.decompress(body, encoding) if encoding else body, signal.request)
                )

            # A usual window takes less time than a trip to another thread would.
            if signal.name == "logs" and media_type == PROTOBUF and not encoding and len(body) <= SEAT_BYTES:
                return work()
            return await to_thread.run_sync(work, limiter=threads)

        return export

    for signal in SIGNALS:
        router.post(f"/v1/{signal.name}", **otlp_operation(signal, PROTOBUF, JSON))(route(signal))
    return router


class _BareRoute(APIRoute):
    """Its function takes the request alone. FastAPI's search for arguments is slow beside a window."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def check_sender(access: Access, headers: Mapping[str, str]) -> None:
    try:
        access.check_sender(headers)
    except HTTPException as error:
        raise RefusedError(HTTPStatus(error.status_code), error.detail) from None


def _check_headers(request: Request, media_type: str) -> str | None:
    """Returns how the body is compressed, if it is."""
    # Browsers do not let a page on another origin send either content type.
    if media_type not in (PROTOBUF, JSON):
        raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {PROTOBUF} or {JSON}")
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
    return None if encoding == "identity" else encoding


def _size(request: Request) -> int:
    size = int(request.headers.get("content-length", UNKNOWN_BYTES))
    if size > MAX_REQUEST_BYTES:
        raise encodings.too_large(f"the body is over {MAX_REQUEST_BYTES} bytes")
    return size


async def _body(request: Request) -> bytes:
    """Not `request.body()`, which would keep it until the reply."""
    try:
        async with asyncio.timeout(BODY_WAIT_S):
            return b"".join([chunk async for chunk in request.stream()])
    except (TimeoutError, ClientDisconnect):
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole") from None


def _response(message: Message, media_type: str, status: HTTPStatus) -> Response:
    headers = HEADERS.get(status)
    if media_type == JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, JSON)
    return Response(message.SerializeToString(), status, headers, PROTOBUF)
