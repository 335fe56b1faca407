"""Works out which tokens of a forward pass are padding, without waiting for the device."""

import functools
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn


class _Generation(threading.local):
    """What `generate()` knows and does not pass to the model."""

    mask: torch.Tensor | None = None  # [batch, past + sequence], before it is made 4D for a static cache
    finished: torch.Tensor | None = None  # bool [batch], as of the last token
    step_is_due: bool = False


class PaddingFinder:
    """Padding is what the attention mask hides, and the filler that `generate()` feeds to finished rows."""

    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._generation = _Generation()
        self._on_fault = on_fault

    def find(self, inputs: Mapping[str, Any]) -> torch.Tensor | None:
        """Bool `[batch, sequence]` for a call of the layer stack with these arguments; None if none is."""
        generation = self._generation
        mask, finished = inputs.get("attention_mask"), None
        if generation.step_is_due:
            generation.step_is_due = False
            finished = generation.finished
            if not (isinstance(mask, torch.Tensor) and mask.ndim == 2):
                mask = generation.mask
        if isinstance(mask, Mapping):  # one mask per kind of attention; all hide the same padding
            mask = next((each for each in mask.values() if each is not None), None)

        tokens = inputs.get("input_ids") if inputs.get("inputs_embeds") is None else inputs["inputs_embeds"]
        if tokens is None:
            return None
        batch, length = tokens.shape[:2]
        padding = None if mask is None else _hidden_by(mask, length).expand(batch, length)
        # Beam search judges candidates, not rows, and assisted decoding has one row, which ends the call.
        if finished is not None and len(finished) == batch > 1:
            filler = finished.to(tokens.device)[:, None].expand(batch, length)
            padding = filler if padding is None else padding | filler.to(padding.device)
        return padding

    def watch_generate(self, model: nn.Module, undo: ExitStack) -> None:
        """Listens in on two steps of `generate()`, and changes neither."""
        if hasattr(model, "_get_stopping_criteria"):
            _wrap(model, "_get_stopping_criteria", self._get_stopping_criteria, undo)
            _wrap(model, "prepare_inputs_for_generation", self._prepare_inputs, undo)

    def _prepare_inputs(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        inputs = original(*args, **kwargs)
        self._generation.mask = kwargs.get("attention_mask")
        self._generation.step_is_due = True
        return inputs

    def _get_stopping_criteria(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        criteria = original(*args, **kwargs)
        self._generation.finished = None
        try:
            criteria_list: type = type(criteria)
            watched = _watching(criteria_list)(criteria)
            watched.report = self._note_finished
        except Exception as error:
            self._on_fault(error)
            return criteria
        return watched

    def _note_finished(self, done: torch.Tensor) -> None:
        try:
            before = self._generation.finished
            self._generation.finished = done if before is None else before | done
        except Exception as error:
            self._on_fault(error)


@functools.cache
def _watching(criteria_list: type) -> Any:
    """A subclass of transformers' `StoppingCriteriaList` that reports each verdict."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        done = criteria_list.__call__(self, *args, **kwargs)
        self.report(done)
        return done

    return type(criteria_list.__name__, (criteria_list,), {"__call__": call})


def _wrap(model: nn.Module, name: str, wrapper: Callable[..., Any], undo: ExitStack) -> None:
    original = getattr(model, name)
    if name in vars(model):
        undo.callback(setattr, model, name, original)
    else:
        undo.callback(vars(model).pop, name, None)

    @functools.wraps(original)  # generate() inspects the signature
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(model, name, wrapped)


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
