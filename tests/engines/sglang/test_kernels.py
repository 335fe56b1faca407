"""The forms that picks take on their way to the experts, against a tally at SGLang's router."""

from engines.common import audited, last_windows
from engines.sglang.harness import NEW_TOKENS, PROMPTS, TOP_K, assert_stored, returned_picks, stored_picks

TOKENS = sum(len(prompt) + NEW_TOKENS - 1 for prompt in PROMPTS.values())


def test_packed_and_late_picks_count_and_a_kernel_that_hides_them_is_reported(serve, collector, name):
    run = serve(conditions=["odd_kernels"], exact=False)

    assert {layer for layer, _, _ in run.tally()} == {0, 1}
    assert_stored(collector, name, run.tally())
    (window,) = last_windows(collector, name)
    assert window["state"] == "closed"
    assert "flashinfer_trtllm_routed" in window["problem"]
    (message,) = run.messages
    assert window["problem"] in message


def test_a_kernel_that_routes_internally_is_asked_for_its_ids(serve, collector, name):
    """But not while FlashInfer tunes it, as in layer 1 here. The step is not folded in the symmetric pool."""
    run = serve(conditions=["trtllm_kernel", "symmetric_combine"], tp_size=2, attn_dp_size=2)

    assert stored_picks(collector, name) == returned_picks(run.replies, [0, 2])
    assert {row["gate_score"] for row in collector.trace(name)} == {None}
    assert run.messages == []


def test_mega_moe_counts_and_a_path_around_every_tap_is_reported(serve, collector, name):
    run = serve(conditions=["mega_moe"])

    assert_stored(collector, name, [token for token in run.tally() if token[0] < 2])
    assert "bypasses SGLang's dispatcher" in last_windows(collector, name)[0]["problem"]
    assert len(run.messages) == 1


def test_zero_experts_are_not_expert_0(serve, collector, name):
    run = serve(conditions=["zero_experts"])

    assert_stored(collector, name, run.tally())
    assert stored_picks(collector, name).total() < 3 * TOKENS * TOP_K
    assert audited(collector, name, "skipped_picks", by="rank")[0] > 0


def test_compiled_layers_count_without_a_graph_break_or_padding(serve, collector, name):
    run = serve(conditions=["compiled_and_padded"])

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    assert "torch.ops.moescope." in (run.folder / "graph.py").read_text()
    assert audited(collector, name, "padding_tokens", by="rank") == [3 * (NEW_TOKENS * 64 - TOKENS)]
    assert run.messages == []
