"""Counting on the CPU: a few whole-step tensor operations."""

import threading
import time

import numpy as np
import torch

from moescope_hooks.counting.counter import END, START, Run
from moescope_hooks.counting.totals import (
    GATE_LIMIT,
    GATE_SCALE,
    STEPS,
    TIME_NS,
    TIMED_STEPS,
    UNGATED_STEPS,
    Reading,
    new_totals,
    split,
)

PICKS_PER_PASS = 2**17  # keeps the temporaries of a long prefill in cache


def fold(totals: torch.Tensor, run: Run, padding: torch.Tensor | None, stamps: torch.Tensor | None) -> None:
    counts, gate_sums, stats = split(totals[run.rows])
    if run.ids[0].numel():
        real = (~padding).nonzero()[:, 0] if padding is not None and padding.any() else None
        layers_per_pass = max(1, PICKS_PER_PASS // run.ids[0].numel())
        for first in range(0, len(run.ids), layers_per_pass):
            part = slice(first, first + layers_per_pass)
            _add_picks(counts[part], gate_sums[part], run.ids[part], run.gates[part], real)
    _add_stats(stats.numpy(), run, stamps)


def _add_picks(
    counts: torch.Tensor,  # [layers, experts]
    gate_sums: torch.Tensor,  # [layers, experts]
    layer_ids: list[torch.Tensor],
    layer_gates: list[torch.Tensor],
    real: torch.Tensor | None,  # the indices of the tokens to count, or None for all
) -> None:
    experts = counts.shape[1]
    ids = _picks(layer_ids, real).long()
    if not ids.numel():
        return
    gates = _picks(layer_gates, real).float() if layer_gates else None
    load = torch.ones_like(ids)
    # Masking costs more than counting, and healthy steps need none.
    if not (
        _all_between(ids, -1, experts) and (gates is None or _all_between(gates, -GATE_LIMIT, GATE_LIMIT))
    ):
        valid = (ids >= 0) & (ids < experts)
        if gates is not None:
            valid &= gates.abs() < GATE_LIMIT
            gates = gates.where(valid, 0)
        ids, load = ids.where(valid, 0), valid.long()
    counts.scatter_add_(1, ids, load)
    if gates is not None:
        gate_sums.scatter_add_(1, ids, (gates * GATE_SCALE).long())


def _picks(layers: list[torch.Tensor], real: torch.Tensor | None) -> torch.Tensor:
    """`[tokens, top_k]` per layer -> `[layers, real tokens * top_k]`."""
    stacked = torch.stack(layers) if len(layers) > 1 else layers[0][None]
    if real is not None:
        stacked = stacked.index_select(1, real)
    return stacked.flatten(1)


def _all_between(values: torch.Tensor, low: float, high: float) -> bool:
    least, most = torch.aminmax(values)
    return low < float(least) and float(most) < high  # false if any is NaN


def _add_stats(stats: Reading, run: Run, stamps: torch.Tensor | None) -> None:
    stats[:, STEPS] += 1
    if not run.gates:
        stats[:, UNGATED_STEPS] += 1
    if stamps is not None:
        taken = stamps.numpy()[run.rows]
        timed = (taken[:, START] > 0) & (taken[:, END] >= taken[:, START])
        stats[:, TIMED_STEPS] += timed
        stats[:, TIME_NS] += (taken[:, END] - taken[:, START]) * timed


class CpuClock:
    def __init__(self, layers: int) -> None:
        self._stamps = np.zeros((layers, 2), np.int64)

    def stamp(self, row: int, edge: int) -> None:
        self._stamps[row, edge] = time.perf_counter_ns()

    def finish(self) -> torch.Tensor:
        return torch.from_numpy(self._stamps)


class CpuCounter:
    def __init__(self, layers: int, experts: int) -> None:
        self.device = torch.device("cpu")
        self._totals = new_totals(layers, experts, self.device)
        self._lock = threading.Lock()

    def is_capturing(self) -> bool:
        return False

    def hold(self, tensor: torch.Tensor) -> torch.Tensor:
        # A copy is cheap here, and is safe from a model that reuses its buffers.
        return tensor.clone(memory_format=torch.contiguous_format)

    def clock(self) -> CpuClock:
        return CpuClock(len(self._totals))

    def fold(self, run: Run, padding: torch.Tensor | None, stamps: torch.Tensor | None) -> None:
        with self._lock:
            fold(self._totals, run, padding, stamps)

    def read(self, *, drain: bool) -> Reading:
        with self._lock:
            return self._totals.numpy().copy()
