"""What recording adds to a step on the CPU, beside a masked `scatter_add_` for each layer."""

import torch

from harness import collector, medians, routing, row, table
from moescope_hooks import Recorder, Request

DEEPSEEK_V3, MIXTRAL, KIMI_K2 = (58, 256, 8), (32, 8, 2), (60, 384, 8)


def step_cost(layers, experts, top_k, tokens):
    ids, gates = routing(layers, experts, top_k, tokens)
    counts = torch.zeros((layers, experts), dtype=torch.int32)

    def scatter_add():
        for layer in range(layers):
            picks = ids[layer].flatten()
            valid = picks != -1
            counts[layer].scatter_add_(0, picks.masked_fill(~valid, 0), valid.int())

    def step():
        with recorder.step():
            for layer in range(layers):
                recorder.record(layer, ids[layer], gates[layer])

    with Recorder(model="bench", layers=layers, experts=experts, window_s=3600, device="cpu") as recorder:
        (counter,) = recorder._ledger.counters.values()
        added, folded, baseline = medians(
            step, counter._run_oldest, scatter_add, rounds=min(200, 200_000 // tokens)
        )
    assert recorder.fault is None
    row(
        f"{layers} x {experts}, top-{top_k}",
        f"{tokens:,}",
        *(f"{seconds * 1e6:,.0f}" for seconds in (baseline, added)),
        f"{added / baseline:.2f}",
        f"{folded * 1e6:,.0f}",
        f"{(added + folded) / baseline:.2f}",
    )


def bucket_cost(size):
    requests = [Request(1, "decode", f"tenant-{n % 10}", f"chatcmpl-{n * 7919:032x}") for n in range(size)]
    with Recorder(model="bench", layers=1, experts=8) as recorder:
        (seconds,) = medians(lambda: recorder.describe(requests), rounds=200)
    row(f"{size:,}", f"{seconds * 1e6:,.0f}")


with collector():
    table(
        "One step on the CPU, in microseconds",
        *("Shape", "Tokens", "scatter_add_", "Added to the step", "Ratio", "Fold, later", "Ratio of both"),
    )
    for tokens in (1, 32, 256, 2048, 16_384):
        step_cost(*DEEPSEEK_V3, tokens)
    for shape in (MIXTRAL, KIMI_K2):
        for tokens in (7, 1000):
            step_cost(*shape, tokens)
    table("Giving a batch its buckets, in microseconds", "Requests", "Time")
    for size in (1, 32, 256, 1024):
        bucket_cost(size)
