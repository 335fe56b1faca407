"""Kernels that route internally. On request, most also write their ids into a buffer of the layer's."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import routed_experts_capturer
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExpertsMonolithic

from moescope_hooks.adapters import flashinfer

OnIds = Callable[[torch.Tensor], None]


def offers_ids(runner: Any) -> bool:
    kernel = _kernel(runner)
    can_write = isinstance(kernel, FusedMoEExpertsMonolithic) and kernel.supports_routing_replay_capture()
    return bool(can_write) and flashinfer.writes_ids()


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

    def renew(self, *, wanted: bool) -> None:
        """vLLM sets its callback after the model is loaded, and builds new kernels when weights reload."""
        if hasattr(routed_experts_capturer, "RoutedExpertsSink"):
            self._renew_sink(wanted and offers_ids(self._runner))
        else:
            self._renew_callback(wanted)

    def _renew_sink(self, wanted: bool) -> None:
        experts = self._runner.routed_experts
        if (sink := experts.routing_sink) is None and wanted:
            experts.routing_sink = routed_experts_capturer.RoutedExpertsSink(self._runner.moe_config, self)
            self._buffers.append(experts.routing_sink.buffer)
        elif sink is not None and sink.capture_fn is not self:
            self._vllm_callback, sink.capture_fn = sink.capture_fn, self
        elif not wanted and self._vllm_callback is None:
            experts.routing_sink = None  # or a kernel that gives no ids raises

    def _renew_callback(self, wanted: bool) -> None:
        """For vLLM 0.30."""
        kernel = _kernel(self._runner)
        if kernel.routing_replay_capture_fn is not self and wanted:
            self._vllm_callback = kernel.routing_replay_capture_fn
            kernel.set_capture_fn(self)
            self._buffers.append(kernel._routing_replay_buffer)
        elif kernel.routing_replay_capture_fn is self and not wanted:
            kernel.set_capture_fn(self._vllm_callback)


def _kernel(runner: Any) -> Any:
    return getattr(runner.routed_experts.quant_method.moe_kernel, "fused_experts", None)
