"""What recording adds to a step on a GPU, beside the recorder kernel of SGLang's wheel.

The argument is the folder that the wheel is installed in.
"""

import runpy
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch

from benchmarks.common.markdown import row, table
from benchmarks.common.routing import router_choices, skewed_shares
from benchmarks.common.services import collector_for_hooks
from moescope_hooks.adapters.engine import EngineTap

LAYERS, EXPERTS, TOP_K, WIDTH = 58, 256, 8, 512
VLLM_GRAPH_SIZES = [*range(512, 255, -16), *range(248, 7, -8), 4, 2, 1]
DEVICE = "cuda"
ROUNDS = 15
SHARES = skewed_shares(LAYERS, EXPERTS)

peer = runpy.run_path(str(Path(sys.argv[1], "sglang/kernels/ops/moe/eplb_map_record.py")))
sglang_record = peer["record_physical_counts"]

torch.manual_seed(0)
routers = torch.randn(LAYERS, WIDTH, EXPERTS, device=DEVICE).bfloat16() / WIDTH**0.5
skew = torch.from_numpy(SHARES).float().log().to(DEVICE)
weights = torch.randn(WIDTH, WIDTH, device=DEVICE).bfloat16() / WIDTH**0.5


class Unrecorded:
    """The calls that an engine makes of a tap."""

    def serving(self, _):
        return nullcontext()

    def enter(self, layer, whole_graph):
        pass

    def routed(self, layer, ids, gates):
        pass

    def leave(self, layer):
        pass


class Sglang(Unrecorded):
    def __init__(self):
        self.counts = torch.zeros((LAYERS, EXPERTS), dtype=torch.int32, device=DEVICE).unbind()

    def routed(self, layer, ids, gates):
        sglang_record(ids, self.counts[layer])


class CountsAndGates(Unrecorded):
    def __init__(self):
        self.recorder = new_tap().recorder
        self.recorder.describe(None, all_threads=True)

    def routed(self, layer, ids, gates):
        if layer == 0:
            self.recorder.begin_step()
        self.recorder.record(layer, ids, gates)
        if layer == LAYERS - 1:
            self.recorder.end_step()


def new_tap():
    return EngineTap(model="bench", layers=range(LAYERS), experts=EXPERTS, top_k=TOP_K, device=DEVICE)


def forward(tap, hidden):
    """A model with real routing, and little else, so that a few microseconds show."""
    for layer in range(LAYERS):
        tap.enter(layer, whole_graph=True)
        scores, ids = (hidden @ routers[layer] + skew[layer]).topk(TOP_K, sorted=False)
        tap.routed(layer, ids.int(), scores.softmax(-1))
        hidden = hidden @ weights
        tap.leave(layer)


def captured(tap, tokens, pool=None):
    hidden, graph = torch.randn(tokens, WIDTH, device=DEVICE).bfloat16(), torch.cuda.CUDAGraph()
    forward(tap, hidden)
    with torch.cuda.graph(graph, pool=pool):
        forward(tap, hidden)
    return graph, hidden


def requests(tokens):
    size = min(tokens, 256)
    return [(tokens // size, "decode", f"tenant={number % 8};{number}") for number in range(size)]


def replay_us(tap, graph, batch, replays=10):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10**7)  # the host queues everything meanwhile, so only the GPU's time counts
    start.record()
    for _ in range(replays):
        with tap.serving(batch):
            graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / replays


def graph_cost(taps, tokens):
    graphs, batch = [captured(tap, tokens) for tap in taps], requests(tokens)
    rounds = [
        [replay_us(tap, graph, batch) for tap, (graph, _) in zip(taps, graphs, strict=True)]
        for _ in range(ROUNDS)
    ]
    report(tokens, [statistics.median(times) for times in zip(*rounds, strict=True)])


def eager_cost(taps, tokens):
    """Means, over enough steps to include the share that is timed."""
    (ids, gates), batch = router_choices(SHARES, TOP_K, tokens, device=DEVICE), requests(tokens)
    seconds = [[] for _ in taps]
    for _ in range(5 * 61):
        for tap, times in zip(taps, seconds, strict=True):
            torch.cuda.synchronize()
            started = time.perf_counter()
            with tap.serving(batch):
                for layer in range(LAYERS):
                    tap.enter(layer, whole_graph=False)
                    tap.routed(layer, ids[layer], gates[layer])
                    tap.leave(layer)
            times.append(time.perf_counter() - started)
    report(tokens, [statistics.mean(times[61:]) * 1e6 for times in seconds])


def report(tokens, microseconds):
    base, *others = microseconds
    sglang, *ours = (each - base for each in others)
    row(f"{tokens:,}", f"{sglang:,.0f}", *(f"{each:,.0f} ({each / sglang:.2f})" for each in ours))


def memory_mb(new):
    """Graphs of all vLLM's default sizes in one pool, and one eager prefill of 16,384 tokens."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, tap, pool = torch.cuda.memory_reserved(), new(), torch.cuda.graph_pool_handle()
    graphs = [captured(tap, tokens, pool) for tokens in VLLM_GRAPH_SIZES]
    forward(tap, graphs[-1][1].expand(16_384, -1))
    return tap, (torch.cuda.max_memory_reserved() - before) / 1e6


with collector_for_hooks():
    print(torch.cuda.get_device_name())
    taps = [Unrecorded(), Sglang(), CountsAndGates(), new_tap()]
    columns = ("Tokens", "SGLang: counts", "Counts and gates (ratio)", "Timed, with buckets (ratio)")
    table("GPU time added to a graph replay, in microseconds", *columns)
    for tokens in (1, 32, 256, 2048, 16_384):
        graph_cost(taps, tokens)
    table("Host time added to an eager step, in microseconds", *columns)
    for tokens in (1, 32, 256):
        eager_cost(taps, tokens)
    (_, unrecorded_mb), (last_tap, recorded_mb) = memory_mb(Unrecorded), memory_mb(new_tap)
    print(f"\nGPU memory held: {recorded_mb - unrecorded_mb:.0f} MB")
    for tap in (*taps[2:], last_tap):
        tap.recorder.close()
        assert tap.recorder.fault is None
