"""The taps on one model's MoE layers.

On a GPU they run inside `vllm::moe_forward`, an op that torch.compile does not look into. So they leave
vLLM's compile cache alone, and what they launch becomes part of each CUDA graph as it is captured.
"""

import threading
from functools import partial
from typing import Any

import torch
from vllm.compilation.breakable_cudagraph import BreakableCUDAGraphCapture
from vllm.config import CUDAGraphMode
from vllm.forward_context import get_forward_context
from vllm.v1.worker.ubatching import dbo_enabled

from moescope_hooks.adapters import flashinfer
from moescope_hooks.adapters.classes import is_a
from moescope_hooks.adapters.engine import EngineTap
from moescope_hooks.adapters.vllm.batches import Rows
from moescope_hooks.adapters.vllm.layout import Layout
from moescope_hooks.adapters.vllm.monolithic import Subscription
from moescope_hooks.adapters.vllm.patches import Patches

# These return new tensors. Another may return a view of a buffer that the next layer overwrites.
ALLOCATING_ROUTERS = {
    "CPURouter",
    "FusedTopKBiasRouter",
    "FusedTopKRouter",
    "GroupedTopKRouter",
    "ZeroExpertRouter",
}


class Layers:
    def __init__(self, tap: EngineTap, runners: dict[int, Any], patches: Patches) -> None:
        self._tap = tap
        self._layout = Layout(next(iter(runners.values())).moe_config)
        self._thread = threading.local()  # `share`, from entering a layer until it has routed
        self._served_tokens = 0
        self._never_entered = set(runners)
        for layer, runner in runners.items():
            self._tap_layer(layer, runner, patches)

    def serve(self, rows: Rows) -> None:
        """The passes and graph replays from now on hold these requests."""
        self.rest()
        self._served_tokens = sum(rows.tokens)
        self._tap.begin_serving(rows.by_phase())

    def rest(self) -> None:
        if self._served_tokens:
            self._served_tokens = 0
            self._tap.end_serving()

    def check_all_ran(self) -> None:
        """Call it after a batch. Every layer must have run by now, in that batch or in a graph's capture."""
        if self._served_tokens and self._never_entered:
            raise ValueError(f"layers {sorted(self._never_entered)} run without vLLM's MoE runner")

    def _tap_layer(self, layer: int, runner: Any, patches: Patches) -> None:
        subscription = None
        if runner.is_monolithic:
            subscription = Subscription(runner, partial(self._kernel_routed, layer))
        patches.wrap(
            runner,
            "_forward_impl",
            before=lambda hidden_states, *_, **__: self._enter(layer, hidden_states.shape[0], subscription),
            after=lambda _: self._leave(layer),
        )
        # Expert substitution rewrites the router's tensors in place.
        reused = type(runner.router).__name__ not in ALLOCATING_ROUTERS or hasattr(
            runner.routed_experts, "expert_substitution"
        )
        zero_experts = is_a(runner.router, "ZeroExpertRouter")
        patches.wrap(
            runner.router, "select_experts", after=partial(self._router_chose, layer, reused, zero_experts)
        )

    def _enter(self, layer: int, rows: int, subscription: Subscription | None) -> None:
        self._never_entered.discard(layer)
        if subscription is not None:
            is_tuning = flashinfer.is_tuning()
            subscription.renew(wanted=not is_tuning)
            if is_tuning:
                return
        if rows * self._layout.shards < self._served_tokens and not dbo_enabled():
            raise ValueError(
                f"layer {layer} was given {rows} rows of a batch of {self._served_tokens} tokens"
            )
        share = self._thread.share = self._layout.share(rows)
        # A capture that never reached the last layer could not end, so trust only a model seen to reach it.
        whole_graph = not self._never_entered and _is_one_graph()
        self._tap.enter(layer, first_token=share.first_token, whole_graph=whole_graph)

    def _router_chose(
        self, layer: int, reused: bool, zero_experts: bool, choice: tuple[torch.Tensor, torch.Tensor]
    ) -> None:
        gates, ids = choice
        if ids.dtype == torch.uint32:
            ids = ids.view(torch.int32)
        if zero_experts:  # vLLM has turned their picks into picks of expert 0 with no weight
            ids = ids.masked_fill(gates == 0, -1)
        self._routed(layer, ids, gates, reused)

    def _kernel_routed(self, layer: int, ids: torch.Tensor) -> None:
        with self._tap.guard():
            self._routed(layer, ids, None, reused=dbo_enabled())  # micro-batches share the layer's buffer

    def _routed(self, layer: int, ids: torch.Tensor, gates: torch.Tensor | None, reused: bool) -> None:
        # Only the first report counts: a monolithic kernel may repeat the ids that the router gave it.
        if share := vars(self._thread).pop("share", None):
            if (rows := self._layout.own_rows(share, len(ids))) != slice(len(ids)):
                ids, gates = ids[rows], None if gates is None else gates[rows]
            self._tap.routed(layer, ids, gates, reused=reused)

    def _leave(self, layer: int) -> None:
        self._tap.leave(layer)
        if vars(self._thread).pop("share", None):
            raise ValueError(f"layer {layer} ran without showing which experts it chose")


def _is_one_graph() -> bool:
    """Whether a capture under way, if there is one, runs from the first layer to the last, on one thread."""
    piecewise = get_forward_context().cudagraph_runtime_mode == CUDAGraphMode.PIECEWISE
    return not (piecewise or BreakableCUDAGraphCapture.is_active() or dbo_enabled())
