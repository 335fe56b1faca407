"""What only a GPU can show: graphs, the absence of syncs, and the clock."""

import gc
import time

import numpy as np
import pytest
import torch

from moescope_hooks import Recorder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

LAYERS, EXPERTS, TOP_K = 4, 16, 2


@pytest.fixture
def recorder(collector, name):
    with Recorder(
        model=name, layers=LAYERS, experts=EXPERTS, endpoint=collector.url, window_s=0.01
    ) as recorder:
        yield recorder


def new_inputs(tokens):
    return torch.rand(LAYERS, tokens, EXPERTS, device="cuda"), torch.zeros(
        tokens, dtype=torch.bool, device="cuda"
    )


def forward(recorder, scores, padding):
    with recorder.step(padding=padding):
        for layer in range(LAYERS):
            gates, ids = scores[layer].topk(TOP_K)
            with recorder.timed(layer):
                recorder.record(layer, ids, gates)


def expected(scores, padding):
    ids = scores[:, ~padding].topk(TOP_K).indices.flatten(1).cpu().numpy()
    return np.stack([np.bincount(row, minlength=EXPERTS) for row in ids])


def warm_up(recorder):
    scores, padding = new_inputs(1)
    forward(recorder, scores, padding.fill_(True))


def test_replays_of_graphs_in_one_pool_are_counted_exactly(collector, name, recorder):
    warm_up(recorder)
    pool, graphs = torch.cuda.graph_pool_handle(), []
    for tokens in (256, 32, 4):
        graph, inputs = torch.cuda.CUDAGraph(), new_inputs(tokens)
        with torch.cuda.graph(graph, pool=pool):
            forward(recorder, *inputs)
            time.sleep(0.1)  # the sender reads the totals several times during this capture
        graphs.append((graph, *inputs))
    total = 0
    for graph, scores, padding in graphs * 40:
        scores.uniform_()
        padding.bernoulli_(0.3)
        graph.replay()
        total += expected(scores, padding)
    recorder.close()
    assert recorder.fault is None
    np.testing.assert_array_equal(collector.counts(name, LAYERS, EXPERTS), total)
    assert all(row["latency_us"] is not None for row in collector.trace(name))


def test_a_step_never_waits_for_the_gpu(recorder):
    warm_up(recorder)
    inputs = new_inputs(32)
    forward(recorder, *inputs)
    torch.cuda._sleep(4 * 10**9)  # about two seconds
    forward(recorder, *inputs)
    assert not torch.cuda.current_stream().query()
    assert recorder.fault is None


def test_a_layers_time_agrees_with_cuda_events(collector, name, recorder):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    warm_up(recorder)
    with recorder.step():
        recorder.record(0, torch.zeros((1, 1), dtype=torch.int64, device="cuda"))
        with recorder.timed(0):
            start.record()
            torch.cuda._sleep(10**8)
            end.record()
    recorder.close()
    assert collector.trace(name)[0]["latency_us"] == pytest.approx(start.elapsed_time(end) * 1000, rel=0.1)


def test_a_capture_with_no_warm_up_is_reported_and_still_succeeds(recorder):
    graph, inputs = torch.cuda.CUDAGraph(), new_inputs(4)
    inputs[0][0].topk(TOP_K)
    with torch.cuda.graph(graph):
        forward(recorder, *inputs)
    graph.replay()
    assert "run one step before the capture" in str(recorder.fault)


def test_a_graph_that_outlives_its_recorder_corrupts_nothing(collector, name):
    graph, inputs = torch.cuda.CUDAGraph(), new_inputs(4)
    with Recorder(model=name, layers=LAYERS, experts=EXPERTS, endpoint=collector.url) as recorder:
        warm_up(recorder)
        with torch.cuda.graph(graph):
            forward(recorder, *inputs)
    del recorder
    gc.collect()
    bystanders = [
        torch.zeros(LAYERS * (2 * EXPERTS + 4), dtype=torch.int64, device="cuda") for _ in range(64)
    ]
    graph.replay()
    assert not torch.stack(bystanders).any()
