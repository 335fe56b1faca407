"""Several ranks, against the logical ids that SGLang returns with each request."""

from collections import Counter

import pytest

from engines.common import audited, last_windows, placements
from engines.sglang.harness import EXPERTS, PROMPTS, generation, returned_picks, stored_picks


def on_rank(rank, turn, *lengths):
    prompts = {f"{rid}-{turn}": ids for rid, ids in PROMPTS.items() if len(ids) in lengths}
    return generation(prompts, routed_dp_rank=rank)


def test_tensor_parallel_ranks_count_once_under_a_static_placement(serve, collector, name):
    run = serve(tp_size=2, ep_size=2)

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    windows = last_windows(collector, name)
    ranks = [(row["rank"], row["ranks"], row["gpu_id"], row["mirror"], row["state"]) for row in windows]
    assert ranks == [(0, 2, 0, False, "closed"), (1, 2, 1, True, "closed")]
    assert len({row["replica"] for row in windows}) == 1
    placed = [(row["gpus"], row["physical_to_logical"]) for row in placements(collector, name)]
    assert placed == [(2, list(range(EXPERTS)))] * 3  # each layer, from one rank


def test_each_copy_of_the_model_is_a_replica(serve, collector, name):
    run = serve(dp_size=2)

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    copies = [(row["replica"][-2:], row["rank"], row["ranks"]) for row in last_windows(collector, name)]
    assert copies == [("/0", 0, 1), ("/1", 0, 1)]


def test_pipeline_stages_count_their_own_layers(serve, collector, name):
    run = serve(pp_size=2)

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    assert set(stored_picks(collector, name, ("rank", "layer_idx"))) == {(0, 0), (1, 1), (1, 2)}


def test_gathered_rows_count_once_and_padding_and_idle_ranks_never(serve, collector, name):
    """Each of two DP ranks has two TP ranks. They take turns to be idle, then run unequal batches at once."""
    run = serve(on_rank(0, "a", 5, 2), on_rank(1, "b", 11), generation(PROMPTS), tp_size=4, attn_dp_size=2)

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    assert [row["mirror"] for row in last_windows(collector, name)] == [False, True, False, True]
    assert all(audited(collector, name, "padding_tokens", by="rank"))
    by_rank = stored_picks(collector, name, ("request_id", "rank"))
    assert {(rid[-1], rank) for rid, rank in by_rank if "-" in rid} == {("a", 0), ("b", 2)}


@pytest.mark.parametrize(
    "options",
    [
        {"enable_two_batch_overlap": True},
        {"enable_two_batch_overlap": True, "attn_dp_size": 2},
        {"enforce_shared_experts_fusion": True},
    ],
    ids=["two-batch overlap", "two-batch overlap on DP ranks", "a shared expert on each rank"],
)
def test_scattered_rows_all_count(serve, collector, name, deepseek, options):
    run = serve(
        model=deepseek,
        conditions=["all_to_all"],
        tp_size=2,
        moe_a2a_backend="deepep",
        deepep_mode="normal",
        **options,
    )

    assert stored_picks(collector, name) == returned_picks(run.replies, [1, 2])
    assert [tokens > 0 for tokens in audited(collector, name, "tokens", by="rank")] == [True, True]
    assert audited(collector, name, "invalid_ids", by="rank") == [0, 0]
    assert (run.folder / "overlapped").exists() == ("enable_two_batch_overlap" in options)
    assert all(audited(collector, name, "shared_picks", by="rank")) == (
        "enforce_shared_experts_fusion" in options
    )


def test_eplb_moves_are_followed(serve, collector, name):
    run = serve(
        tp_size=2,
        ep_size=2,
        attn_dp_size=2,
        enable_eplb=True,
        boundary_reduction="ar",  # the default needs NCCL
        ep_num_redundant_experts=2,
        eplb_rebalance_num_iterations=2,
        expert_distribution_recorder_buffer_size=2,
        chunked_prefill_size=32,
    )

    assert stored_picks(collector, name) == returned_picks(run.replies, range(3))
    maps = [tuple(row["physical_to_logical"]) for row in placements(collector, name) if row["layer_idx"] == 0]
    assert maps[0] == (*range(EXPERTS), 0, 1)
    assert len(set(maps)) > 2
    assert maps[1] != maps[0]  # not the other rank's copy of it
    slots = Counter()
    for row in collector.rows(f"SELECT slot, token_count FROM moe_slot_load WHERE model = '{name}'"):
        slots[row["slot"]] += row["token_count"]
    assert slots.total() == stored_picks(collector, name).total()
    assert set(slots) == set(range(EXPERTS + 2))
