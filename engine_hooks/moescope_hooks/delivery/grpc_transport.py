"""OTLP over gRPC. Imported only when it is asked for."""

from pathlib import Path
from urllib.parse import urlsplit

import grpc

from moescope_hooks.delivery.destination import Destination
from moescope_hooks.delivery.grpc_forks import calls
from moescope_hooks.delivery.transport import NotDeliveredError, NotServedError, RejectedError
from moescope_schema.addresses import is_loopback, root_cause

METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._channel: grpc.Channel | None = None

    def send(self, request: bytes) -> bytes:
        with calls.running(cancel=self._disconnect):
            try:
                return self._call(request)
            except (OSError, ValueError) as error:  # a certificate is missing, or a fork closed the channel
                raise NotDeliveredError(root_cause(error)) from None
            except grpc.RpcError as error:
                # A new channel has no back-off to sit out, and reads renewed certificates.
                self._disconnect()
                raise _kind_of(error)(f"gRPC {error.code().name}: {error.details()}") from None

    def close(self) -> None:
        with calls.running(cancel=self._disconnect):
            self._disconnect()

    def _call(self, request: bytes) -> bytes:
        to = self._destination
        self._channel = channel = self._channel or _open_channel(to)
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(METHODS[to.signal])
        metadata = tuple(to.headers.items())
        return export(request, to.timeout_s, metadata, compression=COMPRESSIONS.get(to.compression))

    def _disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


def _open_channel(to: Destination) -> grpc.Channel:
    parts = urlsplit(to.url)
    options = [
        ("grpc.primary_user_agent", "moescope"),
        ("grpc.use_local_subchannel_pool", 1),  # share no connection with a parent, or the application
        ("grpc.enable_http_proxy", int(not is_loopback(parts.hostname))),
    ]
    if parts.scheme == "grpc":
        return grpc.insecure_channel(parts.netloc, options)
    certificate, key = to.client_identity or ("", "")
    files = (to.ca_file, key, certificate)
    credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
    return grpc.secure_channel(parts.netloc, credentials, options)


def _kind_of(error: grpc.RpcError) -> type[Exception]:
    match error.code():
        case grpc.StatusCode.INVALID_ARGUMENT:
            return RejectedError
        case grpc.StatusCode.RESOURCE_EXHAUSTED if not _has_retry_info(error):  # too large, not too busy
            return RejectedError
        case grpc.StatusCode.UNIMPLEMENTED:
            return NotServedError
        case _:
            return NotDeliveredError


def _has_retry_info(error: grpc.RpcError) -> bool:
    """Servers put it in the status details, under its type's name, or else in a trailer of its own."""
    trailers: dict[str, bytes] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    details = trailers.get("grpc-status-details-bin", b"")
    return "google.rpc.retryinfo-bin" in trailers or b"/google.rpc.RetryInfo" in details
