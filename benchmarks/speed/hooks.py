"""What the hooks cost an engine on the CPU. Each is one rank's cost, so the fleet's size changes nothing."""

import math
import time

import numpy as np
import torch
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from benchmarks.common.routing import router_choices, skewed_shares
from benchmarks.common.services import collector_for_hooks
from benchmarks.common.timing import PeakMemory
from benchmarks.speed.table import Row
from moescope_hooks import Recorder, Request, instrument

SCATTER_ADD = "`scatter_add_` per layer, counts only"
NEVER_S = 86_400  # so the background threads sleep, and their work can be timed here


def measure(bench):
    torch.set_num_threads(1)  # as on a busy host. Idle workers would spin, and count as CPU time
    with collector_for_hooks() as collector:
        for tokens in (1, 32, 256, 2048, 16_384):
            step(bench, collector, f"{tokens:,} tokens" if tokens > 1 else "1 token", tokens)
        step(bench, collector, "200 requests of 10 tenants", 200, _requests(200))
        export(bench, collector, "1 bucket", [Request(64, "decode")])
        export(bench, collector, "8 buckets", [Request(8, "decode", f"tenant-{n}") for n in range(8)])
        whole_model(bench, collector)


class Engine:
    """A recorder, and one batch's routing that it is given again and again."""

    def __init__(self, bench, name, tokens, requests):
        size = self.size = bench.workload
        shares = skewed_shares(size.layers, size.experts, bench.seed)
        self.ids, self.gates = router_choices(shares, size.top_k, tokens, bench.seed)
        self.name, self.requests, self.picks = name, requests, 0
        self.recorder = Recorder(
            model=name, layers=size.layers, experts=size.experts, window_s=NEVER_S, device="cpu"
        )

    def step(self):
        recorder, ids, gates = self.recorder, self.ids, self.gates
        with recorder.step(requests=self.requests):
            for layer in range(len(ids)):
                recorder.record(layer, ids[layer], gates[layer])
        self.picks += len(ids) * ids[0].numel()

    def count(self):
        """What the background thread does with the steps before it cuts a window."""
        for counter in self.recorder._ledger.counters.values():
            counter.read(lambda: 0, drain=False)

    def export(self):
        sender = self.recorder._sender
        sender._cut(last=False)
        assert sender._backlog
        sender._backlog.send()
        assert not sender._backlog

    def close_and_check(self, collector):
        self.recorder.close()
        assert self.recorder.fault is None
        assert collector.picks(self.name, "moe_expert_trace") == self.picks


def step(bench, collector, batch, tokens, requests=None):
    goal = math.inf if requests else 0.5  # the baseline has no buckets
    added = Row(f"A step of {batch}, on the model's thread", "`Recorder`", SCATTER_ADD, goal_ratio=goal)
    whole = Row(f"A step of {batch}, with its later counting", "`Recorder`", SCATTER_ADD)
    if not bench.wants(added, whole):
        return
    engine = Engine(bench, batch, tokens, requests)
    counts = torch.zeros((engine.size.layers, engine.size.experts), dtype=torch.int32)

    def scatter_add():
        for layer, ids in enumerate(engine.ids):
            picks = ids.flatten()
            valid = picks != -1
            counts[layer].scatter_add_(0, picks.masked_fill(~valid, 0), valid.int())

    with bench.case(added):
        peak = PeakMemory()
        turns = bench.turns(engine.step, engine.count, scatter_add, rounds=200, clock=time.thread_time)
        (step_s, count_s, baseline_s), peak_bytes = (each.median for each in turns), peak.read()
        engine.close_and_check(collector)
        bench.report(added, step_s, baseline_s, peak_bytes)
        bench.report(whole, step_s + count_s, baseline_s, peak_bytes)


def export(bench, collector, buckets, requests):
    """Ours includes the cut and the request. The SDK's stops at encoding, and keeps 2,000 series a metric."""
    row = Row(f"Export a window of {buckets}, CPU", "`Recorder`", "SDK metrics per expert", goal_ratio=0.01)
    if not bench.wants(row):
        return
    engine, reader = Engine(bench, buckets, 64, requests), InMemoryMetricReader()
    meter = MeterProvider([reader]).get_meter("bench")
    token_counter, gate_counter = meter.create_counter("tokens"), meter.create_counter("gates")

    def sdk_metrics():
        for layer, expert in np.ndindex(engine.size.layers, engine.size.experts):
            labels = {"layer": layer, "expert": expert}
            token_counter.add(7, labels)
            gate_counter.add(0.7, labels)
        encode_metrics(reader.get_metrics_data()).SerializeToString()

    with bench.case(row):
        peak = PeakMemory()
        contenders = (engine.step, engine.count, peak.reset, engine.export, peak.read, sdk_metrics)
        *_, ours, peaks, theirs = bench.turns(*contenders, rounds=25, clock=time.process_time, budget_s=2)
        engine.close_and_check(collector)
        bench.report(row, ours.median, theirs.median, peaks.answers[-1])


def whole_model(bench, collector):
    """The model is only 16 wide, so the hooks are a far larger part of it than of a real one."""
    row = Row("Generate 4 tokens, on a very thin model", "`instrument()`", "no hooks")
    if not bench.wants(row):
        return
    import transformers

    size, new_tokens = bench.workload, 4
    widths = dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size"], 16)
    config = transformers.MixtralConfig(
        num_hidden_layers=size.layers,
        num_local_experts=size.experts,
        num_experts_per_tok=size.top_k,
        num_attention_heads=2,
        num_key_value_heads=2,
        pad_token_id=0,
        eos_token_id=None,
        **widths,
    )
    torch.manual_seed(bench.seed)
    hooked, plain = (transformers.MixtralForCausalLM(config).eval() for _ in range(2))
    plain.load_state_dict(hooked.state_dict())
    mask = (torch.arange(9) >= torch.tensor([[0], [3], [5]])).long()  # padded on the left
    prompts, runs = torch.randint(1, 16, mask.shape) * mask, []

    def generate(model):
        return model.generate(prompts, attention_mask=mask, max_new_tokens=new_tokens, do_sample=False)

    def is_unchanged(output):
        runs.append(output)
        return output.equal(expected)

    expected = generate(plain)
    with instrument(hooked, model="whole", window_s=NEVER_S):
        contenders = (lambda: generate(hooked), lambda: generate(plain))
        bench.compare(row, *contenders, check=is_unchanged, rounds=15, budget_s=3)
    tokens = len(runs) * int(mask.sum() + len(mask) * (new_tokens - 1))
    assert collector.picks("whole", "moe_expert_trace") == tokens * size.layers * size.top_k


def _requests(count):
    return [Request(1, "decode", f"tenant-{n % 10}", f"chatcmpl-{n * 7919:032x}") for n in range(count)]
