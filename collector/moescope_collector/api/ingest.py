"""OTLP over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request, Response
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
from moescope_collector.store.clickhouse import Store

PROTOBUF, JSON = "application/x-protobuf", "application/json"
RETRY_AFTER_S = "1"  # OpenTelemetry's exporter gives up at once on a wait longer than its timeout
SEAT_BYTES = 2**19
SEATS = MAX_REQUEST_BYTES // SEAT_BYTES
UNKNOWN_BYTES = MAX_REQUEST_BYTES // 4  # kept free for a request that does not state its size
SEAT_WAIT_S = 5  # within an exporter's usual timeout, so that it hears the 503
BODY_WAIT_S = 30
THREADS = 4


def ingest_routes(store: Store, access: Access) -> APIRouter:
    router, room = APIRouter(), _Room()

    def route(signal: Signal) -> Callable[[Request], Awaitable[Response]]:
        threads = CapacityLimiter(THREADS)  # its own, since points hold a thread until they are stored

        async def export(request: Request) -> Response:
            """OTLP, as protobuf or JSON. It answers 200 only once what it accepted is stored."""
            intake = Intake(store, signal)
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            try:
                with intake.handling():
                    check_sender(access, request.headers)
                    is_compressed = _check_headers(request, media_type)
                    async with room.seats(request):
                        if stored := await take(intake, await _body(request), media_type, is_compressed):
                            await asyncio.wrap_future(stored)
            except RefusedError as error:
                retry = (
                    {"Retry-After": RETRY_AFTER_S} if error.status == HTTPStatus.SERVICE_UNAVAILABLE else {}
                )
                return _response(Status(message=str(error)), media_type, error.status, retry)
            return _response(intake.reply(), media_type, HTTPStatus.OK, {})

        async def take(
            intake: Intake, body: bytes, media_type: str, is_compressed: bool
        ) -> Future[None] | None:
            def work() -> Future[None] | None:
                parse = encodings.from_json if media_type == JSON else encodings.from_protobuf
                return intake.take(
                    parse(encodings.decompress(body) if is_compressed else body, signal.request)
                )

            # A usual window takes less time than a trip to another thread would.
            is_quick = signal.name == "logs" and media_type == PROTOBUF and not is_compressed
            return (
                work()
                if is_quick and len(body) <= SEAT_BYTES
                else await to_thread.run_sync(work, limiter=threads)
            )

        return export

    for signal in SIGNALS:
        router.post(f"/v1/{signal.name}", **otlp_operation(signal, PROTOBUF, JSON))(route(signal))
    return router


class _Room:
    """Bounds the bytes of the requests in hand. The others wait their turn unread, and take no memory."""

    def __init__(self) -> None:
        self._door = asyncio.Lock()
        self._seats = asyncio.Semaphore(SEATS)

    @asynccontextmanager
    async def seats(self, request: Request) -> AsyncIterator[None]:
        size = int(request.headers.get("content-length", UNKNOWN_BYTES))
        if size > MAX_REQUEST_BYTES:
            raise encodings.too_large(f"the body is over {MAX_REQUEST_BYTES} bytes")
        async with AsyncExitStack() as taken:
            try:
                async with asyncio.timeout(SEAT_WAIT_S), self._door:
                    for _ in range(max(1, size // SEAT_BYTES)):
                        await taken.enter_async_context(self._seats)
            except TimeoutError:
                raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the collector is busy") from None
            yield


def check_sender(access: Access, headers: Mapping[str, str]) -> None:
    try:
        access.check_sender(headers)
    except HTTPException as error:
        raise RefusedError(HTTPStatus(error.status_code), error.detail) from None


def _check_headers(request: Request, media_type: str) -> bool:
    """Returns whether the body is compressed."""
    # Browsers do not let a page on another origin send either content type.
    if media_type not in (PROTOBUF, JSON):
        raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {PROTOBUF} or {JSON}")
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
    return encoding != "identity"


async def _body(request: Request) -> bytes:
    """Not `request.body()`, which would keep it until the reply."""
    try:
        async with asyncio.timeout(BODY_WAIT_S):
            return b"".join([chunk async for chunk in request.stream()])
    except (TimeoutError, ClientDisconnect):
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole") from None


def _response(message: Message, media_type: str, status: HTTPStatus, headers: dict[str, str]) -> Response:
    if status == HTTPStatus.UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    if media_type == JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, JSON)
    return Response(message.SerializeToString(), status, headers, PROTOBUF)
