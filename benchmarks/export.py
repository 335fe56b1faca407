"""The CPU time that one window costs an engine, beside OpenTelemetry's metrics with a series per expert."""

import time

import numpy as np
import torch
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from harness import collector, medians, row, skewed_shares, table
from moescope_hooks import Recorder, Request

DEEPSEEK_V3, MIXTRAL = (58, 256, 8), (32, 8, 2)
TOKENS = 64


def export_cost(layers, experts, top_k, phases):
    """Ours includes the cut and the request. The SDK's stops at encoding, and keeps 2,000 series a metric."""
    torch.manual_seed(0)
    shares = torch.from_numpy(skewed_shares(layers, experts)).float()
    ids = [torch.multinomial(share.expand(TOKENS, -1), top_k) for share in shares]
    gates = torch.rand(TOKENS, top_k)
    requests = [Request(TOKENS // len(phases), phase) for phase in phases]
    recorder = Recorder(model="bench", layers=layers, experts=experts, window_s=86_400)
    sender = recorder._sender  # its thread sleeps, and this one does its work

    reader = InMemoryMetricReader()
    meter = MeterProvider([reader]).get_meter("bench")
    token_counter, gate_counter = meter.create_counter("tokens"), meter.create_counter("gates")

    def traffic():
        with recorder.step(requests=requests):
            for layer in range(layers):
                recorder.record(layer, ids[layer], gates)
        for counter in recorder._ledger.counters.values():  # a CPU puts its counting off until a reading
            counter.read(lambda: 0, drain=False)

    def ours():
        sender._cut(last=False)
        assert sender._backlog
        sender._backlog.send()
        assert not sender._backlog

    def sdk_metrics():
        for layer, expert in np.ndindex(layers, experts):
            labels = {"layer": layer, "expert": expert}
            token_counter.add(7, labels)
            gate_counter.add(0.7, labels)
        encode_metrics(reader.get_metrics_data()).SerializeToString()

    with recorder:
        _, mine, theirs = medians(traffic, ours, sdk_metrics, rounds=25, clock=time.process_time)
    assert recorder.fault is None
    row(
        f"{layers} x {experts}",
        len(phases),
        f"{mine * 1e3:.2f}",
        f"{theirs * 1e3:.1f}",
        f"1/{theirs / mine:.1f}",
    )


torch.set_num_threads(1)  # idle workers spin, and process time would count that
with collector():
    table(
        "CPU time to export one window, in milliseconds",
        "Shape",
        "Buckets",
        "moescope",
        "SDK metrics",
        "Ratio",
    )
    export_cost(*DEEPSEEK_V3, ["decode"])
    export_cost(*DEEPSEEK_V3, ["prefill", "decode"])
    export_cost(*MIXTRAL, ["decode"])
