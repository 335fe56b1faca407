"""JSON, plain metrics and spans: what any SDK in any language can send."""

import base64
import gzip
import json
import time

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from moescope_collector.analysis.counters import increments
from moescope_collector.store.points import IDS_PER_QUERY
from moescope_schema import wire
from support import PROTOBUF, make_window, otlp_request

DELTA, CUMULATIVE = 1, 2
LOAD = "layer_idx, expert_idx, sum(token_count)"


def attributes(**values):
    return [
        {"key": f"moe.{key}", "value": {"stringValue" if isinstance(value, str) else "intValue": value}}
        for key, value in values.items()
    ]


def point(value, ago_s, started_s=5000, now=int(time.time()), **labels):  # noqa: B008 (one clock for all points)
    return {
        "attributes": attributes(**{"layer": 0, "expert": 1} | labels),
        "startTimeUnixNano": str(0 if started_s is None else (now - started_s) * 10**9),
        "timeUnixNano": str((now - ago_s) * 10**9),
        "asInt": str(value),
    }


@pytest.fixture
def post_points(collector, name):
    def post(*points, temporality=CUMULATIVE, metric="moe.expert.tokens", kind="sum"):
        metrics = [{"name": metric, kind: {"aggregationTemporality": temporality, "dataPoints": points}}]
        resource = {"attributes": attributes(model=name, experts="4")}
        body = {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": metrics}]}]}
        response = collector.http.post("/v1/metrics", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    return post


def test_a_window_relayed_as_gzipped_json_is_the_same_window(collector, name, select):
    window = make_window(name, [[1, 2**40]])
    request = ExportLogsServiceRequest.FromString(otlp_request(wire.encode(window)))
    fields = json_format.MessageToDict(request, use_integers_for_enums=True) | {"ofALaterVersion": 1}
    headers = {"content-type": "application/json; charset=utf-8", "content-encoding": "gzip"}
    reply = collector.http.post(
        "/v1/logs", content=gzip.compress(json.dumps(fields).encode()), headers=headers
    )
    assert (reply.status_code, reply.headers["content-type"], reply.json()) == (200, "application/json", {})
    assert select(LOAD) == [(0, 0, 1), (0, 1, 2**40)]
    collector.send(window)
    assert select(LOAD) == [(0, 0, 1), (0, 1, 2**40)]


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b"\xff", b'{"resourceSpans": 3}', b"[" * 10**5, b'{"a": {"spanId": "xyz"}}'],
    ids=range(7),
)
def test_bad_json_is_refused_in_json(collector, body):
    reply = collector.http.post("/v1/traces", content=body, headers={"content-type": "application/json"})
    assert reply.status_code == 400
    assert "not an OTLP ExportTraceServiceRequest in JSON" in reply.json()["message"]


@pytest.mark.parametrize("temporality", [AggregationTemporality.DELTA, AggregationTemporality.CUMULATIVE])
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_metrics_from_the_sdk(collector, name, select, protocol, temporality):
    preferred = {"preferred_temporality": {Counter: temporality, Histogram: temporality}}
    for _ in range(2):  # the engine restarts
        if protocol == "http":
            exporter = http_metrics.OTLPMetricExporter(f"{collector.url}/v1/metrics", **preferred)
        else:
            exporter = grpc_metrics.OTLPMetricExporter(
                collector.grpc_url.replace("grpc", "http"), **preferred
            )
        resource = Resource({"moe.model": name, "moe.experts": 4, "moe.gpu_id": 300})
        provider = MeterProvider([PeriodicExportingMetricReader(exporter)], resource)
        meter, cell = provider.get_meter("engine"), {"moe.layer": 70, "moe.expert": 2, "moe.tenant": "acme"}
        for _ in range(2):
            meter.create_counter("moe.expert.tokens").add(10, cell)
            meter.create_counter("moe.expert.drops").add(1, cell)
            meter.create_counter("moe.expert.gate_weight").add(2.5, cell)
            meter.create_histogram("moe.expert.duration", "ms").record(0.2, cell)
            meter.create_counter("http.requests").add(1)
            provider.force_flush()
        provider.shutdown()
    columns = "gpu_id, tenant, sum(dropped_count), gate_score, latency_us, latency_is_measured"
    assert select(f"{LOAD}, {columns}") == [(70, 2, 40, 300, "acme", 4, 0.25, 200, True)]


def test_cumulative_points_may_come_in_any_order_and_twice(collector, name, select, post_points):
    first, second, third = point(10, ago_s=1000), point(25, ago_s=500), point(26, ago_s=490)
    for points in ([third], [first, first], [third, second], [second], [third]):
        assert post_points(*points) == {}
    assert [row[1] for row in select("timestamp, token_count")] == [10, 15, 1]
    assert collector.http.get("/api/routing", params={"model": name}).json()["picks"] == 26


def test_counters_too_many_to_name_in_a_query_count_once(select, post_points):
    for value, ago_s in ((10, 300), (12, 20), (15, 10)):
        post_points(*(point(value, ago_s, layer=n // 4, expert=n % 4) for n in range(IDS_PER_QUERY + 4)))
    assert select("sum(token_count)") == [(15 * (IDS_PER_QUERY + 4),)]


def test_a_late_point_can_take_all_of_a_later_ones_count(select, post_points):
    post_points(point(7, ago_s=10))
    post_points(point(7, ago_s=20))
    assert select("count(), sum(token_count)") == [(1, 7)]


@pytest.mark.parametrize(
    ("points", "total"),
    [
        ([point(10, 300), point(3, 200, started_s=250), point(5, 100, started_s=250)], 15),
        ([point(10, 300), point(3, 200), point(5, 100)], 15),
        ([point(900, 300, started_s=300), point(905, 100, started_s=300)], 5),
        ([point(900, 300, started_s=None), point(905, 100, started_s=None)], 5),
        ([point(900, 300, started_s=30 * 86_400), point(905, 100, started_s=30 * 86_400)], 5),
    ],
    ids=[
        "a new start",
        "a fall",
        "a start that is only the first reading",
        "no start",
        "a start that has expired",
    ],
)
def test_counters_that_reset(select, post_points, points, total):
    for each in points:
        post_points(each)
    assert select("sum(token_count)") == [(total,)]


def test_a_requests_path_holds_only_the_latest_build_of_its_window(select, post_points):
    for expert in (0, 1, 0):
        post_points(point(5, 10, started_s=20, expert=expert, request_id="r"), temporality=DELTA)
    assert select("expert_idx, tokens, gate", "moe_request_path") == [(0, 5, None), (1, 5, None)]


def test_one_export_may_be_split_and_resent(select, post_points):
    points = [point(n + 1, 10, started_s=20, layer=n // 4, expert=n % 4) for n in range(8)]
    for part in (points[:3], points[2:], points[5:6]):
        post_points(*part, temporality=DELTA)
    assert select(LOAD + ", gate_score") == [(n // 4, n % 4, n + 1, None) for n in range(8)]


@pytest.mark.parametrize(
    ("bad", "options", "cause"),
    [
        (point(1, 0, expert=4), {}, "moe.expert must be from 0 to 3, not 4"),
        (point(1, 0, layer="first"), {}, "moe.layer must be a whole number"),
        (point(1, 0) | {"attributes": []}, {}, "moe.layer is missing"),
        (point(-1, 0), {}, "tokens must be from 0"),
        (point(1, 0, tenant="\n"), {}, "tenant must be printable"),
        (point(1, 20 * 86_400, started_s=None), {}, "more than 14 days ago"),
        (point(1, 0), {"temporality": 0}, "must be delta or cumulative"),
        (point(1, 0), {"kind": "gauge"}, "must be a sum, not a gauge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_point_is_rejected_with_its_cause(select, post_points, bad, options, cause):
    partial = post_points(bad, point(5, 0, expert=0), **options)["partialSuccess"]
    assert cause in partial["errorMessage"]
    assert (partial["rejectedDataPoints"], select(LOAD)) == (("2", []) if options else ("1", [(0, 0, 5)]))


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_spans_from_the_sdk(collector, name, select, protocol):
    if protocol == "http":
        exporter = http_traces.OTLPSpanExporter(f"{collector.url}/v1/traces")
    else:
        exporter = grpc_traces.OTLPSpanExporter(collector.grpc_url.replace("grpc", "http"))
    provider = TracerProvider(resource=Resource({"moe.model": name, "moe.experts": 4}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, now = provider.get_tracer("engine"), time.time_ns()
    tracer.start_span("GET /").end()
    for tokens, gate, took_ns in ((1, 0.75, 100_000), (3, 0.25, 300_000)):
        cell = {
            "moe.layer": 0,
            "moe.expert": 3,
            "moe.request_id": "r1",
            "moe.tokens": tokens,
            "moe.gate_score": gate,
        }
        tracer.start_span("moe.expert", attributes=cell, start_time=now - took_ns).end(now)
    provider.shutdown()
    assert select("request_id, expert_idx, token_count, gate_score, latency_us") == [("r1", 3, 4, 0.375, 200)]


def test_a_spans_latency_is_that_of_a_call_however_many_there_are(collector, name, select):
    def span(number, expert, request_id):
        cell = attributes(model=name, experts=4, layer=0, expert=expert, tokens=1, request_id=request_id)
        ids = {"traceId": "01" * 16, "spanId": f"{number:016x}"}
        return ids | {
            "name": "moe.expert",
            "startTimeUnixNano": now - 200_000,
            "endTimeUnixNano": now,
            "attributes": cell,
        }

    now, calls = time.time_ns(), [(0, "a")] * 10 + [(1, "a"), (2, "b"), (3, "c")]
    spans = [span(number, *call) for number, call in enumerate(calls, start=1)]
    assert (
        collector.http.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).json()
        == {}
    )
    report = collector.http.get("/api/routing", params={"model": name}).json()
    assert select("latency_us") == [(200,)]
    assert ({cell["latency_us"] for cell in report["hot"]}, report["latency_is_measured"]) == ({200}, True)


def test_a_span_is_the_same_in_json_and_protobuf(collector, name, select):
    def request(write_id):
        span = {
            "name": "moe.expert",
            "traceId": write_id(b"\xab" * 16),
            "spanId": write_id(b"\xcd" * 8),
            "startTimeUnixNano": now,
            "endTimeUnixNano": now,
            "attributes": attributes(model=name, experts=2, layer=0, expert=1, tokens=5),
        }
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    now = time.time_ns()
    message = json_format.ParseDict(
        request(lambda raw: base64.b64encode(raw).decode()), ExportTraceServiceRequest()
    )
    assert (
        collector.http.post("/v1/traces", content=message.SerializeToString(), headers=PROTOBUF).content
        == b""
    )
    assert collector.http.post("/v1/traces", json=request(lambda raw: raw.hex().upper())).json() == {}
    assert select(LOAD) == [(0, 1, 5)]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 50)), max_size=12), st.randoms())
def test_a_counters_increments_are_what_was_added_to_it(additions, random):
    running, readings = {0: 7, 1: 0, 2: 0}, []
    for time_ns, (series, added) in enumerate(additions):
        running[series] += added
        readings.append((series, time_ns, running[series], added))
    random.shuffle(readings)
    series, time_ns, values, added = np.array(readings, np.int64).reshape(-1, 4).T
    assert increments(series, time_ns, values.astype(float), {0: 7}).tolist() == added.tolist()
