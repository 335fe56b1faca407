"""What the plugins of the serving engines share."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from moescope_hooks.adapters.engine_settings import tenant_of, with_overrides
from moescope_hooks.recorder import Recorder

Rows = Iterable[tuple[int, str, str]]  # each request's tokens, phase and id, in the order of the batch


class EngineTap:
    """Feeds a Recorder from an engine that replays CUDA graphs. Only its constructor raises.

    The engine's Python knows the requests of each step, but the layers' Python runs only in eager mode and in
    captures. So the two meet on the device: `serving` describes the batch, and the layers' fold reads that.
    Outside `serving` the batch is empty, which leaves out warm-up, profile and idle runs of any kind.
    """

    def __init__(self, *, layers: Sequence[int], fold_each_layer: bool = False, **options: Any) -> None:
        """`layers` are in the order they run. If a pass may run only some, it needs `fold_each_layer`."""
        self.recorder = Recorder(layers=layers, **with_overrides(options))
        self._last_layers = set(layers if fold_each_layer else layers[-1:])
        self._thread = threading.local()
        self.recorder.describe([], all_threads=True)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For a plugin's own code, which must never stop the engine."""
        try:
            yield
        except Exception as error:
            self.recorder.fail(error)

    @contextmanager
    def serving(self, rows: Rows) -> Iterator[None]:
        self.begin_serving(rows)
        completed = False
        try:
            yield
            completed = True
        finally:
            self.end_serving(completed=completed)

    def begin_serving(self, rows: Rows) -> None:
        self._end_step(completed=False)
        requests = ((tokens, phase, tenant_of(request), request) for tokens, phase, request in rows)
        self.recorder.describe(requests, all_threads=True)

    def end_serving(self, *, completed: bool = True) -> None:
        self._end_step(completed=completed)  # if the pass stopped short of the last layer
        self.recorder.describe([], all_threads=True)

    def enter(self, layer: int, first_token: int = 0, whole_graph: bool = False) -> None:
        """Before a layer, whose rows are the batch's from `first_token` on.

        `whole_graph` promises that a capture under way lasts until the last layer. Only then can layers be
        timed in it: the clock's stream must join the graph before the capture ends.
        """
        thread = self._thread
        thread.first_token = first_token
        if is_dynamo_compiling():  # where each layer is folded at once
            return
        entered = getattr(thread, "entered", None)
        if entered is None or (layer, first_token) in entered:
            thread.entered = entered = set()
            self.recorder.begin_step()
            thread.is_timed = (whole_graph or not _is_capturing()) and self.recorder.is_timing()
        entered.add((layer, first_token))
        if thread.is_timed:
            self.recorder.start_timer(layer)

    def routed(
        self, layer: int, ids: torch.Tensor, gates: torch.Tensor | None = None, reused: bool = False
    ) -> None:
        """`reused` says that the engine overwrites these tensors before the last layer."""
        if reused and not is_dynamo_compiling():
            with self.guard():
                ids, gates = ids.clone(), None if gates is None else gates.clone()
        self.recorder.record(layer, ids, gates, first_token=getattr(self._thread, "first_token", 0))

    def leave(self, layer: int) -> None:
        """The fold follows the last layer at once, so that it lands in the same graph, or piece of one."""
        if is_dynamo_compiling():
            return
        if getattr(self._thread, "is_timed", False):
            self.recorder.stop_timer(layer)
        if layer in self._last_layers:
            self._end_step(completed=True)

    def _end_step(self, *, completed: bool) -> None:
        self._thread.entered = None
        self.recorder.end_step(completed=completed)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
