"""Routers other than plain top-k, and training."""

import json
import time
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

LOAD = "expert_idx, sum(token_count), sum(dropped_count)"
AUDIT = "moe_layer_audit"


@pytest.mark.parametrize("ids", [[[0, 1], [1, 2]], [[0, 1, 4], [1, 2, 4]]], ids=["separate", "fused"])
def test_shared_experts_are_kept_apart(new_recorder, select, ids, device):
    with new_recorder(top_k=2, shared_experts=1) as recorder:
        recorder.record(0, torch.tensor(ids, device=device))
    assert select(LOAD) == [(0, 1, 0), (1, 2, 0), (2, 1, 0)]
    assert select("top_k, picks, shared_picks, invalid_ids", AUDIT) == [(2, 4, 2, 0)]


def test_drops_are_counted_for_each_expert_and_are_not_load(new_recorder, select, device):
    ids, gates = torch.tensor([[0, 1], [0, 2], [0, 1]]), torch.tensor([[0.5, 0.25]] * 2 + [[9, 0.25]])
    dropped = torch.tensor([[False, False], [False, True], [True, False]])
    with new_recorder() as recorder:
        recorder.record(0, ids.to(device), gates.to(device), dropped.to(device))
    assert select(LOAD + ", gate_score") == [(0, 2, 1, 0.5), (1, 2, 0, 0.25), (2, 0, 1, None)]
    assert select("tokens, picks, dropped_picks", AUDIT) == [(3, 4, 2)]


def test_every_pick_is_accounted_for(new_recorder, select, device):
    ids = torch.tensor([[0, -1], [1, 1], [2, 7], [3, 0]], device=device)
    gates = torch.tensor([[1, 1], [1, 1], [1, 1], [torch.nan, torch.inf]], device=device)
    with new_recorder() as recorder:
        recorder.record(0, ids, gates)
    columns = "steps, tokens * top_k, picks, skipped_picks, invalid_ids, non_finite_gates, repeated_ids"
    assert select(columns, AUDIT) == [(1, 8, 4, 1, 1, 2, 1)]
    assert select(LOAD) == [(0, 1, 0), (1, 2, 0), (2, 1, 0)]


def test_a_dense_routing_map(new_recorder, select, device):
    gates = torch.tensor([[[0.5, 0, 0.25, 0], [0, 0, 0, 0]], [[0, 0, 0.75, 0], [1, 1, 1, 1]]], device=device)
    dropped = torch.zeros_like(gates).bool().index_fill(2, torch.tensor([1], device=device), True)
    with new_recorder() as recorder, recorder.step(padding=torch.tensor([[False, False], [False, True]])):
        recorder.record_map(0, gates, gates, dropped)
    assert select(LOAD + ", gate_score") == [(0, 1, 0, 0.5), (1, 0, 3, None), (2, 2, 0, 0.5)]
    assert select("top_k, tokens, skipped_picks", AUDIT) == [(0, 3, 0)]


def test_experts_that_choose_their_tokens(new_recorder, select, device):
    token_ids = torch.tensor([[0, 1], [1, 4], [1, 2], [2, 0]], device=device)  # nobody wants token 3
    gates = torch.tensor([[0.5, 1], [0.25, 9], [0.125, 0.375], [1, 1]], device=device)
    with new_recorder() as recorder, recorder.step(padding=torch.arange(5) == 4):
        recorder.record_expert_choice(0, token_ids, gates, tokens=5)
    assert select("expert_idx, token_count, gate_score") == [
        (0, 2, 0.75),
        (1, 1, 0.25),
        (2, 2, 0.25),
        (3, 2, 1),
    ]
    assert select("tokens, padding_tokens, invalid_ids", AUDIT) == [(4, 1, 0)]


def test_a_chosen_token_that_does_not_exist_is_an_invalid_id(new_recorder, select, device):
    token_ids, gates = (
        torch.tensor([[0], [7], [-2], [1]], device=device),
        torch.full((4, 1), 0.5, device=device),
    )
    with new_recorder() as recorder:
        recorder.record_expert_choice(0, token_ids, gates, tokens=3)
    assert select("expert_idx, token_count, gate_score") == [(0, 1, 0.5), (3, 1, 0.5)]
    assert select("invalid_ids", AUDIT) == [(2,)]


def test_image_patches_are_tokens(new_recorder, select):
    ids = torch.ones((2, 4, 4, 1), dtype=torch.int64)  # [images, rows, columns, top_k]
    with new_recorder() as recorder, recorder.step(padding=(torch.arange(4) == 3).expand(2, 4, 4)):
        recorder.record(0, ids)
    assert select(LOAD) == [(1, 24, 0)]


def test_separate_experts_are_timed_one_by_one(new_recorder, select, collector, name):
    with new_recorder(layers=2) as recorder:
        for _ in range(2):
            with recorder.step(requests=[(3, "", "acme", ""), (1, "", "zeta", "")]):
                with recorder.timed(1):
                    recorder.record(1, torch.tensor([[0], [0], [1], [1]]))
                recorder.record(0, torch.tensor([[0], [0], [1], [1]]))
                for expert, seconds in enumerate([0.01, 0.05]):
                    with recorder.timed(0, expert):
                        time.sleep(seconds)
    assert select("layer_idx, latency_is_measured") == [(0, True), (1, False)]
    (_, first_us), (_, second_us) = select("expert_idx, latency_us", where="layer_idx = 0")
    ((layer_us,),) = select("latency_us", AUDIT, "layer_idx = 0")
    assert first_us >= 10_000
    assert 50_000 <= second_us <= layer_us - first_us
    report = json.loads(collector.run("hot", "--model", name, "--json").stdout)
    assert [cell["latency_us"] for cell in report["hot"][:2]] == pytest.approx([first_us, second_us])
    assert not report["latency_is_measured"]  # layer 1's is an estimate


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_in_step", [False, True])
def test_a_recomputed_forward_is_counted_once(new_recorder, select, device, reentrant, backward_in_step):
    calls = []

    def layer(scores):
        calls.append(1)
        gates, ids = scores.softmax(-1).topk(2)
        recorder.record(0, ids, gates)
        recorder.record_router(0, scores.softmax(-1))
        return gates.square().sum()

    with new_recorder() as recorder:
        with recorder.step():
            loss = checkpoint(
                layer, torch.rand(5, 4, device=device, requires_grad=True), use_reentrant=reentrant
            )
            if backward_in_step:
                loss.backward()
        if not backward_in_step:
            loss.backward()
    assert (len(calls), select("steps, tokens, picks", AUDIT)) == (2, [(1, 5, 10)])


def test_selective_checkpointing_gives_the_same_gradients(new_recorder, select):
    def layer(weights, recorder):
        probabilities = (torch.eye(4) @ weights).softmax(-1)
        if recorder:
            recorder.record_map(0, probabilities > 0.25, probabilities)
            recorder.record_router(0, probabilities)
        return probabilities.sum(dim=0).double().square().sum()

    saved = [torch.ops.aten.mm.default, torch.ops.aten.sum.dim_IntList, torch.ops.aten._to_copy.default]
    weights, contexts = (
        torch.rand(4, 4, requires_grad=True),
        partial(create_selective_checkpoint_contexts, saved),
    )
    with new_recorder() as recorder:
        plain, hooked = (
            torch.autograd.grad(
                checkpoint(layer, weights, each, use_reentrant=False, context_fn=contexts), weights
            )
            for each in (None, recorder)
        )
    assert torch.equal(*plain, *hooked)
    assert select("tokens", AUDIT) == [(4,)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_balance_loss_can_be_shown(new_recorder, select, is_compiled):
    torch.manual_seed(0)
    probabilities, bias = torch.rand(12, 4).softmax(-1), torch.tensor([0.5, -0.25, 0, 0])

    def step(probabilities, bias):
        with recorder.step(padding=torch.arange(6) == 5):
            recorder.record(0, probabilities.topk(2).indices)
            recorder.record_router(0, probabilities, bias)

    with new_recorder(layers=2) as recorder:
        run = torch.compile(step, fullgraph=True, backend="aot_eager") if is_compiled else step
        run(probabilities[:6].requires_grad_(), bias * 2)
        run(probabilities[6:].requires_grad_(), bias)
        recorder.record(1, torch.tensor([[0, 1]]))
    real = probabilities[torch.arange(12) % 6 != 5]
    shares = real.topk(2).indices.flatten().bincount(minlength=4) / 20
    ((layer, loss, means, biases),) = select("layer_idx, aux_loss, probabilities, biases", "moe_router_stats")
    assert (layer, biases) == (0, bias.tolist())
    assert means == pytest.approx(real.mean(0).tolist(), abs=1e-6)
    assert loss == pytest.approx(4 * float(shares @ real.mean(0)), abs=1e-5)
