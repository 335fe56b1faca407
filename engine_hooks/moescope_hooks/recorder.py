"""The recorder: the one way in for every engine."""

import atexit
import functools
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Concatenate, ParamSpec, Self

import torch
from torch.compiler import is_dynamo_compiling

from moescope_hooks.counting.counter import END, START, Counter
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.counting.step import Step
from moescope_hooks.delivery.exporter import logs_url
from moescope_hooks.delivery.sender import Sender
from moescope_hooks.delivery.stream import Labels, Stream

logger = logging.getLogger("moescope")

CLOSE_TIMEOUT_S = 15.0
MAX_WINDOW_S = 86_400
CPU = torch.device("cpu")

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

    Only the constructor raises. A later fault is logged once, kept in `fault`, and ends the recording.

    Args:
        model: The name to store the routing under.
        layers: The number of MoE layers, or their indices if they are not 0, 1, 2...
        experts: Routed experts per layer.
        top_k: Picks per token. If given, `record` checks it.
        endpoint: The collector. Defaults to `MOESCOPE_URL`, the `OTEL_*` endpoint, then this machine.
        window_s: Seconds between windows.
        gpu_id: This GPU's number in the fleet. Defaults to its device index.
        device: Sets that device up now, which is needed only if its first step is a graph capture.
    """

    def __init__(
        self,
        *,
        model: str,
        layers: int | Sequence[int],
        experts: int,
        top_k: int | None = None,
        endpoint: str | None = None,
        window_s: float = 10.0,
        gpu_id: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if not 0 < window_s <= MAX_WINDOW_S:
            raise ValueError(f"window_s must be above 0 and at most {MAX_WINDOW_S} seconds, not {window_s}")
        layer_ids = range(layers) if isinstance(layers, int | Integral) else layers
        self._labels = Labels.checked(model, layer_ids, experts, top_k, gpu_id)
        self._rows = {layer: row for row, layer in enumerate(self._labels.layer_ids)}
        self._top_k = top_k
        self._url = logs_url(endpoint)
        self._window_s = float(window_s)
        self._recording = True
        self.fault: Exception | None = None
        self._start_afresh()
        # The empty tensor resolves "cuda" to an index.
        self._default_device = CPU if device is None else torch.empty(0, device=device).device
        if device is not None:
            self._counter_on(self._default_device)
        self._key = next(_keys)
        _open_recorders[self._key] = self

    @_guarded
    def record(self, layer: int, expert_ids: torch.Tensor, gate_weights: torch.Tensor | None = None) -> None:
        """Counts one layer's choices. Both tensors are `[tokens, top_k]`; no weights means unknown scores.

        Ids outside `[0, experts)` are not counted. Inside a step, GPU tensors are read when the step ends
        and must keep their values until then. Outside one, the layer is folded at once.
        """
        if is_dynamo_compiling():
            gate_weights = None if gate_weights is None else gate_weights.detach()
            _record_compiled(self._key, layer, expert_ids, gate_weights, self._padding)
            return
        if not self._recording:
            return
        if (step := self._step) is None:
            with self.step(padding=self._padding):
                self.record(layer, expert_ids, gate_weights)
            return
        if not isinstance(expert_ids, torch.Tensor):  # a list or a NumPy array
            expert_ids = torch.as_tensor(expert_ids, device=CPU)
        if gate_weights is not None and not isinstance(gate_weights, torch.Tensor):
            gate_weights = torch.as_tensor(gate_weights, device=expert_ids.device)
        if expert_ids.ndim > 2:  # [batch, sequence, top_k]
            expert_ids = expert_ids.flatten(0, -2)
            gate_weights = None if gate_weights is None else gate_weights.flatten(0, -2)
        counter = self._counter_on(expert_ids.device)
        step.add(counter, self._row(layer), expert_ids, gate_weights)
        self._layer_counters[layer] = counter

    @contextmanager
    def step(self, *, padding: torch.Tensor | None = None) -> Iterator[None]:
        """One forward pass, folded in one launch at its end. A pass that raises is not counted.

        `padding` is bool `[tokens]` or `[batch, sequence]`, true for the tokens to leave out.
        """
        outer = self._step, self._padding
        self._thread.step = None
        self.begin_step(padding)
        completed = False
        try:
            yield
            completed = True
        finally:
            self.end_step(completed=completed)
            self._thread.step, self._thread.padding = outer

    @contextmanager
    def timed(self, layer: int) -> Iterator[None]:
        """Times the layer's experts. Use it inside the step in which the layer is recorded."""
        self.start_timer(layer)
        yield
        self.stop_timer(layer)

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        """Stops recording and delivers what is left, waiting at most `timeout_s`. It also runs at exit."""
        self._recording = False
        _open_recorders.pop(self._key, None)
        self._sender.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # For adapters, whose hooks cannot hold a `with` block open.

    @_guarded
    def begin_step(self, padding: torch.Tensor | None = None) -> None:
        if self._step is not None:  # it was interrupted
            self.end_step(completed=False)
        if padding is not None and not isinstance(padding, torch.Tensor):
            padding = torch.as_tensor(padding, device=CPU)
        self._thread.padding = padding
        if not is_dynamo_compiling() and self._recording:
            capturing = any(counter.is_capturing() for counter in self._counters.values())
            self._thread.step = Step(padding, self._top_k, capturing)

    @_guarded
    def end_step(self, *, completed: bool = True) -> None:
        step, self._thread.step, self._thread.padding = self._step, None, None
        if step is not None:
            # Compiled code opens no step, but may have to end one that eager code opened.
            (torch.compiler.disable(self._finish) if is_dynamo_compiling() else self._finish)(step, completed)

    def start_timer(self, layer: int) -> None:
        self._stamp(layer, START)

    def stop_timer(self, layer: int) -> None:
        self._stamp(layer, END)

    def fail(self, error: Exception) -> None:
        """Ends the recording, since counts after a fault could be wrong. Earlier ones are still delivered."""
        self._recording = False
        if self.fault is None:
            # Without its traceback, which would keep the step's tensors alive.
            self.fault = error.with_traceback(None)
            logger.error(
                "moescope stopped recording %r, and the model runs on untouched. %s: %s",
                self._labels.model,
                type(error).__name__,
                error,
            )

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._thread = threading.local()  # not a subclass: torch.compile loses writes to those
        self._counters: dict[torch.device, Counter] = {}
        self._layer_counters: dict[int, Counter] = {}  # where each layer last ran
        self._sender = Sender(self._url, self._window_s, self.fail)

    @property
    def _step(self) -> Step | None:
        return getattr(self._thread, "step", None)

    @property
    def _padding(self) -> torch.Tensor | None:
        return getattr(self._thread, "padding", None)

    def _finish(self, step: Step, completed: bool) -> None:
        if step.runs:
            self._labels.top_k = step.runs[0][1].ids[0].shape[1]
        step.finish(count=completed and self._recording)

    @_guarded
    def _stamp(self, layer: int, edge: int) -> None:
        if not is_dynamo_compiling() and self._recording and (step := self._step) is not None:
            counter = self._layer_counters.get(layer) or self._counter_on(self._default_device)
            step.stamp(counter, self._row(layer), edge)

    def _row(self, layer: int) -> int:
        if (row := self._rows.get(layer)) is None:
            raise ValueError(f"layer {layer!r} is not one of this recorder's layers, {list(self._rows)}")
        return row

    def _counter_on(self, device: torch.device) -> Counter:
        if counter := self._counters.get(device):
            return counter
        with self._lock:
            if device not in self._counters:
                counter = _new_counter(len(self._rows), self._labels.experts, device)
                self._sender.watch(Stream(self._labels, counter))
                self._counters = {**self._counters, device: counter}  # other threads may be iterating
            return self._counters[device]


def _new_counter(layers: int, experts: int, device: torch.device) -> Counter:
    if device.type == "cpu":
        return CpuCounter(layers, experts)
    if device.type == "cuda" and torch.version.hip is None:
        from moescope_hooks.counting.cuda import CudaCounter  # CPU builds of torch come without Triton

        return CudaCounter(layers, experts, device)
    raise ValueError(f"only CPUs and NVIDIA GPUs are supported, not this {device.type} device")


_open_recorders: dict[int, Recorder] = {}
_keys = itertools.count()


@torch.library.custom_op("moescope::record", mutates_args=())
def _record_compiled(
    key: int, layer: int, ids: torch.Tensor, gates: torch.Tensor | None, padding: torch.Tensor | None
) -> None:
    """Opaque to torch.compile. Compiled code reuses its buffers, so each layer is folded at once."""
    if recorder := _open_recorders.get(key):
        with recorder.step(padding=padding):
            recorder.record(layer, ids, gates)


_record_compiled.register_fake(lambda *_: None)
torch.fx.node.has_side_effect(torch.ops.moescope.record.default)  # or it is removed as dead code


@atexit.register
def _close_all() -> None:
    for recorder in list(_open_recorders.values()):
        recorder.close()


def _restart_in_child() -> None:
    """A forked child has no sender thread, and its parent still reports what was counted before."""
    for recorder in _open_recorders.values():
        recorder._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
