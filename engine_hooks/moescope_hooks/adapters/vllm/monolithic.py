"""Kernels that route internally. On request, most also write their ids into a buffer of the layer's."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import routed_experts_capturer
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExpertsMonolithic

OnIds = Callable[[torch.Tensor], None]


def offers_ids(runner: Any) -> bool:
    kernel = _kernel(runner)
    return isinstance(kernel, FusedMoEExpertsMonolithic) and bool(kernel.supports_routing_replay_capture())


class Subscription:
    """Shares the layer's one callback with vLLM, which takes it for --enable-return-routed-experts."""

    def __init__(self, runner: Any, on_ids: OnIds) -> None:
        self._runner = runner
        self._on_ids = on_ids
        self._vllm_callback: OnIds | None = None
        self._buffers: list[torch.Tensor] = []  # captured graphs write to these, even once replaced

    def __call__(self, ids: torch.Tensor) -> None:
        if self._vllm_callback is not None:
            self._vllm_callback(ids)
        self._on_ids(ids)

    def renew(self) -> None:
        """vLLM sets its callback after the model is loaded, and builds new kernels when weights reload."""
        if hasattr(routed_experts_capturer, "RoutedExpertsSink"):
            self._renew_sink()
        elif (kernel := _kernel(self._runner)).routing_replay_capture_fn is not self:  # vLLM 0.30
            self._vllm_callback = kernel.routing_replay_capture_fn
            kernel.set_capture_fn(self)
            self._buffers.append(kernel._routing_replay_buffer)

    def _renew_sink(self) -> None:
        experts = self._runner.routed_experts
        sink = experts.routing_sink
        if not offers_ids(self._runner):
            if self._vllm_callback is None:
                experts.routing_sink = None  # or the kernel raises
        elif sink is None:
            experts.routing_sink = routed_experts_capturer.RoutedExpertsSink(self._runner.moe_config, self)
            self._buffers.append(experts.routing_sink.buffer)
        elif sink.capture_fn is not self:
            self._vllm_callback, sink.capture_fn = sink.capture_fn, self


def _kernel(runner: Any) -> Any:
    return getattr(runner.routed_experts.quant_method.moe_kernel, "fused_experts", None)
