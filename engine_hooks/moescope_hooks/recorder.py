"""The recorder: the one way in for every engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _current_graph_task_id as backward_pass_id  # -1 outside a backward pass
from torch.compiler import is_dynamo_compiling

from moescope_hooks import compiled
from moescope_hooks.counting import tensors
from moescope_hooks.counting.buckets import Batch, Requests
from moescope_hooks.counting.clock import END, START
from moescope_hooks.counting.ledger import CPU
from moescope_hooks.counting.step import Step
from moescope_hooks.lifecycle import CLOSE_TIMEOUT_S, Lifecycle, guarded

__all__ = ["CLOSE_TIMEOUT_S", "Recorder"]


class Recorder(Lifecycle):
    """Counts what the routers of any torch MoE choose, and sends it to a collector.

        with Recorder(model="mine", layers=58, experts=256, top_k=8) as recorder:
            with recorder.step():
                recorder.record(layer, expert_ids, gate_weights)

    `layers` is the number of MoE layers, or their indices. docs/hooks.md explains the options.
    Only the constructor raises. A later fault is logged once, kept in `fault`, and ends the recording.
    """

    def record(
        self,
        layer: int,
        expert_ids: Tensor,
        gate_weights: Tensor | None = None,
        dropped: Tensor | None = None,
        *,
        first_token: int | None = None,
        _is_map: bool = False,
    ) -> None:
        """Counts one layer's choices. Each tensor is `[tokens, top_k]`; no weights means unknown scores.

        `dropped` is true for picks that a full expert turned away. `first_token` says that these are only the
        requests' tokens from there on. Inside a step, GPU tensors must keep their values until it ends.
        """
        try:  # not `guarded`, which would add a tenth to the cost of a step
            if is_dynamo_compiling():
                picks = (expert_ids, compiled.detached(gate_weights), dropped)
                compiled.record(self._key, *self._rows, layer, *picks, first_token, _is_map)
            elif backward_pass_id() >= 0:  # activation checkpointing runs the layer again
                return
            elif (step := getattr(self._thread, "step", None)) is not None:
                step.add(layer, expert_ids, gate_weights, dropped, first_token, _is_map)
            else:
                self._in_a_step(Step.add, layer, expert_ids, gate_weights, dropped, first_token, _is_map)
        except Exception as error:
            self.fail(error)

    @guarded
    def record_map(
        self,
        layer: int,
        routing_map: Tensor,
        gate_weights: Tensor | None = None,
        dropped: Tensor | None = None,
    ) -> None:
        """As `record`, from `[tokens, experts]` tensors. The map is non-zero where a token goes."""
        picks = tensors.from_map(routing_map, gate_weights, dropped, self._setup.shape.ids)
        self.record(layer, *picks, _is_map=True)

    @guarded
    def record_expert_choice(
        self, layer: int, token_ids: Tensor, gate_weights: Tensor | None = None, *, tokens: int
    ) -> None:
        """For experts that choose from the step's `tokens` tokens. Both tensors are `[experts, capacity]`."""
        picks = tensors.from_expert_choice(token_ids, gate_weights, tokens, self._setup.shape.ids)
        self.record(layer, *picks, _is_map=True)

    @guarded
    def record_router(
        self, layer: int, probabilities: Tensor | None = None, bias: Tensor | None = None
    ) -> None:
        """For the balance loss: probabilities `[tokens, experts]`, and the selection bias `[experts]`."""
        if is_dynamo_compiling():
            compiled.record_router(
                self._key, *self._rows, layer, *map(compiled.detached, (probabilities, bias))
            )
        elif backward_pass_id() < 0:
            self._in_a_step(Step.add_router, layer, probabilities, bias)

    @contextmanager
    def step(
        self, *, padding: Tensor | None = None, phase: str = "", requests: Requests | None = None
    ) -> Iterator[None]:
        """One forward pass or graph replay, folded in one launch at its end. One that raises is not counted.

        `padding` is bool `[tokens]`, true for tokens to leave out. `requests` says whose the tokens are,
        in order, and any after them are padding. Without it, all the tokens are of that `phase`.
        """
        outer = getattr(self._thread, "step", None), self._rows
        outer_batch = None if requests is None else self._ledger.thread_batch
        self._thread.step = None
        if requests is not None:
            self.describe(requests)
        self.begin_step(padding, phase)
        completed = False
        try:
            yield
            completed = True
        finally:
            self.end_step(completed=completed)
            self._thread.step, self._thread.rows = outer
            if requests is not None:
                _eagerly(self._switch_batch)(outer_batch, False)

    @contextmanager
    def timed(self, layer: int, expert: int | None = None) -> Iterator[None]:
        """Times the layer's experts, or one of them, inside the step in which the layer is recorded."""
        self.start_timer(layer, expert)
        yield
        self.stop_timer(layer, expert)

    # For adapters, whose hooks cannot hold a `with` block open.

    def describe(self, requests: Requests | None, *, all_threads: bool = False) -> None:
        """The requests of this thread's next steps, and of graph replays, until the next call."""
        _eagerly(self._describe)(requests, all_threads)

    @guarded
    def begin_step(self, padding: Tensor | None = None, phase: str = "") -> None:
        if (interrupted := getattr(self._thread, "step", None)) is not None:
            self.end_step(completed=False)
            if interrupted.is_captured:
                raise RuntimeError("a step in a CUDA graph never ended, so its replays would not be counted")
        if padding is not None and not isinstance(padding, Tensor):
            padding = torch.as_tensor(padding, device=CPU)
        self._thread.rows = (padding, phase)
        if not is_dynamo_compiling() and self._recording:
            self._thread.step = Step(self._ledger, padding, phase)

    @guarded
    def end_step(self, *, completed: bool = True) -> None:
        step, self._thread.step, self._thread.rows = getattr(self._thread, "step", None), None, (None, "")
        if step is not None:  # compiled code opens no step, but may have to end one that eager code opened
            _eagerly(step.finish)(count=completed and self._recording)

    def is_timing(self) -> bool:
        """Whether the step under way is in the sample that is timed. If not, its timers can be skipped."""
        try:
            step = None if is_dynamo_compiling() else getattr(self._thread, "step", None)
            return step is not None and step.is_timed()
        except Exception as error:
            self.fail(error)
            return False

    def start_timer(self, layer: int, expert: int | None = None, *, _edge: int = START) -> None:
        try:
            step = None if is_dynamo_compiling() else getattr(self._thread, "step", None)
            if step is not None and backward_pass_id() < 0:
                step.stamp(layer, expert, _edge)
        except Exception as error:
            self.fail(error)

    def stop_timer(self, layer: int, expert: int | None = None) -> None:
        self.start_timer(layer, expert, _edge=END)

    @property
    def _rows(self) -> tuple[Tensor | None, str]:
        """The padding and phase of the step under way."""
        return getattr(self._thread, "rows", (None, ""))

    def _in_a_step(self, add: Callable[..., None], *arguments: Any) -> None:
        if (step := getattr(self._thread, "step", None)) is not None:
            add(step, *arguments)
        elif self._recording:
            with self.step(padding=self._rows[0], phase=self._rows[1]):
                if (step := self._thread.step) is not None:
                    add(step, *arguments)

    @guarded
    def _describe(self, requests: Requests | None, all_threads: bool) -> None:
        batch = None
        try:
            batch = None if requests is None else self._ledger.buckets.assign(requests)
        except Exception as error:
            self.fail(error)
        self._switch_batch(batch, all_threads)

    @guarded
    def _switch_batch(self, batch: Batch | None, all_threads: bool) -> None:
        if not self._recording:  # graphs still fold, and must count nothing more
            batch = self._ledger.buckets.assign([])
        self._ledger.switch_batch(batch, all_threads=all_threads)


def _eagerly(function: Callable[..., None]) -> Callable[..., None]:
    return torch.compiler.disable(function) if is_dynamo_compiling() else function
