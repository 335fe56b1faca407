"""Turns a window into an OTLP request, and finds out whether it was stored."""

import uuid
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from moescope_hooks.delivery.destination import Destination
from moescope_hooks.delivery.http_transport import HttpTransport
from moescope_hooks.delivery.transport import NotDeliveredError, RejectedError, Transport
from moescope_schema import wire
from moescope_schema.extras import install_line
from moescope_schema.window import Window

SCOPE = "moescope"


def new_resource() -> Resource:
    """Not `Resource.create`, whose thread pool refuses work once the interpreter has begun to exit."""
    defaults = Resource({"service.name": "moescope", "service.instance.id": str(uuid.uuid4())})
    return defaults.merge(OTELResourceDetector().detect())


def new_transport(destination: Destination) -> Transport:
    if not destination.url.startswith("grpc"):
        return HttpTransport(destination)
    try:
        from moescope_hooks.delivery.grpc_transport import GrpcTransport
    except ModuleNotFoundError:
        raise ValueError(
            f"OTLP over gRPC needs grpcio, of moescope's grpc extra. Install it with: {install_line('grpc')}"
        ) from None
    return GrpcTransport(destination)


class WindowExporter:
    """Uses no global OpenTelemetry provider, so the application's own set-up is left alone."""

    def __init__(self, destination: Destination, resource: Resource) -> None:
        self.address = str(destination)
        self._transport = new_transport(destination)
        # Not by the SDK's log encoder, whose modules differ between the versions that engines pin.
        envelope = ExportLogsServiceRequest()
        logs = envelope.resource_logs.add()
        for key, value in resource.attributes.items():
            _fill(logs.resource.attributes.add(key=key).value, value)
        logs.scope_logs.add(scope={"name": SCOPE}).log_records.add(event_name=wire.EVENT_NAME)
        self._envelope = envelope.SerializeToString()  # all but the times and the body

    def encode(self, window: Window) -> bytes:
        request = ExportLogsServiceRequest.FromString(self._envelope)
        event = request.resource_logs[0].scope_logs[0].log_records[0]
        event.time_unix_nano = event.observed_time_unix_nano = window.end_ns
        _fill(event.body, wire.encode(window))
        return request.SerializeToString()

    def export(self, request: bytes) -> None:
        """Returns only if the window is stored."""
        try:
            result = ExportLogsServiceResponse.FromString(self._transport.send(request)).partial_success
        except DecodeError:
            raise NotDeliveredError("the reply is not OTLP") from None
        if result.rejected_log_records:
            raise RejectedError(result.error_message)

    def close(self) -> None:
        self._transport.close()


def _fill(target: AnyValue, value: Any) -> None:
    """In place. The SDK's encoder copies every array once for each message that it is nested in."""
    if isinstance(value, bytes):
        target.bytes_value = value
    elif isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, dict):
        add = target.kvlist_value.values.add
        for key, each in value.items():
            _fill(add(key=key).value, each)
    else:
        target.array_value.SetInParent()  # even if it is empty
        for each in value:
            _fill(target.array_value.values.add(), each)
