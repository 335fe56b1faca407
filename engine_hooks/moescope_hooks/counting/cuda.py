"""Counting on an NVIDIA GPU. The engine's threads only queue kernels; they never wait."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from moescope_hooks.counting import kernels
from moescope_hooks.counting.counter import Run
from moescope_hooks.counting.totals import Reading, new_totals

# In eager mode each stamp costs the host a launch. A prime avoids beating with an engine's own cycles.
EAGER_STEPS_PER_TIMED_STEP = 61
READ_ATTEMPTS = 8
CU_STREAM_CAPTURE_MODE_RELAXED = 2

# A graph adds to its totals on every replay, even after the recorder is gone, so they are never freed.
_counters_in_graphs: set["CudaCounter"] = set()


class CudaClock:
    """Stamps run on a forked stream, so the model's next kernel does not queue behind them."""

    def __init__(self, layers: int, fork: torch.cuda.Stream, *, is_rehearsal: bool = False) -> None:
        self._fork = fork
        self._is_rehearsal = is_rehearsal
        self._stamps = torch.zeros((layers, 2), dtype=torch.int64, device=fork.device)

    def stamp(self, row: int, edge: int) -> None:
        self._fork.wait_stream(torch.cuda.current_stream(self._fork.device))
        with torch.cuda.device(self._fork.device), torch.cuda.stream(self._fork):
            kernels.stamp(self._stamps, row, edge)

    def finish(self) -> torch.Tensor:
        torch.cuda.current_stream(self._fork.device).wait_stream(self._fork)
        return self._stamps.zero_() if self._is_rehearsal else self._stamps


class CudaCounter:
    def __init__(self, layers: int, experts: int, device: torch.device) -> None:
        self.device = device
        if self.is_capturing():  # allocating now would break the capture
            raise RuntimeError(
                "the first step on a GPU ran inside a CUDA graph capture; "
                "run one step before the capture, or give the Recorder a device"
            )
        # This thread may be in inference mode, or allocating into the pool of torch.compile's own graphs.
        with ThreadPoolExecutor(1) as elsewhere:
            buffers = elsewhere.submit(_allocate, layers, experts, device).result()
        self._totals, self._pinned, self._no_stamps = buffers
        # torch hands streams out from a small pool for each priority, and captures graphs on the default one.
        self._stamp_stream = torch.cuda.Stream(device, priority=-1)
        self._read_stream = torch.cuda.Stream(device, priority=-1)
        for stream in (self._read_stream, torch.cuda.current_stream(device)):
            stream.wait_stream(torch.cuda.default_stream(device))  # where the buffers are zeroed
        self._eager_steps = itertools.count()

    def is_capturing(self) -> bool:
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def hold(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous()

    def clock(self) -> CudaClock | None:
        if self.is_capturing():
            return CudaClock(len(self._totals), self._stamp_stream)
        # The first step's time is mostly libraries starting up. Its stamps run only so that they compile.
        step = next(self._eager_steps)
        if step == 0 or step % EAGER_STEPS_PER_TIMED_STEP == 1:
            return CudaClock(len(self._totals), self._stamp_stream, is_rehearsal=step == 0)
        return None

    def fold(self, run: Run, padding: torch.Tensor | None, stamps: torch.Tensor | None) -> None:
        if self.is_capturing():
            _counters_in_graphs.add(self)
        with torch.cuda.device(self.device):
            # Blank stamps, so that timed and untimed steps share one compiled kernel.
            kernels.fold(self._totals, run, padding, self._no_stamps if stamps is None else stamps)

    def read(self, *, drain: bool) -> Reading:
        torch.cuda.set_device(self.device)  # or this thread would open a context on GPU 0
        _allow_waiting_during_captures()
        if drain:
            torch.cuda.synchronize(self.device)
        # A copy taken during a fold holds part of a step. Nothing would be lost, since the rest goes into
        # the next window, but two equal copies in a row keep steps whole.
        reading = self._copy()
        for _ in range(READ_ATTEMPTS):
            previous, reading = reading, self._copy()
            if np.array_equal(previous, reading):
                break
        return reading

    def _copy(self) -> Reading:
        with torch.cuda.stream(self._read_stream):
            self._pinned.copy_(self._totals, non_blocking=True)
        self._read_stream.synchronize()
        return self._pinned.numpy().copy()


def _allocate(layers: int, experts: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    """The totals, pinned memory to copy them to, and blank stamps."""
    torch.cuda.set_device(device)
    totals = new_totals(layers, experts, device)
    return totals, torch.empty_like(totals, device="cpu", pin_memory=True), totals.new_zeros((layers, 2))


def _allow_waiting_during_captures() -> None:
    """By default, a thread that waits for the GPU breaks a graph capture in any other thread."""
    mode = ctypes.c_int(CU_STREAM_CAPTURE_MODE_RELAXED)
    if status := _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode)):
        raise RuntimeError(f"cuThreadExchangeStreamCaptureMode failed with CUDA error {status}")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
