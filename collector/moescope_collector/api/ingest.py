"""OTLP over HTTP."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from google.rpc.status_pb2 import Status

from moescope_collector.api.access import Access
from moescope_collector.receivers import intake, otlp
from moescope_collector.store.clickhouse import Store
from moescope_schema.addresses import LOGS_PATH

PROTOBUF = "application/x-protobuf"
RETRY_AFTER_S = "1"  # OpenTelemetry's exporter gives up at once on a wait longer than its timeout


def ingest_routes(store: Store, access: Access) -> APIRouter:
    router = APIRouter()

    @router.post(LOGS_PATH)
    async def export_logs(request: Request) -> Response:
        """Takes windows as OTLP log events, and answers 200 only once they are stored."""
        try:
            access.check_sender(request.headers)
            compressed = _check_headers(request)
            return await run_in_threadpool(_store_windows, store, await request.body(), compressed)
        except HTTPException as error:  # OTLP has its own form for errors
            status = Status(message=error.detail).SerializeToString()
            return Response(status, error.status_code, error.headers, PROTOBUF)

    return router


def _check_headers(request: Request) -> bool:
    """Returns whether the body is compressed."""
    # Browsers do not let a page on another origin send this content type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != PROTOBUF:
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {PROTOBUF}")
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
    return encoding != "identity"


def _store_windows(store: Store, body: bytes, compressed: bool) -> Response:
    try:
        reply = intake.take(store, otlp.decompress(body) if compressed else body)
    except otlp.BadRequestError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
    except otlp.TooLargeError as error:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)) from None
    except intake.NotStoredError as error:
        raise HTTPException(  # not 500, which OTLP senders do not retry
            HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": RETRY_AFTER_S}
        ) from None
    return Response(reply, media_type=PROTOBUF)
