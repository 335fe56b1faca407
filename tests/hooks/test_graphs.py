"""CUDA graphs, on a GPU if there is one, and otherwise on the stand-in of gpus.py."""

import gc
import time
from collections import Counter
from contextlib import nullcontext

import pytest
import torch

from moescope_hooks.adapters.engine import EngineTap

LAYERS, EXPERTS, TOP_K = 3, 16, 2
PICKS = "phase, tenant, layer_idx, expert_idx, sum(token_count)"


@pytest.fixture
def tap(collector, name, gpu):
    tap = EngineTap(
        model=name,
        layers=range(LAYERS),
        experts=EXPERTS,
        endpoint=collector.url,
        device=gpu.device,
        window_s=0.05,
    )
    run_layers(tap, new_scores(gpu, 1), whole_graph=True)  # the warm-up
    yield tap
    tap.recorder.close()


def new_scores(gpu, tokens):
    return torch.rand(LAYERS, tokens, EXPERTS, device=gpu.device)


def run_layers(tap, scores, layers=range(LAYERS), **options):
    for layer in layers:
        tap.enter(layer, **options)
        gates, ids = scores[layer].topk(TOP_K)
        tap.routed(layer, ids, gates)
        tap.leave(layer)


def tally(scores, *labels):
    ids = scores.topk(TOP_K).indices.flatten(1).tolist()
    return Counter((*labels, layer, expert) for layer in range(LAYERS) for expert in ids[layer])


def as_rows(counts):
    return sorted((*key, count) for key, count in counts.items())


def serve(tap, graphs):
    """Mixed batches that fill only part of each graph, between replays that serve nobody."""
    expected = Counter()
    for scores, replays in graphs * 3:
        scores.uniform_()
        real = scores.shape[1] - 1
        for replay in replays:
            replay()
        with tap.serving([(1, "decode", "tenant=acme;1"), (real - 1, "prefill", "2")]):
            for replay in replays:
                replay()
        expected += tally(scores[:, :1], "decode", "acme") + tally(scores[:, 1:real], "prefill", "")
    tap.recorder.close()
    assert tap.recorder.fault is None
    return as_rows(expected)


def test_whole_graphs_of_several_sizes_in_one_pool(tap, gpu, select):
    graphs = []
    for tokens in (300, 32, 4):
        scores = new_scores(gpu, tokens)
        with gpu.capture() as replay:
            run_layers(tap, scores, whole_graph=True)
            if gpu.device == "cuda":
                time.sleep(0.2)  # the sender reads the totals several times during this capture
        graphs.append((scores, [replay]))
    assert serve(tap, graphs) == select(PICKS)
    assert select("min(latency_us) > 0") == [(1,)]
    assert select("sum(steps)", "moe_layer_audit") == [(9 * LAYERS,)]


def test_a_graph_for_each_layer(tap, gpu, select):
    graphs = [(new_scores(gpu, tokens), []) for tokens in (32, 4)]
    for scores, replays in graphs:
        for layer in range(LAYERS):
            with gpu.capture() as replay:
                run_layers(tap, scores, [layer])
            replays.append(replay)
    assert serve(tap, graphs) == select(PICKS)


def test_two_halves_of_a_batch_in_turn(tap, gpu, select):
    scores = new_scores(gpu, 8)
    with gpu.capture() as replay:
        for layer in range(LAYERS):
            for first in (0, 4):
                run_layers(tap, scores[:, first : first + 4], [layer], first_token=first)
    assert serve(tap, [(scores, [replay])]) == select(PICKS)


def test_a_buffer_that_the_engine_reuses(tap, gpu, select):
    ids = torch.zeros((1, 1), dtype=torch.int64, device=gpu.device)
    with tap.serving([(1, "decode", "")]):
        for layer in range(LAYERS):
            tap.enter(layer)
            tap.routed(layer, ids.fill_(layer + 5), reused=True)
            tap.leave(layer)
    tap.recorder.close()
    assert select("layer_idx, expert_idx") == [(0, 5), (1, 6), (2, 7)]


def test_a_capture_that_stops_short_of_the_last_layer_is_a_fault(tap, gpu):
    scores = new_scores(gpu, 4)
    for _ in range(2):
        with gpu.capture():
            run_layers(tap, scores, [0, 1])
    assert "its replays would not be counted" in str(tap.recorder.fault)


def test_replays_after_a_fault_count_nothing(tap, gpu, select):
    scores = new_scores(gpu, 4)
    with gpu.capture() as replay:
        run_layers(tap, scores)
    with tap.serving([(4, "decode", ""), (None, "decode", "")]):
        replay()
    tap.recorder.close()
    assert (type(tap.recorder.fault), select(PICKS)) == (TypeError, [])


def test_a_padding_mask_that_is_refilled_between_replays(new_recorder, gpu, select):
    recorder, scores = new_recorder(layers=LAYERS, experts=EXPERTS), new_scores(gpu, 8)
    padding, expected = torch.ones(8, dtype=torch.bool, device=gpu.device), Counter()

    def forward():
        with recorder.step(padding=padding, phase="decode"):
            for layer in range(LAYERS):
                recorder.record(layer, scores[layer].topk(TOP_K).indices)
                recorder.record_router(layer, scores[layer])
                with recorder.timed(layer, expert=0):
                    scores[layer].sum()

    forward()
    with gpu.capture() as replay:
        forward()
    for _ in range(5):
        padding.bernoulli_(0.3)
        replay()
        expected += tally(scores[:, ~padding], "decode", "")
    recorder.close()
    assert select(PICKS) == as_rows(expected)
    assert select("count()", "moe_router_stats") == [(LAYERS,)]


def test_a_replay_takes_the_phase_of_the_step_around_it(new_recorder, gpu, select):
    ids = torch.zeros((4, 1), dtype=torch.int64, device=gpu.device)
    with new_recorder(device=gpu.device) as recorder:
        with recorder.step(requests=[]):
            recorder.record(0, ids)
        with gpu.capture() as replay, recorder.step():
            recorder.record(0, ids)
        with recorder.step(phase="decode"):
            replay()
        replay()
    assert select("phase, sum(token_count)") == [("", 4), ("decode", 4)]


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_capture_that_starts_inside_a_step_is_a_fault_and_still_succeeds(
    new_recorder, gpu, select, is_timed
):
    ids = torch.zeros((4, 1), dtype=torch.int64, device=gpu.device)
    with new_recorder(layers=2, device=gpu.device) as recorder, recorder.step():
        with recorder.timed(0):
            recorder.record(0, ids)
        with gpu.capture(), recorder.timed(1) if is_timed else nullcontext():
            recorder.record(1, ids + 1)
    assert ("capture began inside a step" in str(recorder.fault), select(PICKS)) == (True, [])


def test_rare_eager_steps_weigh_in_a_layers_time_as_often_as_they_ran(new_recorder, gpu, select, monkeypatch):
    from moescope_hooks.counting import kernels

    def step(took_us):
        readings = iter([1, 1 + took_us * 1000])
        monkeypatch.setattr(kernels, "stamp", lambda stamps, index: stamps[index].fill_(next(readings)))
        with recorder.step(), recorder.timed(0):
            recorder.record(0, ids)

    ids = torch.zeros((1, 1), dtype=torch.int64, device=gpu.device)
    with new_recorder(device=gpu.device) as recorder:
        for _ in range(10):
            step(took_us=5000)
        with gpu.capture() as replay:
            step(took_us=100)
        for _ in range(40):
            replay()
    assert select("steps, latency_us", "moe_layer_audit") == [(50, (10 * 5000 + 40 * 100) / 50)]


def test_eager_steps_are_timed_by_a_sample(new_recorder, gpu, select, monkeypatch):
    from moescope_hooks.counting import kernels

    stamps, stamp = [], kernels.stamp
    monkeypatch.setattr(kernels, "stamp", lambda *arguments: (stamps.append(1), stamp(*arguments)))
    with new_recorder(device=gpu.device) as recorder:
        for _ in range(63):
            with recorder.step(), recorder.timed(0):
                recorder.record(0, torch.zeros((1, 1), dtype=torch.int64, device=gpu.device))
    assert len(stamps) == 2 * 3  # steps 0, 1 and 62
    assert select("steps, latency_us > 0", "moe_layer_audit") == [(63, 1)]


def test_a_capture_with_no_warm_up_is_reported_and_still_succeeds(new_recorder, gpu):
    recorder, ids = new_recorder(), torch.zeros((4, 1), dtype=torch.int64, device=gpu.device)
    with gpu.capture() as replay, recorder.step():
        recorder.record(0, ids + 1)
    replay()
    assert "run one step before the capture" in str(recorder.fault)


def test_a_graph_that_outlives_its_recorder_corrupts_nothing(collector, name, gpu):
    tap = EngineTap(model=name, layers=[0], experts=EXPERTS, endpoint=collector.url, device=gpu.device)
    scores, size = new_scores(gpu, 4), tap.recorder._setup.shape.size(64)
    run_layers(tap, scores, [0])
    with gpu.capture() as replay:
        run_layers(tap, scores, [0])
    tap.recorder.close()
    del tap
    gc.collect()
    bystanders = [torch.zeros(size, dtype=torch.int64, device=gpu.device) for _ in range(16)]
    replay()
    assert not torch.stack(bystanders).any()
