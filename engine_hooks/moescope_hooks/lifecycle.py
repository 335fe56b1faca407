"""A recorder's life, from its options to its last window: set-up, faults, placement, fork and exit."""

import atexit
import functools
import itertools
import logging
import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import numpy as np
import torch

from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.counting.ledger import Ledger
from moescope_hooks.counting.totals import CPU
from moescope_hooks.delivery.outbox import Outbox
from moescope_hooks.delivery.sender import Sender
from moescope_hooks.delivery.stream import Stream
from moescope_hooks.options import Options, checked_setup
from moescope_schema.window import Placement

logger = logging.getLogger("moescope")

CLOSE_TIMEOUT_S = 15.0

Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner", bound="Lifecycle")

open_recorders: dict[int, Any] = {}  # by a number, which is all that a compiled operator can be given
_keys = itertools.count()


def guarded(
    method: Callable[Concatenate[Owner, Arguments], None],
) -> Callable[Concatenate[Owner, Arguments], None]:
    """For methods that run inside the model's forward pass, where nothing of ours may raise."""

    @functools.wraps(method)
    def method_with_guard(recorder: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            method(recorder, *args, **kwargs)
        except Exception as error:
            recorder.fail(error)

    return method_with_guard


class Lifecycle:
    def __init__(
        self, *, model: str, layers: int | Sequence[int], experts: int, **options: Unpack[Options]
    ) -> None:
        self.fault: Exception | None = None
        self._setup = checked_setup(model, layers, experts, options)
        self._endpoint = options.get("endpoint")
        self._recording = True
        self._warnings: set[str] = set()
        self._placement: Placement | None = None
        self._announced: Placement | None = None
        self._start_afresh()
        if (device := options.get("device")) is not None:
            self._ledger.counter_on(torch.empty(0, device=device).device)  # which resolves "cuda" to an index
        self._key = next(_keys)
        open_recorders[self._key] = self

    @guarded
    def set_placement(self, physical_to_logical: Any, gpus: int, *, announce: bool = True) -> None:
        """The expert in each slot from now on, `[layers, slots]`, with the slots grouped by GPU.

        Without `announce` it maps ids but is not sent: another rank sends it, or more changes are to come.
        """
        setup = self._setup
        experts = torch.as_tensor(physical_to_logical, device=CPU).numpy(force=True).astype(np.int32)
        if (
            experts.ndim != 2
            or len(experts) != setup.shape.layers
            or setup.shape.slots not in (0, experts.shape[1])
        ):
            expected = f"[{setup.shape.layers}, {setup.shape.slots or 'slots'}]"
            raise ValueError(f"the placement must be {expected}, not {list(experts.shape)}")
        placement = self._placement
        if not (
            placement and placement.gpus == gpus and np.array_equal(placement.physical_to_logical, experts)
        ):
            placement = Placement(time.time_ns(), int(gpus), np.array(setup.layer_ids, np.uint16), experts)
            placement.check_experts(setup.shape.experts)
            self._place(placement)
        if announce and placement is not self._announced:
            self._announced = placement
            if not self._outbox.add_placement(placement):
                self.warn("some changes of placement were forgotten while the collector was away")
            self._start_sending()

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        """Stops recording and delivers what is left, waiting at most `timeout_s`. It also runs at exit."""
        self._recording = False
        open_recorders.pop(self._key, None)
        self._sender.close(timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        self._thread.step = None  # or code compiled before the first step would compile again after it
        self._ledger = Ledger(setup.shape, setup.layer_ids, setup.top_k, setup.sample_rate, self._watch)
        self._outbox = Outbox(
            self._ledger.buckets, Stream(self._ledger, CpuCounter(setup.shape), setup.new_source(CPU))
        )
        self._sender = Sender(self._endpoint, setup.window_s, self._outbox, self.fail)
        if self._placement:
            self._place(self._placement)

    def _watch(self, counter: Counter) -> None:
        self._outbox.add_stream(Stream(self._ledger, counter, self._setup.new_source(counter.device)))
        self._start_sending()

    def _start_sending(self) -> None:
        self._sender.start()
        _close_when_child_exits(os.getpid())

    def _report(self, problem: str, *, is_fault: bool) -> None:
        self._outbox.report(problem, is_fault=is_fault)
        with suppress(RuntimeError):  # no thread can be started, or the GPU has failed
            self._start_sending()
            for counter in self._ledger.counters.values():
                counter.fence()

    def _place(self, placement: Placement) -> None:
        self._placement = placement
        if self._setup.shape.slots:
            self._ledger.place(torch.from_numpy(placement.physical_to_logical))


@atexit.register
def _close_all() -> None:
    for recorder in list(open_recorders.values()):
        recorder.close()


@functools.cache
def _close_when_child_exits(_process: int) -> None:
    """A child of `multiprocessing` skips atexit. It starts by clearing these too, so this comes late."""
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def _restart_in_child() -> None:
    """A forked child has no sender thread, and its parent still reports what was counted before."""
    for recorder in open_recorders.values():
        recorder._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
