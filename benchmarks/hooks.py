"""What the hooks cost an engine, beside the usual ways to get the same numbers."""

import time

import numpy as np
import torch
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from harness import collector, medians, row, skewed_shares, table
from moescope_hooks import Recorder
from moescope_hooks.counting.counter import Run
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.delivery.exporter import WindowExporter, logs_url
from moescope_hooks.delivery.stream import Labels, Stream

DEEPSEEK_V3, MIXTRAL = (58, 256, 8), (32, 8, 2)


def routing(layers, experts, top_k, tokens, device="cpu"):
    """Ids and gate weights, each a list of `[tokens, top_k]`."""
    torch.manual_seed(0)
    shares = torch.from_numpy(skewed_shares(layers, experts)).float()
    ids = [torch.multinomial(share.expand(tokens, -1), top_k).to(device) for share in shares]
    return ids, [torch.rand(tokens, top_k, device=device).softmax(-1) for _ in ids]


def step_cost(layers, experts, top_k, tokens, device):
    ids, gates = routing(layers, experts, top_k, tokens, device)
    counts = torch.zeros((layers, experts), dtype=torch.int32, device=device)
    gate_sums = torch.zeros((layers, experts), device=device)

    def scatter_add(with_gates):
        for layer in range(layers):
            picks = ids[layer].flatten()
            valid = picks != -1
            picks = picks.masked_fill(~valid, 0)
            counts[layer].scatter_add_(0, picks, valid.int())
            if with_gates:
                gate_sums[layer].scatter_add_(0, picks, gates[layer].flatten() * valid)

    def ours():
        with recorder.step():
            for layer in range(layers):
                recorder.record(layer, ids[layer], gates[layer])

    with Recorder(model="bench", layers=layers, experts=experts) as recorder:
        contenders = [ours, lambda: scatter_add(False), lambda: scatter_add(True)]
        if device == "cuda":
            contenders = [replayed(contender) for contender in contenders]
        seconds = medians(*contenders, rounds=200 if tokens < 2000 else 20)
    assert recorder.fault is None
    ratios = (f"{seconds[0] / baseline:.2f}" for baseline in seconds[1:])
    row(
        f"{layers} x {experts}, top-{top_k}",
        f"{tokens:,}",
        *(f"{each * 1e6:,.0f}" for each in seconds),
        *ratios,
    )


def replayed(step):
    """The step as a CUDA graph. Each call includes one launch and one wait."""
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), torch.cuda.synchronize())


def export_cost(layers, experts, top_k):
    """Ours includes the HTTP request. The SDK's stops at encoding, and keeps 2,000 series a metric."""
    counter, run = CpuCounter(layers, experts), Run(0, *routing(layers, experts, top_k, tokens=64))
    stream = Stream(Labels.checked("bench", range(layers), experts, top_k, None), counter)
    exporter = WindowExporter(logs_url(None))
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader]).get_meter("bench")
    tokens, gates = meter.create_counter("tokens"), meter.create_counter("gates")

    def ours():
        stream.cut(drain=False)
        exporter.export(stream.unsent)

    def sdk_metrics():
        for layer, expert in np.ndindex(layers, experts):
            labels = {"layer": layer, "expert": expert}
            tokens.add(7, labels)
            gates.add(0.7, labels)
        encode_metrics(reader.get_metrics_data()).SerializeToString()

    def traffic():
        counter.fold(run, None, None)

    _, mine, theirs = medians(traffic, ours, sdk_metrics, rounds=9, clock=time.process_time)
    row(f"{layers} x {experts}", f"{mine * 1e3:.2f}", f"{theirs * 1e3:.1f}", f"1/{theirs / mine:.1f}")


with collector():
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        table(
            f"One step on {device}, in microseconds",
            *("Shape", "Tokens", "moescope", "A: counts", "B: counts and gates", "Ratio to A", "Ratio to B"),
        )
        for tokens in (1, 32, 256, 2048, 16_384):
            step_cost(*DEEPSEEK_V3, tokens, device)
        for tokens in (1, 2048):
            step_cost(*MIXTRAL, tokens, device)
    table("CPU time to export one window, in milliseconds", "Shape", "moescope", "SDK metrics", "Ratio")
    export_cost(*DEEPSEEK_V3)
    export_cost(*MIXTRAL)
