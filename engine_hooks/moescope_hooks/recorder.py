"""The recorder: the one way in for every engine."""

import atexit
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, ParamSpec, Self, Unpack

import numpy as np
import torch
from torch import Tensor
from torch._C import _current_graph_task_id as backward_pass_id  # -1 outside a backward pass
from torch.compiler import is_dynamo_compiling

from moescope_hooks import compiled
from moescope_hooks.counting import tensors
from moescope_hooks.counting.buckets import Batch, Requests
from moescope_hooks.counting.clock import END, START
from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.ledger import CPU, Ledger
from moescope_hooks.counting.step import Step
from moescope_hooks.delivery.outbox import Outbox
from moescope_hooks.delivery.sender import Sender
from moescope_hooks.delivery.stream import Stream
from moescope_hooks.options import Options, checked_setup
from moescope_schema.window import Placement

logger = logging.getLogger("moescope")

CLOSE_TIMEOUT_S = 15.0

Arguments = ParamSpec("Arguments")


def _guarded(
    method: Callable[Concatenate["Recorder", Arguments], None],
) -> Callable[Concatenate["Recorder", Arguments], None]:
    """For methods that run inside the model's forward pass, where nothing of ours may raise."""

    @functools.wraps(method)
    def guarded(recorder: "Recorder", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            method(recorder, *args, **kwargs)
        except Exception as error:
            recorder.fail(error)

    return guarded


class Recorder:
    """Counts what the routers of any torch MoE choose, and sends it to a collector.

        with Recorder(model="mine", layers=58, experts=256, top_k=8) as recorder:
            with recorder.step():
                recorder.record(layer, expert_ids, gate_weights)

    `layers` is the number of MoE layers, or their indices. docs/hooks.md explains the options.
    Only the constructor raises. A later fault is logged once, kept in `fault`, and ends the recording.
    """

    def __init__(
        self, *, model: str, layers: int | Sequence[int], experts: int, **options: Unpack[Options]
    ) -> None:
        self.fault: Exception | None = None
        self._setup = checked_setup(model, layers, experts, options)
        self._endpoint = options.get("endpoint")
        self._recording = True
        self._warnings: set[str] = set()
        self._placement: Placement | None = None
        self._start_afresh()
        if (device := options.get("device")) is not None:
            self._ledger.counter_on(torch.empty(0, device=device).device)  # which resolves "cuda" to an index
        self._key = next(compiled.keys)
        compiled.open_recorders[self._key] = self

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
        try:  # not `_guarded`, which would add a tenth to the cost of a step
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

    @_guarded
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

    @_guarded
    def record_expert_choice(
        self, layer: int, token_ids: Tensor, gate_weights: Tensor | None = None, *, tokens: int
    ) -> None:
        """For experts that choose from the step's `tokens` tokens. Both tensors are `[experts, capacity]`."""
        picks = tensors.from_expert_choice(token_ids, gate_weights, tokens, self._setup.shape.ids)
        self.record(layer, *picks, _is_map=True)

    @_guarded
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
        outer_batch = None if requests is None else getattr(self._thread, "batch", None)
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

    @_guarded
    def set_placement(self, physical_to_logical: Any, gpus: int) -> None:
        """The expert in each slot from now on, `[layers, slots]`, with the slots grouped by GPU."""
        setup = self._setup
        experts = torch.as_tensor(physical_to_logical, device=CPU).numpy(force=True).astype(np.int32)
        if (
            experts.ndim != 2
            or len(experts) != setup.shape.layers
            or setup.shape.slots not in (0, experts.shape[1])
        ):
            expected = f"[{setup.shape.layers}, {setup.shape.slots or 'slots'}]"
            raise ValueError(f"the placement must be {expected}, not {list(experts.shape)}")
        old = self._placement
        if old and old.gpus == gpus and np.array_equal(old.physical_to_logical, experts):
            return
        placement = Placement(time.time_ns(), int(gpus), np.array(setup.layer_ids, np.uint16), experts)
        placement.check_experts(setup.shape.experts)
        self._place(placement)
        if not self._outbox.add_placement(placement):
            self.warn("some changes of placement were forgotten while the collector was away")

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        """Stops recording and delivers what is left, waiting at most `timeout_s`. It also runs at exit."""
        self._recording = False
        compiled.open_recorders.pop(self._key, None)
        self._sender.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # For adapters, whose hooks cannot hold a `with` block open.

    def describe(self, requests: Requests | None, *, all_threads: bool = False) -> None:
        """The requests of this thread's next steps, and of graph replays, until the next call."""
        _eagerly(self._describe)(requests, all_threads)

    @_guarded
    def begin_step(self, padding: Tensor | None = None, phase: str = "") -> None:
        if (interrupted := getattr(self._thread, "step", None)) is not None:
            self.end_step(completed=False)
            if interrupted.is_captured:
                raise RuntimeError("a step in a CUDA graph never ended, so its replays would not be counted")
        if padding is not None and not isinstance(padding, Tensor):
            padding = torch.as_tensor(padding, device=CPU)
        self._thread.rows = (padding, phase)
        if not is_dynamo_compiling() and self._recording:
            batch = getattr(self._thread, "batch", None) or self._shared_batch
            self._thread.step = Step(self._ledger, padding, phase, batch)

    @_guarded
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

    def warn(self, problem: str) -> None:
        """Says once, in the log and in the telemetry, that something is not recorded. The rest goes on."""
        if problem not in self._warnings:
            self._warnings.add(problem)
            logger.warning("moescope, recording %r: %s", self._setup.source.model, problem)
            self._report(problem, is_fault=False)

    def fail(self, error: Exception) -> None:
        """Ends the recording, since counts after a fault could be wrong. Earlier ones are still delivered."""
        self._recording = False
        if self.fault is None:
            self.fault = error.with_traceback(None)  # which would keep the step's tensors alive
            problem = f"{type(error).__name__}: {error}"
            model = self._setup.source.model
            logger.error("moescope stopped recording %r, and the model runs on untouched. %s", model, problem)
            self._report(problem, is_fault=True)
            self._sender.finish_soon()

    def _start_afresh(self) -> None:
        setup = self._setup
        self._thread = threading.local()  # not a subclass: torch.compile loses writes to those
        self._shared_batch: Batch | None = None
        self._ledger = Ledger(setup.shape, setup.layer_ids, setup.top_k, setup.sample_rate, self._watch)
        self._outbox = Outbox(self._ledger.buckets)
        self._sender = Sender(self._endpoint, setup.window_s, self._outbox, self.fail)
        if self._placement:
            self._place(self._placement)

    def _watch(self, counter: Counter) -> None:
        self._outbox.add_stream(Stream(self._ledger, counter, self._setup.new_source(counter.device)))
        self._sender.start()

    def _report(self, problem: str, *, is_fault: bool) -> None:
        self._outbox.report(problem, is_fault=is_fault)
        if not self._ledger.counters:  # nothing has been counted, so there is no stream to say it in
            with suppress(RuntimeError):  # no thread can be started
                self._ledger.counter_on(CPU)

    def _place(self, placement: Placement) -> None:
        self._placement = placement
        if self._setup.shape.slots:
            self._ledger.place(torch.from_numpy(placement.physical_to_logical))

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

    @_guarded
    def _describe(self, requests: Requests | None, all_threads: bool) -> None:
        batch = None
        try:
            batch = None if requests is None else self._ledger.buckets.assign(requests)
        except Exception as error:
            self.fail(error)
        self._switch_batch(batch, all_threads)

    @_guarded
    def _switch_batch(self, batch: Batch | None, all_threads: bool) -> None:
        if not self._recording:  # graphs still fold, and must count nothing more
            batch = self._ledger.buckets.assign([])
        old = self._shared_batch if all_threads else getattr(self._thread, "batch", None)
        self._ledger.announce(batch or (None if all_threads else self._shared_batch), after=old)
        if all_threads:
            self._shared_batch = batch
        else:
            self._thread.batch = batch


def _eagerly(function: Callable[..., None]) -> Callable[..., None]:
    return torch.compiler.disable(function) if is_dynamo_compiling() else function


@atexit.register
def _close_all() -> None:
    for recorder in list(compiled.open_recorders.values()):
        recorder.close()


def _restart_in_child() -> None:
    """A forked child has no sender thread, and its parent still reports what was counted before."""
    for recorder in compiled.open_recorders.values():
        recorder._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
