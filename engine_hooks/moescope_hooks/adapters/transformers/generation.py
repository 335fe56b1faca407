"""Follows `generate()`, which knows more about each forward pass than it tells the model."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from moescope_hooks.adapters.transformers.patches import Patches


class NextPass(NamedTuple):
    mask: torch.Tensor | None  # [batch, past + sequence]; with a static cache the model gets a 4D one
    finished: torch.Tensor | None  # bool [batch]: rows that are fed filler
    phase: str  # "" if the inputs were prepared outside generate()


class Generation:
    """One call of `generate()`. Its stopping criteria hold it, so it ends when the call does."""

    def __init__(self, pads_finished_rows: bool) -> None:
        self.phase = "prefill"
        self.verdict: torch.Tensor | None = None  # the criteria's last, bool [batch]
        self._pads_finished_rows = pads_finished_rows
        self._finished: torch.Tensor | None = None

    def finished_rows(self) -> torch.Tensor | None:
        if self._pads_finished_rows and (verdict := self.verdict) is not None:
            # A row stays finished, whatever its filler looks like. A lone row's draft may be rejected.
            before = self._finished
            self._finished = before | verdict if before is not None and len(verdict) > 1 else verdict
        return self._finished


class GenerationWatcher:
    """Listens in on three steps of `generate()`, and changes the outcome of none.

    `on_prepared` gets the tokens and phase of each pass in eager code, before a compiled pass starts.
    """

    def __init__(self, on_prepared: Callable[[torch.Tensor, str], None]) -> None:
        self._on_prepared = on_prepared
        # `generations`: weak references, innermost last, since a model may draft for itself. `next_pass`.
        self._thread = threading.local()

    def watch(self, model: nn.Module, patches: Patches) -> None:
        # Of the class, since the wrappers of PEFT and torch.compile pass on the model's attributes.
        if not hasattr(type(model), "_get_stopping_criteria"):
            return
        prefix = "decoder_" if getattr(model.config, "is_encoder_decoder", False) else ""
        prepared = functools.partial(self._prepared, prefix)
        listen_to_preparing = functools.partial(
            patches.listen, model, "prepare_inputs_for_generation", prepared
        )

        def started(criteria: Any, _: dict[str, Any]) -> Any:
            listen_to_preparing()  # again, since PEFT's prompt tuning replaces that method for each call
            return self._started(criteria)

        listen_to_preparing()
        patches.listen(model, "_get_stopping_criteria", started)
        patches.listen(model, "_update_model_kwargs_for_generation", self._yielded)

    def take_next_pass(self) -> NextPass | None:
        next_pass: NextPass | None = getattr(self._thread, "next_pass", None)
        if next_pass is not None:  # a needless write would make compiled code compile again
            self._thread.next_pass = None
        return next_pass

    def _under_way(self) -> list[Generation]:
        return [each for ref in getattr(self._thread, "generations", ()) if (each := ref())]

    def _started(self, criteria: Any) -> Any:
        criteria_list: type = type(criteria)
        watched = _reporting(criteria_list)(criteria)
        # Without an end token, rows that stop go on with real tokens.
        watched.generation = Generation(any(hasattr(each, "eos_token_id") for each in criteria))
        self._thread.generations = [weakref.ref(each) for each in (*self._under_way(), watched.generation)]
        return watched

    def _prepared(self, prefix: str, inputs: Any, options: dict[str, Any]) -> Any:
        finished, phase = None, ""
        if generations := self._under_way():
            finished, phase = generations[-1].finished_rows(), generations[-1].phase
            if (tokens := tokens_of(inputs, prefix)) is not None:
                self._on_prepared(tokens, phase)
        self._thread.next_pass = NextPass(options.get(f"{prefix}attention_mask"), finished, phase)
        return inputs

    def _yielded(self, model_kwargs: Any, _: dict[str, Any]) -> Any:
        """This follows each pass that yields a token, and not the earlier chunks of a prompt."""
        if generations := self._under_way():
            generations[-1].phase = "decode"
        return model_kwargs


def tokens_of(inputs: Any, prefix: str = "") -> torch.Tensor | None:
    """A call's ids or embeddings, `[batch, sequence, ...]`."""
    tokens: torch.Tensor | None = inputs.get(f"{prefix}inputs_embeds")
    return inputs.get(f"{prefix}input_ids") if tokens is None else tokens


@functools.cache
def _reporting(criteria_list: type) -> Any:
    """A subclass of transformers' `StoppingCriteriaList` that leaves each verdict with its `generation`."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.generation.verdict = verdict = criteria_list.__call__(self, *args, **kwargs)
        return verdict

    return type(criteria_list.__name__, (criteria_list,), {"__call__": call})
