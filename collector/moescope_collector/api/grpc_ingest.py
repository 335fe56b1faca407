"""OTLP over gRPC."""

import threading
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
from moescope_collector.receivers.room import BODY_WAIT_S, SEAT_BYTES, SEAT_WAIT_S, SEATS, UNKNOWN_BYTES, Room
from moescope_collector.store.clickhouse import Store

CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or two collectors could share a port, and each get some of the windows
    ("grpc.keepalive_time_ms", 60_000),  # frees the connection of a sender that vanished
    # What a request that waits its turn may send ahead.
    ("grpc.http2.lookahead_bytes", SEAT_BYTES),
    ("grpc.http2.bdp_probe", 0),
]


@contextmanager
def running_grpc(store: Store, access: Access, address: str, grace_s: float) -> Iterator[None]:
    room = Room()
    with ThreadPoolExecutor(SEATS, "moescope-grpc") as workers:
        services = [_service(store, access, signal, room) for signal in SIGNALS]
        server = grpc.server(workers, services, options=OPTIONS)
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise UserError(f"Cannot listen on {address}. See --host and --grpc-port.") from None
        server.start()
        try:
            yield
        finally:
            server.stop(grace_s).wait()


def _service(store: Store, access: Access, signal: Signal, room: Room) -> grpc.GenericRpcHandler:
    def export(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        intake = Intake(store, signal)
        try:
            with intake.handling():
                check_sender(access, _headers(context))
                with room.seat(UNKNOWN_BYTES) as seat:  # gRPC tells a size only once it has read
                    seat.result(SEAT_WAIT_S)
                    room.resize(seat, len(body := _read(requests, context)))
                    if stored := intake.take(from_protobuf(body, signal.request)):
                        stored.result()
        except RefusedError as error:
            context.abort(CODES[error.status], str(error))
        return intake.reply().SerializeToString()

    # On the wire, a single request is a stream of one. Taken as a stream, it is read after the token is.
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(export)
    return grpc.method_handlers_generic_handler(signal.service, {"Export": handler})


def _read(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    patience = threading.Timer(BODY_WAIT_S, context.cancel)
    patience.start()
    try:
        return next(requests)
    except (StopIteration, grpc.RpcError):  # also when gRPC has refused an oversized message, in its own way
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the request did not arrive whole") from None
    finally:
        patience.cancel()


def _headers(context: grpc.ServicerContext) -> dict[str, str]:
    headers = {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}
    # grpcio has no public way to read the host name that the client asked for.
    host: bytes = context._rpc_event.call_details.host  # type: ignore[attr-defined]
    return headers | {"host": host.decode(errors="replace")}
