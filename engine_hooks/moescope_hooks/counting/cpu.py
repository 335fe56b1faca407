"""Counting on the CPU. The model's thread only queues folds, and the sender's thread runs them."""

import ctypes
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from moescope_hooks.counting.buckets import Batch
from moescope_hooks.counting.clock import Clock, Timing
from moescope_hooks.counting.cpu_fold import fold
from moescope_hooks.counting.run import Run, Tokens, address_of
from moescope_hooks.counting.totals import CPU, NO_PICK, Reading, Shape, Totals

# Past either, the model's thread runs the oldest folds itself. A CPU serves less than this in a window.
MAX_QUEUED_FOLDS = 256
MAX_QUEUED_PICKS = 2**22
LONG_BYTES = 2**16  # of one tensor
MIN_WORDS_IN_BLOCK = 2**14
BLOCK_WORDS = 2**21  # 16 MiB: so large that NumPy asks for huge pages

_memory_at: Callable[[int], Any] = (ctypes.c_char * sys.maxsize).from_address  # a slice of it is a copy


class CpuClock(Clock):
    def _blank(self, size: int) -> Reading:
        return np.zeros(size, np.int64)

    def _write(self, stamps: Reading, index: int) -> None:
        stamps[index] = time.perf_counter_ns()

    def _as_tensor(self, stamps: Reading) -> torch.Tensor:
        return torch.from_numpy(stamps)


class CpuCounter:
    def __init__(self, shape: Shape) -> None:
        self.device = CPU
        self._shape = shape
        self._flat = np.zeros(shape.size(shape.buckets), np.int64)  # unused buckets take no memory
        self._totals = shape.split(self._flat)
        self._placement = np.full((shape.layers, shape.slots), NO_PICK, np.int32)
        self._lock = threading.Lock()  # for the totals
        self._queue_lock = threading.Lock()
        self._queue: deque[tuple[int, Callable[[], None]]] = deque()  # each fold's picks, and the fold
        self._queued_picks = 0
        self._block = np.empty(0, np.int64)  # what is left of it

    def is_capturing(self) -> bool:
        return False

    def hold(self, tensor: torch.Tensor) -> Any:
        """A copy, which is safe from a model that reuses its buffers: its bytes, or an array of its ids."""
        if not (size := tensor.nbytes):
            return b""
        if not tensor.is_contiguous():
            tensor = tensor.detach().contiguous()
        memory = _memory_at(address_of(tensor))  # after `numpy()`, the model could no longer resize it
        if size < LONG_BYTES:
            return memory[:size]  # in a third of `clone`'s time
        if tensor.dtype != torch.int64:
            return self._copy(np.ndarray((size,), np.uint8, memory), np.uint8).data
        # Ids need a byte or two of their eight. As unsigned, a negative one is huge.
        ids = np.ndarray(tensor.shape, np.uint64, memory)
        return self._copy(ids, np.min_scalar_type(largest) if (largest := ids.max()) < 2**16 else np.int64)

    def clock(self) -> CpuClock:
        return CpuClock(self._shape)

    def announce(self, batch: Batch | None, *, after: Batch | None) -> None:
        """Nothing is replayed here."""

    def announce_phase(self, bucket: int) -> None:
        """Likewise."""

    def fence(self) -> None:
        """A reading runs all queued folds anyway."""

    def description(self, batch: Batch | None) -> torch.Tensor | None:
        return batch.description if batch else None

    def place(self, physical_to_logical: torch.Tensor) -> None:
        self._placement = physical_to_logical.numpy()

    def fold(self, run: Run, tokens: Tokens, timing: Timing | None) -> None:
        if tokens.padding is not None:
            tokens = tokens._replace(padding=tokens.padding.clone())
        picks = len(run.ids) * run.shape.numel()
        work = partial(fold, self._shape, self._totals, self._placement, run, tokens, timing)
        while len(self._queue) >= MAX_QUEUED_FOLDS or self._queued_picks > MAX_QUEUED_PICKS:
            self._run_oldest()
        with self._queue_lock:
            self._queue.append((picks, work))
            self._queued_picks += picks

    @contextmanager
    def totals(self) -> Iterator[Totals[torch.Tensor]]:
        with self._lock:
            yield self._shape.split(torch.from_numpy(self._flat))

    def read(self, buckets: Callable[[], int], *, drain: bool) -> Reading:
        for _ in range(len(self._queue)):
            self._run_oldest()
        with self._lock:
            return self._flat[: self._shape.size(buckets())].copy()

    def _copy(self, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """Large copies share blocks, or page faults would be most of a long step's cost."""
        words = math.ceil(values.size * np.dtype(dtype).itemsize / 8)
        if words < MIN_WORDS_IN_BLOCK:
            return values.astype(dtype)
        with self._queue_lock:
            if len(self._block) < words:
                self._block = np.empty(max(words, BLOCK_WORDS), np.int64)
            room, self._block = self._block[:words], self._block[words:]
        copy = np.ndarray(values.shape, dtype, room)
        copy[...] = values
        return copy

    def _run_oldest(self) -> None:
        with self._lock:
            with self._queue_lock:
                if not self._queue:
                    return
                picks, work = self._queue.popleft()
                self._queued_picks -= picks
            work()
