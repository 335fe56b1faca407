"""The tap on one MoE layer.

It sits on the layer's dispatcher, through which the picks of any router reach the experts. The time from
dispatch to combine is the experts' own, without the wait for other ranks.
"""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.distributed.device_communicators.pynccl_allocator import is_symmetric_memory_enabled
from sglang.srt.layers.moe.kt_ep_wrapper import KTEPWrapperMethod
from sglang.srt.layers.moe.topk import BypassedTopKOutput
from sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph import (
    get_breakable_capture_recorder,
    is_in_breakable_cuda_graph,
)
from sglang.srt.model_executor.runner_utils.capture_mode import get_is_capture_mode
from torch import Tensor, nn

from moescope_hooks.adapters import flashinfer
from moescope_hooks.adapters.engine import EngineTap
from moescope_hooks.adapters.sglang import trtllm
from moescope_hooks.adapters.sglang.layout import Layout
from moescope_hooks.adapters.sglang.model import MoeLayer
from moescope_hooks.adapters.sglang.picks import PickFormat, routed_top_k, unpack

BYPASSED = (
    "the MoE kernel routes by itself and gives out no expert ids, so those steps are not counted. "
    "Choose one that takes ids, such as --moe-runner-backend flashinfer_trtllm_routed"
)
UNSEEN = "some MoE layers run a fused path that bypasses SGLang's dispatcher, and are not counted there"

_taps: dict[nn.Module, "LayerTap"] = {}  # by FusedMoE
_awaiting_ids: "LayerTap | None" = None  # the layer under way, if it was given logits in place of picks


class LayerTap:
    def __init__(self, tap: EngineTap, layout: Layout, layer: MoeLayer, has_zero_experts: bool) -> None:
        block, experts = layer
        self.has_run = False
        self._tap = tap
        self._layout = layout
        self._block = block
        self._experts = experts
        self._picks = PickFormat(experts, has_zero_experts)
        self._layer: int = experts.layer_id
        self._dispatched: dict[int | None, Any] = {}  # routers' outputs, by half of the batch
        self._own_rows: slice | None = None  # from entering the layer until leaving it
        self._ran_in_block = False
        # KTransformers overwrites the ids of the experts that it runs on the CPU.
        self._masks_ids = isinstance(experts.quant_method, KTEPWrapperMethod)
        self._has_symmetric_memory: bool = is_symmetric_memory_enabled()

    def install(self, last_layer: "LayerTap") -> None:
        self._last_layer = last_layer
        dispatcher = self._experts.dispatcher
        self._listen(dispatcher, "dispatch", self._before_dispatch, self._after_dispatch)
        # Not in `combine` if it can be helped: all ranks must allocate alike there, under --enable-symm-mem.
        self._listen(self._experts, "run_moe_core", after=self._leave)
        self._listen(dispatcher, "combine", self._leave)
        if hasattr(dispatcher, "dispatch_a"):  # two-batch overlap does each in two stages
            self._listen(dispatcher, "dispatch_a", self._before_dispatch)
            self._listen(dispatcher, "dispatch_b", after=self._after_dispatch)
            self._listen(dispatcher, "combine_a", self._leave)
        self._block.register_forward_hook(self._after_block, with_kwargs=True)
        _taps[self._experts] = self

    def _listen(
        self,
        owner: Any,
        method: str,
        before: Callable[..., None] | None = None,
        after: Callable[..., None] | None = None,
    ) -> None:
        original = getattr(owner, method)

        def listened(*args: Any, **kwargs: Any) -> Any:
            if before is not None:
                self._guarded(before, *args, **kwargs)
            result = original(*args, **kwargs)
            if after is not None:
                self._guarded(after, *args, **kwargs)
            return result

        setattr(owner, method, listened)

    def _guarded(self, listener: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        try:  # not `EngineTap.guard`, whose generator costs more than most of these listeners
            listener(*args, **kwargs)
        except Exception as error:
            self._tap.recorder.fail(error)
            self._tap.recorder.end_step(completed=False)  # or the clock's stream would break a capture

    def _before_dispatch(
        self, hidden_states: Any, topk_output: Any, tbo_subbatch_index: int | None = None, **_: Any
    ) -> None:
        global _awaiting_ids
        self.has_run = self._ran_in_block = True
        if not isinstance(topk_output, BypassedTopKOutput):
            self._dispatched[tbo_subbatch_index] = topk_output
        elif self._enter(len(topk_output.raw_router_logits)):
            _awaiting_ids = self
            trtllm.offer_buffer(topk_output.raw_router_logits, routed_top_k(self._experts))

    def _after_dispatch(self, *_: Any, tbo_subbatch_index: int | None = None, **__: Any) -> None:
        if (topk_output := self._dispatched.pop(tbo_subbatch_index, None)) is not None:
            self._enter_with(*unpack(topk_output))

    def _enter_mega_moe(self, _: Any, ids: Tensor | None, gates: Tensor, **options: Any) -> None:
        self.has_run = self._ran_in_block = True
        if ids is not None:
            self._enter_with(ids, gates)
        elif tokens := options["num_tokens"]:  # the router wrote into the one buffer of all layers
            buffer = options["buf"]
            self._enter_with(buffer.topk_idx[:tokens], buffer.topk_weights[:tokens], reused=True)

    def _enter_with(self, ids: Tensor, gates: Tensor, *, reused: bool = False) -> None:
        if self._enter(len(ids)):
            self._routed(ids, gates, reused=reused)

    def _enter(self, rows: int) -> bool:
        """False if none of the layer's rows are this rank's."""
        share = self._layout.share(rows)
        if not share.rows:
            return False
        is_breakable = is_in_breakable_cuda_graph()
        if is_breakable:
            _check_capture_is_seen()
        # SGLang runs each shape before it captures it, which shows that the last layer will end the step.
        whole_graph = get_is_capture_mode() and not is_breakable and self._last_layer.has_run
        self._tap.enter(self._layer, share.first_token, whole_graph=whole_graph)
        self._own_rows = slice(share.start, share.start + share.rows)
        return True

    def _routed(self, ids: Tensor, gates: Tensor, *, reused: bool = False) -> None:
        """Both are `[rows, top_k + shared]`."""
        if self._own_rows != slice(0, len(ids)):
            ids, gates = ids[self._own_rows], gates[self._own_rows]
        reused = reused or self._masks_ids or self._must_let_go()
        self._tap.routed(self._layer, *self._picks.plain(ids, gates), reused)

    def _must_let_go(self) -> bool:
        """Whether the router's tensors cannot be held until the last layer."""
        if is_in_breakable_cuda_graph():  # all-to-all layers run eagerly, on memory of the graph's segments
            return self._layout.is_scattered
        # They are in the symmetric pool, which a rank that has stopped recording would lay out differently.
        return self._has_symmetric_memory and not get_is_capture_mode()

    def _leave(self, *_: Any, **__: Any) -> None:
        global _awaiting_ids
        if self._own_rows is None:
            return
        own_rows, self._own_rows, ids = self._own_rows, None, trtllm.take_ids()
        if _awaiting_ids is self:
            _awaiting_ids = None
            if ids is not None:
                self._tap.routed(self._layer, ids[own_rows])
            elif not flashinfer.is_tuning():
                self._tap.recorder.warn(BYPASSED)
        self._tap.leave(self._layer)

    def _after_block(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], __: Any) -> None:
        has_run, self._ran_in_block = self._ran_in_block, False
        # A breakable capture only notes its eager calls, and does not make them.
        if not has_run and not is_in_breakable_cuda_graph():
            rows = args[0] if args else kwargs.get("hidden_states")
            if isinstance(rows, Tensor) and rows.numel():
                self._tap.recorder.warn(UNSEEN)
                self._tap.leave(self._layer)  # if it is the last, the others must still be folded


def _check_capture_is_seen() -> None:
    """SGLang has known torch to miss a capture on a side stream. That graph would count nothing, silently."""
    if get_breakable_capture_recorder() is not None and not torch.cuda.is_current_stream_capturing():
        raise RuntimeError("SGLang is capturing a breakable CUDA graph, but torch does not see the capture")


def on_materialized(topk_output: Any, *_: Any, **__: Any) -> None:
    """Some kernels that are given logits ask SGLang for the picks after all."""
    global _awaiting_ids
    layer, _awaiting_ids = _awaiting_ids, None
    if layer is not None:
        layer._guarded(layer._routed, topk_output.topk_ids, topk_output.topk_weights)


def around_mega_moe(run: Callable[..., Any], experts: Any, *args: Any, **kwargs: Any) -> Any:
    """MegaMoE dispatches, computes and combines in one kernel."""
    if (layer := _taps.get(experts)) is None:
        return run(experts, *args, **kwargs)
    layer._guarded(layer._enter_mega_moe, *args, **kwargs)
    result = run(experts, *args, **kwargs)
    layer._guarded(layer._leave)
    return result
