"""The recorder: the one way in for every engine."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._C import _current_graph_task_id as backward_pass_id  # -1 outside a backward pass
from torch._C import _len_torch_dispatch_stack as dispatch_modes
from torch._guards import active_fake_mode
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

from moescope_hooks import compiled
from moescope_hooks.counting.buckets import EMPTY_BATCH, Batch, Requests
from moescope_hooks.counting.clock import END, START
from moescope_hooks.counting.step import Step
from moescope_hooks.lifecycle import Lifecycle, guarded

NO_ROWS = (None, "")
NOTHING = nullcontext()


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
    ) -> None:
        """Counts one layer's choices. Each tensor is `[tokens, top_k]`; no weights means unknown scores.

        `dropped` is true for picks that a full expert turned away. `first_token` says that these are only the
        requests' tokens from there on. Inside a step, GPU tensors must keep their values until it ends.
        """
        step = None if is_dynamo_compiling() else getattr(self._thread, "step", None)
        if step is None or dispatch_modes() or backward_pass_id() >= 0:
            self._take("add", layer, expert_ids, gate_weights, dropped, first_token)
            return
        try:  # the usual case, by the shortest way
            step.add(layer, expert_ids, gate_weights, dropped, first_token)
        except Exception as error:
            self.fail(error)

    def record_map(
        self,
        layer: int,
        routing_map: Tensor,
        gate_weights: Tensor | None = None,
        dropped: Tensor | None = None,
    ) -> None:
        """As `record`, from `[tokens, experts]` tensors. The map is non-zero where a token goes."""
        self._take("add_map", layer, routing_map, gate_weights, dropped)

    def record_expert_choice(
        self, layer: int, token_ids: Tensor, gate_weights: Tensor | None = None, *, tokens: int
    ) -> None:
        """For experts that choose from the step's `tokens` tokens. Both tensors are `[experts, capacity]`."""
        self._take("add_expert_choice", layer, token_ids, gate_weights, None, tokens)

    def record_router(
        self, layer: int, probabilities: Tensor | None = None, bias: Tensor | None = None
    ) -> None:
        """For the balance loss: probabilities `[tokens, experts]`, and the selection bias `[experts]`."""
        self._take("add_router", layer, probabilities, bias)

    @contextmanager
    def step(
        self, *, padding: Tensor | None = None, phase: str = "", requests: Requests | None = None
    ) -> Iterator[None]:
        """One forward pass of this thread, folded in one launch at its end. One that raises is not counted.

        `padding` is bool `[tokens]`, true for tokens to leave out. `requests` says whose the tokens are,
        in order, and any after them are padding. `phase` is for tokens that have none of their own.
        """
        outer = self._step, self._rows
        outer_batch = None if requests is None else self._ledger.thread_batch
        self._thread.step = None
        if requests is not None:
            _eagerly(self._describe)(requests, False, phase)
        self.begin_step(padding, phase)
        own, completed = self._step, False
        try:
            yield
            completed = True
        finally:
            if self._step is not own:
                self.fail(RuntimeError("two steps overlapped on one thread; do not await inside a step"))
                outer = None, NO_ROWS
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
        _eagerly(self._describe)(requests, all_threads, "")

    @guarded
    def begin_step(self, padding: Tensor | None = None, phase: str = "") -> None:
        if (interrupted := self._step) is not None:
            self.end_step(completed=False)
            if interrupted.is_captured:
                raise RuntimeError("a step in a CUDA graph never ended, so its replays would not be counted")
        if is_dynamo_compiling():  # which opens no step: each layer is folded at once, with these
            self._thread.rows = (None if padding is None else torch.as_tensor(padding), f"{phase}")
        elif self._recording:
            self._thread.step = step = Step(self._ledger, padding, phase)
            # Not its phase, or compiled code inside the step would be compiled again for each.
            self._thread.rows = (step.padding, "")
            if phase:
                self._ledger.announce_phase(phase)

    @guarded
    def end_step(self, *, completed: bool = True) -> None:
        step, self._thread.step, self._thread.rows = self._step, None, NO_ROWS
        if step is not None:  # compiled code may have to end a step that eager code opened
            _eagerly(self._finish)(step, completed)

    def is_timing(self) -> bool:
        """Whether the step under way is in the sample that is timed. If not, its timers can be skipped."""
        try:
            return not is_dynamo_compiling() and self._step is not None and self._step.is_timed()
        except Exception as error:
            self.fail(error)
            return False

    def start_timer(self, layer: int, expert: int | None = None) -> None:
        self._stamp(layer, expert, START)

    def stop_timer(self, layer: int, expert: int | None = None) -> None:
        self._stamp(layer, expert, END)

    @guarded
    def add_cpu_time(self, layer: int, start_ns: int, end_ns: int) -> None:
        """In place of the timers, for a layer on the CPU that was timed with `perf_counter_ns`."""
        if (step := self._step) is not None:
            step.add_cpu_time(layer, start_ns, end_ns)

    @property
    def _step(self) -> Step | None:
        return getattr(self._thread, "step", None)

    @property
    def _rows(self) -> tuple[Tensor | None, str]:
        """The padding and phase for layers that are folded at once."""
        return getattr(self._thread, "rows", NO_ROWS)

    def _take(
        self,
        call: str,
        layer: int,
        first: Tensor | None,
        second: Tensor | None = None,
        third: Tensor | None = None,
        number: int | None = None,
    ) -> None:
        """Hands a layer's tensors to that method of `Step`, from wherever the model runs."""
        if is_dynamo_compiling():
            compiled.take(
                self._key, *self._rows, call, layer, *map(compiled.as_input, (first, second, third)), number
            )
        else:
            self._add(self._step, *self._rows, call, layer, first, second, third, number)

    @guarded
    def _add(self, step: Step | None, padding: Tensor | None, phase: str, call: str, *arguments: Any) -> None:
        """Without a step, the layer is one of its own."""
        if self._recording and _is_real_pass():
            with _unobserved():
                own = step or Step(self._ledger, padding, phase or (self._step.phase if self._step else ""))
                getattr(own, call)(*arguments)
                if step is None:
                    own.finish(count=True)

    def _stamp(self, layer: int, expert: int | None, edge: int) -> None:
        try:
            step = None if is_dynamo_compiling() else getattr(self._thread, "step", None)
            if step is not None and _is_real_pass():
                with _unobserved():
                    step.stamp(layer, expert, edge)
        except Exception as error:
            self.fail(error)

    def _finish(self, step: Step, completed: bool) -> None:
        with _unobserved():
            if step.phase:
                self._ledger.announce_phase("")
            step.finish(count=completed and self._recording)

    @guarded
    def _describe(self, requests: Requests | None, all_threads: bool, phase: str) -> None:
        batch = None
        try:
            batch = None if requests is None else self._ledger.buckets.assign(requests, phase)
        except Exception as error:
            self.fail(error)
        self._switch_batch(batch, all_threads)

    @guarded
    def _switch_batch(self, batch: Batch | None, all_threads: bool) -> None:
        if not self._recording:  # graphs still fold, and must count nothing more
            batch = EMPTY_BATCH
        self._ledger.switch_batch(batch, all_threads=all_threads)


def _eagerly(function: Callable[..., None]) -> Callable[..., None]:
    return torch.compiler.disable(function) if is_dynamo_compiling() else function


def _is_real_pass() -> bool:
    """Not one that activation checkpointing runs again, or that torch.export runs on fake tensors."""
    return backward_pass_id() < 0 and not (dispatch_modes() and active_fake_mode())


def _unobserved() -> AbstractContextManager[Any]:
    """Selective checkpointing would keep our results with the model's, and hand them back in its place."""
    return _disable_current_modes() if dispatch_modes() else NOTHING
