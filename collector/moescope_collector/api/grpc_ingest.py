"""OTLP over gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus

import grpc

from moescope_collector.api.access import Access
from moescope_collector.api.ingest import check_sender
from moescope_collector.errors import UserError
from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES, RefusedError, from_protobuf
from moescope_collector.receivers.intake import Intake
from moescope_collector.receivers.otlp import SIGNALS, Signal
from moescope_collector.store.clickhouse import Store

CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
WORKERS = 32
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or two collectors could share a port, and each get some of the windows
    ("grpc.keepalive_time_ms", 60_000),  # frees the worker of a sender that vanished in mid-request
]


@contextmanager
def running_grpc(store: Store, access: Access, address: str, grace_s: float) -> Iterator[None]:
    with ThreadPoolExecutor(WORKERS, "moescope-grpc") as workers:
        server = grpc.server(
            workers, [_service(store, access, signal) for signal in SIGNALS], options=OPTIONS
        )
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise UserError(f"Cannot listen on {address}. See --host and --grpc-port.") from None
        server.start()
        try:
            yield
        finally:
            server.stop(grace_s).wait()


def _service(store: Store, access: Access, signal: Signal) -> grpc.GenericRpcHandler:
    def export(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        intake = Intake(store, signal)
        try:
            with intake.handling():
                check_sender(access, _headers(context))
                # None also when gRPC has refused an oversized message, with a status of its own.
                if (body := next(requests, None)) is None:
                    raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole")
                if stored := intake.take(from_protobuf(body, signal.request)):
                    stored.result()
        except RefusedError as error:
            context.abort(CODES[error.status], str(error))
        return intake.reply().SerializeToString()

    # On the wire, a single request is a stream of one. Taken as a stream, it is read after the token is.
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(export)
    return grpc.method_handlers_generic_handler(signal.service, {"Export": handler})


def _headers(context: grpc.ServicerContext) -> dict[str, str]:
    headers = {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}
    # grpcio has no public way to read the host name that the client asked for.
    host: bytes = context._rpc_event.call_details.host  # type: ignore[attr-defined]
    return headers | {"host": host.decode(errors="replace")}
