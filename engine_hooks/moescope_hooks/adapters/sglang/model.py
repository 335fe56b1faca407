"""What a ModelRunner holds: its MoE layers, who it is, and whether it can be counted exactly."""

import socket
from functools import cache
from typing import Any, NamedTuple

from sglang.srt.eplb.expert_location import ModelConfigForExpertLocation
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.topk import TopK
from sglang.srt.runtime_context import get_exec, get_parallel, get_serving, get_spec
from torch import nn

from moescope_hooks.adapters.sglang.layout import Layout
from moescope_hooks.adapters.sglang.picks import routed_top_k


class MoeLayer(NamedTuple):
    block: nn.Module  # the parent of `experts`
    experts: Any  # a FusedMoE


class Place(NamedTuple):
    copy: int  # of the model, under --dp-size
    stage: int
    tp_rank: int
    tp_size: int


def moe_layers(model: nn.Module) -> list[MoeLayer]:
    found = {
        experts: MoeLayer(block, experts)
        for block in model.modules()
        for experts in block.children()
        if isinstance(experts, FusedMoE) and not experts.is_shared_fused_moe
    }
    return sorted(found.values(), key=lambda layer: layer.experts.layer_id)


def has_experts(model: nn.Module) -> bool:
    """By its modules, since some dense models inherit a number of experts in their configuration."""
    return any(
        isinstance(module, TopK) or name.endswith(".experts") for name, module in model.named_modules()
    )


def has_zero_experts(model: nn.Module) -> bool:
    """LongCat's and ZAYA's routers can choose to skip the experts."""
    return any(getattr(module, "zero_expert_type", None) or _skip_mode(module) for module in model.modules())


def _skip_mode(module: Any) -> str | None:
    return getattr(module, "skip_expert_mode", None) if getattr(module, "use_mod", False) else None


def logical_experts(runner: Any, experts: Any) -> int:
    """Without the redundant slots, which only models that describe their placement can have."""
    slots: int = experts.num_global_routed_experts
    if not get_exec().moe.ep_num_redundant_experts:
        return slots
    config = ModelConfigForExpertLocation.from_model_config(runner.model_config)
    return slots if config is None else int(config.num_logical_experts)


def identity(runner: Any) -> dict[str, Any]:
    """The Recorder's options for it."""
    parallel, is_draft = get_parallel(), runner.is_draft_worker
    copy, stage, tp_rank, tp_size = place_in_server()
    stage, stages = (0, 1) if is_draft else (stage, parallel.pp_size)  # a draft is on the last stage alone
    return {
        "model": get_serving().served_model_name,
        "revision": runner.model_config.revision or "",
        "replica": server_name() + (f"/{copy}" if parallel.dp_size > 1 else ""),  # each has its own placement
        "rank": stage * tp_size + tp_rank,
        "ranks": stages * tp_size,
        "role": "draft" if is_draft else "target",
        "gpu_id": runner.gpu_id,
    }


def server_name() -> str:
    """The nodes of one server have only the address of their first one in common."""
    parallel = get_parallel()
    shared: str | None = parallel.dist_init_addr if parallel.nnodes > 1 else None
    return shared or f"{socket.gethostname()}:{get_serving().port}"


@cache
def place_in_server() -> Place:
    """Kept from the target model, which loads first: a draft may be built in a narrower group of ranks."""
    parallel = get_parallel()
    copy = (parallel.dp_rank or 0) // parallel.attn_dp_size
    return Place(copy, parallel.pp_rank, parallel.tp_rank, parallel.tp_size)


def refusal(runner: Any, layers: list[MoeLayer], layout: Layout) -> str | None:
    """Why the counts would be wrong, if they would."""
    parallel, settings = get_parallel(), get_exec()
    sizes = {(layer.experts.num_global_routed_experts, routed_top_k(layer.experts)) for layer in layers}
    reasons = {
        "this model's experts are not built on SGLang's FusedMoE, so their picks cannot be seen": not layers,
        "this model has several sets of experts in a layer": (
            len({layer.experts.layer_id for layer in layers}) < len(layers)
        ),
        "this model's layers differ in their number of experts or picks": len(sizes) > 1,
        "this model hands on a skipped token as a pick of its last expert": any(
            _skip_mode(module) not in (None, "zero") for module in runner.model.modules()
        ),
        "context parallelism reorders the tokens": parallel.attn_cp_size > 1,
        "--enable-layernorm-sp splits the tokens in each model's own way": parallel.enable_layernorm_sp,
        "--disable-attn-tp-gather splits the tokens in each model's own way": (
            layout.parts > 1 and parallel.disable_attn_tp_gather
        ),
        "bounded replay hides which tokens the late layers run; see --no-enable-decoder-swa-bounded-replay": (
            settings.features.enable_decoder_swa_bounded_replay
        ),
        "--enable-nvidia-megakernel routes inside its kernel": settings.kernel.enable_nvidia_megakernel,
        "--elastic-ep-backend changes the ranks and slots while serving": settings.moe.elastic_ep_backend,
        "--cuda-graph-persistence replays graphs of another process": settings.graph.cuda_graph_persistence,
        "the draft of --enable-multi-layer-eagle replays its graphs out of sight": (
            runner.is_draft_worker and get_spec().enable_multi_layer_eagle
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
