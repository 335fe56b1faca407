"""Puts the taps on a worker's target or draft model: all of them, or none."""

from typing import Any

from vllm.config import CompilationMode
from vllm.distributed import get_tensor_model_parallel_rank

from moescope_hooks.adapters.classes import is_a
from moescope_hooks.adapters.engine import EngineTap
from moescope_hooks.adapters.vllm.discovery import find_layers, shape_of
from moescope_hooks.adapters.vllm.layers import Layers
from moescope_hooks.adapters.vllm.patches import Patches
from moescope_hooks.adapters.vllm.placement import report_placement
from moescope_hooks.adapters.vllm.steps import KNOWN_DRAFTERS, Steps, drafter_of
from moescope_hooks.recorder import Recorder


def tap_model(worker: Any, identity: dict[str, Any]) -> Recorder | None:
    """None for a draft model that turns out to be dense. Raises if nothing can be counted exactly."""
    drafter = drafter_of(worker.model_runner) if identity["role"] == "draft" else None
    runners, problem = find_layers(worker.get_model() if drafter is None else worker.get_draft_model())
    if not runners:
        if not problem and drafter is not None:
            return None
        if not problem and worker.vllm_config.parallel_config.pipeline_parallel_size > 1:
            # A stage of dense layers. It reports only that it is alive.
            return EngineTap(layers=[0], experts=1, mirror=True, device="cpu", **identity).recorder
        raise NotImplementedError(problem or "the model has experts, but none in vLLM's MoE runner")
    first = next(iter(runners.values()))
    _refuse_what_cannot_be_counted(worker.vllm_config, first, drafter)

    shape = shape_of(first)
    tap = EngineTap(
        layers=list(runners),
        fold_each_layer=drafter is not None,  # MTP runs one of its layers in each pass
        experts=shape.experts,
        top_k=shape.top_k,
        shared_experts=shape.shared_experts,
        slots=shape.slots,
        mirror=get_tensor_model_parallel_rank() > 0 and not shape.sequence_parallel,
        device=worker.device,
        **identity,
    )
    with tap.guard(), Patches(tap.recorder.fail) as patches:
        Steps(worker, Layers(tap, runners, patches), patches, drafter)
        report_placement(tap.recorder, list(runners.values()), worker.model_runner.eplb_state, patches)
        if problem:
            tap.recorder.warn(problem)
    return tap.recorder


def _refuse_what_cannot_be_counted(config: Any, runner: Any, drafter: Any) -> None:
    is_traced = config.compilation_config.mode != CompilationMode.NONE and not is_a(
        runner._forward_entry, "OpOverloadPacket"
    )
    refusals = {
        "prefill context parallelism reorders and repeats tokens": (
            config.parallel_config.prefill_context_parallel_size > 1
        ),
        "elastic expert parallelism changes the ranks and slots": config.parallel_config.enable_elastic_ep,
        "--kv-sharing-fast-prefill runs some layers on a part of each batch": (
            config.cache_config.kv_sharing_fast_prefill
        ),
        "--monokernel decodes without vLLM's MoE runner": getattr(config.kernel_config, "monokernel", False),
        "on this platform vLLM compiles the routers, unless given --enforce-eager": is_traced,
        f"the batches of {type(drafter).__name__} are unknown": (
            drafter is not None and not is_a(drafter, *KNOWN_DRAFTERS)
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise NotImplementedError(f"routing cannot be counted exactly: {reason}")
