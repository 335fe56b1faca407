"""Finds the windows in an OTLP logs request."""

import zlib
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from moescope_schema import wire
from moescope_schema.sql import RETENTION_DAYS
from moescope_schema.window import Window

MAX_REQUEST_BYTES = 64 * 2**20  # before and after decompression
MAX_WINDOWS_PER_REQUEST = 2**14
MAX_ROWS_PER_REQUEST = 2**19  # buckets x layers, over all its windows
DAY_NS = 86_400 * 10**9


class BadRequestError(Exception):
    """The request as a whole is not OTLP."""


class TooLargeError(Exception):
    """The request is past a limit."""


@dataclass
class Received:
    windows: list[Window] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)

    def response(self) -> ExportLogsServiceResponse:
        response = ExportLogsServiceResponse()
        if self.rejections:
            response.partial_success.rejected_log_records = len(self.rejections)
            response.partial_success.error_message = self.rejections[0]
        return response


def decompress(body: bytes) -> bytes:
    """Undoes gzip or deflate, and stops at the size limit."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32: either header
    try:
        plain = inflater.decompress(body, MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise BadRequestError(f"the body cannot be decompressed: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise TooLargeError(f"the body is over {MAX_REQUEST_BYTES} bytes once decompressed")
    if not inflater.eof or inflater.unused_data:
        raise BadRequestError("the body must be exactly one whole compressed stream")
    return plain


def receive(body: bytes, now_ns: int) -> Received:
    """A bad window is rejected alone. Log records of other kinds are ignored."""
    try:
        request = ExportLogsServiceRequest.FromString(body)
    except DecodeError:
        raise BadRequestError("the body is not an OTLP ExportLogsServiceRequest") from None
    events = (
        record.body
        for resource in request.resource_logs
        for scope in resource.scope_logs
        for record in scope.log_records
        if record.event_name == wire.EVENT_NAME
    )
    received, rows = Received(), 0
    for number, event in enumerate(events, start=1):
        try:
            window = wire.decode(event)
            rows += len(window.buckets) * len(window.layer_ids)
            _check_time(window, now_ns)
            received.windows.append(window)
        except ValueError as error:
            received.rejections.append(str(error))
        if number > MAX_WINDOWS_PER_REQUEST or rows > MAX_ROWS_PER_REQUEST:
            raise TooLargeError(
                f"a request may hold {MAX_WINDOWS_PER_REQUEST} windows "
                f"and {MAX_ROWS_PER_REQUEST} (bucket, layer) rows"
            )
    return received


def _check_time(window: Window, now_ns: int) -> None:
    if window.end_ns < now_ns - RETENTION_DAYS * DAY_NS:  # it would be acknowledged, then dropped
        raise ValueError(f"the window ended more than {RETENTION_DAYS} days ago; check the engine's clock")
    if window.end_ns > now_ns + DAY_NS:
        raise ValueError("the window ends more than a day from now; check the engine's clock")
