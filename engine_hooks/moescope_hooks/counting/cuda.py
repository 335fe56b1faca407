"""Counting on an NVIDIA GPU. The engine's threads only queue work; they never wait."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch

from moescope_hooks.counting import kernels
from moescope_hooks.counting.buckets import Batch
from moescope_hooks.counting.clock import Clock, Timing
from moescope_hooks.counting.run import Run, Tokens
from moescope_hooks.counting.totals import EAGER, NO_PICK, TIMED_GRAPH, UNTIMED_GRAPH, Reading, Shape, Totals

# In eager mode each stamp costs the host a launch. A prime avoids beating with an engine's own cycles.
EAGER_STEPS_PER_TIMED_STEP = 61
MAX_GRAPH_TOKENS = 2**18
READ_ATTEMPTS = 3
CU_STREAM_CAPTURE_MODE_RELAXED = 2

_counters: weakref.WeakSet["CudaCounter"] = weakref.WeakSet()
# A graph adds to its totals on every replay, even after the recorder is gone. And a forked child would
# abort if it freed its parent's pinned memory.
_never_freed: set["CudaCounter"] = set()
os.register_at_fork(after_in_child=lambda: _never_freed.update(_counters))


class CudaClock(Clock):
    """Stamps run on a forked stream, so the model's next kernel does not queue behind them."""

    def __init__(
        self, shape: Shape, device: torch.device, fork: torch.cuda.Stream, is_rehearsal: bool
    ) -> None:
        self._is_rehearsal = is_rehearsal
        self._device = device
        self._fork = fork
        super().__init__(shape)

    def finish(self) -> Timing | None:
        timing = super().finish()
        return None if self._is_rehearsal else timing

    def _blank(self, size: int) -> torch.Tensor:
        return torch.zeros(size, dtype=torch.int64, device=self._device)

    def _write(self, stamps: torch.Tensor, index: int) -> None:
        self._fork.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.device(self._device), torch.cuda.stream(self._fork):
            kernels.stamp(stamps, index)

    def _as_tensor(self, stamps: torch.Tensor) -> torch.Tensor:
        torch.cuda.current_stream(self._device).wait_stream(self._fork)
        return stamps


class CudaCounter:
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.device = device
        self._shape = shape
        if self.is_capturing():  # allocating now would break the capture
            raise RuntimeError(
                "the first step on a GPU ran inside a CUDA graph capture; "
                "run one step before the capture, or give the Recorder a device"
            )
        # This thread may be in inference mode, or allocating into the pool of torch.compile's own graphs.
        _on_another_thread(self._allocate)
        _counters.add(self)
        # torch hands streams out from a small pool for each priority, and captures graphs on the default one.
        self._stamp_stream = torch.cuda.Stream(device, priority=-1)
        self._read_stream = torch.cuda.Stream(device, priority=-1)
        for stream in (self._read_stream, torch.cuda.current_stream(device)):
            stream.wait_stream(torch.cuda.default_stream(device))  # where the buffers are filled
        self._has_rehearsed = self._has_graphs = False
        self._untimed_steps_left = 0
        self._fences: dict[torch.cuda.Stream, torch.cuda.Event] = {}

    def _allocate(self) -> None:
        torch.cuda.set_device(self.device)
        shape = self._shape
        self._flat = torch.zeros(shape.size(shape.buckets), dtype=torch.int64, device=self.device)
        self._totals = shape.split(self._flat)
        self._pinned = _pinned(torch.empty_like(self._flat, device="cpu"))
        self._placement = self._flat.new_full((shape.layers, shape.slots), NO_PICK, dtype=torch.int32)
        self._graph_description = self._flat.new_full((1 + MAX_GRAPH_TOKENS,), -1, dtype=torch.int32)
        # Blanks, so that all steps share one compiled kernel.
        self._no_description = self._graph_description[:1].clone()
        self._no_stamps = self._flat.new_zeros((shape.layers, 2))

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def hold(self, tensor: torch.Tensor) -> torch.Tensor:
        """A slice of a few columns is copied, since holding it would hold all the others."""
        row_stride, column_stride = tensor.stride()
        is_compact = column_stride == 1 and row_stride <= 2 * tensor.shape[1]
        return tensor if is_compact else tensor.detach().contiguous()

    def clock(self) -> CudaClock | None:
        is_rehearsal = False
        if not self.is_capturing():
            if self._untimed_steps_left > 0:
                self._untimed_steps_left -= 1
                return None
            # The first step's time is mostly libraries starting up. Its stamps run only so that they compile.
            is_rehearsal, self._has_rehearsed = not self._has_rehearsed, True
            self._untimed_steps_left = 0 if is_rehearsal else EAGER_STEPS_PER_TIMED_STEP - 1
        return CudaClock(self._shape, self.device, self._stamp_stream, is_rehearsal)

    def announce(self, batch: Batch | None, *, after: Batch | None) -> None:
        if self.is_capturing():  # nothing runs now, and a replay has a batch of its own
            return
        if after and after.borrowed:
            self.fence()
        if batch and batch.tokens:
            description = _pinned(batch.description[: len(self._graph_description)])
            self._graph_description[: len(description)].copy_(description, non_blocking=True)
        else:
            self._graph_description[:1].fill_(0 if batch else -1)

    def announce_phase(self, bucket: int) -> None:
        if self._has_graphs and not self.is_capturing():
            self._graph_description[:1].fill_(-1 - bucket)

    def fence(self) -> None:
        if not self.is_capturing():
            stream = torch.cuda.current_stream(self.device)
            self._fences[stream] = stream.record_event()

    def description(self, batch: Batch | None) -> torch.Tensor | None:
        if self.is_capturing():
            return self._graph_description
        # A copy of its own, since another thread may announce a batch before this step's fold runs.
        return _pinned(batch.description).to(self.device, non_blocking=True) if batch else None

    def place(self, physical_to_logical: torch.Tensor) -> None:
        if self.is_capturing():
            raise RuntimeError("the placement changed inside a CUDA graph capture")
        self._placement.copy_(_pinned(physical_to_logical), non_blocking=True)

    def fold(self, run: Run, tokens: Tokens, timing: Timing | None) -> None:
        lane = EAGER
        if tokens.description is None:
            tokens = tokens._replace(description=self._no_description)
        elif tokens.description is self._graph_description:
            lane, self._has_graphs = TIMED_GRAPH if timing else UNTIMED_GRAPH, True
            _never_freed.add(self)
            if run.first_token + run.shape[0] > MAX_GRAPH_TOKENS:
                raise ValueError(f"a CUDA graph may hold at most {MAX_GRAPH_TOKENS} tokens")
        stamps = timing.stamps if timing else self._no_stamps
        with torch.cuda.device(self.device):
            kernels.fold(self._shape, self._totals, self._placement, run, tokens, stamps, lane)

    def totals(self) -> AbstractContextManager[Totals[torch.Tensor]]:
        if self.is_capturing():
            _never_freed.add(self)
        return nullcontext(self._totals)

    def read(self, buckets: Callable[[], int], *, drain: bool) -> Reading:
        torch.cuda.set_device(self.device)  # or this thread would open a context on GPU 0
        _allow_waiting_during_captures()
        self._untimed_steps_left = 0  # so that each window has a timed eager step
        if drain:
            torch.cuda.synchronize(self.device)
        for fence in list(self._fences.values()):
            self._read_stream.wait_event(fence)
        # A copy taken during a fold holds part of a step. Nothing would be lost, since the rest goes into
        # the next window, but two equal copies in a row keep steps whole.
        reading = self._copy(buckets()).copy()
        for _ in range(READ_ATTEMPTS):
            if np.array_equal(reading, latest := self._copy(buckets())):
                break
            reading = latest.copy()
        return reading

    def _copy(self, buckets: int) -> Reading:
        size = self._shape.size(buckets)
        with torch.cuda.stream(self._read_stream):
            self._pinned[:size].copy_(self._flat[:size], non_blocking=True)
        self._read_stream.synchronize()
        return self._pinned[:size].numpy()


def _on_another_thread(work: Callable[[], None]) -> None:
    """Not in an executor, which takes no work once the main thread has returned."""
    done: Future[None] = Future()

    def run() -> None:
        try:
            work()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=run).start()
    done.result()


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that the GPU fetches when it gets there. torch does not reuse the memory before then."""
    return tensor.pin_memory()


def _allow_waiting_during_captures() -> None:
    """By default, a thread that waits for the GPU breaks a graph capture in any other thread."""
    mode = ctypes.c_int(CU_STREAM_CAPTURE_MODE_RELAXED)
    if status := _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode)):
        raise RuntimeError(f"cuThreadExchangeStreamCaptureMode failed with CUDA error {status}")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
