"""OTLP over HTTP."""

import gzip
import zlib
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.client import BadStatusLine, HTTPException

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from moescope_hooks.delivery.destination import Destination
from moescope_hooks.delivery.http_routes import Direct, Proxied, choose_route
from moescope_hooks.delivery.transport import NotDeliveredError, NotServedError, RejectedError
from moescope_schema.addresses import root_cause

COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {  # the higher levels gain little on packed numbers
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "deflate": partial(zlib.compress, level=1),
}
ERRORS: dict[int, type[Exception]] = {
    HTTPStatus.BAD_REQUEST: RejectedError,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: RejectedError,
    HTTPStatus.NOT_FOUND: NotServedError,
}


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = to = destination
        self._route: Direct | Proxied | None = None
        self._headers = {"user-agent": "moescope"} | to.headers | {"content-type": "application/x-protobuf"}
        if to.compression:
            self._headers["content-encoding"] = to.compression

    def send(self, request: bytes) -> bytes:
        if compress := COMPRESSORS.get(self._destination.compression):
            request = compress(request)
        try:
            self._route = self._route or choose_route(self._destination)
            reply = self._route.post(request, self._headers)
        except (OSError, HTTPException) as error:
            self.close()  # the next try starts afresh, and reads renewed certificates
            raise NotDeliveredError(_explain(error)) from None
        if HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return reply.content
        try:
            message = Status.FromString(reply.content).message
        except DecodeError:
            message = ""
        raise ERRORS.get(reply.status, NotDeliveredError)(f"HTTP {reply.status}: {message or reply.reason}")

    def close(self) -> None:
        if self._route:
            self._route.close()
        self._route = None


def _explain(error: Exception) -> str:
    if type(error) is BadStatusLine:
        return "the reply is not HTTP; for a gRPC port, use a grpc:// address"
    return root_cause(error)
