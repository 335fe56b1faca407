"""DeepSeek's multi-token prediction, whose one layer is numbered 0 and is MoE."""

import pytest

from engines.common import audited, last_windows
from engines.sglang.harness import EXPERTS, PROMPTS, TOP_K, assert_stored, stored_picks

STEPS, DRAFT_TOKENS = 3, 4
MTP = {
    "speculative_algorithm": "EAGLE",
    "speculative_num_steps": STEPS,
    "speculative_num_draft_tokens": DRAFT_TOKENS,
    "exact": False,
}


def assert_tokens_of_each_request(collector, name, replies, branches):
    """A round verifies the drafted tokens, runs the draft over them, and then runs its later steps."""
    per_round = {name: DRAFT_TOKENS, f"{name}:draft": DRAFT_TOKENS + (STEPS - 1) * branches}
    for (model, tokens), layers in zip(per_round.items(), (2, 1), strict=True):
        expected = {}
        for meta in (reply["meta_info"] for reply in replies):
            expected["prefill", meta["id"]] = len(PROMPTS[meta["id"]]) * layers * TOP_K
            expected["decode", meta["id"]] = meta["spec_verify_ct"] * tokens * layers * TOP_K
        assert stored_picks(collector, model, ("phase", "request_id")) == expected


@pytest.mark.parametrize(
    ("branches", "graphs"), [(1, []), (2, ["draft_graphs"])], ids=["a chain", "a tree, by the graph runner"]
)
def test_drafts_and_fused_shared_experts_are_kept_apart(serve, collector, name, deepseek, branches, graphs):
    run = serve(
        model=deepseek,
        conditions=["speculation", "fused_shared_expert", "tally", *graphs],
        enforce_shared_experts_fusion=True,
        speculative_eagle_topk=branches,
        **MTP,
    )

    assert (run.folder / "replayed").exists() == bool(graphs)
    assert_tokens_of_each_request(collector, name, run.replies, branches)
    for model, role in ((name, "target"), (f"{name}:draft", "draft")):
        tally = run.tally(is_draft=role == "draft")
        assert all(ids[TOP_K:] == [EXPERTS] for _, ids, _ in tally)
        assert_stored(collector, model, tally)
        assert audited(collector, model, "shared_picks", by="rank") == [len(tally)]
        assert [(row["role"], row["state"]) for row in last_windows(collector, model)] == [(role, "closed")]


def test_drafts_count_once_on_dp_ranks(serve, collector, name, deepseek):
    run = serve(
        model=deepseek, conditions=["speculation"], tp_size=2, attn_dp_size=2, speculative_eagle_topk=1, **MTP
    )

    assert_tokens_of_each_request(collector, name, run.replies, branches=1)
    windows = last_windows(collector, f"{name}:draft")
    assert [(row["rank"], row["ranks"], row["state"]) for row in windows] == [
        (0, 2, "closed"),
        (1, 2, "closed"),
    ]
