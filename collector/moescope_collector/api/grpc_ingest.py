"""OTLP over gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc
from fastapi import HTTPException

from moescope_collector.api.access import Access
from moescope_collector.errors import UserError
from moescope_collector.receivers import intake, otlp
from moescope_collector.store.clickhouse import Store

LOGS_SERVICE = "opentelemetry.proto.collector.logs.v1.LogsService"
WORKERS = 32
OPTIONS = [
    ("grpc.max_receive_message_length", otlp.MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or two collectors could share a port, and each get some of the windows
    ("grpc.keepalive_time_ms", 60_000),  # frees the worker of a sender that vanished in mid-request
]


@contextmanager
def running_grpc(store: Store, access: Access, address: str, grace_s: float) -> Iterator[None]:
    # On the wire, a single request is a stream of one. Taken as a stream, it is read after the token is.
    export: grpc.RpcMethodHandler[bytes, bytes]
    export = grpc.stream_unary_rpc_method_handler(partial(_export, store, access))
    service = grpc.method_handlers_generic_handler(LOGS_SERVICE, {"Export": export})
    with ThreadPoolExecutor(WORKERS, "moescope-grpc") as workers:
        server = grpc.server(workers, [service], options=OPTIONS)
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise UserError(f"Cannot listen on {address}. See --host and --grpc-port.") from None
        server.start()
        try:
            yield
        finally:
            server.stop(grace_s).wait()


def _export(store: Store, access: Access, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    try:
        access.check_sender(_headers(context))
        return intake.take(store, next(requests))
    except HTTPException as error:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, error.detail)
    except StopIteration:  # also when gRPC has refused an oversized message, with a status of its own
        context.abort(grpc.StatusCode.UNAVAILABLE, "the request did not arrive whole")
    except otlp.BadRequestError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except otlp.TooLargeError as error:
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
    except intake.NotStoredError as error:
        context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


def _headers(context: grpc.ServicerContext) -> dict[str, str]:
    headers = {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}
    # grpcio has no public way to read the host name that the client asked for.
    host: bytes = context._rpc_event.call_details.host  # type: ignore[attr-defined]
    return headers | {"host": host.decode(errors="replace")}
