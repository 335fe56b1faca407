"""Works out which tokens of a forward pass are padding, without waiting for the device."""

import functools
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from moescope_hooks.adapters.transformers.patches import Patches


class PaddingFinder:
    """Padding is what the attention mask hides, and the filler that `generate()` feeds to finished rows."""

    def __init__(self) -> None:
        # `criteria`: a weak reference to the stopping criteria of the `generate()` under way.
        # `next_step`: its 2D mask and finished rows, which it knows and does not pass to the model.
        self._thread = threading.local()

    def find(self, inputs: Mapping[str, Any]) -> torch.Tensor | None:
        """Bool `[batch, sequence]` for a call of the layer stack with these arguments; None if none is."""
        if "continuous_batching" in type(inputs.get("cache")).__module__:
            raise ValueError("generate_batch() is not supported: it runs dummy tokens that no mask marks")
        mask, finished = inputs.get("attention_mask"), None
        if (next_step := getattr(self._thread, "next_step", None)) is not None:
            self._thread.next_step = None
            mask_2d, finished = next_step
            if not (isinstance(mask, torch.Tensor) and mask.ndim == 2):  # as with a static cache
                mask = mask_2d
        if isinstance(mask, Mapping):  # one mask per kind of attention; all hide the same padding
            mask = next((each for each in mask.values() if each is not None), None)

        tokens = inputs.get("input_ids") if inputs.get("inputs_embeds") is None else inputs["inputs_embeds"]
        if tokens is None:
            return None
        batch, length = tokens.shape[:2]
        padding = None if mask is None else _hidden_by(mask, length).expand(batch, length)
        # Beam search judges candidates, not rows. Assisted decoding judges its one row's draft tokens.
        if finished is not None and len(finished) == batch and (batch > 1 or length == 1):
            filler = finished.to(tokens.device)[:, None].expand(batch, length)
            padding = filler if padding is None else padding | filler.to(padding.device)
        return padding

    def watch_generate(self, model: nn.Module, patches: Patches) -> None:
        """Listens in on two steps of `generate()`, and changes the outcome of neither."""
        if hasattr(model, "_get_stopping_criteria"):
            patches.listen(model, "_get_stopping_criteria", self._watch_criteria)
            patches.listen(model, "prepare_inputs_for_generation", self._note_next_step)

    def _watch_criteria(self, criteria: Any, _: dict[str, Any]) -> Any:
        if not any(hasattr(each, "eos_token_id") for each in criteria):
            return criteria  # rows then go on with real tokens, not filler
        criteria_list: type = type(criteria)
        watched = _remembering(criteria_list)(criteria)
        self._thread.criteria = weakref.ref(watched)
        return watched

    def _note_next_step(self, inputs: Any, options: dict[str, Any]) -> Any:
        criteria = getattr(self._thread, "criteria", lambda: None)()
        finished = None
        if criteria is not None and (verdict := criteria.verdict) is not None:
            # A row stays finished, whatever its filler looks like. A lone row's draft may be rejected.
            stays = criteria.finished is not None and len(verdict) > 1
            criteria.finished = finished = criteria.finished | verdict if stays else verdict
        self._thread.next_step = (options.get("attention_mask"), finished)
        return inputs


@functools.cache
def _remembering(criteria_list: type) -> Any:
    """A subclass of transformers' `StoppingCriteriaList` that keeps its last verdict, bool `[batch]`."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.verdict = criteria_list.__call__(self, *args, **kwargs)
        return self.verdict

    members = {"__call__": call, "verdict": None, "finished": None}
    return type(criteria_list.__name__, (criteria_list,), members)


def _hidden_by(mask: Any, length: int) -> torch.Tensor:
    """Bool `[batch, length]`: the step's own tokens that the mask hides."""
    if not isinstance(mask, torch.Tensor) or mask.ndim not in (2, 4):
        raise TypeError(f"cannot tell the padding from an attention mask of type {type(mask).__name__}")
    if mask.ndim == 2:  # [batch, past + sequence]
        return mask[:, -length:] == 0
    # [batch, heads, sequence, keys], boolean or additive
    visible = mask[:, 0] if mask.dtype == torch.bool else mask[:, 0] > torch.finfo(mask.dtype).min / 2
    if visible.shape[-2:] == (length, length):
        return ~visible.diagonal(dim1=-2, dim2=-1)  # a real token sees itself
    return ~visible.any(dim=-1)
