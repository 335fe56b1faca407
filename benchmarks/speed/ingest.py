"""Storing a burst of routing in each form of OTLP, until the rollups hold it. The time is for one window."""

import gzip
import time
from dataclasses import replace
from functools import partial

import numpy as np
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from benchmarks.common.flat_table import flat_table
from benchmarks.common.fleet import Fleet, picks_of
from benchmarks.common.sending import PROTOBUF, as_message, as_protobuf, over_grpc, over_http
from benchmarks.common.services import empty_collector
from benchmarks.common.timing import PeakMemory
from benchmarks.speed.table import Row

BASELINE = "Arrow inserts, a row per expert"
WINDOWS = 1280  # or one from each sender, if that is more
POINTS = 50_000  # from a usual fleet, as metrics or spans,
POINT_SENDERS = 32  # but from no more than this many


def measure(bench):
    size = bench.workload
    fleet = Fleet(size, int(time.time()) - 600, bench.seed)
    spans = 1 if bench.is_quick else max(1, WINDOWS // size.ranks)
    streams = [[fleet.window(sender, span) for span in range(spans)] for sender in fleet.senders]
    gzipped, json = PROTOBUF | {"content-encoding": "gzip"}, {"content-type": "application/json"}
    forms = {
        "OTLP/HTTP": (as_protobuf, _http()),
        "OTLP/HTTP, gzip": (lambda window: gzip.compress(as_protobuf(window), 1), _http(headers=gzipped)),
        "OTLP/gRPC": (as_protobuf, lambda collector, bodies: over_grpc(collector.grpc_url, bodies)),
        "OTLP/HTTP, JSON": (_as_json, _http(headers=json)),
    }
    _compare(bench, "Store a window", streams, forms, goals={"OTLP/HTTP": 1 / 3})

    fleet = replace(fleet, tenants=1, requests=0)
    senders = fleet.senders[: max(1, size.scaled(POINTS) // (size.layers * size.experts))][:POINT_SENDERS]
    forms = {
        "plain metrics": (_as_metrics, _http(path="/v1/metrics")),
        "plain spans": (_as_spans, _http(path="/v1/traces")),
    }
    _compare(bench, "Store a window's cells", [[fleet.window(sender, 0)] for sender in senders], forms, {})


def _compare(bench, feature, streams, forms, goals):
    rows = {name: Row(feature, name, BASELINE, goal_ratio=goals.get(name, np.inf)) for name in forms}
    if not bench.wants(*rows.values()):
        return
    windows = [window for span in zip(*streams, strict=True) for window in span]
    first = replace(windows[0], source=replace(windows[0].source, model="warm-up"))
    with flat_table() as flat:
        flat.insert([first])
        baseline_s = flat.insert(windows, bench.clock())
    for name, (encode, send) in forms.items():
        if not bench.wants(rows[name]):
            continue
        bodies, model = [list(map(encode, stream)) for stream in streams], windows[0].source.model
        # Each has a new collector, since one would go on with the breakdowns of the last.
        with bench.case(rows[name]), empty_collector() as collector:
            send(collector, [[encode(first)]])
            collector.hottest("warm-up")
            peak, clock = PeakMemory(collector.process.pid), bench.clock(collector.process)
            started = clock()
            send(collector, bodies)
            collector.hottest(model)
            seconds, peak_bytes = clock() - started, peak.read()
            assert collector.picks(model) == picks_of(windows)
            bench.report(rows[name], seconds / len(windows), baseline_s / len(windows), peak_bytes)


def _http(**options):
    return lambda collector, bodies: over_http(collector.url, bodies, **options)


def _as_json(window):
    return MessageToJson(as_message(window), indent=None, use_integers_for_enums=True).encode()


def _as_metrics(window):
    request = ExportMetricsServiceRequest()
    metrics = request.resource_metrics.add(resource=_resource(window)).scope_metrics.add().metrics
    delta = {"aggregation_temporality": AGGREGATION_TEMPORALITY_DELTA, "is_monotonic": True}
    tokens, gates = (
        partial(
            metrics.add(name=f"moe.expert.{name}", sum=delta).sum.data_points.add,
            start_time_unix_nano=window.start_ns,
            time_unix_nano=window.end_ns,
        )
        for name in ("tokens", "gate_weight")
    )
    for labels, picks, gate_sum in _cells(window):
        tokens(attributes=labels, as_int=picks)
        gates(attributes=labels, as_double=gate_sum)
    return request.SerializeToString()


def _as_spans(window):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add(resource=_resource(window)).scope_spans.add().spans
    for number, (labels, picks, gate_sum) in enumerate(_cells(window), 1):
        spans.add(
            name="moe.expert",
            trace_id=(window.source.stream + 1).to_bytes(16),
            span_id=number.to_bytes(8),
            start_time_unix_nano=window.end_ns - 3000 * picks,
            end_time_unix_nano=window.end_ns,
            attributes=labels + _attributes(tokens=picks, gate_score=gate_sum / picks),
        )
    return request.SerializeToString()


def _cells(window):
    """The labels, picks and gate sum of each busy expert."""
    counts, gate_sums = window.counts[0].tolist(), window.gate_sums[0].tolist()
    for layer, expert in np.argwhere(window.counts[0]).tolist():
        yield _attributes(layer=layer, expert=expert), counts[layer][expert], gate_sums[layer][expert]


def _resource(window):
    source = window.source
    return {"attributes": _attributes(model=source.model, experts=window.experts, gpu_id=source.gpu_id)}


def _attributes(**values):
    kinds = {str: "string_value", int: "int_value", float: "double_value"}
    return [
        KeyValue(key=f"moe.{name}", value=AnyValue(**{kinds[type(value)]: value}))
        for name, value in values.items()
    ]
