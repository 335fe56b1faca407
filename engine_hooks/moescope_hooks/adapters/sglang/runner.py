"""The tap on one ModelRunner: a target model or a draft, on one rank."""

import functools
from collections.abc import Callable
from typing import Any

from moescope_hooks.adapters.engine import EngineTap
from moescope_hooks.adapters.refusal import report_refusal
from moescope_hooks.adapters.sglang import model, trtllm
from moescope_hooks.adapters.sglang.batches import rows_of
from moescope_hooks.adapters.sglang.layer import UNSEEN, LayerTap
from moescope_hooks.adapters.sglang.layout import Layout
from moescope_hooks.adapters.sglang.picks import routed_top_k
from moescope_hooks.adapters.sglang.placement import Placement


def attach(runner: Any) -> "RunnerTap | None":
    """None for a model that is dense or refused."""
    model.place_in_server()
    with runner.model_context():
        layers = model.moe_layers(runner.model)
        if not layers and not model.has_experts(runner.model):
            return None
        try:
            layout = Layout()
            if reason := model.refusal(runner, layers, layout):
                raise NotImplementedError(reason)
            return RunnerTap(runner, layers, layout)
        except Exception as error:
            report_refusal(error, model.identity(runner))
            return None


class RunnerTap:
    def __init__(self, runner: Any, layers: list[model.MoeLayer], layout: Layout) -> None:
        first, layer_ids = layers[0].experts, [layer.experts.layer_id for layer in layers]
        experts = model.logical_experts(runner, first)
        placement = Placement(first, layer_ids, experts)
        self._is_draft: bool = runner.is_draft_worker
        self._layout = layout
        self._has_served = False
        self._tap = EngineTap(
            layers=layer_ids,
            experts=experts,
            top_k=routed_top_k(first),
            shared_experts=max(layer.experts.num_fused_shared_experts for layer in layers),
            slots=placement.slots,
            device=runner.device,
            mirror=layout.is_mirror,
            **model.identity(runner),
        )
        self.recorder = self._tap.recorder
        with self._tap.guard():
            has_zero_experts = model.has_zero_experts(runner.model)
            self._layers = [LayerTap(self._tap, layout, layer, has_zero_experts) for layer in layers]
            placement.follow(self._tap, announce=model.place_in_server().tp_rank == 0)
            trtllm.hook_kernels()
            for layer in self._layers:
                layer.install(last_layer=self._layers[-1])
            runner.forward = functools.partial(self.serve, runner.forward)

    def serve(self, forward: Callable[..., Any], forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        """One forward pass or graph replay."""
        rows = []
        with self._tap.guard():
            rows = rows_of(forward_batch, is_draft=self._is_draft)
        self._layout.batch_tokens = sum(tokens for tokens, _, _ in rows)
        try:
            with self._tap.serving(rows):
                output = forward(forward_batch, *args, **kwargs)
        finally:
            self._layout.batch_tokens = 0
        if rows and not self._has_served:  # each layer has run by now, if only in a capture
            self._has_served = True
            if not all(layer.has_run for layer in self._layers):
                self.recorder.warn(UNSEEN)
        return output
