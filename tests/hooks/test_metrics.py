"""The standard metrics, as a backend receives them."""

import pytest
import torch
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from moescope_hooks import Recorder
from moescope_hooks.delivery.destination import for_metrics
from relay import running_relay
from support import free_port, wait_until

IDS = torch.tensor([[0, 1], [0, 2], [0, 1]])  # loads of 3, 2, 1 and 0


@pytest.fixture(params=["http"])
def backend(request, collector, monkeypatch):
    """An application's own vendor."""
    with running_relay(collector, request.param) as relay:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{relay.address}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param.replace("http", "http/protobuf"))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=vendor")
        monkeypatch.setenv("MOESCOPE_URL", collector.url)
        monkeypatch.setattr("moescope_hooks.delivery.metrics.CLOSE_WAIT_S", 60)  # the machine may be busy
        yield relay


def metrics_in(request):
    (resource,) = ExportMetricsServiceRequest.FromString(request.body).resource_metrics
    return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}


def last_point(backend, name):
    """Its value and its attributes."""
    metric = metrics_in(backend.requests[-1])[f"moescope.{name}"]
    (point,) = getattr(metric, metric.WhichOneof("data")).data_points
    attributes = {pair.key: pair.value.string_value or pair.value.int_value for pair in point.attributes}
    return getattr(point, point.WhichOneof("value")), attributes


def step(recorder, ids=IDS, **options):
    with recorder.step():
        for layer in (3, 4):
            recorder.record(layer, ids, **options)


def new_recorder(name, **options):
    return Recorder(model=name, layers=[3, 4], experts=4, **options)


@pytest.mark.parametrize("backend", ["http", "grpc"], indirect=True)
def test_the_vendor_gets_metrics_but_neither_windows_nor_our_token(
    collector, backend, name, monkeypatch, messages
):
    monkeypatch.setenv("MOESCOPE_TOKEN", collector.token)
    with new_recorder(name, replica="a", rank=1, ranks=2) as recorder:
        step(recorder)
        step(recorder, dropped=torch.ones(3, 2, dtype=torch.bool))
    assert collector.counts(name, 5, 4)[3:].tolist() == [[3, 2, 1, 0]] * 2
    ((path, headers, _),) = backend.requests
    assert "metrics" in path
    assert headers["api-key"] == "vendor"
    assert "authorization" not in headers
    labels = {"model": name, "replica": "a", "rank": 1}
    assert last_point(backend, "tokens") == (6, labels | {"first_layer": 3})
    assert last_point(backend, "picks.dropped") == (12, labels)
    assert last_point(backend, "picks.lost") == (0, labels)
    assert last_point(backend, "balance") == (1.5 / 3, labels | {"over": "experts"})
    assert not messages()


@pytest.mark.parametrize(
    ("slots", "placement", "expected"),
    [
        (None, [0, 1, -1, 0, 2, 3], 3 / 3.5),  # expert 0's replicas are taken to share evenly
        (6, [0, 1, 2, 0, 3, 3], 3 / 6),  # as measured: its second replica got nothing
    ],
)
def test_balance_is_over_gpus_once_the_placement_is_known(backend, name, slots, placement, expected):
    with new_recorder(name, slots=slots) as recorder:
        recorder.set_placement(torch.tensor([placement] * 2), gpus=2)
        step(recorder)
    value, attributes = last_point(backend, "balance")
    assert (value, attributes["over"]) == (pytest.approx(expected), "gpus")


def test_a_mirror_adds_no_tokens(backend, name):
    for rank in (0, 1):
        with new_recorder(name, rank=rank, ranks=2, mirror=rank > 0) as recorder:
            step(recorder)
    assert len(backend.requests) == 1
    assert last_point(backend, "tokens")[0] == 3


def test_counts_lost_at_closing_are_reported_to_the_backend(backend, name):
    recorder = new_recorder(name, endpoint=f"http://127.0.0.1:{free_port()}")
    step(recorder)
    recorder.close(timeout_s=1)
    assert last_point(backend, "picks.lost")[0] == 12


def test_deltas_add_up_and_an_idle_engine_has_no_balance(backend, name, monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    with new_recorder(name, window_s=0.02) as recorder:
        step(recorder)
        wait_until(lambda: backend.requests)
        step(recorder)
        sent = len(backend.requests)
        wait_until(
            lambda: (
                len(backend.requests) > sent + 5
                and "moescope.balance" not in metrics_in(backend.requests[-1])
            )
        )
    sums = [
        metrics_in(request)["moescope.tokens"].sum
        for request in backend.requests
        if "moescope.tokens" in metrics_in(request)
    ]
    assert {each.aggregation_temporality for each in sums} == {AGGREGATION_TEMPORALITY_DELTA}
    assert sum(point.as_int for each in sums for point in each.data_points) == 6


@pytest.mark.parametrize(("failure", "warnings"), [("hang", 0), ((503, b""), 1)])
def test_a_broken_backend_holds_up_no_window(
    collector, backend, name, monkeypatch, messages, failure, warnings
):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "999")
    monkeypatch.setattr("moescope_hooks.delivery.metrics.CLOSE_WAIT_S", 0.1)
    backend.otherwise = failure
    with new_recorder(name, window_s=0.02) as recorder:
        step(recorder)
        wait_until(lambda: len(backend.requests) > 2 * warnings)
        step(recorder)
        wait_until(lambda: collector.counts(name, 5, 4).sum() == 24)
    assert len(messages()) == warnings
    backend.stopping.set()
    recorder._sender._metrics._thread.join()  # or its warning would fall in another test


def test_bad_metrics_settings_cost_only_the_metrics(collector, backend, name, monkeypatch, messages):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift")
    with new_recorder(name) as recorder:
        step(recorder)
    assert collector.counts(name, 5, 4).sum() == 12
    (message,) = messages()
    assert "cannot send metrics (the OTLP protocol for metrics must be" in message


def test_metrics_need_a_standard_endpoint_and_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("MOESCOPE_URL", "http://127.0.0.1:1")
    assert for_metrics() is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:2")
    assert for_metrics().url == "http://127.0.0.1:2/v1/metrics"
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    assert for_metrics() is None
