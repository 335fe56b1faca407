"""Faults that other recorders have had, each reduced to a small input."""

import json

import pytest
import torch

from moescope_hooks.adapters.engine import EngineTap

TEN_TOKENS = torch.tensor([[0, 1], [2, 3]] * 5)
BY_EXPERT = "expert_idx, sum(token_count)"


@pytest.fixture
def hot(collector, name):
    def hot():
        report = json.loads(collector.run("hot", "--model", name, "--json").stdout)
        assert report["note"] in " ".join(collector.run("hot", "--model", name).stdout.split())
        return report

    return hot


def test_padding_is_not_load(new_recorder, select, device):
    ids = torch.tensor([[0, 1]] * 5 + [[2, 2], [0, 1], [-1, -1]], device=device)
    with new_recorder() as recorder, recorder.step(padding=torch.tensor([False] * 5 + [True, True, False])):
        recorder.record(0, ids)
    assert select(BY_EXPERT) == [(0, 5), (1, 5)]
    assert select("tokens, padding_tokens, picks, invalid_ids", "moe_layer_audit") == [(5, 3, 10, 0)]


def test_graph_replays_are_counted(new_recorder, select, gpu):
    ids = torch.zeros((4, 1), dtype=torch.int64, device=gpu.device)
    with new_recorder(device=gpu.device) as recorder:
        with recorder.step(requests=[]):
            recorder.record(0, ids)
        with gpu.capture() as replay, recorder.step():
            recorder.record(0, ids)
        for _ in range(100):
            replay()
    assert select("sum(tokens), sum(steps), sum(picks)", "moe_layer_audit") == [(400, 100, 400)]


def test_an_engine_that_only_warms_up_counts_nothing(collector, name, select, device):
    tap = EngineTap(model=name, layers=[0], experts=4, endpoint=collector.url)
    tap.enter(0)
    tap.routed(0, TEN_TOKENS.to(device))
    tap.leave(0)
    tap.recorder.close()
    assert select(BY_EXPERT) == []
    assert select("tokens, steps, padding_tokens, latency_us", "moe_layer_audit") == [(0, 0, 10, None)]


def test_an_id_out_of_range_does_not_spill_into_the_next_layer(new_recorder, select, device):
    with new_recorder(layers=2, experts=128) as recorder:
        recorder.record(0, torch.tensor([[5, 129]], device=device))
    assert select("layer_idx, " + BY_EXPERT) == [(0, 5, 1)]
    assert select("layer_idx, invalid_ids", "moe_layer_audit") == [(0, 1)]


@pytest.mark.parametrize("healthy_layers", [0, 1])
def test_ids_that_a_fused_kernel_never_wrote_are_a_broken_capture(new_recorder, select, hot, healthy_layers):
    with new_recorder(layers=2, experts=16) as recorder:
        recorder.record(0, torch.zeros((20, 8), dtype=torch.int32))
        if healthy_layers:
            recorder.record(1, torch.arange(8, 16)[None])
    assert select("repeated_ids, capture_broken", "moe_layer_audit", "layer_idx = 0") == [(140, True)]
    report = hot()
    assert report["note"].startswith("Capture broken in 1 layers")
    assert [cell["layer"] for cell in report["hot"]] == [1] * 8 * healthy_layers


def test_a_capture_that_is_broken_only_in_some_steps_is_broken(new_recorder, hot):
    with new_recorder(experts=256) as recorder:
        recorder.record(0, torch.rand(900, 256).topk(8).indices)
        recorder.record(0, torch.zeros((100, 8), dtype=torch.int32))
    assert (hot()["note"][:14], hot()["hot"]) == ("Capture broken", [])


@pytest.mark.parametrize(("same_tokens", "picks"), [(True, 20), (False, 80)])
def test_ranks_that_route_the_same_tokens_count_them_once(new_recorder, select, same_tokens, picks):
    for rank in range(4):
        with (
            new_recorder(rank=rank, ranks=4, gpu_id=rank, mirror=same_tokens and rank > 0) as recorder,
            recorder.step(),
            recorder.timed(0),
        ):
            recorder.record(0, TEN_TOKENS)
    assert select("sum(token_count)") == [(picks,)]
    assert select("gpu_id, tokens", "moe_layer_audit") == [(gpu, 10) for gpu in range(4)]


def test_missing_ranks_make_the_counts_incomplete(new_recorder, hot):
    with new_recorder(rank=3, ranks=16, replica="east") as recorder:
        recorder.record(0, TEN_TOKENS)
    assert hot()["note"].startswith("Incomplete: only 1 of 16 ranks")


def test_a_drafts_layers_are_kept_apart(new_recorder, select, name):
    with new_recorder() as target, new_recorder(role="draft") as draft:
        target.record(0, torch.tensor([[1]]))
        draft.record(0, torch.tensor([[2]]))
    assert select("model, role, expert_idx") == [(name, "target", 1), (f"{name}:draft", "draft", 2)]


def test_counts_do_not_follow_the_models_type(new_recorder, select):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.recorder = torch.nn.Linear(2, 1), new_recorder(experts=1)

        def forward(self, hidden):
            gates, ids = self.router(hidden).softmax(-1).topk(1)
            self.recorder.record(0, ids, gates)

    layer = Layer().to(torch.bfloat16)
    for _ in range(257):
        layer(torch.ones((1, 2), dtype=torch.bfloat16))
    layer.recorder.close()
    assert select("sum(token_count), max(gate_score)") == [(257, 1)]


def test_a_selection_bias_is_respected(new_recorder, select):
    scores, bias = torch.tensor([[0.9, 0.8, 0.3, 0.2]]), torch.tensor([-1, 0, 1, 0])
    ids = (scores + bias).topk(2).indices
    with new_recorder() as recorder:
        recorder.record(0, ids, scores.gather(1, ids))
    assert select("expert_idx, gate_score") == [(1, pytest.approx(0.8)), (2, pytest.approx(0.3))]


def test_values_are_never_fetched_from_the_device(new_recorder, select, gpu, monkeypatch):
    ids, recorder = TEN_TOKENS.to(gpu.device), new_recorder(device=gpu.device)
    gates, padding = torch.rand((10, 4), device=gpu.device), torch.zeros(10, device=gpu.device).bool()
    with monkeypatch.context() as patch:
        if gpu.device == "cpu":  # Triton's interpreter fetches them, so it runs afterwards
            folds = []
            patch.setattr("moescope_hooks.counting.kernels.fold", lambda *arguments: folds.append(arguments))
        for method in ("cpu", "item", "tolist", "numpy", "__bool__", "__int__", "__index__"):
            patch.setattr(torch.Tensor, method, None)
        with (
            recorder.step(padding=padding, requests=[(10, "decode", "acme", "")]),
            recorder.timed(0, expert=1),
        ):
            recorder.record(0, ids, gates[:, :2])
            recorder.record_router(0, gates, gates[0])
    if gpu.device == "cpu":
        from moescope_hooks.counting import kernels

        kernels.fold(*folds[0])
    recorder.close()
    assert (recorder.fault, select("sum(token_count)")) == (None, [(20,)])


def test_replicas_of_an_expert_are_shown_as_measured(new_recorder, select, device):
    with new_recorder(experts=3, slots=4) as recorder:
        recorder.set_placement([[0, 1, 2, 0]], gpus=2)
        recorder.record(0, torch.tensor([[0]] * 950 + [[3]] * 50, device=device))
    assert select(BY_EXPERT) == [(0, 1000)]
    assert select("slot, slot_gpu, " + BY_EXPERT, "moe_slot_load") == [(0, 0, 0, 950), (3, 1, 0, 50)]
