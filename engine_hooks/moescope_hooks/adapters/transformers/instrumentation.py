"""`instrument()`: hooks on a transformers model that feed a `Recorder`."""

import sys
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, Unpack

from torch import nn

from moescope_hooks.adapters.transformers.discovery import MoeLayout, find_layout
from moescope_hooks.adapters.transformers.generation import GenerationWatcher
from moescope_hooks.adapters.transformers.labels import RowLabels
from moescope_hooks.adapters.transformers.passes import Passes
from moescope_hooks.adapters.transformers.patches import Patches
from moescope_hooks.lifecycle import CLOSE_TIMEOUT_S
from moescope_hooks.options import Options
from moescope_hooks.recorder import Recorder

SHARED_EXPERTS_SETTINGS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")

_instrumented_stacks: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def instrument(
    hf_model: nn.Module, *, model: str | None = None, **options: Unpack[Options]
) -> "Instrumentation":
    """Records the routing of a transformers MoE until the returned handle is closed.

        with instrument(hf_model, model="granite"):
            hf_model.generate(...)

    `model` defaults to the name that the model was loaded by, and `revision` to its commit, if its config
    keeps that. The other options are `Recorder`'s.
    Raises `UnsupportedModelError` for a model whose routing cannot be counted.
    """
    layout = find_layout(hf_model)
    if any(stack.module in _instrumented_stacks for stack in layout.stacks):
        raise ValueError("This model is already instrumented, and would be counted twice. Close that handle.")
    layers = {index: layer for stack in layout.stacks for index, layer in stack.layers.items()}
    weights = next(layers[min(layers)].probes[0].module.parameters(), None)
    defaults: Options = {
        "revision": _setting(hf_model, "_commit_hash") or "",
        "shared_experts": _setting(layout.stacks[0].module, *SHARED_EXPERTS_SETTINGS) or 0,
        "device": None if weights is None or weights.is_meta else weights.device,
    }
    name = model or getattr(hf_model, "name_or_path", None) or type(hf_model).__name__
    recorder = Recorder(model=name, layers=list(layers), experts=layout.experts, **defaults | options)
    return Instrumentation(hf_model, layout, recorder)


class Instrumentation:
    """The hooks on one model. Closing it restores the model and delivers what is left."""

    def __init__(self, hf_model: nn.Module, layout: MoeLayout, recorder: Recorder) -> None:
        self.recorder = recorder
        self._stacks = [stack.module for stack in layout.stacks]
        self._labels = RowLabels(recorder)
        self._patches = Patches(recorder.fail)

        _instrumented_stacks.update(self._stacks)
        generation = GenerationWatcher(self._labels.describe)
        for module in _above(self._stacks[-1], hf_model):  # other parts may generate with stacks of their own
            generation.watch(module, self._patches)
        for stack in layout.stacks:
            generates = stack is layout.stacks[-1]
            Passes(stack, recorder, self._labels, generation if generates else None).attach(self._patches)
        # Code compiled before now does not notice new hooks, and would run uncounted.
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset_code_caches()

    def requests(
        self, *, tenants: Sequence[str] | None = None, ids: Sequence[str] | None = None
    ) -> AbstractContextManager[None]:
        """Labels the rows of the batches that this thread runs inside the block.

        with hooks.requests(tenants=["acme", "zenith"], ids=["r1", "r2"]):
            hf_model.generate(**two_prompts)
        """
        return self._labels.applied(tenants, ids)

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        self._patches.undo()
        _instrumented_stacks.difference_update(self._stacks)
        self._stacks = []
        self.recorder.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _above(inner: nn.Module, model: nn.Module) -> list[nn.Module]:
    """`inner` and the modules that contain it."""
    return [module for module in model.modules() if inner in module.modules()]


def _setting(module: nn.Module, *names: str) -> Any:
    """The first of these that the module's config sets."""
    config = getattr(module, "config", None)
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
