"""Finds a model's MoE layers, and says why some of them cannot be counted."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from torch import nn
from vllm.model_executor.layers.fused_moe.routed_experts_capturer import RoutedExpertsCaptureSource
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.models.interfaces import supports_multimodal

from moescope_hooks.adapters.vllm.monolithic import offers_ids

# Every batch of these passes through `_forward_impl`. Other subclasses have shortcuts around it.
KNOWN_RUNNERS = {"MoERunner", "LatentMoERunner", "TransformersMoERunner"}


class Shape(NamedTuple):
    """What the layers of one recorder must have in common."""

    experts: int
    top_k: int
    shared_experts: int
    slots: int | None  # under EPLB, whose ids are physical
    sequence_parallel: bool


class Found(NamedTuple):
    runners: dict[int, Any]  # by layer index, in order
    problem: str  # about the layers that were left out


def shape_of(runner: Any) -> Shape:
    config = runner.moe_config
    return Shape(
        config.num_logical_experts,
        config.experts_per_token,
        runner.expert_map_manager.num_fused_shared_experts,
        None if runner.router.eplb_state is None else config.num_experts,
        config.is_sequence_parallel,
    )


def find_layers(model: Any) -> Found:
    # A vision tower's rows are not the batch's tokens.
    decoder: nn.Module = model.get_language_model() if supports_multimodal(model) else model
    modules = list(decoder.modules())
    runners = [module for module in modules if isinstance(module, MoERunner)]
    left_out = defaultdict(list)
    for module in modules:
        if isinstance(module, RoutedExpertsCaptureSource):
            left_out[f"{type(module).__name__} bypasses vLLM's MoE runner"].append(module.layer_id)

    indices = Counter(runner.layer_id for runner in runners)
    shapes = Counter(map(shape_of, runners))
    # From this layer on, DeepSeek-V4.1 keeps only the last rows of each prompt.
    trimmed_from = min(getattr(module, "decoder_replay_start", float("inf")) for module in modules)
    kept = {}
    for runner in sorted(runners, key=lambda runner: runner.layer_id):
        if type(runner).__name__ not in KNOWN_RUNNERS:
            reason = f"{type(runner).__name__} routes in ways of its own"
        elif indices[runner.layer_id] > 1 or runner.layer_id >= trimmed_from:
            reason = "their routers see only a part of each batch"
        elif shape_of(runner) != shapes.most_common(1)[0][0]:
            reason = "their experts differ in number or layout from the other layers'"
        elif runner.is_monolithic and (shape_of(runner).slots or not offers_ids(runner)):
            reason = "their kernel routes internally and does not give the ids (try another --moe-backend)"
        else:
            kept[runner.layer_id] = runner
            continue
        left_out[reason].append(runner.layer_id)
    problems = (f"layers {sorted(set(layers))} are not counted: {why}" for why, layers in left_out.items())
    return Found(kept, "; ".join(problems))
