"""Brings about, inside a real engine on the CPU, what otherwise happens only on a GPU or in another model."""

import dataclasses
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from threading import get_ident
from unittest.mock import Mock, patch

import torch
from cpu_kernels import run_experts

from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip  (it adapts torch, so it comes first)
from vllm import SamplingParams, forward_context
from vllm.config import parallel
from vllm.distributed.eplb import eplb_state
from vllm.model_executor.layers.fused_moe import layer, modular_kernel, unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts
from vllm.model_executor.layers.fused_moe.prepare_finalize import naive_dp_ep
from vllm.model_executor.layers.fused_moe.router import (
    base_router,
    fused_topk_bias_router,
    zero_expert_router,
)
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.models import qwen3_moe
from vllm.platforms import current_platform
from vllm.v1.worker import ubatching
from vllm.v1.worker.gpu import dp_utils
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

TUNER = Mock(is_tuning_mode=False)  # FlashInfer's
GRAPH_SIZES_STEP = 6  # its halves do not split evenly between two ranks


def around(owner, name):
    """Replaces a function with the decorated one, which gets the original as its first argument."""

    def replace(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: function(original, *args, **kwargs))

    return replace


def top_k(logits, k):
    return logits.float().softmax(-1).topk(k)


def padded():
    """Batches grow to the size of the next CUDA graph."""

    def grown(batch):
        return dataclasses.replace(batch, num_tokens=batch.num_tokens + -batch.num_tokens % GRAPH_SIZES_STEP)

    @around(CudaGraphManager, "dispatch")
    def _(dispatch, *args, **kwargs):
        return grown(dispatch(*args, **kwargs))

    @around(dp_utils, "sync_cudagraph_and_dp_padding")
    def _(agree, manager, batch, _real_tokens, *args, **kwargs):
        return agree(manager, batch, batch.num_tokens, *args, **kwargs)

    if os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "0":
        from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher

        @around(CudagraphDispatcher, "dispatch")
        def _(dispatch, *args, **kwargs):
            mode, batch = dispatch(*args, **kwargs)
            return mode, grown(batch)


def warmed_up():
    """The GPU worker's profile run and made-up requests, and the batch of an idle data-parallel rank."""
    from vllm.v1.worker.gpu.warmup import warmup_kernels

    # Triton's interpreter cannot run the kernels of random sampling.
    SamplingParams.for_sampler_warmup = lambda: SamplingParams(temperature=0)

    @around(CPUWorker, "compile_or_warm_up_model")
    def _(warm_up, worker):
        worker.model_runner._dummy_run(8, is_profile=True)
        if hasattr(worker.model_runner, "prepare_inputs"):
            warmup_kernels(worker.model_runner, worker.execute_model, worker.sample_tokens)
        return warm_up(worker)

    @around(CPUWorker, "sample_tokens")
    def _(sample_tokens, worker, *args):
        output = sample_tokens(worker, *args)
        worker.execute_dummy_batch()
        return output


def opaque_op():
    """torch.compile does not look into MoE layers."""
    MoERunner._select_forward = lambda _: torch.ops.vllm.moe_forward


def micro_batches():
    """Each MoE layer takes its batch in two halves, on a thread each."""
    # They take turns layer by layer, without switching CUDA streams.
    modular_kernel.dbo_enabled = naive_dp_ep.dbo_enabled = lambda *_: False
    threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]

    @around(qwen3_moe.Qwen3MoeSparseMoeBlock, "forward")
    def _(forward, block, hidden_states):
        context = copy(forward_context.get_forward_context())
        half = len(hidden_states) // 2
        context.dp_metadata = forward_context.DPMetadata(context.dp_metadata.num_tokens_across_dp_cpu // 2)
        if hasattr(ubatching, "dbo_current_ubatch_token_offset"):
            from vllm.v1.worker.ubatch_utils import UBatchSlice

            context.ubatch_slices = [UBatchSlice(slice(0), slice(row, row + half)) for row in (0, half)]

        @torch.inference_mode()
        def run(index):
            with (
                patch.dict(ubatching._THREAD_ID_TO_CONTEXT, {get_ident(): index}),
                forward_context.override_forward_context(context),
            ):
                return forward(block, hidden_states[index * half : (index + 1) * half])

        return torch.cat([thread.submit(run, index).result() for index, thread in enumerate(threads)])


def eplb():
    """vLLM maps experts to their slots only on a GPU."""

    def to_slots(topk_ids, expert_load_view, logical_to_physical_map, logical_replica_count, **_):
        experts = topk_ids.long()
        replicas = torch.arange(len(experts))[:, None] % logical_replica_count[experts]
        slots = logical_to_physical_map[experts, replicas]
        expert_load_view += slots.flatten().bincount(minlength=len(expert_load_view))
        return slots.to(topk_ids.dtype)

    base_router.eplb_map_to_physical_and_record = to_slots
    type(current_platform).supports_eplb = lambda _: True
    parallel.current_platform = Mock(wraps=current_platform, is_cuda_alike=lambda: True)  # vLLM 0.30
    torch.Event.elapsed_time = lambda *_: 0.0


def eplb_layer_by_layer():
    """Asynchronous EPLB commits a new map one layer at a time."""
    owner = eplb_state if hasattr(eplb_state, "_commit_eplb_maps") else eplb_state.EplbModelState

    def commit(state, new_physical_to_logical_map):
        for index, row in enumerate(new_physical_to_logical_map):
            owner._commit_eplb_maps_for_layer(state, row, index)

    @around(CPUWorker, "compile_or_warm_up_model")
    def _(warm_up, worker):
        owner._commit_eplb_maps = commit  # only now, or the plugin would wrap it
        return warm_up(worker)


class Monolithic(modular_kernel.FusedMoEExpertsMonolithic):
    """Routes internally, and offers its ids as the TensorRT-LLM kernels do."""

    activation_format = staticmethod(CPUUnquantizedExperts.activation_format)
    expects_unquantized_inputs = True
    supports_routing_replay_capture = staticmethod(lambda: True)

    def process_weights_after_loading(self, layer):
        pass

    def apply(self, hidden_states, w1, w2, router_logits, expert_map, routing_replay_out=None, **_):
        gates, ids = top_k(router_logits, self.moe_config.experts_per_token)
        callback = getattr(self, "routing_replay_capture_fn", None)  # vLLM 0.30
        assert not TUNER.is_tuning_mode or routing_replay_out is callback is None
        if routing_replay_out is not None:
            routing_replay_out.copy_(ids)
        elif callback:
            self._routing_replay_buffer[: len(ids)] = ids
            self._maybe_dispatch_routing_replay(self._routing_replay_buffer, len(ids))
        return run_experts(hidden_states, w1, w2, gates, ids, expert_map)


def monolithic():
    Monolithic.__abstractmethods__ = frozenset()

    @around(unquantized_fused_moe_method, "select_unquantized_moe_backend")
    def _(select, *args, **kwargs):
        return select(*args, **kwargs)[0], Monolithic


def autotuned():
    """After the profile run, FlashInfer tunes its kernels in a dummy run."""
    sys.modules["flashinfer.autotuner"] = Mock(**{"AutoTuner.get.return_value": TUNER})

    @around(CPUWorker, "compile_or_warm_up_model")
    def _(warm_up, worker):
        worker.model_runner._dummy_run(8, is_profile=True)
        with patch.object(TUNER, "is_tuning_mode", True):
            worker.model_runner._dummy_run(8, is_profile=True)
        return warm_up(worker)


def precomputed_routing():
    """A monolithic kernel that takes the router's choice, and then reports it as its own."""
    Monolithic.supports_precomputed_routing = lambda _: True

    def apply(kernel, hidden_states, w1, w2, topk_weights, topk_ids, **_):
        local_ids = topk_ids - kernel.moe_config.ep_rank * len(w1)
        return run_experts(hidden_states, w1, w2, topk_weights, local_ids, None)

    Monolithic.apply_precomputed_routing = apply


def silent_first_layer():
    """Its monolithic kernel does not offer the ids."""

    @around(qwen3_moe.Qwen3MoeSparseMoeBlock, "__init__")
    def _(init, block, *args, **kwargs):
        init(block, *args, **kwargs)
        if block.experts.layer_id == 0:
            silent = type("Silent", (Monolithic,), {"supports_routing_replay_capture": lambda _: False})
            silent.__abstractmethods__ = frozenset()
            block.experts._quant_method.experts_cls = silent


def _route_with(make_router, **layer_options):
    def biased_top_k(*, gating_output, topk, **_):
        gates, ids = top_k(gating_output, topk)
        return gates, ids.int()

    fused_topk_bias_router.fused_topk_bias = zero_expert_router.fused_topk_bias = biased_top_k
    layer.create_fused_moe_router = lambda top_k, global_num_experts, **_: make_router(
        top_k, global_num_experts, e_score_correction_bias=torch.zeros(global_num_experts)
    )


def zero_experts():
    """The last two experts are zero experts, as in LongCat."""
    _route_with(
        lambda top_k, experts, **bias: zero_expert_router.ZeroExpertRouter(
            top_k, experts, **bias, num_logical_experts=experts - 2, zero_expert_type="identity"
        )
    )
    zero_expert_router.zero_experts_compute_triton = lambda hidden_states, **_: hidden_states * 0


def fused_shared_expert():
    _route_with(
        lambda *sizes, **bias: fused_topk_bias_router.FusedTopKBiasRouter(
            *sizes, **bias, num_fused_shared_experts=1
        )
    )

    @around(MoERunner, "__init__")
    def _(init, runner, *args, **kwargs):
        init(runner, *args, **kwargs)
        runner.expert_map_manager.num_fused_shared_experts = 1
