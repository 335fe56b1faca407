"""Changes to SGLang that a job may ask for by name. Most stand in for a kernel that needs a GPU."""

import functools
import json
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import stand_ins  # noqa: F401
import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from sglang.srt.layers.moe import topk
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.token_dispatcher import StandardCombineInput


def no_kv_cache():
    """Each token attends to nothing, so that batches of any shape can run."""

    def attend(self, q, k, v, layer, *_, **__):
        return q.reshape(len(q), layer.tp_q_head_num, layer.qk_head_dim)[..., : layer.v_head_dim].flatten(1)

    TorchNativeAttnBackend.forward_extend = TorchNativeAttnBackend.forward_decode = attend
    TorchNativeAttnBackend.init_forward_metadata = lambda *_, **__: None


def speculation():
    """SGLang's Triton kernels for draft trees, which it uses on an XPU, run in Triton's interpreter."""
    from sglang.kernels.ops.speculative import cache_locs, eagle, spec_tree
    from sglang.srt.speculative.draft_utils import DraftBackendFactory

    no_kv_cache()
    for kernels in (cache_locs, eagle, spec_tree):
        kernels._is_cpu, kernels._is_xpu = False, True
    DraftBackendFactory.create_draft_extend_backend = lambda self: TorchNativeAttnBackend(
        self.draft_model_runner
    )
    DraftBackendFactory.create_decode_backend = lambda self: SimpleNamespace(
        attn_backends=[self.create_draft_extend_backend()] * self.speculative_num_steps,
        init_forward_metadata=lambda _: None,
    )


def all_to_all():
    """In place of DeepEP, inside SGLang's dispatcher. No token travels, and each expert is the identity."""
    from sglang.srt.batch_overlap import operations_strategy, two_batch_overlap
    from sglang.srt.layers.moe.ep_moe.layer import DeepEPMoE

    class Dispatcher:
        prebuild_pending = False

        def __init__(self, **_):
            self.set_quant_config = lambda _: None

        def dispatch(self, hidden_states, topk_output):
            return hidden_states.clone()

        def combine(self, combine_input):
            return combine_input

        def dispatch_a(self, **arguments):
            Path("overlapped").touch()
            self.rows = self.dispatch(**arguments)

        def combine_a(self, combine_input):
            self.rows = combine_input

        def dispatch_b(self):
            return self.rows

        combine_b = dispatch_b

    no_kv_cache()
    two_batch_overlap.DeepEPDispatcher = Dispatcher
    DeepEPMoE.run_moe_core = lambda self, dispatch_output: dispatch_output
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=132)
    operations_strategy.DeepEPConfig = SimpleNamespace(get_instance=lambda: SimpleNamespace(num_sms=20))


def tally():
    """Writes down what each router chooses. Only right on one rank, with no padding."""
    select_experts = topk.select_experts

    def written_down(hidden_states, router_logits, topk_config, **options):
        picks = select_experts(hidden_states, router_logits, topk_config, **options)
        entry = {
            "is_draft": not topk_config.allow_routed_experts_capture,
            "layer": topk_config.layer_id,
            "ids": picks.topk_ids.tolist(),
            "gates": picks.topk_weights.tolist(),
        }
        with Path("tally.jsonl").open("a") as file:
            print(json.dumps(entry), file=file)
        return picks

    topk.select_experts = written_down


def fused_shared_expert():
    """SGLang's CPU kernel for this router has no column for it, but its plain one does."""
    topk.biased_grouped_topk = topk.biased_grouped_topk_impl


def draft_graphs():
    """As on a GPU, the draft's graph runner takes the batch and `ModelRunner.forward` never sees it."""
    from sglang.srt.model_executor.model_runner import ModelRunner
    from sglang.srt.speculative.eagle_draft_cuda_graph_runner import EAGLEDraftCudaGraphRunner
    from sglang.srt.speculative.eagle_worker_v2 import EagleDraftWorker

    def execute(self, batch):
        runner = self.model_runner
        with mock.patch.object(runner, "forward", functools.partial(ModelRunner.forward, runner)):
            Path("replayed").touch()
            return self.worker.draft_forward(batch, greedy=True)

    def capture(worker):
        graphs = worker.cuda_graph_runner = object.__new__(EAGLEDraftCudaGraphRunner)
        graphs.worker, graphs.model_runner = worker, worker.draft_runner
        graphs.can_run_graph = lambda _: True
        worker.cuda_graph_runner_for_draft_extend = None

    EAGLEDraftCudaGraphRunner.execute = execute
    EagleDraftWorker._capture_cuda_graphs = capture


def odd_kernels():
    """Layer 0's experts take packed picks. The others take logits, and only layer 1's then ask for picks."""
    tally()
    route, run = topk.TopK.forward, FusedMoE.run_moe_core

    def forward(self, hidden_states, logits):
        if self.layer_id > 0:
            self.topk_config.torch_native = True
            return topk.BypassedTopKOutput(hidden_states, logits, self.topk_config)
        weights, ids, _ = route(self, hidden_states, logits)
        return topk.PackedTopKOutput(ids.int() << 16 | weights.bfloat16().view(torch.int16).int(), logits)

    def run_moe_core(self, dispatch_output):
        if self.layer_id == 1:
            return run(self, dispatch_output._replace(topk_output=dispatch_output.topk_output.to_standard()))
        return StandardCombineInput(dispatch_output.hidden_states)

    topk.TopK.forward, FusedMoE.run_moe_core = forward, run_moe_core


def trtllm_kernel():
    """As on Blackwell, the experts are given logits, and a function of FlashInfer's routes and runs them."""
    tuner, layer = SimpleNamespace(is_tuning_mode=False), SimpleNamespace()

    def trtllm_bf16_moe(routing_logits, hidden_states, top_k, routing_replay_out=None):
        picks = topk.select_experts(hidden_states, routing_logits, layer.config, layer_id=layer.id)
        if routing_replay_out is not None:
            assert not tuner.is_tuning_mode
            assert (routing_replay_out.dtype, routing_replay_out.shape[1]) == (torch.int16, top_k)
            routing_replay_out.copy_(picks.topk_ids)
        return hidden_states.clone()

    def run_moe_core(self, dispatch_output):
        rows, logits, layer.config, *_ = dispatch_output.topk_output
        layer.id, layer.config.torch_native, tuner.is_tuning_mode = self.layer_id, True, self.layer_id == 1
        kernel = sys.modules["flashinfer.fused_moe"].trtllm_bf16_moe
        return StandardCombineInput(kernel(logits, hidden_states=rows, top_k=layer.config.top_k))

    for name in ("flashinfer", "flashinfer.fused_moe", "flashinfer.autotuner"):
        sys.modules[name] = module_from_spec(ModuleSpec(name, None))
    sys.modules["flashinfer.fused_moe"].trtllm_bf16_moe = trtllm_bf16_moe
    sys.modules["flashinfer.autotuner"].AutoTuner = SimpleNamespace(get=lambda: tuner)
    topk.TopK.forward = lambda self, rows, logits: topk.BypassedTopKOutput(rows, logits, self.topk_config)
    FusedMoE.run_moe_core = run_moe_core


def symmetric_combine():
    """Under --enable-symm-mem, a fold during `combine` would allocate in a pool that all ranks share."""
    from moescope_hooks.adapters.engine import EngineTap

    sys.modules[FusedMoE.__module__].use_symmetric_memory = lambda *_, **__: mock.patch.object(
        EngineTap, "leave", side_effect=AssertionError("folded in the symmetric pool")
    )


def mega_moe():
    """Layer 0 hands its picks to MegaMoE, and layer 1 leaves them in its buffer. Layer 2 goes its own way."""
    from sglang.srt.layers.moe import mega_moe

    tally()
    mega_moe.run_mega_routed_experts = lambda experts, hidden_states, *_, **__: hidden_states.clone()
    buffer = SimpleNamespace(
        topk_idx=torch.zeros(512, 2, dtype=torch.int64), topk_weights=torch.zeros(512, 2)
    )

    def forward(self, hidden_states, picks):
        weights, ids, tokens = picks.topk_weights, picks.topk_ids, len(hidden_states)
        if self.layer_id == 2:
            return hidden_states.clone()
        if self.layer_id == 1:
            buffer.topk_idx[:tokens], buffer.topk_weights[:tokens], ids, weights = ids, weights, None, None
        return mega_moe.run_mega_routed_experts(
            self, hidden_states, ids, weights, num_tokens=tokens, buf=buffer
        )

    FusedMoE.forward = forward


def zero_experts():
    """As in LongCat: the router has two more experts, whose picks SGLang's own function then rewrites."""
    from sglang.kernels.ops.moe.ep_moe_kernels import zero_experts_compute_triton
    from sglang.srt.models.qwen3_moe import Qwen3MoeSparseMoeBlock

    def forward(self, hidden_states):
        picks = self.topk(
            hidden_states, torch.cat([self.gate(hidden_states)[0], hidden_states[:, :2]], dim=1)
        )
        zero_experts_compute_triton(picks.topk_ids, picks.topk_weights, 8, "identity", hidden_states)
        return self.experts(hidden_states, picks)

    tally()
    Qwen3MoeSparseMoeBlock.zero_expert_type, Qwen3MoeSparseMoeBlock.forward_normal = "identity", forward


def compiled_and_padded():
    """As in a graph of `--enable-torch-compile`, the MoE block is traced whole and its rows are padded."""
    from sglang.srt.models.qwen3_moe import Qwen3MoeSparseMoeBlock

    def backend(graph, inputs):
        Path("graph.py").write_text(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.config.disable = False
    call = torch.compile(
        lambda block, rows: torch.nn.Module.__call__(block, rows), backend=backend, fullgraph=True
    )

    def padded(block, hidden_states, *_, **__):
        return call(block, hidden_states[torch.arange(64) % len(hidden_states)])[: len(hidden_states)]

    Qwen3MoeSparseMoeBlock.__call__ = padded
