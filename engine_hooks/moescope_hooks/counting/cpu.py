"""Counting on the CPU."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from moescope_hooks.counting.buckets import Batch
from moescope_hooks.counting.clock import Clock, Timing
from moescope_hooks.counting.cpu_fold import fold
from moescope_hooks.counting.run import Run, Tokens
from moescope_hooks.counting.totals import NO_PICK, Reading, Shape, Totals


class CpuClock(Clock):
    def _blank(self, size: int) -> Reading:
        return np.zeros(size, np.int64)

    def _write(self, stamps: Reading, index: int) -> None:
        stamps[index] = time.perf_counter_ns()

    def _as_tensor(self, stamps: Reading) -> torch.Tensor:
        return torch.from_numpy(stamps)


class CpuCounter:
    def __init__(self, shape: Shape) -> None:
        self.device = torch.device("cpu")
        self._shape = shape
        self._flat = np.zeros(shape.size(shape.buckets), np.int64)  # unused buckets take no memory
        self._totals = shape.split(self._flat)
        self._placement = np.full((shape.layers, shape.slots), NO_PICK, np.int32)
        self._lock = threading.Lock()

    def is_capturing(self) -> bool:
        return False

    def hold(self, tensor: torch.Tensor) -> bytes:
        """A copy, which is safe from a model that reuses its buffers. It takes half of `clone`'s time."""
        tensor = tensor.contiguous()
        if type(tensor) is torch.Tensor and (address := tensor.data_ptr()):
            return ctypes.string_at(address, tensor.nbytes)
        # It may have no memory of its own. NumPy gets a clone, since what it is given cannot be resized.
        return (
            tensor.detach().flatten().clone().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
        )

    def clock(self) -> CpuClock:
        return CpuClock(self._shape)

    def announce(self, batch: Batch | None, *, after: Batch | None) -> None:
        """Nothing is queued or replayed here."""

    def description(self, batch: Batch | None) -> torch.Tensor | None:
        return batch.description if batch else None

    def place(self, physical_to_logical: torch.Tensor) -> None:
        self._placement = physical_to_logical.numpy()

    def fold(self, run: Run, tokens: Tokens, timing: Timing | None) -> None:
        with self._lock:
            fold(self._shape, self._totals, self._placement, run, tokens, timing)

    @contextmanager
    def totals(self) -> Iterator[Totals[torch.Tensor]]:
        with self._lock:
            yield self._shape.split(torch.from_numpy(self._flat))

    def read(self, buckets: Callable[[], int], *, drain: bool) -> Reading:
        with self._lock:
            return self._flat[: self._shape.size(buckets())].copy()
