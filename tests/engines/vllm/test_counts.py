"""Whole engines on one rank, against transformers: cell for cell, by request and phase."""

import numpy as np
import pytest

from engines.common import audited, last_windows
from engines.vllm.reference import EVERY_RUNNER, recorded_picks
from models import EXPERTS, LAYERS, TOP_K

TOKENS = 5 + 23 + 1 + 3 * 3  # the prompts, and three decode steps of each


@pytest.mark.parametrize("version", EVERY_RUNNER)
def test_only_served_tokens_count_among_padding_warm_up_and_idle_batches(serve, tiny, collector, name):
    run = serve(conditions=["padded", "warmed_up"])
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert audited(collector, name, "tokens") == [TOKENS] * LAYERS
    assert min(audited(collector, name, "padding_tokens")) > 0
    gate_sums = np.zeros((LAYERS, EXPERTS))
    for row in collector.trace(name):
        gate_sums[row["layer_idx"], row["expert_idx"]] += row["gate_score"] * row["token_count"]
        assert row["latency_us"] > 0
    assert gate_sums == pytest.approx(sum(sums for _, sums in tiny.tallies(run.answers).values()), abs=1e-3)
    assert [window["state"] for window in last_windows(collector, name)] == ["closed"]
    assert run.notices() == []


@pytest.mark.parametrize("kernel", [[], ["monolithic"]], ids=["modular", "monolithic"])
def test_vllm_still_returns_the_routed_experts(serve, tiny, collector, name, kernel):
    run = serve(conditions=kernel, enable_return_routed_experts=True, enable_prefix_caching=True)
    expected = tiny.picks(run.answers)
    assert recorded_picks(collector, name) == expected
    assert {row["gate_score"] is None for row in collector.trace(name)} == {bool(kernel)}
    for request, answer in run.answers.items():
        in_prompt = np.array(answer["routed"][: len(answer["prompt"])])  # [tokens, layers, top_k]
        returned = [np.bincount(ids.ravel(), minlength=EXPERTS).tolist() for ids in in_prompt.swapaxes(0, 1)]
        assert returned == expected[request, "prefill"]


def test_kernels_are_not_asked_for_ids_while_flashinfer_tunes_them(serve, tiny, collector, name):
    run = serve(conditions=["monolithic", "autotuned"])
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert run.notices() == []


def test_zero_experts_are_not_counted_as_expert_0(serve, tiny, collector, name):
    run = serve(conditions=["zero_experts"])
    # Zero experts change what the later layers are given.
    first_layer = np.sum(list(tiny.picks(run.answers).values()), axis=0)[0]
    assert first_layer[-2:].any()
    assert collector.counts(name, LAYERS, EXPERTS)[0].tolist() == [*first_layer[:-2], 0, 0]
    assert (
        audited(collector, name, "picks + skipped_picks + padding_tokens * top_k")
        == [TOKENS * TOP_K] * LAYERS
    )


def test_a_fused_shared_expert_is_kept_apart(serve, tiny, collector, name):
    run = serve(conditions=["fused_shared_expert"])
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert audited(collector, name, "shared_picks") == [TOKENS] * LAYERS
    assert audited(collector, name, "invalid_ids") == [0] * LAYERS


@pytest.mark.parametrize("version", ["0.36"])
def test_a_model_compiled_without_the_plugin_is_counted_with_it(serve, tiny, collector, name):
    compiled = {"conditions": ["opaque_op"], "enforce_eager": False, "environment": {"VLLM_CPU_CI_ENV": "1"}}
    without = serve(recording=False, **compiled)
    run = serve(**compiled)
    assert run.answers == without.answers
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
