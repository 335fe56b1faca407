"""Whole engines of several ranks, against transformers: every token is counted by exactly one."""

import socket

import numpy as np
import pytest

from engines.common import audited, last_windows, placements
from engines.vllm.reference import EVERY_RUNNER, OTHER_PROMPTS, PROMPTS, recorded_picks
from models import EXPERTS, LAYERS

EPLB = {"window_size": 2, "step_interval": 3, "num_redundant_experts": 2, "use_async": False}


def roles(collector, model):
    windows = last_windows(collector, model)
    assert {window["replica"] for window in windows} == {socket.gethostname()}
    assert {(window["ranks"], window["state"]) for window in windows} == {(len(windows), "closed")}
    return ["mirror" if window["mirror"] else "counts" for window in windows]


@pytest.mark.parametrize("version", EVERY_RUNNER)
def test_data_parallel_ranks_with_shards_and_micro_batches(serve, tiny, collector, name):
    run = serve(
        PROMPTS,
        OTHER_PROMPTS,  # that rank is idle at the end
        tensor_parallel_size=2,
        enable_expert_parallel=True,
        conditions=["padded", "micro_batches"],
    )
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert roles(collector, name) == ["counts"] * 4
    fixed = [(row["gpus"], row["physical_to_logical"]) for row in placements(collector, name)]
    assert fixed == [(4, list(range(EXPERTS)))] * LAYERS


@pytest.mark.parametrize("shards", [False, True], ids=["mirrors", "shards"])
def test_a_kernel_that_routes_the_gathered_rows_of_all_ranks(serve, tiny, collector, name, shards):
    run = serve(
        PROMPTS,
        OTHER_PROMPTS,
        tensor_parallel_size=2,
        enable_expert_parallel=shards,
        conditions=["monolithic"],
    )
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert {row["gate_score"] for row in collector.trace(name)} == {None}
    assert roles(collector, name) == ["counts", "counts" if shards else "mirror"] * 2


@pytest.mark.parametrize("version", ["0.36"])
def test_ids_that_both_router_and_kernel_report_count_once(serve, tiny, collector, name):
    run = serve(
        PROMPTS, OTHER_PROMPTS, enable_expert_parallel=True, conditions=["monolithic", "precomputed_routing"]
    )
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert None not in {row["gate_score"] for row in collector.trace(name)}


@pytest.mark.parametrize("commits", [[], ["eplb_layer_by_layer"]], ids=["at once", "layer by layer"])
def test_experts_keep_their_ids_while_eplb_moves_them(serve, tiny, collector, name, commits):
    run = serve(
        tensor_parallel_size=2,
        enable_expert_parallel=True,
        enable_eplb=True,
        eplb_config=EPLB | {"communicator": "torch_gloo"},
        conditions=["eplb", *commits],
    )
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    assert roles(collector, name) == ["counts", "mirror"]
    maps = [row["physical_to_logical"] for row in placements(collector, name) if row["layer_idx"] == 0]
    assert maps[0] == [*range(EXPERTS), 0, 1]
    assert len(np.unique(maps, axis=0)) > 2
    assert len(maps) <= 4  # the first and up to three rearrangements, once each, not for each rank or layer
    slots = collector.rows(f"SELECT sum(token_count) AS picks FROM moe_slot_load WHERE model = '{name}'")
    assert slots[0]["picks"] == sum(audited(collector, name, "picks"))
