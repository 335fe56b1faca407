"""`instrument()`: forward hooks that feed a `Recorder`."""

import itertools
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from moescope_hooks.adapters.transformers.discovery import MoeLayout, find_layout, parameter_names
from moescope_hooks.adapters.transformers.padding import PaddingFinder
from moescope_hooks.recorder import CLOSE_TIMEOUT_S, Recorder

# These families pass a skipped pick to the experts as a real id with weight 0.
FAMILIES_WITH_DUMMY_PICKS = ("longcat_flash", "zaya")

_instrumented_stacks: weakref.WeakSet[nn.Module] = weakref.WeakSet()
_recorders: weakref.WeakValueDictionary[int, Recorder] = weakref.WeakValueDictionary()
_recorder_keys = itertools.count()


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


class _Pass(threading.local):
    """The forward pass under way in this thread."""

    is_open: bool = False
    saw_experts: bool = False
    padding: torch.Tensor | None = None


class Instrumentation:
    """The hooks on one model. Closing it restores the model and delivers what is left."""

    def __init__(self, hf_model: nn.Module, layout: MoeLayout, recorder: Recorder) -> None:
        self.recorder = recorder
        self._key = next(_recorder_keys)
        _recorders[self._key] = recorder
        self._pass = _Pass()
        self._padding = PaddingFinder(recorder.fail)
        config = getattr(layout.stack, "config", None)
        self._has_dummy_picks = getattr(config, "model_type", None) in FAMILIES_WITH_DUMMY_PICKS

        self._undo = ExitStack()
        _instrumented_stacks.add(layout.stack)
        self._undo.callback(_instrumented_stacks.discard, layout.stack)
        for layer, experts in layout.layers.items():
            self._hook(experts, partial(self._before_experts, layer), partial(self._after_experts, layer))
        self._hook(layout.stack, self._before_stack, self._after_stack)
        for module in hf_model.modules():
            self._padding.watch_generate(module, self._undo)

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        self._undo.close()
        self.recorder.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hook(
        self, module: nn.Module, before: Callable[[dict[str, Any]], None], after: Callable[[Any], None]
    ) -> None:
        """`before` gets the call's arguments by name; `after` gets its output, or None if it raised."""
        names = parameter_names(module)

        def pre_hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
            self._guard(before, dict(zip(names, args, strict=False)) | (kwargs or {}))

        def post_hook(_: nn.Module, __: object, output: Any) -> None:
            self._guard(after, output)

        self._undo.enter_context(module.register_forward_pre_hook(pre_hook, with_kwargs=True))
        self._undo.enter_context(module.register_forward_hook(post_hook, always_call=True))

    def _guard(self, hook: Callable[[Any], None], argument: Any) -> None:
        try:
            hook(argument)
        except Exception as error:
            self.recorder.fail(error)

    def _before_stack(self, inputs: dict[str, Any]) -> None:
        self._pass.padding = self._padding.find(inputs)
        self._pass.is_open, self._pass.saw_experts = True, False
        if not torch.compiler.is_compiling():
            self.recorder.begin_step(self._pass.padding)

    def _before_experts(self, layer: int, inputs: dict[str, Any]) -> None:
        if not self._pass.is_open:  # gradient checkpointing runs layers again, outside any pass
            return
        self._pass.saw_experts = True
        ids = inputs["top_k_index"] if "top_k_index" in inputs else inputs["router_indices"]
        gates = inputs["top_k_weights"] if "top_k_weights" in inputs else inputs["routing_weights"]
        if self._has_dummy_picks:
            ids = ids.masked_fill(gates == 0, -1)
        if torch.compiler.is_compiling():
            _record_compiled(self._key, layer, ids, gates.detach(), self._pass.padding)
        else:
            self.recorder.record(layer, ids, gates)
            self.recorder.start_timer(layer)

    def _after_experts(self, layer: int, _: Any) -> None:
        if not torch.compiler.is_compiling():
            self.recorder.stop_timer(layer)

    def _after_stack(self, output: Any) -> None:
        was_open, self._pass.is_open, self._pass.padding = self._pass.is_open, False, None
        if not torch.compiler.is_compiling():
            self.recorder.end_step(completed=output is not None)
            if was_open and output is not None and not self._pass.saw_experts:
                raise RuntimeError(
                    "the model ran without calling its experts modules, as fused MXFP4 ones do"
                )


@torch.library.custom_op("moescope::record", mutates_args=())
def _record_compiled(
    key: int, layer: int, ids: torch.Tensor, gates: torch.Tensor, padding: torch.Tensor | None
) -> None:
    """Opaque to torch.compile. Compiled code reuses its buffers, so each layer is folded at once."""
    if recorder := _recorders.get(key):
        with recorder.step(padding=padding):
            recorder.record(layer, ids, gates)


_record_compiled.register_fake(lambda *_: None)
torch.fx.node.has_side_effect(torch.ops.moescope.record.default)  # or it is removed as dead code
