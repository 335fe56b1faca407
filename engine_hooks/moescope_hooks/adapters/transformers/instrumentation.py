"""`instrument()`: forward hooks that feed a `Recorder`."""

import sys
import threading
import weakref
from functools import partial
from typing import Any, Self

from torch import nn

from moescope_hooks.adapters.transformers.discovery import MoeLayout, find_layout
from moescope_hooks.adapters.transformers.padding import PaddingFinder
from moescope_hooks.adapters.transformers.patches import Patches
from moescope_hooks.recorder import CLOSE_TIMEOUT_S, Recorder

# These families pass a skipped pick to the experts as a real id with weight 0.
FAMILIES_WITH_DUMMY_PICKS = ("longcat_flash", "zaya")

_instrumented_stacks: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def instrument(
    hf_model: nn.Module,
    *,
    model: str | None = None,
    endpoint: str | None = None,
    window_s: float = 10.0,
    gpu_id: int | None = None,
) -> "Instrumentation":
    """Records the routing of a transformers MoE until the returned handle is closed.

        with instrument(hf_model, model="granite"):
            hf_model.generate(...)

    `model` defaults to the name that the model was loaded by; the other options are `Recorder`'s.
    Raises `UnsupportedModelError` for a model whose routing cannot be counted.
    """
    layout = find_layout(hf_model)
    if layout.stack in _instrumented_stacks:
        raise ValueError("This model is already instrumented, and would be counted twice. Close that handle.")
    weights = next(next(iter(layout.layers.values())).parameters(), None)
    recorder = Recorder(
        model=model or getattr(hf_model, "name_or_path", None) or type(hf_model).__name__,
        layers=list(layout.layers),
        experts=layout.experts,
        endpoint=endpoint,
        window_s=window_s,
        gpu_id=gpu_id,
        device=None if weights is None or weights.is_meta else weights.device,
    )
    return Instrumentation(hf_model, layout, recorder)


class Instrumentation:
    """The hooks on one model. Closing it restores the model and delivers what is left."""

    def __init__(self, hf_model: nn.Module, layout: MoeLayout, recorder: Recorder) -> None:
        self.recorder = recorder
        self._stack: nn.Module | None = layout.stack
        self._thread = threading.local()  # `in_pass` and `saw_experts`, of the forward pass under way
        self._padding = PaddingFinder()
        config = getattr(layout.stack, "config", None)
        self._has_dummy_picks = getattr(config, "model_type", None) in FAMILIES_WITH_DUMMY_PICKS

        _instrumented_stacks.add(layout.stack)
        self._patches = patches = Patches(recorder.fail)
        for layer, experts in layout.layers.items():
            patches.hook(experts, partial(self._before_experts, layer), partial(self._after_experts, layer))
        patches.hook(layout.stack, self._before_stack, self._after_stack)
        for module in hf_model.modules():
            self._padding.watch_generate(module, patches)
        # Code compiled before now does not notice new hooks, and would run uncounted.
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset_code_caches()

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        if self._stack is not None:
            self._patches.undo()
            _instrumented_stacks.discard(self._stack)
            self._stack = None
        self.recorder.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _before_stack(self, inputs: dict[str, Any]) -> None:
        self._thread.in_pass, self._thread.saw_experts = True, False
        self.recorder.begin_step(self._padding.find(inputs))

    def _before_experts(self, layer: int, inputs: dict[str, Any]) -> None:
        if not getattr(self._thread, "in_pass", False):  # gradient checkpointing runs layers again
            return
        self._thread.saw_experts = True
        ids = inputs["top_k_index"] if "top_k_index" in inputs else inputs["router_indices"]
        gates = inputs["top_k_weights"] if "top_k_weights" in inputs else inputs["routing_weights"]
        if self._has_dummy_picks:
            ids = ids.masked_fill(gates == 0, -1)
        self.recorder.record(layer, ids, gates)
        self.recorder.start_timer(layer)

    def _after_experts(self, layer: int, _: Any) -> None:
        self.recorder.stop_timer(layer)

    def _after_stack(self, output: Any) -> None:
        self._thread.in_pass = False
        self.recorder.end_step(completed=output is not None)
        if output is not None and not getattr(self._thread, "saw_experts", True):
            raise RuntimeError("the model ran without calling its experts modules, as fused MXFP4 ones do")
