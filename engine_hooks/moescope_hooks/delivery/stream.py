"""Cuts one device's running totals into numbered windows."""

import operator
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from moescope_hooks.counting.counter import Counter
from moescope_hooks.counting.totals import (
    GATE_SCALE,
    STEPS,
    TIME_NS,
    TIMED_STEPS,
    UNGATED_STEPS,
    Reading,
    split,
)
from moescope_schema.window import Bucket, Source, Window, check_layer_ids, check_range, check_shape


@dataclass
class Labels:
    """What a recorder's windows say about the model."""

    model: str
    layer_ids: list[int]
    experts: int
    top_k: int  # 0 until it is known
    gpu_id: int | None

    @classmethod
    def checked(
        cls, model: str, layer_ids: Sequence[int], experts: int, top_k: int | None, gpu_id: int | None
    ) -> Self:
        """Raises now for anything that the collector would refuse later."""
        if not isinstance(model, str):
            raise TypeError(
                f"model must be the name to store the routing under, not a {type(model).__name__}"
            )
        experts = operator.index(experts)
        check_shape(1, len(layer_ids), experts)
        layer_ids = [operator.index(layer) for layer in layer_ids]
        check_layer_ids(layer_ids)
        if top_k is not None:
            check_range("top_k", top_k, 1, experts)
        labels = cls(model, layer_ids, experts, operator.index(top_k or 0), gpu_id)
        labels.new_source(device_index=0)
        return labels

    def new_source(self, device_index: int) -> Source:
        gpu_id = device_index if self.gpu_id is None else operator.index(self.gpu_id)
        return Source(self.model, gpu_id, stream=secrets.randbits(63))


class Stream:
    """Holds at most one window, unchanged until it is acknowledged.

    In an outage the totals simply keep growing behind it, and the next window covers the whole gap:
    resolution is lost, tokens are not, and memory stays flat.
    """

    def __init__(self, labels: Labels, counter: Counter) -> None:
        self.unsent: Window | None = None
        self._labels = labels
        self._counter = counter
        self._source = labels.new_source(counter.device.index or 0)
        self._sequence = 0
        self._cut_at: Reading | int = 0
        self._cut_ns = time.time_ns()

    def cut(self, *, drain: bool) -> None:
        """Makes all that was counted since the last cut the unsent window, unless there is nothing."""
        reading = self._counter.read(drain=drain)
        start_ns, self._cut_ns = self._cut_ns, max(self._cut_ns, time.time_ns())  # clocks can step back
        counts, gate_sums, stats = split(reading - self._cut_at)
        ran = counts.any(axis=1)
        self._cut_at = reading
        if not ran.any():
            return
        gates = np.where(stats[ran][:, [UNGATED_STEPS]] > 0, np.nan, gate_sums[ran] / GATE_SCALE)
        steps, timed_steps, time_ns = stats[ran].T[[STEPS, TIMED_STEPS, TIME_NS]].astype(np.uint64)
        self.unsent = Window(
            source=self._source,
            sequence=self._sequence,
            start_ns=start_ns,
            end_ns=self._cut_ns,
            top_k=self._labels.top_k,
            buckets=(Bucket(),),
            layer_ids=np.array(self._labels.layer_ids, np.uint16)[ran],
            counts=counts[None, ran].astype(np.uint64),
            gate_sums=gates[None].astype(np.float32),
            steps=np.maximum(steps, timed_steps),  # a reading may fall between the two
            timed_steps=timed_steps,
            time_ns=time_ns,
        )
        self._sequence += 1
