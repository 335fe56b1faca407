"""The ids of FlashInfer's TensorRT-LLM kernels, which route internally and are the default on Blackwell.

SGLang never asks for them. Given a buffer as `routing_replay_out`, the kernels write them there.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from moescope_hooks.adapters import flashinfer

KERNELS = (
    "trtllm_bf16_moe",
    "trtllm_fp4_block_scale_moe",
    "trtllm_fp8_block_scale_moe",
    "trtllm_fp8_per_tensor_scale_moe",
    "trtllm_mxint4_block_scale_moe",
)
BUFFER = "routing_replay_out"

_offered: Tensor | None = None  # int16 [rows, top_k], for the layer under way
_written: Tensor | None = None


@functools.cache
def hook_kernels() -> None:
    """Call it once a model is loaded, and FlashInfer with it."""
    module = sys.modules.get("flashinfer.fused_moe")
    if module is None or not flashinfer.writes_ids():
        return
    for name in KERNELS:
        names = list(inspect.signature(getattr(module, name)).parameters) if hasattr(module, name) else []
        if BUFFER in names:
            HookRegistry.register(f"{module.__name__}.{name}", _asking_for_ids(names), HookType.AROUND)
    HookRegistry.apply_hooks()


def offer_buffer(logits: Tensor, top_k: int) -> None:
    global _offered
    if not is_dynamo_compiling():
        _offered = logits.new_empty((len(logits), top_k), dtype=torch.int16)


def take_ids() -> Tensor | None:
    """The buffer, if a kernel has written to it."""
    global _offered, _written
    ids, _offered, _written = _written, None, None
    return ids


def _asking_for_ids(parameters: list[str]) -> Callable[..., Any]:
    def hook(kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        global _written
        if _offered is not None and not flashinfer.is_tuning():
            given = dict(zip(parameters, args, strict=False)) | options
            rows = getattr(given.get("routing_logits"), "shape", ())[:1]
            if BUFFER not in given and _offered.shape == (*rows, given.get("top_k")):
                options[BUFFER] = _written = _offered
        return kernel(*args, **options)

    return hook
