"""Finds what is ours in an OTLP request. A bad record is rejected alone, and unrelated ones are ignored."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from moescope_collector.receivers import points
from moescope_collector.receivers.encodings import MAX_RECORDS, too_large
from moescope_collector.store.migrations import DAY_S, Retention
from moescope_collector.store.points import Point
from moescope_collector.store.series import SeriesLimit
from moescope_schema import wire
from moescope_schema.window import Window

MAX_WINDOWS = 2**14
MAX_ROWS = 2**19  # buckets x layers, and the layers of placements, over all the windows
MAX_POINT_CELLS = 2**26  # experts, over each layer and second that has a point


@dataclass
class Received:
    retention: Retention
    series: SeriesLimit
    windows: list[Window] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    accepted: int = 0
    ignored: int = 0
    rejected: int = 0
    first_rejection: str = ""
    _seen: int = 0
    _rows: int = 0
    _admitted: set[tuple[int, int]] = field(default_factory=set)  # the stream and second of points

    def see(self, records: Any) -> Any:
        """Counts a list before it is gone through."""
        self._seen += len(records)
        if self._seen > MAX_RECORDS:
            raise too_large(f"a request may hold {MAX_RECORDS} records")
        return records

    def add_window(self, body: Any) -> None:
        try:
            window = wire.decode(body)
            self._rows += max(1, len(window.buckets)) * max(1, len(window.layer_ids))
            self._rows += sum(len(placement.layer_ids) for placement in window.placements)
            self._check_time("the window", window.end_ns)
            self.series.admit(window.source, window.experts, window.buckets)
        except ValueError as error:
            self._reject(error)
        else:
            self.windows.append(window)
            self.accepted += 1
        if self.accepted + self.rejected > MAX_WINDOWS or self._rows > MAX_ROWS:
            raise too_large(f"a request may hold {MAX_WINDOWS} windows and {MAX_ROWS} (bucket, layer) rows")

    def add_points(self, of_one_record: Iterable[Point]) -> None:
        try:
            new = list(of_one_record)
            for labels, time_ns, *_ in new[:1]:
                if (key := (labels.source.stream, time_ns // 10**9)) not in self._admitted:
                    self._check_time("the record", time_ns)
                    self.series.admit(labels.source, labels.experts, (labels.bucket,))
                    self._admitted.add(key)
        except ValueError as error:
            self._reject(error)
        else:
            self.points += new
            self.accepted += 1

    def check_spread(self) -> None:
        rows = {
            (p.labels.source.stream, p.time_ns // 10**9, p.layer_idx): p.labels.experts for p in self.points
        }
        if sum(rows.values()) > MAX_POINT_CELLS:
            raise too_large(f"a request may touch {MAX_POINT_CELLS} (second, labels, layer, expert) cells")

    def _reject(self, error: ValueError) -> None:
        self.rejected += 1
        self.first_rejection = self.first_rejection or str(error)

    def _check_time(self, what: str, end_ns: int) -> None:
        if end_ns < self.retention.oldest_s() * 10**9:
            days = (time.time() - self.retention.oldest_s()) / DAY_S
            raise ValueError(f"{what} ended more than {days:.0f} days ago; check the engine's clock")
        if end_ns > time.time_ns() + DAY_S * 10**9:
            raise ValueError(f"{what} ends more than a day from now; check the engine's clock")


def _read_logs(request: logs.ExportLogsServiceRequest, received: Received) -> None:
    for resource in received.see(request.resource_logs):
        for scope in received.see(resource.scope_logs):
            for record in received.see(scope.log_records):
                if record.event_name == wire.EVENT_NAME:
                    received.add_window(record.body)
                else:
                    received.ignored += 1


def _read_metrics(request: metrics.ExportMetricsServiceRequest, received: Received) -> None:
    for resource in received.see(request.resource_metrics):
        defaults = points.Origin.of(resource.resource)
        for scope in received.see(resource.scope_metrics):
            origin = defaults.within(scope.scope)
            for metric in received.see(scope.metrics):
                data_points = getattr(metric, kind).data_points if (kind := metric.WhichOneof("data")) else []
                if metric.name not in points.METRICS:
                    received.ignored += len(data_points)
                    continue
                instrument = points.Instrument.of(metric)
                for point in received.see(data_points):
                    received.add_points(points.of_data_point(origin, instrument, point))


def _read_traces(request: traces.ExportTraceServiceRequest, received: Received) -> None:
    for resource in received.see(request.resource_spans):
        defaults = points.Origin.of(resource.resource)
        for scope in received.see(resource.scope_spans):
            origin = defaults.within(scope.scope)
            for span in received.see(scope.spans):
                if span.name == points.SPAN:
                    received.add_points(points.of_span(origin, span))
                else:
                    received.ignored += 1


@dataclass(frozen=True)
class Signal:
    name: str  # as in its path, /v1/<name>
    service: str
    request: type[Message]
    response: Callable[..., Message]
    rejected_field: str
    read: Callable[[Any, Received], None]

    def reply(self, received: Received) -> Message:
        if not received.rejected:
            return self.response()
        partial = {self.rejected_field: received.rejected, "error_message": received.first_rejection}
        return self.response(partial_success=partial)


SIGNALS = (
    Signal(
        "logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        _read_logs,
    ),
    Signal(
        "metrics",
        "opentelemetry.proto.collector.metrics.v1.MetricsService",
        metrics.ExportMetricsServiceRequest,
        metrics.ExportMetricsServiceResponse,
        "rejected_data_points",
        _read_metrics,
    ),
    Signal(
        "traces",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
        _read_traces,
    ),
)
