"""Everything that one recorder has counted, over all the devices that its layers run on."""

import threading
from collections.abc import Callable, Sequence

import torch

from moescope_hooks.counting.buckets import Batch, BucketTable, phase_bucket
from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.counting.totals import CPU, Shape


class Ledger:
    def __init__(
        self,
        shape: Shape,
        layer_ids: Sequence[int],
        top_k: int | None,
        sample_rate: float,
        on_new_counter: Callable[[Counter], None],
    ) -> None:
        self.shape = shape
        self.rows = {layer: row for row, layer in enumerate(layer_ids)}
        self.declared_top_k = top_k
        self.top_k = top_k or 0  # 0 until it is seen, and for routing maps
        self.buckets = BucketTable(shape.buckets, sample_rate)
        self.counters: dict[torch.device, Counter] = {}
        self.row_counters: dict[int, Counter] = {}  # where each layer last ran
        self._on_new_counter = on_new_counter
        self._lock = threading.Lock()
        self.shared_batch: Batch | None = None  # for threads without one of their own
        self._thread = threading.local()
        self._placement: torch.Tensor | None = None

    def row(self, layer: int) -> int:
        if (row := self.rows.get(layer)) is None:
            raise ValueError(f"layer {layer!r} is not one of this recorder's layers, {list(self.rows)}")
        return row

    def counter_on(self, device: torch.device) -> Counter:
        if counter := self.counters.get(device):
            return counter
        with self._lock:
            if device not in self.counters:
                counter = _new_counter(self.shape, device)
                counter.announce(self.thread_batch or self.shared_batch, after=None)
                if self._placement is not None:
                    counter.place(self._placement)
                self._on_new_counter(counter)
                self.counters = {**self.counters, device: counter}  # other threads may be iterating
            return self.counters[device]

    def likely_counter(self, row: int) -> Counter | None:
        """For a timer that starts before its layer is recorded. A GPU's first step is not timed anyway."""
        if counter := self.row_counters.get(row) or next(reversed(self.counters.values()), None):
            return counter
        return None if torch.cuda.is_initialized() else self.counter_on(CPU)

    def is_capturing(self) -> bool:
        return any(counter.is_capturing() for counter in self.counters.values())

    @property
    def thread_batch(self) -> Batch | None:
        return getattr(self._thread, "batch", None)

    def switch_batch(self, batch: Batch | None, *, all_threads: bool) -> None:
        with self._lock:
            old = self.shared_batch if all_threads else self.thread_batch
            # The devices hear first: the old batch's buckets may be reused as soon as nothing refers to it.
            for counter in self.counters.values():
                counter.announce(batch if all_threads else batch or self.shared_batch, after=old)
            if all_threads:
                self.shared_batch = batch
            else:
                self._thread.batch = batch

    def announce_phase(self, phase: str) -> None:
        if not (self.thread_batch or self.shared_batch):
            for counter in self.counters.values():
                counter.announce_phase(phase_bucket(phase))

    def place(self, physical_to_logical: torch.Tensor) -> None:
        with self._lock:
            self._placement = physical_to_logical
            for counter in self.counters.values():
                counter.place(physical_to_logical)

    def check_placed(self) -> None:
        if self.shape.slots and self._placement is None:
            raise RuntimeError(
                "the ids are physical slots, so set_placement() must come before the first step"
            )


def _new_counter(shape: Shape, device: torch.device) -> Counter:
    if device.type == "cpu":
        return CpuCounter(shape)
    if device.type == "cuda" and torch.version.hip is None:
        from moescope_hooks.counting.cuda import CudaCounter  # CPU builds of torch come without Triton

        return CudaCounter(shape, device)
    raise ValueError(f"only CPUs and NVIDIA GPUs are supported, not this {device.type} device")
