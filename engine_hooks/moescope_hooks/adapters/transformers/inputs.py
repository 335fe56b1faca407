"""Reads the padding and phase of a forward pass from its arguments, without waiting for the device."""

from collections.abc import Mapping
from typing import Any

import torch

from moescope_hooks.adapters.transformers.generation import NextPass


def find_padding(
    inputs: Mapping[str, Any], tokens: torch.Tensor, next_pass: NextPass | None
) -> torch.Tensor | None:
    """Bool `[batch, sequence]`: what the mask hides, and the filler that `generate()` feeds finished rows."""
    mask, finished = inputs.get("attention_mask"), None
    if next_pass is not None:
        finished = next_pass.finished
        if not (isinstance(mask, torch.Tensor) and mask.ndim == 2):
            mask = next_pass.mask
    if isinstance(mask, Mapping):  # one mask per kind of attention; all hide the same padding
        mask = next((each for each in mask.values() if each is not None), None)

    batch, length = tokens.shape[:2]
    cache = None if next_pass and next_pass.phase else _cache_of(inputs)  # generate() sizes its own mask
    static_cache = cache if getattr(cache, "is_compileable", False) else None
    padding = None if mask is None else _hidden_by(mask, length, static_cache)
    # Beam search judges candidates, not rows. Assisted decoding judges its one row's draft tokens.
    if finished is not None and len(finished) == batch and (batch > 1 or length == 1):
        filler = finished.view(batch, 1)
        padding = filler if padding is None else padding | filler.to(padding.device)
    return padding if padding is None or padding.shape == (batch, length) else padding.expand(batch, length)


def find_phase(inputs: Mapping[str, Any], tokens: torch.Tensor) -> str:
    """Outside `generate()`, a pass decodes if it adds one token a row to a cache that holds some."""
    cache = _cache_of(inputs)
    return "decode" if cache is not None and tokens.shape[1] == 1 and _holds_tokens(cache) else "prefill"


def _cache_of(inputs: Mapping[str, Any]) -> Any:
    return inputs.get("past_key_values") if inputs.get("cache") is None else inputs["cache"]


def _holds_tokens(cache: Any) -> bool:
    if not isinstance(length := cache.get_seq_length(), torch.Tensor):
        return bool(length > 0)
    # The length is on the device. Recurrent layers also keep a flag; a static cache is at least allocated.
    flags = [getattr(layer, "has_previous_state", {}) for layer in getattr(cache, "layers", ())]
    return any(any(each.values()) for each in flags) if any(flags) else True


def _hidden_by(mask: Any, length: int, static_cache: Any) -> torch.Tensor:
    """Bool `[batch, length]`: the step's own tokens that the mask hides."""
    if not isinstance(mask, torch.Tensor) or mask.ndim not in (2, 4):
        raise TypeError(f"cannot tell the padding from an attention mask of type {type(mask).__name__}")
    if mask.ndim == 2 and static_cache is not None:  # it may also cover the places that are still empty
        past = static_cache.get_seq_length()
        past = past.to(mask.device) if isinstance(past, torch.Tensor) else past
        places = past + torch.arange(length, device=mask.device)
        return mask[:, places.clamp(max=mask.shape[1] - 1)] == 0
    if mask.ndim == 2:  # [batch, past + sequence]
        return mask[:, -length:].logical_not()
    # [batch, heads, sequence, keys], boolean or additive
    visible = mask[:, 0] if mask.dtype == torch.bool else mask[:, 0] > torch.finfo(mask.dtype).min / 2
    if visible.shape[-2:] == (length, length):
        return ~visible.diagonal(dim1=-2, dim2=-1)  # a real token sees itself
    return ~visible.any(dim=-1)
