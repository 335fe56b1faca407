"""Which GPU holds which expert, under expert parallelism."""

from typing import Any

import torch
from vllm.distributed.eplb import eplb_state
from vllm.model_executor.layers.fused_moe.expert_map_manager import determine_expert_map

from moescope_hooks.adapters.vllm.patches import Patches
from moescope_hooks.recorder import Recorder


def report_placement(recorder: Recorder, runners: list[Any], eplb: Any, patches: Patches) -> None:
    config = runners[0].moe_config
    if runners[0].router.eplb_state is not None:
        _follow_eplb(recorder, runners, eplb, patches)
    elif config.use_ep and config.ep_rank == 0:
        if config.num_experts % config.ep_size:
            recorder.warn(f"no placement is reported: {config.ep_size} GPUs hold unequal numbers of experts")
        else:
            recorder.set_placement(torch.stack([_fixed_slots(runner) for runner in runners]), config.ep_size)


def _fixed_slots(runner: Any) -> torch.Tensor:
    """`[slots]`: the expert in each, GPU after GPU."""
    config = runner.moe_config
    maps = [
        determine_expert_map(config.ep_size, rank, config.num_experts, runner.expert_placement_strategy)[1]
        for rank in range(config.ep_size)
    ]
    return torch.cat([(local_ids >= 0).nonzero().flatten() for local_ids in maps])


def _follow_eplb(recorder: Recorder, runners: list[Any], eplb: Any, patches: Patches) -> None:
    """Takes each new map from the host as vLLM commits it, which is between two steps."""
    # A layer knows its place in EPLB's tables only through the row that it holds a view of.
    places = {
        row.data_ptr(): (state, index)
        for state in eplb.model_states.values()
        for index, row in enumerate(state.logical_to_physical_map)
    }
    found = [places[runner.router.eplb_state.logical_to_physical_map.data_ptr()] for runner in runners]
    state, rows = found[0][0], [index for _, index in found]
    in_force = state.physical_to_logical_map.to("cpu", copy=True)  # [EPLB's layers, slots]
    gpus, announces = runners[0].moe_config.ep_size, runners[0].moe_config.ep_rank == 0
    followed = id(state)  # the patches outlive the worker, and must not keep its weights alive
    recorder.set_placement(in_force[rows], gpus, announce=announces)

    def commit(model_state: Any, new_physical_to_logical_map: torch.Tensor, layer: int | None = None) -> None:
        if id(model_state) == followed:
            in_force[slice(None) if layer is None else layer] = new_physical_to_logical_map
            is_complete = layer in (None, len(in_force) - 1)  # asynchronous EPLB moves a layer at a time
            recorder.set_placement(in_force[rows], gpus, announce=announces and is_complete)

    owner = type(state) if hasattr(state, "_commit_eplb_maps") else eplb_state  # functions, in vLLM 0.30
    patches.wrap(owner, "_commit_eplb_maps", before=commit)
    patches.wrap(owner, "_commit_eplb_maps_for_layer", before=commit)
